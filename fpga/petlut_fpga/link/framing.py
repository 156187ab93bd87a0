"""Between the UART's bytes and whole frames: SLIP escapes and the CRC."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from petlut.contract.protocol import CRC_BYTES, END, ESC, ESC_END, ESC_ESC, REQUEST_HEADER
from petlut_fpga.primitives import (
    CRC_RESIDUE,
    CRC_START,
    Bytes,
    FrameBytes,
    crc32_step,
    offer,
    pulses,
    registered,
    source,
    strobe,
)
from petlut_fpga.ram import BLANK

_SHORTEST = REQUEST_HEADER.size + CRC_BYTES


class Deframer(wiring.Component):
    """Keeps arriving frames in a ring of `depth` bytes, and passes on only those that prove whole.

    Bytes must be at least four clocks apart. Requests leave at a byte in three clocks, without their CRC.
    A frame that does not fit, while `requests` is held back or at all, is dropped.
    """

    def __init__(self, depth: int) -> None:
        self._depth = depth
        super().__init__({"bytes": In(strobe(8)), "requests": Out(FrameBytes), "idle": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # Nine bits in one memory would put a slow multiplexer behind the block RAMs.
        m.submodules.ring = ring = Memory(shape=8, depth=self._depth, init=[], attrs={BLANK: 1})
        m.submodules.ends = ends = Memory(shape=1, depth=self._depth, init=[], attrs={BLANK: 1})
        write, read, write_end, read_end = (
            ring.write_port(),
            ring.read_port(),
            ends.write_port(),
            ends.read_port(),
        )
        for follower, port in ((write_end, write), (read_end, read)):
            m.d.comb += [follower.en.eq(port.en), follower.addr.eq(port.addr)]
        # Positions count to twice the depth, which tells a full ring from an empty one.
        head, whole, tail = (Signal(range(2 * self._depth), name=name) for name in ("head", "whole", "tail"))

        byte = Signal(8, reset_less=True)
        got_byte, got_end, escaped = Signal(), Signal(), Signal()
        pulses(m, got_byte, got_end, write.en)
        with m.If(self.bytes.valid):
            raw = self.bytes.payload
            m.d.sync += [
                escaped.eq(raw == ESC),
                got_end.eq(raw == END),
                got_byte.eq((raw != ESC) & (raw != END)),
                byte.eq(Mux(escaped & (raw == ESC_END), END, Mux(escaped & (raw == ESC_ESC), ESC, raw))),
            ]

        crc = Signal(32, init=CRC_START)
        length = Signal(range(_SHORTEST + 1))
        overflowed = Signal()
        full = registered(m, (head ^ tail) == self._depth, self.bytes.valid, "full")
        sound = (crc == CRC_RESIDUE) & (length == _SHORTEST) & ~overflowed
        sound = registered(m, sound, self.bytes.valid, "sound")
        m.d.sync += write_end.data.eq(got_end)
        with m.If(got_byte):
            m.d.sync += [crc.eq(crc32_step(crc, byte)), length.eq(length + (length != _SHORTEST))]
            with m.If(full):
                m.d.sync += overflowed.eq(1)
            with m.Else():
                m.d.sync += [write.en.eq(1), write.addr.eq(head), write.data.eq(byte), head.eq(head + 1)]
        with m.If(got_end):
            m.d.sync += [crc.eq(CRC_START), length.eq(0), overflowed.eq(0)]
            with m.If(sound):
                m.d.sync += [write.en.eq(1), write.addr.eq(head - CRC_BYTES), write.data.eq(0)]
                m.d.sync += head.eq(head - (CRC_BYTES - 1))
            with m.Else():
                m.d.sync += head.eq(whole)
        with m.If(write.en & write_end.data):
            m.d.sync += whole.eq(head)

        # Block RAM's output is slow, so it goes into a register of its own first.
        element = registered(m, Cat(read.data, read_end.data), name="element")
        waiting = Signal()  # A clock late, which is soon enough since a fetch takes three.
        m.d.sync += waiting.eq(tail != whole)
        source(m, self.requests)
        with m.FSM() as fsm:
            with m.State("fetch"), m.If(waiting):
                m.d.sync += tail.eq(tail + 1)
                m.next = "wait"
            with m.State("wait"):
                m.next = "offer"
            with m.State("offer"), m.If(~self.requests.valid):
                offer(m, self.requests, element)
                m.next = "fetch"
        m.d.comb += [read.addr.eq(tail), read.en.eq(fsm.ongoing("fetch") & waiting)]

        arriving = got_byte | got_end | write.en
        m.d.comb += self.idle.eq(~arriving & (tail == whole) & fsm.ongoing("fetch") & ~self.requests.valid)
        return m


class Framer(wiring.Component):
    """Frames replies. It queues 17 bytes, so that the line stays busy while the next ones are worked out."""

    def __init__(self) -> None:
        super().__init__({"replies": In(FrameBytes), "bytes": Out(Bytes), "idle": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.queue = queue = SyncFIFOBuffered(width=9, depth=17)
        m.d.comb += [
            queue.w_en.eq(self.replies.valid),
            queue.w_data.eq(self.replies.payload),
            self.replies.ready.eq(queue.w_rdy),
        ]
        crc = Signal(32, reset_less=True)
        crc_sent = Signal(range(CRC_BYTES + 1))
        byte = Signal(8, reset_less=True)
        end = Signal()
        free = ~self.bytes.valid

        source(m, self.bytes)
        with m.FSM() as fsm:
            with m.State("open"), m.If(queue.r_rdy & free):
                m.d.sync += [crc.eq(CRC_START), crc_sent.eq(0)]
                offer(m, self.bytes, END)
                m.next = "take"
            with m.State("take"):
                m.d.comb += queue.r_en.eq(1)
                with m.If(queue.r_rdy):
                    m.d.sync += Cat(byte, end).eq(queue.r_data)
                    m.next = "sum"
            with m.State("sum"):
                m.next = "send"
                with m.If(~end):
                    m.d.sync += crc.eq(crc32_step(crc, byte))
                with m.Elif(crc_sent != CRC_BYTES):
                    m.d.sync += [byte.eq(~crc[:8]), crc.eq(crc >> 8), crc_sent.eq(crc_sent + 1)]
                with m.Else():
                    m.next = "close"
            with m.State("send"), m.If(free):
                with m.If((byte == END) | (byte == ESC)):
                    offer(m, self.bytes, ESC)
                    m.d.sync += byte.eq(Mux(byte == END, ESC_END, ESC_ESC))
                with m.Else():
                    offer(m, self.bytes, byte)
                    with m.If(end):
                        m.next = "sum"
                    with m.Else():
                        m.next = "take"
            with m.State("close"), m.If(free):
                offer(m, self.bytes, END)
                m.next = "open"
        m.d.comb += self.idle.eq(fsm.ongoing("open") & free & (queue.level == 0))
        return m
