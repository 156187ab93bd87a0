"""Giving peaks their row and column by their order alone, however uneven the gaps between the lines.

The assignment of peaks to a regular grid by the least squared distance keeps their order along both axes. It
errs where a peak is missing, so lines are then drawn through the peaks as assigned, and it is made again.
"""

from itertools import product

import numpy as np

from petlut.calibration.model.lattice import Ids, Lattice
from petlut.calibration.numbering import neighbours, prior
from petlut.calibration.numbering.peaks import Peaks
from petlut.support.arrays import Floats

_MOST_ROUNDS = 6
_OUTLIER = 0.15  # pitches from the lines at which a peak loses half of its say in them
_PRECISION = 20.0  # of a peak, in 1 / pitch², when lines are drawn: little, so that they stay stiff
_WARP_DEGREE = 3  # of the polynomial that stands for the readout's distortion
_ALIGNINGS = 3
_REACH = 0.8  # of the gap to the next line, within which a peak is a crystal's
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


def _in_order(lattice: Lattice, centres: Floats) -> Floats:
    """`centres` with the x of each row and the y of each column sorted, so that a swap does no harm."""
    ordered = centres.copy()
    for kind, _, _, line in lattice.lines:
        axis = int(kind == "column")
        known = line[~np.isnan(centres[line, axis])]
        ordered[known, axis] = np.sort(centres[known, axis])
    return ordered


def _warp(straight: Floats, left: Floats, warp: Floats) -> Floats:
    """The polynomial of the places `straight` that most of `left` follow, starting from `warp`."""
    x, y = ((straight - straight.mean(axis=0)) / (straight.std(axis=0) + 1e-9)).T
    powers = np.ndindex(_WARP_DEGREE, _WARP_DEGREE)
    terms = np.column_stack([x**i * y**j for i, j in powers if i + j <= _WARP_DEGREE])
    for _ in range(2):
        misfit = np.linalg.norm(left - warp, axis=1, keepdims=True)
        say = np.nan_to_num(1 / np.hypot(np.nanmedian(misfit) + 1e-3, misfit) ** 2)
        warp = terms @ np.linalg.lstsq(terms * say, np.nan_to_num(left) * say)[0]
    return warp


def _say(offsets: Floats) -> Floats:
    return 1 / (1 + ((offsets / _OUTLIER) ** 2).sum(axis=1, keepdims=True))


def _lines_through(lattice: Lattice, centres: Floats, even: Floats) -> Floats:
    """The smooth lines, with any gaps between them, on which most of `centres` lie. Some may be NaN."""
    centres, straight, warp = _in_order(lattice, centres), even.copy(), np.zeros(even.shape)
    for _ in range(3):
        layers = zip(lattice.split(centres - warp - straight), lattice.split(straight), strict=True)
        for (left, lines), axis in product(layers, (0, 1)):
            lines[..., axis] += _medians(left[..., axis], axis)
        warp = _warp(straight, centres - straight, warp)
    left, bent = np.nan_to_num(centres - straight - warp), np.zeros(centres.shape)
    for _ in range(2):
        say = ~np.isnan(centres[:, :1]) * _say(left - bent)
        bent = prior.smoothed(lattice, left, _PRECISION * say**2)
    return straight + warp + bent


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


def _about_their_mean(places: Floats, peak: Ids) -> Floats:
    """Each place less the mean of those that have the same peak."""
    sums = np.column_stack([np.bincount(peak, each)[peak] for each in places.T])
    return places - sums / np.bincount(peak)[peak, None]


def centres_on(lattice: Lattice, peaks: Peaks, used: Ids, pitch: Floats, width: Floats) -> Floats:
    """Centres on the peaks `used`. Crystals that share a peak are set `width` apart, in their order."""
    chosen = by_order(lattice, peaks.points[used] / pitch)
    found = chosen >= 0
    peak, centres = used[chosen[found]], np.full((lattice.size, 2), np.nan)
    centres[found] = peaks.points[peak] + _about_their_mean(lattice.places[found], peak) * width
    return prior.completed(lattice, centres)


def _room(lattice: Lattice, sheet: Floats, grain: float) -> Floats:
    """How far each crystal is from the nearest next column, and from the nearest next row."""
    room = np.ones(sheet.shape)
    np.minimum.at(room, neighbours.cells(lattice), prior.line_gaps(lattice, sheet)[:, None])
    return np.maximum(room, 2 * grain)


def aligned(lattice: Lattice, start: Floats, points: Floats, grain: float) -> Floats:
    """`start` with each crystal on the peak that its lines lead to, or between the peaks if there is none.

    Least squares cannot tell the lines of a tight pair apart, and gives a dead crystal another's peak. Here
    distances count against the gaps between the lines, and a peak may have any number of crystals.
    All is in pitches.
    """
    centres, sheet = start, _lines_through(lattice, start, np.zeros(start.shape))
    for _ in range(_ALIGNINGS):
        spreads = prior.spreads_for(lattice, sheet, grain)
        sheet = prior.smoothed(lattice, centres, (_say(centres - sheet) / grain) ** 2, spreads)
        room = _room(lattice, sheet, grain)
        apart = np.hypot(*((points[:, axis] - sheet[:, axis, None]) / room[:, axis, None] for axis in (0, 1)))
        near, centres = apart.min(axis=1) < _REACH, sheet.copy()
        peak = apart.argmin(axis=1)[near]
        centres[near] = points[peak] + _about_their_mean(sheet[near], peak)
    return centres
