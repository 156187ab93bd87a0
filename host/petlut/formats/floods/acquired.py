"""A flood that says how its events were placed.

The file is an ordinary .npy with a second array after the first, as two calls of `numpy.save` leave it.
Other programs read the flood alone, and the record stays with it through every copy and rename.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from petlut.contract.readout import Readout
from petlut.formats.arrays import Flat, list_arrays, write_npy
from petlut.support.errors import InputError
from petlut.support.files import PathLike

_RECORD = np.dtype([("adc_bits", "u1"), ("pedestals", "<u2", 4), ("corners", "<U4")])
_FIELDS = tuple(_RECORD.names or ())


def write_flood(path: PathLike, counts: ArrayLike, readout: Readout) -> None:
    write_npy(path, counts, np.array(tuple(getattr(readout, name) for name in _FIELDS), _RECORD))


def recorded_readout(path: PathLike) -> Readout | None:
    """The readout of a flood that `write_flood` saved; None for any other file."""
    path = Path(path)
    if path.suffix.lower() != ".npy":
        return None
    (flood,) = list_arrays(path)
    assert isinstance(flood, Flat)
    with path.open("rb") as file:
        file.seek(flood.offset + flood.nbytes)
        if not (start := file.peek(1)[:6]) or not np.lib.format.MAGIC_PREFIX.startswith(start):
            return None
        try:
            record = np.lib.format.read_array(file, allow_pickle=False)
        except Exception as error:  # numpy lets its tokenizer's errors through as well as its own
            raise InputError(f"{path} is cut or damaged after its flood ({error}). Copy it again.") from None
    if (record.dtype, record.shape) != (_RECORD, ()):
        return None
    return Readout(*(record[name].tolist() for name in _FIELDS))


def readout_of(path: PathLike, given: Readout) -> Readout:
    """`given`, completed by what the flood records. To contradict the record is an error."""
    if (recorded := recorded_readout(path)) is None:
        return given
    for name in _FIELDS:
        if getattr(given, name) not in (getattr(recorded, name), getattr(Readout, name)):
            raise InputError(
                f"{path} was acquired with {name.replace('_', ' ')} {getattr(recorded, name)}, not "
                f"{getattr(given, name)}. Leave that option out, or acquire the flood again with it."
            )
    return replace(recorded, form=given.form)
