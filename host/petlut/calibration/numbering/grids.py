"""Reading the grid from a flood. A grid counts as shown only if its fit then raises no doubt."""

from collections.abc import Iterator
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.model.lattice import MAX_LAYERS, MAX_SIDE, Lattice
from petlut.calibration.numbering import search
from petlut.calibration.numbering.cleaning import prepare
from petlut.calibration.numbering.peaks import CLEAR
from petlut.calibration.numbering.starts import Survey
from petlut.support.arrays import Floats
from petlut.support.errors import CalibrationError

_TRIAL_GRIDS = ((5, 5), (12, 12), (28, 28))  # between them their smoothing suits every pitch
_CONE = 0.5  # the slope within which one peak lies beyond another
_FINE = 100  # crystals, from which a survey's smoothing hides no finer lattice
_WHOLE = 0.7  # the worth, for each of its crystals, without which a grid is not fitted
_MOST_FITTED = 2  # when there is no grid; mere advice on one is worth a single fit
_NEARLY_AS_GOOD = 0.8  # of the best proposal's worth; a grid with less leaves peaks out


class UnclearGridError(CalibrationError):
    """No grid was given, and the flood does not clearly show one."""


class Reading(NamedTuple):
    lattice: Lattice | None  # that the flood clearly shows
    peaks: int  # in the largest regular pattern that was seen, whether or not it is trusted


def _outermost(points: Floats) -> set[int]:
    """How many of the points have none beyond them, at low y and at high y."""
    low = high = 0
    for x, y in points:
        across, down = np.abs(points[:, 0] - x), _CONE * (points[:, 1] - y)
        low, high = low + (across >= -down).all(), high + (across >= down).all()
    return {int(low), int(high)}


def _by_outline(points: Floats) -> Iterator[tuple[Lattice, int]]:
    """Grids with as many lines as there are peaks along the edges, which needs no even pitch."""
    if not 2 <= len(points) <= MAX_LAYERS * MAX_SIDE**2:
        return
    for rows, cols in product(_outermost(points[:, ::-1]), _outermost(points)):
        one, two = [(rows, cols)], [((rows + 1) // 2, (cols + 1) // 2), (rows // 2, cols // 2)]
        for layers in (one, two):
            if min(layers[-1]) >= 1 and 2 <= max(layers[0]) <= MAX_SIDE:
                lattice = Lattice.of(layers)
                yield lattice, len(points) - 2 * abs(lattice.size - len(points))


def _proposals(survey: Survey) -> Iterator[tuple[Lattice, int]]:
    """Grids, each with its worth: the peaks that it accounts for, less its faults."""
    peaks = survey.peaks()
    for lattice, worth in _by_outline(peaks.points[peaks.clarity > CLEAR]):
        if survey.image.sharp or min(lattice.span) == 1:  # any other flood's lattice can be grown
            yield lattice, worth
    for layered in (False, True):
        yield from ((each.lattice, each.worth) for each in survey.lattices(layered, briefly=True))


def read_grid(flood: NDArray[np.float32], tried: Survey | None = None) -> Reading:
    """The grid that the flood shows, other than one that has been `tried` already."""
    worths: dict[Lattice, int] = {}
    for survey in chain([tried] if tried else [], (Survey(prepare(flood, grid)) for grid in _TRIAL_GRIDS)):
        for lattice, worth in _proposals(survey):
            worths[lattice] = max(worth, worths.get(lattice, 0))
        # Sharp peaks show at any pitch, and a lattice of about the size that was sought shows at its best.
        found, sought = max(worths.values(), default=0), survey.lattice.size
        if survey.image.sharp or (survey is tried and sought >= _FINE and found > sought / 2):
            break
    most = max(worths.values(), default=0)
    for lattice in sorted(worths, key=lambda each: -worths[each])[: 1 if tried else _MOST_FITTED]:
        if worths[lattice] <= _NEARLY_AS_GOOD * most or (
            tried and lattice.span == tried.lattice.span and lattice.size == tried.lattice.size
        ):
            break
        if worths[lattice] > _WHOLE * lattice.size and search.trusted_at_once(
            Survey(prepare(flood, lattice))
        ):
            return Reading(lattice, most)
    return Reading(None, most)
