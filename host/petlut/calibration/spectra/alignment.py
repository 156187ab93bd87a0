"""Laying the crystals' spectra over one another, whatever their source.

A spectrum's bins are 1% wide, so a change of gain shifts it and leaves its shape alone. Places and lengths
here are in those bins: bin k is centred on k, and a length is nearly a per cent of the energy.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from petlut.support.arrays import Floats, Mask

_OPEN = 0.03  # a threshold or a gate is fully open, this share of the events inside it
_DEEPEST_CUT = 0.2
_GATE_WIDTH = 2  # if the brighter half of the crystals all end within this, a gate has cut them off
_TOP_QUANTILE = 0.99
_SPAN = 195  # a seventh: events this far below a crystal's brightest twentieth may be noise
_CLIPPED_SHARE = 0.1  # a spectrum ends where this share of its events is lost to clipping
_SMOOTHING = 2.0
_REACH = 125  # a crystal's gain may be 3.5 times from the typical one's
_OUTLINE = 9.0  # what is narrower than this is a line
_SHARPENING = 3.0
_ROUNDS = 4
_LIKELY_SHIFT = 40.0
_SAME_FIT = 0.005  # in overlap: two shifts that differ by less are told apart by `_LIKELY_SHIFT`


@dataclass(frozen=True, eq=False)
class Stack:
    """Spectra, each with the range in which no threshold, gate or clipping has taken events from it."""

    counts: Floats  # [crystal, bin]
    low: Floats
    high: Floats
    ceilings: Floats  # where clipping begins; `high` is lower if there may be a gate

    @classmethod
    def of(cls, counts: NDArray[np.generic], ceilings: Floats | None = None) -> "Stack":
        spectra = np.asarray(counts, np.float64)
        block = spectra.sum(axis=0)
        # Thresholds and gates are set in codes, so they cut deep into a dim or a bright crystal's spectrum.
        low = np.clip(quantile(block, _OPEN), quantile(spectra, _OPEN), quantile(spectra, _DEEPEST_CUT))
        low = np.maximum(low, quantile(spectra, 0.95) - _SPAN)
        high = ceilings = np.full(len(spectra), np.inf) if ceilings is None else ceilings
        if np.ptp(np.quantile(quantile(spectra, _TOP_QUANTILE), [0.5, 0.9])) <= _GATE_WIDTH:
            closing = np.maximum(quantile(block, 1 - _OPEN), quantile(spectra, 1 - _DEEPEST_CUT / 2))
            high = np.minimum(high, closing)
        return cls(spectra, low, high, ceilings)

    def __getitem__(self, crystals: Mask | NDArray[np.intp]) -> "Stack":
        return Stack(self.counts[crystals], self.low[crystals], self.high[crystals], self.ceilings[crystals])

    def gated(self) -> "Stack":
        """Ending where the events do, since an energy gate may have cut them off there."""
        return replace(self, high=np.minimum(self.high, quantile(self.counts, _TOP_QUANTILE)))

    def below(self, places: Floats) -> Floats:
        """[crystal, k]: the events below `places[crystal, k]`."""
        sums = np.pad(self.counts.cumsum(axis=1), ((0, 0), (1, 0)))
        at = np.clip(places + 0.5, 0, self.counts.shape[1] - 1e-9)
        whole = at.astype(np.intp)
        return np.take_along_axis(sums, whole, 1) + at % 1 * np.take_along_axis(self.counts, whole, 1)

    def between(self, edges: Floats) -> tuple[Floats, Mask]:
        """The events between each crystal's own `edges`, and whether each new bin is inside its range."""
        inside = (edges[:, :-1] >= self.low[:, None]) & (edges[:, 1:] <= self.high[:, None])
        return np.maximum(np.diff(self.below(edges)), 0) * inside, inside

    def pooled(self, edges: Floats) -> "Pool":
        counts, inside = self.between(edges)
        total, sizes = counts.sum(axis=0), counts.sum(axis=1)
        for _ in range(_ROUNDS):
            shape = total / np.maximum(sizes @ inside, 1e-9)
            sizes = counts.sum(axis=1) / np.maximum(inside @ shape, 0.05 * shape.sum() + 1e-9)
        return Pool(total, sizes @ inside / max(sizes.sum(), 1e-9))


class Pool(NamedTuple):
    """The sum of spectra that have been laid over one another."""

    counts: Floats
    coverage: Floats  # the share of the block whose ranges hold each bin

    @property
    def shape(self) -> Floats:
        """The counts, had every crystal's range held every bin."""
        return self.counts / np.maximum(self.coverage, 0.02)


class Alignment(NamedTuple):
    shifts: Floats  # of each crystal from the typical one
    errors: Floats  # their standard errors


def quantile(counts: Floats, share: float) -> Floats:
    sums = counts.cumsum(axis=-1)
    return np.asarray((sums < share * sums[..., -1:]).sum(axis=-1), np.float64)


def clipping_starts(kept: NDArray[np.int64], clipped: NDArray[np.int64]) -> Floats:
    """Where each crystal begins to lose events, from its spectra of whole events and of clipped ones."""
    whole, lost = (gaussian_filter1d(part.astype(float), _SMOOTHING, axis=1) for part in (kept, clipped))
    # Three events at least, because a neighbour's stray or a pile-up is no sign of this crystal's limit.
    losing = (lost > _CLIPPED_SHARE * (whole + lost)) & (clipped.cumsum(axis=1) >= 3)
    losing &= clipped.cumsum(axis=1) >= 0.01 * clipped.sum(axis=1, keepdims=True)
    return np.where(losing.any(axis=1), losing.argmax(axis=1) - _SMOOTHING, np.inf)


def smoothed(counts: Floats, inside: Mask, width: float = _SMOOTHING) -> Floats:
    """Smoothing that does not round off the ends of the range."""
    blurred, weight = (gaussian_filter1d(part, width, axis=-1) for part in (counts * inside, inside * 1.0))
    return np.asarray(inside * blurred / np.maximum(weight, 1e-3))


def summit(scores: Floats) -> Floats:
    """Where each row is highest, to a fraction of a step."""
    best = scores.argmax(axis=1).clip(1, scores.shape[1] - 2)
    before, top, after = np.take_along_axis(scores, best[:, None] + [-1, 0, 1], 1).T
    return np.asarray(
        best + np.clip((after - before) / np.maximum(4 * top - 2 * (before + after), 1e-12), -1, 1)
    )


def _continued(shape: Floats, known: Mask) -> Floats:
    """Shares, held level beyond their known ends, so that an edge of the range is no feature to match."""
    places = np.flatnonzero(known) if known.any() else np.arange(len(shape))
    level = np.interp(np.arange(-_REACH, len(shape) + _REACH), places, shape[places])
    return np.asarray(level / max(shape.sum(), 1e-9))


def align(stack: Stack, *, by_lines: bool = False) -> Alignment:
    """The shifts at which the spectra overlap most with their own sum.

    Overlap is Bhattacharyya's: near the best shift it is as sharp as the likelihood, and unlike the
    likelihood it shrugs off what one crystal has and the others lack. `by_lines` gives narrow features
    more say, because saturation changes a spectrum's outline from one crystal to the next.
    """
    first = max(int(stack.low.min()) - _REACH // 2, 0)
    edges = np.arange(
        first - 0.5, float(quantile(stack.counts.sum(axis=0), 0.999)) + _REACH // 2, dtype=float
    )
    counts, inside = stack.between(np.tile(edges, (len(stack.counts), 1)))
    events = np.maximum(counts.sum(axis=1, keepdims=True), 1)
    roots = np.sqrt(smoothed(counts, inside) / events)
    typical = np.argmax(roots @ roots.sum(axis=0))
    shape, known, trials = roots[typical] ** 2, inside[typical], np.arange(-_REACH, _REACH + 1)
    doubt = (trials / _LIKELY_SHIFT) ** 2 * (_SAME_FIT + 1 / (8 * events))
    roots += by_lines * _SHARPENING * (roots - smoothed(roots, inside, _OUTLINE))
    for _ in range(_ROUNDS):
        moved = sliding_window_view(_continued(shape, known), len(shape))[::-1]
        # A crystal's range may hide some of the shape, but one that hides nearly all has matched nothing.
        overlap = roots @ np.sqrt(moved).T / np.sqrt(np.maximum(inside @ moved.T, 0.15))
        near = np.abs(trials - trials[(overlap - doubt).argmax(axis=1), None]) <= 3
        shifts = summit(np.where(near, overlap, overlap - 1)) - _REACH
        shifts -= np.median(shifts)
        pool = stack.pooled(edges + shifts[:, None])
        known = pool.coverage > 0.02
        shape = smoothed(pool.shape, known)
    return Alignment(shifts, _errors(stack.between(edges + shifts[:, None]), pool))


def _errors(aligned: tuple[Floats, Mask], pool: Pool) -> Floats:
    """From the Fisher information of a shift, within each crystal's range."""
    counts, inside = aligned
    shape = smoothed(pool.shape, pool.coverage > 0, 1.5 * _SMOOTHING)
    slope = np.gradient(np.log(shape + 0.01 * shape.max() + 1e-9))
    shares = inside * shape * (np.minimum(np.roll(shape, 1), np.roll(shape, -1)) > 0)
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-9)
    information = counts.sum(axis=1) * (shares @ slope**2 - (shares @ slope) ** 2)
    return np.asarray(1 / np.sqrt(np.maximum(information, 1e-6)))
