"""Fit a kinetic model to regional curves, to the labelled regions of a dynamic image, or to a whole folder.

Writes the parameter table, and beside it a JSON file of what reproduces it and an HTML report of each fit.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from petlut.cli.kinetic_options import add_kinetic_options, kinetic_options
from petlut.support.errors import Exit, InputError
from petlut.support.files import replacing_together

# The ends of the names by which a folder's inputs are found.
_INPUT_SUFFIXES = ("_tacs", "_blood", "_pet", "_dseg", "_morph")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        type=Path,
        metavar="TACS|PET|DIR",
        help="a table of curves, a 4D NIfTI image, or a BIDS or PETPrep folder of them",
    )
    add("-o", "--output", type=Path, required=True, metavar="FILE.tsv", help="the parameter table")
    add("--labels", type=Path, metavar="DSEG", help="the image's regions, from an MRI or an atlas")
    add("--tacs", type=Path, metavar="FILE.tsv", help="also write the regions' curves")
    add("--maps", type=Path, metavar="DIR", help="also write voxel-wise maps of a linear model")
    add_kinetic_options(parser)


def _check_outputs(args: argparse.Namespace, inputs: Iterable[str]) -> None:
    """Each table has a JSON sidecar, so an output may share no input's name, whatever its extension."""
    from petlut.dpet.study.bids import beside

    taken = {beside(file, ".json").resolve(): file for file in inputs}
    for output in filter(None, (args.output, args.tacs)):
        if (sidecar := beside(output, ".json").resolve()) in taken:
            raise InputError(
                f"{output} would overwrite {taken[sidecar]} or its sidecar. Choose another name."
            )
        taken[sidecar] = output


def _fit_folder(args: argparse.Namespace, report: Path) -> int:
    from petlut.dpet.cohort import fit_folder
    from petlut.report.fit import write_folder_report

    if args.tacs or args.maps:
        raise InputError(f"--tacs and --maps are for one scan, and {args.source} is a folder.")
    if args.output.stem.endswith(_INPUT_SUFFIXES):
        raise InputError(
            f"{args.output} is named like a scan's own files, and could overwrite one. Choose another name."
        )
    result = fit_folder(args.source, **_inputs(args), **kinetic_options(args))
    _check_outputs(
        args, [*result.record.inputs, *(file for each in result.tables for file in each.record.inputs)]
    )
    with replacing_together():
        result.save(args.output)
        write_folder_report(result, report)
    print(result.summary())
    return Exit.DONE if len(result.tables) == len(result.scans) else Exit.NOT_OK


def _fit_scan(args: argparse.Namespace, report: Path) -> int:
    from petlut.dpet.regions import fit
    from petlut.dpet.study.tacs import write_tacs
    from petlut.report.fit import write_report

    result = fit(args.source, maps=args.maps is not None, **_inputs(args), **kinetic_options(args))
    record = result.parameters.record
    _check_outputs(args, record.inputs)
    with replacing_together():
        result.parameters.save(args.output)
        write_report(result, report)
        if args.tacs:
            write_tacs(args.tacs, result.tacs, record.fields())
        if result.maps:
            result.maps.save(args.maps)
    print(result.parameters.summary())
    return Exit.DONE


def _inputs(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("model", "blood", "reference", "labels", "fwhm", "mask")}


def run(args: argparse.Namespace) -> int:
    from petlut.dpet.parameters import check_table_name

    for output in filter(None, (args.output, args.tacs)):
        check_table_name(output)
    report = args.output.with_suffix(".html")
    status = (_fit_folder if args.source.is_dir() else _fit_scan)(args, report)
    print(f"Wrote {args.output}; see {report}.")
    return status
