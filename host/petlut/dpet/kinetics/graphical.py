"""The linear models: Patlak's and Logan's plots, quick enough for every voxel of an image."""

import numpy as np

from petlut.dpet.kinetics.result import Fits
from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import InputFunction, frame_means, integral
from petlut.support.arrays import Floats
from petlut.support.errors import InputError

# Seconds after injection. A plot against a reference region straightens sooner than one against plasma.
DEFAULT_TSTAR = {"patlak": 1800.0, "logan": 1800.0, "logan-ref": 1200.0}
SLOPE = {"patlak": "Ki", "logan": "VT", "logan-ref": "DVR"}
_MIN_FRAMES = 3


def _late_frames(model: str, frames: Frames, tstar: float | None) -> np.ndarray:
    usable = (frames.weights > 0) & (frames.start >= 0)
    if tstar is None:
        latest = frames.start[usable][-_MIN_FRAMES:].min(initial=np.inf)
        tstar = min(DEFAULT_TSTAR[model], frames.end[-1] / 2, latest)
    # Starts that were rounded down by a converter still count.
    used = usable & (frames.start >= tstar - 0.5)
    if used.sum() < _MIN_FRAMES:
        raise InputError(
            f"Only {used.sum()} frames start at or after t* = {tstar:g} s, and the {model} plot needs "
            f"{_MIN_FRAMES}. Give an earlier --tstar, in seconds, or use a scan with more frames."
        )
    return used


def _running_area(curves: Floats, frames: Frames) -> Floats:
    """The area in minutes up to each frame's middle, by trapezoids from zero at injection."""
    steps = np.diff(frames.mid, prepend=min(0.0, frames.start[0])) / 60
    return np.cumsum(steps * (curves - np.diff(curves, prepend=0.0) / 2), axis=-1)


def _line(x: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Weighted regression of each row: slope, intercept, their errors, and the sum of squares."""
    x = np.broadcast_to(x, y.shape)
    total = weights.sum()
    x_mean, y_mean = x @ weights / total, y @ weights / total
    x, y = x - x_mean[:, None], y - y_mean[:, None]
    spread = x**2 @ weights
    slope = (x * y) @ weights / spread
    wrss = (y - slope[:, None] * x) ** 2 @ weights
    variance = wrss / (len(weights) - 2)
    intercept_error = np.sqrt(variance * (1 / total + x_mean**2 / spread))
    return slope, y_mean - slope * x_mean, np.sqrt(variance / spread), intercept_error, wrss


def fit_plot(
    curves: Floats,
    frames: Frames,
    model: str,
    source: InputFunction | Floats,
    *,
    vb: float | None = None,
    delay: float | None = None,
    tstar: float | None = None,
    k2prime: float | None = None,
) -> Fits:
    """Fit a line to the late part of each curve's plot against blood or a reference curve.

    Only weights that were given apply: those from duration and decay describe the curve, not the plot.
    A Logan plot divides by the curve, so one that is not positive after t* has NaN for its values.
    """
    vb, delay = vb or 0.0, delay or 0.0
    used = _late_frames(model, frames, tstar)
    weights = np.ones(used.sum()) if frames.weight is None else frames.weight[used]
    if isinstance(source, InputFunction):
        time = source.time + delay
        area = integral(time, source.plasma, frames.mid[used]) / 60
        level = frame_means(time, source.plasma, frames)[used]
        vascular = vb * frame_means(time, source.whole_blood, frames)
    else:
        level, vascular = source[used], np.zeros(len(frames))
        area = _running_area(source, frames)[used] + (level / k2prime if k2prime else 0)
    tissue = (curves - vascular) / (1 - vb)
    late = tissue[:, used]

    if model == "patlak":
        if np.any(level <= 0):
            raise InputError("Plasma is not above zero in every frame after t*, so there is no Patlak plot.")
        slope, intercept, slope_error, intercept_error, wrss = _line(area / level, late / level, weights)
        modelled = slope[:, None] * area + intercept[:, None] * level
    else:
        own_area, positive = _running_area(tissue, frames)[:, used], np.where(late > 0, late, np.nan)
        slope, intercept, slope_error, intercept_error, wrss = _line(
            area / positive, own_area / positive, weights
        )
        # The activity at which each point of the plot would lie on the line; a line through 0 has none.
        on_line = (own_area - slope[:, None] * area) / intercept[:, None]
        modelled = np.where(np.abs(intercept[:, None]) > 1e-6, on_line, late)
    fitted = curves.copy()
    fitted[:, used] = np.where(np.isfinite(modelled), modelled, late) * (1 - vb) + vascular[used]

    values, errors = {SLOPE[model]: slope}, {SLOPE[model]: slope_error}
    if model == "logan-ref":
        values["BPND"], errors["BPND"] = slope - 1, slope_error
    values["intercept"], errors["intercept"] = intercept, intercept_error
    assumptions = [f"The line is fitted to the {used.sum()} frames from t* = {frames.start[used][0]:g} s."]
    shift, shift_error = (delay, 0.0) if isinstance(source, InputFunction) else (None, None)
    return Fits(model, values, errors, fitted, used, wrss, [], shift, shift_error, tuple(assumptions))
