"""Each doubt, raised by a planted fault. The fit is planted too, so that no search can mend it."""

from dataclasses import replace

import numpy as np
import pytest

import petlut
from petlut.calibration.model.lattice import Lattice
from petlut.calibration.model.mixture import Mixture
from petlut.calibration.numbering import em
from petlut.calibration.numbering.cleaning import checked_flood, prepare
from petlut.calibration.numbering.marks import Marks
from petlut.calibration.numbering.search import Candidate
from petlut.calibration.numbering.starts import Survey
from petlut.calibration.quality.slips import find_slips

LATTICE, SHAPE, PITCH, WIDTH = Lattice.of("8x8"), (160, 160), 16, 2.5
LARGE = Lattice.of("10x10")
WEIGHT, X, Y, XX, XY, YY = range(6)


def planted(*changes, lattice=LATTICE):
    """Round peaks on a square lattice. A change is (crystals, parameter, value)."""
    peaks = np.tile([1, 0, 0, WIDTH**2, 0, WIDTH**2], (lattice.size, 1))
    peaks[:, X : Y + 1] = 24 + PITCH * lattice.places
    for crystals, parameter, value in changes:
        peaks[crystals, parameter] = value
    return peaks


def flood_of(peaks, shape=SHAPE):
    return np.random.default_rng(0).poisson(3e5 * Mixture(shape, peaks[:, None], 0.5).density(shape))


def doubts(fitted, shown=None, corrections=None, lattice=LATTICE):
    shape = (192, 192) if lattice == LARGE else SHAPE
    survey = Survey(prepare(checked_flood(flood_of(fitted if shown is None else shown, shape)), lattice))
    fit = em.Fit(Mixture(shape, fitted[:, None]), fitted[:, WEIGHT] < 0.02, 0, 1, True, survey.image.counts)
    marks = Marks.of(corrections or petlut.Corrections(), survey.image)
    return " ".join(Candidate.of(fit, survey, marks).verdict.doubts)


def test_a_regular_lattice_with_a_dead_crystal_raises_no_doubt():
    assert doubts(planted((27, WEIGHT, 0.01))) == ""


ROW_0, ROW_3 = np.arange(8), np.arange(24, 32)
PATCH = [18, 19, 20, 26, 27, 28, 34, 35, 36]
FAULTS = {
    "Merged, and told apart only by their counts: rows 0, 1.": planted((ROW_0, Y, 36)),
    "Few peaks or none show in row 0.": planted((ROW_0, WEIGHT, 0.01)),
    "Twice the usual counts, as of two lines in one, lie in row 3.": planted((ROW_3, WEIGHT, 2)),
    "The lattice is out of shape at crystals 16, 17, 24, 25, 32, 33.": planted((24, X, 5)),
    "A crystal that seems dead may be hidden in crystal 28.": planted((27, WEIGHT, 0.01), (28, WEIGHT, 2)),
    "Too close to be told apart: crystals 27, 28.": planted(([27, 28], XX, 81)),
    "Too many seem dead: crystals 1, 7, 12": planted(([1, 7, 12, 18, 24, 30, 35, 41, 47, 52], WEIGHT, 0.01)),
}


@pytest.mark.parametrize("sentence", FAULTS)
def test_a_fault_of_the_block_is_named(sentence):
    assert sentence in doubts(FAULTS[sentence])


def test_a_peak_without_a_crystal_is_named():
    shown = np.vstack([planted(), [1, 10, 24, WIDTH**2, 0, WIDTH**2]])
    assert doubts(planted(), shown) == "A peak that belongs to no crystal lies beside crystal 0."


def test_a_faint_crystal_without_a_peak_is_named():
    found = doubts(planted((27, WEIGHT, 0.4)), planted((27, WEIGHT, 1e-6)))
    assert found == "Faint, and without a peak: crystal 27."


def test_a_patch_without_peaks_is_named():
    found = doubts(planted(), planted((PATCH, WEIGHT, 1e-6)))
    assert "No peaks can be told apart around crystals 19, 26, 27, 28, 35." in found


def test_a_flood_without_valleys_is_named():
    assert "no valleys" in doubts(planted((slice(None), XX, 100), (slice(None), YY, 100)))


def test_a_fit_that_did_not_settle_is_not_ok(monkeypatch):
    monkeypatch.setattr(em, "MAX_ITERATIONS", 1)
    result = petlut.calibrate(flood_of(planted()), LATTICE)
    assert (result.status, result.reason) == ("review", "The fit did not settle.")


def test_an_acceptance_does_not_pass_to_another_fit():
    accepted = petlut.Corrections(accepted=True)
    result = petlut.calibrate(flood_of(planted((ROW_0, WEIGHT, 1e-6))), LATTICE, corrections=accepted)
    assert (result.status, result.corrections) == ("review", replace(accepted, accepted=False))


def test_a_crystal_that_is_marked_alive_is_not_called_dead():
    flood = flood_of(planted((27, WEIGHT, 0.05)))
    assert petlut.calibrate(flood, LATTICE).crystals.dead[27]
    alive = petlut.calibrate(flood, LATTICE, corrections=petlut.Corrections(alive=frozenset({27})))
    assert not alive.crystals.dead.any()


def test_a_crystal_that_is_marked_dead_under_a_clear_peak_is_named():
    found = doubts(planted((27, WEIGHT, 0.01)), planted(), petlut.Corrections(dead=frozenset({27})))
    assert "Marked dead, but with a clear peak: crystal 27." in found


def test_a_pin_on_no_peak_is_named():
    found = doubts(planted(), planted((27, WEIGHT, 1e-6)), petlut.Corrections({27: (72, 72)}))
    assert found == "No peak lies at the pin of crystal 27."


def test_a_pin_that_bends_the_lattice_is_named():
    found = doubts(planted((24, X, 5)), corrections=petlut.Corrections({24: (5, 72)}))
    assert "The lattice is out of shape at the pin of crystal 24." in found


def test_a_gap_that_could_as_well_lie_elsewhere_is_named():
    row = np.arange(1, 8)
    halfway = planted((0, WEIGHT, 0.01), (row, X, 16 + PITCH * row), (0, X, 16))
    assert (
        doubts(halfway) == "The gap of a dead crystal could as well lie at crystals 0, 1, 2, 3, 4, 5, 6, 7."
    )


def test_a_dead_crystal_may_be_hidden_further_along_its_line():
    assert "may be hidden in crystal 30." in doubts(planted((27, WEIGHT, 0.01), (30, WEIGHT, 2)))


def test_a_bright_crystal_does_not_hide_a_dead_one_that_would_have_to_tear_the_lattice():
    assert doubts(planted((24, WEIGHT, 0.01), (31, WEIGHT, 1.7))) == ""
    assert "may be hidden in crystal 25." in doubts(planted((24, WEIGHT, 0.01), (25, WEIGHT, 1.7)))


def test_a_crystal_that_seems_dead_under_a_neighbours_peak_may_be_hidden_there():
    assert "may be hidden in crystal 28." in doubts(planted((27, WEIGHT, 0.01), (28, XX, 45)))


def doubts_with_merged_pairs(first, *changes, lattice=LARGE):
    """Each of `first` and the next in its row show as one peak, between them."""
    first = np.array(first)
    fitted = planted(*changes, (np.append(first, first + 1), XX, 36), lattice=lattice)
    shown = planted(
        *changes, (first, WEIGHT, 1e-6), (first + 1, WEIGHT, 2.5), (first + 1, XX, 60), lattice=lattice
    )
    shown[first + 1, X] -= 5
    return doubts(fitted, shown, lattice=lattice)


def test_a_dead_crystal_may_lie_among_merged_ones_of_its_line():
    assert doubts_with_merged_pairs([44]) == ""
    found = doubts_with_merged_pairs([44], (43, WEIGHT, 0.01))
    assert found == "A crystal that seems dead may lie among crystal 44."


def test_more_than_a_few_merged_crystals_need_peaks_of_their_own():
    assert doubts_with_merged_pairs([23, 44, 66]).startswith("Merged, and without a peak of their own: ")


def test_any_merged_pair_of_a_small_block_is_in_doubt():
    assert "only a neighbour's counts: crystals 27, 28." in doubts_with_merged_pairs([27], lattice=LATTICE)


@pytest.mark.parametrize(
    ("own", "other", "doubted"), [(0.6, 0.6, True), (0.55, 1.3, True), (0.9, 0.9, False)]
)
def test_a_merged_pair_needs_the_counts_of_two_crystals(own, other, doubted):
    expected = "Merged, and perhaps with only a neighbour's counts: crystals 44, 45."
    assert doubts_with_merged_pairs([44], (44, WEIGHT, own), (45, WEIGHT, other)) == expected * doubted


@pytest.mark.parametrize(
    "host", [[(25, WEIGHT, 1.35)], [(25, WEIGHT, 1.2), (25, XX, 13)], [(25, WEIGHT, 1.25), (25, XX, 9.5)]]
)
def test_beside_a_gap_it_is_enough_to_stand_out_by_counts_or_by_length(host):
    uneven = [] if len(host) == 1 else [(np.arange(40, 64), WEIGHT, np.resize([0.8, 1.2, 1], 24))]
    assert "may be hidden in crystal 25." in doubts(planted((24, WEIGHT, 0.01), *host, *uneven))
    assert doubts(planted((24, WEIGHT, 0.01), (25, WEIGHT, 1.1), *uneven)) == ""


def test_a_cell_that_twists_far_more_than_the_others_is_out_of_shape_unless_all_corners_do():
    assert "out of shape at crystals 54, 55, 62, 63." in doubts(planted((63, Y, 129)))
    assert doubts(planted(([56, 63], Y, 129), ([0, 7], Y, 31))) == ""


def test_a_line_that_is_split_in_two_is_not_offered_as_two_merged_ones():
    found = doubts(planted((ROW_0, Y, 37), (np.arange(16), WEIGHT, 0.5)))
    assert found.startswith("Merged, but with the counts of one line, so one may be dark: rows 0, 1.")
    assert "told apart only" not in found


def test_a_bump_where_two_sharp_crystals_streaks_meet_is_no_stray():
    sharp = planted((slice(None), XX, 1), (slice(None), YY, 1))
    assert doubts(sharp, np.vstack([sharp, [0.5, 32, 24, 5, 0, 1]])) == ""
    assert "belongs to no crystal" in doubts(sharp, np.vstack([sharp, [0.5, 32, 24, 1, 0, 1]]))


def test_more_is_asked_of_a_gaps_place_where_the_lines_wave():
    def unsure(wave):
        x, y = LATTICE.places.T
        centres = np.column_stack([x + wave * np.sin(2.5 * y) * np.sin(0.9 * x), y])
        return find_slips(LATTICE, centres, 0.15, np.arange(64) == 27, np.zeros(64, bool)).unsure.any()

    assert (unsure(0.05), unsure(0.3)) == (False, True)


def slips_of(grid, dead, shift=0):
    lattice = Lattice.of(grid)
    centres = lattice.places + np.outer(lattice.row == 0, [shift, 0])
    gaps = np.isin(np.arange(lattice.size), dead)
    return find_slips(lattice, centres, 0.1, gaps, np.zeros(lattice.size, bool))


def test_a_line_that_has_slid_past_several_gaps_is_found_out():
    assert not slips_of("6x12", [3, 4, 10, 11]).unsure.any()
    slid = slips_of("6x12", [3, 4, 10, 11], shift=2)
    assert slid.unsure[:12].all() and slid.better is not None


def test_two_lines_that_have_slid_together_are_unsure():
    lattice = Lattice.of("11x6")
    slid = np.isin(lattice.col, (3, 4))
    centres = lattice.places + np.column_stack([0 * slid, slid + 0.3 * np.abs(lattice.col - 3.5)])
    found = find_slips(lattice, centres, 0.1, slid & (lattice.row == 10), np.zeros(66, bool))
    assert found.unsure[slid].all()


def test_a_crystal_on_the_peak_of_any_diagonal_neighbour_is_named():
    long = planted(([1, 10], XX, 120), ([1, 10], YY, 120), ([1, 10], XY, 114))
    assert "Too close to be told apart: crystals 1, 10." in doubts(long)


def test_a_long_edge_line_with_a_dead_end_is_unsure_beside_few_others():
    assert [slips_of(grid, [0]).unsure.any() for grid in ("3x10", "6x10")] == [True, False]


def test_a_crystal_that_seems_dead_may_lie_beyond_the_border():
    fitted = planted((24, WEIGHT, 0.01))
    fitted[:, X] -= 22.5
    assert "Dead, or beyond the flood's border: crystal 24." in doubts(fitted)


def test_peaks_under_two_bins_apart_are_too_close_however_sharp():
    sharp = (slice(None), XX, 0.2), (slice(None), YY, 0.2)
    gaps = [doubts(planted(*sharp, (LATTICE.col == 0, X, 40 - gap))) for gap in (1.5, 3)]
    assert ["Merged, and told apart only" in each for each in gaps] == [True, False]


def test_a_wide_gap_in_two_layers_does_not_speak_against_their_grid():
    lattice = Lattice.of("6x6+5x5")
    peaks = planted((slice(None), XX, 4), (slice(None), YY, 4), lattice=lattice)
    peaks[:, Y] += np.interp(lattice.places[:, 1], [1, 2], [0, 14])
    assert petlut.calibrate(flood_of(peaks), lattice).reason == ""


def test_a_crystal_that_is_merged_on_both_sides_is_named():
    shown = planted(([26, 27], X, [64, 80]), (28, WEIGHT, 1e-6))
    assert doubts(planted(([26, 27, 28], XX, 30)), shown).count("Too close to be told apart: crystal 27.")


def test_a_corner_that_is_one_with_its_diagonal_neighbour_is_named():
    long = planted(([0, 9], XX, 120), ([0, 9], YY, 120), ([0, 9], XY, 114))
    assert "Too close to be told apart: crystals 0, 9." in doubts(long)


def test_a_corner_may_be_a_shoulder_on_its_diagonal_neighbour_but_not_the_reverse():
    def with_the_peak_of(own, other):
        long = ([0, 9], XX, 60), ([0, 9], YY, 60), ([0, 9], XY, 30)
        shown = planted((other, WEIGHT, 1e-6), (own, WEIGHT, 6), (own, XX, 70), (own, YY, 70), (own, XY, 60))
        shown[own, X : Y + 1] += 2 * np.sign(other - own)
        return doubts(planted(*long), shown)

    assert "Too close" not in with_the_peak_of(9, 0)
    assert "Too close to be told apart: crystals 0, 9." in with_the_peak_of(0, 9)


def test_a_lump_beside_a_peak_is_no_stray():
    shown = np.vstack([planted(), [0.2, 24, 16, WIDTH**2, 0, WIDTH**2]])
    assert doubts(planted((0, YY, 12)), shown) == ""


def test_a_line_is_named_with_its_layer():
    lattice = Lattice.of("8x8+7x7")
    fitted = planted((lattice.ids[1][3], WEIGHT, 0.01), lattice=lattice)
    assert "Few peaks or none show in row 3 of layer 1." in doubts(fitted, lattice=lattice)


def test_a_centre_in_the_dark_is_named():
    assert doubts(planted(), planted((27, WEIGHT, 1e-6))) == "No peak lies at the centre of crystal 27."


def test_a_dead_crystal_may_be_hidden_between_two_of_its_line():
    fitted = planted((28, WEIGHT, 0.01), ([29, 30], WEIGHT, 1.28), ([29, 30], XX, 9))
    assert "may be hidden in crystal 29." in doubts(fitted)


def test_a_crystal_among_dead_ones_needs_a_peak_of_its_own():
    fitted = planted(([1, 8, 9], WEIGHT, 0.01))
    assert doubts(fitted) == ""
    shown = planted(([0, 1, 8, 9], WEIGHT, 1e-6))
    assert "No peaks can be told apart around crystal 0." in doubts(fitted, shown)


@pytest.mark.parametrize("dark", [1, 3, 6])
@pytest.mark.parametrize("width", [WIDTH, 1])
def test_a_grid_that_leaves_out_a_dark_line_is_doubted(dark, width):
    peaks = planted((slice(None), XX, width**2), (slice(None), YY, width**2))
    flood = flood_of(peaks[LATTICE.row != dark])
    result = petlut.calibrate(flood, "7x8")
    assert result.status == "review"
    assert result.reason == f"A dark line would fit between rows {dark - 1} and {dark}: check --grid."


def test_uneven_gaps_alone_do_not_speak_against_a_grid():
    rows = np.cumsum([20, 12, 24, 12, 24, 12, 24, 12])
    assert petlut.calibrate(flood_of(planted((slice(None), Y, rows[LATTICE.row]))), LATTICE).status == "ok"


def test_a_dark_line_beside_a_crowded_edge_is_not_read_as_a_smaller_grid():
    rows = np.cumsum([20, 11, 16, 18, 18, 18, 17, 11])
    flood = flood_of(planted((slice(None), Y, rows[LATTICE.row]))[LATTICE.row != 6])
    with pytest.raises(petlut.UnclearGridError, match="does not clearly show"):
        petlut.calibrate(flood)
