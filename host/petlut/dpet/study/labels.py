"""Label images and masks, brought onto the PET's grid by their affines."""

import itertools
import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from petlut.dpet.study.images import affine_in_mm, nifti_header, open_image, require_memory, shape_of, slabs
from petlut.dpet.study.label_names import Names, names_for
from petlut.dpet.study.tacs import find_region
from petlut.support.arrays import Floats
from petlut.support.errors import InputError
from petlut.support.files import PathLike

MAX_LABELS = 10_000
_BYTES_PER_VOXEL = 32
_MOST_PARTS = 8
_MOST_FINE_VOXELS = 40_000_000
# A voxel that is this much more than a whole number of the labels' is not cut again.
_SPARE_PART = 0.25


class Grid(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def affine(self) -> Floats: ...


@dataclass(frozen=True, eq=False)
class Labels:
    """`data` [x, y, z] is on the PET's grid, with 0 for unlabelled.

    `names` covers every label of the file, even one that falls outside the PET, and every label that its
    table lists; `listed` holds the latter.
    """

    data: NDArray[np.int32]
    names: dict[int, str]
    listed: tuple[int, ...] = ()

    def find(self, wanted: str | int) -> int:
        return list(self.names)[find_region(wanted, list(self.names.values()), list(self.names))]


def _read_volume(path: PathLike) -> tuple[np.ndarray, Floats]:
    image = open_image(path)
    if math.prod(image.shape[3:]) != 1:
        raise InputError(f"{path} has the shape {image.shape}, but labels and masks are single volumes.")
    voxels = math.prod(shape_of(image))
    require_memory(voxels * _BYTES_PER_VOXEL, str(path))
    (values,) = slabs(path, image, voxels)
    volume = np.nan_to_num(values).reshape((*image.shape, 1, 1)[:3], order="F")
    return volume, affine_in_mm(nifti_header(image))


def _nearest(
    matrix: np.ndarray, indices: list[np.ndarray], shape: tuple[int, ...]
) -> tuple[tuple, np.ndarray]:
    """The voxels of a grid of `shape` that hold the transformed `indices`, and which indices have one."""
    # The nudge settles centres that lie on a boundary, whatever the rounding of a stored affine.
    mapped = [
        np.floor(sum(step * index for step, index in zip(row[:3], indices, strict=True)) + row[3] + 0.501)
        for row in matrix[:3]
    ]
    inside = np.all([(axis >= 0) & (axis < size) for axis, size in zip(mapped, shape, strict=True)], axis=0)
    return tuple(axis[inside].astype(np.intp) for axis in mapped), inside


def _regrid(volume: np.ndarray, affine: Floats, grid: Grid, *, sparse: bool) -> np.ndarray:
    """Each voxel of `grid` takes the value at its centre; if `sparse`, or else any that lies within it."""
    to_source = np.linalg.solve(affine, grid.affine)
    corners = np.array([(*corner, 1) for corner in itertools.product(*((0, n) for n in grid.shape))])
    if volume.shape == grid.shape and np.abs(corners @ to_source.T - corners).max() < 0.01:
        return volume
    result = np.zeros(grid.shape, dtype=volume.dtype, order="F")
    if sparse:
        marked = np.nonzero(volume)
        voxels, inside = _nearest(np.linalg.inv(to_source), list(marked), grid.shape)
        result[voxels] = volume[marked][inside]
    x, y = np.indices(grid.shape[:2])
    for z in range(grid.shape[2]):
        voxels, inside = _nearest(to_source, [x, y, np.array(z)], volume.shape)
        found = volume[voxels]
        result[:, :, z][inside] = np.where(found != 0, found, result[:, :, z][inside])
    return result


def _onto(
    path: PathLike, volume: np.ndarray, affine: Floats, grid: Grid, *, sparse: bool = False
) -> np.ndarray:
    if not volume.any():
        raise InputError(f"{path} is zero everywhere, so it marks nothing.")
    result = _regrid(volume, affine, grid, sparse=sparse)
    if not result.any():
        raise InputError(
            f"By their affines, nothing marked in {path} lies inside the PET image. "
            "Register it to the PET, or save it with the PET's header."
        )
    return result


def load_mask(path: PathLike, grid: Grid) -> NDArray[np.bool_]:
    """The voxels that are not zero; of a probability map, those above one half."""
    volume, affine = _read_volume(path)
    fractional = volume.max() <= 1 and np.any((volume > 0) & (volume < 1))
    return _onto(path, volume > 0.5 if fractional else volume != 0, affine, grid)


@dataclass(frozen=True, eq=False)
class _Subdivided:
    shape: tuple[int, ...]
    affine: Floats


def _subdivided(grid: Grid, affine: Floats) -> Grid:
    """`grid` with each voxel cut into equal parts, about as small as the voxels that `affine` places."""
    steps = np.linalg.norm(np.linalg.solve(affine, grid.affine)[:3, :3], axis=0)
    parts = np.clip(np.ceil(steps - _SPARE_PART), 1, _MOST_PARTS).astype(int)
    while parts.max() > 1 and np.prod(parts * grid.shape, dtype=float) > _MOST_FINE_VOXELS:
        parts[parts.argmax()] -= 1
    to_coarse = np.diag([*(1 / parts), 1])
    to_coarse[:3, 3] = (1 / parts - 1) / 2
    shape = tuple((parts * grid.shape).tolist())
    require_memory(math.prod(shape) * _BYTES_PER_VOXEL, "Blurring the labels on their own grid")
    return _Subdivided(shape, grid.affine @ to_coarse)


def load_labels(
    path: PathLike, grid: Grid, *, names: Names | None = None, sparse: bool = False, fine: bool = False
) -> Labels:
    """Read a label image, with its `names` or else those of a table beside it.

    Set `sparse` for seeds, so that none is lost when the PET's voxels are larger than the image's. With
    `fine`, labels that have smaller voxels keep them: their shape is then a whole multiple of the grid's.
    """
    volume, affine = _read_volume(path)
    values = np.unique(volume).astype(float)
    # Integers that were stored scaled come back slightly off.
    if np.any(np.abs(values - np.rint(values)) > 0.01) or values[0] < -0.5 or values[-1] >= 2**31:
        raise InputError(
            f"{path} is not a label image: its values must be whole numbers from 0. "
            "If it was resampled, use nearest-neighbour interpolation."
        )
    if len(values) > MAX_LABELS:
        raise InputError(f"{path} has {len(values):,} labels, and petlut takes {MAX_LABELS:,}.")
    whole = (np.rint(volume) if volume.dtype.kind == "f" else volume).astype(np.int32)
    present = set(np.rint(values).astype(int).tolist()) - {0}
    listed = names_for(path, names, present)
    named = {index: listed.get(index) or f"label-{index}" for index in sorted({*listed, *present})}
    data = _onto(path, whole, affine, _subdivided(grid, affine) if fine else grid, sparse=sparse)
    return Labels(data, named, tuple(listed))
