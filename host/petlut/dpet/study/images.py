"""NIfTI images in and out, and FreeSurfer's MGH images in."""

import logging
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import nibabel
import numpy as np
import psutil
from nibabel.filebasedimages import ImageFileError
from nibabel.freesurfer.mghformat import MGHError
from nibabel.spatialimages import HeaderDataError

from petlut.support.arrays import Floats
from petlut.support.errors import InputError
from petlut.support.files import PathLike, replacing

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by NIfTI's codes for metres and microns
_CGROUP = Path("/sys/fs/cgroup")
# Threads, compiled code and libraries that are loaded later take address space, but little memory.
_RESERVED_ADDRESS_SPACE = 400_000_000
_TRAILER_BYTES = 1 << 24

Image = nibabel.Nifti1Pair | nibabel.MGHImage


class Geometry(Protocol):
    @property
    def header(self) -> nibabel.Nifti1Header: ...


def available_memory() -> int:
    """The machine's free bytes, or what a container or `ulimit -v` allows if that is less."""
    limits = (_CGROUP / "memory.max", _CGROUP / "memory" / "memory.limit_in_bytes")
    texts = [file.read_text().strip() for file in limits if file.is_file()]
    free = [psutil.virtual_memory().available, *(int(text) for text in texts if text.isdigit())]
    process = psutil.Process()
    if hasattr(psutil, "RLIMIT_AS") and (space := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free.append(max(space - process.memory_info().vms - _RESERVED_ADDRESS_SPACE, 0))
    return min(free)


def require_memory(needed: float, what: str) -> None:
    if needed > (available := available_memory()):
        raise InputError(
            f"{what} needs about {needed / 1e9:.1f} GB of memory, and {available / 1e9:.1f} GB is free. "
            "Crop or resample the image, or use a larger machine."
        )


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn the many ways in which a damaged image fails into one error."""
    try:
        yield
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except (
        ImageFileError,
        HeaderDataError,
        MGHError,
        KeyError,
        TypeError,
        EOFError,
        OSError,
        ValueError,
        OverflowError,
        zlib.error,
    ) as error:
        cause = str(error).splitlines()[0].rstrip(".") if str(error) else type(error).__name__
        raise InputError(f"{path} is cut short, damaged or not a NIfTI or MGH image ({cause}).") from None


def open_image(path: PathLike) -> Image:
    """Read and check an image's header, leaving its voxels in the file."""
    Path(path).stat()
    logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)
    with reading(path):
        image = nibabel.load(Path(path))
        if not isinstance(image, Image):
            raise InputError(f"{path} is not a NIfTI or MGH image. Convert it to .nii or .nii.gz.")
        if image.get_data_dtype().kind not in "iuf" or min(image.shape, default=0) < 1:
            raise InputError(f"{path} does not hold voxels of plain numbers.")
        affine = affine_in_mm(nifti_header(image))
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine) < 4:
        raise InputError(f"{path} has an affine that gives its voxels no size or place. Repair its header.")
    return image


def nifti_header(image: Image) -> nibabel.Nifti1Header:
    """The image's own, or one with the same place in the scanner's RAS space."""
    if isinstance(image, nibabel.Nifti1Pair):
        return image.header
    header = nibabel.Nifti1Header()
    header.set_sform(image.affine, "scanner")
    header["pixdim"][1:4] = image.header.get_zooms()[:3]
    header.set_xyzt_units("mm")
    return header


def shape_of(image: Image) -> tuple[int, ...]:
    """In Python's integers, since an MGH header's would overflow in a product."""
    return tuple(map(int, image.shape))


def affine_in_mm(header: nibabel.Nifti1Header) -> Floats:
    size = _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    return np.diag([size, size, size, 1.0]) @ header.get_best_affine()


def slabs(path: PathLike, image: Image, voxels: int) -> Iterator[np.ndarray]:
    """The image's scaled values in the file's order, `voxels` at a time, so that little else is in memory."""
    proxy = image.dataobj
    assert isinstance(proxy, nibabel.arrayproxy.ArrayProxy)
    with reading(path), image.file_map["image"].get_prepare_fileobj("rb") as file:
        file.seek(proxy.offset)
        for _ in range(math.prod(shape_of(image)) // voxels):
            raw = file.read(voxels * proxy.dtype.itemsize)
            if len(raw) < voxels * proxy.dtype.itemsize:
                raise EOFError("it ends before its last voxel")
            values = np.frombuffer(raw, proxy.dtype)
            yield values if (proxy.slope, proxy.inter) == (1, 0) else values * proxy.slope + proxy.inter
        # A compressed file's checksum is only tested at its end.
        file.read(_TRAILER_BYTES)


def write_image(path: PathLike, values: np.ndarray, like: Geometry) -> None:
    """Write [x, y, z] or [x, y, z, k] values with the affines, voxel size and units of a study."""
    if values.dtype.kind == "f":
        values = values.astype(np.float32, copy=False)
    elif values.dtype.kind == "b" or values.dtype.itemsize == 8:
        values = values.astype(np.uint8 if values.dtype.kind == "b" else np.int32)
    header = like.header
    image = (nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image)(
        values, None
    )
    for name in ("qform_code", "sform_code", "srow_x", "srow_y", "srow_z"):
        image.header[name] = header[name]
    for name in ("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"):
        image.header[name] = header[name]
    image.header["pixdim"][:4] = header["pixdim"][:4]
    image.header["xyzt_units"] = int(header["xyzt_units"]) & 7
    with replacing(path) as scratch:
        image.to_filename(scratch)
