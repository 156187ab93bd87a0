"""The neighbourhood kernels against the same sums over every bin and every Gaussian."""

import numpy as np
import pytest
from scipy import stats

from petlut.calibration.model.mixture import Mixture, rebinned
from petlut.calibration.numbering import em

SHAPE = (48, 64)
BINS = np.moveaxis(np.indices(SHAPE), 0, -1)[..., ::-1] + 0.5


def random_gaussians(seed):
    rng = np.random.default_rng(seed)
    sx, sy, tilt = rng.uniform(1.5, 6, (3, 7, 2))
    means = rng.uniform((0, 0), SHAPE[::-1], (7, 1, 2)).repeat(2, axis=1)
    weights = rng.dirichlet(np.full(14, 5)).reshape(7, 2)
    return np.dstack([weights, means, sx * sx, (tilt - 3.75) / 3 * sx * sy, sy * sy])


def naive(gaussians):
    def one(w, x, y, xx, xy, yy):
        return w * stats.multivariate_normal((x, y), [[xx, xy], [xy, yy]]).pdf(BINS)

    return np.array([[one(*part) for part in parts] for parts in gaussians])


@pytest.mark.parametrize("seed", range(8))
def test_density_table_and_errors_match_the_naive_sums(seed):
    mixture = Mixture(SHAPE, random_gaussians(seed))
    crystals = naive(mixture.gaussians).sum(axis=1)
    assert mixture.density(SHAPE) == pytest.approx(crystals.sum(axis=0) / crystals.sum(), abs=1e-12)
    table, reached = mixture.table(SHAPE), crystals.max(axis=0) > 1e-13
    assert np.array_equal(table[reached], crystals.argmax(axis=0)[reached])
    outside = [density[table != crystal].sum() / density.sum() for crystal, density in enumerate(crystals)]
    assert mixture.errors(table) == pytest.approx(outside, abs=3e-3)


@pytest.mark.parametrize("seed", range(4))
def test_the_e_step_matches_the_naive_sums(seed):
    gaussians, counts = random_gaussians(seed), np.random.default_rng(seed).poisson(5.0, SHAPE).astype(float)
    parts = naive(gaussians)
    density = parts.sum(axis=(0, 1)) + 1e-5
    sums, flat, found = em.expectation(counts, gaussians, 1e-5, 1e-18)
    dx, dy = np.moveaxis(BINS - gaussians[:, :, None, None, 1:3], -1, 0)
    expected = [
        (parts * counts / density * f).sum(axis=(2, 3)) for f in (1, dx, dy, dx * dx, dx * dy, dy * dy)
    ]
    assert sums == pytest.approx(np.stack(expected, axis=-1), rel=1e-6, abs=1e-6)
    assert flat + sums[..., 0].sum() == pytest.approx(counts.sum())
    assert em.likelihood(counts, found) == pytest.approx(np.average(np.log(density), weights=counts))


def test_bins_beyond_every_crystal_go_to_the_nearest_cell():
    gaussians = np.array([[[0.45, 20, 24, 1, 0, 1]], [[0.45, 44, 24, 1, 0, 1]]], float)
    assert np.array_equal(Mixture(SHAPE, gaussians, 0.1).table(SHAPE), BINS[..., 0] > 32)


def test_rebinning_there_and_back_changes_nothing():
    gaussians, scale = random_gaussians(0), np.array([0.5, 0.25])
    gaussians[..., 4] = 0
    assert rebinned(rebinned(gaussians, scale), 1 / scale) == pytest.approx(gaussians)


@pytest.mark.parametrize("degrees", [3, 30, 45, 80, 135])
def test_a_thin_slanting_streak_is_followed_to_its_ends(degrees):
    along = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    xx, xy, _, yy = (100 * np.outer(along, along) + 0.2 * np.eye(2)).ravel()
    gaussians = np.array([[[1, 30, 22, xx, xy, yy]]])
    sums, _, density = em.expectation(np.ones(SHAPE), gaussians, 1.0, 1e-14)
    assert density - 1 == pytest.approx(naive(gaussians)[0, 0], abs=1e-12)
    assert sums[0, 0, 0] == pytest.approx(np.sum(1 - 1 / density))
