"""Compartment models with a blood input or a reference region, as sums of convolved exponentials."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from petlut.dpet.kinetics.exponentials import MAX_RATE, Solution, solve
from petlut.dpet.kinetics.forward import responses
from petlut.dpet.kinetics.result import Fits
from petlut.dpet.kinetics.search import FAST, FAST_RATE, KNOWN, PARAMETERS, SLOW, SLOW_RATE
from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import InputFunction, frame_means, through_frames
from petlut.support.arrays import Floats
from petlut.support.errors import InputError

MAX_DELAY = 60.0
MAX_VB = 0.99
_MIN_RATE = 1e-4
_DELAY_STEP = 4.0
_DELAY_RESOLUTION = 0.02
# The 99th percentile of chi-squared with one degree of freedom.
_DELAY_EVIDENCE = 6.63
_CURVES_FOR_DELAY = 128
# The first pass of the bolus, which alone reveals a delay, is over this long after injection.
_FIRST_PASS_SECONDS = 120.0

Outcomes = dict[str, np.ndarray]


def _one_tissue(_: np.ndarray, fast: np.ndarray, vb: np.ndarray, *rates: np.ndarray) -> Outcomes:
    k1 = fast / (1 - vb)
    return {"K1": k1, "k2": rates[1], "vB": vb, "VT": k1 / rates[1]}


def _irreversible(slow: np.ndarray, fast: np.ndarray, vb: np.ndarray, *rates: np.ndarray) -> Outcomes:
    trapped = slow / (slow + fast)
    k2, k3 = rates[1] * (1 - trapped), rates[1] * trapped
    return {"K1": (slow + fast) / (1 - vb), "k2": k2, "k3": k3, "vB": vb, "Ki": slow / (1 - vb)}


def _two_tissues(slow: np.ndarray, fast: np.ndarray, vb: np.ndarray, *rates: np.ndarray) -> Outcomes:
    k1, share = (slow + fast) / (1 - vb), slow / (slow + fast)
    k2 = share * rates[0] + (1 - share) * rates[1]
    k3, k4 = share * (1 - share) * (rates[1] - rates[0]) ** 2 / k2, rates[0] * rates[1] / k2
    outcomes = {"VT": k1 / k2 * (1 + k3 / k4), "BPND": k3 / k4, "Ki": k1 * k3 / (k2 + k3)}
    return {"K1": k1, "k2": k2, "k3": k3, "k4": k4, "vB": vb} | outcomes


def _reference_tissue(_: np.ndarray, fast: np.ndarray, r1: np.ndarray, *rates: np.ndarray) -> Outcomes:
    k2 = fast + r1 * rates[1]
    return {"R1": r1, "k2": k2, "BPND": k2 / rates[1] - 1, "DVR": k2 / rates[1]}


@dataclass(frozen=True)
class _Model:
    """For each parameter of `search`: its bounds, and the rate constant that is at a bound when it is."""

    outcomes: Callable[..., Outcomes]
    bounds: tuple[tuple[float, float], ...]
    constants: tuple[str, ...]


_ZERO, _POSITIVE, _ANY = (0.0, 0.0), (0.0, np.inf), (-np.inf, np.inf)
_VB, _RATE = (0.0, MAX_VB), (_MIN_RATE, MAX_RATE)
_MODELS = {
    "1tcm": _Model(_one_tissue, (_ZERO, _POSITIVE, _VB, _ZERO, _RATE), ("", "K1", "vB", "", "k2")),
    "2tcm-irr": _Model(
        _irreversible, (_POSITIVE, _POSITIVE, _VB, _ZERO, _RATE), ("k3", "k2", "vB", "", "k2")
    ),
    "2tcm": _Model(_two_tissues, (_POSITIVE, _POSITIVE, _VB, _RATE, _RATE), ("k3", "k3", "vB", "k4", "k2")),
    "srtm": _Model(_reference_tissue, (_ZERO, _ANY, _POSITIVE, _ZERO, _RATE), ("", "", "R1", "", "k2")),
}


def _spare_frames(model: str, frames: Frames, bounds: Floats) -> int:
    used, unknowns = np.count_nonzero(frames.weights * (frames.end > 0)), np.sum(bounds[0] < bounds[1])
    if used <= unknowns:
        raise InputError(
            f"The {model} model has {unknowns} parameters, but only {used} frames after injection carry "
            "weight. Use a scan with more frames, or a simpler model."
        )
    return int(used - unknowns)


def _find_delay(solve_at: Callable[[float], Solution], floor: Floats, spare: int) -> float:
    """The likeliest delay when each curve has a noise level of its own: a sweep, then bisection.

    It is zero unless the curves show otherwise, because a delay that is only noise passes its error to vB
    and from there to every other parameter.
    """

    def cost(delay: float) -> float:
        return float(np.log(solve_at(delay).wrss + floor).sum())

    costs = {float(delay): cost(delay) for delay in np.arange(-MAX_DELAY, MAX_DELAY + 1, _DELAY_STEP)}
    step = _DELAY_STEP
    while True:
        best = min(costs, key=lambda delay: (costs[delay], abs(delay)))
        step /= 2
        if step < _DELAY_RESOLUTION / 2:
            return best if spare * (costs[0.0] - costs[best]) > _DELAY_EVIDENCE else 0.0
        costs |= {delay: cost(delay) for delay in (best - step, best + step) if abs(delay) <= MAX_DELAY}


def _with_the_rise(frames: Frames, curves: Floats) -> Frames:
    """Give weight to opening frames that have none, if the curves rise through them.

    Weights by counts often leave out the tracer's arrival, and without it any delay would do.
    """
    first, total = int(np.flatnonzero(frames.weights)[0]), curves.sum(axis=0)
    if first == 0 or np.abs(total[:first]).max() > total[first]:
        return frames
    weight = np.r_[np.full(first, frames.weights[first]), frames.weights[first:]]
    return Frames(frames.start, frames.end, weight=weight)


def _curves_at(points: Floats, frames: Frames, time: Floats, values: Floats, known: Floats) -> Floats:
    both = responses(time, values, frames, points[:, [SLOW_RATE, FAST_RATE]].ravel())
    tissue = np.einsum("ce,cef->cf", points[:, [SLOW, FAST]], both.reshape(len(points), 2, len(frames)))
    return tissue + points[:, KNOWN, None] * known


def _report(
    model: str, solution: Solution, frames: Frames, spare: int, fitted: Floats, by_delay: Floats | None = None
) -> Fits:
    """Turn amplitudes and rates into the model's own terms, with errors by the delta method.

    `by_delay` is the fitted curves' derivative by a delay that was fitted to them all.
    """
    variance = solution.wrss / spare
    inverse = solution.inverse_information(variance)
    covariance = inverse * variance[:, None, None]
    delay_error = None
    if by_delay is not None:
        by_delay = by_delay * np.sqrt(frames.weights)
        pull = np.einsum("cpq,cqf,cf->cp", inverse, solution.jacobian, by_delay)
        unexplained = np.sum((by_delay - np.einsum("cp,cpf->cf", pull, solution.jacobian)) ** 2, axis=1)
        information = np.sum(unexplained[variance > 0] / variance[variance > 0])
        delay_error = float((information + MAX_DELAY**-2) ** -0.5)
        covariance += delay_error**2 * pull[:, :, None] * pull[:, None, :]

    # A complex step in each parameter gives every outcome and its exact derivative at once.
    step = 1e-30
    stepped = solution.points.T[:, :, None] + 1j * step * np.eye(PARAMETERS)[:, None, :]
    outcomes = _MODELS[model].outcomes(*stepped)
    table = np.array(list(outcomes.values()))
    spread = np.einsum("ocp,cpq,ocq->oc", table.imag / step, covariance, table.imag / step)
    values = dict(zip(outcomes, table[:, :, KNOWN].real, strict=True))
    errors = dict(zip(outcomes, np.sqrt(np.maximum(spread, 0)), strict=True))
    flags = [_bound_flags(model, solution, curve) for curve in range(len(fitted))]
    return Fits(model, values, errors, fitted, frames.weights > 0, solution.wrss, flags, None, delay_error)


def _bound_flags(model: str, solution: Solution, curve: int) -> list[str]:
    stopped = solution.at_lower[curve] | solution.at_upper[curve]
    names = dict.fromkeys(name for name, hit in zip(_MODELS[model].constants, stopped, strict=True) if hit)
    return [f"{name} at bound" for name in names] + ([] if solution.converged[curve] else ["not converged"])


def fit_blood(
    curves: Floats, frames: Frames, model: str, blood: InputFunction, vb: float | None, delay: float | None
) -> Fits:
    """Fit one or two tissue compartments. A `vb` or `delay` of None is fitted."""
    bounds = np.array(_MODELS[model].bounds).T.copy()
    if vb is not None:
        bounds[:, KNOWN] = vb
    spare = _spare_frames(model, frames, bounds)
    assumptions = []

    def inputs(shift: float) -> tuple[Floats, Floats, Floats]:
        time = blood.time + shift
        return time, blood.plasma, frame_means(time, blood.whole_blood, frames)

    active = curves[np.any(curves * frames.weights > 0, axis=1)]
    early = np.count_nonzero((frames.weights > 0) & (frames.start < _FIRST_PASS_SECONDS) & (frames.end > 0))
    searched = delay is None and early > 0 and spare > 1 and len(active) > 0
    if searched:
        sample = active[:: -(-len(active) // _CURVES_FOR_DELAY)]
        floor = 1e-14 * sample**2 @ frames.weights
        rising = _with_the_rise(frames, sample)
        if rising is not frames:
            assumptions.append("The opening frames have no weight, and serve only to find the delay.")
        delay = _find_delay(lambda shift: solve(sample, rising, *inputs(shift), bounds), floor, spare)
        if delay == 0:
            assumptions.append("The curves show no significant delay from the blood, so it is taken as 0 s.")
    elif delay is None:
        assumptions.append("The frames cannot show a delay between blood and tissue, so it is taken as 0 s.")
    delay = delay or 0.0

    driving = inputs(delay)
    solution = solve(curves, frames, *driving, bounds)
    fitted = _curves_at(solution.points, frames, *driving)
    by_delay = None
    if searched:
        by_delay = (_curves_at(solution.points, frames, *inputs(delay + 0.01)) - fitted) / 0.01
    fits = _report(model, solution, frames, spare, fitted, by_delay)
    if searched and abs(delay) >= MAX_DELAY:
        for flags in fits.flags:
            flags.append("delay at bound")
    return replace(fits, delay=delay, delay_error=fits.delay_error or 0.0, assumptions=tuple(assumptions))


def fit_reference(curves: Floats, frames: Frames, reference: Floats) -> Fits:
    """Fit the simplified reference tissue model of Lammertsma and Hume."""
    bounds = np.array(_MODELS["srtm"].bounds).T.copy()
    spare = _spare_frames("srtm", frames, bounds)
    driving = (*through_frames(frames, reference), reference)
    solution = solve(curves, frames, *driving, bounds)
    return _report("srtm", solution, frames, spare, _curves_at(solution.points, frames, *driving))
