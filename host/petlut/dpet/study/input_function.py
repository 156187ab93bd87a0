"""The curve that drives a model: arterial blood, or a reference region."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from petlut.dpet.study.frames import Frames
from petlut.support.arrays import Floats, Mask
from petlut.support.errors import InputError

# mL/cm3/min. Renal cortex, the best-perfused tissue, has a flow of about 4.
MAX_K1 = 6.0
# The blood in a tissue's vessels alone gives it more than this share of the blood's peak.
_MIN_PEAK_RATIO = 0.003
# A tissue's activity over whole blood's in the first minutes. Its vessels alone give it the lower, and it
# takes a K1 of about 2 to reach the higher. A slip between nCi and kBq is a factor of 27.
_EARLY_SECONDS, _USUAL_EARLY_RATIOS = 180.0, (0.015, 3.5)


class OtherPlasma(NamedTuple):
    """Another input that the samples allow, and the flag for a fit that depends on which is true."""

    flag: str
    time: Floats
    plasma: Floats


@dataclass(frozen=True, eq=False)
class InputFunction:
    """Parent tracer in plasma, and whole blood, in the tissue's units at `time` seconds from injection.

    Both are zero before the first sample, straight between samples and level after the last. `flags` are
    reasons to doubt every fit to it, and the change that each of the `others` makes joins a fit's errors.
    `units_assumed` says that nothing stated the blood's units, or nothing the tissue's.
    """

    time: Floats
    plasma: Floats
    whole_blood: Floats
    assumptions: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    others: tuple[OtherPlasma, ...] = ()
    units_assumed: bool = False

    def __post_init__(self) -> None:
        for name in ("time", "plasma", "whole_blood"):
            object.__setattr__(self, name, np.ascontiguousarray(getattr(self, name), dtype=float))
        if self.time.ndim != 1 or not self.time.shape == self.plasma.shape == self.whole_blood.shape:
            raise InputError("An input function needs one plasma and one whole-blood value for each time.")
        if not np.isfinite([self.time, self.plasma, self.whole_blood]).all():
            raise InputError("The input function holds values that are not finite numbers.")
        if len(self.time) < 2 or np.any(np.diff(self.time) <= 0):
            raise InputError("An input function needs two or more samples, in order of time.")
        if self.plasma.max() <= 0:
            raise InputError("The input curve has no activity. Check the blood table or reference region.")

    def with_plasma(self, other: OtherPlasma) -> "InputFunction":
        time = np.union1d(self.time, other.time)
        return InputFunction(
            time, np.interp(time, other.time, other.plasma), np.interp(time, self.time, self.whole_blood)
        )


def through_frames(frames: Frames, means: Floats) -> tuple[Floats, Floats]:
    """Times and values of a broken line that rises from zero at injection and keeps each frame's mean."""
    onset = min(0.0, frames.start[0])
    time, level = np.r_[onset, frames.mid], np.r_[0.0, means]
    at_start, at_end = np.interp(frames.start, time, level), np.interp(frames.end, time, level)
    at_mid = 2 * means - (at_start + at_end) / 2
    knots, first = np.unique(np.r_[onset, frames.start, frames.mid, frames.end], return_index=True)
    return knots, np.r_[0.0, at_start, at_mid, at_end][first]


def integral(time: Floats, values: Floats, until: Floats) -> Floats:
    """The area under an input curve up to each of `until`, in value times seconds."""
    areas = np.r_[0.0, np.cumsum(np.diff(time) * (values[1:] + values[:-1]) / 2)]
    until = np.maximum(until, time[0])
    before = np.searchsorted(time, until, side="right") - 1
    return areas[before] + (until - time[before]) * (values[before] + np.interp(until, time, values)) / 2


def frame_means(time: Floats, values: Floats, frames: Frames) -> Floats:
    """An input curve averaged over each frame."""
    before, after = integral(time, values, np.array([frames.start, frames.end]))
    return (after - before) / frames.duration


def unusually_scaled(curves: Floats, frames: Frames, blood: InputFunction) -> Mask:
    """The curves whose height is possible, but less likely than a difference in units that went unstated."""
    early = (frames.end > 0) & (frames.start < _EARLY_SECONDS)
    supplied = (frame_means(blood.time, blood.whole_blood, frames) * frames.duration)[early].sum()
    if not supplied > 0:
        return np.zeros(len(curves), dtype=bool)
    ratios = curves[:, early] @ frames.duration[early] / supplied
    return (ratios > _USUAL_EARLY_RATIOS[1]) | (ratios.max() < _USUAL_EARLY_RATIOS[0])


def misscaled(curves: Floats, frames: Frames, blood: InputFunction) -> int:
    """1 if the tissue is too active for this blood to have fed it, -1 if too faint, and otherwise 0.

    A tissue's activity over the area under plasma so far cannot exceed its K1, apart from its own blood.
    """
    curves = np.atleast_2d(curves)
    peaks = curves.max(axis=1, initial=0.0)
    if not peaks.any():
        return 0
    seen = (blood.time >= frames.start[0]) & (blood.time <= frames.end[-1])
    typical = curves[peaks > 0][np.argsort(peaks[peaks > 0])[np.count_nonzero(peaks) // 2]]
    fed = integral(blood.time, blood.plasma, frames.end[[typical.argmax()]])[0] / 60
    if typical.max() > MAX_K1 * fed + blood.whole_blood.max():
        return 1
    return -1 if peaks.max() < _MIN_PEAK_RATIO * blood.whole_blood[seen].max(initial=0.0) else 0
