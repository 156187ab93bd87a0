"""A grid of crystal centres as a smooth sheet: (rows, cols, 2) arrays of x, y."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from petlut.calibration.numbering.cleaning import Image, quantiles
from petlut.support.arrays import Floats

# Standard deviations, in pitches. The gaps between lines may vary a lot; cells stay near parallelograms.
_BEND = 0.3
_TWIST = 0.1
_TERMS = ((0, 2, _BEND), (2, 0, _BEND), (1, 1, _TWIST))  # orders of difference down and across
FIXED = 1e9  # a precision that holds a centre where it is


@lru_cache(maxsize=16)
def _stiffness(rows: int, cols: int) -> Floats:
    """The precision matrix of the prior on either coordinate, in pitches, as LAPACK's lower bands."""

    def differences(size: int, order: int) -> sparse.csr_array:
        return sparse.csr_array(np.diff(np.eye(size), order, axis=0))

    terms = sparse.vstack(
        [
            sparse.kron(differences(rows, down), differences(cols, across)) / spread
            for down, across, spread in _TERMS
        ]
    )
    matrix = sparse.csr_array(terms.T @ terms)
    bands = range(min(2 * cols + 1, rows * cols))
    return np.stack([np.pad(matrix.diagonal(-band), (0, band)) for band in bands])


def smoothed(centres: Floats, precision: Floats) -> Floats:
    """The most probable sheet, given `centres` that are each known to `precision` (in 1 / pitch²)."""
    rows, cols = centres.shape[:2]
    trust = np.broadcast_to(precision, centres.shape).reshape(-1, 2) + 1e-6
    sheet = np.empty((rows * cols, 2))
    for axis in (0, 1):
        bands = _stiffness(rows, cols).copy()
        bands[0] += trust[:, axis]
        pull = trust[:, axis] * centres[..., axis].ravel()
        sheet[:, axis] = linalg.solveh_banded(bands, pull, overwrite_ab=True, lower=True, check_finite=False)
    return sheet.reshape(centres.shape)


def roughness(centres: Floats) -> float:
    """The prior's negative log density for each crystal, of `centres` in pitches."""
    terms = [
        np.diff(np.diff(centres, down, axis=0), across, axis=1) / spread for down, across, spread in _TERMS
    ]
    return float(sum(np.sum(term**2) for term in terms) / centres.size)


def completed(centres: Floats) -> Floats:
    """`centres` with each NaN replaced by where the others say that it is."""
    known = ~np.isnan(centres)
    if known.all():
        return centres
    return smoothed(np.where(known, centres, np.nanmean(centres, axis=(0, 1))), known * FIXED)


def steps(centres: Floats, pitch: Floats) -> tuple[Floats, Floats]:
    """The local step from column to column and from row to row. A lone line steps sideways by `pitch`."""
    along, down = (
        np.gradient(centres, axis=axis) if centres.shape[axis] > 1 else np.broadcast_to(step, centres.shape)
        for axis, step in ((1, pitch * (1, 0)), (0, pitch * (0, 1)))
    )
    return along, down


def by_equal_counts(image: Image, grid: tuple[int, int]) -> Floats:
    """Centres that give every crystal the same counts: each band of the flood is cut at its quantiles."""

    def cut(counts: Floats, bands: int, lines: int) -> Floats:
        edges = quantiles(counts.sum(axis=1), np.linspace(0, 1, bands + 1))
        bins = np.arange(len(counts))
        inside = np.clip(edges[1:, None] - bins, 0, 1) - np.clip(edges[:-1, None] - bins, 0, 1)
        return np.stack([quantiles(sums, (np.arange(lines) + 0.5) / lines) for sums in inside @ counts])

    centres = np.stack([cut(image.counts, *grid), cut(image.counts.T, *grid[::-1]).T], axis=-1)
    return smoothed(centres, np.array(100.0))


def with_rows(centres: Floats, counts: Floats, found: NDArray[np.bool_], rows: int) -> Floats:
    """A grown sheet cut or stretched to `rows`, given each node's `counts` and whether it was `found`.

    The emptier edge is dropped. A missing row is taken to be merged with the row that has most counts.
    """
    top, bottom = 0, len(centres)
    while bottom - top > rows:
        if (counts[top] @ found[top]) < (counts[bottom - 1] @ found[bottom - 1]):
            top += 1
        else:
            bottom -= 1
    centres, load = centres[top:bottom], counts[top:bottom].sum(axis=1)
    load[[0, -1]] *= 1.3  # rows merge at the edges far more often than inside
    shares = np.ones(len(centres), int)
    for _ in range(rows - len(centres)):
        shares[np.argmax(load / shares)] += 1
    if shares.max() == 1:
        return centres
    offsets = np.concatenate([((np.arange(n) + 0.5) / n - 0.5) * 0.7 for n in shares])
    down = np.gradient(centres, axis=0).repeat(shares, axis=0)
    return centres.repeat(shares, axis=0) + offsets[:, None, None] * down


def nearest_of(points: Floats, others: Floats) -> NDArray[np.intp]:
    """The index in `others` of the nearest to each point."""
    return np.argmin((others * others).sum(axis=1) - 2 * points @ others.T, axis=1)


def snapped(centres: Floats, targets: Floats) -> Floats:
    """`centres` moved one to one onto `targets` by the least squared distance, which keeps their order.

    So a line that has slipped by one place slides back as a whole. Centres left over follow the rest.
    """
    from scipy.optimize import linear_sum_assignment

    flat = centres.reshape(-1, 2)
    nodes, chosen = linear_sum_assignment(((flat[:, None] - targets) ** 2).sum(axis=-1))
    moved = np.full(flat.shape, np.nan)
    moved[nodes] = targets[chosen]
    return completed(moved.reshape(centres.shape))
