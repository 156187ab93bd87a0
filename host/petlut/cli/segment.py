"""Segment a dynamic PET image from seeds, and fit each region's kinetics.

Writes the labels, their uncertainty, what they leave unexplained, the head's motion, each region's curve, the
parameter table and a report.
"""

import argparse
from pathlib import Path

from petlut.cli.kinetic_options import add_kinetic_options, kinetic_options
from petlut.dpet.segmentation.methods import DEFAULT, METHODS
from petlut.support.errors import Exit, InputError
from petlut.support.files import replacing_together


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pet", type=Path, metavar="PET", help="a 4D NIfTI or MGH image, with its BIDS sidecar beside it")
    add(
        "--seeds",
        required=True,
        type=Path,
        help="a label image (0 is unlabelled), a table of named points, or 3D Slicer's .mrk.json or .fcsv; "
        "petlut seed makes them",
    )
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder for the results")
    add(
        "--method",
        choices=METHODS,
        type=str.lower,
        help="; ".join(f"{name}: {what}" for name, what in METHODS.items()) + f" (default: {DEFAULT})",
    )
    add(
        "--background",
        action="append",
        metavar="LABEL",
        help="a class that gets no fit; may be repeated (default: those with no activity above the noise)",
    )
    add_kinetic_options(parser)


def run(args: argparse.Namespace) -> int:
    from petlut.dpet.segmentation.run import segment
    from petlut.report.dpet import write_report

    if args.output.exists() and not args.output.is_dir():
        raise InputError(f"{args.output} is a file. Give a folder for the results.")
    result = segment(
        args.pet,
        args.seeds,
        model=args.model,
        blood=args.blood,
        reference=args.reference,
        fwhm=args.fwhm,
        method=args.method,
        background=args.background,
        mask=args.mask,
        **kinetic_options(args),
    )
    with replacing_together():
        result.save(args.output)
        write_report(result, args.output / "report.html")
    print(result.parameters.summary())
    print(f"Wrote the labels, curves and parameters to {args.output}; see {args.output / 'report.html'}.")
    return Exit.DONE
