"""The commands of a 25-series SPI NOR flash."""

from enum import Enum
from math import ceil

from amaranth import Cat, Module, Signal, signed
from amaranth.hdl import ValueLike
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from petlut_fpga import ports
from petlut_fpga.primitives import Bytes, offer, source

# A third of the 50 MHz that command 03 allows, which leaves time for the ECP5's slow USRMCLK path.
_MAX_SCK_HZ = 16_000_000
# The W25Q128JV leaves power-down within 3 us (tRES1), and erases a sector within 400 ms (tSE).
_WAKE_SECONDS = 50e-6
_BUSY_SECONDS = 1.0
_WRITE_ENABLE, _READ_STATUS = 0x06, 0x05


class FlashOp(Enum):
    WAKE = 0xAB
    READ = 0x03
    UNIQUE_ID = 0x4B  # Read from address 0, its first byte is a dummy.
    JEDEC_ID = 0x9F  # Its first byte names the chip's maker.
    PROGRAM = 0x02
    ERASE = 0x20


class Flash(wiring.Component):
    """Does one `op` in SPI mode 0; `op` and `address` must stay from `start` until `busy` falls.

    Reads send bytes to `read`, and PROGRAM takes them from `written`, until `stop`. WAKE, PROGRAM and
    ERASE then wait for the chip, and set `failed` if it is still busy after a second.
    """

    def __init__(self, clock_hz: int) -> None:
        self._clock_hz = clock_hz
        super().__init__(
            {
                "spi": Out(ports.Spi),
                "start": In(1),
                "op": In(FlashOp, init=FlashOp.WAKE),
                "address": In(24),
                "stop": In(1),
                "busy": Out(1),
                "failed": Out(1),
                "read": Out(Bytes),
                "written": In(Bytes),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shifter, to_send = Signal(8), Signal(8)
        begin, select, shifting = Signal(), Signal(), Signal()
        self._shift(m, begin, select, to_send, shifting, shifter)
        patience = ceil(_BUSY_SECONDS * self._clock_hz)
        timer = Signal(signed(patience.bit_length() + 1), init=-1)
        expired = timer[-1]
        stopping, working = Signal(), Signal()
        source(m, self.read)
        with m.If(working & ~expired):
            m.d.sync += timer.eq(timer - 1)
        with m.If(self.stop):
            m.d.sync += stopping.eq(1)

        def send(byte: ValueLike, then: str) -> None:
            m.d.sync += [begin.eq(1), shifting.eq(1), select.eq(1), to_send.eq(byte)]
            m.next = then

        def release(then: str) -> None:
            """Raise chip select for a byte's time, well above the 50 ns that the chip needs."""
            m.d.sync += [begin.eq(1), shifting.eq(1), select.eq(0)]
            m.next = then

        m.d.comb += self.busy.eq(self.start | working)
        with m.FSM():
            with m.State("idle"), m.If(self.start):
                m.d.sync += [working.eq(1), stopping.eq(0), self.failed.eq(0)]
                with m.If((self.op == FlashOp.PROGRAM) | (self.op == FlashOp.ERASE)):
                    send(_WRITE_ENABLE, "enabled")
                with m.Else():
                    m.next = "opcode"
            with m.State("enabled"), m.If(~shifting):
                release("opcode")
            with m.State("opcode"), m.If(~shifting):
                send(self.op, "address 2")
            with m.State("address 2"), m.If(~shifting):
                with m.If(self.op == FlashOp.WAKE):
                    m.d.sync += timer.eq(ceil(_WAKE_SECONDS * self._clock_hz))
                    release("waking")
                with m.Elif(self.op == FlashOp.JEDEC_ID):
                    m.next = "read"
                with m.Else():
                    send(self.address[16:], "address 1")
            with m.State("address 1"), m.If(~shifting):
                send(self.address[8:16], "address 0")
            with m.State("address 0"), m.If(~shifting):
                send(self.address[:8], "branch")
            with m.State("branch"):
                with m.If(self.op == FlashOp.ERASE):
                    m.next = "end write"
                with m.Elif(self.op == FlashOp.PROGRAM):
                    m.next = "write"
                with m.Else():
                    m.next = "read"

            with m.State("read"), m.If(~shifting):
                with m.If(stopping):
                    release("done")
                with m.Elif(~self.read.valid):
                    send(0, "deliver")
            with m.State("deliver"), m.If(~shifting):
                offer(m, self.read, shifter)
                m.next = "read"

            with m.State("write"), m.If(~shifting):
                m.d.comb += self.written.ready.eq(1)
                with m.If(self.written.valid):
                    send(self.written.payload, "write")
                with m.Elif(stopping):
                    m.next = "end write"
            with m.State("waking"), m.If(expired):
                m.next = "end write"
            with m.State("end write"), m.If(~shifting):
                m.d.sync += timer.eq(patience)
                release("poll")
            with m.State("poll"), m.If(~shifting):
                send(_READ_STATUS, "status")
            with m.State("status"), m.If(~shifting):
                send(0, "judge")
            with m.State("judge"), m.If(~shifting):
                m.d.sync += self.failed.eq(shifter[0])
                with m.If(shifter[0] & ~expired):
                    release("poll")
                with m.Else():
                    release("done")
            with m.State("done"), m.If(~shifting):
                m.d.sync += [working.eq(0), self.read.valid.eq(0)]
                m.next = "idle"
        return m

    def _shift(
        self, m: Module, begin: Signal, select: Signal, to_send: Signal, shifting: Signal, shifter: Signal
    ) -> None:
        """Exchange one byte after `begin`, then lower `shifting`. A bit is taken as the clock falls."""
        spi = self.spi
        half_period = ceil(self._clock_hz / (2 * _MAX_SCK_HZ))
        timer, edges = Signal(range(half_period)), Signal(4)
        m.d.comb += spi.copi.eq(shifter[7])
        m.d.sync += begin.eq(0)
        with m.If(begin):
            m.d.sync += [spi.cs_n.eq(~select), shifter.eq(to_send), timer.eq(half_period - 1)]
        with m.Elif(timer != 0):
            m.d.sync += timer.eq(timer - 1)
        with m.Elif(shifting):
            m.d.sync += [edges.eq(edges + 1), spi.sck.eq(select & ~edges[0]), timer.eq(half_period - 1)]
            with m.If(edges[0]):
                m.d.sync += shifter.eq(Cat(spi.cipo, shifter))
            with m.If(edges.all()):
                m.d.sync += shifting.eq(0)
