"""The Anger division."""

from amaranth import Cat, Const, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from petlut_fpga.primitives import Line


class Divider(wiring.Component):
    """`min(floor(2^bits part / total), 2^bits - 1)` for `part <= total`, and all ones for a total of 0.

    It takes one division a clock, and answers `latency` clocks after `valid`, having found `pace` bits in
    each. This is restoring division, which needs no clamp: when `part` equals `total`, every bit is a one.
    `divisor` is the quotient's total. It travels inverted, which saves an inverter a stage on the iCE40.
    """

    def __init__(self, sum_bits: int, bits: int, pace: int = 1) -> None:
        self._pace = pace
        self.latency = len(range(0, bits, pace))
        super().__init__(
            {
                "valid": In(1),
                "part": In(sum_bits),
                "total": In(sum_bits),
                "quotient": Out(bits),
                "divisor": Out(sum_bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        line = Line(m, self.valid, rest=self.part, not_total=~self.total, quotient=Const(0, 0))
        for bit in reversed(range(len(self.quotient))):
            doubled = Cat(0, line["rest"])
            # The doubled rest minus the total, as a sum whose lowest place supplies the carry.
            difference = (Cat(1, doubled) + Cat(1, line["not_total"], 1))[1:]
            fits = difference[-1]
            rest = Mux(fits, difference, doubled)[: len(self.part)]
            line.step_if(bit % self._pace == 0, rest=rest, quotient=Cat(fits, line["quotient"]))
        m.d.comb += [self.quotient.eq(line["quotient"]), self.divisor.eq(~line["not_total"])]
        return m
