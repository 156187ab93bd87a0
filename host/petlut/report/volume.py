"""A dynamic image and maps over it, for `templates/js/volume.js`.

Arrays travel in the image's own voxel order, the first axis fastest. The page turns them for display.
"""

import colorsys
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import numpy as np
from nibabel import orientations
from numpy.typing import NDArray

from petlut.dpet.study.dynamic_image import Study
from petlut.report.packing import Packed, deflated, pack

# The frames of a larger study are binned to this many values, to keep its page to about 30 MB.
MOST_VALUES = 32_000_000
_FULL_SCALE_PERCENTILE = 99.98
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#f0e442", "#e69f00", "#009e73", "#56b4e9", "#cc79a7", "#d54000", "#005eb2")
_GOLDEN_TURN = 0.618


class VolumeData(TypedDict):
    shape: tuple[int, ...]
    spacing: list[float]
    axes: list[int]  # the voxel axes that run nearest to right, anterior and superior
    reversed: list[bool]  # for each voxel axis, whether it runs against that direction
    minutes: list[list[float]]  # each frame's start and end
    unit: str
    mean: Packed
    full: float  # the activity that is drawn brightest
    bins: list[int]  # voxels along each axis to one value of a frame
    frames: list[Packed]


def class_colour(index: int) -> str:
    if index < len(_COLOURS):
        return _COLOURS[index]
    return "#" + bytes(round(255 * c) for c in colorsys.hsv_to_rgb(index * _GOLDEN_TURN % 1, 0.7, 0.85)).hex()


def pack_map(values: NDArray[np.floating]) -> Packed:
    return pack(np.nan_to_num(values.T))


def pack_classes(labels: NDArray[np.integer], values: Sequence[int]) -> str:
    """A byte for each voxel: the place of its label among the `values`, counted from 1, or else 0."""
    codes = np.zeros_like(labels, np.uint8)
    for code, value in enumerate(values, 1):
        codes[labels == value] = code
    return deflated(codes.T)


def frame_bins(study: Study) -> list[int]:
    """The finest axis is binned first."""
    bins, shape = np.ones(3, int), np.array(study.shape)
    while math.prod(np.ceil(shape / bins)) * len(study.frames) > MOST_VALUES:
        bins[np.argmin(np.where(bins < shape, bins * study.spacing, np.inf))] += 1
    return bins.tolist()


def _binned(frame: NDArray[np.float32], bins: list[int]) -> NDArray[np.float32]:
    """The mean of each bin. The last along an axis may hold fewer voxels."""
    for axis, size in enumerate(bins):
        if size > 1:
            layers = np.moveaxis(frame, axis, 0)
            total = layers[::size].copy(order="K")
            for first in range(1, size):
                total[: len(layers[first::size])] += layers[first::size]
            total /= np.bincount(np.arange(len(layers)) // size)[:, None, None]
            frame = np.moveaxis(total, 0, axis)
    return frame


def volume_data(study: Study) -> VolumeData:
    turn, bins, frames = orientations.io_orientation(study.affine), frame_bins(study), study.frames
    weights = (frames.duration / frames.duration.sum()).astype(np.float32)
    mean = np.tensordot(weights, study.data.T, 1).T
    with ThreadPoolExecutor(2) as pool:
        packed = list(pool.map(lambda k: pack(_binned(study.data[..., k], bins).T), range(len(frames))))
    return VolumeData(
        shape=study.shape,
        spacing=study.spacing.tolist(),
        axes=np.argsort(turn[:, 0]).tolist(),
        reversed=(turn[:, 1] < 0).tolist(),
        minutes=(np.column_stack([frames.start, frames.end]) / 60).tolist(),
        unit=study.scan.units or "activity",
        mean=pack_map(mean),
        full=max(float(np.percentile(mean[study.valid], _FULL_SCALE_PERCENTILE)), 0) or 1,
        bins=bins,
        frames=packed,
    )
