"""Headerless floods: finding the one reading of the bytes that looks like a picture.

The number type is the one in which neighbouring values differ least. The width is the one at which each
row looks most like the next. Where two readings are close, the user is asked. Nothing in the counts
shows where a flood starts, so the user is also asked about any bytes that are left over.
"""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.formats.arrays import Flat
from petlut.formats.floods.stacks import SIDES
from petlut.formats.options import InputOptions
from petlut.support.errors import InputError

log = logging.getLogger(__name__)

_MOST_SPARE = 8192  # bytes that may be taken for a header or a trailer
_USUAL_SIDES = (64, 128, 256, 512, 1024)
_USUAL_TYPES = ("uint8", "uint16", "int32", "int64", "float32", "float64")
_SAMPLE_BYTES = 8 << 20
_MAX_COUNT = 1 << 29  # the bits of any ordinary float, read as an integer, are more
_ALIKE_NEIGHBOURS = 0.02  # the least correlation of neighbouring bins in a picture
_CLEARLY_CHEAPER = 1.05  # the ratio of two number types' costs
_NEARLY_AS_ALIKE = 0.9
_ROW_OF_COLUMN = 0.6  # neighbours along y are at least this share as alike as those along x
_NARROWEST_STACK = 256  # a stack of narrower floods is no rival to one wide flood
_MOST_FULL = 0.01  # the share of bins at 65,535 beyond which they are taken for -1


@dataclass(frozen=True)
class _Reading:
    dtype: np.dtype[Any]
    shape: tuple[int, int]
    blocks: int
    offset: int
    spare: int  # bytes after the last bin

    def __str__(self) -> str:
        order = {"<": "little-endian ", ">": "big-endian ", "|": ""}[self.dtype.str[0]]
        stack = f"{self.blocks} floods of " if self.blocks > 1 else ""
        return f"{stack}{self.shape[0]}x{self.shape[1]} {order}{self.dtype.name}"

    def sample(self, data: bytes) -> NDArray[np.float64]:
        """The first values, in a line. Negative or NaN ones do not hide the layout: the fit names them."""
        count = min(self.blocks * math.prod(self.shape), len(data) // self.dtype.itemsize)
        with np.errstate(invalid="ignore"):
            values = np.frombuffer(data, self.dtype, count).astype(np.float64)
        return np.abs(np.nan_to_num(values, posinf=0, neginf=0))


def _readings(size: int, options: InputOptions) -> list[_Reading]:
    """Every layout that the file's size and the options allow."""
    orders = {"little": "<", "big": ">", None: "<>"}[options.raw_order]
    names = [options.raw_type] if options.raw_type else _USUAL_TYPES
    offset = options.raw_offset or 0
    room, found = max(size - offset, 0), []
    spelled_out = options.raw_shape and options.raw_type and options.raw_offset is not None
    for dtype in dict.fromkeys(np.dtype(name).newbyteorder(order) for name in names for order in orders):  # type: ignore[arg-type]
        exact = math.isqrt(room // dtype.itemsize)
        sides = {*_USUAL_SIDES, *([exact] if exact in SIDES and exact**2 * dtype.itemsize == room else [])}
        for shape in [options.raw_shape] if options.raw_shape else [(side, side) for side in sorted(sides)]:
            frame = math.prod(shape) * dtype.itemsize
            blocks, spare = divmod(room, frame)
            if blocks and (spare <= min(_MOST_SPARE, frame // 8) or (spelled_out and blocks == 1)):
                found.append(_Reading(dtype, shape, blocks, offset, spare))
    return found


def _unknown(path: Path) -> InputError:
    return InputError(
        f"{path} ({path.stat().st_size:,} bytes) is not a kind of file that petlut reads, or else is a raw "
        "flood that is cut or has an unusual layout. For a flood, give --raw-shape, --raw-type, --raw-order "
        "and --raw-offset."
    )


def _left_over(path: Path, spare: int) -> InputError:
    return InputError(
        f"{path} has {spare} bytes more than a raw flood, or is not a kind of file that petlut reads. Give "
        f"--raw-offset {spare} if those bytes come before the flood, or --raw-offset 0 if they follow it."
    )


def _likeness(values: NDArray[np.float64], lag: int) -> float:
    """The correlation of each row of `lag` values with the next: the lower of even and odd rows'."""
    rows = values[: len(values) // lag * lag].reshape(-1, lag)
    products = np.einsum("ij,ij->i", rows[:-1], rows[1:]) / lag
    return float(min(products[::2].mean(), products[1::2].mean())) if len(products) > 1 else 0.0


def _standardised(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """With even noise, and no hot bin that outweighs the picture."""
    roots = np.sqrt(values)
    roots = np.minimum(roots, 5 * roots.sum() / np.count_nonzero(roots))
    return (roots - roots.mean()) / (roots.std() or 1.0)


def _cost(values: NDArray[np.float64], dtype: np.dtype[Any]) -> float:
    """Roughly the bits needed per byte, given each value's left neighbour; infinite for no counts."""
    limit = 1e15 if dtype.kind == "f" else _MAX_COUNT
    if not 1e-15 < values.max() < limit or _likeness(_standardised(values), 1) < _ALIKE_NEIGHBOURS:
        return math.inf
    step, mantissa = 1.0, 0.0
    if dtype.kind == "f" and np.any(values != np.floor(values)):
        step = max(float(np.median(values[values > 0])) / 16, 1e-200)
        mantissa = (np.finfo(dtype).nmant - 6) * np.count_nonzero(values) / len(values)
    return float(np.log2(1 + np.abs(np.diff(values)) / step).mean() + mantissa) / dtype.itemsize


def _of_best_type(path: Path, readings: list[_Reading], data: bytes) -> list[_Reading]:
    by_type = {reading.dtype: reading for reading in readings}
    if len(by_type) == 1:
        return readings
    costs = {dtype: _cost(reading.sample(data), dtype) for dtype, reading in by_type.items()}
    best, second = sorted(costs, key=costs.__getitem__)[:2]
    if not costs[best] * _CLEARLY_CHEAPER < costs[second]:
        raise _unknown(path)
    return [reading for reading in readings if reading.dtype == best]


def _of_best_width(path: Path, readings: list[_Reading], data: bytes) -> _Reading:
    values = _standardised(readings[-1].sample(data))
    alike = {reading: _likeness(values, reading.shape[1]) for reading in readings}
    best = max(readings, key=alike.__getitem__)
    width = best.shape[1]
    others = (_likeness(values, 2 * width), _ROW_OF_COLUMN * _likeness(values, 1), _ALIKE_NEIGHBOURS)
    # Any smooth signal, such as a waveform, resembles itself a row later; only a picture does so
    # more than it does a little earlier.
    picture = (
        alike[best] > min(_likeness(values, width - width // k) for k in (5, 11, 29)) + _ALIKE_NEIGHBOURS
    )
    if not picture or alike[best] < _NEARLY_AS_ALIKE * max(others):
        raise _unknown(path)
    # Read at twice its width, a stack is still a picture, and only a little rougher.
    noise = 3 * (1 - alike[best]) / math.sqrt(len(values))
    close = [
        r
        for r in readings
        if alike[r] >= (_NEARLY_AS_ALIKE * alike[best] if r.shape[1] < width else alike[best] - noise)
    ]
    close = [r for r in close if r.blocks == 1 or r.shape[1] >= _NARROWEST_STACK] or close
    if len(close) > 1:
        raise InputError(f"{path} may hold {' or '.join(map(str, close))}. Say which with --raw-shape.")
    return close[0]


def _signed_if_below_zero(reading: _Reading, data: bytes) -> np.dtype[Any]:
    """16-bit values at the very top of the range, and none on the way there, are negative counts."""
    if reading.dtype.name != "uint16":
        return reading.dtype
    values = reading.sample(data)
    negative = values >= 0xC000
    full_bins_only = (values[negative] == 0xFFFF).all() and negative.mean() < _MOST_FULL
    if full_bins_only or (values[~negative] >= 0x8000).any():
        return reading.dtype
    return np.dtype(reading.dtype.str.replace("u", "i"))


def raw_array(path: Path, options: InputOptions) -> Flat:
    """The [block, y, x] array in a headerless file. The reading that was taken is logged."""
    readings = _readings(path.stat().st_size, options)
    if not readings:
        raise _unknown(path)
    if options.raw_offset is None and all(reading.spare for reading in readings):
        raise _left_over(path, max(reading.spare for reading in readings))
    with path.open("rb") as file:
        file.seek(options.raw_offset or 0)
        data = file.read(_SAMPLE_BYTES)
    if len(readings) > 1 and not np.frombuffer(data, np.uint8).any():
        raise InputError(f"{path} holds no counts. Check the acquisition.")
    if not options.raw_type:
        by_type = {reading.dtype: reading for reading in readings}
        types = {dtype: _signed_if_below_zero(reading, data) for dtype, reading in by_type.items()}
        readings = [replace(reading, dtype=types[reading.dtype]) for reading in readings]
    readings = _of_best_type(path, readings, data)
    best = readings[0] if options.raw_shape else _of_best_width(path, readings, data)
    if options.raw_offset is None and best.spare:
        raise _left_over(path, best.spare)
    unread = f", leaving the last {best.spare:,} bytes" if best.spare else ""
    log.info("Reading %s as %s from byte %d%s.", path, best, best.offset, unread)
    return Flat(path, "", (best.blocks, *best.shape), best.dtype, best.offset)
