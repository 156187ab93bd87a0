"""What the blocks of one run can tell each other: their grid, and a start for one that is in doubt."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from petlut.calibration.calibrator import calibrate
from petlut.calibration.methods import DEFAULT_METHOD
from petlut.calibration.model.lattice import Lattice
from petlut.calibration.quality.changes import Changes
from petlut.calibration.result import Calibration, Status
from petlut.calibration.scanner.corrections import is_corrected
from petlut.calibration.scanner.summary import BlockRow

# One sister may be shifted by a line against the block; two that give the same numbering are believed.
WITNESSES = 2


def usual_grid(rows: Sequence[BlockRow]) -> Lattice | None:
    """The commonest grid of the `ok` blocks, if most have it or may have it with a dark edge."""
    votes = Counter(Lattice.of(row.grid) for row in rows if row.status == Status.OK)
    usual = max(votes, key=lambda grid: (votes[grid], grid.size), default=None)
    if usual is None:
        return None
    backing = sum(count for grid, count in votes.items() if grid == usual or lacks_an_edge(grid, usual))
    return usual if 2 * backing > votes.total() else None


def lacks_an_edge(seen: Lattice, usual: Lattice) -> bool:
    """Whether a `usual` block would look like `seen` if a line at its edge were dark."""
    return (
        len(seen.layers) == len(usual.layers)
        and seen != usual
        and bool(np.isin(np.subtract(usual.layers, seen.layers), (0, 1)).all())
    )


def witnesses(rows: Sequence[BlockRow], grid: str) -> list[str]:
    """The soundest blocks of this grid, or none if there are too few."""
    sound = [row for row in rows if row.status == Status.OK and row.grid == grid and not row.decision]
    sound.sort(key=lambda row: (row.faults, row.estimated_error))
    return [row.block for row in sound[:WITNESSES]] if len(sound) >= WITNESSES else []


def agreed_start(table: Calibration, sisters: Sequence[Calibration]) -> Calibration | None:
    """The fit of a doubtful table's flood that every sister leads to, if that one leaves no doubt."""
    if table.method != DEFAULT_METHOD or is_corrected(table) or not table.crystals.doubtful.any():
        return None
    fits: list[Calibration] = []
    for sister in sisters:
        fits.append(calibrate(table.flood, table.lattice, like=sister, readout=table.readout))
        if fits[-1].status != Status.OK or Changes.between(fits[0], fits[-1]).any_crystal:
            return None
    return fits[0]
