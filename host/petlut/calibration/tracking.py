"""Drift across a scanner and over time: new floods, date by date, against the tables in use."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from petlut.calibration.drift import Drift, Limits, measure_drift
from petlut.calibration.model.table_file import load_table
from petlut.calibration.scanner.folder import SUFFIX, TableFolder, table_names
from petlut.calibration.scanner.names import folded, possible_names
from petlut.calibration.scanner.precedents import Precedents, block_of, by_block
from petlut.calibration.scanner.sources import Inputs, Source, as_paths, explain, find_sources, printable
from petlut.calibration.scanner.workers import check_cores, run_all
from petlut.formats.listing import natural
from petlut.formats.options import DEFAULTS, InputOptions
from petlut.support.errors import InputError
from petlut.support.files import PathLike

_LEAST_WAY = 0.25  # of the limit: a trend that has covered less may be noise

Advice = Literal["keep", "recalibrate", "failed"]
_URGENCY: tuple[Advice, ...] = ("failed", "recalibrate", "keep")


class Check(NamedTuple):
    """One block on one date. A date is the name of the folder, stack or file that the flood came in."""

    date: str
    step: int  # the date's place among all the dates
    drift: Drift | None
    failure: str = ""

    @property
    def verdict(self) -> Advice:
        if self.drift and self.drift.findings:
            return "recalibrate"
        return "failed" if self.drift is None or self.drift.unchecked else "keep"

    @property
    def reason(self) -> str:
        drift = self.drift
        return (
            " ".join(filter(None, [*drift.findings, drift.unchecked, drift.remark]))
            if drift
            else self.failure
        )


@dataclass(frozen=True)
class History:
    """One block's checks, oldest first."""

    block: str
    checks: Sequence[Check]

    @property
    def latest(self) -> Check:
        return self.checks[-1]

    @property
    def standing(self) -> Check:
        """The check that holds now. A date that failed does not undo an earlier call for a new table."""
        made = [check for check in self.checks if check.verdict != "failed"]
        return made[-1] if made and made[-1].verdict == "recalibrate" else self.latest

    @property
    def verdict(self) -> Advice:
        return self.standing.verdict

    @property
    def reason(self) -> str:
        standing, latest = self.standing, self.latest
        if standing is latest:
            return latest.reason
        return f"As of {standing.date}: {standing.reason} The check of {latest.date} failed. {latest.reason}"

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
        if (
            drift is None
            or drift.recalibrate
            or not trend
            or trend < 0
            or drift.shift < _LEAST_WAY * drift.shift_limit
        ):
            return None
        return max(drift.shift_limit - drift.shift, 0) / trend

    @property
    def outlook(self) -> str:
        left = self.dates_left
        return "" if left is None else f"At this rate the shift passes its limit in {left:.1f} more dates."


class _Job(NamedTuple):
    block: str
    source: Source | None  # None where the date has nothing for this block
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


def _without_other_blocks(sources: Sequence[Source], table: Path, block: str | None) -> list[Source]:
    """A recording of many blocks is one date, and only the table's own block of it counts."""
    kept = []
    for path, group in groupby(sources, lambda source: source.path):
        inside = list(group)
        if len(inside) == 1 or inside[0].block is None:
            kept += inside
            continue
        own = [source for source in inside if source.block == block]
        if block is None:
            own = list(compress(inside, by_block(inside, [table.stem])))
        lack = InputError(f"Not checked: {path} has no block that is {table.stem}'s. Give --only-block.")
        kept += own or [Source(path, printable(path.stem), lack)]
    return kept


def _for_one_table(table: Path, sources: Sequence[Source], given: Sequence[Path]) -> list[_Job]:
    """Each flood is a date; but of a folder or stack that holds the table's own block, only that is."""
    loaded = load_table(table)
    position, sources = loaded.provenance.position, _without_other_blocks(sources, table, block_of(loaded))
    own = [
        source.stem == table.stem or (position is not None and source.position == position)
        for source in sources
    ]
    whole_sets = {_set_of(source) for source in compress(sources, own)}
    sisters = {source.stem for source in sources if _set_of(source) in whole_sets}
    lacking = {_set_of(source) for source in sources if source.stem in sisters} - whole_sets
    block, jobs = printable(table.stem), []
    for source, is_own in zip(sources, own, strict=True):
        path, stacked, its_set = source.path.absolute(), source.position is not None, _set_of(source)
        if is_own or its_set not in whole_sets | lacking or (source.path in given and not stacked):
            jobs.append(_Job(block, source, path.with_name(source.stem) if stacked else path, table))
        elif its_set in lacking and (gap := _Job(block, None, its_set, table)) not in jobs:
            jobs.append(gap)
    return jobs


def _left_out(blocks: Sequence[str], jobs: Sequence[_Job]) -> list[_Job]:
    """A job without data for each block that no date holds, or that a later date of its sisters lacks."""
    sets: dict[Path, set[str]] = defaultdict(set)
    for job in jobs:
        sets[job.occasion].add(job.block)
    dates, seen = list(sets), {job.block: job.occasion for job in jobs}
    # Folders of different blocks are parts of one scanner, and not later dates of one another.
    last = {date: next(later for later in reversed(dates) if sets[later] & sets[date]) for date in dates}
    due = {block: last[seen[block]] if block in seen else dates[-1] for block in blocks}
    return [_Job(block, None, date, None) for block, date in due.items() if block not in sets[date]]


def _for_folder(folder: TableFolder, sources: Sequence[Source]) -> list[_Job]:
    """Each folder or stack is a date. A flood finds its table by name, or by its place in the stack.

    So is each recording of many blocks, whose tables are found by the values of its block column.
    """
    blocks = table_names(folder.path)
    if not blocks:
        raise InputError(f"{folder.path} holds no {SUFFIX} tables. Give the folder that calibrate wrote.")
    by_name = {folded(block): block for block in blocks}
    by_ending = defaultdict(list)
    for block in blocks:
        by_ending[block.rpartition("_")[2]].append(block)
    names = [
        [by_name[name] for name in map(folded, possible_names(source)) if name in by_name]
        for source in sources
    ]
    any_named = Counter(s.path for s, named in zip(sources, names, strict=True) if named)
    by_value = iter(by_block([s for s, named in zip(sources, names, strict=True) if not named], blocks))
    jobs, sizes = [], Counter(source.path for source in sources)
    for source, named in zip(sources, names, strict=True):
        valued = None if named else next(by_value)
        date = source.path.absolute() if sizes[source.path] > 1 and not any_named[source.path] else None
        placed = by_ending[source.stem.rpartition("_")[2]] if source.position is not None else []
        found = named[-1] if named else placed[0] if len(placed) == 1 else valued
        table = folder.table(found) if found else None
        jobs.append(_Job(found or source.stem, source, date or _set_of(source), table, not (named or valued)))
    if not any(job.table for job in jobs):
        raise InputError(
            f"No input is named as a table in {folder.path}: the tables are named like {blocks[0]!r}, "
            f"and the inputs like {sources[0].stem!r}."
        )
    return jobs + _left_out(sorted(blocks, key=natural), jobs)


def _measure(limits: Limits | None, readout_changes: Mapping[str, Any], job: _Job) -> Drift:
    if job.source is None:
        raise InputError("Not checked: there is no new flood or recording of this block.")
    data = job.source.load()
    table = load_table(job.table) if job.table else None
    if table is None or (job.by_position and table.provenance.position != job.source.position):
        raise InputError(f"There is no table for {job.source.stem}. Calibrate it first.")
    readout = job.source.readout(table.readout.changed(**readout_changes))
    return measure_drift(replace(table, readout=readout), data, limits)


def _attempt(measure: Callable[[_Job], Drift], job: _Job) -> tuple[Drift | None, str]:
    try:
        return measure(job), ""
    except Exception as error:  # one block fails alone, whatever the cause
        return None, explain(error)


def _urgency(history: History) -> tuple[int, float]:
    drift = history.standing.drift
    return _URGENCY.index(history.verdict), -drift.shift / drift.shift_limit if drift else 0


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
    except that one given alone raises its error. A table for which there is no input is `failed` too.
    """
    check_cores(jobs)
    paths, where = as_paths(inputs), Path(tables)
    skip = [TableFolder(path).summary for path in paths]
    sources = find_sources(paths, options, skip, precedents=Precedents(where, readout_changes or {}))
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
