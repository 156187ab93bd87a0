"""The signs of a wrong numbering, each found crystal by crystal."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from petlut.calibration.model.lattice import MAX_SIDE, Ids, Lattice
from petlut.calibration.numbering import neighbours
from petlut.calibration.numbering.cleaning import Image
from petlut.calibration.numbering.em import Fit
from petlut.calibration.numbering.marks import Marks
from petlut.calibration.numbering.peaks import CLEAR, Peaks
from petlut.calibration.numbering.placing import nearest_of
from petlut.support.arrays import Floats, Mask

# In standard deviations of the peaks.
_OVERLAPPING = 3.3  # between two centres
_FUSED = 2.0  # closer than this, the fit cannot tell where each of the two is
_OVERSHADOWED = 2.6  # likewise, for a crystal to hide in the other's peak without making it bright
_OWN_PEAK = 1.6  # from a crystal's centre
_FOOTPRINT = 3.0  # from its centre, within which a lesser peak may be a lump of its own
_SECOND_PEAK = 0.7  # from its centre, beyond which a lesser peak is not the crystal's own

_BRIDGE = 1.05  # the level between two merged crystals, over that at their centres
_CERTAIN = 5.0  # clarity that noise on a ridge does not reach
_FAINTEST_STRAY = 0.25  # of the typical crystal's height
_WEAKEST_STRAY = (0.15, 0.35)  # of the strength of the peaks around it: in the open, and in a footprint
_LUMPY = 0.85  # of its neighbours' counts; a crystal with fewer is one crystal, however many peaks it shows
_ADRIFT = (0.5, 0.3)  # of the level at the neighbours' peaks, below which a pin, or any centre, is on none
_TWISTED_CORNER = 1.5  # times as much at a live corner of the block, which light leaves in its own way
_TWISTED = 0.62  # pitches by which a cell may differ from a parallelogram
_FAIR_CELL = 0.6  # pitches. A narrower cell's corners are placed no better than those of one this wide
_STEEPEST = 2.0  # the slope of a step along a line, against that line's axis
_SCATTERED = 0.1  # pitches that any crystal may lie beside its line
_DOUBLE_LINE = 1.6  # times the counts of the lines nearby
_EVEN = (1.2, 1.45)  # likewise, the most that raises no suspicion at all: at an edge, and inside
_BRIGHT_AND_BROAD = (1.25, 1.3)  # times their counts and their width, both at once
_DOUBLE = 1.55  # counts times width of a peak, against the crystals nearby
_SURELY_DOUBLE = 1.9
_ONE_AND_A_HALF = 1.4  # likewise, for each of two neighbours that hold three crystals between them
# The counts, likewise, that a crystal needs to hold a dead one: on its place or in part, and elsewhere.
_ROOM_FOR_TWO = (1.15, 1.48)


@dataclass(frozen=True, eq=False)
class Sheet:
    """A fit in bins of the image, with a row for each crystal."""

    lattice: Lattice
    centres: Floats
    shapes: Floats
    counts: Floats
    live: Mask
    pitch: Floats
    grain: float
    sharp: bool  # then the width of a peak depends on its place, and says nothing of what it holds

    @classmethod
    def of(cls, fit: Fit, image: Image) -> "Sheet":
        bx, by = image.binning
        shapes = fit.mixture.gaussians[:, 0, 3:] / (bx * bx, bx * by, by * by)
        centres = image.from_flood(fit.mixture.means)
        return cls(
            image.lattice,
            centres,
            shapes,
            fit.mixture.weights,
            ~fit.dead,
            image.pitch,
            image.grain,
            image.sharp,
        )

    def relative_counts(self) -> Floats:
        """Each crystal's counts over the mean of the live ones around it."""
        usual = neighbours.around(self.lattice, self.counts[:, None], self.live.astype(float))[:, 0]
        return self.counts / np.maximum(usual, 1e-9)

    def against_usual(self, values: Floats) -> Floats:
        """Each of `values` over the median of those of the live crystals within two places."""
        typical = np.array([np.median(layer) for layer in self.lattice.split(values)])[self.lattice.layer]
        nearby = np.where(self.live, values, typical)[neighbours.window(self.lattice, "symmetric", 5)]
        return values / np.maximum(np.median(nearby, axis=1), 1e-12)

    def members(self, *groups: Ids) -> Mask:
        """The crystals that are in any of these arrays of ids."""
        found = np.zeros(self.lattice.size, bool)
        for ids in groups:
            found[ids] = True
        return found


def _deviations(offsets: Floats, shapes: Floats) -> Floats:
    dx, dy, xx, xy, yy = offsets[..., 0], offsets[..., 1], shapes[..., 0], shapes[..., 1], shapes[..., 2]
    return np.sqrt((dx * dx * yy - 2 * dx * dy * xy + dy * dy * xx) / (xx * yy - xy * xy))


def _cross(a: Floats, b: Floats) -> Floats:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


class Match(NamedTuple):
    clarity: Floats  # of each crystal's own peak; 0 if it has none
    strays: Floats  # (peaks, 2) that are no crystal's
    beside_strays: Mask


def match(sheet: Sheet, peaks: Peaks) -> Match:
    clarity, alive = np.zeros(sheet.live.size), np.flatnonzero(sheet.live | ~sheet.live.any())
    centres, shapes = sheet.centres, sheet.shapes + peaks.blur / 2
    width = np.sqrt(np.median(shapes, axis=0)[::2])
    owner = alive[nearest_of(peaks.points / width, centres[alive] / width)]
    offset = _deviations(peaks.points - centres[owner], shapes[owner])
    near = offset < _OWN_PEAK
    np.maximum.at(clarity, owner[near], np.maximum(peaks.clarity[near], 1e-3))
    second = (peaks.clarity > _CERTAIN) & (peaks.clarity < clarity[owner]) & (offset > _SECOND_PEAK)
    bright = peaks.height > _FAINTEST_STRAY * np.median(peaks.height[near]) if near.any() else True
    strength = np.zeros(sheet.live.size)
    np.maximum.at(strength, owner[near], peaks.strength[near])
    usual = neighbours.around(sheet.lattice, strength[:, None], (strength > 0).astype(float))[:, 0]
    strong = peaks.strength > np.where(offset < _FOOTPRINT, *_WEAKEST_STRAY[::-1]) * usual[owner]
    lump = (offset < _FOOTPRINT) & (sheet.relative_counts()[owner] < _LUMPY) & (not sheet.sharp)
    if sheet.sharp:  # crystals that merge have one summit, between them
        far = np.flatnonzero(~near)
        within = _deviations(peaks.points[far, None] - centres[alive], shapes[alive]) < _FOOTPRINT
        lump[far] = within.sum(axis=1) > 1
    stray = (~near | second) & bright & strong & ~lump & (peaks.clarity > CLEAR)
    return Match(clarity, peaks.points[stray], sheet.members(owner[stray]))


def _level(image: Floats, points: Floats) -> Floats:
    return ndimage.map_coordinates(image, np.moveaxis(points[..., ::-1] - 0.5, -1, 0), order=1)


def lit(sheet: Sheet, dead: Mask, peaks: Peaks) -> Mask:
    """Those of the `dead` that are nearer than any other crystal to a clear and bright peak."""
    if not (dead.any() and len(peaks.points)):
        return np.zeros_like(dead)
    plain = (peaks.clarity > CLEAR) & (peaks.height > _FAINTEST_STRAY * np.median(peaks.height))
    return dead & sheet.members(nearest_of(peaks.points[plain], sheet.centres))


def adrift(sheet: Sheet, marks: Marks, seen: Mask, image: Floats) -> Mask:
    """Crystals that have no peak, and lie where the flood is far darker than at their neighbours."""
    if not (suspects := (marks.pinned | sheet.live) & ~marks.dead & ~marks.alive & ~seen).any():
        return suspects
    levels = _level(image, sheet.centres)
    usual = neighbours.around(sheet.lattice, levels[:, None], (sheet.live & ~suspects).astype(float))[:, 0]
    return suspects & (levels < np.where(marks.pinned, *_ADRIFT) * usual)


class Merging(NamedTuple):
    with_a_row: Mask  # no dip towards the row before or after
    with_a_column: Mask
    fused: Mask  # too close to a neighbour for either to be placed
    squeezed: Mask  # merged on both sides, so that it may not be there at all


def merging(sheet: Sheet, image: Floats) -> Merging:
    pairs = np.concatenate([sheet.lattice.pairs, neighbours.from_corners(sheet.lattice)])
    ends = sheet.centres[pairs]
    apart = _deviations(ends[:, 1] - ends[:, 0], sheet.shapes[pairs].mean(axis=1))
    no_dip = _level(image, ends.mean(axis=1)) ** 2 > _BRIDGE**2 * _level(image, ends).prod(axis=1)
    apart[~sheet.live[pairs].all(axis=1)] = np.inf
    fused = apart < _FUSED
    # A corner may be a mere shoulder on its diagonal neighbour, as long as the two can be placed.
    merged = fused | ((apart < _OVERLAPPING) & no_dip & (np.arange(len(pairs)) < len(sheet.lattice.pairs)))
    across, down = (np.diff(sheet.lattice.places[pairs], axis=1)[:, 0] != 0).T
    squeezed = [np.intersect1d(*pairs[merged & along].T) for along in (across & ~down, down & ~across)]
    groups = pairs[merged & down], pairs[merged & across], pairs[fused], np.concatenate(squeezed)
    return Merging(*map(sheet.members, groups))


def peak_to_valley(sheet: Sheet, image: Floats) -> Floats:
    """The level at each centre over that of its highest valley towards a live neighbour."""
    highest = np.full(sheet.live.shape, 1e-3 * image.max())
    way, (first, second) = np.linspace(0.2, 0.8, 9)[:, None, None], sheet.lattice.pairs.T
    valley = _level(image, sheet.centres[first] * (1 - way) + sheet.centres[second] * way).min(axis=0)
    for side, other in ((first, second), (second, first)):
        np.maximum.at(highest, side, valley * sheet.live[other])
    return _level(image, sheet.centres) / highest


def _against_nearby_lines(sheet: Sheet) -> tuple[Floats, Floats]:
    """How bright and how broad each of the lattice's lines is."""
    lines, on_line = sheet.lattice.lines, neighbours.on_line(sheet.lattice)
    is_row, layer, number = np.array([(line.kind == "row", line.layer, line.number) for line in lines]).T
    alive = on_line @ sheet.live
    parallel = np.equal.outer(is_row, is_row) & np.equal.outer(layer, layer)
    apart = np.abs(np.subtract.outer(number, number))
    nearby = parallel & (apart >= 1) & (apart <= 2) & (alive > 0)

    def relative(sums: Floats) -> Floats:
        level = sums / np.maximum(alive, 1)
        return np.divide(
            level * nearby.sum(axis=1), nearby @ level, out=np.ones(len(lines)), where=nearby.any(axis=1)
        )

    # The mean of a short line is less sure.
    bright = relative(on_line @ (sheet.counts * sheet.live)) / (1 + 1.5 / on_line.sum(axis=1) ** 2)
    wide, tall = (on_line @ (np.sqrt(sheet.shapes[:, ::2]) * sheet.live[:, None])).T
    return bright, relative(np.where(is_row, tall, wide))


def evenly_lit(sheet: Sheet) -> bool:
    """Whether no line's counts so much as hint that it is two, which those at the edge most often are."""
    last = [sheet.lattice.layers[line.layer][line.kind == "column"] - 1 for line in sheet.lattice.lines]
    at_edge = [line.number in (0, end) for line, end in zip(sheet.lattice.lines, last, strict=True)]
    return bool((_against_nearby_lines(sheet)[0] < np.where(at_edge, *_EVEN)).all())


def fairly_lit(sheet: Sheet) -> bool:
    """Whether each line's counts are nearer to one line's than to half a line's or to two lines'."""
    return bool((np.abs(np.log2(_against_nearby_lines(sheet)[0].clip(1e-9))) < 0.5).all())


def heavy_lines(sheet: Sheet) -> Mask:
    """For each of the lattice's lines, whether it is bright enough, or bright and broad enough, to be two."""
    bright, broad = _against_nearby_lines(sheet)
    both = (bright > _BRIGHT_AND_BROAD[0]) & (broad > _BRIGHT_AND_BROAD[1]) & (not sheet.sharp)
    return (bright > _DOUBLE_LINE) | both


def doubled(sheet: Sheet, dead: Mask, within_reach: Mask) -> Mask:
    """Crystals that cover a dead one's place, or that are bright and broad enough to hold one of their line.

    Short of twice the usual, the second kind must be `within_reach`: the lattice must bear the line's shift.
    """
    if not dead.any():
        return dead
    lattice, found = sheet.lattice, np.zeros(dead.shape, bool)
    near, counts = neighbours.window(lattice, "constant"), sheet.against_usual(sheet.counts)
    rows, cols = (lattice.layer * MAX_SIDE + number for number in (lattice.row, lattice.col))
    for variance, part, line in zip(
        sheet.shapes.T[::2], (neighbours.IN_ROW, neighbours.IN_COLUMN), (rows, cols), strict=True
    ):
        size = sheet.against_usual(sheet.counts * (1 if sheet.sharp else np.sqrt(variance)))
        reached = (within_reach | (size > _SURELY_DOUBLE)) & np.isin(line, line[dead])
        found |= reached & (size > _DOUBLE) & (counts > _ROOM_FOR_TWO[1])
        half = (size > _ONE_AND_A_HALF) & (counts > _ROOM_FOR_TWO[0])
        found |= reached & half & neighbours.flagged(half, near[:, part[::2]]).any(axis=1)
    for own, other in (lattice.pairs.T, lattice.pairs.T[::-1]):
        apart = _deviations(sheet.centres[other] - sheet.centres[own], sheet.shapes[own])
        near_enough = np.where(counts[own] > _ROOM_FOR_TWO[0], _OVERLAPPING, _OVERSHADOWED)
        found[own[dead[other] & (apart < near_enough)]] = True
    return found & sheet.live


def halves(sheet: Sheet, merged: Mask, least: float) -> Mask:
    """Merged neighbours with under `least` crystals' counts between them, so that one may be dead.

    A bright one counts as one crystal, since its surplus does not speak for the other.
    """
    if not merged.any():
        return merged
    pairs = sheet.lattice.pairs[merged[sheet.lattice.pairs].all(axis=1)]
    return sheet.members(pairs[sheet.against_usual(sheet.counts)[pairs].clip(max=1).sum(axis=1) < least])


def irregular(sheet: Sheet, merged: Mask) -> Mask:
    """Crystals out of order, or at the corner of a cell that is folded or far from a parallelogram."""
    astray = []
    for axis, along in enumerate(((1, 0), (0, 1))):
        first, second = sheet.lattice.pairs_at(*along).T
        gap = sheet.centres[second] - sheet.centres[first]
        aside = np.maximum(np.abs(gap[:, 1 - axis]) - _SCATTERED * sheet.pitch[1 - axis], 0)
        astray.append(second[_STEEPEST * gap[:, axis] <= aside])
    for step in ((0.5, 0.5), (-0.5, 0.5)):
        first, second = sheet.lattice.pairs_at(*step).T
        onwards = (sheet.centres[second] - sheet.centres[first]) * np.sign(step) / sheet.pitch
        astray.append(second[(onwards < -_SCATTERED).any(axis=1)])
    cells = neighbours.cells(sheet.lattice)
    low, right, below, far = sheet.centres[cells.T]
    across, down, twist = (
        (right - low + far - below) / 2,
        (below - low + far - right) / 2,
        far - below - right + low,
    )
    area = _cross(across, down)
    at_corner = np.isin(cells, neighbours.corners(sheet.lattice)).any(axis=1) & sheet.live[cells].all(axis=1)
    bad, most = area <= 0, _TWISTED * np.where(at_corner, _TWISTED_CORNER, 1)
    for side, pitch in ((down, sheet.pitch[0]), (across, sheet.pitch[1])):
        fair = _FAIR_CELL * pitch * np.linalg.norm(side, axis=-1)
        bad |= np.abs(_cross(twist, side)) > most * np.maximum(area, fair)
    return (sheet.members(*astray) & ~merged) | sheet.members(cells[bad])
