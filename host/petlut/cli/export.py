"""Write a table as a ROM image, an array or per-crystal data.

The output's suffix chooses the format: .npy (the table), .bin, .mem ($readmemh), .hex (Intel HEX), .coe,
.mif, .h (ROMs, with any gains in a second file), or .csv and .tsv (one row for each crystal).
"""

import argparse
import logging
from pathlib import Path

from petlut.support.errors import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", type=Path, metavar="TABLE", help="a .plut file")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")
    parser.add_argument("--bits", type=int, metavar="N", help="2^N bins a side (default: the table's own)")


def run(args: argparse.Namespace) -> int:
    from petlut.calibration.export import export_table
    from petlut.calibration.model.table_file import load_table

    calibration = load_table(args.table)
    for path in export_table(calibration, args.output, args.bits):
        print(path)
    if calibration.status != "ok":
        logging.getLogger(__name__).warning("This table is under review. %s", calibration.reason)
    return Exit.DONE
