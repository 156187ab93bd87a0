"""A lattice as the peaks alone make it, of whatever size, in one layer or two."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from petlut.calibration.model.lattice import MAX_SIDE, Ids, Lattice
from petlut.calibration.numbering import growth, placing, prior
from petlut.calibration.numbering.peaks import Peaks
from petlut.support.arrays import Floats

_RAGGED = 0.3  # an edge line with no more than this share of its peaks is no line
_SEED_QUANTILES = (0.5, 0.3, 0.7)  # where in the flood each attempt starts
ATTEMPTS = len(_SEED_QUANTILES)


@dataclass(frozen=True, eq=False)
class Grown:
    peaks: Peaks
    lattice: Lattice
    nodes: Ids  # each crystal's peak, or -1

    @property
    def found(self) -> int:
        return int((self.nodes >= 0).sum())

    @property
    def worth(self) -> int:
        """Nodes found, less nodes missed."""
        return 2 * self.found - self.nodes.size

    @cached_property
    def found_centres(self) -> Floats:
        """NaN where no peak was found."""
        return np.where(self.nodes[:, None] >= 0, self.peaks.points[self.nodes], np.nan)

    @cached_property
    def centres(self) -> Floats:
        return prior.completed(self.lattice, self.found_centres)

    def placings(self, lattice: Lattice) -> Iterator[Floats]:
        """The ways of moving it onto `lattice` near the middle that keep the most peaks."""
        middle = np.rint(2 * (lattice.places.mean(axis=0) - self.lattice.places.mean(axis=0))) / 2
        nudges = sorted(np.ndindex(3, 3), key=lambda nudge: np.abs(np.subtract(nudge, 1)).sum())
        offsets = middle + np.subtract(nudges, 1) / 2
        ways = [placing.moved_onto(self.lattice, self.found_centres, lattice, each) for each in offsets]
        missing = [np.isnan(way).sum() for way in ways]
        return (way for way, lost in zip(ways, missing, strict=True) if lost == min(missing) < way.size)


def _without_ragged_edges(nodes: growth.Nodes, ragged: float) -> growth.Nodes:
    """Drop edge lines that only a few stray peaks have opened."""
    while min(nodes.shape) > 2:
        filled = [(edge >= 0).mean() for edge in (nodes[0], nodes[-1], nodes[:, 0], nodes[:, -1])]
        if min(filled) > ragged:
            break
        nodes = (nodes[1:], nodes[:-1], nodes[:, 1:], nodes[:, :-1])[np.argmin(filled)]
    return nodes


def _nodes(peaks: Peaks, along: complex, across: complex, attempt: int) -> growth.Nodes | None:
    if len(peaks.points) < 4:
        return None
    near = np.quantile(peaks.points, _SEED_QUANTILES[attempt], axis=0)
    seeds = growth.seeds(peaks.points, along, across, near)
    return growth.grow(peaks.points, seeds[attempt]) if len(seeds) > attempt else None


def one_layer(peaks: Peaks, pitch: Floats, attempt: int) -> Grown | None:
    if (nodes := _nodes(peaks, complex(pitch[0], 0), complex(0, pitch[1]), attempt)) is None:
        return None
    nodes = _without_ragged_edges(nodes, _RAGGED)[:MAX_SIDE, :MAX_SIDE]
    return Grown(peaks, Lattice.of(nodes.shape), nodes.ravel())


def two_layers(peaks: Peaks, pitch: Floats, attempt: int) -> Grown | None:
    """Two staggered layers are one lattice, turned by 45 degrees. `pitch` is from layer to layer."""
    x, y = pitch / np.sqrt(2)
    if (turned := _nodes(peaks, complex(x, y), complex(-x, y), attempt)) is None:
        return None
    row, col = np.nonzero(turned >= 0)
    down, across = col + row, col - row
    atlas = np.full((np.ptp(down) + 1, np.ptp(across) + 1), -1)  # at half pitches
    atlas[down - down.min(), across - across.min()] = turned[row, col]
    atlas = _without_ragged_edges(atlas, _RAGGED / 2)[: 2 * MAX_SIDE, : 2 * MAX_SIDE]
    odd = int((atlas[::2, 1::2] >= 0).any() or (atlas[1::2, ::2] >= 0).any())
    layers = sorted([atlas[::2, odd::2], atlas[1::2, 1 - odd :: 2]], key=lambda layer: -layer.size)
    if not layers[1].size:
        return None
    lattice = Lattice.of([layer.shape for layer in layers])
    return Grown(peaks, lattice, np.concatenate([layer.ravel() for layer in layers]))
