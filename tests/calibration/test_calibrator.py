from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import petlut
from petlut.calibration import calibrator
from petlut.calibration.methods import METHODS
from petlut.calibration.numbering import em, stonger_johnson
from petlut.calibration.numbering.cleaning import checked_flood, prepare
from petlut.calibration.numbering.grids import Reading
from petlut_sim.detector import make_block
from petlut_sim.families import FAMILIES


def misnumbered(table, block):
    x, y = (block.centres() * len(table) / 256).astype(int).T
    return np.flatnonzero((table[y, x] != np.arange(len(x))) & block.live).tolist()


def true_error(table, block):
    events = block.events(200_000, seed=99)
    x, y, _ = block.readout.positions(events.charges)
    return np.mean(table[y, x] != events.crystal)


def blobs(grid, side, span=0.8, width=0.2):
    """A noiseless square lattice of round peaks, and its centres."""
    ys, xs = ((((np.arange(n) + 0.5) / n - 0.5) * span + 0.5) * side for n in grid)
    bins, sigma = np.arange(side)[:, None] + 0.5, width * span * side / max(grid)
    flood = np.outer(*(np.exp(-(((bins - at) / sigma) ** 2) / 2).sum(axis=1) for at in (ys, xs)))
    return flood / flood.sum(), np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)


@pytest.fixture(scope="module")
def block():
    return make_block("bgo8", 3)


@pytest.fixture(scope="module")
def flood(block):
    return block.flood(300_000)


@pytest.fixture(scope="module")
def result(block, flood):
    return petlut.calibrate(flood, block.grid)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in ("merged19", "border12")])
def test_every_family_is_numbered_and_trusted(family):
    block = make_block(family, 41)
    result = petlut.calibrate(block.flood(min(block.family.counts, 1_500_000)), block.lattice)
    assert misnumbered(result.table, block) == []
    assert result.status == "ok", result.reason
    assert np.array_equal(result.crystals.dead, ~block.live)
    assert np.array_equal(np.unique(result.table), np.arange(block.live.size))


def test_merged_edge_lines_are_split_and_named_without_advice_on_the_grid():
    block = make_block(replace(FAMILIES["merged19"].with_grid((11, 11)), uneven=0.03, edge_gap=0.22), 1)
    result = petlut.calibrate(block.flood(), block.grid)
    assert result.status == "review"
    assert "rows 0, 1, 9, 10 and columns 0, 1, 9, 10" in result.reason
    assert "--grid" not in result.reason
    assert np.abs(result.centres - block.centres()).max() < 3


@pytest.mark.parametrize(
    ("grid", "side"),
    [((1, 2), 64), ((2, 1), 256), ((1, 9), 128), ((2, 2), 1024), ((13, 13), 64), ((40, 40), 512)],
)
def test_grids_and_sizes_at_the_limits(grid, side):
    density, centres = blobs(grid, side)
    result = petlut.calibrate(np.random.default_rng(0).poisson(density * len(centres) * 3000), grid)
    assert result.status == "ok", result.reason
    assert result.table.shape == (side, side)
    assert np.abs(result.centres - centres).max() < 0.03 * side / max(grid)


def test_a_flood_need_not_be_square_or_counted(block, flood, result):
    halved = flood.reshape(256, 128, 2).sum(axis=2)
    assert np.abs(petlut.calibrate(halved, block.grid).centres * (2, 1) - result.centres).max() < 0.5
    for scale in (1e-9, 7.8):
        assert (
            stonger_johnson.pixel_difference(petlut.calibrate(flood * scale, block.grid).table, result.table)
            < 0.002
        )


def test_turning_the_flood_turns_the_table(flood, result):
    row, col = np.divmod(result.table, 8)
    for turned, expected in ((flood.T, (col * 8 + row).T), (flood[:, ::-1], (row * 8 + 7 - col)[:, ::-1])):
        assert turned[petlut.calibrate(turned, (8, 8)).table != expected].sum() < 0.003 * flood.sum()


def test_hot_bins_and_stripes_change_next_to_nothing(flood, result):
    spoilt = flood.astype(np.int64)
    spoilt[:, 128] *= 3
    spoilt[[0, 100, 101, 255], [0, 60, 60, 128]] = 10 * flood.sum()
    again = petlut.calibrate(spoilt, (8, 8))
    assert again.status == "ok"
    assert np.abs(again.centres - result.centres).max() < 0.7


@pytest.mark.parametrize("grid", [(7, 8), (8, 9), (9, 9), (4, 4), (2, 2), (1, 8), (16, 16)])
def test_a_wrong_grid_is_never_ok_and_the_right_one_is_named(flood, grid):
    result = petlut.calibrate(flood, grid)
    assert result.status == "review"
    assert "--grid 8x8" in result.reason


@pytest.mark.parametrize(("peaks", "advised"), [(40, False), (100, True)])
def test_a_pattern_speaks_against_the_grid_only_if_it_has_more_peaks(monkeypatch, peaks, advised):
    monkeypatch.setattr(calibrator, "read_grid", lambda *_: Reading(None, peaks))
    result = petlut.calibrate(np.random.default_rng(0).poisson(3e5 * blobs((8, 8), 128, width=0.5)[0]), "8x8")
    assert (result.status, f"a pattern of {peaks} peaks" in result.reason) == ("review", advised)


@pytest.mark.parametrize(("shown", "advised"), [("6x8", False), ("8x8", True)])
def test_a_grid_with_fewer_crystals_than_there_are_peaks_is_not_advised(monkeypatch, flood, shown, advised):
    monkeypatch.setattr(calibrator, "read_grid", lambda *_: Reading(petlut.Lattice.of(shown), 64))
    assert (f"try --grid {shown}" in petlut.calibrate(flood, "9x8").reason) == advised


@pytest.mark.parametrize("dead", [[0], [63], [1, 8], [3, 4, 27]])
def test_dead_crystals_keep_their_ids_and_leave_the_block_ok(block, dead):
    block = replace(block, efficiency=np.where(np.isin(np.arange(64), dead), 0, block.efficiency))
    result = petlut.calibrate(block.flood(300_000), block.grid)
    assert (result.status, misnumbered(result.table, block)) == ("ok", [])
    assert np.flatnonzero(result.crystals.dead).tolist() == dead


def test_a_dark_edge_row_is_doubted_and_an_earlier_table_or_a_pin_places_it(block, result):
    dark = replace(block, efficiency=block.efficiency * (np.arange(64) >= 8))
    flood = dark.flood(300_000)
    assert petlut.calibrate(flood, (8, 8)).status == "review"
    assert misnumbered(petlut.calibrate(flood, (8, 8), like=result).table, dark) == []
    corrections = petlut.Corrections({27: tuple(block.centres()[27])}, frozenset(range(8)))
    pinned = petlut.calibrate(flood, (8, 8), corrections=corrections)
    assert (pinned.status, misnumbered(pinned.table, dark)) == ("ok", [])
    assert pinned.centres[27] == pytest.approx(block.centres()[27], abs=1e-3)


def test_a_sister_block_that_lies_elsewhere_does_not_mislead(result):
    sister = replace(make_block("bgo8", 4), pmt_gains=(1.35, 1.3, 0.8, 0.75))
    assert misnumbered(petlut.calibrate(sister.flood(300_000), (8, 8), like=result).table, sister) == []


def test_the_error_estimate_is_near_the_truth_and_the_default_method_is_best(block, flood, result):
    error = true_error(result.table, block)
    assert error - block.family.pile_up < result.estimated_error < error + 0.005  # it cannot see pile-up
    for method in set(METHODS) - {"lattice"}:
        other = petlut.calibrate(flood, block.grid, method=method, like=result)
        assert error - 0.0005 < true_error(other.table, block) < error + 0.01


def test_more_iterations_do_not_make_the_table_worse(monkeypatch):
    block = make_block("pqs16", 2)
    image = prepare(checked_flood(block.flood(1_500_000)), block.grid)
    start = image.from_flood(block.centres())
    early = em.fit(image, start).mixture.table((256, 256))
    monkeypatch.setattr(em, "_SETTLED", 0)
    late = em.fit(image, start, most_iterations=150).mixture.table((256, 256))
    assert true_error(late, block) < true_error(early, block) + 0.001


@pytest.mark.parametrize("method", METHODS)
def test_every_method_draws_any_resolution(method):
    block = make_block("bgo6", 1)
    result = petlut.calibrate(block.flood(400_000), (6, 6), method=method, bits=7)
    assert (result.status, result.table.shape) == ("ok", (128, 128))
    assert misnumbered(result.table, block) == misnumbered(result.table_at(9), block) == []


def test_the_papers_sampling_options_change_little(flood, result):
    thinned = petlut.calibrate(flood, (8, 8), downsample=3, noise_floor=2)
    assert thinned.flood.sum() < 0.4 * flood.sum()
    assert flood[thinned.table != result.table].sum() < 0.01 * flood.sum()


def test_down_sampling_keeps_the_valleys_and_so_the_estimated_error(flood, result):
    thinned = petlut.calibrate(flood, (8, 8), downsample=20)
    assert thinned.flood.sum() == pytest.approx(flood.sum() / 20, rel=0.03)
    assert thinned.estimated_error == pytest.approx(result.estimated_error, rel=0.25)


def test_the_papers_em_recovers_planted_gaussians():
    density, centres = blobs((3, 3), 64, width=0.15)
    start = centres.reshape(3, 3, 2) + np.random.default_rng(0).normal(0, 1.5, (3, 3, 2))
    mixture = stonger_johnson.fit(density.astype(np.float32), start).mixture
    assert mixture.means == pytest.approx(centres, abs=0.02)
    assert mixture.weights == pytest.approx(1 / 9, abs=1e-3)
    assert mixture.gaussians[:, 0, 3] == pytest.approx(
        (0.15 * 0.8 * 64 / 3) ** 2 + 2 / 3, rel=0.02
    )  # 3x3 box


Y, X = np.indices((256, 256))
RNG = np.random.default_rng(0)
UNUSABLE = {
    "empty": (np.zeros((256, 256)), "empty"),
    "negative": (-np.ones((256, 256)), "negative"),
    "nan": (np.where(X == 3, np.nan, 1), "NaN"),
    "tiny": (np.ones((4, 4)), "bins a side"),
    "cube": (np.ones((64, 64, 3)), "2D"),
    "flat": (np.ones((256, 256)), "no 6x6 lattice"),
    "noise": (RNG.integers(0, 100, (256, 256)), "no 6x6 lattice"),
    "clouds": (ndimage.gaussian_filter(RNG.random((256, 256)), 4), "no 6x6 lattice"),
    "square": (RNG.poisson(50 * (np.maximum(abs(X - 128), abs(Y - 128)) < 100)), "no 6x6 lattice"),
    "one blob": (RNG.poisson(200 * np.exp(-((X - 128) ** 2 + (Y - 128) ** 2) / 5000)), "no 6x6 lattice"),
    "one bin": (1000 * ((X == 5) & (Y == 9)), "lattice|hot bins"),
}


@pytest.mark.parametrize("name", UNUSABLE)
def test_unusable_floods_are_refused_with_the_cause(name):
    with pytest.raises(petlut.CalibrationError, match=UNUSABLE[name][1]):
        petlut.calibrate(UNUSABLE[name][0], (6, 6))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"grid": (1, 1)}, "from 1x2"),
        ({"grid": (8.5, 8)}, "whole numbers"),
        ({"method": "magic"}, "Choose from"),
        ({"bits": 20}, "bits"),
        ({"corrections": petlut.Corrections({64: (5, 5)})}, "no crystal 64"),
        ({"corrections": petlut.Corrections({0: (300, 5)})}, "outside"),
        ({"corrections": petlut.Corrections({0: (5, 5), 1: (5, 5)})}, "same place"),
    ],
)
def test_bad_arguments_are_named(flood, arguments, cause):
    with pytest.raises(petlut.InputError, match=cause):
        petlut.calibrate(flood, **{"grid": (8, 8)} | arguments)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(60))
def test_any_scatter_of_spots_gives_a_sound_table_or_a_refusal(seed, tmp_path):
    rng = np.random.default_rng(seed)
    shape, grid, spots = (
        rng.choice([16, 33, 64], 2),
        (rng.integers(1, 5), rng.integers(2, 5)),
        rng.choice([1, 4, 30]),
    )
    flood = np.zeros(shape)
    flood[rng.integers(shape[0], size=spots), rng.integers(shape[1], size=spots)] = 10 ** rng.uniform(
        0, 4, spots
    )
    flood = ndimage.gaussian_filter(flood, rng.uniform(0.3, 3)) * rng.choice([1e-30, 1, 1e30])
    pins = {0: tuple(rng.uniform(0, shape[::-1]))} if seed % 2 else {}
    try:
        result = petlut.calibrate(flood, grid, corrections=petlut.Corrections(pins))
    except petlut.CalibrationError:
        return
    petlut.save_table(result, tmp_path / "spots.plut")
    assert petlut.load_table(tmp_path / "spots.plut").table_at(5).max() < grid[0] * grid[1]


def test_a_later_start_does_not_displace_a_more_probable_one_with_a_dead_corner():
    for seed in range(8):
        block = make_block(replace(FAMILIES["warped10"].with_grid((5, 5)), uneven=0.15, bow=0.2), seed)
        block = replace(block, efficiency=block.efficiency * (np.arange(25) != 20))
        assert misnumbered(petlut.calibrate(block.flood(60_000), (5, 5)).table, block) == []
