"""Counting every live event, and choosing those that go into the flood and the recorder."""

from amaranth import Array, Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from petlut.contract.protocol import Collect, Counters, Feature
from petlut_fpga import ports
from petlut_fpga.config import Config
from petlut_fpga.event.pipeline import Marks, departure
from petlut_fpga.primitives import Line, registered, strobe

_COUNTER_BITS = 32
_OUTCOME_BITS = 2
CollectFlags = data.StructLayout({flag.name: 1 for flag in Collect})


def control(config: Config) -> wiring.Signature:
    """`clear` starts over with room for `limit` events; `counter` follows its `index` by two clocks."""
    return wiring.Signature(
        {
            "collect": Out(CollectFlags),
            "collected_block": Out(config.block_bits),
            "clear": Out(1),
            "limit": Out(_COUNTER_BITS),
            "counted_block": Out(config.block_bits),
            "index": Out(range(len(Counters._fields))),
            "counter": In(_COUNTER_BITS),
        }
    )


class Acquisition(wiring.Component):
    """Watches the pipeline's two ends at one event a clock, and never holds it back."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "control": In(control(config)),
                "arrivals": In(strobe(ports.event(config))),
                "marks": Out(Marks),
                "departures": In(strobe(departure(config))),
                "hits": Out(strobe(range(config.layout.bins))),
                "raw": Out(strobe(ports.charges(config.layout).size)),
                "missed": In(1),
                "acquiring": Out(config.blocks),
                "recording": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        control, config = self.control, self._config
        outcome = self._outcomes(m)
        progress = self._collect(m) if config.features & (Feature.FLOOD | Feature.RECORD) else [0, 0, 0]
        others = Array(progress)[control.index[:_OUTCOME_BITS]]
        m.d.sync += control.counter.eq(Mux(control.index[_OUTCOME_BITS], others, outcome))
        return m

    def _collect(self, m: Module) -> list[Value]:
        """Choose the acquisition's events. Returns its counters: remaining, flooded and missed."""
        control, collect = self.control, self.control.collect
        # One less than the events still to take, so that the sign alone says when to stop.
        budget = Signal(signed(_COUNTER_BITS + 1), init=-1)
        flooded, missed = Signal(_COUNTER_BITS), Signal(_COUNTER_BITS)
        on = collect.FLOOD | collect.EVENTS
        m.d.sync += self.acquiring.eq((on & ~budget[-1]) << control.collected_block)
        m.d.sync += self.recording.eq(collect.EVENTS & ~budget[-1])

        event = self.arrivals.payload
        line = Line(m, self.arrivals.valid & on & (event.block == control.collected_block))
        line.step(charges=Cat(event[name] for name in self._config.layout.event_fields), collect=collect)
        taken = line.valid & ~budget[-1]
        m.d.sync += [
            self.marks.flood.eq(taken & line["collect"].FLOOD),
            self.marks.only_in_window.eq(line["collect"].IN_WINDOW),
            self.raw.valid.eq(taken & line["collect"].EVENTS),
        ]
        line.step()
        m.d.comb += self.raw.payload.eq(line["charges"])

        result, marks = self.departures.payload.result, self.departures.payload.marks
        wanted = marks.flood & ~result.invalid & (result.in_window | ~marks.only_in_window)
        m.d.sync += self.hits.valid.eq(self.departures.valid & wanted)
        m.d.comb += self.hits.payload.eq(registered(m, Cat(result.x, result.y), self.departures.valid, "bin"))

        # The limit is loaded whole, and loses its one in the next clock.
        with m.If(taken | registered(m, control.clear, name="cleared")):
            m.d.sync += budget.eq(budget - 1)
        with m.If(self.hits.valid):
            m.d.sync += flooded.eq(flooded + 1)
        with m.If(self.missed):
            m.d.sync += missed.eq(missed + 1)
        with m.If(control.clear):
            m.d.sync += [budget.eq(control.limit), flooded.eq(0), missed.eq(0)]
        return [registered(m, (budget + 1)[:_COUNTER_BITS], name="remaining"), flooded, missed]

    def _outcomes(self, m: Module) -> Value:
        """Count each block's events by what became of them. Returns the count that `control` selects."""
        depth = self._config.blocks << _OUTCOME_BITS
        m.submodules.outcomes = counts = Memory(shape=_COUNTER_BITS, depth=depth, init=[])
        write = counts.write_port()
        old, shown = counts.read_port(transparent_for=[write]), counts.read_port(transparent_for=[write])
        result = self.departures.payload.result
        outcome = Cat(Mux(result.identified, result.in_window, ~result.invalid), result.identified)
        line = Line(m, self.departures.valid & (result.block < self._config.blocks))
        m.d.comb += old.addr.eq(Cat(outcome, result.block))
        line.step(counter=old.addr)
        line.name(count=old.data + 1)
        if not self._config.relaxed:
            # The sum has a clock to itself, so the count that was read lacks the two events ahead.
            ahead, unseen = Line(m, line.valid, counter=line["counter"]), []
            for _ in range(2):
                ahead.step()
                unseen.append(ahead.valid & (ahead["counter"] == line["counter"]))
            line.step(count=old.data, extra=sum(unseen, start=1))
            line.step(count=(line["count"] + line["extra"])[:_COUNTER_BITS])
        m.d.comb += [
            write.addr.eq(line["counter"]),
            write.data.eq(line["count"]),
            write.en.eq(line.valid),
            shown.addr.eq(Cat(self.control.index[:_OUTCOME_BITS], self.control.counted_block)),
        ]
        return shown.data
