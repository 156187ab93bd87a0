"""The default method: fit from one start after another until a numbering holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from petlut.calibration.numbering import em, neighbours, placing, prior
from petlut.calibration.numbering.cleaning import Image, prepare, quantiles
from petlut.calibration.numbering.marks import Marks
from petlut.calibration.numbering.starts import Survey
from petlut.calibration.quality.evidence import Sheet
from petlut.calibration.quality.verdict import Verdict, judge
from petlut.calibration.result import Calibration, Corrections
from petlut.support.arrays import Floats, Mask

# The counts of each crystal that weigh against the priors; more would let the model's faults decide.
_DECIDING = 50
_COUNT_SPREAD = 0.25  # of the logarithm, between neighbours
_DEAD_COST = 8
_FAULT_COST = 3
_SAME = 0.25  # pitches within which two fits agree
_ASTRAY = 0.5  # pitches from a pin at which a start disagrees with it

# How many EM iterations may be spent before no further start is tried, on a block of `_USUAL_SIZE` crystals.
# Smaller blocks get more, because theirs are quick.
THOROUGH, BRIEF = 130, 15
_USUAL_SIZE = 256

# Shares of the crystals.
_MUCH_MERGING = 0.06
_FEW = 0.02
_NEXT_TO_NONE = 0.01


@dataclass(frozen=True, eq=False)
class Candidate:
    fit: em.Fit
    sheet: Sheet
    verdict: Verdict

    @classmethod
    def of(cls, fit: em.Fit, survey: Survey, marks: Marks) -> "Candidate":
        sheet = Sheet.of(fit, survey.image)
        return cls(fit, sheet, judge(sheet, survey, marks, fit.converged))

    @cached_property
    def score(self) -> float:
        """A log posterior for each crystal: a good fit, a smooth lattice, and counts like the neighbours'."""
        odd_counts = np.minimum(
            np.log(self.sheet.relative_counts()) ** 2 / (2 * _COUNT_SPREAD**2), _DEAD_COST
        )
        faults = _FAULT_COST * self.verdict.contradicted
        roughness = prior.roughness(self.sheet.lattice, self.sheet.centres / self.sheet.pitch)
        return float(_DECIDING * self.fit.likelihood - roughness / 2 - (odd_counts + faults).mean())

    def agrees_with(self, other: "Candidate") -> bool:
        return bool(np.abs((self.sheet.centres - other.sheet.centres) / self.sheet.pitch).max() < _SAME)


# The rules that stop the search.


def _given_numbering_stands(candidate: Candidate, excused: Mask, marks: Marks) -> bool:
    """A numbering that is given stands, doubts and all, unless the flood contradicts it somewhere new."""
    tolerated = _FEW if marks.pinned.any() or excused.any() else 0
    return bool((candidate.verdict.contradicted & ~excused).mean() <= tolerated)


def _beyond_doubt(best: Candidate) -> bool:
    """Trusted, and without the marks of a line that has slipped: much merging, or a dead corner."""
    dead_corner = not best.sheet.live[neighbours.corners(best.sheet.lattice)].all()
    return not (best.verdict.doubts or best.verdict.merged.mean() > _MUCH_MERGING or dead_corner)


def _as_good_as_any(best: Candidate, starts: int) -> bool:
    """Next to nothing contradicts it, and a second start has not bettered it."""
    return starts > 1 and bool(best.verdict.contradicted.mean() < _NEXT_TO_NONE)


def _spent(candidates: list[Candidate], effort: int) -> bool:
    return sum(each.fit.iterations for each in candidates) >= effort


def carried_over(like: Calibration, image: Image) -> Iterator[Floats]:
    """The centres of `like` where they were, and then moved as the flood's quantiles have moved."""
    yield image.from_flood(like.centres * np.divide(image.flood_shape, like.flood.shape)[::-1])
    if not like.flood.any():  # an imported table may have none
        return
    old, shares = prepare(like.flood, like.lattice), np.linspace(0.01, 0.99, 9)
    moved = old.from_flood(like.centres)
    for axis in (0, 1):
        before, after = (quantiles(each.counts.sum(axis=axis), shares) for each in (old, image))
        moved[:, axis] = np.polyval(np.polyfit(before, after, 2), moved[:, axis])
    yield moved


def _guided_starts(survey: Survey, like: Calibration | None, marks: Marks) -> Iterator[Floats]:
    """Starts numbered by an earlier table, if it agrees with the pins, and then by the pins."""
    if like:
        for start in carried_over(like, survey.image):
            if not (np.abs(start - marks.pins) > _ASTRAY * survey.image.pitch).any():
                yield start
    if marks.pinned.any():
        yield from survey.through(marks.pins)


def best_fit(
    survey: Survey, like: Calibration | None, corrections: Corrections, effort: int = THOROUGH
) -> Candidate:
    marks, candidates = Marks.of(corrections, survey.image), []
    effort = round(effort * max(1, _USUAL_SIZE / survey.lattice.size) ** 0.5)

    def tried(start: Floats, revived: Mask | None = None) -> Candidate:
        candidates.append(Candidate.of(em.fit(survey.image, start, marks, revived), survey, marks))
        return candidates[-1]

    doubted = like.crystals.doubtful if like else np.zeros(survey.lattice.size, bool)
    excused = np.asarray(doubted[neighbours.window(survey.lattice)].any(axis=1))
    for start in _guided_starts(survey, like, marks):
        if _given_numbering_stands(tried(start), excused, marks):
            return candidates[-1]

    for starts, start in enumerate(survey.starts(), len(candidates) + 1):
        latest = tried(start)
        if (shifted := _shifted(latest, marks)) is not None:
            latest = _most_probable([latest, tried(shifted)])
        if (suspects := latest.verdict.unproven & ~marks.vouched).any():
            tried(latest.sheet.centres, suspects)
        best = _most_probable(candidates)
        if _beyond_doubt(best) or _as_good_as_any(best, starts) or _spent(candidates, effort):
            break
    return _most_probable(candidates)


def _shifted(candidate: Candidate, marks: Marks) -> Floats | None:
    """Lines shifted so that crystals without a peak meet peaks without a crystal, if the lattice holds."""
    sheet, strays, spare = candidate.sheet, candidate.verdict.strays, candidate.verdict.faint & ~marks.vouched
    if not (spare.any() and len(strays)):
        return None
    centres = placing.snapped(sheet.lattice, sheet.centres, np.concatenate([sheet.centres[~spare], strays]))
    before, after = (prior.roughness(sheet.lattice, each / sheet.pitch) for each in (sheet.centres, centres))
    return centres if after < 2 * before + 1 else None


def _most_probable(candidates: list[Candidate]) -> Candidate:
    """The best by likelihood and priors. Being trusted only decides between fits that agree with it."""
    ranked = sorted(candidates, key=lambda each: -each.score) if candidates[1:] else candidates
    return next(
        (each for each in ranked if not each.verdict.doubts and each.agrees_with(ranked[0])), ranked[0]
    )
