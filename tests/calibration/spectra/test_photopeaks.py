from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petlut.calibration.recording import calibrate_events
from petlut.calibration.spectra.histograms import LOG_STEP, flood_from_events
from petlut.calibration.spectra.photopeaks import find_photopeaks
from petlut.contract.readout import Readout
from petlut.support.errors import CalibrationError, InputError
from petlut_sim.detector import make_block
from petlut_sim.families import FAMILIES


@given(st.integers(4, 16), st.integers(4, 10), st.permutations("ABCD"), st.integers(0, 99))
def test_the_flood_is_the_histogram_of_the_boards_positions(adc_bits, bits, corners, seed):
    rng = np.random.default_rng(seed)
    readout = Readout(adc_bits, tuple(rng.integers(9, size=4).tolist()), "".join(corners))
    events = rng.integers(1 << adc_bits, size=(300, 4)) * rng.integers(2, size=(300, 4))
    x, y, total = readout.positions(events, bits)
    expected = np.zeros((1 << bits, 1 << bits), int)
    np.add.at(expected, (y, x), total > 0)
    assert np.array_equal(flood_from_events([events[:7], events[7:]], readout, bits), expected)


# Each line is its energy over the photopeak's, its relative standard deviation, and its counts.
@pytest.mark.parametrize(
    "line",
    [
        (1.6, 0.15, 3000),
        (0.62, 0.1, 30_000),
        (0.1, 0.3, 200_000),
        (0.4, 0.1, 30_000),
        (2.495, 0.04, 1500),
        (2, 0.04, 500),
    ],
    ids=["pile-up", "compton edge", "noise", "narrow noise", "1275 keV", "sum peak"],
)
@pytest.mark.parametrize("photopeak", [150, 2000, 40_000])
def test_the_photopeak_is_found_beside_another_peak(line, photopeak):
    rng = np.random.default_rng(0)
    parts = [rng.normal(1, 0.06, 6000), rng.uniform(0.3, 0.66, 4000), line[0] * rng.normal(1, *line[1:])]
    sums = np.maximum(photopeak * np.concatenate(parts), 1)
    energy = find_photopeaks(np.bincount(np.rint(np.log(sums) / LOG_STEP).astype(int))[None], (1, 1))
    assert energy.photopeak[0] == pytest.approx(photopeak, rel=0.006)
    assert energy.resolution[0] == pytest.approx(2.355 * 0.06, rel=0.08)


@pytest.mark.parametrize("photopeak_only", [False, True])
def test_a_blocks_photopeaks_with_a_dead_crystal_and_pedestals(photopeak_only):
    block = make_block(replace(FAMILIES["bgo8"], dead=1), 5)
    block = replace(block, readout=Readout(14, (100, 300, 0, 50), "BADC"))
    charges = block.events(200_000).charges
    result = calibrate_events(charges, block.grid, block.readout, photopeak_only=photopeak_only)
    errors = np.abs(result.energy.photopeak / block.photopeaks - 1)
    assert np.array_equal(result.energy.measured, block.live)
    assert np.median(errors) < 0.01
    assert errors[block.live].max() < 0.03
    assert errors.max() < 0.25
    assert (result.flood.sum() < 0.9 * len(charges)) == photopeak_only


def test_without_a_photopeak_there_are_no_gains():
    charges = make_block(replace(FAMILIES["bgo6"], compton=1.0)).events(100_000).charges
    result = calibrate_events(charges, (6, 6))
    assert result.energy is None
    assert "No gains" in result.reason
    with pytest.raises(CalibrationError, match="photopeak"):
        calibrate_events(charges, (6, 6), photopeak_only=True)


def test_events_that_cannot_be_used_are_refused():
    with pytest.raises(InputError, match="--adc-bits"):
        calibrate_events(np.full((9, 4), 4096), (6, 6))
    with pytest.raises(InputError, match="more than once"):
        calibrate_events(iter([np.ones((9, 4))]), (6, 6))
