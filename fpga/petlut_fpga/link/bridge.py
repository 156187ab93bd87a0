"""Events and results over a few header pins, for boards on which the digitiser is another chip."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from petlut_fpga import ports
from petlut_fpga.config import Config
from petlut_fpga.primitives import source


def words(width: int) -> wiring.Signature:
    """A two-phase handshake, which needs no common clock.

    The sender sets `data` and `last`, then flips `request`; the receiver makes `acknowledge` equal to it
    once it has the word. Both start high, as unconnected pins with pull-ups do.
    """
    return wiring.Signature(
        {"data": Out(width), "last": Out(1), "request": Out(1, init=1), "acknowledge": In(1, init=1)}
    )


class Bridge(wiring.Component):
    """Joins words of `width` bits into events, and cuts results into words, lowest first.

    While `discard` is high, results are dropped, so that a board with no consumer still takes events.
    """

    def __init__(self, config: Config, width: int) -> None:
        self._width = width
        super().__init__(
            {
                "incoming": In(words(width)),
                "outgoing": Out(words(width)),
                "discard": In(1, init=1),
                "events": Out(stream.Signature(ports.event(config))),
                "results": In(stream.Signature(ports.result(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        width, incoming, outgoing = self._width, self.incoming, self.outgoing
        pins = Cat(incoming.request, outgoing.acknowledge, self.discard)
        request, acknowledge, discard = levels = Signal(3, init=0b111)
        m.submodules.synchronizer = FFSynchronizer(pins, levels, init=0b111)

        event = Signal(self._words(self.events) * width, reset_less=True)
        m.d.comb += self.events.payload.eq(event)
        source(m, self.events)
        with m.If((request != incoming.acknowledge) & ~self.events.valid):
            m.d.sync += [event.eq(Cat(event[width:], incoming.data)), self.events.valid.eq(incoming.last)]
            m.d.sync += incoming.acknowledge.eq(request)

        result = Signal(self._words(self.results) * width, reset_less=True)
        unsent = Signal(self._words(self.results))  # One bit for each word of `result`.
        set_up = Signal()
        m.d.comb += self.results.ready.eq(~unsent[0])
        m.d.sync += set_up.eq(0)
        with m.If(~unsent[0]):
            m.d.sync += [result.eq(self.results.payload), unsent.eq(-(self.results.valid & ~discard))]
        with m.Elif(~set_up & (acknowledge == outgoing.request)):
            m.d.sync += [outgoing.data.eq(result), outgoing.last.eq(unsent == 1), set_up.eq(1)]
            m.d.sync += [result.eq(result >> width), unsent.eq(unsent >> 1)]
        with m.Elif(discard):
            m.d.sync += unsent.eq(0)
        with m.If(set_up):
            m.d.sync += outgoing.request.eq(~outgoing.request)
        return m

    def _words(self, port: stream.Interface) -> int:
        return -(-port.payload.shape().size // self._width)
