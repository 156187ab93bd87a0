"""Removing what the electronics add to a flood: overflow at its edges, hot bins and a divider's stripes.

`size` is what one count adds to a bin.
"""

import numpy as np
from scipy import ndimage

from petlut.support.arrays import Floats
from petlut.support.jit import kernel

_OVERFLOW_DEPTHS = (1, 2, 3)  # lines that overflow may fill
_OVERFLOW = 3.0  # times the line inside it
_UNBROKEN = 0.35  # share of an edge that overflow fills evenly, and a line of sharp crystals does not
_MOST_IN_A_LINE = 3.0  # times the mean counts of a line of crystals

_TOWERING = (2.5, 12.0, 100.0)  # how many times too steep a bin must be to be hot
_SKIRT = 2.5  # how many times higher a sharp peak's neighbouring bins are than the next ones out
_MOST_IN_A_PEAK = 3.0  # times a crystal's mean counts

_STRIPE = 0.2  # by how much a line's sum must stand out from its neighbours'
_STRIPED_PITCH = 10  # bins; at a finer pitch, lines of crystals would pass for stripes


def remove_overflow(flood: Floats, span: tuple[int, int]) -> None:
    """Level, in place, the outermost lines where out-of-range events have piled up."""
    for view, lines in ((flood, span[0]), (flood.T, span[1])):
        sums = view.sum(axis=1)
        for step in (1, -1):
            _level_edge(view[::step], sums[::step], lines)


def _level_edge(flood: Floats, sums: Floats, lines: int) -> None:
    """The edge is the first line that holds any counts."""
    first = int(np.argmax(sums > 0))
    for end in (first + depth for depth in _OVERFLOW_DEPTHS):
        if end >= len(sums) or sums[first:end].min() <= _OVERFLOW * sums[end]:
            continue
        edge, inside = flood[first:end].sum(axis=0), sums[end:].sum()
        filled = edge.sum() ** 2 / (edge @ edge) / len(edge)
        # Crystals can lie on the edge too, but they come as separate peaks, and with a line's usual counts.
        if inside and (filled > _UNBROKEN or edge.sum() > _MOST_IN_A_LINE * inside / max(lines - 1, 1)):
            flood[first:end] = np.minimum(flood[first:end], flood[end])
            sums[first:end] = flood[first:end].sum(axis=1)
        return


@kernel
def _has_a_skirt(flood: Floats, row: int, col: int, size: float) -> bool:
    """Whether the bins beside this one stand clearly above those beyond them, as a hot bin's do not."""
    height, width = flood.shape
    inner = outer = 0.0
    inner_bins = outer_bins = 0
    for r in range(max(row - 2, 0), min(row + 3, height)):
        for c in range(max(col - 2, 0), min(col + 3, width)):
            if abs(r - row) + abs(c - col) == 1:
                inner, inner_bins = inner + flood[r, c], inner_bins + 1
            elif max(abs(r - row), abs(c - col)) == 2:
                outer, outer_bins = outer + flood[r, c], outer_bins + 1
    return inner - 3 * np.sqrt(size * inner) > _SKIRT * outer * inner_bins / outer_bins


@kernel
def _cool(flood: Floats, ratio: float, size: float, tallest_peak: float, cooled: Floats) -> int:
    """Write into `cooled` the level around each bin that towers over most of its neighbours; count them."""
    height, width = flood.shape
    found = 0
    for row in range(height):
        for col in range(width):
            level = (flood[row, col] - 4 * np.sqrt(size * flood[row, col])) / ratio
            if level <= 0:
                continue
            high, low, around = 0, 0, 0.0
            for r in range(max(row - 1, 0), min(row + 2, height)):
                for c in range(max(col - 1, 0), min(col + 2, width)):
                    if flood[r, c] > level:
                        high += 1
                    else:
                        low += 1
                        around += flood[r, c]
            towers = low > high or (low > 0 and high <= 2)
            if towers and (flood[row, col] > tallest_peak or not _has_a_skirt(flood, row, col, size)):
                cooled[row, col] = around / low
                found += 1
    return found


def without_hot_bins(flood: Floats, crystals: int, pitch: float, size: float) -> Floats:
    # A peak a twelfth of a pitch wide stands this far above its neighbouring bins, and is not hot.
    steepest = float(np.exp(min(72 / pitch**2, 20)))
    tallest_peak = _MOST_IN_A_PEAK * flood.sum() / crystals
    # Where towering bins are about as many as the crystals, they may be sharper crystals: the bar is raised.
    for ratio in _TOWERING:
        cooled = flood.copy()
        found = _cool(flood, ratio * steepest, size, tallest_peak, cooled)
        if found <= crystals / 4:
            break
    # If they are everywhere, the flood is a comb of coarser coordinates, and they are all that there is.
    return cooled if found < np.count_nonzero(flood) / 4 else flood


def without_stripes(flood: Floats, pitch: Floats) -> Floats:
    for axis in (0, 1):
        if pitch[axis] >= _STRIPED_PITCH:
            sums = flood.sum(axis=axis, keepdims=True)
            smooth = ndimage.gaussian_filter1d(sums, 1.0, axis=1 - axis)
            striped = (np.abs(sums - smooth) > _STRIPE * smooth) & (sums > 0.5 * smooth)
            flood = flood * np.divide(smooth, sums, out=np.ones_like(sums), where=striped)
    return flood
