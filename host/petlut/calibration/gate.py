"""The one gate before everything that becomes a ROM: flashing, exports, Verilog and bitstreams."""

import logging
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from petlut.support.errors import Exit, InputError, PetlutError
from petlut.support.sentences import listed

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


def require_every_crystal(table: "Calibration", ids: NDArray[np.uint16]) -> None:
    """Refuse `ids`, the table in another resolution or encoding, if a live crystal has no bin in it."""
    lost = ~table.crystals.dead & (np.bincount(ids.ravel(), minlength=len(table.centres)) == 0)
    if table.imported:  # whose maker may have meant a crystal to have none
        lost &= np.bincount(table.table.ravel(), minlength=len(lost)) > 0
    if lost.any():
        raise InputError(
            f"At {ids.shape[0]}x{ids.shape[1]} bins, {listed('crystal', lost)} would get no bin. "
            "Use more coordinate bits, or gateware that is built for more."
        )


def admit(
    table: "Calibration", bits: int | None = None, *, force: bool = False, honours_no_crystal: bool = False
) -> NDArray[np.uint16]:
    """The crystal ids `[y, x]` that may go into a ROM of 2^bits bins a side; by default, the table's own.

    Refused are a table under review, unless `force`; one that would lose a live crystal; and one with bins
    that belong to no crystal, unless the ROM's user `honours_no_crystal`.
    """
    if not force:
        require_ok(table)
    if table.imported and table.imported.no_crystal is not None and not honours_no_crystal:
        raise InputError(
            f"{table.imported.no_crystal.mean():.1%} of this table's bins belong to no crystal, and here "
            "every bin must name one. Import it again with --fill, which gives those bins to the nearest "
            "crystal, or export it with --no-crystal for firmware that knows that value."
        )
    ids = table.table if bits is None else table.table_at(bits)
    require_every_crystal(table, ids)
    if ids.shape != table.table.shape:
        how = "bin by bin" if table.imported else "from its model"
        log.info("Requantised the %dx%d table %s, to %dx%d.", *table.table.shape, how, *ids.shape)
    return ids
