"""The prior on the crystals' centres: they lie on a smooth sheet. Centres are (crystals, 2): x, y."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from petlut.calibration.model.lattice import Ids, Lattice
from petlut.support.arrays import Floats

FIXED = 1e9  # a precision that holds a centre where it is


class _Term(NamedTuple):
    """A weighted sum of neighbouring centres that is near 0 on a smooth sheet."""

    weights: dict[tuple[float, float], float]  # by the offset in x and y, in pitches
    spread: float  # its standard deviation, in pitches


# The gaps between lines may vary a lot; cells stay near parallelograms.
_BEND = 0.3
_TERMS = (
    _Term({(-1, 0): 1, (0, 0): -2, (1, 0): 1}, _BEND),
    _Term({(0, -1): 1, (0, 0): -2, (0, 1): 1}, _BEND),
    _Term({(0, 0): 1, (1, 0): -1, (0, 1): -1, (1, 1): 1}, 0.1),
    # A crystal lies amid the four of the other layer that it touches.
    _Term({(0, 0): -1, (-0.5, -0.5): 0.25, (0.5, -0.5): 0.25, (-0.5, 0.5): 0.25, (0.5, 0.5): 0.25}, 0.15),
)


@lru_cache(maxsize=32)
def _deviations(lattice: Lattice) -> sparse.csr_array:
    """The matrix that gives every term at every place where it fits, in standard deviations."""
    blocks = []
    for weights, spread in _TERMS:
        ids = np.column_stack([lattice.beside(*offset) for offset in weights])
        ids = ids[(ids >= 0).all(axis=1)]
        values = np.tile(np.array(list(weights.values())) / spread, len(ids))
        starts = np.arange(len(ids) + 1) * len(weights)
        blocks.append(sparse.csr_array((values, ids.ravel(), starts), shape=(len(ids), lattice.size)))
    return sparse.csr_array(sparse.vstack(blocks))


@lru_cache(maxsize=32)
def _stiffness(lattice: Lattice) -> tuple[Ids, Floats]:
    """An order of the crystals that keeps neighbours close, and the prior's precision in it as bands."""
    order = np.lexsort(lattice.places.T)
    terms = _deviations(lattice)[:, order]
    lower = sparse.coo_array(sparse.tril(terms.T @ terms))
    bands = np.zeros((np.max(lower.row - lower.col, initial=0) + 1, lattice.size))
    bands[lower.row - lower.col, lower.col] = lower.data
    return order, bands


def smoothed(lattice: Lattice, centres: Floats, precision: Floats) -> Floats:
    """The most probable sheet, given `centres` that are each known to `precision` (in 1 / pitch²)."""
    order, stiffness = _stiffness(lattice)
    trust = np.broadcast_to(precision, centres.shape)[order] + 1e-6
    pull, sheet = trust * centres[order], np.empty(centres.shape)
    for axis in (0, 1):
        bands = stiffness.copy()
        bands[0] += trust[:, axis]
        sheet[order, axis] = linalg.solveh_banded(
            bands, pull[:, axis], overwrite_ab=True, lower=True, check_finite=False
        )
    return sheet


def roughness(lattice: Lattice, centres: Floats) -> float:
    """The prior's negative log density for each crystal, of `centres` in pitches."""
    return float(np.sum((_deviations(lattice) @ centres) ** 2) / centres.size)


def completed(lattice: Lattice, centres: Floats) -> Floats:
    """`centres` with each NaN replaced by where the others say that it is."""
    known = ~np.isnan(centres)
    if known.all():
        return centres
    return smoothed(lattice, np.where(known, centres, np.nanmean(centres, axis=0)), known * FIXED)
