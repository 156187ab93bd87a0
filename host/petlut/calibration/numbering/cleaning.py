"""Checking a flood, and making from it the small clean image that the fit works on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.calibration.model.lattice import Grid, Lattice
from petlut.calibration.model.mixture import Shape
from petlut.calibration.numbering import artefacts
from petlut.support.arrays import Floats
from petlut.support.errors import CalibrationError

FLOOD_SIDES = range(16, 4097)

_MOST_BELOW_ZERO = 0.25  # of the counts above zero, as noise leaves when a background is subtracted
_DEEPEST = 0.5  # of the highest bin; counts that overflowed a signed type lie deeper
_WORKING_PITCH = 10  # bins from crystal to crystal that the fit needs; finer floods are binned down to it
_MOST_COUNTS = 30_000  # per crystal; beyond this a flood's roughness is systematic, not statistical
_SHARP = 0.11  # the grain below which peaks are narrow beside the pitch, and may come in tight clusters
_WORKING_GRAIN = 1.6  # bins that the fit needs across the grain
_MOST_WORKING_BINS = 1024  # a side, for the grain's sake


@dataclass(frozen=True, eq=False)
class Image:
    """The occupied part of a flood without hot bins or stripes, binned down, in statistical counts."""

    counts: Floats
    origin: Floats  # x, y of its low corner in flood bins
    binning: Floats  # x, y flood bins in each of its bins
    pitch: Floats  # x, y mean distance between crystals, in its own bins
    grain: float  # about the width of its peaks, in pitches; a flat flood's is 0.28
    flood_shape: Shape
    lattice: Lattice  # that it was prepared for

    @property
    def sharp(self) -> bool:
        return self.grain < _SHARP

    def from_flood(self, points: Floats) -> Floats:
        return (points - self.origin) / self.binning

    def to_flood(self, points: Floats) -> Floats:
        return points * self.binning + self.origin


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
        above = np.maximum(counts, 0)
        if (above - counts).sum() > _MOST_BELOW_ZERO * above.sum() or -counts.min() > _DEEPEST * above.max():
            raise CalibrationError(
                "The flood holds negative counts, more than the noise of a subtracted background explains. "
                "Check its type and byte order, and the background's scale."
            )
        counts = above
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
    least = float(flood[flood > 0].min())
    if (size > 1.5 or least == 1) and np.mean(flood < 0.05 * flood.mean()) > 0.1:
        return min(size, least)
    return size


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


def _grain(flood: Floats, size: float, cell: float) -> float:
    """`cell` is the area for each crystal. Two counts share a bin the more often, the sharper the peaks."""
    total = flood.sum()
    sharing = max(np.vdot(flood, flood) - size * total, total**2 / flood.size)
    return float(total / np.sqrt(4 * np.pi * sharing * cell))


def prepare(flood: NDArray[np.float32], grid: Grid) -> Image:
    counts, lattice = flood.astype(np.float64), Lattice.of(grid)
    # Two layers make a square lattice that is turned by 45 degrees.
    lines, sides = np.array(lattice.span[::-1]) / np.sqrt(len(lattice.layers)), np.array(flood.shape[::-1])
    artefacts.remove_overflow(counts, lattice.span)
    size = _count_size(counts)
    given, counts = (
        counts,
        artefacts.without_hot_bins(counts, lattice.size, 0.8 * (sides / lines).min(), size),
    )
    if not counts.any():
        raise CalibrationError("The flood holds only a few hot bins. Check the source and the acquisition.")
    low, high = _extent(counts, 0.01)
    pitch = np.maximum((high - low) / lines, 1)
    grain = _grain(counts, size, pitch.prod() * lattice.size)
    by = np.clip(pitch // _WORKING_PITCH, 1, np.maximum(sides // 64, 1))
    if grain < _SHARP:
        artefacts.restore_summits(counts, given, np.stack([low, high]), lattice.size, grain)
        by = np.minimum(by, np.maximum(grain * pitch // _WORKING_GRAIN, -(-sides // _MOST_WORKING_BINS)))
    else:
        counts = artefacts.without_stripes(counts, pitch)
    by = by.astype(int)
    start = np.maximum(np.floor(low - 1.5 * pitch), 0).astype(int)
    stop = start + np.ceil((high + 1.5 * pitch - start) / by).astype(int) * by
    counts = binned(counts[start[1] : stop[1], start[0] : stop[0]], (by[0], by[1]))
    counts /= max(size, counts.sum() / (lattice.size * _MOST_COUNTS))
    shape = flood.shape[0], flood.shape[1]
    return Image(counts, start.astype(float), by.astype(float), pitch / by, grain, shape, lattice)
