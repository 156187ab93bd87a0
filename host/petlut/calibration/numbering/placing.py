"""Ways of laying a lattice over a flood without growing it, and of making a grown one fit the grid."""

import numpy as np

from petlut.calibration.model.lattice import Ids, Lattice
from petlut.calibration.numbering import prior
from petlut.calibration.numbering.cleaning import Image, quantiles
from petlut.calibration.numbering.ordering import assigned
from petlut.support.arrays import Floats, Mask

_QUANTILE_PRECISION = 100.0  # in 1 / pitch²
_EDGES_MERGE = 1.3  # the odds that a missing line is merged with an edge line, against an inner one
_ROOM_FOR_A_LINE = 1.4  # times the gaps beside it
_FULL = 1.35  # times the usual counts of a row
_MERGED_SPAN = 0.7  # pitches over which lines that show as one are spread out


def nearest_of(points: Floats, others: Floats) -> Ids:
    """The index in `others` of the nearest to each point."""
    return np.argmin((others * others).sum(axis=1) - 2 * points @ others.T, axis=1)


def moved_onto(source: Lattice, centres: Floats, lattice: Lattice, offset: Floats) -> Floats:
    """The `centres` of `source` on `lattice`, where their places lie `offset` further; NaN elsewhere."""
    ids, moved = lattice.at(source.places + offset), np.full((lattice.size, 2), np.nan)
    moved[ids[ids >= 0]] = centres[ids >= 0]
    return moved


def by_equal_counts(image: Image) -> Floats:
    """Centres that give every crystal the same counts: each band of the flood is cut at its quantiles."""

    def cut(counts: Floats, bands: int, lines: int) -> Floats:
        edges = quantiles(counts.sum(axis=1), np.linspace(0, 1, bands + 1))
        bins = np.arange(len(counts))
        inside = np.clip(edges[1:, None] - bins, 0, 1) - np.clip(edges[:-1, None] - bins, 0, 1)
        return np.stack([quantiles(sums, (np.arange(lines) + 0.5) / lines) for sums in inside @ counts])

    lattice = image.lattice
    rows, cols = lattice.span
    crossings = np.stack([cut(image.counts, rows, cols), cut(image.counts.T, cols, rows).T], axis=-1)
    col, row = np.rint((lattice.places - lattice.places.min(axis=0)) * len(lattice.layers)).astype(int).T
    return prior.smoothed(lattice, crossings[row, col], np.array(_QUANTILE_PRECISION))


def snapped(lattice: Lattice, centres: Floats, targets: Floats) -> Floats:
    """`centres` moved one to one onto `targets` by the least squared distance, which keeps their order.

    So a line that has slipped by one place slides back as a whole. Centres left over follow the rest.
    """
    chosen = assigned(centres, targets)
    return prior.completed(lattice, np.where(chosen[:, None] >= 0, targets[chosen], np.nan))


def resized(image: Image, centres: Floats, found: Mask) -> Floats:
    """A grown (rows, cols, 2) sheet, with a peak where it was `found`, cut or stretched to the grid."""
    wanted_rows, wanted_cols = image.lattice.layers[0]
    counts, middle = _cell_counts(image, centres), image.from_flood(np.divide(image.flood_shape[::-1], 2))
    rows = _with_rows(centres, counts, found, wanted_rows, middle)
    load, seen = (
        np.broadcast_to(each, rows.shape[:2]).T for each in (counts.sum(axis=0), found.mean(axis=0))
    )
    return _with_rows(rows.swapaxes(0, 1), load, seen, wanted_cols, middle).swapaxes(0, 1).reshape(-1, 2)


def _with_a_dark_row(centres: Floats, middle: Floats) -> Floats:
    """It lies in a gap that is wide enough, or else beyond the edge that is nearer the flood's `middle`."""
    gaps = np.pad(np.linalg.norm(np.diff(centres, axis=0), axis=-1).mean(axis=1), 1, "reflect")
    wide = gaps[1:-1] / np.maximum(gaps[2:], gaps[:-2])
    if wide.max() > _ROOM_FOR_A_LINE:
        at = int(np.argmax(wide)) + 1
        return np.insert(centres, at, centres[at - 1 : at + 1].mean(axis=0), axis=0)
    first, last = np.linalg.norm(centres[[0, -1]].mean(axis=1) - middle, axis=1)
    return np.pad(
        centres, ((1, 0) if first < last else (0, 1), (0, 0), (0, 0)), "reflect", reflect_type="odd"
    )


def _with_rows(centres: Floats, counts: Floats, found: Mask | Floats, rows: int, middle: Floats) -> Floats:
    """The emptier edge is dropped. A missing row is merged with the fullest, or dark if none is full."""
    top, bottom = 0, len(centres)
    while bottom - top > rows:
        if (counts[top] @ found[top]) < (counts[bottom - 1] @ found[bottom - 1]):
            top += 1
        else:
            bottom -= 1
    centres, load = centres[top:bottom], counts[top:bottom].sum(axis=1)
    if rows == len(centres) + 1 > 3 and load.max() < _FULL * np.median(load):
        return _with_a_dark_row(centres, middle)
    load[[0, -1]] *= _EDGES_MERGE
    shares = np.ones(len(centres), int)
    for _ in range(rows - len(centres)):
        shares[np.argmax(load / shares)] += 1
    if shares.max() == 1:
        return centres
    offsets = np.concatenate([((np.arange(n) + 0.5) / n - 0.5) * _MERGED_SPAN for n in shares])
    down = np.gradient(centres, axis=0).repeat(shares, axis=0)
    return centres.repeat(shares, axis=0) + offsets[:, None, None] * down


def _cell_counts(image: Image, centres: Floats) -> Floats:
    """The counts nearest to each centre."""
    from scipy.spatial import KDTree

    row, col = np.nonzero(image.counts)
    _, nearest = KDTree(centres.reshape(-1, 2)).query(np.stack([col, row], axis=1) + 0.5)
    counts = np.bincount(nearest, image.counts[row, col], centres[..., 0].size)
    return counts.astype(float).reshape(centres.shape[:2])
