"""How another program or board stores a crystal table."""

from dataclasses import dataclass
from itertools import product
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from petlut.support.errors import InputError

T = TypeVar("T", bound=np.generic)

_FIRST_IDS = range(1 << 15)
_MARKS = range(-(1 << 31), 1 << 32)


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
    # What `import_table` notes, so that the same file can be written again.
    fortran: bool = False  # the header of its .npy file says so
    numbers: tuple[int, ...] = ()  # each crystal's place in the file's numbering, if that has another order

    def __post_init__(self) -> None:
        if self.first_id not in _FIRST_IDS:
            raise InputError(f"The first id must be from 0 to {_FIRST_IDS[-1]}, not {self.first_id}.")
        if self.no_crystal is not None and int(self.no_crystal) not in _MARKS:
            raise InputError(f"The value for no crystal must fit 32 bits, and {self.no_crystal} does not.")
        if self.dtype is not None:
            try:
                numeric = np.dtype(self.dtype).kind in "iuf"
            except (TypeError, ValueError, SyntaxError):
                numeric = False
            if not numeric:
                raise InputError(
                    f"{self.dtype!r} is no number type. Give one such as uint16, int32 or '>u2'."
                )
        object.__setattr__(self, "numbers", tuple(self.numbers))

    def to_file(self, bins: NDArray[T]) -> NDArray[T]:
        """An array `[y, x]`, in the file's order."""
        flipped = self._flipped(bins)
        return flipped.T if self.transpose else flipped

    def from_file(self, bins: NDArray[T]) -> NDArray[T]:
        """An array in the file's order, as `[y, x]`."""
        return self._flipped(bins.T if self.transpose else bins)

    def _flipped(self, bins: NDArray[T]) -> NDArray[T]:
        return bins[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]

    def ids(self, crystals: int) -> NDArray[np.int64]:
        """The file's number for each crystal."""
        if self.numbers and sorted(self.numbers) != list(range(crystals)):
            raise InputError(f"The layout's numbering is not one of {crystals} crystals.")
        ids = np.array(self.numbers or range(crystals), np.int64) + self.first_id
        if self.no_crystal in ids.tolist():
            raise InputError(
                f"{self.no_crystal} cannot mean no crystal, because the ids run from {ids.min()} to "
                f"{ids.max()}. Check --first-id, --no-crystal and the grid."
            )
        return ids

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


# The eight ways in which a rectangle can lie, from petlut's own to the most changed.
MIRRORS = [TableLayout(t, x, y) for t, x, y in sorted(product((False, True), repeat=3), key=sum)]
