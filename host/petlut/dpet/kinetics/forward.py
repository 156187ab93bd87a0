"""Tissue curves from rate constants, exact for an input that is straight between its samples."""

import math

import numpy as np

from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import InputFunction, frame_means
from petlut.support.arrays import Floats
from petlut.support.errors import InputError
from petlut.support.jit import kernel

_SERIES_BELOW = 0.03


@kernel
def _phi(x: float) -> tuple[float, float, float, float]:
    """exp(-x), and the functions phi1, phi2 and phi3 of exponential integrators at -x."""
    if x < _SERIES_BELOW:
        third = 1 / 6 - x * (1 / 24 - x * (1 / 120 - x * (1 / 720 - x / 5040)))
        second = 0.5 - x * third
        first = 1 - x * second
        return 1 - x * first, first, second, third
    left = math.exp(-x)
    first = (1 - left) / x
    second = (1 - first) / x
    return left, first, second, (0.5 - second) / x


@kernel
def _areas(
    steps: Floats, begin: Floats, finish: Floats, frame: np.ndarray, rates: Floats, out: Floats
) -> None:
    """Step dE/dt = input - rate * E along the input's segments, adding E's area to each one's frame."""
    for row in range(len(rates)):
        level, known_step = 0.0, -1.0
        left = first = second = third = 0.0
        for segment in range(len(steps)):
            step, rise = steps[segment], finish[segment] - begin[segment]
            if abs(step - known_step) > 1e-12:
                left, first, second, third = _phi(rates[row] * step)
                known_step = step
            if frame[segment] >= 0:
                fed = step * (begin[segment] * second + rise * third)
                out[row, frame[segment]] += step * (level * first + fed)
            level = level * left + step * (begin[segment] * first + rise * second)


def responses(time: Floats, values: Floats, frames: Frames, rates: Floats) -> Floats:
    """Frame means of an input curve convolved with exp(-rate t), as [rate, frame]. Rates are per minute."""
    knots = np.unique(np.concatenate([time, frames.start, frames.end]))
    knots = knots[(knots >= time[0]) & (knots <= frames.end[-1])]
    levels = np.interp(knots, time, values)
    frame = np.searchsorted(frames.start, knots[:-1], side="right") - 1
    frame[knots[:-1] >= frames.end[frame]] = -1
    areas = np.zeros((len(rates), len(frames)))
    _areas(np.diff(knots) / 60, levels[:-1], levels[1:], frame, rates, areas)
    return areas / (frames.duration / 60)


def tissue_curve(
    frames: Frames,
    blood: InputFunction,
    *,
    K1: float,
    k2: float,
    k3: float = 0.0,
    k4: float = 0.0,
    vB: float = 0.0,
    delay: float = 0.0,
) -> Floats:
    """Frame means of (1 - vB) tissue + vB whole blood, for one or two tissue compartments.

    Rates are per minute. The tissue meets the input `delay` seconds after the blood's own clock.
    """
    if not min(K1, k2, k3, k4) >= 0:
        raise InputError("Rate constants cannot be negative.")
    total = k2 + k3 + k4
    gap = math.sqrt(max(total**2 - 4 * k2 * k4, 0.0))
    slow, fast = max(total - gap, 0.0) / 2, (total + gap) / 2
    share = (k3 + k4 - slow) / gap if gap else 1.0
    time = blood.time + delay
    tissue = np.array([share, 1 - share]) @ responses(time, blood.plasma, frames, np.array([slow, fast]))
    return (1 - vB) * K1 * tissue + vB * frame_means(time, blood.whole_blood, frames)
