"""Options that several commands share. Importing this module loads no numerical library."""

import argparse
import re
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from petlut.formats.options import DEFAULTS, RAW_TYPES, Channel, InputOptions

if TYPE_CHECKING:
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


def _pedestals(text: str) -> tuple[int, ...]:
    items = _items(text)
    if not all(item.isdecimal() for item in items):
        raise argparse.ArgumentTypeError(f"give one number, or one an input, as in 40,38,41,40, not {text!r}")
    return tuple(map(int, items))


def _channels(text: str) -> tuple[Channel, ...]:
    matches = [re.fullmatch(r"(?:(\d+):)?(\d+)", item) for item in _items(text)]
    if not all(matches):
        raise argparse.ArgumentTypeError(f"give channels, as in 4,5,6,7 or 1:0,1:1,1:2,1:3, not {text!r}")
    return tuple((int(m[1]), int(m[2])) if m[1] else int(m[2]) for m in matches if m)


def _corners(text: str) -> str:
    return re.sub(r"[\s,;]", "", text).upper()


def add_grid(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--grid", type=_pair, required=required, metavar="ROWSxCOLS", help="the crystals; rows run along y"
    )


def add_readout(parser: argparse.ArgumentParser, note: str | None = None) -> None:
    group = parser.add_argument_group("readout", note)
    group.add_argument("--adc-bits", type=int, metavar="N", help="width of a charge (default 12)")
    group.add_argument(
        "--pedestals", type=_pedestals, metavar="P,P,P,P", help="baselines of the four inputs (default 0)"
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
        "--columns", type=_items, metavar="A,B,C,D", help="the event columns or arrays of the four inputs"
    )
    group.add_argument(
        "--channels",
        type=_channels,
        metavar="0,1,2,3",
        help="the CoMPASS channels of the four inputs, each CHANNEL or BOARD:CHANNEL",
    )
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


def _given(args: argparse.Namespace, record: Any) -> dict[str, Any]:
    values = {field.name: getattr(args, field.name, None) for field in fields(record)}
    return {name: value for name, value in values.items() if value is not None}


def readout_changes(args: argparse.Namespace) -> dict[str, Any]:
    """The fields of a `Readout` that the options give."""
    from petlut.contract.readout import Readout

    return _given(args, Readout)


def readout(args: argparse.Namespace, base: "Readout | None" = None) -> "Readout":
    """`base`, such as a table's own readout, with whatever the options change."""
    from petlut.contract.readout import Readout

    return (base or Readout()).changed(**readout_changes(args))


def input_options(args: argparse.Namespace) -> InputOptions:
    return InputOptions(**_given(args, InputOptions))
