import numpy as np
import pytest

from petlut.calibration.spectra.conversion import remarks, settled
from petlut.calibration.spectra.extent import narrow_flood_advice
from petlut.calibration.spectra.histograms import flood_from_events
from petlut.contract.readout import Readout
from petlut.formats.recordings.chunks import as_events
from petlut.support.errors import InputError
from petlut_sim.detector import make_block
from petlut_sim.families import FAMILIES
from petlut_sim.recordings import in_units, read_out, sensor_array

CHARGES = make_block("bgo8", 3).events(20_000).charges
TRUE = Readout().positions(CHARGES)
POSITIONS = Readout(kind="positions")


def placed(values, readout):
    return readout.positions(readout.codes(values))


@pytest.mark.parametrize("per_code", [0.02, 3e-15, 917.0, -0.02, -1e6])
def test_charges_in_any_unit_or_polarity_keep_their_places_and_their_energy(per_code):
    values = in_units(CHARGES, per_code)
    readout = settled(values, Readout())
    x, y, total = placed(values, readout)
    assert max(np.abs(x - TRUE.x).mean(), np.abs(y - TRUE.y).mean()) < 0.3
    assert np.median(total * readout.energy_unit / TRUE.total) == pytest.approx(abs(per_code), rel=0.001)
    assert ("go negative" in remarks(Readout(), readout)[0]) == (per_code < 0)


@pytest.mark.parametrize(("per_code", "baseline"), [(0.02, -30.5), (0.02, 900.25), (-0.02, 90), (-1, 15000)])
def test_a_baseline_is_left_above_code_0_to_be_found_or_is_taken_as_stated(per_code, baseline):
    values = in_units(CHARGES, per_code, baseline)
    readout = settled(values, Readout())
    zero, step = np.array(readout.conversion)
    assert not readout.pedestals_stated and (np.sign(step) == np.sign(per_code)).all()
    assert (((baseline - zero) / step > 0) & ((baseline - zero) / step < 2048)).all()
    stated = settled(values, Readout(baselines=(baseline,)))
    assert stated.pedestals_stated and np.abs(placed(values, stated).x - TRUE.x).mean() < 0.3


def test_whole_pedestals_are_in_the_recordings_unit_too():
    values = in_units(CHARGES, 0.02, 5)
    assert np.abs(placed(values, settled(values, Readout(pedestals=(5,)))).x - TRUE.x).mean() < 0.3


def test_codes_stay_codes():
    assert settled(CHARGES, Readout()) == settled(CHARGES.astype(float) - 3, Readout()) == Readout()
    narrow = np.rint(0.9 * CHARGES.mean(axis=1, keepdims=True) + 0.1 * CHARGES)  # its tail points down
    assert settled(narrow, Readout()) == Readout()


def test_wider_codes_widen_the_default_adc_but_not_a_stated_one_or_for_one_wild_value():
    assert settled(CHARGES * 4, Readout()).adc_bits == 14
    for events, readout in ((CHARGES, Readout(10)), (np.r_[CHARGES, [[65535] * 4]], Readout())):
        with pytest.raises(InputError, match="--adc-bits"):
            settled(events, readout)


def test_a_stated_polarity_holds():
    falling = 4000 - CHARGES.astype(int).clip(0, 4000)
    assert settled(falling, Readout()).conversion.step[0] < 0
    assert settled(falling, Readout(polarity="positive")).conversion is None


def test_an_inherited_conversion_is_kept_unless_the_unit_has_changed():
    first = settled(in_units(CHARGES, 0.02), Readout())
    assert settled(in_units(CHARGES, 0.017), first) == first
    assert settled(in_units(CHARGES, 20), first).energy_unit == pytest.approx(1000 * first.energy_unit)


@pytest.mark.parametrize("order", ["ABDC", "ADCB"])
@pytest.mark.parametrize("family", ["bgo8", "pqs16", "warped10"])
def test_tubes_in_another_order_are_found(family, order):
    charges = make_block(family, 10).events(5000).charges
    assert settled(charges, Readout()) == Readout()
    found = settled(read_out(charges, Readout(pedestals=(300,), corners=order)), Readout())
    assert (found.kind, found.corners) == ("corners", order)
    assert f"--corners {order}" in remarks(Readout(), found)[0]


def test_a_row_and_column_network_is_not_taken_for_corners():
    network = read_out(CHARGES, Readout(kind="xy"))
    assert settled(network, Readout()) == settled(network, Readout(kind="xy")) == Readout(kind="xy")
    assert settled(network[:, [0, 2, 1, 3]], Readout(kind="xy")).corners == "ACBD"
    assert "--readout corners" in remarks(Readout(kind="xy"), settled(CHARGES, Readout(kind="xy")))[0]


@pytest.mark.parametrize("grid", [(1, 8), (8, 1), (2, 2), (2, 8)])
def test_a_strip_of_crystals_keeps_its_cabling(grid):
    for seed in range(3):
        charges = make_block(FAMILIES["bgo8"].with_grid(grid), seed).events(4000).charges
        crosstalk = np.random.default_rng(seed).normal(0, 25, (4000, 1)) * (1, -1, -1, 1)
        for events in (charges, np.rint(charges + crosstalk).clip(0)):
            assert settled(events, Readout()) == Readout()


def test_ready_made_positions_fill_the_flood_whatever_their_unit_and_stand_ins():
    values = read_out(CHARGES, POSITIONS) * (25, 1e-3, 0.3) + (400, 0, 0)
    values[::30, :2] = -999
    named = dict(zip(("X", "Y", "Energy"), values.T, strict=True))
    readout = settled(as_events(named, Readout()), Readout())
    x, y, _ = placed(np.delete(values, np.s_[::30], axis=0), readout)
    assert readout.kind == "positions" and readout.pedestals_stated
    for along in (x, y):
        low, high = np.quantile(along, [0.002, 0.998])
        assert 5 < low < 25 and 230 < high < 250


@pytest.mark.parametrize(("levels", "unit"), [(100, 0.02), (256, 1), (700, 1), (1024, 0.1)])
def test_positions_in_steps_make_no_stripes(levels, unit):
    every = np.tile(np.arange(levels), 20) * unit
    flood = flood_from_events(np.column_stack([every, every[::-1], np.full(len(every), 511)]), POSITIONS)
    assert len(set(np.trim_zeros(flood.sum(axis=0))[1:-1])) == 1


def test_a_recording_sorted_by_crystal_is_sampled_all_over():
    values = np.tile(read_out(CHARGES, POSITIONS), (8, 1))
    chunks = np.array_split(values[np.argsort(values[:, 1])], 16)
    assert np.allclose(settled(chunks, POSITIONS).conversion, settled(values, POSITIONS).conversion, rtol=0.1)


@pytest.mark.parametrize("readout", [Readout(), sensor_array(2, 4), POSITIONS])
def test_another_number_of_inputs_is_refused(readout):
    with pytest.raises(InputError, match=f"9 inputs.* {readout.channels}. Check --readout"):
        settled(read_out(CHARGES, sensor_array(3, 3)), readout)


def test_a_flood_that_fills_only_the_middle_names_the_bits_to_give():
    narrow = np.rint(0.9 * CHARGES.mean(axis=1, keepdims=True) + 0.1 * CHARGES)
    assert "--bits 10" in narrow_flood_advice(flood_from_events(narrow))
    assert not narrow_flood_advice(flood_from_events(narrow, bits=10))
    assert not narrow_flood_advice(flood_from_events(CHARGES))
