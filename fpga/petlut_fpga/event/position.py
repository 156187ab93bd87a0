"""From raw charges to x, y and their total: the readout's five weighted sums, and two divisions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from amaranth import Array, Cat, Const, Module, Mux, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from petlut.contract.readout import CORNERS
from petlut_fpga.config import Config
from petlut_fpga.event.divider import Divider
from petlut_fpga.primitives import Line

_RELAXED_PACE = 2  # quotient bits a clock


class Term(NamedTuple):
    """`addend * 2^shift`, where the addend is a channel's number or the sum of two terms."""

    addend: "int | tuple[Term, Term]"
    shift: int = 0
    depth: int = 0  # adders on its longest path
    weight: int = 1  # all the weights in the addend, together

    def adders(self) -> Iterator["Term"]:
        if isinstance(self.addend, tuple):
            yield from (adder for part in self.addend for adder in part.adders())
            yield self._replace(shift=0)


def adder_tree(weights: Sequence[int]) -> Term:
    """A shallow tree of shifts and sums. Channels of equal weight are added first, and multiplied once."""
    alike = defaultdict(list)
    for channel, weight in enumerate(weights):
        alike[weight].append(Term(channel))
    ones = [(weight, bit) for weight in alike for bit in range(weight.bit_length()) if weight >> bit & 1]
    return _added([_added(alike[weight])._replace(shift=bit) for weight, bit in ones])


def _added(terms: list[Term]) -> Term:
    while len(terms) > 1:
        one, other, *terms = sorted(terms, key=lambda term: (term.depth, term.shift))
        shift = min(one.shift, other.shift)
        one, other = (term._replace(shift=term.shift - shift) for term in (one, other))
        weight = (one.weight << one.shift) + (other.weight << other.shift)
        terms.append(Term((one, other), shift, max(one.depth, other.depth) + 1, weight))
    return terms[0]


class Position(wiring.Component):
    """`Readout.positions` for one event a clock, `latency` clocks after `valid`.

    `corners` is the image's word of that name. The other outputs mean nothing while `invalid`.
    """

    def __init__(self, config: Config) -> None:
        self._layout = layout = config.layout
        self._deep = not config.relaxed
        readout = layout.readout
        self._trees = {name: adder_tree(total.weights) for name, total in readout.sums._asdict().items()}
        self._depth = max(tree.depth for tree in self._trees.values())
        pace = 1 if self._deep else _RELAXED_PACE
        self._dividers = {
            axis: Divider(self._bits(self._trees[f"{axis}_whole"]), layout.coord_bits, pace) for axis in "xy"
        }
        self.latency = 1 + self._deep * layout.has_corners + self._depth + self._dividers["x"].latency
        super().__init__(
            {
                "valid": In(1),
                "charges": In(readout.channels * layout.adc_bits),
                "pedestals": In(readout.channels * layout.adc_bits),
                "corners": In(2 * len(CORNERS)),
                "x": Out(layout.coord_bits),
                "y": Out(layout.coord_bits),
                "total": Out(readout.largest_total.bit_length()),
                "invalid": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        line = Line(m, self.valid, corners=self.corners)
        self._correct(line)
        sums = self._add(line)
        for axis, divider in self._dividers.items():
            m.submodules[f"{axis}_divider"] = divider
            m.d.comb += [
                divider.valid.eq(line.valid),
                divider.part.eq(sums[f"{axis}_part"]),
                divider.total.eq(sums[f"{axis}_whole"]),
                getattr(self, axis).eq(divider.quotient),
            ]
        empty = Cat(sums[name] == 0 for name in ("x_whole", "y_whole", "energy"))
        line.name(invalid=empty.any(), total=sums["energy"])
        line.wait(divider.latency)

        whole, energy = self._trees["x_whole"], self._trees["energy"]
        if whole.addend == energy.addend and whole.shift >= energy.shift:  # The divider has carried it along.
            line.name(total=self._dividers["x"].divisor[whole.shift - energy.shift :])
        m.d.comb += [self.total.eq(line["total"]), self.invalid.eq(line["invalid"])]
        return m

    def _bits(self, term: Term) -> int:
        return (term.weight * self._layout.readout.full_scale << term.shift).bit_length()

    def _correct(self, line: Line) -> None:
        """Subtract the pedestals, and put the inputs in the order A, B, C, D."""
        bits, channels = self._layout.adc_bits, range(self._layout.readout.channels)
        above = [self.charges.word_select(k, bits) - self.pedestals.word_select(k, bits) for k in channels]
        line.step(**{f"charge{k}": Mux(above[k][-1], 0, above[k][:bits]) for k in channels})
        if self._layout.has_corners:
            inputs = Array(line[f"charge{k}"] for k in channels)
            order = {
                f"charge{k}": Value.cast(inputs[line["corners"].word_select(k, 2) ^ k]) for k in channels
            }
            line.step_if(self._deep, **order)

    def _add(self, line: Line) -> dict[str, Value]:
        """One level of all five trees a clock. An adder that several have is built once."""
        adders = dict.fromkeys(adder for tree in self._trees.values() for adder in tree.adders())
        names = {adder: f"sum{number}" for number, adder in enumerate(adders)}

        def value(term: Term) -> Value:
            name = names[term._replace(shift=0)] if term.depth else f"charge{term.addend}"
            return Cat(Const(0, term.shift), line[name])

        for depth in range(1, self._depth + 1):
            level = {}
            for adder in adders:
                if adder.depth == depth and isinstance(adder.addend, tuple):
                    one, other = adder.addend
                    level[names[adder]] = (value(one) + value(other))[: self._bits(adder)]
            line.step(**level)
        return {name: value(tree) for name, tree in self._trees.items()}
