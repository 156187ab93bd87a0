"""Do these events belong to this table? A check that is cheap enough for every use of one.

Other cabling, other pedestals or another unit of position put events between the table's crystals, and
another gain puts them outside its window. Events that belong lie near their crystal's centre about as often
as the table's own flood does. Each event is held against its own crystal, so a beam on a few will do.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.result import Calibration
from petlut.calibration.spectra.answers import Lookup, Tally
from petlut.calibration.spectra.cabling import likely_cabling
from petlut.contract.readout import CORNERS
from petlut.support.arrays import Floats
from petlut.support.jit import kernel

_NEAR = 0.3  # of the distance to the nearest other crystal
_BY_CHANCE = math.pi * _NEAR**2  # the share of a square cell that is near its centre
_LEAST_KEPT = 0.4  # of the flood's lead over chance; events with peaks twice as wide keep more
_SUSPECT = 0.9  # with less, the cabling is asked too: a bow tie can lie along the middle rows of crystals
_LEAST_LEAD = 0.1  # a flood with less shows no peaks to judge by
_SIGMAS = 4.0
_FEWEST_BINS = 4.0  # between crystals; coarser positions cannot tell near from far
_FEWEST_EVENTS = 200
_SAMPLE_EVENTS = 1000  # of a chunk
_CABLING_EVENTS = 4000
_FLOOD_SIDE = 128  # a larger flood is sampled
_FEWEST_IN_WINDOW = 0.05  # of the identified events; any source that gives gains puts more there


@kernel
def _spacings(centres: Floats) -> Floats:
    """Each centre's distance from the nearest other."""
    least = np.full(len(centres), np.inf)
    for a in range(len(centres)):
        for b in range(a):
            squared = (centres[a, 0] - centres[b, 0]) ** 2 + (centres[a, 1] - centres[b, 1]) ** 2
            least[a], least[b] = min(least[a], squared), min(least[b], squared)
    return np.sqrt(least)


@kernel
def _is_near(x: int, y: int, crystal: int, discs: Floats) -> bool:
    return bool(
        (x + 0.5 - discs[crystal, 0]) ** 2 + (y + 0.5 - discs[crystal, 1]) ** 2 < discs[crystal, 2] ** 2
    )


@kernel
def _usual(flood: NDArray[np.float32], ids: NDArray[Any], bits: int, discs: Floats) -> Floats:
    """The share of each crystal's counts that the flood has near its centre."""
    near, every = np.zeros(len(discs)), np.zeros(len(discs))
    (rows, columns), side = flood.shape, 1 << bits
    stride = max(side // _FLOOD_SIDE, 1)
    across = (2 * np.arange(side) + 1) * columns >> bits + 1
    for y in range(0, side, stride):
        row = flood[(2 * y + 1) * rows >> bits + 1]
        for x in range(y // stride % stride, side, stride):
            counts, crystal = row[across[x]], int(np.int64(ids[y << bits | x])) - 1
            if counts > 0 and crystal >= 0:
                every[crystal] += counts
                near[crystal] += counts * _is_near(x, y, crystal, discs)
    return near / np.maximum(every, 1e-30)


@kernel
def _score(answers: NDArray[np.void], discs: Floats, usual: Floats, into: Floats) -> None:
    for k in range(0, len(answers), max(len(answers) // _SAMPLE_EVENTS, 1)):
        answer = answers[k]
        if answer.in_window:
            into[0] += 1
            into[1] += _is_near(answer.x, answer.y, answer.crystal, discs)
            into[2] += usual[answer.crystal]


class Suitability:
    """Takes one block's answers, a chunk at a time."""

    def __init__(self, table: Calibration, lookup: Lookup) -> None:
        ids, bits, self._readout = lookup.ids, lookup.bits, lookup.readout
        self._first: list[NDArray[Any]] = []  # events, as they were recorded
        self._wanted = _CABLING_EVENTS if self._readout.kind in ("corners", "xy") else 0
        centres = table.centres * ((1 << bits) / np.array(table.flood.shape[::-1]))
        spacings = _spacings(centres)
        self._discs = np.column_stack([centres, _NEAR * spacings])
        self._usual = _usual(table.flood, ids, bits, self._discs) * (spacings >= _FEWEST_BINS)
        self._scores = np.zeros(3)  # events, those that are near, and how many the flood would have near
        self._identified = self._in_window = 0

    def add(self, values: NDArray[Any], answers: NDArray[np.void], tally: Tally) -> None:
        if self._wanted:
            self._first.append(values[: self._wanted].copy())
            self._wanted -= len(self._first[-1])
        self._identified += tally.identified
        self._in_window += tally.in_window
        _score(answers, self._discs, self._usual, self._scores)

    @property
    def misses_the_window(self) -> bool:
        return self._identified >= _FEWEST_EVENTS and self._in_window < _FEWEST_IN_WINDOW * self._identified

    @property
    def misses_the_crystals(self) -> bool:
        events, near, usual = self._scores.tolist()
        if events < _FEWEST_EVENTS or (lead := usual / events - _BY_CHANCE) < _LEAST_LEAD:
            return False
        kept = (near / events + _SIGMAS * 0.5 / math.sqrt(events) - _BY_CHANCE) / lead
        return bool(kept < _LEAST_KEPT or (kept < _SUSPECT and self._recabled()))

    def _recabled(self) -> bool:
        if not self._first:
            return False
        order, readout = list(self._readout.inputs), self._readout
        pedestals = tuple(readout.pedestals[k] for k in order)
        plain = replace(readout.of_codes, corners=CORNERS, pedestals=pedestals)
        return likely_cabling(readout.codes(np.concatenate(self._first))[:, order], plain) != plain
