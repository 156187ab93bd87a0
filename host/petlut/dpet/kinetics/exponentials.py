"""Fits of convolved exponentials in physical terms: rates per minute, and the parameters' covariance."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

from petlut.dpet.kinetics.forward import responses
from petlut.dpet.kinetics.search import FAST_RATE, PARAMETERS, SLOW_RATE, search
from petlut.dpet.study.frames import Frames
from petlut.support.arrays import Floats

MIN_RATE, MAX_RATE = 1e-4, 20.0
# Per minute. A faster exponential is hardly distinct from the input itself, so it can fit the noise in the
# first frames, or an error in the blood's peak, and leave a single exponential for the tissue.
FASTEST_USUAL_RATE = 2.0
# The 99.9th percentile of chi-squared with one degree of freedom.
_EVIDENCE_FOR_THE_UNUSUAL = 10.83

# Responses are smooth in log(rate + 1 / scan length): 48 terms give them to about one part in 1e8.
_TERMS = 48
_NODES = chebyshev.chebpts1(_TERMS)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, _TERMS - 1))
_GRID = np.linspace(0, 1, 24)
_RATES = [SLOW_RATE, FAST_RATE]
# A rate without amplitude leaves no trace in the curve. This faint prior keeps its variance finite.
_POSITION_PRECISION = 1e-4


@dataclass(frozen=True, eq=False)
class Solution:
    """`points` is [curve, parameter], in the order of `search` but with true rates.

    `jacobian` [curve, parameter, frame] and `residuals` [curve, frame] are weighted.
    """

    points: Floats
    jacobian: Floats
    residuals: Floats
    prior: Floats
    at_lower: NDArray[np.bool_]
    at_upper: NDArray[np.bool_]
    converged: NDArray[np.bool_]

    @property
    def wrss(self) -> Floats:
        return np.einsum("cf,cf->c", self.residuals, self.residuals)

    def inverse_information(self, variance: Floats) -> Floats:
        """The covariance of each curve's parameters, divided by the variance of its residuals."""
        information = self.jacobian @ self.jacobian.mT
        information += variance[:, None, None] * self.prior[:, None, :] * np.eye(PARAMETERS)
        size = np.sqrt(np.einsum("cpp->cp", information))
        scale = np.divide(1, size, out=np.zeros_like(size), where=size > 0)
        scales = scale[:, :, None] * scale[:, None, :]
        return np.linalg.inv(information * scales + 1e-13 * np.eye(PARAMETERS)) * scales


def handicap(frames: Frames, bounds: Floats) -> float:
    """How many times smaller its sum of squares must be for an unphysiological fit to be preferred."""
    spare = np.count_nonzero(frames.weights) - np.sum(bounds[0] < bounds[1])
    return float(np.exp(_EVIDENCE_FOR_THE_UNUSUAL / max(spare, 1)))


def solve(
    curves: Floats, frames: Frames, time: Floats, values: Floats, known: Floats, bounds: Floats
) -> Solution:
    """Fit `curves` with the input (`time`, `values`) convolved with two exponentials, plus `known`.

    `bounds` is [lower and upper, parameter].
    """
    knee = 60 / max(frames.end[-1], 60.0)
    half_span = np.log1p(MAX_RATE / knee) / 2
    root_weights = np.sqrt(frames.weights)
    series = _TO_SERIES @ responses(time, values, frames, knee * np.expm1((_NODES + 1) * half_span))
    series *= root_weights
    known, curves = known * root_weights, np.ascontiguousarray(curves * root_weights)

    limits = bounds.copy()
    limits[:, _RATES] = np.minimum(np.log1p(bounds[:, _RATES] / knee) / half_span - 1, 1)
    slow, fast = (np.unique(np.minimum(low + (high - low) * _GRID, high)) for low, high in limits.T[_RATES])
    polynomials = np.cos(np.outer(np.arccos(np.concatenate([slow, fast])), np.arange(_TERMS)))
    basis = np.vstack([polynomials @ series, known])

    points = np.zeros((len(curves), PARAMETERS))
    work = np.empty((len(curves), PARAMETERS + 1, len(frames)))
    converged = np.zeros(len(curves), dtype=bool)
    products = basis @ basis.T, curves @ basis.T
    preference = np.log1p(FASTEST_USUAL_RATE / knee) / half_span - 1, handicap(frames, bounds)
    search(series, known, curves, limits, slow, fast, *products, *preference, points, work, converged)

    free = bounds[0] < bounds[1]
    at_lower, at_upper = free & (points <= limits[0]), free & (points >= limits[1])
    points[:, _RATES] = knee * np.expm1((points[:, _RATES] + 1) * half_span)
    per_rate = 1 / (half_span * (points[:, _RATES] + knee))
    work[:, _RATES] *= per_rate[:, :, None]
    prior = np.zeros_like(points)
    prior[:, _RATES] = _POSITION_PRECISION * per_rate**2
    jacobian = work[:, :PARAMETERS] * free[:, None]
    return Solution(points, jacobian, work[:, PARAMETERS], prior * free, at_lower, at_upper, converged)
