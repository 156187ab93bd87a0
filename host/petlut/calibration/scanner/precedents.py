"""What earlier tables say of a new file: how it is read, and which table each of its blocks has."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from petlut.calibration.model.table_file import load_table
from petlut.calibration.result import Calibration
from petlut.calibration.scanner.folder import TableFolder, table_names
from petlut.calibration.scanner.sources import Source
from petlut.contract.readout import Readout
from petlut.formats.inputs import options_as_before
from petlut.formats.options import Choices, InputOptions
from petlut.formats.recordings.compass import run_name
from petlut.support.errors import InputError, PetlutError


def tables_in(where: Path) -> dict[str, Path]:
    """A folder's tables by name, or the one table."""
    if not where.is_dir():
        return {where.stem: where}
    return {name: TableFolder(where).table(name) for name in table_names(where)}


def _ending(name: str) -> str:
    """A name in which 7 and 007 are alike, with a separator before each number."""
    return "_" + re.sub(r"[-_ ]*(?<!\d)0*(\d+)", r"_\1", re.sub(r"[/\\?]", "_", name)).lstrip("_")


class Candidates:
    """The tables that may serve the recording `stem`, by name.

    If any were made from a file of that name, no other recording's may stand in for a missing one.
    """

    def __init__(self, names: Iterable[str], stem: str | None) -> None:
        every = list(names)
        own = [name for name in every if stem and f"{name}_".startswith(f"{stem}_")]
        self._names = own or every
        self._endings: dict[str, str] = {}
        self.first = stem if stem and stem in own else self._names[0]

    def of_block(self, block: str) -> str | None:
        """The one whose name ends in this value of the block column."""
        self._endings = self._endings or {name: _ending(name) for name in self._names}
        ending = _ending(block)
        found = [name for name, own in self._endings.items() if own.endswith(ending)]
        if len(found) > 1:
            raise InputError(
                f"Both {found[0]} and {found[1]} could be the table of block {block}. Give a folder with one "
                "table for each block."
            )
        return found[0] if found else None


def by_block(sources: Sequence[Source], names: Sequence[str]) -> list[str | None]:
    """For each source that a block column names, the table whose name ends in its value."""
    files = {source.path for source in sources if source.block is not None and names}
    candidates = {path: Candidates(names, run_name(path)) for path in files}
    return [
        candidates[source.path].of_block(source.block) if source.block is not None and names else None
        for source in sources
    ]


def completed_by_block(
    named: Sequence[Path | None], sources: Sequence[Source], folder: Path
) -> list[Path | None]:
    """Each source's own table: the one `named`, or else its block's, if no other source claims that."""
    tables = tables_in(folder)
    lacking = [k for k, table in enumerate(named) if table is None]
    found = list(named)
    for k, name in zip(lacking, by_block([sources[k] for k in lacking], list(tables)), strict=True):
        found[k] = tables[name] if name else None
    uses = Counter(found)
    return [table if uses[table] == 1 else own for table, own in zip(found, named, strict=True)]


def block_of(table: Calibration) -> str | None:
    """The value that the block column had, if the table was made from a recording with one."""
    block = dict(table.provenance.read_with).get("only_block")
    return None if block is None else str(block)


class Precedents:
    """Completes the options for a file by how the input of its table was read."""

    def __init__(self, where: Path, readout: Readout | Mapping[str, Any]) -> None:
        self._tables, self._readout = tables_in(where), readout
        self._known: dict[str, tuple[Choices, Readout]] = {}

    def __call__(self, path: Path, options: InputOptions) -> InputOptions:
        if not self._tables:
            return options
        name = Candidates(self._tables, run_name(path)).first
        with suppress(PetlutError, OSError):  # a damaged table fails its own block, later
            if name not in self._known:
                table, stated = load_table(self._tables[name]), self._readout
                readout = stated if isinstance(stated, Readout) else table.readout.changed(**stated)
                self._known[name] = table.provenance.read_with, readout
            choices, readout = self._known[name]
            expecting = options if readout.kind == Readout.kind else options.for_readout(readout)
            return options_as_before(path, choices, expecting)
        return options
