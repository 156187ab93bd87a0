"""Reviewing a folder of tables: refit a block under a person's corrections, and record their decision."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from petlut.calibration.model.table_file import load_table
from petlut.calibration.result import Calibration, Corrections, Status
from petlut.calibration.scanner.corrections import decide
from petlut.calibration.scanner.folder import SUFFIX, TableFolder, copy_name, stamp, table_names
from petlut.calibration.scanner.refit import refit
from petlut.calibration.scanner.summary import BlockRow, worst_first
from petlut.report.scanner import store_and_report, write_report
from petlut.support.errors import InputError, PetlutError
from petlut.support.files import PathLike, mark_of

# Undo and accept ask again for fits that were just made.
_REMEMBERED_FITS = 16


class TableChangedError(InputError):
    """Corrections were made on a table that has since been replaced."""


@lru_cache(_REMEMBERED_FITS)
def _fit(
    table: Path,
    version: str,
    pins: tuple[tuple[int, tuple[float, float]], ...],
    dead: frozenset[int],
    alive: frozenset[int],
) -> Calibration:
    saved, corrections = load_table(table), Corrections(dict(pins), dead, alive=alive)
    if corrections == replace(saved.corrections, accepted=False):
        return saved
    if saved.imported:
        saved = replace(saved, provenance=replace(saved.provenance, imported_copy=mark_of(table)))
    elif (mark := saved.provenance.imported_copy) and not corrections.steer_the_fit:
        with suppress(PetlutError, OSError):  # the copy has been deleted, so petlut's cells stay
            return load_table(table.parent / copy_name(table.stem, mark))
    return refit(saved, corrections)


class Review:
    """What the page of `petlut review` does, as calls. Only `save` changes a table."""

    def __init__(self, directory: PathLike) -> None:
        self._folder = TableFolder.at(directory)
        if not (blocks := table_names(self._folder.path)):
            raise InputError(f"{directory} holds no {SUFFIX} tables. Give the folder that calibrate wrote.")
        # The version of each table that this reviewer last saw.
        self._seen = {block: str(stamp(self._folder.table(block))) for block in blocks}
        self._rows = write_report(directory)

    @property
    def blocks(self) -> list[BlockRow]:
        """The blocks that have a table, worst first."""
        return [row for row in worst_first(self._rows) if row.status != Status.FAILED]

    @property
    def failed(self) -> list[BlockRow]:
        """The blocks whose last input gave no table."""
        return [row for row in self._rows if row.status == Status.FAILED]

    def version(self, block: str) -> str:
        """A mark of the block's table file, which changes whenever the file does."""
        if block not in table_names(self._folder.path):
            raise InputError(f"{self._folder.path} has no table for a block {block!r}.")
        return str(stamp(self._folder.table(block)))

    def fit(
        self, block: str, corrections: Corrections | None = None, version: str | None = None
    ) -> Calibration:
        """The block as it is saved, or as `corrections` would make it in place of the saved ones.

        Corrections meant for another `version` of the table are refused.
        """
        current = self.version(block)
        if version not in (None, current):
            raise TableChangedError(f"The table of {block} has changed on disk. Look at it again first.")
        self._seen[block] = current
        if corrections is None:
            return load_table(self._folder.table(block))
        pins = tuple(sorted(corrections.pins.items()))
        return _fit(self._folder.table(block).resolve(), current, pins, corrections.dead, corrections.alive)

    def save(
        self,
        block: str,
        corrections: Corrections | None = None,
        version: str | None = None,
        *,
        accepted: bool,
    ) -> Calibration:
        """Record the block as accepted or as still in doubt, in its table, the summary and the report.

        All three change, or none does. A table that has been replaced since `version`, or else since this
        review last showed it, is refused until `fit` has shown the new one.
        """
        version = version or self._seen.get(block)
        with self._folder.locked():
            result = decide(self.fit(block, corrections, version), accepted=accepted)
            self._rows = store_and_report(self._folder, block, result)[1]
            self._seen[block] = self.version(block)
        return result
