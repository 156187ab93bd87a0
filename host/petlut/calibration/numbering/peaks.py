"""Peaks of a flood: the places where it curves downwards most, which shows them on a slope too."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petlut.calibration.numbering.cleaning import Image
from petlut.support.arrays import Floats

CLEAR = 3.0  # the clarity of a peak that must be some crystal's

_SIGNIFICANT = 3.5  # standard deviations of the curvature
_FAINTEST_NEARBY = 0.2  # of the brightest bin within a pitch: below it lie crossings of scatter streaks
_FAINTEST = 0.1  # of the typical peak


@dataclass(frozen=True, eq=False)
class Peaks:
    points: Floats  # (peaks, 2): x, y in bins of the image
    height: Floats
    strength: Floats  # a measure of its counts that leaves out what it stands on
    clarity: Floats  # standard deviations by which the peak curves down along its flatter direction
    smooth: Floats  # the image as smoothed
    blur: Floats  # xx, xy, yy of the smoothing that they were found with


def find_peaks(image: Image, scale: float) -> Peaks:
    """The peaks that show after smoothing by `scale` pitches."""
    sx, sy = np.maximum(scale * image.pitch, 0.6)
    counts = image.counts
    outside = np.median(np.concatenate([counts[0], counts[-1], counts[:, 0], counts[:, -1]]))
    padded = np.pad(counts, 2, constant_values=outside)
    smooth = ndimage.gaussian_filter(padded, (sy, sx), mode="constant", cval=outside)
    middle = smooth[1:-1, 1:-1]
    xx = (2 * middle - smooth[1:-1, 2:] - smooth[1:-1, :-2]) * sx * sx
    yy = (2 * middle - smooth[2:, 1:-1] - smooth[:-2, 1:-1]) * sy * sy
    curvature = xx + yy
    # A twice-differentiated Gaussian passes 1 / (2 pi sx sy) of the Poisson variance.
    noise = np.sqrt((middle + 1e-9) / (2 * np.pi * sx * sy)) + 0.25 / (sx * sy)
    near = (2 * int(sy + 0.5) + 1, 2 * int(sx + 0.5) + 1)
    found = (curvature == ndimage.maximum_filter(curvature, near)) & (curvature > _SIGNIFICANT * noise)
    brightest = ndimage.maximum_filter(middle, tuple(2 * int(0.8 * p) + 1 for p in image.pitch[::-1]))
    faintest = _FAINTEST_NEARBY / len(image.lattice.layers)  # one layer may be far dimmer
    row, col = np.nonzero((found & (middle > faintest * brightest))[1:-1, 1:-1])
    row, col = row + 1, col + 1

    def offset(before: Floats, after: Floats) -> Floats:
        return 0.5 * (after - before) / np.maximum(2 * curvature[row, col] - before - after, 1e-12)

    x = col - 0.5 + offset(curvature[row, col - 1], curvature[row, col + 1])
    y = row - 0.5 + offset(curvature[row - 1, col], curvature[row + 1, col])
    twist = (
        middle[row + 1, col + 1]
        + middle[row - 1, col - 1]
        - middle[row + 1, col - 1]
        - middle[row - 1, col + 1]
    )
    flatter = curvature[row, col] - np.hypot(xx[row, col] - yy[row, col], twist * sx * sy / 2)
    height = middle[row, col]
    keep = height > _FAINTEST * (height @ height) / max(height.sum(), 1e-12)
    clarity = flatter / (noise[row, col] * np.sqrt(1.5))
    points, blur = np.stack([x, y], axis=1), np.array([sx * sx, 0, sy * sy])
    return Peaks(
        points[keep], height[keep], curvature[row, col][keep], clarity[keep], middle[1:-1, 1:-1], blur
    )
