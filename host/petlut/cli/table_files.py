"""What the commands that read and write other people's tables share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from petlut.support.errors import InputError

if TYPE_CHECKING:
    from petlut.calibration.result import Calibration
    from petlut.formats.layout import TableLayout

_OPTIONS = ("transpose", "flip_x", "flip_y", "first_id", "no_crystal", "dtype")


def add_layout(parser: argparse.ArgumentParser, note: str | None = None) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("layout of the file", note)
    add = group.add_argument
    add("--transpose", action="store_const", const=True, help="it is indexed [x, y], not [y, x]")
    add("--flip-x", action="store_const", const=True, help="it starts at the highest x")
    add("--flip-y", action="store_const", const=True, help="it starts at the highest y")
    add("--first-id", type=int, metavar="N", help="its number for crystal 0")
    add("--no-crystal", type=int, metavar="N", help="its value for a bin that belongs to no crystal")
    return group


def layout(args: argparse.Namespace) -> "TableLayout | None":
    """None if no option speaks of it."""
    from petlut.formats.layout import TableLayout

    given = {name: value for name in _OPTIONS if (value := getattr(args, name, None)) is not None}
    return TableLayout(**given) if given else None


def save(table: "Calibration", path: Path) -> None:
    """Write a .plut file. One that it replaces is kept, as in a folder that `calibrate` writes."""
    from petlut.calibration.model.table_file import save_table

    if not path.exists():
        return save_table(table, path)
    from petlut.calibration.scanner.folder import SUFFIX, TableFolder

    if path.suffix != SUFFIX:
        raise InputError(
            f"{path} exists, and would be lost. Give -o a new name, or one that ends in {SUFFIX}."
        )
    if copy := TableFolder(path.parent).store(path.stem, table):
        print(f"The table that was there is kept as {path.parent / copy}.")
