"""A recording of many blocks, divided in one pass into a recording for each."""

import hashlib
import os
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from petlut.formats import events
from petlut.formats.events import MAX_BLOCKS, Recording, Rows, blocks_of
from petlut.formats.recordings.columns import assembly_columns
from petlut.support.errors import InputError
from petlut.support.progress import progress


class _Run(NamedTuple):
    """One block's events from one chunk, in the scratch file."""

    offset: int
    length: int
    dtype: str


class _Scratch:
    """A temporary file that lasts as long as this object. A copy in another process only reads it."""

    def __init__(self) -> None:
        handle, name = tempfile.mkstemp(prefix="petlut-blocks-")
        os.close(handle)
        self.path = Path(name)
        weakref.finalize(self, self.path.unlink, missing_ok=True)


class BlockRecording(Recording):
    """One block of a file of many. It is small, and can be sent to another process."""

    def __init__(self, whole: Recording, block: str, scratch: _Scratch, runs: Sequence[_Run]) -> None:
        roles = whole.roles._replace(others=(), blocks=())
        super().__init__(whole.path, roles, f"{whole.name}_{block}", sum(run.length for run in runs))
        self.block, self._scratch, self._runs = block, scratch, runs
        self.choices = (*whole.choices, ("only_block", block))

    def _rows(self, others: Sequence[str]) -> Iterator[Rows]:
        width, count = len(self.roles.inputs), 0
        parts: list[NDArray[Any]] = []
        with self._scratch.path.open("rb") as file:
            for run in self._runs:
                file.seek(run.offset)
                parts.append(np.fromfile(file, run.dtype, run.length * width).reshape(run.length, width))
                if (count := count + run.length) * width >= 4 * events.CHUNK_EVENTS or run is self._runs[-1]:
                    yield Rows(np.concatenate(parts), {})
                    parts, count = [], 0

    def digest(self) -> str:
        """Of this block's events alone, so that a change to another block leaves its table up to date."""
        found = hashlib.sha256()
        for chunk in self:
            found.update(chunk.data)
        return found.hexdigest()


def _compact(values: NDArray[Any]) -> NDArray[Any]:
    narrow = (
        values.dtype.kind in "iu" and values.itemsize > 2 and values.min() >= 0 and values.max() < 1 << 16
    )
    return values.astype(np.uint16) if narrow else values


class AssemblyCheck:
    """Passes rows on, unless their blocks are numbered afresh in each module, and so would be pooled."""

    def __init__(self, recording: Recording) -> None:
        self._path, self._blocks, others = recording.path, recording.roles.blocks, recording.roles.others
        guessed = self._blocks and not recording.roles.blocks_stated
        self.columns = [
            others[k] for k in assembly_columns(others) if guessed and others[k] not in self._blocks
        ]
        self._seen: dict[str, str] = {}

    def __call__(self, rows: Rows) -> Rows:
        if not self.columns:
            return rows
        columns = [*self.columns, *self._blocks]
        both, own = (blocks_of(rows, names, self._path) for names in (columns, self._blocks))
        own_number = np.zeros(both.size, np.intp)
        own_number[both.number] = own.number
        for number, label in both.labels().items():
            if self._seen.setdefault(block := own.label(own_number[number]), label) != label:
                raise InputError(
                    f"{self._path} has a block {block} under several values of {', '.join(self.columns)}. If "
                    f"those are different blocks, give --block-column {','.join(columns)}; if they are one, "
                    f"give --block-column {','.join(self._blocks)}."
                )
        return rows


def split_blocks(recording: Recording) -> list[Recording]:
    """A recording for each block, named `<stem>_<value>`; or the recording itself, if it names no blocks.

    The file is read once. The inputs wait in a temporary file, sorted by block, until the last of the
    recordings is dropped.
    """
    roles = recording.roles
    if not roles.blocks:
        return [recording]
    check = AssemblyCheck(recording)
    scratch, runs = _Scratch(), defaultdict[str, list[_Run]](list)
    with progress("Sorting blocks", total=recording.count, unit="event") as bar:
        with scratch.path.open("wb") as file:
            for rows in map(check, recording.rows(check.columns)):
                blocks, inputs = blocks_of(rows, roles.blocks, recording.path), _compact(rows.inputs)
                counts, offset = np.bincount(blocks.number).tolist(), file.tell()
                file.write(inputs.take(np.argsort(blocks.number, kind="stable"), axis=0).data)
                for number in np.flatnonzero(counts).tolist():
                    runs[blocks.label(number)].append(_Run(offset, counts[number], inputs.dtype.str))
                    offset += counts[number] * inputs[0].nbytes
                if len(runs) > MAX_BLOCKS:
                    raise InputError(
                        f"{recording.path} has over {MAX_BLOCKS:,} blocks. Check --block-column."
                    )
                bar.update(len(inputs))
    in_order = sorted(runs, key=lambda block: (len(block), block))
    return [BlockRecording(recording, block, scratch, runs[block]) for block in in_order]
