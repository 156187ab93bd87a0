"""Fit any model to a set of curves, and say which fits to doubt."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from petlut.dpet.kinetics.graphical import fit_plot
from petlut.dpet.kinetics.result import Fits
from petlut.dpet.options import LINEAR_MODELS, REFERENCE_MODELS, check_model
from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import MAX_K1, InputFunction, misscaled
from petlut.support.arrays import Floats
from petlut.support.errors import InputError

UNITS_FLAG = "implausible K1: check the units of blood and tissue"
_POOR_RELATIVE_ERROR = 0.5
# These are often near zero, where an error is judged against a typical size instead.
_TYPICAL_SIZE = {"vB": 0.05, "BPND": 0.5, "intercept": np.inf}
# A model that integrates tissue curves must see them rise.
_LATEST_START_SECONDS = 300.0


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
    if vb is not None and not 0 <= vb < 1:
        raise InputError(f"--vb is a fraction from 0 to below 1, not {vb:g}. For 5%, give 0.05.")
    if delay is not None and not abs(delay) < frames.end[-1]:
        raise InputError(f"--delay is in seconds, and {delay:g} is not within the scan.")
    if k2prime is not None and not 0 < k2prime < np.inf:
        raise InputError(f"--k2prime is a rate per minute above zero, not {k2prime:g}.")
    if model in REFERENCE_MODELS and (vb or delay):
        raise InputError(f"The {model} model has no blood volume or delay. Leave out --vb and --delay.")
    if tstar is not None and model not in LINEAR_MODELS:
        raise InputError(f"--tstar is for {', '.join(LINEAR_MODELS)}; {model} fits every frame.")
    if k2prime is not None and model != "logan-ref":
        raise InputError(f"--k2prime is for logan-ref, not {model}.")
    if model in (*REFERENCE_MODELS, "logan") and frames.start[0] > _LATEST_START_SECONDS:
        raise InputError(
            f"The scan starts {frames.start[0]:g} s after injection, but {model} integrates tissue curves "
            "from injection. With blood, patlak and the compartment models can fit a late scan."
        )


def _as_curves(curves: ArrayLike, frames: Frames) -> Floats:
    array = np.array(curves, dtype=float, ndmin=2)
    if array.ndim != 2 or array.shape[1] != len(frames):
        raise InputError(f"Curves of shape {array.shape} are not [curve, frame] for {len(frames)} frames.")
    if not np.isfinite(array).all():
        raise InputError("The curves hold values that are not finite numbers.")
    return array


def _judged(fits: Fits, curves: Floats, frames: Frames, source: InputFunction | Floats) -> Fits:
    """Add the doubts that apply to every model, and blank the values of a curve with no activity."""
    blood = source if isinstance(source, InputFunction) else None
    empty = ~np.any(curves[:, fits.used] > 0, axis=1)
    if "K1" in fits.values:
        empty |= (fits.values["K1"] == 0) & (fits.values["vB"] < 1e-6)
    unfitted = ~np.isfinite(fits.wrss)
    poor = {
        name: ~(
            fits.errors[name] <= _POOR_RELATIVE_ERROR * np.maximum(abs(value), _TYPICAL_SIZE.get(name, 0))
        )
        for name, value in fits.values.items()
    }
    implausible = np.zeros(len(curves), dtype=bool)
    if blood is not None:
        implausible |= misscaled(curves, frames, blood) != 0
        # One noisy region can have a wild K1, but wrong units raise them all.
        if "K1" in fits.values and not empty.all() and np.median(fits.values["K1"][~empty]) > MAX_K1:
            implausible |= fits.values["K1"] > MAX_K1
    flags = []
    for curve in range(len(curves)):
        if empty[curve] or unfitted[curve]:
            flags.append(["no activity" if empty[curve] else "not above zero after t*"])
            continue
        if isinstance(source, np.ndarray) and np.array_equal(curves[curve], source):
            flags.append(["reference region"])
            continue
        doubts = [UNITS_FLAG] if implausible[curve] else []
        doubts += fits.flags[curve] if fits.flags else []
        if names := [name for name, is_poor in poor.items() if is_poor[curve]]:
            doubts.append(f"poorly determined: {' '.join(names)}")
        flags.append(doubts)
    values = {name: np.where(empty, np.nan, value) for name, value in fits.values.items()}
    errors = {name: np.where(empty, np.nan, error) for name, error in fits.errors.items()}
    return replace(fits, values=values, errors=errors, flags=flags)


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
) -> Fits:
    """Fit `model` to decay-corrected `curves` [curve, frame], against `blood` or a `reference` curve.

    Compartment models fit `vb` for each curve and one `delay` for them all, unless these are given.
    Linear models take both as zero unless given, and use the frames that start from `tstar` seconds.
    """
    check_model(model, blood, reference)
    check_settings(frames, model, vb=vb, delay=delay, tstar=tstar, k2prime=k2prime)
    measured = _as_curves(curves, frames)
    source = blood if reference is None else _as_curves(reference, frames)[0]
    assert source is not None
    if not isinstance(source, InputFunction) and source.max() <= 0:
        raise InputError("The reference region has no activity. Choose another.")
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if model in LINEAR_MODELS:
            fits = fit_plot(measured, frames, model, source, vb=vb, delay=delay, tstar=tstar, k2prime=k2prime)
        else:
            # Only these models pay for loading numba.
            from petlut.dpet.kinetics import compartments

            if isinstance(source, InputFunction):
                fits = compartments.fit_blood(measured, frames, model, source, vb, delay)
            else:
                fits = compartments.fit_reference(measured, frames, source)
        return _judged(fits, measured, frames, source)
