"""Collecting a flood or raw events on a board."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from petlut.board.device import Board, BoardError
from petlut.contract import energy
from petlut.contract.image import BlockImage
from petlut.contract.protocol import FLOOD_BITS, Collect, Feature, Holding
from petlut.contract.readout import Readout
from petlut.formats.floods.acquired import EventWriter
from petlut.support.errors import InputError, LinkError, PetlutError
from petlut.support.progress import progress

log = logging.getLogger(__name__)

FLOOD_EVENTS = 1_000_000
RAW_EVENTS = 100_000
MOST_FLOOD_EVENTS = (1 << 32) - 1
MOST_RAW_EVENTS = 200_000_000  # 1.6 GB, and over three hours at 1 Mbaud
_POLL_SECONDS = 0.05
_QUIET_SECONDS = 3.0


@dataclass(frozen=True, eq=False)
class Flood:
    counts: NDArray[np.uint32]  # [y, x]
    events: int  # that went into it; more than its sum if bins saturated
    seconds: float
    readout: Readout  # with which the board placed the events
    whole: bool = True  # False if it was interrupted, or the events stopped coming

    @property
    def saturated(self) -> int:
        return int(np.count_nonzero(self.counts == (1 << FLOOD_BITS) - 1))


@dataclass(frozen=True, eq=False)
class RawEvents:
    charges: NDArray[np.uint16]  # (N, channels), as digitised
    missed: int  # that came while the link could not keep up
    seconds: float
    readout: Readout  # that the block would apply to them


@dataclass(frozen=True)
class Recorded:
    """What a recording took in."""

    events: int
    missed: int  # that came while the link could not keep up
    seconds: float
    whole: bool  # False if it was interrupted, or the events stopped coming


class RecordingCutError(LinkError):
    """The link or the board failed during a recording. `charges` are the events that had arrived."""

    def __init__(self, cause: PetlutError, charges: NDArray[np.uint16]) -> None:
        super().__init__(str(cause))
        self.charges = charges


class _Limits:
    """Ends an acquisition at its count or its time; with no time given, also when events stop coming."""

    def __init__(
        self, board: Board, events: int | None, seconds: float | None, usual: int, most: int
    ) -> None:
        if events is not None and not 0 < events <= most:
            raise InputError(f"Ask for 1 to {most:,} events, not {events:,}.")
        if seconds is not None and not 0 < seconds < math.inf:
            raise InputError(f"Acquire for a time above 0 s, not {seconds:g}.")
        self.events = events or (most if seconds else usual)
        self.total = None if seconds and not events else self.events
        self._seconds, self._clock = seconds, board.link.port.clock
        self.start()

    def start(self) -> None:
        self._began = self._last_event = self._clock()
        self._count = 0
        self.met = False  # whether the count or the time that was asked for has been reached

    @property
    def elapsed(self) -> float:
        return self._clock() - self._began

    @property
    def left(self) -> float:
        return math.inf if self._seconds is None else self._seconds - self.elapsed

    def reached(self, count: int) -> bool:
        if count > self._count:
            self._count, self._last_event = count, self._clock()
        if self._seconds is None and self._clock() - self._last_event > _QUIET_SECONDS:
            if count:
                log.warning("No event came for %g s, so the acquisition ends early.", _QUIET_SECONDS)
            return True
        self.met = count >= self.events or self.left <= 0
        return self.met


def acquire_flood(
    board: Board,
    block: int = 0,
    *,
    events: int | None = None,
    seconds: float | None = None,
    in_window: bool = False,
    pedestals: tuple[int, ...] | None = None,
    corners: str | None = None,
    save: Callable[[Flood], object] = lambda _: None,
) -> Flood:
    """Clear, collect and read a flood: of `events` or for `seconds`, whichever ends first; else of a million.

    `in_window` keeps only events inside the energy window of the block's table. The block's own pedestals
    and corner order apply, unless others are given. Ctrl-C ends the collecting and keeps the flood.
    `save` is given the flood while the board still has it, so that `fetch_flood` can make good a failure.
    """
    _require(board, Feature.FLOOD, "collect floods")
    limits = _Limits(board, events, seconds, FLOOD_EVENTS, MOST_FLOOD_EVENTS)
    with _reading_out(board, block, pedestals, corners) as image:
        if in_window and image.window == energy.WINDOW_OFF:
            raise InputError(
                f"Block {block} has no energy window for this readout. Flash a table made from events first."
            )
        board.start(block, Collect.FLOOD | (Collect.IN_WINDOW if in_window else 0), limits.events)
        limits.start()
        taken = 0
        with suppress(KeyboardInterrupt), progress("Acquiring", total=limits.total, unit="event") as bar:
            while not limits.reached(taken):
                board.link.pause(min(_POLL_SECONDS, limits.left))
                before, taken = taken, limits.events - board.counters(block).remaining
                bar.update(taken - before)
        board.stop(block)
        elapsed = limits.elapsed
        if not (flood := _read_flood(board, block, elapsed, image.readout, limits.met)):
            raise _no_events(board, block, elapsed)
        save(flood)
    return flood


def fetch_flood(
    board: Board, block: int = 0, *, pedestals: tuple[int, ...] | None = None, corners: str | None = None
) -> Flood:
    """The flood that the board still has, as after an unplugged cable; its collecting ends.

    The board does not remember how it placed the events. The block's present readout is taken, with any
    `pedestals` and `corners` that are given.
    """
    _require(board, Feature.FLOOD, "collect floods")
    readout = _changed(_held(board, block).readout, pedestals, corners)
    board.stop(block)
    if not (flood := _read_flood(board, block, math.nan, readout, whole=False)):
        raise BoardError(
            f"The board on {board.name} holds no flood. A power cut or a new acquisition clears it."
        )
    return flood


def _read_flood(board: Board, block: int, seconds: float, readout: Readout, whole: bool) -> Flood | None:
    if not (flooded := board.counters(block).flooded):
        return None
    flood = Flood(board.read_flood(block).astype(np.uint32), flooded, seconds, readout, whole)
    if flood.saturated:
        log.warning(
            "%d bins are full, at %d counts. Acquire fewer events.", flood.saturated, flood.counts.max()
        )
    elif flood.counts.sum() != flooded:
        raise BoardError(
            f"The flood holds {flood.counts.sum():,} events, but the board counted {flooded:,}. "
            "It may have restarted: acquire again."
        )
    return flood


def acquire_events(
    board: Board, block: int = 0, *, events: int | None = None, seconds: float | None = None
) -> RawEvents:
    """Record raw charges into memory: `events` of them or for `seconds`, whichever ends first; else 100,000.

    Ctrl-C ends the recording and keeps it. If the link fails, `RecordingCutError` has what arrived.
    """
    limits, readout = _prepared(board, block, events, seconds)
    kept = bytearray()

    def charges() -> NDArray[np.uint16]:
        return np.frombuffer(kept, np.uint16).reshape(-1, readout.channels)

    try:
        done = _record(board, block, limits, lambda batch: kept.extend(batch.tobytes()))
    except PetlutError as error:
        if kept:
            raise RecordingCutError(error, charges()) from error
        raise
    return RawEvents(charges(), done.missed, done.seconds, readout)


def record_events(
    board: Board, path: Path, block: int = 0, *, events: int | None = None, seconds: float | None = None
) -> Recorded:
    """As `acquire_events`, but into a new .npy, .csv or .tsv file, with the block's readout.

    Whatever ends the recording, the file has the events that had arrived. If none had, there is no file.
    """
    limits, readout = _prepared(board, block, events, seconds)
    with EventWriter(path, readout) as file:
        return _record(board, block, limits, file.append)


def _prepared(board: Board, block: int, events: int | None, seconds: float | None) -> tuple[_Limits, Readout]:
    _require(board, Feature.RECORD, "record raw events")
    return _Limits(board, events, seconds, RAW_EVENTS, MOST_RAW_EVENTS), _held(board, block).readout


def _record(
    board: Board, block: int, limits: _Limits, keep: Callable[[NDArray[np.uint16]], object]
) -> Recorded:
    board.start(block, Collect.EVENTS, MOST_FLOOD_EVENTS)
    limits.start()
    count = 0
    with suppress(KeyboardInterrupt), progress("Recording", total=limits.total, unit="event") as bar:
        for batch in _batches(board, block, limits):
            if len(batch := batch[: limits.events - count]):
                keep(batch)
                count += len(batch)
                bar.update(len(batch))
    elapsed = limits.elapsed
    board.stop(block)
    if not count:
        raise _no_events(board, block, elapsed)
    return Recorded(count, board.counters(block).missed, elapsed, limits.met)


def _batches(board: Board, block: int, limits: _Limits) -> Iterator[NDArray[np.uint16]]:
    """Raw events up to a limit, and then those that still wait in the recorder."""
    batches, count = board.recorded(block), 0
    while not limits.reached(count):
        yield (batch := next(batches))
        count += len(batch)
    board.stop(block)
    while count < limits.events and len(batch := next(batches)):
        yield batch
        count += len(batch)


def _require(board: Board, feature: Feature, what: str) -> None:
    if feature not in board.description.features:
        raise InputError(f"The board's configuration, {board.description.name}, cannot {what}.")


def _no_events(board: Board, block: int, seconds: float) -> BoardError:
    return BoardError(
        f"No usable event came from block {block} on {board.name} in {seconds:.1f} s. "
        "Check the source, the detector and --block; --seconds waits longer."
    )


def _held(board: Board, block: int) -> BlockImage:
    return board.read_image(block) if board.state(block).holding else BlockImage.build(board.layout)


def _changed(readout: Readout, pedestals: tuple[int, ...] | None, corners: str | None) -> Readout:
    return readout.changed(pedestals=pedestals or readout.pedestals, corners=corners or readout.corners)


@contextmanager
def _reading_out(
    board: Board, block: int, pedestals: tuple[int, ...] | None, corners: str | None
) -> Iterator[BlockImage]:
    """The image in force for a flood. A table that has to make way for another readout is put back after."""
    state, held = board.state(block), _held(board, block)
    readout = _changed(held.readout, pedestals, corners)
    if readout == held.readout:
        yield held
        return
    wanted = BlockImage.build(board.layout, readout=readout)
    if state.has_table:
        log.info("Block %d identifies no events until the flood is done.", block)
    board.load(block, wanted, Holding.READOUT)
    try:
        yield wanted
        # The flood is cleared, because a later fetch would take it for one of the block's own readout.
        board.start(block, Collect(0), 0)
    finally:
        try:
            board.load(block, held, max(state.holding, Holding.READOUT))
        except LinkError:
            log.warning(
                "Block %d could not get its table back. Power the board off and on, or flash it.", block
            )
