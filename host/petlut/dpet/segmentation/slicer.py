"""3D Slicer's point lists, as the table that Slicer exports: `label`, then `l`, `p`, `s` or `r`, `a`, `s`."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from petlut.formats.text.delimited import MAX_BYTES, Row, Table, open_text, rows_of
from petlut.support.errors import InputError

# Before version 4.11, an .fcsv file gave its system by number.
_SYSTEMS = {"LPS": "lps", "RAS": "ras", "1": "lps", "0": "ras"}
_MILLIMETRES = {"mm": 1.0, "um": 0.001}
# An .fcsv row is id, x, y, z, four numbers of orientation, three of display, label, description and node.
# Newer files go on with the point's status.
_FCSV_LABEL, _FCSV_STATUS, _FCSV_PLACED = 11, 14, "2"


def _text(path: Path) -> str:
    with open_text(path) as file:
        return file.read(MAX_BYTES)


def _table(path: Path, system: str, rows: list[Row]) -> Table:
    if system.upper() not in _SYSTEMS:
        raise InputError(f"{path} has the coordinate system {system[:20]!r}. Save its points in LPS or RAS.")
    if not rows:
        raise InputError(f"{path} holds no placed points. Seeds are a point list, not a line or a curve.")
    return Table(path, ("label", *_SYSTEMS[system.upper()]), rows)


def _markups(path: Path) -> Table:
    rows: list[Row] = []
    try:
        for markup in json.loads(_text(path))["markups"]:
            unit = markup.get("coordinateUnits", "mm")
            size = _MILLIMETRES[unit if isinstance(unit, str) else unit[0]]
            sign = {"LPS": size, "RAS": -size}[markup.get("coordinateSystem", "LPS")]
            for point in markup.get("controlPoints", []) if markup["type"] == "Fiducial" else []:
                if point.get("positionStatus", "defined") == "defined":
                    x, y, z = point["position"]
                    cells = (point.get("label", ""), x * sign, y * sign, z * size)
                    rows.append(Row(len(rows) + 1, list(map(str, cells))))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a point list as 3D Slicer saves one ({error!r:.80}).") from None
    return _Points(**vars(_table(path, "LPS", rows)))


class _Points(Table):
    """Points of a JSON file, which has no lines to name."""

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.path}, point {self.rows[row].cells[0]!r}: {message}")


def _fcsv(path: Path) -> Table:
    text, rows = _text(path), []
    stated = re.search(r"^#\s*CoordinateSystem\s*=\s*(\w+)", text, re.MULTILINE | re.IGNORECASE)
    for line, cells in rows_of(text.splitlines(), ",", path):
        if cells[0].startswith("#"):
            continue
        if len(cells) <= _FCSV_LABEL:
            raise InputError(f"{path}, line {line}: the point has no label. Name each point after its class.")
        if cells[_FCSV_STATUS:][:1] in ([], [_FCSV_PLACED]):
            rows.append(Row(line, [cells[_FCSV_LABEL], *cells[1:4]]))
    return _table(path, stated[1] if stated else "LPS", rows)


def placed(table: Table) -> Table:
    """An exported table without the points that have a name but no place yet."""
    if "defined" not in table:
        return table
    states = zip(table.rows, table.text("defined"), strict=True)
    return replace(table, rows=[row for row, state in states if state != "0"])


READERS: dict[str, Callable[[Path], Table]] = {".json": _markups, ".fcsv": _fcsv}
