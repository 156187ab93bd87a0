"""From a calibration to the image that one kind of board needs."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from petlut.calibration import gate
from petlut.contract import boundaries
from petlut.contract.image import BlockImage, require_readout
from petlut.contract.protocol import Description, Feature
from petlut.support.errors import InputError, PetlutError

if TYPE_CHECKING:  # reading a board back needs none of the calibrator's libraries
    from petlut.calibration.result import Calibration

log = logging.getLogger(__name__)

_PLAIN = "Use gateware built without --max-grid."


def image_for(table: "Calibration", board: Description, *, force: bool = False) -> BlockImage:
    """The table at the board's resolution and in its encoding, with its gains, window and readout.

    A table that the board cannot hold or honour is refused, and so is one under review, unless `force`.
    """
    ids = gate.admit(table, board.coord_bits, force=force)
    require_readout(board.layout, table.readout)  # first, since more room would not help such a table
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


def images_for(
    tables: "Sequence[Calibration]", board: Description, *, force: bool = False
) -> list[BlockImage]:
    """The images of blocks 0 and up. Among several tables, a refusal says whose it is."""
    images = []
    for block, table in enumerate(tables):
        try:
            images.append(image_for(table, board, force=force))
        except PetlutError as error:
            if len(tables) == 1:
                raise
            raise type(error)(f"Block {block}: {error}") from error
    return images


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
    counted = table.flood.any()
    whole = "its counts" if counted else "its area"
    change = f"{bins:,} of its {ids.size:,} bins, with {100 * moved:.2g}% of {whole}"
    if moved >= boundaries.MOST_MOVED:
        advice = "" if counted else " Or import the table with --flood, so that empty bins do not count."
        raise InputError(
            f"The board keeps a table as boundaries, which would give other crystals to {change}; the limit "
            f"is {boundaries.MOST_MOVED:.2%}. {_PLAIN}{advice}"
        )
    if bins:
        gate.require_every_crystal(table, projected)
        log.info("Keeping the table as boundaries gives other crystals to %s.", change)
    return projected
