"""How each crystal's gain has changed between two recordings, whatever their sources."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from petlut.calibration.model.energy import Energy, Spectra
from petlut.calibration.result import Calibration
from petlut.calibration.spectra.alignment import Pool, Stack, align
from petlut.calibration.spectra.histograms import LOG_STEP
from petlut.calibration.spectra.identification import Scale, Spectrum
from petlut.calibration.spectra.photopeaks import find_gains
from petlut.calibration.spectra.sources import FWHM, source
from petlut.contract.energy import PHOTOPEAK_KEV, totals_at
from petlut.support.arrays import Floats, Mask

_FEWEST_EVENTS = 20
_LARGEST_ERROR = 0.04  # of one crystal's change, for it to count as checked
_LEAST_CHECKED = 0.75  # of the live crystals
_COMPARED_BIN = 4.0
_MOST_UNLIKE = 0.06  # the share of their events by which two spectra of one source may differ, beyond noise
_LEAST_COVERAGE = 0.3
_LEAST_OVERLAP = 0.6  # the share of each spectrum's events that lies in the range of the other
_ACROSS_SOURCES = 0.01  # how far the scale from one source's spectrum may be from another's
_BACKGROUND_EDGES = np.arange(-80.0, 100, 2)  # in bins from 511 keV
_USUAL_SHORTFALL = 0.006  # of the gain that the background gives, against a line's
_SHORTFALL_SPREAD = 0.02
_SHORTFALLS = _USUAL_SHORTFALL + _SHORTFALL_SPREAD * np.linspace(-3, 3, 25)


class Changes(NamedTuple):
    """Shares of the old gain. A crystal that could not be compared has NaN."""

    values: Floats
    errors: Floats
    allowance: float = 0.0  # for an error that all the crystals share


def _stack(spectra: Spectra, unit: float) -> Stack:
    """Stored spectra, in the bins that `crystal_spectra` would give to codes of this size."""
    first = np.log(spectra.lowest / unit) / LOG_STEP + 0.5
    edges = np.arange(max(first, 0) + len(spectra.edges) + 1) - 0.5 - first
    counts = np.diff(Stack.of(spectra.counts).below(np.tile(edges, (len(spectra.counts), 1))))
    return Stack.of(counts, None if spectra.whole_to is None else np.log(spectra.whole_to / unit) / LOG_STEP)


def _alike(one: Stack, other: Stack, shifts: Floats) -> bool:
    """Whether the two pooled spectra have one shape. `shifts` has a row for each."""
    edges = np.arange(np.min(one.low - shifts[0]), one.counts.shape[1], _COMPARED_BIN)
    pools = [
        stack.gated().pooled(edges + own[:, None]) for stack, own in zip((one, other), shifts, strict=True)
    ]
    both = (pools[0].coverage > _LEAST_COVERAGE) & (pools[1].coverage > _LEAST_COVERAGE)
    if any(pool.counts[both].sum() <= _LEAST_OVERLAP * pool.counts.sum() for pool in pools):
        return False
    shares = [pool.shape[both] / pool.shape[both].sum() for pool in pools]
    noise = np.sqrt(
        sum(share**2 / (pool.counts[both] + 1) for share, pool in zip(shares, pools, strict=True))
    )
    return bool(np.maximum(np.abs(shares[0] - shares[1]) - noise, 0).sum() < 2 * _MOST_UNLIKE)


def by_shape(old: Stack, new: Stack) -> Changes | None:
    """Both recordings are laid over one shape, so nothing need be known of it."""
    used = np.minimum(old.counts.sum(axis=1), new.counts.sum(axis=1)) >= _FEWEST_EVENTS
    if not used.any():
        return None
    bins = max(old.counts.shape[1], new.counts.shape[1])
    old, new = (
        replace(s, counts=np.pad(s.counts, ((0, 0), (0, bins - s.counts.shape[1]))))[used] for s in (old, new)
    )
    both = Stack(
        *(np.concatenate(parts) for parts in zip(vars(old).values(), vars(new).values(), strict=True))
    )
    shifts, errors = (part.reshape(2, -1) for part in align(both))
    if not _alike(old, new, shifts):
        return None
    changes = Changes(*np.full((2, len(used)), np.nan))
    changes.values[used] = np.expm1((shifts[1] - shifts[0]) * LOG_STEP)
    changes.errors[used] = np.hypot(*errors) * LOG_STEP
    return changes


def _errors(energy: Energy, table: Calibration) -> Floats:
    if energy.photopeak_error is not None:
        return energy.photopeak_error
    # Format 1 has none. About half of a crystal's events are in its photopeak.
    return np.asarray(energy.resolution / FWHM / np.sqrt(np.maximum(table.crystals.counts / 2, 1)))


def _by_photopeaks(old: Calibration, new: Energy | None, allowance: float = 0.0) -> Changes | None:
    """Against the gains in use. Those that were guessed, or read from a board, are in use no less."""
    if old.energy is None or new is None or new.photopeak_error is None:
        return None
    errors = np.hypot(np.nan_to_num(_errors(old.energy, old)), new.photopeak_error)
    known = old.energy.measured if old.energy.measured.any() else True
    values = np.where(new.measured & known, new.photopeak / old.energy.photopeak - 1, np.nan)
    return Changes(values, errors, allowance)


def _shortfall(old: Calibration, new: Stack, used: Mask, change: float) -> float:
    """By how much the model of the background, which gave this `change`, reads low on these crystals.

    A decay's light comes from several small deposits, for which crystals give less light per keV. Where
    background lay under the table's own source, laying the new one over it shows how much less.
    """
    energy, unit = old.energy, old.readout.energy_unit
    if energy is None or old.spectra is None:
        return _USUAL_SHORTFALL
    name = "cs137" if energy.source == "cs137" else "positron"
    straight = Scale(name, np.log(source(name).anchor / PHOTOPEAK_KEV) / LOG_STEP)

    def pool(stack: Stack, edges: Floats, gain: float) -> Pool:
        kev = PHOTOPEAK_KEV * np.exp(edges * LOG_STEP)
        totals = gain * totals_at(kev, energy.photopeak / unit, energy.saturation)
        return replace(stack, high=stack.ceilings)[used].pooled(np.log(totals[used]) / LOG_STEP)

    gains = (1 + change) * (1 + _SHORTFALLS)
    edges = _BACKGROUND_EDGES[:-1][pool(new, _BACKGROUND_EDGES, gains[0]).coverage > _LEAST_COVERAGE]
    if not edges.size or edges[0] > straight.at:
        return _USUAL_SHORTFALL
    before = Spectrum(pool(_stack(old.spectra, unit), edges, 1), edges)
    scale = before.polished(before.with_line_at(name, straight.at, straight.width)).scale
    misfits = np.array([before.explain(scale, pool(new, before.edges, gain).shape).misfit for gain in gains])
    misfits += ((_SHORTFALLS - _USUAL_SHORTFALL) / _SHORTFALL_SPREAD) ** 2
    # The source's own continua can make up for a background that is laid too low, so this errs that way.
    return max(float(np.average(_SHORTFALLS, weights=np.exp((misfits.min() - misfits) / 2))), 0)


def _by_any_source(old: Calibration, new: Calibration, stack: Stack) -> Changes | None:
    """For a source that is not the table's, such as the crystals' own activity."""
    gains = find_gains(stack, new.lattice, new.crystals.dead, None, _LARGEST_ERROR)
    if gains.energy is None:
        gains = find_gains(stack, new.lattice, new.crystals.dead, gains.rival or "lu176", _LARGEST_ERROR)
    energy = gains.energy and replace(
        gains.energy, photopeak=gains.energy.photopeak * new.readout.energy_unit
    )
    changes = _by_photopeaks(old, energy, _ACROSS_SOURCES)
    if not (changes and energy and old.energy) or energy.source != "lu176" or old.energy.source == "lu176":
        return changes
    if not (known := np.isfinite(changes.values)).any():
        return None
    shortfall = _shortfall(old, stack, known, float(np.median(changes.values[known])))
    return changes._replace(values=(1 + changes.values) * (1 + shortfall) - 1)


def gain_changes(old: Calibration, new: Calibration) -> Changes | None:
    """By the most direct way that checks most of the crystals; None if there is none."""
    if new.spectra is None:
        return None
    unit, live = new.readout.energy_unit, ~(old.crystals.dead | new.crystals.dead)
    stack = _stack(new.spectra, unit)
    has_line = new.energy is not None and new.energy.source != "lu176"
    for way in (
        lambda: _by_photopeaks(old, new.energy if has_line else None),
        lambda: old.spectra and by_shape(_stack(old.spectra, unit), stack),
        lambda: old.energy and _by_any_source(old, new, stack),
    ):
        if changes := way():
            checked = live & np.isfinite(changes.values) & (changes.errors < _LARGEST_ERROR)
            if checked.sum() >= _LEAST_CHECKED * live.sum():
                return changes._replace(values=np.where(checked, changes.values, np.nan))
    return None
