"""What a folder of tables survives: other runs, moves, damage, and options that are given again."""

import re
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import petlut
from petlut import Corrections, Review
from petlut.calibration import recipe
from petlut.calibration.numbering.grids import UnclearGridError
from petlut.calibration.scanner import batch
from petlut.calibration.scanner.folder import TableFolder
from petlut.calibration.scanner.sources import find_sources
from petlut.formats.floods.acquired import write_flood
from petlut.formats.options import DEFAULTS


def table(block="block", folder="out"):
    return petlut.load_table(f"{folder}/{block}.plut")


def test_a_moved_project_keeps_its_names_also_with_new_data(calibrate, flood, summary):
    flood("lab/in/block.npy")
    calibrate("lab/in", "-o", "lab/out")
    shutil.move("lab", "moved")
    flood("moved/in/block.npy", draw=1)
    calibrate("moved/in", "-o", "moved/out")
    assert list(summary("moved/out/summary.csv")) == ["block"]


def test_without_a_ledger_a_table_belongs_to_the_file_of_its_name(calibrate, flood, summary):
    flood("block.npy")
    calibrate("block.npy")
    Path("out/.petlut/blocks.json").write_text("{")
    assert "Delete it" in calibrate("block.npy").err
    shutil.rmtree("out/.petlut")
    flood("block.npy", draw=1)
    calibrate("block.npy")
    assert list(summary()) == ["block"]
    flood("other/block.npy", 1)
    calibrate("other/block.npy")
    assert list(summary()) == ["block", "other-block"]
    shutil.rmtree("out/.petlut")
    np.savetxt("block.txt", flood("unused.npy", 2), "%d")
    calibrate("block.txt")
    assert len(summary()) == 3 and table().provenance.source == "block.npy"


def test_a_name_that_another_run_has_claimed_is_left_to_it(calibrate, flood, summary):
    flood("a/block.npy"), flood("b/block.npy", 1)
    TableFolder(Path("out")).claim(find_sources([Path("a")], DEFAULTS))
    (scratch := Path("out/.0123abcd-block.plut")).write_bytes(b"being written")
    calibrate("b")
    assert list(summary()) == ["b-block"] and scratch.exists()
    calibrate("a")
    assert list(summary()) == ["b-block", "block"] and not scratch.exists()


def test_an_input_that_gave_no_table_keeps_no_name(calibrate, flood, summary):
    flood("b/block.npy")
    Path("a").mkdir(), np.save("a/block.npy", np.zeros((64, 64)))
    calibrate("a")
    calibrate("b")
    assert list(summary()) == ["block"] and summary()["block"]["status"] == "ok"


def test_the_summary_follows_tables_that_are_damaged_or_deleted(calibrate, flood, summary):
    flood("ring.npy", (0, 1, 2))
    calibrate("ring.npy")
    Path("out/ring_000.plut").write_bytes(b"cut")
    Path("out/ring_001.plut").unlink()
    petlut.write_report("out")
    assert {name: row["status"] for name, row in summary().items()} == {
        "ring_000": "failed",
        "ring_002": "ok",
    }


def test_a_writer_waits_for_the_folder(calibrate, flood):
    flood("block.npy")
    calibrate("block.npy")
    writer = threading.Thread(target=petlut.write_report, args=["out"])
    with TableFolder(Path("out")).locked():
        writer.start()
        writer.join(0.5)
        assert writer.is_alive()
    writer.join()


def test_the_same_table_again_leaves_no_copy(calibrate, flood):
    flood("block.npy")
    calibrate("block.npy")
    calibrate("block.npy", "--fresh")
    assert not Path("out/earlier").exists()


@pytest.mark.parametrize(
    ("first", "doubted", "then", "replaced"),
    [
        ("6x6", True, ["7x7"], False),
        ("6x6", False, ["7x7", "--fresh"], True),
        ("7x7", False, ["5x5"], True),
        ("7x7", True, ["6x6"], True),
    ],
)
def test_another_grid_costs_no_persons_work_unless_it_fits(calibrate, flood, first, doubted, then, replaced):
    flood("block.npy")
    calibrate("block.npy", "--grid", first)
    if doubted:
        Review("out").save("block", accepted=False)
    calibrate("block.npy", "--grid", *then)
    assert str(table().lattice) == (then[0] if replaced else first)


def test_a_grid_that_a_person_accepted_is_not_outvoted(cli, flood, gapped):
    flood("in/a.npy"), gapped("in/dark.npy")
    cli("calibrate", "in/dark.npy", "--grid", "6x5", "-o", "out")
    found = replace(table("dark"), provenance=replace(table("dark").provenance, grid_found=True))
    petlut.save_table(found, "out/dark.plut")
    Review("out").save("dark", accepted=True)
    cli("calibrate", "in", "-o", "out")
    assert table("dark").grid == (6, 5)


def test_sisters_are_asked_once_and_never_over_like(calibrate, flood, gapped, monkeypatch):
    flood("in/a.npy", 0), flood("in/b.npy", 2), gapped("in/dark.npy")
    asked = []
    monkeypatch.setattr(batch, "agreed_start", lambda *tables: asked.append(tables))
    calibrate("in")
    calibrate("in")
    assert calibrate("in", "--like", "out", "-o", "next").status == 3 and len(asked) == 1
    assert "has a 6x6 grid" in calibrate("in", "--like", "out/a.plut", "--grid", "7x7").err


def test_like_is_taken_in_once_and_yields_to_a_blocks_own_marks(calibrate, flood):
    flood("block.npy")
    for folder in ("first", "out"):
        calibrate("block.npy", "-o", folder)
    Review("first").save("block", Corrections(dead={3, 4, 5}, alive={9}), accepted=True)
    pins = {5: tuple(table().centres[5].tolist())}
    Review("out").save("block", Corrections(pins, dead={9}, alive={4}), accepted=False)
    calibrate("block.npy", "--like", "first")
    assert table().corrections == Corrections(pins, {3, 9}, alive={4})
    assert not table().provenance.first_centres  # review starts from this fit now
    Review("out").save("block", Corrections(), accepted=True)
    calibrate("block.npy", "--like", "first", "--bits", 7)
    assert not table().corrections.dead


def test_a_rerun_keeps_a_numbering_that_like_gave(calibrate, gapped):
    block = gapped("block.npy")
    pins = {k: tuple(block.centres()[k].tolist()) for k in (7, 14, 28)}
    shifted = {k - 1: centre for k, centre in pins.items()}
    for name, start in (("right", pins), ("shifted", shifted)):
        known = petlut.calibrate(np.load("block.npy"), (6, 6), corrections=Corrections(start))
        petlut.save_table(replace(known, corrections=Corrections()), "known.plut")
        calibrate("block.npy", "--like", "known.plut", "-o", name)
        first = table(folder=name)
        calibrate("block.npy", "--bits", 7, "-o", name)
        assert np.allclose(table(folder=name).centres, first.centres, atol=3)


def test_a_boards_flood_keeps_the_readout_that_made_it(calibrate, flood):
    counts = flood("block.npy")
    calibrate("block.npy", "--pedestals", 9, "--corners", "BADC")
    write_flood(Path("block.npy"), counts, made := petlut.Readout(pedestals=(50,)))
    calibrate("block.npy")
    assert table().readout == made


def test_pins_of_a_file_steer_a_block_that_a_wrong_grid_must_not_replace(calibrate, flood):
    flood("block.npy")
    Path("pins.csv").write_text("crystal,x,y\n0,128,128\n")
    assert calibrate("block.npy", "--pins", "pins.csv").status == 3
    assert calibrate("block.npy", "--grid", "7x7").status == 2 and table().corrections.pins


def test_new_data_starts_from_a_settled_numbering_but_is_judged_afresh(calibrate, flood, monkeypatch):
    flood("block.npy")
    calibrate("block.npy")
    settled = Review("out").save("block", Corrections(alive={3}), accepted=False)
    starts = []
    monkeypatch.setattr(recipe, "calibrate", lambda *a, **k: starts.append(k) or petlut.calibrate(*a, **k))
    flood("block.npy", draw=1)
    assert calibrate("block.npy").status == 0
    assert np.array_equal(starts[0]["like"].centres, settled.centres)
    assert settled.provenance.first_centres and not table().provenance.first_centres


def test_only_a_grid_that_nobody_gave_can_be_outvoted(cli, calibrate, flood):
    flood("block.npy")
    calibrate("block.npy")
    cli("calibrate", "block.npy", "--bits", 7, "-o", "out")
    cli("calibrate", "block.npy", "--like", "out", "-o", "liked")
    cli("calibrate", "block.npy", "-o", "found")
    assert [table(folder=f).provenance.grid_found for f in ("out", "liked", "found")] == [False, False, True]


def test_a_fresh_vote_keeps_a_copy_of_an_unclear_blocks_table_and_forgets_its_marks(cli, flood, monkeypatch):
    flood("in/a.npy"), flood("in/b.npy", 2), np.save("in/empty.npy", np.zeros((64, 64)))
    again = ("calibrate", "in", "-o", "out")
    cli(*again)
    Review("out").save("b", Corrections(dead={3}), accepted=True)
    reviewed = Path("out/b.plut").read_bytes()

    def unclear(counts, grid, **options):
        if grid is None and np.array_equal(counts, np.load("in/b.npy")):
            raise UnclearGridError("Unclear.")
        return petlut.calibrate(counts, grid, **options)

    monkeypatch.setattr(recipe, "calibrate", unclear)
    said = cli(*again, "--fresh").err
    assert re.findall(r"(\w+): taken to be", said) == ["b"] and not table("b").corrections.dead
    assert reviewed in map(Path.read_bytes, Path("out/earlier").iterdir())


def test_taking_back_every_edit_brings_imported_cells_back(flood):
    counts = flood("block.npy")
    cells = petlut.calibrate(counts, (6, 6), method="nearest").table
    petlut.save_table(petlut.import_table(cells, (6, 6), flood=counts), "out/block.plut")
    review = Review("out")
    for crystal in (7, 8):
        pins = {crystal: table().centres[crystal]}
        assert not review.save("block", Corrections(pins), accepted=True).imported
    review.save("block", Corrections(), accepted=True)
    assert table().imported and np.array_equal(table().table, cells)


@pytest.mark.parametrize("name", ["summary.csv", "report.html"])
def test_a_summary_or_report_that_petlut_did_not_write_is_kept(calibrate, flood, name):
    own, copies = Path("out", name), f"out/earlier/{name.replace('.', '-*.')}"
    own.parent.mkdir()
    own.write_text("the lab's")
    for block in ("a.npy", "b.npy"):
        flood(block)
        assert calibrate(block).status == 0
    Review("out").save("a", Corrections(), accepted=True)
    own.write_text(edited := own.read_text() + "a note")
    petlut.write_report("out")
    assert {copy.read_text() for copy in Path().glob(copies)} == {"the lab's", edited}
