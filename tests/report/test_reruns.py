"""What a rerun, `--like` and a review keep, and what they must not pass on."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import petlut
from petlut import Corrections, Review
from petlut.calibration.quality.changes import Changes
from petlut.calibration.scanner import batch
from petlut.calibration.scanner.rerun import RULES
from petlut.calibration.scanner.summary import BlockRow, worst_first
from petlut.formats.floods.acquired import EventWriter
from petlut.report import scanner
from petlut_sim.detector import make_block

PEDESTALS = (60, 45, 80, 52)
STATED = ("--pedestals", "60,45,80,52", "--corners", "BADC", "--window", 400, 600, "--source", "Ge-68")


def table(block="block", folder="out"):
    return petlut.load_table(f"{folder}/{block}.plut")


def files(folder="out"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def record(path, seed):
    Path(path).parent.mkdir(exist_ok=True)
    np.save(path, make_block("bgo6", 0).events(60_000, seed).charges + np.uint16(PEDESTALS))


def settings(result):
    return (
        result.readout.pedestals,
        result.readout.corners,
        result.energy.window_kev,
        result.provenance.emitter,
    )


def test_a_rerun_and_like_keep_what_was_stated_and_marked(calibrate):
    expected = PEDESTALS, "BADC", (400, 600), "ge68"
    record("block.npy", 0)
    calibrate("block.npy", *STATED)
    Review("out").save("block", Corrections(dead=frozenset({3})), accepted=True)
    record("block.npy", 1)
    calibrate("block.npy")
    assert settings(table()) == expected and table().corrections == Corrections(dead=frozenset({3}))
    assert "up to date" in calibrate("block.npy").err

    record("later/new.npy", 2)
    calibrate("later/new.npy", "--like", "out/block.plut", "--window", 350, 700, "-o", "next")
    assert settings(table("new", "next")) == (PEDESTALS, "BADC", (350, 700), "ge68")
    assert table("new", "next").corrections.dead == {3}


def test_a_recordings_own_readout_stands_between_the_options_and_the_tables(calibrate, here):
    def acquire(pedestal):
        with EventWriter(Path("block.npy"), petlut.Readout(pedestals=(pedestal,))) as writer:
            writer.append(make_block("bgo6", 0).events(40_000).charges + np.uint16(pedestal))

    acquire(50)
    calibrate("block.npy", "--pedestals", 49, "--corners", "BADC")
    assert "up to date" in calibrate("block.npy").err and table().readout.pedestals == (49,) * 4
    Path("block.npy").unlink()
    acquire(70)
    calibrate("block.npy")
    assert table().readout == petlut.Readout(pedestals=(70,), corners="BADC")


def test_a_sister_gets_the_readout_but_no_dead_marks(calibrate, flood):
    flood("in/a.npy", 0), flood("in/b.npy", 1)
    calibrate("in/a.npy", "--pedestals", 9, "-o", "first")
    Review("first").save("a", Corrections(dead=frozenset({3})), accepted=True)
    calibrate("in", "--like", "first/a.plut")
    assert table("a").readout.pedestals == table("b").readout.pedestals == (9,) * 4
    assert table("a").corrections.dead == {3} and not table("b").corrections.dead


def test_a_rerun_reads_a_file_as_it_was_read_before(calibrate, here):
    np.savetxt(
        "block.csv", make_block("bgo6", 0).events(40_000).charges, "%d", ",", header="p,q,r,s", comments=""
    )
    calibrate("block.csv", "--columns", "s,r,q,p")
    before = table().flood
    assert "up to date" in calibrate("block.csv").err
    calibrate("block.csv", "--bits", 7)
    assert np.array_equal(table().flood, before)


def test_other_options_move_no_pin_and_void_the_acceptance_of_another_fit(calibrate, flood):
    flood("block.npy")
    calibrate("block.npy")
    pins = {k: tuple(table().centres[k].tolist()) for k in (0, 14, 35)}
    Review("out").save("block", Corrections(pins), accepted=True)
    calibrate("block.npy", "--downsample", 8)
    assert table().flood.sum() < 10_000
    assert table().corrections == Corrections(pins) and table().provenance.decision is None


def test_acceptance_does_not_pass_to_other_pins(calibrate, flood):
    flood("block.npy")
    calibrate("block.npy")
    Review("out").save("block", accepted=True)
    Path("pins.csv").write_text("crystal,x,y\n14,{},{}\n".format(*table().centres[15]))
    calibrate("block.npy", "--pins", "pins.csv")
    assert table().provenance.decision is None


def test_a_table_that_changed_after_it_was_shown_is_not_accepted_unseen(calibrate, flood):
    flood("block.npy")
    calibrate("block.npy")
    review = Review("out")
    flood("block.npy", 1)
    calibrate("block.npy")
    with pytest.raises(petlut.InputError, match="changed on disk"):
        review.save("block", accepted=True)
    assert table().provenance.decision is None
    pins = {np.int64(14): review.fit("block").centres[14]}  # as NumPy gives them
    review.save("block", Corrections(pins, frozenset(np.array([3]))), accepted=False)
    assert review.save("block", accepted=True).corrections.dead == table().corrections.dead == {3}


def test_like_may_be_the_output_folder(calibrate, flood):
    for draw in range(2):
        flood("block.npy", draw=draw)
        calibrate("block.npy", *("--like", "out") * draw)
    assert "up to date" in calibrate("block.npy", "--like", "out").err


def test_an_import_shows_in_the_summary_and_a_run_says_what_it_takes_away(cli, calibrate, flood, summary):
    record("block.npy", 0)
    calibrate("block.npy")
    flood("block.npy")
    assert "block no longer has its gains" in calibrate("block.npy").err
    np.save("lab.npy", table().table)
    assert cli("import", "lab.npy", "--grid", "6x6", "-o", "out/block.plut").status == 0
    assert "Imported" in summary()["block"]["reason"] and "Imported" in Path("out/report.html").read_text()
    assert "no longer has the cells that were imported" in calibrate("block.npy").err


def test_every_replaced_table_is_kept(calibrate, flood):
    versions = []
    for draw in range(2):
        flood("block.npy", draw=draw)
        calibrate("block.npy")
        versions.append(Path("out/block.plut").read_bytes())
    Review("out").save("block", accepted=False)
    assert sorted(files("out/earlier").values()) == sorted(versions)


def test_two_runs_at_once_on_one_name_leave_two_tables(calibrate, flood, monkeypatch):
    floods, fit = [flood("a/block.npy", 0), flood("b/block.npy", 1)], batch.brought_up_to_date

    def overtaken(*arguments):
        monkeypatch.setattr(batch, "brought_up_to_date", fit)
        petlut.calibrate_scanner("b/block.npy", (6, 6), "out")
        return fit(*arguments)

    monkeypatch.setattr(batch, "brought_up_to_date", overtaken)
    assert calibrate("a/block.npy").status == 0
    assert np.array_equal(table("a-block").flood, floods[0]) and np.array_equal(table().flood, floods[1])


def test_a_review_saved_during_a_run_is_not_overwritten(calibrate, flood, monkeypatch):
    flood("block.npy")
    calibrate("block.npy")
    fit = batch.brought_up_to_date

    def overtaken(*arguments):
        monkeypatch.setattr(batch, "brought_up_to_date", fit)
        Review("out").save("block", Corrections(dead=frozenset({3})), accepted=False)
        return fit(*arguments)

    monkeypatch.setattr(batch, "brought_up_to_date", overtaken)
    calibrate("block.npy", "--bits", 7)
    assert table().corrections.dead == {3} and table().bits == 7


def test_a_save_that_fails_halfway_changes_nothing(calibrate, flood, summary, monkeypatch):
    flood("block.npy")
    calibrate("block.npy")
    review = Review("out")
    before = files()

    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="space"):
        patch.setattr(scanner, "write_overview", full)
        review.save("block", accepted=False)
    assert files() == before
    review.save("block", accepted=False)
    assert table().status == summary()["block"]["status"] == "review"


def test_a_fit_follows_from_the_present_corrections_alone(calibrate, flood):
    flood("block.npy")
    calibrate("block.npy")
    first, review = table(), Review("out")
    small = Corrections({20: tuple(first.centres[20].tolist())})
    direct = review.fit("block", small)
    wrong = review.save("block", Corrections({8: tuple(first.centres[14].tolist())}), accepted=False)
    changes = Changes.between(first, wrong)
    assert changes.renumbered[8] and re.match(r"\d+ of 36 renumbered", str(changes))
    assert np.array_equal(review.fit("block", small).centres, direct.centres)
    undone = review.fit("block", Corrections())
    assert np.array_equal(undone.table, first.table)
    assert str(Changes.between(first, undone)) == "The table is as it was."


def test_taking_back_an_edit_keeps_a_numbering_that_like_gave(calibrate, gapped):
    block = gapped("block.npy")
    whole = replace(block, efficiency=np.ones(36))
    petlut.save_table(petlut.calibrate(whole.flood(100_000), (6, 6)), "whole.plut")
    calibrate("block.npy", "--like", "whole.plut")
    first, review = table(), Review("out")
    review.save("block", Corrections({8: tuple(first.centres[14].tolist())}), accepted=False)
    assert not Changes.between(first, review.fit("block", Corrections())).any_crystal


def test_worst_first_counts_faulty_crystals():
    rows = [
        BlockRow("blurred", "ok", "", 0.2),
        BlockRow("gainless", "ok", "", 0.1, without_photopeak=3),
        BlockRow("dead", "ok", "", 0.1, dead=1),
        BlockRow("doubted", "review", "", 0.01),
    ]
    assert [row.block for row in worst_first(rows)] == ["doubted", "gainless", "dead", "blurred"]


def test_the_manual_prints_the_rules():
    manual = (Path(__file__).parents[2] / "docs/scanner.md").read_text()
    for brings, rule in RULES.items():
        fitted = "Yes" if rule.fits else "No"
        assert f"| {brings} | {fitted} | {rule.pins} | {rule.marks} | {rule.decision} |" in manual
