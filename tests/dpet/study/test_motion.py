from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from petlut import dpet
from petlut.dpet.study.grids import coarsened
from petlut.dpet.study.motion import realigned
from petlut.dpet.study.resampling import resample
from petlut_sim.phantoms.anatomy import Anatomy
from petlut_sim.phantoms.phantom import make_phantom

BLOOD = "sub-01_recording-manual_blood.tsv"


@pytest.fixture(scope="module")
def still(tmp_path_factory):
    phantom = make_phantom(noise=6, fwhm=7, seed=910)
    return phantom, dpet.load_study(phantom.save(tmp_path_factory.mktemp("still")))


def shifted(study, millimetres):
    """Each frame moved along y, by another interpolation than the one under test."""
    frames = [
        ndimage.shift(study.data[..., n], (0, mm / 2, 0), mode="nearest") if mm else study.data[..., n]
        for n, mm in enumerate(millimetres)
    ]
    return replace(study, data=np.asfortranarray(np.stack(frames, axis=-1)))


def test_a_still_head_is_left_alone(still):
    phantom, study = still
    same, motion = realigned(study, phantom.seeds)
    assert same is study and not motion.notes() and not motion.flags()


@pytest.mark.parametrize("size", [2, 3, 12])
@pytest.mark.parametrize("moved", [slice(38, None), slice(None, 38), slice(40, 41)])
def test_frames_return_to_the_pose_of_the_seeds(still, size, moved):
    phantom, study = still
    steps = np.zeros(46)
    steps[moved] = size
    moving = shifted(study, steps)
    before = moving.data.copy()
    result, motion = realigned(moving, phantom.seeds)
    np.testing.assert_allclose(motion.displacement, steps, atol=0.5)
    inner = np.s_[:, 8:-8, :, 30:]
    assert np.std((result.data - study.data)[inner]) < 0.4 * np.std((before - study.data)[inner])
    assert bool(motion.flags()) == (size > 10) and np.array_equal(moving.data, before)


def test_fine_labels_choose_the_pose_that_they_were_drawn_in(still, tmp_path):
    phantom, study = still
    steps = -1.5 * (np.arange(46) >= 38)
    pet = replace(phantom, data=shifted(study, steps).data).save(tmp_path)
    result = dpet.fit(
        pet, labels=tmp_path / "anatomy_dseg.nii.gz", model="patlak", blood=tmp_path / BLOOD, fwhm=7
    )
    assert "and 8 frames were realigned" in " ".join(result.parameters.notes)


def test_a_slow_drift_is_followed(tmp_path):
    phantom = make_phantom(noise=6, fwhm=7, drift=3, seed=913)
    study, motion = realigned(dpet.load_study(phantom.save(tmp_path)), phantom.labels)
    slid = np.linalg.norm((motion.poses - motion.poses[-1])[:, :3] @ [0, 54, 45, 1], axis=1) * 2
    expected = 3 * (study.frames.mid[-1] - study.frames.mid) / study.frames.end[-1]
    late = study.frames.start >= 600
    np.testing.assert_allclose(slid[late], expected[late], atol=0.5)


def test_a_head_that_sinks_and_returns_is_followed(still):
    phantom, study = still
    steps = 2 * np.sin(np.pi * study.frames.mid / study.frames.end[-1])
    poses = realigned(shifted(study, steps), phantom.labels)[1].poses
    assert np.std((2 * poses[:, 1] @ [0, 54, 45, 1] - steps)[study.frames.start >= 1200]) < 0.25


def test_the_small_moves_of_a_restless_head_are_followed_too(still):
    phantom, study = still
    steps = np.zeros(46)
    steps[30:] = np.tile([3, 4, 0, 1, -3, -4, 1, 0], 2)
    poses = realigned(shifted(study, steps), phantom.labels)[1].poses
    assert np.std((2 * poses[:, 1] @ [0, 54, 45, 1] - steps)[30:]) < 0.25


@pytest.mark.parametrize(("edge", "minutes"), [(60, 5), (60, -60), (72, 20)])
@pytest.mark.parametrize("move", [0, 4])
def test_regions_that_change_contrast_move_only_if_they_do(still, edge, minutes, move):
    study = still[1]
    regions = np.zeros(study.shape, int)
    regions[:, 35:50, 30:60], regions[:, 50:edge, 30:60] = 1, 2
    time = study.frames.mid / 60
    curves = np.array([0 * time, np.exp(-time / 60), np.exp(-time / minutes)], np.float32)
    data = np.asfortranarray(ndimage.gaussian_filter(curves[regions], (0, 1.5, 1.5, 0)))
    moving = shifted(replace(study, data=data), move * (np.arange(46) >= 40))
    assert realigned(moving, regions)[1].displacement.any() == bool(move)


def test_a_growing_lesion_is_not_a_drift(still):
    phantom, study = still
    uptake = 4 * study.data[..., -1].max() * study.frames.mid / study.frames.end[-1]
    for centre in np.random.default_rng(0).permutation(np.argwhere(phantom.labels == 3))[:8]:
        ball = np.linalg.norm(np.indices(study.shape).T - centre, axis=-1).T < 10
        lesion = ndimage.gaussian_filter(ball.astype(float), 1.5)[..., None] * uptake
        data = np.asfortranarray(study.data + lesion, np.float32)
        assert realigned(replace(study, data=data), phantom.labels)[1].displacement.max() < 1


def ring(thickness):
    radius = np.linalg.norm(np.indices((200, 200)) - 99.3, axis=0)[..., None]
    labels = np.select([radius < 12, radius < 65, radius < 65 + thickness, radius < 86], [4, 3, 2, 5], 1)
    names = dict(enumerate(["background", "grey", "white", "putamen", "scalp"], 1))
    return Anatomy(labels.astype(np.uint8), names, (2.0, 2.0, 2.0), (2, 2, 1))


@pytest.mark.parametrize("thickness", [3, 6, 10])
def test_a_round_phantom_does_not_turn_and_its_thin_shell_is_doubted(tmp_path, thickness):
    pet = make_phantom(anatomy=ring(thickness), fwhm=6.5, noise=5).save(tmp_path)
    result = dpet.segment(pet, tmp_path / "seeds.nii.gz", model="patlak", blood=tmp_path / BLOOD, fwhm=6.5)
    assert not result.motion.displacement.any()
    assert ("uncertain" in result.parameters["grey"]["flags"]) == (thickness < 10)


def test_a_turn_and_shift_of_a_volume(tmp_path):
    settings = {"scanner": "gaussian", "shape": (56, 60, 30), "noise": 10, "motion": 4, "seed": 911}
    phantom = make_phantom("raclopride", **settings)
    result, motion = realigned(dpet.load_study(phantom.save(tmp_path)), phantom.labels)
    late = result.frames.start >= 1800
    assert not motion.displacement[~late].any() and np.allclose(motion.displacement[late], 4.3, atol=0.5)
    assert not realigned(result, phantom.labels)[1].displacement.any()


def test_both_commands_correct_motion_or_flag_it(tmp_path, cli):
    phantom = make_phantom(noise=6, fwhm=7, motion=3, seed=912)
    pet, options = (
        phantom.save(tmp_path),
        {"model": "patlak", "blood": tmp_path / BLOOD, "fwhm": 7, "vb": 0.04},
    )
    for keep in (False, True):
        tables = (
            dpet.fit(pet, labels=tmp_path / "anatomy_dseg.nii.gz", keep_motion=keep, **options).parameters,
            dpet.segment(pet, tmp_path / "seeds.nii.gz", keep_motion=keep, **options).parameters,
        )
        for table in tables:
            assert ("head moved" in table["white"]["flags"]) == keep and "head moved" in " ".join(table.notes)
            assert keep or table["white"]["Ki"] == pytest.approx(phantom.parameters[4]["Ki"], rel=0.1)


def test_resampling_is_exact_for_a_quadratic():
    x, y, z = np.indices((9, 10, 11)).astype(np.float32)
    pose = np.array([[1, 0.02, 0, 0.3], [0, 1, 0.01, -0.4], [0.03, 0, 1, 0.2], [0, 0, 0, 1]])
    u, v, w = np.tensordot(pose[:3], [x, y, z, np.ones_like(x)], 1)
    result = np.empty((11, 10, 9), np.float32)
    resample(np.ascontiguousarray((x * x + y * z).T), pose, result)
    np.testing.assert_allclose(result.T[2:-3, 2:-3, 2:-3], (u * u + v * w)[2:-3, 2:-3, 2:-3], rtol=1e-5)


def test_coarse_voxels_are_means_even_at_a_ragged_face():
    assert coarsened(np.arange(5.0).reshape(1, 5, 1), 2).ravel().tolist() == [0.5, 2.5, 4]
