"""The signs of a wrong numbering, each found crystal by crystal."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petlut.calibration.numbering.cleaning import Image
from petlut.calibration.numbering.em import Fit, around
from petlut.calibration.numbering.lattice import nearest_of
from petlut.calibration.numbering.peaks import CLEAR, Peaks
from petlut.support.arrays import Floats, Mask

_OVERLAPPING = 3.3  # standard deviations between two centres
_FUSED = 2.0  # likewise; closer than this, the fit cannot tell where each of the two is
_BRIDGE = 1.05  # the level between two merged crystals, over that at their centres
_OWN_PEAK = 1.6  # standard deviations from a crystal's centre
_CERTAIN = 5.0  # clarity that noise on a ridge does not reach
_TWISTED = 0.62  # pitches by which a cell may differ from a parallelogram
_DOUBLE_LINE = 1.6  # times the counts of the lines nearby
_DOUBLE = 1.55  # counts times width of a peak, against the crystals nearby


@dataclass(frozen=True, eq=False)
class Sheet:
    """A fit as (rows, cols, ...) arrays, in bins of the image."""

    centres: Floats
    shapes: Floats
    counts: Floats
    live: Mask
    pitch: Floats

    @classmethod
    def of(cls, fit: Fit, image: Image, grid: tuple[int, ...]) -> "Sheet":
        bx, by = image.binning
        return cls(
            image.from_flood(fit.mixture.means).reshape(*grid, 2),
            fit.mixture.gaussians[:, 0, 3:].reshape(*grid, 3) / (bx * bx, bx * by, by * by),
            fit.mixture.weights.reshape(grid),
            ~fit.dead.reshape(grid),
            image.pitch,
        )

    def relative_counts(self) -> Floats:
        """Each crystal's counts over the mean of the live ones around it."""
        return self.counts / np.maximum(around(self.counts[..., None], self.live.astype(float))[..., 0], 1e-9)

    def transposed(self) -> "Sheet":
        centres, shapes = (values.swapaxes(0, 1)[..., ::-1] for values in (self.centres, self.shapes))
        return Sheet(centres, shapes, self.counts.T, self.live.T, self.pitch[::-1])


def _deviations(offsets: Floats, shapes: Floats) -> Floats:
    dx, dy, xx, xy, yy = offsets[..., 0], offsets[..., 1], shapes[..., 0], shapes[..., 1], shapes[..., 2]
    return np.sqrt((dx * dx * yy - 2 * dx * dy * xy + dy * dy * xx) / (xx * yy - xy * xy))


def _cross(a: Floats, b: Floats) -> Floats:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


class Match(NamedTuple):
    clarity: Floats  # of each crystal's own peak; 0 if it has none
    strays: Floats  # (peaks, 2) that are no crystal's
    beside_strays: Mask


def match(sheet: Sheet, peaks: Peaks) -> Match:
    clarity, beside = np.zeros(sheet.live.size), np.zeros(sheet.live.size, bool)
    alive = np.flatnonzero(sheet.live | ~sheet.live.any())
    centres, shapes = sheet.centres.reshape(-1, 2), sheet.shapes.reshape(-1, 3) + peaks.blur / 2
    width = np.sqrt(np.median(shapes, axis=0)[::2])
    owner = alive[nearest_of(peaks.points / width, centres[alive] / width)]
    offset = _deviations(peaks.points - centres[owner], shapes[owner])
    near = offset < _OWN_PEAK
    np.maximum.at(clarity, owner[near], np.maximum(peaks.clarity[near], 1e-3))
    second = (peaks.clarity > _CERTAIN) & (peaks.clarity < clarity[owner]) & (offset > 0.7)
    bright = peaks.height > 0.25 * np.median(peaks.height[near]) if near.any() else True
    stray = (~near | second) & bright & (peaks.clarity > CLEAR)
    beside[owner[stray]] = True
    return Match(clarity.reshape(sheet.live.shape), peaks.points[stray], beside.reshape(sheet.live.shape))


def _level(image: Floats, points: Floats) -> Floats:
    return ndimage.map_coordinates(image, np.moveaxis(points[..., ::-1] - 0.5, -1, 0), order=1)


def merged_rows(sheet: Sheet, image: Floats) -> tuple[Mask, Mask]:
    """Crystals with no dip in `image` towards the row before or after, and those too close to place."""
    apart = _deviations(np.diff(sheet.centres, axis=0), (sheet.shapes[1:] + sheet.shapes[:-1]) / 2)
    apart[~(sheet.live[1:] & sheet.live[:-1])] = np.inf
    ends, middle = _level(image, sheet.centres), _level(image, (sheet.centres[1:] + sheet.centres[:-1]) / 2)
    bridged = (apart < _OVERLAPPING) & (middle**2 > _BRIDGE**2 * ends[1:] * ends[:-1])
    pairs = np.zeros((2, len(ends) + 1, ends.shape[1]), bool)
    pairs[:, 1:-1] = bridged | (apart < _FUSED), apart < _FUSED
    merged, fused = pairs[:, 1:] | pairs[:, :-1]
    return merged, fused


def peak_to_valley(sheet: Sheet, image: Floats) -> Floats:
    """The level at each centre over that of its highest valley towards a live neighbour."""
    highest = np.full(sheet.live.shape, 1e-3 * image.max())
    way = np.linspace(0.2, 0.8, 9)[:, None, None, None]
    for first, second in ((np.s_[:-1, :], np.s_[1:, :]), (np.s_[:, :-1], np.s_[:, 1:])):
        valley = _level(image, sheet.centres[first] * (1 - way) + sheet.centres[second] * way).min(axis=0)
        for side, other in ((first, second), (second, first)):
            highest[side] = np.maximum(highest[side], valley * sheet.live[other])
    return _level(image, sheet.centres) / highest


def heavy_rows(sheet: Sheet) -> NDArray[np.bool_]:
    """Rows that are bright enough, or bright and broad enough, to be two."""
    rows, cols = sheet.live.shape
    alive = sheet.live.sum(axis=1)
    nearby = np.isin(np.abs(np.subtract.outer(range(rows), range(rows))), (1, 2)) & (alive > 0)

    def relative(values: Floats) -> Floats:
        level = (values * sheet.live).sum(axis=1) / np.maximum(alive, 1)
        return np.divide(
            level * nearby.sum(axis=1), nearby @ level, out=np.ones(rows), where=nearby.any(axis=1)
        )

    bright = relative(sheet.counts) / (1 + 1.5 / cols**2)
    broad = relative(np.sqrt(sheet.shapes[..., 2]))
    return (bright > _DOUBLE_LINE) | ((bright > 1.25) & (broad > 1.3))


def doubled(sheet: Sheet, dead: Mask) -> Mask:
    """Crystals beside a dead one that are bright and broad enough to be both."""
    if not dead.any():
        return dead
    found = np.zeros(dead.shape, bool)
    for variance, beside in (
        (sheet.shapes[..., 0], np.ones((1, 3))),
        (sheet.shapes[..., 2], np.ones((3, 1))),
    ):
        size = sheet.counts * np.sqrt(variance)
        usual = ndimage.median_filter(np.where(sheet.live, size, np.median(size)), 5, mode="reflect")
        found |= (size > _DOUBLE * usual) & ndimage.binary_dilation(dead, beside)
    return found & sheet.live


def irregular(sheet: Sheet, merged: Mask) -> Mask:
    """Crystals out of order, or at the corner of a cell that is folded or far from a parallelogram."""
    bad = np.zeros(merged.shape, bool)
    across, down = np.diff(sheet.centres, axis=1), np.diff(sheet.centres, axis=0)
    bad[:, 1:] |= (across[..., 0] <= 0.5 * np.abs(across[..., 1])) & ~merged[:, 1:]
    bad[1:] |= (down[..., 1] <= 0.5 * np.abs(down[..., 0])) & ~merged[1:]
    a, b, twist = (across[1:] + across[:-1]) / 2, (down[:, 1:] + down[:, :-1]) / 2, np.diff(across, axis=0)
    area = _cross(a, b)
    cells = area <= 0
    for side, pitch in ((b, sheet.pitch[0]), (a, sheet.pitch[1])):
        # A narrow cell is measured as if it were of fair size: its corners are placed no better than others.
        fair = 0.6 * pitch * np.linalg.norm(side, axis=-1)
        cells |= np.abs(_cross(twist, side)) > _TWISTED * np.maximum(area, fair)
    for rows in (slice(1, None), slice(-1)):
        for cols in (slice(1, None), slice(-1)):
            bad[rows, cols] |= cells
    return bad
