"""Advice for a flood whose crystals fill only the middle of the range."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.contract.readout import COORD_BITS

_TAILS = 0.01  # of the counts, left out at each end of an axis
_SMALL_SHARE = 0.3  # of the range
_ENOUGH_BINS = 100  # across the crystals: a dozen for each of an 8x8 block


def _filled(profile: NDArray[Any]) -> int:
    running = np.cumsum(profile, dtype=np.float64)
    first, last = np.searchsorted(running, np.array([_TAILS, 1 - _TAILS]) * running[-1])
    return int(last - first) + 1


def narrow_flood_advice(flood: NDArray[Any]) -> str:
    """What to do if the counts fill so little of the flood that its bins are coarse; else nothing."""
    bins, side = max((_filled(flood.sum(axis=axis)), flood.shape[1 - axis]) for axis in (0, 1))
    if bins >= min(_SMALL_SHARE * side, _ENOUGH_BINS) or side >= 1 << COORD_BITS[-1] or not flood.any():
        return ""
    bits = min(math.ceil(math.log2(side * _ENOUGH_BINS / bins)), COORD_BITS[-1])
    return (
        f"The counts fill only {bins} of {side} bins. For events, give --bits {bits}; make a flood file "
        "again with the pedestals taken off, or with finer bins."
    )
