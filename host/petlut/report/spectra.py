"""Each crystal's spectrum, fitted curve and energy window, for `templates/js/block.js`."""

from typing import TypedDict

import numpy as np

from petlut.calibration.model.energy import Energy
from petlut.calibration.result import Calibration
from petlut.contract.energy import PHOTOPEAK_KEV, load_of, saturation_of
from petlut.report.packing import Packed, pack
from petlut.support.arrays import Floats

_BINS = 160
_EVENTS_SHOWN = 0.9995  # the axis ends before the rest


class Gain(TypedDict):
    photopeak: float
    measured: bool
    window: list[float]  # its ends, in the photopeak's unit


class SpectraData(TypedDict):
    energies: list[float]  # the middle of each bin
    counts: Packed  # [crystal, bin]: events per unit of energy, as a share of the crystal's `scales`
    fitted: Packed
    scales: list[float]
    gains: list[Gain] | None
    window_kev: tuple[int, int] | None


def window_ends(energy: Energy) -> Floats:
    """(crystals, 2): where the ends of the window lie on each crystal's own, perhaps bent, scale."""
    ends = np.divide(energy.window_kev, PHOTOPEAK_KEV)
    straight = energy.photopeak[:, None] * ends
    if energy.saturation is None:
        return straight
    lost = energy.saturation[:, None]
    return straight * (1 - saturation_of(load_of(lost) * ends)) / (1 - lost)


def _rounded(values: Floats) -> list[float]:
    return [float(f"{value:.5g}") for value in values.tolist()]


def _gains(energy: Energy) -> list[Gain]:
    rows = zip(_rounded(energy.photopeak), energy.measured.tolist(), window_ends(energy), strict=True)
    return [Gain(photopeak=peak, measured=measured, window=_rounded(ends)) for peak, measured, ends in rows]


def _overlaps(old: Floats, new: Floats) -> Floats:
    """[old bin, new bin]: the share of each old bin that lies in each new one, from their edges."""
    return np.diff(np.clip((new - old[:-1, None]) / np.diff(old)[:, None], 0, 1))


def spectra_data(result: Calibration) -> SpectraData | None:
    if (spectra := result.spectra) is None:
        return None
    # The stored bins narrow towards low energies, where a single event would tower over the photopeak.
    totals, energy = spectra.counts.sum(axis=0, dtype=float).cumsum(), result.energy
    edges = np.linspace(0, spectra.edges[1 + totals.searchsorted(_EVENTS_SHOWN * totals[-1])], _BINS + 1)
    shares = _overlaps(spectra.edges, edges)
    counts, fitted = (each @ shares / edges[1] for each in (spectra.counts, spectra.fitted))
    fitted[(spectra.fitted == 0) @ (shares > 0)] = 0  # a bin that was fitted only in part
    scales = np.maximum(counts, fitted).max(axis=1, keepdims=True)
    scales[scales == 0] = 1
    return SpectraData(
        energies=_rounded((edges[1:] + edges[:-1]) / 2),
        counts=pack(counts / scales),
        fitted=pack(fitted / scales),
        scales=_rounded(scales[:, 0]),
        gains=_gains(energy) if energy else None,
        window_kev=energy.window_kev if energy else None,
    )
