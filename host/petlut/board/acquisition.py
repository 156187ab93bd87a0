"""Collecting a flood or raw events on a board."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from petlut.board.device import Board, BoardError
from petlut.contract import energy
from petlut.contract.image import BlockImage
from petlut.contract.protocol import FLOOD_BITS, Collect, Feature, Holding
from petlut.contract.readout import Readout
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

    @property
    def saturated(self) -> int:
        return int(np.count_nonzero(self.counts == (1 << FLOOD_BITS) - 1))


@dataclass(frozen=True, eq=False)
class RawEvents:
    charges: NDArray[np.uint16]  # (N, 4), as digitised
    missed: int  # that came while the link could not keep up
    seconds: float
    readout: Readout  # that the block would apply to them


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
        return count >= self.events or self.left <= 0


def acquire_flood(
    board: Board,
    block: int = 0,
    *,
    events: int | None = None,
    seconds: float | None = None,
    in_window: bool = False,
    pedestals: tuple[int, int, int, int] | None = None,
    corners: str | None = None,
) -> Flood:
    """Clear, collect and read a flood: of `events` or for `seconds`, whichever ends first; else of a million.

    `in_window` keeps only events inside the energy window of the block's table. The block's own pedestals
    and corner order apply, unless others are given. Ctrl-C ends the collecting and keeps the flood.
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
        elapsed, flooded = limits.elapsed, board.counters(block).flooded
        if not flooded:
            raise _no_events(board, block, elapsed)
        flood = Flood(board.read_flood(block).astype(np.uint32), flooded, elapsed, image.readout)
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
    """Record raw charges: `events` of them or for `seconds`, whichever ends first; else 100,000.

    Ctrl-C ends the recording and keeps it. If the link fails, `RecordingCutError` has what arrived.
    """
    _require(board, Feature.RECORD, "record raw events")
    limits = _Limits(board, events, seconds, RAW_EVENTS, MOST_RAW_EVENTS)
    readout = _held(board, block).readout
    board.start(block, Collect.EVENTS, MOST_FLOOD_EVENTS)
    limits.start()
    recorded = bytearray()

    def charges() -> NDArray[np.uint16]:
        return np.frombuffer(recorded, np.uint16).reshape(-1, 4)[: limits.events]

    try:
        with suppress(KeyboardInterrupt), progress("Recording", total=limits.total, unit="event") as bar:
            for batch in _batches(board, block, limits):
                recorded.extend(batch.tobytes())
                bar.update(len(batch))
        elapsed = limits.elapsed
        board.stop(block)
        missed = board.counters(block).missed
    except PetlutError as error:
        if recorded:
            raise RecordingCutError(error, charges()) from error
        raise
    if not recorded:
        raise _no_events(board, block, elapsed)
    return RawEvents(charges(), missed, elapsed, readout)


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


@contextmanager
def _reading_out(
    board: Board, block: int, pedestals: tuple[int, int, int, int] | None, corners: str | None
) -> Iterator[BlockImage]:
    """The image in force for a flood. A table that has to make way for another readout is put back after."""
    state, held = board.state(block), _held(board, block)
    readout = Readout(
        board.layout.adc_bits, pedestals or held.readout.pedestals, corners or held.readout.corners
    )
    if readout == held.readout:
        yield held
        return
    wanted = BlockImage.build(board.layout, readout=readout)
    if state.has_table:
        log.info("Block %d identifies no events until the flood is done.", block)
    board.load(block, wanted, Holding.READOUT)
    try:
        yield wanted
    finally:
        try:
            board.load(block, held, max(state.holding, Holding.READOUT))
        except LinkError:
            log.warning(
                "Block %d could not get its table back. Power the board off and on, or flash it.", block
            )
