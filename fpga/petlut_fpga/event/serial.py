"""All banks in one memory, for a chip that has few memories and can take its time over each event."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.utils import ceil_log2

from petlut.contract.image import BlockImage
from petlut.contract.layout import WORD_BITS
from petlut_fpga.config import Config
from petlut_fpga.event.banks import bank_ports, crystal_id
from petlut_fpga.primitives import Line
from petlut_fpga.ram import Ram


class SerialBanks(wiring.Component):
    """`Banks` of boundaries for one event at a time, which reads its words one after another.

    All of `settings` follow `fetch` by `fetch_latency` clocks, from `readout_bank`. `crystal` and `gain`
    follow `look_up` by `latency` clocks. The inputs must stay meanwhile. The outputs then stay until the
    next event, except for `gain`. `access` is granted in the clocks in which the event reads nothing.
    """

    def __init__(self, config: Config, count: int, images: Sequence[BlockImage] = ()) -> None:
        self._layout = layout = config.layout
        self._offset_bits = ceil_log2(layout.size)
        padding = [0] * ((1 << self._offset_bits) - layout.size)
        init = [word for image in images for word in image.words.tolist() + padding]
        self._ram = Ram(WORD_BITS, count << self._offset_bits, config.tile_bits, init, relaxed=True)
        self._starts = (layout.regions["column_starts"], layout.regions["row_starts"])
        self._levels = max(region.words // layout.side for region in self._starts).bit_length()
        self._probe_clocks = self._ram.latency + 1
        self.fetch_latency = len(layout.settings) + self._ram.latency
        self.latency = 1 + 2 * self._levels * self._probe_clocks + 1 + self._ram.latency
        super().__init__(bank_ports(config))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = ram = self._ram
        access, reads = self.access, [*self._fetch(m), *self._search(m)]
        reading = Cat(when for when, _ in reads).any()
        address = Signal.like(ram.read_address)
        m.d.comb += address.eq(Cat(access.address[: self._offset_bits], self.access_bank))
        for when, offset in reads:
            with m.If(when):
                m.d.comb += [address.eq(offset), address[self._offset_bits :].eq(self.readout_bank)]

        visit = Line(m, access.request & ~reading & ~access.write)
        m.d.comb += [
            access.granted.eq(~reading),
            ram.read.eq(reading | visit.valid),
            ram.write.eq(access.request & ~reading & access.write),
            ram.read_address.eq(address),
            ram.write_address.eq(address),
            ram.write_data.eq(access.write_data),
        ]
        visit.wait(ram.latency)
        m.d.comb += [access.returned.eq(visit.valid), access.read_data.eq(ram.read_data)]
        return m

    def _fetch(self, m: Module) -> list[tuple[Value, Value | int]]:
        """Read the settings into registers. Returns when it reads, and at which offset."""
        asking, taking, reads = Line(m, self.fetch), Line(m, self.fetch), []
        taking.wait(self._ram.latency)
        for region in self._layout.settings:
            reads.append((asking.valid, region.start))
            with m.If(taking.valid):
                m.d.sync += self.settings[region.name].eq(self._ram.read_data)
            asking.step()
            taking.step()
        return reads

    def _search(self, m: Module) -> list[tuple[Value, Value | int]]:
        """Find the column and then the row, a bit at a time, and read the gain. Returns as `_fetch` does."""
        layout, word, levels = self._layout, self._ram.read_data, self._levels
        line, probes, verdicts = Line(m, self.look_up), [], []
        for _ in range(2 * levels):
            line.step()
            probes.append(line.valid)
            line.wait(self._ram.latency)
            verdicts.append(line.valid)

        # `trial` has the one bit in question, first of the column and then of the row.
        found, trial = Signal(2 * levels), Signal(2 * levels)
        on_row = trial[:levels].any()
        number = Mux(on_row, (found | trial)[:levels], (found | trial)[levels:])
        x, y = self.bin[: layout.coord_bits], self.bin[layout.coord_bits :]
        columns, rows = self._starts
        exists = number <= Mux(on_row, rows.words // layout.side, columns.words // layout.side)
        boundary = Cat(
            Mux(on_row, x, y), (number + Mux(on_row, rows.start // layout.side - 1, -1)).as_unsigned()
        )
        with m.If(self.look_up):
            m.d.sync += [found.eq(0), trial.eq(1 << len(trial) - 1)]
        with m.If(Cat(verdicts).any()):
            m.d.sync += trial.eq(trial >> 1)
            with m.If(exists & (Mux(on_row, y, x) >= word[: columns.bits])):
                m.d.sync += found.eq(found | trial)

        line.step()
        m.d.sync += self.crystal.eq(crystal_id(found[:levels], found[levels:], self.settings.columns))
        line.step()
        m.d.comb += self.gain.eq(word)
        return [(Cat(probes).any(), boundary), (line.valid, layout.regions["gains"].start + self.crystal)]
