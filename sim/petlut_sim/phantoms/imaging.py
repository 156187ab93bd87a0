"""From a subject's activity to frames: through the simulated scanner, or by a blur and Gaussian noise."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petlut.dpet.segmentation.blur import FWHM_PER_SIGMA
from petlut.dpet.study.frames import Frames
from petlut_sim.phantoms.scanner import Scanner

POST_FILTER_SHARE = 0.7
"""The post-filter's width, unless it is given, as a share of the image's resolution."""
# The head turns as it shifts, so that a point this far from the middle moves half as far again.
_TURNING_RADIUS_MM = 140.0
_PILOT_COUNTS_PER_PIXEL = 0.5
# The FWHM that projecting and an unconverged OSEM add within a plane, measured on simulated heads.
_RECONSTRUCTION_BLUR_MM = np.array([2.8, 2.8, 0])


@dataclass(frozen=True, eq=False)
class Activity:
    """The sum of `maps` [part, x, y, z], each with its row of `curves` [part, frame], on the PET's grid."""

    maps: np.ndarray
    curves: np.ndarray
    body: np.ndarray
    spacing: np.ndarray
    frames: Frames
    grey: np.ndarray
    """Where the noise is stated."""
    grey_curve: np.ndarray
    motion: float
    """How far the head moves halfway through the scan, in mm."""
    drift: float
    """How far it slides, steadily, over the whole scan."""

    def blurred(self, fwhm: float | np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[x, y, z, frame]"""
        maps = ndimage.gaussian_filter(self.maps, [0, *(fwhm / FWHM_PER_SIGMA / self.spacing)])
        data = np.tensordot(maps, self.curves.astype(np.float32), (0, 0))
        if self.motion:
            late = self.frames.start >= self.frames.end[-1] / 2
            data[..., late] = np.tensordot(self._moved(maps, rng), self.curves[:, late], (0, 0))
        if self.drift:
            way = rng.normal(size=3) * (np.array(data.shape[:3]) > 1)
            way *= self.drift / np.linalg.norm(way) / self.spacing
            for frame, share in enumerate(self.frames.mid / self.frames.end[-1]):
                data[..., frame] = ndimage.shift(data[..., frame], share * way, mode="mirror")
        return np.maximum(data, 0, out=data)

    def _moved(self, maps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A single slice moves within its plane."""
        long = np.array(maps.shape[1:]) > 1
        shift, axis = rng.normal(size=3) * long, rng.normal(size=3) * (long.all() | ~long)
        turn = Rotation.from_rotvec(axis / np.linalg.norm(axis) * self.motion / _TURNING_RADIUS_MM)
        matrix = turn.as_matrix() * self.spacing / self.spacing[:, None]
        middle = (np.array(maps.shape[1:]) - 1) / 2
        offset = middle - matrix @ middle + shift / np.linalg.norm(shift) * self.motion / self.spacing
        return np.array([ndimage.affine_transform(part, matrix, offset, mode="mirror") for part in maps])


def gaussian_frames(
    activity: Activity, fwhm: float, noise: float, noise_fwhm: float, rng: np.random.Generator
) -> np.ndarray:
    """The phantom of Saad et al.: the same noise everywhere in a frame, following that frame's counts."""
    data, frames = activity.blurred(fwhm, rng), activity.frames
    levels = np.sqrt(activity.grey_curve / (frames.duration * frames.surviving))
    levels *= noise * activity.grey_curve[-1] / levels[-1]
    for frame, level in enumerate(levels):
        speckle = rng.standard_normal(data.shape[:3], np.float32)
        speckle = ndimage.gaussian_filter(speckle, noise_fwhm / FWHM_PER_SIGMA / activity.spacing)
        data[..., frame] += speckle * (level / speckle.std())
    return data


def reconstructed_frames(
    activity: Activity, fwhm: float, noise: float, post_filter: float, rng: np.random.Generator
) -> np.ndarray:
    """The detectors blur by whatever the post-filter and the reconstruction leave of `fwhm`."""
    order = (1, 2, 0) if activity.body.shape[0] == 1 else (0, 1, 2)
    shape, spacing = np.take(activity.body.shape, order), activity.spacing[list(order)]

    def planes(values: np.ndarray) -> np.ndarray:
        return np.moveaxis(values, order, (0, 1, 2)).reshape(-1, shape[2], *values.shape[3:])

    def filtered(values: np.ndarray) -> np.ndarray:
        sigmas = post_filter / FWHM_PER_SIGMA / spacing
        return ndimage.gaussian_filter(values.reshape(*shape[:2], *values.shape[1:]), [*sigmas, 0])

    left = fwhm**2 - post_filter**2 - _RECONSTRUCTION_BLUR_MM**2
    sharp = planes(activity.blurred(np.sqrt(np.maximum(left, 0))[np.argsort(order)], rng))
    scanner = Scanner(shape[:2].tolist(), spacing[:2].tolist(), planes(activity.body))
    exposures = activity.frames.duration * activity.frames.surviving
    exposures = exposures / exposures[-1] * _PILOT_COUNTS_PER_PIXEL / activity.grey_curve[-1]
    if noise:
        # Two trial scans of the last frame show how many counts give that noise.
        grey = planes(activity.grey)
        richest = int(grey.sum(axis=0).argmax())
        near = slice(max(richest - 3, 0), richest + 4)
        pair = filtered(scanner.scan(sharp[..., [-1, -1]], exposures[[-1, -1]], rng, near))
        found = np.diff(pair).reshape(grey[:, near].shape)[grey[:, near]].std() / np.sqrt(2)
        exposures *= (found / activity.grey_curve[-1] / noise) ** 2
    data = filtered(scanner.scan(sharp, exposures, rng if noise else None, slice(None)))
    return np.moveaxis(data, (0, 1, 2), order)
