"""The options that `fit` and `segment` share."""

import argparse
from pathlib import Path
from typing import cast

from petlut.dpet.models import MODELS, names_taking
from petlut.dpet.options import KineticOptions
from petlut.support.errors import InputError


def widths(text: str) -> list[float]:
    return [float(part) for part in text.lower().replace("x", ",").split(",")]


def _combination(text: str) -> tuple[str, str]:
    name, equals, parts = text.partition("=")
    return name.strip(), parts if equals else text


def add_kinetic_options(parser: argparse.ArgumentParser, *, model_required: bool = True) -> None:
    parser.add_argument(
        "--fwhm",
        type=widths,
        metavar="MM",
        help="the image's resolution: one width, or one for each axis as 6,6,7. Corrects for the blur",
    )

    model = parser.add_argument_group("kinetic model")
    add = model.add_argument
    described = (
        f"{name}: {each.title}, for {each.outcomes[0].name} from {each.input}"
        for name, each in MODELS.items()
    )
    add(
        "--model",
        required=model_required,
        type=str.lower,
        choices=MODELS,
        metavar="MODEL",
        help="; ".join(described),
    )
    source = model.add_mutually_exclusive_group()
    source.add_argument(
        "--blood",
        type=Path,
        action="append",
        metavar="TSV",
        help="a blood table; the scan's other BIDS recordings beside it are merged in, or repeat the option. "
        "To fit a folder, leave it out, or give the raw dataset's folder",
    )
    source.add_argument(
        "--reference",
        action="append",
        metavar="REGION",
        help="the reference region's name or label; repeat the option to combine several by volume",
    )
    add("--vb", type=float, metavar="VALUE", help="fix the blood volume fraction, such as 0.05")
    add(
        "--delay", type=float, metavar="SECONDS", help="fix how much later the tissue meets the blood's curve"
    )
    defaults = ", ".join(f"{each.tstar:g} for {name}" for name, each in MODELS.items() if each.linear)
    add(
        "--tstar",
        type=float,
        metavar="SECONDS",
        help=f"time after injection from which a linear model fits (default: {defaults})",
    )
    add(
        "--k2prime",
        type=float,
        metavar="PER_MIN",
        help=f"the reference region's k2, for {names_taking('k2prime')}",
    )
    add("--end", type=float, metavar="SECONDS", help="leave out the frames that end later after injection")
    add(
        "--combine",
        type=_combination,
        action="append",
        metavar="NAME=A+B",
        help="also fit these regions as one, weighted by volume; * stands for any text; may be repeated",
    )

    add = parser.add_argument_group(
        "input", "Most of these supply or override what sidecars say."
    ).add_argument
    add("--names", type=Path, metavar="TABLE", help="of the labels: index and name, or a colour table")
    add("--keep-motion", action="store_true", help="flag frames in which the head moved; do not realign them")
    add("--mask", type=Path, metavar="IMAGE", help="use only the voxels inside this image")
    add("--sidecar", type=Path, metavar="JSON", help="the scan's BIDS sidecar (default: found by name)")
    add("--frames", type=Path, metavar="TABLE", help="frame_start, frame_end and optionally weight")
    add("--time-unit", choices=("s", "min", "h"), help="of the frames' times")
    add("--volumes", type=Path, metavar="TABLE", help="each region's name and volume, or the word equal")
    add("--units", metavar="UNIT", help="of the tissue's activity, such as Bq/mL")
    add("--radionuclide", metavar="NAME", help="such as F18 or C11")
    add("--blood-units", metavar="UNIT", help="of the blood's activity, such as kBq/mL")
    add("--blood-time-unit", choices=("s", "min", "h"), help="of the blood's times")
    add(
        "--blood-decay-time",
        type=float,
        metavar="SECONDS",
        help="the time that the blood is decay-corrected to (default: 0, which is TimeZero)",
    )
    add(
        "--blood-as-given",
        action="store_true",
        help="merge no other recordings, mend no units, and accept a file that is named for another scan",
    )


def kinetic_options(args: argparse.Namespace) -> KineticOptions:
    options = {name: getattr(args, name) for name in sorted(KineticOptions.__optional_keys__)}
    if args.combine:
        options["combine"] = dict(args.combine)
        if len(options["combine"]) < len(args.combine):
            raise InputError("--combine gives one name to two regions. Name each differently.")
    return cast(KineticOptions, options)
