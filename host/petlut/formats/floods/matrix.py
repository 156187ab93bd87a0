"""A flood as text: a row of numbers for each y."""

import numpy as np
from numpy.typing import NDArray

from petlut.formats.text.delimited import body_rows, find_layout, refuse_thousands, usual_width
from petlut.formats.text.numbers import decimal_mark, parse_number
from petlut.support.errors import InputError
from petlut.support.files import PathLike


def _is_axis(values: NDArray[np.float64]) -> bool:
    """Whether the values rise or fall evenly, but for rounding, as counts never do."""
    steps = np.diff(values)
    return len(steps) >= 15 and bool(np.all(np.abs(steps - steps.mean()) < 0.5 * abs(steps.mean())))


def check_whole(
    path: PathLike, found: tuple[int, ...], shape: tuple[int, int] | None, by_columns: bool = False
) -> None:
    """Text states no size, and a flood that lost its last lines would give a stretched table.

    A file that may be written `by_columns` could have lost either rows or columns.
    """
    rows, width = found
    if shape and found != shape:
        raise InputError(f"{path} has {rows} rows of {width} bins, not {shape[0]} of {shape[1]}.")
    if not shape and (rows < width or (by_columns and rows > width)):
        raise InputError(
            f"{path} has {rows} rows of {width} bins, and may be cut. Copy it again or, if that is "
            f"its shape, say so with --raw-shape {rows}x{width}."
        )


def read_matrix(path: PathLike, shape: tuple[int, int] | None = None) -> NDArray[np.float64]:
    """Read rows of numbers, less any title, and any axes that label the columns and rows.

    A matrix with fewer rows than columns is refused, unless that is its stated `shape`.
    """
    layout = find_layout(path)
    rows = body_rows(path, layout)
    mark = decimal_mark(cell for row in layout.body for cell in row.cells)
    width = usual_width(rows)
    margin = min(next(k for k, cell in enumerate(row.cells) if cell) for row in rows)
    values = np.empty((len(rows), width - margin))
    known: dict[str, float] = {}
    for index, (line, cells) in enumerate(rows):
        if len(cells) != width:
            raise InputError(f"{path}, line {line}: {len(cells)} values, where other rows have {width}.")
        for cell in set(cells).difference(known):
            try:
                known[cell] = parse_number(cell, mark)
            except ValueError as error:
                raise InputError(f"{path}, line {line}: {cell[:40]!r} {error}.") from None
        values[index] = [known[cell] for cell in cells[margin:]]
    refuse_thousands(path, rows, known)
    if _is_axis(values[0, 1:]):
        values, rows = values[1:], rows[1:]
    if _is_axis(values[:, 0]):
        values = values[:, 1:]
    for index in np.flatnonzero(np.isnan(values).any(axis=1)).tolist():
        raise InputError(f"{path}, line {rows[index].line}: a value is missing.")
    check_whole(path, values.shape, shape)
    return values
