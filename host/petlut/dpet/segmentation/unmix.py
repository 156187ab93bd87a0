"""Region curves from a label image: plain means, or unmixed through a known blur.

Unmixing is the least-squares fit of the blurred regions to every frame, known as the symmetric geometric
transfer matrix method.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage, sparse

from petlut.dpet.segmentation.blur import Blur, Fwhm, along_axes, blur_matrices, fwhm_per_axis
from petlut.dpet.study.grids import coarsened
from petlut.support.errors import InputError
from petlut.support.progress import progress

MAX_UNMIXED_REGIONS = 3000
_MAX_CELLS = 3500
_RIDGE = 1e-9
# A penalty so heavy that the cells share one curve.
_ALL_ALIKE = 1e5
_CELL_GROWTH = 1.2


@dataclass(frozen=True)
class RegionCurves:
    labels: np.ndarray
    """(regions,) label values, ascending. A label with no usable voxel is left out."""
    curves: np.ndarray
    """(regions, frames), in the image's unit."""
    voxels: np.ndarray
    """(regions,) how many of the image's usable voxels each region fills."""


def finite_voxels(frames: np.ndarray) -> np.ndarray:
    """Where an (x, y, z, frames) image holds a number in every frame."""
    finite = np.isfinite(frames[..., 0])
    for frame in range(1, frames.shape[3]):
        finite &= np.isfinite(frames[..., frame])
    return finite


def region_curves(
    frames: np.ndarray,
    labels: np.ndarray,
    spacing: Sequence[float],
    fwhm: Fwhm | None = None,
    mask: np.ndarray | None = None,
) -> RegionCurves:
    """The curve of each non-zero label of `labels` (x, y, z) in `frames` (x, y, z, frames).

    The labels may cut each of the image's voxels into equal parts, and are then blurred on their own grid.
    `spacing` and `fwhm` are in mm. Voxels outside `mask`, or not finite in every frame, are not measured.
    With `fwhm`, unlabelled voxels may hold activity of their own, even or not: its spill is removed too.
    """
    usable = finite_voxels(frames) if mask is None else finite_voxels(frames) & (mask != 0)
    parts = np.floor_divide(labels.shape, usable.shape)
    measured = _refined(usable, parts) & (labels != 0)
    values, counts = np.unique(labels[measured], return_counts=True)
    voxels = counts / parts.prod()
    if not len(values):
        raise InputError("No labelled voxel has image data. Check that the labels lie over the image.")
    if fwhm is None:
        return RegionCurves(values, _means(frames, labels, measured, values), voxels)
    if len(values) > MAX_UNMIXED_REGIONS:
        raise InputError(
            f"{len(values)} regions are too many to unmix; the limit is {MAX_UNMIXED_REGIONS}. "
            "Check that this is a label image."
        )
    pieces = numbered(labels, values)
    reach = np.ceil(fwhm_per_axis(fwhm) / np.asarray(spacing)).astype(int)
    usable &= ndimage.maximum_filter(coarsened(pieces > 0, parts) > 0, size=2 * ((reach + 1) // 2) + 1)
    _add_cells(pieces, _refined(ndimage.maximum_filter(usable, size=2 * reach + 1), parts), reach * parts)
    equations = _normal_equations(frames, pieces, usable, fine_blur(labels.shape, parts, spacing, fwhm))
    return RegionCurves(values, _solve(*equations, len(values), int(usable.sum())), voxels)


def numbered(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each label's place among the ascending `values`, counted from 1; 0 for any other."""
    places = np.searchsorted(values, labels).astype(np.int32, order="C")
    return (places + 1) * (values[np.minimum(places, len(values) - 1)] == labels)


def fine_blur(
    shape: Sequence[int], parts: np.ndarray, spacing: Sequence[float], fwhm: Fwhm
) -> list[np.ndarray]:
    """Matrices that blur on a grid of `shape`, and then take the mean of the `parts` of each coarse voxel."""
    matrices = blur_matrices(shape, (spacing / parts).tolist(), fwhm)
    return [
        matrix.reshape(-1, n, len(matrix)).mean(axis=1) for matrix, n in zip(matrices, parts, strict=True)
    ]


def recoveries(pieces: np.ndarray, count: int, blur: Blur) -> np.ndarray:
    """For the regions numbered 1 to `count`, the share of its own activity that the blur leaves in each."""
    shares = np.ones(count)
    for index, box in enumerate(ndimage.find_objects(pieces, count)):
        if box is not None:
            inside = pieces[box] == index + 1
            within = [matrix[span, span] for matrix, span in zip(blur.matrices, box, strict=True)]
            shares[index] = along_axes(within, inside.astype(np.float32))[inside].mean()
    return shares


def _refined(where: np.ndarray, parts: np.ndarray) -> np.ndarray:
    for axis, count in enumerate(parts):
        where = where.repeat(count, axis)
    return where


def _means(frames: np.ndarray, labels: np.ndarray, measured: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each voxel counts for a region by the share of it that the region fills."""
    grid, regions = frames.shape[:3], np.searchsorted(values, labels[measured])
    parts = np.floor_divide(labels.shape, grid)
    places = [at // n for at, n in zip(np.nonzero(measured), parts, strict=True)]
    entries = (np.ones(len(regions)), (regions, np.ravel_multi_index(places, grid, order="F")))
    shares = sparse.csr_array(entries, shape=(len(values), math.prod(grid)))
    sums = [shares @ frames[..., frame].ravel(order="F") for frame in range(frames.shape[3])]
    return np.transpose(sums) / shares.sum(axis=1)[:, None]


def _add_cells(pieces: np.ndarray, near: np.ndarray, side: np.ndarray) -> None:
    """Number the unlabelled voxels in `near` after the regions, in cells about one FWHM across.

    A cell is a connected part of a cube, so the two sides of a thin region never share one.
    """
    where = np.nonzero(near & (pieces == 0))
    if not len(where[0]):
        return
    while True:
        apart = tuple(at + at // n for at, n in zip(where, side, strict=True))
        cubes = np.zeros([at.max() + 1 for at in apart], bool)
        cubes[apart] = True
        index = ndimage.label(cubes)[0][apart]
        if index.max() <= _MAX_CELLS or np.all(side >= pieces.shape):
            pieces[where] = pieces.max() + np.minimum(index, _MAX_CELLS)
            return
        side = np.ceil(side * _CELL_GROWTH).astype(int)


def _spread(matrices: list[np.ndarray], box: Sequence[slice]) -> tuple[list[np.ndarray], tuple[slice, ...]]:
    """The part of a blur that acts on `box`, and the larger box that it reaches."""
    parts, reached = [], []
    for matrix, span in zip(matrices, box, strict=True):
        rows = np.flatnonzero(matrix[:, span].any(axis=1))
        reached.append(slice(rows[0], rows[-1] + 1))
        parts.append(matrix[reached[-1], span])
    return parts, tuple(reached)


def _normal_equations(
    frames: np.ndarray, pieces: np.ndarray, usable: np.ndarray, blur: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Products of the blurred pieces with each other and with each frame, and each frame's with itself."""
    count = int(pieces.max())
    gram, backward = np.empty((count, count)), [matrix.T for matrix in blur]
    for piece, box in enumerate(progress("Unmixing", ndimage.find_objects(pieces), unit="region")):
        outward, seen = _spread(blur, box)
        back, reached = _spread(backward, seen)
        image = along_axes(outward, (pieces[box] == piece + 1).astype(float)) * usable[seen]
        gram[piece] = np.bincount(pieces[reached].ravel(), along_axes(back, image).ravel(), count + 1)[1:]
    moments, squares = np.empty((count, frames.shape[3])), np.empty(frames.shape[3])
    for frame in range(frames.shape[3]):
        image = np.where(usable, frames[..., frame], 0).astype(float, order="C")
        moments[:, frame] = np.bincount(pieces.ravel(), along_axes(backward, image).ravel())[1:]
        squares[frame] = np.vdot(image, image)
    return gram, moments, squares


def _solve(
    gram: np.ndarray, moments: np.ndarray, squares: np.ndarray, regions: int, voxels: int
) -> np.ndarray:
    """Fit the regions, with the cells drawn towards their common mean as far as the data allow.

    Free cells would add noise where the unlabelled voxels are all alike, and one common curve would add
    bias where they are not. So the cells are random effects, whose variance comes from the F statistic.
    """
    cells = len(gram) - regions
    if not cells:
        return linalg.lstsq(gram, moments)[0]

    def fit(shrink: float) -> np.ndarray:
        penalised = gram + _RIDGE * np.eye(len(gram))
        penalised[regions:, regions:] += shrink * (np.eye(cells) - 1 / cells)
        return linalg.cho_solve(linalg.cho_factor(penalised, overwrite_a=True), moments)

    free, common = (np.sum(fit(shrink) * moments, axis=0) for shrink in (0.0, _ALL_ALIKE))
    noise = np.maximum(squares - free, 1e-12 * squares.max() + 1e-300) / max(voxels - len(gram), 1)
    excess = np.max((free - common) / noise) - cells
    return fit(min(np.trace(gram[regions:, regions:]) / max(excess, 1.0), _ALL_ALIKE))[:regions]
