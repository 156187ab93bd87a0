"""Floods and events from a board, in files that record the board's readout.

A .npy file has a second array after the first, as two calls of `numpy.save` leave it. Other programs read
the first alone, and the record stays with it through every copy and rename. Text has a comment instead.
"""

import io
import json
import os
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.contract.readout import Readout
from petlut.formats.arrays import Flat, list_arrays, write_npy
from petlut.support.errors import InputError
from petlut.support.files import PathLike

_SEPARATORS = {".csv": ",", ".tsv": "\t"}

_FIELD = "petlut_readout"
_COMMENT = b"# petlut readout: "
_FIRST_FIELDS = ("adc_bits", "pedestals", "corners")  # of the record that petlut 0.1 put after a flood
_LONGEST_RECORD = 1 << 16  # bytes, with any events that a killed recording left before it
_CODE = np.dtype("<u2")


def _record(readout: Readout, *, raw: bool) -> bytes:
    return json.dumps({"readout": readout.stored(), "raw": raw}).encode()


def _as_array(record: bytes) -> NDArray[np.void]:
    return np.array((record,), [(_FIELD, f"S{len(record)}")])


def write_flood(path: PathLike, counts: ArrayLike, readout: Readout) -> None:
    write_npy(path, counts, _as_array(_record(readout, raw=False)))


class EventWriter:
    """A new file of raw events that can be read after every `append`, however the process ends."""

    def __init__(self, path: Path, readout: Readout) -> None:
        self.path, self._channels = path, readout.channels
        self._separator = _SEPARATORS.get(path.suffix.lower())
        record, tail = _record(readout, raw=True), io.BytesIO()
        if self._separator:
            # Not every program skips a comment, so there is none where there is nothing to say.
            comment = b"" if readout == Readout() else _COMMENT + record + b"\n"
            names = [name if not name.isdecimal() else f"ch{name}" for name in readout.names]
            self._text_head = comment + self._separator.join(names).encode() + b"\n"
        else:
            np.save(tail, _as_array(record))
        self._tail = tail.getvalue()
        self._whole = (0, len(self._head(0)))  # events, and where they end; always replaced in one step
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("xb", buffering=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Undo an `append` that did not finish. A file that got no event is removed."""
        count, end = self._whole
        with self._file:
            if count:
                self._write(end, self._tail)
                self._file.truncate()
                self._write(0, self._head(count))
                os.fsync(self._file.fileno())
        if not count:
            self.path.unlink()

    def append(self, charges: NDArray[np.uint16]) -> None:
        """The record moves on first and the header counts the events last, so no step spoils the file."""
        if self._separator:
            data = "".join(self._separator.join(map(str, row)) + "\n" for row in charges.tolist()).encode()
        else:
            data = charges.astype(_CODE).tobytes()
        count, end = self._whole
        self._write(end + len(data), self._tail)
        self._write(end, data)
        self._write(0, self._head(count + len(charges)))
        self._whole = (count + len(charges), end + len(data))

    def _head(self, count: int) -> bytes:
        if self._separator:
            return self._text_head
        head = io.BytesIO()  # NumPy leaves room in it for the first axis to grow
        about = {"descr": _CODE.str, "fortran_order": False, "shape": (count, self._channels)}
        np.lib.format.write_array_header_1_0(head, about)
        return head.getvalue()

    def _write(self, position: int, data: bytes) -> None:
        self._file.seek(position)
        while data:
            data = data[self._file.write(data) :]


def _record_in(path: Path) -> bytes | None:
    if path.suffix.lower() in _SEPARATORS:
        with path.open("rb") as file:
            line = file.readline(_LONGEST_RECORD)
        return line.removeprefix(_COMMENT) if line.startswith(_COMMENT) else None
    if path.suffix.lower() != ".npy":
        return None
    (first,) = list_arrays(path)
    assert isinstance(first, Flat)
    with path.open("rb") as file:
        file.seek(max(first.offset + first.nbytes, path.stat().st_size - _LONGEST_RECORD))
        rest = file.read()
    magic = np.lib.format.MAGIC_PREFIX
    if not rest or (magic not in rest and not magic.startswith(rest)):
        return None
    array = np.lib.format.read_array(io.BytesIO(rest[rest.rfind(magic) :]), allow_pickle=False)
    if array.dtype.names == _FIRST_FIELDS:
        return _record(Readout(*(array[name].tolist() for name in _FIRST_FIELDS)), raw=False)
    return array[_FIELD].item() if array.dtype.names == (_FIELD,) else None


def _recorded(path: Path) -> tuple[Readout | None, bool]:
    """The readout, and whether the file holds raw events."""
    try:
        if (record := _record_in(path)) is None:
            return None, False
        keys = json.loads(record)
        readout, raw = keys["readout"], keys["raw"]
        if raw and not any(readout["pedestals"]):  # A board that was told none; the events may show some.
            del readout["pedestals"]
        return Readout.restored(readout), raw
    except (InputError, OSError):
        raise
    except Exception as error:  # numpy lets its tokenizer's errors through as well as its own
        raise InputError(
            f"The record of the readout in {path} is cut or damaged ({error}). Copy it again."
        ) from None


def recorded_readout(path: PathLike) -> Readout | None:
    """The readout in a file that `petlut acquire` saved; None for any other file."""
    return _recorded(Path(path))[0]


def readout_of(path: PathLike, given: Readout) -> Readout:
    """What the file records, with whatever `given` states. A flood was made with its record, which stands."""
    recorded, raw = _recorded(Path(path))
    if recorded is None:
        return given
    stated = given.unusual
    stated.pop("pedestals", None)
    if given.pedestals_stated:
        stated["pedestals"] = given.pedestals
    for name, value in stated.items():
        if not raw and name != "form" and value != getattr(recorded, name):
            raise InputError(
                f"{path} was acquired with {name.replace('_', ' ')} {getattr(recorded, name)}, not "
                f"{value}. Leave that option out, or acquire the flood again with it."
            )
    return recorded.changed(**stated)
