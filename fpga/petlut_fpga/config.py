"""What a front end is built with, and the configurations that have names."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

from petlut.contract import rom
from petlut.contract.boundaries import Grid, parse_grid
from petlut.contract.layout import Circuit, Layout
from petlut.contract.protocol import DEFAULT_BAUD, NAME_BYTES, Description, Feature
from petlut.contract.readout import ADC_BITS, COORD_BITS, Readout
from petlut.contract.slots import SECTOR, Slots
from petlut.support.errors import InputError

FLASH_BYTES = 1 << 24  # What three address bytes reach.

_RANGES = {
    "adc_bits": ADC_BITS,
    "coord_bits": COORD_BITS,
    "max_crystals": range(2, 2049),
    "blocks": range(1, 17),
    "tag_bits": range(1, 65),
    "clock_hz": range(1, 1_000_000_001),
    "baud": range(1, 1_000_000_001),
    "tile_bits": range(4, 33),
}
# The receiver samples a stop bit 9.5 bits after the start's edge; this leaves half its margin to the host.
_BAUD_TOLERANCE = 0.02
_FEWEST_BUFFERED_EVENTS = 8  # The host keeps three requests in the buffer, each with its header.

Control = Literal["uart", "axi-lite"]
CONTROLS: tuple[Control, ...] = ("uart", "axi-lite")


@dataclass(frozen=True)
class Config:
    """The defaults are the virtual board's, whose UART moves one bit a clock.

    `max_grid` may also be given as text, such as "16x16", and `readout` as a `petlut.Readout`.
    """

    name: str = "virtual"
    adc_bits: int = 12
    coord_bits: int = 8
    max_crystals: int = 512
    blocks: int = 4
    tag_bits: int = 16
    clock_hz: int = DEFAULT_BAUD
    baud: int = DEFAULT_BAUD
    flood: bool = True
    record_events: int = 1024  # The raw recorder's depth; 0 leaves it out.
    buffer_bytes: int = 8192  # Requests that may wait for their turn.
    flash_base: int | None = 0x10_0000  # The first slot's address; None leaves the flash store out.
    tile_bits: int = 32  # Large memories are split into separately registered tiles of 2^tile_bits words.
    max_grid: Grid | None = None  # Tables are kept as boundaries; it then decides `max_crystals`.
    readout: Circuit = Circuit()  # noqa: RUF009 (it is a tuple)
    saturation: bool = True  # Whether energies can be corrected for it.
    control: Control = "uart"
    relaxed: bool = False  # Fewer registers, with more logic between them, for a small chip on a slow clock.

    def __post_init__(self) -> None:
        if not re.fullmatch(rf"[\w.-]{{1,{NAME_BYTES}}}", self.name, re.ASCII):
            raise InputError(f"A configuration's name is up to {NAME_BYTES} letters, digits and dashes.")
        if self.control not in CONTROLS:
            raise InputError(f"The control port is {' or '.join(CONTROLS)}, not {self.control!r}.")
        if self.max_grid is not None:
            self._take_grid(*parse_grid(self.max_grid) if isinstance(self.max_grid, str) else self.max_grid)
        if isinstance(self.readout, Readout):
            object.__setattr__(self, "readout", Circuit.of(self.readout))
        for field, allowed in _RANGES.items():
            if (value := getattr(self, field)) not in allowed:
                raise InputError(f"{field} must be from {allowed[0]} to {allowed[-1]}, not {value}.")
        if self.layout.crystal_bits >= 2 * self.coord_bits:
            raise InputError(
                f"{self.max_crystals} crystals need more than {self.coord_bits} coordinate bits."
            )
        if self.buffer_bytes not in [1 << n for n in range(8, 16)]:
            raise InputError(
                f"buffer_bytes must be a power of two from 256 to 32768, not {self.buffer_bytes}."
            )
        if self.record_events not in [0, *(1 << n for n in range(2, 15))]:
            raise InputError(
                f"record_events must be 0 or a power of two from 4 to 16384, not {self.record_events}."
            )
        if self.buffer_bytes < _FEWEST_BUFFERED_EVENTS * self.layout.event_bytes:
            raise InputError(f"{self.buffer_bytes} buffer_bytes are too few for {self.readout}.")
        if self.control == "uart" and abs(self.divisor * self.baud / self.clock_hz - 1) > _BAUD_TOLERANCE:
            raise InputError(
                f"A clock of {self.clock_hz} Hz is over {_BAUD_TOLERANCE:.0%} off at {self.baud} baud. "
                "Choose a baud rate that divides the clock."
            )
        if self.flash_base is not None:
            room = FLASH_BYTES - 2 * self.blocks * self.slots.size
            if self.flash_base not in range(0, room + 1, SECTOR):
                raise InputError(
                    f"The slots of {self.blocks} blocks, {2 * self.slots.size} bytes each, must start on a "
                    f"{SECTOR}-byte sector and end within 16 MiB. Change flash_base, or use fewer blocks."
                )

    def _take_grid(self, rows: int, columns: int) -> None:
        if rows * columns not in (crystals := _RANGES["max_crystals"]) or min(rows, columns) < 1:
            raise InputError(f"max_grid must hold 2 to {crystals[-1]} crystals, not {rows}x{columns}.")
        object.__setattr__(self, "max_grid", (rows, columns))
        object.__setattr__(self, "max_crystals", rows * columns)

    @cached_property
    def layout(self) -> Layout:
        return self.description.layout

    @property
    def serial(self) -> bool:
        """Whether it takes one event at a time, as a relaxed design does to search its boundaries."""
        return self.relaxed and self.max_grid is not None

    @property
    def slots(self) -> Slots:
        return Slots(self.layout, self.flash_base or 0)

    @property
    def block_bits(self) -> int:
        return rom.id_bits(self.blocks)

    @property
    def divisor(self) -> int:
        """Clocks in one bit on the UART."""
        return round(self.clock_hz / self.baud)

    @property
    def features(self) -> Feature:
        present = {
            Feature.FLASH: self.flash_base is not None,
            Feature.FLOOD: self.flood,
            Feature.RECORD: self.record_events > 0 and self.control == "uart",
            Feature.SATURATION: self.saturation,
        }
        return Feature(sum(feature for feature, built in present.items() if built))

    @property
    def description(self) -> Description:
        widths = (self.adc_bits, self.coord_bits, self.max_crystals, self.blocks)
        depths = (self.buffer_bytes, self.record_events)
        return Description(self.name, *widths, self.features, *depths, self.max_grid, self.readout)

    def simulated(self) -> Self:
        """The same design on a clock as slow as its UART, so that no cycle is spent waiting for a bit."""
        return replace(self, clock_hz=self.baud)


CONFIGS = {
    config.name: config
    for config in (
        Config(),
        # A starting point for a vendor flow: one block, and no claim on a flash chip.
        Config("core", blocks=1, clock_hz=100_000_000, flash_base=None, tile_bits=14),
        # 0xA80000 is clear of the 2.3 MB bitstream on a 16 MiB part, and also where it lands, at 0x280000,
        # on the 4 and 8 MiB parts of some boards.
        Config("ulx3s-85f", max_crystals=64, clock_hz=125_000_000, flash_base=0xA8_0000, tile_bits=14),
        Config(
            "icebreaker",
            max_crystals=256,
            blocks=1,
            tag_bits=2,
            clock_hz=12_000_000,
            flood=False,
            record_events=0,
            buffer_bytes=2048,
            relaxed=True,
        ),
        # Small enough for an event-driven simulator, and for long fault campaigns.
        Config(
            "tiny", adc_bits=10, coord_bits=5, max_crystals=16, blocks=2, record_events=16, buffer_bytes=1024
        ),
    )
}


def named(name: str) -> Config:
    if name not in CONFIGS:
        raise InputError(f"There is no configuration {name!r}. Choose from {', '.join(CONFIGS)}.")
    return CONFIGS[name]
