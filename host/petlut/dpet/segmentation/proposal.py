"""Seeds proposed from the curves alone, for a person to check and name."""

import numpy as np
from scipy import ndimage

from petlut.dpet.segmentation.blur import Blur, Fwhm, fwhm_per_axis
from petlut.dpet.segmentation.components import find_components
from petlut.dpet.segmentation.problem import Problem
from petlut.dpet.segmentation.resolution import guessed
from petlut.dpet.segmentation.seeds import MAX_CLASSES
from petlut.dpet.study.dynamic_image import Study
from petlut.dpet.study.labels import Labels
from petlut.support.errors import InputError

SEEDS_PER_CLASS = 40
# Blur makes every level between two tissues, but only on slopes. Voxels flatter than this share of all
# lie on a plateau, a ridge or a valley, where a tissue is purest.
_FLAT_SHARE = 0.35
_AIR_SHARE = 0.04
_TOP_SHARE = 0.9
# Curves are divided by this power of their level, so that dim tissues get classes too.
_COMPRESSION = 0.25
_MOST_VOXELS = 20_000
_ROUNDS = 30
_LEVEL_PERCENTILES = (1, 99.9)


def propose_seeds(study: Study, classes: int = 6, fwhm: Fwhm | None = None) -> Labels:
    """Seeds of up to that many classes, numbered from the dimmest. The same study gives the same seeds."""
    if not 2 <= classes <= MAX_CLASSES:
        raise InputError(f"Seeds can be proposed for 2 to {MAX_CLASSES} classes, not {classes}.")
    if min(sorted(study.shape)[1:]) < 3 or not (study.mean_curve() > 0).any():
        raise InputError("The image is too small, or has no activity, so there are no seeds to propose.")
    spacing, frames = tuple(study.spacing[::-1].tolist()), np.ascontiguousarray(study.data.T)
    valid = np.ascontiguousarray(study.valid.T)
    total = np.tensordot(study.frames.duration.astype(np.float32), frames, 1)
    bright = valid & (total >= total[valid].mean())
    problem = Problem(frames, valid, bright.astype(np.int16) - 1, spacing, study.frames.duration)
    data = find_components(problem, study.frames.surviving)
    widths = guessed(data.speckle, data.tissue, spacing).fwhm if fwhm is None else fwhm_per_axis(fwhm)[::-1]
    smooth = Blur(valid.shape, spacing, widths / 2)(data.images)
    level = np.maximum(smooth[0], _AIR_SHARE)
    slope = ndimage.gaussian_gradient_magnitude(np.log(level), widths / spacing / 4)

    rng = np.random.default_rng(0)
    body = valid & (smooth[0] > _AIR_SHARE)
    air = np.flatnonzero(valid & ~body & (slope == 0))
    groups = [air] if len(air) else []
    # The brightest structure is often too small for clustering to give it a class.
    top = body & (smooth[0] >= _TOP_SHARE * np.percentile(smooth[0][body], _LEVEL_PERCENTILES[1]))
    rest = body & ~ndimage.maximum_filter(top, 2 * np.ceil(widths / spacing).astype(int) + 1)
    brightest = [np.flatnonzero(top)] if rest.any() and classes > len(groups) + 1 else []
    body = rest if brightest else body
    flat = rng.permutation(np.flatnonzero(body & (slope <= np.quantile(slope[body], _FLAT_SHARE))))
    ridges = np.flatnonzero(body & (smooth[0] == ndimage.maximum_filter(smooth[0], 3)))
    places = np.unique(np.r_[flat[:_MOST_VOXELS], rng.permutation(ridges)[: _MOST_VOXELS // 4]])
    features = smooth.reshape(len(smooth), -1)[:, places].T / level.ravel()[places, None] ** _COMPRESSION
    groups += [
        places[members] for members in _cores(features, classes - len(groups) - len(brightest))
    ] + brightest

    seeds = np.zeros(valid.shape, np.int32)
    for label, group in enumerate(groups, 1):
        seeds.flat[rng.permutation(group)[:SEEDS_PER_CLASS]] = label
    names = {label: f"class-{label}" for label in range(1, len(groups) + 1)}
    return Labels(seeds.T, names | ({1: "background"} if len(air) else {}), tuple(names))


def _cores(features: np.ndarray, count: int) -> list[np.ndarray]:
    """K-means from evenly spaced levels; of each cluster, the half that is nearer its centre."""
    centres = np.zeros((count, features.shape[1]))
    dimmest, brightest = np.percentile(features[:, 0], _LEVEL_PERCENTILES)
    centres[:, 0] = np.linspace(dimmest, brightest, count)
    for _ in range(_ROUNDS):
        distances = np.linalg.norm(features[:, None] - centres, axis=2)
        nearest = distances.argmin(axis=1)
        for index in np.unique(nearest):
            centres[index] = features[nearest == index].mean(axis=0)
    clusters = [(np.flatnonzero(nearest == index), index) for index in np.argsort(centres[:, 0])]
    return [
        members[distances[members, index] <= np.median(distances[members, index])]
        for members, index in clusters
        if len(members)
    ]
