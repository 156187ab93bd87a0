"""From recorded events to a calibration with gains."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.calibrator import calibrate
from petlut.calibration.methods import DEFAULT_METHOD
from petlut.calibration.model.energy import Energy, Spectra
from petlut.calibration.numbering.cleaning import checked_grid
from petlut.calibration.result import Calibration, Corrections, Status
from petlut.calibration.spectra.histograms import Events, crystal_spectra, flood_from_events, windowed_flood
from petlut.calibration.spectra.photopeaks import find_photopeaks
from petlut.contract.energy import PHOTOPEAK_KEV, checked_window, gains
from petlut.contract.readout import DEFAULT_COORD_BITS, Readout
from petlut.support.errors import CalibrationError, InputError
from petlut.support.sentences import listed

_KEPT_EVENTS = 1 << 23  # 64 MiB


class _Replay:
    """Events for several passes: a short recording is parsed once, and a long one each time."""

    def __init__(self, events: Events, readout: Readout) -> None:
        self._events, self._readout = events, readout
        self._kept: list[NDArray[np.uint16]] | None = None
        self.count = getattr(events, "count", None)

    def __iter__(self) -> Iterator[NDArray[np.uint16]]:
        if self._kept is not None:
            yield from self._kept
            return
        kept, count = [], 0
        for part in self._events:
            chunk = self._readout.checked(part)
            count += len(chunk)
            kept.append(chunk.copy())
            if count > _KEPT_EVENTS:
                kept.clear()
            yield chunk
        self._kept, self.count = kept or None, count


def _energy(events: Events, calibration: Calibration, bits: int) -> Energy | None:
    spectra = crystal_spectra(
        events, calibration.readout, calibration.table_at(bits), len(calibration.centres)
    )
    return find_photopeaks(spectra, calibration.grid, calibration.crystals.dead)


def measure_energy(events: Events, calibration: Calibration) -> Energy | None:
    """Each crystal's photopeak in these events, sorted by this table; None if too few crystals show one."""
    return _energy(
        events, calibration, max(DEFAULT_COORD_BITS, (max(calibration.table.shape) - 1).bit_length())
    )


def _usable(energy: Energy | None, calibration: Calibration) -> tuple[Energy | None, str]:
    """The energy that a board can use, and what a person should know about it."""
    if energy is None:
        return None, "No gains: most crystals show no clear 511 keV photopeak in these events."
    try:
        gains(energy.photopeak, calibration.readout.adc_bits)
    except InputError as error:
        return None, f"No gains: {error}"
    guessed = ~energy.measured & ~calibration.crystals.dead
    if not guessed.any():
        return energy, ""
    return energy, f"Without a clear photopeak, and given the neighbours' gain: {listed('crystal', guessed)}."


def with_energy(fit: Calibration, energy: Energy | None, spectra: Spectra | None) -> Calibration:
    """A fit of the flood alone, with what its events showed. Any doubt of theirs puts it under review."""
    doubts, remarks = (spectra.doubts, spectra.remarks) if spectra else ((), ())
    sentences = [*doubts, fit.reason] if fit.status == Status.OK else [fit.reason, *doubts]
    return replace(
        fit,
        energy=energy,
        spectra=spectra,
        status=Status.REVIEW if doubts and not fit.corrections.accepted else fit.status,
        reason=" ".join(filter(None, [*sentences, *remarks])),
    )


def calibrate_events(
    events: Events,
    grid: tuple[int, int],
    readout: Readout | None = None,
    *,
    method: str = DEFAULT_METHOD,
    bits: int | None = None,
    like: Calibration | None = None,
    corrections: Corrections | None = None,
    source: str | None = None,
    photopeak_only: bool = False,
    window_kev: tuple[float, float] = Energy.window_kev,
    **options: Any,
) -> Calibration:
    """Make a block's crystal table and gains from its events, in constant memory.

    Args:
        events: an (N, 4) array, a `Recording`, or any source of such arrays that can be iterated again.
        bits: the table's coordinate bits; 8 by default. The flood has as many, and at least 8.
        source: one of `contract.energy.SOURCES`; by default, any positron emitter.
        photopeak_only: make the flood again from the events inside `window_kev`, and fit that.
        window_kev: the energy window that the board is to flag.

    The other arguments are those of `petlut.calibrate`. Where no photopeaks are found, the result's
    `energy` is None, and its `reason` says so.
    """
    grid, readout, window = checked_grid(grid), readout or Readout(), checked_window(window_kev)
    if isinstance(events, Iterator):
        raise InputError("The events are read more than once. Give a list or a Recording, not an iterator.")
    if not isinstance(events, np.ndarray):
        events = _Replay(events, readout)
    flood_bits = max(bits or 0, DEFAULT_COORD_BITS)
    options |= {"method": method, "bits": bits, "like": like, "corrections": corrections, "readout": readout}
    calibration = calibrate(flood_from_events(events, readout, flood_bits), grid, **options)
    energy = _energy(events, calibration, flood_bits)
    if photopeak_only:
        if energy is None:
            raise CalibrationError(
                "Most crystals show no clear photopeak to select. Record more events, or use them all."
            )
        limits = np.maximum(np.rint(np.outer(energy.photopeak, window) / PHOTOPEAK_KEV), 1).astype(np.int32)
        flood = windowed_flood(events, readout, limits[calibration.table_at(flood_bits)])
        calibration = calibrate(flood, grid, **options)
        energy = _energy(events, calibration, flood_bits)
    energy, remark = _usable(energy, calibration)
    return replace(
        calibration,
        energy=energy and replace(energy, window_kev=window),
        reason=f"{calibration.reason} {remark}".strip(),
        provenance=replace(calibration.provenance, photopeak_only=photopeak_only),
    )
