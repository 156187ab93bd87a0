"""Make a petlut table of a lab's own crystal table.

The table may be raw, or in any format of a flood, and its cells are kept bin for bin. With --flood it is
judged against the block's data, and `drift`, `review` and --like can then work on it.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from petlut.cli import options, ports, table_files
from petlut.support.errors import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("lut", type=Path, metavar="LUT", help="the crystal id of each bin")
    options.add_grid(parser)
    add("--flood", type=Path, metavar="FILE", help="the block's flood, or its events, which also give gains")
    add("-o", "--output", type=Path, required=True, metavar="TABLE.plut")
    add = table_files.add_layout(parser, "--dataset and the --raw options also describe LUT.").add_argument
    add("--renumber", action="store_true", help="it counts crystals by columns, or from another corner")
    add("--fill", action="store_true", help="give the bins of no crystal to the nearest crystal")
    options.add_readout(parser)
    options.add_inputs(parser)


def run(args: argparse.Namespace) -> int:
    from petlut.calibration.importing import import_table
    from petlut.formats.events import Recording
    from petlut.formats.floods.acquired import readout_of
    from petlut.formats.inputs import open_input, read_flood

    ports.check_output(args.output, (".plut",))
    reading, readout, flood = options.input_options(args), options.readout(args), None
    if args.flood:
        own = replace(reading, dataset=None, raw_shape=None, raw_type=None, raw_order=None, raw_offset=None)
        found = open_input(args.flood, own)
        flood = (
            found
            if isinstance(found, Recording)
            else found[0].load()
            if len(found) == 1
            else read_flood(args.flood, own)
        )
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
