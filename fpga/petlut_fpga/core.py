"""The core as Verilog, for somebody else's design."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import quote

from petlut.calibration.exchange.driver import c_header, is_core_header
from petlut.calibration.model.board_image import images_for
from petlut.calibration.result import Calibration
from petlut.contract.image import BlockImage
from petlut.contract.readout import COORD_BITS
from petlut.support.errors import InputError
from petlut.support.files import PathLike, write_atomically
from petlut_fpga.config import Config, named
from petlut_fpga.frontend import FrontEnd, RomCore, require_room
from petlut_fpga.tools import verilog

_ROM_OPTIONS = ("adc_bits", "coord_bits", "max_crystals", "max_grid", "readout", "blocks", "tag_bits")


def write_verilog(
    path: PathLike,
    tables: Sequence[Calibration] = (),
    config: Config | None = None,
    *,
    module: str = "petlut",
    force: bool = False,
    mem: bool = False,
    **changes: Any,
) -> str:
    """Write the core to `path`, and return the description that heads the file.

    With `tables`, and neither `config` nor `control`, it is the event path alone, sized for them, with them
    as ROM. Otherwise it is the whole front end, whose first blocks start with `tables`. `changes` replace
    fields of the configuration. A table under review is refused, unless `force`. With `mem`, the tables go
    into .mem files beside `path`. An AXI4-Lite core gets a C header there.
    """
    target = Path(path)
    if not re.fullmatch(r"[A-Za-z_]\w*", module, re.ASCII):
        raise InputError(f"{module!r} cannot name a Verilog module. Use letters, digits and underscores.")
    if mem and not tables:
        raise InputError("There is no table to put into .mem files. Give one with --table.")
    as_rom = bool(tables) and config is None and "control" not in changes
    if as_rom and (unused := [name for name in changes if name not in _ROM_OPTIONS]):
        raise InputError(
            f"A core with its tables as ROM has no UART or flash, so {unused[0]} means nothing to it. "
            "Add --config core for the whole front end."
        )
    own: dict[str, Any] = {"readout": tables[0].readout} if tables else {}
    config = replace(config or named("core"), **own | (_sizes(tables) if as_rom else {}) | changes)
    images = images_for(tables, config.description, force=force)
    require_room(config, images)
    if as_rom:
        config = replace(config, saturation=any(image.bend for image in images))
    core = RomCore(config, images) if as_rom else FrontEnd(config, images)

    stem = _mem_stem(module, target)
    text, files = verilog.convert(core, module, stem if mem else None)
    lines = _heading(module, config, core, images)
    if files:
        lines.append(f"Its tables are in {len(files)} files, {stem}_*.mem; add them to your project.")
    if config.control == "axi-lite":
        header = target.with_suffix(".h")
        if header.exists() and not is_core_header(header):
            raise InputError(f"The core's C header would replace {header}. Give the core another name.")
        files[header.name] = c_header(config.description, module)
        lines.append("Its registers are in the C header beside it.")
    for name, contents in files.items():
        write_atomically(target.with_name(name), contents)
    write_atomically(target, "".join(f"// {line}\n" for line in lines) + text)
    return "\n".join(lines)


def _mem_stem(module: str, target: Path) -> str:
    """Cores must not read one another's tables. In one folder their files differ, and in one design their
    modules, so both are in the name."""
    return f"{module}_bank" if target.stem == module else f"{module}-{quote(target.stem)}_bank"


def _heading(
    module: str, config: Config, core: RomCore | FrontEnd, images: Sequence[BlockImage]
) -> list[str]:
    as_rom = isinstance(core, RomCore)
    kind = "event path with tables as ROM" if as_rom else "front end"
    crystals = "{}x{}".format(*config.max_grid) if config.max_grid else config.max_crystals
    lines = [
        f"Module {module}: the {kind} of petlut {metadata.version('petlut')}; see its docs/gateware.md.",
        f"{config.adc_bits} ADC bits, {config.coord_bits} coordinate bits, {crystals} crystals, "
        f"{config.blocks} block(s), {config.tag_bits} tag bits, {config.readout}.",
        f"One event {'at a time' if config.serial else 'a clock'}, with a latency of {core.latency} clocks.",
    ]
    if not as_rom and config.control == "uart":
        lines.append(f"The UART runs at {config.baud} baud if clk is {config.clock_hz / 1e6:g} MHz.")
    return lines + [
        f"Block {block} has the table with CRC {image.crc:08x}." for block, image in enumerate(images)
    ]


def _sizes(tables: Sequence[Calibration]) -> dict[str, Any]:
    side = max(max(table.table.shape) for table in tables)
    return {
        "adc_bits": max(table.readout.adc_bits for table in tables),
        "coord_bits": min(max((side - 1).bit_length(), COORD_BITS[0]), COORD_BITS[-1]),
        "max_crystals": max(len(table.centres) for table in tables),
        "blocks": len(tables),
    }
