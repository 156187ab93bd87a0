"""A table kept as the boundaries between its columns of crystals, and between its rows.

Along each line of bins, a crystal's column only rises, so the line is known from the x at which each column
begins. Rows are the same along y. A table in which that holds on every line is in boundary form.
"""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.support.arrays import Floats
from petlut.support.errors import InputError

MOST_MOVED = 1e-4  # the share of a flood's counts that may change crystal for the sake of this form
_EMPTY_BIN = 1e-6  # its weight beside the mean bin's, so that no bin changes without need

Grid = tuple[int, int]


class Projection(NamedTuple):
    ids: NDArray[np.uint16]
    bins: int  # that changed crystal
    moved: float  # their share of the counts


def parse_grid(text: str) -> Grid:
    if not (found := re.fullmatch(r"\s*(\d{1,4})\s*[xX]\s*(\d{1,4})\s*", text, re.ASCII)):
        raise InputError(f"The largest grid is one layer of ROWSxCOLS, such as 16x16, not {text!r}.")
    return int(found[1]), int(found[2])


def encode(numbers: NDArray[np.integer], count: int) -> NDArray[np.uint16]:
    """`[k - 1, line]`: where number k begins on each line of rising `numbers`, or the line's length."""
    tally = np.zeros((count, len(numbers)), np.uint16)
    np.add.at(tally, (numbers, np.arange(len(numbers))[:, None]), np.uint16(1))
    return tally.cumsum(axis=0, dtype=np.uint16)[:-1]


def decode(starts: NDArray[np.uint16], length: int) -> NDArray[np.uint16]:
    """The inverse of `encode`: `[line, position]`."""
    return (starts[:, :, None] <= np.arange(length)).sum(axis=0, dtype=np.uint16)


def project(ids: NDArray[np.uint16], columns: int, flood: ArrayLike) -> Projection:
    """The table in boundary form that leaves the most counts in their column, and in their row.

    `flood` may have any resolution. If it is empty, all bins count alike.
    """
    row, column = np.divmod(ids, columns)
    if not (_falls(column).any() or _falls(row.T).any()):
        return Projection(ids, 0, 0.0)
    counts = _counts_at(np.asarray(flood, np.float64), ids.shape)
    weights = counts + _EMPTY_BIN * counts.mean()
    projected = (_rising(row.T, weights.T).T * columns + _rising(column, weights)).astype(np.uint16)
    changed = projected != ids
    return Projection(projected, int(changed.sum()), float(counts[changed].sum() / counts.sum()))


def preferred(ids: NDArray[np.uint16], columns: int, flood: ArrayLike) -> NDArray[np.uint16]:
    """`ids` in boundary form, if that moves under `MOST_MOVED` and costs no crystal its last bin."""
    projection = project(ids, columns, flood)
    if not projection.bins or projection.moved >= MOST_MOVED:
        return ids
    before, after = (np.bincount(t.ravel(), minlength=1 << 16) > 0 for t in (ids, projection.ids))
    return projection.ids if np.array_equal(before, after) else ids


def _falls(numbers: NDArray[np.integer]) -> NDArray[np.bool_]:
    return np.asarray((numbers[:, 1:] < numbers[:, :-1]).any(axis=1))


def _counts_at(flood: Floats, shape: tuple[int, ...]) -> Floats:
    """The flood, with each bin's counts shared out by area."""
    counts = flood.clip(0) if (flood > 0).any() else np.ones(shape)
    for size in shape:
        if size != len(counts):
            below = np.pad(counts.cumsum(axis=0), ((1, 1), (0, 0)))
            whole, rest = np.divmod(np.arange(size + 1) * len(counts), size)
            counts = np.diff(below[whole] + (rest / size)[:, None] * np.diff(below, axis=0)[whole], axis=0)
        counts = counts.T
    return counts


def _rising(numbers: NDArray[np.integer], weights: Floats) -> NDArray[np.integer]:
    """Each line as the rising one that agrees with it on the most weight, by dynamic programming."""
    lines = np.flatnonzero(_falls(numbers))
    own, weights, length = numbers[lines], weights[lines], numbers.shape[1]
    # `best[line, p]` is the most weight that the numbers so far can keep of the first p bins.
    best, kept, gains = np.zeros((len(lines), length + 1)), np.zeros((len(lines), length + 1)), []
    for number in range(int(numbers.max()) + 1):
        np.cumsum(weights * (own == number), axis=1, out=kept[:, 1:])
        gains.append(best - kept)
        best = kept + (np.maximum.accumulate(gains[-1], axis=1) if number else 0)

    starts, start = np.zeros((len(gains) - 1, len(lines)), np.uint16), np.full(len(lines), length)
    for number in range(len(gains) - 1, 0, -1):
        start = np.where(np.arange(length + 1) <= start[:, None], gains[number], -np.inf).argmax(axis=1)
        starts[number - 1] = start
    result = numbers.copy()
    result[lines] = decode(starts, length)
    return result
