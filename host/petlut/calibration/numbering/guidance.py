"""Starts whose numbering is given: by an earlier table, or by a person's pins."""

from collections.abc import Iterator

import numpy as np

from petlut.calibration.model.lattice import Lattice
from petlut.calibration.numbering import placing, prior
from petlut.calibration.numbering.cleaning import Image, prepare, quantiles
from petlut.calibration.numbering.marks import Marks
from petlut.calibration.numbering.ordering import assigned
from petlut.calibration.numbering.starts import Survey
from petlut.calibration.result import Calibration
from petlut.support.arrays import Floats

_UNMOVED = 0.02  # pitches
_LEAST_PLACED = 0.3  # of the crystals, for the rest to be placed from them
_UNPINNED_PRECISION = 0.3  # in 1 / pitch²: how hard free centres resist following the pins


def carried_over(like: Calibration, image: Image) -> Iterator[Floats]:
    """The centres of `like` where they were, and then moved as the flood's quantiles have moved."""
    yield (unmoved := image.from_flood(like.centres * np.divide(image.flood_shape, like.flood.shape)[::-1]))
    if not like.flood.any():  # an imported table may have none
        return
    old, shares = prepare(like.flood, like.lattice), np.linspace(0.01, 0.99, 9)
    moved = old.from_flood(like.centres)
    for axis in (0, 1):
        before, after = (quantiles(each.counts.sum(axis=axis), shares) for each in (old, image))
        moved[:, axis] = np.polyval(np.polyfit(before, after, 2), moved[:, axis])
    if (np.abs(moved - unmoved) > _UNMOVED * image.pitch).any():
        yield moved


def _offset(source: Lattice, centres: Floats, lattice: Lattice, marks: Marks) -> Floats:
    """By how many pitches most of the pins say that the numbering of `centres`, on `source`, is off."""
    nearest = placing.nearest_of(marks.pins[marks.pinned], centres)
    offsets, votes = np.unique(
        lattice.places[marks.pinned] - source.places[nearest], axis=0, return_counts=True
    )
    return np.asarray(offsets[np.argmax(votes)])


def _if_mostly_placed(lattice: Lattice, centres: Floats) -> list[Floats]:
    return [prior.completed(lattice, centres)] if (~np.isnan(centres)).mean() >= _LEAST_PLACED else []


def _pushed_aside(centres: Floats, marks: Marks) -> Floats:
    """`centres` with the pinned at their pins, and those whose place they took handed on to free places."""
    pinned, moved = marks.pinned, marks.pins.copy()
    free = np.delete(centres, assigned(marks.pins[pinned], centres), axis=0)
    if len(free):
        moved[~pinned] = free[assigned(centres[~pinned], free)]
    return moved


def _through_pins(centres: Floats, lattice: Lattice, marks: Marks) -> list[Floats]:
    """A pin on another crystal's peak may mean that its neighbourhood is misnumbered, or the whole block."""
    if np.array_equal(placing.nearest_of(marks.pins[marks.pinned], centres), np.flatnonzero(marks.pinned)):
        return [centres]
    offset = _offset(lattice, centres, lattice, marks)
    whole = _if_mostly_placed(lattice, placing.moved_onto(lattice, centres, lattice, offset)) * bool(
        offset.any()
    )
    return [_pushed_aside(centres, marks), *whole]


def guided_starts(survey: Survey, like: Calibration | None, marks: Marks) -> Iterator[list[Floats]]:
    """An earlier table's numbering, and then the flood's own, each changed as the pins demand.

    Each list holds rival starts, of which only the most probable counts.
    """
    image, lattice = survey.image, survey.lattice
    for start in carried_over(like, image) if like else ():
        yield _through_pins(start, lattice, marks)
    if not marks.pinned.any():
        return
    for grown in sorted(survey.lattices(lattice.layered), key=lambda each: -each.worth)[:1]:
        offset = _offset(grown.lattice, grown.centres, lattice, marks)
        moved = placing.moved_onto(grown.lattice, grown.found_centres, lattice, offset)
        yield from ([start] for start in _if_mostly_placed(lattice, moved))
    even = placing.by_equal_counts(image)
    precision = np.where(np.isnan(marks.pins), _UNPINNED_PRECISION, prior.FIXED)
    yield [even + prior.smoothed(lattice, np.nan_to_num(marks.pins - even), precision)]
