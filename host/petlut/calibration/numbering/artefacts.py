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
_SKIRT = 0.1  # of a bin's counts, in the bins around it, shows that it is a sharp peak's summit
_MOST_IN_A_PEAK = (3.0, 6.0)  # times a crystal's mean counts: bare, and with a skirt, as a merged cluster
_LEAST_IN_A_LINE = 2.0  # likewise
_CORNER = 3  # bins
_NEEDLES = 0.07  # the grain below which a peak may have no skirt

_STRIPE = 0.2  # by how much a line's sum must stand out from its neighbours'
_STRIPED_PITCH = 10  # bins; at a finer pitch, lines of crystals would pass for stripes


def remove_overflow(flood: Floats, span: tuple[int, int]) -> None:
    """Level, in place, the outermost lines where out-of-range events have piled up."""
    for view, lines in ((flood, span[0]), (flood.T, span[1])):
        sums = view.sum(axis=1)
        for step in (1, -1):
            # Overflow may fall off in steps, and each pass levels the outermost of them.
            for _ in _OVERFLOW_DEPTHS:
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
def _cool(flood: Floats, ratio: float, size: float, cooled: Floats) -> int:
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
            if low > high or (low > 0 and high <= 2):
                cooled[row, col] = around / low
                found += 1
    return found


def without_hot_bins(flood: Floats, crystals: int, pitch: float, size: float) -> Floats:
    # A peak a twelfth of a pitch wide stands this far above its neighbouring bins, and is not hot.
    steepest = float(np.exp(min(72 / pitch**2, 20)))
    # Where towering bins are about as many as the crystals, they may be sharper crystals: the bar is raised.
    for ratio in _TOWERING:
        cooled = flood.copy()
        found = _cool(flood, ratio * steepest, size, cooled)
        if found <= crystals / 4:
            break
    # If they are everywhere, the flood is a comb of coarser coordinates, and they are all that there is.
    return cooled if found < np.count_nonzero(flood) / 4 else flood


def restore_summits(cooled: Floats, given: Floats, extent: Floats, crystals: int, grain: float) -> None:
    """Put back into a sharp flood those hot bins that are crystals. `extent` is its low and high x and y.

    A crystal that lights one SiPM alone can have its whole peak in one bin. It differs from a hot bin
    by its skirt or, among peaks that are all very sharp, by lying at a corner or in line with others.
    """
    crystal = cooled.sum() / crystals
    for y, x in np.argwhere(given != cooled):
        rows, cols, summit = slice(max(y - 1, 0), y + 2), slice(max(x - 1, 0), x + 2), given[y, x]
        skirted = given[rows, cols].sum() - summit > _SKIRT * summit
        in_line = min(given[rows].sum(), given[:, cols].sum()) - summit > _LEAST_IN_A_LINE * crystal
        at_corner = (np.abs(extent - (x, y)).min(axis=0) <= _CORNER).all()
        placed = grain < _NEEDLES and (in_line or at_corner)
        if (skirted or placed) and summit < _MOST_IN_A_PEAK[int(skirted)] * crystal:
            cooled[y, x] = summit


def without_stripes(flood: Floats, pitch: Floats) -> Floats:
    for axis in (0, 1):
        if pitch[axis] >= _STRIPED_PITCH:
            sums = flood.sum(axis=axis, keepdims=True)
            smooth = ndimage.gaussian_filter1d(sums, 1.0, axis=1 - axis)
            striped = (np.abs(sums - smooth) > _STRIPE * smooth) & (sums > 0.5 * smooth)
            flood = flood * np.divide(smooth, sums, out=np.ones_like(sums), where=striped)
    return flood
