"""What the counts say: which lines and crystals hold two, and which pairs hold only one."""

import numpy as np

from petlut.calibration.model.lattice import MAX_SIDE
from petlut.calibration.numbering import neighbours
from petlut.calibration.quality.sheet import OVERLAPPING, Sheet, deviations
from petlut.support.arrays import Floats, Mask

# Times the counts of the lines nearby.
_DOUBLE_LINE = 1.6
_ONE_LINE = 1.3  # the most that one line has
_EVEN = (1.2, 1.45)  # the most that raises no suspicion at all: at an edge, and inside
_BRIGHT_AND_BROAD = (1.25, 1.3)  # and times their width, both at once

# Counts times width of a peak, against the crystals nearby.
_DOUBLE, _SURELY_DOUBLE = 1.55, 1.9
_ONE_AND_A_HALF = 1.4  # for each of two neighbours that hold three crystals between them
# The counts, likewise, that a crystal needs to hold a dead one: on its place or in part, and elsewhere.
_ROOM_FOR_TWO = (1.15, 1.48)

_OUTSTANDING = 2.7  # standard deviations, within the block
_LONG = 1.8  # times the variance of the peaks on either side
_OVERSHADOWED = 2.6  # standard deviations from a peak, within which a crystal hides without making it bright


def _against_nearby_lines(sheet: Sheet) -> tuple[Floats, Floats]:
    """How bright and how broad each of the lattice's lines is."""
    lines, on_line = sheet.lattice.lines, neighbours.on_line(sheet.lattice)
    is_row, layer, number = np.array([(line.kind == "row", line.layer, line.number) for line in lines]).T
    alive = on_line @ sheet.live
    parallel = np.equal.outer(is_row, is_row) & np.equal.outer(layer, layer)
    apart = np.abs(np.subtract.outer(number, number))
    nearby = parallel & (apart >= 1) & (apart <= 2) & (alive > 0)

    def relative(sums: Floats) -> Floats:
        level = sums / np.maximum(alive, 1)
        return np.divide(
            level * nearby.sum(axis=1), nearby @ level, out=np.ones(len(lines)), where=nearby.any(axis=1)
        )

    # The mean of a short line is less sure.
    bright = relative(on_line @ (sheet.counts * sheet.live)) / (1 + 1.5 / on_line.sum(axis=1) ** 2)
    wide, tall = (on_line @ (np.sqrt(sheet.shapes[:, ::2]) * sheet.live[:, None])).T
    return bright, relative(np.where(is_row, tall, wide))


def evenly_lit(sheet: Sheet) -> bool:
    """Whether no line's counts so much as hint that it is two, which those at the edge most often are."""
    last = [sheet.lattice.layers[line.layer][line.kind == "column"] - 1 for line in sheet.lattice.lines]
    at_edge = [line.number in (0, end) for line, end in zip(sheet.lattice.lines, last, strict=True)]
    return bool((_against_nearby_lines(sheet)[0] < np.where(at_edge, *_EVEN)).all())


def fairly_lit(sheet: Sheet) -> bool:
    """Whether each line's counts are nearer to one line's than to half a line's or to two lines'."""
    return bool((np.abs(np.log2(_against_nearby_lines(sheet)[0].clip(1e-9))) < 0.5).all())


def half_lines(sheet: Sheet, merged: Mask) -> Mask:
    """Those of the `merged` lines that, with the next, have only the counts of a single line."""
    lines, on_line = sheet.lattice.lines, neighbours.on_line(sheet.lattice)
    level, found = on_line @ sheet.counts / on_line.sum(axis=1), np.zeros_like(merged)
    for first in np.flatnonzero(merged[:-1] & merged[1:]):
        parallel = np.array([each[:2] == lines[first][:2] for each in lines])
        nearby = parallel & np.isin(np.arange(len(lines)) - first, (-2, -1, 2, 3))
        if parallel[first + 1] and nearby.any():
            found[first : first + 2] |= level[first : first + 2].sum() < _ONE_LINE * level[nearby].mean()
    return found


def heavy_lines(sheet: Sheet) -> Mask:
    """For each of the lattice's lines, whether it is bright enough, or bright and broad enough, to be two."""
    bright, broad = _against_nearby_lines(sheet)
    both = (bright > _BRIGHT_AND_BROAD[0]) & (broad > _BRIGHT_AND_BROAD[1]) & (not sheet.sharp)
    return (bright > _DOUBLE_LINE) | both


def _outstanding(ratios: Floats, live: Mask) -> Mask:
    odd = np.log(ratios.clip(1e-3))
    return np.asarray(odd > _OUTSTANDING * odd[live].std())


def doubled(sheet: Sheet, dead: Mask, within_reach: Mask) -> Mask:
    """Crystals that cover a dead one's place, or that are bright and broad enough to hold one of their line.

    Short of twice the usual, the second kind must be `within_reach`: the lattice must bear the line's shift.
    Beside the gap, it is enough to stand out from the block by counts or by length.
    """
    if not (dead.any() and sheet.live.any()):
        return np.zeros_like(dead)
    lattice, found = sheet.lattice, np.zeros(dead.shape, bool)
    near, mirrored = neighbours.window(lattice, "constant"), neighbours.window(lattice, "reflect")
    counts = sheet.against_usual(sheet.counts)
    bright, brightest = counts > _ROOM_FOR_TWO[0], _outstanding(counts, sheet.live)
    rows, cols = (lattice.layer * MAX_SIDE + number for number in (lattice.row, lattice.col))
    sides = neighbours.IN_ROW[::2], neighbours.IN_COLUMN[::2]
    for axis, line in enumerate((rows, cols)):
        variance = sheet.shapes[:, 2 * axis]
        along, across = near[:, sides[axis]], mirrored[:, sides[1 - axis]]
        size = sheet.against_usual(sheet.counts * (1 if sheet.sharp else np.sqrt(variance)))
        outstanding = brightest | _outstanding(size, sheet.live)
        long = variance > _LONG * variance[across].mean(axis=1)
        found |= neighbours.flagged(dead, along).any(axis=1) & bright & (outstanding | long)
        reached = (within_reach | (size > _SURELY_DOUBLE)) & np.isin(line, line[dead])
        found |= reached & (size > _DOUBLE) & (counts > _ROOM_FOR_TWO[1])
        half = (size > _ONE_AND_A_HALF) & bright
        found |= reached & half & neighbours.flagged(half, along).any(axis=1)
    for own, other in (lattice.pairs.T, lattice.pairs.T[::-1]):
        apart = deviations(sheet.centres[other] - sheet.centres[own], sheet.shapes[own])
        found[own[dead[other] & (apart < np.where(bright[own], OVERLAPPING, _OVERSHADOWED))]] = True
    return found & sheet.live


def halves(sheet: Sheet, merged: Mask, least: float) -> Mask:
    """Merged neighbours with under `least` crystals' counts between them, so that one may be dead.

    A bright one counts as one crystal, since its surplus does not speak for the other.
    """
    if not merged.any():
        return merged
    pairs = sheet.lattice.pairs[merged[sheet.lattice.pairs].all(axis=1)]
    return sheet.members(pairs[sheet.against_usual(sheet.counts)[pairs].clip(max=1).sum(axis=1) < least])
