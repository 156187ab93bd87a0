"""One page for a block that went round the whole loop: simulated, calibrated, flashed and validated."""

from petlut.board.validation import Validation
from petlut.calibration.result import Calibration
from petlut.calibration.scanner.summary import BlockRow
from petlut.report.drawing import draw
from petlut.report.page import write_page
from petlut.support.files import PathLike


def write_loop(
    path: PathLike,
    block: str,
    table: Calibration,
    *,
    simulated: str,
    acquired: str,
    flashed: str,
    validation: Validation,
) -> None:
    """`simulated`, `acquired` and `flashed` say in a phrase what was done in those steps."""
    write_page(
        path,
        "loop.html",
        row=BlockRow.of(block, table),
        result=table,
        drawing=draw(table),
        simulated=simulated,
        acquired=acquired,
        flashed=flashed,
        validation=validation,
    )
