"""From an event's total to keV."""

from amaranth import Module, Mux, Value
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from petlut.contract import energy
from petlut_fpga.config import Config
from petlut_fpga.primitives import Line

_STRETCH_BITS = 16


def _clamped(value: Value, bits: int) -> Value:
    return Mux(value[bits:].any(), (1 << bits) - 1, value[:bits])


class Scale(wiring.Component):
    """`contract.energy.scaled` for one event a clock, `latency` clocks after `valid`.

    In a configuration without `saturation`, it takes `bend` as 0.
    """

    def __init__(self, config: Config) -> None:
        readout = config.layout.readout
        self._shift = energy.gain_shift(readout.energy_bits)
        self._bends, self._deep = config.saturation, not config.relaxed
        self.latency = (3 + 5 * self._bends) if self._deep else 1
        super().__init__(
            {
                "valid": In(1),
                "total": In(readout.largest_total.bit_length()),
                "gain": In(energy.GAIN_BITS),
                "bend": In(energy.BEND_BITS),
                "kev": Out(energy.ENERGY_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        line = Line(m, self.valid)
        # A multiplier has registers on both sides, which can sit beside it wherever the memories are.
        line.step_if(self._deep, total=self.total, gain=self.gain, bend=self.bend)
        fine = (line["total"] * line["gain"])[self._shift - energy.FINE_BITS :]
        if self._bends:
            line.step_if(self._deep, fine=fine, index=(line["total"] * line["bend"])[self._shift :])
            self._stretch(m, line)
        else:
            line.step(halves=fine[energy.FINE_BITS - 1 :])
        line.step_if(self._deep, kev=(line["halves"] + 1)[1:])
        m.d.comb += self.kev.eq(_clamped(line["kev"], energy.ENERGY_BITS))
        return m

    def _stretch(self, m: Module, line: Line) -> None:
        line.step_if(
            self._deep,
            fine=_clamped(line["fine"], energy.ENERGY_BITS + energy.FINE_BITS),
            index=_clamped(line["index"], energy.STRETCH_INDEX_BITS),
        )
        factors = energy.STRETCH.tolist()
        m.submodules.stretch = rom = Memory(shape=_STRETCH_BITS, depth=len(factors), init=factors)
        port = rom.read_port()
        m.d.comb += [port.en.eq(line.valid), port.addr.eq(line["index"])]
        line.step()
        line.name(stretch=port.data)
        line.wait(2 * self._deep)
        halves = (line["fine"] * line["stretch"])[energy.STRETCH_SHIFT + energy.FINE_BITS - 1 :]
        line.step_if(self._deep, halves=halves)
