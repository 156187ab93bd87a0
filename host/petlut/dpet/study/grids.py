"""Small operations on a grid of voxels."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage


def coarsened(image: np.ndarray, factors: ArrayLike) -> np.ndarray:
    """The means of blocks of `factors` voxels. A block at a far face may be smaller."""
    for axis, factor in enumerate(np.broadcast_to(factors, image.ndim).tolist()):
        if factor > 1 and image.shape[axis] > 1:
            along = np.moveaxis(image, axis, 0)
            total, count = along[::factor].astype(np.float32), np.ones(len(along[::factor]), np.float32)
            for offset in range(1, factor):
                part = along[offset::factor]
                total[: len(part)] += part
                count[: len(part)] += 1
            image = np.moveaxis(total / count.reshape(-1, *[1] * (image.ndim - 1)), 0, axis)
    return image


def nearest_known(holes: np.ndarray) -> tuple[np.ndarray, ...]:
    """An index that replaces each of the `holes` by the nearest other voxel."""
    return tuple(ndimage.distance_transform_edt(holes, return_distances=False, return_indices=True))
