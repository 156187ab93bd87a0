"""Give recorded events their crystal, energy and window flag, as a board would.

The output has a row for each event, in order: the recording's other columns, then x, y, crystal, energy,
invalid, identified and in_window.
"""

import argparse
import os
import sys
from pathlib import Path

from petlut.cli import options
from petlut.support.errors import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tables", type=Path, metavar="TABLE", help="a .plut file, or a folder of them for many blocks")
    add("events", type=Path, metavar="EVENTS", help="a recording")
    add("-o", "--output", required=True, type=Path, metavar="FILE", help=".csv, .tsv, .npy, .parquet or .h5")
    add("--bits", type=int, metavar="N", help="coordinate bits of the board to match (default: the table's)")
    add("--adc-bits", type=int, metavar="N", help="its ADC bits (default: the table's)")
    options.add_inputs(parser, floods=False)


def run(args: argparse.Namespace) -> int:
    # Arrow's own allocator keeps some 60 MB that it has freed, and is no faster here.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    from petlut.calibration.exchange.apply import apply_to_file

    widths = {"bits": args.bits, "adc_bits": args.adc_bits}
    done = apply_to_file(args.tables, args.events, args.output, options=options.input_options(args), **widths)
    print(
        f"{done.events:,} events: {done.identified:,} identified, {done.in_window:,} inside the energy "
        f"window, {done.invalid:,} invalid. Wrote {args.output}."
    )
    for warning in done.warnings():
        print(warning, file=sys.stderr)
    if not done.identified:
        print("No event was identified. Check that the table is for this recording.", file=sys.stderr)
    return Exit.DONE if done.ok else Exit.NOT_OK
