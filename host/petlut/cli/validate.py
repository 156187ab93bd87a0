"""Replay recorded events through a board as it stands, and check its answers and its table.

Every answer must equal the host's, and the events must cluster on the table's crystals.
"""

import argparse
import sys
from pathlib import Path

from petlut.cli import options, ports
from petlut.support.errors import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("table", type=Path, metavar="TABLE", help="the .plut file that the block should hold")
    add("events", type=Path, metavar="EVENTS", help="a recording of the block")
    add("-o", "--output", type=Path, metavar="FILE.csv", help="for the board's answers, one row per event")
    ports.add_port(parser)
    options.add_inputs(parser, floods=False)


def run(args: argparse.Namespace) -> int:
    from petlut.board.validation import validate
    from petlut.calibration.model.table_file import load_table
    from petlut.formats.inputs import open_block_as_before

    table = load_table(args.table)
    stated = options.input_options(args).for_readout(table.readout)
    events = open_block_as_before(args.events, table.provenance.read_with, stated)
    if args.output:
        ports.check_output(args.output, (".csv",), inputs=[args.events])
    with ports.open_board(args) as board:
        result = validate(board, table, events, args.block, answers=args.output)
    print(result)
    print(
        "Passed."
        if result.passed
        else "FAILED."
        if result.failed
        else "UNDECIDED: not every check could be made."
    )
    if events.incomplete:
        print(f"{events.incomplete:,} incomplete events were left out.", file=sys.stderr)
    return Exit.DONE if result.passed else Exit.CHECK_FAILED if result.failed else Exit.NOT_OK
