"""A UART: eight data bits, no parity, one stop bit. `divisor` is the number of clocks in a bit, 1 or more."""

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from petlut_fpga.primitives import Bytes, pulses, strobe

_BITS_AFTER_START = 9


class Receiver(wiring.Component):
    """Samples each bit in its middle, and drops a byte whose stop bit is low."""

    def __init__(self, divisor: int) -> None:
        self._divisor = divisor
        super().__init__({"rx": In(1, init=1), "bytes": Out(strobe(8)), "idle": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        line = Signal(init=1)
        m.submodules.synchronizer = FFSynchronizer(self.rx, line, init=1)
        to_first_middle = self._divisor + self._divisor // 2
        timer = Signal(range(to_first_middle))
        left = Signal(range(_BITS_AFTER_START + 1))

        pulses(m, self.bytes.valid)
        with m.If(left == 0):
            with m.If(~line):
                m.d.sync += [left.eq(_BITS_AFTER_START), timer.eq(to_first_middle - 1)]
        with m.Elif(timer != 0):
            m.d.sync += timer.eq(timer - 1)
        with m.Else():
            m.d.sync += [left.eq(left - 1), timer.eq(self._divisor - 1)]
            with m.If(left == 1):
                m.d.sync += self.bytes.valid.eq(line)
            with m.Else():
                m.d.sync += self.bytes.payload.eq(Cat(self.bytes.payload[1:], line))
        m.d.comb += self.idle.eq((left == 0) & line & ~self.bytes.valid)
        return m


class Transmitter(wiring.Component):
    """Sends bytes back to back, and holds the stream while one is on the line."""

    def __init__(self, divisor: int) -> None:
        self._divisor = divisor
        super().__init__({"bytes": In(Bytes), "tx": Out(1, init=1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        timer = Signal(range(self._divisor))
        left = Signal(range(_BITS_AFTER_START + 1))
        shifter = Signal(8, reset_less=True)

        with m.If(timer != 0):
            m.d.sync += timer.eq(timer - 1)
        with m.Elif(left != 0):
            m.d.sync += [Cat(self.tx, shifter).eq(Cat(shifter, 1)), left.eq(left - 1)]
            m.d.sync += timer.eq(self._divisor - 1)
        with m.Else():
            m.d.comb += self.bytes.ready.eq(1)
            with m.If(self.bytes.valid):
                m.d.sync += [self.tx.eq(0), shifter.eq(self.bytes.payload), left.eq(_BITS_AFTER_START)]
                m.d.sync += timer.eq(self._divisor - 1)
        return m
