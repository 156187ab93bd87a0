"""The flood histogram."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from petlut.contract.protocol import FLOOD_BITS
from petlut_fpga import ports
from petlut_fpga.config import Config
from petlut_fpga.primitives import Line, registered, strobe
from petlut_fpga.ram import Ram


class Histogram(wiring.Component):
    """Counts one hit a clock, even when all fall in one bin; a full bin stays full.

    A hit's new count reaches the memory some clocks after its old count was read, so later hits read stale
    counts. Each hit therefore adds one for itself and one for every such hit on its bin, which needs no
    loop faster than the memory.

    `access` is always granted, and must not be used within `latency` clocks after a hit. It only reads;
    with `erase`, it also leaves the bins that it has read at zero.
    """

    def __init__(self, config: Config) -> None:
        layout = config.layout
        self._ram = Ram(FLOOD_BITS, layout.bins, config.tile_bits)
        self.latency = self._ram.latency + 4
        super().__init__(
            {"hits": In(strobe(range(layout.bins))), "access": In(ports.access(layout)), "erase": In(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = ram = self._ram
        access, hits = self.access, self.hits
        line = Line(m, hits.valid | access.request)
        line.step(bin=Mux(hits.valid, hits.payload, access.address)[: len(hits.payload)], hit=hits.valid)

        # The hits ahead of this one whose counts are not yet written.
        ahead = Line(m, line.valid & line["hit"], bin=line["bin"])
        same_bin = []
        for _ in range(ram.latency + 2):
            ahead.step()
            same_bin.append(ahead.valid & (ahead["bin"] == line["bin"]))
        # The count of the hit before those is being written just now, so it is taken on its way in.
        collided = registered(m, hits.valid & ahead.valid & (ahead["bin"] == hits.payload), name="collided")
        m.d.comb += [
            access.granted.eq(1),
            ram.read.eq(line.valid & ~collided),
            ram.read_address.eq(line["bin"]),
        ]
        line.step(unseen=Cat(same_bin), collided=collided, written=ram.write_data)
        line.step(extra=sum(line["unseen"], start=1))
        line.wait(ram.latency - 2)

        line.step(count=Mux(line["collided"], line["written"], ram.read_data))
        m.d.comb += [access.returned.eq(line.valid & ~line["hit"]), access.read_data.eq(line["count"])]
        line.step(count=(line["count"] + line["extra"])[: FLOOD_BITS + 1])
        full = line["count"][-1].replicate(FLOOD_BITS)
        write = Signal()
        m.d.sync += write.eq(line.valid & (line["hit"] | registered(m, self.erase, name="erase")))
        line.step(count=Mux(line["hit"], line["count"][:FLOOD_BITS] | full, 0))
        m.d.comb += [ram.write.eq(write), ram.write_address.eq(line["bin"]), ram.write_data.eq(line["count"])]
        return m
