"""From a block's events and its table to its gains and spectra."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.model.energy import Energy, Spectra
from petlut.calibration.result import Calibration
from petlut.calibration.spectra.alignment import Stack, clipping_starts, quantile
from petlut.calibration.spectra.histograms import LOG_STEP, crystal_spectra, located
from petlut.calibration.spectra.matching import by_shape
from petlut.calibration.spectra.photopeaks import find_gains
from petlut.calibration.spectra.tubes import tube_gains
from petlut.calibration.spectra.whole_events import Codes, WholeEvents
from petlut.contract import energy as contract
from petlut.contract.readout import DEFAULT_COORD_BITS, Readout
from petlut.contract.rom import coord_bits
from petlut.support.arrays import Floats
from petlut.support.errors import InputError

_TAILS = 1e-5  # the share of the events at either end that the stored spectra may leave out
_MOST_BINS = 450  # a factor of 90 in energy
_BRIGHT_KEV = (350, 800)  # the events that compare the tubes
_UNBALANCED = 0.2  # a tube this far from the mean is worth a sentence
_MOST_WANDERING = 0.06  # of the gain: either end of the recording is then 3% from the mean
_FEWEST_FOR_SHARES = 5


class Measurement(NamedTuple):
    energy: Energy | None
    spectra: Spectra


def _shares(
    sample: Codes, readout: Readout, table: NDArray[np.uint16], limits: Floats
) -> tuple[Floats, Floats]:
    """[crystal, input]: each input's share of the events between `limits`; and how many those are."""
    x, y, total = located(sample, readout, coord_bits(table))
    crystal = table[y, x]
    bright = (total >= limits[crystal, 0]) & (total <= limits[crystal, 1])
    crystal, charges = crystal[bright], sample[bright]
    events = np.bincount(crystal, minlength=len(limits))
    sums = np.column_stack([np.bincount(crystal, column, len(limits)) for column in charges.T])
    sums = np.maximum(sums - np.outer(events, readout.pedestals), 0)
    return sums / np.maximum(sums.sum(axis=1, keepdims=True), 1), events.astype(float)


def _wandering(sample: Codes, readout: Readout, table: NDArray[np.uint16], photopeaks: Floats) -> float:
    """The change of gain from the first third of the recording to the last; 0 if they cannot be compared."""
    x, y, total = located(sample, readout, coord_bits(table))
    places = np.log(np.maximum(total, 1) / photopeaks[table[y, x]]) / LOG_STEP
    first, _, last = (
        Stack.of(np.histogram(third, _MOST_BINS, (-0.6 * _MOST_BINS, 0.4 * _MOST_BINS))[0][None])
        for third in np.array_split(places[total > 0], 3)
    )
    changes = by_shape(first, last)
    return float(changes.values[0]) if changes and changes.errors[0] < _MOST_WANDERING / 4 else 0.0


def _completed(
    energy: Energy, stack: Stack, sample: Codes, fit: Calibration, table: NDArray[np.uint16]
) -> Energy:
    """With each crystal's efficiency and each tube's gain. The photopeaks are still in codes."""
    low, high = energy.window_kev
    limits = contract.totals_at([max(low - 0.5, 0.1), high + 0.5], energy.photopeak, energy.saturation)
    inside = np.diff(stack.below(np.log(limits) / LOG_STEP))[:, 0] * ~fit.crystals.dead
    bright = contract.totals_at(_BRIGHT_KEV, energy.photopeak, energy.saturation)
    shares, events = _shares(sample, fit.readout, table, bright)
    light = energy.photopeak / (1 if energy.saturation is None else 1 - energy.saturation)
    seen = energy.measured & (events >= _FEWEST_FOR_SHARES)
    return replace(
        energy,
        efficiency=inside / max(inside[~fit.crystals.dead].mean(), 1e-9),
        tube_gains=tube_gains(shares * light[:, None], seen, fit.lattice, fit.readout),
    )


def measure(
    events: WholeEvents, fit: Calibration, source: str | None, window_kev: tuple[int, int]
) -> Measurement:
    """Sort the events by this table, and find the gains in their spectra."""
    readout, crystals, unit = fit.readout.of_codes, fit.lattice.size, fit.readout.energy_unit
    table = fit.table_at(max(DEFAULT_COORD_BITS, (max(fit.table.shape) - 1).bit_length()))
    counts = crystal_spectra(events, readout, table, crystals)
    whole, clipped = events.split(events.sample)
    ends = None
    if len(clipped):
        ends = clipping_starts(
            *(crystal_spectra(part, readout, table, crystals) for part in (whole, clipped))
        )
    stack = Stack.of(counts, ends)
    gains = find_gains(stack, fit.lattice, fit.crystals.dead, source)
    energy = gains.energy
    if energy:
        try:
            contract.gains(energy.photopeak, readout.energy_bits, energy.saturation)
            energy = _completed(replace(energy, window_kev=window_kev), stack, whole, fit, table)
            if abs(change := _wandering(whole, readout, table, energy.photopeak)) > _MOST_WANDERING:
                gains.doubts.append(f"The gain moved by {change:+.0%} during the recording. Record again.")
            energy = replace(energy, photopeak=energy.photopeak * unit)
        except InputError as error:
            energy, gains.doubts = None, [f"No gains: {error}"]
    if energy and energy.trims and not readout.sensors and np.abs(np.log(energy.trims)).max() > _UNBALANCED:
        trims = " ".join(f"{trim:.2f}" for trim in energy.trims)
        gains.remarks.append(f"To balance the block, multiply the inputs' gains by {trims}.")
    if events.clipped:
        share = events.clipped / (events.clipped + counts.sum())
        gains.remarks.insert(0, f"Left out {events.clipped:,} clipped events ({share:.2%}).")
    last = int(quantile(stack.counts.sum(axis=0), 1 - _TAILS)) + 1
    first = max(int(quantile(stack.counts.sum(axis=0), _TAILS)), last - _MOST_BINS)
    # A curve for the eye needs three digits, and then packs into a third of the room.
    mantissa, exponent = np.frexp(gains.fitted[:, first:last].round(2))
    spectra = Spectra(
        counts[:, first:last].astype(np.float32),
        np.ldexp(np.rint(mantissa * 256) / 256, exponent).astype(np.float32),
        float(unit * np.exp((first - 0.5) * LOG_STEP)),
        LOG_STEP,
        events.clipped,
        tuple(gains.doubts),
        tuple(gains.remarks),
        None if ends is None else unit * np.exp(ends * LOG_STEP),
    )
    return Measurement(energy, spectra)
