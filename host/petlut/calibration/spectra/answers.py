"""A board's answers to events, worked out by compiled kernels with the contract's own arithmetic."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from petlut.calibration.result import Calibration
from petlut.calibration.spectra.histograms import TILE, locate_into
from petlut.contract import energy
from petlut.contract.image import Answers
from petlut.contract.readout import COORD_BITS, Readout, Wiring
from petlut.support.jit import kernel

ANSWER = np.dtype(list(zip(Answers._fields, ["<i2"] * 4 + ["?"] * 3, strict=True)))

# The same bytes as the kernel stores them: in three steps rather than seven.
_PACKED = np.dtype([("words", "<i8"), ("first_flags", "<u2"), ("last_flag", "u1")])

scaled = register_jitable(forceinline=True)(energy.scaled)


class Tally(NamedTuple):
    """How many of some events have each flag."""

    invalid: int = 0
    identified: int = 0
    in_window: int = 0


class _Scale(NamedTuple):
    bend: int
    shift: int
    low: int  # the window, in keV
    high: int


@kernel
def _answer(
    answers: NDArray[np.void],
    codes: NDArray[np.uint16],
    wiring: Wiring,
    bits: int,
    ids: NDArray[np.unsignedinteger],
    gains: NDArray[np.uint16],
    scale: _Scale,
) -> tuple[int, int, int]:
    x, y, total = np.empty(TILE, np.int64), np.empty(TILE, np.int64), np.empty(TILE, np.int64)
    number, gain = np.empty(TILE, np.uint16), np.empty(TILE, np.uint16)
    kev, words, flags = np.empty(TILE, np.int64), np.empty(TILE, np.int64), np.empty(TILE, np.int64)
    invalid = identified = in_window = 0
    for start in range(0, len(codes), TILE):
        count = min(TILE, len(codes) - start)
        locate_into(x, y, total, codes[start : start + TILE], wiring, bits)
        for k in range(count):
            number[k] = ids[np.uint64(y[k] << bits | x[k])]
            gain[k] = gains[number[k]]
        if scale.bend:
            for k in range(count):
                kev[k] = scaled(total[k], np.int64(gain[k]), scale.bend, scale.shift)
        else:  # with a constant 0, nothing is looked up, and the loop takes several events a step
            for k in range(count):
                kev[k] = scaled(total[k], np.int64(gain[k]), 0, scale.shift)
        for k in range(count):
            known = (total[k] > 0) & (number[k] > 0)
            inside = known & (scale.low <= kev[k]) & (kev[k] <= scale.high)
            words[k] = x[k] | y[k] << 16 | (np.int64(number[k]) - 1) * known << 32 | kev[k] << 48
            flags[k] = np.int64(total[k] == 0) | np.int64(known) << 8 | np.int64(inside) << 16
            invalid, identified, in_window = invalid + (total[k] == 0), identified + known, in_window + inside
        for k in range(count):
            answer = answers[np.uint64(start + k)]
            answer.words, answer.first_flags, answer.last_flag = words[k], flags[k], flags[k] >> 16
    return invalid, identified, in_window


@kernel
def ranks_by_block(numbers: NDArray[np.uint16], size: int) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    """Each event's place once they are sorted by block, in order within each; and where each block begins."""
    starts = np.zeros(size + 1, np.int64)
    for number in numbers:
        starts[number + 1] += 1
    starts = np.cumsum(starts)
    free, ranks = starts.copy(), np.empty(len(numbers), np.uint32)
    for event, number in enumerate(numbers):
        ranks[event] = free[number]
        free[number] += 1
    return ranks, starts


@kernel
def _scatter(values: NDArray[Any], ranks: NDArray[np.uint32], into: NDArray[Any]) -> None:
    for event, rank in enumerate(ranks):
        for k in range(values.shape[1]):
            into[rank, k] = values[event, k]


def in_rank_order(values: NDArray[Any], ranks: NDArray[np.uint32]) -> NDArray[Any]:
    """The rows of `values`. Written in this direction, each block's rows are one stream through the cache."""
    values = np.ascontiguousarray(values)
    words = values.view(f"u{math.gcd(values[0].nbytes, 8)}")
    _scatter(words, ranks, into := np.empty_like(words))
    return into.view(values.dtype)


@kernel
def _gather(answers: NDArray[np.void], ranks: NDArray[np.uint32], into: NDArray[np.void]) -> None:
    for event, rank in enumerate(ranks):
        found, answer = answers[rank], into[np.uint64(event)]
        answer.words = found.words
        answer.first_flags, answer.last_flag = found.first_flags, found.last_flag


def restore_order(answers: NDArray[np.void], ranks: NDArray[np.uint32], into: NDArray[np.void]) -> None:
    """Undo `in_rank_order`, for the answers."""
    _gather(answers.view(_PACKED), ranks, into.view(_PACKED))


@dataclass(frozen=True, eq=False)
class Lookup:
    """All that it takes to answer one block's events."""

    readout: Readout
    bits: int
    ids: NDArray[np.unsignedinteger]  # each bin's crystal, counted from 1, or 0 for none
    gains: NDArray[np.uint16]  # by that number
    scale: _Scale

    @classmethod
    def of(cls, table: Calibration, bits: int | None = None, adc_bits: int | None = None) -> Self:
        """As on a board of these widths; by default, the table's own."""
        if bits is None:
            bits = table.bits or min((max(table.table.shape) - 1).bit_length(), COORD_BITS[-1])
        ids = (table.table_at(bits) + 1).astype(np.min_scalar_type(table.lattice.size))
        if table.imported and (unassigned := table.imported.no_crystal) is not None:
            middles = [(2 * np.arange(1 << bits) + 1) * own >> bits + 1 for own in unassigned.shape]
            ids[unassigned[np.ix_(*middles)]] = 0
        board = replace(table.readout, adc_bits=adc_bits) if adc_bits else table.readout
        gains, bend, window = np.zeros(table.lattice.size, np.uint16), 0, energy.WINDOW_OFF
        if table.energy:
            (gains, bend), window = table.energy.words(board), energy.checked_window(table.energy.window_kev)
        scale = _Scale(int(bend), energy.gain_shift(board.energy_bits), *window)
        readout = table.readout if table.readout.conversion else board
        return cls(readout, bits, ids.ravel(), np.insert(gains, 0, 0), scale)

    def answer(self, values: NDArray[Any], answers: NDArray[np.void]) -> Tally:
        """Answer events as they were recorded, into as many `answers`."""
        codes, wiring = self.readout.codes(values), self.readout.wiring
        self.ids.max()  # read in order, a table comes into the cache several times as fast as bin by bin
        packed = answers.view(_PACKED)
        return Tally(*_answer(packed, codes, wiring, self.bits, self.ids, self.gains, self.scale))
