"""Starting lattices for the fit, the most promising first."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from petlut.calibration.model.lattice import MAX_SIDE, Lattice
from petlut.calibration.numbering import growth, placing, prior
from petlut.calibration.numbering.cleaning import Image
from petlut.calibration.numbering.peaks import CLEAR, Peaks, find_peaks
from petlut.support.arrays import Floats

_BRIGHT = 1500  # counts per crystal from which fine smoothing comes first
_FINE_FIRST = (0.13, 0.18, 0.1, 0.24)  # smoothing, in pitches
_COARSE_FIRST = (0.2, 0.26, 0.15)
_SEEDS = 3
_FITS_TRIED = 3
_MISFITS_TRIED = 2
_RAGGED = 0.3  # an edge line with no more than this share of its peaks is no line
_LEAST_GROWN = 0.6  # of the grid's rows and columns, for a lattice to be stretched to it
_ABOUT_AS_MANY = 0.2  # by how much the peaks may differ in number from the crystals
_LEAST_PLACED = 0.3  # of the crystals, for the rest to be placed from them
_UNPINNED_PRECISION = 0.3  # in 1 / pitch²: how hard free centres resist following the pins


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

    @property
    def lattice(self) -> Lattice:
        return Lattice.of(self.nodes.shape)

    @cached_property
    def centres(self) -> Floats:
        nodes = self.nodes.ravel()
        placed = np.where(nodes[:, None] >= 0, self.peaks.points[nodes], np.nan)
        return prior.completed(self.lattice, placed)


def _without_ragged_edges(nodes: growth.Nodes) -> growth.Nodes:
    """Drop edge lines that only a few stray peaks have opened."""
    while min(nodes.shape) > 2:
        filled = [(edge >= 0).mean() for edge in (nodes[0], nodes[-1], nodes[:, 0], nodes[:, -1])]
        if min(filled) > _RAGGED:
            break
        nodes = (nodes[1:], nodes[:-1], nodes[:, 1:], nodes[:, :-1])[np.argmin(filled)]
    return nodes


class Survey:
    """The peaks of an image at several scales, and the lattices that grow from them, each found on demand."""

    def __init__(self, image: Image) -> None:
        self.image, self.lattice = image, image.lattice
        self.scales = _FINE_FIRST if image.counts.sum() > _BRIGHT * self.lattice.size else _COARSE_FIRST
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
        blur = np.clip(4 / np.sqrt(self.image.counts.sum() / self.lattice.size), 0.05, 0.15)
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
        nodes = _without_ragged_edges(growth.grow(peaks.points, seeds[attempt]))
        return Grown(peaks, nodes[:MAX_SIDE, :MAX_SIDE])

    def starts(self) -> Iterator[Floats]:
        """Lattices that grew to the grid's size, then the best that must be resized, then quantiles."""
        misfits: dict[tuple[int, ...], Grown] = {}
        tried: set[tuple[float, int]] = set()
        for grown in self.lattices():
            if grown.lattice != self.lattice:
                misfits[grown.nodes.shape] = max(
                    grown, misfits.get(grown.nodes.shape, grown), key=lambda g: g.worth
                )
            elif (key := (len(grown.peaks.points), grown.found)) not in tried and len(tried) < _FITS_TRIED:
                tried.add(key)
                yield grown.centres
        for grown in sorted(misfits.values(), key=lambda g: -g.worth)[:_MISFITS_TRIED]:
            if (np.array(grown.nodes.shape) >= _LEAST_GROWN * np.array(self.lattice.span)).all():
                yield placing.resized(self.image, grown.lattice.split(grown.centres)[0], grown.nodes >= 0)
        even, count = placing.by_equal_counts(self.image), self.lattice.size
        peaks = min(map(self.peaks, self.scales), key=lambda each: abs(len(each.points) - count))
        if (1 - _ABOUT_AS_MANY) * count <= len(peaks.points) <= (1 + _ABOUT_AS_MANY) * count + 1:
            yield placing.snapped(self.lattice, even, peaks.points[np.argsort(-peaks.clarity)[:count]])
        yield even

    def through(self, pins: Floats) -> Iterator[Floats]:
        """Lattices numbered by the `pins`, which are NaN where there is none."""
        pinned = ~np.isnan(pins[:, 0])
        for grown in sorted(self.lattices(), key=lambda g: -g.worth)[:1]:
            # Each pin says by how much the grown numbering is off; most pins decide, the rest overrule.
            nearest = placing.nearest_of(pins[pinned], grown.centres)
            offsets = self.lattice.places[pinned] - grown.lattice.places[nearest]
            choices, votes = np.unique(offsets[:, ::-1], axis=0, return_counts=True)
            ids = self.lattice.at(grown.lattice.places + choices[np.argmax(votes), ::-1])
            placed = (ids >= 0) & (grown.nodes.ravel() >= 0)
            centres = np.full(pins.shape, np.nan)
            centres[ids[placed]] = grown.centres[placed]
            if placed.sum() >= _LEAST_PLACED * len(centres):
                yield prior.completed(self.lattice, centres)
        even = placing.by_equal_counts(self.image)
        precision = np.where(np.isnan(pins), _UNPINNED_PRECISION, prior.FIXED)
        yield even + prior.smoothed(self.lattice, np.nan_to_num(pins - even), precision)
