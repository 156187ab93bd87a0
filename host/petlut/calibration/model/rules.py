"""The decision rules that turn a fitted model into a table."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petlut.calibration.model.lattice import Lattice
from petlut.calibration.model.mixture import Mixture, Shape
from petlut.contract import boundaries
from petlut.support.arrays import Floats
from petlut.support.jit import kernel


@kernel
def _lowest_path(cost: Floats, path: NDArray[np.int64]) -> None:
    """The cheapest way from the first row of `cost` to the last, by steps of at most one column."""
    height, width = cost.shape
    for row in range(1, height):
        for col in range(width):
            above = cost[row - 1]
            cost[row, col] += min(above[max(col - 1, 0)], above[col], above[min(col + 1, width - 1)])
    first, end = 0, width
    for row in range(height - 1, -1, -1):
        best = first
        for col in range(first, end):
            if cost[row, col] < cost[row, best]:
                best = col
        path[row], first, end = best, max(best - 1, 0), min(best + 2, width)


def _columns_by_valleys(image: Floats, centres: Floats) -> NDArray[np.int64]:
    """Each bin's column of crystals, when the valley between every two columns is tracked."""
    y, x = np.arange(image.shape[0]) + 0.5, np.arange(image.shape[1]) + 0.5
    ridges = [
        np.interp(y, *column[np.argsort(column[:, 1])].T[::-1])[:, None] for column in centres.swapaxes(0, 1)
    ]
    columns, path = np.zeros(image.shape, np.int64), np.zeros(len(y), np.int64)
    for left, right in pairwise(ridges):
        astray = np.abs(2 * x - left - right) / np.maximum(right - left, 1)
        _lowest_path(image / image.max() + 1e-4 * astray + np.maximum(astray - 0.8, 0) * 10, path)
        columns += x > path[:, None] + 0.5
    return columns


def _valleys(flood: NDArray[np.float32], centres: Floats, shape: Shape) -> NDArray[np.uint16]:
    scale = np.divide(shape, flood.shape)
    smooth = ndimage.gaussian_filter(flood.astype(float), min(flood.shape) / max(centres.shape[:2]) / 16)
    image = ndimage.zoom(smooth, scale, order=1, mode="nearest", grid_mode=True)
    centres = centres * scale[::-1]
    rows = _columns_by_valleys(np.ascontiguousarray(image.T), centres.swapaxes(0, 1)[..., ::-1]).T
    return (rows * centres.shape[1] + _columns_by_valleys(image, centres)).astype(np.uint16)


def _nearest(mixture: Mixture, shape: Shape) -> NDArray[np.uint16]:
    from scipy.spatial import KDTree

    bins = (np.moveaxis(np.indices(shape), 0, -1) + 0.5) * np.divide(mixture.shape, shape)
    return KDTree(mixture.means).query(bins[..., ::-1])[1].astype(np.uint16)


def draw_table(
    method: str, mixture: Mixture, lattice: Lattice, flood: NDArray[np.float32], shape: Shape
) -> NDArray[np.uint16]:
    """The table of `shape` by the rule of `method`, in boundary form where that moves next to no counts."""
    ids = _by_rule(method, mixture, lattice, flood, shape)
    return ids if lattice.layered else boundaries.preferred(ids, lattice.span[1], flood)


def _by_rule(
    method: str, mixture: Mixture, lattice: Lattice, flood: NDArray[np.float32], shape: Shape
) -> NDArray[np.uint16]:
    if method == "valley":
        return _valleys(flood, lattice.split(mixture.means)[0], shape)
    if method == "nearest":
        return _nearest(mixture, shape)
    if method == "gmm-ml":
        equal = mixture.gaussians.copy()
        equal[..., 0] = 1 / len(equal)
        mixture = Mixture(mixture.shape, equal)
    return mixture.table(shape)
