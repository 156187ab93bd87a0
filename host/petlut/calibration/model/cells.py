"""What a bare table of ids shows by itself: where its cells lie, and in which order they are numbered."""

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.model.lattice import MAX_SIDE, Ids, Lattice
from petlut.calibration.model.mixture import Mixture
from petlut.formats.layout import MIRRORS, T, TableLayout
from petlut.support.arrays import Floats, Mask

NONE = -1  # in a table of cells, a bin that belongs to no crystal

_PEAK_OF_CELL = 0.25  # a peak's variance, as a share of its cell's
_BIN_VARIANCE = 1 / 12
_IN_ORDER = 0.7  # the mean cosine between the steps from cell to cell and the lattice's axes
_MOST_UNSEEN = 3  # crystals with the last ids that may have no bin


def resampled(cells: NDArray[T], shape: tuple[int, ...]) -> NDArray[T]:
    """The value at the middle of each bin of `shape`."""
    middles = [(2 * np.arange(n) + 1) * own // (2 * n) for n, own in zip(shape, cells.shape, strict=True)]
    return cells[np.ix_(*middles)]


def moments(cells: Ids, crystals: int, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """(crystals, 2) twice: the mean and the variance of x and y in each cell; NaN for one with no bin."""
    y, x = np.nonzero(cells != NONE)
    ids, mass = cells[y, x], np.ones(len(x)) if weights is None else weights[y, x]
    with np.errstate(invalid="ignore"):
        sums = np.array([np.bincount(ids, mass * at, crystals) for at in (x, y, x * x, y * y)]).T
        sums = sums / np.bincount(ids, mass, crystals)[:, None]
    return sums[:, :2] + 0.5, np.maximum(sums[:, 2:] - sums[:, :2] ** 2, 0) + _BIN_VARIANCE


def _on_a_plane(centres: Floats, lattice: Lattice) -> Floats:
    """The centres of the even lattice that comes closest to those that are known."""
    terms, known = np.c_[lattice.places, np.ones(lattice.size)], ~np.isnan(centres[:, 0])
    return terms @ np.linalg.lstsq(terms[known], centres[known], rcond=None)[0]


def model_of(cells: Ids, lattice: Lattice, weights: Floats | None = None) -> Mixture:
    """A peak in the middle of each cell."""
    centres, variances = moments(cells, lattice.size, weights)
    centres = np.where(np.isnan(centres), _on_a_plane(centres, lattice), centres)
    xx, yy = _PEAK_OF_CELL * np.where(np.isnan(variances), np.nanmedian(variances, axis=0), variances).T
    gaussians = np.c_[np.full(lattice.size, 1 / lattice.size), centres, xx, np.zeros(lattice.size), yy]
    return Mixture((cells.shape[0], cells.shape[1]), gaussians[:, None])


def numbers(lattice: Lattice, order: TableLayout) -> Ids:
    """Each crystal's number, if each layer is counted along the rows of its mirror image `order`."""
    return np.argsort(np.concatenate([order.to_file(ids).ravel() for ids in lattice.ids]))


def in_words(order: TableLayout) -> str:
    """The order of `numbers`, as in "column by column, from high x and low y"."""
    x, y = ("high" if flipped else "low" for flipped in (order.flip_x, order.flip_y))
    return f"{'column by column' if order.transpose else 'row by row'}, from {x} x and {y} y"


def _steps(centres: Floats, lattice: Lattice) -> tuple[Ids, Floats]:
    """Neighbours that both have a cell, and the cosine between the step across each pair and its axis."""
    pairs, cosines = [], []
    for axis, step in enumerate(((1, 0), (0, 1))):
        pairs.append(both := lattice.pairs_at(*step))
        moves = centres[both[:, 1]] - centres[both[:, 0]]
        cosines.append(moves[:, axis] / np.maximum(np.hypot(*moves.T), 1e-9))
    known = ~np.isnan(np.concatenate(cosines))
    return np.concatenate(pairs)[known], np.concatenate(cosines)[known]


def order_of(centres: Floats, lattice: Lattice) -> TableLayout | None:
    """The order in which cells with these centres are numbered; None if they do not form this lattice."""

    def straightness(order: TableLayout) -> float:
        cosines = _steps(centres[numbers(lattice, order)], lattice)[1]
        return float(cosines.mean()) if cosines.size else 0.0

    best = max(MIRRORS, key=straightness)
    return best if straightness(best) > _IN_ORDER else None


def out_of_order(centres: Floats, lattice: Lattice) -> Mask:
    """The crystals whose cell lies on the wrong side of a neighbour's."""
    pairs, cosines = _steps(centres, lattice)
    return np.isin(np.arange(lattice.size), pairs[cosines < 0])


def likeliest_lattice(table: NDArray[np.uint16], crystals: int | None = None) -> Lattice:
    """The lattice on which these cells lie most evenly. It has `crystals`, if their number is known."""
    least = max(crystals or 0, int(table.max()) + 1, 2)
    sizes = range(least, least + 1 + (0 if crystals else _MOST_UNSEEN))
    sides = range(1, MAX_SIDE + 1)
    shapes: list[tuple[tuple[int, int], ...]] = [((rows, cols),) for rows in sides for cols in sides]
    shapes += [
        ((r, c), (r - dr, c - dc)) for r in sides[1:] for c in sides[1:] for dr in (0, 1) for dc in (0, 1)
    ]
    fitting = [Lattice(layers) for layers in shapes if sum(r * c for r, c in layers) in sizes]
    centres = moments(table.astype(np.intp), sizes[-1])[0]

    def misfit(lattice: Lattice) -> tuple[float, int, bool]:
        own = centres[: lattice.size]
        distance = float(np.nanmean((own - _on_a_plane(own, lattice)) ** 2))
        return round(distance, 6), lattice.size, order_of(own, lattice) != MIRRORS[0]  # 1x8 fits as 8x1 does

    return min(fitting, key=misfit, default=None) or Lattice.of((-(-least // MAX_SIDE), MAX_SIDE))
