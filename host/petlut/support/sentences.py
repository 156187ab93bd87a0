"""Naming crystals, rows and columns in a sentence."""

import numpy as np
from numpy.typing import NDArray

_LISTED = 12


def listed(noun: str, flags: NDArray[np.bool_]) -> str:
    """As in "row 3" or "crystals 0, 1, 7"; a long list ends with how many more there are."""
    indices = np.flatnonzero(flags)
    more = f" and {len(indices) - _LISTED} more" if len(indices) > _LISTED else ""
    return f"{noun}{'s' * (len(indices) > 1)} {', '.join(map(str, indices[:_LISTED]))}{more}"
