"""Events in text files of any length.

Arrow parses each stretch of plain rows. A stretch with anything else in it, such as a comment or an empty
cell, goes through `delimited`, which reads it or names the line at fault.
"""

import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.formats.arrays import reading
from petlut.formats.columnar import text_array
from petlut.formats.events import Recording, Roles, Rows
from petlut.formats.text import delimited
from petlut.formats.text.delimited import TextLayout
from petlut.formats.text.numbers import MISSING, decimal_mark, parse_number
from petlut.support.errors import InputError

_STRETCH_CHARACTERS = 4 << 20
_HEX = re.compile(r"0x[0-9a-f]{1,15}", re.IGNORECASE)
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)
_LOST_AS_A_NUMBER = r"^-?(0\d+|\d{20,})$"  # such as 007
_LOST_AS_A_DOUBLE = r"^-?\d{16,}$"  # such as a time stamp, in a column with gaps

Stretch = tuple[NDArray[Any], list[NDArray[Any]]]  # the columns of numbers side by side, and each other one


def is_hex(cell: str) -> bool:
    return _HEX.fullmatch(cell) is not None


def _typed(cells: Any, mark: str | None) -> NDArray[Any]:
    """A column of Arrow text as whole numbers, or else as numbers, or else as text."""
    import pyarrow
    from pyarrow import compute

    cells = compute.utf8_trim_whitespace(cells)
    if not compute.any(compute.match_substring_regex(cells, _LOST_AS_A_NUMBER)).as_py():
        for kind in (pyarrow.int64(), pyarrow.uint64()):
            with suppress(pyarrow.ArrowInvalid):
                return cells.cast(kind).to_numpy()
        missing = compute.is_in(compute.utf8_lower(cells), pyarrow.array(sorted(MISSING)))
        numbers = compute.if_else(missing, "nan", compute.replace_substring(cells, mark or ".", "."))
        if not compute.any(compute.match_substring_regex(cells, _LOST_AS_A_DOUBLE)).as_py():
            with suppress(pyarrow.ArrowInvalid):
                return numbers.cast(pyarrow.float64()).to_numpy()
    return text_array(cells)


@dataclass(frozen=True)
class TextColumns:
    """Some columns of a text table: `numbers`, which every row must have, and `others`, of any type."""

    path: Path
    layout: TextLayout
    numbers: Sequence[int]
    others: Sequence[int] = ()
    width: float = math.inf  # the most values that a row may have
    gaps: bool = False  # whether a missing number is NaN, rather than an error

    @cached_property
    def _mark(self) -> str | None:
        return decimal_mark(cell for row in self.layout.body for cell in row.cells)

    def _plain(self, text: str) -> Stretch | None:
        import pyarrow
        from pyarrow import csv

        separator = self.layout.separator
        if separator == delimited.BLANKS and ("  " in text or "\t" in text or text.startswith(" ")):
            text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
        first = text.lstrip("\n").partition("\n")[0].rstrip(separator)
        if "#" in text or first.count(separator) >= self.width:
            return None
        numbers, others = ([f"f{column}" for column in some] for some in (self.numbers, self.others))
        data = pyarrow.py_buffer(text.encode())
        for kind in (pyarrow.int64(), pyarrow.float64()):
            try:
                table = csv.read_csv(
                    data,
                    csv.ReadOptions(autogenerate_column_names=True, use_threads=False),
                    csv.ParseOptions(delimiter=separator),
                    csv.ConvertOptions(
                        include_columns=numbers + others,
                        column_types=dict.fromkeys(numbers, kind) | dict.fromkeys(others, pyarrow.string()),
                        null_values=[""] * self.gaps,
                        decimal_point="," if self._mark == "," != separator else ".",
                    ),
                )
            except pyarrow.ArrowException:
                continue
            values = np.column_stack([table[name].to_numpy() for name in numbers])
            if self.gaps and np.isnan(values).all(axis=1).any():  # an empty row is no event
                return None
            return values, [_typed(table[name].combine_chunks(), self._mark) for name in others]
        return None

    def _number(self, cell: str) -> float:
        if (cell.isdecimal() and len(cell) < 19) or is_hex(cell):
            return int(cell, 16 if is_hex(cell) else 10)
        if _NOT_FINITE.fullmatch(cell):
            return float(cell)
        if math.isnan(value := parse_number(cell, self._mark)) and not self.gaps:
            raise ValueError("is not a value. Remove the incomplete row")
        return value

    def _row_by_row(self, text: str, lines_before: int) -> Stretch:
        import pyarrow

        header = self.layout.header.cells if self.layout.header else None
        values, others = [], [list[str]() for _ in self.others]
        for row in delimited.rows_of(io.StringIO(text), self.layout.separator, self.path):
            if delimited.is_comment(row) or row.cells == header:
                continue
            where, count = f"{self.path}, line {lines_before + row.line}", len(row.cells)
            if count <= max(self.numbers):
                raise InputError(f"{where} has only {count} values. Remove it, or copy a cut file again.")
            if count > self.width:
                raise InputError(f"{where} has {count} values for {self.width} columns. Mend or remove it.")
            for column in self.numbers:
                try:
                    values.append(self._number(row.cells[column]))
                except ValueError as error:
                    raise InputError(f"{where}: {row.cells[column][:40]!r} {error}.") from None
            for cells, column in zip(others, self.others, strict=True):
                cells.append(row.cells[column] if column < count else "")
        typed = [_typed(pyarrow.array(cells, pyarrow.string()), self._mark) for cells in others]
        return np.array(values or np.empty(0, np.int64)).reshape(-1, len(self.numbers)), typed

    def __iter__(self) -> Iterator[Stretch]:
        if not (body := self.layout.body):
            return
        if self.layout.separator == ";":
            cells = [row.cells[k] for row in body for k in self.numbers if k < len(row.cells)]
            delimited.refuse_thousands(self.path, body, cells)
        with reading(self.path), delimited.open_text(self.path) as file:
            before = sum(1 for _ in islice(file, body[0].line - 1))
            while text := file.read(_STRETCH_CHARACTERS):
                rest = file.readline(_STRETCH_CHARACTERS)
                if len(rest) == _STRETCH_CHARACTERS:
                    raise InputError(
                        f"{self.path} has a line of over {_STRETCH_CHARACTERS:,} characters. Copy it again."
                    )
                text += rest
                stretch = self._plain(text) or self._row_by_row(text, before)
                if len(stretch[0]):
                    yield stretch
                before += text.count("\n")


class TextRecording(Recording):
    """One row for each event. `names` has a name for every column."""

    def __init__(self, path: Path, layout: TextLayout, names: Sequence[str], roles: Roles) -> None:
        super().__init__(path, roles)
        self._layout, self._names = layout, names

    def _rows(self, others: Sequence[str]) -> Iterator[Rows]:
        numbers, rest = ([self._names.index(name) for name in names] for names in (self.roles.inputs, others))
        # A program that divides by an empty event's sum writes no position for it.
        gaps = self.roles.kind == "positions"
        for inputs, values in TextColumns(self.path, self._layout, numbers, rest, len(self._names), gaps):
            yield Rows(inputs, dict(zip(others, values, strict=True)))
