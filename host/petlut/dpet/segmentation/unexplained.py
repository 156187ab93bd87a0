"""What the classes do not explain, and which classes have swallowed it."""

import numpy as np
from scipy import ndimage

from petlut.dpet.segmentation.blur import Blur
from petlut.dpet.segmentation.components import Components

UNEXPLAINED_SHARE = 0.2
"""A misfit above this share of the activity is more than uneven tissue."""
_NOISE_MARGIN = 3.0
# A patch smaller than this share of one resolution element is taken for chance.
_LEAST_ELEMENTS = 0.2
# A class is named if it holds this share of a patch.
_LEAST_HELD = 0.25


def unexplained_map(data: Components, levels: np.ndarray, seen: np.ndarray, blur: Blur) -> np.ndarray:
    """The smoothed misfit of classes with these `levels` and blurred probabilities, less what noise gives.

    What a share of some other class would explain is left out, since tissues mix more finely than labels.
    The rest is given as a share of the classes' activity there, or of the mean in tissue if that is more.
    """
    levels = levels.astype(np.float32)
    picture = np.tensordot(levels.T, seen, 1)
    residual, picture = blur((data.images - picture) * ~data.holes), blur(picture)
    misfit = np.sum(residual**2, axis=0)
    for level in levels:
        towards = level[:, None, None, None] - picture
        share = np.clip(np.sum(residual * towards, axis=0) / (np.sum(towards**2, axis=0) + 1e-12), 0, 1)
        np.minimum(misfit, np.sum((residual - share * towards) ** 2, axis=0), out=misfit)
    activity = np.maximum(picture[0], 1)
    noise = float(np.sqrt(np.mean(blur(data.speckle)[data.tissue] ** 2)))
    chance = (_NOISE_MARGIN * noise) ** 2 * activity
    return np.sqrt(np.maximum(misfit - chance, 0)) / activity


def patches(unexplained: np.ndarray, element: float) -> np.ndarray:
    """The places that no class explains, numbered from 1. `element` is the voxels in one FWHM cubed."""
    numbers = ndimage.label(unexplained > UNEXPLAINED_SHARE)[0]
    large = np.bincount(numbers.ravel()) >= _LEAST_ELEMENTS * element
    large[0] = False
    return (np.cumsum(large) * large).astype(np.int32)[numbers]


def swallowed(numbers: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """For each class of `labels`, how many voxels it has in the patches of which it holds a fair part."""
    inside = (numbers > 0) & (labels >= 0)
    held = np.zeros((numbers.max() + 1, classes), int)
    np.add.at(held, (numbers[inside], labels[inside]), 1)
    fair = np.minimum(_LEAST_HELD * held.sum(axis=1), held.max(axis=1))
    return np.sum(held * (held >= fair[:, None]), axis=0)
