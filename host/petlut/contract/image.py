"""Everything that a board holds for one block, as 16-bit words, and the answers that follow from it."""

import zlib
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.contract import energy, rom
from petlut.contract.readout import CORNERS, Readout
from petlut.support.errors import InputError

WORD_BITS = 16
SETTING_WORDS = 8


class Setting(IntEnum):
    """The last words of an image. All zeros in the first five mean no pedestals and the order ABCD."""

    PEDESTAL_0 = 0
    PEDESTAL_1 = 1
    PEDESTAL_2 = 2
    PEDESTAL_3 = 3
    CORNERS = 4  # Bits 2k and 2k+1: the input that carries corner k, exclusive-or k.
    WINDOW_LOW = 5
    WINDOW_HIGH = 6


class Answers(NamedTuple):
    """One value per event. Unless it is `identified`, its crystal, energy and `in_window` are 0."""

    x: NDArray[np.int64]
    y: NDArray[np.int64]
    crystal: NDArray[np.int64]
    energy: NDArray[np.int64]
    invalid: NDArray[np.bool_]
    identified: NDArray[np.bool_]
    in_window: NDArray[np.bool_]


@dataclass(frozen=True)
class Layout:
    """The widths that a board was built with. An image is its table, then its gains, then its settings."""

    adc_bits: int
    coord_bits: int
    crystal_bits: int

    @property
    def bins(self) -> int:
        return 1 << 2 * self.coord_bits

    @property
    def gain_words(self) -> int:
        return max(1 << self.crystal_bits, SETTING_WORDS)

    @property
    def settings_at(self) -> int:
        return self.bins + self.gain_words

    @property
    def size(self) -> int:
        return self.settings_at + SETTING_WORDS

    @property
    def setting_bits(self) -> dict[Setting, int]:
        widths = (*[self.adc_bits] * 4, 8, energy.ENERGY_BITS, energy.ENERGY_BITS)
        return dict(zip(Setting, widths, strict=True))

    @property
    def event_fields(self) -> dict[str, int]:
        """The widths of an event's four inputs, from the lowest bit up."""
        return dict.fromkeys("abcd", self.adc_bits)

    @property
    def answer_fields(self) -> dict[str, int]:
        """The widths of the fields of `Answers`, from the lowest bit up."""
        widths = (self.coord_bits, self.coord_bits, self.crystal_bits, energy.ENERGY_BITS, 1, 1, 1)
        return dict(zip(Answers._fields, widths, strict=True))

    @property
    def event_bytes(self) -> int:
        return rom.whole_bytes(sum(self.event_fields.values()))

    @property
    def answer_bytes(self) -> int:
        return rom.whole_bytes(sum(self.answer_fields.values()))


@dataclass(frozen=True, eq=False)
class BlockImage:
    """The words of one bank. Make one with `build`, or from the words that a board reads back."""

    layout: Layout
    words: NDArray[np.uint16]

    @classmethod
    def build(
        cls,
        layout: Layout,
        table: ArrayLike | None = None,
        readout: Readout | None = None,
        photopeaks: ArrayLike | None = None,
        window: tuple[float, float] | None = None,
    ) -> Self:
        """Refuse what the layout cannot hold. Without photopeaks, energies are 0 and the window is off."""
        readout = readout or Readout(layout.adc_bits)
        if readout.adc_bits > layout.adc_bits:
            raise InputError(
                f"The table was made from {readout.adc_bits}-bit charges, but the board takes "
                f"{layout.adc_bits} bits. Use gateware built for {readout.adc_bits} ADC bits."
            )
        words = np.zeros(layout.size, np.uint16)
        if table is not None:
            if (bits := rom.coord_bits(table)) != layout.coord_bits:
                raise InputError(f"The table has {bits} coordinate bits, and the board {layout.coord_bits}.")
            words[: layout.bins] = rom.words(table)
        gains = energy.gains([] if photopeaks is None else photopeaks, layout.adc_bits)
        crystals = max(int(words.max()) + 1, gains.size)
        if crystals > 1 << layout.crystal_bits:
            raise InputError(
                f"The table has {crystals} crystals, but the board holds {1 << layout.crystal_bits}. "
                "Use gateware built for more crystals."
            )
        words[layout.bins :][: gains.size] = gains
        limits = energy.checked_window(window) if window is not None and gains.any() else energy.WINDOW_OFF
        corners = sum((source ^ k) << 2 * k for k, source in enumerate(readout.inputs))
        words[layout.settings_at :][: len(Setting)] = (*readout.pedestals, corners, *limits)
        return cls(layout, words)

    @property
    def crc(self) -> int:
        """What the board computes from its own memory: the CRC-32 of the little-endian words."""
        return zlib.crc32(rom.pack(self.words, WORD_BITS))

    @property
    def table(self) -> NDArray[np.uint16]:
        return self.words[: self.layout.bins].reshape(1 << self.layout.coord_bits, -1)

    @property
    def gains(self) -> NDArray[np.uint16]:
        return self.words[self.layout.bins : self.layout.settings_at]

    def setting(self, which: Setting) -> int:
        return int(self.words[self.layout.settings_at + which])

    @property
    def window(self) -> tuple[int, int]:
        return self.setting(Setting.WINDOW_LOW), self.setting(Setting.WINDOW_HIGH)

    @property
    def readout(self) -> Readout:
        a, b, c, d = (self.setting(Setting(k)) for k in range(4))
        carried_by = {(self.setting(Setting.CORNERS) >> 2 * k & 3) ^ k: CORNERS[k] for k in range(4)}
        return Readout(self.layout.adc_bits, (a, b, c, d), "".join(carried_by.get(k, "?") for k in range(4)))

    def answers(self, events: ArrayLike, *, has_table: bool = True) -> Answers:
        """The host's bit-exact model of the gateware, for (N, 4) raw charges."""
        x, y, total = self.readout.positions(events, self.layout.coord_bits)
        identified = (total > 0) & has_table
        crystal = self.table[y, x].astype(np.int64) * identified
        kev = energy.kev(total, self.gains[crystal], self.layout.adc_bits) * identified
        low, high = self.window
        return Answers(x, y, crystal, kev, total == 0, identified, identified & (low <= kev) & (kev <= high))
