"""Putting a table on a board, and reading it back."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from petlut.board.device import Board, BoardError
from petlut.calibration.model.board_image import image_for
from petlut.contract.image import BlockImage
from petlut.contract.protocol import Feature, Holding

if TYPE_CHECKING:  # reading a board back needs none of the calibrator's libraries
    from petlut.calibration.result import Calibration

log = logging.getLogger(__name__)

_NO_GAINS = (
    "The table has no gains, so every energy reads 0 and the energy window rejects nothing. "
    "Calibrate from events to get them"
)


@dataclass(frozen=True)
class Flashed:
    crc: int
    stored: bool  # whether the table comes back after a power cut
    written: bool  # False if the block had it already
    wire_bytes: int  # in both directions
    has_gains: bool

    def __str__(self) -> str:
        done = f"flashed and verified ({self.wire_bytes:,} bytes)" if self.written else "already current"
        lasting = "" if self.stored else ", until the power is cut"
        return f"{done}, CRC {self.crc:08x}{lasting}" + ("" if self.has_gains else f". {_NO_GAINS}")


def flash(
    board: Board, table: "Calibration", block: int = 0, *, force: bool = False, store: bool = True
) -> Flashed:
    """Give `table` to a block, unless it has it. `force` admits a table under review.

    With `store`, it also goes into the board's flash memory, if there is one. Whatever goes wrong, the
    block is left with its old table or the new one, whole.
    """
    return flash_image(board, image_for(table, board.description, force=force), block, store=store)


def flash_image(board: Board, image: BlockImage, block: int = 0, *, store: bool = True) -> Flashed:
    traffic = board.link.traffic
    before = traffic.sent + traffic.received
    if store and Feature.FLASH not in board.description.features:
        log.warning("The board on %s has no flash memory, so a power cut loses its table.", board.name)
        store = False
    holding = Holding.STORED if store else Holding.VOLATILE
    state = board.state(block)
    written = state.crc != image.crc or state.holding < holding
    if written:
        board.load(block, image, holding)
        state = board.state(block)
        if state.crc != image.crc or state.holding < holding:
            raise BoardError(
                f"Block {block} on {board.name} should hold a {holding.name.lower()} table with CRC "
                f"{image.crc:08x}, but holds {state.holding.name.lower()}, {state.crc:08x}. Flash it again."
            )
    sent = traffic.sent + traffic.received - before
    return Flashed(image.crc, state.holding == Holding.STORED, written, sent, bool(image.gains.any()))


def readback(board: Board, block: int = 0) -> BlockImage:
    """What a block is using: `.table`, `.gains`, `.window` and `.readout`."""
    if not board.state(block).has_table:
        raise BoardError(f"Block {block} on {board.name} holds no table. Flash one first.")
    return board.read_image(block)
