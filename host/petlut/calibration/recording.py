"""From recorded events to a calibration with gains."""

from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.calibrator import calibrate
from petlut.calibration.methods import DEFAULT_METHOD
from petlut.calibration.model.energy import Energy, Spectra
from petlut.calibration.model.lattice import Grid, Lattice
from petlut.calibration.result import Calibration, Corrections, Status
from petlut.calibration.spectra.conversion import remarks, settled
from petlut.calibration.spectra.histograms import flood_from_events, windowed_flood
from petlut.calibration.spectra.measurement import measure
from petlut.calibration.spectra.pedestals import settle_pedestals
from petlut.calibration.spectra.whole_events import WholeEvents
from petlut.contract.energy import SOURCES, checked_window, totals_at
from petlut.contract.readout import DEFAULT_COORD_BITS, Readout
from petlut.formats.recordings.chunks import Events, as_events
from petlut.support.errors import CalibrationError, InputError

_DEFINE_CODES = ("kind", "sensors", "adc_bits", "conversion")
_USUAL_CRYSTALS = 144  # for the pedestals of a block whose grid is yet to be found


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


def flood_doubts(table: Calibration) -> str:
    """Why the table's flood is under review, apart from what `with_energy` added; empty if it is not."""
    added = (*table.spectra.doubts, *table.spectra.remarks) if table.spectra else ()
    if table.status == Status.OK or table.reason.startswith(added):
        return ""
    return table.reason.removesuffix(" ".join(added)).strip()


def _checked_source(source: str | None) -> str | None:
    if source not in (None, *SOURCES):
        raise InputError(f"The source is one of {', '.join(SOURCES)}, not {source!r}.")
    return source


def with_gains(calibration: Calibration, events: Events, source: str | None = None) -> Calibration:
    """A table that was made from a flood, with the gains and spectra of these events of the same block.

    The events are read with the table's readout. The source and the window are by default the table's.
    """
    old, whole = calibration.energy, WholeEvents(events, calibration.readout)
    source = _checked_source(source) or (old.source if old else None)
    deque(whole, maxlen=0)
    whole.find_ceilings()
    return with_energy(calibration, *measure(whole, calibration, source, (old or Energy).window_kev))


def measure_energy(events: Events, calibration: Calibration, source: str | None = None) -> Energy | None:
    """Each crystal's photopeak in these events, sorted by this table; None if they give no gains."""
    return with_gains(calibration, events, source).energy


def _with_pedestals_of(like: Calibration | None, readout: Readout) -> Readout:
    """`readout`, with the table's pedestals if they are codes of the same inputs."""
    same = like and all(getattr(like.readout, name) == getattr(readout, name) for name in _DEFINE_CODES)
    return replace(readout, pedestals=like.readout.pedestals) if like and same else readout


def _photopeak_flood(events: WholeEvents, fit: Calibration, energy: Energy, bits: int) -> NDArray[np.int64]:
    totals = totals_at(energy.window_kev, energy.photopeak / fit.readout.energy_unit, energy.saturation)
    limits = np.maximum(np.rint(totals), 1).astype(np.int32)
    return windowed_flood(events, fit.readout.of_codes, limits[fit.table_at(bits)])


def calibrate_events(
    events: Events,
    grid: "Grid | None",
    readout: Readout | None = None,
    *,
    method: str = DEFAULT_METHOD,
    bits: int | None = None,
    like: Calibration | None = None,
    corrections: Corrections | None = None,
    source: str | None = None,
    photopeak_only: bool = False,
    window_kev: tuple[float, float] | None = None,
    **options: Any,
) -> Calibration:
    """Make a block's crystal table and gains from its events, in constant memory.

    Args:
        events: an (N, channels) array, a `Recording`, or a source of such arrays that can be read again.
        readout: pedestals that it does not state are estimated from the events.
        bits: the table's coordinate bits; 8 by default. The flood has as many, and at least 8.
        like: a table to start from. Its readout, source and window hold where none is given, and its
            pedestals unless the events clearly have others.
        source: "ge68", "na22", "cs137" or "lu176"; by default, any positron emitter.
        photopeak_only: make the flood again from the events inside `window_kev`, and fit that.
        window_kev: the energy window that the board is to flag; 425 to 650 keV by default.

    The other arguments are those of `petlut.calibrate`. Any doubt of the readout or the gains gives the
    status "review". Where no photopeaks are found, `energy` is None too.
    """
    lattice = None if grid is None else Lattice.of(grid)
    earlier = like.energy if like else None
    source = _checked_source(source) or (earlier.source if earlier else None)
    window = checked_window(window_kev or (earlier or Energy).window_kev)
    given = readout or (like.readout if like else Readout())
    events = as_events(events, given)
    first = settled(events, given)
    stated = readout is not None and first.pedestals_stated
    first = first if stated else _with_pedestals_of(like, first)

    # The first pass makes the flood in the hope that the readout needs no mending, and gathers a sample.
    flood_bits, whole = max(bits or 0, DEFAULT_COORD_BITS), WholeEvents(events, first)
    flood = flood_from_events(whole, first.of_codes, flood_bits)
    clips_early = whole.find_ceilings()
    sample, clipped = whole.split(whole.sample)
    if len(clipped) and not len(sample):
        raise CalibrationError("Every event is clipped at the end of the ADC's range. Lower the gain.")
    finding = settle_pedestals(sample, first, lattice.size if lattice else _USUAL_CRYSTALS, stated=stated)
    if clips_early or finding.readout != first:
        flood = flood_from_events(whole, finding.readout.of_codes, flood_bits)

    options |= {"method": method, "bits": bits, "like": like, "corrections": corrections}
    fit = calibrate(flood, lattice, readout=finding.readout, **options)
    energy, spectra = measure(whole, fit, source, window)
    if photopeak_only:
        if energy is None:
            raise CalibrationError(f"There is no photopeak to select. {' '.join(spectra.doubts)}")
        flood = _photopeak_flood(whole, fit, energy, flood_bits)
        fit = calibrate(flood, fit.lattice, readout=fit.readout, **options)
        energy, spectra = measure(whole, fit, source, window)
    spectra = replace(
        spectra,
        doubts=tuple(filter(None, [finding.doubt, *spectra.doubts])),
        remarks=tuple(filter(None, [*remarks(given, first), finding.remark, *spectra.remarks])),
    )
    provenance = replace(fit.provenance, photopeak_only=photopeak_only, pedestals_found=not stated)
    return with_energy(replace(fit, provenance=provenance), energy, spectra)
