"""Collect a flood on a board, or record its raw events.

The file records the readout of the block's table, for `calibrate`. Ctrl-C ends the collecting early and
saves what there is, but never in the place of an earlier file. A file that a whole acquisition replaces is
kept in the folder `earlier` beside it.
"""

import argparse
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from petlut.cli import options, ports
from petlut.support.errors import Exit, InputError, LinkError, PetlutError
from petlut.support.files import keep_earlier, replacing_together

if TYPE_CHECKING:
    from petlut.board.acquisition import Flood
    from petlut.board.device import Board


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="FILE.npy", help="raw events may also be .csv")
    add("--events", type=int, metavar="N", help="stop after N (default: 1,000,000, or 100,000 with --raw)")
    add("--seconds", type=float, metavar="S", help="stop after this time")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--raw", action="store_true", help="record the inputs' charges instead of a flood")
    kind.add_argument("--in-window", action="store_true", help="only events inside the table's energy window")
    kind.add_argument("--fetch", action="store_true", help="save the flood that the board still holds")
    ports.add_port(parser)
    options.add_readout(parser)


def run(args: argparse.Namespace) -> int:
    ports.check_output(args.output, (".npy", ".csv", ".tsv") if args.raw else (".npy",))
    with ExitStack() as stack:  # A closed terminal or a shutdown also saves what there is.
        for end in (s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP")):
            if signal.getsignal(end) == signal.SIG_DFL:  # and not ignored, as under nohup
                stack.callback(signal.signal, end, signal.signal(end, signal.default_int_handler))
        return _events(args) if args.raw else _flood(args)


@contextmanager
def _open(args: argparse.Namespace) -> Iterator["Board"]:
    """The board, unless the options contradict what is built into it."""
    from petlut.contract.layout import Circuit
    from petlut.formats.sensors import read_readout

    if args.polarity == "negative":
        raise InputError("A board takes charges that rise from their pedestals. Leave out --polarity.")
    circuit = Circuit.of(read_readout(args.readout)) if args.readout else None
    with ports.open_board(args) as board:
        if args.adc_bits not in (None, bits := board.layout.adc_bits):
            raise InputError(
                f"The board takes {bits}-bit charges, not {args.adc_bits}. Leave out --adc-bits."
            )
        if circuit not in (None, built := board.layout.circuit):
            raise InputError(
                f"The board was built for {built}, which is not {args.readout}. Leave out --readout."
            )
        yield board


def _unused(path: Path) -> Path:
    """An acquisition that is cut short must not take the place of a whole one."""
    names = (path.with_stem(f"{path.stem}-cut{n}") if n else path for n in count())
    return next(name for name in names if not os.path.lexists(name))


def _outcome(summary: str, path: Path, asked: Path) -> int:
    print(f"{summary}: {path}")
    if path != asked:
        raise PetlutError(f"This acquisition may be shorter than the one in {asked}, which is kept.")
    return Exit.DONE


def _events(args: argparse.Namespace) -> int:
    from petlut.board.acquisition import record_events

    if args.pedestals or args.corners:
        raise InputError("Raw events are saved as digitised. Give --pedestals and --corners to `calibrate`.")
    asked = args.output.resolve() if args.output.is_symlink() else args.output
    with _open(args) as board:
        path = _unused(asked)
        try:
            done = record_events(board, path, args.block, events=args.events, seconds=args.seconds)
            if done.whole and path != asked:
                keep_earlier(asked)
                path = path.replace(asked)
        except (PetlutError, OSError) as error:
            if not path.exists() or (isinstance(error, FileExistsError) and error.filename == str(path)):
                raise
            cause = (
                f"The recording could not go on: {error.strerror}." if isinstance(error, OSError) else error
            )
            raise PetlutError(f"{cause} The events that had arrived are in {path}.") from error
    slow = f"{done.missed:,} more that the link was too slow to carry"
    return _outcome(f"{done.events:,} events in {done.seconds:.1f} s, and {slow}", path, asked)


def _flood(args: argparse.Namespace) -> int:
    from petlut.board.acquisition import acquire_flood, fetch_flood
    from petlut.formats.floods.acquired import write_flood

    if args.fetch and (args.events is not None or args.seconds is not None):
        raise InputError("--fetch collects nothing. Leave out --events and --seconds.")
    path, readout = args.output, {"pedestals": args.pedestals, "corners": args.corners}

    def save(flood: "Flood") -> None:
        nonlocal path
        path = args.output if flood.whole else _unused(args.output)
        with replacing_together(keep=True):
            write_flood(path, flood.counts, flood.readout)

    with _open(args) as board:
        try:
            if args.fetch:
                save(flood := fetch_flood(board, args.block, **readout))
            else:
                limits = {"events": args.events, "seconds": args.seconds, "in_window": args.in_window}
                flood = acquire_flood(board, args.block, **limits, **readout, save=save)
        except (LinkError, OSError) as error:
            cause = f"{path} cannot be written: {error.strerror}." if isinstance(error, OSError) else error
            raise PetlutError(
                f"{cause} While the board has power it keeps the flood: `petlut acquire --fetch`, with the "
                "same --block, --pedestals and --corners, saves it. A new acquisition clears it."
            ) from error
    took = "that the board still held" if args.fetch else f"in {flood.seconds:.1f} s"
    return _outcome(f"A flood of {flood.events:,} events {took}", path, args.output)
