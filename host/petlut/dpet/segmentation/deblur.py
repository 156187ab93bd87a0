"""The default method: curves read from the sharpened image at the seeds, and labels that match the image.

Least squares through the blur would need true labels and even regions. Here the labels only remove the spill
that sharpening leaves at the seeds, and give the faint details of each curve's shape, so that a wrong label
or an uneven region costs little.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petlut.dpet.segmentation.blur import Blur
from petlut.dpet.segmentation.components import Components
from petlut.dpet.segmentation.labelling import ROUNDS, classify
from petlut.dpet.segmentation.problem import UNLABELLED, Labelling, Problem, most_probable
from petlut.dpet.segmentation.resolution import COLD_DOUBT, Resolution
from petlut.dpet.segmentation.unexplained import patches, unexplained_map

READING_STEPS = 10
"""Of Landweber's method. More add noise and ringing, and recover little."""

# A class is a sheet, such as cortex, if it is this large while its seeds still lie on ridges: between these
# radii, in widths of the blur, of a ball of its volume.
_SHEET_RADII = (2.8, 4.2)
# A folded sheet hides gaps that no sharpening shows, and reaches its own level only where it is thickest.
# So it is raised to this percentile of its voxels, by at most this many times what sharpening gave it.
_THICKEST_PERCENTILE = 95
_MOST_LIFT = 1.6

# Standard errors of what cannot be measured.
_SHEET_DOUBT = 0.7  # of a sheet's lift, or of what sharpening gave it if that is more
_RINGING_DOUBT = 0.25  # of what sharpening gave any other class, since it overshoots in a small one
_THIN_DOUBT = 1.5  # of how far a sheet's thickest parts are from the purity that would show its level
_THICK_PURITY = 0.9
_LABEL_DOUBT = 0.5  # of the spill that the labels remove
_PURITY_DOUBT = 2.5  # of the relative variance among a class's seeds that is neither noise nor ordinary
_ORDINARY_SPREAD = 0.12
# Blur can only brighten a dim class, so seeds that are brighter than its core by more than this are astray.
_CORE_MARGIN = 0.12
_CORE_PURITY, _CORE_PERCENTILE = 0.9, 15
_LEAST_DOUBT = 0.025  # of any curve's height
_UNEVEN_DOUBT = 0.1  # of the activity, in patches this many widths across
_PATCH_WIDTHS = 4.5
_RIDGE = 1e-3
_BLOCK = 16_384


@dataclass(frozen=True, eq=False)
class Deblurred:
    labelling: Labelling
    shifts: list[np.ndarray]
    """Each is (classes, frames): how the curves would change with one doubt moved by its standard error."""
    scale: np.ndarray
    """The relative standard error of each curve's height, from the doubts that each class has alone."""
    sharpened: np.ndarray
    """The share of each curve's height that is owed to undoing the blur."""
    unexplained: np.ndarray
    patches: np.ndarray
    """The places that no class explains, numbered from 1."""


class _Seeds:
    """The seeds of each class. What a mask leaves out is one more class, since it spills over the edge."""

    def __init__(self, problem: Problem, data: Components) -> None:
        outside = ~problem.valid & ~data.holes
        self.classes = np.where(outside, np.int16(problem.classes), problem.seeds)
        self._places = [np.flatnonzero(self.classes == index) for index in range(self.classes.max() + 1)]

    def values(self, images: np.ndarray) -> list[np.ndarray]:
        """For each class, (images, seeds)."""
        return [images.reshape(len(images), -1)[:, places] for places in self._places]

    def means(self, images: np.ndarray) -> np.ndarray:
        """(classes, images)"""
        return np.array([each.mean(axis=1, dtype=float) for each in self.values(images)])


def deblur(problem: Problem, data: Components, resolution: Resolution) -> Deblurred:
    blur = Blur(problem.valid.shape, problem.spacing, resolution.fwhm)
    widths, own = resolution.fwhm / problem.spacing, slice(problem.classes)
    seeds = _Seeds(problem, data)
    sharp = blur.undo(data.images, READING_STEPS)
    read = seeds.means(sharp)

    probabilities = classify(data, seeds.classes, read, blur, widths, problem.classes)
    seen = np.array([blur(each) for each in probabilities])
    spill = np.hstack([seeds.means(blur.undo(each[None], READING_STEPS)) for each in seen])
    levels = _least_squares(spill.T @ spill, spill.T @ read, read)
    unexplained = unexplained_map(data, read, seen, blur) * problem.valid
    foreign = patches(unexplained, float(np.prod(np.maximum(widths[problem.long_axes], 1))))

    probabilities = probabilities[own] * problem.valid
    labels = np.where(foreign > 0, UNLABELLED, most_probable(probabilities))
    curves = _unmixed(problem, seen, ndimage.maximum_filter(foreign > 0, 2 * widths.astype(int) + 1))
    curves += (levels[own] - curves @ data.to_components) @ data.to_curves

    heights = np.maximum(abs(levels[own, 0]), 1e-9)
    gained = (levels - seeds.means(data.images))[own, 0] / heights
    sheet = _sheetness(problem, labels, widths)
    shortfall = _thickest([sharp[0]] * problem.classes, labels, problem.classes) / heights - 1
    lift = sheet * shortfall.clip(0, _MOST_LIFT * np.maximum(gained, 0))
    curves *= 1 + lift[:, None]

    wider = Blur(problem.valid.shape, problem.spacing, resolution.fwhm * (1 + resolution.doubt))
    spread, impurity, independent = _seed_spread(problem, data, seeds, sharp, blur)
    chance = spread / np.sqrt(independent)[:, None]
    shifts = [
        (seeds.means(wider.undo(data.images, READING_STEPS)) - read)[own] @ data.to_curves,
        _LABEL_DOUBT * (levels - read)[own] @ data.to_curves,
        COLD_DOUBT * np.outer(np.ones(problem.classes), data.images[:, data.tissue].mean(1) @ data.to_curves),
        # The first component's noise is in the height.
        *(np.outer(errors, shape) for errors, shape in zip(chance.T[1:], data.to_curves[1:], strict=True)),
    ]
    doubts = (
        chance[:, 0] / heights,
        np.clip(_PURITY_DOUBT * (impurity / heights**2 - _ORDINARY_SPREAD**2), _LEAST_DOUBT, 1),
        np.maximum(_SHEET_DOUBT * np.maximum(lift, sheet * abs(gained)), _RINGING_DOUBT * abs(gained)),
        _THIN_DOUBT * sheet * np.maximum(_THICK_PURITY - _thickest(seen, labels, problem.classes), 0),
        (gained < _LEAST_DOUBT)
        * np.maximum(1 - _CORE_MARGIN - _cores(data.images[0], seen[own], heights), 0),
        _UNEVEN_DOUBT * _unsampled(problem, labels, widths),
    )
    labelling = Labelling(probabilities, curves, ROUNDS)
    return Deblurred(labelling, shifts, np.linalg.norm(doubts, axis=0), gained + lift, unexplained, foreign)


def _least_squares(gram: np.ndarray, moments: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Where the equations cannot tell classes apart, they keep their `fallback`."""
    return np.linalg.solve(gram + _RIDGE * np.eye(len(gram)), moments + _RIDGE * fallback)


def _unmixed(problem: Problem, seen: np.ndarray, foreign: np.ndarray) -> np.ndarray:
    """The least-squares curves of the blurred classes. They have little noise, but trust the labels."""
    used = (problem.valid & ~foreign).ravel()
    rows, frames = seen.reshape(len(seen), -1), problem.frames.reshape(len(problem.frames), -1)
    gram, moments = np.zeros((len(rows), len(rows))), np.zeros((len(rows), len(frames)))
    # In blocks, so that single precision is enough.
    for block in (slice(start, start + _BLOCK) for start in range(0, len(used), _BLOCK)):
        part = rows[:, block] * used[block]
        gram += part @ part.T
        moments += part @ frames[:, block].T
    fallback = np.pad(problem.seed_curves, ((0, len(rows) - problem.classes), (0, 0)))
    return _least_squares(gram, moments, fallback)[: problem.classes]


def _sheetness(problem: Problem, labels: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """From 0 for a class as small as a nucleus to 1 for one as wide as cortex."""
    dimensions = len(problem.long_axes)
    volumes = np.bincount(labels[labels >= 0], minlength=problem.classes) / widths[problem.long_axes].prod()
    unit_ball = (2, np.pi, 4 / 3 * np.pi)[dimensions - 1]
    return np.interp((volumes / unit_ball) ** (1 / dimensions), _SHEET_RADII, (0, 1))


def _thickest(images: Iterable[np.ndarray], labels: np.ndarray, classes: int) -> np.ndarray:
    """For each class, the value that its own one of the `images` reaches where that class is thickest."""
    voxels = (image[labels == index] for index, image in zip(range(classes), images, strict=False))
    return np.array([np.percentile(each, _THICKEST_PERCENTILE) if len(each) else 0 for each in voxels])


def _cores(image: np.ndarray, seen: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """The level of the darker parts of each class's interior, over its curve's; 1 if it has no interior."""
    cores = (image[share > _CORE_PURITY] / height for share, height in zip(seen, heights, strict=True))
    return np.array([np.percentile(core, _CORE_PERCENTILE) if len(core) else 1 for core in cores])


def _seed_spread(
    problem: Problem, data: Components, seeds: _Seeds, sharp: np.ndarray, blur: Blur
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How each class's seeds differ among themselves.

    That is their standard deviation (classes, components), the variance of their heights beyond the noise,
    and how many are independent. A few may agree by chance, so the deviation is never less than the noise.
    """
    noise = np.sqrt(np.mean(blur.undo(data.speckle, READING_STEPS)[data.tissue] ** 2))
    values = seeds.values(sharp)[: problem.classes]
    noises = noise * np.sqrt([abs(each[0].mean()) for each in values])
    spread = np.maximum([each.std(axis=1) for each in values], noises[:, None])
    peak = np.prod([np.median(matrix.diagonal()) for matrix in blur.matrices])
    marks = (problem.seeds == index for index in range(problem.classes))
    independent = np.array([max(peak * each.sum() / blur(each)[each].mean(), 1) for each in marks])
    return spread, spread[:, 0] ** 2 - noises**2, independent


def _unsampled(problem: Problem, labels: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """How far each class's seeds may be from its mean, in standard deviations of a patchy tissue."""
    side = np.maximum(np.round(_PATCH_WIDTHS * widths), 1).astype(int)
    counts = -(-np.array(labels.shape) // side)

    def shares(where: np.ndarray) -> np.ndarray:
        cells = np.ravel_multi_index([at // n for at, n in zip(np.nonzero(where), side, strict=True)], counts)
        return np.bincount(cells, minlength=counts.prod()) / max(len(cells), 1)

    classes = range(problem.classes)
    return np.array([np.linalg.norm(shares(problem.seeds == n) - shares(labels == n)) for n in classes])
