"""The arrays inside ROOT and Parquet files: a tree's branches, a 2D histogram, a table's columns.

A column of lists is an array if every list is as long. Any other is listed with the type `object`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.formats.arrays import Index, Stored
from petlut.support.errors import InputError

_SAMPLE_ROWS = 1000  # these show a column's type and width
_TREES = ("TTree", "TNtuple", "ROOT::RNTuple")
_READ_BYTES = 1 << 20


class _RaggedError(ValueError):
    """A column does not hold as many plain values in every row."""


def _open_root(path: Path) -> Any:
    import uproot

    # As a name, "a:b.root" would be the object b.root in the file a, or a URL.
    return uproot.open(path.open("rb"), array_cache=None)


def _branch_rows(branch: Any, start: int, stop: int) -> NDArray[Any]:
    try:
        return np.asarray(branch.array(entry_start=start, entry_stop=stop).to_numpy(allow_missing=False))
    except (ValueError, TypeError, NotImplementedError):
        raise _RaggedError from None


def _column_rows(column: Any) -> NDArray[Any]:
    import pyarrow

    if pyarrow.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pyarrow.types.is_string(column.type) or pyarrow.types.is_large_string(column.type):
        return text_array(column.fill_null(""))
    if not hasattr(column, "value_lengths"):
        return column.to_numpy(zero_copy_only=False)
    if column.null_count or len(column.value_lengths().unique()) != 1:
        raise _RaggedError
    return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1)


def text_array(column: Any) -> NDArray[np.str_]:
    """Arrow's text as NumPy's. Each different value passes through Python once."""
    encoded = column.dictionary_encode()
    return np.array(encoded.dictionary.to_pylist(), np.str_)[encoded.indices.to_numpy()]


@dataclass(frozen=True)
class _Column(Stored):
    """Values that are read from the first on."""

    def _read(self, index: Index) -> NDArray[Any]:
        return np.concatenate(list(self._parts(0, self.shape[0])))[index]

    def _parts(self, axis: int, size: int) -> Iterator[NDArray[Any]]:
        try:
            for part in self._rows(size):
                if part.shape[1:] != self.shape[1:]:
                    raise _RaggedError
                yield part
        except _RaggedError:
            raise InputError(
                f"{self.path}: the rows of {self.name!r} are not all alike. Save as many values in each."
            ) from None

    def _rows(self, size: int) -> Iterator[NDArray[Any]]:
        raise NotImplementedError


@dataclass(frozen=True)
class _Branch(_Column):
    tree: str
    branch: str

    def _rows(self, size: int) -> Iterator[NDArray[Any]]:
        with _open_root(self.path) as file:
            branch = file[self.tree][self.branch]
            for start in range(0, self.shape[0], size):
                yield _branch_rows(branch, start, min(start + size, self.shape[0]))


@dataclass(frozen=True)
class _Histogram(Stored):
    def _read(self, index: Index) -> NDArray[Any]:
        with _open_root(self.path) as file:
            return file[self.name].values().T[index]


@dataclass(frozen=True)
class _ParquetColumn(_Column):
    def _rows(self, size: int) -> Iterator[NDArray[Any]]:
        from pyarrow import parquet

        with parquet.ParquetFile(self.path, buffer_size=_READ_BYTES, pre_buffer=False) as file:
            for batch in file.iter_batches(size, columns=[self.name], use_threads=False):
                yield _column_rows(batch.column(self.name))


def _branches(path: Path, name: str, tree: Any) -> Iterator[Stored]:
    count = tree.num_entries
    for key in tree.keys():  # noqa: SIM118 (iterating a tree gives its branches)
        if tree[key].keys():  # its parts are listed themselves
            continue
        try:
            sample = _branch_rows(tree[key], 0, min(_SAMPLE_ROWS, count))
        except _RaggedError:
            sample = np.empty(0, object)
        leaf = key.rpartition("/")[2]
        yield _Branch(path, f"{name}/{leaf}", (count, *sample.shape[1:]), sample.dtype, name, key)


def root_objects(path: Path) -> list[Stored]:
    found: list[Stored] = []
    with _open_root(path) as file:
        for name, kind in file.classnames(cycle=False).items():
            if kind.startswith("TH2") and kind != "TH2Poly":
                shape = tuple(len(axis) for axis in file[name].axes)[::-1]
                found.append(_Histogram(path, name, shape, np.dtype(np.float64)))
            elif kind.startswith(_TREES):
                found += _branches(path, name, file[name])
    return found


def parquet_columns(path: Path) -> list[Stored]:
    from pyarrow import parquet

    found: list[Stored] = []
    with parquet.ParquetFile(path, buffer_size=_READ_BYTES, pre_buffer=False) as file:
        if not (count := file.metadata.num_rows):
            raise InputError(f"{path} holds no events. Check the acquisition.")
        batch = next(file.iter_batches(_SAMPLE_ROWS, use_threads=False))
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        try:
            sample = _column_rows(column)
        except _RaggedError:
            sample = np.empty(0, object)
        found.append(_ParquetColumn(path, name, (count, *sample.shape[1:]), sample.dtype))
    return found
