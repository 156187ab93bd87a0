"""What the pages show of one block: spectra, layers, imported tables, drift and the demo's loop."""

import base64
import re
import zlib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import floats, integers
from playwright.sync_api import expect

import petlut
from petlut.board.clustering import Agreement
from petlut.board.validation import Disagreement, Validation
from petlut.calibration.model.energy import Energy, Spectra
from petlut.calibration.model.imported import Imported
from petlut.calibration.tracking import track_drift
from petlut.report.drift import save_drift
from petlut.report.loop import write_loop
from petlut.report.maps import crystal_map
from petlut.report.packing import pack
from petlut.report.spectra import window_ends
from petlut_sim.detector import make_block
from petlut_sim.families import FAMILIES


@given(arrays(np.float32, integers(1, 40), elements=floats(-1e6, 1e6, width=32)))
def test_packed_values_come_back_within_half_a_level(values):
    packed = pack(values)
    codes = np.frombuffer(zlib.decompress(base64.b64decode(packed["data"])), np.uint8)
    step = (packed["high"] - packed["low"]) / 255
    roots = np.sign(values) * np.sqrt(np.abs(values.astype(float)))
    assert np.abs(packed["low"] + step * codes - roots).max() <= step / 2 + 1e-3


def test_a_bent_window_lies_where_a_sipm_would_read_it():
    kev, cells = np.array([425, 511, 650]), 800
    low, peak, high = 3 * cells * -np.expm1(-kev / cells)
    energy = Energy(
        np.array([peak]), np.zeros(1), np.ones(1, bool), saturation=np.array([1 - peak / 3 / 511])
    )
    assert window_ends(energy)[0] == pytest.approx([low, high], rel=1e-4)


@pytest.fixture
def table(flood):
    return petlut.calibrate(flood("a.npy"), (6, 6))


@pytest.fixture
def show(page, here):
    def open_report(table):
        petlut.save_table(table, "out/a.plut")
        petlut.write_report("out")
        page.goto((here / "out/report.html").as_uri())
        page.wait_for_selector(".block[aria-busy='false']")

    return open_report


def test_a_click_shows_the_spectrum_so_that_a_wrong_photopeak_is_seen(table, show, page):
    middles = 100 * np.exp(0.02 * (np.arange(160) + 0.5))
    peaks = 600 + 20.0 * np.arange(36)
    counts = (middles * np.exp(-0.5 * ((middles / peaks[:, None] - 1) / 0.06) ** 2)).astype(np.float32)
    counts[:, 0] = 0.3 * counts.max(axis=1)  # stray events in the narrowest bin
    claimed = peaks * np.where(np.arange(36) == 9, 1.5, 1)
    energy = Energy(claimed, np.full(36, 0.14), np.arange(36) != 9)
    show(replace(table, energy=energy, spectra=Spectra(counts, 0.9 * counts, 100, 0.02)))
    page.locator("[data-crystal='20'] circle").click(force=True)
    for crystal, ratio in ((20, 1), (9, 1.5)):
        expect(page.locator(".crystal h3")).to_contain_text(f"Crystal {crystal}:")
        area, line = (
            np.array([pair.split(",") for pair in page.locator(kind).get_attribute("points").split()], float)
            for kind in (".chart .area", ".chart .line")
        )
        rule, band = float(page.locator(".chart .rule").get_attribute("x1")), page.locator(".chart .band")
        left, width = float(band.get_attribute("x")), float(band.get_attribute("width"))
        assert rule / area[area[:, 1].argmin(), 0] == pytest.approx(ratio, rel=0.02)
        assert (150 - line[:, 1].min()) / (150 - area[:, 1].min()) == pytest.approx(0.9, abs=0.02)
        assert [left / rule, (left + width) / rule] == pytest.approx([425 / 511, 650 / 511], rel=0.01)
        page.locator(".cells b").nth(9).click()
    expect(page.locator(".crystal")).to_contain_text("was not measured")


def test_two_layers_have_a_map_each(show, page):
    block = make_block(FAMILIES["layers8"].with_grid("4x4+3x3"))
    show(petlut.calibrate(block.flood(100_000), "4x4+3x3"))
    layers = page.locator(".maps figure").first.locator(".cells")
    assert [layer.locator("b").count() for layer in layers.all()] == [16, 9]
    layers.last.locator("b").nth(5).click()
    expect(page.locator(".crystal h3")).to_contain_text("Crystal 21: layer 1, row 1, column 2")
    expect(page.locator(".flood g.selected")).to_have_text("21")


def test_a_table_without_a_flood_claims_no_error(table, show, page):
    crystals = replace(table.crystals, counts=np.zeros(36), peak_to_valley=np.full(36, np.nan))
    show(replace(table, flood=0 * table.flood, crystals=crystals, estimated_error=0.0, imported=Imported()))
    expect(page.locator(".facts")).to_contain_text("its error is unknown")
    assert "0.00%" not in page.locator("main").inner_text()


def test_a_rise_and_a_fall_have_different_colours():
    fall, none, rise = (
        bytes.fromhex(cell.colour[1:]) for cell in crystal_map("", [-9.7, 0, 9.6], "+.1f").cells
    )
    assert fall[2] > fall[0] + 80 and rise[0] > rise[2] + 80 and min(none) > 240


def test_the_drift_page_says_how_many_blocks_it_does_not_draw(calibrate, flood, page, here, cut_off):
    flood("a.npy"), flood("later.npy", gain=1.1, draw=1)
    calibrate("a.npy")
    (history,) = track_drift("out/a.plut", "later.npy")
    save_drift([history] * 20, "drift.html")
    page.set_viewport_size({"width": 700, "height": 600})
    page.goto((here / "drift.html").as_uri())
    expect(page.locator("#undrawn")).to_contain_text("the other 8")
    assert page.locator(".card").count() == 12 and not cut_off(page)


def test_the_drift_list_shows_the_gain_that_moved_most(calibrate, flood, page, here):
    flood("a.npy")
    calibrate("a.npy")
    (history,) = track_drift("out/a.plut", "a.npy")
    drift = replace(history.latest.drift, photopeak_changes=np.r_[-0.106, np.full(35, -1e-4)])
    save_drift([replace(history, checks=[history.latest._replace(drift=drift)])], "drift.html")
    page.goto((here / "drift.html").as_uri())
    expect(page.locator("#ranking")).to_contain_text("-10.6%")
    assert "-0.0" not in page.locator("main").inner_text()
    assert page.locator(".cells b").evaluate_all("all => all.every(b => b.scrollWidth <= b.clientWidth)")


def test_the_demos_page_tells_a_failed_validation_from_a_passed_one(table, page, here):
    held = SimpleNamespace(has_table=True, crc=7)
    passed = Validation(5000, 0, 3000, 0, [], SimpleNamespace(verdict=Agreement.FITS, reason=""), held, 7)
    wrong = Disagreement(12, (1, 2, 3, 4), {"crystal": (5, 6)})
    failed = replace(passed, mismatches=1234, first_mismatches=[wrong])
    for validation, verdict, words in (
        (passed, "passed", "0 mismatches"),
        (failed, "FAILED", "crystal 5, not 6"),
    ):
        write_loop(
            "loop.html", "demo", table, simulated="a", acquired="b", flashed="c", validation=validation
        )
        page.goto((here / "loop.html").as_uri())
        steps = ["Simulated", "Acquired", "Calibrated: ok", "Flashed", f"Validated: {verdict}"]
        expect(page.locator("#steps b")).to_contain_text(steps)
        expect(page.locator("#validation")).to_contain_text(words)
        expect(page.locator("[data-crystal]")).to_have_count(36)


def test_dead_crystals_and_missing_photopeaks_rank_above_a_larger_error(table, show, page):
    first = np.arange(36) < np.array([[1], [2]])
    energy = Energy(np.full(36, 900.0), np.full(36, 0.14), ~first[1])
    petlut.save_table(replace(table, crystals=replace(table.crystals, dead=first[0])), "out/dead.plut")
    petlut.save_table(replace(table, energy=energy), "out/gainless.plut")
    show(replace(table, estimated_error=0.3))
    expect(page.locator("#ranking .name")).to_have_text(["gainless", "dead", "a"])
    expect(page.locator(".card .facts").first).to_contain_text(re.compile(r"No photopeak\s*0, 1"))
