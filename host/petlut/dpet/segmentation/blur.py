"""The scanner's resolution: a Gaussian blur, held as one small matrix for each axis."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage

from petlut.support.errors import InputError

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
# No scanner is nearly this coarse; a larger figure is in another unit.
MAX_FWHM_MM = 30.0
_LEAST_TRANSFER = 1e-3

Fwhm = float | Sequence[float] | np.ndarray


def fwhm_per_axis(fwhm: Fwhm) -> np.ndarray:
    """Check a resolution given as one width or as three, in mm, and return three."""
    widths = np.atleast_1d(np.asarray(fwhm, dtype=float))
    if widths.shape not in ((1,), (3,)) or not np.all((widths > 0) & (widths <= MAX_FWHM_MM)):
        raise InputError(
            f"The FWHM must be one width or three (one per image axis), above 0 and up to "
            f"{MAX_FWHM_MM:g} mm, not {', '.join(f'{width:g}' for width in widths.ravel())}."
        )
    return np.resize(widths, 3)


def blur_matrices(shape: Sequence[int], spacing: Sequence[float], fwhm: Fwhm) -> list[np.ndarray]:
    """The blur along each axis. Activity is taken to go on past the image's faces, as in a mirror."""
    sigmas = fwhm_per_axis(fwhm) / FWHM_PER_SIGMA / np.asarray(spacing)
    return [ndimage.gaussian_filter1d(np.eye(n), sigma) for n, sigma in zip(shape, sigmas, strict=True)]


def along_axes(matrices: Sequence[np.ndarray], volume: np.ndarray) -> np.ndarray:
    """Apply one matrix along each of the last three axes of a float array, in the array's precision."""
    first, second, third = (matrix.astype(volume.dtype) for matrix in matrices)
    *leading, n0, n1, n2 = volume.shape
    result = (volume.reshape(-1, n2) @ third.T).reshape(-1, n1, len(third))
    result = second @ result if len(third) > 1 else result[..., 0] @ second.T
    result = first @ result.reshape(-1, n0, len(second) * len(third))
    return result.reshape(*leading, len(first), len(second), len(third))


class Blur:
    """The blur of one grid, and linear filters that undo part of it. Images are [..., *grid] float32."""

    def __init__(self, shape: Sequence[int], spacing: Sequence[float], fwhm: Fwhm) -> None:
        self.matrices = blur_matrices(shape, spacing, fwhm)
        self._axes = [axis - 3 for axis, n in enumerate(shape) if n > 1]
        # A mirrored convolution is diagonal in the cosine transform.
        gains = [fft.dctn(matrix, norm="ortho").diagonal() for matrix in self.matrices]
        self._transfer = np.maximum(math.prod(np.ix_(*gains)), _LEAST_TRANSFER).astype(np.float32)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return along_axes(self.matrices, images.astype(np.float32, copy=False))

    def undo(self, images: np.ndarray, steps: int) -> np.ndarray:
        """What that many Landweber steps make of the images, worked out at once."""
        spectra = fft.dctn(images, axes=self._axes, norm="ortho")
        spectra *= (1 - (1 - self._transfer**2) ** steps) / self._transfer
        return fft.idctn(spectra, axes=self._axes, norm="ortho", overwrite_x=True)
