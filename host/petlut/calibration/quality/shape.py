"""Where the lattice through the centres is out of shape."""

import numpy as np

from petlut.calibration.numbering import neighbours, prior
from petlut.calibration.quality.sheet import Sheet
from petlut.support.arrays import Floats, Mask

_TWISTED = 0.62  # pitches by which a cell may differ from a parallelogram
_TWISTED_CORNER = 1.5  # times as much at a live corner of the block, which light leaves in its own way
_FAIR_CELL = 0.6  # pitches. A narrower cell's corners are placed no better than those of one this wide
_STEEPEST = 2.0  # the slope of a step along a line, against that line's axis
_SCATTERED = 0.1  # pitches that any crystal may lie beside its line

# A cell is odd if it twists by more than all of these.
_ODD_IN_THE_BLOCK = 6.7  # times the block's median twist, which is 4.5 standard deviations
_ODD_FOR_ITS_GAP = 0.3  # of the gap between its lines
_ODD_FOR_A_CORNER = 1.5  # times the twist of the next corner, if it is one
_LEAST_TWIST = 0.07  # grains that are added to the median
_FEWEST_CELLS = 9


def _cross(a: Floats, b: Floats) -> Floats:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _odd_cells(sheet: Sheet, twist: Floats, at_corner: Mask) -> Mask:
    """Cells that twist far more than the block's others.

    Light leaves the corners in its own way, but all four alike, or else along a diagonal.
    """
    if len(twist) < _FEWEST_CELLS:
        return np.zeros(len(twist), bool)
    twists = np.abs(twist) / sheet.pitch
    usual = np.median(twists, axis=0) + _LEAST_TWIST * sheet.grain
    most = np.maximum(
        _ODD_IN_THE_BLOCK * usual, _ODD_FOR_ITS_GAP * prior.line_gaps(sheet.lattice, sheet.places)
    )
    if at_corner.sum() > 1:
        corners = twists[at_corner]
        most[at_corner] = most[at_corner].clip(_ODD_FOR_A_CORNER * np.sort(corners.max(axis=1))[-2])
        twists[at_corner] -= corners.min(axis=1, keepdims=True)
    return np.asarray((twists > most).any(axis=1))


def irregular(sheet: Sheet, merged: Mask) -> Mask:
    """Crystals out of order, or at the corner of a cell that is folded or far from a parallelogram."""
    astray = []
    for axis, along in enumerate(((1, 0), (0, 1))):
        first, second = sheet.lattice.pairs_at(*along).T
        gap = sheet.centres[second] - sheet.centres[first]
        aside = np.maximum(np.abs(gap[:, 1 - axis]) - _SCATTERED * sheet.pitch[1 - axis], 0)
        astray.append(second[_STEEPEST * gap[:, axis] <= aside])
    for step in ((0.5, 0.5), (-0.5, 0.5)):
        first, second = sheet.lattice.pairs_at(*step).T
        onwards = (sheet.centres[second] - sheet.centres[first]) * np.sign(step) / sheet.pitch
        astray.append(second[(onwards < -_SCATTERED).any(axis=1)])
    cells = neighbours.cells(sheet.lattice)
    low, right, below, far = sheet.centres[cells.T]
    across, down, twist = (
        (right - low + far - below) / 2,
        (below - low + far - right) / 2,
        far - below - right + low,
    )
    area = _cross(across, down)
    whole = sheet.live[cells].all(axis=1)
    at_corner = np.asarray(np.isin(cells, neighbours.corners(sheet.lattice)).any(axis=1) & whole)
    bad, most = area <= 0, _TWISTED * np.where(at_corner, _TWISTED_CORNER, 1)
    for side, pitch in ((down, sheet.pitch[0]), (across, sheet.pitch[1])):
        fair = _FAIR_CELL * pitch * np.linalg.norm(side, axis=-1)
        bad |= np.abs(_cross(twist, side)) > most * np.maximum(area, fair)
    bad |= _odd_cells(sheet, twist, at_corner) & whole
    return (sheet.members(*astray) & ~merged) | sheet.members(cells[bad])
