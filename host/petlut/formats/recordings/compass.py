"""CAEN CoMPASS list files, BIN, CSV and ROOT: one record for each hit on a channel."""

import logging
import re
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, product, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.contract.readout import CORNERS, SENSORS
from petlut.formats.arrays import LISTERS, Stored, list_arrays, stem, unpacked
from petlut.formats.events import Recording, Roles, Rows
from petlut.formats.options import InputOptions
from petlut.formats.recordings import coincidence
from petlut.formats.recordings.event_text import TextColumns, is_hex
from petlut.formats.text.delimited import TextLayout, find_layout, key
from petlut.support.errors import InputError

COLUMNS = ("board", "channel", "timetag", "energy", "flags")

_MAGIC = 0xCAE0
_ENERGY, _CALIBRATED, _SHORT, _WAVEFORM = 1, 2, 4, 8
# A hit's flags. A fake event is a marker and no pulse; the last three report a lost PLL lock, overheating
# and an ADC's shutdown. Saturation is inside the gate, or at the input.
_FAKE = 0x8 | 0x80000 | 0x100000 | 0x200000
_SATURATED = 0x80 | 0x400
_PILED_UP = 0x8000
_FLAGS = {"saturated": _SATURATED, "piled up": _PILED_UP, "fake": _FAKE}
_MOST_CHANNELS = 4096
_MOST_LISTED = 32
_FIRST_RECORDS = 16  # that show a file to be CoMPASS 1's
_TIME, _BLOCK = "timetag", "block"
_READ_BYTES = 4 << 20
_READ_HITS = 1 << 18
_CHANNEL_IN_NAME = re.compile(r"CH\d+@")

Columns = list[NDArray[Any]]  # in the order of COLUMNS


def bin_contents(path: Path) -> int | None:
    """The header's bits that say what each record holds, or None if this file has no such header."""
    with path.open("rb") as file:
        header = int.from_bytes(file.read(2), "little")
    return header & 0xF if header & 0xFFF0 == _MAGIC else None


def _record(contents: int, version: int = 2) -> np.dtype[np.void]:
    """Everything before the samples."""
    optional = {_ENERGY: ("energy", "<u2"), _CALIBRATED: ("calibrated", "<f8"), _SHORT: ("short", "<u2")}
    return np.dtype(
        [("board", "<u2"), ("channel", "<u2"), ("timetag", "<i8")]
        + [field for bit, field in optional.items() if contents & bit]
        + [("flags", "<u4")]
        + ([("code", "u1")] * (version > 1) + [("samples", "<u4")] if contents & _WAVEFORM else [])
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


def is_version_1(start: bytes) -> bool:
    """Whether a file with no header starts with records, whose times rise on each of a few channels."""
    for contents, version in product(range(_ENERGY, 2 * _WAVEFORM, 2), (1, 2)):
        records = _whole_records(start, _record(contents, version))[0][:_FIRST_RECORDS]
        channel = records["board"].astype(np.int64) << 16 | records["channel"]
        order = np.argsort(channel, kind="stable")
        later = np.diff(records["timetag"][order])[np.diff(channel[order]) == 0]
        plausible = (records["board"] < 64) & (records["channel"] < 128) & (records["flags"] < 1 << 22)
        if len(later) >= _FIRST_RECORDS // 4 and plausible.all() and (later > 0).all():
            return True
    return False


def _bin_columns(path: Path, contents: int) -> Iterator[Columns]:
    if not contents & _ENERGY:
        raise InputError(f"{path} was saved without energies in ADC channels. Have CoMPASS save them.")
    record, rest = _record(contents), b""
    with path.open("rb") as file:
        file.seek(0 if bin_contents(path) is None else 2)
        while len(rest) < 4 * _READ_BYTES and (fresh := file.read(_READ_BYTES)):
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


def _csv_columns(path: Path) -> Iterator[Columns]:
    layout = find_layout(path, COLUMNS)
    columns = csv_columns(layout)
    if columns is None:
        raise InputError(f"{path} lacks CoMPASS's columns BOARD, CHANNEL, TIMETAG and ENERGY.")
    for values, _ in TextColumns(path, layout, columns):
        if values.dtype.kind == "f" and not np.all((np.abs(values) < 2.0**63) & (values == np.floor(values))):
            raise InputError(f"{path} has values that are not whole. Have CoMPASS save ADC channels.")
        yield [*values.astype(np.int64, copy=False).T, np.zeros(len(values), int)][: len(COLUMNS)]


def hit_arrays(arrays: Sequence[Stored]) -> list[Stored] | None:
    """COLUMNS among the branches of a ROOT file, or None if it is not CoMPASS's."""
    by_name = {key(array.name.rpartition("/")[2]).replace("timestamp", "timetag"): array for array in arrays}
    found = [by_name[name] for name in COLUMNS if name in by_name and by_name[name].dtype.kind in "iu"]
    return found if len(found) == len(COLUMNS) and len({array.shape for array in found}) == 1 else None


def _array_columns(path: Path) -> Iterator[Columns]:
    if not (arrays := hit_arrays(list_arrays(path))):
        raise InputError(f"{path} lacks CoMPASS's branches Board, Channel, Timestamp, Energy and Flags.")
    for parts in zip(*(array.parts(0, _READ_HITS) for array in arrays), strict=True):
        yield [part.astype(np.int64) for part in parts]


def _is_csv(path: Path) -> bool:
    return unpacked(path).suffix.lower() != ".bin" and bin_contents(path) is None


def _continues(path: Path) -> bool:
    """With a header of its own, run_1 may as well be another run as the second part of run."""
    return (
        path.is_file()
        and path.suffix.lower() not in LISTERS
        and (find_layout(path).header is None if _is_csv(path) else bin_contents(path) is None)
    )


def run_name(path: Path) -> str:
    """The name of a file's recording, which for a file of one channel is that of its run."""
    return _CHANNEL_IN_NAME.sub("", stem(path))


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


def _width(options: InputOptions) -> int:
    """The inputs of one block."""
    if options.input_names or not options.channels:
        return len(options.input_names or CORNERS)
    return len(options.channels) if len(options.channels) % len(CORNERS) else len(CORNERS)


class CompassRecording(Recording):
    """Hits joined into events by time stamp. Each group of channels is a block, numbered from 0."""

    def __init__(self, path: Path, options: InputOptions) -> None:
        width = _width(options)
        self._channels = options.channels or tuple(range(width))
        self._blocks, spare = divmod(len(self._channels), width)
        if spare or width not in SENSORS or len(self._channels) > _MOST_CHANNELS:
            raise InputError(
                f"--channels names {len(self._channels)} channels, and the readout takes {width} for each "
                "block. Check both."
            )
        blocks = (_BLOCK,) * (self._blocks > 1)
        roles = Roles(tuple(f"ch{k}" for k in range(width)), (_TIME, *blocks), blocks)
        super().__init__(path, roles, run_name(path))
        self._files, self._window_ns = run_files(path), options.coincidence_ns
        self._seen: Counter[tuple[int, int]] = Counter()  # hits on each board and channel
        self.flagged: Counter[str] = Counter()  # hits of the chosen channels in the last pass, by their flag
        self.spoilt = 0  # events of the last pass that were left out for a saturated or piled-up hit

    def files(self) -> list[Path]:
        return [path for run in self._files for path in run]

    def _input_of(self, source: tuple[int, int]) -> int:
        """The input that a board's channel feeds, or -1."""
        channels = self._channels
        if source in channels:
            return channels.index(source)
        if source[1] not in channels:
            return -1
        if any(other != source and other[1] == source[1] and other not in channels for other in self._seen):
            raise InputError(
                f"{self.path} has a channel {source[1]} on several boards. Name the board, as in "
                f"--channels {source[0]}:0-{len(self.roles.inputs) - 1}."
            )
        return channels.index(source[1])

    def _hits(self, files: list[Path]) -> Iterator[NDArray[np.void]]:
        contents = bin_contents(files[0])
        for path in files:
            if path.suffix.lower() in LISTERS:
                parts = _array_columns(path)
            else:
                parts = _csv_columns(path) if contents is None else _bin_columns(path, contents)
            for board, channel, time, energy, flags in parts:
                sources = board.astype(np.int64) << 16 | channel
                present, counts = np.unique(sources, return_counts=True)
                if len(present) > _MOST_CHANNELS or np.any(np.abs(energy) >= 2**31):
                    raise InputError(f"{path} is damaged, or not laid out as CoMPASS 2 writes it.")
                pairs = [divmod(source, 1 << 16) for source in present.tolist()]
                self._seen.update(dict(zip(pairs, counts.tolist(), strict=True)))
                inputs = np.array([self._input_of(pair) for pair in pairs], int)[
                    present.searchsorted(sources)
                ]
                hits = np.empty(len(sources), coincidence.HIT)
                hits["time"], hits["charge"], hits["input"] = time, energy, inputs
                hits["spoilt"] = flags & (_SATURATED | _PILED_UP) != 0
                chosen = flags[inputs >= 0]
                self.flagged.update({name: np.count_nonzero(chosen & bits) for name, bits in _FLAGS.items()})
                yield hits.compress((inputs >= 0) & (flags & _FAKE == 0))

    def _why_none(self) -> str:
        fed, width = {self._input_of(source) for source in self._seen}, len(self.roles.inputs)
        if self.spoilt:
            return f"All {self.spoilt:,} have a hit flagged as saturated or piled up. Check the acquisition."
        if fed >= set(range(width)):
            return (
                f"No {width} hits fall within {self._window_ns:g} ns. "
                "Widen --coincidence-ns, or check --channels."
            )
        seen = ", ".join(f"{board}:{channel}" for board, channel in sorted(self._seen)[:_MOST_LISTED])
        return (
            f"It has {self._seen.total():,} hits, on BOARD:CHANNEL {seen or 'none'}, and an event needs "
            f"{width} channels. Name the block's with --channels."
        )

    def _report(self, complete: NDArray[np.int64]) -> None:
        log, said = logging.getLogger(__name__), f"{complete.sum():,} events, {self.incomplete:,} incomplete"
        if self.spoilt:
            said += f", {self.spoilt:,} left out for a flagged hit"
        if flagged := [f"{hits:,} {name}" for name, hits in self.flagged.items() if hits]:
            said += f". Hits dropped for their flags: {', '.join(flagged)}"
        if others := sum(hits for source, hits in self._seen.items() if self._input_of(source) < 0):
            said += f". {others:,} hits are on other channels, which --channels can make further blocks of"
        log.info("%s: %s.", self.name, said)
        for block in np.flatnonzero(complete == 0):
            log.warning("%s: block %d of --channels has no complete event.", self.name, block)

    def _rows(self, others: Sequence[str]) -> Iterator[Rows]:
        first_pass, complete = self.count is None, np.zeros(self._blocks, np.int64)
        self.incomplete, self.spoilt, self.flagged, self._seen = 0, 0, Counter(), Counter()
        window = min(round(1000 * self._window_ns), 2**62)
        streams = [self._hits(files) for files in self._files]
        for joined in coincidence.join(streams, len(self.roles.inputs), self._blocks, window):
            complete += np.bincount(joined.block, minlength=self._blocks)
            self.incomplete, self.spoilt = self.incomplete + joined.incomplete, self.spoilt + joined.spoilt
            columns: dict[str, NDArray[Any]] = {_TIME: joined.time, _BLOCK: joined.block}
            yield Rows(joined.charges, {name: columns[name] for name in others})
        if not complete.any():
            raise InputError(f"{self.path} holds no complete event. {self._why_none()}")
        if first_pass:
            self._report(complete)
