"""Starting lattices for the fit, the most promising first."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from petlut.calibration.numbering import growth, lattice
from petlut.calibration.numbering.cleaning import Image
from petlut.calibration.numbering.peaks import CLEAR, Peaks, find_peaks
from petlut.support.arrays import Floats

_BRIGHT = 1500  # counts per crystal from which fine smoothing comes first
_FINE_FIRST = (0.13, 0.18, 0.1, 0.24)  # smoothing, in pitches
_COARSE_FIRST = (0.2, 0.26, 0.15)
_SEEDS = 3
_MISFITS_TRIED = 2


@dataclass(frozen=True, eq=False)
class Grown:
    """A lattice as the peaks alone make it, of whatever size."""

    peaks: Peaks
    nodes: growth.Nodes

    @property
    def found(self) -> int:
        return int((self.nodes >= 0).sum())

    @property
    def worth(self) -> int:
        """Nodes found, less nodes missed."""
        return 2 * self.found - self.nodes.size

    @cached_property
    def centres(self) -> Floats:
        return lattice.completed(np.where(self.nodes[..., None] >= 0, self.peaks.points[self.nodes], np.nan))


def _without_ragged_edges(nodes: growth.Nodes) -> growth.Nodes:
    """Drop edge lines that only a few stray peaks have opened."""
    while min(nodes.shape) > 2:
        filled = [(edge >= 0).mean() for edge in (nodes[0], nodes[-1], nodes[:, 0], nodes[:, -1])]
        if min(filled) > 0.3:
            break
        nodes = (nodes[1:], nodes[:-1], nodes[:, 1:], nodes[:, :-1])[np.argmin(filled)]
    return nodes


class Survey:
    """The peaks of an image at several scales, and the lattices that grow from them, each found on demand."""

    def __init__(self, image: Image, grid: tuple[int, int]) -> None:
        self.image, self.grid = image, grid
        self.scales = _FINE_FIRST if image.counts.sum() > _BRIGHT * grid[0] * grid[1] else _COARSE_FIRST
        self._peaks: dict[float, Peaks] = {}
        self._grown: dict[tuple[float, int], Grown | None] = {}

    def peaks(self, scale: float | None = None) -> Peaks:
        scale = scale or self.scales[0]
        if scale not in self._peaks:
            self._peaks[scale] = find_peaks(self.image, scale)
        return self._peaks[scale]

    @cached_property
    def detail(self) -> Floats:
        """The image smoothed just enough for its counts."""
        blur = np.clip(4 / np.sqrt(self.image.counts.sum() / np.prod(self.grid)), 0.05, 0.15)
        return ndimage.gaussian_filter(self.image.counts, self.image.pitch[::-1] * blur)

    def clear_peaks(self) -> int:
        return max(int((self.peaks(scale).clarity > CLEAR).sum()) for scale in self.scales[:2])

    def lattices(self, seeds: int = _SEEDS) -> Iterator[Grown]:
        for attempt in range(seeds):
            for scale in self.scales:
                if (scale, attempt) not in self._grown:
                    self._grown[scale, attempt] = self._grow(self.peaks(scale), attempt)
                if grown := self._grown[scale, attempt]:
                    yield grown

    def _grow(self, peaks: Peaks, attempt: int) -> Grown | None:
        if len(peaks.points) < 4:
            return None
        near = np.quantile(peaks.points, (0.5, 0.3, 0.7)[attempt], axis=0)
        seeds = growth.seeds(peaks.points, self.image.pitch, near)
        if len(seeds) <= attempt:
            return None
        return Grown(peaks, _without_ragged_edges(growth.grow(peaks.points, seeds[attempt])))

    def starts(self) -> Iterator[Floats]:
        """Lattices that grew to the grid's size, then the best that must be resized, then quantiles."""
        misfits: dict[tuple[int, ...], Grown] = {}
        tried: set[tuple[float, int]] = set()
        for grown in self.lattices():
            if grown.nodes.shape != self.grid:
                misfits[grown.nodes.shape] = max(
                    grown, misfits.get(grown.nodes.shape, grown), key=lambda g: g.worth
                )
            elif (key := (len(grown.peaks.points), grown.found)) not in tried and len(tried) < 3:
                tried.add(key)
                yield grown.centres
        for grown in sorted(misfits.values(), key=lambda g: -g.worth)[:_MISFITS_TRIED]:
            if (np.array(grown.nodes.shape) >= 0.6 * np.array(self.grid)).all():
                yield self._resized(grown)
        even, count = lattice.by_equal_counts(self.image, self.grid), self.grid[0] * self.grid[1]
        peaks = min(map(self.peaks, self.scales), key=lambda each: abs(len(each.points) - count))
        if 0.8 * count <= len(peaks.points) <= 1.2 * count + 1:
            yield lattice.snapped(even, peaks.points[np.argsort(-peaks.clarity)[:count]])
        yield even

    def _resized(self, grown: Grown) -> Floats:
        found = grown.nodes >= 0
        counts = _cell_counts(self.image, grown.centres)
        rows = lattice.with_rows(grown.centres, counts, found, self.grid[0])
        across = (
            np.broadcast_to(counts.sum(axis=0), rows.shape[:2]),
            np.broadcast_to(found.mean(axis=0), rows.shape[:2]),
        )
        return lattice.with_rows(rows.swapaxes(0, 1), across[0].T, across[1].T, self.grid[1]).swapaxes(0, 1)

    def through(self, pins: Floats) -> Iterator[Floats]:
        """Lattices numbered by the (rows, cols, 2) `pins`, NaN where there is none."""
        where = np.argwhere(~np.isnan(pins[..., 0]))
        points = pins[tuple(where.T)]
        for grown in sorted(self.lattices(), key=lambda g: -g.worth)[:1]:
            # Each pin says by how much the grown numbering is off; most pins decide, the rest overrule.
            nearest = lattice.nearest_of(points, grown.centres.reshape(-1, 2))
            offsets = where - np.stack(np.unravel_index(nearest, grown.nodes.shape), axis=1)
            choices, votes = np.unique(offsets, axis=0, return_counts=True)
            placed = np.argwhere(grown.nodes >= 0) + choices[np.argmax(votes)]
            inside = ((placed >= 0) & (placed < self.grid)).all(axis=1)
            centres = np.full(pins.shape, np.nan)
            centres[tuple(placed[inside].T)] = grown.centres[grown.nodes >= 0][inside]
            if inside.sum() >= 0.3 * centres[..., 0].size:
                yield lattice.completed(centres)
        even = lattice.by_equal_counts(self.image, self.grid)
        pull = np.nan_to_num(pins - even)
        yield even + lattice.smoothed(pull, np.where(np.isnan(pins), 0.3, lattice.FIXED))


def _cell_counts(image: Image, centres: Floats) -> Floats:
    """The counts nearest to each centre."""
    from scipy.spatial import KDTree

    row, col = np.nonzero(image.counts)
    _, nearest = KDTree(centres.reshape(-1, 2)).query(np.stack([col, row], axis=1) + 0.5)
    counts = np.bincount(nearest, image.counts[row, col], centres[..., 0].size)
    return counts.astype(float).reshape(centres.shape[:2])
