"""What the commands that read and write other people's tables share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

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


def layout_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in _OPTIONS if (value := getattr(args, name, None)) is not None}


def layout(args: argparse.Namespace) -> "TableLayout | None":
    """None if no option speaks of it."""
    from petlut.formats.layout import TableLayout

    return TableLayout(**given) if (given := layout_options(args)) else None


def save(table: "Calibration", path: Path) -> None:
    """Write a .plut file, and keep one that it replaces. A folder of `calibrate` gets a new summary too."""
    from petlut.calibration.model.table_file import save_table
    from petlut.calibration.scanner.folder import SUFFIX, TableFolder

    if path.suffix != SUFFIX:
        if path.exists():
            raise InputError(
                f"{path} exists, and would be lost. Give -o a new name, or one that ends in {SUFFIX}."
            )
        return save_table(table, path)
    folder = TableFolder(path.parent)
    if folder.has_ledger:
        from petlut.report.scanner import store_and_report

        copy = store_and_report(folder, path.stem, table)[0]
    else:
        copy = folder.store(path.stem, table)
    if copy:
        print(f"The table that was there is kept as {path.parent / copy}.")
