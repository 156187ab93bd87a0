import json
import re
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from scipy import ndimage

from petlut import dpet
from petlut.dpet.segmentation.components import find_components
from petlut.dpet.segmentation.deblur import deblur
from petlut.dpet.segmentation.resolution import Resolution
from petlut.dpet.segmentation.run import segment
from petlut.dpet.segmentation.unexplained import UNEXPLAINED_SHARE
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
    return run(fdg_folder, method="rwsl-km")


@pytest.fixture(scope="module")
def default(fdg_folder):
    return run(fdg_folder, fwhm=7)


def test_rwsl_km_beats_the_plain_walker(fdg, fdg_folder, paper, dice):
    plain = run(fdg_folder, method="rw")
    assert paper.method == "rwsl-km" and paper.background == (1,)
    assert dice(paper.labels, fdg.labels) > max(0.7, dice(plain.labels, fdg.labels))
    assert ki_error(paper, fdg) < min(0.15, ki_error(plain, fdg))


@pytest.mark.parametrize("fwhm", [6.3, 7, 7.7, None])
def test_the_default_beats_rwsl_km(fdg, fdg_folder, paper, dice, fwhm):
    result = run(fdg_folder, fwhm=fwhm)
    assert result.method == "deblur" and result.background == (1,)
    assert dice(result.labels, fdg.labels) > dice(paper.labels, fdg.labels) + 0.015
    assert ki_error(result, fdg) < 0.6 * ki_error(paper, fdg)


@pytest.mark.parametrize("settings", [{"uneven": 10}, {"scanner": "gaussian", "noise": 20}, {"noise": 15}])
def test_each_value_lies_within_its_error(tmp_path, settings):
    phantom = make_phantom(**{"noise": 6, "fwhm": 7, "seed": 903} | settings)
    phantom.save(tmp_path)
    result = run(tmp_path, fwhm=7)
    fits, truth = result.parameters.fits, np.array([each["Ki"] for each in phantom.parameters.values()])
    assert np.all(abs(fits.values["Ki"] - truth) < 2.5 * fits.errors["Ki"])
    assert np.all(fits.errors["Ki"][1:] < 0.2 * truth[1:]) and ki_error(result, phantom) < 0.1
    assert result.unexplained.max() < UNEXPLAINED_SHARE and not result.motion.displacement.any()


def test_brain_is_ok_and_the_dim_scalp_is_not(default):
    flags = {row["name"]: row["flags"] for row in default.parameters.rows()}
    assert (
        "Ki is uncertain" in flags.pop("scalp")
        and flags["grey"] == flags["white"] == flags["cerebellum"] == "ok"
    )


@pytest.mark.parametrize("method", ["rwsl-km", "rw", "kmn-km", "mrf-km"])
def test_a_row_that_partial_volume_spoils_is_flagged(fdg, fdg_folder, method):
    row = run(fdg_folder, method=method, fwhm=7).parameters["grey"]
    error = abs(row["Ki"] - fdg.parameters[3]["Ki"])
    assert 0.2 * fdg.parameters[3]["Ki"] < error < 2.5 * row["Ki_se"] and "partial volume" in row["flags"]


def test_with_no_resolution_thin_regions_are_flagged(fdg_folder):
    table = run(fdg_folder).parameters
    assert [name for name in ("grey", "cerebellum") if "thin" in table[name]["flags"]] == ["grey"]
    assert float(re.search(r"about ([\d.]+) mm", " ".join(table.notes))[1]) == pytest.approx(7, abs=1)


@pytest.mark.parametrize("method", ["deblur", "rwsl-km"])
def test_a_tumour_without_seeds_is_mapped_and_its_class_flagged(tmp_path, method):
    phantom = make_phantom(noise=6, fwhm=7, tumour=20, seed=906)
    phantom.save(tmp_path)
    result, tumour = run(tmp_path, fwhm=7, method=method), phantom.labels == 7
    assert tumour.flat[result.unexplained.argmax()] and result.unexplained.max() > 2 * UNEXPLAINED_SHARE
    holder = result.names[np.bincount(result.labels[tumour]).argmax()]
    flagged = [row["name"] for row in result.parameters.rows() if "no class explains" in row["flags"]]
    assert holder in flagged and "cerebellum" not in flagged
    row, truth = result.parameters["putamen"], phantom.parameters[6]["Ki"]
    assert row["Ki"] == pytest.approx(truth, 0.1) if method == "deblur" else row["flags"] != "ok"


def test_the_markov_field_clears_the_specks_that_k_means_leaves(tmp_path, dice):
    phantom = make_phantom(scanner="gaussian", noise=40, seed=904)
    phantom.save(tmp_path)
    plain, smooth = (run(tmp_path, method=method).labels for method in ("kmn-km", "mrf-km"))
    assert np.count_nonzero(np.diff(smooth)) < 0.5 * np.count_nonzero(np.diff(plain))
    assert dice(smooth, phantom.labels) > dice(plain, phantom.labels) > 0.4


@pytest.mark.parametrize("options", [{"method": "rwsl-km"}, {"fwhm": 7}])
def test_results_do_not_depend_on_the_unit(folder, options):
    before = run(folder, **options)
    rewrite(folder / PET, lambda data: data / np.float32(1000))
    sidecar = folder / "sub-01_pet.json"
    sidecar.write_text(sidecar.read_text().replace("Bq/mL", "kBq/mL"))
    after = run(folder, **options)
    assert np.mean(after.labels == before.labels) > 0.9995
    np.testing.assert_allclose(*(r.parameters.fits.values["Ki"] for r in (after, before)), 1e-3)


def test_another_method_with_a_resolution_keeps_its_labels_and_unmixes_its_curves(fdg_folder, paper):
    result = run(fdg_folder, method="rwsl-km", fwhm=7)
    assert np.array_equal(result.labels, paper.labels)
    assert result.tacs.curves[2, -1] > 1.02 * result.study.data[result.labels == 3][:, -1].mean()


@pytest.mark.parametrize("method", ["rwsl-km", "rw", "kmn-km", "mrf-km", "deblur"])
def test_missing_voxels_and_a_mask_leave_no_nan(fdg, folder, method, caplog):
    missing = np.random.default_rng(0).random(fdg.labels.shape) < 0.01
    missing[:, :6] = True
    inside = np.ones(fdg.labels.shape, np.uint8)
    inside[:, :, :12] = inside[:, 102] = 0
    rewrite(folder / PET, lambda data: np.where(missing[..., None], np.nan, data))
    rewrite(shutil.copy(folder / "seeds.nii.gz", folder / "mask.nii.gz"), lambda _: inside)
    result = run(folder, method=method, mask=folder / "mask.nii.gz", fwhm=7 if method == "deblur" else None)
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


@pytest.mark.parametrize("options", [{}, {"fwhm": 8}, {"method": "rwsl-km"}, {"method": "mrf-km"}])
def test_a_noiseless_image_with_exact_zeros(tmp_path, dice, options):
    phantom = make_phantom(scanner="gaussian", noise=0, seed=905)
    phantom.save(tmp_path)
    result = run(tmp_path, **options)
    assert dice(result.labels, phantom.labels) > 0.5 and result.background == (1,)


def test_a_slice_along_any_axis_gives_the_same_labels(fdg, folder, paper, default):
    for name in (PET, "seeds.nii.gz"):
        rewrite(folder / name, lambda data: np.moveaxis(data, 0, 2))
    for before in (paper, default):
        after = run(folder, method=before.method, fwhm=before.fwhm)
        assert np.mean(np.moveaxis(after.labels, 2, 0) == before.labels) > 0.9995


def test_a_volume_with_thick_slices_and_a_reference_region(raclopride, raclopride_folder, dice):
    files = raclopride_folder / PET, raclopride_folder / "seeds.nii.gz"
    plain = segment(*files, model="srtm", reference="cerebellum", method="rwsl-km")
    result = segment(*files, model="srtm", reference=["cerebellum"], fwhm=8, combine={"brain": "grey+white"})
    assert dice(result.labels, raclopride.labels) > dice(plain.labels, raclopride.labels) > 0.5
    row = result.parameters["putamen"]
    assert abs(row["BPND"] - raclopride.parameters[6]["BPND"]) < 3 * row["BPND_se"] < 0.5 * row["BPND"]
    ratios = [result.parameters[name]["DVR"] for name in ("white", "brain", "grey")]
    assert ratios == sorted(ratios) and not result.motion.displacement.any()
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
    outcome = cli(*command(folder, tmp_path / "out", "--model", "2tcm-irr", "--method", "RWSL-KM"))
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


@pytest.mark.parametrize(
    "step", ["petlut.dpet.segmentation.result.write_tacs", "petlut.report.dpet.write_report"]
)
def test_an_interrupted_run_leaves_the_earlier_result_whole(cli, fdg_folder, tmp_path, monkeypatch, step):
    assert cli(*command(fdg_folder, tmp_path, "--model", "patlak", "--fwhm", 7)).status == 0
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(step, interrupt)
    assert cli(*command(fdg_folder, tmp_path, "--model", "patlak", "--fwhm", 4)).status != 0
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_later_fit_of_the_saved_curves_keeps_their_doubts(fdg_folder, paper, tmp_path):
    paper.save(tmp_path)
    again = dpet.fit(tmp_path / "sub-01_tacs.tsv", model="2tcm-irr", blood=fdg_folder / BLOOD)
    assert again["grey"]["Ki_se"] == pytest.approx(paper.parameters["grey"]["Ki_se"], 0.05)
    assert "partial volume" in again["grey"]["flags"]


@pytest.mark.parametrize("shape", [(1, 1, 9), (1, 2, 7), (2, 2, 3), (5, 6, 7)])
@pytest.mark.parametrize("frames", [1, 5])
def test_tiny_images_and_few_frames(random_problem, shape, frames):
    problem = random_problem(shape)
    problem = replace(problem, frames=problem.frames[:frames], durations=problem.durations[:frames])
    data = find_components(problem, np.ones(frames))
    first, second = (deblur(problem, data, Resolution(np.full(3, 3.0), True)) for _ in range(2))
    np.testing.assert_allclose(first.labelling.probabilities.sum(axis=0), 1, atol=1e-5)
    assert np.isfinite([first.labelling.curves, *first.shifts]).all() and np.isfinite(first.scale).all()
    assert np.array_equal(first.labelling.probabilities, second.labelling.probabilities)


def test_seeds_that_stray_from_pure_tissue_are_flagged(fdg, fdg_folder):
    seeds = np.where(fdg.seeds == 4, 0, fdg.seeds)
    rim = np.flatnonzero((fdg.labels == 4) & (seeds == 0) & ndimage.binary_dilation(fdg.labels != 4))
    seeds.flat[rim[:: len(rim) // 40]] = 4
    row = run(fdg_folder, seeds, fwhm=7).parameters["label-4"]
    assert "uncertain" in row["flags"] and abs(row["Ki"] - fdg.parameters[4]["Ki"]) < 2.5 * row["Ki_se"]
