"""A dynamic PET image, with its geometry and the description of its scan."""

import math
from dataclasses import dataclass, replace
from typing import Unpack

import nibabel
import numpy as np
from numpy.typing import NDArray

from petlut.dpet.options import ScanOptions
from petlut.dpet.study import bids
from petlut.dpet.study.frames import Frames
from petlut.dpet.study.images import affine_in_mm, nifti_header, open_image, require_memory, shape_of, slabs
from petlut.dpet.study.labels import load_mask
from petlut.dpet.study.scan import Scan, read_scan
from petlut.support.arrays import Floats
from petlut.support.errors import InputError
from petlut.support.files import PathLike
from petlut.support.progress import progress

__all__ = ["Study", "load_study", "require_memory"]

# One frame as stored and as scaled, the validity mask, and a label image.
_LOADING_BYTES_PER_VOXEL = 32


@dataclass(frozen=True, eq=False)
class Study:
    """`data` is float32 [x, y, z, frame] in Fortran order, decay-corrected to the files' TimeZero.

    `valid` [x, y, z] marks the voxels that are finite in every frame and inside the mask. Those that are
    not finite hold zero in every frame.
    """

    data: NDArray[np.float32]
    valid: NDArray[np.bool_]
    header: nibabel.Nifti1Header
    scan: Scan
    stem: str

    @property
    def frames(self) -> Frames:
        return self.scan.frames

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape[:3]

    @property
    def affine(self) -> Floats:
        """From voxel indices to millimetres."""
        return affine_in_mm(self.header)

    @property
    def spacing(self) -> Floats:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        return float(self.spacing.prod()) / 1000

    def mean_curve(self) -> Floats:
        """The mean curve of the brighter voxels, which stands for the tissue when checking units."""
        curves = self.data.reshape(-1, len(self.frames), order="F")
        voxels = np.flatnonzero(self.valid.ravel(order="F"))
        sample = curves[voxels[:: len(voxels) // 20_000 + 1]].astype(float)
        total = sample @ self.frames.duration
        return sample[total >= min(np.abs(total).mean(), total.max())].mean(axis=0)


def _spatial_shape(path: PathLike, shape: tuple[int, ...], frames: int) -> tuple[int, ...]:
    """Time is the last axis. A single slice may come without its third."""
    while len(shape) > 4 and 1 in shape[3:]:
        shape = shape[:3] + tuple(np.delete(shape[3:], shape[3:].index(1)))
    if len(shape) == 3 and shape[2] == frames:
        return (*shape[:2], 1)
    if len(shape) != 4:
        raise InputError(f"{path} has the shape {shape}, but dynamic PET is a 4D image of x, y, z and frame.")
    if shape[3] != frames:
        raise InputError(f"{path} has {shape[3]} frames, but times are given for {frames}.")
    return shape[:3]


def load_study(
    path: PathLike,
    *,
    mask: PathLike | None = None,
    working_bytes_per_voxel: float = 0,
    **options: Unpack[ScanOptions],
) -> Study:
    """Read a dynamic image, after checking that it and the caller's working arrays fit in memory."""
    image = open_image(path)
    scan, decay_factors = read_scan(path, **options)
    shape = _spatial_shape(path, shape_of(image), scan.recorded)
    voxels, count = math.prod(shape), len(scan.frames)
    require_memory(
        voxels * (4 * count + _LOADING_BYTES_PER_VOXEL + working_bytes_per_voxel),
        f"{path}, of {' x '.join(map(str, shape))} voxels and {count} frames,",
    )

    rows, finite = np.empty((count, voxels), dtype=np.float32), np.ones(voxels, dtype=bool)
    for frame, values in enumerate(
        progress("Reading frames", slabs(path, image, voxels), total=scan.recorded)
    ):
        if frame >= count:  # cut off by `end`, but read for the file's checksum
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            np.multiply(values, np.float32(decay_factors[frame]), out=rows[frame], casting="unsafe")
        finite &= np.isfinite(rows[frame])
    if not finite.any():
        raise InputError(f"No voxel of {path} is a finite number in every frame. Look for a frame of NaN.")
    if missing := voxels - np.count_nonzero(finite):
        np.copyto(rows, 0, where=~finite)
        note = f"{missing:,} voxels are not finite numbers in every frame, and are left out."
        scan = replace(scan, assumptions=(*scan.assumptions, note))

    data, valid = rows.T.reshape(*shape, count, order="F"), finite.reshape(shape, order="F")
    study = Study(data, valid, nifti_header(image), scan, bids.stem(path).removesuffix("_pet"))
    if mask is not None:
        valid &= load_mask(mask, study)
        if not valid.any():
            raise InputError(f"The mask {mask} covers no usable voxel of {path}.")
    return study
