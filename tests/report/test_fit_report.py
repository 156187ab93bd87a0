import numpy as np
import pytest

from petlut import dpet

NAME = "<i>grey</script>"


@pytest.fixture
def folder(tmp_path):
    frames, time = dpet.Frames(np.arange(0, 3600, 120), np.arange(120, 3601, 120)), np.arange(0.0, 3601, 10)
    plasma = time * np.exp(-time / 40) + 3 * -np.expm1(-time / 60) * np.exp(-time / 2000)
    curve = dpet.tissue_curve(frames, dpet.InputFunction(time, plasma, plasma), K1=0.3, k2=0.1, vB=0.04)
    curve[20] *= 1.1
    tables = {
        "a_tacs": (f"frame_start\tframe_end\t{NAME}\tair", [frames.start, frames.end, curve, 0 * curve]),
        "a_blood": ("time\tplasma", [time, plasma]),
        "b_tacs": ("frame_start\tframe_end\tgrey", [frames.start, frames.end, curve]),
    }
    for name, (header, columns) in tables.items():
        np.savetxt(
            tmp_path / f"{name}.tsv", np.transpose(columns), delimiter="\t", header=header, comments=""
        )
    return tmp_path


@pytest.mark.parametrize("model, charts, fitted_frames", [("1tcm", 2, 30), ("logan", 3, 15)])
def test_the_report_shows_each_curve_its_fit_its_residuals_and_its_aic(
    folder, cli, page, model, charts, fitted_frames
):
    tacs, blood = folder / "a_tacs.tsv", folder / "a_blood.tsv"
    assert cli("fit", tacs, "--model", model, "--blood", blood, "-o", folder / "fit.tsv").status == 0
    page.goto((folder / "fit.html").as_uri())
    region, row = page.locator("#region-0"), dpet.fit(tacs, model=model, blood=blood)[NAME]
    assert NAME in region.inner_text() and f"AIC {row['aic']:.1f}" in region.inner_text()
    assert region.locator("svg").count() == charts and region.locator("polyline").count() == 1
    assert region.locator("svg").first.locator("circle").count() == 30
    residuals = region.locator("svg").last.locator("circle")
    heights = np.array(residuals.evaluate_all("all => all.map(dot => dot.cy.baseVal.value)"))
    assert (
        len(heights) == fitted_frames and np.abs(heights - np.median(heights)).argmax() == fitted_frames - 10
    )
    assert all(words in page.inner_text("#parameters") for words in ("mL/cm", "no activity"))
    assert "petlut fit " in page.inner_text("#record") and page.locator("#blood svg").count() == 2
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_a_folders_report_leads_to_each_scan_and_says_why_one_was_refused(folder, cli, page):
    assert cli("fit", folder, "--model", "logan", "-o", folder / "all #1.tsv").status == 3
    page.goto((folder / "all #1.html").as_uri())
    assert "no *_blood.tsv" in page.inner_text("#scans")
    page.click("#scans a")
    assert NAME in page.inner_text("#parameters")
