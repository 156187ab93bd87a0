"""The signs of a wrong numbering, each found crystal by crystal."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from petlut.calibration.model.lattice import Ids, Lattice
from petlut.calibration.numbering import neighbours
from petlut.calibration.numbering.cleaning import Image
from petlut.calibration.numbering.em import Fit
from petlut.calibration.numbering.peaks import CLEAR, Peaks
from petlut.calibration.numbering.placing import nearest_of
from petlut.support.arrays import Floats, Mask

# In standard deviations of the peaks.
_OVERLAPPING = 3.3  # between two centres
_FUSED = 2.0  # closer than this, the fit cannot tell where each of the two is
_OWN_PEAK = 1.6  # from a crystal's centre
_SECOND_PEAK = 0.7  # from its centre, beyond which a lesser peak is not the crystal's own

_BRIDGE = 1.05  # the level between two merged crystals, over that at their centres
_CERTAIN = 5.0  # clarity that noise on a ridge does not reach
_FAINTEST_STRAY = 0.25  # of the typical crystal's height
_TWISTED = 0.62  # pitches by which a cell may differ from a parallelogram
_FAIR_CELL = 0.6  # pitches. A narrower cell's corners are placed no better than those of one this wide
_STEEPEST = 2.0  # the slope of a step along a line, against that line's axis
_DOUBLE_LINE = 1.6  # times the counts of the lines nearby
_BRIGHT_AND_BROAD = (1.25, 1.3)  # times their counts and their width, both at once
_DOUBLE = 1.55  # counts times width of a peak, against the crystals nearby


@dataclass(frozen=True, eq=False)
class Sheet:
    """A fit in bins of the image, with a row for each crystal."""

    lattice: Lattice
    centres: Floats
    shapes: Floats
    counts: Floats
    live: Mask
    pitch: Floats

    @classmethod
    def of(cls, fit: Fit, image: Image) -> "Sheet":
        bx, by = image.binning
        shapes = fit.mixture.gaussians[:, 0, 3:] / (bx * bx, bx * by, by * by)
        centres = image.from_flood(fit.mixture.means)
        return cls(image.lattice, centres, shapes, fit.mixture.weights, ~fit.dead, image.pitch)

    def relative_counts(self) -> Floats:
        """Each crystal's counts over the mean of the live ones around it."""
        usual = neighbours.around(self.lattice, self.counts[:, None], self.live.astype(float))[:, 0]
        return self.counts / np.maximum(usual, 1e-9)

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
    stray = (~near | second) & bright & (peaks.clarity > CLEAR)
    return Match(clarity, peaks.points[stray], sheet.members(owner[stray]))


def _level(image: Floats, points: Floats) -> Floats:
    return ndimage.map_coordinates(image, np.moveaxis(points[..., ::-1] - 0.5, -1, 0), order=1)


class Merging(NamedTuple):
    with_a_row: Mask  # no dip towards the row before or after
    with_a_column: Mask
    fused: Mask  # too close to a neighbour for either to be placed


def merging(sheet: Sheet, image: Floats) -> Merging:
    pairs = sheet.lattice.pairs[sheet.live[sheet.lattice.pairs].all(axis=1)]
    ends = sheet.centres[pairs]
    apart = _deviations(ends[:, 1] - ends[:, 0], sheet.shapes[pairs].mean(axis=1))
    no_dip = _level(image, ends.mean(axis=1)) ** 2 > _BRIDGE**2 * _level(image, ends).prod(axis=1)
    fused = apart < _FUSED
    merged = fused | ((apart < _OVERLAPPING) & no_dip)
    across, down = (np.diff(sheet.lattice.places[pairs], axis=1)[:, 0] != 0).T
    return Merging(*(sheet.members(pairs[chosen]) for chosen in (merged & down, merged & across, fused)))


def peak_to_valley(sheet: Sheet, image: Floats) -> Floats:
    """The level at each centre over that of its highest valley towards a live neighbour."""
    highest = np.full(sheet.live.shape, 1e-3 * image.max())
    way, (first, second) = np.linspace(0.2, 0.8, 9)[:, None, None], sheet.lattice.pairs.T
    valley = _level(image, sheet.centres[first] * (1 - way) + sheet.centres[second] * way).min(axis=0)
    for side, other in ((first, second), (second, first)):
        np.maximum.at(highest, side, valley * sheet.live[other])
    return _level(image, sheet.centres) / highest


def heavy_lines(sheet: Sheet) -> Mask:
    """For each of the lattice's lines, whether it is bright enough, or bright and broad enough, to be two."""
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
    broad = relative(np.where(is_row, tall, wide))
    return (bright > _DOUBLE_LINE) | ((bright > _BRIGHT_AND_BROAD[0]) & (broad > _BRIGHT_AND_BROAD[1]))


def doubled(sheet: Sheet, dead: Mask) -> Mask:
    """Crystals beside a dead one that are bright and broad enough to be both."""
    if not dead.any():
        return dead
    found = np.zeros(dead.shape, bool)
    near, wider = neighbours.window(sheet.lattice), neighbours.window(sheet.lattice, "symmetric", 5)
    for variance, line in zip(sheet.shapes.T[::2], (neighbours.IN_ROW, neighbours.IN_COLUMN), strict=True):
        size = sheet.counts * np.sqrt(variance)
        usual = np.median(np.where(sheet.live, size, np.median(size))[wider], axis=1)
        found |= (size > _DOUBLE * usual) & dead[near[:, line]].any(axis=1)
    return found & sheet.live


def irregular(sheet: Sheet, merged: Mask) -> Mask:
    """Crystals out of order, or at the corner of a cell that is folded or far from a parallelogram."""
    astray = []
    for axis, step in enumerate(((1, 0), (0, 1))):
        first, second = sheet.lattice.pairs_at(*step).T
        gap = sheet.centres[second] - sheet.centres[first]
        astray.append(second[_STEEPEST * gap[:, axis] <= np.abs(gap[:, 1 - axis])])
    cells = neighbours.cells(sheet.lattice)
    low, right, below, far = sheet.centres[cells.T]
    across, down, twist = (
        (right - low + far - below) / 2,
        (below - low + far - right) / 2,
        far - below - right + low,
    )
    area = _cross(across, down)
    bad = area <= 0
    for side, pitch in ((down, sheet.pitch[0]), (across, sheet.pitch[1])):
        fair = _FAIR_CELL * pitch * np.linalg.norm(side, axis=-1)
        bad |= np.abs(_cross(twist, side)) > _TWISTED * np.maximum(area, fair)
    return (sheet.members(*astray) & ~merged) | sheet.members(cells[bad])
