"""The arrays inside .npy, .npz, .mat and HDF5 files: listed from headers, and read a part at a time."""

import math
import os
import threading
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.support.errors import InputError
from petlut.support.files import PathLike, replacing

MAX_WHOLE_BYTES = 2 << 30  # of an array whose format gives no way to read a part
COMPRESSIONS = (".gz", ".bz2", ".xz")  # of text

Index = tuple[int | slice, ...]

_MATLAB_TYPES = {"double": "f8", "single": "f4", "sparse": "f8"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_zip_lock = threading.Lock()


def unpacked(path: Path) -> Path:
    """run.csv for run.csv.gz."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path


def stem(path: Path) -> str:
    return unpacked(path).stem


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Each library has its own errors for a damaged file, and none lists them all."""
    try:
        yield
    except (InputError, FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{path} is cut, damaged or not a {path.suffix} file ({error}). Copy or save it again."
        ) from None


@dataclass(frozen=True)
class Stored(ABC):
    """An array in a file."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self, index: Index) -> NDArray[Any]:
        """`array[index]`, where `index` has an entry for every axis."""
        with reading(self.path):
            return self._read(index)

    def parts(self, axis: int, size: int) -> Iterator[NDArray[Any]]:
        """The whole array, `size` entries along `axis` at a time, with that axis first."""
        with reading(self.path):
            for part in self._parts(axis, size):
                yield np.moveaxis(part, axis, 0)

    @abstractmethod
    def _read(self, index: Index) -> NDArray[Any]: ...

    def _parts(self, axis: int, size: int) -> Iterator[NDArray[Any]]:
        for start in range(0, self.shape[axis], size):
            rows = slice(start, start + size)
            yield self._read(tuple(rows if k == axis else slice(None) for k in range(len(self.shape))))


@dataclass(frozen=True, eq=False)
class Held(Stored):
    """An array that is in memory already."""

    values: NDArray[Any]

    def _read(self, index: Index) -> NDArray[Any]:
        return self.values[index]


@dataclass(frozen=True)
class _Packed(Stored):
    """An array that cannot be entered at any point."""

    @abstractmethod
    def _whole(self) -> NDArray[Any]: ...

    def _check_size(self) -> None:
        if self.nbytes > MAX_WHOLE_BYTES:
            raise InputError(
                f"{self.path}: {self.name!r} has {self.nbytes >> 20} MiB, and in this form can only be read "
                f"whole, up to {MAX_WHOLE_BYTES >> 20}. Save it as .npy, HDF5 or a version 7.3 .mat file."
            )

    def _from_whole(self, index: Index) -> NDArray[Any]:
        self._check_size()
        return _kept(self, "_whole", self._version())[index].copy()

    def _parts(self, axis: int, size: int) -> Iterator[NDArray[Any]]:
        self._check_size()
        yield from np.split(self._whole(), range(size, self.shape[axis], size), axis)

    def _version(self) -> tuple[int, ...]:
        status = self.path.stat()
        return os.getpid(), status.st_ino, status.st_mtime_ns, status.st_size


@lru_cache(maxsize=4)
def _kept(stored: Stored, method: str, version: tuple[int, ...]) -> Any:
    """Without this, each block of a compressed stack would unpack the stack from its start."""
    return getattr(stored, method)()


@dataclass(frozen=True)
class Flat(Stored):
    """Uncompressed bytes. The map lasts for one read, so that pages do not pile up in memory."""

    offset: int = 0
    fortran: bool = False

    def __post_init__(self) -> None:
        missing = self.offset + self.nbytes - self.path.stat().st_size
        if missing > 0:
            raise InputError(f"{self.path} is cut: its last {missing:,} bytes are missing. Copy it again.")

    def _read(self, index: Index) -> NDArray[Any]:
        mapped = np.memmap(self.path, self.dtype, "r", self.offset, self.shape, "F" if self.fortran else "C")
        # As plain bytes, records are copied whole rather than field by field.
        return np.array(mapped[index].view(f"V{self.dtype.itemsize}")).view(self.dtype)


@dataclass(frozen=True)
class _Zipped(_Packed):
    offset: int
    fortran: bool

    def _stream(self) -> IO[bytes]:
        with zipfile.ZipFile(self.path) as archive:
            return archive.open(f"{self.name}.npy")

    def _whole(self) -> NDArray[Any]:
        with self._stream() as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    def _read(self, index: Index) -> NDArray[Any]:
        rows = range(self.shape[0])[index[0]]
        first, count = (rows, 1) if isinstance(rows, int) else (rows.start, len(rows))
        if self.fortran or count == self.shape[0]:
            return self._from_whole(index)
        row_bytes = self.nbytes // self.shape[0]
        with _zip_lock:
            stream = _kept(self, "_stream", self._version())
            stream.seek(self.offset + first * row_bytes)
            data = stream.read(count * row_bytes)
        part = np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])
        return part[(0 if isinstance(rows, int) else slice(None), *index[1:])].copy()

    def _parts(self, axis: int, size: int) -> Iterator[NDArray[Any]]:
        if self.fortran or axis:
            yield from super()._parts(axis, size)
            return
        with self._stream() as stream:
            stream.seek(self.offset)
            for start in range(0, self.shape[0], size):
                count = min(size, self.shape[0] - start)
                data = stream.read(count * self.nbytes // self.shape[0])
                yield np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])


@dataclass(frozen=True)
class _Dataset(Stored):
    matlab: bool  # which stores the axes in reverse

    def _read(self, index: Index) -> NDArray[Any]:
        import h5py

        with h5py.File(self.path, "r") as file:
            return file[self.name][index[::-1]].T if self.matlab else file[self.name][index]


@dataclass(frozen=True)
class _Variable(_Packed):
    def _whole(self) -> NDArray[Any]:
        from scipy import io, sparse

        value = io.loadmat(self.path, variable_names=[self.name])[self.name]
        return value.toarray() if sparse.issparse(value) else value

    def _read(self, index: Index) -> NDArray[Any]:
        return self._from_whole(index)


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any], int, bool]:
    layout = np.lib.format
    read = layout.read_array_header_1_0 if layout.read_magic(file) == (1, 0) else layout.read_array_header_2_0
    shape, fortran, dtype = read(file)
    return shape, dtype, file.tell(), fortran


def _npy(path: Path) -> list[Stored]:
    with path.open("rb") as file:
        shape, dtype, offset, fortran = _npy_header(file)
    if dtype.hasobject:
        raise InputError(f"{path} holds pickled Python objects, which are never loaded. Save a plain array.")
    return [Flat(path, "", shape, dtype, offset, fortran)]


def _npz(path: Path) -> list[Stored]:
    found: list[Stored] = []
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".npy"):
                with archive.open(name) as file:
                    found.append(_Zipped(path, name.removesuffix(".npy"), *_npy_header(file)))
    return found


def _hdf5(path: Path) -> list[Stored]:
    import h5py

    found: list[Stored] = []

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape and not name.startswith("#"):
            matlab = "MATLAB_class" in item.attrs or path.suffix.lower() == ".mat"
            found.append(_Dataset(path, name, item.shape[:: -1 if matlab else 1], item.dtype, matlab))

    with h5py.File(path, "r") as file:
        file.visititems(visit)
    return found


def _mat(path: Path) -> list[Stored]:
    import h5py
    from scipy import io

    if h5py.is_hdf5(path):
        return _hdf5(path)
    return [
        _Variable(path, name, shape, np.dtype(_MATLAB_TYPES.get(kind, object)))
        for name, shape, kind in io.whosmat(path)
    ]


def _elsewhere(module: str, function: str) -> Callable[[Path], list[Stored]]:
    """A lister in another module of this package, which builds on this one."""
    return lambda path: getattr(import_module(f"{__package__}.{module}"), function)(path)


LISTERS: dict[str, Callable[[Path], list[Stored]]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".mat": _mat,
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), _hdf5),
    **dict.fromkeys((".tif", ".tiff"), _elsewhere("pictures", "tiff_pages")),
    ".png": _elsewhere("pictures", "png_picture"),
    ".root": _elsewhere("columnar", "root_objects"),
    **dict.fromkeys((".parquet", ".pq"), _elsewhere("columnar", "parquet_columns")),
}


def list_arrays(path: Path) -> list[Stored]:
    with reading(path):
        return LISTERS[path.suffix.lower()](path)


def write_npy(path: PathLike, *arrays: ArrayLike) -> None:
    """Write atomically, under exactly this name. `numpy.load` gives the first array."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        for array in arrays:
            np.save(file, array, allow_pickle=False)
