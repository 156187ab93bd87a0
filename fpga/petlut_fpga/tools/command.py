"""Write the gateware as Verilog, or build a board's bitstream."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from petlut.support.errors import Exit, InputError

if TYPE_CHECKING:
    from petlut.calibration.result import Calibration

_SIZES = {
    "adc_bits": "width of a charge",
    "coord_bits": "width of x and of y",
    "max_crystals": "most crystals in a block",
    "blocks": "blocks that share the pipeline",
    "tag_bits": "width of the tag that passes through",
    "baud": "the UART's rate",
    "record_events": "raw events that the recorder holds; 0 leaves it out",
}


def megahertz(text: str) -> int:
    try:
        return round(float(text) * 1e6)
    except OverflowError:
        raise ValueError(text) from None


def address(text: str) -> int:
    return int(text, 0)


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    verilog = actions.add_parser(
        "verilog",
        help="write the core for your own design",
        description="Write the core as Verilog. With --table and neither --config nor --control, it is the "
        "event path alone, with the table as ROM; otherwise the whole front end.",
    )
    add = verilog.add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the Verilog file")
    add("--config", metavar="NAME", help="core (the default), virtual, tiny, or the name of a board")
    add("--module", default="petlut", metavar="NAME", help="the module's name (default: petlut)")
    add("--clock-mhz", dest="clock_hz", type=megahertz, metavar="MHZ", help="your clock, for the UART's rate")
    add("--mem", action="store_true", help="put the tables into .mem files beside the Verilog")

    build = actions.add_parser(
        "build",
        help="build a board's bitstream",
        description="Synthesise, place and route. Fails if the design does not fit or misses its clock.",
    )
    add = build.add_argument
    add("--board", required=True, metavar="NAME", help="a configuration that has a board, such as ulx3s-85f")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="for the bitstream and timing.json")
    add(
        "--clock-mhz", dest="clock_hz", type=megahertz, metavar="MHZ", help="another clock that the board has"
    )
    add("--seed", type=int, action="append", metavar="N", help="the placer's seed; repeat it to try several")

    for action in (verilog, build):
        add = action.add_argument
        add("--table", type=Path, action="append", default=[], help="a .plut file; repeat it for more blocks")
        add("--force", action="store_true", help="use a table although it is under review")
        add("--no-flood", dest="flood", action="store_false", default=None, help="leave the flood out")
        add(
            "--max-grid",
            metavar="RxC",
            help="keep tables of up to this grid as boundaries, in far less memory",
        )
        add(
            "--readout",
            metavar="KIND",
            help="corners, xy, or a file of sensors (default: the table's, or corners)",
        )
        add(
            "--control",
            choices=("uart", "axi-lite"),
            help="the port through which tables are loaded (default: uart)",
        )
        add(
            "--flash-base",
            type=address,
            metavar="ADDRESS",
            help="keep tables in SPI flash, from here upwards",
        )
        for field, meaning in _SIZES.items():
            add(f"--{field.replace('_', '-')}", type=int, metavar="N", help=meaning)


def run(args: argparse.Namespace) -> int:
    fields = (*_SIZES, "clock_hz", "flash_base", "flood", "control")
    changes = {field: value for field in fields if (value := getattr(args, field, None)) is not None}
    if args.max_grid is not None:
        if args.max_crystals is not None:
            raise InputError("--max-grid decides the most crystals in a block. Leave --max-crystals out.")
        changes["max_grid"] = args.max_grid
    if args.readout is not None:
        from petlut.formats.sensors import read_readout

        changes["readout"] = read_readout(args.readout)
    if args.action == "verilog":
        if args.output.suffix.lower() not in (".v", ".sv"):
            raise InputError(f"The core is Verilog, so its file's name ends in .v, unlike {args.output}.")
        from petlut_fpga.config import named
        from petlut_fpga.core import write_verilog

        config = named(args.config) if args.config else None
        options = {"module": args.module, "force": args.force, "mem": args.mem}
        print(write_verilog(args.output, _tables(args), config, **options, **changes))
    else:
        from petlut_fpga.build import SEEDS, build_bitstream

        seeds = args.seed or SEEDS
        timing = build_bitstream(
            args.board, args.output, _tables(args), seeds=seeds, force=args.force, **changes
        )
        print(f"Wrote {args.output / timing.bitstream}.")
        print(f"Its clock is {timing.clock_mhz:g} MHz, and its logic reaches {timing.fmax_mhz:g} MHz.")
        for name, cells in timing.resources.items():
            print(f"{name:>16} {cells['used']:6} of {cells['available']}")
    return Exit.DONE


def _tables(args: argparse.Namespace) -> "list[Calibration]":
    if not args.table:
        return []
    from petlut.calibration.model.table_file import load_table

    return [load_table(path) for path in args.table]
