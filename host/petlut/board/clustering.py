"""Do recorded events cluster on a table's crystals?

Each event scores the contrast of the table's model at its position: positive on a peak, negative in a
valley. Wider peaks and uneven lighting change the mean score, so it is not judged against a fixed value
but against rivals: the same model flipped or transposed, and the model with each part of the block
shifted to where the other half of the events put it. The right table has no better rival.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petlut.calibration.result import Calibration

Image = NDArray[np.float64]

_FEWEST_EVENTS = 200
_FEWEST_LIT = 8  # crystals
_SIGMAS = 5.0  # of evidence, beyond each of the margins
_FLIP_MARGIN = 0.03  # a mirror image wins when the table scores this share less than it does
_SHIFT_MARGIN = 0.15  # likewise for the shifted model
_MIRROR_SHIFT_MARGIN = 0.1  # the same for a mirror image, if it is to be named
_CONVINCING = 0.8  # of the model's own score, to name a mirror image on few events
_FAINTEST = 0.03  # of the model's own score; below it, events do not cluster at all
_SOFTEN, _SURROUND = 0.1, 0.5  # blurs of the model, in crystal pitches, whose ratio is the contrast
_EVENTS_PER_PART = 300
_MOST_PARTS = 4  # a side
_ENOUGH_TO_PASS = _EVENTS_PER_PART * 3**2  # with fewer parts, a sister block's table can escape its rival
_FEWEST_TILED = 6  # crystals a side

_MIRRORS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "transposed (x and y swapped)": lambda image: image.T,
    "flipped in x (left to right)": lambda image: image[:, ::-1],
    "flipped in y (top to bottom)": lambda image: image[::-1],
    "flipped in both x and y (turned by half a turn)": lambda image: image[::-1, ::-1],
    "transposed, then flipped in x": lambda image: image.T[:, ::-1],
    "transposed, then flipped in y": lambda image: image.T[::-1],
    "transposed, then flipped in both x and y": lambda image: image.T[::-1, ::-1],
}
_WRONG_WAY = (
    "The events do not cluster on the table's crystals, but would if its flood were {}. "
    "Check the flood's orientation and the order of the four inputs, and calibrate again."
)
_WRONG_BLOCK = (
    "The events do not cluster on the table's crystals. The table may be another block's or have other "
    "pedestals, or the block has drifted: calibrate it from these events."
)
_NO_FLOOD = (
    "This table has no flood, so there are no peaks to hold the events against. "
    "Validate the table that was calibrated, or import this one with --flood."
)


class Agreement(StrEnum):
    FITS = "fits"
    UNDECIDED = "undecided"
    MISFIT = "misfit"


@dataclass(frozen=True)
class Clustering:
    verdict: Agreement
    reason: str
    mirror: str | None = None  # what to do to the table's flood to make it fit


class ClusterCheck:
    """Takes events in any number of batches, in memory that does not grow with them."""

    def __init__(self, table: Calibration) -> None:
        self._table = table
        self._bits = 8 if max(table.lattice.span) <= 20 else 9
        side = 1 << self._bits
        self._counts = np.zeros((2, 2, side, side))  # [inside the window, half of the events, y, x]

    def add(self, events: NDArray[np.uint16], in_window: NDArray[np.bool_] | bool = True) -> None:
        x, y, total = self._table.readout.positions(events, self._bits)
        half = np.arange(len(x)) % 2
        bins = np.ravel_multi_index((np.asarray(in_window, int), half, y, x), self._counts.shape)
        self._counts += np.bincount(bins[total > 0], minlength=self._counts.size).reshape(self._counts.shape)

    def result(self) -> Clustering:
        if not self._table.flood.any():
            return Clustering(Agreement.UNDECIDED, _NO_FLOOD)
        outside, inside = self._counts
        # Another block's gains can shut out nearly every event, and that must not hide the misfit.
        needed = _ENOUGH_TO_PASS if self._counts.sum() >= _ENOUGH_TO_PASS else _FEWEST_EVENTS
        windowed = inside.sum() >= max(needed, outside.sum() / 4)
        halves = inside if windowed else inside + outside
        counts = halves.sum(axis=0)
        events = int(counts.sum())
        if events < _FEWEST_EVENTS:
            return Clustering(Agreement.UNDECIDED, _undecided(events))

        density = self._table.density(counts.shape)
        pitch = _pitch(self._table, len(counts))
        contrast = _contrast(density, pitch)
        own_score = (density * contrast).sum()
        parts = _parts(self._table, self._bits, events)
        shifted = _shifted(halves, contrast, pitch, parts)
        if events >= _ENOUGH_TO_PASS and _above_zero(halves, contrast - (1 - _SHIFT_MARGIN) * shifted):
            passed = Clustering(
                Agreement.FITS, f"The events cluster on the table's crystals ({events:,} judged)."
            )
        else:
            passed = Clustering(Agreement.UNDECIDED, _undecided(events))

        # A beam on a few crystals can favour a rival by luck.
        crystals = len(self._table.centres)
        shares = np.bincount(self._table.table_at(self._bits).ravel(), counts.ravel()) / events
        lit = 1 / (shares**2).sum()
        if lit < min(_FEWEST_LIT, crystals / 2):
            reason = f"These events light only about {lit:.0f} of {crystals} crystals. Flood the whole block."
            return Clustering(Agreement.UNDECIDED, reason)

        faint = windowed and _above_zero(counts, _FAINTEST * own_score - contrast)
        misplaced = faint or _beats(halves, shifted, contrast, _SHIFT_MARGIN)
        name = max(_MIRRORS, key=lambda name: (counts * _MIRRORS[name](contrast)).sum())
        mirrored, mirrored_parts = _MIRRORS[name](contrast), _MIRRORS[name](parts)
        # Some mirror image of another block's table also beats that table, but does not itself fit.
        mirror_wins = (
            (misplaced or lit > crystals / 2)
            and _beats(counts, mirrored, contrast, _FLIP_MARGIN)
            and not _beats(halves, shifted, mirrored, _FLIP_MARGIN)
            and not _beats(
                halves, _shifted(halves, mirrored, pitch, mirrored_parts), mirrored, _MIRROR_SHIFT_MARGIN
            )
        )
        plenty = events >= _EVENTS_PER_PART * _MOST_PARTS**2
        if mirror_wins and (plenty or (counts * mirrored).sum() / events > _CONVINCING * own_score):
            return Clustering(Agreement.MISFIT, _WRONG_WAY.format(name), name)
        return Clustering(Agreement.MISFIT, _WRONG_BLOCK) if misplaced or mirror_wins else passed


def _undecided(events: int) -> str:
    if events < _ENOUGH_TO_PASS:
        return f"With {events:,} usable events, there are too few to tell whether the table fits the block."
    return (
        f"These {events:,} events fit the table only loosely. Their peaks may be wide, or the table may be "
        "stale or a similar block's. Record more, or check it with `petlut drift`."
    )


def _pitch(table: Calibration, side: int) -> float:
    """The usual distance between neighbouring crystals, in bins of a `side`-square image."""
    ends = (table.centres * side / np.array(table.flood.shape[::-1]))[table.lattice.pairs]
    steps = np.linalg.norm(ends[:, 0] - ends[:, 1], axis=-1)
    return max(float(np.median(steps)), 2.0)


def _contrast(density: Image, pitch: float) -> Image:
    softened = ndimage.gaussian_filter(density, _SOFTEN * pitch)
    surround = ndimage.gaussian_filter(density, _SURROUND * pitch)
    floor = 0.1 * (density * surround).sum()  # keeps the empty margin from ringing
    return (softened - surround) / (surround + floor)


def _above_zero(counts: Image, score: Image) -> bool:
    """Whether the events' mean score is positive beyond doubt."""
    events, total = counts.sum(), (counts * score).sum()
    return bool(total > _SIGMAS * np.sqrt(max((counts * score**2).sum() - total**2 / events, 0)))


def _beats(counts: Image, rival: Image, holder: Image, margin: float) -> bool:
    """Whether `rival` scores above zero, and `holder` less than that by the share `margin`."""
    return _above_zero(counts, rival) and _above_zero(counts, (1 - margin) * rival - holder)


def _parts(table: Calibration, bits: int, events: int) -> NDArray[np.int64]:
    """Each bin's part, from 1: a square tile or, on a small grid, a crystal.

    There a tile could hold little but the flank of a peak, and would gain by any shift towards it.
    """
    if min(table.lattice.span) < _FEWEST_TILED:
        return table.table_at(bits).astype(np.int64) + 1
    tiles = int(np.clip(np.sqrt(events / _EVENTS_PER_PART), 1, _MOST_PARTS))
    band = np.arange(1 << bits, dtype=np.int64) * tiles >> bits
    return band[:, None] * tiles + band + 1


def _shifted(halves: Image, contrast: Image, pitch: float, parts: NDArray[np.int64]) -> Image:
    """For each half of the events, `contrast` with its parts moved up to half a pitch to suit the other."""
    reach = int(pitch / 2)
    padded = np.pad(contrast, reach)
    moved = np.empty_like(halves)
    for part, box in enumerate(ndimage.find_objects(parts), 1):
        if box is None:  # a crystal with no bin
            continue
        inside = parts[box] == part
        around = padded[tuple(slice(span.start, span.stop + 2 * reach) for span in box)]
        spectra = np.fft.rfft2(halves[:, *box] * inside, around.shape).conj() * np.fft.rfft2(around)
        scores = np.fft.irfft2(spectra, around.shape)[:, : 2 * reach + 1, : 2 * reach + 1]
        for half, score in enumerate(scores[::-1]):
            down, across = np.unravel_index(score.argmax(), score.shape)
            moved[half, *box][inside] = around[down:, across:][: len(inside), : inside.shape[1]][inside]
    return moved
