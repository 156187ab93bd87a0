"""Compartment models with a blood input, as sums of convolved exponentials."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from petlut.dpet.kinetics.exponentials import MAX_RATE, MIN_RATE, Solution, solve
from petlut.dpet.kinetics.forward import responses
from petlut.dpet.kinetics.result import TOO_SLOW, Fits
from petlut.dpet.kinetics.search import FAST, FAST_RATE, KNOWN, PARAMETERS, SLOW, SLOW_RATE
from petlut.dpet.models import Model
from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import InputFunction, frame_means
from petlut.support.arrays import Floats
from petlut.support.errors import InputError

MAX_DELAY = 60.0
MAX_VB = 0.99
_DELAY_STEP = 4.0
_DELAY_RESOLUTION = 0.02
# The 99th percentile of chi-squared with one degree of freedom.
_DELAY_EVIDENCE = 6.63
_CURVES_FOR_DELAY = 128
# The first pass of the bolus, which alone reveals a delay, is over this long after injection.
_FIRST_PASS_SECONDS = 120.0
# A rate whose time constant is over this many scan lengths is extrapolated rather than seen.
_SLOWEST_SEEN = 3.0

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


@dataclass(frozen=True)
class Form:
    """A model as a sum of convolved exponentials.

    For each parameter of `search`, it has the bounds, and the rate constant that is at a bound when it is.
    """

    outcomes: Callable[..., Outcomes]
    bounds: tuple[tuple[float, float], ...]
    constants: tuple[str, ...]
    washout: int | None
    """The parameter that is the slowest rate at which tracer leaves, if it leaves at all."""

    def limits(self) -> Floats:
        """[lower and upper, parameter]"""
        return np.array(self.bounds).T.copy()


ZERO, POSITIVE, RATE = (0.0, 0.0), (0.0, np.inf), (MIN_RATE, MAX_RATE)
_VB = (0.0, MAX_VB)
_ONE_TISSUE = Form(_one_tissue, (ZERO, POSITIVE, _VB, ZERO, RATE), ("", "K1", "vB", "", "k2"), FAST_RATE)
_IRREVERSIBLE = Form(_irreversible, (POSITIVE, POSITIVE, _VB, ZERO, RATE), ("k3", "k2", "vB", "", "k2"), None)
TWO_TISSUES = Form(
    _two_tissues, (POSITIVE, POSITIVE, _VB, RATE, RATE), ("k3", "k3", "vB", "k4", "k2"), SLOW_RATE
)


def spare_frames(model: Model, frames: Frames, unknowns: int) -> int:
    used = np.count_nonzero(frames.weights * (frames.end > 0))
    if used <= unknowns:
        raise InputError(
            f"The {model.name} model has {unknowns} parameters, but only {used} frames after injection carry "
            "weight. Use a scan with more frames, or a simpler model."
        )
    return int(used - unknowns)


def slowest_seen(frames: Frames) -> float:
    """The slowest rate, per minute, that the scan is long enough to show."""
    return float(60 / (_SLOWEST_SEEN * frames.end[-1]))


def driven_by(blood: InputFunction, frames: Frames, delay: float) -> tuple[Floats, Floats, Floats]:
    """The times and values that are convolved, and the whole blood in each frame."""
    time = blood.time + delay
    return time, blood.plasma, frame_means(time, blood.whole_blood, frames)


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


def curves_at(points: Floats, frames: Frames, time: Floats, values: Floats, known: Floats) -> Floats:
    both = responses(time, values, frames, points[:, [SLOW_RATE, FAST_RATE]].ravel())
    tissue = np.einsum("ce,cef->cf", points[:, [SLOW, FAST]], both.reshape(len(points), 2, len(frames)))
    return tissue + points[:, KNOWN, None] * known


def in_own_terms(
    model: Model,
    form: Form,
    solution: Solution,
    frames: Frames,
    unknowns: int,
    fitted: Floats,
    by_delay: Floats | None = None,
) -> Fits:
    """Turn amplitudes and rates into the model's own terms, with errors by the delta method.

    `by_delay` is the fitted curves' derivative by a delay that was fitted to them all.
    """
    variance = solution.wrss / spare_frames(model, frames, unknowns)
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
    outcomes = form.outcomes(*stepped)
    table = np.array(list(outcomes.values()))
    spread = np.einsum("ocp,cpq,ocq->oc", table.imag / step, covariance, table.imag / step)
    values = dict(zip(outcomes, table[:, :, KNOWN].real, strict=True))
    errors = dict(zip(outcomes, np.sqrt(np.maximum(spread, 0)), strict=True))
    flags = [_bound_flags(form, solution, curve) for curve in range(len(fitted))]
    if form.washout is not None:
        at_bound = solution.at_lower[:, [SLOW, form.washout]].any(axis=1)
        for curve in np.flatnonzero((solution.points[:, form.washout] < slowest_seen(frames)) & ~at_bound):
            flags[curve].append(TOO_SLOW)
    used = frames.weights > 0
    return Fits(
        model.name, values, errors, fitted, used, solution.wrss, flags, None, delay_error, (), unknowns
    )


def _bound_flags(form: Form, solution: Solution, curve: int) -> list[str]:
    stopped = solution.at_lower[curve] | solution.at_upper[curve]
    names = dict.fromkeys(name for name, hit in zip(form.constants, stopped, strict=True) if hit)
    return [f"{name} at bound" for name in names] + ([] if solution.converged[curve] else ["not converged"])


def _fit(
    form: Form,
    model: Model,
    curves: Floats,
    frames: Frames,
    blood: InputFunction,
    vb: float | None = None,
    delay: float | None = None,
) -> Fits:
    """Fit one or two tissue compartments. A `vb` or `delay` of None is fitted."""
    bounds = form.limits()
    if vb is not None:
        bounds[:, KNOWN] = vb
    unknowns = int(np.sum(bounds[0] < bounds[1]))
    spare = spare_frames(model, frames, unknowns)
    assumptions = []
    inputs = partial(driven_by, blood, frames)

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
    fitted = curves_at(solution.points, frames, *driving)
    by_delay = None
    if searched:
        by_delay = (curves_at(solution.points, frames, *inputs(delay + 0.01)) - fitted) / 0.01
    fits = in_own_terms(model, form, solution, frames, unknowns, fitted, by_delay)
    if searched and abs(delay) >= MAX_DELAY:
        for flags in fits.flags:
            flags.append("delay at bound")
    return replace(fits, delay=delay, delay_error=fits.delay_error or 0.0, assumptions=tuple(assumptions))


one_tissue = partial(_fit, _ONE_TISSUE)
two_tissues = partial(_fit, TWO_TISSUES)
irreversible = partial(_fit, _IRREVERSIBLE)
