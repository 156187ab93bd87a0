"""The curves of regions that a label image gives, for `fit --labels`, and the doubts about them."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from petlut.dpet.segmentation.blur import FWHM_PER_SIGMA, Blur, Fwhm, along_axes, fwhm_per_axis
from petlut.dpet.segmentation.resolution import COLD_DOUBT, STATED_DOUBT, THIN_FLAG, THIN_RECOVERY, guessed
from petlut.dpet.segmentation.unmix import RegionCurves, fine_blur, numbered, recoveries, region_curves
from petlut.dpet.study.dynamic_image import Study
from petlut.dpet.study.label_names import Names
from petlut.dpet.study.labels import load_labels
from petlut.dpet.study.motion import realigned
from petlut.dpet.study.tacs import Doubts, Tacs
from petlut.support.files import PathLike

SPILL_FLAG = "too dim to tell from spill and scatter"
MOST_DOUBT = 0.1
"""A region is flagged if partial volume leaves the second half of its curve in doubt by more than this."""
MOST_OFFSET = 0.25
"""All are flagged if the labels lie off the image by more than this share of the resolution."""
LEAST_WIDTH_RATIO, MOST_WIDTH_RATIO = 0.75, 1.4
"""All are flagged, too, if the blur that the image shows, over the stated one, is outside these."""
# These two are measured only if the labels hold this share of the activity, as the rest would pull on them.
_LEAST_LABELLED = 0.7
_TISSUE_SHARE = 0.25
_HEAD_MM = 100.0
# Spill across a face grows with the width, and into a thin region faster.
_SPILL_PER_WIDTH = 1.5
# An image shows no blur if sharp regions leave this share of the misfit that blurred ones do.
_SHARP_MISFIT = 0.25
_RESTORING_STEPS = 2

_Judgement = tuple[list[np.ndarray], list[list[str]]]
"""How the curves would change with each doubt, and each region's flags."""


def measure_regions(
    study: Study, labels: PathLike, fwhm: Fwhm | None, names: Names | None = None, keep_motion: bool = False
) -> tuple[Study, Tacs]:
    """Plain means, or with `fwhm` curves unmixed through the blur. The study comes back realigned."""
    regions = load_labels(labels, study, names=names, fine=fwhm is not None)
    study, motion = realigned(study, regions.data, not keep_motion)
    found = region_curves(study.data, regions.data, study.spacing.tolist(), fwhm, study.valid)
    pieces = numbered(regions.data, found.labels)
    shifts, flags = (
        _of_means(study, pieces, found) if fwhm is None else _of_unmixed(study, pieces, found, fwhm)
    )

    indices = list(regions.names)
    rows = np.searchsorted(indices, found.labels)

    def in_rows(values: np.ndarray, missing: float) -> np.ndarray:
        result = np.full((len(indices), *values.shape[1:]), missing)
        result[rows] = values
        return result

    own = dict(zip(rows.tolist(), flags, strict=True))
    doubts = Doubts(
        [in_rows(found.curves + shift, np.nan) for shift in shifts],
        flags=[motion.flags() + own.get(row, []) for row in range(len(indices))],
    )
    scan = replace(study.scan, assumptions=(*study.scan.assumptions, *motion.notes()))
    curves, volumes = in_rows(found.curves, np.nan), in_rows(found.voxels * study.voxel_ml, 0.0)
    return study, Tacs(list(regions.names.values()), curves, scan, indices, volumes, doubts)


def _late(study: Study) -> np.ndarray:
    """Each frame's weight in the mean of the scan's second half."""
    frames = study.frames
    weights = frames.duration * (frames.end > (frames.start[0] + frames.end[-1]) / 2)
    return (weights / weights.sum()).astype(np.float32)


def _in_doubt(study: Study, curves: np.ndarray, shifts: list[np.ndarray]) -> np.ndarray:
    return np.linalg.norm(np.array(shifts) @ _late(study), axis=0) > MOST_DOUBT * abs(curves @ _late(study))


def _of_means(study: Study, pieces: np.ndarray, found: RegionCurves) -> _Judgement:
    """With no resolution given, what a usual one would spill is counted as error."""
    count, inside = len(found.labels), (pieces > 0) & study.valid
    speckle = np.diff(study.data[..., -3:], 2)[..., -1] if len(study.frames) > 2 else np.zeros(study.shape)
    blur = Blur(study.shape, study.spacing.tolist(), guessed(speckle, inside, study.spacing.tolist()).fwhm)
    kept, regions = recoveries(pieces, count, blur), pieces[inside] - 1

    def picture(image: np.ndarray, levels: np.ndarray) -> np.ndarray:
        drawn = np.array(image, np.float32, order="C")
        drawn[inside] = levels[regions]
        return blur(drawn)[inside]

    def restored(image: np.ndarray, means: np.ndarray) -> np.ndarray:
        levels = means
        for _ in range(_RESTORING_STEPS):
            levels = levels + (means - np.bincount(regions, picture(image, levels)) / found.voxels) / kept
        return levels - means

    image, means = study.data @ _late(study), found.curves @ _late(study)
    sharp, blurred = means[regions], picture(image, means + restored(image, means))
    if np.sum((image[inside] - sharp) ** 2) <= _SHARP_MISFIT * np.sum((image[inside] - blurred) ** 2):
        return [], [[] for _ in range(count)]
    shift = np.transpose([restored(study.data[..., n], curve) for n, curve in enumerate(found.curves.T)])
    shifts = [shift, np.broadcast_to(COLD_DOUBT * study.mean_curve(), shift.shape)]
    thin = (kept < THIN_RECOVERY) | _in_doubt(study, found.curves, shifts)
    return shifts, [[THIN_FLAG] * bool(each) for each in thin]


def _of_unmixed(study: Study, pieces: np.ndarray, found: RegionCurves, fwhm: Fwhm) -> _Judgement:
    means = region_curves(study.data, pieces, study.spacing.tolist(), None, study.valid).curves
    cold = np.broadcast_to(COLD_DOUBT * study.mean_curve(), means.shape)
    shifts = [_SPILL_PER_WIDTH * STATED_DOUBT * (found.curves - means), cold]
    dim = found.curves @ _late(study) < study.mean_curve() @ _late(study)
    doubtful = _in_doubt(study, found.curves, shifts)
    offset, ratio = _mismatch(study, pieces, found.curves, means, fwhm)
    off = []
    if offset > MOST_OFFSET * fwhm_per_axis(fwhm).mean():
        off = [f"labels lie {offset:.1f} mm off the image"]
    elif not LEAST_WIDTH_RATIO <= ratio <= MOST_WIDTH_RATIO:
        off = [f"the image is {'more blurred' if ratio > 1 else 'sharper'} than --fwhm says"]
    causes = np.where(dim, SPILL_FLAG, "too small for this resolution").tolist()
    return shifts, [off + [cause] * bool(each) for cause, each in zip(causes, doubtful, strict=True)]


def _mismatch(
    study: Study, pieces: np.ndarray, curves: np.ndarray, means: np.ndarray, fwhm: Fwhm
) -> tuple[float, float]:
    """What would make the regions' blurred picture match the image, to first order.

    That is the size in mm of a small shift and turn, and the factor on the width of the blur.
    """
    weights, parts = _late(study), np.floor_divide(pieces.shape, study.shape)
    image, blur = study.data @ weights, fine_blur(pieces.shape, parts, study.spacing.tolist(), fwhm)
    # Another width would change the regions' levels too, along the way that unmixing took them.
    picture, unmixing = (
        along_axes(blur, np.append(0, each @ weights).astype(np.float32)[pieces])
        for each in (curves, curves - means)
    )
    where = study.valid & (picture > _TISSUE_SHARE * np.average(picture, weights=abs(picture) + 1e-30))
    if picture[study.valid].sum() < _LEAST_LABELLED * image[study.valid].sum() or not where.any():
        return 0.0, 1.0
    arms = np.argwhere(where) * study.spacing
    arms -= arms.mean(axis=0)
    slopes, widening = np.zeros_like(arms), np.zeros(len(arms))
    sigmas = fwhm_per_axis(fwhm) / FWHM_PER_SIGMA / study.spacing
    for axis in np.flatnonzero(np.array(study.shape) > 2).tolist():
        slopes[:, axis] = np.gradient(picture, study.spacing[axis], axis=axis)[where]
        widening += sigmas[axis] ** 2 * ndimage.correlate1d(picture, [1, -2, 1], axis)[where]
    level = picture[where, None]
    # The last three columns let the tissue be uneven from one side to the other.
    columns = [slopes, np.cross(arms, slopes), widening[:, None], unmixing[where, None], level]
    numbers = np.linalg.lstsq(np.hstack([*columns, arms * level / _HEAD_MM]), image[where], rcond=1e-4)[0]
    offset = np.sqrt(np.mean(np.sum((numbers[:3] + np.cross(numbers[3:6], arms)) ** 2, axis=1)))
    return float(offset), float(np.exp(numbers[6].clip(-1, 1)))
