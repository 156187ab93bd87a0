"""Small constructions that the components share."""

import zlib
from functools import reduce
from operator import xor

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.hdl import ShapeLike, ValueLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import Out

Bytes = stream.Signature(8)
# The bytes of a frame, followed by one more element that only says `end`.
FrameBytes = stream.Signature(data.StructLayout({"byte": 8, "end": 1}))

CRC_START = 0xFFFF_FFFF
# What the register holds after any message that is followed by its own CRC.
CRC_RESIDUE = zlib.crc32(bytes(4)) ^ CRC_START


def strobe(shape: ShapeLike) -> wiring.Signature:
    """A stream that cannot be held back: its payload counts for the one cycle in which it is valid."""
    return wiring.Signature({"valid": Out(1), "payload": Out(shape)})


def registered(m: Module, value: ValueLike, when: ValueLike = 1, name: str = "held") -> Signal:
    """`value` one clock later. It is data, so it has no reset."""
    result = Signal(value.shape(), name=name, reset_less=True)
    with m.If(when):
        m.d.sync += result.eq(value)
    return result


def pulses(m: Module, *signals: Signal) -> None:
    """Let these registers fall back to 0, unless a later statement sets them."""
    m.d.sync += [signal.eq(0) for signal in signals]


def source(m: Module, port: stream.Interface) -> None:
    """Drive the stream `port` from registers, which a later statement fills while `~port.valid`.

    That halves the stream's rate, and leaves no path from `ready` to the logic behind it.
    """
    with m.If(port.ready):
        m.d.sync += port.valid.eq(0)


def offer(m: Module, port: stream.Interface, payload: ValueLike) -> None:
    m.d.sync += [port.valid.eq(1), port.payload.eq(payload)]


def within(value: Value, start: int, end: int) -> Value:
    """`start <= value < end`, as matches of its high bits, which need no carry chain."""
    matches = []
    while start < end:
        free = min((start & -start or end).bit_length(), (end - start).bit_length()) - 1
        matches.append(value[free:] == start >> free)
        start += 1 << free
    return Cat(matches).any()


def crc32_step(register: Value, word: Value) -> Value:
    """The CRC-32 register after the little-endian bytes of `word`; the CRC itself is its complement.

    `amaranth.lib.crc` synthesises to the same gates, but spells them bit by bit, which costs a compiled
    simulator dozens of times as much as these whole-word operations.
    """
    width = len(word)
    mixed = register[:width] ^ word
    columns = [
        zlib.crc32((1 << bit).to_bytes(width // 8, "little"), CRC_START) ^ CRC_START for bit in range(width)
    ]
    terms = (Mux(mixed[bit], Const(column, 32), 0) for bit, column in enumerate(columns))
    return reduce(xor, terms, register >> width)


class Line:
    """A pipeline that never stalls, written one stage at a time.

    `line[name]` is that value at the current stage, delayed from the stage that named it. Only the first
    stage has an enable, which keeps all the others still between items and leaves the placer free.

    A `serial` line holds one item at a time. Every register then keeps its value, and nothing is delayed.
    """

    def __init__(self, m: Module, valid: ValueLike, *, serial: bool = False, **values: ValueLike) -> None:
        self._m, self._serial = m, serial
        self._valids = [Value.cast(valid)]
        self._values: dict[str, tuple[int, ValueLike]] = {}
        self.name(**values)

    @property
    def stage(self) -> int:
        return len(self._valids) - 1

    @property
    def valid(self) -> Value:
        return self._valids[-1]

    @property
    def first_valid(self) -> Value:
        return self._valids[0]

    def name(self, **values: ValueLike) -> None:
        """Name values that belong to the current stage."""
        self._values.update({name: (self.stage, value) for name, value in values.items()})

    def step(self, **values: ValueLike) -> None:
        """Register `values`, and move on to the stage in which they appear."""
        results = {name: self._register(name, value, self.stage) for name, value in values.items()}
        valid = Signal(name=f"valid_{self.stage + 1}")
        self._m.d.sync += valid.eq(self.valid)
        self._valids.append(valid)
        self.name(**results)

    def step_if(self, wanted: bool, **values: ValueLike) -> None:
        """A step, or else the same values with no register behind them."""
        (self.step if wanted else self.name)(**values)

    def wait(self, clocks: int) -> None:
        for _ in range(clocks):
            self.step()

    def __getitem__(self, name: str) -> ValueLike:
        start, value = self._values[name]
        for stage in () if self._serial else range(start, self.stage):
            value = self._register(name, value, stage)
        self.name(**{name: value})
        return value

    def _register(self, name: str, value: ValueLike, stage: int) -> Signal:
        enable = self._valids[stage] if stage == 0 or self._serial else 1
        return registered(self._m, value, enable, f"{name}_{stage + 1}")
