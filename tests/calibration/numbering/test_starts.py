"""The starts, before any fit can mend them."""

from dataclasses import replace

import numpy as np
import pytest

from petlut.calibration.model.lattice import Lattice
from petlut.calibration.numbering import em, ordering, placing, repairs, search, strings
from petlut.calibration.numbering.cleaning import checked_flood, prepare
from petlut.calibration.numbering.marks import Marks
from petlut.calibration.numbering.starts import Survey
from petlut.calibration.quality.sheet import Sheet
from petlut_sim.detector import make_block
from petlut_sim.families import FAMILIES


def clustered(rng):
    """A bent 10x8 lattice, in pitches, whose gaps differ tenfold."""
    lattice = Lattice.of("10x8")
    xs, ys = ((rng.uniform(0.8, 1.2, n) * np.resize([1.8, 0.18], n)).cumsum() for n in (8, 10))
    x, y = xs[lattice.col], ys[lattice.row]
    points = np.column_stack([x + 0.04 * y + 0.005 * (y - 5) ** 2, y - 0.04 * x])
    return lattice, points + rng.normal(0, 0.01, (80, 2))


def surveyed(block, count, bits=8):
    return Survey(prepare(checked_flood(block.flood(count, bits=bits)), block.lattice))


@pytest.mark.parametrize("seed", range(10))
def test_peaks_are_numbered_by_their_order_whatever_the_gaps(seed):
    lattice, points = clustered(rng := np.random.default_rng(seed))
    shown = rng.permutation(80)[:78]
    assert ordering.by_order(lattice, points[shown])[shown].tolist() == list(range(78))


@pytest.mark.parametrize("seed", range(10))
def test_aligning_undoes_swaps_and_slips_and_leaves_a_gap_for_the_dead(seed):
    lattice, points = clustered(np.random.default_rng(seed))
    taken = np.arange(80)
    for row in (1, 3, 6, 8):
        taken[[8 * row, 8 * row + 1]] = 8 * row + 1, 8 * row
    taken[[28, 36]] = 36, 44
    found = ordering.aligned(lattice, points[taken], np.delete(points, 28, axis=0), 0.02)
    assert np.delete(found - points, 28, axis=0) == pytest.approx(0, abs=1e-9)
    assert np.abs(found[28] - points[28]).max() < 0.08


@pytest.mark.parametrize("seed", [0, 2, 7])
def test_a_start_that_the_gap_of_a_dead_crystal_has_kinked_is_not_the_first(seed):
    block = make_block(replace(FAMILIES["sipm8"], dead=3), seed)
    survey = surveyed(block, 40_000)
    assert np.abs(survey.image.to_flood(next(survey.starts())) - block.centres())[block.live].max() < 2


def test_a_smooth_start_that_leaves_peaks_out_comes_after_one_that_takes_them_all():
    block = make_block("sipm8", 0)
    survey = surveyed(block, 40_000)
    right = survey.image.from_flood(block.centres())
    lines = np.array([0, 1, 2, 3, 4, 5, 5, 5])
    crowded = right[8 * block.lattice.row + lines[block.lattice.col]]
    assert np.abs(next(survey._soundest_first(iter([crowded, right]))) - right).max() < 0.5


def test_a_bump_on_a_streak_is_no_peak():
    flood = make_block(replace(FAMILIES["sipm8"], scatter=0), 0).flood(150_000, bits=9)
    flood[255:258, 60:90] += 8
    assert len(Survey(prepare(checked_flood(flood), "8x8")).peaks().points) == 64


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_far_rows_are_numbered_as_strings_through_shear_bends_and_gaps(seed, turned):
    lattice, rng = Lattice.of("4x14"), np.random.default_rng(seed)
    x, y = (lattice.places - lattice.places.mean(axis=0)).T
    points = np.column_stack([x * (1 + 0.03 * y * y) + 0.8 * y, 3 * y + 0.03 * x * x])
    points += rng.normal(0, 0.04, points.shape)
    shown, pitch = np.delete(points, [0, rng.integers(42, 56)], axis=0), np.array([1, 3])
    if turned:
        lattice, shown, pitch = Lattice.of("14x4"), shown[:, ::-1], pitch[::-1]
        points = points.reshape(4, 14, 2).swapaxes(0, 1).reshape(-1, 2)[:, ::-1]
    assert np.abs(strings.by_strings(lattice, rng.permutation(shown), pitch) - points).max() < 0.5


def test_clusters_are_not_taken_for_strings():
    lattice = Lattice.of("4x8")
    points = np.array([0, 1, 2, 3, 30, 31, 32, 33])[lattice.col], np.array([0, 1, 40, 41])[lattice.row]
    assert strings.by_strings(lattice, np.column_stack(points).astype(float), np.array([4, 12])) is None


def test_the_first_start_of_far_rows_is_right_though_the_image_is_binned_to_square_cells():
    for seed in range(8):
        block = make_block(replace(FAMILIES["strings12"], shear=25, photons=6000), seed)
        survey = surveyed(block, 50_000)
        assert np.abs(survey.image.to_flood(next(survey.starts())) - block.centres()).max() < 3, seed


def test_a_missing_row_is_put_into_the_gap_that_it_left():
    block = make_block("bgo8", 3)
    block = replace(block, efficiency=block.efficiency * (block.lattice.row != 3))
    image = surveyed(block, 50_000).image
    grown = image.from_flood(block.centres()[block.live]).reshape(7, 8, 2)
    found = image.to_flood(placing.resized(image, grown, np.ones((7, 8), bool)))
    assert np.abs(found - block.centres()).max() < 4


def test_the_fit_keeps_apart_two_lines_that_a_start_has_pinched_together():
    block = make_block("border12", 1)
    image = surveyed(block, 200_000, 9).image
    start = block.centres(9)
    start[[60, 61]] = start[[61, 60]]
    assert (
        np.abs(em.fit(image, image.from_flood(start)).mixture.means - block.centres(9))[[60, 61], 0].max() < 1
    )


def test_a_doubtful_crystal_is_drawn_back_onto_its_lines():
    lattice, points = clustered(np.random.default_rng(0))
    sheet = Sheet(
        lattice, points.copy(), np.ones((80, 3)), np.ones(80), np.ones(80, bool), np.ones(2), 0.03, True
    )
    sheet.centres[32] = points[33]
    found = repairs.redrawn(sheet, np.arange(80) == 32)
    assert found[33, 0] - found[32, 0] == pytest.approx(points[33, 0] - points[32, 0], abs=0.03)


@pytest.mark.parametrize(("family", "moved", "onto"), [("bgo8", [27, 28], [28, 27]), ("sipm8", [24], [25])])
def test_the_search_mends_a_swap_and_a_crystal_on_its_partners_peak(family, moved, onto):
    block = make_block(family, 0)
    survey, start = surveyed(block, 60_000), block.centres()
    start[moved] = start[onto]
    marks = Marks.none(survey.image)
    held = replace(marks, pins=survey.image.from_flood(start))
    spoilt = search.Candidate.of(em.fit(survey.image, held.pins, held), survey, marks)
    spoilt = replace(spoilt, verdict=replace(spoilt.verdict, strays=np.zeros((0, 2))))
    mended = search._Search(survey, marks, 100).renumbered(spoilt)
    assert np.abs(mended.fit.mixture.means - block.centres()).max() < 2


def test_neighbours_in_the_wrong_order_are_exchanged():
    lattice = Lattice.of("3x4")
    sheet = Sheet(
        lattice, lattice.places, np.ones((12, 3)), np.ones(12), np.ones(12, bool), np.ones(2), 1, True
    )
    assert repairs.unswapped(sheet) is None
    swapped = replace(sheet, centres=lattice.places[[1, 0, 2, 3, 4, 5, 6, 11, 8, 9, 10, 7]])
    assert np.array_equal(repairs.unswapped(swapped), lattice.places)
