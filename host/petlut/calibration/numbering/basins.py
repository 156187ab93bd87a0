"""Peaks of a flood as the summits of its basins, which needs no pitch and so suits tight clusters.

The flood is drained from the top. Where two basins meet, the lower joins the higher unless its summit stands
clear of the pass. Noise on a streak can stand clear too, but is low and holds few counts.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petlut.calibration.numbering.cleaning import Image
from petlut.calibration.numbering.peaks import Peaks
from petlut.support.arrays import Floats
from petlut.support.jit import kernel

_SIGNIFICANT = 3.5  # standard deviations of a summit above its pass
_LEAST_BLUR = 0.5  # bins
_SHORE = 0.7  # of the mean density: the level down to which the flood is drained
_BODY = 0.12  # of a summit's height: the bins above this hold its counts
_CAP = 0.5  # likewise, those that give its place
_FAINTEST = (0.14, 0.65)  # of the typical peak's counts: for any summit, and for a low one
_LOW = 0.09  # of the typical summit's height

_HEIGHT, _PASS, _COUNTS, _CAP_COUNTS, _CAP_X, _CAP_Y = range(6)


@kernel
def _root(parent: NDArray[np.int64], basin: int) -> int:
    while parent[basin] != basin:
        basin = parent[basin]
    return basin


@kernel
def _drain(
    image: Floats,
    order: NDArray[np.int64],
    variance: float,
    labels: NDArray[np.int64],
    parent: NDArray[np.int64],
    basins: Floats,
) -> None:
    """Visit the bins in falling `order`. A basin is numbered by its summit's place in that order."""
    height, width = image.shape
    for rank in range(len(order)):
        row, col = order[rank] // width, order[rank] % width
        level, own, highest = image[row, col], rank, -1.0
        for r in range(max(row - 1, 0), min(row + 2, height)):
            for c in range(max(col - 1, 0), min(col + 2, width)):
                if labels[r, c] >= 0 and image[r, c] > highest:
                    own, highest = _root(parent, labels[r, c]), image[r, c]
        if own == rank:
            parent[rank], basins[rank, _HEIGHT] = rank, level
        for r in range(max(row - 1, 0), min(row + 2, height)):
            for c in range(max(col - 1, 0), min(col + 2, width)):
                other = _root(parent, labels[r, c]) if labels[r, c] >= 0 else own
                if other == own:
                    continue
                higher, lower = min(own, other), max(own, other)
                summit = basins[lower, _HEIGHT]
                if basins[lower, _PASS] == 0 and summit - level < _SIGNIFICANT * math.sqrt(
                    variance * (summit + level)
                ):
                    parent[lower], own = higher, higher
                else:
                    basins[lower, _PASS] = max(basins[lower, _PASS], level)
        labels[row, col] = own
    for rank in range(len(order)):
        row, col = order[rank] // width, order[rank] % width
        level, basin = image[row, col], basins[_root(parent, labels[row, col])]
        basin[_COUNTS] += level * (level > _BODY * basin[_HEIGHT])
        cap = max(level - _CAP * basin[_HEIGHT], 0.0)
        basin[_CAP_COUNTS] += cap
        basin[_CAP_X] += cap * (col + 0.5)
        basin[_CAP_Y] += cap * (row + 0.5)


def find_summits(image: Image, scale: float) -> Peaks:
    """The peaks that stand clear after smoothing by `scale` pitches. Their `height` is their counts."""
    sx, sy = np.maximum(scale * image.pitch, _LEAST_BLUR)
    smooth = ndimage.gaussian_filter(image.counts, (sy, sx), truncate=3)
    variance = 1 / (4 * np.pi * sx * sy)  # of a smoothed bin, over its level
    shore = _SHORE * smooth.mean()
    above = np.flatnonzero(smooth > shore)
    order = above[np.argsort(-smooth.ravel()[above])]
    parent, basins = np.full(len(order), -1), np.zeros((len(order), 6))
    _drain(smooth, order, variance, np.full(smooth.shape, -1), parent, basins)
    basins = basins[parent == np.arange(len(order))]
    summit, counts, foot = basins[:, _HEIGHT], basins[:, _COUNTS], np.maximum(basins[:, _PASS], shore)
    clarity = (summit - foot) / np.sqrt(variance * (summit + foot))
    share = counts / max(counts.sum(), 1e-12)
    low = summit < _LOW * np.exp(share @ np.log(summit))
    keep = (clarity > _SIGNIFICANT) & (counts > np.where(low, *_FAINTEST[::-1]) * (counts @ share))
    points = basins[keep, _CAP_X:] / basins[keep, _CAP_COUNTS, None]
    return Peaks(points, counts[keep], counts[keep], clarity[keep], smooth, np.array([sx * sx, 0, sy * sy]))
