"""Bounded least squares for a sum of two convolved exponentials and one known curve.

Every compartment model has this form. Its five parameters are the two amplitudes, the known curve's
factor, and the two rates' positions in [-1, 1], over which `series` [term, frame] is the Chebyshev series
of the convolved input. A parameter whose bounds meet is fixed. All curves arrive already weighted.

The amplitudes are solved at every pair of rates on a grid, and Levenberg-Marquardt descends from each of
the grid's best valleys. The deepest wins, except that one whose fast rate is unusually high has a handicap.
"""

import math

import numpy as np

from petlut.support.arrays import Floats
from petlut.support.jit import kernel

SLOW, FAST, KNOWN, SLOW_RATE, FAST_RATE = range(5)
PARAMETERS = 5

_VALLEYS = 4
_MAX_STEPS = 500
_TOLERANCE = 1e-11
_MAX_DAMPING = 1e10


@kernel
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@kernel
def _response(series: Floats, position: float, value: Floats, slope: Floats) -> None:
    """Sum the series and its derivative, by the recurrences of both kinds of Chebyshev polynomial."""
    for frame in range(len(value)):
        value[frame] = series[0, frame]
        slope[frame] = 0.0
    first_before, first, second_before, second = 1.0, position, 0.0, 1.0
    for term in range(1, len(series)):
        for frame in range(len(value)):
            value[frame] += first * series[term, frame]
            slope[frame] += term * second * series[term, frame]
        first_before, first = first, 2 * position * first - first_before
        second_before, second = second, 2 * position * second - second_before


@kernel
def _evaluate(series: Floats, known: Floats, curve: Floats, point: Floats, work: Floats) -> float:
    """Fill `work` with the model's derivative by each parameter, then the residual; return the cost."""
    _response(series, point[SLOW_RATE], work[SLOW], work[SLOW_RATE])
    _response(series, point[FAST_RATE], work[FAST], work[FAST_RATE])
    for frame in range(len(curve)):
        work[KNOWN, frame] = known[frame]
        work[SLOW_RATE, frame] *= point[SLOW]
        work[FAST_RATE, frame] *= point[FAST]
        tissue = point[SLOW] * work[SLOW, frame] + point[FAST] * work[FAST, frame]
        work[PARAMETERS, frame] = curve[frame] - tissue - point[KNOWN] * known[frame]
    return _dot(work[PARAMETERS], work[PARAMETERS])


@kernel
def _step(system: Floats, size: int, point: Floats, bounds: Floats, out: Floats) -> None:
    """Move `point` to `out` by the normal equations `system` [size, size + 1], which are overwritten.

    A parameter that would leave its bounds stops there, and the others are solved again without it.
    """
    for row in range(size):
        out[row] = point[row]
    held = 0
    for row in range(size):
        outward = bounds[0, row] if system[row, size] < 0 else bounds[1, row]
        if bounds[0, row] == bounds[1, row] or point[row] == outward or system[row, row] <= 0:
            held |= 1 << row
    # The lower half of `system` is scratch, for Gauss-Jordan elimination.
    scratch = system[PARAMETERS:]
    for _ in range(size):
        for row in range(size):
            for column in range(size + 1):
                scratch[row, column] = 0.0 if held >> row & 1 else system[row, column]
            if held >> row & 1:
                scratch[row, row] = 1.0
                scratch[row, size] = out[row] - point[row]
        for pivot in range(size):
            for row in range(size):
                if row != pivot:
                    factor = scratch[row, pivot] / scratch[pivot, pivot]
                    for column in range(pivot + 1, size + 1):
                        scratch[row, column] -= factor * scratch[pivot, column]
        soonest, reach = -1, 1.0
        for row in range(size):
            if not held >> row & 1:
                move = scratch[row, size] / scratch[row, row]
                out[row] = min(max(point[row] + move, bounds[0, row]), bounds[1, row])
                if out[row] != point[row] + move and (out[row] - point[row]) / move < reach:
                    soonest, reach = row, (out[row] - point[row]) / move
        if soonest < 0:
            return
        held |= 1 << soonest


@kernel
def _descend(
    series: Floats, known: Floats, curve: Floats, bounds: Floats, point: Floats
) -> tuple[float, bool]:
    """Move `point` to the bottom of its valley. Return the cost there, and whether it was reached."""
    work, tried = np.empty((PARAMETERS + 1, len(curve))), np.empty((PARAMETERS + 1, len(curve)))
    system, trial = np.empty((2 * PARAMETERS, PARAMETERS + 1)), np.empty(PARAMETERS)
    cost, damping = _evaluate(series, known, curve, point, work), 1e-4
    for _ in range(_MAX_STEPS):
        for row in range(PARAMETERS):
            for column in range(PARAMETERS + 1):
                system[row, column] = _dot(work[row], work[column])
            system[row, row] *= 1 + damping
        _step(system, PARAMETERS, point, bounds, trial)
        trial_cost = _evaluate(series, known, curve, trial, tried)
        if trial_cost <= cost:
            settled = cost - trial_cost <= _TOLERANCE * cost
            for row in range(PARAMETERS):
                point[row] = trial[row]
            work, tried, cost, damping = tried, work, trial_cost, max(damping / 5, 1e-12)
            if settled:
                return cost, True
        else:
            damping *= 4
            if damping > _MAX_DAMPING:
                return cost, True
    return cost, False


@kernel
def _survey(
    gram: Floats, overlap: Floats, slow_count: int, bounds: Floats, costs: Floats, found: Floats
) -> None:
    """Solve the three linear parameters at each pair of rates whose cost is not marked infinite.

    `gram` and `overlap` are the products of the slow responses, the fast ones and the known curve with
    each other and with the measured curve.
    """
    system, origin = np.empty((2 * PARAMETERS, PARAMETERS + 1)), np.empty(3)
    for slow in range(costs.shape[0]):
        for fast in range(costs.shape[1]):
            if math.isinf(costs[slow, fast]):
                continue
            curves, amplitudes = (slow, slow_count + fast, len(gram) - 1), found[slow, fast]
            for row in range(3):
                origin[row] = min(max(1e-12, bounds[0, row]), bounds[1, row])
            for row in range(3):
                system[row, 3] = overlap[curves[row]]
                for column in range(3):
                    system[row, column] = gram[curves[row], curves[column]]
                    system[row, 3] -= system[row, column] * origin[column]
                system[row, row] *= 1 + 1e-12
            _step(system, 3, origin, bounds, amplitudes)
            cost = 0.0
            for row in range(3):
                cost -= 2 * amplitudes[row] * overlap[curves[row]]
                for column in range(3):
                    cost += amplitudes[row] * amplitudes[column] * gram[curves[row], curves[column]]
            costs[slow, fast] = cost if math.isfinite(cost) else 0.0


@kernel
def _next_valley(costs: Floats, above: float) -> tuple[int, int]:
    """The lowest local minimum of the grid that lies above a given cost, or (-1, -1)."""
    rows, columns = costs.shape
    best, lowest = (-1, -1), math.inf
    for row in range(rows):
        for column in range(columns):
            cost = costs[row, column]
            if above < cost < lowest:
                least = cost
                for near_row in range(max(row - 1, 0), min(row + 2, rows)):
                    for near_column in range(max(column - 1, 0), min(column + 2, columns)):
                        least = min(least, costs[near_row, near_column])
                if least == cost:
                    best, lowest = (row, column), cost
    return best


@kernel
def search(
    series: Floats,
    known: Floats,
    curves: Floats,
    bounds: Floats,
    slow_grid: Floats,
    fast_grid: Floats,
    gram: Floats,
    overlaps: Floats,
    fastest_usual: float,
    handicap: float,
    points: Floats,
    work: Floats,
    converged: np.ndarray,
) -> None:
    """Fit each curve: its parameters go to `points`, and its derivatives and residual to `work`."""
    costs = np.empty((len(slow_grid), len(fast_grid)))
    found, point = np.empty((len(slow_grid), len(fast_grid), 3)), np.empty(PARAMETERS)
    for slow in range(len(slow_grid)):
        for fast in range(len(fast_grid)):
            costs[slow, fast] = 0.0 if slow_grid[slow] < fast_grid[fast] else math.inf
    for index in range(len(curves)):
        _survey(gram, overlaps[index], len(slow_grid), bounds, costs, found)
        best, above = math.inf, -math.inf
        for _ in range(_VALLEYS):
            slow, fast = _next_valley(costs, above)
            if slow < 0:
                break
            above = costs[slow, fast] + 1e-12 * abs(costs[slow, fast])
            for row in range(3):
                point[row] = found[slow, fast, row]
            point[SLOW_RATE], point[FAST_RATE] = slow_grid[slow], fast_grid[fast]
            cost, settled = _descend(series, known, curves[index], bounds, point)
            if point[FAST_RATE] > fastest_usual:
                cost *= handicap
            if cost < best:
                best, converged[index] = cost, settled
                for row in range(PARAMETERS):
                    points[index, row] = point[row]
        _evaluate(series, known, curves[index], points[index], work[index])
