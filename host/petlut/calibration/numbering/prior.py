"""The prior on the crystals' centres: they lie on a smooth sheet. Centres are (crystals, 2): x, y."""

from functools import lru_cache

import numpy as np
from scipy import linalg, sparse

from petlut.calibration.model.lattice import Ids, Lattice
from petlut.support.arrays import Floats

FIXED = 1e9  # a precision that holds a centre where it is


Stencil = dict[tuple[float, float], float]  # weights of centres, by their offset in x and y in pitches

TWIST: Stencil = {(0, 0): 1, (1, 0): -1, (0, 1): -1, (1, 1): 1}
ALONG_ROW: Stencil = {(-1, 0): 1, (0, 0): -2, (1, 0): 1}
ALONG_COLUMN: Stencil = {(0, -1): 1, (0, 0): -2, (0, 1): 1}
AMID_THE_OTHER_LAYER: Stencil = {(0, 0): -1} | {(x, y): 0.25 for x in (-0.5, 0.5) for y in (-0.5, 0.5)}

# Each weighted sum is near 0, with these standard deviations of its x and y in pitches. Cells stay near
# parallelograms and lines bend gently, but the gaps between the lines are next to free.
_KINK, _GAP = 0.3, 1.0
_TERMS = (
    (TWIST, (0.1, 0.1)),
    (ALONG_ROW, (_GAP, _KINK)),
    (ALONG_COLUMN, (_KINK, _GAP)),
    (AMID_THE_OTHER_LAYER, (0.2, 0.2)),
)


def sums(lattice: Lattice, stencil: Stencil) -> sparse.csr_array:
    """The matrix that gives the stencil's weighted sum at every place where it fits."""
    ids = np.column_stack([lattice.beside(*offset) for offset in stencil])
    ids = ids[(ids >= 0).all(axis=1)]
    weights, starts = np.tile(list(stencil.values()), len(ids)), np.arange(len(ids) + 1) * len(stencil)
    return sparse.csr_array((weights.astype(float), ids.ravel(), starts), shape=(len(ids), lattice.size))


@lru_cache(maxsize=32)
def _terms(lattice: Lattice) -> tuple[sparse.csr_array, Floats]:
    """The matrix of all the prior's sums, and the (sums, 2) spreads of their x and y."""
    matrices = [sums(lattice, stencil) for stencil, _ in _TERMS]
    spreads = np.repeat([spread for _, spread in _TERMS], [each.shape[0] for each in matrices], axis=0)
    return sparse.csr_array(sparse.vstack(matrices)), spreads


@lru_cache(maxsize=32)
def _stiffness(lattice: Lattice) -> tuple[Ids, list[Floats]]:
    """An order of the crystals that keeps neighbours close, and in it the precision of x and y as bands."""
    order, (matrix, spreads) = np.lexsort(lattice.places.T), _terms(lattice)
    matrix, both = matrix[:, order], []
    for spread in spreads.T:
        lower = sparse.coo_array(sparse.tril(matrix.T @ matrix.multiply(spread[:, None] ** -2)))
        both.append(np.zeros((np.max(lower.row - lower.col, initial=0) + 1, lattice.size)))
        both[-1][lower.row - lower.col, lower.col] = lower.data
    return order, both


def smoothed(lattice: Lattice, centres: Floats, precision: Floats) -> Floats:
    """The most probable sheet, given `centres` that are each known to `precision` (in 1 / pitch²)."""
    order, stiffness = _stiffness(lattice)
    trust = np.broadcast_to(precision, centres.shape)[order] + 1e-6
    pull, sheet = trust * centres[order], np.empty(centres.shape)
    for axis in (0, 1):
        bands = stiffness[axis].copy()
        bands[0] += trust[:, axis]
        sheet[order, axis] = linalg.solveh_banded(
            bands, pull[:, axis], overwrite_ab=True, lower=True, check_finite=False
        )
    return sheet


def roughness(lattice: Lattice, centres: Floats) -> float:
    """The prior's negative log density for each crystal, of `centres` in pitches."""
    matrix, spreads = _terms(lattice)
    return float(np.sum((matrix @ centres / spreads) ** 2) / centres.size)


def completed(lattice: Lattice, centres: Floats) -> Floats:
    """`centres` with each NaN replaced by where the others say that it is."""
    known = ~np.isnan(centres)
    if known.all():
        return centres
    return smoothed(lattice, np.where(known, centres, np.nanmean(centres, axis=0)), known * FIXED)
