"""Bare crystal tables in files: an array of ids, as other programs and boards keep them."""

import logging
import math
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from petlut.formats.arrays import LISTERS, Flat, list_arrays
from petlut.formats.options import DEFAULTS, RAW_TYPES, InputOptions
from petlut.support.errors import InputError
from petlut.support.files import replacing

log = logging.getLogger(__name__)

Array = NDArray[Any]

RAW_SUFFIXES = (".raw", ".dat", ".lut", ".img")
SHEETS = (".csv", ".tsv")
_SIDES = range(16, 1025)
_LARGEST_ID = (1 << 16) - 1
_COMPACT = 0.5  # the bins of one id spread over less than this share of the area that all ids cover
_SHEET = re.compile(rb"(block[,\t])?crystal[,\t](\w+[,\t])*row[,\t]col[,\t]")


def _is_raw(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() in (*LISTERS, ".gz", ".png", ".root", ".plut"):
        return False
    with path.open("rb") as file:
        return re.search(rb"[\x00-\x08]", file.read(_SIDES[-1] ** 2)) is not None


def _could_be_ids(values: Array) -> bool:
    """Whole numbers of up to 16 bits, but for one that may mean no crystal."""
    with np.errstate(invalid="ignore"):
        distinct = np.unique(values).astype(np.float64)
    large = np.count_nonzero(np.abs(distinct) > _LARGEST_ID)
    return bool(len(distinct) > 1 and large <= 1 and (distinct == np.floor(distinct)).all())


def _raw(path: Path, options: InputOptions, signed: bool) -> tuple[Array, str]:
    """Of the readings that fill the file with ids, the one whose neighbouring bins differ least often."""
    offset = options.raw_offset or 0
    room = max(path.stat().st_size - offset, 0)
    sign = "i" if signed else "u"
    names = [options.raw_type] if options.raw_type else [*(f"{sign}{n}" for n in (1, 2, 4, 8)), "f4", "f8"]
    orders = {"little": "<", "big": ">", None: "<>"}[options.raw_order]
    spelled_out = options.raw_shape and options.raw_type and options.raw_offset is not None
    readings = []
    for dtype in dict.fromkeys(np.dtype(name).newbyteorder(order) for name in names for order in orders):  # type: ignore[arg-type]
        shape = options.raw_shape or (math.isqrt(room // dtype.itemsize),) * 2
        size = math.prod(shape) * dtype.itemsize
        if all(side in _SIDES for side in shape) and (size == room or (spelled_out and size < room)):
            values = np.fromfile(path, dtype, math.prod(shape), offset=offset).reshape(shape)
            if _could_be_ids(values):
                readings.append(values)
    if not readings:
        raise InputError(
            f"{path} ({path.stat().st_size:,} bytes) is no square table of crystal ids in any of the types "
            f"{', '.join(RAW_TYPES)}. Give its --raw-shape, --raw-type, --raw-order and --raw-offset."
        )
    best = min(readings, key=lambda ids: ((ids[:, 1:] != ids[:, :-1]).mean(), np.median(np.unique(ids))))
    order = {"<": "little-endian ", ">": "big-endian ", "|": ""}[best.dtype.str[0]]
    return best, f"{best.shape[0]}x{best.shape[1]} {order}{best.dtype.name} from byte {offset}"


def read_lut(path: Path, options: InputOptions = DEFAULTS, *, signed: bool = False) -> Array:
    """The table, in the type and the memory order of its file. `signed` is for the values of a raw one."""
    from petlut.formats.inputs import read_flood

    if _is_raw(path):
        values, reading = _raw(path, options, signed)
        log.info("Reading %s as %s.", path, reading)
        return values
    values = read_flood(path, options)
    if path.suffix.lower() == ".npy" and isinstance(stored := list_arrays(path)[0], Flat):
        return np.asarray(values, stored.dtype, "F" if stored.fortran else "C")
    return values


def _tiff(file: BinaryIO, values: Array) -> None:
    import tifffile

    tifffile.imwrite(file, values, photometric="minisblack")


def _matlab(file: BinaryIO, values: Array) -> None:
    from scipy.io import savemat

    savemat(file, {"table": values})


WRITERS: dict[str, Callable[[BinaryIO, Array], object]] = {
    ".npy": np.save,
    **dict.fromkeys(RAW_SUFFIXES, lambda file, values: file.write(values.tobytes())),
    ".txt": lambda file, values: np.savetxt(file, values, "%d"),
    **dict.fromkeys((".tif", ".tiff"), _tiff),
    ".mat": _matlab,
}


def write_lut(path: Path, values: Array) -> None:
    """Write atomically, in the format that the suffix names; any other suffix is raw."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        WRITERS.get(path.suffix.lower(), WRITERS[".raw"])(file, values)


def _is_table(values: Array) -> bool:
    """Each id keeps to one patch, whereas equal counts lie all over a flood."""
    if values.ndim != 2 or not _could_be_ids(values):
        return False
    _, labels, sizes = np.unique(values.ravel(), return_inverse=True, return_counts=True)
    kept = labels != sizes.argmax()  # the empty bins of a flood, or those of no crystal
    within = whole = 1.0
    for place in np.indices(values.shape).reshape(2, -1):
        within *= (place - (np.bincount(labels, place) / sizes)[labels])[kept].std()
        whole *= place[kept].std()
    return len(sizes) <= 3 or within <= _COMPACT * whole


def _is_export(path: Path) -> bool:
    with path.open("rb") as file:
        if _SHEET.match(file.read(256)):
            return True
    if path.suffix.lower() in SHEETS:  # a matrix of ids in this format is somebody's own
        return False
    with suppress(InputError):
        if path.suffix.lower() == ".npy":  # which may be smaller than any flood
            (stored,) = list_arrays(path)
            small = len(stored.shape) == 2 and stored.dtype.kind in "iuf" and min(stored.shape) in _SIDES
            return small and max(stored.shape) in _SIDES and _is_table(np.load(path))
        return _is_table(_raw(path, DEFAULTS, signed=False)[0] if _is_raw(path) else read_lut(path))
    return False


def settings_beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _holds_counts(path: Path) -> bool:
    from petlut.formats.inputs import open_input

    try:
        open_input(path)
    except InputError:
        return False
    return True


def refuse_to_replace_data(path: Path, source: str | None = None, *, only_counts: bool = False) -> None:
    """Refuse an output that exists, unless it is empty, a table, or an earlier export.

    With `only_counts`, for exports that cannot be told by sight, refuse only floods, events and a file that
    is named as the table's `source`.
    """
    if not path.is_file() or not path.stat().st_size or _is_export(path):
        return
    may_be_export = only_counts or settings_beside(path).exists()
    if not may_be_export or path.resolve().name == source or _holds_counts(path):
        raise InputError(
            f"{path} holds a flood, events or other data, which would be lost. "
            "Give -o another name, or remove the file."
        )
