"""The names of labels, from a BIDS table or from a colour table of FreeSurfer's or 3D Slicer's."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from petlut.dpet.study import bids
from petlut.formats.text.delimited import MAX_BYTES, open_text, read_table, write_table
from petlut.support.errors import InputError
from petlut.support.files import PathLike

Names = Mapping[int, str] | PathLike
"""Each label's name, or a table of them."""

_ENDINGS = (".tsv", ".ctab", ".ctbl", ".lut", "_LUT.txt")
_FREESURFER_TABLE = "FreeSurferColorLUT.txt"
# The label, its name, and red, green and blue. Opacity and a type of tissue may follow.
_COLOUR_ROW = re.compile(r"\s*(\d+)\s+(\S+)(\s+\d+){3,5}\s*(#.*)?")


def table_beside(image: PathLike) -> Path | None:
    """The table that is named like the image; or FreeSurfer's own, if it is in the same folder."""
    tables = [*(bids.beside(image, ending) for ending in _ENDINGS), Path(image).with_name(_FREESURFER_TABLE)]
    return next(filter(Path.is_file, tables), None)


def names_for(image: PathLike | None, given: Names | None, present: Collection[int]) -> dict[int, str]:
    """The `given` names, or else those beside the `image`.

    A colour table lists far more labels than any image has, so only those that are `present` are kept.
    """
    source = table_beside(image) if given is None and image is not None else given
    if not isinstance(source, str | os.PathLike):
        return dict(source or {})
    colours = _colour_table(source)
    rows = colours or _bids_table(source)
    for index, count in Counter(index for index, _ in rows).most_common(1):
        if count > 1:
            raise InputError(f"{source} lists the label {index} {count} times. Keep one.")
    return {index: name for index, name in rows if index and (index in present or not colours)}


def _colour_table(path: PathLike) -> list[tuple[int, str]]:
    """Its rows; or none, if the file does not begin as a colour table does."""
    with open_text(path) as file:
        lines = file.read(MAX_BYTES).splitlines()
    rows = []
    for number, line in enumerate(lines, 1):
        if match := _COLOUR_ROW.fullmatch(line):
            rows.append((int(match[1]), match[2]))
        elif line.strip() and not line.lstrip().startswith("#"):
            if not rows:
                break
            raise InputError(f"{path}, line {number}: a colour table's row is a label, a name and a colour.")
    return rows


def _bids_table(path: PathLike) -> list[tuple[int, str]]:
    table = read_table(path, ["index", "name"], aliases={"label": "index", "id": "index", "value": "index"})
    return list(zip(table.integers("index").tolist(), table.text("name"), strict=True))


def write_label_names(path: PathLike, names: Mapping[int, str]) -> None:
    write_table(path, ["index", "name"], names.items())
