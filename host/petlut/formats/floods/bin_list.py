"""A flood as text with a row for each bin: x, y and counts."""

import logging
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from petlut.formats.floods.matrix import check_whole
from petlut.formats.floods.stacks import SIDES
from petlut.formats.text.delimited import Table, key, read_table
from petlut.formats.text.numbers import is_number
from petlut.support.arrays import Floats
from petlut.support.errors import InputError
from petlut.support.files import PathLike

log = logging.getLogger(__name__)

_COLUMNS = ("x", "y", "counts")
_ALIASES = {
    **dict.fromkeys(("count", "cts", "n", "entries", "content", "value", "hits"), "counts"),
    **{f"{before}{a}{after}": a for a in "xy" for before, after in (("bin_", ""), ("", "_bin"), ("", "bin"))},
}
NAMES = (*_COLUMNS, *_ALIASES)
_OFF_GRID = 0.25  # of a bin, for coordinates that were printed with few digits
_OFF_CENTRE = 0.06  # of the side, for the middle of the listed bins

Bins = NDArray[np.intp]


def is_bin_list(header: Iterable[str]) -> bool:
    """Whether these are x, y and counts. Beside other columns, only that very word makes them a flood."""
    names = {key(name) for name in header if name}
    meant = {_ALIASES.get(name, name) for name in names}
    return meant >= set(_COLUMNS) and (
        len(names) == len(_COLUMNS) or ("counts" in names and "energy" not in names)
    )


def _steps(table: Table, name: str, values: Floats) -> Bins:
    """How many bins each coordinate lies above the lowest."""
    gaps = np.diff(np.unique(values))
    if not gaps.size:
        raise InputError(f"{table.path} has one value of {name}, and a flood has {SIDES[0]} or more.")
    span = gaps.sum()
    steps = (values - values.min()) * np.rint(gaps / np.median(gaps)).sum() / span
    if np.abs(steps - np.rint(steps)).max() > _OFF_GRID or steps.max() >= SIDES[-1]:
        raise InputError(
            f"The values of {name} in {table.path} are not up to {SIDES[-1]} evenly spaced bins."
        )
    return np.rint(steps).astype(np.intp)


def _numbered(
    table: Table, places: list[Floats], shape: tuple[int, int] | None
) -> tuple[list[Bins], tuple[int, int]]:
    """The bins and the flood's shape, for bin numbers that may leave out an empty margin."""
    lowest, highest = np.min(places, axis=1), np.max(places, axis=1)
    side = 1 << (int(highest.max()) - 1).bit_length()
    size = np.array(shape or (side, side))
    first = int((highest == size).any() and lowest.min() >= 1)
    centred = np.abs((lowest + highest + 1) / 2 - first - size / 2) <= _OFF_CENTRE * size
    if size.max() > SIDES[-1] or (highest - first >= size).any() or not (shape or centred.all()):
        raise InputError(
            f"{table.path} lists only the bins from {lowest.min():g} to {highest.max():g}, and may be cut. "
            "Copy it again, or give the flood's size with --raw-shape."
        )
    log.info("Reading %s as %dx%d bins numbered from %d, empty where not listed.", table.path, *size, first)
    return [axis.astype(np.intp) - first for axis in places], (int(size[0]), int(size[1]))


def read_bin_list(path: PathLike, shape: tuple[int, int] | None = None) -> Floats:
    """The flood `[y, x]`. Coordinates are in any unit if every bin is listed, and else are bin numbers."""
    table = read_table(path, _COLUMNS, aliases=_ALIASES)
    if len(table) > 1 and not any(map(is_number, table.rows[0].cells)):  # a row of units
        table = replace(table, rows=table.rows[1:])
    places, counts = [table.numbers(name) for name in "yx"], table.numbers("counts")
    bins = [_steps(table, name, values) for name, values in zip("yx", places, strict=True)]
    size = (int(bins[0].max()) + 1, int(bins[1].max()) + 1)
    order = np.argsort(flat := np.ravel_multi_index(bins, size), kind="stable")
    for row in order[1:][np.diff(flat[order]) == 0].tolist():
        raise table.error(row, "this bin is listed twice. Give one flood, with each bin once.")
    whole = len(table) == size[0] * size[1]
    if not whole and (counts == 0).any():
        raise InputError(f"{path} lists some empty bins but not all, and may be cut. Copy it again.")
    lowest = np.min(places, axis=1)
    numbered = lowest.min() >= 0 and np.array_equal(np.ptp(places, axis=1) + 1, size)
    if numbered and not (whole and lowest.max() < 2):
        bins, size = _numbered(table, places, shape)
    elif not whole and size != (shape or (1 << (size[0] - 1).bit_length(),) * 2):
        raise InputError(
            f"{path} leaves out empty bins, so the flood's edges are unknown. List every bin, or give x and "
            "y as bin numbers."
        )
    else:
        check_whole(path, size, shape, by_columns=True)
    flood = np.zeros(size)
    flood[*bins] = counts
    return flood
