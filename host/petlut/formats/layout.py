"""How another program or board stores a crystal table."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T", bound=np.generic)


@dataclass(frozen=True)
class TableLayout:
    """How a file differs from petlut's table, which is indexed `[y, x]` and counts crystals from 0.

    The flips are along the flood's own axes, whether or not the file is transposed.
    """

    transpose: bool = False  # the file is indexed [x, y]
    flip_x: bool = False
    flip_y: bool = False
    first_id: int = 0  # the file's number for crystal 0
    no_crystal: int | None = None  # the file's value for a bin that belongs to no crystal
    dtype: str | None = None  # of a value in an array or a raw file, as NumPy spells it

    def to_file(self, bins: NDArray[T]) -> NDArray[T]:
        """An array `[y, x]`, in the file's order."""
        flipped = self._flipped(bins)
        return flipped.T if self.transpose else flipped

    def from_file(self, bins: NDArray[T]) -> NDArray[T]:
        """An array in the file's order, as `[y, x]`."""
        return self._flipped(bins.T if self.transpose else bins)

    def _flipped(self, bins: NDArray[T]) -> NDArray[T]:
        return bins[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]

    def __str__(self) -> str:
        """As the options that give it; empty for petlut's own layout."""
        options = {
            "--transpose": self.transpose,
            "--flip-x": self.flip_x,
            "--flip-y": self.flip_y,
            f"--first-id {self.first_id}": self.first_id != 0,
            f"--no-crystal {self.no_crystal}": self.no_crystal is not None,
        }
        return " ".join(option for option, given in options.items() if given)
