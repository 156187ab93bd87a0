"""Whether a fit's numbering can be trusted.

A numbering is right when each peak has one crystal, each crystal one peak, and the sheet through them is
regular. Every way of going wrong breaks one of these, and the crystals where it breaks are the ones in doubt.
"""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from petlut.calibration.model.lattice import Lattice
from petlut.calibration.numbering import neighbours, prior
from petlut.calibration.numbering.marks import Marks
from petlut.calibration.numbering.peaks import CLEAR
from petlut.calibration.numbering.starts import Survey
from petlut.calibration.quality import counts, evidence, shape
from petlut.calibration.quality.sheet import Sheet
from petlut.calibration.quality.slips import find_slips
from petlut.support.arrays import Floats, Mask
from petlut.support.sentences import listed

_OF_A_LINE = 0.4  # a fault of more than this share of a row or column is a fault of the line
_MOST_DEAD = 0.15
_LEAST_CONTRAST = 1.04  # peak to valley, which `_CONTRAST_PERCENTILE` of the crystals may fall short of
_CONTRAST_PERCENTILE = 70
_FEW_MERGED = 0.02  # of the crystals
_LARGE = 100  # crystals; fewer say too little of the usual counts to tell a merged pair from one bright peak
_ONE_CRYSTAL, _TWO_CRYSTALS = 1.4, 1.65  # the counts below which a pair is likely one, and may be
_FAINT = 0.55  # of the neighbours' counts
_TRACE = 0.04  # likewise, enough in a dead crystal's place to look for its peak nearby
_GLIMMER = 0.09  # likewise, more than scatter leaves in the place of a dead crystal


@dataclass(frozen=True, eq=False)
class Verdict:
    doubts: list[str]  # sentences; none if the numbering is trusted
    remarks: list[str]
    doubtful: Mask
    contradicted: Mask  # doubtful because the flood speaks against them, not for want of evidence
    seen: Mask  # has a peak of its own
    merged: Mask
    fused: Mask
    doubled: Mask  # may hold the counts of a crystal that seems dead
    faint: Mask  # dead, or weak and without a peak
    unproven: Mask  # faint where that may only be a bad start: at the edge, or with counts nearby
    strays: Floats  # (peaks, 2) that belong to no crystal, in bins of the image
    slipped: Floats | None  # the centres of a more regular numbering of the same peaks
    flat: bool  # no valleys


class _Doubts:
    def __init__(self, lattice: Lattice) -> None:
        self.lattice = lattice
        self.sentences: list[str] = []
        self.crystals = np.zeros(lattice.size, bool)

    def about_crystals(self, sentence: str, mask: Mask) -> None:
        if (mask & ~self.crystals).any():
            self.sentences.append(sentence.format(listed("crystal", mask & ~self.crystals)))
            self.crystals |= mask

    def about_lines(self, sentence: str, flags: Mask) -> None:
        """`flags` has a value for each of the lattice's lines."""
        groups: dict[tuple[str, int], Mask] = {}
        for line in compress(self.lattice.lines, flags):
            groups.setdefault((line.kind, line.layer), np.zeros(len(flags), bool))[line.number] = True
            self.crystals[line.crystals] = True
        names = [
            listed(kind, numbers) + f" of layer {layer}" * self.lattice.layered
            for (kind, layer), numbers in groups.items()
        ]
        if names:
            self.sentences.append(sentence.format(" and ".join(names)))

    def much_of_lines(self, in_rows: Mask, in_cols: Mask) -> Mask:
        on_line = neighbours.on_line(self.lattice)
        is_row = [line.kind == "row" for line in self.lattice.lines]
        share = np.where(is_row, on_line @ in_rows, on_line @ in_cols) / on_line.sum(axis=1)
        return np.asarray(share > _OF_A_LINE)


def judge(sheet: Sheet, survey: Survey, marks: Marks, converged: bool) -> Verdict:
    lattice, vouched = sheet.lattice, marks.vouched
    near = neighbours.window(lattice, "constant")
    # A peak counts at whichever smoothing shows it; strays are taken from the one that suits the flood best.
    matches = []
    for scale in survey.scales:
        matches.append(evidence.match(sheet, survey.peaks(scale)))
        if (matches[-1].clarity[sheet.live] > CLEAR).all() and not len(matches[-1].strays):
            break
    clarity = np.max([each.clarity for each in matches], axis=0)
    _, strays, beside_strays = max(matches, key=lambda each: (each.clarity > CLEAR).sum())
    seen, dead = clarity > 0, ~sheet.live
    in_rows, in_cols, fused, squeezed = evidence.merging(sheet, survey.detail, seen)
    merged = in_rows | in_cols
    faint = dead | (~seen & (sheet.relative_counts() < _FAINT))
    slips = find_slips(lattice, sheet.places, sheet.grain, dead, marks.pinned | marks.dead)
    doubled = counts.doubled(sheet, dead & ~vouched, slips.within_reach)
    slipped = None if slips.better is None else prior.completed(lattice, slips.better * sheet.pitch)
    unproven = faint & neighbours.flagged(doubled, near[:, neighbours.CROSS], beyond=True).any(axis=1)
    share = sheet.against_usual(sheet.counts) if dead.any() else np.ones(lattice.size)
    unproven |= dead & (share > _TRACE)

    irregular = shape.irregular(sheet, merged & ~marks.pinned)

    doubts = _Doubts(lattice)
    doubts.about_crystals("The lattice is out of shape at the pin of {}.", irregular & marks.pinned)
    merged_lines = doubts.much_of_lines(in_rows & ~vouched, in_cols & ~vouched)
    halved = counts.half_lines(sheet, merged_lines)
    doubts.about_lines("Merged, but with the counts of one line, so one may be dark: {}.", halved)
    split = counts.halves(sheet, fused, _ONE_CRYSTAL) | (halved @ neighbours.on_line(lattice) > 0)
    contradicted = beside_strays | irregular | ((doubled | split) & ~vouched)
    doubts.about_lines("Merged, and told apart only by their counts: {}.", merged_lines & ~halved)
    unseen = ~seen & ~vouched & ~doubts.crystals
    doubts.about_lines("Few peaks or none show in {}.", doubts.much_of_lines(unseen, unseen))
    doubts.about_lines(
        "Twice the usual counts, as of two lines in one, lie in {}.", counts.heavy_lines(sheet)
    )
    doubts.about_crystals("A peak that belongs to no crystal lies beside {}.", beside_strays)
    doubts.about_crystals("The lattice is out of shape at {}.", irregular)
    doubts.about_crystals("A crystal that seems dead may be hidden in {}.", doubled & ~vouched)
    doubts.about_crystals("Too close to be told apart: {}.", (fused | squeezed) & ~vouched)
    doubts.about_crystals("Faint, and without a peak: {}.", faint & sheet.live & ~vouched)
    doubts.about_crystals("Very faint, but perhaps not dead: {}.", dead & ~vouched & (share > _GLIMMER))
    beyond = evidence.out_of_range(sheet, survey.image) & dead & ~vouched
    doubts.about_crystals("Dead, or beyond the flood's border: {}.", beyond)
    doubts.about_crystals("The gap of a dead crystal could as well lie at {}.", slips.unsure)
    doubts.about_crystals(
        "Marked dead, but with a clear peak: {}.", evidence.lit(sheet, marks.dead, survey.peaks())
    )
    adrift = evidence.adrift(sheet, marks, seen, survey.detail)
    doubts.about_crystals("No peak lies at the pin of {}.", adrift & marks.pinned)
    # With only dead neighbours, a crystal has none to be faint beside, so it needs a peak of its own.
    alone = unseen & sheet.live & (neighbours.flagged(sheet.live, near).sum(axis=1) == 1)
    patch = alone | (neighbours.flagged(unseen, near).mean(axis=1) > 0.5)
    doubts.about_crystals("No peaks can be told apart around {}.", patch)
    doubts.about_crystals("No peak lies at the centre of {}.", adrift)
    halves = counts.halves(sheet, merged, _TWO_CRYSTALS if lattice.size >= _LARGE else np.inf)
    doubts.about_crystals("Merged, and perhaps with only a neighbour's counts: {}.", halves & ~vouched)
    if merged.sum() > _FEW_MERGED * lattice.size:
        doubts.about_crystals("Merged, and without a peak of their own: {}.", merged & unseen)
    # Where a line's peaks cannot be counted, the crystal that seems to be missing may be among them.
    uncounted = slips.within_reach & sheet.live & (merged | ~seen)
    doubts.about_crystals("A crystal that seems dead may lie among {}.", uncounted & ~vouched)
    if (dead & ~vouched).sum() > max(1, _MOST_DEAD * dead.size):
        doubts.about_crystals("Too many seem dead: {}.", dead & ~vouched)
    flat = bool(
        np.percentile(evidence.peak_to_valley(sheet, survey.peaks().smooth), _CONTRAST_PERCENTILE)
        < _LEAST_CONTRAST
    )
    if flat:
        doubts.sentences.append("The flood shows no valleys between most of these crystals.")
    if not converged:
        doubts.sentences.append("The fit did not settle.")

    noted = (("Dead", dead), ("Merged", merged & ~doubts.crystals))
    remarks = [f"{name}: {listed('crystal', mask)}." for name, mask in noted if mask.any()]
    return Verdict(
        doubts.sentences,
        remarks,
        doubts.crystals,
        contradicted,
        seen,
        merged,
        fused,
        doubled,
        faint,
        unproven,
        strays,
        slipped,
        flat,
    )


def _doubting(verdict: Verdict, sentence: str, crystals: Mask) -> Verdict:
    doubts = [*verdict.doubts, sentence.format(listed("crystal", crystals))]
    return replace(verdict, doubts=doubts, doubtful=verdict.doubtful | crystals)


def doubting_the_dead(verdict: Verdict, crystals: Mask) -> Verdict:
    """`verdict`, with a doubt of dead `crystals` that another fit has found counts for."""
    return _doubting(verdict, "The flood fits as well without {} being dead.", crystals)


def doubting_the_living(verdict: Verdict, crystals: Mask) -> Verdict:
    """`verdict`, with a doubt of merged `crystals` that another fit has done without."""
    return _doubting(verdict, "The flood fits about as well with {} dead.", crystals)
