"""Collect a flood on a board, or record its raw events.

A flood is made with the pedestals and corner order of the block's table, unless others are given, and its
file records them for `calibrate`.
Ctrl-C ends the collecting early and saves what there is.
"""

import argparse
import signal
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from petlut.cli import options, ports
from petlut.support.errors import Exit, InputError, LinkError

if TYPE_CHECKING:
    from petlut.board.device import Board
    from petlut.contract.readout import Readout


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="FILE.npy", help="raw events may also be .csv")
    add("--events", type=int, metavar="N", help="stop after N (default: 1,000,000, or 100,000 with --raw)")
    add("--seconds", type=float, metavar="S", help="stop after this time")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--raw", action="store_true", help="record A, B, C, D instead of a flood")
    kind.add_argument("--in-window", action="store_true", help="only events inside the table's energy window")
    ports.add_port(parser)
    options.add_readout(parser)


def run(args: argparse.Namespace) -> int:
    ports.check_output(args.output, (".npy", ".csv", ".tsv") if args.raw else (".npy",))
    with ExitStack() as stack:  # A closed terminal or a shutdown also saves what there is.
        for end in (s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP")):
            if signal.getsignal(end) == signal.SIG_DFL:  # and not ignored, as under nohup
                stack.callback(signal.signal, end, signal.signal(end, signal.default_int_handler))
        return _events(args) if args.raw else _flood(args)


def _open(args: argparse.Namespace) -> "Board":
    board = ports.open_board(args)
    if args.adc_bits not in (None, bits := board.layout.adc_bits):
        board.close()
        raise InputError(f"The board takes {bits}-bit charges, not {args.adc_bits}. Leave out --adc-bits.")
    return board


def _events(args: argparse.Namespace) -> int:
    from petlut.board.acquisition import RecordingCutError, acquire_events
    from petlut.formats.events import write_events

    if args.pedestals or args.corners:
        raise InputError("Raw events are saved as digitised. Give --pedestals and --corners to `calibrate`.")
    try:
        with _open(args) as board:
            raw = acquire_events(board, args.block, events=args.events, seconds=args.seconds)
    except RecordingCutError as cut:
        write_events(path := _unused(args.output), cut.charges)
        raise LinkError(f"{cut} The {len(cut.charges):,} events that had arrived are in {path}.") from cut
    write_events(args.output, raw.charges)
    print(
        f"{len(raw.charges):,} events in {raw.seconds:.1f} s, and {raw.missed:,} more that the link was too "
        f"slow to carry: {args.output}"
    )
    _name_readout(raw.readout)
    return Exit.DONE


def _unused(path: Path) -> Path:
    """A recording that was cut short must not take the place of a whole one."""
    names = (path.with_stem(f"{path.stem}-cut{n}") if n else path for n in count())
    return next(name for name in names if not name.exists())


def _flood(args: argparse.Namespace) -> int:
    from petlut.board.acquisition import acquire_flood
    from petlut.formats.floods.acquired import write_flood

    with _open(args) as board:
        limits = {"events": args.events, "seconds": args.seconds, "in_window": args.in_window}
        flood = acquire_flood(board, args.block, **limits, pedestals=args.pedestals, corners=args.corners)
    write_flood(args.output, flood.counts, flood.readout)
    print(f"A flood of {flood.events:,} events in {flood.seconds:.1f} s: {args.output}")
    return Exit.DONE


def _name_readout(used: "Readout") -> None:
    from petlut.contract.readout import Readout

    if used != Readout():
        pedestals = ",".join(map(str, used.pedestals))
        print(f"Calibrate with: --adc-bits {used.adc_bits} --pedestals {pedestals} --corners {used.corners}")
