"""CAEN CoMPASS list files, BIN and CSV: one record for each hit on a channel."""

import logging
import re
import struct
from collections import Counter
from collections.abc import Iterator
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.formats.events import Recording
from petlut.formats.options import InputOptions
from petlut.formats.recordings import coincidence
from petlut.formats.recordings.event_text import integer_blocks, is_hex
from petlut.formats.text.delimited import TextLayout, find_layout, key
from petlut.support.errors import InputError

COLUMNS = ("board", "channel", "timetag", "energy", "flags")

_MAGIC = 0xCAE0
_ENERGY, _CALIBRATED, _SHORT, _WAVEFORM = 1, 2, 4, 8
_FAKE_EVENT = 0x8  # a flag: the digitiser's own marker, and no pulse
_BLOCK_BYTES = 4 << 20
_CHANNEL_IN_NAME = re.compile(r"CH\d+@")

Columns = list[NDArray[Any]]  # in the order of COLUMNS


def bin_contents(path: Path) -> int | None:
    """The header's bits that say what each record holds, or None if this file has no such header."""
    with path.open("rb") as file:
        header = int.from_bytes(file.read(2), "little")
    return header & 0xF if header & 0xFFF0 == _MAGIC else None


def _record(contents: int) -> np.dtype[np.void]:
    """Everything before the samples."""
    optional = {_ENERGY: ("energy", "<u2"), _CALIBRATED: ("calibrated", "<f8"), _SHORT: ("short", "<u2")}
    return np.dtype(
        [("board", "<u2"), ("channel", "<u2"), ("timetag", "<i8")]
        + [field for bit, field in optional.items() if contents & bit]
        + [("flags", "<u4")]
        + ([("code", "u1"), ("samples", "<u4")] if contents & _WAVEFORM else [])
    )


def _whole_records(data: bytes, record: np.dtype[np.void]) -> tuple[NDArray[np.void], int]:
    """The records in `data`, and the bytes that they take."""
    size = record.itemsize
    if "samples" not in (record.names or ()):
        return np.frombuffer(data, record, len(data) // size), len(data) // size * size
    starts, at = [], 0
    while at + size <= len(data):
        end = at + size + 2 * struct.unpack_from("<I", data, at + size - 4)[0]
        if end > len(data):
            break
        starts.append(at)
        at = end
    return np.ndarray(max(len(data) - size + 1, 0), record, data, strides=(1,))[starts], at


def _bin_blocks(path: Path, contents: int) -> Iterator[Columns]:
    if not contents & _ENERGY:
        raise InputError(f"{path} was saved without energies in ADC channels. Have CoMPASS save them.")
    record, rest = _record(contents), b""
    with path.open("rb") as file:
        file.seek(0 if bin_contents(path) is None else 2)
        while len(rest) < 4 * _BLOCK_BYTES and (fresh := file.read(_BLOCK_BYTES)):
            data = rest + fresh
            records, used = _whole_records(data, record)
            rest = data[used:]
            yield [records[name] for name in COLUMNS]
        if rest:
            raise InputError(
                f"{path} is cut or damaged in the record at byte {file.tell() - len(rest):,}. Copy it again, "
                "or truncate it to that length."
            )


def csv_columns(layout: TextLayout) -> list[int] | None:
    """Where COLUMNS are in this table, or None if it is not CoMPASS's. The flags may be absent."""
    if layout.header:
        keys = [key(name) for name in layout.header.cells]
        found = [keys.index(name) for name in COLUMNS if name in keys]
        return found if set(COLUMNS[:4]) <= set(keys) else None
    cells = layout.body[0].cells if layout.body else []
    flags = [k for k, cell in enumerate(cells) if is_hex(cell)]
    return [0, 1, 2, 3, flags[0]] if len(flags) == 1 and flags[0] in (4, 5, 6) else None


def _csv_blocks(path: Path) -> Iterator[Columns]:
    layout = find_layout(path, COLUMNS)
    columns = csv_columns(layout)
    if columns is None:
        raise InputError(f"{path} lacks CoMPASS's columns BOARD, CHANNEL, TIMETAG and ENERGY.")
    for block in integer_blocks(path, layout, columns):
        yield [*block.T, np.zeros(len(block), int)][: len(COLUMNS)]


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() != ".bin" and bin_contents(path) is None


def _continues(path: Path) -> bool:
    """With a header of its own, run_1 may as well be another run as the second part of run."""
    return path.is_file() and (
        find_layout(path).header is None if _is_csv(path) else bin_contents(path) is None
    )


def run_files(path: Path) -> list[list[Path]]:
    """The files that make one recording with `path`: for each channel's file, it and its continuations."""
    firsts = [path]
    if _CHANNEL_IN_NAME.search(path.name):
        run = _CHANNEL_IN_NAME.sub("@", path.name)
        firsts = sorted(p for p in path.parent.iterdir() if _CHANNEL_IN_NAME.sub("@", p.name) == run)
    return [
        [first, *takewhile(_continues, (first.with_stem(f"{first.stem}_{k}") for k in count(1)))]
        for first in firsts
    ]


class CompassRecording(Recording):
    """Hits joined into events by time stamp."""

    def __init__(self, path: Path, options: InputOptions) -> None:
        super().__init__(path, _CHANNEL_IN_NAME.sub("", path.stem))
        self._files, self._options = run_files(path), options
        self._seen: Counter[tuple[int, int]] = Counter()  # hits on each board and channel

    def _input_of(self, source: tuple[int, int]) -> int:
        """The input that a board's channel feeds, or -1."""
        channels = self._options.channels
        if source in channels:
            return channels.index(source)
        if source[1] not in channels:
            return -1
        if any(other != source and other[1] == source[1] and other not in channels for other in self._seen):
            example = ",".join(f"{source[0]}:{k}" for k in range(4))
            raise InputError(
                f"{self.path} has a channel {source[1]} on several boards. Name the board, as in "
                f"--channels {example}."
            )
        return channels.index(source[1])

    def _hits(self, files: list[Path]) -> Iterator[NDArray[np.void]]:
        contents = bin_contents(files[0])
        for path in files:
            blocks = _csv_blocks(path) if contents is None else _bin_blocks(path, contents)
            for board, channel, time, energy, flags in blocks:
                codes = board.astype(np.int64) << 16 | channel
                inputs = np.full(len(codes), -1)
                present, counts = np.unique(codes, return_counts=True)
                if len(present) > 4096 or np.any(np.abs(energy) >= 2**31):
                    raise InputError(f"{path} is damaged, or not laid out as CoMPASS 2 writes it.")
                for code, hits_on_it in zip(present.tolist(), counts.tolist(), strict=True):
                    self._seen[divmod(code, 1 << 16)] += hits_on_it
                    if (found := self._input_of(divmod(code, 1 << 16))) >= 0:
                        inputs[codes == code] = found
                hits = np.empty(len(codes), coincidence.HIT)
                hits["time"], hits["charge"], hits["input"] = time, energy, inputs
                yield hits.compress((inputs >= 0) & (flags & _FAKE_EVENT == 0))

    def _why_none(self) -> str:
        fed = {self._input_of(source) for source in self._seen}
        if fed >= {0, 1, 2, 3}:
            return (
                f"No four hits fall within {self._options.coincidence_ns:g} ns. "
                "Widen --coincidence-ns, or check --channels."
            )
        seen = ", ".join(f"{board}:{channel}" for board, channel in sorted(self._seen)[:32])
        return (
            f"It has {self._seen.total():,} hits, on BOARD:CHANNEL {seen or 'none'}, and an event needs four "
            "channels. Name the block's with --channels."
        )

    def _chunks(self) -> Iterator[NDArray[Any]]:
        first_pass, complete, self.incomplete = self.count is None, 0, 0
        self._seen.clear()
        window = min(round(1000 * self._options.coincidence_ns), 2**62)
        for events, incomplete in coincidence.join([self._hits(files) for files in self._files], window):
            complete += len(events)
            self.incomplete += incomplete
            yield events
        if not complete:
            raise InputError(f"{self.path} holds no complete event. {self._why_none()}")
        if first_pass:
            others = sum(hits for source, hits in self._seen.items() if self._input_of(source) < 0)
            logging.getLogger(__name__).info(
                "%s: %d events, %d incomplete%s",
                self.name,
                complete,
                self.incomplete,
                f", {others} hits on other channels" if others else "",
            )
