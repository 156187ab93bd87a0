"""Drift as a spreadsheet and as a page."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from petlut.calibration.drift import Drift
from petlut.calibration.model.lattice import Lattice
from petlut.calibration.tracking import Check, History
from petlut.formats.text.delimited import write_table
from petlut.report.maps import CrystalMap, crystal_map
from petlut.report.page import write_page
from petlut.support.errors import InputError
from petlut.support.files import PathLike

_FIGURES = (
    "shift",
    "largest_shift",
    "photopeak_change",
    "largest_photopeak_change",
    "error_if_kept",
    "error_rise",
)
_BLOCKS_DRAWN = 12


class _Field(NamedTuple):
    """One block's moves, drawn."""

    arrows: list[list[float]]  # x, y, and the magnified move
    magnification: int
    maps: list[CrystalMap]
    lattice: Lattice


def _field(drift: Drift) -> _Field:
    # The longest move spans most of a pitch, but noise is never blown up to look like drift.
    reach = 0.6 * min(drift.shape) / max(drift.lattice.span)
    magnification = max(int(reach / max(drift.largest_shift, 2 * drift.shift_limit)), 1)
    arrows = np.column_stack([drift.centres, np.nan_to_num(drift.moves) * magnification]).round(2).tolist()
    maps = [crystal_map("Move, bins", np.hypot(*drift.moves.T), ".1f")]
    if drift.photopeak_change is not None:
        maps.append(crystal_map("Photopeak change, %", 100 * drift.photopeak_changes, "+z.1f"))
    return _Field(arrows, magnification, maps, drift.lattice)


def _cells(history: History, check: Check) -> list[object]:
    figures = [getattr(check.drift, name, None) for name in _FIGURES]
    figures += [history.trend, history.dates_left] if check is history.latest else [None, None]
    reason = history.reason if check is history.latest else check.reason
    rounded = [None if figure is None else float(f"{figure:.4g}") for figure in figures]
    return [history.block, check.date, check.verdict, *rounded, reason]


def check_drift_path(path: PathLike, inputs: Sequence[Path] = ()) -> None:
    """A sheet among the `inputs` would replace a flood now, or be taken for one next time."""
    if Path(path).suffix.lower() not in (".csv", ".tsv", ".html"):
        raise InputError(f"Drift is written as .csv, .tsv or .html, and {path} is none of them.")
    target = Path(path).resolve()
    if target.suffix.lower() != ".html" and {target, target.parent} & {given.resolve() for given in inputs}:
        raise InputError(f"{path} is an input, or in a folder of inputs. Write it somewhere else.")


def save_drift(histories: Sequence[History], path: PathLike) -> None:
    """Write a row for each block and date to a .csv or .tsv, or a page that stands alone to an .html."""
    check_drift_path(path)
    if Path(path).suffix.lower() != ".html":
        names = ["block", "date", "verdict", *_FIGURES, "trend", "dates_left", "reason"]
        write_table(
            path, names, (_cells(history, check) for history in histories for check in history.checks)
        )
        return
    drawn = [(history, history.standing.drift) for history in histories if history.standing.drift]
    write_page(
        path,
        "drift.html",
        histories=histories,
        dates=sorted({(check.step, check.date) for history in histories for check in history.checks}),
        tally=Counter(history.verdict for history in histories),
        cards=[(history, drift, _field(drift)) for history, drift in drawn[:_BLOCKS_DRAWN]],
        undrawn=len(drawn[_BLOCKS_DRAWN:]),
    )
