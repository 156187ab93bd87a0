"""What an image is made of: a list of named regions of 16-bit words.

The CRC, the size of a flash slot, the host's model and the gateware's address decoding all follow from
`Layout.regions`.
"""

import struct
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from petlut.contract import energy, rom
from petlut.contract.boundaries import Grid
from petlut.contract.readout import CORNERS, KINDS, Kind, Readout
from petlut.support.errors import InputError

WORD_BITS = 16
ANSWER_FIELDS = ("x", "y", "crystal", "energy", "invalid", "identified", "in_window")
_FEWEST_GAINS = 8
_KIND_CODES: tuple[Kind, ...] = ("corners", "xy", "centroid")  # stored in flash: add only at the end
_VARIANT = struct.Struct("<HHBB")


class Circuit(NamedTuple):
    """The part of a readout that is built into the gateware; pedestals and corner order are in the image.

    A centroid's `sensors` are its weights, so any file that gives the same arithmetic gives the same circuit.
    """

    kind: Kind = "corners"
    sensors: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, readout: Readout) -> Self:
        if readout.kind not in _KIND_CODES:
            raise InputError(
                f"A board takes charges, and this readout takes {', '.join(readout.names)}. "
                "Use `petlut apply`, or `petlut export` for firmware of your own."
            )
        weights = zip(readout.sums.x_part.weights, readout.sums.y_part.weights, strict=True)
        return cls(readout.kind, tuple(weights) if readout.sensors else ())

    def __str__(self) -> str:
        return f"the centroid of {len(self.sensors)} channels" if self.sensors else f"the {self.kind} readout"


class Region(NamedTuple):
    """`words` words from the address `start`. A board keeps only the low `bits` of each."""

    name: str
    start: int
    words: int
    bits: int

    @property
    def end(self) -> int:
        return self.start + self.words


@dataclass(frozen=True)
class Layout:
    """What a board was built with. With a `max_grid`, its tables are boundaries; otherwise an id a bin."""

    adc_bits: int
    coord_bits: int
    crystal_bits: int
    max_grid: Grid | None = None
    circuit: Circuit = Circuit()  # noqa: RUF009 (it is a tuple)

    @cached_property
    def readout(self) -> Readout:
        """With no pedestals, and the inputs in their own order."""
        return Readout(self.adc_bits, (0,), kind=self.circuit.kind, sensors=self.circuit.sensors)

    @cached_property
    def regions(self) -> dict[str, Region]:
        """In the order of their addresses. Those of one word are the settings."""
        if self.max_grid:
            rows, columns = self.max_grid
            table = {
                "column_starts": ((columns - 1) * self.side, self.coord_bits + 1),
                "row_starts": ((rows - 1) * self.side, self.coord_bits + 1),
            }
        else:
            table = {"ids": (self.bins, self.crystal_bits)}
        sizes = {
            **table,
            "gains": (max(1 << self.crystal_bits, _FEWEST_GAINS), energy.GAIN_BITS),
            **dict.fromkeys(self.pedestals, (1, self.adc_bits)),
            **({"corners": (1, 2 * len(CORNERS))} if self.has_corners else {}),
            "window_low": (1, energy.ENERGY_BITS),
            "window_high": (1, energy.ENERGY_BITS),
            "bend": (1, energy.BEND_BITS),
            **({"columns": (1, self.max_grid[1].bit_length())} if self.max_grid else {}),
        }
        regions, start = {}, 0
        for name, (words, bits) in sizes.items():
            regions[name] = Region(name, start, words, bits)
            start += words
        return regions

    @property
    def settings(self) -> list[Region]:
        return [region for region in self.regions.values() if region.words == 1]

    @property
    def pedestals(self) -> list[str]:
        """The names of their regions, in the order of the inputs."""
        return [f"pedestal_{k}" for k in range(self.readout.channels)]

    @property
    def has_corners(self) -> bool:
        """Whether the inputs may be cabled in any order."""
        return len(KINDS[self.circuit.kind].names) == len(CORNERS)

    @property
    def side(self) -> int:
        return 1 << self.coord_bits

    @property
    def bins(self) -> int:
        return self.side**2

    @property
    def size(self) -> int:
        return sum(region.words for region in self.regions.values())

    @property
    def event_fields(self) -> dict[str, int]:
        """The widths of an event's inputs, from the lowest bit up."""
        names = CORNERS.lower() if self.has_corners else [f"ch{k}" for k in range(self.readout.channels)]
        return dict.fromkeys(names, self.adc_bits)

    @property
    def answer_fields(self) -> dict[str, int]:
        """The widths of an answer's fields, from the lowest bit up."""
        widths = (self.coord_bits, self.coord_bits, self.crystal_bits, energy.ENERGY_BITS, 1, 1, 1)
        return dict(zip(ANSWER_FIELDS, widths, strict=True))

    @property
    def event_bytes(self) -> int:
        return rom.whole_bytes(sum(self.event_fields.values()))

    @property
    def answer_bytes(self) -> int:
        return rom.whole_bytes(sum(self.answer_fields.values()))

    @property
    def variant(self) -> bytes:
        """The grid and the circuit, in whole 32-bit words; nothing for plain tables of four corners."""
        if (self.max_grid, self.circuit) == (None, Circuit()):
            return b""
        kind, sensors = self.circuit
        code = _VARIANT.pack(*self.max_grid or (0, 0), _KIND_CODES.index(kind), len(sensors))
        code += bytes(weight for sensor in sensors for weight in sensor)
        return code + bytes(-len(code) % 4)

    @property
    def fingerprint(self) -> int:
        """32 bits that tell this layout from others."""
        return zlib.crc32(bytes([self.adc_bits, self.coord_bits, self.crystal_bits]) + self.variant)


def parse_variant(code: bytes) -> tuple[Grid | None, Circuit]:
    """The inverse of `Layout.variant`."""
    if not code:
        return None, Circuit()
    rows, columns, kind, channels = _VARIANT.unpack_from(code)
    sensors = tuple(struct.iter_unpack("BB", code[_VARIANT.size :][: 2 * channels]))
    return (rows, columns) if rows else None, Circuit(_KIND_CODES[kind], sensors)
