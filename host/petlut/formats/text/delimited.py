"""Text tables as people save them, and as spreadsheets can safely open them."""

import bz2
import csv
import gzip
import io
import lzma
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from petlut.formats.text.numbers import GROUPED, MISSING, TWO_WAYS, decimal_mark, is_number, parse_number
from petlut.support.errors import InputError
from petlut.support.files import PathLike, write_atomically

MAX_BYTES = 64 << 20
BLANKS = " "  # as a separator: any run of spaces

# A comma comes late because it may be the decimal mark of a file with another separator.
_SEPARATORS = ("\t", ";", "|", ",", BLANKS)
_OPENERS: dict[str, Callable[..., TextIO]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 1 << 20
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|#+|[A-Z/0]+[!?])")


class Row(NamedTuple):
    line: int  # counted from 1
    cells: list[str]  # stripped, and without the empty ones at the end


class TextLayout(NamedTuple):
    """How a text table begins."""

    separator: str
    header: Row | None
    body: list[Row]  # its first rows only


def key(name: str) -> str:
    """The form in which column names are compared: "Frame Start" is "frame_start"."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def open_text(path: PathLike) -> TextIO:
    """Open text, which may be compressed as its suffix says."""
    opener = _OPENERS.get(Path(path).suffix.lower(), open)
    return opener(path, "rt", encoding="utf-8-sig", errors="replace")


def _start_of(path: PathLike, characters: int) -> str:
    try:
        with open_text(path) as file:
            return file.read(characters)
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if getattr(error, "errno", None):  # not of the contents
            raise
        raise InputError(f"{path} is cut or damaged ({error}). Copy it again.") from None


def rows_of(lines: Iterable[str], separator: str, path: PathLike) -> Iterator[Row]:
    """The rows that hold anything."""
    if separator == BLANKS:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Look for an unclosed quote.") from None


def usual_width(rows: Iterable[Row]) -> int:
    """How many cells most rows have; in a tie, the first of them."""
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def is_comment(row: Row) -> bool:
    return row.cells[0].startswith("#") and not _SPREADSHEET_ERROR.fullmatch(row.cells[0])


def _separator(lines: Sequence[str], keys: set[str]) -> str:
    """The separator between two of the `keys`, or else that of the later lines, which are past any title."""
    for separator in _SEPARATORS[:-1]:
        headers = (line[:2000].split(separator) for line in lines[:20])
        if keys and any(len(keys.intersection(map(key, cells))) > 1 for cells in headers):
            return separator
    lines = [line for line in lines if line.strip(" \t\n;,|") and not line.startswith("#")]
    later = [re.sub(r'"[^"]*"', "0", line).strip() for line in lines[len(lines) // 2 :]]

    def splits(line: str, separator: str) -> bool:
        words = line.split()
        if separator == "," and len(words) > 1 and all(map(is_number, words)):
            return False
        return separator in line

    for separator in _SEPARATORS:
        if 2 * sum(splits(line, separator) for line in later) > len(later):
            return separator
    return "\t"  # rows of one cell


def _uncommented(row: Row) -> Row:
    """`numpy.savetxt` and gnuplot put a # before the header."""
    first = row.cells[0].lstrip("# ")
    return Row(row.line, [first, *row.cells[1:]] if first or not is_comment(row) else row.cells[1:])


def _holds_data(row: Row, width: int) -> bool:
    """Whether the row is all numbers, or as wide as the table and mostly numbers."""
    filled = [cell for cell in row.cells if cell.casefold() not in MISSING]
    numbers = sum(map(is_number, filled))
    return not is_comment(row) and (0 < numbers == len(filled) or 2 * numbers > max(len(filled), width))


def _words(row: Row) -> int:
    return sum(cell.casefold() not in MISSING and not is_number(cell) for cell in row.cells)


def find_layout(path: PathLike, wanted: Iterable[str] = ()) -> TextLayout:
    """Find the separator and the header from the start of a file of any size.

    The header is the row above the data that has the most `wanted` names; failing that, the most words.
    """
    text = _start_of(path, _SAMPLE_CHARACTERS)
    if "\0" in text:
        raise InputError(
            f'{path} is not UTF-8 text; it may be UTF-16, as "Unicode Text" from Excel is. '
            'Save it as "CSV UTF-8".'
        )
    lines = list(io.StringIO(text))[: -1 if len(text) == _SAMPLE_CHARACTERS else None]
    keys = set(map(key, wanted))
    separator = _separator(list(islice(filter(str.strip, lines), _SAMPLE_ROWS)), keys)
    rows = list(islice(rows_of(lines, separator, path), _SAMPLE_ROWS))
    if not rows:
        raise InputError(f"{path} holds no rows of a table.")
    width = usual_width(reversed(rows))

    def named(row: Row) -> int:
        return len(keys.intersection(key(cell) for cell in row.cells if keys and not cell.isdecimal()))

    above = list(takewhile(lambda row: not _holds_data(row, width), rows))
    titles = [_uncommented(row) for row in above if not (is_comment(row) and len(row.cells) > width + 1)]
    header = max(map(_uncommented, rows), key=lambda row: (named(row), min(len(row.cells), width)))
    if not named(header):
        # With no numbers to show where the data begins, the first full row heads it.
        wordiest = max(titles if len(above) == len(rows) else titles[::-1], key=_words, default=None)
        if wordiest is None or len(wordiest.cells) < width - 1:
            return TextLayout(separator, None, [row for row in rows[len(above) :] if not is_comment(row)])
        header = wordiest
    for row in rows:
        if row.line < header.line and len(row.cells) == width > 1 and all(map(is_number, row.cells)):
            raise InputError(
                f"{path}, line {row.line}: a row of data stands above the header, which is in line "
                f"{header.line}. Move the header up, or remove the row."
            )
    return TextLayout(
        separator, header, [row for row in rows if row.line > header.line and not is_comment(row)]
    )


def refuse_thousands(path: PathLike, rows: Sequence[Row], cells: Collection[str]) -> None:
    """Refuse "1.234" among whole numbers, where nothing shows that the point is a decimal mark."""
    if decimal_mark(cells) is None and any(map(str.isdecimal, cells)):
        for cell in filter(GROUPED["."].fullmatch, cells):
            line = next(row.line for row in rows if cell in row.cells)
            raise InputError(f"{path}, line {line}: {cell!r} {TWO_WAYS}.")


@dataclass(frozen=True)
class Table:
    """A table with named columns. Names match whatever their case, and spaces match underscores."""

    path: Path
    names: tuple[str, ...]  # as written
    rows: Sequence[Row]  # each as wide as `names`

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return self.find(name) is not None

    def find(self, *names: str) -> str | None:
        """The first of `names` that the table has, as the table spells it."""
        for name in names:
            found = [own for own in self.names if own == name] or [
                own for own in self.names if key(own) == key(name)
            ]
            if len(found) > 1:
                raise InputError(f"{self.path} has {len(found)} columns named {name!r}. Keep one.")
            if found:
                return found[0]
        return None

    def error(self, row: int, message: str) -> InputError:
        """An error about `self.rows[row]`, with its file and line."""
        return InputError(f"{self.path}, line {self.rows[row].line}: {message}")

    def _cells(self, name: str) -> list[str]:
        found = self.find(name)
        if found is None:
            raise InputError(f"{self.path} has no column {name!r}. Its header is: {_listed(self.names)}.")
        column = self.names.index(found)
        return [row.cells[column] for row in self.rows]

    def text(self, name: str) -> list[str]:
        """A column as text; an empty or `n/a` cell is ""."""
        cells = self._cells(name)
        for row, cell in enumerate(cells):
            if "\N{REPLACEMENT CHARACTER}" in cell:
                raise self.error(row, f"{cell!r} is not UTF-8 text. Save the file as UTF-8.")
        return ["" if cell.casefold() == "n/a" else _unguarded(cell) for cell in cells]

    @cached_property
    def _mark(self) -> str | None:
        return decimal_mark({cell for row in self.rows for cell in row.cells})

    def numbers(self, name: str, *, missing: bool = False) -> NDArray[np.float64]:
        """A column of finite numbers. With `missing`, an empty or `n/a` cell is NaN rather than an error."""
        cells, known = self._cells(name), {}
        for cell in dict.fromkeys(cells):
            try:
                known[cell] = parse_number(cell, self._mark)
            except ValueError as error:
                raise self.error(cells.index(cell), f"{cell[:40]!r} in column {name!r} {error}.") from None
            if math.isnan(known[cell]) and not missing:
                raise self.error(cells.index(cell), f"column {name!r} has no value.")
        return np.array([known[cell] for cell in cells], np.float64)

    def integers(self, name: str) -> NDArray[np.int64]:
        values = self.numbers(name)
        for row in np.flatnonzero((values != np.floor(values)) | (np.abs(values) > 2**53)).tolist():
            raise self.error(row, f"{self._cells(name)[row]!r} in column {name!r} is not a whole number.")
        return values.astype(np.int64)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:30]) for name in names[:12]) + (", ..." if len(names) > 12 else "")


def body_rows(path: PathLike, layout: TextLayout) -> list[Row]:
    """Every row of data, in a file small enough to hold."""
    text = _start_of(path, MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise InputError(
            f"{path} has over {MAX_BYTES >> 20} MiB of text, which is more than a table may have."
        )
    if not layout.body:
        raise InputError(f"{path} has a header but no rows of data.")
    repeated = layout.header.cells if layout.header else None
    return [
        row
        for row in rows_of(io.StringIO(text), layout.separator, path)
        if row.line >= layout.body[0].line and not is_comment(row) and row.cells != repeated
    ]


def read_table(
    path: PathLike,
    required: Sequence[str] = (),
    *,
    aliases: Mapping[str, str] | None = None,
    headerless: Sequence[str] = (),
) -> Table:
    """Read a table with the `required` columns.

    `aliases` maps other spellings of a column's name to the caller's own. `headerless` names the columns
    of a file that has no header, where that is allowed.
    """
    renamed = {key(other): name for other, name in (aliases or {}).items()}
    layout = find_layout(path, [*required, *renamed, *headerless])
    if layout.header is None and not headerless:
        needed = f" Name its columns in a first row: {_listed(required)}." if required else ""
        raise InputError(f"{path} has no header above its numbers.{needed}")
    written = [_unguarded(name) for name in layout.header.cells] if layout.header else headerless
    if any("\N{REPLACEMENT CHARACTER}" in name for name in written):
        raise InputError(f"The header of {path} is not UTF-8 text. Save the file as UTF-8.")
    own = set(map(key, written))
    names = [n if key(renamed.get(key(n), n)) in own else renamed[key(n)] for n in written]
    named = [column for column, name in enumerate(names) if name]
    for name in required:
        Table(Path(path), tuple(filter(None, names)), ()).text(name)
    rows = []
    for line, cells in body_rows(path, layout):
        if len(cells) > len(names):
            hint = " A decimal comma needs another separator." if layout.separator == "," else ""
            raise InputError(f"{path}, line {line}: {len(cells)} values for {len(names)} columns.{hint}")
        cells += [""] * (len(names) - len(cells))
        rows.append(Row(line, [cells[column] for column in named]))
    # Semicolons come from the countries that write a thousand as 1.000.
    if layout.separator == ";":
        refuse_thousands(path, rows, [cell for row in rows for cell in row.cells])
    return Table(Path(path), tuple(names[column] for column in named), rows)


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def _written(value: object, missing: str) -> str:
    if isinstance(value, float | np.floating):
        return missing if math.isnan(value) else f"{value:.{7 if isinstance(value, np.float32) else 10}g}"
    if isinstance(value, int | np.integer | np.bool_):
        return str(value).lower()
    text = missing if value is None else str(value)
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def write_table(path: PathLike, names: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a table atomically: by tabs, with BIDS's `n/a` for None and NaN, if it is a .tsv; else as CSV.

    Give numbers as numbers. Text that a spreadsheet would run as a formula gets a leading apostrophe,
    which `read_table` removes.
    """
    separator, missing = ("\t", "n/a") if Path(path).suffix.lower() == ".tsv" else (",", "")
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerow(_written(name, missing) for name in names)
    writer.writerows([_written(value, missing) for value in row] for row in rows)
    write_atomically(path, text.getvalue())
