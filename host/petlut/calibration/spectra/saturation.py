"""The ceiling of a block's SiPMs, from where its crystals put sodium-22's second line."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from petlut.calibration.spectra.alignment import Stack, summit
from petlut.calibration.spectra.histograms import LOG_STEP
from petlut.calibration.spectra.identification import LOADS, Explanation, Scale, Spectrum
from petlut.calibration.spectra.sources import SECOND_LINE_KEV
from petlut.contract.energy import PHOTOPEAK_KEV, saturation_of, totals_at
from petlut.support.arrays import Floats

_LOADS = np.arange(LOADS[0], LOADS[1] + 0.4, 0.02)  # a bright crystal's is above its block's
_EDGES = np.arange(14.0, 125)  # above the 511 keV line, in bins from it
_STRAYS = 0.03  # the share of the events up there that may be anywhere
_POOLED_EDGES = np.arange(-80.0, 135, 2)
_SEARCHED = 0.4  # on either side of the load that the smeared pool suggests
_ROUGH_STEP = 0.04
_CHI_SQUARE_MEDIAN = 0.455


class Saturation(NamedTuple):
    load: float  # of the median crystal
    scatter: float  # RMS of the error at 1275 keV that one ceiling leaves, beyond counting noise


def _likelihoods(stack: Stack, centres: Floats, block: Explanation) -> Floats:
    """[crystal, load]: the logarithm of the chance of its spectrum above 511 keV."""
    counts, inside = stack.between(centres[:, None] + _EDGES)
    scales = (replace(block.scale, at=0.0, load=float(load)) for load in _LOADS)
    shapes = np.array([sum(block.counts(_EDGES, scale)) for scale in scales])
    shapes += _STRAYS * shapes.mean(axis=1, keepdims=True)
    within = np.maximum(inside @ shapes.T, 1e-9)
    return np.asarray(counts @ np.log(shapes).T - counts.sum(axis=1, keepdims=True) * np.log(within))


def loads_under(typical: float, centres: Floats) -> Floats:
    """Each crystal's load, from its photopeak's place, where the median crystal has the load `typical`."""
    filled = -np.expm1(-typical) * np.exp((centres - np.median(centres)) * LOG_STEP)
    return np.asarray(-np.log1p(-np.minimum(filled, -np.expm1(-_LOADS[-1]))))


def _straightened(stack: Stack, centres: Floats, typical: float) -> Spectrum:
    """The pooled spectrum with this saturation undone, and 511 keV at the place 0."""
    kev = PHOTOPEAK_KEV * np.exp(_POOLED_EDGES * LOG_STEP)
    totals = totals_at(kev, np.exp(centres * LOG_STEP), saturation_of(loads_under(typical, centres)))
    return Spectrum(stack.pooled(np.log(totals) / LOG_STEP), _POOLED_EDGES)


def fit_saturation(stack: Stack, centres: Floats, block: Explanation) -> Saturation:
    """`centres` are the places of the crystals' 511 keV lines.

    The second line is smeared in the pool, because a brighter crystal saturates more. So the pool is made
    again under each ceiling, and the best one's shape is then matched to every crystal.
    """
    stack = replace(stack, high=stack.ceilings)  # near its ceiling, a spectrum ends as if it were gated
    straight = replace(block.scale, at=0.0, load=0.0)
    rough = np.arange(max(block.scale.load - _SEARCHED, 0), block.scale.load + _SEARCHED, _ROUGH_STEP)
    pools = [_straightened(stack, centres, typical) for typical in rough]
    best = int(np.argmin([pool.explain(straight).misfit for pool in pools]))
    likelihoods = _likelihoods(
        stack, centres, pools[best].polished(pools[best].explain(straight), bend=False)
    )
    fine = rough[best] + _ROUGH_STEP * np.linspace(-1.5, 1.5, 41)
    tried = np.array([loads_under(typical, centres) for typical in fine]).T
    total = sum(np.interp(loads, _LOADS, own) for loads, own in zip(tried, likelihoods, strict=True))
    return Saturation(float(fine[np.argmax(total)]), _scatter(likelihoods, tried[:, np.argmax(total)]))


def _scatter(likelihoods: Floats, loads: Floats) -> float:
    """How far the crystals' own loads lie from `loads`, as the error in keV at the second line, over 1275."""
    own = np.interp(summit(likelihoods), np.arange(_LOADS.size), _LOADS).clip(1e-6)
    shares = np.exp(likelihoods - likelihoods.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    variance = shares @ _LOADS**2 - (shares @ _LOADS) ** 2
    beyond_noise = np.sqrt(max(np.median((own - loads) ** 2) / _CHI_SQUARE_MEDIAN - np.median(variance), 0))
    one, other = (Scale("positron", 0, load=float(np.median(loads) + more)) for more in (0, beyond_noise))
    return float(1 - one.kev(other.place(SECOND_LINE_KEV)) / SECOND_LINE_KEV)
