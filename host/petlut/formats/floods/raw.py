"""Headerless floods: finding the one reading of the bytes that looks like a picture.

The number type is the one in which neighbouring values differ least. The width is the one at which each
row looks most like the next. Where two readings are close, the user is asked.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.formats.arrays import Flat
from petlut.formats.floods.stacks import SIDES
from petlut.formats.options import InputOptions
from petlut.support.errors import InputError

MAX_PREFIX = 8192
_USUAL_SIDES = (64, 128, 256, 512, 1024)
_USUAL_TYPES = ("uint8", "uint16", "int32", "int64", "float32", "float64")
_SAMPLE_BYTES = 8 << 20
_MAX_COUNT = 1 << 29  # the bits of any ordinary float, read as an integer, are more
_ASK = "Give its layout with --raw-shape, --raw-type, --raw-order and --raw-offset."


@dataclass(frozen=True)
class _Reading:
    dtype: np.dtype[Any]
    shape: tuple[int, int]
    blocks: int
    offset: int

    def __str__(self) -> str:
        return f"{self.blocks} of {self.shape[0]}x{self.shape[1]} {self.dtype.name}"

    def sample(self, data: bytes, offset: int | None = None) -> NDArray[np.float64]:
        """The first values, in a line. Negative or NaN ones do not hide the layout: the fit names them."""
        start = self.offset if offset is None else offset
        count = min(self.blocks * math.prod(self.shape), (len(data) - start) // self.dtype.itemsize)
        with np.errstate(invalid="ignore"):
            values = np.frombuffer(data, self.dtype, count, start).astype(np.float64)
        return np.abs(np.nan_to_num(values, posinf=0, neginf=0))


def _readings(size: int, options: InputOptions) -> list[_Reading]:
    """Every layout that the file's size and the options allow."""
    orders = {"little": "<", "big": ">", None: "<>"}[options.raw_order]
    names = [options.raw_type] if options.raw_type else _USUAL_TYPES
    found = []
    for dtype in dict.fromkeys(np.dtype(name).newbyteorder(order) for name in names for order in orders):  # type: ignore[arg-type]
        room = size - (options.raw_offset or 0)
        exact = math.isqrt(max(room, 0) // dtype.itemsize)
        sides = {*_USUAL_SIDES, *([exact] if exact in SIDES and exact**2 * dtype.itemsize == room else [])}
        for shape in [options.raw_shape] if options.raw_shape else [(side, side) for side in sorted(sides)]:
            frame = math.prod(shape) * dtype.itemsize
            blocks, spare = divmod(room, frame)
            if options.raw_offset is None:
                if blocks > 0 and spare <= min(MAX_PREFIX, frame // 8):
                    found.append(_Reading(dtype, shape, blocks, spare))
            elif blocks > 0 and (spare == 0 or (options.raw_shape and options.raw_type and blocks == 1)):
                found.append(_Reading(dtype, shape, blocks, options.raw_offset))
    return found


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
    if not 1e-15 < values.max() < limit or _likeness(_standardised(values), 1) < 0.02:
        return math.inf
    step, mantissa = 1.0, 0.0
    if dtype.kind == "f" and np.any(values != np.floor(values)):
        step = max(float(np.median(values[values > 0])) / 16, 1e-200)
        mantissa = (np.finfo(dtype).nmant - 6) * np.count_nonzero(values) / len(values)
    return float(np.log2(1 + np.abs(np.diff(values)) / step).mean() + mantissa) / dtype.itemsize


def _border(values: NDArray[np.float64], shape: tuple[int, int]) -> float:
    frames = np.sqrt(values[: len(values) // math.prod(shape) * math.prod(shape)]).reshape(-1, *shape)
    return float(frames[:, [0, -1]].sum() + frames[:, :, [0, -1]].sum())


def _of_best_type(path: Path, readings: list[_Reading], data: bytes) -> list[_Reading]:
    by_type = {reading.dtype: reading for reading in readings}
    if len(by_type) == 1:
        return readings
    costs = {dtype: _cost(reading.sample(data), dtype) for dtype, reading in by_type.items()}
    best, second = sorted(costs, key=costs.__getitem__)[:2]
    if not costs[best] * 1.05 < costs[second]:
        raise InputError(f"{path} does not look like a flood of counts in any one number type. {_ASK}")
    return [reading for reading in readings if reading.dtype == best]


def _of_best_width(path: Path, readings: list[_Reading], data: bytes) -> _Reading:
    values = _standardised(readings[-1].sample(data))
    alike = {reading: _likeness(values, reading.shape[1]) for reading in readings}
    best = max(readings, key=alike.__getitem__)
    width = best.shape[1]
    others = (_likeness(values, 2 * width), 0.6 * _likeness(values, 1), 0.02)
    # Any smooth signal, such as a waveform, resembles itself a row later; only a picture does so
    # more than it does a little earlier.
    picture = alike[best] > min(_likeness(values, width - width // k) for k in (5, 11, 29)) + 0.02
    if not picture or alike[best] < 0.9 * max(others):
        raise InputError(f"{path} is cut, or is no square flood of a usual size. {_ASK}")
    # Read at twice its width, a stack is still a picture, and only a little rougher.
    noise = 3 * (1 - alike[best]) / math.sqrt(len(values))
    close = [
        r for r in readings if alike[r] >= (0.9 * alike[best] if r.shape[1] < width else alike[best] - noise)
    ]
    close = [r for r in close if r.blocks == 1 or r.shape[1] >= 256] or close
    if len(close) > 1:
        raise InputError(f"{path} may hold {' or '.join(map(str, close))}. Say which with --raw-shape.")
    return close[0]


def raw_array(path: Path, options: InputOptions) -> Flat:
    """The [block, y, x] array in a headerless file."""
    size = path.stat().st_size
    readings = _readings(size, options)
    if not readings:
        raise InputError(f"{path} has {size:,} bytes, which make no whole flood; it may be cut. {_ASK}")
    with path.open("rb") as file:
        data = file.read(_SAMPLE_BYTES + max(reading.offset for reading in readings))
    if len(readings) > 1 and not np.frombuffer(data, np.uint8)[max(r.offset for r in readings) :].any():
        raise InputError(f"{path} holds no counts. Check the acquisition.")
    readings = _of_best_type(path, readings, data)
    best = readings[0] if options.raw_shape else _of_best_width(path, readings, data)
    if best.offset and options.raw_offset is None:
        # A flood is dark at its edges, unless it is read from the wrong byte and wraps around them.
        after, before = (_border(best.sample(data, start), best.shape) for start in (best.offset, 0))
        if after > 1.5 * before:
            raise InputError(
                f"{path} has {best.offset} bytes more than its flood, and they do not seem to be a prefix. "
                "Say where the flood starts with --raw-offset, --raw-shape and --raw-type."
            )
    return Flat(path, "", (best.blocks, *best.shape), best.dtype, best.offset)
