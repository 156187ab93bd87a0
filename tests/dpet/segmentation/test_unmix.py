import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from petlut.dpet.segmentation.blur import FWHM_PER_SIGMA, Blur, along_axes, blur_matrices
from petlut.dpet.segmentation.unmix import region_curves
from petlut.support.errors import InputError
from petlut_sim.phantoms.phantom import make_phantom

SPACING = (2.0, 2.5, 3.0)


def blurred(sharp, fwhm):
    return ndimage.gaussian_filter(sharp, [*(np.divide(fwhm, SPACING) / FWHM_PER_SIGMA), 0][: sharp.ndim])


@given(st.tuples(*[st.integers(1, 9)] * 3), st.tuples(*[st.floats(1, 12)] * 3))
def test_the_matrices_are_a_gaussian_filter(shape, fwhm):
    volume = np.random.default_rng(0).random(shape)
    np.testing.assert_allclose(along_axes(blur_matrices(shape, SPACING, fwhm), volume), blurred(volume, fwhm))


@given(st.tuples(*[st.integers(1, 9)] * 3), st.floats(1, 12), st.integers(1, 12))
def test_undoing_is_landwebers_method(shape, fwhm, steps):
    image, blur = np.random.default_rng(0).random(shape, np.float32), Blur(shape, SPACING, fwhm)
    estimate = np.zeros(shape)
    for _ in range(steps):
        estimate += blurred(image - blurred(estimate, fwhm), fwhm)
    np.testing.assert_allclose(blur.undo(image, steps), estimate, atol=0.01)


def test_a_hundred_regions_unmix_exactly_around_missing_voxels():
    rng = np.random.default_rng(1)
    cubes = np.arange(100).reshape(5, 5, 4).repeat(4, 0).repeat(4, 1).repeat(4, 2)
    curves = rng.uniform(1, 9, (100, 3))
    frames = blurred(curves[cubes], (6, 7, 8))
    frames[rng.random(cubes.shape) < 0.05, 1] = np.nan
    found = region_curves(frames, 1000 + 7 * cubes, SPACING, (6, 7, 8))
    assert found.labels.tolist() == list(range(1000, 1700, 7))
    np.testing.assert_allclose(found.curves, curves, rtol=1e-6)


def test_plain_means_leave_out_what_is_masked_or_missing():
    frames = np.arange(12.0).reshape(6, 1, 1, 2)
    frames[1, 0, 0, 1] = np.nan
    labels, mask = np.array([[5, 5, 5, 0, 2, 9], [1, 1, 1, 1, 1, 0]]).reshape(2, 6, 1, 1)
    found = region_curves(frames, labels, SPACING, mask=mask)
    assert (found.labels.tolist(), found.voxels.tolist()) == ([2, 5], [1, 2])
    assert found.curves.tolist() == [[8, 9], [2, 3]]


@pytest.mark.parametrize(
    ("kept", "tolerance"), [((1, 2, 3, 4, 5, 6), 0.02), ((3, 4, 5, 6), 0.03), ((6,), 0.02), ((3, 5), 0.06)]
)
def test_unlabelled_tissue_does_not_bias_the_regions(kept, tolerance):
    fdg = make_phantom(scanner="gaussian", seed=901)
    labels = fdg.labels * np.isin(fdg.labels, kept)
    found = region_curves(fdg.data, labels, fdg.spacing, 8)
    brain = found.labels > 2
    late = found.curves[brain, -14:].mean(axis=1)
    np.testing.assert_allclose(late, fdg.curves[found.labels[brain] - 1, -14:].mean(axis=1), rtol=tolerance)


@pytest.mark.parametrize("fwhm", [0, -1, np.nan, 800, (4, 4)])
def test_an_impossible_resolution_is_refused(fdg, fwhm):
    with pytest.raises(InputError, match="FWHM"):
        region_curves(fdg.data, fdg.labels, fdg.spacing, fwhm)
