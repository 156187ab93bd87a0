"""Place the seeds for segment in a browser, and try them out.

The page proposes seeds from the voxels' curves. Paint, name and remove classes there, segment, and save.
It is served to this computer only, until Ctrl-C. The model, its input and the FWHM can be chosen there too.
"""

import argparse
from pathlib import Path

from petlut.cli.kinetic_options import add_kinetic_options, kinetic_options
from petlut.cli.serving import add_serving_options, serve


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pet", type=Path, metavar="PET", help="a 4D NIfTI image, with its BIDS sidecar beside it")
    add(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="SEEDS",
        help="the label image to write, such as seeds.nii.gz; if it exists, the page goes on from it",
    )
    add("--seeds", type=Path, help="start from this label image or table of points, which is left as it is")
    add(
        "--results",
        type=Path,
        metavar="DIR",
        help="where the page saves a segmentation (default: beside SEEDS, such as seeds-results)",
    )
    add_serving_options(parser)
    add_kinetic_options(parser, model_required=False)


def run(args: argparse.Namespace) -> int:
    from petlut.report.seed_server import SeedServer

    own = {name: getattr(args, name) for name in ("model", "blood", "reference", "fwhm", "mask")}
    settings = {**own, **kinetic_options(args)}
    server = SeedServer(
        args.pet, args.output, start=args.seeds, results=args.results, settings=settings, port=args.port
    )
    return serve(server, args, f"The page saves its seeds as {args.output}.")
