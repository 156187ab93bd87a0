"""Write a table as a ROM image or an array, or list the crystals of a block or a scanner.

The output's suffix chooses the format: .bin, .mem ($readmemh), .hex (Intel HEX), .coe, .mif or .h for a ROM;
.npy, .raw, .txt, .tif or .mat for an array; .csv or .tsv for a row for each crystal. The readout, the
energy window and the gains are written beside every ROM and array.
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

from petlut.cli import table_files
from petlut.support.errors import Exit, InputError

log = logging.getLogger(__name__)

_NAMED = 5  # blocks


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("table", type=Path, metavar="TABLE", help="a .plut file, or a folder of them")
    add("-o", "--output", type=Path, required=True, metavar="FILE")
    add("--bits", type=int, metavar="N", help="2^N bins a side (default: the table's own)")
    add("--force", action="store_true", help="write a table although it is under review")
    add(
        "--core",
        type=Path,
        metavar="HEADER",
        help="write what a driver loads into the AXI4-Lite core of HEADER",
    )
    layout = table_files.add_layout(parser, "With none of these, an imported table is written as it came.")
    layout.add_argument(
        "--type", dest="dtype", metavar="TYPE", help="of an array's values: uint8, int32, '>u2'"
    )


def run(args: argparse.Namespace) -> int:
    if args.core and (args.table.is_dir() or args.bits is not None or table_files.layout(args)):
        raise InputError("A core takes one table, in its own resolution and layout. Leave the others out.")
    if args.table.is_dir():
        return _scanner(args)
    from petlut.calibration.export import export_table
    from petlut.calibration.model.table_file import load_table

    table = load_table(args.table)
    if args.core:
        from petlut.calibration.exchange.driver import export_for_core
        from petlut.formats.luts import refuse_to_replace_data

        refuse_to_replace_data(args.output, table.provenance.source, only_counts=True)
        print(export_for_core(table, args.output, args.core, force=args.force))
    else:
        layout = table_files.layout(args)
        if table.imported and set(table_files.layout_options(args)) == {"dtype"}:  # which moves no bin
            layout = replace(table.imported.layout, dtype=args.dtype)
        print(*export_table(table, args.output, args.bits, layout=layout, force=args.force), sep="\n")
    if table.status != "ok":
        log.warning("This table is under review. %s", table.reason)
    return Exit.DONE


def _scanner(args: argparse.Namespace) -> int:
    from petlut.calibration.exchange.listing import export_scanner

    if args.bits is not None or table_files.layout(args):
        raise InputError("A folder's list of crystals has no --bits and no layout. Leave those options out.")
    statuses = export_scanner(args.table, args.output)
    print(args.output)
    if doubted := [block for block, status in statuses.items() if status != "ok"]:
        named = ", ".join(doubted[:_NAMED]) + ", ..." * (len(doubted) > _NAMED)
        log.warning(
            "%d of %d blocks are not ok (%s): see the column `status`.", len(doubted), len(statuses), named
        )
    return Exit.NOT_OK if doubted and not args.force else Exit.DONE
