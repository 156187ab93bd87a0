import json
import shutil

import nibabel
import numpy as np
import pytest

from petlut.dpet.segmentation.run import segment
from petlut.formats.text.delimited import read_table
from petlut.support.errors import InputError
from petlut_sim.phantoms.phantom import make_phantom

PET, BLOOD = "sub-01_pet.nii", "sub-01_recording-manual_blood.tsv"


def run(folder, seeds=None, model="2tcm-irr", **options):
    seeds = folder / "seeds.nii.gz" if seeds is None else seeds
    return segment(folder / PET, seeds, model=model, blood=folder / BLOOD, **options)


def command(folder, out, *more, seeds=None):
    seeds = seeds or folder / "seeds.nii.gz"
    return ("segment", folder / PET, "--seeds", seeds, "--blood", folder / BLOOD, "-o", out, *more)


def ki_error(result, phantom):
    truth = [phantom.parameters[label]["Ki"] for label in (3, 4, 5, 6)]
    return np.mean(abs(result.parameters.fits.values["Ki"][-4:] / truth - 1))


def rewrite(path, change, affine=None):
    image = nibabel.load(path, mmap=False)
    data = np.asarray(image.dataobj)
    nibabel.save(nibabel.Nifti1Image(change(data), image.affine if affine is None else affine), path)


@pytest.fixture
def folder(fdg_folder, tmp_path):
    return shutil.copytree(fdg_folder, tmp_path / "study")


@pytest.fixture(scope="module")
def paper(fdg_folder):
    return run(fdg_folder)


def test_the_default_is_rwsl_km_and_beats_the_plain_walker(fdg, fdg_folder, paper, dice):
    assert paper.method == "rwsl-km" and paper.background == (1,)
    assert dice(paper.labels, fdg.labels) > max(0.72, dice(run(fdg_folder, method="rw").labels, fdg.labels))
    assert ki_error(paper, fdg) < 0.13


@pytest.mark.parametrize("fwhm", [7, 8, 9])
def test_fitting_through_the_blur_beats_rwsl_km(fdg, fdg_folder, paper, dice, fwhm):
    result = run(fdg_folder, fwhm=fwhm)
    assert result.method == "deblur" and result.background == (1,)
    assert dice(result.labels, fdg.labels) > dice(paper.labels, fdg.labels) + 0.06
    assert ki_error(result, fdg) < (0.7 if fwhm == 8 else 1) * ki_error(paper, fdg)


@pytest.mark.parametrize(("noise", "noise_fwhm", "fwhm", "seed"), [(10, 5, 8, 903), (15, 4, 9, 11174)])
def test_it_does_so_in_correlated_noise(tmp_path, dice, noise, noise_fwhm, fwhm, seed):
    phantom = make_phantom(noise=noise, noise_fwhm=noise_fwhm, seed=seed)
    phantom.save(tmp_path)
    plain, result = run(tmp_path), run(tmp_path, fwhm=fwhm)
    assert dice(result.labels, phantom.labels) > dice(plain.labels, phantom.labels) + 0.03
    assert ki_error(result, phantom) < ki_error(plain, phantom)


def test_the_markov_field_clears_the_specks_that_k_means_leaves(tmp_path, dice):
    phantom = make_phantom(noise=40, seed=904)
    phantom.save(tmp_path)
    plain, smooth = (run(tmp_path, method=method).labels for method in ("kmn-km", "mrf-km"))
    assert np.count_nonzero(np.diff(smooth)) < 0.5 * np.count_nonzero(np.diff(plain))
    assert dice(smooth, phantom.labels) > dice(plain, phantom.labels) > 0.4


@pytest.mark.parametrize("options", [{}, {"fwhm": 8}])
def test_results_do_not_depend_on_the_unit(folder, options):
    before = run(folder, **options)
    rewrite(folder / PET, lambda data: data / np.float32(1000))
    sidecar = folder / "sub-01_pet.json"
    sidecar.write_text(sidecar.read_text().replace("Bq/mL", "kBq/mL"))
    after = run(folder, **options)
    assert np.mean(after.labels == before.labels) > (0.97 if options else 0.9995)
    np.testing.assert_allclose(
        *(r.parameters.fits.values["Ki"] for r in (after, before)), 0.05 if options else 1e-3
    )


def test_another_method_with_a_resolution_keeps_its_labels_and_unmixes_its_curves(fdg_folder, paper):
    result = run(fdg_folder, method="rwsl-km", fwhm=8)
    assert np.array_equal(result.labels, paper.labels)
    assert result.tacs.curves[5, -1] > 1.02 * result.study.data[result.labels == 6][:, -1].mean()


@pytest.mark.parametrize("method", ["rwsl-km", "rw", "kmn-km", "mrf-km", "deblur"])
def test_missing_voxels_and_a_mask_leave_no_nan(fdg, folder, method, caplog):
    missing = np.random.default_rng(0).random(fdg.labels.shape) < 0.01
    missing[:, :6] = True
    inside = np.ones(fdg.labels.shape, np.uint8)
    inside[:, :, :12] = inside[:, 102] = 0
    rewrite(folder / PET, lambda data: np.where(missing[..., None], np.nan, data))
    rewrite(shutil.copy(folder / "seeds.nii.gz", folder / "mask.nii.gz"), lambda _: inside)
    result = run(folder, method=method, mask=folder / "mask.nii.gz", fwhm=8 if method == "deblur" else None)
    valid = ~missing & (inside > 0)
    assert np.array_equal(result.labels > 0, valid)
    np.testing.assert_allclose(result.probabilities.sum(axis=-1), valid, atol=1e-5)
    assert np.array_equal(result.probabilities.argmax(axis=-1)[valid] + 1, result.labels[valid])
    assert np.array_equal(result.labels[valid & (fdg.seeds > 0)], fdg.seeds[valid & (fdg.seeds > 0)])
    assert np.isfinite(result.entropy).all() and np.isfinite(result.tacs.curves).all()
    assert result.parameters.fits.values["Ki"][-1] == pytest.approx(
        fdg.parameters[6]["Ki"], rel=0.5 if method == "rw" else 0.2
    )
    assert "were not used" in caplog.text


@pytest.mark.parametrize("options", [{}, {"fwhm": 8}, {"method": "mrf-km"}])
def test_a_noiseless_image_with_exact_zeros(tmp_path, dice, options):
    phantom = make_phantom(noise=0, seed=905)
    phantom.save(tmp_path)
    result = run(tmp_path, **options)
    assert dice(result.labels, phantom.labels) > 0.5 and result.background == (1,)


def test_a_slice_along_any_axis_gives_the_same_labels(fdg, folder, paper):
    for name in (PET, "seeds.nii.gz"):
        rewrite(folder / name, lambda data: np.moveaxis(data, 0, 2))
    assert np.mean(np.moveaxis(run(folder).labels, 2, 0) == paper.labels) > 0.9995


def test_a_volume_with_thick_slices_and_a_reference_region(raclopride, raclopride_folder, dice):
    files = raclopride_folder / PET, raclopride_folder / "seeds.nii.gz"
    plain, result = (segment(*files, model="srtm", reference="cerebellum", fwhm=fwhm) for fwhm in (None, 8))
    assert dice(result.labels, raclopride.labels) > dice(plain.labels, raclopride.labels) > 0.6
    assert result.parameters.fits.values["BPND"][-1] == pytest.approx(raclopride.parameters[6]["BPND"], 0.1)
    with pytest.raises(InputError, match="reference region, background, is background"):
        segment(*files, model="srtm", reference=1)


def test_background_can_be_named(fdg_folder):
    result = run(fdg_folder, model="patlak", background=["background", 2])
    assert result.background == (1, 2) and result.parameters.names == [
        "grey",
        "white",
        "cerebellum",
        "putamen",
    ]


def test_the_command_keeps_label_values_and_geometry(cli, folder, paper, tmp_path):
    values = np.array([0, 9, 20, 300, 41, 70_000, 6], np.int32)
    affine = np.array([[0, 0, -2, 5], [2, 0, 0, -7], [0, 2, 0, 3], [0, 0, 0, 1.0]])
    rewrite(folder / PET, lambda data: data, affine)
    rewrite(folder / "seeds.nii.gz", lambda data: values[data], affine)
    (folder / "seeds.tsv").write_text("index\tname\n300\t=grey\n8\tcaudate\n")
    outcome = cli(*command(folder, tmp_path / "out", "--model", "2tcm-irr"))
    assert outcome.status == 0 and "Label 8 (caudate) has no usable seed" in outcome.err
    dseg, probseg, entropy = (
        nibabel.load(tmp_path / f"out/sub-01_{name}.nii.gz") for name in ("dseg", "probseg", "entropy")
    )
    assert np.mean(np.asarray(dseg.dataobj) == values[paper.labels]) > 0.9995
    assert probseg.shape == (*dseg.shape, 6) and np.allclose(dseg.affine, affine)
    p = probseg.get_fdata()
    np.testing.assert_allclose(entropy.get_fdata(), -np.sum(p * np.log2(p + 1e-30), axis=-1), atol=1e-4)
    assert json.loads((tmp_path / "out/sub-01_probseg.json").read_text())["LabelMap"][4] == "=grey"
    table = read_table(tmp_path / "out/sub-01_kinpar.tsv")
    assert table.integers("index").tolist() == [6, 20, 41, 300, 70_000]
    assert table.numbers("Ki")[0] == pytest.approx(paper.parameters.fits.values["Ki"][-1], 1e-3)
    assert len(read_table(tmp_path / "out/sub-01_tacs.tsv")) == 46


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (("--method", "deblur"), "--fwhm"),
        (("--fwhm", "0"), "FWHM"),
        (("--fwhm", "6,6"), "FWHM"),
        (("--background", "liver"), "liver"),
        (("--reference", "5"), "not allowed"),
    ],
)
def test_bad_options_are_named_and_write_nothing(cli, fdg_folder, tmp_path, more, cause):
    outcome = cli(*command(fdg_folder, tmp_path / "out", "--model", "1tcm", *more))
    assert outcome.status == 2 and cause in outcome.err and not (tmp_path / "out").exists()


def test_results_never_replace_the_seeds(cli, folder):
    seeds = shutil.copy(folder / "seeds.nii.gz", folder / "sub-01_dseg.nii.gz")
    outcome = cli(*command(folder, folder, "--model", "patlak", seeds=seeds))
    assert outcome.status == 2 and "would replace" in outcome.err
    assert seeds.read_bytes() == (folder / "seeds.nii.gz").read_bytes()


def test_the_report_in_a_browser(cli, page, raclopride_folder, tmp_path):
    folder = shutil.copytree(raclopride_folder, tmp_path / "study")
    (folder / "seeds.tsv").write_text("index\tname\n6\t<img src=x onerror=fail()>\n")
    assert cli(*command(folder, tmp_path, "--model", "logan")).status == 0
    page.goto((tmp_path / "report.html").as_uri())
    planes = [text.split(",")[0] for text in page.locator(".planes figcaption").all_inner_texts()]
    assert planes == ["Sagittal", "Coronal", "Axial"] * 2
    assert page.evaluate("[...document.images].filter((image) => image.naturalWidth > 1).length") == 12
    assert (page.locator("svg circle").count(), page.locator("svg polyline").count()) == (6 * 26, 5)
    last = page.locator("#parameters tr").last.inner_text()
    volume = read_table(tmp_path / "sub-01_kinpar.tsv").numbers("VT")[-1]
    assert "<img src=x onerror=fail()>" in last and f"{volume:.3g}" in last
    page.locator("#overlay").fill("0")
    assert page.locator(".over").first.evaluate("(image) => getComputedStyle(image).opacity") == "0"
