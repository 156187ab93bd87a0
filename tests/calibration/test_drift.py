import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import petlut
from petlut.calibration.drift import measure_drift
from petlut.calibration.model.imported import Imported
from petlut.calibration.recording import calibrate_events
from petlut.calibration.result import Corrections
from petlut.support.errors import InputError
from petlut_sim.detector import make_block
from petlut_sim.exposures import Exposure, record
from petlut_sim.families import FAMILIES, Family

CASES = [
    ("bgo6", 300_000),
    ("bgo6", 4_000),
    ("sparse8", 20_000),
    ("dead13", 40_000),
    (Family((1, 2), 500), 20_000),
]


@cache
def calibrated(family, counts):
    block = make_block(family, 5)
    return block, petlut.calibrate(block.flood(counts), block.grid)


def regained(block, factors):
    return replace(block, pmt_gains=tuple(np.multiply(block.pmt_gains, factors)))


@pytest.mark.parametrize(("family", "counts"), CASES)
def test_an_unchanged_block_is_kept(family, counts):
    block, table = calibrated(family, counts)
    for seed in range(1, 5):
        assert measure_drift(table, block.flood(counts, seed)).findings == ()


@pytest.mark.parametrize(("family", "counts"), CASES)
def test_ten_per_cent_in_any_tube_is_flagged(family, counts):
    block, table = calibrated(family, counts)
    for tube, change in enumerate([0.1, -0.1, -0.1, 0.1]):
        changed = regained(block, 1 + change * np.eye(4)[tube])
        drift = measure_drift(table, changed.flood(counts, 1))
        true_moves = np.hypot(*(changed.centres() - block.centres())[block.live].T)
        assert drift.recalibrate
        assert drift.shift == pytest.approx(np.sqrt(np.mean(true_moves**2)), 0.15)
        corner, gain = re.search(r"corner (.) had changed by (.+)%", drift.findings[0]).groups()
        assert corner == "ABCD"[tube] and int(gain) == pytest.approx(100 * change, abs=1.5)


@pytest.mark.parametrize("family", ["bgo8", "lso13"])
def test_the_predicted_rise_is_near_the_true_one(family):
    block, table = calibrated(family, 300_000)
    changed = regained(block, [1, 1.1, 1, 1])
    flood = changed.flood(300_000, 1)
    charges, crystal = changed.events(300_000, 2)
    x, y, _ = block.readout.positions(charges)
    kept, new = (np.mean(t.table[y, x] != crystal) for t in (table, petlut.calibrate(flood, block.grid)))
    assert measure_drift(table, flood).error_rise == pytest.approx(kept - new, 0.25)


def test_the_new_flood_may_have_other_units_and_bins():
    block, table = calibrated("bgo6", 300_000)
    for source, flagged in ((block, False), (regained(block, [1.1, 1, 1, 1]), True)):
        for flood in (
            source.flood(100_000, 1) / 1e5,
            source.flood(100_000, 1, 7),
            source.flood(100_000, 1, 9),
        ):
            assert measure_drift(table, flood).recalibrate == flagged


def test_a_block_that_a_person_mended_keeps_its_numbering():
    block = make_block("bgo6", 1)
    block = replace(block, efficiency=block.efficiency * (np.arange(36) % 6 > 0))
    for crystal in (13, 14):
        mended = Corrections({crystal: tuple(block.centres()[14])}, accepted=True)
        table = petlut.calibrate(block.flood(100_000), block.grid, corrections=mended)
        assert measure_drift(table, block.flood(100_000, 1)).findings == ()
        drift = measure_drift(table, regained(block, [1.1, 1, 1, 1]).flood(100_000, 1))
        assert drift.recalibrate and drift.shift < 6


def test_a_crystal_that_dies_or_strays_is_named():
    block, table = calibrated("bgo6", 300_000)
    died = replace(block, efficiency=block.efficiency * (np.arange(36) != 14))
    assert "Crystal 14 has died." in measure_drift(table, died.flood(300_000, 1)).findings
    shares = block.light_shares.copy()
    shares[14] += 0.35 * (shares[15] - shares[14])
    strayed = replace(block, light_shares=shares)
    assert "Crystal 14 has moved alone." in measure_drift(table, strayed.flood(300_000, 1)).findings


@pytest.mark.parametrize("windowed", [False, True])
def test_a_common_gain_change_shows_only_in_the_photopeaks(windowed):
    block = make_block("bgo6", 5)
    table = calibrate_events(block.events(100_000).charges, block.grid, photopeak_only=windowed)
    assert measure_drift(table, block.events(20_000, 1).charges).findings == ()
    drift = measure_drift(table, regained(block, 0.93).events(100_000, 1).charges)
    assert drift.photopeak_change == pytest.approx(-0.07, abs=0.005)
    assert len(drift.findings) == 1 and "Photopeaks" in drift.findings[0]


LYSO = make_block(replace(FAMILIES["bgo6"], photons=1500), 2)


def exposed(exposure, seed, block=LYSO, gain=1.0):
    changed = replace(exposure, level=gain * exposure.level, threshold_kev=exposure.threshold_kev / gain)
    return record(block, changed, 40_000, seed).charges


@pytest.mark.parametrize(
    ("first", "later", "options"),
    [
        (Exposure("lu176"), "lu176", {}),
        (Exposure("lu176"), "lu176", {"source": "lu176"}),
        (Exposure("na22", background=0.3), "lu176", {}),
        (Exposure("na22", saturation=0.3), "lu176", {"photopeak_only": True}),
        (Exposure(background=0.6, nonproportional=0.7), "lu176", {}),
        (Exposure("co60", level=0.2), "co60", {}),
        (Exposure("cs137"), "na22", {"source": "cs137"}),
    ],
)
def test_gain_is_followed_with_any_source_or_none(first, later, options):
    table, exposure = calibrate_events(exposed(first, 0), (6, 6), **options), replace(first, source=later)
    same, changed = (measure_drift(table, exposed(exposure, 1, gain=gain)) for gain in (1, 0.95))
    assert (same.recalibrate, same.remark) == (False, "")
    assert changed.photopeak_change == pytest.approx(-0.05, abs=0.018)
    assert "Photopeaks have moved" in changed.findings[0]


def test_a_table_is_not_vouched_for_by_events_that_cannot_check_its_gains():
    table = calibrate_events(exposed(Exposure(), 0), (6, 6))
    drift = measure_drift(table, exposed(Exposure(photofraction=1e-9), 1, gain=0.85))
    assert drift.recalibrate and not drift.findings and "could not be checked" in drift.unchecked
    assert "cannot check the gains" in measure_drift(table, LYSO.flood(50_000)).remark


def test_one_crystal_that_loses_light_is_flagged():
    table = calibrate_events(exposed(Exposure(), 0), (6, 6))
    dimmed = replace(LYSO, light_yield=LYSO.light_yield * np.where(np.arange(36) == 9, 0.9, 1))
    assert "in 1 of 36 crystals" in measure_drift(table, exposed(Exposure(), 1, dimmed)).findings[0]


def test_cables_that_were_swapped_since_are_not_mended_in_silence():
    table = calibrate_events(exposed(Exposure(), 0), (6, 6))
    assert "no longer cabled" in measure_drift(table, exposed(Exposure(), 1)[:, [0, 1, 3, 2]]).findings[-1]


def test_two_layers_drift_like_one():
    block = make_block(FAMILIES["layers8"].with_grid("4x4+3x3"))
    table = calibrate_events(exposed(Exposure(), 0, block), block.lattice)
    assert not measure_drift(table, exposed(Exposure(), 1, block)).recalibrate
    drift = measure_drift(table, exposed(Exposure(), 1, regained(block, [1.3, 1, 1, 1])))
    assert "corner A" in drift.findings[0] and "Photopeaks" in drift.findings[-1]


def test_an_imported_table_drifts_from_its_first_day_and_needs_a_flood():
    block, own = calibrated("bgo6", 300_000)
    table = replace(own, table=np.roll(own.table, 9, axis=1), imported=Imported(has_flood=True))
    assert measure_drift(table, block.flood(300_000, 1)).findings == ()
    assert measure_drift(replace(table, imported=None), block.flood(300_000, 1)).recalibrate
    with pytest.raises(InputError, match="--flood"):
        measure_drift(replace(table, imported=Imported()), block.flood(1000))
