"""Recordings of events, read a chunk at a time."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.contract.readout import CORNERS, Kind
from petlut.formats.arrays import stem, write_npy
from petlut.formats.options import Choices
from petlut.formats.text.delimited import write_table
from petlut.support.errors import InputError
from petlut.support.files import PathLike

CHUNK_EVENTS = 1 << 20
MAX_EVENTS = 10**10
MAX_BLOCKS = 1 << 14


class Rows(NamedTuple):
    """Some events."""

    inputs: NDArray[Any]  # (n, channels), as the file has them
    others: dict[str, NDArray[Any]]  # a value for each event, by column

    def at(self, index: slice | NDArray[np.bool_]) -> "Rows":
        return Rows(self.inputs[index], {name: values[index] for name, values in self.others.items()})


class Roles(NamedTuple):
    """What a recording's columns are, by name."""

    inputs: tuple[str, ...] = tuple(CORNERS)
    others: tuple[str, ...] = ()
    blocks: tuple[str, ...] = ()  # those of the others that together name an event's block
    kind: Kind | None = None  # of the readout, where the inputs' names give it away
    unread: tuple[str, ...] = ()  # columns that hold no plain values, such as waveforms
    blocks_stated: bool = False  # by the user, rather than found by their names


class Blocks(NamedTuple):
    """Which block each of some events is in."""

    number: NDArray[np.uint16]  # from 0, for these events alone; a number may go unused
    size: int
    label: Callable[[int], str]

    def labels(self) -> dict[int, str]:
        return {k: self.label(k) for k in np.flatnonzero(np.bincount(self.number)).tolist()}


def _label(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def _numbered(values: NDArray[Any]) -> tuple[NDArray[np.integer], Sequence[Any]]:
    """Each value's place in a list that has them all."""
    if values.dtype.kind in "iuf" and len(values):
        low, high = values.min(), values.max()
        if float(high) - float(low) < MAX_BLOCKS and (values.dtype.kind != "f" or not (values % 1).any()):
            number = np.subtract(values, low, dtype=np.int64 if values.itemsize == 1 else None)
            return number.astype(np.uint16, copy=False), range(int(low), int(high) + 1)
    different, number = np.unique(values, return_inverse=True)
    return number, different.tolist()


def blocks_of(rows: Rows, columns: Sequence[str], path: Path) -> Blocks:
    """The blocks that these columns name. Several values make one label, as in 3_7."""
    numbers, values = zip(*(_numbered(rows.others[name]) for name in columns), strict=True)
    number, sizes = numbers[0], [len(each) for each in values]
    used: Sequence[int] = range(sizes[0])
    if len(columns) > 1 and max(sizes) <= MAX_BLOCKS:
        number, used = _numbered(np.asarray(np.ravel_multi_index(numbers, sizes)))
    if max(*sizes, len(used)) > MAX_BLOCKS:
        raise InputError(
            f"{path} has over {MAX_BLOCKS:,} different values of {', '.join(columns)}, too many for blocks. "
            "Name the right column with --block-column, or give --block-column none."
        )

    def label(k: int) -> str:
        places = np.unravel_index(used[k], sizes) if len(columns) > 1 else (k,)
        parts = [_label(each[place]) for each, place in zip(values, places, strict=True)]
        if "" in parts or "nan" in parts:
            raise InputError(f"{path} has events with no {', '.join(columns)}. Remove them, or fill it in.")
        return "_".join(parts)

    return Blocks(number.astype(np.uint16, copy=False), len(used), label)


class Recording(ABC):
    """The events in a file. Each iteration reads it afresh, in (n, channels) chunks of the inputs' values.

    The values are as the file has them, and `Readout.codes` makes ADC codes of them. Iterating refuses a
    file of several blocks, which `split_blocks` divides.
    """

    def __init__(self, path: Path, roles: Roles, name: str | None = None, count: int | None = None) -> None:
        self.path, self.roles = path, roles
        self.name = name or stem(path)
        self.count = count  # events; where no header gives it, None until a whole pass
        self.incomplete = 0  # groups of digitiser hits that made no event in the last pass
        self.only_block: str | None = None
        self.choices: Choices = ()  # the stated options that picked its inputs and its blocks

    def select(self, block: str) -> None:
        """Read the events of this block alone."""
        if not self.roles.blocks:
            raise InputError(f"{self.path} has no block column. Name it with --block-column.")
        self.only_block, self.count = block, None

    def rows(self, others: Sequence[str] = ()) -> Iterator[Rows]:
        """The events of every block, with the block columns and these `others`."""
        count, wanted = 0, [name for name in self.roles.others if name in (*others, *self.roles.blocks)]
        for rows in self._rows(wanted):
            if self.only_block is not None:
                blocks = blocks_of(rows, self.roles.blocks, self.path)
                chosen = [k for k, label in blocks.labels().items() if label == self.only_block]
                rows = rows.at(np.isin(blocks.number, chosen))
            count += len(rows.inputs)
            for start in range(0, len(rows.inputs), CHUNK_EVENTS):
                yield rows.at(slice(start, start + CHUNK_EVENTS))
        if not count and self.only_block is not None:
            raise InputError(f"{self.path} holds no events of a block {self.only_block}. Check --only-block.")
        if not count:
            raise InputError(f"{self.path} holds no events. Check the acquisition.")
        self.count = count

    def __iter__(self) -> Iterator[NDArray[Any]]:
        seen: set[str] = set()
        for rows in self.rows():
            if self.roles.blocks:
                seen.update(blocks_of(rows, self.roles.blocks, self.path).labels().values())
            if len(seen) > 1:
                raise InputError(
                    f"{self.path} holds the events of several blocks, such as {min(seen)} and {max(seen)}, "
                    "and this takes one block's. Choose it with --only-block."
                )
            yield rows.inputs

    def files(self) -> list[Path]:
        """All that is read."""
        return [self.path]

    def digest(self) -> str:
        """It changes with the events."""
        digests = []
        for path in self.files():
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        return hashlib.sha256("".join(digests).encode()).hexdigest()

    @abstractmethod
    def _rows(self, others: Sequence[str]) -> Iterator[Rows]: ...


def write_events(path: PathLike, events: ArrayLike) -> None:
    """Write (N, channels) charges atomically, as .npy, .csv or .tsv."""
    charges, suffix = np.asarray(events), Path(path).suffix.lower()
    if suffix in (".csv", ".tsv"):
        names = CORNERS if charges.shape[-1] == len(CORNERS) else [f"ch{k}" for k in range(charges.shape[-1])]
        write_table(path, names, (row.tolist() for row in charges))
    elif suffix == ".npy":
        write_npy(path, charges)
    else:
        raise InputError(f"Events are written as .npy, .csv or .tsv, and {path} is none of them.")
