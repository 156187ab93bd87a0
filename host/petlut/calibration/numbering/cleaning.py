"""Checking a flood, and making from it the small clean image that the fit works on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from petlut.calibration.model.lattice import Grid, Lattice
from petlut.calibration.model.mixture import Shape
from petlut.support.arrays import Floats
from petlut.support.errors import CalibrationError
from petlut.support.jit import kernel

FLOOD_SIDES = range(16, 4097)

_WORKING_PITCH = 10  # bins from crystal to crystal that the fit needs; finer floods are binned down to it
_MOST_COUNTS = 30_000  # per crystal; beyond this a flood's roughness is systematic, not statistical
_TOWERING = (2.5, 12.0, 100.0)  # how many times too steep a bin must be to be hot
_STRIPE = 0.2  # by how much a line's sum must stand out from its neighbours'


@dataclass(frozen=True, eq=False)
class Image:
    """The occupied part of a flood without hot bins or stripes, binned down, in statistical counts."""

    counts: Floats
    origin: Floats  # x, y of its low corner in flood bins
    binning: Floats  # x, y flood bins in each of its bins
    pitch: Floats  # x, y mean distance between crystals, in its own bins
    flood_shape: Shape
    lattice: Lattice  # that it was prepared for

    def from_flood(self, points: Floats) -> Floats:
        return (points - self.origin) / self.binning

    def to_flood(self, points: Floats) -> Floats:
        return points * self.binning + self.origin


def checked_grid(grid: tuple[int, int]) -> tuple[int, int]:
    return Lattice.of(grid).layers[0]


def checked_flood(flood: ArrayLike) -> NDArray[np.float32]:
    given = np.asarray(flood)
    if given.ndim != 2 or given.dtype.kind not in "iuf":
        raise CalibrationError(f"A flood is a 2D array of counts, not {given.shape} of {given.dtype}.")
    if any(side not in FLOOD_SIDES for side in given.shape):
        raise CalibrationError(
            f"The flood is {given.shape[0]}x{given.shape[1]} bins. "
            f"Give one of {FLOOD_SIDES[0]} to {FLOOD_SIDES[-1]} bins a side."
        )
    with np.errstate(over="ignore"):
        counts = np.array(given, np.float32, order="C")
    if not np.isfinite(counts).all():
        raise CalibrationError("The flood holds NaN or infinite values. Give the counts as acquired.")
    if counts.min() < 0:
        raise CalibrationError(
            "The flood holds negative counts. Check its type and byte order; subtract no background."
        )
    if not counts.any():
        raise CalibrationError("The flood is empty: every bin is 0. Check the source and the acquisition.")
    return counts


def _count_size(flood: Floats) -> float:
    """What one count adds to a bin, from the noise: 1 for a plain histogram, anything for a scaled one."""
    rows, cols = (side // 2 * 2 for side in flood.shape)
    step = 2 * max(1, rows // 128)
    a, b, c, d = (flood[i:rows:step, j:cols:2] for i in (0, 1) for j in (0, 1))
    total = a + b + c + d
    filled = total > 0
    if not filled.any():
        return float(flood.max())
    # The chequered difference cancels slopes and stripes; over its sum it is chi-squared times the size.
    ratios = np.sort((a - b - c + d)[filled] ** 2 / total[filled])
    size = float(ratios[: len(ratios) - len(ratios) // 100].mean() / 0.92)
    # Peaks a bin or two wide pass for noise too, but leave nearly empty bins, and none holds part of a count.
    if size > 1.5 and np.mean(flood < 0.05 * flood.mean()) > 0.1:
        return min(size, float(flood[flood > 0].min()))
    return size


@kernel
def _cool(flood: Floats, ratio: float, size: float, cooled: Floats) -> int:
    """Write into `cooled` the level around each bin that towers over most of its neighbours; count them."""
    height, width = flood.shape
    found = 0
    for row in range(height):
        for col in range(width):
            level = (flood[row, col] - 4 * np.sqrt(size * flood[row, col])) / ratio
            if level <= 0:
                continue
            high, low, around = 0, 0, 0.0
            for r in range(max(row - 1, 0), min(row + 2, height)):
                for c in range(max(col - 1, 0), min(col + 2, width)):
                    if flood[r, c] > level:
                        high += 1
                    else:
                        low += 1
                        around += flood[r, c]
            if low > high or (low > 0 and high <= 2):
                cooled[row, col] = around / low
                found += 1
    return found


def _without_hot_bins(flood: Floats, crystals: int, pitch: float, size: float) -> Floats:
    # A peak a twelfth of a pitch wide stands this far above its neighbouring bins, and is not hot.
    steepest = float(np.exp(min(72 / pitch**2, 20)))
    # Where towering bins are about as many as the crystals, they may be sharper crystals: the bar is raised.
    for ratio in _TOWERING:
        cooled = flood.copy()
        found = _cool(flood, ratio * steepest, size, cooled)
        if found <= crystals / 4:
            break
    # If they are everywhere, the flood is a comb of coarser coordinates, and they are all that there is.
    return cooled if found < np.count_nonzero(flood) / 4 else flood


def _without_stripes(flood: Floats, pitch: Floats) -> Floats:
    for axis in (0, 1):
        if pitch[axis] >= _WORKING_PITCH:
            sums = flood.sum(axis=axis, keepdims=True)
            smooth = ndimage.gaussian_filter1d(sums, 1.0, axis=1 - axis)
            striped = (np.abs(sums - smooth) > _STRIPE * smooth) & (sums > 0.5 * smooth)
            flood = flood * np.divide(smooth, sums, out=np.ones_like(sums), where=striped)
    return flood


def quantiles(sums: Floats, shares: ArrayLike) -> Floats:
    """Where, in bins, a profile has gathered each of `shares` of its counts."""
    gathered = np.concatenate([[0], (sums + 1e-12 * sums.max()).cumsum()])
    return np.interp(np.asarray(shares) * gathered[-1], gathered, np.arange(gathered.size))


def _extent(flood: Floats, tail: float) -> Floats:
    """(2, 2): the low and high x and y between which all but `tail` of the counts above background lie."""
    profiles = [flood.sum(axis=axis) for axis in (0, 1)]
    above = [np.maximum(sums - 0.95 * np.sort(sums)[sums.size // 25], 0) for sums in profiles]
    return np.stack([quantiles(sums, [tail, 1 - tail]) for sums in above], axis=1)


def binned(flood: Floats, by: tuple[int, int]) -> Floats:
    """Sums over boxes of `by` (x, y) bins; a last box may be short."""
    rows = np.add.reduceat(flood, np.arange(0, flood.shape[0], by[1]), axis=0)
    return np.add.reduceat(rows, np.arange(0, flood.shape[1], by[0]), axis=1)


def prepare(flood: NDArray[np.float32], grid: Grid) -> Image:
    counts = flood.astype(np.float64)
    lattice = Lattice.of(grid)
    lines, sides = np.array(lattice.span[::-1]), np.array(flood.shape[::-1])
    size = _count_size(counts)
    counts = _without_hot_bins(counts, lines.prod(), 0.8 * (sides / lines).min(), size)
    if not counts.any():
        raise CalibrationError("The flood holds only a few hot bins. Check the source and the acquisition.")
    low, high = _extent(counts, 0.01)
    pitch = np.maximum((high - low) / lines, 1)
    counts = _without_stripes(counts, pitch)
    by = np.clip(pitch // _WORKING_PITCH, 1, np.maximum(sides // 64, 1)).astype(int)
    start = np.maximum(np.floor(low - 1.5 * pitch), 0).astype(int)
    stop = start + (np.minimum(np.ceil(high + 1.5 * pitch), sides).astype(int) - start) // by * by
    counts = binned(counts[start[1] : stop[1], start[0] : stop[0]], (by[0], by[1]))
    counts /= max(size, counts.sum() / (lines.prod() * _MOST_COUNTS))
    return Image(
        counts, start.astype(float), by.astype(float), pitch / by, (flood.shape[0], flood.shape[1]), lattice
    )
