"""Cubic resampling of a frame. Linear resampling would blur the frames that moved more than the rest."""

import numpy as np

from petlut.support.jit import kernel


@kernel
def _taps(place: float, size: int, indices: np.ndarray, weights: np.ndarray) -> None:
    """Catmull and Rom's four weights. Beyond a face, the image goes on as it is there."""
    below = int(np.floor(place))
    t = place - below
    weights[0] = ((2 - t) * t - 1) * t / 2
    weights[1] = ((3 * t - 5) * t * t + 2) / 2
    weights[2] = ((4 - 3 * t) * t + 1) * t / 2
    weights[3] = (t - 1) * t * t / 2
    for tap in range(4):
        indices[tap] = min(max(below - 1 + tap, 0), size - 1)


@kernel
def resample(source: np.ndarray, pose: np.ndarray, target: np.ndarray) -> None:
    """Fill `target` [z, y, x] from `source` at the places to which `pose` takes each (x, y, z)."""
    at, weights = np.empty((3, 4), np.uint32), np.empty((3, 4), np.float32)
    for z in range(target.shape[0]):
        for y in range(target.shape[1]):
            for x in range(target.shape[2]):
                for axis in range(3):
                    place = pose[axis, 0] * x + pose[axis, 1] * y + pose[axis, 2] * z + pose[axis, 3]
                    _taps(place, source.shape[2 - axis], at[axis], weights[axis])
                total = np.float32(0)
                for k in range(4):
                    for j in range(4):
                        row = np.float32(0)
                        for i in range(4):
                            row += weights[0, i] * source[at[2, k], at[1, j], at[0, i]]
                        total += weights[2, k] * weights[1, j] * row
                target[z, y, x] = total
