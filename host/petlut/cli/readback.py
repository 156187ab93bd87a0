"""Say what a board is and holds, and save the table that one of its blocks is using."""

import argparse
from pathlib import Path

from petlut.cli import ports, table_files
from petlut.support.errors import Exit
from petlut.support.files import replacing_together

_HOLDINGS = {
    "NOTHING": "no table",
    "READOUT": "no table",
    "VOLATILE": "a table that is not in flash memory",
    "STORED": "a stored table",
}


def configure(parser: argparse.ArgumentParser) -> None:
    what = "a .plut table that can be flashed again, or a .npy of the crystal ids, [y, x]"
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help=what)
    parser.add_argument("--grid", metavar="ROWSxCOLS", help="of a .plut table (default: as its cells lie)")
    ports.add_port(parser)


def run(args: argparse.Namespace) -> int:
    from petlut.board.flashing import readback
    from petlut.formats.luts import refuse_to_replace_data, write_lut

    if args.output:
        ports.check_output(args.output, (".plut", ".npy"))
    if args.output and args.output.suffix.lower() == ".npy":
        refuse_to_replace_data(args.output)
    with ports.open_board(args) as board:
        board.check_block(args.block)
        built = board.description
        print(
            f"Board {board.info.identity} ({built.name}): {built.adc_bits} ADC bits, "
            f"{built.coord_bits} coordinate bits, up to {built.max_crystals} crystals a block."
        )
        for block, state in enumerate(board.info.blocks):
            counts = board.counters(block)
            crc = f", CRC {state.crc:08x}" if state.has_table else ""
            print(
                f"Block {block}: {_HOLDINGS[state.holding.name]}{crc}. "
                f"Events: {counts.accepted:,} accepted, {counts.outside_window:,} outside the window, "
                f"{counts.unidentified:,} unidentified, {counts.invalid:,} invalid."
            )
        if not args.output:
            return Exit.DONE
        image = readback(board, args.block)
    if args.output.suffix.lower() == ".npy":
        with replacing_together(keep=True):
            write_lut(args.output, image.table)
        print(f"Table of block {args.block}: {args.output}")
    else:
        from petlut.calibration.exchange.importing import table_of_image

        table_files.save(table := table_of_image(image, args.grid), args.output)
        print(f"Table of block {args.block}, {table.lattice} crystals: {args.output}")
    return Exit.DONE
