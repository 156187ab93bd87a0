"""A ring of raw events, for a link that is slower than the detector."""

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from petlut.contract.protocol import REQUEST_FIELDS
from petlut_fpga.primitives import offer, pulses, registered, source, strobe
from petlut_fpga.ram import BLANK

_NUMBER_BITS = REQUEST_FIELDS["count"]


def control(width: int) -> wiring.Signature:
    """`start` frees the events numbered below `first`, and sends up to `count` from there to `events`.

    Those stay until a later `start` frees them. It is allowed only if `first_known`, which takes two clocks
    to follow `first`.
    """
    return wiring.Signature(
        {
            "first": Out(_NUMBER_BITS),
            "count": Out(_NUMBER_BITS),
            "first_known": In(1),
            "start": Out(1),
            "busy": In(1),
            "events": In(stream.Signature(width)),
        }
    )


class Recorder(wiring.Component):
    """Keeps one event a clock while it has room, and pulses `missed` for each of the others."""

    def __init__(self, width: int, depth: int) -> None:
        self._width, self._depth = width, depth
        super().__init__(
            {"raw": In(strobe(width)), "missed": Out(1), "clear": In(1), "control": In(control(width))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        control = self.control
        m.submodules.ring = ring = Memory(shape=self._width, depth=self._depth, init=[], attrs={BLANK: 1})
        write, read = ring.write_port(), ring.read_port()
        head, tail, cursor, left = (Signal(_NUMBER_BITS, name=n) for n in ("head", "tail", "cursor", "left"))

        pulses(m, write.en, self.missed)
        with m.If(self.raw.valid):
            m.d.sync += [write.addr.eq(head), write.data.eq(self.raw.payload)]
            with m.If((head ^ tail)[: self._depth.bit_length()] == self._depth):
                m.d.sync += self.missed.eq(1)
            with m.Else():
                m.d.sync += [write.en.eq(1), head.eq(head + 1)]

        skipped = registered(m, (control.first - tail)[:_NUMBER_BITS], name="skipped")
        held = registered(m, (head - tail)[:_NUMBER_BITS], name="held")
        m.d.sync += control.first_known.eq(skipped <= held)

        event = registered(m, read.data, name="event")
        source(m, control.events)
        with m.FSM() as fsm:
            m.d.comb += [read.addr.eq(cursor), read.en.eq(fsm.ongoing("fetch"))]
            with m.State("idle"), m.If(control.start):
                m.d.sync += [tail.eq(control.first), cursor.eq(control.first), left.eq(control.count)]
                m.next = "look"
            with m.State("look"), m.If(~control.events.valid):
                with m.If((left == 0) | (cursor == head)):
                    m.next = "idle"
                with m.Else():
                    m.next = "fetch"
            with m.State("fetch"):
                m.d.sync += [cursor.eq(cursor + 1), left.eq(left - 1)]
                m.next = "wait"
            with m.State("wait"):
                m.next = "send"
            with m.State("send"):
                offer(m, control.events, event)
                m.next = "look"
        m.d.comb += control.busy.eq(control.start | ~fsm.ongoing("idle"))
        with m.If(self.clear):
            m.d.sync += [head.eq(0), tail.eq(0)]
        return m
