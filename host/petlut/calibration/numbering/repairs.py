"""Starts that may mend a fit's faults, made from the fit itself."""

import numpy as np
from scipy import ndimage

from petlut.calibration.numbering import neighbours, placing, prior
from petlut.calibration.numbering.cleaning import Image
from petlut.calibration.quality.sheet import Sheet
from petlut.support.arrays import Floats, Mask

_ROUGHER = (2.0, 1.0)  # a shifted lattice may be this many times as rough, and so much more
_HALVES = 0.8  # standard deviations from the middle of a double peak
_REACH = 0.7  # pitches from a dead crystal within which its counts are looked for
_FEW = 0.1  # of the crystals
_LOOSE = 3.0  # grains, to which a doubtful centre is believed
_MOVED = 0.3  # grains
_SMOOTHING = 0.3  # grains


def shifted(sheet: Sheet, spare: Mask, strays: Floats, doubled: Mask) -> Floats | None:
    """Lines shifted so that the `spare` crystals meet the peaks that have none, if the lattice holds.

    Each `doubled` crystal counts as two peaks, along its longer axis.
    """
    if not (spare.any() and (len(strays) or doubled.any())):
        return None
    variances, axes = np.linalg.eigh(sheet.shapes[doubled][:, [[0, 1], [1, 2]]])
    half = _HALVES * axes[..., 1] * np.sqrt(variances[:, 1:])
    halves = [sheet.centres[doubled] + side * half for side in (-1, 1)]
    targets = np.concatenate([sheet.centres[~spare & ~doubled], strays, *halves])
    centres = placing.snapped(sheet.lattice, sheet.centres, targets)
    before, after = (prior.roughness(sheet.lattice, each / sheet.pitch) for each in (sheet.centres, centres))
    return centres if after < _ROUGHER[0] * before + _ROUGHER[1] else None


def unswapped(sheet: Sheet) -> Floats | None:
    """The centres with each two neighbours exchanged that are in the wrong order along their line."""
    centres = sheet.centres.copy()
    for axis, along in enumerate(((1, 0), (0, 1))):
        pairs = sheet.lattice.pairs_at(*along)
        backwards = np.diff(centres[pairs, axis])[:, 0] < 0
        for pair in pairs[backwards & sheet.live[pairs].all(axis=1)]:
            centres[pair] = centres[pair[::-1]]
    return None if np.array_equal(centres, sheet.centres) else centres


def redrawn(sheet: Sheet, doubtful: Mask) -> Floats | None:
    """A sharp flood's centres, with a few `doubtful` ones and their neighbours back on their lines."""
    if not (sheet.sharp and 0 < doubtful.mean() < _FEW):
        return None
    loose = doubtful[neighbours.window(sheet.lattice)].any(axis=1)
    precision = np.where(loose, (_LOOSE * sheet.grain) ** -2, prior.FIXED)[:, None]
    spreads = prior.spreads_for(sheet.lattice, sheet.places, sheet.grain)
    start = prior.smoothed(sheet.lattice, sheet.places, precision, spreads) * sheet.pitch
    return start if (np.abs(start - sheet.centres) > _MOVED * sheet.grain * sheet.pitch).any() else None


def revived(sheet: Sheet, suspects: Mask, image: Image, density: Floats) -> Floats:
    """The centres, with each of the `suspects` on the counts near it that `density` does not explain."""
    blur = _SMOOTHING * image.grain * image.pitch[::-1]
    excess = ndimage.gaussian_filter(image.counts - density * image.counts.sum(), blur).clip(0)
    centres = sheet.centres.copy()
    for crystal in np.flatnonzero(suspects):
        low, high = (
            np.rint(centres[crystal] + side * _REACH * image.pitch).clip(0).astype(int) for side in (-1, 1)
        )
        box = excess[low[1] : high[1], low[0] : high[0]]
        bins = np.argwhere(box)[:, ::-1] + low + 0.5
        near = np.flatnonzero((np.abs(sheet.centres - centres[crystal]) < 3 * image.pitch).all(axis=1))
        weights = box[box > 0] ** 2 * (near[placing.nearest_of(bins, sheet.centres[near])] == crystal)
        if weights.any():
            centres[crystal] = weights @ bins / weights.sum()
    return centres
