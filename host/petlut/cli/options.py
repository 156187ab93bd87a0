"""Options that several commands share. Importing this module loads no numerical library."""

import argparse
import re
from collections.abc import Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from petlut.formats.options import DEFAULTS, RAW_TYPES, Channel, InputOptions
from petlut.support.errors import InputError

if TYPE_CHECKING:
    from petlut.calibration.model.lattice import Lattice
    from petlut.contract.readout import Readout


def _pair(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*[xX*,\N{MULTIPLICATION SIGN}]\s*(\d+)\s*", text)
    if not match:
        raise argparse.ArgumentTypeError(f"give rows and columns, as in 8x8, not {text!r}")
    return int(match[1]), int(match[2])


def _shape(text: str) -> tuple[int, int]:
    return _pair(f"{text}x{text}" if text.isdecimal() else text)


def _items(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in re.split(r"[,;]", text))


def _columns(text: str) -> tuple[str, ...]:
    """4-7 stands for 4,5,6,7."""
    columns: list[str] = []
    for item in _items(text):
        span = re.fullmatch(r"(\d{1,3})-(\d{1,3})", item)
        columns += map(str, _channels(item)) if span else [item]
    return tuple(columns)


def _pedestals(text: str) -> tuple[float, ...]:
    try:
        return tuple(int(item) if item.isdecimal() else float(item) for item in _items(text))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"give one number, or one for each input, as in 40,38,41,40, not {text!r}"
        ) from None


def _channels(text: str) -> tuple[Channel, ...]:
    channels: list[Channel] = []
    for item in _items(text):
        if not (match := re.fullmatch(r"(?:(\d+):)?(\d{1,4})(?:-(\d{1,4}))?", item)):
            raise argparse.ArgumentTypeError(f"give channels, as in 4,5,6,7 or 0-15 or 1:0-3, not {text!r}")
        first, last = int(match[2]), int(match[3] or match[2])
        numbers = range(first, last + 1) if first <= last else range(first, last - 1, -1)
        channels += [(int(match[1]), number) if match[1] else number for number in numbers]
    return tuple(channels)


def _grid(text: str) -> "Lattice":
    from petlut.calibration.model.lattice import Lattice

    try:
        return Lattice.of(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _block_columns(text: str) -> tuple[str, ...]:
    return () if text.lower() == "none" else _items(text)


def _corners(text: str) -> str:
    return re.sub(r"[\s,;]", "", text).upper()


def add_grid(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--grid",
        type=_grid,
        required=required,
        metavar="ROWSxCOLS",
        help="the crystals; rows run along y. Two layers, offset by half a pitch, are written as 8x8+7x7",
    )


def add_readout(parser: argparse.ArgumentParser, note: str | None = None) -> None:
    group = parser.add_argument_group("readout", note)
    group.add_argument(
        "--readout",
        metavar="KIND",
        help="corners (the default); xy, for X+, X-, Y+, Y-; positions, for x, y, energy; or a file with the "
        "columns channel, x and y, for their centroid",
    )
    group.add_argument("--adc-bits", type=int, metavar="N", help="width of a charge (default 12)")
    group.add_argument(
        "--pedestals",
        type=_pedestals,
        metavar="P,P,P,P",
        help="the inputs' baselines, in the recording's unit (default: estimated from the events)",
    )
    group.add_argument(
        "--polarity",
        type=str.lower,
        choices=("positive", "negative"),
        help="the way that a charge goes from its baseline (default: as the events show)",
    )
    group.add_argument(
        "--corners", type=_corners, metavar="ABCD", help="the corner that each input sees (default ABCD)"
    )
    group.add_argument(
        "--form",
        type=str.lower,
        choices=("ratio", "difference"),
        help="x = (A+B)/S, the default, or x = ((A+B)-(C+D))/S",
    )


def add_inputs(parser: argparse.ArgumentParser, floods: bool = True) -> None:
    """Options for reading event files and, with `floods`, flood files."""
    group = parser.add_argument_group("input files")
    group.add_argument("--dataset", metavar="NAME", help="the array to read from a file that holds several")
    group.add_argument(
        "--columns", type=_columns, metavar="A,B,C,D", help="the inputs' columns, by name or counted from 0"
    )
    group.add_argument(
        "--channels",
        type=_channels,
        metavar="0,1,2,3",
        help="the CoMPASS channels of each block's inputs in turn, as in 4,5,6,7 or 0-15 or BOARD:0-3",
    )
    group.add_argument(
        "--block-column",
        type=_block_columns,
        metavar="NAME",
        help="the column that names each event's block (default: block), or none",
    )
    group.add_argument("--only-block", metavar="VALUE", help="read one block of a recording of many")
    group.add_argument(
        "--coincidence-ns",
        type=float,
        metavar="NS",
        help=f"the longest spread of one event's hits (default {DEFAULTS.coincidence_ns:g})",
    )
    if floods:
        group.add_argument("--raw-shape", type=_shape, metavar="YxX", help="bins of a headerless flood")
        group.add_argument(
            "--raw-type", type=str.lower, choices=RAW_TYPES, metavar="TYPE", help="%(choices)s"
        )
        group.add_argument("--raw-order", type=str.lower, choices=("little", "big"), help="its byte order")
        group.add_argument("--raw-offset", type=int, metavar="BYTES", help="the length of its prefix")


def _given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    values = {name: getattr(args, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def readout_changes(args: argparse.Namespace) -> dict[str, Any]:
    """The fields of a `Readout` that the options give, for `Readout.changed`."""
    from petlut.formats.sensors import read_readout

    changes = _given(args, ("adc_bits", "pedestals", "polarity", "corners", "form"))
    if name := getattr(args, "readout", None):
        named = read_readout(name)
        changes |= {"kind": named.kind, "sensors": named.sensors}
    if any(isinstance(pedestal, float) for pedestal in changes.get("pedestals", ())):
        changes["baselines"] = changes.pop("pedestals")
    return changes


def readout(args: argparse.Namespace, base: "Readout | None" = None) -> "Readout":
    """`base`, such as a table's own readout, with whatever the options change."""
    from petlut.contract.readout import Readout

    return (base or Readout()).changed(**readout_changes(args))


def input_options(args: argparse.Namespace) -> InputOptions:
    from petlut.formats.sensors import read_readout

    options = InputOptions(**_given(args, (field.name for field in fields(InputOptions))))
    return options.for_readout(read_readout(name)) if (name := getattr(args, "readout", None)) else options
