"""A procedural head: scalp, folded cortex, white matter, ventricles, thalami, putamina and cerebellum.

Positions are in mm from the middle of the image: x to the right, y to the front, z upwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

NAMES = {1: "background", 2: "scalp", 3: "grey", 4: "white", 5: "cerebellum", 6: "putamen"}
BACKGROUND, SCALP, GREY, WHITE, CEREBELLUM, PUTAMEN = NAMES

_PUTAMEN_X_MM = 25.0
_FOLD_WAVELENGTH_MM = 42.0
_SULCUS_DEPTH_MM = 19.0
_SULCUS_HALF_WIDTH_MM = 0.8
_WAVES = 12
# The cortex thickens from the top of the head to its base.
_CORTEX_MM = (3.2, 6.0)
# Above this many voxels, drawing the head on a finer grid takes longer than scanning it.
_MOST_FINE_VOXELS = 1_500_000


@dataclass(frozen=True, eq=False)
class Anatomy:
    """Labels from 1, which is air, on a grid that divides each of the PET's voxels into `parts`."""

    labels: np.ndarray
    names: dict[int, str]
    spacing: tuple[float, ...]
    """Of the PET's voxels."""
    parts: tuple[int, ...] = (1, 1, 1)

    def label(self, name: str) -> int:
        return list(self.names.values()).index(name) + 1

    @cached_property
    def shares(self) -> np.ndarray:
        """[label - 1, x, y, z]: how much of each of the PET's voxels a tissue fills."""
        shares = np.zeros((len(self.names), *np.floor_divide(self.labels.shape, self.parts)), np.float32)
        for corner in np.ndindex(self.parts):
            part = self.labels[tuple(map(slice, corner, self.labels.shape, self.parts))]
            shares += part == np.reshape(list(self.names), (-1, 1, 1, 1))
        return shares / np.float32(np.prod(self.parts))

    def coarse_labels(self) -> np.ndarray:
        return (self.shares.argmax(axis=0) + 1).astype(np.uint8)

    def with_tumour(self, diameter: float, rng: np.random.Generator) -> "Anatomy":
        """A ball about some point of the white matter, as one more tissue."""
        white = np.flatnonzero(self.labels == self.label("white"))
        if not len(white):
            return self
        centre = np.unravel_index(rng.choice(white), self.labels.shape)
        places: Sequence[np.ndarray] = np.indices(self.labels.shape, sparse=True)
        axes = zip(places, centre, self.spacing, self.parts, strict=True)
        ball = sum(((at - middle) * step / n) ** 2 for at, middle, step, n in axes) <= (diameter / 2) ** 2
        label = len(self.names) + 1
        labels = np.where(ball & (self.labels != BACKGROUND), np.uint8(label), self.labels)
        return replace(self, labels=labels, names=self.names | {label: "tumour"})


def procedural(
    shape: Sequence[int], spacing: Sequence[float], rng: np.random.Generator, fine: bool
) -> Anatomy:
    """A random head. If `fine`, tissues share voxels as real ones do, unless the grid is very large."""
    parts = np.where(np.array(shape) > 1, 2, 1)
    if not fine or np.prod(parts * shape) > _MOST_FINE_VOXELS:
        parts[:] = 1
    labels = head((parts * shape).tolist(), (spacing / parts).tolist(), rng)
    return Anatomy(labels, NAMES, tuple(spacing), tuple(parts.tolist()))


def head(shape: Sequence[int], spacing: Sequence[float], rng: np.random.Generator) -> np.ndarray:
    """Labels of one random head. A single slice in x is sagittal, and passes through a putamen."""
    size = rng.uniform(0.95, 1.04, 3)
    axes = [(np.arange(n) - (n - 1) / 2) * step for n, step in zip(shape, spacing, strict=True)]
    if shape[0] == 1:
        axes[0] += _PUTAMEN_X_MM * size[0]
    x, y, z = np.ix_(*((axis / scale).astype(np.float32) for axis, scale in zip(axes, size, strict=True)))

    def inside(centre: Sequence[float], radii: Sequence[float]) -> np.ndarray:
        """An ellipsoid and its mirror image across the midline."""
        offsets = (abs(x) - centre[0], y - centre[1], z - centre[2])
        return sum((offset / radius) ** 2 for offset, radius in zip(offsets, radii, strict=True)) <= np.ones(
            1
        )

    def depth(region: np.ndarray) -> np.ndarray:
        return ndimage.distance_transform_edt(region, sampling=spacing)

    cerebrum = inside((0, 0, 14), (64, 80, 49)) & ~inside((14, -46, -36), (38, 33, 25))
    cerebellum = inside((14, -46, -38), (32, 27, 19))
    cavity = inside((0, 0, 14), (68, 85, 54)) | inside((14, -46, -38), (36, 31, 23))
    skin = inside((0, 0, 10), (78, 96, 67)) | inside((0, -8, -52), (60, 86, 66))
    sulci = (_fold_distance(x, y, z, rng) < _SULCUS_HALF_WIDTH_MM) & (depth(cerebrum) < _SULCUS_DEPTH_MM)
    cerebrum &= ~sulci & ~((abs(x) < 1.5) & (z > 24))

    labels = np.full(shape, BACKGROUND, np.uint8)
    labels[skin & ~cavity] = SCALP
    labels[cerebrum] = GREY
    cortex = np.interp(-z, (-60, 30), _CORTEX_MM) * rng.uniform(0.9, 1.1)
    labels[depth(cerebrum) > np.maximum(cortex, max(spacing[1:]))] = WHITE
    labels[inside((17, -22, -4), (12, 13, 10))] = GREY
    labels[inside((11, -6, 18), (6, 26, 7)) | inside((24, -26, 10), (6, 8, 9))] = BACKGROUND
    labels[inside((_PUTAMEN_X_MM, 8, 6), np.array([6.5, 15, 10]) * rng.uniform(0.9, 1.1))] = PUTAMEN
    labels[cerebellum] = CEREBELLUM
    return labels


def _fold_distance(x: np.ndarray, y: np.ndarray, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Roughly how far each voxel is from the zero surface of a sum of random waves."""
    directions = rng.normal(size=(_WAVES, 3))
    number = 2 * np.pi / _FOLD_WAVELENGTH_MM
    waves = (number * directions / np.linalg.norm(directions, axis=1, keepdims=True)).tolist()
    phases = rng.uniform(0, 2 * np.pi, _WAVES).tolist()
    field = np.zeros(np.broadcast_shapes(x.shape, y.shape, z.shape), np.float32)
    for (kx, ky, kz), phase in zip(waves, phases, strict=True):
        field += np.cos(kx * x + ky * y + kz * z + phase)
    return abs(field) / (number * np.sqrt(_WAVES / 2))
