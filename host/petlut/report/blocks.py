"""The pages of a folder of tables: one for each block, and the overview."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from PIL import Image

from petlut.calibration.model.table_file import load_table
from petlut.calibration.result import Calibration, Status
from petlut.calibration.scanner.folder import REPORT, TableFolder
from petlut.calibration.scanner.summary import BlockRow, worst_first
from petlut.report.drawing import draw
from petlut.report.page import png, write_page
from petlut.support.files import as_written, write_atomically

# report.html carries this many blocks whole, the worst, and links to the pages of the others.
BLOCKS_IN_REPORT = 12
# A page that cannot load this picture has been copied out of its folder, and shows no links to the others.
_BEACON = "here.png"


def _page(folder: TableFolder, block: str) -> Path:
    return folder.path / "blocks" / f"{block}.html"


def write_block_page(folder: TableFolder, block: str, result: Calibration) -> None:
    row = BlockRow.of(block, result)
    write_page(_page(folder, block), "block_page.html", row=row, result=result, drawing=draw(result))


def _write_failure_page(folder: TableFolder, row: BlockRow) -> None:
    """Replace what an earlier run said. The page is dated long ago, so that it is stale once mended."""
    page = _page(folder, row.block)
    write_page(page, "block_page.html", row=row, result=None, kept=folder.table(row.block).exists())
    os.utime(as_written(page), (0, 0))


def refresh_block_page(folder: TableFolder, block: str, result: Calibration) -> None:
    if _is_stale(folder, block):
        write_block_page(folder, block, result)


def _is_stale(folder: TableFolder, block: str) -> bool:
    # A table that was copied in may carry an old modification time, but not an old change time.
    page, table = _page(folder, block), folder.table(block).stat()
    return not page.exists() or page.stat().st_mtime_ns <= max(table.st_mtime_ns, table.st_ctime_ns)


def write_overview(folder: TableFolder, rows: Sequence[BlockRow], fresh: Sequence[BlockRow]) -> None:
    """Write report.html for these rows, and any stale page of a block that is not among the `fresh`."""
    ranked = worst_first(rows)
    drawn = [row for row in ranked if row.status != Status.FAILED]
    for block in {row.block for row in drawn} - {row.block for row in fresh}:
        if _is_stale(folder, block):
            write_block_page(folder, block, load_table(folder.table(block)))
    for row in ranked:
        if row.status == Status.FAILED and _page(folder, row.block).exists():
            _write_failure_page(folder, row)
    if drawn and not (beacon := folder.path / "blocks" / _BEACON).exists():
        write_atomically(beacon, png(Image.new("1", (1, 1))))
    shown = {row.block: load_table(folder.table(row.block)) for row in drawn[:BLOCKS_IN_REPORT]}
    errors = [row.estimated_error or 0 for row in drawn if row.counts]  # without a flood it is unknown
    write_page(
        folder.path / REPORT,
        "scanner.html",
        rows=rows,
        ranked=ranked,
        tally=Counter(str(row.status) for row in rows),
        median_error=median(errors) if errors else None,
        ok_errors=[row.estimated_error for row in drawn if row.status == Status.OK and row.counts],
        anchors={block: f"block-{rank}" for rank, block in enumerate(shown)},
        cards=[(row, shown[row.block], draw(shown[row.block])) for row in drawn[:BLOCKS_IN_REPORT]],
    )
