"""Say how two tables differ, and draw where.

It gives the share of bins and of counts that change crystal, and names any flip or renumbering that
explains the difference.
"""

import argparse
from pathlib import Path

from petlut.cli import ports
from petlut.support.errors import Exit, InputError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("first", type=Path, metavar="TABLE", help="a .plut file, whose flood supplies the counts")
    add("second", type=Path, metavar="OTHER", help="another")
    add("-o", "--output", type=Path, metavar="FILE.png", help="the picture (default: TABLE-vs-OTHER.png)")


def run(args: argparse.Namespace) -> int:
    from petlut.calibration.exchange.comparison import compare_tables
    from petlut.calibration.model.table_file import load_table
    from petlut.formats.luts import SHEETS, WRITERS

    if args.output:
        ports.check_output(args.output, (".png",))
    for path in (args.first, args.second):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give one table, such as {path / 'BLOCK.plut'}.")
        if path.suffix.lower() in (*WRITERS, *SHEETS, ".bin"):
            raise InputError(f"{path} is no .plut file. Make one of it with `petlut import`.")
    comparison = compare_tables(load_table(args.first), load_table(args.second))
    print(comparison)
    if args.output or comparison.bins:
        from petlut.report.comparison import save_comparison

        path = args.output or Path(f"{args.first.stem}-vs-{args.second.stem}.png")
        save_comparison(comparison, path)
        print(f"Where they differ: {path}")
    return Exit.DONE
