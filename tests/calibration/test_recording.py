"""From events to a table with gains: pedestals, clipping, tubes and efficiencies, for every readout."""

from dataclasses import replace

import numpy as np
import pytest

from petlut.calibration.model.table_file import load_table, save_table
from petlut.calibration.recording import calibrate_events, measure_energy
from petlut.calibration.spectra import whole_events
from petlut.calibration.spectra.pedestals import settle_pedestals
from petlut.contract.energy import kev
from petlut.contract.readout import Readout
from petlut.support.errors import CalibrationError, InputError
from petlut_sim.detector import make_block
from petlut_sim.exposures import Exposure, record
from petlut_sim.families import FAMILIES
from petlut_sim.recordings import in_units, read_out, sensor_array

BLOCK = make_block(replace(FAMILIES["bgo6"], photons=1200), 1)
BASELINES = (396, 401, 435, 463)


def recorded(pedestals=(0,), events=40_000, block=BLOCK, **exposure):
    return record(replace(block, readout=Readout(pedestals=pedestals)), Exposure(**exposure), events)


@pytest.mark.parametrize(
    ("pedestals", "exposure"),
    [
        (BASELINES, {"source": "na22"}),
        ((30, 45, 20, 25), {}),
        (BASELINES, {"source": "na22", "level": 0.9, "background": 0.5}),
        (BASELINES, {"source": "na22", "threshold_kev": 320}),
        (BASELINES, {"source": "na22", "saturation": 0.15, "each_saturates": True}),
    ],
)
def test_pedestals_are_found_and_named(pedestals, exposure):
    events = recorded(pedestals, **exposure)
    table = calibrate_events(events.charges, (6, 6))
    assert table.status == "ok" and table.provenance.pedestals_found
    assert table.readout.pedestals == pytest.approx(pedestals, abs=0.007 * events.photopeaks.mean())
    assert " ".join(map(str, table.readout.pedestals)) in table.reason
    assert table.energy.photopeak == pytest.approx(events.photopeaks, rel=0.03)


@pytest.mark.parametrize("exposure", [{}, {"edge_light": 0.5}, {"threshold_kev": 350, "gate_kev": 750}])
def test_pedestals_of_zero_stay_zero(exposure):
    table = calibrate_events(recorded(**exposure).charges, (6, 6))
    assert (table.readout.pedestals, table.status, table.reason) == ((0, 0, 0, 0), "ok", "")


def test_stated_pedestals_are_used_but_tested():
    events = recorded((60, 60, 60, 60)).charges
    assert calibrate_events(events, (6, 6), Readout(pedestals=(58,))).reason == ""
    wrong = calibrate_events(events, (6, 6), Readout(pedestals=(0,)))
    assert (wrong.status, wrong.readout.pedestals) == ("review", (0, 0, 0, 0))
    assert "pedestals seem wrong" in wrong.reason


def test_pedestals_that_the_events_cannot_tell_are_doubted():
    rng = np.random.default_rng(0)
    shares = BLOCK.light_shares[rng.integers(36, size=10_000)] + rng.normal(0, 0.006, (10_000, 4))
    totals = rng.normal(1500, 3, (10_000, 1))
    events = np.rint(shares / shares.sum(axis=1, keepdims=True) * totals + 400)
    table = calibrate_events(events, (6, 6))
    assert table.status == "review" and "Give --pedestals" in table.reason


def test_a_table_to_start_from_lends_its_readout_source_and_window():
    events = recorded(BASELINES, source="cs137").charges
    stated = Readout(pedestals=tuple(p + 2 for p in BASELINES))
    first = calibrate_events(events, (6, 6), stated, source="cs137", window_kev=(400, 600))
    for readout in (None, Readout()):
        again = calibrate_events(events, (6, 6), readout, like=first)
        assert (again.readout, again.energy.source, again.energy.window_kev) == (stated, "cs137", (400, 600))
    moved = calibrate_events(events + 50, (6, 6), like=first)
    assert moved.readout.pedestals == pytest.approx(np.add(BASELINES, 50), abs=5)


@pytest.mark.parametrize("ceiling", [4095, 3500])
def test_clipped_events_are_counted_and_kept_out(ceiling):
    events = recorded(source="na22", level=0.9 * ceiling / 4095)
    charges = events.charges.clip(0, ceiling)
    clipped = (charges == ceiling).any(axis=1).sum()
    table = calibrate_events(charges, (6, 6))
    assert table.status == "ok" and f"{clipped:,} clipped" in table.reason
    assert table.spectra.clipped == clipped > 1000 and table.flood.sum() == len(charges) - clipped
    assert table.energy.photopeak == pytest.approx(events.photopeaks, rel=0.03)


def test_a_clipped_photopeak_is_never_passed_off_as_measured():
    events = recorded(level=1.55)
    table = calibrate_events(events.charges, (6, 6))
    measured = table.energy.measured
    assert table.status == "review" and not measured.all()
    assert table.energy.photopeak[measured] == pytest.approx(events.photopeaks[measured], rel=0.04)


def test_the_boards_window_keeps_the_511_kev_events_of_an_awkward_recording(tmp_path):
    events = recorded(BASELINES, source="na22", saturation=0.3, background=0.3)
    save_table(calibrate_events(events.charges, (6, 6)), tmp_path / "a.plut")
    table = load_table(tmp_path / "a.plut")
    x, y, total = table.readout.positions(events.charges)
    gains, bend = table.energy.words(table.readout)
    read = kev(total, gains[table.table[y, x]], 12, bend)
    for line in (511, 1275):
        assert np.median(read[np.abs(events.kev - line) < 1]) == pytest.approx(line, rel=0.02)
    assert np.mean((read >= 425) & (read <= 650), where=np.abs(events.kev - 511) < 1) > 0.95
    spectra = table.spectra
    assert spectra.counts.sum() == pytest.approx(len(total), rel=0.001)
    assert spectra.edges[spectra.fitted.argmax(axis=1)] == pytest.approx(events.photopeaks, rel=0.03)


def test_tube_gains_and_efficiencies_are_found_despite_a_dead_crystal():
    efficiency = np.random.default_rng(0).uniform(0.85, 1.15, 36) * (np.arange(36) != 7)
    family = replace(BLOCK.family, scatter=0)
    block = replace(BLOCK, family=family, pmt_gains=(1.4, 0.7, 1, 1), efficiency=efficiency)
    table = calibrate_events(recorded(block=block, events=100_000).charges, (6, 6))
    energy = table.energy
    assert "multiply the inputs' gains by 0.7" in table.reason
    assert energy.tube_gains == pytest.approx(np.array([1.4, 0.7, 1, 1]) / 1.025, rel=0.03)
    assert np.multiply(energy.trims, energy.tube_gains) == pytest.approx(1)
    off = (energy.efficiency - efficiency / efficiency.sum() * 35) * np.sqrt(55_000 / 35)
    assert off.std() < 1.3 and energy.efficiency[7] == 0


@pytest.mark.parametrize("kind", ["xy", "centroid", "positions", "floats", "two layers"])
def test_every_readout_gives_photopeaks_in_its_own_unit(kind):
    block = make_block(FAMILIES["layers8"].with_grid("4x4+3x3")) if kind == "two layers" else BLOCK
    events, unit, readout = recorded(source="na22", block=block, level=0.25), 1, None
    charges = events.charges
    if kind == "floats":
        charges, unit = in_units(charges, -0.013, 2.5), 0.013
    elif kind != "two layers":
        readout = sensor_array(3, 3) if kind == "centroid" else Readout(kind=kind)
        charges = read_out(charges, readout, 0)
        energies = charges[:, 2] if kind == "positions" else charges.sum(axis=1)
        unit = energies.mean() / events.charges.sum(axis=1).mean()
        charges = charges + (0 if kind == "positions" else 100)
    table = calibrate_events(charges, block.lattice, readout)
    assert table.status == "ok"
    assert table.energy.photopeak == pytest.approx(
        unit * events.photopeaks, rel=0.05 if kind == "centroid" else 0.03
    )
    assert (table.energy.tube_gains is None) == (kind == "positions")


def test_a_long_recording_is_sampled_all_through_and_read_again(monkeypatch):
    monkeypatch.setattr(whole_events, "_LARGEST_SAMPLE", 20_000)
    monkeypatch.setattr(whole_events, "_KEPT_CODES", 50_000)
    events = recorded(BASELINES)
    by_energy = events.charges[np.argsort(events.charges.sum(axis=1))]
    table = calibrate_events(np.array_split(by_energy, 7), (6, 6))
    assert table.flood.sum() == len(by_energy)
    assert table.energy.photopeak == pytest.approx(events.photopeaks, rel=0.03)


@pytest.mark.parametrize("photopeak_only", [False, True])
def test_a_dead_crystal_takes_its_neighbours_gain_and_is_no_doubt(photopeak_only):
    block = make_block(replace(FAMILIES["bgo8"], dead=1), 5)
    block = replace(block, readout=Readout(14, (100, 300, 0, 50), "BADC"))
    charges = block.events(200_000).charges
    result = calibrate_events(charges, block.grid, block.readout, photopeak_only=photopeak_only)
    errors = np.abs(result.energy.photopeak / block.photopeaks - 1)
    assert result.status == "ok" and np.array_equal(result.energy.measured, block.live)
    assert np.median(errors) < 0.01 and errors[block.live].max() < 0.03 and errors.max() < 0.25
    assert (result.flood.sum() < 0.9 * len(charges)) == photopeak_only
    assert measure_energy(charges, result).photopeak == pytest.approx(result.energy.photopeak)


def test_without_a_photopeak_there_are_spectra_but_no_gains():
    charges = make_block(replace(FAMILIES["bgo6"], compton=1.0)).events(100_000).charges
    result = calibrate_events(charges, (6, 6))
    assert (result.status, result.energy) == ("review", None) and "No gains" in result.reason
    assert result.spectra.counts.sum() > 99_000
    with pytest.raises(CalibrationError, match="photopeak"):
        calibrate_events(charges, (6, 6), photopeak_only=True)


def test_events_that_cannot_be_used_are_refused():
    with pytest.raises(InputError, match="--adc-bits"):
        calibrate_events(np.full((9, 4), 4096), (6, 6), Readout(adc_bits=10))
    with pytest.raises(InputError, match="more than once"):
        calibrate_events(iter([np.ones((9, 4))]), (6, 6))
    with pytest.raises(CalibrationError, match="clipped"):
        calibrate_events(np.full((900, 4), 4095), (6, 6))
    with pytest.raises(InputError, match="one of ge68"):
        calibrate_events(np.ones((9, 4)), (6, 6), source="co60")


@pytest.mark.parametrize(("factor", "status"), [(1.03, "ok"), (1.12, "review"), (0.8, "review")])
def test_a_gain_that_moves_during_the_recording_is_doubted(factor, status):
    charges = recorded().charges.astype(float)
    charges[20_000:] *= factor
    table = calibrate_events(np.rint(charges), (6, 6))
    assert table.status == status
    assert (f"moved by {factor - 1:+.0%} during" in table.reason) == (status == "review")


def test_pedestals_are_found_where_each_sipm_saturates_heavily():
    block = replace(
        make_block(replace(FAMILIES["bgo6"], photons=1500), 7), readout=Readout(pedestals=(100,) * 4)
    )
    recorded = record(block, Exposure("na22", saturation=0.3, each_saturates=True), 60_000)
    found = settle_pedestals(recorded.charges, Readout(), 36, stated=False).readout.pedestals
    assert sum(found) == pytest.approx(400, abs=0.012 * np.median(recorded.photopeaks))


def test_stated_pedestals_stand_where_unlit_inputs_are_suppressed():
    block = replace(make_block(FAMILIES["bgo6"], 1), readout=Readout(pedestals=(100,) * 4))
    codes = record(block, Exposure(), 5000).charges
    assert settle_pedestals(codes * (codes > 170), block.readout, 36, stated=True).doubt == ""
