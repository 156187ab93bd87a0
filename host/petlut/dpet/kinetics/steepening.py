"""How far a Logan plot is from its final slope. Over any short stretch, it looks straight long before."""

from dataclasses import replace

import numpy as np

from petlut.dpet.kinetics.graphical import regress, running_area
from petlut.dpet.kinetics.result import Fits
from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import InputFunction, frame_means, integral
from petlut.support.arrays import Floats, Mask

# The equation of two tissues has five terms, and is fitted to frames that a delay hardly changes.
_AFTER_THE_BOLUS_SECONDS, _FEWEST_FRAMES_FOR_TWO_TISSUES = 120.0, 9
# The share of itself that the slope may have yet to gain, beyond two errors of that estimate.
_LARGEST_SHORTFALL = 0.15
# Where noise hides the shortfall, it shows in how much the slope gained between these stretches of the scan.
# In two-tissue curves of PBR28 and PiB, this gain goes with about the largest shortfall.
_STRETCHES, _LARGEST_GAIN, _FEWEST_FRAMES_FOR_A_SLOPE = ((0.2, 0.5), (0.5, 1.0)), 0.25, 3
# In longer scans, measured plots gain as much while their slopes agree with two tissues.
_SHORT_SCAN_SECONDS = 4000.0


def _final_slope(curves: Floats, frames: Frames, level: Floats, area: Floats) -> tuple[Floats, Floats]:
    """With its error: a ratio of two terms in the equation of two tissues, integrated twice."""
    used = (frames.start >= _AFTER_THE_BOLUS_SECONDS) & (frames.weights > 0)
    if used.sum() < _FEWEST_FRAMES_FOR_TWO_TISSUES:
        return np.full(len(curves), np.nan), np.full(len(curves), np.nan)
    own = running_area(curves, frames)
    terms = np.broadcast_arrays(running_area(area, frames), running_area(own, frames), area, own, level)
    root_weights = np.sqrt(frames.weights[used])
    design, wanted = np.stack(terms, axis=2)[:, used] * root_weights[:, None], curves[:, used] * root_weights
    inverse = np.linalg.pinv(design)
    coefficients = np.einsum("ctf,cf->ct", inverse, wanted)
    residuals = wanted - np.einsum("cft,ct->cf", design, coefficients)
    scatter = np.sqrt(np.sum(residuals**2, axis=1) / (used.sum() - len(terms)))
    gain, loss = coefficients[:, 0], -coefficients[:, 1]
    final = np.where(loss > 0, gain / loss, np.nan)
    return final, scatter * np.linalg.norm(inverse[:, 0] + final[:, None] * inverse[:, 1], axis=1) / loss


def _gained_late(curves: Floats, frames: Frames, area: Floats) -> Mask:
    x, y, slopes, errors = area / curves, running_area(curves, frames) / curves, [], []
    for start, end in np.array(_STRETCHES) * frames.end[-1]:
        used = (frames.mid > start) & (frames.mid <= end) & (frames.weights > 0)
        if used.sum() < _FEWEST_FRAMES_FOR_A_SLOPE:
            return np.zeros(len(curves), dtype=bool)
        slope, _, error, *_ = regress(x[:, used], y[:, used], np.ones(used.sum()))
        slopes.append(slope)
        errors.append(error)
    return slopes[1] - slopes[0] - np.hypot(*errors) > _LARGEST_GAIN * slopes[1]


def with_shortfall(
    fits: Fits, curves: Floats, frames: Frames, source: InputFunction | Floats, vb: float
) -> Fits:
    """What the slope has yet to gain joins its error, as far as the curve shows it. Much of it is flagged."""
    if isinstance(source, InputFunction):
        time = source.time + (fits.delay or 0.0)
        level, area = frame_means(time, source.plasma, frames), integral(time, source.plasma, frames.mid) / 60
        curves = (curves - vb * frame_means(time, source.whole_blood, frames)) / (1 - vb)
    else:
        level, area = source, running_area(source, frames)
    outcomes = [each.name for each in fits.description.outcomes]
    slope, (final, error) = fits.values[outcomes[0]], _final_slope(curves, frames, level, area)
    far = final - 2 * error > (1 + _LARGEST_SHORTFALL) * slope
    near = final + 2 * error < (1 + _LARGEST_SHORTFALL) * slope
    if frames.end[-1] < _SHORT_SCAN_SECONDS:
        far |= _gained_late(curves, frames, area) & ~near
    for curve in np.flatnonzero(far):
        fits.flags[curve].append("the plot is still steepening")
    shown = np.nan_to_num(np.maximum(final - error - slope, 0))
    return replace(fits, errors=fits.errors | {name: np.hypot(fits.errors[name], shown) for name in outcomes})
