"""Put a table on a board, or many tables on many boards.

The board checks the table by its own CRC, keeps it in flash memory, and switches to it between two
events. A block that already has the table is left alone.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from petlut.cli import ports
from petlut.support.errors import Exit, InputError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("table", nargs="?", type=Path, metavar="TABLE", help="a .plut file")
    what.add_argument("--manifest", type=Path, metavar="CSV", help="rows of port, identity, block and table")
    add("--force", action="store_true", help="flash a table although it is under review")
    add("--volatile", action="store_true", help="for a trial: a power cut brings the stored table back")
    add("-o", "--output", type=Path, metavar="CSV", help="with --manifest: write each row's result here")
    ports.add_port(parser, required=False)


def run(args: argparse.Namespace) -> int:
    if args.manifest:
        if args.port or args.block:
            raise InputError("A manifest names its own ports and blocks. Leave out --port and --block.")
        return _many(args)
    if not args.port or args.output:
        raise InputError("Give one table with --port, or many with --manifest and perhaps -o.")

    from petlut.board.flashing import flash
    from petlut.calibration.model.table_file import load_table

    table = load_table(args.table)
    with ports.open_board(args) as board:
        flashed = flash(board, table, args.block, force=args.force, store=not args.volatile)
    print(f"Block {args.block} of board {board.info.identity}: {flashed}.")
    return Exit.DONE


def _many(args: argparse.Namespace) -> int:
    from petlut.board.manifest import Result, flash_boards, read_manifest, write_outcomes

    entries = read_manifest(args.manifest)
    if args.output:
        ports.check_output(args.output, (".csv", ".tsv"), inputs=[args.manifest])
    outcomes = flash_boards(entries, baud=ports.baud(args), force=args.force, store=not args.volatile)
    for outcome in outcomes:
        entry, failed = outcome.entry, outcome.result == Result.FAILED
        line = f"{entry.port}, block {entry.block}, {entry.table.name}: {'FAILED. ' * failed}{outcome.detail}"
        print(line, file=sys.stderr if failed else sys.stdout)
    tally = Counter(outcome.result for outcome in outcomes)
    print(", ".join(f"{tally[result]} {result}" for result in Result) + ".")
    if args.output:
        write_outcomes(args.output, outcomes)
    return min((outcome.exit_status for outcome in outcomes if outcome.exit_status), default=Exit.DONE)
