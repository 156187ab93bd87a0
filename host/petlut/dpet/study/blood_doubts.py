"""What blood samples leave open. Most doubts are other inputs, with which a fit is repeated."""

import numpy as np

from petlut.dpet.study.blood_tables import Samples
from petlut.dpet.study.frames import Frames

SPARSE_FLAG = "blood is sampled too sparsely"
# A bolus passes its peak within about a minute.
_LATEST_PEAK_SECONDS = 60.0
# The share of the input's area that may depend on how the line between samples is drawn.
_MOST_AREA_IN_DOUBT = 0.1
# Samples that are closer than this are an autosampler's, and no one of them matters.
_DENSE_SECONDS = 5.0
_ALONG_A_STEP = np.array([0.25, 0.5, 0.75])
_ACTIVE_SHARE = 0.05
# Once the bolus has passed, a sample lies between its neighbours, or within this factor of one.
_SETTLED_SECONDS, _STRAY_FACTOR = 300.0, 1.5
_FRACTION_KNOTS = 8
# Corrected for decay, no tracer's late blood halves as quickly as carbon-11 does; fluorine-18 is too slow
# to tell. Blood that is not corrected may fall a little slower than the nuclide, as metabolites gather.
_TELLING_HALF_LIVES, _SHARE_OF_THE_DECAY = (9 * 60.0, 30 * 60.0), 0.85


def sampling_flags(plasma: Samples, end: float) -> tuple[str, ...]:
    """Doubts about the area under the input, which every model's outcome is divided by."""
    time, values = plasma.time, plasma.values
    # Samples that begin at their highest have missed the peak, unless they are dense enough to be on it.
    active = np.flatnonzero(values > _ACTIVE_SHARE * values.max())
    if len(active) and values.argmax() == active[0] < len(time) - 1:
        peak = active[0]
        before, after = time[peak - 1] if peak else 0.0, time[peak + 1]
        if time[peak] - before > _LATEST_PEAK_SECONDS or (time[peak] <= 0 and after > 0):
            return ("blood misses its rise: check its first samples and its clock",)
    within = (time[1:] <= end) & (np.minimum(values[1:], values[:-1]) > 0)
    steps, first, second = np.diff(time)[within], values[:-1][within], values[1:][within]
    straight = (first + second) / 2
    # Simpson's rule through the geometric mean gives the area under an exponential between two samples.
    bowed = (straight + 2 * np.sqrt(first * second)) / 3
    return (SPARSE_FLAG,) * bool(steps @ (straight - bowed) > _MOST_AREA_IN_DOUBT * (steps @ bowed))


def decay_flags(total: Samples, frames: Frames) -> tuple[str, ...]:
    """Whether the `total` activity in blood, metabolites and all, looks uncorrected for decay."""
    life = frames.half_life
    if life is None or not _TELLING_HALF_LIVES[0] < life < _TELLING_HALF_LIVES[1]:
        return ()
    late = (total.time >= max(life, total.time[-1] / 3)) & (total.values > 0)
    if not late.any() or np.ptp(total.time[late]) < life:
        return ()
    halvings = -np.polyfit(total.time[late] / life, np.log2(total.values[late]), 1)[0]
    return ("blood falls like the radionuclide: correct it for decay",) * bool(halvings > _SHARE_OF_THE_DECAY)


def bowed(plasma: Samples) -> Samples:
    """The input if it falls as a power of time between samples, and arrives late in an unsampled rise."""
    time, values = plasma.time, plasma.values
    steps, peak = np.diff(time), int(values.argmax())
    falling = (values[1:] > 0) & (values[1:] < values[:-1])
    falls = np.flatnonzero(falling & (steps > _DENSE_SECONDS) & (time[:-1] > 0))
    more_time = (time[falls, None] * (time[falls + 1] / time[falls])[:, None] ** _ALONG_A_STEP).ravel()
    more = (values[falls, None] * (values[falls + 1] / values[falls])[:, None] ** _ALONG_A_STEP).ravel()
    if peak and steps[peak - 1] > _DENSE_SECONDS and values[peak - 1] < _ACTIVE_SHARE * values[peak]:
        more_time, more = np.r_[more_time, time[peak] - steps[peak - 1] / 2], np.r_[more, values[peak - 1]]
    return Samples.of(np.r_[time, more_time], np.r_[values, more])


def strays(plasma: Samples) -> np.ndarray:
    """Which samples lie far above or below both of their neighbours, as a mistyped one does."""
    time, values = plasma.time, plasma.values
    low, high = np.minimum(values[:-2], values[2:]), np.maximum(values[:-2], values[2:])
    apart = (values[1:-1] > _STRAY_FACTOR * high) | (values[1:-1] * _STRAY_FACTOR < low)
    counts = (time[1:-1] > _SETTLED_SECONDS) & (time[2:] - time[:-2] > 2 * _DENSE_SECONDS)
    stray = np.zeros(len(time), dtype=bool)
    stray[1:-1] = apart & counts
    return stray


def still_falling(fraction: Samples, end: float) -> Samples:
    """The parent fraction if it goes on falling to `end`, as the power of time that its last samples show."""
    known = (fraction.time > 0) & (fraction.values > 0)
    time, values = fraction.time[known], fraction.values[known]
    if not len(time) or fraction.time[-1] >= end:
        return fraction
    if len(time) == 1:
        # A lone sample has the slope of an exponential fall from 1.
        power = np.log(values[0])
    else:
        late = time >= min(time[-1] / 2, time[-2])
        power = min(np.polyfit(np.log(time[late]), np.log(values[late]), 1)[0], 0.0)
    later = np.geomspace(fraction.time[-1], end, _FRACTION_KNOTS)[1:]
    continued = fraction.values[-1] * (later / fraction.time[-1]) ** power
    return Samples(np.r_[fraction.time, later], np.r_[fraction.values, continued])
