"""Whether a dead crystal is the one that the fit says it is.

If the crystals beside a gap each move along their line by one place, the gap moves the other way, and the
flood fits just as well. Only the shape of the lattice tells the two numberings apart, and it is measured
against how regular this block is elsewhere.
"""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from petlut.calibration.model.lattice import Ids, Lattice
from petlut.calibration.numbering import neighbours, prior
from petlut.support.arrays import Floats, Mask

_STENCILS = (prior.TWIST, prior.ALONG_ROW, prior.ALONG_COLUMN, prior.AMID_THE_OTHER_LAYER)
# In grains, which is how well a centre is placed.
_LEAST_SPREAD = 0.2  # no block is taken to be more regular than this
_UNKNOWN_SPREAD = 1.5  # counts as one more observation, so that a small block proves less

_DECISIVE = 18.0  # in chi-squared
_BESIDE_ONE_LINE = 130.0  # more is asked beside few other lines, as they show little of how the block bends
_SMALL_BLOCK = 130  # and so is (this / crystals)² more, as a small block shows little of it anywhere
_CALM, _MOST_WAVINESS = 0.05, 3.0  # the first is the twist, in pitches, that single crystals' faults give
_FAR_FETCHED = 4.0  # times as much is asked where counts or merged peaks speak for the move
# A bend of the block can shift a long edge line by a whole place, and a few other lines do not show it.
_FREE_TO_SLIDE = 1.2  # crystals in the line, over the square of the number of those others
_KINKED = 0.55  # pitches by which a whole line lies out of step with those on either side
_MOST_GAPS = 200  # beyond this many, the block is in doubt anyway


class Slips(NamedTuple):
    unsure: Mask  # crystals that another numbering, about as regular or more so, would move
    within_reach: Mask  # crystals in whose peak a gap's crystal could lie, if the counts said so
    better: Floats | None  # the centres of a more regular numbering, with NaN at its gap


@lru_cache(maxsize=8)
def _matrices(lattice: Lattice) -> list[sparse.csr_array]:
    return [prior.sums(lattice, stencil) for stencil in _STENCILS]


def _precisions(lattice: Lattice, centres: Floats) -> list[sparse.csr_array]:
    """For x and for y, the matrix of the quadratic form that gives a sheet's chi-squared."""
    matrices, scales = _matrices(lattice), []
    for matrix in matrices:
        terms = matrix @ centres
        variance = ((terms**2).sum(axis=0) + _UNKNOWN_SPREAD**2) / (len(terms) + 1)
        scales.append(np.tile(1 / (variance + _LEAST_SPREAD**2), (len(terms), 1)))
    both = sparse.csr_array(sparse.vstack(matrices))
    return [sparse.csr_array(both.T @ both.multiply(scale[:, None])) for scale in np.vstack(scales).T]


def _waviness(lattice: Lattice, centres: Floats) -> float:
    """By how much chi-squared overstates its evidence: where lines wave, neighbouring cells twist alike."""
    twists = _matrices(lattice)[0] @ centres
    spread = np.sqrt((twists**2).sum(axis=0).max() / max(len(twists), 1))
    return float(np.clip(spread / _CALM, 1, _MOST_WAVINESS))


def _free_to_slide(lattice: Lattice, centres: Floats, gaps: Mask, fixed: Mask) -> Mask:
    """The lines that end in a gap, where the block's bend cannot be told from a slide of whole lines."""
    found = np.zeros(lattice.size, bool)
    for ids, axis in product(lattice.ids, (0, 1)):
        lines = ids.T if axis else ids
        kinks = np.abs(np.diff(centres[lines, axis].mean(axis=1), 2)) > _KINKED
        loose = np.convolve(kinks, np.ones(3)) > 0 if len(kinks) else np.zeros(len(lines), bool)
        loose[[0, -1]] |= lines.shape[1] > _FREE_TO_SLIDE * max(len(lines) - 1, 1) ** 2
        found[lines[loose & gaps[lines[:, [0, -1]]].any(axis=1) & ~fixed[lines].any(axis=1)]] = True
    return found


def _moves(line: Ids, at: int, fixed: Mask) -> Ids:
    """(moves, length): whose peak each place takes as the gap `at` moves. The first is no move at all."""
    moves = [np.arange(len(line))]
    for step in (-1, 1):
        order, to = moves[0].copy(), at + step
        while 0 <= to < len(line) and not fixed[line[to]]:
            order[[to - step, to]] = order[[to, to - step]]
            moves.append(order.copy())
            to += step
    return np.array(moves)


def find_slips(lattice: Lattice, centres: Floats, grain: float, gaps: Mask, fixed: Mask) -> Slips:
    """`centres` and `grain` are in pitches. `gaps` have no peak, and the ids of the `fixed` are known."""
    (unsure, within_reach), better, least = np.zeros((2, lattice.size), bool), None, 0.0
    if not (gaps & ~fixed).any() or gaps.sum() > _MOST_GAPS:
        return Slips(unsure, within_reach, better)
    unsure |= _free_to_slide(lattice, centres, gaps, fixed)
    waviness, centres = _waviness(lattice, centres), centres / grain
    precisions = _precisions(lattice, centres)
    slopes = [precision @ each for precision, each in zip(precisions, centres.T, strict=True)]
    for kind, _, _, line in lattice.lines:
        if not (gaps & ~fixed)[line].any():
            continue
        others = max(lattice.span[kind == "column"] - 1, 1)
        decisive = _DECISIVE + _BESIDE_ONE_LINE / others**2
        decisive += (_SMALL_BLOCK / lattice.size) ** 2
        # The gaps near the line are as free to move as its own.
        near = np.setdiff1d(neighbours.window(lattice, side=5)[line], line)
        sites = np.concatenate([line, near[gaps[near]]])
        local = [precision[sites][:, sites].toarray() for precision in precisions]
        for at in np.flatnonzero((gaps & ~fixed)[line]).tolist():
            moves = _moves(line, at, fixed)
            taken = np.hstack([line[moves], np.tile(sites[len(line) :], (len(moves), 1))])
            free = np.nonzero(gaps[taken])[1].reshape(len(moves), -1)
            cost = sum(
                _least_change(
                    local[axis], slopes[axis][sites], centres[taken, axis] - centres[sites, axis], free
                )
                for axis in (0, 1)
            )
            cost = np.asarray(cost) - np.asarray(cost)[0]
            shifts_a_peak = ((taken != sites) & ~gaps[taken]).any(axis=1)
            unsure[sites[(taken[shifts_a_peak & (cost < waviness * decisive)] != sites).any(axis=0)]] = True
            ends = np.nonzero(moves[cost < _FAR_FETCHED * decisive] == at)[1]
            within_reach[line[max(ends.min() - 1, 0) : ends.max() + 2]] = True
            if (cost := cost * shifts_a_peak).min() < least:
                least, best, better = cost.min(), taken[np.argmin(cost)], centres.copy()
                better[sites] = np.where(gaps[best, None], np.nan, centres[best])
                better *= grain
    return Slips(unsure, within_reach, better)


def _least_change(precision: Floats, slope: Floats, shifts: Floats, free: Ids) -> Floats:
    """The change in chi-squared for each row of `shifts`, once its `free` sites lie where they fit best."""
    pull = np.take_along_axis(slope + shifts @ precision, free, axis=1)
    stiffness = precision[free[:, :, None], free[:, None, :]] + 1e-6 * np.eye(free.shape[1])
    relief = (pull * np.linalg.solve(stiffness, pull[..., None])[..., 0]).sum(axis=1)
    return ((2 * slope + shifts @ precision) * shifts).sum(axis=1) - relief
