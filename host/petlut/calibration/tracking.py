"""Drift across a scanner and over time: new floods, date by date, against the tables in use."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from petlut.calibration.drift import Drift, Limits, measure_drift
from petlut.calibration.model.table_file import load_table
from petlut.calibration.scanner.folder import SUFFIX, TableFolder, table_names
from petlut.calibration.scanner.names import folded, possible_names
from petlut.calibration.scanner.sources import Inputs, Source, as_paths, explain, find_sources, printable
from petlut.calibration.scanner.workers import check_cores, run_all
from petlut.formats.listing import natural
from petlut.formats.options import DEFAULTS, InputOptions
from petlut.support.errors import InputError
from petlut.support.files import PathLike

_log = logging.getLogger(__name__)

Advice = Literal["keep", "recalibrate", "failed"]


class Check(NamedTuple):
    """One block on one date. A date is the name of the folder, stack or file that the flood came in."""

    date: str
    step: int  # the date's place among all the dates
    drift: Drift | None
    failure: str = ""

    @property
    def verdict(self) -> Advice:
        return "failed" if self.drift is None else "recalibrate" if self.drift.recalibrate else "keep"

    @property
    def reason(self) -> str:
        return " ".join([*self.drift.findings, self.drift.remark]).strip() if self.drift else self.failure


@dataclass(frozen=True)
class History:
    """One block's checks, oldest first."""

    block: str
    checks: Sequence[Check]

    @property
    def latest(self) -> Check:
        return self.checks[-1]

    @property
    def shifts(self) -> list[tuple[int, float]]:
        return [(check.step, check.drift.shift) for check in self.checks if check.drift]

    @property
    def trend(self) -> float | None:
        """How many bins the shift grows from one date to the next; None with fewer than two."""
        if len(dict(self.shifts)) < 2:
            return None
        steps, shifts = np.transpose(self.shifts)
        return float(np.polyfit(steps, shifts, 1)[0])

    @property
    def dates_left(self) -> float | None:
        """In how many more dates, at that rate, the shift of a table that is still good passes its limit."""
        drift, trend = self.latest.drift, self.trend
        # A trend that has covered less than a quarter of the way may be noise.
        if (
            drift is None
            or drift.recalibrate
            or not trend
            or trend < 0
            or drift.shift < drift.shift_limit / 4
        ):
            return None
        return max(drift.shift_limit - drift.shift, 0) / trend

    @property
    def outlook(self) -> str:
        left = self.dates_left
        return "" if left is None else f"At this rate the shift passes its limit in {left:.1f} more dates."


class _Job(NamedTuple):
    block: str
    source: Source
    occasion: Path  # what stands for the date
    table: Path | None
    by_position: bool = False


def _set_of(source: Source) -> Path:
    """The stack or the folder in which one date's blocks come."""
    return source.path.absolute() if source.position is not None else source.path.absolute().parent


def _dates(occasions: Sequence[Path]) -> dict[Path, str]:
    """The shortest ends of the paths that tell them apart."""
    unique, depth = dict.fromkeys(occasions), 1
    while len({path.parts[-depth:] for path in unique}) < len(unique):
        depth += 1
    return {path: printable("/".join(path.parts[-depth:])) for path in unique}


def _for_one_table(table: Path, sources: Sequence[Source], given: Sequence[Path]) -> list[_Job]:
    """Each flood is a date; but of a folder or stack that holds the table's own block, only that is."""
    position = load_table(table).provenance.position
    own = [
        source.stem == table.stem or (position is not None and source.position == position)
        for source in sources
    ]
    whole_sets = {_set_of(source) for source in compress(sources, own)}
    jobs = []
    for source, is_own in zip(sources, own, strict=True):
        path, stacked = source.path.absolute(), source.position is not None
        if is_own or _set_of(source) not in whole_sets or (source.path in given and not stacked):
            jobs.append(
                _Job(printable(table.stem), source, path.with_name(source.stem) if stacked else path, table)
            )
    return jobs


def _for_folder(folder: TableFolder, sources: Sequence[Source]) -> list[_Job]:
    """Each folder or stack is a date. A flood finds its table by name, or by its place in the stack."""
    blocks = table_names(folder.path)
    if not blocks:
        raise InputError(f"{folder.path} holds no {SUFFIX} tables. Give the folder that calibrate wrote.")
    by_name = {folded(block): block for block in blocks}
    by_ending = defaultdict(list)
    for block in blocks:
        by_ending[block.rpartition("_")[2]].append(block)
    jobs = []
    for source in sources:
        named = [by_name[name] for name in map(folded, possible_names(source)) if name in by_name]
        placed = by_ending[source.stem.rpartition("_")[2]] if source.position is not None else []
        found = named[-1] if named else placed[0] if len(placed) == 1 else None
        table = folder.table(found) if found else None
        jobs.append(_Job(found or source.stem, source, _set_of(source), table, by_position=not named))
    if not any(job.table for job in jobs):
        raise InputError(
            f"No input is named as a table in {folder.path}: the tables are named like {blocks[0]!r}, "
            f"and the inputs like {sources[0].stem!r}."
        )
    if missing := sorted(set(blocks) - {job.block for job in jobs}, key=natural):
        _log.warning("Not checked, for want of a new flood: %d tables, such as %s.", len(missing), missing[0])
    return jobs


def _measure(limits: Limits | None, readout_changes: Mapping[str, Any], job: _Job) -> Drift:
    data = job.source.load()
    table = load_table(job.table) if job.table else None
    if table is None or (job.by_position and table.provenance.position != job.source.position):
        raise InputError(f"There is no table for {job.source.stem}. Calibrate it first.")
    readout = job.source.readout(replace(table.readout, **readout_changes))
    return measure_drift(replace(table, readout=readout), data, limits)


def _attempt(measure: Callable[[_Job], Drift], job: _Job) -> tuple[Drift | None, str]:
    try:
        return measure(job), ""
    except Exception as error:  # one block fails alone, whatever the cause
        return None, explain(error)


def _urgency(history: History) -> tuple[int, float]:
    drift = history.latest.drift
    return (0, 0) if drift is None else (1 if drift.recalibrate else 2, -drift.shift / drift.shift_limit)


def track_drift(
    tables: PathLike,
    inputs: Inputs,
    *,
    limits: Limits | None = None,
    readout_changes: Mapping[str, Any] | None = None,
    options: InputOptions = DEFAULTS,
    jobs: int | None = None,
) -> list[History]:
    """Do what `petlut drift` does: check a table, or a folder of them, against `inputs`, oldest first.

    Events are read with each table's own readout, but for the fields of it in `readout_changes`.
    Returns a history for each block, the most urgent first. An unusable input is a `failed` check,
    except that one given alone raises its error.
    """
    check_cores(jobs)
    paths, where = as_paths(inputs), Path(tables)
    sources = find_sources(paths, options, skip=[TableFolder(path).summary for path in paths])
    work = (
        _for_folder(TableFolder(where), sources) if where.is_dir() else _for_one_table(where, sources, paths)
    )
    measure = partial(_measure, limits, readout_changes or {})
    outcomes: list[tuple[Drift | None, str]]
    if len(work) == 1:
        outcomes = [(measure(work[0]), "")]
    else:
        outcomes = run_all("Comparing", partial(_attempt, measure), work, jobs)
    dates = _dates([job.occasion for job in work])
    steps = {occasion: step for step, occasion in enumerate(dates)}
    checks = defaultdict(list)
    for job, outcome in zip(work, outcomes, strict=True):
        checks[job.block].append(Check(dates[job.occasion], steps[job.occasion], *outcome))
    histories = [History(block, sorted(own, key=lambda check: check.step)) for block, own in checks.items()]
    return sorted(histories, key=_urgency)
