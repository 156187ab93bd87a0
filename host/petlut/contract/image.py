"""Everything that a board holds for one block, as 16-bit words, and the answers that follow from it."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.contract import boundaries, energy, rom
from petlut.contract.layout import WORD_BITS, Circuit, Layout
from petlut.contract.readout import CORNERS, Readout
from petlut.support.errors import InputError


class Answers(NamedTuple):
    """One value per event. Unless it is `identified`, its crystal, energy and `in_window` are 0."""

    x: NDArray[np.int64]
    y: NDArray[np.int64]
    crystal: NDArray[np.int64]
    energy: NDArray[np.int64]
    invalid: NDArray[np.bool_]
    identified: NDArray[np.bool_]
    in_window: NDArray[np.bool_]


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
        *,
        saturation: ArrayLike | None = None,
        columns: int | None = None,
    ) -> Self:
        """Refuse what the layout cannot hold. Without photopeaks, energies are 0 and the window is off.

        Photopeaks are in codes. A layout of boundaries needs the `columns` of the table's grid, if they are
        fewer than its own.
        """
        peaks, bits = () if photopeaks is None else photopeaks, layout.readout.energy_bits
        gains = energy.gains(peaks, bits, saturation)
        _require_crystals(layout, gains.size)
        low, high = energy.checked_window(window) if window is not None and gains.any() else energy.WINDOW_OFF
        contents = {
            **_readout_regions(layout, readout or layout.readout),
            **({} if table is None else _table_regions(layout, table, columns)),
            "gains": gains,
            "window_low": low,
            "window_high": high,
            "bend": energy.bend(peaks, bits, saturation) if gains.any() else 0,
        }
        image = cls(layout, np.zeros(layout.size, np.uint16))
        for name, words in contents.items():
            image.region(name)[: np.size(words)] = np.ravel(words)
        return image

    def region(self, name: str) -> NDArray[np.uint16]:
        region = self.layout.regions[name]
        return self.words[region.start : region.end]

    def setting(self, name: str) -> int:
        return int(self.region(name).item())

    @property
    def crc(self) -> int:
        """What the board computes from its own memory: the CRC-32 of the little-endian words."""
        return zlib.crc32(rom.pack(self.words, WORD_BITS))

    @cached_property
    def table(self) -> NDArray[np.uint16]:
        """The crystal ids `[y, x]`, however they are kept."""
        side = self.layout.side
        if not self.layout.max_grid:
            return self.region("ids").reshape(side, side)
        column, row = (
            boundaries.decode(self.region(name).reshape(-1, side), side)
            for name in ("column_starts", "row_starts")
        )
        return row.T * np.uint16(self.setting("columns")) + column

    @property
    def gains(self) -> NDArray[np.uint16]:
        return self.region("gains")

    @property
    def bend(self) -> int:
        return self.setting("bend")

    @property
    def window(self) -> tuple[int, int]:
        return self.setting("window_low"), self.setting("window_high")

    @property
    def readout(self) -> Readout:
        order = self.setting("corners") if self.layout.has_corners else 0
        carried_by = {(order >> 2 * k & 3) ^ k: corner for k, corner in enumerate(CORNERS)}
        corners = "".join(carried_by.get(k, "?") for k in range(len(CORNERS)))
        pedestals = tuple(map(self.setting, self.layout.pedestals))
        return replace(self.layout.readout, pedestals=pedestals, corners=corners)

    def answers(self, events: ArrayLike, *, has_table: bool = True) -> Answers:
        """The host's bit-exact model of the gateware, for (N, channels) raw charges."""
        readout = self.readout
        x, y, total = readout.positions(events, self.layout.coord_bits)
        identified = (total > 0) & has_table
        crystal = self.table[y, x].astype(np.int64) * identified
        kev = energy.kev(total, self.gains[crystal], readout.energy_bits, self.bend) * identified
        low, high = self.window
        return Answers(x, y, crystal, kev, total == 0, identified, identified & (low <= kev) & (kev <= high))


def _require_crystals(layout: Layout, crystals: int) -> None:
    if crystals > 1 << layout.crystal_bits:
        raise InputError(
            f"The table has {crystals} crystals, but the board holds {1 << layout.crystal_bits}. "
            "Use gateware built for more crystals."
        )


def require_readout(layout: Layout, readout: Readout) -> None:
    """Refuse a readout whose events a board of `layout` would place differently."""
    if (circuit := Circuit.of(readout)) != layout.circuit:
        own = "other places for its sensors" if str(circuit) == str(layout.circuit) else layout.circuit
        raise InputError(
            f"The table is for {circuit}, but the board was built with {own}. "
            "Use gateware built with the table's --readout."
        )
    if readout.adc_bits > layout.adc_bits:
        raise InputError(
            f"The table was made from {readout.adc_bits}-bit charges, but the board takes "
            f"{layout.adc_bits} bits. Use gateware built for {readout.adc_bits} ADC bits."
        )


def _readout_regions(layout: Layout, readout: Readout) -> dict[str, ArrayLike]:
    """All zeros mean no pedestals, and the order ABCD."""
    require_readout(layout, readout)
    regions: dict[str, ArrayLike] = dict(zip(layout.pedestals, readout.pedestals, strict=True))
    if layout.has_corners:
        regions["corners"] = sum((source ^ k) << 2 * k for k, source in enumerate(readout.inputs))
    return regions


def _table_regions(layout: Layout, table: ArrayLike, columns: int | None) -> dict[str, ArrayLike]:
    if (bits := rom.coord_bits(table)) != layout.coord_bits:
        raise InputError(f"The table has {bits} coordinate bits, and the board {layout.coord_bits}.")
    ids = rom.words(table).reshape(layout.side, layout.side)
    _require_crystals(layout, int(ids.max()) + 1)
    if not layout.max_grid:
        return {"ids": ids}
    most_rows, most_columns = layout.max_grid
    columns = columns or most_columns
    row, column = np.divmod(ids, columns)
    if row.max() >= most_rows or columns > most_columns or boundaries.project(ids, columns, [[1]]).bins:
        raise InputError(f"The table is not the boundaries of at most {most_rows}x{most_columns} crystals.")
    return {
        "column_starts": boundaries.encode(column, most_columns),
        "row_starts": boundaries.encode(row.T, most_rows),
        "columns": columns,
    }
