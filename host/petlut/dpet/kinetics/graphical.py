"""The linear models: Patlak's and Logan's plots, quick enough for every voxel of an image.

Only weights that were given apply: those from duration and decay describe the curve, not the plot.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from petlut.dpet.kinetics.result import Fits, Plot
from petlut.dpet.models import Model
from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import InputFunction, frame_means, integral
from petlut.support.arrays import Floats, Mask
from petlut.support.errors import InputError

_MIN_FRAMES = 3
_NO_BLOOD_NOTE = "No --vb is given, so the values are for whole regions, with the blood that is in them."


def _late_frames(model: Model, frames: Frames, tstar: float | None) -> Mask:
    usable = (frames.weights > 0) & (frames.start >= 0)
    if tstar is None:
        latest = frames.start[usable][-_MIN_FRAMES:].min(initial=np.inf)
        tstar = min(model.tstar or 0.0, frames.end[-1] / 2, latest)
    # Starts that were rounded down by a converter still count.
    used = usable & (frames.start >= tstar - 0.5)
    if used.sum() < _MIN_FRAMES:
        raise InputError(
            f"Only {used.sum()} frames start at or after t* = {tstar:g} s, and the {model.name} plot needs "
            f"{_MIN_FRAMES}. Give an earlier --tstar, in seconds, or use a scan with more frames."
        )
    return used


def running_area(curves: Floats, frames: Frames) -> Floats:
    """The area in minutes up to each frame's middle, by trapezoids from zero at injection."""
    steps = np.diff(frames.mid, prepend=min(0.0, frames.start[0])) / 60
    return np.cumsum(steps * (curves - np.diff(curves, prepend=0.0) / 2), axis=-1)


def regress(x: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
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


def _fit_line(model: Model, plot: Plot, frames: Frames, used: Mask, tissue: Floats) -> Fits:
    """The line's slope is the model's main outcome. `fitted` is still the measured curve."""
    weights = np.ones(used.sum()) if frames.weight is None else frames.weight[used]
    slope, intercept, slope_error, intercept_error, wrss = regress(plot.x, plot.y, weights)
    name = model.outcomes[0].name
    values, errors = {name: slope, "intercept": intercept}, {name: slope_error, "intercept": intercept_error}
    note = f"The line is fitted to the {used.sum()} frames from t* = {frames.start[used][0]:g} s."
    return Fits(model.name, values, errors, tissue.copy(), used, wrss, [], assumptions=(note,), plot=plot)


def _patlak(model: Model, tissue: Floats, frames: Frames, used: Mask, area: Floats, level: Floats) -> Fits:
    if np.any(level <= 0):
        raise InputError("Plasma is not above zero in every frame after t*, so there is no Patlak plot.")
    y = tissue[:, used] / level
    plot = Plot(np.broadcast_to(area / level, y.shape), y, "input's area / input, min", "tissue / input")
    fits = _fit_line(model, plot, frames, used, tissue)
    fits.fitted[:, used] = fits.values["Ki"][:, None] * area + fits.values["intercept"][:, None] * level
    return fits


def _logan(model: Model, tissue: Floats, frames: Frames, used: Mask, area: Floats, _: Floats) -> Fits:
    """The plot divides by the curve, so one that is not positive after t* has NaN for its values."""
    late = tissue[:, used]
    own_area, positive = running_area(tissue, frames)[:, used], np.where(late > 0, late, np.nan)
    plot = Plot(
        area / positive, own_area / positive, "input's area / tissue, min", "tissue's area / tissue, min"
    )
    fits = _fit_line(model, plot, frames, used, tissue)
    slope, intercept = (fits.values[name][:, None] for name in (model.outcomes[0].name, "intercept"))
    # The activity at which each point of the plot would lie on the line; a line through 0 has none.
    fits.fitted[:, used] = np.where(np.abs(intercept) > 1e-6, (own_area - slope * area) / intercept, late)
    return fits


def _against_blood(
    fit_plot: Callable[[Model, Floats, Frames, Mask, Floats, Floats], Fits],
    model: Model,
    curves: Floats,
    frames: Frames,
    blood: InputFunction,
    vb: float | None = None,
    delay: float = 0.0,
    tstar: float | None = None,
) -> Fits:
    notes = [_NO_BLOOD_NOTE] if vb is None else []
    vb = vb or 0.0
    used, time = _late_frames(model, frames, tstar), blood.time + delay
    area = integral(time, blood.plasma, frames.mid[used]) / 60
    level = frame_means(time, blood.plasma, frames)[used]
    vascular = vb * frame_means(time, blood.whole_blood, frames)
    fits = fit_plot(model, (curves - vascular) / (1 - vb), frames, used, area, level)
    fitted = fits.fitted * (1 - vb) + vascular
    return replace(fits, fitted=fitted, delay=delay, delay_error=0.0, assumptions=(*fits.assumptions, *notes))


patlak = partial(_against_blood, _patlak)
logan = partial(_against_blood, _logan)


def logan_reference(
    model: Model,
    curves: Floats,
    frames: Frames,
    reference: Floats,
    tstar: float | None = None,
    k2prime: float | None = None,
) -> Fits:
    used = _late_frames(model, frames, tstar)
    area = running_area(reference, frames)[used] + (reference[used] / k2prime if k2prime else 0)
    fits = _logan(model, curves, frames, used, area, reference[used])
    fits.values["BPND"], fits.errors["BPND"] = fits.values["DVR"] - 1, fits.errors["DVR"]
    return fits
