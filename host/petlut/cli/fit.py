"""Fit a kinetic model to regional curves, or to the labelled regions of a dynamic image."""

import argparse
from pathlib import Path

from petlut.cli.kinetic_options import add_kinetic_options, kinetic_options
from petlut.support.errors import Exit, InputError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="TACS|PET", help="a table of curves, or a 4D NIfTI image")
    add("-o", "--output", type=Path, required=True, metavar="FILE.tsv", help="the parameter table")
    add("--labels", type=Path, metavar="DSEG", help="the image's regions, from an MRI or an atlas")
    add("--tacs", type=Path, metavar="FILE.tsv", help="also write the regions' curves")
    add("--maps", type=Path, metavar="DIR", help="also write voxel-wise maps of a linear model")
    add_kinetic_options(parser)


def _check_outputs(args: argparse.Namespace) -> None:
    """Each table has a JSON sidecar, so an output may share no input's name, whatever its extension."""
    from petlut.dpet.parameters import check_table_name
    from petlut.dpet.study.bids import beside, pet_sidecars
    from petlut.dpet.study.blood_tables import other_recordings

    blood = [file for given in args.blood or [] for file in (given, *other_recordings(given))]
    inputs = [args.source, args.labels, args.sidecar, args.frames, *blood, *pet_sidecars(args.source)]
    taken = {beside(file, ".json").resolve(): file for file in inputs if file}
    for output in filter(None, (args.output, args.tacs)):
        check_table_name(output)
        if (sidecar := beside(output, ".json").resolve()) in taken:
            raise InputError(
                f"{output} would overwrite {taken[sidecar]} or its sidecar. Choose another name."
            )
        taken[sidecar] = output


def run(args: argparse.Namespace) -> int:
    from petlut.dpet.regions import fit
    from petlut.dpet.study.tacs import write_tacs

    _check_outputs(args)
    result = fit(
        args.source,
        model=args.model,
        blood=args.blood,
        reference=args.reference,
        labels=args.labels,
        fwhm=args.fwhm,
        mask=args.mask,
        maps=args.maps is not None,
        **kinetic_options(args),
    )
    result.parameters.save(args.output)
    if args.tacs:
        write_tacs(args.tacs, result.tacs, result.parameters.record.fields())
    if result.maps:
        result.maps.save(args.maps)
    print(result.parameters.summary())
    return Exit.DONE
