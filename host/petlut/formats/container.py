"""The container of a `.plut` file: a JSON header and named arrays under one checksum (docs/table-file.md)."""

import hashlib
import json
import math
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.support.errors import InputError
from petlut.support.files import PathLike

MAGIC = b"\x89PLUT\r\n\x1a"
VERSION = 2  # it only adds keys and arrays to version 1, so one reader serves both
MAX_BYTES = 256 << 20  # of the file, and of its arrays unpacked; the largest flood and table take 96 MiB

_PREFIX = struct.Struct("<8sII")
_DIGEST = hashlib.sha256().digest_size
_TYPES = ("<u2", "<f4", "<f8", "|b1")


def packed(header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    stored = {
        name: np.ascontiguousarray(array, array.dtype.newbyteorder("<")) for name, array in arrays.items()
    }
    index = [{"name": name, "type": array.dtype.str, "shape": array.shape} for name, array in stored.items()]
    text = json.dumps({**header, "arrays": index}, sort_keys=True, allow_nan=False).encode()
    data = zlib.compress(b"".join(array.tobytes() for array in stored.values()), level=1)
    body = _PREFIX.pack(MAGIC, VERSION, len(text)) + text + data
    return body + hashlib.sha256(body).digest()


def read_container(path: PathLike) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """The header and arrays. Contents that have a right checksum but make no sense raise ValueError."""
    with Path(path).open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise InputError(
                f"{path} is not a petlut table. Give a .plut file that `petlut calibrate` wrote."
            )
        if Path(path).stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than any table can be ({MAX_BYTES >> 20} MiB).")
        contents = MAGIC + file.read()
    body = contents[:-_DIGEST]
    if len(body) < _PREFIX.size or hashlib.sha256(body).digest() != contents[-_DIGEST:]:
        raise InputError(
            f"{path} is cut short or corrupted: its checksum is wrong. Copy it or calibrate again."
        )
    _, version, length = _PREFIX.unpack_from(body)
    if not 1 <= version <= VERSION:
        raise InputError(
            f"{path} has format version {version}; this petlut reads 1 to {VERSION}. Upgrade petlut."
        )
    header = json.loads(body[_PREFIX.size : _PREFIX.size + length])
    data = bytearray(zlib.decompressobj().decompress(body[_PREFIX.size + length :], MAX_BYTES))
    arrays, offset = {}, 0
    for entry in header.pop("arrays"):
        if entry["type"] not in _TYPES:
            raise ValueError(f"an array has the type {entry['type']!r}")
        array = np.frombuffer(data, entry["type"], math.prod(entry["shape"]), offset)
        arrays[entry["name"]] = array.reshape(entry["shape"]).copy()
        offset += array.nbytes
    return header, arrays
