"""Moving words between the banks or the flood and their run-length code."""

from contextlib import AbstractContextManager
from enum import Enum

from amaranth import Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from petlut.contract.layout import WORD_BITS, Layout
from petlut.contract.runs import MAX_RUN
from petlut_fpga import ports
from petlut_fpga.primitives import CRC_START, Bytes, FrameBytes, crc32_step, offer, pulses, source, strobe

_Run = data.StructLayout({"more": range(MAX_RUN), "wide": 1, "low": 8, "high": 8})


class Move(Enum):
    SUM = 0  # Read words, only for their CRC.
    ENCODE = 1
    DECODE = 2


class RunEncoder(wiring.Component):
    """Takes a word a clock. `room` falls early enough for `slack` more words; `flush` ends the last run."""

    def __init__(self, slack: int) -> None:
        self._slack = slack + 5  # Its own stages, and those from its queue's level to `room`.
        super().__init__(
            {
                "words": In(strobe(WORD_BITS)),
                "flush": In(1),
                "room": Out(1),
                "code": Out(Bytes),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        depth = (1 << (self._slack + 4).bit_length()) + 1
        m.submodules.queue = queue = SyncFIFOBuffered(width=_Run.size, depth=depth)
        m.d.sync += self.room.eq(queue.level < depth - self._slack)

        word, current = Signal(WORD_BITS, reset_less=True), Signal(WORD_BITS, reset_less=True)
        more = Signal(range(MAX_RUN), reset_less=True)
        arrived, same, begun, flushing = Signal(), Signal(), Signal(), Signal()
        m.d.sync += [arrived.eq(self.words.valid), flushing.eq(self.flush)]
        with m.If(self.words.valid):
            m.d.sync += [word.eq(self.words.payload), same.eq(word == self.words.payload)]
        pulses(m, queue.w_en)
        with m.If(arrived | flushing):
            m.d.sync += [queue.w_data.eq(Cat(more, current[8:].any(), current)), current.eq(word)]
            m.d.sync += begun.eq(arrived)
            with m.If(arrived & begun & same & (more != MAX_RUN - 1)):
                m.d.sync += more.eq(more + 1)
            with m.Else():
                m.d.sync += [queue.w_en.eq(begun), more.eq(0)]

        run = Signal(_Run, reset_less=True)
        source(m, self.code)
        with m.FSM() as fsm:
            with m.State("take"):
                m.d.comb += queue.r_en.eq(1)
                with m.If(queue.r_rdy):
                    m.d.sync += run.eq(queue.r_data)
                    m.next = "control"
            with m.State("control"), m.If(~self.code.valid):
                offer(m, self.code, Cat(run.more, run.wide))
                m.next = "low"
            with m.State("low"), m.If(~self.code.valid):
                offer(m, self.code, run.low)
                with m.If(run.wide):
                    m.next = "high"
                with m.Else():
                    m.next = "take"
            with m.State("high"), m.If(~self.code.valid):
                offer(m, self.code, run.high)
                m.next = "take"
        queued = queue.w_en | (queue.level != 0) | ~fsm.ongoing("take") | self.code.valid
        m.d.sync += self.busy.eq(self.words.valid | arrived | begun | queued)
        return m


class RunLengthCoder(wiring.Component):
    """Does one `move` on the words from `first` to `last`, at up to one a clock.

    `move` and `first` count in the clock of `start`; `last` must stay until `busy` falls. Reading leaves
    the words' CRC in `crc`. Decoding stops at `last`, or in front of the end of the frame; `broken` says
    that this fell inside a run. `latency` is the longest time that `access` takes to return a word.
    """

    def __init__(self, layout: Layout, latency: int) -> None:
        self._latency = latency
        super().__init__(
            {
                "start": In(1),
                "move": In(Move),
                "first": In(ports.address(layout)),
                "last": In(ports.address(layout)),
                "busy": Out(1),
                "crc": Out(32),
                "broken": Out(1),
                "to_decode": In(FrameBytes),
                "encoded": Out(Bytes),
                "access": Out(ports.access(layout)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.encoder = encoder = RunEncoder(self._latency + 2)
        wiring.connect(m, encoder.code, wiring.flipped(self.encoded))
        access, code = self.access, self.to_decode
        encoding, wide, working = Signal(), Signal(), Signal()
        more = Signal(range(MAX_RUN), reset_less=True)
        crc = Signal(32, reset_less=True)
        draining = Signal(range(self._latency + 3))

        pulses(m, encoder.flush)
        m.d.sync += encoder.words.valid.eq(access.returned & encoding)
        with m.If(access.returned):
            m.d.sync += [
                crc.eq(crc32_step(crc, access.read_data)),
                encoder.words.payload.eq(access.read_data),
            ]
        moved = access.request & access.granted
        at_last = access.address == self.last
        with m.If(moved):
            m.d.sync += access.address.eq(access.address + 1)
        with m.If(self.start):
            m.d.sync += [access.address.eq(self.first), crc.eq(CRC_START), working.eq(1), self.broken.eq(0)]
            m.d.sync += [encoding.eq(self.move == Move.ENCODE), access.write.eq(self.move == Move.DECODE)]
        m.d.comb += [self.crc.eq(~crc), self.busy.eq(self.start | working)]

        def expect_byte() -> AbstractContextManager[None]:
            with m.If(code.valid & code.payload.end):
                m.next = "drain"
            m.d.comb += code.ready.eq(~code.payload.end)
            return m.If(code.valid & ~code.payload.end)

        with m.FSM():
            with m.State("idle"), m.If(working):
                m.d.sync += draining.eq(self._latency + 2)
                with m.If(access.write):
                    m.next = "control"
                with m.Else():
                    m.next = "read"
            with m.State("read"):
                m.d.sync += access.request.eq(encoder.room)
                with m.If(moved & at_last):
                    m.d.sync += access.request.eq(0)
                    m.next = "drain"
            with m.State("control"), expect_byte():
                m.d.sync += [Cat(more, wide).eq(code.payload.byte), self.broken.eq(1)]
                m.next = "low"
            with m.State("low"), expect_byte():
                m.d.sync += [access.write_data.eq(code.payload.byte), access.request.eq(~wide)]
                with m.If(wide):
                    m.next = "high"
                with m.Else():
                    m.next = "fill"
            with m.State("high"), expect_byte():
                m.d.sync += [access.write_data[8:].eq(code.payload.byte), access.request.eq(1)]
                m.next = "fill"
            with m.State("fill"), m.If(access.granted):
                m.d.sync += more.eq(more - 1)
                with m.If(more == 0):
                    m.d.sync += [access.request.eq(0), self.broken.eq(0)]
                    m.next = "control"
                with m.If(at_last):
                    m.d.sync += access.request.eq(0)
                    m.next = "drain"
            with m.State("drain"):
                m.d.sync += draining.eq(draining - 1)
                with m.If(draining == 0):
                    m.d.sync += encoder.flush.eq(1)
                    m.next = "finish"
            with m.State("finish"), m.If(~encoder.busy):
                m.d.sync += working.eq(0)
                m.next = "idle"
        return m
