"""The default method: fit from one start after another until a numbering holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petlut.calibration.model.lattice import MAX_SIDE
from petlut.calibration.numbering import em, lattice
from petlut.calibration.numbering.cleaning import Image, prepare, quantiles
from petlut.calibration.numbering.peaks import CLEAR
from petlut.calibration.numbering.starts import Survey
from petlut.calibration.quality.evidence import Sheet
from petlut.calibration.quality.verdict import Verdict, judge
from petlut.calibration.result import Calibration, Corrections
from petlut.support.arrays import Floats, Mask
from petlut.support.errors import InputError

_DECIDING = (
    50  # counts of each crystal that weigh against the priors; more would let the model's faults decide
)
_COUNT_SPREAD = 0.25  # of the logarithm, between neighbours
_DEAD_COST = 8
_FAULT_COST = 3
_FEW = 0.02  # share of crystals
_SAME = 0.25  # pitches within which two fits agree
_TRIAL_GRIDS = ((5, 5), (12, 12), (28, 28))  # between them their smoothing suits every pitch


@dataclass(frozen=True, eq=False)
class Candidate:
    fit: em.Fit
    sheet: Sheet
    verdict: Verdict

    @classmethod
    def of(cls, fit: em.Fit, survey: Survey, vouched: Mask) -> "Candidate":
        sheet = Sheet.of(fit, survey.image, survey.grid)
        return cls(fit, sheet, judge(sheet, survey, vouched, fit.converged))

    @property
    def score(self) -> float:
        """A log posterior for each crystal: a good fit, a smooth lattice, and counts like the neighbours'."""
        odd_counts = np.minimum(
            np.log(self.sheet.relative_counts()) ** 2 / (2 * _COUNT_SPREAD**2), _DEAD_COST
        )
        faults = _FAULT_COST * self.verdict.contradicted
        roughness = lattice.roughness(self.sheet.centres / self.sheet.pitch)
        return float(_DECIDING * self.fit.likelihood - roughness / 2 - (odd_counts + faults).mean())

    def agrees_with(self, other: "Candidate") -> bool:
        return bool(np.abs((self.sheet.centres - other.sheet.centres) / self.sheet.pitch).max() < _SAME)

    @property
    def settles_it(self) -> bool:
        """Trusted, and without the marks of a line that has slipped: much merging, or a dead corner."""
        dead = ~self.sheet.live
        return not (
            self.verdict.doubts or self.verdict.merged.mean() > 0.06 or dead[[0, -1]][:, [0, -1]].any()
        )


def marks(corrections: Corrections, grid: tuple[int, int], image: Image) -> tuple[Floats, NDArray[np.bool_]]:
    """A person's pins as (rows, cols, 2) in the image's bins, NaN elsewhere, and their dead crystals."""
    count = grid[0] * grid[1]
    for crystal in chain(corrections.pins, corrections.dead, corrections.alive):
        if crystal not in range(count):
            raise InputError(f"There is no crystal {crystal}: this grid has 0 to {count - 1}.")
    if both := corrections.dead & corrections.alive:
        raise InputError(f"Crystal {min(both)} is marked both dead and alive. Keep one mark.")
    if len(corrections.dead) >= count:
        raise InputError("Every crystal is marked dead. Leave at least one alive.")
    pins = np.full((count, 2), np.nan)
    for crystal, (x, y) in corrections.pins.items():
        height, width = image.flood_shape
        if not (0 <= x <= width and 0 <= y <= height):
            raise InputError(
                f"Crystal {crystal} is pinned at {x:g}, {y:g}, outside the {width}x{height} flood."
            )
        pins[crystal] = x, y
    if len(set(map(tuple, corrections.pins.values()))) < len(corrections.pins):
        raise InputError("Two crystals are pinned at the same place. Give each its own centre.")
    dead = np.isin(np.arange(count), list(corrections.dead))
    return image.from_flood(pins).reshape(*grid, 2), dead.reshape(grid)


def carried_over(like: Calibration, image: Image) -> Iterator[Floats]:
    """The centres of `like` where they were, and then moved as the flood's quantiles have moved."""
    centres = like.centres.reshape(*like.grid, 2)
    yield image.from_flood(centres * np.divide(image.flood_shape, like.flood.shape)[::-1])
    if not like.flood.any():  # an imported table may have none
        return
    old, shares = prepare(like.flood, like.grid), np.linspace(0.01, 0.99, 9)
    moved = old.from_flood(centres)
    for axis in (0, 1):
        before, after = (quantiles(each.counts.sum(axis=axis), shares) for each in (old, image))
        moved[..., axis] = np.polyval(np.polyfit(before, after, 2), moved[..., axis])
    yield moved


def _guided_starts(survey: Survey, like: Calibration | None, pins: Floats) -> Iterator[Floats]:
    """Starts numbered by an earlier table, if it agrees with the pins, and then by the pins."""
    if like:
        for start in carried_over(like, survey.image):
            if not (np.abs(start - pins) > 0.5 * survey.image.pitch).any():
                yield start
    if not np.isnan(pins).all():
        yield from survey.through(pins)


def best_fit(
    survey: Survey, like: Calibration | None, corrections: Corrections, most_starts: int | None = None
) -> Candidate:
    image, grid = survey.image, survey.grid
    pins, dead = marks(corrections, grid, image)
    pinned = ~np.isnan(pins[..., 0])
    alive = np.isin(np.arange(dead.size), list(corrections.alive)).reshape(grid)
    vouched, candidates = pinned | dead | alive, []

    def tried(start: Floats, revived: Mask | None = None) -> Candidate:
        candidates.append(
            Candidate.of(em.fit(image, start, pins, dead, revived, alive=alive), survey, vouched)
        )
        return candidates[-1]

    # A numbering that is given stands, doubts and all, unless the flood contradicts it somewhere new.
    excused = np.zeros(grid, bool)
    if like:
        excused = ndimage.binary_dilation(like.crystals.doubtful.reshape(grid), np.ones((3, 3)))
    for start in _guided_starts(survey, like, pins):
        if (tried(start).verdict.contradicted & ~excused).mean() <= _FEW * (pinned.any() or excused.any()):
            return candidates[-1]

    for start in islice(survey.starts(), most_starts):
        earlier, latest = len(candidates), tried(start)
        if (shifted := _shifted(latest, vouched)) is not None:
            latest = _most_probable([latest, tried(shifted)])
        if (suspects := latest.verdict.unproven & ~vouched).any():
            tried(latest.sheet.centres, suspects)
        # A fit that next to nothing contradicts, and that a second start has not bettered, is as good as any.
        best = _most_probable(candidates)
        if best.settles_it or (earlier and best.verdict.contradicted.mean() < _FEW / 2):
            break
    return _most_probable(candidates)


def _shifted(candidate: Candidate, vouched: Mask) -> Floats | None:
    """Lines shifted so that crystals without a peak meet peaks without a crystal, if the lattice holds."""
    sheet, strays, spare = candidate.sheet, candidate.verdict.strays, candidate.verdict.faint & ~vouched
    if not (spare.any() and len(strays)):
        return None
    centres = lattice.snapped(sheet.centres, np.concatenate([sheet.centres[~spare], strays]))
    before, after = (lattice.roughness(each / sheet.pitch) for each in (sheet.centres, centres))
    return centres if after < 2 * before + 1 else None


def _most_probable(candidates: list[Candidate]) -> Candidate:
    """The best by likelihood and priors. Being trusted only decides between fits that agree with it."""
    ranked = sorted(candidates, key=lambda each: -each.score) if candidates[1:] else candidates
    return next(
        (each for each in ranked if not each.verdict.doubts and each.agrees_with(ranked[0])), ranked[0]
    )


def fitting_grid(flood: NDArray[np.float32], survey: Survey) -> tuple[tuple[int, int], bool] | None:
    """Another grid than the survey's that the flood's peaks make, and whether it is then trusted."""
    surveys = [survey, *(Survey(prepare(flood, grid), grid) for grid in _TRIAL_GRIDS)]
    grown = max(
        (each for trial in surveys for each in trial.lattices(1)), key=lambda g: g.worth, default=None
    )
    clear = survey.peaks().points[survey.peaks().clarity > CLEAR]
    if grown and grown.worth > 0:
        grid = grown.nodes.shape[0], grown.nodes.shape[1]
    elif len(clear) >= 2:
        grid = (1, len(clear)) if np.ptp(clear[:, 0]) > np.ptp(clear[:, 1]) else (len(clear), 1)
    else:
        return None
    if grid == survey.grid or max(grid) > MAX_SIDE:
        return None
    best = best_fit(Survey(prepare(flood, grid), grid), None, Corrections(), most_starts=2)
    lattice_shows = min(grid) >= 3 and not best.verdict.flat
    return (grid, not best.verdict.doubts) if lattice_shows or not best.verdict.doubts else None
