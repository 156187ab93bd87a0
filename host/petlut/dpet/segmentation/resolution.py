"""The image's resolution, as stated or as guessed, and the regions that are thin for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petlut.dpet.segmentation.blur import MAX_FWHM_MM

THIN_FLAG = "thin for a PET image: give --fwhm"
THIN_RECOVERY = 0.8
"""A region is thin if the blur leaves it less than this share of its own activity."""
# Relative standard errors of a width.
STATED_DOUBT, GUESSED_DOUBT = 0.1, 0.3
# Scatter, and OSEM's bias in cold places, leave this share of the tissue's mean curve in any region.
COLD_DOUBT = 0.03
# Voxels are usually about a third of the resolution, but coarse ones come nearer to it.
_USUAL_VOXELS, _FEWEST_VOXELS, _USUAL_MM = 3.0, 1.5, 6.0
# The detectors blur the signal and not the noise, so the signal's blur is wider than the noise's.
_WIDTH_PER_NOISE_WIDTH = 1.35


@dataclass(frozen=True, eq=False)
class Resolution:
    fwhm: np.ndarray
    """In mm along each axis."""
    stated: bool

    @property
    def doubt(self) -> float:
        return STATED_DOUBT if self.stated else GUESSED_DOUBT

    def notes(self) -> list[str]:
        guess = f"No --fwhm was given, so the errors allow for a resolution of about {self.fwhm[0]:.2g} mm."
        return [] if self.stated else [guess]


def guessed(speckle: np.ndarray, tissue: np.ndarray, spacing: Sequence[float]) -> Resolution:
    """From the voxels' size, or from how widely the noise in `speckle` is correlated if that is more."""
    axes = [axis for axis, n in enumerate(tissue.shape) if n > 1] or [0]
    voxel = min(spacing[axis] for axis in axes)
    usual = min(_USUAL_VOXELS * voxel, max(_USUAL_MM, _FEWEST_VOXELS * voxel))
    noise = np.median([_noise_width(speckle, tissue, axis) * spacing[axis] for axis in axes])
    return Resolution(np.full(3, np.clip(_WIDTH_PER_NOISE_WIDTH * noise, usual, MAX_FWHM_MM)), False)


def _noise_width(speckle: np.ndarray, tissue: np.ndarray, axis: int) -> float:
    """The FWHM, in voxels, of the Gaussian filter that would give white noise this correlation."""
    speckle, tissue = np.moveaxis(speckle, axis, 0), np.moveaxis(tissue, axis, 0)
    pairs = tissue[1:] & tissue[:-1]
    here, there = speckle[1:][pairs].astype(float), speckle[:-1][pairs].astype(float)
    correlation = 2 * here @ there / (here @ here + there @ there + 1e-300)
    return math.sqrt(-2 * math.log(2) / math.log(correlation)) if 0 < correlation < 1 else 0.0
