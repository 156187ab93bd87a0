"""Check the tables in use against new floods or events, and say which to recalibrate.

Give several inputs, oldest first, for a trend. The exit status is 3 unless every table was checked and kept.
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from petlut.cli import options
from petlut.support.errors import Exit

if TYPE_CHECKING:
    from petlut.calibration.tracking import Check

_MOST_LISTED = 20


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tables", type=Path, metavar="TABLE", help="a table, or a folder of them")
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="floods or events; a folder or stack per date")
    add(
        "-o",
        "--output",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help=".csv or .html; repeatable",
    )
    add("-j", "--jobs", type=int, metavar="N", help="processes to use (default: one per core)")
    add = parser.add_argument_group("what calls for a new table").add_argument
    add("--max-shift", type=float, metavar="BINS", help="default: 0.1 pitch or 0.7%% of the flood, if less")
    add("--max-rise", type=float, default=0.5, metavar="POINTS", help="in per cent of events (default 0.5)")
    add("--max-photopeak", type=float, default=4, metavar="PERCENT", help="of any crystal (default 4)")
    options.add_readout(parser, "For new events. What is not given is as each table records it.")
    options.add_inputs(parser)


def _figures(check: "Check") -> str:
    drift = check.drift
    if drift is None:
        return "no figures"
    parts = [f"shift {drift.shift:.2f} bins (largest {drift.largest_shift:.2f})"]
    if (change := drift.photopeak_change) is not None:
        parts.append(f"photopeaks {change:+z.1%} (largest {drift.largest_photopeak_change:+z.1%})")
    parts.append(f"error if kept {drift.error_if_kept:.2%} (a rise of {100 * drift.error_rise:z.2f} points)")
    return ", ".join(parts)


def run(args: argparse.Namespace) -> int:
    from petlut.calibration.drift import Limits
    from petlut.calibration.tracking import track_drift
    from petlut.report.drift import check_drift_path, save_drift

    for path in args.output:
        check_drift_path(path, args.inputs)
    limits = Limits(args.max_shift, args.max_rise / 100, args.max_photopeak / 100)
    histories = track_drift(
        args.tables,
        args.inputs,
        limits=limits,
        readout_changes=options.readout_changes(args),
        options=options.input_options(args),
        jobs=args.jobs,
    )
    for path in args.output:
        save_drift(histories, path)
    for history in histories[:_MOST_LISTED]:
        verdict = f"{history.block}: {history.verdict}."
        print(*filter(None, [verdict, history.reason, history.outlook]))
        for check in history.checks if len(histories) == 1 else [history.latest]:
            print(f"  {check.date}: {_figures(check)}")
        if history.trend is not None:
            print(f"  trend: {history.trend:+z.2f} bins a date")
    if len(histories) > _MOST_LISTED:
        print(f"... and {len(histories) - _MOST_LISTED} less urgent; -o FILE lists them all.")
    tally = Counter(history.verdict for history in histories)
    if len(histories) > 1:
        print(
            f"{len(histories)} blocks: " + ", ".join(f"{n} {verdict}" for verdict, n in tally.items()) + "."
        )
    return Exit.DONE if tally["keep"] == len(histories) else Exit.NOT_OK
