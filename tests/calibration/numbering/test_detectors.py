"""Light-sharing arrays, two layers, and what else labs' floods hold beyond a tube block's."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import petlut
from petlut.calibration.numbering import search
from petlut.calibration.numbering.cleaning import checked_flood, prepare
from petlut.calibration.numbering.grids import UnclearGridError, read_grid
from petlut.calibration.numbering.starts import Survey
from petlut_sim.detector import make_block
from petlut_sim.families import FAMILIES


def misnumbered(result, block):
    x, y = (block.centres() * len(result.table) / 256).astype(int).T
    return np.flatnonzero((result.table[y, x] != np.arange(len(x))) & block.live).tolist()


def killed(block, crystals):
    return replace(block, efficiency=block.efficiency * ~np.isin(np.arange(block.lattice.size), crystals))


@pytest.fixture(scope="module")
def layers():
    block = make_block(FAMILIES["layers8"].with_grid("6x6+5x5"), 2)
    return block, block.flood(120_000)


@pytest.fixture(scope="module")
def tubes():
    block = make_block("bgo8", 3)
    return block, block.flood(200_000)


def test_a_corner_whose_peak_is_one_bin_is_not_taken_for_a_hot_bin():
    block = make_block(replace(FAMILIES["sipm8"], light_spread=(0.17, 0.18)), 11)
    flood = block.flood(100_000)
    assert flood[0, 0] > 15 * max(flood[0, 1], flood[1, 0])
    result = petlut.calibrate(flood, "8x8")
    assert (result.status, result.reason, misnumbered(result, block)) == ("ok", "", [])


def test_an_inner_crystal_whose_peak_is_one_bin_is_alive_and_a_hot_bin_is_still_levelled():
    block = make_block("sipm8", 0)
    flood, (x, y) = block.flood(100_000), block.centres()[19].astype(int)
    peak = flood[y - 4 : y + 5, x - 4 : x + 5]
    peak[:], peak[4, 4], flood[128, 128] = 0, peak.sum(), peak.sum()
    result = petlut.calibrate(flood, "8x8")
    assert (result.status, result.reason, misnumbered(result, block)) == ("ok", "", [])


def test_a_hot_bin_in_line_with_broader_peaks_is_not_taken_for_a_crystal():
    block = killed(make_block(replace(FAMILIES["bgo8"], photons=4000, rotation=0, bow=0), 3), [27])
    flood, (x, y) = block.flood(64_000), block.centres()[27].astype(int)
    flood[y, x] = 800
    assert prepare(checked_flood(flood), "8x8").sharp
    assert petlut.calibrate(flood, "8x8").reason == "Dead: crystal 27."


def test_a_corner_cluster_that_falls_into_one_bin_keeps_its_counts():
    flood = make_block("sipm8", 0).flood(64_000).astype(np.float32)
    flood[:12, :12], flood[0, 0], flood[1, 1] = 0, 4000, 500
    assert prepare(flood, "8x8").counts[0, 0] == 4000


@pytest.mark.parametrize("seed", [0, 18])
def test_edge_lines_that_nearly_merge_on_the_border_are_numbered(seed):
    block = make_block("border12", seed)
    result = petlut.calibrate(block.flood(seed=seed, bits=9), "12x12")
    assert (misnumbered(result, block), len(result.strays), result.crystals.dead.any()) == ([], 0, False)


@pytest.mark.parametrize("seed", [5000, 5009])
def test_a_corner_cluster_of_a_few_bins_is_sorted_out(seed):
    block = make_block("sipm16", seed)
    result = petlut.calibrate(block.flood(seed=seed), "16x16")
    assert (misnumbered(result, block), result.crystals.dead.any()) == ([], False)


@pytest.mark.parametrize("dead", [0, 36, 37])
def test_a_dead_crystal_of_a_tight_pair_does_not_take_half_of_its_partner(dead):
    block = killed(make_block(replace(FAMILIES["sipm12"], light_spread=(0.3, 0.3)), 1), [dead])
    result = petlut.calibrate(block.flood(150_000, bits=9), "12x12")
    assert (np.flatnonzero(result.crystals.dead).tolist(), misnumbered(result, block)) == ([dead], [])


@pytest.mark.parametrize(("seed", "dead"), [(0, 0), (3, 143)])
def test_a_dead_corner_of_a_tight_cluster_is_not_taken_for_alive_without_a_doubt(seed, dead):
    block = killed(make_block(replace(FAMILIES["sipm12"], light_spread=(0.28, 0.34)), seed), [dead])
    result = petlut.calibrate(block.flood(150_000, bits=9), "12x12")
    assert result.crystals.dead[dead] or f"fits about as well with crystal {dead} dead" in result.reason


@pytest.mark.parametrize(
    ("family", "seed", "dead"), [("comet8", 1, [0, 1, 8, 9]), ("crowded12", 2, [11, 23])]
)
def test_a_dead_edge_crystal_is_not_revived_on_a_neighbours_counts(family, seed, dead):
    block = killed(make_block(family, seed), dead)
    result = petlut.calibrate(block.flood(600 * block.lattice.size), block.lattice)
    assert (result.status, np.flatnonzero(result.crystals.dead).tolist()) == ("ok", dead)


def test_a_crystal_with_a_ninth_of_the_usual_counts_is_not_surely_dead(tubes):
    block = replace(tubes[0], efficiency=np.where(np.arange(64) == 27, 0.11, 1))
    result = petlut.calibrate(block.flood(200_000), "8x8")
    assert result.reason == "Very faint, but perhaps not dead: crystal 27. Dead: crystal 27."


def test_a_faint_inner_crystal_off_its_place_is_looked_for():
    block = make_block(replace(FAMILIES["sipm8"], photons=300), 0)
    shares, efficiency = block.light_shares.copy(), block.efficiency.copy()
    shares[9], efficiency[9] = 0.85 * shares[9] + 0.15 * shares[18], 0.25
    block = replace(block, light_shares=shares, efficiency=efficiency)
    result = petlut.calibrate(block.flood(100_000, bits=9), "8x8")
    assert "fits as well without crystal 9 being dead" in result.reason


def test_a_corner_of_merged_lines_is_not_called_dead():
    block = make_block("merged19", 5011)
    result = petlut.calibrate(block.flood(seed=5011), "19x19")
    assert (result.crystals.dead.any(), misnumbered(result, block)) == (False, [])


def test_overlapping_streaks_make_no_strays():
    family = replace(
        FAMILIES["sipm8"].with_grid("6x6"), scatter=0.4, scatter_reach=0.65, light_spread=(0.2, 0.2)
    )
    result = petlut.calibrate(make_block(family, 0).flood(400_000, bits=9), "6x6")
    assert (result.status, result.reason) == ("ok", "")


@pytest.mark.parametrize("seed", range(8))
def test_a_stray_peak_does_not_stand_in_for_a_dead_corner(seed):
    block = killed(make_block(replace(FAMILIES["bgo6"], stray_peaks=1, photons=1200), seed), [35])
    result = petlut.calibrate(block.flood(40_000, seed), "6x6")
    assert result.status == "review" or (misnumbered(result, block), result.crystals.dead[35]) == ([], True)


def test_streaks_between_clusters_go_to_the_crystals_that_they_leave():
    block = make_block(replace(FAMILIES["sipm8"], pile_up=0), 1)
    events = block.events(150_000)
    x, y, _ = block.readout.positions(events.charges, 9)
    table = petlut.calibrate(block.flood(150_000, seed=1, bits=9), "8x8").table
    assert np.mean(table[y, x] != events.crystal) < 0.04


def test_merged_edge_pairs_on_sipms_are_split_by_their_counts():
    family = replace(FAMILIES["sipm12"], crystals_per_sensor=4, light_spread=(0.27, 0.27), photons=1200)
    block = make_block(family, 0)
    result = petlut.calibrate(block.flood(200_000, bits=9), "12x12")
    assert result.status == "review" and not result.crystals.dead.any()
    assert np.abs(result.centres - block.centres(9)).max() < 2


@pytest.mark.parametrize("grid", ["4x4+5x5", "5x5+5x5", "4x6+3x5"])
@pytest.mark.parametrize("contrast", [3, 1 / 3])
def test_either_layer_may_be_the_larger_or_the_brighter(grid, contrast):
    block = make_block(replace(FAMILIES["layers8"].with_grid(grid), layer_contrast=1), 1)
    block = replace(block, efficiency=block.efficiency * contrast**block.lattice.layer)
    result = petlut.calibrate(block.flood(80_000), grid)
    assert (result.status, result.reason, misnumbered(result, block)) == ("ok", "", [])


def test_equal_layers_that_are_offset_the_other_way_are_not_ok():
    flood = make_block(FAMILIES["layers8"].with_grid("5x5+5x5"), 1).flood(80_000)
    result = petlut.calibrate(flood[::-1], "5x5+5x5")
    assert result.status == "review" and "other diagonal: mirror the flood." in result.reason


def test_one_layer_of_two_is_never_ok_and_the_whole_grid_is_named(layers):
    result = petlut.calibrate(layers[1], "6x6")
    assert result.status == "review" and "try --grid 6x6+5x5." in result.reason


def test_the_same_layers_in_the_other_order_are_not_advised(layers):
    flood = layers[0].flood(120_000)
    survey = Survey(prepare(checked_flood(flood), "5x5+6x6"))
    assert read_grid(checked_flood(flood), survey).lattice is None


def test_two_layers_take_pins_and_an_earlier_table_but_not_the_papers_method(layers):
    block, flood = layers
    pins = petlut.Corrections({40: tuple(block.centres()[40])})
    pinned = petlut.calibrate(flood, block.lattice, corrections=pins)
    again = petlut.calibrate(block.flood(60_000, seed=1), like=pinned)
    assert (pinned.status, again.status, misnumbered(again, block)) == ("ok", "ok", [])
    with pytest.raises(petlut.InputError, match="two layers"):
        petlut.calibrate(flood, block.lattice, method="gmm")


@pytest.mark.parametrize("family", ["lyso9x6", "sipm12", "layers8"])
def test_the_grid_is_read_from_a_clear_flood(family):
    block = make_block(family, 5)
    result = petlut.calibrate(block.flood(150_000, bits=9))
    assert (result.lattice, result.status) == (block.lattice, "ok")


def test_the_grid_is_asked_for_where_a_line_may_be_two_or_dark(tubes):
    block = tubes[0]
    bright = replace(block, efficiency=block.efficiency * np.where(block.lattice.row == 0, 1.7, 1))
    dark = killed(block, range(24, 32))
    for flood in (
        bright.flood(200_000),
        dark.flood(200_000),
        killed(block, range(8)).flood(200_000),
        np.random.default_rng(0).poisson(20, (128, 128)),
    ):
        with pytest.raises(UnclearGridError, match="--grid"):
            petlut.calibrate(flood)


@pytest.mark.parametrize("times", [3, 400])
@pytest.mark.parametrize("edge", [np.s_[0], np.s_[:, -1], np.s_[-2:]])
def test_overflow_along_an_edge_changes_nothing(tubes, times, edge):
    spoilt = tubes[1].astype(float)
    spoilt[edge] += times * spoilt.max()
    result = petlut.calibrate(spoilt, "8x8")
    assert (result.status, result.reason, misnumbered(result, tubes[0])) == ("ok", "", [])


def test_overflow_that_falls_off_in_steps_changes_nothing():
    block = make_block(replace(FAMILIES["bgo8"], overflow=400, overflow_lines=3), 4)
    result = petlut.calibrate(block.flood(100_000), "8x8")
    assert (result.status, result.reason, misnumbered(result, block)) == ("ok", "", [])


def test_a_centre_sits_on_the_head_of_a_comet():
    block = make_block(replace(FAMILIES["comet8"], comet=0.06), 1)
    events = block.events(300_000)
    x, y, _ = block.readout.positions(events.charges)
    floods = np.bincount(events.crystal.astype(int) << 16 | y << 8 | x, minlength=64 << 16).reshape(
        64, 256, 256
    )
    result = petlut.calibrate(floods.sum(axis=0), "8x8")
    heads = [ndimage.maximum_position(ndimage.gaussian_filter(1.0 * own, 1.5))[::-1] for own in floods[:8]]
    assert np.linalg.norm(result.centres[:8] - 0.5 - heads, axis=1).mean() < 1.6


@pytest.mark.parametrize("way", [0.4, 0.6])
def test_a_faint_corner_on_its_neighbours_shoulder_is_alive_or_in_doubt(tubes, way):
    block = tubes[0]
    shares, efficiency = block.light_shares.copy(), block.efficiency.copy()
    shares[0], efficiency[0] = (1 - way) * shares[0] + way * shares[9], 0.25 * efficiency[9]
    block = replace(block, light_shares=shares, efficiency=efficiency)
    result = petlut.calibrate(block.flood(300_000), "8x8")
    if way < 0.5:
        assert (result.status, result.reason, misnumbered(result, block)) == ("ok", "", [])
    else:
        assert "fits as well without crystal 0 being dead" in result.reason and result.crystals.doubtful[0]


@pytest.mark.parametrize("seed", range(12))
def test_an_edge_row_does_not_slip_unnoticed_between_two_dead_crystals(seed):
    family = replace(FAMILIES["warped10"].with_grid((4, 12)), bow=0.25, waves=1, swirl=1, photons=4000)
    block = killed(make_block(family, seed), [1 + seed % 3, 11 - seed % 2])
    result = petlut.calibrate(block.flood(40_000), block.lattice)
    assert result.status == "review" or misnumbered(result, block) == []


def test_a_pin_that_mends_one_place_does_not_renumber_the_block(tubes):
    block, flood = tubes
    swapped = petlut.calibrate(
        flood,
        "8x8",
        corrections=petlut.Corrections({27: tuple(block.centres()[28]), 28: tuple(block.centres()[27])}),
    )
    assert "out of shape at the pin of crystals 27, 28." in swapped.reason
    mended = petlut.calibrate(
        flood, like=swapped, corrections=petlut.Corrections({27: tuple(block.centres()[27])})
    )
    assert (mended.status, misnumbered(mended, block)) == ("ok", [])


def test_one_pin_renumbers_a_block_whose_dark_row_was_put_at_the_wrong_edge(tubes):
    block = killed(tubes[0], range(8))
    flood = block.flood(200_000)
    wrong = petlut.calibrate(flood, "8x8", corrections=petlut.Corrections({19: tuple(block.centres()[27])}))
    mended = petlut.calibrate(
        flood, like=wrong, corrections=petlut.Corrections({27: tuple(block.centres()[27])})
    )
    assert (len(misnumbered(wrong, block)), misnumbered(mended, block)) == (56, [])


def test_a_doubtful_sister_does_not_misnumber_a_block_that_is_plain_alone():
    block, other = make_block("sipm16", 6), make_block("sipm16", 4)
    sister = petlut.calibrate(other.flood(150_000, bits=9), "16x16")
    result = petlut.calibrate(block.flood(150_000, bits=9), like=sister)
    assert (result.status, misnumbered(result, block)) == ("ok", [])


def test_a_numbering_that_a_person_accepted_does_not_give_way(monkeypatch, tubes):
    block = killed(tubes[0], range(8))
    flood = block.flood(100_000)
    earlier = petlut.calibrate(flood, "8x8")
    monkeypatch.setattr(search, "_or_the_floods_own", lambda *_: pytest.fail("another numbering was sought"))
    accepted = replace(earlier, corrections=petlut.Corrections(accepted=True))
    assert np.abs(petlut.calibrate(flood, like=accepted).centres - earlier.centres).max() < 2


@pytest.mark.parametrize("seed", range(3))
def test_a_dark_edge_line_is_not_made_of_half_of_another(seed):
    block = killed(make_block("bgo6", seed), range(0, 36, 6))
    result = petlut.calibrate(block.flood(80_000), "6x6")
    assert result.status == "review" and np.array_equal(result.crystals.dead, ~block.live)


def test_a_coarse_grid_does_not_hide_a_fine_lattice():
    result = petlut.calibrate(make_block("lso13", 1).flood(100_000), "2x2")
    assert result.status == "review" and "The flood shows about 169 peaks, not 4." in result.reason
