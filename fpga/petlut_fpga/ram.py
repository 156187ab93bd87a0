"""A large memory that stays fast when it is spread over the whole chip."""

from collections.abc import Sequence
from math import ceil

from amaranth import Array, Module, Value
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from petlut_fpga.primitives import registered

# Marks a memory whose first contents do not matter, so that netlists can leave them out.
BLANK = "petlut_blank"
BAKED = "petlut_baked"  # Marks one whose first contents come from tables.
_MOST_PARTS = 6
_FAN_BITS = 2  # Below the top of the tree, each part has up to four of its own.
# The word widths of the usual 18-kbit block RAM, by its address bits.
_BLOCK_RAM_WIDTHS = {14: 1, 13: 2, 12: 4, 11: 9, 10: 18}


def thrifty_tile_bits(width: int, depth: int, most: int) -> int:
    """The largest tile, of up to `most` address bits, that takes the fewest block RAMs.

    Synthesis then has no cause to put a multiplexer between a block RAM and its register.
    """
    if most not in _BLOCK_RAM_WIDTHS:
        return most
    rams = {bits: ceil(depth / (1 << bits)) * ceil(width / own) for bits, own in _BLOCK_RAM_WIDTHS.items()}
    return min((bits for bits in rams if bits <= most), key=rams.__getitem__)


class Ram(wiring.Component):
    """One read and one write every clock, as a tree of registers over tiles of 2^`tile_bits` words.

    `read_data` follows `read` by `latency` clocks, which is one for a single tile that is `relaxed`. A read
    sees the writes of earlier clocks, and must not be of the word that is being written. Driving both
    addresses from one signal lets synthesis use single-port memory.
    """

    def __init__(
        self,
        width: int,
        depth: int,
        tile_bits: int,
        init: Sequence[int] = (),
        *,
        relaxed: bool = False,
        levels: int | None = None,
    ) -> None:
        self._width, self._depth, self._init = width, depth, init
        tiles = ceil(depth / (1 << tile_bits))
        if levels is None:
            levels = int(tiles > 1)
            while levels and tiles > _MOST_PARTS << _FAN_BITS * (levels - 1):
                levels += 1
        self._part_bits = tile_bits + _FAN_BITS * (levels - 1)
        self._parts = []
        if levels:
            size, end = 1 << self._part_bits, tiles << tile_bits
            for start in range(0, end, size):
                own = init[start : start + size]
                self._parts.append(Ram(width, min(size, end - start), tile_bits, own, levels=levels - 1))
        self.latency: int = 1 if relaxed and not levels else 2 + 2 * levels
        super().__init__(
            {
                "read": In(1),
                "read_address": In(range(depth)),
                "read_data": Out(width),
                "write": In(1),
                "write_address": In(range(depth)),
                "write_data": In(width),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        word = self._tree(m) if self._parts else self._tile(m)
        m.d.comb += self.read_data.eq(registered(m, word, name="data") if self.latency > 1 else word)
        return m

    def _tile(self, m: Module) -> Value:
        attrs = {BAKED if len(self._init) else BLANK: 1}
        m.submodules.cells = cells = Memory(
            shape=self._width, depth=self._depth, init=self._init, attrs=attrs
        )
        write, read = cells.write_port(), cells.read_port()
        m.d.comb += [
            write.en.eq(self.write),
            write.addr.eq(self.write_address),
            write.data.eq(self.write_data),
        ]
        m.d.comb += [read.en.eq(self.read), read.addr.eq(self.read_address)]
        return read.data

    def _tree(self, m: Module) -> Value:
        active = self.read | self.write
        for index, part in enumerate(self._parts):
            m.submodules[f"part_{index}"] = part
            reading = self.read_address[self._part_bits :] == index
            writing = self.write_address[self._part_bits :] == index
            # Each part's own enable also keeps synthesis from merging its registers with the others'.
            m.d.comb += [
                part.read.eq(registered(m, self.read & reading, name="read")),
                part.write.eq(registered(m, self.write & writing, name="write")),
                part.read_address.eq(registered(m, self.read_address, active & reading, "read_address")),
                part.write_address.eq(registered(m, self.write_address, active & writing, "write_address")),
                part.write_data.eq(registered(m, self.write_data, active & writing, "write_data")),
            ]
        chosen = self.read_address[self._part_bits :]
        for _ in range(self.latency - 1):
            chosen = registered(m, chosen, name="chosen")
        return Array(part.read_data for part in self._parts)[chosen]
