"""Expectation-maximisation on a flood's bins, with priors that tie each crystal to its neighbours.

Every crystal has three Gaussians: its peak; a halo, for events that gave less light,
which trails towards the middle or away from it where peaks are comets;
and a scatter tail that leans towards its neighbours and widens with the distance to them. The shares
of the three are the same in all crystals. Between sharp peaks, scatter shows as streaks, so there each
crystal has a streak towards each of its four nearest neighbours as well.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from petlut.calibration.model import kernels
from petlut.calibration.model.lattice import Ids, Lattice
from petlut.calibration.model.mixture import Mixture, rebinned
from petlut.calibration.numbering import neighbours, prior
from petlut.calibration.numbering.cleaning import Image
from petlut.calibration.numbering.marks import Marks
from petlut.support.arrays import Floats, Mask

MAX_ITERATIONS = 100
DEAD = 0.2  # of the counts of the crystals around it

_HALO = 2.4  # times the peak's covariance
_TAIL = 1.4  # likewise, before the scatter is added
_LEAN = 0.25  # the mean share of the way to a neighbour that scatter moves an event
_SCATTER = 0.16  # its mean square, with room for what scatters further
_SHARES = np.array([0.6, 0.17, 0.23])
_SHARES_WITH_STREAKS = np.array([0.6, 0.17, 0.07, 0.04, 0.04, 0.04, 0.04])
_STREAK = 0.15**2  # the variance of that share along one streak
# No model is exact, so a crystal's counts are believed only up to this many, however many there are.
# That keeps the priors at work on bright floods, where free EM slowly wanders off.
_BELIEVED = 400.0
_LONGEST_TRAIL = 3.0  # standard deviations of a peak
_MOMENTUM = 0.6
_DEAD_WEIGHT = 0.01  # the least, which keeps a small cell for a dead crystal
_LEAST_BACKGROUND = 1e-3
_FLOOR = 2e-3  # of the mean density: how far out the Gaussians are followed
_SETTLED = 0.005  # pitches that a centre may still move in a step
_RESHAPED = 0.01  # likewise, the mean change in the logarithm of the variances
_STIFF_ITERATIONS = 20
_FIRST_WIDTH = 0.2  # of a peak, in pitches
_VARIANCES = (0.2, 0.6**2)  # the least of a peak, in bins², and the most, in pitches²
_MOST_CORRELATION = 0.85
# The odds of scatter into each crystal of a 3x3 window, and into each of the other layer's four.
_ODDS_BESIDE, _ODDS_OVER = (1, 2, 1, 2, 0, 2, 1, 2, 1), (4, 4, 4, 4)


class _Pull(NamedTuple):
    """How hard a crystal is drawn towards its neighbours' covariance and weight, and onto their lines."""

    shape: float  # counts' worth
    weight: float  # share
    placing: float  # the share of a sharp peak's counts that weigh against the lines through it


# A misplaced crystal can hide by changing its weight and shape, so at first these are held alike.
# The lines are stiffer too, which sorts out the crystals of a tight cluster.
_STIFF = _Pull(2000.0, 0.7, 0.1)
_FREE = _Pull(120.0, 0.06, 1.0)


@dataclass(frozen=True, eq=False)
class Fit:
    mixture: Mixture  # in the flood's bins
    dead: Mask
    likelihood: float  # mean log density of a count
    iterations: int
    converged: bool
    density: Floats  # of the model, on the bins that it was fitted to


def expectation(
    counts: Floats, gaussians: Floats, level: float, floor: float
) -> tuple[Floats, float, Floats]:
    """The E step: each Gaussian's moments of the counts, the flat `level`'s counts, and the density."""
    density = np.full(counts.shape, level)
    kernels.add_all(gaussians, floor, density)
    ratio = counts / density
    sums = np.zeros(gaussians.shape)
    kernels.moments(gaussians, floor, ratio, sums)
    return sums, level * ratio.sum(), density


def likelihood(counts: Floats, density: Floats) -> float:
    """The mean log density of a count."""
    return float(np.vdot(counts, np.log(density)) / counts.sum())


def outer(vectors: Floats) -> Floats:
    """xx, xy, yy of each x, y."""
    return vectors[..., [0, 0, 1]] * vectors[..., [0, 1, 1]]


@lru_cache(maxsize=16)
def _scatter_targets(lattice: Lattice) -> tuple[Ids, Floats]:
    """(targets, crystals): where each crystal's photons scatter to, and the share that goes there."""
    targets, odds = neighbours.window(lattice, "constant"), np.array(_ODDS_BESIDE)
    if lattice.layered:
        targets, odds = np.hstack([targets, neighbours.overlying(lattice)]), np.append(odds, _ODDS_OVER)
    return targets.T.copy(), ((targets >= 0) * odds / odds.sum()).T.copy()


def _scatter(lattice: Lattice, centres: Floats, live: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance of the shift that scatter into the neighbours gives an event."""
    targets, shares = _scatter_targets(lattice)
    odds, step = (shares * live[targets])[..., None], centres.take(targets, axis=0) - centres
    lean = _LEAN * (odds * step).sum(axis=0)
    return lean, _SCATTER * (odds * outer(step)).sum(axis=0) - outer(lean)


@dataclass
class _State:
    """The parameters, with a row for each crystal, in bins of the image."""

    centres: Floats
    shapes: Floats  # the peaks' xx, xy, yy
    weights: Floats
    live: Floats  # 1 or 0
    shares: Floats
    background: float
    comet: float = 0.0  # the share of the way to the block's middle by which every halo trails its peak

    @property
    def inwards(self) -> Floats:
        return self.centres.mean(axis=0) - self.centres

    def gaussians(self, lattice: Lattice) -> Floats:
        lean, scatter = _scatter(lattice, self.centres, self.live)
        parts = np.empty((lattice.size, len(self.shares), 6))
        parts[..., 0] = self.weights[:, None] * self.shares * ((1 - self.background) / self.weights.sum())
        parts[..., 1:3] = self.centres[:, None]
        parts[..., 3:] = self.shapes[:, None] * _TAIL
        parts[:, 0, 3:], parts[:, 1, 3:] = self.shapes, self.shapes * _HALO
        parts[:, 1, 1:3] += self.comet * self.inwards
        parts[:, 2, 1:3] += lean
        parts[:, 2, 3:] += scatter
        if len(self.shares) > len(_SHARES):
            nearest = neighbours.nearest(lattice)
            step = (self.centres[nearest] - self.centres[:, None]) * self.live[nearest, None]
            parts[:, 3:, 1:3] += _LEAN * step
            parts[:, 3:, 3:] += _STREAK * outer(step)
        return parts


def _start(image: Image, centres: Floats, presumed: Floats) -> _State:
    along, down = neighbours.steps(image.lattice, centres, image.pitch)
    width = _FIRST_WIDTH * np.minimum(image.pitch, 1.5 * image.pitch.min())
    shapes = 0.5 * (_FIRST_WIDTH**2 * np.minimum(np.hypot(along, down), 1.5 * image.pitch) ** 2 + width**2)
    if image.sharp:
        width = image.grain * image.pitch
        pairs, room = image.lattice.pairs, np.full(len(centres), np.inf)
        np.minimum.at(room, pairs, np.linalg.norm(centres[pairs[:, :1]] - centres[pairs[:, 1:]], axis=-1))
        shapes = np.maximum(np.minimum(width, _FIRST_WIDTH * room[:, None]) ** 2, _VARIANCES[0])
    smooth = ndimage.gaussian_filter(image.counts, width[::-1] * 0.7, truncate=3)
    heights = ndimage.map_coordinates(smooth, centres.T[::-1] - 0.5, order=1)
    nearby = heights[neighbours.window(image.lattice, "reflect")]
    typical = np.maximum(np.median(nearby, axis=1), 1e-3 * smooth.max())
    weights = np.where(np.isnan(presumed), heights / typical, presumed).clip(_DEAD_WEIGHT, 1)
    live = (weights > DEAD).astype(float)
    shares = _SHARES_WITH_STREAKS if image.sharp else _SHARES
    return _State(centres, np.insert(shapes, 1, 0, axis=-1), weights, live, shares, 10 * _LEAST_BACKGROUND)


def _usual_shapes(image: Image, seen: Floats, weights: Floats) -> Floats:
    """What each peak's neighbours say of its covariance.

    Sharp peaks may be ten times wider than those of the next line, so only their own lines speak for them.
    """
    if not image.sharp:
        return neighbours.around(image.lattice, seen, weights)
    xx = neighbours.around(image.lattice, seen[:, :1], weights, neighbours.IN_COLUMN)
    yy = neighbours.around(image.lattice, seen[:, 2:], weights, neighbours.IN_ROW)
    return np.hstack([xx, np.zeros_like(xx), yy])


def _comet(state: _State, sums: Floats, shift: Floats) -> float:
    """The trail that fits the halos' events best, once the peaks have moved by `shift`."""
    halos, inwards = sums[:, 1], state.inwards
    leverage = inwards / state.shapes[:, ::2]
    lag = np.vdot(leverage, halos[:, 1:3] - halos[:, :1] * shift)
    comet = state.comet + lag / (np.vdot(leverage, halos[:, :1] * inwards) + 1e-9)
    longest = _LONGEST_TRAIL / np.sqrt((leverage * inwards).sum(axis=1).max() + 1e-9)
    return float(np.clip(comet, -longest, longest))


def _maximise(
    state: _State,
    sums: Floats,
    flat: float,
    image: Image,
    pins: Floats,
    spreads: Floats,
    presumed: Floats,
    pull: _Pull,
) -> _State:
    """The M step. The halo's events say less about a peak than the peak's own, and the tail's nothing."""
    lattice, counts = image.lattice, sums[..., 0].sum(axis=1)
    typical = neighbours.around(lattice, counts[:, None], counts * state.live + 1e-6)[:, 0] + 1e-9
    live = np.where(np.isnan(presumed), counts > DEAD * np.minimum(typical, 2 * np.median(counts)), presumed)
    glimmer = np.where(np.isnan(presumed), counts, 0).clip(_DEAD_WEIGHT * counts.mean())
    weights = np.where(live, counts + pull.weight * (typical - counts), glimmer)

    own = sums[:, 0, 0] + sums[:, 1, 0] + 1e-9
    scaled = sums[:, 0] + sums[:, 1] / _HALO
    shift = scaled[:, 1:3] / (scaled[:, :1] + 1e-9)
    believed = (live / (1 / own + 1 / _BELIEVED))[:, None]
    precision = (pull.placing if image.sharp else 1) * believed * image.pitch**2 / state.shapes[:, ::2]
    loose = np.isnan(pins)
    centres = prior.smoothed(
        lattice,
        np.where(loose, state.centres + shift, pins),
        np.where(loose, precision, prior.FIXED),
        spreads,
    )
    centres = np.where(loose, centres.clip(0.5, np.array(image.counts.shape[::-1]) - 0.5), pins)

    seen = (scaled[:, 3:] - scaled[:, :1] * outer(shift)) / own[:, None]
    usual = _usual_shapes(image, seen, believed[:, 0] + 1e-3)
    shapes = (believed * seen + pull.shape * usual) / (believed + pull.shape)
    least, most = _VARIANCES
    shapes[:, ::2] = np.clip(shapes[:, ::2], least, np.maximum(most * image.pitch**2, least))
    limit = _MOST_CORRELATION * np.sqrt(shapes[:, 0] * shapes[:, 2])
    shapes[:, 1] = np.clip(shapes[:, 1], -limit, limit)

    shares = sums[..., 0].sum(axis=0) + 0.01 * counts.sum() / len(state.shares) + 1e-9
    background = float(np.clip(flat / image.counts.sum(), _LEAST_BACKGROUND, 0.9))
    return _State(
        centres, shapes, weights + 1e-9, live, shares / shares.sum(), background, _comet(state, sums, shift)
    )


def fit(
    image: Image,
    start: Floats,
    marks: Marks | None = None,
    revived: Mask | None = None,
    most_iterations: int | None = None,
) -> Fit:
    """Fit from the centres `start`, in bins of the image, until they settle, or for `most_iterations`.

    The `revived` are kept alive at first, however dark it is where they start.
    """
    marks = marks or Marks.none(image)
    lattice, pins = image.lattice, marks.pins
    # 0 for a crystal that is taken to be dead, 1 for one alive, NaN where the flood decides.
    known = np.select([marks.dead, marks.alive], [0, 1], np.nan)
    hoped = known if revived is None else np.where(revived, 1, known)
    state, bins = _start(image, np.where(np.isnan(pins), start, pins), hoped), image.counts.size
    stages, previous, converged = [(hoped, _STIFF), (known, _FREE)], state.centres, False
    spreads = prior.spreads_for(lattice, state.centres / image.pitch, image.grain)
    for done in range(1, (most_iterations or MAX_ITERATIONS) + 1):
        sums, flat, density = expectation(
            image.counts, state.gaussians(lattice), state.background / bins, _FLOOR / bins
        )
        before, state = state, _maximise(state, sums, flat, image, pins, spreads, *stages[0])
        step, previous = state.centres - previous, state.centres
        reshaped = np.abs(np.log(state.shapes[:, ::2] / before.shapes[:, ::2])).mean()
        settled = np.abs(step / image.pitch).max() < _SETTLED
        if len(stages) > 1:
            if settled or done >= _STIFF_ITERATIONS:
                stages.pop(0)
        elif converged := bool(settled and reshaped < _RESHAPED):
            break
        # Where peaks overlap, EM creeps. Carrying on in the direction of the last step gets there sooner.
        if done > 1 and not settled:
            state.centres = state.centres + _MOMENTUM * step
    gaussians = rebinned(state.gaussians(lattice), image.binning)
    gaussians[..., 1:3] += image.origin
    mixture = Mixture(image.flood_shape, gaussians, state.background)
    return Fit(mixture, state.live == 0, likelihood(image.counts, density), done, converged, density)
