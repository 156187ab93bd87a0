"""A large memory that stays fast when it is spread over the whole chip."""

from collections.abc import Sequence
from typing import Any

from amaranth import Array, Module
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from petlut_fpga.primitives import registered

# Marks a memory whose first contents do not matter, so that netlists can leave them out.
BLANK = "petlut_blank"
_MOST_PARTS = 6


class Ram(wiring.Component):
    """One read and one write every clock, as a tree of registers over tiles of 2^`tile_bits` words.

    `read_data` follows `read` by `latency` clocks. A read sees the writes of earlier clocks; the word that
    is being written in the same clock reads as undefined. Driving both addresses from one signal lets
    synthesis use single-port memory.
    """

    def __init__(self, width: int, depth: int, tile_bits: int, init: Sequence[int] = ()) -> None:
        self._width, self._depth, self._init = width, depth, init
        self._part_bits = tile_bits
        while depth > _MOST_PARTS << self._part_bits:
            self._part_bits += 2
        size = 1 << self._part_bits
        starts = range(0, depth, size) if depth > size else ()
        self._parts = [Ram(width, size, tile_bits, init[start : start + size]) for start in starts]
        self.latency: int = 2 + (self._parts[0].latency if self._parts else 0)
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

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.comb += self.read_data.eq(
            registered(m, self._tree(m) if self._parts else self._tile(m), name="data")
        )
        return m

    def _tile(self, m: Module) -> Any:
        attrs = {} if len(self._init) else {BLANK: 1}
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

    def _tree(self, m: Module) -> Any:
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
