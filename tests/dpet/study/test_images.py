import nibabel
import numpy as np
import pytest

from petlut import InputError, dpet
from petlut.dpet.study.images import write_image
from petlut.dpet.study.labels import load_labels


@pytest.mark.parametrize("turn", [[[0, -1], [1, 1], [2, 1]], [[2, 1], [0, -1], [1, -1]]])
def test_labels_in_another_orientation_go_by_the_affines(subject, turn):
    nibabel.load(subject.dseg()).as_reoriented(turn).to_filename(subject.folder / "turned.nii")
    labels = load_labels(subject.folder / "turned.nii", dpet.load_study(subject.pet()))
    assert np.array_equal(labels.data, subject.labels)


def test_finer_labels_are_regridded_and_sparse_ones_survive(subject):
    study = dpet.load_study(subject.pet())
    affine = subject.affine @ nibabel.affines.from_matvec(np.eye(3) / 3, [-1 / 3] * 3)
    fine = subject.labels.repeat(3, 0).repeat(3, 1).repeat(3, 2)
    fine[6, 0, 0] = 9
    path = subject.image("fine.nii", fine, affine)
    assert np.array_equal(load_labels(path, study).data, subject.labels)
    assert load_labels(path, study, sparse=True).data[2, 0, 0] == 9


def test_unusable_labels_are_refused(subject):
    far = nibabel.affines.from_matvec(np.eye(3), [500, 0, 0])
    for values, affine, cause in (
        (subject.labels, far, "By their affines"),
        (subject.labels * 0.3, None, "whole numbers"),
        (subject.labels * 0, None, "zero everywhere"),
        (np.stack([subject.labels] * 2, axis=-1), None, "single volumes"),
    ):
        with pytest.raises(InputError, match=cause):
            subject.fit(labels=subject.image("bad.nii", values, affine))


def test_voxels_that_are_nan_or_masked_are_left_out(subject):
    data = nibabel.load(subject.pet()).get_fdata()
    data[0, 0, 0], data[1, 1, 1, 5], data[5, 4, 3] = np.nan, np.inf, 1e9
    mask = subject.image("mask.nii", (data[..., 0] != 1e9).astype(np.uint8))
    pet = subject.image("sub-01_pet.nii.gz", data)
    assert subject.recovered(subject.fit(pet, mask=mask))
    result = subject.fit(pet, mask=mask, model="logan", maps=True)
    vt = result.maps.images["VT"]
    assert all(np.isfinite(image).all() for image in result.maps.images.values())
    assert [vt[0, 0, 0], vt[1, 1, 1], vt[5, 4, 3], vt[2, 0, 0]] == [0, 0, 0, 0]
    assert [vt[0, 1, 0], vt[4, 2, 2]] == pytest.approx([result[name]["VT"] for name in subject.rates])


def test_a_label_without_voxels_keeps_its_row(subject):
    labels = subject.dseg()
    subject.table("dseg.tsv", {"index": [7, 5, 3], "name": ["white", "pons", "cortex"]})
    result = subject.fit(labels=labels)
    assert subject.recovered(result)
    assert (result["pons"]["index"], result["pons"]["flags"]) == (5, "no usable voxels")


def test_an_image_too_large_for_memory_is_refused_from_its_header(subject):
    pet = subject.pet(name="sub-01_pet.nii")
    header = nibabel.load(pet).header
    header.set_data_shape((20_000, 20_000, 20_000, len(subject.frames)))
    pet.write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(InputError, match="GB of memory"):
        dpet.load_study(pet)


@pytest.mark.parametrize("name", ["sub-01_pet.nii", "sub-01_pet.nii.gz"])
@pytest.mark.parametrize("kept", [0, 20, 200, 400, -5])
def test_a_cut_image_is_refused(subject, name, kept):
    pet = subject.pet(name=name)
    pet.write_bytes(pet.read_bytes()[:kept])
    with pytest.raises(InputError, match="cut short"):
        dpet.load_study(pet)


def test_scaled_integers_and_single_slices_load(subject):
    data = nibabel.load(subject.pet()).get_fdata()[:, :, 1]
    image = nibabel.Nifti1Image(data, subject.affine, dtype=np.int16)
    image.to_filename(subject.folder / "sub-01_pet.nii")
    study = dpet.load_study(subject.folder / "sub-01_pet.nii")
    assert study.data[:, :, 0] == pytest.approx(data, abs=1)


def test_outputs_keep_the_inputs_geometry(subject):
    image = nibabel.load(subject.pet())
    image.set_qform(np.diag([-2.0, 3, 4, 1]), "scanner")
    image.set_sform(subject.affine, "mni")
    image.to_filename(subject.folder / "sub-01_pet.nii")
    study = dpet.load_study(subject.folder / "sub-01_pet.nii")
    write_image(subject.folder / "out.nii.gz", subject.labels.astype(np.int64), study)
    written = nibabel.load(subject.folder / "out.nii.gz")
    assert np.array_equal(written.dataobj, subject.labels)
    assert np.array_equal(written.affine, subject.affine)
    assert np.allclose(written.get_qform(), image.get_qform())
    assert (written.header["qform_code"], written.header["sform_code"]) == (1, 4)
    assert written.header.get_zooms() == (2, 3, 4)
