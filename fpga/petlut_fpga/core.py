"""The core as one Verilog file, for somebody else's design."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from typing import Any

from petlut.calibration.model.board_image import image_for
from petlut.calibration.result import Calibration
from petlut.contract.readout import COORD_BITS
from petlut.support.errors import InputError
from petlut.support.files import PathLike, write_atomically
from petlut_fpga.config import Config, named
from petlut_fpga.frontend import FrontEnd, RomCore, require_room
from petlut_fpga.tools import netlist

_ROM_OPTIONS = ("adc_bits", "coord_bits", "max_crystals", "blocks", "tag_bits")


def write_verilog(
    path: PathLike,
    tables: Sequence[Calibration] = (),
    config: Config | None = None,
    *,
    module: str = "petlut",
    force: bool = False,
    **changes: Any,
) -> str:
    """Write the core to `path`, and return the description that heads the file.

    With `tables` and no `config`, it is the event path alone, sized for them, with them as ROM. Otherwise it
    is the whole front end, whose first blocks start with `tables`. `changes` replace fields of the
    configuration. A table under review is refused, unless `force`.
    """
    if not re.fullmatch(r"[A-Za-z_]\w*", module, re.ASCII):
        raise InputError(f"{module!r} cannot name a Verilog module. Use letters, digits and underscores.")
    as_rom = bool(tables) and config is None
    if as_rom and (unused := [name for name in changes if name not in _ROM_OPTIONS]):
        raise InputError(
            f"A core with its tables as ROM has no UART or flash, so {unused[0]} means nothing to it. "
            "Add --config core for the whole front end."
        )
    config = replace(config or named("core"), **(_sizes(tables) if as_rom else {}) | changes)
    images = [image_for(table, config.description, force=force) for table in tables]
    require_room(config, images)
    core = RomCore(config, images) if as_rom else FrontEnd(config, images)

    kind = "event path with tables as ROM" if as_rom else "front end"
    lines = [
        f"Module {module}: the {kind} of petlut {metadata.version('petlut')}; see its docs/gateware.md.",
        f"{config.adc_bits} ADC bits, {config.coord_bits} coordinate bits, {config.max_crystals} crystals, "
        f"{config.blocks} block(s), {config.tag_bits} tag bits.",
        f"One event a clock, with a latency of {core.latency} clocks.",
        *(
            []
            if as_rom
            else [f"The UART runs at {config.baud} baud if clk is {config.clock_hz / 1e6:g} MHz."]
        ),
        *(f"Block {block} has the table with CRC {image.crc:08x}." for block, image in enumerate(images)),
    ]
    write_atomically(path, "".join(f"// {line}\n" for line in lines) + netlist.verilog(core, module))
    return "\n".join(lines)


def _sizes(tables: Sequence[Calibration]) -> dict[str, Any]:
    side = max(max(table.table.shape) for table in tables)
    return {
        "adc_bits": max(table.readout.adc_bits for table in tables),
        "coord_bits": min(max((side - 1).bit_length(), COORD_BITS[0]), COORD_BITS[-1]),
        "max_crystals": max(len(table.centres) for table in tables),
        "blocks": len(tables),
    }
