"""Energy in keV from the readout's total, exactly as the gateware computes it.

SiPMs have a limited number of cells, so a block reads `total = N (1 - exp(-light / N))`. Its one bend word
stands for 1 / N, and the light is the total times `STRETCH` at total / N. A bend of 0 is a straight scale.
Each crystal's gain word turns light into keV.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.support.arrays import Floats
from petlut.support.errors import InputError

PHOTOPEAK_KEV = 511
GAIN_BITS = 16
ENERGY_BITS = 12
MAX_KEV = (1 << ENERGY_BITS) - 1
WINDOW_OFF = (0, MAX_KEV)
SOURCES = ("ge68", "na22", "cs137", "lu176")

FINE_BITS = 2  # the product of total and gain is kept in quarters of a keV
BEND_BITS = 16
STRETCH_INDEX_BITS = 10
STRETCH_SHIFT = 13  # its fractional bits; every entry is below 8, and so fits 16 bits

_FILLED = np.arange(1, 1 << STRETCH_INDEX_BITS) / (1 << STRETCH_INDEX_BITS)
STRETCH = np.rint(np.r_[1, -np.log1p(-_FILLED) / _FILLED] * (1 << STRETCH_SHIFT)).astype(np.uint16)


def gain_shift(adc_bits: int) -> int:
    """A gain word's fractional bits.

    They admit photopeaks from 1/256 of the largest sum upwards, and round a gain by at most 0.2%.
    """
    return adc_bits + 1


def saturation_of(load: ArrayLike) -> Floats:
    """The share of the signal that is lost at 511 keV, where `load` is its light over N."""
    load = np.maximum(load, 1e-12)
    return 1 + np.expm1(-load) / load


def load_of(saturation: ArrayLike) -> Floats:
    """The inverse of `saturation_of`."""
    loads = np.linspace(0, 3, 3001)
    return np.asarray(np.interp(np.asarray(saturation, np.float64), saturation_of(loads), loads))


def _whole_bend(adc_bits: int) -> int:
    """The bend word times the ceiling N."""
    return 1 << (STRETCH_INDEX_BITS + gain_shift(adc_bits))


def bend(photopeaks: ArrayLike, adc_bits: int, saturation: ArrayLike | None) -> int:
    """The block's bend word, from photopeaks in codes of the total and the share that each has lost."""
    if saturation is None:
        return 0
    per_code = np.nanmedian(-np.expm1(-load_of(saturation)) / np.asarray(photopeaks, np.float64))
    return min(round(per_code * _whole_bend(adc_bits)), (1 << BEND_BITS) - 1)


def gains(photopeaks: ArrayLike, adc_bits: int, saturation: ArrayLike | None = None) -> NDArray[np.uint16]:
    """Each crystal's gain word, from its photopeak in codes of the total, and its saturation.

    A crystal without a photopeak (NaN) takes the median of the others. If none has one, all gains are 0.
    """
    peaks = np.asarray(photopeaks, dtype=np.float64).ravel()
    known = ~np.isnan(peaks)
    if not known.any():
        return np.zeros(peaks.size, np.uint16)
    scale = PHOTOPEAK_KEV << gain_shift(adc_bits)
    lowest, highest = scale / ((1 << GAIN_BITS) - 1), 4 << adc_bits
    outside = np.flatnonzero((peaks < lowest) | (peaks > highest))
    if outside.size:
        raise InputError(
            f"Crystal {outside[0]} has its photopeak at {peaks[outside[0]]:g}, but gains for {adc_bits} "
            f"ADC bits cover {lowest:.0f} to {highest}. Check the ADC bits and the detector's gain."
        )
    word, peaks = bend(peaks, adc_bits, saturation), np.where(known, peaks, np.median(peaks[known]))
    filled = np.clip(peaks * word / _whole_bend(adc_bits), 1e-12, 1 - 1e-6)
    return np.rint(scale / peaks * filled / -np.log1p(-filled)).astype(np.uint16)


def photopeaks_of(gains: ArrayLike, bend: int, adc_bits: int) -> tuple[Floats, Floats | None]:
    """The photopeaks and the saturation that give these words."""
    light = (PHOTOPEAK_KEV << gain_shift(adc_bits)) / np.asarray(gains, np.float64)
    lost = saturation_of(light * bend / _whole_bend(adc_bits))
    return (light * (1 - lost), lost) if bend else (light, None)


def scaled(total, gain, bend, shift):  # type: ignore[no-untyped-def]
    """keV from 64-bit integers, for arrays, or for scalars inside a kernel. `shift` is `gain_shift`."""
    fine = np.minimum((total * gain) >> (shift - FINE_BITS), (1 << (ENERGY_BITS + FINE_BITS)) - 1)
    index = np.minimum((total * bend) >> shift, (1 << STRETCH_INDEX_BITS) - 1)
    dropped = STRETCH_SHIFT + FINE_BITS
    return np.minimum((fine * STRETCH[index] + (1 << (dropped - 1))) >> dropped, MAX_KEV)


def kev(total: ArrayLike, gain: ArrayLike, adc_bits: int, bend: ArrayLike = 0) -> NDArray[np.int64]:
    """With no bend, `total * gain / 2^gain_shift`, with halves rounded up. It stops at `MAX_KEV`."""
    total, gain, bend = (np.asarray(word, dtype=np.int64) for word in (total, gain, bend))
    return np.asarray(scaled(total, gain, bend, gain_shift(adc_bits)), np.int64)


def totals_at(energies: ArrayLike, photopeaks: Floats, saturation: Floats | None) -> Floats:
    """[crystal, k]: the total that each crystal reads at each of `energies` keV, in the photopeaks' unit."""
    load = np.maximum(load_of(np.zeros(len(photopeaks)) if saturation is None else saturation), 1e-9)[:, None]
    return photopeaks[:, None] * np.expm1(-load * np.divide(energies, PHOTOPEAK_KEV)) / np.expm1(-load)


def checked_window(window: tuple[float, float]) -> tuple[int, int]:
    """The lowest and the highest whole keV inside `window`; both ends belong to it."""
    low, high = window
    if not 0 <= low <= high <= MAX_KEV:
        raise InputError(f"An energy window runs upwards within 0 to {MAX_KEV} keV, not {low:g} to {high:g}.")
    return int(np.ceil(low)), int(high)
