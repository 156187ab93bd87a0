"""A block as one row of figures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petlut.calibration.result import Calibration, Status

_SEVERITY = {Status.FAILED: 0, Status.REVIEW: 1, Status.OK: 2}


@dataclass(frozen=True)
class BlockRow:
    """One line of summary.csv. A failed block has no figures."""

    block: str
    status: Status
    reason: str
    estimated_error: float | None = None
    grid: str = ""
    counts: float | None = None
    dead: int | None = None
    merged: int | None = None
    doubtful: int | None = None
    peak_to_valley: float | None = None  # this and the next two are medians over the crystals
    photopeak: float | None = None
    energy_resolution: float | None = None
    pins: int | None = None
    decision: str = ""
    source: str = ""
    without_photopeak: int | None = None  # live crystals that have their neighbours' gain
    trims: str = ""  # what to multiply each input's gain by, to balance the block

    @classmethod
    def of(cls, block: str, result: Calibration) -> "BlockRow":
        crystals, energy = result.crystals, result.energy

        def median(values: np.ndarray) -> float | None:
            known = values[np.isfinite(values)]
            return float(f"{np.median(known):.4g}") if known.size else None

        return cls(
            block,
            result.status,
            result.reason,
            float(f"{result.estimated_error:.6g}"),
            str(result.lattice),
            float(result.flood.sum(dtype=np.float64)),
            int(crystals.dead.sum()),
            int(crystals.merged.sum()),
            int(crystals.doubtful.sum()),
            median(crystals.peak_to_valley[~crystals.dead]),
            median(energy.photopeak[energy.measured]) if energy else None,
            median(energy.resolution[energy.measured]) if energy else None,
            len(result.corrections.pins),
            result.provenance.decision or "",
            result.provenance.source or "",
            int((~energy.measured & ~crystals.dead).sum()) if energy else None,
            " ".join(f"{trim:.3f}" for trim in (energy and energy.trims) or ()),
        )

    @property
    def faults(self) -> int:
        """The crystals that are dead, merged, in doubt or without a gain of their own."""
        return sum(filter(None, (self.dead, self.merged, self.doubtful, self.without_photopeak)))


def worst_first(rows: Sequence[BlockRow]) -> list[BlockRow]:
    """By status, then by the number of faulty crystals, then by the estimated error."""
    return sorted(rows, key=lambda row: (_SEVERITY[row.status], -row.faults, -(row.estimated_error or 0)))
