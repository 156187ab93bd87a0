from dataclasses import replace

import numpy as np
import pytest

import petlut
from petlut.board.clustering import ClusterCheck
from petlut.board.flashing import flash, flash_image
from petlut.board.validation import validate
from petlut.calibration.exchange.importing import import_table, table_of_image
from petlut.calibration.model.board_image import image_for
from petlut_sim.detector import make_block
from petlut_sim.families import FAMILIES


def judged(table, events, in_window=True):
    check = ClusterCheck(table)
    check.add(events, in_window)
    return check.result()


def test_the_command_passes_a_flashed_board_and_writes_its_answers(cli, table, events, saved, tmp_path):
    events = np.vstack([events, [[0, 0, 0, 0], [4095, 4095, 0, 0]]])
    np.save(recording := tmp_path / "e.npy", events)
    arguments = (saved(table), recording, "--port", f"sim://{tmp_path}", "-o", tmp_path / "a.csv")
    blank = cli("validate", *arguments)
    assert (blank.status, "holds no table" in blank.out) == (1, True)

    cli("flash", saved(table), "--port", f"sim://{tmp_path}")
    outcome = cli("validate", *arguments)
    assert (outcome.status, "20,002 events replayed, 0 mismatches" in outcome.out) == (0, True)
    answers = np.genfromtxt(tmp_path / "a.csv", int, delimiter=",", names=True)
    a, b, c, d = events[:-2].astype(int).T
    x, y = 256 * (a + b) // (a + b + c + d), 256 * (a + c) // (a + b + c + d)
    assert np.array_equal([answers[name][:-2] for name in ("x", "y", "crystal")], [x, y, table.table[y, x]])
    assert (answers["invalid"].nonzero()[0].tolist(), answers["x"][-1]) == ([20_000], 255)


def test_one_wrong_bin_fails_whether_or_not_an_event_falls_in_it(board, table, events):
    image = image_for(table, board.description)
    x, y = (int(field[7]) for field in image.answers(events)[:2])
    image.table[y, x] ^= 1
    flash_image(board, image)
    result = validate(board, table, events[:10])
    assert (result.passed, result.mismatches, result.first_mismatches[0].event) == (False, 1, 7)
    assert result.first_mismatches[0].fields["crystal"] == (table.table[y, x] ^ 1, table.table[y, x])
    unhit = validate(board, table, events[:5])
    assert (unhit.passed, unhit.mismatches, "another table" in str(unhit)) == (False, 0, True)


def test_a_table_from_a_transposed_flood_agrees_bit_for_bit_and_still_fails(board, table, events):
    transposed = petlut.calibrate(table.flood.T, (6, 6))
    flash(board, transposed)
    result = validate(board, transposed, events)
    assert (result.passed, result.mismatches, "were transposed" in str(result)) == (False, 0, True)


def test_bad_events_and_outputs_overwrite_nothing(cli, table, saved, tmp_path):
    (kept := tmp_path / "a.csv").write_text("A,B,C,D\n1,2,3,4\n1,2,3,4096\n")
    for output, message in ((kept, "is an input"), (tmp_path / "b.csv", "beyond the range")):
        outcome = cli("validate", saved(table), kept, "--port", "sim://", "-o", output)
        assert (outcome.status, message in outcome.err) == (2, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "table.plut"]


@pytest.mark.parametrize(
    ("corners", "name", "mend"),
    [
        ("ACBD", "transposed (", lambda flood: flood.T),
        ("CDAB", "flipped in x", lambda flood: flood[:, ::-1]),
        ("BADC", "flipped in y", lambda flood: flood[::-1]),
        ("DCBA", "flipped in both", lambda flood: flood[::-1, ::-1]),
        ("CADB", "transposed, then flipped in x", lambda flood: flood.T[:, ::-1]),
        ("BDAC", "transposed, then flipped in y", lambda flood: flood.T[::-1]),
        ("DBCA", "transposed, then flipped in both", lambda flood: flood.T[::-1, ::-1]),
    ],
)
def test_the_named_mirror_is_the_one_that_mends_the_flood(table, events, corners, name, mend):
    miswired = replace(table, readout=petlut.Readout(corners=corners))
    assert judged(miswired, events).mirror.startswith(name)
    mended = petlut.calibrate(mend(table.flood), (6, 6), readout=miswired.readout)
    assert judged(mended, events).verdict == "fits"


def test_events_of_another_block_or_of_none_are_a_misfit(table, other_table, events):
    noise = np.random.default_rng(0).integers(4096, size=(20_000, 4))
    for result in (
        judged(other_table, events),
        judged(other_table, events, in_window=False),
        judged(table, make_block("bgo8").events(20_000).charges),
        judged(table, noise),
    ):
        assert (result.verdict, result.mirror) == ("misfit", None)


def test_the_right_table_is_never_a_misfit(table, detector):
    charges, crystal = detector.events(200_000, 9)
    kev = 511 * charges.sum(axis=1) / detector.photopeaks[crystal]
    assert judged(table, charges).verdict == "fits"
    assert judged(table, charges[:2000]).verdict == "undecided"
    few = [
        charges[start : start + count] for count in (1, 200, 400, 1500) for start in range(0, 20_000, 4000)
    ]
    chosen = [charges[keep] for keep in (kev < 400, kev < 200, kev > 650, crystal == 14, crystal < 12)]
    assert [judged(table, events).verdict for events in few + chosen].count("misfit") == 0


@pytest.mark.parametrize("grid", [(1, 2), (2, 1), (2, 2), (1, 8), (3, 3), (5, 2)])
def test_a_block_of_few_wide_peaks_fits_its_own_table_and_no_shifted_one(grid):
    rng, pitch = np.random.default_rng(0), 0.8 / np.array(grid)

    def charges(shift):
        centres = 0.1 + (rng.integers(grid, size=(100_000, 2)) + 0.5) * pitch
        y, x = np.clip(rng.normal(centres + shift * pitch.min(), 0.2 * pitch.min()), 0, 1).T
        return np.rint(3000 * np.c_[x * y, x * (1 - y), (1 - x) * y, (1 - x) * (1 - y)])

    table = petlut.calibrate(petlut.flood_from_events(charges(0)), grid)
    assert [judged(table, charges(shift)).verdict for shift in (0, 0.2)] == ["fits", "misfit"]


def test_a_check_that_could_not_be_made_is_no_pass(cli, table, detector, events, saved, tmp_path):
    port = ("--port", f"sim://{tmp_path}")
    cli("flash", saved(table), *port)
    charges, crystal = detector.events(200_000, 9)
    for recording, cause in (
        (np.zeros((5000, 4), int), "Most events are invalid"),
        (np.vstack([events[:9000], np.zeros((10_000, 4), int)]), "Most events are invalid"),
        (make_block("bgo6", 5).events(150).charges, "too few"),
        (events // 3, "inside the energy window"),
        (np.rint(events[:11_000] * 0.85).astype(int), "photopeaks lie -15%"),
        (charges[crystal == 14], "Flood the whole block"),
    ):
        np.save(tmp_path / "e.npy", recording)
        outcome = cli("validate", saved(table), tmp_path / "e.npy", *port)
        assert (outcome.status, cause in outcome.out, "Passed" in outcome.out) == (3, True, False), (
            outcome.out
        )


def test_a_change_that_rounds_to_nothing_has_no_minus_sign(board, table, events):
    flash(board, table)
    assert "lie +0.0% from" in str(replace(validate(board, table, events[:300]), photopeak_change=-1e-4))


def test_a_table_without_a_flood_cannot_be_held_against_events(table, events):
    result = judged(import_table(table.table, table.lattice), events)
    assert (result.verdict, "has no flood" in result.reason) == ("undecided", True)


def test_two_layers_are_flashed_validated_read_back_and_listed(board, tmp_path):
    block = make_block(FAMILIES["layers8"].with_grid("4x4+3x3"), 0)
    table = petlut.calibrate(block.flood(200_000), block.lattice)
    flash(board, table)
    assert validate(board, table, block.events(10_000, 1).charges).passed
    assert judged(table, block.events(20_000, 1).charges[:, [0, 2, 1, 3]]).verdict == "misfit"
    assert table_of_image(petlut.readback(board)).lattice == table.lattice
    assert import_table(table.table, table.lattice, flood=table.flood).status == "ok"
    (sheet,) = petlut.export_table(table, tmp_path / "a.csv")
    rows = np.genfromtxt(sheet, delimiter=",", names=True)
    assert [rows[name][[15, 16, 24]].tolist() for name in ("layer", "row")] == [[0, 1, 1], [3, 0, 2]]
