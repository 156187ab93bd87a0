"""Every crystal of a scanner in one sheet, as reconstruction software needs it."""

from collections.abc import Iterator
from pathlib import Path

from petlut.calibration.export import crystal_columns
from petlut.calibration.model.table_file import load_table
from petlut.calibration.result import Status
from petlut.calibration.scanner.folder import SUFFIX, TableFolder, table_names
from petlut.formats.listing import natural
from petlut.formats.luts import SHEETS, refuse_to_replace_data
from petlut.formats.text.delimited import read_table, write_table
from petlut.support.errors import InputError
from petlut.support.files import PathLike, replacing_together
from petlut.support.progress import progress


def _failed(folder: TableFolder) -> set[str]:
    if not folder.summary.exists():
        return set()
    rows = read_table(folder.summary, ("block", "status"))
    return {
        block
        for block, status in zip(rows.text("block"), rows.text("status"), strict=True)
        if status == Status.FAILED
    }


def export_scanner(directory: PathLike, path: PathLike) -> dict[str, Status]:
    """Write a .csv or .tsv row for each crystal of each block, and return the blocks' statuses.

    Global ids run through the blocks in the order of their names, with block2 before block10. A block that
    failed has empty rows, as many as the first table has, so that mending it moves no other block's ids.
    One that failed on a rerun has the rows of its earlier table, with the status `failed`.
    """
    folder, target = TableFolder.at(directory), Path(path)
    if target.suffix.lower() not in SHEETS:
        raise InputError(
            f"A folder is exported as one {' or '.join(SHEETS)} file. For a ROM, give one table."
        )
    if not (names := table_names(folder.path)):
        raise InputError(f"{directory} holds no {SUFFIX} tables. Give the folder that calibrate wrote.")
    if target.resolve() == folder.summary.resolve():
        raise InputError(f"{path} is the folder's own summary. Give -o another name.")
    refuse_to_replace_data(target)
    first, failed = load_table(folder.table(names[0])), _failed(folder)
    template = crystal_columns(first, first.table.shape)
    blank: dict[str, list[object]] = {
        name: cells if name in ("crystal", "row", "col", "layer") else [None] * len(cells)
        for name, cells in template.items()
    }
    statuses: dict[str, Status] = {}

    def rows() -> Iterator[list[object]]:
        before = 0
        for block in progress("Listing", sorted({*names, *failed}, key=natural), unit="block"):
            statuses[block], columns = Status.FAILED, blank
            if folder.table(block).exists():
                table = load_table(folder.table(block))
                columns = crystal_columns(table, table.table.shape)
                statuses[block] = Status.FAILED if block in failed else table.status
            for crystal, (_, *cells) in enumerate(zip(*columns.values(), strict=True)):
                yield [block, crystal, before + crystal, *cells, statuses[block]]
            before += len(columns["crystal"])

    with replacing_together(keep=True):
        write_table(target, ["block", "crystal", "global_id", *list(template)[1:], "status"], rows())
    return statuses
