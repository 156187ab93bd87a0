"""Compiled kernels that lay Gaussians over a grid of bins, visiting only the bins near each one.

A Gaussian is a row of (weight, x, y, xx, xy, yy) in the bins of the grid at hand, and is followed out
to where its density falls to `floor`. Arrays of them are (crystals, parts, 6).
"""

import math

import numpy as np
from numpy.typing import NDArray

from petlut.support.arrays import Floats
from petlut.support.jit import kernel


@kernel
def _span(centre: float, half: float, size: int) -> tuple[int, int]:
    """The bins whose centres lie within `half` of `centre`."""
    return max(math.ceil(centre - half - 0.5), 0), min(math.floor(centre + half - 0.5) + 1, size)


@kernel
def _footprint(gaussian: Floats, floor: float, height: int) -> tuple[float, float, int, int, float]:
    """The peak density, the squared Mahalanobis distance at which it has fallen to `floor`, the first and
    end row within that reach, and the decay that `_strip` describes."""
    determinant = gaussian[3] * gaussian[5] - gaussian[4] ** 2
    peak = gaussian[0] / (2 * math.pi * math.sqrt(determinant))
    reach = 2 * math.log(peak / floor) if peak > floor else 0.0
    top, bottom = _span(gaussian[2], math.sqrt(reach * gaussian[5]), height)
    return peak, reach, top, bottom, math.exp(-gaussian[3] / determinant)


@kernel
def _strip(
    gaussian: Floats, peak: float, reach: float, top: int, bottom: int, work: Floats
) -> tuple[int, int, int]:
    """Begin a box of bins at row `top`, and return its end row, and its first and end column.

    `work[0]` gets the Gaussian's values in that row, and `work[1]` the ratios of the next row's to them.
    Each row further on, the ratios are multiplied by the decay. So a row is vectorised, with no exponential.
    A slanting Gaussian takes several boxes, since the far corners of a single one would underflow.
    """
    slope = gaussian[4] / gaussian[5]
    variance = gaussian[3] - gaussian[4] * slope  # along a row
    half, dy = math.sqrt(reach * variance), top + 0.5 - gaussian[2]
    rows = int(min(1 + half / (abs(slope) + 1e-9), bottom - top))
    drift = slope * (rows - 1) / 2
    left, right = _span(gaussian[1] + slope * dy + drift, half + abs(drift), work.shape[1])
    dx = left + 0.5 - gaussian[1] - slope * dy
    value = peak * math.exp(-0.5 * (dx * dx / variance + dy * dy / gaussian[5]))
    onwards, narrowing = math.exp(-(dx + 0.5) / variance), math.exp(-1 / variance)
    ratio = math.exp(slope * (dx - slope / 2) / variance - (dy + 0.5) / gaussian[5])
    shear = math.exp(slope / variance)
    for k in range(right - left):
        work[0, k], work[1, k] = value, ratio
        value, onwards, ratio = value * onwards, onwards * narrowing, ratio * shear
    return top + rows, left, right


@kernel
def _add(gaussian: Floats, floor: float, image: Floats, work: Floats) -> tuple[int, int, int, int]:
    """Returns the first and end row, and the first and end column, that the Gaussian touches."""
    peak, reach, top, bottom, decay = _footprint(gaussian, floor, image.shape[0])
    values, ratios, start, first, last = work[0], work[1], top, image.shape[1], 0
    while start < bottom:
        end, left, right = _strip(gaussian, peak, reach, start, bottom, work)
        decayed = 1.0
        for row in range(start, end):
            line = image[row, left:right]
            for k in range(right - left):
                value = values[k]
                line[k] += value
                values[k] = value * ratios[k] * decayed
            decayed *= decay
        start, first, last = end, min(first, left), max(last, right)
    return top, bottom, first, last


@kernel
def add_all(gaussians: Floats, floor: float, image: Floats) -> None:
    work = np.empty((2, image.shape[1]))
    for crystal in range(gaussians.shape[0]):
        for part in range(gaussians.shape[1]):
            _add(gaussians[crystal, part], floor, image, work)


@kernel
def moments(gaussians: Floats, floor: float, image: Floats, sums: Floats) -> None:
    """Add to `sums` each Gaussian times `image`, summed with 1, dx, dy, dx², dx dy, dy² about its mean."""
    work = np.zeros((5, image.shape[1]))
    values, ratios, mass, down, square = work[0], work[1], work[2], work[3], work[4]
    for crystal in range(gaussians.shape[0]):
        for part in range(gaussians.shape[1]):
            gaussian, out = gaussians[crystal, part], sums[crystal, part]
            peak, reach, start, bottom, decay = _footprint(gaussian, floor, image.shape[0])
            while start < bottom:
                end, left, right = _strip(gaussian, peak, reach, start, bottom, work)
                decayed = 1.0
                for row in range(start, end):
                    line, dy = image[row, left:right], row + 0.5 - gaussian[2]
                    for k in range(right - left):
                        value = values[k]
                        share = value * line[k]
                        mass[k] += share
                        down[k] += share * dy
                        square[k] += share * dy * dy
                        values[k] = value * ratios[k] * decayed
                    decayed *= decay
                for k in range(right - left):
                    dx = left + k + 0.5 - gaussian[1]
                    out[0] += mass[k]
                    out[1] += mass[k] * dx
                    out[2] += down[k]
                    out[3] += mass[k] * dx * dx
                    out[4] += down[k] * dx
                    out[5] += square[k]
                    mass[k] = down[k] = square[k] = 0
                start = end


@kernel
def _add_crystal(parts: Floats, floor: float, image: Floats) -> tuple[int, int, int, int]:
    """Add one crystal's Gaussians to `image`, and return the box that they touch."""
    top, bottom, left, right = image.shape[0], 0, image.shape[1], 0
    work = np.empty((2, image.shape[1]))
    for part in range(parts.shape[0]):
        box = _add(parts[part], floor, image, work)
        top, bottom, left, right = (
            min(top, box[0]),
            max(bottom, box[1]),
            min(left, box[2]),
            max(right, box[3]),
        )
    return top, bottom, left, right


@kernel
def claim(gaussians: Floats, floor: float, labels: NDArray[np.int32], best: Floats, scratch: Floats) -> None:
    """Label each bin within reach with the crystal that is densest there. `best` and `scratch` start at 0."""
    for crystal in range(gaussians.shape[0]):
        top, bottom, left, right = _add_crystal(gaussians[crystal], floor, scratch)
        for row in range(top, bottom):
            for col in range(left, right):
                if scratch[row, col] > best[row, col]:
                    best[row, col] = scratch[row, col]
                    labels[row, col] = crystal
                scratch[row, col] = 0


@kernel
def cell_masses(
    gaussians: Floats, floor: float, labels: NDArray[np.int32], scratch: Floats, masses: Floats
) -> None:
    """Add to `masses[crystal]` its mass inside and outside its own cell. `scratch` starts at 0."""
    for crystal in range(gaussians.shape[0]):
        top, bottom, left, right = _add_crystal(gaussians[crystal], floor, scratch)
        inside = whole = 0.0
        for row in range(top, bottom):
            for col in range(left, right):
                whole += scratch[row, col]
                inside += scratch[row, col] * (labels[row, col] == crystal)
                scratch[row, col] = 0
        masses[crystal, 0] += inside
        masses[crystal, 1] += whole - inside


@kernel
def spread(labels: NDArray[np.int32], distance: Floats, origin: NDArray[np.int32]) -> None:
    """Give each bin labelled -1 the label of the nearest labelled bin, in two sweeps of the grid.

    `distance` starts at 0 for labelled bins and infinity for the rest; `origin` is (rows, cols, 2) of zeros.
    """
    height, width = labels.shape
    for step in (1, -1):
        for i in range(height):
            row = i if step > 0 else height - 1 - i
            for side in (1, -1):
                for j in range(width):
                    col = j if side > 0 else width - 1 - j
                    if distance[row, col] == 0:
                        continue
                    for r, c in ((row - step, col), (row, col - side)):
                        if 0 <= r < height and 0 <= c < width and labels[r, c] >= 0:
                            dy, dx = origin[r, c, 0] + r - row, origin[r, c, 1] + c - col
                            if dx * dx + dy * dy < distance[row, col]:
                                distance[row, col] = dx * dx + dy * dy
                                origin[row, col, 0], origin[row, col, 1] = dy, dx
                                labels[row, col] = labels[r, c]
