"""Giving peaks their row and column by their order alone, however uneven the gaps between the lines.

The assignment of peaks to a regular grid by the least squared distance keeps their order along both axes. It
errs where a peak is missing, so lines are then drawn through the peaks as assigned, and it is made again.
"""

import numpy as np

from petlut.calibration.model.lattice import Ids, Lattice
from petlut.calibration.numbering import prior
from petlut.calibration.numbering.peaks import Peaks
from petlut.support.arrays import Floats

_MOST_ROUNDS = 6
_OUTLIER = 0.15  # pitches from the lines at which a peak loses half of its say in them
_PRECISION = 20.0  # of a peak, in 1 / pitch², when lines are drawn: little, so that they stay stiff
_SHARED = 0.5  # a peak is taken for n + 1 crystals if it has the counts of n + this many


def assigned(sites: Floats, points: Floats) -> Ids:
    """The point that each site takes, or -1."""
    from scipy.optimize import linear_sum_assignment

    costs = (sites * sites).sum(axis=1)[:, None] + (points * points).sum(axis=1) - 2 * sites @ points.T
    takers, taken = linear_sum_assignment(costs)
    chosen = np.full(len(sites), -1)
    chosen[takers] = taken
    return chosen


def _medians(values: Floats, axis: int) -> Floats:
    """As `np.nanmedian`, but quick for short lines, and 0 for a line without values."""
    ranked, known = np.sort(values, axis=axis), (~np.isnan(values)).sum(axis=axis, keepdims=True)
    middle = (np.take_along_axis(ranked, at, axis) for at in (np.maximum(known - 1, 0) // 2, known // 2))
    return np.nan_to_num(sum(middle, np.zeros(1)) / 2)


def _lines_through(lattice: Lattice, centres: Floats, even: Floats) -> Floats:
    """The smooth lines, with any gaps between them, on which most of `centres` lie. Some may be NaN."""
    straight = even.copy()
    for layer, lines in zip(lattice.split(centres), lattice.split(straight), strict=True):
        for axis in (0, 1, 0, 1):
            lines += _medians(layer - lines, axis)
    left, bent = np.nan_to_num(centres - straight), np.zeros(centres.shape)
    for _ in range(2):
        say = ~np.isnan(centres[:, :1]) / (1 + (((left - bent) / _OUTLIER) ** 2).sum(axis=1, keepdims=True))
        bent = prior.smoothed(lattice, left, _PRECISION * say**2)
    return straight + bent


def by_order(lattice: Lattice, points: Floats) -> Ids:
    """The point that each crystal takes, or -1. Points are in pitches."""
    low, high = points.min(axis=0), points.max(axis=0)
    places = lattice.places - lattice.places.min(axis=0)
    even = (low + high) / 2 + (places - places.max(axis=0) / 2) * (high - low) / np.maximum(
        places.max(axis=0), 1
    )
    chosen = assigned(even, points)
    for _ in range(_MOST_ROUNDS):
        centres = np.where(chosen[:, None] >= 0, points[chosen], np.nan)
        before, chosen = chosen, assigned(_lines_through(lattice, centres, even), points)
        if np.array_equal(before, chosen):
            break
    return chosen


def shared_out(peaks: Peaks, crystals: int) -> Ids:
    """The peaks, each as many times as its counts say that it has crystals, up to `crystals` in all."""
    counts = peaks.strength * crystals / peaks.strength.sum()
    shares = np.ones(len(counts), int)
    for _ in range(crystals - len(counts)):
        fullest = np.argmax(excess := counts / (shares + _SHARED))
        if excess[fullest] < 1:
            break
        shares[fullest] += 1
    return np.repeat(np.arange(len(counts)), shares)


def centres_on(lattice: Lattice, peaks: Peaks, used: Ids, pitch: Floats, width: Floats) -> Floats:
    """Centres on the peaks `used`. Crystals that share a peak are set `width` apart, in their order."""
    chosen = by_order(lattice, peaks.points[used] / pitch)
    found = chosen >= 0
    peak, places = used[chosen[found]], lattice.places[found]
    middles = (
        np.column_stack([np.bincount(peak, each)[peak] for each in places.T]) / np.bincount(peak)[peak, None]
    )
    centres = np.full((lattice.size, 2), np.nan)
    centres[found] = peaks.points[peak] + (places - middles) * width
    return prior.completed(lattice, centres)
