"""From a calibration to the image that one kind of board needs."""

import logging
from typing import TYPE_CHECKING

from petlut.contract.image import BlockImage
from petlut.contract.protocol import Description
from petlut.support.errors import Exit, InputError, PetlutError

if TYPE_CHECKING:  # reading a board back needs none of the calibrator's libraries
    from petlut.calibration.result import Calibration

log = logging.getLogger(__name__)


class UnderReviewError(PetlutError):
    """A person has yet to look at this table."""

    exit_status = Exit.NOT_OK


def require_ok(table: "Calibration") -> None:
    if table.status != "ok":
        raise UnderReviewError(
            f"The table is under review. {table.reason.rstrip('.')}. "
            "Mend or accept it with `petlut review`, or use it as it is with --force."
        )


def image_for(table: "Calibration", board: Description, *, force: bool = False) -> BlockImage:
    """The table at the board's resolution, with its gains, window, pedestals and corner order.

    A table that the board cannot hold or honour is refused, and so is one under review, unless `force`.
    """
    if not force:
        require_ok(table)
    if (crystals := len(table.centres)) > board.max_crystals:
        raise InputError(
            f"The table has {crystals} crystals, but the board holds {board.max_crystals}. "
            "Use gateware built for more crystals."
        )
    side = 1 << board.coord_bits
    ids = table.table_at(board.coord_bits)
    if table.table.shape != ids.shape:
        if lost := sorted(set(table.table.ravel().tolist()) - set(ids.ravel().tolist()) - _dead(table)):
            raise InputError(
                f"At the board's {side}x{side} bins, {len(lost)} of the table's crystals would get no bin "
                f"(the first is {lost[0]}). Use gateware built for more coordinate bits."
            )
        rows, cols = table.table.shape
        log.info("Requantised the %dx%d table from its model, to the board's %dx%d.", rows, cols, side, side)
    energy = table.energy
    photopeaks, window = (energy.photopeak, energy.window_kev) if energy else (None, None)
    return BlockImage.build(board.layout, ids, table.readout, photopeaks, window)


def _dead(table: "Calibration") -> set[int]:
    return set(table.crystals.dead.nonzero()[0].tolist())
