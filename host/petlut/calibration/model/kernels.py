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
    end row within that reach, and the decay that `_line` describes."""
    determinant = gaussian[3] * gaussian[5] - gaussian[4] ** 2
    peak = gaussian[0] / (2 * math.pi * math.sqrt(determinant))
    reach = 2 * math.log(peak / floor) if peak > floor else 0.0
    top, bottom = _span(gaussian[2], math.sqrt(reach * gaussian[5]), height)
    return peak, reach, top, bottom, math.exp(-gaussian[5] / determinant)


@kernel
def _line(gaussian: Floats, peak: float, reach: float, row: int, width: int) -> tuple[int, int, float, float]:
    """Where a Gaussian crosses a row: first and end bin, first value and first ratio.

    From bin to bin the value is multiplied by the ratio, and the ratio by the decay.
    """
    dy = row + 0.5 - gaussian[2]
    slope = gaussian[4] / gaussian[5]
    variance = gaussian[3] - gaussian[4] * slope
    across = dy * dy / gaussian[5]
    centre = gaussian[1] + slope * dy
    first, end = _span(centre, math.sqrt(max(reach - across, 0.0) * variance), width)
    dx = first + 0.5 - centre
    value = peak * math.exp(-0.5 * (across + dx * dx / variance))
    return first, end, value, math.exp(-(dx + 0.5) / variance)


@kernel
def _add(gaussian: Floats, floor: float, image: Floats) -> tuple[float, int, int]:
    """Returns the Gaussian's reach, and its first and end row."""
    peak, reach, top, bottom, decay = _footprint(gaussian, floor, image.shape[0])
    for row in range(top, bottom):
        first, end, value, ratio = _line(gaussian, peak, reach, row, image.shape[1])
        line = image[row, first:end]
        for k in range(end - first):
            line[k] += value
            value *= ratio
            ratio *= decay
    return reach, top, bottom


@kernel
def add_all(gaussians: Floats, floor: float, image: Floats) -> None:
    for crystal in range(gaussians.shape[0]):
        for part in range(gaussians.shape[1]):
            _add(gaussians[crystal, part], floor, image)


@kernel
def moments(gaussians: Floats, floor: float, image: Floats, sums: Floats) -> None:
    """Fill `sums` with each Gaussian times `image`, summed with 1, dx, dy, dx², dx dy, dy² about its mean."""
    for crystal in range(gaussians.shape[0]):
        for part in range(gaussians.shape[1]):
            gaussian, out = gaussians[crystal, part], sums[crystal, part]
            peak, reach, top, bottom, decay = _footprint(gaussian, floor, image.shape[0])
            for row in range(top, bottom):
                first, end, value, ratio = _line(gaussian, peak, reach, row, image.shape[1])
                line = image[row, first:end]
                dx, dy = first + 0.5 - gaussian[1], row + 0.5 - gaussian[2]
                mass = along = square = 0.0
                for k in range(end - first):
                    share = value * line[k]
                    mass += share
                    along += share * dx
                    square += share * dx * dx
                    dx += 1
                    value *= ratio
                    ratio *= decay
                out[0] += mass
                out[1] += along
                out[2] += mass * dy
                out[3] += square
                out[4] += along * dy
                out[5] += mass * dy * dy


@kernel
def _add_crystal(parts: Floats, floor: float, image: Floats) -> tuple[int, int, int, int]:
    """Add one crystal's Gaussians to `image`, and return the box that they touch."""
    top, bottom, left, right = image.shape[0], 0, image.shape[1], 0
    for part in range(parts.shape[0]):
        gaussian = parts[part]
        reach, first, end = _add(gaussian, floor, image)
        cols = _span(gaussian[1], math.sqrt(reach * gaussian[3]) + 1, image.shape[1])
        top, bottom = min(top, first), max(bottom, end)
        left, right = min(left, cols[0]), max(right, cols[1])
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
