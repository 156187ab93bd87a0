"""`fit --labels`: the regions' curves from a label image, and its names."""

import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest
from scipy import ndimage

from petlut import dpet
from petlut.dpet.segmentation.measure import measure_regions
from petlut.dpet.study.labels import load_labels
from petlut.support.errors import InputError

COLOURS = """#No. Label Name: R G B A

0 Unknown 0 0 0 0
3   Left-Cortex  205 62 78 0
7 WM 1 2 3 0
99 Absent 1 1 1 0
"""


def fit(folder, labels="anatomy_dseg.nii.gz", **options):
    blood = folder / "sub-01_recording-manual_blood.tsv"
    return dpet.fit(
        folder / "sub-01_pet.nii", labels=folder / labels, model="2tcm-irr", blood=blood, **options
    )


@pytest.mark.parametrize("flip", [1, -1])
def test_a_thin_shell_keeps_its_ratio_in_coarse_voxels(subject, flip):
    radius = np.linalg.norm(np.indices((64, 64, 64)) - np.reshape([31, 32.3, 30.6], (3, 1, 1, 1)), axis=0)
    labels = np.select([radius < 18, radius < 21], [1, 2], 3).astype(np.int16)
    sharp = np.array([0, 1, 4, 0.2])[labels]
    image = ndimage.gaussian_filter(sharp, 6 / 2.3548).reshape(16, 4, 16, 4, 16, 4).mean(axis=(1, 3, 5))
    pet, coarse = subject.pet(), np.diag([4.0, 4, 4, 1])
    coarse[:3, 3] = 1.5
    subject.image(pet.name, (image[..., None] * subject.curves()[0]).astype(np.float32), coarse)
    nibabel.Nifti1Image(labels, np.eye(4)).slicer[::flip].to_filename(subject.folder / "fine.nii")
    tacs = measure_regions(dpet.load_study(pet), subject.folder / "fine.nii", 6)[1]
    assert tacs.curves[1, -1] / tacs.curves[0, -1] == pytest.approx(4, rel=0.005)
    np.testing.assert_allclose(tacs.volumes, np.bincount(labels.ravel())[1:] / 1000)


def test_unmixed_regions_are_right_and_the_scalp_is_doubted(fdg, fdg_folder):
    result = fit(fdg_folder, fwhm=7)
    for label, name in ((3, "grey"), (4, "white"), (5, "cerebellum")):
        row, truth = result[name], fdg.parameters[label]["Ki"]
        assert row["flags"] == "ok" and abs(row["Ki"] - truth) < 2 * row["Ki_se"] < 0.2 * truth
    assert "too dim" in result["scalp"]["flags"]


def test_with_no_resolution_a_thin_region_is_flagged_and_its_error_is_wide(fdg, fdg_folder):
    result = fit(fdg_folder)
    row, truth = result["grey"], fdg.parameters[3]["Ki"]
    assert "thin for a PET image" in row["flags"] and 0.2 * truth < truth - row["Ki"] < 2 * row["Ki_se"]
    row, truth = result["white"], fdg.parameters[4]["Ki"]
    assert 0.1 * truth < row["Ki"] - truth < 2 * row["Ki_se"]


def test_an_image_with_no_blur_has_no_thin_regions(subject):
    assert [row["flags"] for row in subject.fit().parameters.rows()] == ["ok", "ok"]


def test_labels_that_are_not_registered_are_flagged(fdg_folder, tmp_path):
    folder = shutil.copytree(fdg_folder, tmp_path / "study")
    image = nibabel.load(folder / "anatomy_dseg.nii.gz")
    moved = np.roll(np.asarray(image.dataobj), 3, axis=1)
    nibabel.Nifti1Image(moved, image.affine).to_filename(folder / "anatomy_dseg.nii.gz")
    assert "mm off the image" in fit(folder, fwhm=7)["white"]["flags"]


@pytest.mark.parametrize(("fwhm", "flag"), [(4, "more blurred"), (6.3, "ok"), (7.7, "ok"), (12, "sharper")])
def test_a_width_that_is_far_off_is_flagged(fdg_folder, fwhm, flag):
    assert flag in fit(fdg_folder, fwhm=fwhm)["grey"]["flags"]


@pytest.mark.parametrize("table", ["aseg.ctab", "FreeSurferColorLUT.txt", "elsewhere.txt"])
def test_freesurfer_labels_and_colour_tables(subject, table):
    image = nibabel.Nifti1Image(subject.labels.astype(np.int32), subject.affine)
    turned = image.as_reoriented([[0, 1], [2, 1], [1, -1]])
    nibabel.MGHImage(np.asarray(turned.dataobj), turned.affine).to_filename(subject.folder / "aseg.mgz")
    (subject.folder / table).write_text(COLOURS)
    options = {"names": subject.folder / table} if table == "elsewhere.txt" else {}
    result = subject.fit(labels=subject.folder / "aseg.mgz", **options)
    assert result.parameters.names == ["Left-Cortex", "WM"]
    np.testing.assert_allclose(result.tacs.curves, subject.curves(), rtol=1e-5)
    assert str(subject.folder / table) in result.parameters.record.inputs


def test_a_dynamic_mgz_image(subject):
    image = nibabel.load(subject.pet())
    nibabel.MGHImage(np.asarray(image.dataobj), image.affine).to_filename(subject.folder / "sub-01_pet.mgz")
    assert subject.recovered(subject.fit(pet=subject.folder / "sub-01_pet.mgz"))


def test_a_faulty_colour_table_and_a_cut_mgz_are_explained(subject):
    study, path = dpet.load_study(subject.pet()), subject.folder / "aseg.mgh"
    nibabel.MGHImage(subject.labels, subject.affine).to_filename(path)
    path.with_suffix(".ctab").write_text(COLOURS + "12 Left Putamen 1 2 3 0\n")
    with pytest.raises(InputError, match="line 7"):
        load_labels(path, study)
    for length in (10, 300):
        path.with_name("cut.mgh").write_bytes(path.read_bytes()[:length])
        with pytest.raises(InputError, match="cut short"):
            load_labels(path.with_name("cut.mgh"), study)


def test_an_image_too_large_for_the_address_space_is_refused_before_it_is_read(subject):
    pet, header = subject.pet(name="sub-01_pet.nii"), nibabel.Nifti1Header()
    header.set_data_shape((200, 200, 200, len(subject.frames)))
    pet.write_bytes(header.binaryblock + bytes(4))
    limited = (
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_AS, (2_000_000_000,) * 2);"
        "runpy.run_module('petlut', run_name='__main__')"
    )
    files = [pet, "--seeds", subject.dseg(), "--reference", "3", "-o", subject.folder / "out"]
    command = [sys.executable, "-c", limited, "segment", "--model", "srtm", *files]
    outcome = subprocess.run(command, capture_output=True, text=True, check=False)
    assert outcome.returncode == 2 and "GB of memory" in outcome.stderr and "Traceback" not in outcome.stderr
