"""Make a crystal table for each flood or recording, with a summary and a report.

A rerun into the same folder does only what has changed. It keeps the readout, the window, the source and the
corrections made in review, and a copy of every table that it replaces.
"""

import argparse
import re
import shlex
import sys
from collections import Counter
from pathlib import Path

from petlut.calibration.methods import DEFAULT_METHOD, METHODS
from petlut.cli import options
from petlut.support.errors import Exit

_MOST_LISTED = 20


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="floods, stacks, events, or folders of them")
    options.add_grid(parser, required=False)
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="folder for tables and report")
    add("--bits", type=int, metavar="N", help="2^N table bins a side (default: as the flood)")
    methods = "; ".join(f"{name}: {text}" for name, text in METHODS.items())
    add("--method", type=str.lower, choices=METHODS, default=DEFAULT_METHOD, metavar="NAME", help=methods)
    add(
        "--like", type=Path, metavar="TABLE", help="start from this table, or from a folder of tables by name"
    )
    add(
        "--pins", type=Path, metavar="CSV", help="known centres: crystal (or row, col), x, y, and maybe block"
    )
    add("--downsample", type=int, default=1, metavar="N", help="keep one count in N of a flood")
    add("--noise-floor", type=float, default=0.0, metavar="COUNTS", help="ignore a flood's bins below this")
    add("--photopeak-only", action="store_true", help="fit only the events inside the energy window")
    add(
        "--window",
        nargs=2,
        type=int,
        metavar=("LOW", "HIGH"),
        help="the energy window in keV, for tables made from events (default: 425 650)",
    )
    add(
        "--source",
        type=lambda text: re.sub(r"[\s_-]", "", text.lower()),
        metavar="NAME",
        help="ge68, na22, cs137 or lu176 (default: any positron emitter)",
    )
    add(
        "--fresh",
        action="store_true",
        help="redo every block, forgetting earlier settings and corrections",
    )
    add("-j", "--jobs", type=int, metavar="N", help="processes to use (default: one per core)")
    options.add_readout(parser)
    options.add_inputs(parser)


def run(args: argparse.Namespace) -> int:
    from petlut.calibration.scanner.folder import REPORT
    from petlut.calibration.scanner.summary import worst_first
    from petlut.report.scanner import calibrate_scanner

    rows = calibrate_scanner(
        args.inputs,
        args.grid,
        args.output,
        method=args.method,
        bits=args.bits,
        readout=options.readout_changes(args),
        downsample=args.downsample,
        noise_floor=args.noise_floor,
        options=options.input_options(args),
        photopeak_only=args.photopeak_only,
        window_kev=args.window and tuple(args.window),
        source=args.source,
        like=args.like,
        pins=args.pins,
        fresh=args.fresh,
        jobs=args.jobs,
    )
    listed = [row for row in worst_first(rows) if row.status != "ok" or len(rows) <= _MOST_LISTED]
    for row in listed[:_MOST_LISTED]:
        error = "" if row.estimated_error is None else f", estimated error {row.estimated_error:.2%}"
        grid = f" as {row.grid}" if row.grid and not args.grid else ""
        line = f"{row.block}: {row.status}{grid}{error}. {row.reason}".strip()
        print(line, file=sys.stdout if row.status == "ok" else sys.stderr)
    if len(listed) > _MOST_LISTED:
        print(f"... and {len(listed) - _MOST_LISTED} more that are not ok.", file=sys.stderr)
    tally = Counter(str(row.status) for row in rows)
    if len(rows) > 1:
        print(f"{len(rows)} blocks: {tally['ok']} ok, {tally['review']} to review, {tally['failed']} failed.")
    print(f"Report: {args.output / REPORT}")
    if tally["review"]:
        print(f"Mend or accept the blocks in doubt with: petlut review {shlex.quote(str(args.output))}")
    return Exit.DONE if tally["ok"] == len(rows) else Exit.NOT_OK
