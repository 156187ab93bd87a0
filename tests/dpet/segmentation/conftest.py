import numpy as np
import pytest

from petlut.dpet.segmentation.problem import UNLABELLED, Problem
from petlut_sim.phantoms.phantom import make_phantom


@pytest.fixture(scope="session")
def fdg():
    return make_phantom("fdg", noise=6, fwhm=7, seed=901)


@pytest.fixture(scope="session")
def fdg_folder(fdg, tmp_path_factory):
    """Shared by every test, so only to be read."""
    return fdg.save(tmp_path_factory.mktemp("fdg")).parent


@pytest.fixture(scope="session")
def raclopride():
    return make_phantom("raclopride", noise=8, fwhm=8, seed=902, shape=(56, 60, 30), seeds_per_class=30)


@pytest.fixture(scope="session")
def raclopride_folder(raclopride, tmp_path_factory):
    return raclopride.save(tmp_path_factory.mktemp("raclopride")).parent


@pytest.fixture
def dice():
    """Mean Dice over the four brain regions."""

    def score(labels, truth):
        pairs = [(labels == label, truth == label) for label in (3, 4, 5, 6)]
        return np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs])

    return score


@pytest.fixture
def random_problem():
    def make(shape, seed=0, classes=3, spacing=(1.0, 1.0, 1.0), valid=None):
        rng = np.random.default_rng(seed)
        valid = np.ones(shape, bool) if valid is None else valid
        seeds = np.full(shape, UNLABELLED, np.int16)
        seeds.flat[rng.choice(np.flatnonzero(valid), 2 * classes, replace=False)] = list(range(classes)) * 2
        frames = rng.uniform(1, 2, (5, *shape)).astype(np.float32)
        return Problem(frames, valid, seeds, spacing, np.array([10.0, 10, 30, 60, 300]))

    return make
