"""A folder of tables: which input each came from, and a row of figures for each.

The tables are the truth. The ledger, `.petlut/blocks.json`, adds what they leave out on purpose, the
folders of their inputs, and saves opening thousands of them for a summary.
"""

import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from petlut.calibration.model.provenance import as_tuples
from petlut.calibration.model.table_file import load_table, table_bytes
from petlut.calibration.result import Calibration, Status
from petlut.calibration.scanner.names import distinct_names
from petlut.calibration.scanner.sources import (
    Source,
    explain,
    fingerprint,
    place_of,
    stated_options,
)
from petlut.calibration.scanner.summary import BlockRow
from petlut.formats.listing import natural
from petlut.formats.options import InputOptions
from petlut.formats.text.delimited import write_table
from petlut.support.errors import InputError, PetlutError
from petlut.support.files import PathLike, as_written, earlier_copy, keep_earlier, mark_of, write_atomically

SUFFIX = ".plut"
REPORT = "report.html"
_POLL_SECONDS = 0.002  # a table is stored in a few milliseconds


def table_names(directory: Path) -> list[str]:
    """The blocks that have a table here. Hidden files are tables still being written."""
    return sorted((path.stem for path in directory.glob(f"[!.]*{SUFFIX}")), key=natural)


def stamp(path: Path) -> list[int] | None:
    """Changes whenever the file is replaced."""
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ino]


def copy_name(block: str, mark: str) -> str:
    """Where in its folder a replaced table is kept."""
    return earlier_copy(Path(f"{block}{SUFFIX}"), mark).as_posix()


@dataclass(frozen=True)
class TableFolder:
    path: Path

    @classmethod
    def at(cls, directory: PathLike) -> "TableFolder":
        if Path(directory).exists() and not Path(directory).is_dir():
            raise InputError(f"{directory} is a file. Give the folder that holds the tables.")
        return cls(Path(directory))

    @property
    def summary(self) -> Path:
        return self.path / "summary.csv"

    @property
    def _ledger(self) -> Path:
        return self.path / ".petlut" / "blocks.json"

    @property
    def has_ledger(self) -> bool:
        """Whether a run or a review has worked here, so that the summary and the report are petlut's."""
        return self._ledger.exists()

    def table(self, block: str) -> Path:
        return as_written(self.path / f"{block}{SUFFIX}")

    def locked(self) -> AbstractContextManager[object]:
        """Other runs and reviews on this folder wait their turn. The holder may take it again."""
        self._ledger.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._ledger.with_name("lock").resolve(), is_singleton=True)
        return lock.acquire(poll_interval=_POLL_SECONDS)

    def store(self, block: str, result: Calibration, *, keep: bool = True) -> str | None:
        """Save a block's table. The one that it replaces is kept, and this returns where in the folder."""
        table, copy, contents = self.table(block), None, table_bytes(result)
        if keep and table.exists() and (old := table.read_bytes()) != contents:
            copy = copy_name(block, mark_of(table))
            write_atomically(self.path / copy, old)
        write_atomically(table, contents)
        return copy

    def remembered_options(self) -> dict[Path, InputOptions]:
        """How each input that needed options was read."""
        return {
            place_of(self.path / place): InputOptions(
                **{k: as_tuples(v) for k, v in entry["options"].items()}
            )
            for entry in self._entries().values()
            if entry.get("options")
            for place in entry["places"]
        }

    def _entries(self) -> dict[str, dict[str, Any]]:
        try:
            entries = json.loads(self._ledger.read_bytes())
        except FileNotFoundError:
            entries = {}
        except ValueError:
            raise InputError(f"{self._ledger} is damaged. Delete it; the tables do not need it.") from None
        return {name: {} for name in table_names(self.path)} | entries

    @contextmanager
    def _editing(self) -> Iterator[dict[str, dict[str, Any]]]:
        """The ledger's entries, to change."""
        with self.locked():
            entries = self._entries()
            yield entries
            write_atomically(self._ledger, json.dumps(entries))

    def _places(self, source: Source) -> list[str]:
        """Where an input is, absolutely and from here: one of them survives a move of the folder."""
        places = [str(place_of(source.path))]
        with suppress(ValueError):  # another drive
            places.append(os.path.relpath(source.path, self.path))
        return places

    def _made_from(self, block: str, source: Source, *, by_name: bool) -> bool:
        try:
            provenance = load_table(self.table(block)).provenance
        except (PetlutError, OSError):
            return by_name
        if by_name and provenance.source in (None, source.path.name):
            return True
        try:
            return provenance.input == fingerprint(source.load())
        except Exception:  # the batch will meet the same error, and report it
            return False

    def _names(self, sources: Sequence[Source], entries: Mapping[str, Mapping[str, Any]]) -> list[str]:
        """Each input keeps the name that it had here, also after a move; a new one gets a name not in use."""
        by_place = {(p, e["stem"]): name for name, e in entries.items() for p in e.get("places", ())}
        free = set(entries)
        names: dict[int, str] = {}
        for index, source in enumerate(sources):
            for place in self._places(source):
                if index not in names and (name := by_place.get((place, source.stem))) in free:
                    names[index] = name
                    free.remove(name)
        # A name whose input never gave a table is not worth keeping for it.
        free &= set(table_names(self.path))
        by_stem: dict[str, list[str]] = {}
        for name in sorted(free):
            by_stem.setdefault(entries[name].get("stem", name), []).append(name)
        for index, source in enumerate(sources):
            for name in by_stem.get(source.stem, ()):
                unrecorded = "stem" not in entries[name]
                if index not in names and name in free and self._made_from(name, source, by_name=unrecorded):
                    names[index] = name
                    free.remove(name)
        pending = {name for name, entry in entries.items() if "row" not in entry}
        new = [index for index in range(len(sources)) if index not in names]
        made = distinct_names([sources[index] for index in new], {*names.values(), *free, *pending})
        names.update(zip(new, made, strict=True))
        return [names[index] for index in range(len(sources))]

    def names_for(self, sources: Sequence[Source]) -> list[str]:
        """The names that `claim` would give. Nothing is written."""
        return self._names(sources, self._entries())

    def claim(self, sources: Sequence[Source]) -> list[str]:
        """Name the sources' blocks, and record it before any table is written."""
        with self._editing() as entries:
            names = self._names(sources, entries)
            for name, source in zip(names, sources, strict=True):
                options = stated_options(source.options)
                entries[name] = {"stem": source.stem, "places": self._places(source), "options": options}
        claimed = set(map(self.table, names))
        for scratch in self.path.glob(f".????????-*{SUFFIX}"):  # left by a run that was killed
            if scratch.with_name(scratch.name.partition("-")[2]) in claimed:
                scratch.unlink(missing_ok=True)
        return names

    def rows_but(self, blocks: Collection[str]) -> list[BlockRow]:
        """The rows that were last recorded for the other blocks."""
        entries = self._entries().items()
        return [BlockRow(**entry["row"]) for name, entry in entries if "row" in entry and name not in blocks]

    def _row(self, block: str) -> BlockRow:
        try:
            return BlockRow.of(block, load_table(self.table(block)))
        except (PetlutError, OSError) as error:
            return BlockRow(block, Status.FAILED, explain(error))

    @contextmanager
    def _rewriting(self, *paths: Path) -> Iterator[None]:
        """Around the writing of these files. Any that is not as petlut left it is kept first."""
        record = self._ledger.with_name("written")
        own = record.read_bytes() if record.exists() else b""
        for path in paths:
            if path.is_file() and mark_of(path).encode() not in own.split():
                keep_earlier(path)
        yield
        write_atomically(record, " ".join(map(mark_of, filter(Path.is_file, map(as_written, paths)))))

    @contextmanager
    def updated(self, fresh: Sequence[BlockRow] = ()) -> Iterator[list[BlockRow]]:
        """Record the `fresh` rows and rewrite summary.csv. Yields the rows of every block in the folder,
        which no other writer changes before the `with` block ends.
        """
        with self._editing() as entries, self._rewriting(self.summary, self.path / REPORT):
            for row in fresh:
                entries.setdefault(row.block, {}).update(row=vars(row), stamp=stamp(self.table(row.block)))
            current = {row.block for row in fresh}
            reread = {entries[name].get("places", [None])[0] for name in current}
            rows = []
            for name in sorted(entries, key=natural):
                entry, now = entries[name], stamp(self.table(name))
                if now is None and name not in current:
                    if "row" not in entry:  # claimed by a run that has not reached it
                        continue
                    place = entry.get("places", [None])[0]
                    if entry["stamp"] or place is None or place in reread or not Path(place).exists():
                        del entries[name]  # a table deleted, or a failed input mended or removed
                        continue
                elif "row" not in entry or entry["stamp"] != now:
                    entry.update(row=vars(self._row(name)), stamp=now)
                row = BlockRow(**entry["row"])
                rows.append(replace(row, status=Status(row.status)))
            columns = [field.name for field in fields(BlockRow)]
            write_table(self.summary, columns, (vars(row).values() for row in rows))
            yield rows
