"""Calibrate many blocks into one folder: resumably, and without losing a good table or a correction."""

import logging
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from petlut.calibration.model.lattice import Lattice
from petlut.calibration.model.table_file import load_table
from petlut.calibration.numbering.grids import UnclearGridError
from petlut.calibration.result import Calibration, Status
from petlut.calibration.scanner.block import Job, brought_up_to_date
from petlut.calibration.scanner.corrections import (
    Pins,
    is_corrected,
)
from petlut.calibration.scanner.folder import SUFFIX, TableFolder, stamp
from petlut.calibration.scanner.pins_file import read_pins
from petlut.calibration.scanner.precedents import completed_by_block
from petlut.calibration.scanner.settings import Settings
from petlut.calibration.scanner.sisters import agreed_start, lacks_an_edge, usual_grid, witnesses
from petlut.calibration.scanner.sources import Source, explain, printable
from petlut.calibration.scanner.summary import BlockRow
from petlut.calibration.scanner.workers import check_cores, run_all
from petlut.support.errors import CalibrationError, InputError, PetlutError

_log = logging.getLogger(__name__)


class _Outcome(NamedTuple):
    row: BlockRow
    reused: bool = False
    set_aside: str | None = None
    grid_open: bool = False  # nobody has stated it, so sister blocks may know better
    lost: str = ""  # what the replaced table had, and the new one has not


def _lost(old: Calibration | None, new: Calibration) -> str:
    if old and old.imported and not new.imported:
        return "the cells that were imported"
    return "its gains" if old and old.energy and not new.energy else ""


def _superseded(outcomes: list[_Outcome], later: Sequence[_Outcome | None], how: str) -> list[_Outcome]:
    """`outcomes` with the `later` ones in their place, which still tell what the first try replaced."""
    by_block = {each.row.block: each for each in outcomes}
    for each in filter(None, later):
        first = by_block[each.row.block]
        by_block[each.row.block] = each._replace(
            set_aside=first.set_aside or each.set_aside, lost=first.lost or each.lost
        )
        _log.info("%s: %s.", each.row.block, how)
    return list(by_block.values())


def _more(items: Sized, how: str) -> str:
    return f", and {len(items) - 1} more {how}" if len(items) > 1 else ""


@dataclass(frozen=True)
class Batch:
    """Brings blocks up to date in `folder`. `finish` is called with each block's table, in its worker."""

    folder: TableFolder
    settings: Settings
    finish: Callable[[TableFolder, str, Calibration], None]
    fresh: bool = False
    grid_voted: bool = False

    def _earlier(self, block: str) -> Calibration | None:
        try:
            return load_table(self.folder.table(block))
        except (PetlutError, OSError):
            return None

    def _refuse_misfit(self, old: Calibration | None, new: Calibration) -> None:
        """A mistyped grid must not cost a good table."""
        misfit = old and old.lattice != new.lattice and new.status != Status.OK and not self.fresh
        if misfit and old and (old.status == Status.OK or is_corrected(old)):
            raise CalibrationError(f"{new.reason} If the grid has really changed, add --fresh.")

    def update(self, job: Job, *, claim: bool = False) -> _Outcome:
        """With `claim`, the job's name is a guess, and nothing is written before the fit has succeeded."""
        before = stamp(self.folder.table(job.block))
        old = self._earlier(job.block)
        new = brought_up_to_date(job, None if self.fresh else old, self.settings)
        if not self.grid_voted:
            self._refuse_misfit(old, new)
        if claim and (name := self.folder.claim([job.source])[0]) != job.block:  # another run was quicker
            return self.update(replace(job, block=name))
        with self.folder.locked():
            undisturbed = stamp(self.folder.table(job.block)) == before
            set_aside = (
                self.folder.store(job.block, new, keep=not job.provisional)
                if undisturbed and new is not old
                else None
            )
        if not undisturbed:  # a review or another run has saved this block in the meantime
            return self.update(replace(job, provisional=False))
        self.finish(self.folder, job.block, new)
        return _Outcome(
            BlockRow.of(job.block, new),
            new is old,
            set_aside,
            new.provenance.grid_found and not is_corrected(new),
            _lost(old, new),
        )

    def attempt(self, job: Job) -> _Outcome:
        try:
            return self.update(job)
        except Exception as error:  # one block fails alone, whatever the cause
            kept = " The table of an earlier run is kept." if stamp(self.folder.table(job.block)) else ""
            source = printable(job.source.path.name)
            row = BlockRow(job.block, Status.FAILED, explain(error) + kept, source=source)
            return _Outcome(row, grid_open=isinstance(error, UnclearGridError))

    def _voted(self, grid: Lattice) -> Self:
        settings = replace(self.settings, recipe=replace(self.settings.recipe, grid=grid))
        return replace(self, settings=settings, grid_voted=True)

    def _alone(self, job: Job) -> _Outcome:
        try:
            return self.update(job, claim=True)
        except UnclearGridError:
            if not (usual := usual_grid(self.folder.rows_but({job.block}))):
                raise
        _log.info("%s: taken to be %s, as most blocks are.", job.block, usual)
        return self._voted(usual).update(job, claim=True)

    def _with_sisters(self, work: tuple[Job, list[str]]) -> _Outcome | None:
        job, sisters = work
        with suppress(PetlutError, OSError):  # the block then stays in doubt
            tables = [load_table(self.folder.table(block)) for block in (job.block, *sisters)]
            if start := agreed_start(tables[0], tables[1:]):
                return self.update(replace(job, start=start))
        return None

    def _regridded(self, jobs: Sequence[Job], outcomes: list[_Outcome], cores: int | None) -> list[_Outcome]:
        """The outcomes once the blocks have voted on the grid."""
        if not any(each.grid_open for each in outcomes):
            return outcomes
        others = self.folder.rows_but({job.block for job in jobs})
        if not (usual := usual_grid([each.row for each in outcomes] + others)):
            return outcomes
        outvoted = [
            job
            for job, each in zip(jobs, outcomes, strict=True)
            if each.grid_open and (not each.row.grid or lacks_an_edge(Lattice.of(each.row.grid), usual))
        ]
        later = run_all("Regridding", self._voted(usual).attempt, outvoted, cores)
        return _superseded(outcomes, later, f"taken to be {usual}, as most blocks are")

    def _restarted(self, jobs: Sequence[Job], outcomes: list[_Outcome], cores: int | None) -> list[_Outcome]:
        """The outcomes once the blocks in doubt have been started from their sisters."""
        rows = [each.row for each in outcomes]
        sisters = {grid: witnesses(rows, grid) for grid in {row.grid for row in rows}}
        doubted = [
            (job, sisters[row.grid])
            for job, (row, reused, *_) in zip(jobs, outcomes, strict=True)
            if row.status == Status.REVIEW and sisters[row.grid] and not reused and not job.like
        ]
        later = run_all("Restarting", self._with_sisters, doubted, cores)
        return _superseded(outcomes, later, "numbered with the help of its sisters")

    def _likes(self, like: Path | None, names: Sequence[str], sources: Sequence[Source]) -> list[Path | None]:
        if like is None or not like.is_dir():
            if like and (grid := self.settings.recipe.grid) not in (None, own := load_table(like).lattice):
                raise InputError(f"{like} has a {own} grid, not {grid}.")
            return [like] * len(names)
        tables = [
            next(filter(Path.is_file, (like / f"{n}{SUFFIX}" for n in (name, source.stem))), None)
            for name, source in zip(names, sources, strict=True)
        ]
        tables = completed_by_block(tables, sources, like)
        if not any(tables):
            raise InputError(f"{like} has no table named as an input, such as {names[0]}{SUFFIX}.")
        if None in tables:
            _log.warning("%d blocks have no table in %s, and start from nothing.", tables.count(None), like)
        return tables

    def _known_grid(self, block: str, like: Path | None) -> Lattice | None:
        known = load_table(like) if like else None if self.fresh else self._earlier(block)
        return known.lattice if known else None

    def _pins(
        self, path: Path | None, names: Sequence[str], likes: Sequence[Path | None]
    ) -> Mapping[str, Pins]:
        if path is None:
            return {}
        stated = self.settings.recipe.grid
        grid, *others = [stated] if stated else set(map(self._known_grid, names, likes))
        if grid is None or others:
            raise InputError(f"{path} names crystals of a grid. Give that with --grid.")
        pins = read_pins(path, Lattice.of(grid))
        if "" in pins:
            if len(names) > 1:
                raise InputError(
                    f"{path} needs a 'block' column to say which of {len(names)} blocks it pins."
                )
            return {names[0]: pins[""]}
        known = set(names)
        for block in pins:
            if block not in known and not self.folder.table(block).exists():
                raise InputError(
                    f"{path} pins a block {block!r}, but the blocks are named like {names[0]!r}."
                )
        return pins

    def run(
        self,
        sources: Sequence[Source],
        like: Path | None,
        pins: Path | None,
        *,
        alone: bool,
        cores: int | None,
    ) -> list[BlockRow]:
        """One source that is `alone` raises its error and writes nothing; others fail as rows."""
        check_cores(cores)
        names = self.folder.names_for(sources)
        likes = self._likes(like, names, sources)
        pinned = self._pins(pins, names, likes)
        if not alone:
            names = self.folder.claim(sources)
        own_tables = len(sources) == 1 or (like is not None and like.is_dir())
        jobs = [
            Job(
                name,
                source,
                table,
                own_tables or (table is not None and table.stem == name),
                pinned.get(name, {}),
            )
            for name, source, table in zip(names, sources, likes, strict=True)
        ]
        outcomes = [self._alone(jobs[0])] if alone else run_all("Calibrating", self.attempt, jobs, cores)
        again = [
            replace(job, block=row.block, provisional=not reused and row.status != Status.FAILED)
            for job, (row, reused, *_) in zip(jobs, outcomes, strict=True)
        ]
        outcomes = self._regridded(again, outcomes, cores)
        outcomes = self._restarted(again, outcomes, cores)
        blocks = [outcome.row.block for outcome in outcomes]
        if renamed := [(s.path, block) for s, block in zip(sources, blocks, strict=True) if block != s.stem]:
            others = _more(renamed, "likewise")
            path, block = printable(renamed[0][0]), renamed[0][1]
            _log.info("%s shares its name with another input, so its block is %s%s.", path, block, others)
        if copies := [outcome.set_aside for outcome in outcomes if outcome.set_aside]:
            _log.info("The replaced table is kept as %s%s.", copies[0], _more(copies, "beside it"))
        for what in sorted({outcome.lost for outcome in outcomes} - {""}):
            poorer = [outcome.row.block for outcome in outcomes if outcome.lost == what]
            _log.warning("%s no longer has %s%s.", poorer[0], what, _more(poorer, "likewise"))
        if reused := sum(outcome.reused for outcome in outcomes):
            _log.info("Already up to date: %d of %d.", reused, len(jobs))
        return [outcome.row for outcome in outcomes]
