"""Fit any model to a set of curves, with errors that include the doubts about the curves themselves."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from petlut.dpet.kinetics.flags import judged
from petlut.dpet.kinetics.result import Fits
from petlut.dpet.kinetics.steepening import with_shortfall
from petlut.dpet.kinetics.timing import Gaps, dropped_frames, starts_too_late
from petlut.dpet.models import Input, Model, model_named, names_of, names_taking
from petlut.dpet.options import check_model
from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import InputFunction
from petlut.support.arrays import Floats, Mask
from petlut.support.errors import InputError

# A model that integrates tissue curves must see them rise.
_LATEST_START_SECONDS = 300.0
# The share of the main outcome that may depend on how the gaps between frames are bridged.
_MOST_DOUBT_FROM_GAPS = 0.05
# The same, for what the blood samples leave open.
_MOST_DOUBT_FROM_BLOOD = 0.1
# A t* that is this early in a scan this long, and would lie within it as minutes, was probably meant so.
_EARLIEST_TSTAR_SECONDS, _LONG_SCAN_SECONDS = 90.0, 1200.0

Source = InputFunction | Floats
Settings = Mapping[str, object]


class Alternative(NamedTuple):
    """The curves, and the reference if any, as they would be with one doubt moved by its standard error."""

    curves: Floats
    reference: Floats | None = None


def check_settings(
    frames: Frames,
    model: str,
    *,
    vb: float | None = None,
    delay: float | None = None,
    tstar: float | None = None,
    k2prime: float | None = None,
) -> None:
    """Refuse settings that are out of range or that the model has no use for."""
    described = model_named(model)
    if vb is not None and not 0 <= vb < 1:
        raise InputError(f"--vb is a fraction from 0 to below 1, not {vb:g}. For 5%, give 0.05.")
    if delay is not None and not abs(delay) < frames.end[-1]:
        raise InputError(f"--delay is in seconds, and {delay:g} is not within the scan.")
    if k2prime is not None and not 0 < k2prime < np.inf:
        raise InputError(f"--k2prime is a rate per minute above zero, not {k2prime:g}.")
    # A blood volume or a delay of zero is what a model without them assumes.
    for name, value in {"vb": vb or None, "delay": delay or None, "tstar": tstar, "k2prime": k2prime}.items():
        if value is not None and name not in described.settings:
            raise InputError(f"--{name} is for {names_taking(name)}. Leave it out for {model}.")
    if described.integrates_tissue and frames.start[0] > _LATEST_START_SECONDS:
        raise InputError(
            f"The scan starts {frames.start[0]:g} s after injection, but {model} integrates tissue curves "
            "from injection. With blood, these can fit a late scan: "
            f"{names_of(lambda other: other.input is Input.BLOOD and not other.integrates_tissue)}."
        )


def run_fitter(model: Model, curves: Floats, frames: Frames, source: Source, settings: Settings) -> Fits:
    """The model's own fit, unjudged. Only now is its fitter imported, and with it numba if it needs that."""
    fitter = pkgutil.resolve_name(f"{__package__}.{model.fitter}")
    given = {name: settings[name] for name in model.settings if settings.get(name) is not None}
    fits: Fits = fitter(model, curves, frames, source, **given)
    values, errors = ({name: each[name] for name in model.units} for each in (fits.values, fits.errors))
    return replace(fits, values=values, errors=errors, flags=fits.flags or [[] for _ in curves])


def _as_curves(curves: ArrayLike, frames: Frames) -> Floats:
    array = np.array(curves, dtype=float, ndmin=2)
    if array.ndim != 2 or array.shape[1] != len(frames):
        raise InputError(f"Curves of shape {array.shape} are not [curve, frame] for {len(frames)} frames.")
    if not np.isfinite(array).all():
        raise InputError("The curves hold values that are not finite numbers.")
    return array


def _widened(fits: Fits, other: Fits) -> Fits:
    errors = {
        name: np.hypot(error, other.values[name] - fits.values[name]) for name, error in fits.errors.items()
    }
    return replace(fits, errors=errors)


def _moved(fits: Fits, other: Fits, share: float) -> Mask:
    """Where the main outcome changes by over `share` of itself. BPND, which may be 0, is judged as DVR."""
    main = "DVR" if "DVR" in fits.values else fits.description.outcomes[0].name
    return np.abs(other.values[main] / fits.values[main] - 1) > share


def _with_other_plasmas(
    fits: Fits, curves: Floats, frames: Frames, blood: InputFunction, settings: Settings
) -> Fits:
    for plasma in blood.others:
        other = run_fitter(fits.description, curves, frames, blood.with_plasma(plasma), settings)
        # An outcome that the curve hardly determines moves at any touch, which is no fault of the blood's.
        main = fits.description.outcomes[0].name
        beyond_noise = np.abs(other.values[main] - fits.values[main]) > fits.errors[main]
        for curve in np.flatnonzero(_moved(fits, other, _MOST_DOUBT_FROM_BLOOD) & beyond_noise):
            fits.flags[curve].append(plasma.flag)
        fits = _widened(fits, other)
    return fits


def _timing_flags(
    model: Model,
    curves: Floats,
    frames: Frames,
    blood: InputFunction | None,
    delay: float | None,
    tstar: float | None,
) -> list[str]:
    """The doubts about the scan's frames and clock, which every curve shares."""
    flags = []
    if starts_too_late(curves, frames, blood, delay):
        flags.append("active from the first frame: check that the scan starts at the injection")
    counted = (frames.weights > 0) | model.integrates_tissue
    for frame in np.flatnonzero(dropped_frames(curves, frames) & counted)[:1]:
        flags.append(f"frame {frame + 1} has lost its activity: leave it out")
    end = frames.end[-1]
    if tstar and 1 < tstar < min(_EARLIEST_TSTAR_SECONDS, end / 60) and end > _LONG_SCAN_SECONDS:
        flags.append("t* is within the bolus: give --tstar in seconds")
    return flags


def _with_gaps(fits: Fits, curves: Floats, frames: Frames, source: Source, settings: Settings) -> Fits:
    """The fit bridges gaps with straight lines. Fit again with curved ones, and see how much that changes."""
    model, gaps = fits.description, Gaps(frames)
    if not gaps:
        return fits
    if not model.integrates_tissue:
        # The blood spans a gap, but a model of the whole curve cannot be tested on a stretch that is missing.
        for flags in fits.flags if gaps.hide_the_shape and not model.linear else []:
            flags.append(gaps.flag)
        return fits
    weights = np.ones(len(frames)) if model.linear and frames.weight is None else frames.weights
    bridged = source if isinstance(source, InputFunction) else gaps.bridged(source[None])[0]
    other = run_fitter(model, gaps.bridged(curves), gaps.filled(weights), bridged, settings)
    for curve in np.flatnonzero(_moved(fits, other, _MOST_DOUBT_FROM_GAPS) | gaps.hide_the_shape):
        fits.flags[curve].append(gaps.flag)
    return replace(_widened(fits, other), assumptions=(*fits.assumptions, gaps.note))


def fit_curves(
    curves: ArrayLike,
    frames: Frames,
    model: str,
    *,
    blood: InputFunction | None = None,
    reference: ArrayLike | None = None,
    vb: float | None = None,
    delay: float | None = None,
    tstar: float | None = None,
    k2prime: float | None = None,
    alternatives: Sequence[Alternative] = (),
) -> Fits:
    """Fit `model` to decay-corrected `curves` [curve, frame], against `blood` or a `reference` curve.

    Compartment models fit `vb` for each curve and one `delay` for them all, unless these are given.
    Linear models take both as zero unless given, and use the frames that start from `tstar` seconds.
    Each of the `alternatives` is fitted too, and the change in each value joins its error in quadrature.
    """
    described = check_model(model, blood, reference)
    settings = {"vb": vb, "delay": delay, "tstar": tstar, "k2prime": k2prime}
    check_settings(frames, model, **settings)
    measured = _as_curves(curves, frames)
    source = blood if reference is None else _as_curves(reference, frames)[0]
    assert source is not None
    if not isinstance(source, InputFunction) and source.max() <= 0:
        raise InputError("The reference region has no activity. Choose another.")
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        fits = run_fitter(described, measured, frames, source, settings)
        of_all = [
            *(blood.flags if blood else ()),
            *_timing_flags(described, measured, frames, blood, delay, tstar),
        ]
        settings["delay"], own_errors = fits.delay, fits.errors
        fits = _with_gaps(fits, measured, frames, source, settings)
        if described.linear and described.integrates_tissue:
            fits = with_shortfall(fits, measured, frames, source, vb or 0.0)
        if blood:
            fits = _with_other_plasmas(fits, measured, frames, blood, settings)
        for other in alternatives:
            against = source if other.reference is None else other.reference
            refit = run_fitter(described, _as_curves(other.curves, frames), frames, against, settings)
            fits = _widened(fits, refit)
        return judged(fits, measured, frames, source, own_errors, of_all)
