"""The two kinds of table memory: an id for each bin, or the boundaries of the columns and the rows."""

from collections.abc import Sequence

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from petlut.contract.image import BlockImage
from petlut.contract.layout import Region
from petlut_fpga import ports
from petlut_fpga.config import Config
from petlut_fpga.primitives import Line
from petlut_fpga.ram import Ram, thrifty_tile_bits


def _members(
    config: Config, region: Region, key: int | range, found: int | range
) -> dict[str, wiring.Member]:
    """While `valid`, a memory looks up `key` in `bank`, or on a `visit` reads or writes one of its words.

    `found` or `read_data` follows by the memory's `latency`.
    """
    return {
        "valid": In(1),
        "bank": In(ports.bank_number(config)),
        "key": In(key),
        "found": Out(found),
        "visit": In(1),
        "write": In(1),
        "offset": In(range(region.words)),
        "write_data": In(region.bits),
        "read_data": Out(region.bits),
    }


def _attach(m: Module, ram: Ram, address: Value, used: Value, write: Value, word: Value) -> None:
    m.d.comb += [
        ram.read.eq(used & ~write),
        ram.write.eq(used & write),
        ram.read_address.eq(address),
        ram.write_address.eq(address),
        ram.write_data.eq(word),
    ]


class Direct(wiring.Component):
    """A region whose size is a power of two, in `banks` banks. A key finds the word at that offset."""

    def __init__(
        self, config: Config, region: Region, banks: int, images: Sequence[BlockImage], tile_bits: int
    ) -> None:
        init = [word for image in images for word in image.region(region.name).tolist()]
        self._ram = Ram(region.bits, banks * region.words, tile_bits, init, relaxed=config.relaxed)
        self.latency = self._ram.latency
        super().__init__(_members(config, region, range(region.words), region.bits))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = ram = self._ram
        address = Cat(Mux(self.visit, self.offset, self.key), self.bank)
        _attach(m, ram, address, self.valid, self.visit & self.write, self.write_data)
        m.d.comb += [self.found.eq(ram.read_data), self.read_data.eq(ram.read_data)]
        return m


class Search(wiring.Component):
    """A region of boundaries, in `banks` banks. The key is a position and a line, and finds its number.

    This is a binary search with a memory for each bit of the number, so it reads a few boundaries of the
    line, and still takes a key a clock. The first memory holds only the middle boundary of each line, the
    next those at the quarters, and so on.
    """

    def __init__(self, config: Config, region: Region, banks: int, images: Sequence[BlockImage]) -> None:
        self._side_bits, side = config.coord_bits, config.layout.side
        self._banks = banks
        starts = [image.region(region.name).reshape(-1, side) for image in images]
        last = region.words // side
        self._levels: list[tuple[int, int, Ram]] = []
        for bit in reversed(range(last.bit_length())):
            held = slice((1 << bit) - 1, last, 2 << bit)
            nodes = len(range(last)[held])
            init = [word for own in starts for word in own[held].ravel().tolist()]
            depth = banks * nodes * side
            tile_bits = thrifty_tile_bits(region.bits, depth, config.tile_bits)
            self._levels.append((bit, nodes, Ram(region.bits, depth, tile_bits, init)))
        clocks = (ram.latency + 1 + _uneven(nodes) for _, nodes, ram in self._levels)
        self.latency = 1 + sum(clocks)
        super().__init__(_members(config, region, 2 * self._side_bits, range(last + 1)))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits = self._side_bits
        # A visit takes the path to its own boundary, whatever the boundaries on the way say.
        path = Mux(self.visit, self.offset[bits:] + 1, 0)[: len(self.found)]
        line = Line(m, self.valid)
        line.step(
            bank=self.bank,
            line=Mux(self.visit, self.offset[:bits], self.key[bits:]),
            path=path,
            visit=self.visit,
            write=self.visit & self.write,
            # One register serves for the position, the word to be written, and the word that was read.
            word=Mux(self.visit, self.write_data, self.key[:bits]),
        )
        for bit, nodes, ram in self._levels:
            m.submodules[f"bit_{bit}"] = ram
            self._descend(m, line, bit, nodes, ram)
        m.d.comb += [self.found.eq(line["path"]), self.read_data.eq(line["word"])]
        return m

    def _descend(self, m: Module, line: Line, bit: int, nodes: int, ram: Ram) -> None:
        node = line["path"][bit + 1 :]
        here = line["visit"] & (line["path"][: bit + 1] == 1 << bit)
        line.name(searched=~line["visit"] & (node < nodes), here=here)
        if _uneven(nodes):
            first = Array(Const(bank * nodes) for bank in range(self._banks))[line["bank"]]
            line.step(slot=first + node)
        else:
            line.name(slot=Cat(node[: ceil_log2(nodes)], line["bank"]))
        used = line.valid & (line["searched"] | line["here"])
        _attach(m, ram, Cat(line["line"], line["slot"]), used, line["write"], line["word"])

        line.wait(ram.latency)
        path = Signal.like(self.found, name=f"path_with_{bit}")
        m.d.comb += path.eq(line["path"] | (line["searched"] & (line["word"] >= ram.read_data)) << bit)
        line.step(path=path, word=Mux(line["here"], ram.read_data, line["word"]))


def _uneven(count: int) -> bool:
    return count.bit_count() > 1
