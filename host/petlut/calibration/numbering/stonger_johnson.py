"""The method of Stonger and Johnson (2004) as they describe it.

Their constants belong to a 6x6 block at 128x128 bins, and are scaled here by the pitch and the counts.
The paper does not say how peaks get their row and column; they are sorted by y into rows, then by x.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, spatial

from petlut.calibration.model.mixture import Mixture
from petlut.calibration.numbering import em
from petlut.calibration.numbering.cleaning import binned
from petlut.support.arrays import Floats
from petlut.support.errors import CalibrationError

_PITCH = 128 / 6  # the paper's bins per crystal
_TOO_CLOSE = 20 / _PITCH
_VARIANCE = 5 / _PITCH**2
_MAX_ITERATIONS = 200
_SETTLED = 1e-4  # gain in mean log density


def _filtered(flood: NDArray[np.float32], grid: tuple[int, int]) -> tuple[Floats, int, float]:
    """The flood binned (2x2 in the paper) and smoothed 3x3, the binning, and the bins per crystal."""
    pitch = min(flood.shape[0] / grid[0], flood.shape[1] / grid[1])
    by = max(1, round(pitch / _PITCH))
    return ndimage.uniform_filter(binned(flood.astype(float), (by, by)), 3).clip(0), by, pitch / by


def _without_weak(heights: Floats, share: float, wanted: int) -> int:
    """How many of the falling `heights` stay when those below `share` of their mean go, weakest first."""
    left = len(heights)
    while left > wanted and heights[left - 1] < share * heights[:left].mean():
        left -= 1
    return left


def select_peaks(flood: NDArray[np.float32], grid: tuple[int, int]) -> Floats:
    """The five-step peak selection: (rows, cols, 2) in flood bins."""
    smooth, by, pitch = _filtered(flood, grid)
    wanted = grid[0] * grid[1]
    row, col = np.nonzero((smooth == ndimage.maximum_filter(smooth, 3)) & (smooth > smooth.mean()))
    if len(row) < wanted:
        raise CalibrationError(
            f"The paper's peak selection finds only {len(row)} of {wanted} peaks. "
            "Check --grid, or use the default method."
        )
    order = np.argsort(-smooth[row, col], kind="stable")[: 20 * wanted]
    points, heights = np.stack([col, row], axis=1)[order] + 0.5, smooth[row, col][order]
    points = points[: _without_weak(heights, 0.25, wanted)]

    pairs = spatial.KDTree(points).query_pairs(_TOO_CLOSE * pitch, output_type="ndarray")
    kept, left = np.ones(len(points), bool), len(points)
    for stronger, weaker in pairs[np.argsort(np.linalg.norm(np.subtract(*points[pairs.T]), axis=1))].tolist():
        if left > wanted and kept[stronger] and kept[weaker]:
            kept[weaker], left = False, left - 1
    # Steps 4 and 5 raise a threshold until enough peaks are gone, which leaves the strongest.
    points = points[kept][:wanted]

    rows = points[np.argsort(points[:, 1], kind="stable")].reshape(*grid, 2)
    return np.take_along_axis(rows, np.argsort(rows[..., :1], axis=1, kind="stable"), axis=1) * by


def fit(flood: NDArray[np.float32], start: Floats) -> em.Fit:
    """Equations (6) and (7), from the (rows, cols, 2) means `start`: one free Gaussian for each crystal."""
    counts, by, pitch = _filtered(flood, (start.shape[0], start.shape[1]))
    means = start.reshape(-1, 2) / by
    variance = max(_VARIANCE * pitch**2, 0.5)
    gaussians = np.zeros((len(means), 1, 6))
    peaks = gaussians[:, 0]
    peaks[:, 0], peaks[:, 1:3], peaks[:, 3:] = 1 / len(means), means, (variance, 0, variance)
    floor, likelihood, done = 1e-7 / counts.size, -np.inf, 0
    while done < _MAX_ITERATIONS:
        before, done = likelihood, done + 1
        sums, _, density = em.expectation(counts, gaussians, floor, floor)
        likelihood = em.likelihood(counts, density)
        mass = sums[:, 0, :1] + 1e-12 * counts.sum()
        shift = sums[:, 0, 1:3] / mass
        peaks[:, 0] = mass[:, 0] / mass.sum()
        peaks[:, 1:3] += shift
        peaks[:, 3:] = sums[:, 0, 3:] / mass - em.outer(shift) + (1e-2, 0, 1e-2)
        if likelihood - before < _SETTLED:
            break
    mixture = Mixture((flood.shape[0], flood.shape[1]), gaussians * by ** np.array([0, 1, 1, 2, 2, 2]))
    dead = mixture.weights < em.DEAD * np.median(mixture.weights)
    return em.Fit(mixture, dead, likelihood, done, done < _MAX_ITERATIONS, density)


def downsampled(flood: NDArray[np.float32], factor: int, noise_floor: float) -> NDArray[np.float32]:
    """The flood without its bins below `noise_floor`, and with one count for every `factor`.

    Fractions are rounded up at random, in proportion. Plain rounding would empty the valleys, and with them
    the estimate of the error.
    """
    kept = np.where(flood < noise_floor, np.float32(0), flood)
    if factor == 1:
        return kept
    return np.floor(kept / np.float32(factor) + np.random.default_rng(0).random(kept.shape, np.float32))


def pixel_difference(first: NDArray[np.uint16], second: NDArray[np.uint16]) -> float:
    """The share of bins in which two tables name different crystals."""
    return float(np.mean(first != second))
