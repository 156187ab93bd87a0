"""The Anger division."""

from typing import Any

from amaranth import Cat, Const, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from petlut_fpga.primitives import Line


class Divider(wiring.Component):
    """`min(floor(2^bits part / total), 2^bits - 1)` for `part <= total`, and all ones for a total of 0.

    It takes one division a clock, and answers `latency` = `bits` clocks after `valid`. This is restoring
    division, which needs no clamp: when `part` equals `total`, every stage subtracts and gives a one.
    `divisor` is the quotient's total. It travels inverted, which saves an inverter a stage on the iCE40.
    """

    def __init__(self, sum_bits: int, bits: int) -> None:
        self.latency = bits
        super().__init__(
            {
                "valid": In(1),
                "part": In(sum_bits),
                "total": In(sum_bits),
                "quotient": Out(bits),
                "divisor": Out(sum_bits),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        line = Line(m, self.valid, rest=self.part, not_total=~self.total, quotient=Const(0, 0))
        for _ in range(self.latency):
            doubled = Cat(0, line["rest"])
            # The doubled rest minus the total, as a sum whose lowest place supplies the carry.
            difference = (Cat(1, doubled) + Cat(1, line["not_total"], 1))[1:]
            fits = difference[-1]
            rest = Mux(fits, difference, doubled)[: len(self.part)]
            line.step(rest=rest, quotient=Cat(fits, line["quotient"]))
        m.d.comb += [self.quotient.eq(line["quotient"]), self.divisor.eq(~line["not_total"])]
        return m
