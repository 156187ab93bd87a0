"""Gaps between lines that are wide enough to hold a line that is dark as a whole."""

from collections.abc import Iterator

import numpy as np

from petlut.calibration.quality.sheet import Sheet
from petlut.support.arrays import Floats, Mask

_DOUBLE = 1.65  # times the gaps that it should be like
_WIDER = 1.35  # times the gaps beside it, which is enough if it is double its mirror image
_DOUBLE_IN_THE_MIDDLE = 1.8  # the gap between two sensors may be wide by design
_REGULAR = 1.2  # the factor within which a gap of a regular lattice is like those beside it
_MIRRORED = 1.35  # likewise, like its mirror image
_FEWEST = 4  # gaps, to tell whether they are regular


def _gaps(sheet: Sheet) -> Iterator[tuple[str, Floats]]:
    """For each layer, the kind of line and the gaps between those lines."""
    for centres in sheet.lattice.split(sheet.centres):
        yield "row", np.diff(centres[..., 1].mean(axis=1))
        yield "column", np.diff(centres[..., 0].mean(axis=0))


def _beside(gaps: Floats) -> Floats:
    padded = np.pad(gaps, 1, "reflect")
    return (padded[2:] + padded[:-2]) / 2


def _wide(gaps: Floats, sharp: bool) -> Mask:
    """Sharp peaks may come in clusters, whose gaps differ from the next, but repeat on the other side."""
    if len(gaps) < 2:
        return np.zeros(len(gaps), bool)
    wide, beside = gaps > _DOUBLE * gaps[::-1], _beside(gaps)
    if not sharp:
        wide = (gaps > _DOUBLE * beside) | (wide & (gaps > _WIDER * beside))
    return wide & (gaps > gaps.mean())


def _regular_but_for(gaps: Floats, at: int) -> bool:
    if len(gaps) < _FEWEST or (
        2 * at + 1 == len(gaps) and gaps[at] < _DOUBLE_IN_THE_MIDDLE * _beside(gaps)[at]
    ):
        return False
    filled = np.concatenate([gaps[:at], [gaps[at] / 2] * 2, gaps[at + 1 :]])
    own, usual = filled[1:-1], _beside(filled)[1:-1]
    return bool(((own < _REGULAR * usual) & (usual < _REGULAR * own)).all())


def _symmetric_but_for(gaps: Floats, at: int) -> bool:
    filled = np.concatenate([gaps[:at], [np.nan] * 2, gaps[at + 1 :]])
    return len(gaps) >= _FEWEST and not (filled > _MIRRORED * filled[::-1]).any()


def has_room_for_a_line(sheet: Sheet) -> bool:
    """Whether any gap is so wide, however uneven the others. A grid is then not read from the flood."""
    return any(_wide(gaps, sheet.sharp).any() for _, gaps in _gaps(sheet))


def skipped_lines(sheet: Sheet) -> list[str]:
    """The places, in words, where one more line would make the lattice regular."""
    if sheet.lattice.layered:  # the other layer would be out of step with a grid that left out a line
        return []
    places = []
    for kind, gaps in _gaps(sheet):
        if not (wide := np.flatnonzero(_wide(gaps, sheet.sharp)).tolist()):
            continue
        if sheet.sharp:  # a dark line puts the clusters out of step, so the wide gap may be another
            mending = [at for at in range(len(gaps)) if _symmetric_but_for(gaps, at)]
        else:
            mending = [at for at in wide if _regular_but_for(gaps, at)]
        if mending:
            at = mending[int(np.argmax(gaps[mending]))]
            places.append(f"{kind}s {at} and {at + 1}")
    return places
