"""The prior on the crystals' centres: they lie on a smooth sheet. Centres are (crystals, 2): x, y."""

from functools import lru_cache

import numpy as np
from scipy import linalg, sparse

from petlut.calibration.model.lattice import Ids, Lattice
from petlut.calibration.numbering import neighbours
from petlut.support.arrays import Floats

FIXED = 1e9  # a precision that holds a centre where it is


Stencil = dict[tuple[float, float], float]  # weights of centres, by their offset in x and y in pitches

TWIST: Stencil = {(0, 0): 1, (1, 0): -1, (0, 1): -1, (1, 1): 1}
ALONG_ROW: Stencil = {(-1, 0): 1, (0, 0): -2, (1, 0): 1}
ALONG_COLUMN: Stencil = {(0, -1): 1, (0, 0): -2, (0, 1): 1}
AMID_THE_OTHER_LAYER: Stencil = {(0, 0): -1} | {(x, y): 0.25 for x in (-0.5, 0.5) for y in (-0.5, 0.5)}

# Each weighted sum is near 0, with these standard deviations of its x and y in pitches. Cells stay near
# parallelograms and lines bend gently, but the gaps between the lines are next to free.
_TWIST, _KINK, _GAP = 0.1, 0.3, 1.0
_TERMS = (
    (TWIST, (_TWIST, _TWIST)),
    (ALONG_ROW, (_GAP, _KINK)),
    (ALONG_COLUMN, (_KINK, _GAP)),
    (AMID_THE_OTHER_LAYER, (0.2, 0.2)),
)
_LEAST_TWIST = 0.2  # grains
_TAILS = 16  # of the twist between close lines, in degrees of freedom of Student's t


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
def _banding(lattice: Lattice) -> tuple[Ids, sparse.csr_array]:
    """An order of the crystals that keeps neighbours close, and the matrix that turns the sums' precisions
    into the lower bands of the centres' precision in that order."""
    order, matrix = np.lexsort(lattice.places.T), _terms(lattice)[0]
    entries = sparse.coo_array(matrix[:, order])
    in_sum = sparse.eye_array(matrix.shape[0], format="csr")[entries.row]
    pairs = np.array((in_sum @ in_sum.T).nonzero())
    first, second = pairs[:, entries.col[pairs[0]] >= entries.col[pairs[1]]]
    band = entries.col[first] - entries.col[second]
    at = band * lattice.size + entries.col[second], entries.row[first]
    shape = (np.max(band, initial=0) + 1) * lattice.size, matrix.shape[0]
    return order, sparse.csr_array((entries.data[first] * entries.data[second], at), shape=shape)


def line_gaps(lattice: Lattice, centres: Floats) -> Floats:
    """(cells, 2): the usual gap between each cell's two columns, and between its two rows."""
    gaps = []
    for layer in lattice.split(centres):
        across = np.median(np.abs(np.diff(layer[..., 0], axis=1)), axis=0)
        down = np.median(np.abs(np.diff(layer[..., 1], axis=0)), axis=1)
        gaps.append(np.stack(np.meshgrid(across, down), axis=-1).reshape(-1, 2))
    return np.concatenate(gaps)


def spreads_for(lattice: Lattice, centres: Floats, grain: float) -> Floats:
    """The prior's spreads for a sheet like `centres`, in pitches. Lines that are close stay so all along."""
    spreads, gaps = _terms(lattice)[1].copy(), line_gaps(lattice, centres)
    spreads[: len(gaps)] = np.clip(_TWIST * gaps, _LEAST_TWIST * grain, _TWIST)
    return spreads


def smoothed(lattice: Lattice, centres: Floats, precision: Floats, spreads: Floats | None = None) -> Floats:
    """The most probable sheet, given `centres` that are each known to `precision` (in 1 / pitch²)."""
    order, banding = _banding(lattice)
    stiffness = banding @ (_terms(lattice)[1] if spreads is None else spreads) ** -2
    trust = np.broadcast_to(precision, centres.shape)[order] + 1e-6
    pull, sheet = trust * centres[order], np.empty(centres.shape)
    for axis in (0, 1):
        bands = stiffness[:, axis].reshape(-1, lattice.size)
        bands[0] += trust[:, axis]
        sheet[order, axis] = linalg.solveh_banded(bands, pull[:, axis], lower=True, check_finite=False)
    return sheet


def roughness(lattice: Lattice, centres: Floats) -> float:
    """The prior's negative log density for each crystal, of `centres` in pitches."""
    matrix, spreads = _terms(lattice)
    return float(np.sum((matrix @ centres / spreads) ** 2) / centres.size)


def twists(lattice: Lattice, centres: Floats, grain: float) -> Floats:
    """(cells, 2): how far each cell is from a parallelogram in x and in y, in standard deviations."""
    cells = len(neighbours.cells(lattice))
    return np.abs(_terms(lattice)[0] @ centres / spreads_for(lattice, centres, grain))[:cells]


def pinching(lattice: Lattice, centres: Floats, grain: float) -> float:
    """What `roughness` leaves out, since it takes every gap for a whole pitch."""
    tight, loose = (np.log1p(twists(lattice, centres, each) ** 2 / _TAILS).sum() for each in (grain, np.inf))
    return float(_TAILS * (tight - loose) / centres.size)


def completed(lattice: Lattice, centres: Floats) -> Floats:
    """`centres` with each NaN replaced by where the others say that it is."""
    known = ~np.isnan(centres)
    if known.all():
        return centres
    return smoothed(lattice, np.where(known, centres, np.nanmean(centres, axis=0)), known * FIXED)
