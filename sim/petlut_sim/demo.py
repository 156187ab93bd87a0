"""The whole loop, on a simulated block and the virtual board."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from petlut.board.acquisition import acquire_events, acquire_flood
from petlut.board.device import Board
from petlut.board.flashing import flash
from petlut.board.validation import Validation, validate
from petlut.calibration.calibrator import calibrate
from petlut.calibration.model.table_file import save_table
from petlut.calibration.recording import with_gains
from petlut.formats.events import write_events
from petlut.report.blocks import REPORT
from petlut.report.loop import write_loop
from petlut.support.files import PathLike
from petlut_sim.detector import make_block

_FAMILY = "bgo6"
_FLOOD_EVENTS = 500_000
_RAW_EVENTS = 60_000
_FRESH_EVENTS = 50_000


def run_demo(directory: PathLike, say: Callable[[str], object] = lambda _: None) -> Validation:
    """Leave demo.plut, demo-events.npy and the report in `directory`. `say` hears of each step."""
    folder, detector = Path(directory), make_block(_FAMILY)
    folder.mkdir(parents=True, exist_ok=True)
    simulated = "a 6x6 BGO block, wired to the virtual board"
    say(f"1. Simulate: {simulated}.")
    with tempfile.TemporaryDirectory() as state:
        port = f"sim://{state}?detector={_FAMILY}"
        with Board.open(port) as board:
            flood, raw = acquire_flood(board, events=_FLOOD_EVENTS), acquire_events(board, events=_RAW_EVENTS)
            acquired = f"a flood of {flood.events:,} events, and {len(raw.charges):,} raw ones"
            say(f"2. Acquire: {acquired}.")
            table = calibrate(flood.counts, detector.grid, readout=flood.readout)
            table = with_gains(table, raw.charges)
            save_table(table, folder / "demo.plut")
            say(
                f"3. Calibrate: {table.status}, estimated error {table.estimated_error:.1%}, "
                f"{table.energy.measured.sum() if table.energy else 0} photopeaks."
            )
            flashed = str(flash(board, table))
            say(f"4. Flash: {flashed}.")
        fresh = detector.events(_FRESH_EVENTS).charges
        write_events(folder / "demo-events.npy", fresh)
        with Board.open(port) as board:
            result = validate(board, table, fresh)
    say(f"5. Validate, after a power cycle: {'passed' if result.passed else 'FAILED'}.")
    say("\n".join(f"   {line}" for line in str(result).splitlines()))
    steps = {"simulated": simulated, "acquired": acquired, "flashed": flashed}
    write_loop(folder / REPORT, "demo", table, validation=result, **steps)
    say(f"6. Report: {folder / REPORT}")
    return result
