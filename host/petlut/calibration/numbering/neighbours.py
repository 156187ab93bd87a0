"""Arithmetic over each crystal's neighbours. Every array has a row for each crystal id."""

from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from petlut.calibration.model.lattice import Ids, Lattice
from petlut.support.arrays import Floats, Mask

# What stands for a place beyond the block's edge, as `np.pad` names it; "constant" is -1.
Beyond = Literal["edge", "reflect", "symmetric", "constant"]

# Places in a 3x3 window.
ABOVE, LEFT, RIGHT, BELOW = 1, 3, 5, 7
IN_ROW, IN_COLUMN = [3, 4, 5], [1, 4, 7]
CROSS = [1, 3, 4, 5, 7]


@lru_cache(maxsize=64)
def window(lattice: Lattice, beyond: Beyond = "edge", side: int = 3) -> Ids:
    """(crystals, side²): the square of crystals around each in its own layer, row by row."""
    padded = [np.pad(ids + 1, side // 2, beyond) - 1 for ids in lattice.ids]
    return np.concatenate([sliding_window_view(ids, (side, side)).reshape(-1, side**2) for ids in padded])


@lru_cache(maxsize=16)
def overlying(lattice: Lattice) -> Ids:
    """(crystals, 4): the other layer's crystals that lie partly over each, row by row; -1 for none."""
    return np.column_stack([lattice.beside(dx, dy) for dy in (-0.5, 0.5) for dx in (-0.5, 0.5)])


@lru_cache(maxsize=16)
def nearest(lattice: Lattice) -> Ids:
    """(crystals, 4): the nearest four in any layer. A crystal stands in itself for one beyond the edge."""
    found = overlying(lattice) if lattice.layered else window(lattice)[:, [ABOVE, LEFT, RIGHT, BELOW]]
    return np.where(found >= 0, found, np.arange(lattice.size)[:, None])


@lru_cache(maxsize=16)
def cells(lattice: Lattice) -> Ids:
    """(cells, 4): the corners of each square of four neighbours in one layer, row by row."""
    corners = window(lattice, "constant")[:, [4, RIGHT, BELOW, 8]]
    return corners[(corners >= 0).all(axis=1)]


def around(lattice: Lattice, values: Floats, weights: Floats, part: list[int] | None = None) -> Floats:
    """The weighted mean of (crystals, k) values over each crystal's 3x3 window, or a `part` of it."""
    both = np.column_stack([values * weights[:, None], weights + 1e-9])
    sums = both.take(window(lattice).T[part or slice(None)], axis=0).sum(axis=0)
    return sums[:, :-1] / sums[:, -1:]


def flagged(flags: Mask, others: Ids, beyond: bool = False) -> Mask:
    """The `flags` of the crystals `others`, and `beyond` where there is none."""
    return np.append(flags, beyond)[others]


def corners(lattice: Lattice) -> Ids:
    return np.concatenate([ids[[0, -1]][:, [0, -1]].ravel() for ids in lattice.ids])


@lru_cache(maxsize=16)
def from_corners(lattice: Lattice) -> Ids:
    """(pairs, 2): each corner of a layer, and the crystal that lies diagonally inside it."""
    outer = [ids for ids in lattice.ids if min(ids.shape) > 2]
    pairs = [(ids[::r, ::c][0, 0], ids[::r, ::c][1, 1]) for ids in outer for r in (1, -1) for c in (1, -1)]
    return np.array(pairs, np.intp).reshape(-1, 2)


def steps(lattice: Lattice, centres: Floats, pitch: Floats) -> tuple[Floats, Floats]:
    """The local step from column to column and from row to row. A lone line steps sideways by `pitch`."""
    near, found = window(lattice), []
    for axis, (before, after) in enumerate(((LEFT, RIGHT), (ABOVE, BELOW))):
        first, last = near[:, before], near[:, after]
        lines = (lattice.places[last, axis] - lattice.places[first, axis])[:, None]
        step = (centres[last] - centres[first]) / np.maximum(lines, 1)
        found.append(np.where(lines > 0, step, pitch * np.eye(2)[axis]))
    return found[0], found[1]


@lru_cache(maxsize=16)
def on_line(lattice: Lattice) -> Floats:
    """(lines, crystals): 1 where the crystal lies on that one of the lattice's lines, and otherwise 0."""
    members = np.zeros((len(lattice.lines), lattice.size))
    for row, line in zip(members, lattice.lines, strict=True):
        row[line.crystals] = 1
    return members
