"""The layout of a crystal table in memory: one id per word, at address `y * 2^n + x`."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.contract.readout import COORD_BITS
from petlut.support.errors import InputError


def id_bits(crystals: int) -> int:
    """The narrowest word that holds the ids 0 to `crystals - 1`."""
    return max(1, (crystals - 1).bit_length())


def whole_bytes(bits: int) -> int:
    return (bits + 7) // 8


def coord_bits(table: ArrayLike) -> int:
    """n, for a table of 2^n x 2^n bins. No other shape can be addressed by a position's bits."""
    shape = np.shape(table)
    for bits in COORD_BITS:
        if shape == (1 << bits, 1 << bits):
            return bits
    raise InputError(
        f"A ROM needs a square table whose side is a power of two from {1 << COORD_BITS[0]} to "
        f"{1 << COORD_BITS[-1]}, not {' x '.join(map(str, shape))}. Choose its resolution with --bits."
    )


def words(table: ArrayLike) -> NDArray[np.uint16]:
    """The table `[y, x]` in address order."""
    coord_bits(table)
    ids = np.asarray(table)
    if ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() > 0xFFFF:
        raise InputError("A table must hold a crystal id, a whole number from 0 to 65535, in every bin.")
    return ids.astype(np.uint16).ravel()


def pack(values: ArrayLike, bits: int) -> bytes:
    """Words of up to 16 `bits`, each in whole little-endian bytes."""
    array = np.asarray(values)
    if array.size and (array.min() < 0 or int(array.max()) >> bits):
        raise InputError(f"Values from {array.min()} to {array.max()} do not fit in {bits}-bit words.")
    return array.astype(f"<u{whole_bytes(bits)}").tobytes()
