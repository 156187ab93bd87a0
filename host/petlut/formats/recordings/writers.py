"""Records of any number, streamed to a .csv, .tsv, .npy, .parquet or .h5 file."""

import csv
import io
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.support.errors import InputError
from petlut.support.files import PathLike, replacing

Records = NDArray[np.void]

_NPY_ALIGNMENT = 64
_COUNT_DIGITS = 20
_HDF5_CHUNK_ROWS = 1 << 15
_ARROW_ROWS = 1 << 17  # Arrow's writers hold several copies of these
_FORMULA = r"^( *[-=+@\t\r])"  # what a spreadsheet would run


class _OutgrownError(Exception):
    """A later record needs wider types than the file was begun with."""

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self.dtype = dtype


def _fields(records: Records) -> dict[str, NDArray[Any]]:
    return {name: records[name] for name in records.dtype.names or ()}


def common_type(a: np.dtype[np.void], b: np.dtype[np.void]) -> np.dtype[np.void]:
    """Records that hold the values of both. A column of a text file shows its type only as it is read."""
    return a if a == b else np.dtype([(name, np.promote_types(a[name], b[name])) for name in a.names or ()])


def _of_one_type(chunks: Iterable[Records], dtype: np.dtype[np.void] | None) -> Iterator[Records]:
    begun = False
    for chunk in chunks:
        needed = chunk.dtype if dtype is None else common_type(dtype, chunk.dtype)
        if begun and needed != dtype:
            # Text gets room to spare, or ever longer names would each start the file again.
            roomy = [
                (n, f"U{needed[n].itemsize // 2}" if needed[n].kind == "U" else needed[n])
                for n in _fields(chunk)
            ]
            raise _OutgrownError(np.dtype(roomy))
        begun, dtype = True, needed
        yield chunk.astype(needed, copy=False)


def _npy_header(dtype: np.dtype[np.void], count: int) -> bytes:
    """As long for every count, so that it can be written again at the end."""
    text = f"{{'descr': {dtype.descr!a}, 'fortran_order': False, 'shape': ({count:{_COUNT_DIGITS}},)}}"
    start = np.lib.format.magic(2, 0)
    text += " " * (-(len(start) + 4 + len(text) + 1) % _NPY_ALIGNMENT) + "\n"
    return start + struct.pack("<I", len(text)) + text.encode()


def _npy(path: Path, empty: Records, chunks: Iterable[Records]) -> None:
    count = 0
    with path.open("wb") as file:
        file.write(_npy_header(empty.dtype, 0))
        for chunk in chunks:
            file.write(chunk.view(np.uint8).data)
            count += len(chunk)
        file.seek(0)
        file.write(_npy_header(empty.dtype, count))


def _plain(values: NDArray[Any]) -> NDArray[Any]:
    """Text as Python's strings, and numbers side by side in this processor's byte order."""
    if values.dtype.kind == "S":
        values = np.char.decode(values, errors="replace")
    if values.dtype.kind == "U":
        return values.astype(object)
    return np.ascontiguousarray(values, values.dtype.newbyteorder("="))


def _arrow(records: Records) -> Any:
    import pyarrow

    columns = {name: _plain(values) for name, values in _fields(records).items()}
    return pyarrow.table(
        {n: pyarrow.array(v, pyarrow.string() if v.dtype == object else None) for n, v in columns.items()}
    )


def _arrow_tables(chunks: Iterable[Records]) -> Iterator[Any]:
    for chunk in chunks:
        for start in range(0, len(chunk), _ARROW_ROWS):
            yield _arrow(chunk[start : start + _ARROW_ROWS])


def _text(path: Path, empty: Records, chunks: Iterable[Records]) -> None:
    import pyarrow
    from pyarrow import compute
    from pyarrow import csv as arrow_csv

    def spelled(column: Any) -> Any:
        if pyarrow.types.is_string(column.type):
            return compute.replace_substring_regex(column, _FORMULA, r"'\1")
        return column.cast(pyarrow.uint8()) if pyarrow.types.is_boolean(column.type) else column

    separator, header = "\t" if path.suffix.lower() == ".tsv" else ",", io.StringIO()
    names = [re.sub(_FORMULA, r"'\1", name) for name in _fields(empty)]
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names)
    with path.open("wb") as file:
        file.write(header.getvalue().encode())
        for table in _arrow_tables(chunks):
            options = arrow_csv.WriteOptions(include_header=False, delimiter=separator)
            arrow_csv.write_csv(pyarrow.table([*map(spelled, table.columns)], names), file, options)


def _parquet(path: Path, empty: Records, chunks: Iterable[Records]) -> None:
    from pyarrow import parquet

    with path.open("wb") as file, parquet.ParquetWriter(file, _arrow(empty).schema) as writer:
        for table in _arrow_tables(chunks):
            writer.write_table(table)


def _hdf5(path: Path, empty: Records, chunks: Iterable[Records]) -> None:
    import h5py

    def stored(values: NDArray[Any]) -> NDArray[Any]:
        return values.astype("M8[ns]").view(np.int64) if values.dtype.kind == "M" else _plain(values)

    with h5py.File(path, "w", track_order=True) as file:
        datasets = {}
        for name, values in _fields(empty).items():
            dtype = h5py.string_dtype() if values.dtype.kind in "SU" else stored(values).dtype
            datasets[name] = file.create_dataset(
                name.replace("/", "_"), (0,), dtype, maxshape=(None,), chunks=(_HDF5_CHUNK_ROWS,)
            )
        for chunk in chunks:
            for name, dataset in datasets.items():
                dataset.resize((len(dataset) + len(chunk),))
                dataset[len(dataset) - len(chunk) :] = stored(chunk[name])


_WRITERS = {".csv": _text, ".tsv": _text, ".npy": _npy, ".parquet": _parquet, ".h5": _hdf5, ".hdf5": _hdf5}


def check_suffix(path: PathLike) -> None:
    if Path(path).suffix.lower() not in _WRITERS:
        raise InputError(
            f"Give the output one of the suffixes {', '.join(_WRITERS)}; {path} has none of them."
        )


def write_records(path: PathLike, read: Callable[[], Iterable[Records]]) -> None:
    """Write atomically the chunks that `read()` yields. It is called again if a column outgrows its type."""
    check_suffix(path)
    write, dtype = _WRITERS[Path(path).suffix.lower()], None
    while True:
        try:
            with replacing(path) as scratch:
                chunks = iter(read()) if write is _text else _of_one_type(read(), dtype)
                if (first := next(chunks, None)) is None:
                    raise InputError("There are no events to write.")
                empty, chunks = first[:0].copy(), chain(iter([first]), chunks)
                del first
                write(scratch, empty, chunks)
            return
        except _OutgrownError as outgrown:
            dtype = outgrown.dtype
