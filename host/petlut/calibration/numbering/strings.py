"""Numbering peaks that lie in strings, as they do where rows are far apart beside columns.

A cell of such a lattice is long, so that a slight shear makes another's corners the nearest, and growth or
least squares slips a whole line. But a string is plain however it bends, and so is the order along it.
"""

import numpy as np

from petlut.calibration.model.lattice import Ids, Lattice
from petlut.calibration.numbering import prior
from petlut.calibration.numbering.ordering import assigned
from petlut.support.arrays import Floats

_ALONG = (0.4, 0.9)  # how much a step along a string counts against one across it: for gaps, and for bends
_ROUGHEST = 20.0  # clusters that are no strings give far more
_FULL = 0.6  # the least share of its crystals that a string must show


def _strings(points: Floats, count: int, along: float) -> list[Ids]:
    """The points in `count` strings that run along x, from low y to high, and each from low x to high."""
    from scipy.cluster import hierarchy

    labels = hierarchy.fcluster(hierarchy.single(points * (along, 1)), count, "maxclust")
    order = np.argsort(points[:, 0])
    return sorted((order[labels[order] == each] for each in set(labels)), key=lambda s: points[s, 1].mean())


def _beside(line: Floats, string: Floats) -> Floats:
    """The points of `string` at the places of the whole `line`, with NaN where it has none."""
    ways, spare = [], len(line) - len(string)
    for first, last in np.ndindex(spare + 1, spare + 1):
        if first + last <= spare:
            # The ends of the two may differ by a shift and a stretch.
            ends = [first, -1 - last]
            shift = np.interp(line[:, 0], line[ends, 0], string[[0, -1], 0] - line[ends, 0])
            chosen = assigned((line[:, 0] + shift)[:, None], string[:, :1])
            way = np.where(chosen[:, None] >= 0, string[chosen], np.nan)
            ways.append((np.nanvar(way - line, axis=0).sum(), way))
    return min(ways, key=lambda each: each[0])[1]


def _rows(points: Floats, rows: int, cols: int) -> Floats | None:
    for strings in (_strings(points, rows, along) for along in _ALONG):
        if len(strings) == rows and all(_FULL * cols <= len(each) <= cols for each in strings):
            break
    else:
        return None
    fullest = int(np.argmax([len(each) for each in strings]))
    own = points[strings[fullest]]
    while len(own) < cols:  # its gaps are where its peaks are furthest apart
        at = int(np.argmax(np.diff(own[:, 0]))) + 1
        own = np.insert(own, at, own[at - 1 : at + 1].mean(axis=0), axis=0)
    sheet = np.empty((rows, cols, 2))
    for outwards in (range(fullest, rows), range(fullest, -1, -1)):
        line = own
        for row in outwards:
            sheet[row] = found = _beside(line, points[strings[row]])
            line = np.where(np.isnan(found), line + np.nanmean(found - line, axis=0), found)
    return sheet


def by_strings(lattice: Lattice, points: Floats, pitch: Floats) -> Floats | None:
    """Centres on the `points`, if they make a string for each of the lines that lie further apart."""
    rows, cols = lattice.span
    if lattice.layered or len(points) < 2 or min(rows, cols) < 2:
        return None
    if pitch[1] > pitch[0]:
        sheet = _rows(points, rows, cols)
    elif (sheet := _rows(points[:, ::-1], cols, rows)) is not None:
        sheet = sheet.swapaxes(0, 1)[..., ::-1]
    if sheet is None:
        return None
    centres = prior.completed(lattice, sheet.reshape(-1, 2))
    return centres if prior.roughness(lattice, centres / pitch) < _ROUGHEST else None
