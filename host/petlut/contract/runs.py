"""The run-length code in which images and floods travel, and in which images rest in flash.

A run is a control byte, the word's low byte, and its high byte unless that is 0. The control byte holds
the length less one, plus `WIDE` if a high byte follows.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.support.errors import InputError

WIDE = 0x80
MAX_RUN = 128


def starts(words: ArrayLike) -> NDArray[np.int64]:
    """The address of each run's first word, and of the end."""
    index = np.arange(np.size(words))
    changed = np.diff(np.asarray(words, np.int32), prepend=-1) != 0
    since_change = index - np.maximum.accumulate(index * changed)
    return np.append(np.flatnonzero(since_change % MAX_RUN == 0), index.size)


def _coded(words: ArrayLike) -> tuple[bytes, NDArray[np.int64], NDArray[np.int64]]:
    """The code, then the word address and the byte offset of each run and of the end."""
    values = np.asarray(words, dtype=np.uint16)
    addresses = starts(values)
    high, low = np.divmod(values[addresses[:-1]], 256)
    wide = high > 0
    cells = np.stack([np.diff(addresses) - 1 + WIDE * wide, low, high], axis=1).astype(np.uint8)
    sizes = 2 + wide
    return cells[np.arange(3) < sizes[:, None]].tobytes(), addresses, np.append(0, np.cumsum(sizes))


def encode(words: ArrayLike) -> bytes:
    return _coded(words)[0]


def pieces(words: ArrayLike, limit: int) -> Iterator[tuple[int, bytes]]:
    """The code in whole runs of at most `limit` bytes (3 or more), each with its first word's address."""
    code, addresses, offsets = _coded(words)
    first = 0
    while offsets[first] < len(code):
        end = max(first + 1, int(np.searchsorted(offsets, offsets[first] + limit, side="right")) - 1)
        yield int(addresses[first]), code[offsets[first] : offsets[end]]
        first = end


def decode(code: bytes, count: int) -> NDArray[np.uint16]:
    """The first `count` words of `code`; any bytes after them are ignored."""
    values, lengths, total, at = [], [], 0, 0
    while total < count:
        if at >= len(code) or (end := at + 2 + code[at] // WIDE) > len(code):
            raise InputError(f"The compressed data ends after {total} of {count} words.")
        values.append(int.from_bytes(code[at + 1 : end], "little"))
        lengths.append(code[at] % WIDE + 1)
        total += lengths[-1]
        at = end
    return np.repeat(np.array(values, np.uint16), lengths)[:count]
