"""The reasons to doubt a fit that apply to every model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from petlut.dpet.kinetics import misfit
from petlut.dpet.kinetics.result import Fits
from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import MAX_K1, InputFunction, misscaled
from petlut.support.arrays import Floats, Mask

UNITS_FLAG = "implausible K1: check the units of blood and tissue"
REFERENCE_FLAG = "reference region"
_POOR_RELATIVE_ERROR = 0.5


def _aic(fits: Fits) -> Floats:
    """Akaike's criterion for least squares, less the terms that depend only on the frames and weights."""
    count = np.count_nonzero(fits.used)
    return np.where(fits.wrss > 0, count * np.log(fits.wrss / count) + 2 * fits.unknowns, np.nan)


def _wrong_units(fits: Fits, curves: Floats, frames: Frames, blood: InputFunction, empty: Mask) -> Mask:
    wrong = np.full(len(curves), misscaled(curves, frames, blood) != 0)
    # One noisy region can have a wild K1, but wrong units raise them all.
    if "K1" in fits.values and not empty.all() and np.median(fits.values["K1"][~empty]) > MAX_K1:
        wrong |= fits.values["K1"] > MAX_K1
    return wrong


def _named(what: str, marks: dict[str, Mask], curve: int) -> list[str]:
    names = [name for name, marked in marks.items() if marked[curve]]
    return [f"{what}: {' '.join(names)}"] if names else []


def judged(
    fits: Fits,
    curves: Floats,
    frames: Frames,
    source: InputFunction | Floats,
    own_errors: dict[str, Floats],
    of_all: Sequence[str],
) -> Fits:
    """Flag each fit, and blank what is no result: an empty curve's fit, or the reference's to itself.

    The outcomes are judged by their whole errors. The other parameters are judged by their `own_errors`,
    those from the fit's residuals, which show whether the curve can tell them apart.
    """
    empty = ~np.any(curves[:, fits.used] > 0, axis=1)
    if "K1" in fits.values:
        empty |= (fits.values["K1"] == 0) & (fits.values["vB"] < 1e-6)
    is_reference, wrong_units = np.zeros((2, len(curves)), dtype=bool)
    if isinstance(source, InputFunction):
        wrong_units = _wrong_units(fits, curves, frames, source, empty)
    else:
        is_reference = np.all(curves == source, axis=1)

    values, errors, poor, implausible = {}, {}, {}, {}
    for quantity in fits.description.quantities:
        name, (low, high) = quantity.name, quantity.plausible
        value, error = fits.values[name], fits.errors[name]
        judged_by = error if quantity in fits.description.outcomes else own_errors[name]
        poor[name] = ~(judged_by <= _POOR_RELATIVE_ERROR * np.maximum(abs(value), quantity.typical))
        # A value without an error is the user's own.
        implausible[name] = ((value < low) | (value > high)) & (error != 0)
        values[name] = np.where(empty, np.nan, np.where(is_reference, quantity.of_reference, value))
        errors[name] = np.where(empty, np.nan, np.where(is_reference, 0 * quantity.of_reference, error))

    findings = [getattr(misfit, check)(fits, curves, frames, source) for check in fits.description.checks]
    flags = []
    for curve in range(len(curves)):
        if empty[curve]:
            flags.append(["no activity"])
        elif is_reference[curve]:
            flags.append([REFERENCE_FLAG])
        elif not np.isfinite(fits.wrss[curve]):
            flags.append(["not above zero after t*"])
        else:
            own = [UNITS_FLAG] * bool(wrong_units[curve]) + fits.flags[curve]
            own += [flag for flag, found in findings if found[curve]][:1]
            named = _named("implausible", implausible, curve) + _named("poorly determined", poor, curve)
            flags.append([*of_all, *own, *named])
    no_fit = empty | is_reference
    return replace(
        fits,
        values=values,
        errors=errors,
        flags=flags,
        fitted=np.where(is_reference[:, None], curves, fits.fitted),
        wrss=np.where(no_fit, np.nan, fits.wrss),
        aic=np.where(no_fit, np.nan, _aic(fits)),
    )
