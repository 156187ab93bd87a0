"""Events in text files of any length.

Arrow parses each block of plain rows. A block with anything else in it, such as a comment, an empty
cell or a decimal comma, goes through `delimited`, which reads it or names the line at fault.
"""

import io
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.formats.events import Recording
from petlut.formats.text import delimited
from petlut.formats.text.delimited import TextLayout
from petlut.support.errors import InputError

_BLOCK_CHARACTERS = 4 << 20
_HEX = re.compile(r"0x[0-9a-f]{1,15}", re.IGNORECASE)


def is_hex(cell: str) -> bool:
    return _HEX.fullmatch(cell) is not None


def _plain_block(
    text: str, layout: TextLayout, columns: Sequence[int], width: float
) -> NDArray[np.int64] | None:
    import pyarrow
    from pyarrow import csv

    if layout.separator == delimited.BLANKS and ("  " in text or "\t" in text or text.startswith(" ")):
        text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
    first = text.lstrip("\n").partition("\n")[0].rstrip(layout.separator)
    if "#" in text or first.count(layout.separator) >= width:
        return None
    names = [f"f{column}" for column in columns]
    data = pyarrow.py_buffer(text.encode())
    for kind in (pyarrow.int64(), pyarrow.float64()):
        try:
            table = csv.read_csv(
                data,
                csv.ReadOptions(autogenerate_column_names=True, use_threads=False),
                csv.ParseOptions(delimiter=layout.separator),
                csv.ConvertOptions(
                    include_columns=names, column_types=dict.fromkeys(names, kind), null_values=[]
                ),
            )
        except pyarrow.ArrowException:
            continue
        values = np.column_stack([table[name].to_numpy() for name in names])
        if values.dtype.kind == "i" or (
            np.all(np.abs(values) < 2.0**63) and np.all(values == np.floor(values))
        ):
            return values.astype(np.int64, copy=False)
    return None


def _whole_number(cell: str, mark: str | None) -> int:
    if (cell.isdecimal() and len(cell) < 19) or is_hex(cell):
        return int(cell, 16 if is_hex(cell) else 10)
    value = delimited.parse_number(cell, mark)
    if math.isnan(value):
        raise ValueError("is not a value. Remove the incomplete row")
    if not value.is_integer() or abs(value) >= 2.0**63:
        raise ValueError("is not a whole number. Give the ADC codes as they were recorded")
    return int(value)


def _any_block(
    path: Path, text: str, before: int, layout: TextLayout, columns: Sequence[int], width: float
) -> NDArray[np.int64]:
    header = layout.header.cells if layout.header else None
    mark = delimited.decimal_mark(cell for row in layout.body for cell in row.cells)
    values = []
    for row in delimited.rows_of(io.StringIO(text), layout.separator, path):
        if delimited.is_comment(row) or row.cells == header:
            continue
        where = f"{path}, line {before + row.line}"
        if len(row.cells) <= max(columns):
            raise InputError(
                f"{where} has only {len(row.cells)} values. Remove it, or copy a cut file again."
            )
        if len(row.cells) > width:
            raise InputError(f"{where} has {len(row.cells)} values for {width} columns. Mend or remove it.")
        for column in columns:
            try:
                values.append(_whole_number(row.cells[column], mark))
            except ValueError as error:
                raise InputError(f"{where}: {row.cells[column][:40]!r} {error}.") from None
    return np.array(values, np.int64).reshape(-1, len(columns))


def integer_blocks(
    path: Path, layout: TextLayout, columns: Sequence[int], width: float = math.inf
) -> Iterator[NDArray[np.int64]]:
    """The given columns, some rows at a time. A row may have at most `width` values."""
    if not layout.body:
        return
    with delimited.open_text(path) as file:
        before = sum(1 for _ in islice(file, layout.body[0].line - 1))
        while text := file.read(_BLOCK_CHARACTERS):
            rest = file.readline(_BLOCK_CHARACTERS)
            if len(rest) == _BLOCK_CHARACTERS:
                raise InputError(
                    f"{path} has a line of over {_BLOCK_CHARACTERS:,} characters. Copy it again."
                )
            text += rest
            plain = _plain_block(text, layout, columns, width)
            yield _any_block(path, text, before, layout, columns, width) if plain is None else plain
            before += text.count("\n")


class TextRecording(Recording):
    """One row for each event."""

    def __init__(self, path: Path, layout: TextLayout, columns: Sequence[int]) -> None:
        super().__init__(path)
        self._layout, self._columns = layout, columns

    def _chunks(self) -> Iterator[NDArray[Any]]:
        width = len(self._layout.header.cells) if self._layout.header else 4
        return integer_blocks(self.path, self._layout, self._columns, width)
