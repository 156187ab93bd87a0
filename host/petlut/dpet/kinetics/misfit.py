"""Tests of whether a model suits a curve. A model's record names those that apply to it.

Each takes (fits, curves, frames, the input) and returns its flag and the curves that get it. The scatter of
a large region's curve is so small that every model misses it significantly, so a misfit must also be large:
the limits lie beyond what suitable models leave of measured PBR28, MC1, PiB and FDG curves.
"""

import numpy as np

from petlut.dpet.kinetics.result import TOO_SLOW, Fits
from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import InputFunction
from petlut.support.arrays import Floats, Mask

Finding = tuple[str, Mask]

# The bolus's first pass is always fitted roughly, because of dispersion and sparse samples.
_AFTER_THE_BOLUS_SECONDS = 180.0
_LARGEST_TREND = 0.06
# In standard deviations.
_SIGNIFICANT_TREND, _SIGNIFICANT_BEND = 2.33, 3.5
# By how much of itself a plot's slope may change from its first point to its last.
_LARGEST_PATLAK_BEND, _LARGEST_LOGAN_BEND = 0.5, 0.75
_FEWEST_POINTS_FOR_A_BEND = 5
# A curve that ends under this share of its level at t* is mostly not trapped.
_WASHING_OUT = 0.85
# In scan lengths: the time to equilibrium, which Logan's intercept is, and that for trapped tracer to leave.
_LONGEST_EQUILIBRATION, _SHORTEST_TRAPPING = 1.15, 2.0
# Of K1 or VT, when a second tissue is added.
_LARGEST_CHANGE = 0.1
# An improvement in the fit by less than this share of the curve is rounding.
_NEGLIGIBLE = 1e-3


def trend(fits: Fits, curves: Floats, frames: Frames, _: object) -> Finding:
    """Neighbouring residuals share a misfit but not their noise, so their product measures the misfit."""
    late = fits.used & (frames.start >= min(_AFTER_THE_BOLUS_SECONDS, frames.end[-1] / 10))
    root_weights = np.sqrt(frames.weights[late])
    residuals, signal = (curves - fits.fitted)[:, late] * root_weights, curves[:, late] * root_weights
    shared = np.vecdot(residuals[:, 1:], residuals[:, :-1])
    significant = shared * np.sqrt(late.sum()) > _SIGNIFICANT_TREND * np.vecdot(residuals, residuals)
    large = shared > _LARGEST_TREND**2 * np.vecdot(signal, signal)
    return "misfit: the residuals have a trend", significant & large


def _two_tissues(fits: Fits, curves: Floats, frames: Frames, blood: InputFunction) -> tuple[Floats, Mask]:
    """The amplitudes and rates of two reversible compartments, and where they fit significantly better."""
    from petlut.dpet.kinetics.compartments import TWO_TISSUES, driven_by
    from petlut.dpet.kinetics.exponentials import handicap, solve
    from petlut.dpet.kinetics.search import KNOWN

    bounds = TWO_TISSUES.limits()
    if not fits.errors["vB"].any():
        bounds[:, KNOWN] = fits.values["vB"][0]
    richer = solve(curves, frames, *driven_by(blood, frames, fits.delay or 0.0), bounds)
    floor = _NEGLIGIBLE**2 * curves**2 @ frames.weights
    return richer.points, richer.wrss * handicap(frames, bounds) + floor < fits.wrss


def second_tissue(fits: Fits, curves: Floats, frames: Frames, blood: InputFunction) -> Finding:
    points, better = _two_tissues(fits, curves, frames, blood)
    slow, fast, vb, slow_rate, fast_rate = points.T
    theirs = {"K1": slow + fast, "VT": slow / slow_rate + fast / fast_rate}
    change = np.max(
        [np.abs(value / (1 - vb) / fits.values[name] - 1) for name, value in theirs.items()], axis=0
    )
    return "misfit: one tissue is not enough", better & (change > _LARGEST_CHANGE)


def release(fits: Fits, curves: Floats, frames: Frames, blood: InputFunction) -> Finding:
    points, better = _two_tissues(fits, curves, frames, blood)
    _, _, _, slow_rate, _ = points.T
    return "misfit: the tracer is not trapped", better & (
        slow_rate * frames.end[-1] / 60 > 1 / _SHORTEST_TRAPPING
    )


def _bend(fits: Fits) -> tuple[Floats, Mask]:
    """How much of itself a plot's slope changes along it, by a parabola, and where that is significant."""
    assert fits.plot is not None
    x, y = (np.nan_to_num(axis - axis.mean(axis=1, keepdims=True)) for axis in (fits.plot.x, fits.plot.y))
    if x.shape[1] < _FEWEST_POINTS_FOR_A_BEND:
        return np.zeros(len(x)), np.zeros(len(x), dtype=bool)

    def along(base: Floats, values: Floats) -> Floats:
        return np.sum(base * values, axis=1, keepdims=True) / np.sum(base**2, axis=1, keepdims=True)

    square = x**2 - np.mean(x**2, axis=1, keepdims=True)
    square -= along(x, square) * x
    slope, curvature = along(x, y), along(square, y)
    variance = np.sum((y - slope * x - curvature * square) ** 2, axis=1) / (x.shape[1] - 3)
    significant = np.sum((curvature * square) ** 2, axis=1) > _SIGNIFICANT_BEND**2 * variance
    return np.abs(2 * curvature / slope)[:, 0] * np.ptp(x, axis=1), significant


def patlak_bend(fits: Fits, curves: Floats, frames: Frames, _: object) -> Finding:
    """A few noisy points seldom prove a bend, so tissue that is washing out counts as the proof."""
    bend, significant = _bend(fits)
    first, _middle, last = (part.mean(axis=1) for part in np.array_split(curves[:, fits.used], 3, axis=1))
    bent = (bend > _LARGEST_PATLAK_BEND) & (significant | (last < _WASHING_OUT * first))
    return "misfit: the plot is not straight", bent


def logan_bend(fits: Fits, curves: Floats, frames: Frames, _: object) -> Finding:
    bend, significant = _bend(fits)
    return "misfit: the plot is not straight", significant & (bend > _LARGEST_LOGAN_BEND)


def equilibrium(fits: Fits, curves: Floats, frames: Frames, _: object) -> Finding:
    return TOO_SLOW, -fits.values["intercept"] > _LONGEST_EQUILIBRATION * frames.end[-1] / 60
