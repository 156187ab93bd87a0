"""How quickly the pages answer, in headless Chromium, on simulated data.

python tests/benchmarks/bench_pages.py [report] [drag] [volume]
"""

import shutil
import sys
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
from playwright.sync_api import sync_playwright

import petlut
from petlut.calibration.scanner.folder import TableFolder
from petlut.calibration.scanner.summary import BlockRow
from petlut.report.blocks import BLOCKS_IN_REPORT, write_overview
from petlut.report.review_server import ReviewServer
from petlut.report.seed_server import SeedServer
from petlut_sim.detector import make_block
from petlut_sim.families import FAMILIES

PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
SETTLED = "() => document.querySelector('#stage[aria-busy=false]')"
STEPPING = """async (name) => {
    const [slider, times] = [document.querySelector(name), []];
    for (let value = 1; value <= slider.max; value++) {
        const began = performance.now();
        slider.value = value;
        slider.dispatchEvent(new Event("input"));
        await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
        times.push(performance.now() - began);
    }
    return times;
}"""


def table():
    return petlut.calibrate(make_block(FAMILIES["lso20"].with_grid("19x19")).flood(1_000_000), (19, 19))


def opened(page, url, ready):
    began = time.perf_counter()
    page.goto(url)
    page.wait_for_function(f"() => document.querySelector('{ready}')")
    page.evaluate(PAINTED)
    return time.perf_counter() - began


def served(server):
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.url


def report(page, scratch):
    """Every row is a copy of one block's; only the tables that are drawn need exist."""
    result, folder = table(), TableFolder(scratch)
    row = BlockRow.of("", result)
    rows = [replace(row, block=f"block{index:04}") for index in range(2800)]
    for each in rows[:BLOCKS_IN_REPORT]:
        petlut.save_table(result, folder.table(each.block))
    write_overview(folder, rows, rows)
    path = scratch / "report.html"
    seconds = np.median([opened(page, path.as_uri(), "main") for _ in range(3)])
    print(f"2,800 blocks of 19x19: {path.stat().st_size / 1e6:.1f} MB, opens in {seconds:.2f} s")


def drag(page, scratch):
    petlut.save_table(table(), scratch / "block.plut")
    opened(page, served(ReviewServer(scratch)), "#stage[aria-busy=false]")
    script = "dots => dots.map(dot => dot.getScreenCTM()).map(m => [m.e, m.f])"
    dots = np.array(page.locator("[data-crystal]").evaluate_all(script))
    for kind, step, pixels in (("first", 0, 4), ("right", 0, 3), ("wrong", 1, 0), ("wrong", 19, 0)):
        times = []
        for crystal in (100,) if kind == "first" else (4, 47, 180, 250, 323):
            page.mouse.move(*dots[crystal])
            page.mouse.down()
            page.mouse.move(*dots[crystal + step] + [pixels, 1], steps=2)
            began = time.perf_counter()
            page.mouse.up()
            page.wait_for_function(SETTLED)
            times.append(time.perf_counter() - began)
            page.keyboard.press("z")
            page.wait_for_function(SETTLED)
        print(f"A {kind} drag, by {step} ids: median {np.median(times):.2f} s, worst {max(times):.2f} s")


def volume(page, scratch):
    """Noise fills the whole field, which is the worst case for the page's size."""
    shape, frames = (128, 128, 63), 26
    radius = np.sqrt(
        sum(((axis - size / 2) / size) ** 2 for axis, size in zip(np.indices(shape), shape, strict=True))
    )
    data = np.random.default_rng(0).gamma(8, 1, (*shape, frames)).astype(np.float32)
    data *= (0.2 + (radius < 0.4) + (radius < 0.2))[..., None] * np.linspace(100, 1000, frames)
    nibabel.Nifti1Image(data, np.diag([2, 2, 2.4, 1])).to_filename(scratch / "pet.nii")
    nibabel.Nifti1Image((radius < 0.1).astype(np.int16), np.diag([2, 2, 2.4, 1])).to_filename(
        scratch / "seeds.nii.gz"
    )
    rows = "".join(f"{60 * frame}\t{60 * frame + 60}\n" for frame in range(frames))
    (scratch / "frames.tsv").write_text(f"frame_start\tframe_end\n{rows}")
    settings = {"frames": scratch / "frames.tsv", "radionuclide": "F18", "units": "Bq/mL"}
    began = time.perf_counter()
    server = SeedServer(scratch / "pet.nii", scratch / "seeds.nii.gz", settings=settings)
    started, size = time.perf_counter() - began, len(server.page("")) / 1e6
    seconds = opened(page, served(server), "#stage[aria-busy=false]")
    print(f"128x128x63x26: served after {started:.1f} s, {size:.0f} MB, opens in {seconds:.1f} s")
    for name, slider in (("frame", "[name=frame]"), ("slice", ".plane input")):
        times = page.evaluate(STEPPING, slider)
        print(f"The next {name}: median {np.median(times):.0f} ms, worst {max(times):.0f} ms")


if __name__ == "__main__":
    with sync_playwright() as playwright:
        arguments = ["--disable-background-networking", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)
        for bench in (report, drag, volume):
            if bench.__name__ in sys.argv or len(sys.argv) == 1:
                with tempfile.TemporaryDirectory() as folder:
                    bench(browser.new_page(bypass_csp=True), Path(folder))
