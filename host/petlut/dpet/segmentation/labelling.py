"""Class probabilities whose blurred picture matches the image, by damped mean-field rounds.

Each round sharpens what the present classes leave unexplained, adds it to their picture, and lets every voxel
choose again. The constants were set on simulated studies of two real heads; none describes an anatomy.
"""

import numpy as np
from scipy import ndimage

from petlut.dpet.segmentation.blur import Blur
from petlut.dpet.segmentation.components import Components
from petlut.dpet.segmentation.problem import UNLABELLED
from petlut.support.progress import progress

ROUNDS = 7
DAMPING = 0.55
SHARPENING_STEPS = 40
# How far a sharpened voxel may lie from its class's curve: a share of the activity around it, which allows
# for uneven tissue and a width that is a little off, and a multiple of the noise before sharpening.
UNEVEN_SHARE = 0.24
NOISE_GAIN = 3.0
_LEAST_ACTIVITY = 0.05
_LEAST_LOG_ODDS = -30.0
# The log-odds that a class gains where it fills the neighbourhood.
NEIGHBOUR_PULL = 9.0
# Blur passes through every level between a bright class and a dark one. This times the product of their
# shares of the neighbourhood is taken from the log-odds of each class that lies between them.
TRANSITION_COST = 22.0
# A class's odds fall as this power of the distance from its nearest seed, for each dimension of the image.
FALL_PER_DIMENSION = 0.45
# And they rise as this power of its size, so that a small nucleus does not claim bright specks of cortex.
SIZE_POWER = 0.4
_DISTANCE_VOXELS = 2
_NEGLIGIBLE = 1e-3


def classify(
    data: Components, seeds: np.ndarray, levels: np.ndarray, blur: Blur, fwhm_voxels: np.ndarray, classes: int
) -> np.ndarray:
    """(len(levels), *grid) probabilities, given each class's `levels` in the components.

    Seeds keep their class. Only the first `classes` can spread beyond their seeds.
    """
    levels = levels.astype(np.float32)
    prior = np.array([_nearness(seeds == index, fwhm_voxels) for index in range(classes)])
    activity = np.maximum(blur(data.images[0]), _LEAST_ACTIVITY)
    contrasts = np.ptp(levels, axis=0) / max(float(np.ptp(levels[:, 0])), _LEAST_ACTIVITY)
    variances = [
        (UNEVEN_SHARE * max(float(contrast), _LEAST_ACTIVITY) * activity) ** 2
        + (NOISE_GAIN * data.noise) ** 2 * activity
        for contrast in contrasts
    ]
    precisions = 0.5 / np.array(variances)
    fixed = seeds != UNLABELLED
    probabilities = np.zeros((len(levels), *seeds.shape), np.float32)
    seen = np.zeros_like(probabilities)
    for number in progress("Labelling through the blur", range(ROUNDS), unit="round"):
        sharp = blur.undo(data.images - np.tensordot(levels.T, seen, 1), SHARPENING_STEPS)
        sharp += np.tensordot(levels.T, probabilities, 1)
        odds = _support(seen, levels[:, 0])[:classes]
        odds += prior
        odds += SIZE_POWER * np.log1p(seen[:classes].sum(axis=(1, 2, 3), keepdims=True))
        for own, level in zip(odds, levels, strict=False):
            for image, value, precision in zip(sharp, level, precisions, strict=True):
                own -= (image - value) ** 2 * precision
        odds -= odds.max(axis=0)
        np.exp(np.maximum(odds, _LEAST_LOG_ODDS, out=odds), out=odds)
        odds *= (1 - DAMPING if number else 1) / odds.sum(axis=0)
        probabilities *= DAMPING
        probabilities[:classes] += odds
        probabilities[:, fixed] = seeds[fixed] == np.arange(len(levels))[:, None]
        for index, probability in enumerate(probabilities):
            seen[index] = blur(probability)
    # Exact zeros keep the saved image small, and quick to write.
    probabilities *= probabilities > _NEGLIGIBLE
    probabilities /= probabilities.sum(axis=0)
    return probabilities


def _nearness(seeds: np.ndarray, fwhm_voxels: np.ndarray) -> np.ndarray:
    """The log-odds that one class's seeds lend each voxel. Distances are measured on a coarser grid."""
    far = np.ones([-(-n // _DISTANCE_VOXELS) for n in seeds.shape], bool)
    far[tuple(at // _DISTANCE_VOXELS for at in np.nonzero(seeds))] = False
    widths = ndimage.distance_transform_edt(far, sampling=_DISTANCE_VOXELS / fwhm_voxels)
    odds = -FALL_PER_DIMENSION * sum(n > 1 for n in seeds.shape) * np.log1p(widths, dtype=np.float32)
    return odds[np.ix_(*(np.arange(n) // _DISTANCE_VOXELS for n in seeds.shape))]


def _support(seen: np.ndarray, brightness: np.ndarray) -> np.ndarray:
    """The log-odds that the neighbourhood lends each class, from `seen`, the blurred probabilities."""
    odds, darker = np.empty_like(seen), np.zeros_like(seen[0])
    for index in np.argsort(brightness):
        odds[index] = NEIGHBOUR_PULL * seen[index] - TRANSITION_COST * darker * (1 - darker - seen[index])
        darker += seen[index]
    return odds
