"""Each crystal's 511 keV photopeak, from its spectrum.

The photopeak is not the tallest peak: a Compton edge or noise may be taller. It is the highest in energy
that is narrow and clear of its neighbourhood, unless it is a weak companion of a lower one, as pile-up and
sodium-22's 1275 keV line are.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from petlut.calibration.model.energy import Energy
from petlut.calibration.spectra.histograms import LOG_STEP
from petlut.support.arrays import Floats

# Lengths along a spectrum are in bins, that is, in per cent of the energy.
_SMOOTHING = 3.5
_REACH = 33  # within which a peak must fall away on both sides
_FIT_REACH = 55
_FIT_ROUNDS = 40

_FWHM = 2.3548  # of a Gaussian, in standard deviations
_COMPTON_EDGE = 2 / 3  # 341 of 511 keV
_MIN_SIGMAS = 3.0  # of a peak above its surroundings
_MIN_COUNTS = 25
_MAX_UNCERTAINTY = 0.012
_RESOLUTIONS = (0.02, 0.5)
_MAX_GAIN_RATIO = 2.5  # between a crystal and the block's median


class _Peak(NamedTuple):
    at: int
    width: int  # from the top to half of it, on the high side, which the continuum does not reach
    area: float
    has_continuum: bool  # below it, as a gamma line has and noise has not


def _peaks(counts: Floats, smooth: Floats) -> list[_Peak]:
    """The narrow, significant peaks of one spectrum, from the highest energy down."""
    density = smooth * np.exp(-LOG_STEP * np.arange(len(smooth)))
    effective = 2 * np.sqrt(np.pi) * _SMOOTHING  # bins that one smoothed value averages
    tops = (density[1:-1] > density[:-2]) & (density[1:-1] >= density[2:]) & (smooth[1:-1] * effective > 8)
    found = []
    for at in np.flatnonzero(tops)[::-1] + 1:
        if at < 3 * _REACH:
            break
        below, above = density[at - _REACH : at + 1] / density[at], density[at : at + _REACH] / density[at]
        valley = int(below.argmin())
        beside_edge = (
            density[at - 2 * _REACH : at - _REACH + valley].max() > 1.5 * below[valley] * density[at]
        )
        if above.min() > 0.5 or below[valley] > (0.85 if beside_edge else 0.45):
            continue
        width = int(np.argmax(above <= 0.5))
        if max(below[valley:].max(), above[:width].max()) > 1:
            continue
        floor = max(below[valley], above.min())
        if (1 - floor) * np.sqrt(smooth[at] * effective / (1 + floor)) < _MIN_SIGMAS:
            continue
        area = float(counts[at - width : at + width + 1].sum())
        found.append(_Peak(int(at), width, area, bool(counts[at - 90 : at - 45].sum() > 0.05 * area)))
    return found


def _accompanies(high: _Peak, low: _Peak) -> bool:
    """Whether `high` is a neighbour's stray events, pile-up or a second line, and `low` the photopeak."""
    ratio, stronger = np.exp((low.at - high.at) * LOG_STEP), low.area / high.area
    if ratio > 0.75:
        return stronger > 1
    if ratio < 0.35 or low.width > 2 * high.width:
        return False
    if high.width > 1.5 * low.width and low.has_continuum:
        # A true line is relatively narrower than what lies below it; this is a hump of pile-up.
        return low.area / low.width > high.area / high.width
    return stronger > (2 if ratio < 0.54 and low.has_continuum else 15)


def _photopeak(counts: Floats, smooth: Floats) -> _Peak | None:
    peaks = _peaks(counts, smooth)
    for rank, peak in enumerate(peaks):
        if not any(_accompanies(peak, lower) for lower in peaks[rank + 1 :]):
            higher = counts[peak.at + 3 * peak.width :].sum()
            return peak if higher < (1.5 if peak.has_continuum else 0.25) * peak.area else None
    return None


def _falling(sigmas: Floats) -> Floats:
    """A step down, blurred by a unit Gaussian."""
    return 0.5 - 0.5 * np.tanh(0.85 * sigmas)


def _fit(spectra: Floats, peaks: list[_Peak]) -> tuple[Floats, Floats, Floats]:
    """Centre, standard deviation and counts of a Gaussian on a Compton edge, scatter and a level floor.

    Expectation maximisation for Poisson counts, on all spectra at once.
    """
    bins = np.array([peak.at for peak in peaks])[:, None] + np.arange(-_FIT_REACH, _FIT_REACH + 1)
    counts = np.take_along_axis(spectra, bins, axis=1)
    energy = np.exp(bins * LOG_STEP)
    centre = energy[:, [_FIT_REACH]].copy()
    widths = np.array([[peak.width * 2 / _FWHM] for peak in peaks])
    sigma = centre * LOG_STEP * np.sqrt(np.maximum(widths**2 - _SMOOTHING**2, 4))
    amounts = np.array([1, 0.3, 0.03, 0.01])[:, None, None] * (counts / energy).max(axis=1, keepdims=True)
    for done in range(_FIT_ROUNDS):
        z = (energy - centre) / sigma
        if done < _FIT_ROUNDS // 2:
            window = (z > -3) & (z < 3.5) & (energy > _COMPTON_EDGE * centre)
        edge = _falling((energy - _COMPTON_EDGE * centre) / (0.9 * sigma))
        shapes = np.stack([np.exp(-0.5 * z**2), edge, _falling(z), np.ones_like(z)]) * (energy * window)
        excess = counts / np.maximum((amounts * shapes).sum(axis=0), 1e-30)
        amounts = amounts * _mean(excess, shapes)
        expected, seen = shapes[0], shapes[0] * excess
        shift = _mean(z, seen) - _mean(z, expected)
        spread = _mean((z - shift) ** 2, seen) / np.maximum(_mean(z**2, expected), 1e-9)
        centre = centre + sigma * shift
        sigma = np.clip(sigma * np.sqrt(spread), 0.005 * centre, 0.3 * centre)
    return centre[:, 0], sigma[:, 0], (amounts[0] * shapes[0]).sum(axis=1)


def _mean(values: Floats, weights: Floats) -> Floats:
    return (values * weights).sum(-1, keepdims=True) / np.maximum(weights.sum(-1, keepdims=True), 1e-30)


def _filled(photopeak: Floats, measured: NDArray[np.bool_], grid: tuple[int, int]) -> Floats:
    """Give each crystal without a photopeak the median of the nearest ones that have one."""
    places = np.indices(grid).reshape(2, -1).T
    filled = photopeak.copy()
    for crystal in np.flatnonzero(~measured):
        distance = np.abs(places[measured] - places[crystal]).max(axis=1)
        filled[crystal] = np.median(photopeak[measured][distance == distance.min()])
    return filled


def find_photopeaks(
    spectra: NDArray[np.int64], grid: tuple[int, int], dead: NDArray[np.bool_] | None = None
) -> Energy | None:
    """The photopeaks in `crystal_spectra`, or None unless at least half the live crystals show one."""
    counts = np.pad(spectra.astype(np.float64), ((0, 0), (0, 2 * _FIT_REACH)))
    smooth = gaussian_filter1d(counts, _SMOOTHING, axis=1)
    live = np.arange(len(counts)) if dead is None else np.flatnonzero(~dead)
    peaks = {k: peak for k in live if (peak := _photopeak(counts[k], smooth[k]))}
    if not peaks:
        return None
    found = np.array(list(peaks))
    centre, sigma, area = _fit(counts[found], list(peaks.values()))
    resolution = _FWHM * sigma / centre
    good = (
        (area >= np.maximum(_MIN_COUNTS, (sigma / centre / _MAX_UNCERTAINTY) ** 2))
        & (resolution > _RESOLUTIONS[0])
        & (resolution < _RESOLUTIONS[1])
        & (np.abs(np.log(centre / np.median(centre))) < np.log(_MAX_GAIN_RATIO))
    )
    if 2 * np.count_nonzero(good) < len(live):
        return None
    photopeaks, resolutions = np.full((2, len(counts)), np.nan)
    photopeaks[found[good]], resolutions[found[good]] = centre[good], resolution[good]
    measured = ~np.isnan(photopeaks)
    return Energy(_filled(photopeaks, measured, grid), resolutions, measured)
