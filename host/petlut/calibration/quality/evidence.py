"""What the flood's peaks and valleys say of each crystal."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from petlut.calibration.numbering import neighbours
from petlut.calibration.numbering.cleaning import Image
from petlut.calibration.numbering.marks import Marks
from petlut.calibration.numbering.peaks import CLEAR, Peaks
from petlut.calibration.numbering.placing import nearest_of
from petlut.calibration.quality.sheet import OVERLAPPING, Sheet, deviations
from petlut.support.arrays import Floats, Mask

# In standard deviations of the peaks.
_FUSED = 2.0  # between two centres; closer than this, the fit cannot tell where each of the two is
_OWN_PEAK = 1.6  # from a crystal's centre
_FOOTPRINT = 3.0  # from its centre, within which a lesser peak may be a lump of its own
_SECOND_PEAK = 0.7  # from its centre, beyond which a lesser peak is not the crystal's own

_FEWEST_BINS = 1.7  # between two centres, for a table to part them
_BRIDGE = 1.05  # the level between two merged crystals, over that at their centres
_CERTAIN = 5.0  # clarity that noise on a ridge does not reach
_FAINTEST_STRAY = 0.25  # of the typical crystal's height
_WEAKEST_STRAY = (0.15, 0.35)  # of the strength of the peaks around it: in the open, and in a footprint
_BUMP = (0.3, 0.7)  # the most, on a streak: of the height of the peaks at its ends, and of their counts
_LUMPY = 0.85  # of its neighbours' counts; a crystal with fewer is one crystal, however many peaks it shows
_ADRIFT = (0.5, 0.3)  # of the level at the neighbours' peaks, below which a pin, or any centre, is on none


class Match(NamedTuple):
    clarity: Floats  # of each crystal's own peak; 0 if it has none
    strays: Floats  # (peaks, 2) that are no crystal's
    beside_strays: Mask


def _between_crystals(sheet: Sheet, peaks: Peaks, which: Mask, counts: Floats) -> Mask:
    """Those of `which` sharp peaks that two crystals make together, as they merge or their streaks meet."""
    points, centres = peaks.points[which], sheet.centres[sheet.live]
    offsets = points[:, None] - centres
    merged = (deviations(offsets, sheet.shapes[sheet.live] + peaks.blur / 2) < _FOOTPRINT).sum(axis=1) > 1
    nearest = np.argsort(np.linalg.norm(offsets, axis=-1), axis=1)[:, :2]
    beside = _level(peaks.smooth, centres[nearest]).min(axis=1, initial=np.inf)
    return merged | ((_level(peaks.smooth, points) < _BUMP[0] * beside) & (counts[which] < _BUMP[1]))


def match(sheet: Sheet, peaks: Peaks) -> Match:
    clarity, alive = np.zeros(sheet.live.size), np.flatnonzero(sheet.live | ~sheet.live.any())
    centres, shapes = sheet.centres, sheet.shapes + peaks.blur / 2
    width = np.sqrt(np.median(shapes, axis=0)[::2])
    owner = alive[nearest_of(peaks.points / width, centres[alive] / width)]
    offset = deviations(peaks.points - centres[owner], shapes[owner])
    near = offset < _OWN_PEAK
    np.maximum.at(clarity, owner[near], np.maximum(peaks.clarity[near], 1e-3))
    second = (peaks.clarity > _CERTAIN) & (peaks.clarity < clarity[owner]) & (offset > _SECOND_PEAK)
    bright = peaks.height > _FAINTEST_STRAY * np.median(peaks.height[near]) if near.any() else True
    strength = np.zeros(sheet.live.size)
    np.maximum.at(strength, owner[near], peaks.strength[near])
    usual = neighbours.around(sheet.lattice, strength[:, None], (strength > 0).astype(float))[:, 0]
    strong = peaks.strength > np.where(offset < _FOOTPRINT, *_WEAKEST_STRAY[::-1]) * usual[owner]
    lump = (offset < _FOOTPRINT) & (sheet.relative_counts()[owner] < _LUMPY) & (not sheet.sharp)
    if sheet.sharp:
        lump[~near] = _between_crystals(sheet, peaks, ~near, peaks.strength / np.maximum(usual[owner], 1e-9))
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


def out_of_range(sheet: Sheet, image: Image) -> Mask:
    """Crystals whose peak would lie partly beyond the flood's border. Sharp ones pile up on it instead."""
    half = np.sqrt(sheet.shapes[:, ::2])
    low, high = (image.to_flood(sheet.centres + side * half) for side in (-1, 1))
    return np.asarray(((low < 0) | (high > image.flood_shape[::-1])).any(axis=1) & (not sheet.sharp))


class Merging(NamedTuple):
    with_a_row: Mask  # no dip towards the row before or after
    with_a_column: Mask
    fused: Mask  # too close to a neighbour for either to be placed
    squeezed: Mask  # merged on both sides, so that it may not be there at all


def merging(sheet: Sheet, image: Floats, seen: Mask) -> Merging:
    lattice = sheet.lattice
    kinds = lattice.pairs, neighbours.from_corners(lattice), lattice.pairs_at(1, 1), lattice.pairs_at(-1, 1)
    pairs, kind = np.concatenate(kinds), np.repeat(np.arange(len(kinds)), [len(each) for each in kinds])
    ends = sheet.centres[pairs]
    apart = deviations(ends[:, 1] - ends[:, 0], sheet.shapes[pairs].mean(axis=1))
    no_dip = _level(image, ends.mean(axis=1)) ** 2 > _BRIDGE**2 * _level(image, ends).prod(axis=1)
    apart[~sheet.live[pairs].all(axis=1)] = np.inf
    # A corner may be a mere shoulder on its diagonal neighbour's peak, as long as the two can be placed.
    bridged, beside, cornered = (apart < OVERLAPPING) & no_dip, kind == 0, kind == 1
    close = (np.linalg.norm(ends[:, 1] - ends[:, 0], axis=-1) < _FEWEST_BINS) & np.isfinite(apart)
    fused = (apart < _FUSED) | close | (bridged & cornered & ~seen[pairs[:, 1]])
    merged = fused | (bridged & beside)
    across, down = (np.diff(lattice.places[pairs], axis=1)[:, 0] != 0).T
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
