"""A stored table's flood, fitted again under other corrections, with no events at hand."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from petlut.calibration.calibrator import calibrate
from petlut.calibration.model.energy import Energy, Spectra
from petlut.calibration.model.provenance import Provenance, as_tuples
from petlut.calibration.recording import with_energy
from petlut.calibration.result import Calibration, Corrections
from petlut.calibration.scanner.corrections import method_for
from petlut.support.errors import CalibrationError, InputError

# A cell that keeps this share of its counts through a refit keeps its measured photopeak.
_SAME_CELL = 0.8
_ROUNDING = 0.01  # bins, of the first fit's stored centres


def _with_first_fit(saved: Calibration) -> Provenance:
    """Until a table is first edited, it is its own first fit. Pins of a file number it without one."""
    if saved.provenance.first_centres or saved.corrections.pins:
        return saved.provenance
    return replace(
        saved.provenance,
        first_centres=as_tuples(saved.centres.round(2).tolist()),
        first_doubtful=tuple(np.flatnonzero(saved.crystals.doubtful).tolist()),
    )


def _start(saved: Calibration, provenance: Provenance) -> Calibration | None:
    """As much of the first fit as `like` reads."""
    if not provenance.first_centres:
        return None
    gaussians = saved.mixture.gaussians.copy()
    gaussians[:, 0, 1:3] = provenance.first_centres
    doubtful = np.isin(np.arange(len(gaussians)), provenance.first_doubtful)
    mixture, crystals = (
        replace(saved.mixture, gaussians=gaussians),
        replace(saved.crystals, doubtful=doubtful),
    )
    return replace(saved, mixture=mixture, crystals=crystals, corrections=Corrections(), imported=None)


def _carried(old: Calibration, new: Calibration) -> tuple[Energy | None, Spectra | None]:
    """Photopeaks and spectra belong to places in the flood, so they follow the cells and not the ids."""
    count, shape = new.lattice.size, new.flood.shape
    pairs = new.cells_at(shape) * count + old.cells_at(shape)
    shared = np.bincount(pairs.ravel(), new.flood.ravel(), count * count).reshape(count, count)
    most = shared.max(axis=1)
    source = np.where(most > 0, shared.argmax(axis=1), np.arange(count))
    same = most > _SAME_CELL * np.maximum(shared.sum(axis=1), shared.sum(axis=0)[source])
    energy, spectra = old.energy, old.spectra
    if energy:
        moved: dict[str, Any] = {name: array[source] for name, array in energy.stored()[1].items()}
        energy = replace(energy, **moved)
        measured = same & energy.measured & ~new.crystals.dead
        energy = replace(energy, measured=measured, resolution=np.where(measured, energy.resolution, np.nan))
    return energy, spectra and replace(spectra, counts=spectra.counts[source], fitted=spectra.fitted[source])


def refit(saved: Calibration, corrections: Corrections) -> Calibration:
    """The fit that follows from the table's flood and these corrections, whatever edits came between.

    Any earlier decision lapses.
    """
    if saved.imported and not saved.imported.has_flood:
        raise InputError("This table was imported without a flood. Import it again with --flood to edit it.")
    provenance = _with_first_fit(saved)

    def fit(like: Calibration | None) -> Calibration:
        method = method_for(corrections, saved.method)
        return calibrate(
            saved.flood,
            saved.lattice,
            like=like,
            corrections=corrections,
            method=method,
            bits=saved.bits,
            readout=saved.readout,
        )

    result = fit(_start(saved, provenance))
    if provenance.first_centres and not corrections.steer_the_fit:
        # With every edit taken back: the very first fit, unless another table had numbered that.
        with suppress(CalibrationError):
            plain = fit(None)
            result = plain if np.allclose(plain.centres, provenance.first_centres, 0, _ROUNDING) else result
    untouched = dict(saved.corrections.pins.items() & corrections.pins.items())
    provenance = replace(
        provenance,
        **result.provenance.stored(),
        pinned_by_file=tuple(crystal for crystal in provenance.pinned_by_file if crystal in untouched),
        decision=None,
    )
    if not (saved.energy or saved.spectra):
        return replace(result, provenance=provenance)
    # Without its recipe the table is out of date, so the next batch measures photopeaks in the new cells.
    return with_energy(replace(result, provenance=replace(provenance, recipe=None)), *_carried(saved, result))
