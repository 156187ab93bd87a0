"""What each source leaves in a crystal, as parts that a fit may add in any positive amounts.

A part is a distribution of deposited energy. Whatever only a line can cause (its Compton continuum, its
escape peak, its pile-up) comes in a part together with that line, in the largest proportion that is
credible. So the fit can choose any smaller proportion, but cannot have the effect without the cause.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from petlut.contract.energy import PHOTOPEAK_KEV
from petlut.support.arrays import Floats, Mask

SECOND_LINE_KEV = 1275  # sodium-22's
FWHM = 2.3548  # of a Gaussian, in standard deviations

_ELECTRON_KEV = 511
_CAESIUM_KEV = 662
_XRAY_KEV = 62  # between the K lines of lutetium and of bismuth
_BETA_KEV = 593  # lutetium-176's end point. Its gamma rays of 88, 202 and 307 keV follow in a cascade.
_CASCADE_KEV = 88 + 202 + 307
_NOISE_KEV = (15, 30, 45, 65, 90, 120, 150, 180)  # below these, a spectrum may have any shape
_INTRINSIC = 0.3  # the share of the variance at 511 keV that does not come from counting photons
_RESOLUTION_STEP = 0.15  # in its logarithm, between the responses that are computed

_CONTINUUM = np.exp(np.arange(np.log(15), np.log(2000), 0.015))
_LINES = (202, 307, 449, 511, 600, 662, 1022, 1213, 1275, 1324, 1337, 1786)
_DEPOSITS = np.concatenate([_CONTINUUM, _LINES])
LOG_READINGS = np.arange(np.log(10), np.log(2600), 0.01)  # the keV at which `cumulative` is tabulated


class Source(NamedTuple):
    anchor: float  # keV of its most prominent feature
    parts: Floats  # [deposit, part]
    line: Floats  # [part]: how much of each is the line at `anchor`
    second_line: Floats  # [part]: and how much the line at 1275 keV
    background: Mask  # [part]: whether it is lutetium-176's
    extreme: Mask  # [part]: whether it is a line with the most of some effect that is credible


def _line(kev: float) -> Floats:
    return np.concatenate([np.zeros(_CONTINUUM.size), np.equal(_LINES, kev)])


def _spread(density: Floats, low: float, high: float) -> Floats:
    """One event in all, with this density per keV from `low` to `high`."""
    step = np.log(_CONTINUUM[1] / _CONTINUUM[0])
    above, below = np.log(_CONTINUUM / low) / step + 0.5, np.log(high / _CONTINUUM) / step + 0.5
    shares = np.maximum(density, 0) * _CONTINUUM * above.clip(0, 1) * below.clip(0, 1)
    return np.concatenate([shares / shares.sum(), np.zeros(len(_LINES))])


def _flat(low: float, high: float) -> Floats:
    return _spread(np.ones_like(_CONTINUUM), low, high)


def compton_edge(kev: float) -> float:
    return kev - kev / (1 + 2 * kev / _ELECTRON_KEV)


def _comptons(kev: float) -> list[Floats]:
    """Klein and Nishina's continuum, and the same with less of either end."""
    edge, size = compton_edge(kev), kev / _ELECTRON_KEV
    share = np.minimum(_CONTINUUM, edge) / kev
    odds = share / (1 - share)
    density = 2 + (odds / size) ** 2 + odds * (share - 2 / size)
    rising = _CONTINUUM / edge
    return [_spread(density * tilt, 1, edge) for tilt in (1, rising, rising**3, 1 - rising)]


def _effects(kev: float) -> list[Floats]:
    """What a line may bring with it, each in its largest amount for one event in the line."""
    edge = compton_edge(kev)
    turned = kev - edge  # a photon that has been scattered straight back
    return [
        *(20 * continuum for continuum in _comptons(kev)),
        4 * _flat(edge, kev),  # scattered twice in the block, or once on the way to it
        2 * _spread(_CONTINUUM - edge, edge, kev),
        8 * _spread(kev - _CONTINUUM, turned, kev),
        2.5 * _spread(1.4 * turned - _CONTINUUM, turned, 1.4 * turned),  # the backscatter peak
        0.5 * _line(kev - _XRAY_KEV),  # the escape peak
        2 * _flat(kev, 2 * kev),  # pile-up
        2 * _spread(2 * kev - _CONTINUUM, kev, 2 * kev),
        0.5 * _line(2 * kev),
    ]


def _sodium() -> list[Floats]:
    """Sodium-22's second line, for one event at 511 keV. It always has some Compton continuum."""
    kev, continua = SECOND_LINE_KEV, _comptons(SECOND_LINE_KEV)
    line = 0.7 * (_line(kev) + 0.4 * continua[0])
    blurred = 0.35 * (_line(kev - _XRAY_KEV) + _line(kev + _XRAY_KEV) + 0.8 * continua[0])
    others = [_flat(compton_edge(kev), kev), _flat(kev, kev + 511), 0.3 * _line(kev + 511)]
    return [line, blurred, *(0.3 * line + 3 * part for part in (*continua, *others))]


def _lutetium() -> list[Floats]:
    """A beta particle with as much of its cascade as the block stops, which is sometimes all of it."""

    def beta(absorbed: float, shape: int = 0) -> Floats:
        kinetic = np.maximum(_CONTINUUM - absorbed, 0)
        whole = kinetic + _ELECTRON_KEV
        # Fermi's spectrum under the pull of a heavy nucleus, and a softer and a rounder one.
        density = (_BETA_KEV - kinetic) ** 2 * (whole**2, 1, np.sqrt(kinetic) * whole)[shape]
        return _spread(density, absorbed, absorbed + _BETA_KEV)

    def glanced(absorbed: float, ray: float) -> Floats:
        """With one more ray that scatters once and leaves."""
        recoils = np.linspace(0, compton_edge(ray), 8)
        return np.asarray(np.mean([beta(absorbed + recoil) for recoil in recoils], axis=0))

    parts = []
    for shape in range(3):
        whole = beta(_CASCADE_KEV, shape)
        parts += [whole, *(whole + 15 * beta(kev, shape) for kev in (88, 88 + 202, 88 + 307))]
    whole = beta(_CASCADE_KEV)
    parts += [whole + 2 * glanced(*rays) for rays in ((88, 307), (88 + 202, 307), (88 + 307, 202))]
    parts.append(whole + 0.3 * beta(202 + 307))
    # The gamma rays of decays in other blocks.
    betas = beta(_CASCADE_KEV, 1) + beta(88 + 307, 1)
    return parts + [betas + _line(307) + share * _line(202) for share in (0, 1.5)]


def _noise() -> list[Floats]:
    knots = zip(_NOISE_KEV, _NOISE_KEV[1:], _NOISE_KEV[2:], strict=False)
    return [_flat(1, _NOISE_KEV[1])] + [
        _spread(np.interp(_CONTINUUM, three, [0, 1, 0]), three[0], three[2]) for three in knots
    ]


@cache
def source(name: str) -> Source:
    """The model of "positron", "cs137" or "lu176", or "continuum" for photons with no photopeak."""
    anchor: float = {"cs137": _CAESIUM_KEV, "lu176": _CASCADE_KEV}.get(name, PHOTOPEAK_KEV)
    if name == "lu176":
        parts = _lutetium()
    elif name == "continuum":
        edge, parts = compton_edge(anchor), _comptons(anchor)
        parts.append(_flat(1, edge))
        tails = [_flat(edge, anchor), _spread(anchor - _CONTINUUM, edge, anchor), _flat(edge, 2 * edge)]
        anchor, parts = edge, [*parts, *(parts[0] + 0.3 * tail for tail in tails)]
    else:
        effects = _effects(anchor) + (_sodium() if name == "positron" else [])
        parts = [_line(anchor), *(_line(anchor) + effect for effect in effects), *_lutetium()]
    matrix = np.column_stack(parts + _noise())
    second = _line(SECOND_LINE_KEV) + _line(SECOND_LINE_KEV - _XRAY_KEV) + _line(SECOND_LINE_KEV + _XRAY_KEV)
    line = _line(anchor) @ matrix
    background = (line == 0) & (np.arange(line.size) < len(parts)) & (name != "continuum")
    return Source(anchor, matrix, line, second @ matrix, background, (line > 0) & (matrix.sum(axis=0) > line))


def width_at(kev: Floats | float, resolution: float) -> Floats:
    """The standard deviation in keV of a line, in a crystal with this resolution at 511 keV."""
    ratio = np.divide(kev, PHOTOPEAK_KEV)
    return resolution / FWHM * PHOTOPEAK_KEV * np.sqrt(_INTRINSIC * ratio**2 + (1 - _INTRINSIC) * ratio)


@lru_cache(maxsize=8)
def _response(step: int) -> Floats:
    widths = width_at(_DEPOSITS, float(np.exp(step * _RESOLUTION_STEP)))
    return np.asarray(ndtr((np.exp(LOG_READINGS)[:, None] - _DEPOSITS) / widths))


@cache
def _blurred(name: str, step: int) -> Floats:
    return _response(step) @ np.column_stack([source(name).parts, _line(source(name).anchor)])


def cumulative(name: str, resolution: float, kev: Floats) -> Floats:
    """[k, part]: how much of each part is read below `kev[k]`. The last column is the line by itself."""
    place = np.log(resolution) / _RESOLUTION_STEP
    step, beyond = int(np.floor(place)), place % 1
    at = np.interp(np.log(kev), LOG_READINGS, np.arange(LOG_READINGS.size, dtype=float))
    row = np.minimum(at.astype(np.intp), LOG_READINGS.size - 2)
    share = (at - row)[:, None]
    table = (1 - beyond) * _blurred(name, step) + beyond * _blurred(name, step + 1)
    return np.asarray((1 - share) * table[row] + share * table[row + 1])
