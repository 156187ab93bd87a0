"""From spectra to gains. Events are sorted by the simulator's truth, so no flood is fitted here."""

from dataclasses import replace

import numpy as np
import pytest

from petlut.calibration.model.lattice import Lattice
from petlut.calibration.spectra.alignment import Stack
from petlut.calibration.spectra.histograms import LOG_STEP
from petlut.calibration.spectra.photopeaks import find_gains
from petlut.contract.energy import totals_at
from petlut_sim.detector import make_block
from petlut_sim.exposures import Exposure, record
from petlut_sim.families import FAMILIES

BLOCK = make_block(replace(FAMILIES["bgo6"], photons=1200), 1)


def gains_of(totals, crystal, source=None, lattice=BLOCK.lattice):
    dithered = totals + np.random.default_rng(0).uniform(-0.5, 0.5, len(totals))
    counts = np.zeros((lattice.size, 1200))
    np.add.at(counts, (crystal, np.rint(np.log(dithered.clip(1)) / LOG_STEP).astype(int)), 1)
    return find_gains(Stack.of(counts), lattice, np.zeros(lattice.size, bool), source)


def exposed(events=40_000, block=BLOCK, **exposure):
    recorded = record(block, Exposure(**exposure), events)
    return recorded.charges.sum(axis=1).astype(float), recorded.crystal, recorded.photopeaks


ORDINARY = {
    "germanium": {},
    "sodium": {"source": "na22"},
    "BGO": {"source": "na22", "resolution": 0.19, "photofraction": 0.7},
    "sharp LYSO": {"source": "na22", "resolution": 0.05, "photofraction": 0.3, "escape": 0.15},
    "background": {"background": 0.75, "events": 80_000},
    "background, saturated": {"source": "na22", "background": 0.6, "saturation": 0.3, "events": 80_000},
    "no continuum": {"source": "na22", "threshold_kev": 320},
    "gated": {"source": "na22", "background": 0.5, "threshold_kev": 330, "gate_kev": 720},
    "backscatter above the photopeak": {"scattered": 0.5, "backscattered": 0.2, "photofraction": 0.35},
    "pile-up": {"source": "na22", "pile_up": 0.25},
    "noise": {"threshold_kev": 50, "noise_triggers": 0.6, "events": 80_000},
    "dim edges": {"source": "na22", "edge_light": 0.45, "threshold_kev": 100},
    "low gain": {"source": "na22", "level": 0.04, "noise": 1},
    "few events": {"events": 7000},
    "saturated, with one line": {"saturation": 0.2, "threshold_kev": 250},
    "blurred BGO": {
        "source": "na22",
        "resolution": 0.23,
        "photofraction": 0.7,
        "scattered": 0.25,
        "events": 120_000,
    },
}


@pytest.mark.parametrize("exposure", ORDINARY.values(), ids=ORDINARY)
def test_the_photopeaks_of_ordinary_spectra_are_found_without_doubt(exposure):
    totals, crystal, photopeaks = exposed(**exposure)
    gains = gains_of(totals, crystal)
    assert gains.doubts == []
    assert gains.energy.photopeak == pytest.approx(photopeaks, rel=0.03)


@pytest.mark.parametrize("saturation", [0, 0.27])
@pytest.mark.parametrize("source", ["cs137", "lu176"])
def test_another_source_gives_the_photopeaks_at_511_kev(source, saturation):
    totals, crystal, photopeaks = exposed(80_000, source=source, saturation=saturation)
    gains = gains_of(totals, crystal, source)
    assert gains.doubts == []
    assert gains.energy.photopeak == pytest.approx(photopeaks, rel=0.03 if source == "lu176" else 0.02)


@pytest.mark.parametrize(
    ("exposure", "source", "words"),
    [
        ({"source": "lu176"}, None, "--source lu176"),
        ({"source": "cs137", "threshold_kev": 100}, None, "--source cs137"),
        ({"source": "cs137", "background": 0.5}, None, "--source cs137"),
        ({"source": "na22"}, "cs137", "--source ge68"),
        ({"source": "na22"}, "lu176", "--source ge68"),
        ({"photofraction": 1e-9, "scattered": 0, "backscattered": 0}, None, "no clear photopeak"),
        ({"source": "na22", "threshold_kev": 750}, None, "No gains"),
        ({"source": "co60", "level": 0.2}, None, ""),
        ({"saturation": 0.45}, None, "may not be 511 keV"),
        ({"scattered": 0.5, "backscattered": 0.35, "photofraction": 0.25}, None, "two energy scales"),
        ({"events": 500}, None, "too few events"),
    ],
)
def test_what_is_not_the_sources_photopeak_is_doubted(exposure, source, words):
    assert words in gains_of(*exposed(**exposure)[:2], source).doubts[0]


@pytest.mark.parametrize("factor", [1.5, 2])
def test_a_mixture_of_two_gains_is_doubted(factor):
    totals, crystal, _ = exposed(source="na22")
    totals[::2] *= factor
    assert "unexplained" in gains_of(totals, crystal).doubts[0]


@pytest.mark.parametrize("lost", [0, 0.1, 0.3])
def test_sodiums_two_lines_undo_saturation(lost):
    block = replace(BLOCK, family=replace(BLOCK.family, scatter=0, photons=1e5))
    recorded = record(block, Exposure("na22", saturation=lost, noise=0), 60_000)
    totals = recorded.charges.sum(axis=1)
    energy = gains_of(totals, recorded.crystal).energy
    assert (energy.saturation is None) == (lost == 0)
    assert np.median(energy.resolution) == pytest.approx(0.11, abs=0.006)
    limits = totals_at(1275 * np.array([0.98, 1.02]), energy.photopeak, energy.saturation)[recorded.crystal]
    second = np.abs(recorded.kev - 1275) < 1
    assert np.mean(totals[second] < limits[second, 0]) < 0.5 < np.mean(totals[second] < limits[second, 1])


def test_a_second_line_in_the_last_hundredth_of_the_spectrum_still_undoes_saturation():
    totals, crystal, _ = exposed(100_000, source="na22", saturation=0.3, background=0.6, photofraction=0.35)
    assert np.median(gains_of(totals, crystal).energy.saturation) == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("gate", [800, 1000])
def test_a_gate_is_not_taken_for_a_saturated_second_line(gate):
    gains = gains_of(*exposed(source="na22", background=0.5, gate_kev=gate)[:2])
    assert gains.energy.saturation is None


def test_the_background_alone_shows_a_slight_saturation():
    totals, crystal, photopeaks = exposed(source="lu176", saturation=0.1, threshold_kev=250)
    energy = gains_of(totals, crystal, "lu176").energy
    assert np.median(energy.saturation) == pytest.approx(0.1, abs=0.04)
    # Bend and gain trade against each other here, so rounding alone moves the fit by tenths of a percent.
    assert np.median(energy.photopeak / photopeaks) == pytest.approx(1, abs=0.02)


def test_saturation_that_one_ceiling_cannot_undo_is_remarked():
    gains = gains_of(*exposed(source="na22", saturation=0.25, each_saturates=True)[:2])
    assert "saturate unequally" in gains.remarks[0]


@pytest.mark.parametrize("factor", [2.2, 0.24])
def test_a_gain_that_no_crystal_could_have_is_not_believed(factor):
    totals, crystal, photopeaks = exposed()
    gains = gains_of(np.where(crystal == 14, factor, 1) * totals, crystal)
    assert np.flatnonzero(~gains.energy.measured).tolist() == [14]
    assert gains.energy.photopeak[14] == pytest.approx(photopeaks[14], rel=0.2)
    assert "crystal 14" in gains.doubts[0]


@pytest.mark.parametrize(
    ("source", "spoil"),
    [
        ("na22", lambda own, peak: np.where(own > 1.3 * peak, own / 2.2, np.nan)),
        ("ge68", lambda own, peak: np.where(own > 1.02 * peak, own, np.nan)),
        ("ge68", lambda own, peak: np.where(np.arange(own.size) < 12, own, np.nan)),
        ("ge68", lambda own, peak: own * np.where(np.arange(own.size) % 2, 1.15, 0.85)),
        ("ge68", lambda own, peak: np.random.default_rng(0).uniform(0.3, 1.5, own.size) * peak),
        ("ge68", lambda own, peak: own * np.random.default_rng(0).normal(1, 0.12, own.size)),
        ("ge68", lambda own, peak: own * np.where(np.arange(own.size) % 5 < 2, 1.42, 1)),
        ("na22", lambda own, peak: np.where((own < 1.15 * peak) & (np.arange(own.size) < 800), own, np.nan)),
    ],
    ids=[
        "only 1275 keV passes the threshold",
        "half under the threshold",
        "few events",
        "two peaks",
        "no peak",
        "too wide",
        "another peak beside it",
        "weak, with nothing above it",
    ],
)
def test_a_crystal_without_a_photopeak_of_its_own_is_doubted(source, spoil):
    totals, crystal, photopeaks = exposed(80_000, source=source)
    totals[crystal == 14] = spoil(totals[crystal == 14], photopeaks[14])
    kept = np.isfinite(totals)
    gains = gains_of(totals[kept], crystal[kept])
    assert np.flatnonzero(~gains.energy.measured).tolist() == [14]
    assert "crystal 14" in gains.doubts[0]


def test_noise_that_gathers_in_a_few_cells_is_not_their_photopeak():
    totals, crystal, photopeaks = exposed(source="na22")
    rng = np.random.default_rng(1)
    noise = rng.normal(0.36, 0.02, 12_000) * np.median(photopeaks)
    gains = gains_of(np.r_[totals, noise], np.r_[crystal, rng.choice([14, 15, 20], noise.size)])
    assert gains.energy.photopeak == pytest.approx(photopeaks, rel=0.03)


def test_layers_may_differ_in_light():
    totals, crystal, photopeaks = exposed()
    lattice, kept = Lattice.of("4x4+3x3"), (crystal < 25) & (crystal != 20)
    light = np.where(np.arange(36) >= 16, 2.3, 1)
    gains = gains_of((totals * light[crystal])[kept], crystal[kept], lattice=lattice)
    assert np.flatnonzero(~gains.energy.measured).tolist() == [20]
    assert gains.energy.photopeak == pytest.approx((photopeaks * light)[:25], rel=0.2)


def test_a_dim_crystal_with_many_events_keeps_its_own_line():
    efficiency = np.where(np.isin(np.arange(36), [0, 1, 2]), 5.0, 1)
    block = replace(BLOCK, efficiency=efficiency, light_yield=BLOCK.light_yield / efficiency**0.45)
    totals, crystal, photopeaks = exposed(80_000, block, source="na22", threshold_kev=90)
    assert gains_of(totals, crystal).energy.photopeak == pytest.approx(photopeaks, rel=0.03)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: np.full(n, 1000.0),
        lambda rng, n: rng.integers(1, 4, n).astype(float),
        lambda rng, n: rng.uniform(1, 16_000, n),
        lambda rng, n: rng.exponential(300, n),
        lambda rng, n: rng.choice([100.0, 9000], n),
    ],
    ids=["one value", "a few codes", "level", "noise alone", "two values"],
)
def test_spectra_of_no_source_give_no_gains(draw):
    rng = np.random.default_rng(0)
    gains = gains_of(draw(rng, 20_000), rng.integers(36, size=20_000))
    assert gains.energy is None and "No gains" in gains.doubts[0]
