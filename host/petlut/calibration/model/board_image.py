"""From a calibration to the image that one kind of board needs."""

import logging
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from petlut.calibration import gate
from petlut.contract import boundaries
from petlut.contract.image import BlockImage
from petlut.contract.protocol import Description, Feature
from petlut.support.errors import InputError

if TYPE_CHECKING:  # reading a board back needs none of the calibrator's libraries
    from petlut.calibration.result import Calibration

log = logging.getLogger(__name__)

_PLAIN = "Use gateware built without --max-grid."


def image_for(table: "Calibration", board: Description, *, force: bool = False) -> BlockImage:
    """The table at the board's resolution and in its encoding, with its gains, window and readout.

    A table that the board cannot hold or honour is refused, and so is one under review, unless `force`.
    """
    ids = gate.admit(table, board.coord_bits, force=force)
    if board.max_grid:
        ids = _as_boundaries(table, ids, board.max_grid)
    elif (crystals := len(table.centres)) > board.max_crystals:
        raise InputError(
            f"The table has {crystals} crystals, but the board holds {board.max_crystals}. "
            "Use gateware built for more crystals."
        )
    energy = table.energy
    image = BlockImage.build(
        board.layout,
        ids,
        table.readout,
        energy.photopeak / table.readout.energy_unit if energy else None,
        energy.window_kev if energy else None,
        saturation=energy.saturation if energy else None,
        columns=table.grid[1],
    )
    if image.bend and Feature.SATURATION not in board.features:
        raise InputError(
            "The table corrects for saturation, and the board's gateware cannot, so its energies would be "
            "wrong. Build the gateware again with this petlut."
        )
    return image


def _as_boundaries(
    table: "Calibration", ids: NDArray[np.uint16], most: boundaries.Grid
) -> NDArray[np.uint16]:
    rows, columns = table.grid[:2]
    if rows * columns != len(table.centres):
        raise InputError(f"The table has two layers, but the board keeps the boundaries of one. {_PLAIN}")
    if rows > most[0] or columns > most[1]:
        raise InputError(
            f"The table has {rows}x{columns} crystals, but the board holds {most[0]}x{most[1]}. "
            "Use gateware built with a larger --max-grid."
        )
    projected, bins, moved = boundaries.project(ids, columns, table.flood)
    change = f"{bins:,} of its {ids.size:,} bins, with {100 * moved:.2g}% of its counts"
    if moved >= boundaries.MOST_MOVED:
        raise InputError(
            f"The board keeps a table as boundaries, which would give other crystals to {change}; the limit "
            f"is {boundaries.MOST_MOVED:.2%}. {_PLAIN}"
        )
    if bins:
        gate.require_every_crystal(table, projected)
        log.info("Keeping the table as boundaries gives other crystals to %s.", change)
    return projected
