"""The report of a segmentation, and `petlut seed`, in a browser."""

import http.client
import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import nibabel
import numpy as np
import pytest
from playwright.sync_api import expect

from petlut import dpet
from petlut.dpet.study.dataset import find_scans
from petlut.formats.text.delimited import read_table
from petlut.report import volume
from petlut.report.dpet import write_report
from petlut.report.seed_drafts import SeedDraft
from petlut.report.seed_server import SeedServer
from petlut.support.errors import InputError
from petlut.support.files import write_atomically

DURATIONS = np.repeat([30.0, 120, 400], [4, 4, 8])
RATES = {2: {"K1": 0.1, "k2": 0.13, "k3": 0.06}, 3: {"K1": 0.05, "k2": 0.11, "k3": 0.03}}
NAMES = {1: "air", 2: "<img src=x></script>grey", 3: "white"}
# The voxel axes run downwards, to the left and forwards, so every one has to be turned for display.
AFFINE = np.array([[0, -3.0, 0, 30], [0, 0, 2, -20], [-4, 0, 0, 20], [0, 0, 0, 1]])
TRUTH = np.ones((14, 22, 30), np.int16)
TRUTH[2:12, 3:19, 4:26] = 3
TRUTH[2:7, 3:11, 14:26] = 2  # superior, right and anterior
SEEDS = np.zeros_like(TRUTH)
SEEDS[0, :3, :3], SEEDS[3:6, 5:9, 17:23], SEEDS[8:11, 13:17, 7:12] = 1, 2, 3


@pytest.fixture
def study(here):
    """Writes pet.nii and blood.tsv."""
    frames = dpet.Frames(np.cumsum(DURATIONS) - DURATIONS, np.cumsum(DURATIONS), 6586.2)
    time = np.r_[0:300:5.0, 300:3901:60]
    plasma = 3e5 * time / 60 * np.exp(-time / 20) + 2e4 * np.exp(-time / 3000) * -np.expm1(-time / 20)
    data = np.random.default_rng(0).normal(0, 100, (*TRUTH.shape, len(DURATIONS)))
    for label, rates in RATES.items():
        data[label == TRUTH] += dpet.tissue_curve(frames, dpet.InputFunction(time, plasma, plasma), **rates)
    nibabel.Nifti1Image(data.astype(np.float32), AFFINE).to_filename("pet.nii")
    timing = {"FrameTimesStart": frames.start.tolist(), "FrameDuration": DURATIONS.tolist()}
    facts = {"Units": "Bq/mL", "TracerRadionuclide": "F18", "ImageDecayCorrected": True}
    Path("pet.json").write_text(json.dumps(timing | facts))
    rows = [f"{t}\t{c}\t{c}" for t, c in zip(time, plasma, strict=True)]
    Path("blood.tsv").write_text("\n".join(["time\tplasma_radioactivity\twhole_blood_radioactivity", *rows]))
    return data


def ready(page, selector):
    page.wait_for_selector(f"{selector}[aria-busy='false']")
    page.evaluate("new Promise(requestAnimationFrame)")


def report(page, here, **settings):
    result = dpet.segment("pet.nii", SEEDS, names=NAMES, **settings)
    write_report(result, "report.html")
    page.goto((here / "report.html").as_uri())
    ready(page, "#study")
    return result


def spot(page, name, across, down):
    """The pixel at these shares of a plane's picture, which is centred in its box."""
    box = page.locator(".plane", has_text=name).locator(".viewport").bounding_box()
    size = np.array({"Axial": (66, 60), "Coronal": (66, 56), "Sagittal": (60, 56)}[name])
    size = size * min(box["width"] / size[0], box["height"] / size[1])
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]) + size * [
        across - 0.5,
        down - 0.5,
    ]


def colour(page, name, across, down):
    script = """(canvas, [x, y]) => {
        const { left, top } = canvas.getBoundingClientRect();
        return [...canvas.getContext('2d').getImageData(x - left, y - top, 1, 1).data].slice(0, 3);
    }"""
    page.evaluate("new Promise(requestAnimationFrame)")
    canvas = page.locator(".plane", has_text=name).locator("canvas")
    return canvas.evaluate(script, spot(page, name, across, down).tolist())


def test_the_report_moves_through_every_slice_and_frame(study, page, here):
    result = report(page, here, model="patlak", blood="blood.tsv")
    assert page.locator("img").count() == 0
    probe, overlay = page.locator("[name=voxel]"), page.get_by_label("Overlay")
    # Grey lies superior, right and anterior: at the top right of the axial and the coronal plane.
    page.get_by_label("Axial slice").fill("4")
    page.mouse.click(*spot(page, "Axial", 15.5 / 22, 9.5 / 30))
    expect(probe).to_contain_text(
        re.compile(f"Voxel 4, 6, 20 .*{re.escape(NAMES[2])}.*uncertainty.*unexplained")
    )
    for plane in ("Axial", "Coronal", "Sagittal"):
        (red, _, blue), (other_red, green, _) = (colour(page, plane, *at) for at in ((0.7, 0.3), (0.3, 0.7)))
        assert red > blue + 80 and green > other_red + 40
    page.mouse.wheel(0, -100)
    expect(probe).to_contain_text("Voxel 5, 6, 20")

    overlay.select_option("None")
    for frame in (2, 16):
        page.get_by_label("Time").fill(str(frame))
        expect(page.locator("[name=time]")).to_contain_text(f"frame {frame},")
        shown = float(probe.inner_text().split(" · ")[1].split()[0].replace(",", ""))
        assert shown == pytest.approx(study[5, 6, 20, frame - 1], rel=0.06)
        white = 1.2 * np.percentile(study @ DURATIONS / DURATIONS.sum(), 99.98)
        assert colour(page, "Axial", 15.5 / 22, 9.5 / 30)[0] == pytest.approx(
            min(255, 255 * shown / white), abs=15
        )
    assert page.locator(".curve circle").count() == 16
    for name, unit in (("Uncertainty", "bits"), ("Unexplained", "of the activity")):
        overlay.select_option(name)
        expect(page.locator("[name=scale]")).to_contain_text(unit)
    page.get_by_text("Go to the highest").click()
    expect(probe).to_contain_text(f"unexplained {result.unexplained.max():.2f}")
    assert f"{result.parameters['white']['Ki']:.3g}" in page.locator("#parameters tr").last.inner_text()
    expect(page.locator("#parameters th", has_text="Ki")).to_contain_text("mL/cm^3/min")


@pytest.mark.parametrize("media", ["screen", "print"])
def test_a_narrow_page_keeps_every_parameter_and_flag(study, page, here, cut_off, media):
    page.set_viewport_size({"width": 700, "height": 900})
    page.emulate_media(media=media)
    report(page, here, model="2tcm", blood="blood.tsv")
    assert not cut_off(page)
    for label in ("Ki, mL/cm^3/min", "Flags"):
        cell = page.locator(f"#parameters td[data-label='{label}']").last
        assert cell.is_visible() and label in cell.evaluate(
            "cell => getComputedStyle(cell, '::before').content"
        )


def test_the_reference_region_has_no_results_and_large_studies_are_binned(study, page, here, monkeypatch):
    monkeypatch.setattr(volume, "MOST_VALUES", study.size // 3)
    report(page, here, model="srtm", reference="white")
    assert (
        not re.search(r"±|e-", text := page.locator("#parameters tr").last.inner_text())
        and "reference" in text
    )
    expect(page.get_by_text("means over 1 × 2 × 2 voxels")).to_be_visible()  # noqa: RUF001
    page.get_by_label("Time").fill("16")
    page.get_by_label("Axial slice").fill("4")
    page.mouse.click(*spot(page, "Axial", 11.5 / 22, 9.5 / 30))
    expect(page.locator("[name=voxel]")).to_contain_text("Voxel 4, 10, 20")
    shown = float(page.locator("[name=voxel]").inner_text().split(" · ")[1].split()[0].replace(",", ""))
    assert shown == pytest.approx(study[4, 10:12, 20:22, 15].mean(), rel=0.06)


@pytest.fixture
def seed(study, serving, page):
    """`seed(...)` serves seeds.nii.gz, and opens the page in a small window."""
    page.set_viewport_size({"width": 1280, "height": 600})

    def start(**options):
        server = serving(SeedServer("pet.nii", "seeds.nii.gz", **options))
        page.goto(server.url)
        ready(page, "#stage")
        return server

    return start


def keys(page, *names):
    for name in names:
        page.keyboard.press(name)
        ready(page, "#stage")


def saved_seeds(path="seeds.nii.gz"):
    return np.asarray(nibabel.load(path).dataobj)


def test_from_no_seeds_to_a_parameter_table(seed, cli, page):
    seed()
    page.get_by_label("classes").fill("3")
    keys(page, "Enter", "p")
    names = page.locator("#classes [type=text]")
    for place, label in enumerate((1, 3, 2)):  # the dimmest first
        names.nth(place).fill(NAMES[label])
    keys(page, "Enter", "g")
    expect(page.locator("#message.failed")).to_contain_text("Choose a kinetic model")
    page.get_by_label("FWHM").fill("1")
    page.get_by_label("Model").select_option("patlak")
    keys(page, "Enter", "g")
    expect(page.locator("#outcomes .name")).to_have_text([NAMES[3], NAMES[2]])
    shown = float(page.locator("#outcomes td.num").last.inner_text().split()[0])
    assert shown == pytest.approx(0.1 * 0.06 / 0.19, rel=0.1) and not Path("seeds.nii.gz").exists()
    keys(page, "r")
    expect(page.locator("#state")).to_have_text("saved")
    assert read_table("seeds-results/pet_kinpar.tsv").numbers("Ki")[-1] == pytest.approx(shown, rel=0.01)
    again = ["pet.nii", "--seeds", "seeds.nii.gz", "--model", "patlak", "--blood", "blood.tsv", "-o", "out"]
    assert "white" in cli("segment", *again, "--fwhm", 1).out
    assert Path("out/pet_kinpar.tsv").read_text() == Path("seeds-results/pet_kinpar.tsv").read_text()


@pytest.fixture
def earlier(study):
    """Seeds from an earlier day, with labels that are not consecutive."""
    nibabel.Nifti1Image(500 * SEEDS, AFFINE).to_filename("seeds.nii.gz")
    Path("seeds.tsv").write_text("index\tname\n500\tair\n1000\tgrey\n1500\twhite\n")
    return 500 * SEEDS


def paint(page, start, end):
    page.mouse.move(*spot(page, "Axial", *start))
    page.mouse.down()
    page.mouse.move(*spot(page, "Axial", *end))
    page.mouse.up()


def test_painting_lands_on_the_voxels_under_the_brush(earlier, seed, page):
    seed()
    page.get_by_label("Axial slice").fill("13")
    keys(page, "n")
    page.keyboard.type('a "lesion"\n')
    keys(page, "q")  # 2 mm reaches one voxel forwards and back, and none to the sides
    paint(page, (2.5 / 22, 3.5 / 30), (9.5 / 22, 3.5 / 30))
    keys(page, "e")
    paint(page, (5.5 / 22, 2.5 / 30), (5.5 / 22, 2.5 / 30))
    keys(page, "3", "x", "z", "y")
    expect(page.locator("#state")).to_have_text("not saved")
    keys(page, "s")
    wanted = np.where(earlier == 1500, 0, earlier)
    wanted[13, 12:20, 25:28] = 1501
    wanted[13, 16, 26:] = 0
    assert np.array_equal(saved_seeds(), wanted)
    assert np.allclose(nibabel.load("seeds.nii.gz").affine, AFFINE)
    assert read_table("seeds.tsv").text("name") == ["air", "grey", 'a "lesion"']
    page.get_by_label("Name of label 1501").fill("Grey")
    keys(page, "Enter")
    expect(page.locator("#message.failed")).to_contain_text("more than one is called 'grey'")
    keys(page, "s")
    expect(page.locator("#message.failed")).to_contain_text("Not saved. Each class needs a name of its own")


def test_unsaved_seeds_outlive_the_tab_and_the_server(earlier, seed, serving, page):
    page.on("dialog", lambda dialog: dialog.accept())
    server = seed()
    with page.expect_response("**/keep"):
        paint(page, (0.5, 0.5), (0.6, 0.5))
    painted = page.locator("#classes output").all_inner_texts()
    serving.stop(server)
    paint(page, (0.2, 0.2), (0.3, 0.2))
    expect(page.locator("#message.failed")).to_contain_text("only in this tab")
    expect(page.get_by_role("button", name="Download the seeds")).to_be_visible()
    assert not SeedDraft("other.nii", Path("seeds.nii.gz"), None).get(TRUTH.shape)

    seed()
    expect(page.locator("#message")).to_contain_text("left unsaved")
    expect(page.locator("#classes output")).to_have_text(painted)
    with page.expect_response("**/keep"):
        keys(page, "z")
    assert page.locator("#state").inner_text() == "saved" and not list(Path(".petlut/seeds").iterdir())
    assert np.array_equal(saved_seeds(), earlier)
    keys(page, "y", "s")
    assert (saved_seeds() == 500).sum() > (earlier == 500).sum() and not list(Path(".petlut/seeds").iterdir())


def test_one_tab_does_not_undo_the_unsaved_seeds_of_another(earlier, seed, page):
    server, other = seed(), page.context.new_page()
    other.goto(server.url)
    ready(other, "#stage")
    with page.expect_response("**/keep"):
        paint(page, (0.5, 0.5), (0.6, 0.5))
    painted = page.locator("#classes output").all_inner_texts()
    paint(other, (0.2, 0.2), (0.5, 0.2))
    expect(other.locator("#message.failed")).to_contain_text("only in this tab. Another tab")
    expect(other.get_by_role("button", name="Download the seeds")).to_be_visible()
    for key in "zy":
        with other.expect_response("**/keep"):
            keys(other, key)
    keys(other, "s")
    expect(other.locator("#state")).to_have_text("saved")

    other.reload()
    ready(other, "#stage")
    expect(other.locator("#classes output")).to_have_text(painted)
    for across in (0.3, 0.7):  # having shown that draft, it may go on with it
        with other.expect_response("**/keep") as kept:
            paint(other, (across, 0.8), (across, 0.9))
        assert kept.value.ok
    keys(other, "s")
    expect(other.locator("#message.failed")).to_contain_text("changed on disk")


def test_saved_results_keep_those_that_they_replace(earlier, seed, page):
    seed(settings={"model": "patlak"})
    keys(page, "r", "r")
    first = {path.name: path.read_bytes() for path in Path("seeds-results").iterdir()}
    paint(page, (0.5, 0.5), (0.6, 0.5))
    keys(page, "r")
    expect(page.locator("#message")).to_contain_text("seeds-results/earlier")
    (copy,) = Path("seeds-results/earlier").iterdir()
    assert {path.name: path.read_bytes() for path in copy.iterdir()} == first


def test_other_seeds_replace_neither_unseen_ones_nor_their_own_file(earlier, seed, page):
    nibabel.Nifti1Image(SEEDS, AFFINE).to_filename("atlas.nii.gz")
    seed(start="atlas.nii.gz")
    keys(page, "s")
    expect(page.locator("#message.failed")).to_contain_text("holds other seeds")
    assert np.array_equal(saved_seeds(), earlier)
    page.get_by_role("button", name="Replace the file").click()
    expect(page.locator("#state")).to_have_text("saved")
    assert np.array_equal(saved_seeds(), SEEDS)
    Path("seeds.tsv").write_text("i\tj\tk\tname\n0\t0\t0\tair\n4\t6\t20\tgrey\n")
    with pytest.raises(InputError, match=r"would replace seeds\.tsv"):
        SeedServer("pet.nii", "seeds.nii.gz", start="seeds.tsv")


def test_an_answer_does_not_wipe_a_name_that_is_being_typed(earlier, seed, page):
    server = seed(settings={"model": "logan-ref", "reference": ["white"]})
    with server.busy:
        page.keyboard.press("g")
        page.get_by_label("Name of label 1000").fill("cort")
    expect(page.locator("#outcomes")).to_contain_text(re.compile(r"white\s*the reference"))
    ready(page, "#stage")
    expect(page.get_by_label("Name of label 1000")).to_have_value("cort")


def test_seeds_survive_a_changed_file_and_a_stopped_server(earlier, seed, serving, page):
    server = seed()
    paint(page, (0.5, 0.5), (0.6, 0.5))
    nibabel.Nifti1Image(SEEDS, AFFINE).to_filename("seeds.nii.gz")
    keys(page, "s")
    expect(page.locator("#message.failed")).to_contain_text("changed on disk")
    assert np.array_equal(saved_seeds(), SEEDS)
    page.get_by_role("button", name="Replace the file").click()
    expect(page.locator("#state")).to_have_text("saved")
    painted = saved_seeds()
    assert (painted == 500).sum() > (earlier == 500).sum()

    serving.stop(server)
    keys(page, "s")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the seeds").click()
    download.value.save_as("points.tsv")
    Path("seeds.nii.gz").unlink(), Path("seeds.tsv").unlink()
    seed(start="points.tsv")
    keys(page, "s")
    assert np.array_equal(saved_seeds(), painted)
    assert read_table("seeds.tsv").text("name") == ["air", "grey", "white"]


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("pet.nii", "dynamic image"),
        ("moved.nii", "not a label image on the grid"),
        ("blood.nii.gz", "would replace blood.tsv"),
        ("seeds.png", "nii"),
    ],
)
def test_the_command_replaces_nothing_but_seeds(study, cli, output, words):
    nibabel.Nifti1Image(SEEDS, np.eye(4)).to_filename("moved.nii")
    done = cli("seed", "pet.nii", "-o", output, "--port", -1)
    assert done.status == 2 and words in done.err


def test_only_the_page_itself_can_save_seeds(study, serving):
    server = serving(SeedServer("pet.nii", "seeds.nii.gz"))
    classes = [{"code": 1, "label": 1, "name": "a"}, {"code": 2, "label": 2, "name": "b"}]

    def status(runs=(1, 9, 2, TRUTH.size - 9), path=None, **headers):
        body = json.dumps({"seeds": {"classes": classes, "runs": runs}, "replace": True})
        connection = http.client.HTTPConnection(*server.server_address, timeout=60)
        connection.request(
            "POST",
            f"{path or urlsplit(server.url).path}save",
            body,
            {"Content-Type": "application/json", **headers},
        )
        with connection.getresponse() as response:
            return response.status

    assert status(path="/") == status(Origin="http://site.example") == status(Host="site.example") == 403
    for runs in ([], [1, 5], [3, TRUTH.size], [1, 1 << 40], [1, -1, 2, TRUTH.size + 1]):
        assert status(runs) == 400
    assert not Path("seeds.nii.gz").exists() and status() == 200


def test_a_fit_of_a_folder_passes_over_earlier_results(here):
    for name in ("sub-01_tacs.tsv", "earlier/1a2b3c4d/sub-01_tacs.tsv"):
        write_atomically(name, "")
    assert [scan.source for scan in find_scans(here, None, False)] == [here / "sub-01_tacs.tsv"]
