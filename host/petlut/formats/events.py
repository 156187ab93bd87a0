"""Recordings of four-channel events, read a chunk at a time."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.contract.readout import CORNERS
from petlut.formats.arrays import Index, Stored, write_npy
from petlut.formats.options import InputOptions
from petlut.formats.text.delimited import key, write_table
from petlut.support.errors import InputError
from petlut.support.files import PathLike

CHUNK_EVENTS = 1 << 20
MAX_EVENTS = 10**10

_SERIES = (list("abcd"), list("0123"), list("1234"))


class Recording(ABC):
    """The events in a file. Each iteration reads it afresh, in (n, 4) chunks of the inputs' charges.

    The charges are as the file has them: `Readout.checked` holds them to the ADC's range.
    """

    def __init__(self, path: Path, name: str | None = None, count: int | None = None) -> None:
        self.path = path
        self.name = name or path.stem
        self.count = count  # events; where no header gives it, None until a whole pass
        self.incomplete = 0  # groups of digitiser hits that made no event in the last pass

    def __iter__(self) -> Iterator[NDArray[Any]]:
        count = 0
        for chunk in self._chunks():
            count += len(chunk)
            for start in range(0, len(chunk), CHUNK_EVENTS):
                yield chunk[start : start + CHUNK_EVENTS]
        if not count:
            raise InputError(f"{self.path} holds no events. Check the acquisition.")
        self.count = count

    @abstractmethod
    def _chunks(self) -> Iterator[NDArray[Any]]: ...


def charge_columns(path: Path, names: Sequence[str], options: InputOptions) -> list[int] | None:
    """Where the inputs are among `names`: as the options say, else A to D, else a set like ch0 to ch3."""
    keys = [key(re.sub(r"\s*[(\[].*[)\]]$", "", name)) for name in names]
    wanted = [key(name) for name in options.columns or CORNERS]
    if options.columns and set(wanted) <= set(map(key, names)):
        keys = list(map(key, names))
    if set(wanted) <= set(keys):
        for name in wanted:
            if keys.count(name) > 1:
                raise InputError(f"{path} has {keys.count(name)} columns named {name!r}. Keep one.")
        return [keys.index(name) for name in wanted]
    sets = [
        [keys.index(stem + end) for end in series]
        for stem in dict.fromkeys(name[:-1] for name in keys)
        for series in _SERIES
        if sorted(name[-1:] for name in keys if name and name[:-1] == stem) == series
    ]
    return sets[0] if len(sets) == 1 and not options.columns else None


class _Arrays(Recording):
    """Events along one axis of one array, or of four."""

    def __init__(self, arrays: Sequence[Stored], axis: int, fields: Sequence[str] = ()) -> None:
        path, lengths = arrays[0].path, sorted({array.shape[axis] for array in arrays})
        if len(lengths) > 1:
            raise InputError(f"{path}: the four inputs have from {lengths[0]} to {lengths[-1]} values.")
        if lengths[0] > MAX_EVENTS:
            raise InputError(f"{path} has {lengths[0]:,} events, and a recording may have {MAX_EVENTS:,}.")
        super().__init__(path, count=lengths[0])
        self._arrays, self._axis, self._fields = arrays, axis, fields

    def _chunks(self) -> Iterator[NDArray[Any]]:
        shape = self._arrays[0].shape
        for start in range(0, shape[self._axis], CHUNK_EVENTS):
            rows = slice(start, start + CHUNK_EVENTS)
            index: Index = tuple(rows if axis == self._axis else slice(None) for axis in range(len(shape)))
            parts = [np.moveaxis(array.read(index), self._axis, 0) for array in self._arrays]
            parts = [parts[0][field] for field in self._fields] or parts
            yield parts[0] if len(parts) == 1 else np.column_stack(parts)


def array_recordings(arrays: Sequence[Stored], options: InputOptions) -> dict[str, Recording]:
    """The events among one file's arrays, by name: (N, 4), (4, N), records, or a vector for each input."""
    found: dict[str, Recording] = {}
    vectors: dict[str, list[Stored]] = {}
    for array in arrays:
        if array.dtype.names and len(array.shape) == 1 and not array.dtype.hasobject:
            if columns := charge_columns(array.path, array.dtype.names, options):
                found[array.name] = _Arrays([array], 0, [array.dtype.names[k] for k in columns])
        elif array.dtype.kind not in "iuf":
            continue
        elif len(array.shape) == 1 or (len(array.shape) == 2 and 1 in array.shape and array.name):
            vectors.setdefault(array.name.rpartition("/")[0], []).append(array)
        elif len(array.shape) == 2 and 4 in array.shape and not options.columns:
            found[array.name] = _Arrays([array], 0 if array.shape[1] == 4 else 1)
    for group, members in vectors.items():
        names = [member.name.rpartition("/")[2] for member in members]
        if columns := charge_columns(members[0].path, names, options):
            axis = int(np.argmax(members[columns[0]].shape))
            found[group] = _Arrays([members[k] for k in columns], axis)
    return found


def write_events(path: PathLike, events: ArrayLike) -> None:
    """Write (N, 4) charges atomically, as .npy, .csv or .tsv."""
    charges, suffix = np.asarray(events), Path(path).suffix.lower()
    if suffix in (".csv", ".tsv"):
        write_table(path, CORNERS, (row.tolist() for row in charges))
    elif suffix == ".npy":
        write_npy(path, charges)
    else:
        raise InputError(f"Events are written as .npy, .csv or .tsv, and {path} is none of them.")
