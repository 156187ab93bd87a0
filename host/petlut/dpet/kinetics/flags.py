"""The reasons to doubt a fit that apply to every model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from petlut.dpet.kinetics import misfit
from petlut.dpet.kinetics.result import Fits
from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import MAX_K1, InputFunction, misscaled, unusually_scaled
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
    if blood.units_assumed:
        wrong |= unusually_scaled(curves, frames, blood)
    # One noisy region can have a wild K1, but wrong units raise them all.
    if "K1" in fits.values:
        wild = (fits.values["K1"] > MAX_K1) & ~empty
        wrong |= wild & (2 * wild.sum() > (~empty).sum())
    return wrong


def _named(what: str, names: Sequence[str], marks: Mask) -> list[str]:
    marked = " ".join(compress(names, marks.tolist()))
    return [f"{what}: {marked}"] if marked else []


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

    # Each of these is [curve, quantity].
    model, names = fits.description, list(fits.values)
    limits = [(each.typical, *each.plausible, each.of_reference) for each in model.quantities]
    typical, low, high, of_reference = np.array(limits).T
    values, errors = (np.array(list(each.values())).T for each in (fits.values, fits.errors))
    outcomes = {each.name for each in model.outcomes}
    judged_by = np.array([(fits.errors if name in outcomes else own_errors)[name] for name in names]).T
    poor = ~(judged_by <= _POOR_RELATIVE_ERROR * np.maximum(abs(values), typical))
    # A value without an error is the user's own.
    implausible = ((values < low) | (values > high)) & (errors != 0)
    values[is_reference], errors[is_reference] = of_reference, 0 * of_reference
    values[empty] = errors[empty] = np.nan

    findings = [getattr(misfit, check)(fits, curves, frames, source) for check in model.checks]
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
            named = _named("implausible", names, implausible[curve]) + _named(
                "poorly determined", names, poor[curve]
            )
            flags.append(list(dict.fromkeys([*of_all, *own, *named])))
    no_fit = empty | is_reference
    return replace(
        fits,
        values=dict(zip(names, values.T, strict=True)),
        errors=dict(zip(names, errors.T, strict=True)),
        flags=flags,
        fitted=np.where(is_reference[:, None], curves, fits.fitted),
        wrss=np.where(no_fit, np.nan, fits.wrss),
        aic=np.where(no_fit, np.nan, _aic(fits)),
    )
