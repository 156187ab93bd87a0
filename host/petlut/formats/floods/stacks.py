"""Floods in files, singly or in stacks."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.formats.arrays import Index, Stored
from petlut.support.errors import InputError

SIDES = range(64, 1025)
MAX_BLOCKS = 100_000


@dataclass(frozen=True)
class FloodRef:
    """One block's flood, not yet read. It is small, and can be sent to another process."""

    path: Path
    name: str  # the file's stem; in a file of several, followed by the array's name or the block's number
    reader: Callable[[], NDArray[Any]]

    def load(self) -> NDArray[Any]:
        """The counts, indexed [y, x]."""
        flood = self.reader()
        if any(side not in SIDES for side in flood.shape):
            raise InputError(
                f"{self.path} has {flood.shape[0]} rows of {flood.shape[1]} bins, "
                f"and a flood has {SIDES[0]} to {SIDES[-1]} a side."
            )
        return np.ascontiguousarray(flood, flood.dtype.newbyteorder("="))


def _blocks_first(array: Stored) -> bool | None:
    """Whether the array is [block, y, x] or, as in MATLAB, [y, x, block]. None if it is neither."""
    if len(array.shape) < 2 or 0 in array.shape or array.dtype.kind not in "iuf":
        return None
    planes = {True: array.shape[-2:], False: array.shape[:2]}
    usual = array.path.suffix.lower() != ".mat"
    fitting = [first for first in (usual, not usual) if all(side in SIDES for side in planes[first])]
    return max(fitting, key=lambda first: planes[first][0] == planes[first][1], default=None)


def holds_floods(array: Stored) -> bool:
    return _blocks_first(array) is not None


def _indices(array: Stored) -> list[Index]:
    first = _blocks_first(array)
    blocks = array.shape[:-2] if first else array.shape[2:]
    if math.prod(blocks) > MAX_BLOCKS:
        raise InputError(
            f"{array.path} has {math.prod(blocks):,} floods, and a file may have {MAX_BLOCKS:,}."
        )
    plane = (slice(None), slice(None))
    return [(*block, *plane) if first else (*plane, *block) for block in np.ndindex(blocks)]


def flood_refs(arrays: Sequence[Stored]) -> list[FloodRef]:
    """Every flood in these arrays of one file, each with its own name."""
    path = arrays[0].path
    labels = [re.sub(r"[^\w.-]+", "_", array.name) if len(arrays) > 1 else "" for array in arrays]
    groups: dict[str, list[Callable[[], NDArray[Any]]]] = {}
    for label, array in zip(labels, arrays, strict=True):
        groups.setdefault(label, []).extend(partial(array.read, index) for index in _indices(array))
    refs = []
    for label, readers in groups.items():
        digits = max(3, len(str(len(readers) - 1)))
        for number, reader in enumerate(readers):
            parts = (path.stem, label, f"{number:0{digits}}" if len(readers) > 1 else "")
            refs.append(FloodRef(path, "_".join(filter(None, parts)), reader))
    return refs
