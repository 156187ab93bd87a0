"""`petlut review`: the page in a real browser, and what its server refuses."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import petlut
from petlut.calibration.quality.changes import Changes
from petlut.calibration.result import Corrections
from petlut.report.drafts import Draft, Drafts
from petlut.report.review import Review
from petlut.report.review_server import ReviewServer
from petlut_sim.detector import make_block


@pytest.fixture
def review(serving, page, here):
    """`review()` starts a server on `out`, opens its page in a small window, and returns the server."""
    page.set_viewport_size({"width": 1280, "height": 600})

    def start():
        server = serving(ReviewServer("out"))
        page.goto(server.url)
        settled(page)
        return server

    return start


@pytest.fixture
def block(calibrate, flood):
    """The table of one sound block in `out`."""
    flood("block.npy")
    calibrate("block.npy")
    return saved()


def saved(name="block"):
    return petlut.load_table(f"out/{name}.plut")


def settled(page):
    page.wait_for_selector("#stage[aria-busy='false']")
    page.evaluate("new Promise(requestAnimationFrame)")


def press(page, label):
    page.get_by_role("button", name=label, exact=True).click()
    settled(page)


def keys(page, *names):
    for name in names:
        page.keyboard.press(name)
        settled(page)


def marks(page):
    """Where each centre is in the window."""
    script = "dots => dots.map(dot => dot.getScreenCTM()).map(m => [m.e, m.f])"
    return np.array(page.locator("[data-crystal] circle").evaluate_all(script))


def frame(page, table):
    """Pixels per bin and the place of bin 0, while the page shows `table`."""
    pixels = marks(page)
    scale = np.ptp(pixels[:, 0]) / np.ptp(table.centres[:, 0])
    return scale, (pixels - scale * table.centres).mean(axis=0)


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()
    settled(page)


def test_one_drag_mends_a_misnumbered_block(calibrate, flood, gapped, summary, review, page):
    block = gapped("in/gap.npy")
    flood("in/fine.npy")
    assert calibrate("in").status == 3
    peaks = block.centres()[block.live]
    x, y = peaks.astype(int).T
    # The flood cannot tell which edge column is dark. Let the truth be what the calibrator did not guess.
    guess, before = petlut.load_table("out/gap.plut").table[y, x], Path("out/gap.plut").read_bytes()
    truth = min(
        (np.flatnonzero(block.live) - shift for shift in (0, 1)), key=lambda ids: np.mean(ids == guess)
    )
    assert np.mean(truth == guess) <= 0.5
    wrong = next(k for k in np.argsort(np.hypot(*(peaks - 128).T)) if truth[k] != guess[k])

    review()
    expect(page.locator("h2")).to_have_text("gap review")
    first, (scale, origin) = marks(page), frame(page, saved("gap"))
    drag(page, first[truth[wrong]], origin + scale * peaks[wrong])
    assert np.abs((marks(page)[truth] - origin) / scale - peaks).max() < 2
    expect(page.locator("#message.review")).to_contain_text(re.compile(r"\d\d of 36 renumbered"))
    assert page.locator(".flood g.changed").count() >= 15
    press(page, "Undo")
    assert np.allclose(marks(page), first)
    press(page, "Redo")
    press(page, "Next block")
    expect(page.locator("h2")).to_have_text("fine ok")
    press(page, "Previous block")
    expect(page.locator("#since")).to_contain_text(re.compile("Not saved yet.*renumbered"))
    assert Path("out/gap.plut").read_bytes() == before
    press(page, "Accept")
    expect(page.locator("#message")).to_contain_text("No block is left in doubt")

    mended = saved("gap")
    assert np.array_equal(mended.table[y, x], truth) and list(mended.corrections.pins) == [truth[wrong]]
    assert mended.status == "ok" and mended.corrections.accepted
    assert (summary()["gap"]["status"], summary()["gap"]["decision"]) == ("ok", "accepted")
    for name in ("report.html", "blocks/gap.html"):
        assert "Accepted in review" in Path("out", name).read_text()
    assert calibrate("in").status == calibrate("in", "--bits", 9).status == 0
    assert np.array_equal(petlut.load_table("out/gap.plut").table[2 * y, 2 * x], truth)


def test_a_wrong_drag_warns_and_is_undone_even_after_saving(block, review, page):
    review()
    first = marks(page)
    drag(page, first[8], first[14])
    expect(page.locator("#message.review")).to_contain_text("renumbered")
    expect(page.locator("h2")).to_have_text("block review")
    keys(page, "s")
    assert not np.array_equal(saved().table, block.table)
    keys(page, "z")
    assert np.allclose(marks(page), first, atol=0.05)
    keys(page, "y")
    review()
    keys(page, "z", "a")
    assert np.array_equal(saved().table, block.table) and saved().corrections == Corrections(accepted=True)


def test_an_edit_says_that_it_replaces_imported_cells(block, cli, review, page):
    np.save("lab.npy", np.roll(block.table, 1, axis=1)[:, np.r_[1, 1:256]])
    cli("import", "lab.npy", "--grid", "6x6", "--flood", "block.npy", "-o", "out/lab.plut")
    cli("import", "lab.npy", "--grid", "6x6", "-o", "out/bare.plut")
    review()
    page.get_by_label("Block", exact=True).select_option("lab")
    expect(page.locator("#message")).to_contain_text("Accept keeps this imported table's cells")
    keys(page, ".", "u")
    expect(page.locator("#redrawn")).to_contain_text("not the imported ones")
    keys(page, "x", "a")
    assert page.locator("#redrawn").count() == 0 and np.array_equal(saved("lab").table, np.load("lab.npy"))
    keys(page, "u", "a")
    assert any(petlut.load_table(path).imported for path in Path("out/earlier").iterdir())

    page.get_by_label("Block", exact=True).select_option("bare")
    expect(page.locator("#message")).to_contain_text("import it again with --flood")
    keys(page, ".")
    assert page.locator("#pin").is_disabled() and page.locator("#accept").is_enabled()


def test_boundaries_that_move_through_empty_bins_are_a_change(block):
    table, flood = block.table.copy(), block.flood.copy()
    table[0], flood[0] = 0, 0
    assert "Boundaries have moved" in str(Changes.between(block, replace(block, table=table, flood=flood)))


def test_every_edit_can_be_made_with_keys(calibrate, flood, review, page):
    name = "<b id=x>"
    flood(f"{name}.npy")
    calibrate(f"{name}.npy", "--method", "gmm")
    first = saved(name)
    review()
    assert page.locator("#x").count() == 0
    keys(page, "?")
    expect(page.locator("#keys")).to_contain_text("Nudge")
    keys(page, "g", "2", "0", "Enter", "d")
    expect(page.locator(".flood g.dead")).to_have_text("20")
    expect(page.locator("#message.review")).to_contain_text("Now dead: crystal 20")
    keys(page, ".", "l", ".", "u", "u", "s")
    assert saved(name).status == "review"
    assert saved(name).corrections == Corrections(dead=frozenset({20}), alive=frozenset({21}))
    keys(page, "x", "g", "8", "Enter")
    for arrow in ("ArrowRight", "Shift+ArrowDown"):
        keys(page, arrow)
    keys(page, "a")
    assert np.allclose(saved(name).corrections.pins[8], first.centres[8] + [1, 5], atol=0.5)
    assert saved(name).status == "ok" and not saved(name).crystals.dead.any()
    assert page.locator("#tools button:not([data-key]), .flood button:not([data-key])").count() == 0


def test_a_second_click_accepts_no_second_block(calibrate, gapped, summary, review, page):
    gapped("in/a.npy"), gapped("in/b.npy")
    calibrate("in")
    review()
    box = page.locator("#accept").bounding_box()
    for _ in range(2):
        page.mouse.click(box["x"] + 9, box["y"] + 9)
        settled(page)
    assert [row["status"] for row in summary().values()] == ["ok", "review"]
    keys(page, "j")
    expect(page.locator("h2")).to_have_text("b review")
    whole = marks(page)
    keys(page, "j")
    expect(page.locator(".flood g.selected")).to_have_class(re.compile("doubtful"))
    assert np.ptp(marks(page)) > 2 * np.ptp(whole[:, 1])


def test_the_viewer_zooms_and_pans_and_ids_keep_their_size(block, review, page, cut_off):
    review()
    whole, size = marks(page), page.locator("[data-crystal='14'] text").bounding_box()["height"]
    assert page.evaluate("document.documentElement.scrollHeight") == 600 and whole.max(axis=0)[1] < 560
    assert all(box.startswith('<div id="panel"') for box in cut_off(page))
    page.mouse.move(*whole[14].round())
    page.mouse.wheel(0, -700)
    expect(page.locator("[data-crystal='0'] text")).to_be_hidden()
    close = marks(page)
    assert np.allclose(close - close[14], 4.05 * (whole - whole[14]), rtol=0.01, atol=0.5)
    assert np.allclose(close[14], whole[14], atol=3)
    assert page.locator("[data-crystal='14'] text").bounding_box()["height"] == pytest.approx(size, abs=0.1)
    drag(page, close[14] + 30, close[14] + [80, 50])
    assert (
        np.allclose(marks(page), close + np.array([50, 20]), atol=1) and page.locator("#undo").is_disabled()
    )
    page.mouse.click(*marks(page)[14] + [25, 0])
    expect(page.locator(".crystal h3")).to_have_text("Crystal 14: row 2, column 2")
    keys(page, "0", "b")
    assert np.allclose(marks(page), whole)
    light = "c => c.getContext('2d').getImageData(0, 0, 700, 400).data.reduce((a, v, i) => i % 4 ? a : a + v)"
    dim = page.locator("canvas").evaluate(light)
    keys(page, "]", "]")
    assert page.locator("canvas").evaluate(light) > 1.1 * dim


def test_crowded_ids_neither_overprint_nor_steal_clicks_and_strays_are_marked(block, review, page):
    gaussians = block.mixture.gaussians.copy()
    gaussians[9, 0, 1:3] = block.centres[3] + [0, 4]
    crowded = replace(block, mixture=replace(block.mixture, gaussians=gaussians), strays=block.centres[[9]])
    petlut.save_table(crowded, "out/block.plut")
    review()
    expect(page.locator("[data-crystal='9'] text")).to_be_hidden()
    for crystal in (9, 3):  # 9's id then lies over centre 3
        page.mouse.click(*marks(page)[crystal])
        expect(page.locator(".flood g.selected text")).to_be_visible()
        expect(page.locator(".flood g.selected")).to_have_text(str(crystal))
    scale, origin = frame(page, crowded)
    ring = page.locator("circle.stray").evaluate("ring => [ring.getScreenCTM().e, ring.getScreenCTM().f]")
    assert np.allclose(ring, origin + scale * block.centres[9], atol=1)


def test_a_changed_id_is_shown_before_a_doubtful_one(block, serving, page):
    server = serving(ReviewServer("out"))
    answer = server.actions["open"]({"block": "block"})
    doubtful, changed = answer["drawing"]["marks"][:2]
    doubtful.update(kinds="doubtful", at=changed["at"])
    changed.update(kinds="doubtful changed")
    server.actions["open"] = lambda _: answer
    page.goto(server.url)
    expect(page.locator("[data-crystal='1'] text")).to_be_visible()
    expect(page.locator("[data-crystal='0'] text")).to_be_hidden()


def test_edits_outlive_the_server(block, review, serving, page):
    server = review()
    keys(page, ".", "d")
    serving.stop(server)
    keys(page, "a")
    expect(page.locator("#message.failed")).to_contain_text("Your edits are kept")
    review()
    expect(page.locator("#blocks")).to_contain_text("unsaved")
    keys(page, "a")
    assert saved().corrections == Corrections(dead=frozenset({0}), accepted=True)
    assert not list(Path("out/.petlut/drafts").iterdir())


def test_edits_are_laid_over_a_table_that_changed_and_must_be_looked_at(block, review, page):
    review()
    keys(page, ".", "l")
    theirs = {14: tuple(block.centres[14].round(1).tolist())}
    Review("out").save("block", Corrections(theirs), accepted=False)
    newer = Path("out/block.plut").read_bytes()
    keys(page, "a", "a")
    expect(page.locator("#message")).to_contain_text("changed on disk")
    expect(page.locator(".flood g.pinned, .flood g.alive")).to_have_text(["0", "14"])
    assert Path("out/block.plut").read_bytes() == newer
    press(page, "I have looked")
    keys(page, "a")
    assert saved().corrections == Corrections(theirs, accepted=True, alive=frozenset({0}))


def test_a_draft_follows_a_finer_flood_but_not_another_grid(block):
    base = Corrections({1: (5, 5), 2: (6, 6)}, frozenset({3}))
    draft = Draft("6x6", (128, 64), base, Corrections({2: (6, 6), 4: (10, 20)}, alive=frozenset({3})))
    newer = replace(block, corrections=Corrections({1: (5, 5), 7: (9, 9)}, frozenset({3, 8})))
    laid = Corrections({7: (9, 9), 4: (40, 40)}, frozenset({8}), alive=frozenset({3}))
    assert Draft.from_json(json.loads(json.dumps(draft.as_json()))).over(newer) == laid
    with pytest.raises(petlut.InputError, match="made for 4x9 crystals"):
        replace(draft, grid="4x9").over(newer)


def test_saving_keeps_only_a_draft_that_adds_something(block, here):
    drafts, mine = Drafts(here / "out"), Corrections(dead=frozenset({3}))
    drafts.keep("block", Draft.on(block, mine))
    drafts.settle("block", replace(block, corrections=Corrections(dead=frozenset({4}))))
    assert drafts.get("block").edits == mine
    drafts.settle("block", replace(block, corrections=Corrections(dead=frozenset({3, 4}))))
    assert not drafts.blocks()


def test_two_tabs_keep_each_others_unsaved_edits(block, serving):
    server = serving(ReviewServer("out"))

    def edit(before, now):
        before, edits = ({"pins": {}, "dead": [], "alive": marks} for marks in (before, now))
        version = server.review.version("block")
        server.actions["fit"]({"block": "block", "version": version, "before": before, "edits": edits})
        return server.actions["open"]({"block": "block"})["draft"]["edits"]["alive"]

    assert edit([], [3]) == [3] and edit([], [20]) == [3, 20]
    assert edit([3], []) == [20] and edit([20], []) == []
    assert not list(Path("out/.petlut/drafts").iterdir())


def test_a_save_that_fails_changes_nothing_and_can_be_tried_again(block, review, page):
    review()
    keys(page, ".", "d")
    before = {name: Path("out", name).read_bytes() for name in ("block.plut", "summary.csv")}
    Path("out/report.html").unlink()
    Path("out/report.html").mkdir()
    keys(page, "a")
    expect(page.locator("#message.failed")).to_contain_text(re.compile("Not saved.*report.html"))
    assert before == {name: Path("out", name).read_bytes() for name in before}
    Path("out/report.html").rmdir()
    keys(page, "a")
    assert saved().corrections == Corrections(dead=frozenset({0}), accepted=True)


def test_failed_blocks_are_listed_with_their_reasons(calibrate, flood, summary, review, page):
    flood("in/fine.npy")
    Path("in/void.npy").write_bytes(b"cut")
    calibrate("in")
    review()
    expect(page.locator("#left")).to_have_text("0 of 2 in doubt, and 1 failed")
    keys(page, "a")
    expect(page.locator("#message")).to_contain_text("But 1 failed")
    keys(page, "j")
    expect(page.locator("#verdict .note")).to_have_text(summary()["void"]["reason"])
    assert page.locator("#accept").is_disabled() and page.locator(".flood").is_hidden()
    keys(page, "n")
    expect(page.locator("h2")).to_have_text("fine ok")
    flood("in/void.npy", 1)
    calibrate("in")
    page.reload()
    expect(page.locator("#left")).to_have_text("0 of 2 in doubt")


def test_accepting_does_not_hide_a_rerun_that_failed_meanwhile(calibrate, flood, summary, review, page):
    flood("in/a.npy", 0), flood("in/b.npy", 1)
    calibrate("in")
    review()
    shown = page.locator("#blocks").input_value()
    Path(f"in/{shown}.npy").write_bytes(b"cut")
    calibrate("in")
    keys(page, "a")
    expect(page.locator("#message.failed")).to_contain_text("Not saved. This block failed")
    expect(page.locator("#left")).to_contain_text("1 failed")
    assert summary()[shown]["status"] == "failed" and page.locator("#conflict").is_hidden()


def test_photopeaks_follow_their_cells_and_are_measured_again(calibrate):
    block = make_block("bgo6", 1)
    charges, crystal = block.events(100_000)
    np.save("events.npy", charges[crystal % 6 > 0])
    calibrate("events.npy")
    live, review = np.flatnonzero(np.arange(36) % 6), Review("out")
    peak = tuple(block.centres()[14].tolist())
    review.save("events", Corrections({13: peak}), accepted=True)
    calibrate("events.npy")
    assert review.fit("events").energy.measured[live - 1].all()
    energy = review.save("events", Corrections({14: peak}), accepted=True).energy
    assert np.allclose(energy.photopeak[live], block.photopeaks[live], rtol=0.03)
    assert "up to date" not in calibrate("events.npy").err
    assert petlut.load_table("out/events.plut").corrections == Corrections({14: peak}, accepted=True)
    calibrate("events.npy", "--bits", 9)
    finer = petlut.load_table("out/events.plut").corrections
    assert np.allclose(finer.pins[14], np.multiply(peak, 2), atol=1)
