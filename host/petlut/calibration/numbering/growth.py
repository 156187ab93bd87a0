"""Giving peaks their row and column by growing a lattice outward from one clear cell.

A node is predicted by completing parallelograms of nodes already placed, which holds however uneven the
pitch and follows any gentle bend. A new row or column is opened only when nothing else can be placed, and
only where neighbouring lines agree on the step to it. The surest move is always made first, so dead
crystals and blurred corners are surrounded before they are entered. No grid size is assumed.
"""

import math

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.model.lattice import MAX_SIDE
from petlut.support.arrays import Floats
from petlut.support.jit import kernel

Nodes = NDArray[np.int64]  # [row, col]: the index of a peak, or -1
Points = NDArray[np.complex128]  # x + iy

_TOLERANCE = 0.42  # pitches between a prediction and its peak
_OPENING = 0.25  # the cost of opening a line, on the same scale
_MARGIN = 3


@kernel
def _in_basis(offset: complex, along: complex, across: complex) -> tuple[float, float]:
    area = along.real * across.imag - along.imag * across.real
    return (
        (offset.real * across.imag - offset.imag * across.real) / area,
        (along.real * offset.imag - along.imag * offset.real) / area,
    )


@kernel
def _ahead(points: Points, start: int, along: complex, across: complex) -> int:
    """The first peak that lies from `start` in the direction `along`, or -1."""
    best, least = -1, 2.2**2
    for peak in range(len(points)):
        u, v = _in_basis(points[peak] - points[start], along, across)
        if u > 0.25 and abs(v) < 0.55 and u * u + 5 * v * v < least:
            best, least = peak, u * u + 5 * v * v
    return best


@kernel
def cells(points: Points, along: complex, across: complex, corners: Nodes, misfit: Floats) -> None:
    """For each peak, the three others that make a cell with it, and how far that is from a parallelogram."""
    for peak in range(len(points)):
        right, below = _ahead(points, peak, along, across), _ahead(points, peak, across, along)
        if right < 0 or below < 0 or right == below:
            continue
        far = _ahead(points, right, across, along)
        if far >= 0 and far == _ahead(points, below, along, across):
            a, b = points[right] - points[peak], points[below] - points[peak]
            u, v = _in_basis(points[far] - points[peak] - a - b, a, b)
            corners[peak, 0], corners[peak, 1], corners[peak, 2] = right, below, far
            misfit[peak] = math.hypot(u, v)


@kernel
def _complete(points: Points, nodes: Nodes, row: int, col: int) -> tuple[float, int]:
    """The cost and the peak for a node that parallelograms predict; the cost is -1 if none does."""
    guess = along = across = 0j
    total = 0.0
    for dr in (-2, -1, 1, 2):
        for dc in (-2, -1, 1, 2):
            beside, above, opposite = nodes[row, col + dc], nodes[row + dr, col], nodes[row + dr, col + dc]
            if min(beside, above, opposite) >= 0:
                weight = 1 / (dr * dc) ** 2
                guess += weight * (points[beside] + points[above] - points[opposite])
                along += weight * (points[opposite] - points[above]) / dc
                across += weight * (points[opposite] - points[beside]) / dr
                total += weight
    if total == 0:
        return -1.0, -1
    best, least = -1, _TOLERANCE**2
    for peak in range(len(points)):
        u, v = _in_basis(points[peak] - guess / total, along / total, across / total)
        if u * u + v * v < least:
            best, least = peak, u * u + v * v
    return math.sqrt(least) + 0.05 / math.sqrt(total), best


@kernel
def _open(points: Points, nodes: Nodes, row: int, col: int) -> tuple[float, int]:
    """The cost and the peak for a node just beyond the placed ones, on the word of the lines beside it."""
    best, least = -1, np.inf
    for dr, dc in ((0, 1), (0, -1), (1, 0), (-1, 0)):
        last, before = nodes[row + dr, col + dc], nodes[row + 2 * dr, col + 2 * dc]
        if min(last, before) < 0:
            continue
        along = points[last] - points[before]
        peak, cost, witnesses = -1, 0.0, 0
        for side in (-1, 1):
            beside = nodes[row + dr + side * dc, col + dc + side * dr]
            if beside < 0:
                continue
            across = points[beside] - points[last]
            own, other = _ahead(points, last, along, across), _ahead(points, beside, along, across)
            if min(own, other) < 0 or own == other:
                continue
            step = points[own] - points[last]
            u, v = _in_basis(points[other] - points[beside] - step, step, across)
            if math.hypot(u, v) < _TOLERANCE:
                peak, witnesses = own, witnesses + 1
                cost += math.hypot(u, v) + 0.3 * abs(_in_basis(step, along, across)[1])
        if witnesses and _OPENING + cost / witnesses + 0.3 * (2 - witnesses) < least:
            best, least = peak, _OPENING + cost / witnesses + 0.3 * (2 - witnesses)
    return least, best


@kernel
def _grow(points: Points, nodes: Nodes, taken: NDArray[np.bool_], cost: Floats, choice: Nodes) -> None:
    """Place peaks until no move is left. `cost` is NaN where a node must be looked at, else infinite."""
    height, width = nodes.shape
    while True:
        least, at_row, at_col = np.inf, 0, 0
        for row in range(_MARGIN, height - _MARGIN):
            for col in range(_MARGIN, width - _MARGIN):
                if math.isnan(cost[row, col]):
                    price, peak = np.inf, -1
                    if nodes[row, col] < 0:
                        price, peak = _complete(points, nodes, row, col)
                        if price < 0:
                            price, peak = _open(points, nodes, row, col)
                    cost[row, col], choice[row, col] = (price if peak >= 0 else np.inf), peak
                if cost[row, col] < least and not taken[choice[row, col]]:
                    least, at_row, at_col = cost[row, col], row, col
        if least == np.inf:
            return
        nodes[at_row, at_col] = choice[at_row, at_col]
        taken[choice[at_row, at_col]] = True
        for row in range(at_row - 2, at_row + 3):
            for col in range(at_col - 2, at_col + 3):
                cost[row, col] = np.nan


def seeds(points: Floats, along: complex, across: complex, near: Floats) -> Nodes:
    """(cells, 2, 2) peaks to grow from, the best first: regular, among regular ones, and close to `near`."""
    corners, misfit = np.full((len(points), 3), -1), np.full(len(points), 1.0)
    cells(points @ np.array([1, 1j]), along, across, corners, misfit)
    whole = np.flatnonzero(misfit < _TOLERANCE)
    basis = np.array([[along.real, along.imag], [across.real, across.imag]])
    distance = np.linalg.norm((points[whole] - near) @ np.linalg.inv(basis), axis=1)
    score = misfit[whole] + 0.2 * misfit[corners[whole]].sum(axis=1) + 0.06 * distance
    return np.column_stack([whole, corners[whole]])[np.argsort(score)].reshape(-1, 2, 2)


def grow(points: Floats, seed: Nodes) -> Nodes:
    """The lattice that grows from the cell `seed`, trimmed to the rows and columns that it reached."""
    reach = min(len(points) // 2, 3 * math.isqrt(len(points)) + 8, 2 * MAX_SIDE) + _MARGIN
    nodes = np.full((2 * reach + 2, 2 * reach + 2), -1)
    nodes[reach : reach + 2, reach : reach + 2] = seed
    cost = np.full(nodes.shape, np.inf)
    cost[reach - 1 : reach + 3, reach - 1 : reach + 3] = np.nan
    taken = np.isin(np.arange(len(points)), seed)
    _grow(points @ np.array([1, 1j]), nodes, taken, cost, np.zeros_like(nodes))
    rows, cols = np.nonzero(nodes >= 0)
    return nodes[rows.min() : rows.max() + 1, cols.min() : cols.max() + 1]
