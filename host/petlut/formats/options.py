"""What a user can say about input files that the files do not say themselves."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Self

from petlut.support.errors import InputError

if TYPE_CHECKING:  # a command's help loads no numerical library
    from petlut.contract.readout import Readout

RAW_TYPES = ("uint8", "uint16", "int16", "uint32", "int32", "int64", "float32", "float64")

Channel = int | tuple[int, int]  # a digitiser channel, or its board and channel
Choices = tuple[tuple[str, object], ...]  # options by name, as a table remembers them


@dataclass(frozen=True)
class InputOptions:
    """Whatever is None is worked out from the file."""

    dataset: str | None = None  # the array to read from a file that holds several
    columns: tuple[str, ...] | None = None  # the columns or arrays of the inputs
    channels: tuple[Channel, ...] | None = None  # a digitiser's: each block's inputs in turn
    coincidence_ns: float = 100.0
    raw_shape: tuple[int, int] | None = None  # bins along y and x
    raw_type: str | None = None
    raw_order: Literal["little", "big"] | None = None
    raw_offset: int | None = None  # bytes before the first bin
    block_column: tuple[str, ...] | None = None  # the columns that name an event's block; () for none
    only_block: str | None = None  # read the events of this block alone
    input_names: tuple[str, ...] | None = field(default=None, repr=False)  # the readout's; see `for_readout`

    def __post_init__(self) -> None:
        if isinstance(self.block_column, str):
            object.__setattr__(self, "block_column", (self.block_column,))
        for what, several in (("columns", self.columns), ("channels", self.channels)):
            if several is not None and (len(several) < 3 or len(set(several)) != len(several)):
                raise InputError(f"Give different {what}, one for each input, not {several}.")
        if not 0 <= self.coincidence_ns < math.inf:
            raise InputError(f"The coincidence window must be 0 ns or more, not {self.coincidence_ns}.")
        if self.raw_type not in (None, *RAW_TYPES):
            raise InputError(f"The raw type is one of {', '.join(RAW_TYPES)}, not {self.raw_type!r}.")
        if self.raw_order not in (None, "little", "big"):
            raise InputError(f"The byte order is 'little' or 'big', not {self.raw_order!r}.")
        if self.raw_shape is not None and min(self.raw_shape) < 1:
            raise InputError(f"A raw flood cannot have the shape {self.raw_shape}.")
        if self.raw_offset is not None and self.raw_offset < 0:
            raise InputError(f"The raw offset must be 0 bytes or more, not {self.raw_offset}.")

    @property
    def says_raw(self) -> bool:
        return any(v is not None for v in (self.raw_shape, self.raw_type, self.raw_order, self.raw_offset))

    def for_readout(self, readout: "Readout") -> Self:
        """These options, preferring that readout's inputs where a file could be read in several ways."""
        return replace(self, input_names=readout.names)


DEFAULTS = InputOptions()
