"""Anger arithmetic: from four charges to a position, exactly as the gateware computes it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.support.errors import InputError

CORNERS = "ABCD"
DEFAULT_COORD_BITS = 8
ADC_BITS = range(4, 17)
COORD_BITS = range(4, 11)


class Positions(NamedTuple):
    """One value per event. An event whose `total` is 0 is invalid, and has x = y = 0."""

    x: NDArray[np.int64]
    y: NDArray[np.int64]
    total: NDArray[np.int64]


def checked_bits(bits: int) -> int:
    if bits not in COORD_BITS:
        raise InputError(f"Coordinate bits must be from {COORD_BITS[0]} to {COORD_BITS[-1]}, not {bits}.")
    return bits


def coordinate(part, total, bits):  # type: ignore[no-untyped-def]
    """`min(floor(2^bits part / total), 2^bits - 1)`, for arrays, or for scalars inside a kernel."""
    return np.minimum((part << bits) // np.maximum(total, 1), (1 << bits) - 1)


@dataclass(frozen=True)
class Readout:
    """How a block's four inputs are digitised and combined.

    `pedestals` are in the order of the inputs, and `corners[k]` is the corner that input k sees.
    `form` is "ratio", x = (A+B)/S, or "difference", x = ((A+B)-(C+D))/S. The second is 2x - 1 of the
    first, so both put every event in the same bin.
    """

    adc_bits: int = 12
    pedestals: tuple[int, int, int, int] = (0, 0, 0, 0)
    corners: str = CORNERS
    form: Literal["ratio", "difference"] = "ratio"

    def __post_init__(self) -> None:
        if self.adc_bits not in ADC_BITS:
            raise InputError(f"ADC bits must be from {ADC_BITS[0]} to {ADC_BITS[-1]}, not {self.adc_bits}.")
        if len(self.pedestals) != 4 or any(p not in range(self.full_scale + 1) for p in self.pedestals):
            raise InputError(f"Give four whole pedestals from 0 to {self.full_scale}, not {self.pedestals}.")
        if sorted(self.corners) != list(CORNERS):
            raise InputError(f"The corner order must name A, B, C and D once each, not {self.corners!r}.")
        if self.form not in ("ratio", "difference"):
            raise InputError(f"The Anger form is 'ratio' or 'difference', not {self.form!r}.")
        object.__setattr__(self, "pedestals", tuple(int(p) for p in self.pedestals))

    @property
    def full_scale(self) -> int:
        return (1 << self.adc_bits) - 1

    @property
    def inputs(self) -> tuple[int, ...]:
        """The input that carries each of A, B, C and D."""
        return tuple(self.corners.index(corner) for corner in CORNERS)

    def checked(self, events: ArrayLike) -> NDArray[np.uint16]:
        """`events` as an (N, 4) array of ADC codes; anything else is refused, never wrapped or rounded."""
        charges = np.asarray(events)
        if charges.ndim != 2 or charges.shape[1] != 4 or charges.dtype.kind not in "iuf":
            raise InputError(f"Events must be rows of four numbers, not {charges.shape} of {charges.dtype}.")
        if charges.dtype.kind == "f" and not np.array_equal(charges, np.floor(charges)):
            raise InputError("Some charges are not whole numbers. Give the ADC codes as they were recorded.")
        if charges.size and charges.dtype.kind != "u" and charges.min() < 0:
            raise InputError(
                f"A charge of {charges.min():g} is negative. Give the ADC codes as they were recorded, "
                "and the baselines with --pedestals."
            )
        if charges.size and charges.max() > self.full_scale:
            raise InputError(
                f"A charge of {charges.max():g} is beyond the range of a {self.adc_bits}-bit ADC "
                f"(0 to {self.full_scale}). Give the digitiser's width with --adc-bits."
            )
        return np.ascontiguousarray(charges, dtype=np.uint16)

    def positions(self, events: ArrayLike, bits: int = DEFAULT_COORD_BITS) -> Positions:
        """Where each of the (N, 4) events falls, after its pedestals are subtracted, stopping at 0."""
        charges = self.checked(events)
        a, b, c, d = (np.maximum(charges[:, k].astype(np.int64) - self.pedestals[k], 0) for k in self.inputs)
        total = a + b + c + d
        return Positions(coordinate(a + b, total, bits), coordinate(a + c, total, bits), total)
