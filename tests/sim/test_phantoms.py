import numpy as np
import pytest
from scipy import ndimage

from petlut.dpet.kinetics.fitting import fit_curves
from petlut.dpet.segmentation.unmix import region_curves
from petlut.dpet.study.blood import read_blood
from petlut.dpet.study.dynamic_image import load_study
from petlut.formats.text.delimited import read_table
from petlut_sim.phantoms.phantom import make_phantom


@pytest.mark.parametrize(
    ("tracer", "shape", "model", "outcome"),
    [("fdg", None, "2tcm-irr", "Ki"), ("raclopride", (48, 48, 30), "1tcm", "VT")],
)
def test_the_files_give_back_the_stated_truth(tmp_path, tracer, shape, model, outcome):
    phantom = make_phantom(tracer, scanner="gaussian", noise=0.5, shape=shape)
    study = load_study(phantom.save(tmp_path))
    blood = read_blood(tmp_path / "sub-01_recording-manual_blood.tsv", study.scan, study.mean_curve())
    curves = region_curves(study.data, phantom.labels, study.spacing, 8).curves
    fits = fit_curves(curves[1:], study.frames, model, blood=blood)
    truth = read_table(tmp_path / "truth_dseg.tsv", [outcome]).numbers(outcome, missing=True)
    np.testing.assert_allclose(fits.values[outcome], truth[1:], rtol=0.01)
    seeded = phantom.seeds > 0
    assert np.array_equal(phantom.seeds[seeded], phantom.labels[seeded])


@pytest.mark.parametrize(("width", "correlation"), [(0, 0.0), (4, 0.707)])
def test_noise_has_the_asked_size_and_correlation(width, correlation):
    clean, noisy = (
        make_phantom(scanner="gaussian", noise=noise, noise_fwhm=width, seed=3) for noise in (0, 20)
    )
    last = (noisy.data - clean.data)[0, ..., -1]
    assert last.std() == pytest.approx(0.2 * clean.curves[2, -1], rel=0.01)
    assert np.corrcoef(last[1:].ravel(), last[:-1].ravel())[0, 1] == pytest.approx(correlation, abs=0.04)


def test_reconstructed_frames_have_the_stated_activity_resolution_and_noise():
    clean, noisy = (make_phantom(noise=noise, fwhm=7, seed=4) for noise in (0, 10))
    image, sharp = clean.data[0, ..., -1], clean.curves[clean.anatomy.labels[0] - 1, -1]

    def misfit(fwhm):
        blurred = ndimage.gaussian_filter(sharp, fwhm / 2.355).reshape(109, 2, 91, 2).mean(axis=(1, 3))
        return np.std(image - blurred)

    assert misfit(7) < min(misfit(6), misfit(8), 0.02 * image.max())
    noise = noisy.data[..., -1] - clean.data[..., -1]
    assert noise[clean.labels == 3].std() == pytest.approx(0.1 * clean.curves[2, -1], rel=0.2)
    assert noise[clean.labels == 2].std() < 0.5 * noise[clean.labels == 3].std()
    assert np.corrcoef(noise[0, 1:].ravel(), noise[0, :-1].ravel())[0, 1] > 0.6
    assert noisy.data.min() >= 0 and np.median(noisy.data[..., 0]) < 0.05 * noisy.data[..., 0].mean()


def test_uneven_tissue_keeps_its_mean():
    even, uneven = (make_phantom(scanner="gaussian", noise=0, fwhm=0.1, uneven=n) for n in (0, 10))
    ratio = uneven.data[even.labels == 3][:, -1] / even.curves[2, -1]
    assert ratio.mean() == pytest.approx(1, abs=1e-3) and 0.06 < ratio.std() < 0.16


def test_the_command_repeats_itself_and_spares_a_real_study(cli, tmp_path):
    images = []
    for seed in (1, 2, 1):
        assert cli("simulate", "phantom", "--seed", seed, "-o", tmp_path).status == 0
        images.append((tmp_path / "sub-01_pet.nii").read_bytes())
    assert images[0] == images[2] != images[1]
    (tmp_path / "sub-01_pet.json").write_text("{}")
    outcome = cli("simulate", "phantom", "-o", tmp_path)
    assert outcome.status == 2 and (tmp_path / "sub-01_pet.nii").read_bytes() == images[0]


@pytest.mark.parametrize(
    "options",
    [
        ("--noise", "-1"),
        ("--fwhm", "0"),
        ("--noise-fwhm", "9"),
        ("--motion", "nan"),
        ("--shape", 3, 3, 3),
        ("--shape", *[99_999] * 3),
        ("--voxel", 2, 0, 2),
    ],
)
def test_impossible_phantoms_are_refused(cli, tmp_path, options):
    assert cli("simulate", "phantom", *options, "-o", tmp_path / "out").status == 2
    assert not (tmp_path / "out").exists()
