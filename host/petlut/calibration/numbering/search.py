"""The default method: fit from one start after another until a numbering holds."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from petlut.calibration.numbering import em, neighbours, prior, repairs
from petlut.calibration.numbering.guidance import guided_starts
from petlut.calibration.numbering.marks import Marks
from petlut.calibration.numbering.starts import Survey
from petlut.calibration.quality.counts import evenly_lit, fairly_lit
from petlut.calibration.quality.gaps import has_room_for_a_line
from petlut.calibration.quality.sheet import Sheet
from petlut.calibration.quality.verdict import Verdict, doubting_the_dead, doubting_the_living, judge
from petlut.calibration.result import Calibration, Corrections
from petlut.support.arrays import Floats, Mask

# The counts of each crystal that weigh against the priors; more would let the model's faults decide.
_DECIDING = 50
_COUNT_SPREAD = 0.25  # of the logarithm, between neighbours
_ODD_COUNTS = 6  # the tails of that spread are those of Student's t with about this many degrees of freedom
_DEAD_COST = 8
_DARK_LINE_COST = 5  # for each crystal of a line that is dead as a whole, which has a single cause
_FAULT_COST = 3
_SIGN_OF_LIFE = 0.02  # gain in log density, for each count of one crystal
_FAR_FETCHED = 25.0  # the loss of log posterior that rules a fit out
_SAME = 0.25  # pitches within which two fits agree

# The work that may be done before no further start is tried, in EM iterations on a block of the usual size.
# It is counted and not timed, so that equal inputs give equal tables.
_THOROUGH, _BRIEF = 150, 35
_USUAL_BINS, _USUAL_CRYSTALS = 256 * 256, 400
_SPARSE = 0.4  # the work on a bin of a sharp flood, where few Gaussians overlap
_OVERHEAD = 0.25  # the share of such an iteration that does not grow with the bins
_JUDGING = 4  # iterations' worth
_FEWEST_ITERATIONS, _FEWEST_HASTY = 50, 20  # that a fit may take, however little effort is left
_HOPELESS = 3.0  # times the roughness of the best fit so far; a rougher start is not fitted
_MOST_SHIFTS = 4
_PAST_MENDING = 60  # contradicted crystals; the effort is then better spent on another start

# Shares of the crystals.
_MOST = 0.75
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
        odd = np.log(self.sheet.relative_counts()) / _COUNT_SPREAD
        on_line = neighbours.on_line(self.sheet.lattice)
        dead = np.where((on_line @ self.sheet.live == 0) @ on_line, _DARK_LINE_COST, _DEAD_COST)
        odd_counts = np.where(self.sheet.live, _ODD_COUNTS / 2 * np.log1p(odd**2 / _ODD_COUNTS), dead)
        faults = _FAULT_COST * self.verdict.contradicted
        roughness = self.roughness + prior.pinching(self.sheet.lattice, self.sheet.places, self.sheet.grain)
        return float(_DECIDING * self.fit.likelihood - roughness / 2 - (odd_counts + faults).mean())

    @cached_property
    def roughness(self) -> float:
        return prior.roughness(self.sheet.lattice, self.sheet.places)

    @property
    def fills_its_grid(self) -> bool:
        """Whether the flood has peaks and counts for just these crystals, whatever else is in doubt."""
        faults = len(self.verdict.strays) + (~self.sheet.live).sum()
        whole = self.verdict.seen.mean() > _MOST and faults <= _FEW * self.sheet.lattice.size
        return bool(whole and not self.verdict.flat and fairly_lit(self.sheet))

    def lead_over(self, other: "Candidate") -> float:
        """In the log posterior of the whole block."""
        return (self.score - other.score) * self.sheet.lattice.size

    def agrees_with(self, other: "Candidate") -> bool:
        near = np.abs(self.sheet.places - other.sheet.places).max() < _SAME
        return bool(near and np.array_equal(self.sheet.live, other.sheet.live))

    def repeats(self, other: "Candidate") -> bool:
        return self.verdict.doubts == other.verdict.doubts and self.agrees_with(other)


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


class _Search:
    """Fits and repairs, for as long as the effort lasts."""

    def __init__(self, survey: Survey, marks: Marks, effort: int) -> None:
        self.survey, self.marks = survey, marks
        self.effort = effort * max(1, survey.lattice.size / _USUAL_CRYSTALS)
        bins = survey.image.counts.size * (_SPARSE if survey.image.sharp else 1)
        self.iteration = _OVERHEAD + (1 - _OVERHEAD) * bins / _USUAL_BINS
        self.fewest = em.MAX_ITERATIONS  # the first fit is never cut short

    @property
    def spent(self) -> bool:
        return self.effort <= 0

    def fit(self, start: Floats, revived: Mask | None = None, hasty: bool = False) -> Candidate:
        """A `hasty` fit is given up after a brief effort, settled or not."""
        effort, fewest = (_BRIEF, _FEWEST_HASTY) if hasty else (self.effort, self.fewest)
        most = int(np.clip(effort / self.iteration, fewest, em.MAX_ITERATIONS))
        fit, self.fewest = em.fit(self.survey.image, start, self.marks, revived, most), _FEWEST_ITERATIONS
        self.effort -= (fit.iterations + _JUDGING) * self.iteration
        return Candidate.of(fit, self.survey, self.marks)

    def renumbered(self, candidate: Candidate) -> Candidate:
        """`candidate` with its lines shifted, ordered or redrawn, for as long as that is more probable."""
        for _ in range(_MOST_SHIFTS):
            sheet, verdict = candidate.sheet, candidate.verdict
            if verdict.contradicted.sum() > _PAST_MENDING:
                break
            start = repairs.shifted(
                sheet, verdict.faint & ~self.marks.vouched, verdict.strays, verdict.doubled
            )
            mends = start, verdict.slipped, repairs.unswapped(sheet), repairs.redrawn(sheet, verdict.doubtful)
            starts = (each for each in mends if each is not None and not self.spent)
            better = next((each for each in map(self.fit, starts) if each.score > candidate.score), None)
            if better is None:
                break
            candidate = better
        return candidate

    def with_proven_dead(self, candidate: Candidate) -> Candidate:
        """A crystal is dead only if, given the counts nearby, it dies again or merely splits a neighbour."""
        sheet, suspects = candidate.sheet, candidate.verdict.unproven & ~self.marks.vouched
        if not suspects.any() or (self.spent and candidate.verdict.doubts):
            return candidate
        other = self.fit(repairs.revived(sheet, suspects, self.survey.image, candidate.fit.density), suspects)
        found = suspects & ~sheet.live & other.sheet.live
        lead = candidate.lead_over(other)
        if (split := found & other.verdict.merged).any() and -_FAR_FETCHED < lead < 0:
            other = replace(other, verdict=doubting_the_living(other.verdict, split))
        found &= ~split
        gain = (other.fit.likelihood - candidate.fit.likelihood) * sheet.lattice.size
        if not found.any() or gain < _SIGN_OF_LIFE or lead > _FAR_FETCHED:
            return _most_probable([candidate, other])
        if (
            other.score > candidate.score
            or not (other.verdict.contradicted & ~candidate.verdict.contradicted).any()
        ):
            return other
        return replace(candidate, verdict=doubting_the_dead(candidate.verdict, found))


def trusted_at_once(survey: Survey) -> bool:
    """Whether the first start, soon and without repairs, gives a fit that raises no doubt of its grid."""
    candidate = _Search(survey, Marks.none(survey.image), _BRIEF).fit(next(survey.starts()), hasty=True)
    return evenly_lit(candidate.sheet) and not (
        candidate.verdict.doubts or has_room_for_a_line(candidate.sheet)
    )


def best_fit(
    survey: Survey, like: Calibration | None, corrections: Corrections, editing: bool = False
) -> Candidate:
    """While `editing`, `like` is a fit of this same flood and a person waits, so less is tried."""
    marks, candidates = Marks.of(corrections, survey.image), []
    search = _Search(survey, marks, _BRIEF if editing else _THOROUGH)

    doubted = like.crystals.doubtful if like else np.zeros(survey.lattice.size, bool)
    excused = np.asarray(doubted[neighbours.window(survey.lattice)].any(axis=1))
    for rivals in guided_starts(survey, like, marks):
        candidates.append(
            _most_probable([search.fit(start, hasty=editing and len(rivals) > 1) for start in rivals])
        )
        if _given_numbering_stands(candidates[-1], excused, marks):
            given = search.with_proven_dead(candidates[-1])
            if corrections.steer_the_fit or not given.verdict.doubts or (like and _a_persons(like)):
                return given
            return _or_the_floods_own(given, _Search(survey, marks, _BRIEF))
        if editing and search.spent:
            return search.with_proven_dead(_most_probable(candidates))

    return _from_the_flood(_Search(survey, marks, _THOROUGH), candidates)


def _a_persons(table: Calibration) -> bool:
    """Whether its numbering is one that a person has made or accepted."""
    return bool(table.imported) or table.corrections.steer_the_fit or table.corrections.accepted


def _or_the_floods_own(given: Candidate, search: _Search) -> Candidate:
    """A numbering in doubt gives way to a more probable one that is trusted, or to a far better one."""
    own = _from_the_flood(search, [])
    return own if own.lead_over(given) > (_FAR_FETCHED if own.verdict.doubts else 0) else given


def _from_the_flood(search: _Search, candidates: list[Candidate]) -> Candidate:
    """The best of `candidates` and of the fits from the flood's own starts."""
    survey, given, roughest = search.survey, len(candidates), np.inf
    fitted: list[Candidate] = []
    proven: list[Candidate] = []
    for start in survey.starts():
        if prior.roughness(survey.lattice, start / survey.image.pitch) > roughest:
            continue
        fitted.append(search.fit(start))
        if not any(map(fitted[-1].repeats, fitted[:-1])):
            candidates.append(search.renumbered(fitted[-1]))
        while (best := _most_probable(candidates)) not in proven:
            proven.append(search.with_proven_dead(best))
            candidates[candidates.index(best)] = proven[-1]
        if _beyond_doubt(best) or _as_good_as_any(best, given + len(fitted)) or search.spent:
            break
        roughest = _HOPELESS * (best.roughness + 1)
    return _most_probable(candidates)


def _most_probable(candidates: list[Candidate]) -> Candidate:
    """The best by likelihood and priors. Being trusted only decides between fits that agree with it."""
    ranked = sorted(candidates, key=lambda each: -each.score) if candidates[1:] else candidates
    return next(
        (each for each in ranked if not each.verdict.doubts and each.agrees_with(ranked[0])), ranked[0]
    )
