"""How two tables differ, and whether a flip or a renumbering explains it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.model.cells import NONE, in_words, numbers, resampled
from petlut.calibration.model.lattice import Ids, Lattice
from petlut.calibration.result import Calibration
from petlut.formats.layout import MIRRORS, TableLayout
from petlut.support.arrays import Floats

_SEARCH_SIDE = 256  # bins a side at which explanations are tried
_EXPLAINS = 0.4  # an explanation leaves less than this share of the difference,
_MOST_LEFT = 0.2  # and less than this share of all counts
_AS_GOOD = (1.1, 0.0002)  # a simpler explanation may leave so many times as much, and this much more
_SAME_PHOTOPEAK = 0.0005  # a board holds its gains about this finely
_LISTED = 8


@dataclass(frozen=True, eq=False)
class Comparison:
    """`first` and `second` are the two tables at one resolution, with -1 for no crystal."""

    first: Ids
    second: Ids
    flood: Floats | None  # the first table's or, if it has none, the second's, in the same bins
    explanation: str | None  # completes "The second table is the first ..."
    unexplained: float  # the share that still differs then: of the counts, or of bins if there is no flood
    remarks: tuple[str, ...]  # on what differs besides the cells

    @property
    def bins(self) -> float:
        """The share of bins that change crystal."""
        return float((self.first != self.second).mean())

    @property
    def counts(self) -> float | None:
        """The share of the flood's counts that change crystal; None if neither table has a flood."""
        if self.flood is None:
            return None
        return float(self.flood[self.first != self.second].sum() / self.flood.sum())

    def __str__(self) -> str:
        if not self.bins:
            counts = "" if self.counts is None else " and 0.00% of counts"
            return "\n".join(
                [f"The cells are the same: 0.00% of bins{counts} change crystal.", *self.remarks]
            )
        changed = f"{self.bins:.2%} of bins ({np.count_nonzero(self.first != self.second):,})"
        if self.counts is None:
            lines = [f"{changed} change crystal. Neither table has a flood, so there are no counts."]
        else:
            lines = [f"{changed} and {self.counts:.2%} of counts change crystal."]
        if self.explanation:
            left = f"{self.unexplained:.2%} of {'bins' if self.counts is None else 'counts'}"
            lines.append(f"The second table is the first {self.explanation}. Apart from that, {left} differ.")
        return "\n".join([*lines, *self.remarks])


def cells_of(table: Calibration) -> Ids:
    """The table, with -1 in the bins that belong to no crystal."""
    cells = table.table.astype(np.intp)
    if table.imported and table.imported.no_crystal is not None:
        cells[table.imported.no_crystal] = NONE
    return cells


def _turned(mirror: TableLayout) -> str:
    axes = " and ".join(
        axis for axis, flipped in zip("xy", (mirror.flip_x, mirror.flip_y), strict=True) if flipped
    )
    return ", then ".join(filter(None, [axes and f"flipped in {axes}", "transposed" * mirror.transpose]))


def _renumbering(first: Ids, second: Ids, weights: Floats, crystals: int) -> tuple[str, Ids] | None:
    """The second table's id that covers most of each of the first's cells, if no two have the same."""
    base = int(second.max()) + 1
    pairs, which = np.unique(first * base + second, return_inverse=True)
    old, new = np.divmod(pairs[np.argsort(np.bincount(which, weights))], base)
    ids, seen = np.arange(crystals), np.unique(old)
    largest = len(old) - 1 - np.unique(old[::-1], return_index=True)[1]
    ids[seen] = new[largest]
    moved = seen[ids[seen] != seen]
    if not moved.size or len(np.unique(ids[seen])) < len(seen):
        return None
    if len(moved) == len(seen) and np.ptp(ids[moved] - moved) == 0:
        return f"renumbered by {ids[moved[0]] - moved[0]:+}", ids
    named = ", ".join(f"{crystal} as {ids[crystal]}" for crystal in moved[:_LISTED])
    return f"with {len(moved)} crystals renumbered: {named}{', and so on' * (len(moved) > _LISTED)}", ids


def _explanations(first: Ids, second: Ids, weights: Floats, lattice: Lattice) -> Iterator[tuple[str, float]]:
    """Each way from the first table to the second, the simplest first, and the share that it leaves."""
    views = []
    for mirror in MIRRORS:
        back = mirror.from_file(second)
        both = (first != NONE) & (back != NONE)
        if both.any():
            views.append((_turned(mirror), first[both], back[both], weights[both] / weights[both].sum()))
    orders = [(f"renumbered {in_words(order)}", numbers(lattice, order)) for order in MIRRORS[1:]]
    for turned, own, back, shares in views:
        yield turned, shares @ (own != back)
    for turned, own, back, shares in views:
        for renumbered, ids in orders:
            yield " and ".join(filter(None, [turned, renumbered])), shares @ (ids[own] != back)
    for turned, own, back, shares in views[:1]:
        if not turned and (found := _renumbering(own, back, shares, lattice.size)):
            yield found[0], shares @ (found[1][own] != back)


def _explained(first: Ids, second: Ids, flood: Floats | None, lattice: Lattice) -> tuple[str | None, float]:
    shape = (min(max(first.shape), _SEARCH_SIDE),) * 2
    weights = np.ones(shape) if flood is None else resampled(flood, shape) + 1e-6 * flood.mean()
    tried = list(_explanations(resampled(first, shape), resampled(second, shape), weights, lattice))
    plain = dict(tried).get("", 1.0)
    enough = _AS_GOOD[0] * min((left for _, left in tried), default=1.0) + _AS_GOOD[1]
    words, left = next(((words, left) for words, left in tried if left <= enough), ("", plain))
    if words and left < min(_EXPLAINS * plain, _MOST_LEFT):
        return words, float(left)
    return None, float(plain)


def _remarks(first: Calibration, second: Calibration) -> Iterator[str]:
    if first.lattice != second.lattice:
        yield f"The grids differ: {first.lattice} and {second.lattice}."
    one, other = first.readout.stored(), second.readout.stored()
    if names := [name.replace("_", " ") for name in one if one[name] != other[name] and name != "form"]:
        yield f"The readouts differ in: {', '.join(names)}. One event may so fall in different bins."
    if bool(first.energy) != bool(second.energy):
        yield f"Only the {'first' if first.energy else 'second'} table has gains."
    elif first.energy and second.energy:
        if first.energy.window_kev != second.energy.window_kev:
            yield "The windows differ: {} to {} keV, and {} to {}.".format(
                *first.energy.window_kev, *second.energy.window_kev
            )
        if first.lattice.size == second.lattice.size:
            change = second.energy.photopeak / first.energy.photopeak - 1
            if np.abs(change).max() >= _SAME_PHOTOPEAK:
                yield f"Photopeaks change by {change.min():+z.1%} to {change.max():+z.1%}."


def compare_tables(first: Calibration, second: Calibration) -> Comparison:
    """Compare two tables bin by bin, at the finer of their resolutions."""
    shape = tuple(np.maximum(first.table.shape, second.table.shape).tolist())
    one, other = (resampled(cells_of(table), shape) for table in (first, second))
    flood = next((_spread(table.flood, shape) for table in (first, second) if table.flood.any()), None)
    explanation, left = _explained(one, other, flood, first.lattice)
    return Comparison(one, other, flood, explanation, left, tuple(_remarks(first, second)))


def _spread(flood: NDArray[np.float32], shape: tuple[int, ...]) -> Floats:
    """The same counts in the bins of `shape`."""
    counts = flood.astype(np.float64)
    for side in shape:
        below = np.vstack([np.zeros(counts.shape[1]), counts.cumsum(axis=0)])
        edge, part = np.divmod(np.arange(side + 1) * len(counts), side)
        partly = (part / side)[:, None] * counts[np.minimum(edge, len(counts) - 1)]
        counts = np.maximum(np.diff(below[edge] + partly, axis=0), 0).T
    return counts
