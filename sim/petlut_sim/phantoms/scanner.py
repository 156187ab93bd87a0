"""A scanner: attenuated sinograms with a background, Poisson counts, and OSEM with a post-filter.

Each plane is projected and reconstructed on its own, as after Fourier rebinning.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from petlut.support.progress import progress

ITERATIONS, SUBSETS = 5, 12
BACKGROUND_SHARE = 0.3
"""Of all counts, the scattered and random ones. The reconstruction knows their mean."""
WATER_PER_MM = 0.0096
_VIEWS_PER_VOXEL_ACROSS = 0.8
_TINY = 1e-20


class Scanner:
    """Images are [pixel, plane] or [pixel, plane, frame], with a plane's pixels in C order."""

    def __init__(self, shape: Sequence[int], spacing: Sequence[float], body: np.ndarray) -> None:
        """`shape` and `spacing` are one plane's, and `body` [pixel, plane] is the share of water."""
        views = SUBSETS * max(round(_VIEWS_PER_VOXEL_ACROSS * max(shape) / SUBSETS), 2)
        angles = np.pi * (np.arange(views) + 0.5) / views
        self._subsets = [_projector(shape, spacing, angles[first::SUBSETS]) for first in range(SUBSETS)]
        path = np.float32(np.prod(spacing) / max(spacing))
        self._survival = [np.exp(-WATER_PER_MM * path * (rays @ body)) for rays in self._subsets]

    def scan(
        self, activity: np.ndarray, exposures: np.ndarray, rng: np.random.Generator | None, planes: slice
    ) -> np.ndarray:
        """Count and reconstruct those `planes` of `activity` [pixel, plane, frame].

        `exposures` are each frame's counts for one unit of activity on a ray. No `rng` means no noise.
        """
        levels = activity.mean(axis=(0, 1)) * exposures
        result = np.zeros_like(activity[:, planes])
        for place, plane in enumerate(progress("Reconstructing", range(activity.shape[1])[planes])):
            trues = [
                (rays @ activity[:, plane]) * survival[:, plane, None] * exposures
                for rays, survival in zip(self._subsets, self._survival, strict=True)
            ]
            # Planes beyond the head still receive scatter from it.
            mean = np.maximum(trues[0].mean(axis=0), levels)
            background = mean * BACKGROUND_SHARE / (1 - BACKGROUND_SHARE) + _TINY
            counts = [rng.poisson(each + background) if rng else each + background for each in trues]
            result[:, place] = self._osem(counts, background, plane) / exposures
        return result

    def _osem(self, counts: list[np.ndarray], background: np.ndarray, plane: int) -> np.ndarray:
        """Ordinary-Poisson OSEM of one plane's frames, from an even start."""
        steps = []
        for rays, survival, seen in zip(self._subsets, self._survival, counts, strict=True):
            weight = survival[:, plane, None].astype(np.float32)
            back = rays.T
            steps.append((rays, back, (seen * weight).astype(np.float32), weight, 1 / (back @ weight)))
        background = background.astype(np.float32)
        image = np.tile(background, (rays.shape[1], 1)) / np.float32(np.sqrt(rays.shape[1]))
        for rays, back, seen, weight, scale in steps * ITERATIONS:
            image *= (back @ (seen / ((rays @ image) * weight + background))) * scale
            # Subnormal numbers are slow.
            image[image < _TINY] = 0
        return image


def _projector(shape: Sequence[int], spacing: Sequence[float], angles: np.ndarray) -> sparse.csc_array:
    """[ray, pixel]: each pixel is shared between the two nearest rays of each view."""
    pitch = max(spacing)
    x, y = (
        ((index - (n - 1) / 2) * step).reshape(-1, 1)
        for index, n, step in zip(np.indices(shape), shape, spacing, strict=True)
    )
    reach = int(np.hypot(x, y).max() / pitch) + 2
    across = (x * np.cos(angles) + y * np.sin(angles)) / pitch + reach
    below = np.floor(across)
    rows = (below + 2 * reach * np.arange(len(angles)))[..., None] + [0, 1]
    shares = np.stack([1 + below - across, across - below], axis=-1)
    starts = np.arange(len(x) + 1, dtype=np.int32) * 2 * len(angles)
    entries = (shares.astype(np.float32).ravel(), rows.astype(np.int32).ravel(), starts)
    return sparse.csc_array(entries, shape=(2 * reach * len(angles), len(x)))
