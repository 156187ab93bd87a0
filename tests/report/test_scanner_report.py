"""The report, in a browser, and its pictures."""

import shutil
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import integers
from PIL import Image, ImageColor
from playwright.sync_api import expect

import petlut
from petlut.report.drawing import BOUNDARY_COLOUR, boundaries, save_picture
from petlut.report.scanner import write_report


@given(arrays(np.uint16, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=integers(0, 2)))
def test_boundaries_are_exactly_the_edges_between_crystals(table):
    for runs, view in zip(boundaries(table), (table, table.T), strict=True):
        drawn = np.zeros(view.shape, int)
        for line, start, length in runs:
            drawn[line, start : start + length] += 1
        assert not drawn[0].any() and np.array_equal(drawn[1:], view[1:] != view[:-1])


def test_a_few_blocks_stand_alone_in_one_file(calibrate, flood, page, here):
    counts = flood("in/a.npy")
    np.save("in/wide.npy", counts.reshape(128, 2, 256).sum(axis=1))
    calibrate("in", "--bits", 7)
    shutil.copy("out/report.html", "copy.html")
    wide = petlut.load_table("out/wide.plut")
    shutil.rmtree("out")
    page.goto((here / "copy.html").as_uri())
    page.get_by_role("link", name="wide").click()
    card = page.locator(".card:target")
    expect(card.locator(".flood text")).to_have_text([str(crystal) for crystal in range(36)])
    assert card.locator(".cells").first.locator("b").count() == 36
    # Image, boundaries and centres share one frame, whatever the shapes of flood and table.
    card.get_by_label("ids", exact=True).uncheck()
    expect(card.locator(".flood text").first).to_be_hidden()
    script = "dots => dots.map(dot => dot.transform.baseVal[0].matrix).map(m => [m.e, m.f])"
    dots = np.array(card.locator("[data-crystal]").evaluate_all(script))
    scale = np.ptp(dots[:, 0]) / np.ptp(wide.centres[:, 0])
    origin = (dots - scale * wide.centres).mean(axis=0)
    assert np.allclose(dots, origin + scale * wide.centres, atol=0.1)
    row = int(wide.centres[14, 1])
    edge = 2 * np.flatnonzero(wide.table[row] == 15)[0]
    peak, *line = colours(
        card, [dots[14], *(origin + scale * np.array([edge, row + 0.5]) + [[-0.5, 0], [0.5, 0]])]
    )
    assert peak[0] > 200 and max(blue - red for red, _, blue in line) > 30


def colours(card, points):
    script = (
        "(c, all) => all.map(([x, y]) => [...c.getContext('2d').getImageData(x, y, 1, 1).data].slice(0, 3))"
    )
    return card.locator("canvas").evaluate(script, np.floor(points).tolist())


def test_a_scanner_is_listed_worst_first_and_every_block_is_reachable(
    calibrate, flood, gapped, summary, page, here
):
    flood("in/ring #1.npy", range(14))
    gapped("in/unsure.npy")
    Path("in/void.npy").write_bytes(b"cut")
    calibrate("in")
    page.goto((here / "out/report.html").as_uri())
    listed = page.locator("#ranking .name").all_inner_texts()
    rows = [summary()[block] for block in listed[2:]]
    errors = [(int(row["dead"]) + int(row["merged"]), float(row["estimated_error"])) for row in rows]
    assert listed[:2] == ["void", "unsure"] and len(errors) == 14 and errors == sorted(errors, reverse=True)
    assert page.locator(".glance > *").count() == 16
    assert page.locator(".card .note").first.text_content() == summary()["unsure"]["reason"]
    expect(page.locator("#ranking a[href]")).to_have_count(15)
    page.locator("#ranking a").last.click()
    assert page.locator("h2").inner_text().startswith(listed[-1])
    page.get_by_role("link", name="All blocks").click()
    assert page.locator("h1").inner_text() == "Crystal calibration"

    # Sent alone, neither page offers a link that leads nowhere.
    page.goto(Path(shutil.copy("out/report.html", here)).as_uri())
    expect(page.get_by_text("copied without its")).to_be_visible()
    assert page.locator("a[href]:not([href^='#'])").count() == 0
    page.goto(Path(shutil.copy("out/blocks/unsure.html", here)).as_uri())
    expect(page.get_by_text("All blocks")).to_be_hidden()


def test_nothing_vanishes_on_paper_or_in_a_narrow_window(calibrate, flood, page, here, cut_off):
    flood("a.npy")
    calibrate("a.npy")
    for copy in range(39):
        shutil.copy("out/a.plut", f"out/a-rather-long-name-for-a-block-{copy}.plut")
    write_report("out")
    page.set_viewport_size({"width": 700, "height": 600})
    page.goto((here / "out/report.html").as_uri())
    expect(page.locator(".block[aria-busy='false']")).to_have_count(12)
    expect(page.get_by_text("Show the other 10")).to_be_visible()
    assert not cut_off(page)
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert not cut_off(page) and page.locator("#ranking tbody tr:visible").count() == 40
    last = page.locator(".card").last
    assert last.evaluate("card => getComputedStyle(card).contentVisibility") == "visible"
    assert (
        last.locator(".cells b").first.evaluate("cell => getComputedStyle(cell).printColorAdjust") == "exact"
    )
    assert colours(last, [[150, 150]]) != [[0, 0, 0]]


def test_a_reason_has_room_in_a_narrow_window(calibrate, flood, gapped, page, here, cut_off):
    flood("in/a.npy"), gapped("in/unsure.npy")
    calibrate("in")
    page.set_viewport_size({"width": 700, "height": 600})
    page.goto((here / "out/report.html").as_uri())
    assert page.locator("#ranking td:last-child").first.bounding_box()["width"] > 500 and not cut_off(page)
    # A card that may not break would leave the first sheet of a block's page empty.
    page.goto((here / "out/blocks/a.html").as_uri())
    page.emulate_media(media="print")
    expect(page.locator(".card")).to_have_css("break-inside", "auto")


def test_a_failed_rerun_replaces_the_page_that_said_ok(calibrate, flood, page, here):
    flood("in/a.npy", 0), flood("in/b.npy", 1)
    calibrate("in")
    sound = Path("in/a.npy").read_bytes()
    for contents, status in ((b"cut", "failed"), (sound, "ok")):
        Path("in/a.npy").write_bytes(contents)
        calibrate("in")
        page.goto((here / "out/blocks/a.html").as_uri())
        assert page.locator(".badge").inner_text() == status
        assert page.locator(".flood").count() == (status == "ok")


def test_file_names_stay_text(calibrate, flood, summary, page, here):
    names = ["<img src=x onerror=alert(1)>", '=1+1"><b id=x>']
    for name in [*names, "caf\udce9\x1b"]:
        flood(f"in/{name}.npy")
    assert calibrate("in").status == 0
    assert set(summary()) == {names[0], f"'{names[1]}", "caf__"}
    page.goto((here / "out/report.html").as_uri())
    assert page.locator("#ranking .name").all_inner_texts() == [*names, "caf__"]
    assert page.locator("img, #x").count() == 0


def test_the_report_follows_tables_that_are_copied_in_or_deleted(calibrate, flood, summary):
    flood("in/a.npy", 0), flood("in/b.npy", 1)
    calibrate("in")
    Path("out/a.plut").rename("out/c.plut")
    Path("out/b.plut").write_bytes(b"damaged")
    assert [(row.block, row.status) for row in write_report("out")] == [("b", "failed"), ("c", "ok")]
    assert list(summary()) == ["b", "c"]
    assert "Block c" in Path("out/blocks/c.html").read_text()


def test_the_picture_has_boundaries_where_the_table_has(flood):
    result = petlut.calibrate(flood("a.npy"), (6, 6))
    save_picture(result, "a.png", 512)
    with Image.open("a.png") as picture:
        lines = (np.asarray(picture) == ImageColor.getrgb(BOUNDARY_COLOUR)).all(axis=2)
    edges = result.table[:, 1:] != result.table[:, :-1]
    assert lines.shape == (512, 512) and lines[1::2, 2::2][edges].mean() > 0.95 and lines.mean() < 0.05
