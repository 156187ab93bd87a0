"""A dynamic image reduced to a few images, the principal components of its curves.

Frames are weighted by the counts that they hold. Nothing is measured from a single frame, since an early one
may be nearly empty.
"""

from dataclasses import dataclass

import numpy as np

from petlut.dpet.segmentation.problem import Problem
from petlut.dpet.study.grids import coarsened, nearest_known

FEWEST, MOST = 2, 4
# A component is kept if its power, in a coarse image, is this many times the median component's.
_SIGNAL_POWER = 4.0
_SPARE = 3
# Scatter and randoms keep a dim frame's noise from falling below that of this share of the brightest.
_LEAST_LEVEL = 0.2
# Tissue is what has this share of the activity of the brightest class but one.
_TISSUE_SHARE = 0.3
_COARSE_VOXELS = 3


@dataclass(frozen=True, eq=False)
class Components:
    """The first image is near the mean activity, and is scaled to 1 in tissue. Noise is alike in all."""

    images: np.ndarray
    """(components, *grid). A voxel without data has its nearest neighbour's values."""
    to_components: np.ndarray
    """(frames, components)"""
    to_curves: np.ndarray
    """(components, frames)"""
    holes: np.ndarray
    """The voxels without data."""
    tissue: np.ndarray
    speckle: np.ndarray
    """(*grid): a component that holds noise alone; zero if there are too few frames to have one."""
    noise: float
    """Its standard deviation in tissue."""


def find_components(problem: Problem, surviving: np.ndarray) -> Components:
    """`surviving` is the share of the tracer that has not decayed in each frame."""
    levels = np.maximum(problem.seed_curves.mean(axis=0), 0)
    levels = np.maximum(levels, _LEAST_LEVEL * levels.max()) + 1e-6 * problem.seed_curves.max()
    weights = np.sqrt(problem.durations * surviving / levels)
    coarse = np.array([coarsened(frame * problem.valid, _COARSE_VOXELS).ravel() for frame in problem.frames])
    coarse = coarse * weights[:, None]
    powers, directions = np.linalg.eigh(coarse @ coarse.T)
    powers, directions = powers[::-1], directions[:, ::-1] * (np.sign(directions[:, -1].sum()) or 1)
    count = int(np.clip(np.count_nonzero(powers > _SIGNAL_POWER * np.median(powers)), FEWEST, MOST))
    kept, spare = directions[:, :count], directions[:, MOST:][:, :_SPARE]
    mixed = spare.sum(axis=1) / np.sqrt(max(spare.shape[1], 1))
    seeded = np.sort(abs(problem.seed_curves * weights @ kept[:, 0]))
    bright = seeded[-2 if len(seeded) > 2 and seeded[-2] > 0 else -1]

    projection = np.vstack([kept.T, mixed]) * weights / bright
    images = np.tensordot(projection.astype(np.float32), problem.frames, 1)
    holes = ~problem.valid & ~images.any(axis=0)
    if holes.any():
        known = nearest_known(holes)
        images = np.array([image[known] for image in images])
    tissue = problem.valid & (abs(images[0]) > _TISSUE_SHARE)
    scale = float(abs(images[0][tissue]).mean())
    images /= scale
    weights /= bright * scale
    noise = float(np.sqrt(np.mean(images[-1][tissue] ** 2)))
    return Components(
        images[:-1], kept * weights[:, None], kept.T / weights, holes, tissue, images[-1], noise
    )
