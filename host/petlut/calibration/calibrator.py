"""From a flood to a calibration."""

import hashlib
from dataclasses import replace
from functools import cache
from importlib import metadata

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.calibration.methods import DEFAULT_METHOD, METHODS
from petlut.calibration.model.lattice import Grid, Lattice
from petlut.calibration.model.provenance import Provenance
from petlut.calibration.model.rules import draw_table
from petlut.calibration.numbering import search
from petlut.calibration.numbering.cleaning import checked_flood, prepare
from petlut.calibration.numbering.grids import UnclearGridError, read_grid
from petlut.calibration.numbering.guidance import carried_over
from petlut.calibration.numbering.marks import Marks
from petlut.calibration.numbering.starts import Survey
from petlut.calibration.quality.gaps import skipped_lines
from petlut.calibration.quality.merit import measure
from petlut.calibration.result import Calibration, Corrections, Status
from petlut.calibration.spectra.extent import narrow_flood_advice
from petlut.contract.readout import Readout
from petlut.support.errors import CalibrationError, InputError

_MAY_BE_DARK = 2  # lines
_LEAST_SEEN = 1 / 8  # of the crystals, as clear peaks
_LEAST_PATTERN = 16  # peaks; noise makes smaller ones by chance
_CHANCE_PEAKS = 1.08  # clear peaks for each crystal; with more, the grid that seems to fit has merged lines
_FEW_LINES = 4
_FINE_GRID = (16, 16)


@cache
def _software() -> str:
    return f"petlut {metadata.version('petlut')}"


def _by_the_paper(
    flood: NDArray[np.float32], survey: Survey, like: Calibration | None, corrections: Corrections
) -> search.Candidate:
    from petlut.calibration.numbering import stonger_johnson

    if corrections.steer_the_fit:
        raise InputError(
            "Only the default method takes pinned centres and dead crystals. Leave out --method."
        )
    if survey.lattice.layered:
        raise InputError("Only the default method numbers two layers. Leave out --method.")
    if like:
        start = survey.image.to_flood(next(carried_over(like, survey.image)))
        start = survey.lattice.split(start)[0]
    else:
        start = stonger_johnson.select_peaks(flood, survey.lattice.span)
    return search.Candidate.of(stonger_johnson.fit(flood, start), survey, Marks.none(survey.image))


def _doubts(flood: NDArray[np.float32], survey: Survey, best: search.Candidate, settled: bool) -> list[str]:
    """The verdict's doubts, led by the grid that would fit unless that is `settled`.

    A flood that shows no crystals is refused.
    """
    doubts, lattice = best.verdict.doubts, survey.lattice
    if min(lattice.span) <= _FEW_LINES:
        # The smoothing that suits so coarse a grid would hide a finer lattice.
        finer = Survey(prepare(flood, _FINE_GRID)).clear_peaks()
        if finer > 2 * lattice.size + 8:
            doubts = [f"The flood shows about {finer} peaks, not {lattice.size}.", *doubts]
    if not (doubts or settled) and (places := skipped_lines(best.sheet)):
        return [f"A dark line would fit between {', and between '.join(places)}: check --grid."]
    if not doubts or settled or (doubts == best.verdict.doubts and best.fills_its_grid):
        return doubts
    if len(set(lattice.layers)) < len(lattice.layers) and search.trusted_at_once(
        Survey(prepare(flood[::-1], lattice))
    ):
        return ["The layers are offset along the other diagonal: mirror the flood.", *doubts]
    shown, peaks = read_grid(flood, survey)
    if shown and survey.clear_peaks() <= _CHANCE_PEAKS * shown.size:
        dark = (
            ", unless a whole line is dark" if 0 < sum(lattice.span) - sum(shown.span) <= _MAY_BE_DARK else ""
        )
        return [f"The flood shows {shown} crystals: try --grid {shown}{dark}.", *doubts]
    if best.verdict.flat or survey.clear_peaks() < max(2, lattice.size * _LEAST_SEEN):
        if peaks >= _LEAST_PATTERN:
            advice = f"The flood shows a pattern of {peaks} peaks or more: check --grid."
            return [advice, *doubts] if peaks > lattice.size else doubts
        raise CalibrationError(
            f"The flood shows no {lattice} lattice of crystals, nor any other. "
            + (
                narrow_flood_advice(flood)
                or "Check the source and the file's layout, or collect more counts."
            )
        )
    return doubts


def _lattice_of(flood: NDArray[np.float32], grid: Grid | None, like: Calibration | None) -> Lattice:
    if grid is not None:
        return Lattice.of(grid)
    if like:
        return like.lattice
    if not (found := read_grid(flood).lattice):
        raise UnclearGridError("The flood does not clearly show its rows and columns. Give them with --grid.")
    if any(abs(rows - cols) == 1 for rows, cols in found.layers):
        raise UnclearGridError(
            f"The flood shows {found} crystals, and so would a square block with a dark edge line. "
            "Give the rows and columns with --grid."
        )
    return found


def calibrate(
    flood: ArrayLike,
    grid: Grid | None = None,
    *,
    method: str = DEFAULT_METHOD,
    bits: int | None = None,
    like: Calibration | None = None,
    corrections: Corrections | None = None,
    readout: Readout | None = None,
    downsample: int = 1,
    noise_floor: float = 0,
) -> Calibration:
    """Make the crystal table of a block from its flood histogram.

    Args:
        flood: counts, indexed [y, x].
        grid: rows (along y) and columns of crystals, as `(8, 8)` or `"8x8"`; two layers are `"8x8+7x7"`.
            By default it is that of `like`, or else the one that the flood clearly shows.
        method: one of `petlut.calibration.methods.METHODS`.
        bits: make the table 2^bits bins a side; by default it has the flood's shape.
        like: an earlier calibration or a sister block's, to start from.
        corrections: centres to hold fixed, and crystals known to be dead or alive. An acceptance lapses.
        readout: how the flood's events were digitised; recorded, so that a board can do the same.
            By default it is that of `like`.
        downsample: keep one count in this many.
        noise_floor: ignore bins with fewer counts than this.

    Raises:
        CalibrationError: the flood is unusable or shows no crystals. A table that may be numbered wrongly
            is returned with the status "review".
        UnclearGridError: no grid was given, and the flood does not clearly show one.
    """
    # An acceptance belongs to the one fit that a person saw, and this is another.
    corrections = replace(corrections or Corrections(), accepted=False)
    counts = checked_flood(flood)
    lattice = _lattice_of(counts, grid, like)
    if method not in METHODS:
        raise InputError(f"No method is called {method!r}. Choose from {', '.join(METHODS)}.")
    if like and like.lattice != lattice:
        raise InputError(f"The table to start from is {like.lattice}, not {lattice}.")
    if downsample < 1:
        raise InputError(f"The down-sampling factor must be 1 or more, not {downsample}.")
    if downsample > 1 or noise_floor > 0:
        from petlut.calibration.numbering.stonger_johnson import downsampled

        counts = checked_flood(downsampled(counts, downsample, noise_floor))

    survey = Survey(prepare(counts, lattice))
    if method == DEFAULT_METHOD:
        editing = like is not None and corrections.steer_the_fit and np.array_equal(like.flood, counts)
        best = search.best_fit(survey, like, corrections, editing)
    else:
        best = _by_the_paper(counts, survey, like, corrections)
    known_grid = like is not None and not best.verdict.strays.size
    doubts = _doubts(counts, survey, best, settled=corrections.steer_the_fit or known_grid)

    mixture = best.fit.mixture
    table = draw_table(method, mixture, lattice, counts, mixture.shape)
    crystals = measure(counts, table, survey, best)
    calibration = Calibration(
        lattice,
        table,
        counts,
        mixture,
        method,
        status=Status.REVIEW if doubts else Status.OK,
        reason=" ".join([narrow_flood_advice(counts), *doubts, *best.verdict.remarks]).lstrip(),
        estimated_error=mixture.error(crystals.error),
        crystals=crystals,
        readout=readout or (like.readout if like else Readout()),
        corrections=corrections,
        provenance=Provenance(
            software=_software(),
            flood_sha256=hashlib.sha256(counts.astype("<f4").data).hexdigest(),
            iterations=best.fit.iterations,
            converged=best.fit.converged,
        ),
        strays=survey.image.to_flood(best.verdict.strays),
    )
    if bits is None:
        return calibration
    table = calibration.table_at(bits)
    errors = mixture.errors(table)
    return replace(
        calibration,
        table=table,
        estimated_error=mixture.error(errors),
        crystals=replace(crystals, error=errors),
    )
