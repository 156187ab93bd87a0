"""What a calibration is: the table, the model behind it, and the verdict on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.model.energy import Energy, Spectra
from petlut.calibration.model.imported import Imported
from petlut.calibration.model.lattice import Lattice
from petlut.calibration.model.mixture import Mixture
from petlut.calibration.model.provenance import Provenance
from petlut.contract.readout import COORD_BITS, Readout, checked_bits
from petlut.support.errors import InputError


class Status(StrEnum):
    OK = "ok"
    REVIEW = "review"
    FAILED = "failed"


@dataclass(frozen=True, eq=False)
class Crystals:
    """One value per crystal id."""

    counts: NDArray[np.float64]  # of the flood, inside the crystal's cell
    width: NDArray[np.float64]  # FWHM of the peak in flood bins, the geometric mean of its two axes
    peak_to_valley: NDArray[np.float64]  # against the highest valley towards a live neighbour
    error: NDArray[np.float64]  # expected share of the crystal's events that fall outside its cell
    dead: NDArray[np.bool_]
    merged: NDArray[np.bool_]
    doubtful: NDArray[np.bool_]


def _id(crystal: float) -> int:
    """A truth value is refused, since a mask would pass for crystals 0 and 1."""
    if isinstance(crystal, bool | np.bool_) or crystal != int(crystal):
        raise ValueError(f"{crystal!r} is no id")
    return int(crystal)


@dataclass(frozen=True)
class Corrections:
    """What a person has decided about a block. NumPy's numbers, lists and arrays become the types below."""

    pins: Mapping[int, tuple[float, float]] = field(default_factory=dict)  # crystal id: x, y in flood bins
    dead: frozenset[int] = frozenset()
    accepted: bool = False  # of the fit that holds these corrections; `calibrate` never passes it on
    alive: frozenset[int] = frozenset()

    def __post_init__(self) -> None:
        try:
            pins = {_id(crystal): (float(x), float(y)) for crystal, (x, y) in self.pins.items()}
            dead, alive = frozenset(map(_id, self.dead)), frozenset(map(_id, self.alive))
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            raise InputError(
                f"These corrections cannot be read ({error}). Give pins as {{id: (x, y)}}, and dead and "
                "alive as lists of crystal ids."
            ) from None
        for name, value in {
            "pins": pins,
            "dead": dead,
            "alive": alive,
            "accepted": bool(self.accepted),
        }.items():
            object.__setattr__(self, name, value)

    @property
    def steer_the_fit(self) -> bool:
        return bool(self.pins or self.dead or self.alive)


@dataclass(frozen=True, eq=False)
class Calibration:
    """One block's crystal table. Positions and widths are in bins of `flood`."""

    lattice: Lattice
    table: NDArray[np.uint16]
    flood: NDArray[np.float32]
    mixture: Mixture
    method: str
    status: Status
    reason: str  # why the block is under review; for an `ok` block, remarks such as its dead crystals
    estimated_error: float  # expected share of events given to another crystal, from 0 to 1
    crystals: Crystals
    readout: Readout = field(default_factory=Readout)
    energy: Energy | None = None
    corrections: Corrections = field(default_factory=Corrections)
    provenance: Provenance = field(default_factory=Provenance)
    # (peaks, 2): the x and y of the flood's peaks that belong to no crystal
    strays: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 2)))
    imported: Imported | None = None  # for a table that was drawn elsewhere
    spectra: Spectra | None = None  # for a table that was made from events

    def __post_init__(self) -> None:
        object.__setattr__(self, "lattice", Lattice.of(self.lattice))

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and columns of the first layer. `lattice` describes every layer."""
        return self.lattice.layers[0]

    @property
    def centres(self) -> NDArray[np.float64]:
        """(crystals, 2): x, y."""
        return self.mixture.means

    @property
    def bits(self) -> int | None:
        """The `bits` that give another table of this one's size; None if it only has its flood's size."""
        return next((bits for bits in COORD_BITS if self.table.shape == (1 << bits, 1 << bits)), None)

    def cells_at(self, shape: tuple[int, ...]) -> NDArray[np.intp]:
        """The crystal at the middle of each bin of a flood of this shape."""
        middles = [
            (2 * np.arange(n) + 1) * own // (2 * n) for n, own in zip(shape, self.table.shape, strict=True)
        ]
        return self.table[np.ix_(*middles)].astype(np.intp)

    def table_at(self, bits: int) -> NDArray[np.uint16]:
        """The table at 2^bits bins a side: the stored one if it has that size, else from the model."""
        shape = (1 << checked_bits(bits), 1 << bits)
        if self.table.shape == shape:
            return self.table
        if self.imported:  # a lab's own boundaries are resampled, and never redrawn
            return self.cells_at(shape).astype(np.uint16)
        from petlut.calibration.model.rules import draw_table  # loads numba

        return draw_table(self.method, self.mixture, self.lattice, self.flood, shape)

    def density(self, shape: tuple[int, int] | None = None) -> NDArray[np.float64]:
        """The share of events that the model expects in each bin, at the flood's or another resolution."""
        return self.mixture.density(shape or self.mixture.shape)

    def expected_error(self, table: NDArray[np.uint16]) -> float:
        """The share of this block's events that `table`, of any resolution, would give to another crystal."""
        return self.mixture.error(self.mixture.errors(table))
