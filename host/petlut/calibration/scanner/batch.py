"""Calibrate many blocks into one folder: resumably, and without losing a good table or a correction."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from petlut.calibration.model.provenance import Provenance
from petlut.calibration.model.table_file import load_table, save_table
from petlut.calibration.recipe import Data, Recipe, digest, flood_shape
from petlut.calibration.result import Calibration, Corrections, Status
from petlut.calibration.scanner.corrections import (
    Pins,
    followed,
    inherited,
    is_corrected,
    method_for,
    read_pins,
    with_decision_of,
)
from petlut.calibration.scanner.folder import SUFFIX, BlockRow, TableFolder, stamp
from petlut.calibration.scanner.sources import Source, explain, file_digest, fingerprint, printable
from petlut.calibration.scanner.workers import check_cores, run_all
from petlut.contract.readout import DEFAULT_COORD_BITS
from petlut.support.errors import CalibrationError, InputError, PetlutError

_log = logging.getLogger(__name__)


class _Job(NamedTuple):
    block: str
    source: Source
    like: Path | None
    pins: Pins


class _Outcome(NamedTuple):
    row: BlockRow
    reused: bool = False


@dataclass(frozen=True)
class Batch:
    """Brings blocks up to date in `folder`. `finish` is called with each block's table, in its worker."""

    folder: TableFolder
    recipe: Recipe
    finish: Callable[[TableFolder, str, Calibration], None]
    fresh: bool = False

    def _earlier(self, block: str) -> Calibration | None:
        try:
            return load_table(self.folder.table(block))
        except (PetlutError, OSError):
            return None

    def _amended(self, heir: Calibration, data: Data, like: Calibration | None, pins: Pins) -> Calibration:
        """A fit under the corrections of the block's earlier table, and any new `pins`."""
        side = 1 << max(self.recipe.bits or 0, DEFAULT_COORD_BITS)  # of a flood that is made from events
        corrections = inherited(heir, flood_shape(data) or (side, side), pins)
        recipe = replace(self.recipe, method=method_for(corrections, self.recipe.method))
        like = like or (heir if is_corrected(heir) and not pins else None)
        new = recipe.fit(data, like, corrections)
        moved = followed(heir, new, pins)
        return new if moved == corrections else recipe.fit(data, new, moved)

    def _calibrated(self, job: _Job, old: Calibration | None) -> Calibration:
        """The block's table: `old` itself if that is up to date."""
        data = job.source.load()
        like_digest = file_digest(job.like) if job.like else None
        origin = fingerprint(data), self.recipe.digest(data, like_digest)
        heir = old if old and old.grid == self.recipe.grid and not self.fresh else None
        earlier = heir.provenance if heir else Provenance()
        # Pins that the table has already taken in are not applied again, over what review made of them.
        pins_digest = digest(sorted(job.pins.items()))
        pins = job.pins if pins_digest != earlier.pins_file else {}
        if heir and not pins and origin == (earlier.input, earlier.recipe):
            return heir
        like = load_table(job.like) if job.like else None
        new = (
            self._amended(heir, data, like, pins) if heir else self.recipe.fit(data, like, Corrections(pins))
        )
        provenance = replace(
            new.provenance,
            source=printable(job.source.path.name),
            position=job.source.position,
            input=origin[0],
            recipe=origin[1],
            like=like_digest,
            pins_file=pins_digest if pins else earlier.pins_file,
            pinned_by_file=tuple(sorted(pins)) or earlier.pinned_by_file,
        )
        new = replace(new, provenance=provenance)
        return with_decision_of(heir, new) if heir else new

    def _store(self, block: str, old: Calibration | None, new: Calibration) -> None:
        worse = old is not None and old.status == Status.OK and new.status != Status.OK
        misfit = old is not None and old.grid != new.grid and new.status != Status.OK and not self.fresh
        if misfit and old and (worse or is_corrected(old)):
            raise CalibrationError(f"{new.reason} If the grid has really changed, add --fresh.")
        replaceable = old and old.provenance.input and not worse and not is_corrected(old)
        if not replaceable and self.folder.table(block).exists():
            _log.warning("%s: the earlier table is kept as %s.", block, self.folder.set_aside(block))
        save_table(new, self.folder.table(block))

    def update(self, job: _Job) -> _Outcome:
        before = stamp(self.folder.table(job.block))
        old = self._earlier(job.block)
        recipe = replace(self.recipe, readout=job.source.readout(self.recipe.readout))
        new = replace(self, recipe=recipe)._calibrated(job, old)
        if stamp(self.folder.table(job.block)) != before:  # saved from a review in the meantime
            return self.update(job)
        if new is not old:
            self._store(job.block, old, new)
        self.finish(self.folder, job.block, new)
        return _Outcome(BlockRow.of(job.block, new), reused=new is old)

    def attempt(self, job: _Job) -> _Outcome:
        try:
            return self.update(job)
        except Exception as error:  # one block fails alone, whatever the cause
            kept = " The table of an earlier run is kept." if stamp(self.folder.table(job.block)) else ""
            source = printable(job.source.path.name)
            return _Outcome(BlockRow(job.block, Status.FAILED, explain(error) + kept, source=source))

    def _likes(self, like: Path | None, names: Sequence[str], sources: Sequence[Source]) -> list[Path | None]:
        if like is None or not like.is_dir():
            if like and (grid := load_table(like).grid) != self.recipe.grid:
                raise InputError("{} has a {}x{} grid, not {}x{}.".format(like, *grid, *self.recipe.grid))
            return [like] * len(names)
        tables = [
            next(filter(Path.is_file, (like / f"{n}{SUFFIX}" for n in (name, source.stem))), None)
            for name, source in zip(names, sources, strict=True)
        ]
        if not any(tables):
            raise InputError(f"{like} has no table named as an input, such as {names[0]}{SUFFIX}.")
        if None in tables:
            _log.warning("%d blocks have no table in %s, and start from nothing.", tables.count(None), like)
        return tables

    def _pins(self, path: Path | None, names: Sequence[str]) -> Mapping[str, Pins]:
        pins = read_pins(path, self.recipe.grid) if path else {}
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
        likes, pinned = self._likes(like, names, sources), self._pins(pins, names)
        if not alone:
            names = self.folder.claim(sources)
        jobs = [
            _Job(name, source, table, pinned.get(name, {}))
            for name, source, table in zip(names, sources, likes, strict=True)
        ]
        if alone:
            outcomes = [self.update(jobs[0])]
            self.folder.claim(sources)
        else:
            outcomes = run_all("Calibrating", self.attempt, jobs, cores)
        if renamed := [job for job in jobs if job.block != job.source.stem]:
            others = f", and {len(renamed) - 1} more likewise" if len(renamed) > 1 else ""
            path, block = printable(renamed[0].source.path), renamed[0].block
            _log.info("%s shares its name with another input, so its block is %s%s.", path, block, others)
        if reused := sum(outcome.reused for outcome in outcomes):
            _log.info("Already up to date: %d of %d.", reused, len(jobs))
        return [outcome.row for outcome in outcomes]
