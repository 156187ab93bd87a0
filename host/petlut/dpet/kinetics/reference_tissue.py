"""The simplified reference tissue model of Lammertsma and Hume, and Wu and Carson's two-step form of it."""

from dataclasses import fields

import numpy as np

from petlut.dpet.kinetics.compartments import (
    POSITIVE,
    RATE,
    ZERO,
    Form,
    Outcomes,
    curves_at,
    in_own_terms,
    slowest_seen,
    spare_frames,
)
from petlut.dpet.kinetics.exponentials import FASTEST_USUAL_RATE, Solution, handicap, solve
from petlut.dpet.kinetics.forward import responses
from petlut.dpet.kinetics.result import TOO_SLOW, Fits
from petlut.dpet.kinetics.search import FAST_RATE
from petlut.dpet.models import Model
from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import through_frames
from petlut.support.arrays import Floats

_SRTM_UNKNOWNS, _SRTM2_UNKNOWNS = 3, 2
_LOG_RATES = np.log(np.geomspace(*RATE, 120))
_REFINEMENTS, _LOG_STEP = 6, 1e-4
# A region tells of k2prime if it gives it to within this share, and best if it has this much binding.
_TELLING_ERROR, _TELLING_BPND = 0.5, 0.2
# Stands in, with an error as large as itself, where no region tells of k2prime.
_USUAL_K2PRIME = 0.1
_MAD_TO_SIGMA, _MEDIAN_TO_MEAN_ERROR = 1.4826, 1.2533


def _outcomes(_: np.ndarray, fast: np.ndarray, r1: np.ndarray, *rates: np.ndarray) -> Outcomes:
    k2 = fast + r1 * rates[1]
    return {"R1": r1, "k2": k2, "BPND": k2 / rates[1] - 1, "DVR": k2 / rates[1], "k2prime": k2 / r1}


_SRTM = Form(_outcomes, (ZERO, (-np.inf, np.inf), POSITIVE, ZERO, RATE), ("", "", "R1", "", "k2"), FAST_RATE)


def srtm(model: Model, curves: Floats, frames: Frames, reference: Floats) -> Fits:
    """Fit R1, k2 and BPND to each curve.

    A curve that is shaped like the reference says nothing of its washout rate, and BPND is divided by that
    rate. So the rate stays within what the scan can show, unless one beyond fits significantly better.
    """
    spare_frames(model, frames, _SRTM_UNKNOWNS)
    driving = (*through_frames(frames, reference), reference)
    wide, usual = _SRTM.limits(), _SRTM.limits()
    usual[:, FAST_RATE] = min(slowest_seen(frames), FASTEST_USUAL_RATE / 2), FASTEST_USUAL_RATE
    free, held = (solve(curves, frames, *driving, bounds) for bounds in (wide, usual))
    better = free.wrss * handicap(frames, wide) < held.wrss
    for part in fields(Solution):
        getattr(held, part.name)[better] = getattr(free, part.name)[better]
    return in_own_terms(model, _SRTM, held, frames, _SRTM_UNKNOWNS, curves_at(held.points, frames, *driving))


def _shared_k2prime(first_pass: Fits, differs: np.ndarray) -> tuple[float, float, str]:
    """The median of the regions' own k2prime, its standard error, and a note on where it came from."""
    values, errors = first_pass.values["k2prime"], first_pass.errors["k2prime"]
    telling = differs & (errors < _TELLING_ERROR * values) & [not flags for flags in first_pass.flags]
    if (binding := telling & (first_pass.values["BPND"] > _TELLING_BPND)).any():
        telling = binding
    if not (count := int(telling.sum())):
        note = f"No region determines k2prime, so it is taken as {_USUAL_K2PRIME:g} a minute. Give --k2prime."
        return _USUAL_K2PRIME, _USUAL_K2PRIME, note
    median = float(np.median(values[telling]))
    scatter = max(_MAD_TO_SIGMA * np.median(np.abs(values[telling] - median)), np.median(errors[telling]))
    error = float(scatter * (_MEDIAN_TO_MEAN_ERROR if count > 2 else 1) / np.sqrt(count))
    source = f"the median of {count} regions' srtm fits" if count > 1 else "one region's srtm fit"
    return median, error, f"k2prime is {median:.4g} a minute, from {source}."


def srtm2(
    model: Model, curves: Floats, frames: Frames, reference: Floats, k2prime: float | None = None
) -> Fits:
    """Fit R1 and BPND to each curve, with one k2prime: the given one, or else the median of a first pass.

    The model is R1 (reference + (k2prime - rate) reference * exp(-rate t)), where rate = k2 / DVR.
    """
    spare = spare_frames(model, frames, _SRTM2_UNKNOWNS)
    shared_error, notes = 0.0, []
    if k2prime is None:
        differs = np.any(curves != reference, axis=1)
        k2prime, shared_error, note = _shared_k2prime(srtm(model, curves, frames, reference), differs)
        notes.append(note)
    root_weights, line = np.sqrt(frames.weights), through_frames(frames, reference)
    weighted = curves * root_weights

    def shapes(log_rates: Floats) -> tuple[Floats, Floats]:
        """The curve for an R1 of one, and its derivative by k2prime."""
        convolved = responses(*line, frames, np.exp(log_rates))
        return reference + (k2prime - np.exp(log_rates))[:, None] * convolved, convolved

    grid = shapes(_LOG_RATES)[0] * root_weights
    best = np.argmax(weighted @ grid.T / np.linalg.norm(grid, axis=1), axis=1)
    low, high = (_LOG_RATES[np.clip(best + step, 0, len(grid) - 1)] for step in (-1, 1))
    proposed = _LOG_RATES[best]
    for _ in range(_REFINEMENTS):
        log_rate = proposed
        shape, by_k2prime = shapes(log_rate)
        r1 = np.maximum((shape * curves) @ frames.weights / (shape**2 @ frames.weights), 0)
        by_log_rate = r1[:, None] * (shapes(log_rate + _LOG_STEP)[0] - shape) / _LOG_STEP
        jacobian = np.stack([shape, by_log_rate], axis=2) * root_weights[:, None]
        inverse = np.linalg.pinv(jacobian)
        residuals = weighted - r1[:, None] * shape * root_weights
        proposed = np.clip(log_rate + np.einsum("cf,cf->c", inverse[:, 1], residuals), low, high)

    # The covariance of R1, the rate's logarithm and k2prime, which pulls the other two with it.
    wrss, rate, one = np.sum(residuals**2, axis=1), np.exp(log_rate), np.ones(len(curves))
    pull = np.c_[-np.einsum("cpf,cf->cp", inverse, r1[:, None] * by_k2prime * root_weights), one]
    covariance = shared_error**2 * pull[:, :, None] * pull[:, None, :]
    covariance[:, :2, :2] += inverse @ inverse.mT * (wrss / spare)[:, None, None]
    dvr = r1 * k2prime / rate
    by_parameter = {
        "R1": (r1, np.c_[one, 0 * one, 0 * one]),
        "k2": (r1 * k2prime, np.c_[k2prime * one, 0 * one, r1]),
        "k2prime": (k2prime * one, np.c_[0 * one, 0 * one, one]),
        "DVR": (dvr, np.c_[k2prime / rate, -dvr, r1 / rate]),
    }
    by_parameter["BPND"] = (dvr - 1, by_parameter["DVR"][1])
    values = {name: value for name, (value, _) in by_parameter.items()}
    errors = {
        name: np.sqrt(np.abs(np.einsum("cp,cpq,cq->c", slope, covariance, slope)))
        for name, (_, slope) in by_parameter.items()
    }
    flags = [
        ["BPND at bound"] if at_end else [TOO_SLOW] * bool(slow)
        for at_end, slow in zip(
            np.isin(log_rate, _LOG_RATES[[0, -1]]), rate < slowest_seen(frames), strict=True
        )
    ]
    fitted, used = r1[:, None] * shape, frames.weights > 0
    return Fits(
        model.name, values, errors, fitted, used, wrss, flags, None, None, tuple(notes), _SRTM2_UNKNOWNS
    )
