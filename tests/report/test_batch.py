"""`petlut calibrate`: names, failures, reruns and corrections."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest

import petlut
from petlut.calibration import recipe
from petlut.calibration.result import Corrections
from petlut.calibration.scanner import workers
from petlut.report.review import Review
from petlut.report.scanner import calibrate_scanner
from petlut_sim.detector import make_block
from petlut_sim.families import FAMILIES


def table(block):
    return petlut.load_table(f"out/{block}.plut")


def files(folder="out", pattern="*"):
    found = Path(folder).rglob(pattern)
    return {str(path.relative_to(folder)): path.read_bytes() for path in found if path.is_file()}


@pytest.fixture
def fits(monkeypatch):
    """Grows by one for each fit that a batch makes."""
    made = []
    monkeypatch.setattr(recipe, "calibrate", lambda *a, **k: made.append(a) or petlut.calibrate(*a, **k))
    return made


def test_files_folders_and_stacks_become_tables(calibrate, flood, summary):
    floods = {"one": flood("one.npy", 0), "b2": flood("in/b2.npy", 1), "b10": flood("in/b10.npy", 2)}
    floods["ring_000"], floods["ring_001"] = flood("ring.npy", (3, 4))
    Path("in/notes.md").write_text("not a flood")
    assert calibrate("one.npy", "in", "ring.npy", "in/b2.npy").status == 0
    assert list(summary()) == ["b2", "b10", "one", "ring_000", "ring_001"]
    for block, counts in floods.items():
        expected = petlut.calibrate(counts, (6, 6))
        assert np.array_equal(table(block).table, expected.table)
        assert summary()[block]["status"] == "ok"
        assert float(summary()[block]["estimated_error"]) == pytest.approx(expected.estimated_error, 1e-5)


def test_the_same_input_gives_the_same_bytes_anywhere(flood):
    flood("a/block.npy"), flood("b/block.npy")
    calibrate_scanner("a", (6, 6), "first")
    calibrate_scanner(["b/block.npy"], (6, 6), "deep/second")
    for name in ("block.plut", "summary.csv", "report.html"):
        assert files("first")[name] == files("deep/second")[name]


def test_events_give_photopeaks(calibrate, summary):
    block = make_block("bgo6", 0)
    np.save("events.npy", block.events(100_000).charges)
    assert calibrate("events.npy", "--window", 400, 600).status == 0
    assert table("events").energy.window_kev == (400, 600)
    assert float(summary()["events"]["photopeak"]) == pytest.approx(np.median(block.photopeaks), 0.02)
    trims = np.array(summary()["events"]["trims"].split(), float)
    assert trims * block.pmt_gains == pytest.approx(np.mean(block.pmt_gains), 0.03)
    assert "Energy resolution" in Path("out/report.html").read_text()
    assert "up to date" in calibrate("events.npy", "--window", 400, 600).err
    assert "up to date" in calibrate("events.npy").err
    calibrate("events.npy", "--fresh")
    assert table("events").energy.window_kev == (425, 650)


def test_a_block_column_gives_a_table_for_each_block(calibrate, summary):
    events = [make_block("bgo6", seed).events(30_000).charges for seed in range(2)]
    rows = np.concatenate([np.column_stack([np.full(len(e), 7 + k), e]) for k, e in enumerate(events)])
    np.savetxt("ring.csv", rows, "%d", ",", header="block,A,B,C,D", comments="")
    calibrate("ring.csv", "--only-block", 8)
    assert "up to date: 1 of 2" in calibrate("ring.csv").err
    for block, charges in zip(summary(), events, strict=True):
        assert np.array_equal(table(block).flood, petlut.flood_from_events(charges))
    assert list(summary()) == ["ring_7", "ring_8"]


def test_two_layers_are_pinned_by_layer(calibrate, summary):
    block = make_block(FAMILIES["layers8"].with_grid("4x4+3x3"))
    np.save("block.npy", block.flood(100_000))
    Path("pins.csv").write_text("layer,row,col,x,y\n1,1,1,{},{}\n".format(*block.centres()[20]))
    assert calibrate("block.npy", "--grid", "4x4+3x3", "--pins", "pins.csv").status == 0
    assert list(table("block").corrections.pins) == [20] and summary()["block"]["grid"] == "4x4+3x3"


def test_a_bad_file_fails_alone_until_it_is_mended_or_removed(calibrate, flood, summary):
    flood("in/good.npy")
    np.save("in/empty.npy", np.zeros((256, 256)))
    Path("in/cut.npy").write_bytes(Path("in/good.npy").read_bytes()[:999])
    done = calibrate("in", "absent.npy")
    statuses = {block: row["status"] for block, row in summary().items()}
    assert statuses == {"absent": "failed", "cut": "failed", "empty": "failed", "good": "ok"}
    assert done.status == 3
    assert "every bin is 0" in summary()["empty"]["reason"] and "every bin is 0" in done.err
    assert list(files(pattern="*.plut")) == ["good.plut"]
    Path("in/empty.npy").unlink()
    flood("in/cut.npy", (1, 2))
    assert calibrate("in").status == 0
    assert list(summary()) == ["cut_000", "cut_001", "good"]


UNUSABLE = {
    "empty": np.zeros((256, 256)),
    "negative": -np.ones((256, 256)),
    "NaN": np.full((256, 256), np.nan),
    "lattice": np.random.default_rng(0).poisson(5, (256, 256)),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_unusable_input_alone_changes_nothing(calibrate, flood, cause):
    np.save("block.npy", UNUSABLE[cause])
    assert calibrate("block.npy").status == 2
    assert not Path("out").exists()
    flood("block.npy")
    calibrate("block.npy")
    before = files()
    np.save("block.npy", UNUSABLE[cause])
    done = calibrate("block.npy")
    assert done.status == 2 and cause in done.err
    assert files() == before


def test_a_failure_in_a_batch_keeps_the_earlier_table(calibrate, flood, summary):
    flood("in/a.npy"), flood("in/b.npy", 1)
    calibrate("in")
    before = files(pattern="*.plut")
    Path("in/a.npy").write_bytes(b"cut")
    assert calibrate("in").status == 3
    assert summary()["a"]["status"] == "failed" and "kept" in summary()["a"]["reason"]
    assert files(pattern="*.plut") == before


def test_a_wrong_grid_does_not_replace_a_good_table(calibrate, flood):
    flood("block.npy")
    calibrate("block.npy")
    before = files()
    done = calibrate("block.npy", "--grid", "5x5")
    assert done.status == 2 and "--grid 6x6" in done.err
    assert files() == before
    assert calibrate("block.npy", "--grid", "5x5", "--fresh").status == 3
    assert list(files("out/earlier").values()) == [before["block.plut"]]
    assert calibrate("block.npy").status == 0


def test_equal_stems_never_share_a_table(calibrate, flood, summary):
    names = ["a/block.npy", "b/block.npy", "c/BLOCK.npy", "a-block.npy"]
    floods = [flood(name, seed) for seed, name in enumerate(names)]
    assert calibrate(*names).status == 0
    assert len({block.casefold() for block in summary()}) == 4
    assert sorted(table(block).flood.tobytes() for block in summary()) == sorted(
        counts.astype(np.float32).tobytes() for counts in floods
    )
    before = files(pattern="*.plut")
    for name in names:
        calibrate(name)
    assert files(pattern="*.plut") == before


def test_names_that_the_locale_cannot_spell(calibrate, flood):
    with h5py.File("ring.h5", "w") as file:
        file["größe"] = file["plain"] = flood("blöck.npy")

    def run_in_ascii(folder):
        command = [sys.executable, "-m", "petlut", "calibrate", "ring.h5", "--grid", "6x6", "-o", folder]
        ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
        return subprocess.run(command, env=ascii_only, capture_output=True, text=True, check=False)

    assert run_in_ascii("ascii").returncode == 0 and Path("ascii/ring_gr__e.plut").exists()
    calibrate("blöck.npy")
    refused = run_in_ascii("out")
    assert refused.returncode == 2 and "PYTHONUTF8" in refused.stderr


def test_a_lack_of_memory_is_a_message(calibrate, flood, monkeypatch):
    flood("block.npy")
    monkeypatch.setattr(recipe, "calibrate", lambda *_, **__: np.empty(1 << 60, np.uint8))
    done = calibrate("block.npy")
    assert done.status == 2 and "more memory" in done.err


def test_a_later_run_does_not_take_an_earlier_name(calibrate, flood, summary):
    first, second = flood("a/block.npy", 0), flood("b/Block.npy", 1)
    calibrate("a")
    assert "b-Block" in calibrate("b").err
    assert np.array_equal(table("block").flood, first) and np.array_equal(table("b-Block").flood, second)
    assert list(summary()) == ["b-Block", "block"]


def test_names_survive_a_move_and_a_lost_ledger(calibrate, flood, summary, fits):
    flood("a/block.npy")
    calibrate("a")
    Path("a").rename("moved")
    calibrate("moved")
    shutil.rmtree("out/.petlut")
    calibrate("moved")
    assert list(summary()) == ["block"] and len(fits) == 1


def test_only_what_changed_is_fitted_again(calibrate, flood, fits):
    for seed in range(3):
        flood(f"in/{seed}.npy", seed)
    calibrate("in"), calibrate("in")
    assert len(fits) == 3
    changed = flood("in/1.npy", 1, draw=1)
    Path("out/2.plut").write_bytes(b"damaged")
    assert calibrate("in").status == 0
    assert len(fits) == 5 and np.array_equal(table(1).flood, changed)
    for count, option in enumerate([("--bits", 7), ("--pedestals", 9), ("--like", "out/1.plut")], 6):
        calibrate("in/0.npy", *option)
        assert len(fits) == count
    assert table(0).table.shape == (256, 256)


def test_the_output_folder_may_be_the_input_folder(cli, flood, summary):
    flood("in/a.npy")
    for _ in range(2):
        assert cli("calibrate", "in", "--grid", "6x6", "-o", "in").status == 0
    assert list(summary("in/summary.csv")) == ["a"]


def test_a_pool_gives_the_same_folder(flood, monkeypatch):
    flood("ring.npy", range(5))
    Path("bad.npy").write_bytes(b"cut")
    calibrate_scanner(["ring.npy", "bad.npy"], (6, 6), "serial", jobs=1)
    monkeypatch.setattr(workers, "_WORTH_A_POOL_SECONDS", 0)
    calibrate_scanner(["ring.npy", "bad.npy"], (6, 6), "out", jobs=2)
    assert files(pattern="*.plut") == files("serial", "*.plut")
    assert files()["summary.csv"] == files("serial")["summary.csv"]


def test_a_killed_run_leaves_no_worker_and_resumes(calibrate, flood, summary, fits):
    flood("ring.npy", [seed % 5 for seed in range(40)])
    script = (
        "import petlut.calibration.scanner.workers as w, petlut.report.scanner as s;"
        "w._WORTH_A_POOL_SECONDS = 0; s.calibrate_scanner('ring.npy', (6, 6), 'out', jobs=2)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as run:
        while run.poll() is None and len(list(Path("out").glob("ring*.plut"))) < 5:
            time.sleep(0.01)
        assert psutil.Process(run.pid).children()
        run.kill()
        run.communicate(timeout=60)  # the workers hold the pipe open for as long as they live
    finished = len(list(Path("out").glob("ring*.plut")))
    Path("out/.0123abcd-ring_039.plut").write_bytes(b"half")
    assert calibrate("ring.npy", "--jobs", 1).status == 0
    assert len(fits) == 40 - finished > 0
    assert len(summary()) == len(files(pattern="*.plut")) == 40


def test_corrections_outlast_every_rerun(calibrate, flood, summary):
    flood("block.npy")
    calibrate("block.npy")
    pins = {14: tuple(table("block").centres[14].round().tolist())}
    Review("out").save("block", Corrections(pins, frozenset({3})), accepted=True)
    reviewed = files()["block.plut"]
    calibrate("block.npy")
    assert files()["block.plut"] == reviewed
    calibrate("block.npy", "--bits", 7, "--method", "gmm")
    assert table("block").corrections == Corrections(pins, frozenset({3}), accepted=True)
    assert table("block").table.shape == (128, 128) and summary()["block"]["decision"] == "accepted"
    # A new flood keeps the corrections, in its own bins, but nobody has accepted it.
    np.save("block.npy", flood("block.npy", draw=1).reshape(128, 2, 128, 2).sum(axis=(1, 3)))
    calibrate("block.npy")
    assert table("block").corrections == Corrections({14: (pins[14][0] / 2, pins[14][1] / 2)}, frozenset({3}))
    calibrate("block.npy", "--fresh")
    assert table("block").corrections == Corrections()
    assert reviewed in files("out/earlier").values()


def test_a_pin_drifts_with_its_neighbours(calibrate, flood):
    flood("block.npy")
    calibrate("block.npy")
    Review("out").save("block", Corrections({21: tuple(table("block").centres[21].tolist())}), accepted=True)
    before, drifted = table("block"), petlut.calibrate(flood("block.npy", gain=1.15), (6, 6))
    calibrate("block.npy")
    assert np.hypot(*(before.centres[21] - drifted.centres[21])) > 5
    assert table("block").corrections.pins[21] == pytest.approx(drifted.centres[21], abs=1)


def test_a_pins_file_does_not_undo_a_review(calibrate, flood):
    centres = petlut.calibrate(flood("block.npy"), (6, 6)).centres.round().tolist()

    def pin(*crystals):
        lines = ["crystal,x,y", *("{},{},{}".format(k, *centres[k]) for k in crystals)]
        Path("pins.csv").write_text("\n".join(lines))

    pin(7, 8)
    calibrate("block.npy", "--pins", "pins.csv")
    moved = {7: tuple(centres[7]), 8: (centres[8][0] + 1, centres[8][1])}
    Review("out").save("block", Corrections(moved), accepted=True)
    calibrate("block.npy", "--pins", "pins.csv", "--bits", 7)
    assert table("block").corrections.pins == moved
    pin(20)
    calibrate("block.npy", "--pins", "pins.csv")
    assert table("block").corrections.pins == {8: moved[8], 20: tuple(centres[20])}


def test_a_block_left_in_doubt_stays_so(calibrate, flood):
    flood("block.npy")
    calibrate("block.npy")
    Review("out").save("block", accepted=False)
    assert calibrate("block.npy", "--bits", 7).status == 3


def test_pins_number_a_block_and_a_new_file_replaces_them(calibrate, gapped):
    block = gapped("block.npy")
    centres = block.centres().round(1).tolist()
    Path("pins.csv").write_text("Row,Col,X,Y\n2,2,{},{}\n".format(*centres[14]))
    calibrate("block.npy", "--pins", "pins.csv")
    x, y = block.centres()[block.live].astype(int).T
    assert np.array_equal(table("block").table[y, x], np.flatnonzero(block.live))
    assert "up to date" in calibrate("block.npy").err
    Path("pins.csv").write_text("block,crystal,x,y\nblock,21,{},{}\n".format(*centres[21]))
    calibrate("block.npy", "--pins", "pins.csv")
    assert table("block").corrections.pins == {21: tuple(centres[21])}


def test_pins_need_no_grid_where_the_tables_have_one(cli, calibrate, flood):
    flood("block.npy")
    Path("pins.csv").write_text("row,col,x,y\n2,2,110,110\n")
    again = ("calibrate", "block.npy", "--pins", "pins.csv", "-o", "out")
    assert "--grid" in cli(*again).err
    calibrate("block.npy")
    assert cli(*again, "--fresh").status == 2
    cli(*again)
    assert table("block").corrections.pins == {14: (110, 110)}
    flood("new.npy")
    assert "--grid" in cli("calibrate", "new.npy", *again[1:]).err
    calibrate("new.npy", "--grid", "5x5")
    assert "--grid" in cli("calibrate", "new.npy", *again[1:]).err


def test_like_takes_a_folder_of_tables(cli, calibrate, flood):
    flood("old/a.npy", 0), flood("new/a.npy", 0, gain=1.1), flood("new/b.npy", 1)
    cli("calibrate", "old", "--grid", "6x6", "-o", "tables")
    done = calibrate("new", "--like", "tables")
    assert done.status == 0 and "no table in tables" in done.err
    assert table("a").provenance.like and not table("b").provenance.like


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--pins", "pins.csv"], "needs a 'block' column"),
        (["--pins", "named.csv"], "'typo'"),
        (["--like", "absent.plut"], "absent.plut"),
        (["--like", "in"], "no table named"),
        (["--grid", "1x1"], "from 1x2"),
        (["--jobs", "0"], "at least 1"),
        (["--downsample", "0"], "1 or more"),
        (["--window", "650", "425"], "window"),
        (["-o", "pins.csv"], "is a file"),
    ],
)
def test_bad_usage_is_refused_before_any_work(calibrate, flood, arguments, words):
    flood("in/a.npy"), flood("in/b.npy")
    Path("pins.csv").write_text("crystal,x,y\n0,30,30\n")
    Path("named.csv").write_text("block,crystal,x,y\ntypo,0,30,30\n")
    done = calibrate("in", *arguments)
    assert done.status == 2 and words in done.err
    assert not Path("out").exists()
