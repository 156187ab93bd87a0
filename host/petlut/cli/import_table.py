"""Make a petlut table of a lab's own crystal table.

The table may be raw, or in any format of a flood, and its cells are kept bin for bin. With --flood it is
judged against the block's data, and `drift`, `review` and --like can then work on it.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from petlut.cli import options, ports, table_files
from petlut.formats.options import InputOptions
from petlut.support.errors import Exit, InputError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from petlut.formats.events import Recording


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("lut", type=Path, metavar="LUT", help="the crystal id of each bin")
    options.add_grid(parser)
    add("--flood", type=Path, metavar="FILE", help="the block's flood, or its events, which also give gains")
    add("-o", "--output", type=Path, required=True, metavar="TABLE.plut")
    add = table_files.add_layout(parser, "These describe LUT alone, and not the flood.").add_argument
    add("--renumber", action="store_true", help="it counts crystals by columns, or from another corner")
    add("--fill", action="store_true", help="give the bins of no crystal to the nearest crystal")
    options.add_readout(parser)
    options.add_inputs(parser)


def _flood(path: Path, reading: InputOptions) -> "ArrayLike | Recording":
    """The options that could be the table's are used for the flood only if it needs them."""
    from petlut.formats.inputs import open_input

    plain = replace(reading, dataset=None, raw_shape=None, raw_type=None, raw_order=None, raw_offset=None)
    try:
        found = open_input(path, plain)
    except InputError:
        found = open_input(path, reading)
    if not isinstance(found, list):
        return found
    if len(found) > 1:
        raise InputError(f"{path} holds {len(found)} floods. Give a file with this block's alone.")
    return found[0].load()


def run(args: argparse.Namespace) -> int:
    from petlut.calibration.exchange.importing import import_table
    from petlut.formats.floods.acquired import readout_of

    ports.check_output(args.output, (".plut",))
    reading, readout, flood = options.input_options(args), options.readout(args), None
    if args.flood:
        flood = _flood(args.flood, reading)
        readout = readout_of(args.flood, readout)
    table = import_table(
        args.lut,
        args.grid,
        table_files.layout(args),
        flood=flood,
        readout=readout,
        renumber=args.renumber,
        fill=args.fill,
        options=reading,
    )
    if args.flood:
        table = replace(table, provenance=replace(table.provenance, source=args.flood.name))
    table_files.save(table, args.output)
    print(f"{args.output}: {table.status}. {table.reason}")
    return Exit.DONE if table.status == "ok" else Exit.NOT_OK
