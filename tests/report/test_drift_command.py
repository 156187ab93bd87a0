"""`petlut drift`: matching floods to tables, dates, and what it writes."""

from pathlib import Path

import numpy as np
import pytest

from petlut.calibration.tracking import track_drift
from petlut_sim.detector import make_block
from petlut_sim.exposures import Exposure, record


def test_one_table_against_one_flood(cli, calibrate, flood):
    flood("block.npy"), flood("same.npy", draw=1), flood("moved.npy", gain=1.1, draw=1)
    calibrate("block.npy")
    same, moved = (cli("drift", "out/block.plut", name) for name in ("same.npy", "moved.npy"))
    assert same.status == 0 and same.out.startswith("block: keep")
    assert moved.status == 3 and moved.out.startswith("block: recalibrate") and "corner A" in moved.out
    assert cli("drift", "out/block.plut", "moved.npy", "--max-shift", 9, "--max-rise", 5).status == 0


def test_a_scanner_over_three_dates(cli, calibrate, flood, summary, page, here):
    gains = {"steady": (1, 1, 1), "creeping": (1.01, 1.02, 1.03), "<b id=x>gone": (1, 1.05, 1.1)}
    for seed, (block, series) in enumerate(gains.items()):
        flood(f"first/{block}.npy", seed)
        for draw, (date, gain) in enumerate(zip(("jan", "feb", "mar"), series, strict=True), 1):
            flood(f"{date}/{block}.npy", seed, gain=gain, draw=draw)
    flood("mar/stranger.npy")
    calibrate("first")
    assert cli("drift", "out", "jan", "feb", "mar", "-o", "drift.csv", "-o", "drift.html").status == 3
    rows = summary("drift.csv")
    verdicts = {"stranger": "failed", "<b id=x>gone": "recalibrate", "creeping": "keep", "steady": "keep"}
    assert [(block, row["verdict"]) for block, row in rows.items()] == list(verdicts.items())
    assert len(Path("drift.csv").read_text().splitlines()) == 11 and rows["steady"]["date"] == "mar"
    assert abs(float(rows["steady"]["trend"])) < 0.1 and not rows["steady"]["dates_left"]
    assert float(rows["creeping"]["trend"]) == pytest.approx(0.37, abs=0.12)
    assert 0.5 < float(rows["creeping"]["dates_left"]) < 3
    page.goto((here / "drift.html").as_uri())
    assert page.locator("#ranking .name").all_inner_texts() == list(verdicts)
    assert (page.locator(".trend").count(), page.locator(".field").count(), page.locator("#x").count()) == (
        3,
        3,
        0,
    )
    (history,) = track_drift("out/creeping.plut", ["jan", "feb", "mar"])
    assert [check.date for check in history.checks] == [
        f"{date}/creeping.npy" for date in ("jan", "feb", "mar")
    ]


def test_stacks_match_by_position(calibrate, flood):
    flood("first.npy", (0, 1)), flood("later.npy", (0, 2), draw=1)
    calibrate("first.npy")
    verdicts = {history.block: history.latest.verdict for history in track_drift("out", "later.npy")}
    assert verdicts == {"first_000": "keep", "first_001": "recalibrate"}
    (history,) = track_drift("out/first_000.plut", "later.npy")
    assert [check.verdict for check in history.checks] == ["keep"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["out", "other.npy"], "No input is named as a table"),
        (["out/block.plut", "cut.npy"], "cut.npy"),
        (["block.npy", "block.npy"], "block.npy"),
        (["out", "block.npy", "-o", "drift.pdf"], ".html"),
        (["out", "block.csv", "-o", "block.csv"], "is an input"),
        (["out", ".", "-o", "drift.csv"], "folder of inputs"),
        (["out", "block.npy", "--max-rise", "-1"], "above 0"),
    ],
)
def test_bad_input_is_refused(cli, calibrate, flood, arguments, words):
    flood("block.npy"), flood("other.npy")
    Path("cut.npy").write_bytes(b"cut")
    calibrate("block.npy")
    done = cli("drift", *arguments)
    assert done.status == 2 and words in done.err


def test_new_events_may_come_from_another_digitiser(cli, calibrate, flood):
    flood("block.npy")
    calibrate("block.npy")
    np.save("wide.npy", make_block("bgo6", 0).events(50_000, 1).charges * 4 + 300)
    assert cli("drift", "out/block.plut", "wide.npy", "--adc-bits", 14).status == 3
    assert cli("drift", "out/block.plut", "wide.npy", "--adc-bits", 14, "--pedestals", 300).status == 0


def test_the_page_shades_a_fall_in_photopeak_as_it_does_a_rise(cli, calibrate, page, here):
    events = make_block("bgo6", 0).events(100_000).charges
    np.save("block.npy", events), np.save("later.npy", np.rint(events * [0.8, 1, 1, 1]))
    calibrate("block.npy")
    cli("drift", "out/block.plut", "later.npy", "-o", "drift.html")
    page.goto((here / "drift.html").as_uri())
    cells = page.locator("figure", has_text="Photopeak change").locator("b")
    dark = ["color" in cells.nth(crystal).get_attribute("style") for crystal in (0, 35)]
    assert float(cells.nth(35).inner_text()) < -10 and dark == [False, True]


def test_a_block_without_new_data_is_not_kept(cli, calibrate, flood):
    for date in ("first", "jan", "feb"):
        flood(f"{date}/a.npy", 0)
    flood("first/b.npy", 1), flood("jan/b.npy", 1), flood("elsewhere/b.npy", 1)
    calibrate("first")
    for dates in (["feb"], ["jan", "feb"]):
        done = cli("drift", "out", *dates)
        assert done.status == 3 and "b: failed. Not checked" in done.out and "a: keep" in done.out
    assert cli("drift", "out", "feb", "elsewhere").status == 0
    (history,) = track_drift("out/b.plut", ["jan", "feb"])
    assert [check.verdict for check in history.checks] == ["keep", "failed"]


def test_a_failed_date_does_not_hide_a_call_to_recalibrate(cli, calibrate, flood, summary, page, here):
    flood("block.npy"), flood("jan.npy", gain=1.1, draw=1), flood("mar.npy", draw=2)
    Path("feb.npy").write_bytes(b"cut")
    calibrate("block.npy")
    done = cli("drift", "out/block.plut", "jan.npy", "feb.npy", "-o", "drift.csv", "-o", "drift.html")
    assert done.status == 3 and done.out.startswith("block: recalibrate. As of jan.npy")
    assert "corner A" in summary("drift.csv")["block"]["reason"]
    page.goto((here / "drift.html").as_uri())
    assert page.locator("#ranking .badge").all_inner_texts() == ["recalibrate"]
    assert cli("drift", "out/block.plut", "jan.npy", "feb.npy", "mar.npy").status == 0


def test_events_that_cannot_check_the_gains_fail(cli, calibrate, here):
    block = make_block("bgo6", 0)
    np.save("block.npy", record(block, Exposure(), 40_000).charges)
    np.save("later.npy", record(block, Exposure(photofraction=1e-9, level=0.3), 40_000).charges)
    calibrate("block.npy")
    done = cli("drift", "out/block.plut", "later.npy")
    assert done.status == 3 and done.out.startswith("block: failed. The gains could not be checked")
