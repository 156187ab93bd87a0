"""A person's part in a calibration: pinned centres, dead crystals, and the decision on the block."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from petlut.calibration.calibrator import calibrate
from petlut.calibration.methods import DEFAULT_METHOD
from petlut.calibration.model.energy import Energy
from petlut.calibration.result import Calibration, Corrections, Status
from petlut.formats.text.delimited import read_table
from petlut.support.errors import InputError
from petlut.support.files import PathLike

Pins = Mapping[int, tuple[float, float]]


_ALIASES = {"id": "crystal", "crystal_id": "crystal", "column": "col"}
_ACCEPTED = "Accepted in review."
_DOUBTED = "Left in doubt in review."
# A cell that keeps this share of its counts through a refit keeps its measured photopeak.
_SAME_CELL = 0.8
# Pins follow a drift of their neighbours that is above this share of the flood's side.
_LEAST_DRIFT = 0.003
_NEIGHBOURS = 4


def read_pins(path: PathLike, grid: tuple[int, int]) -> dict[str, Pins]:
    """Read columns `x` and `y`, with `crystal` or with `row` and `col`, and optionally `block`.

    Returns the pins by block name; without a `block` column, they are all under "".
    """
    table = read_table(path, ["x", "y"], aliases=_ALIASES)
    rows, cols = grid
    ids = None
    if "row" in table and "col" in table:
        row, col = table.integers("row"), table.integers("col")
        for line in np.flatnonzero((row < 0) | (row >= rows) | (col < 0) | (col >= cols)).tolist():
            where = f"row {row[line]}, col {col[line]}"
            raise table.error(line, f"{where} is outside a {rows}x{cols} grid. Count both from 0.")
        ids = row * cols + col
    if "crystal" in table:
        stated = table.integers("crystal")
        for line in np.flatnonzero((stated < 0) | (stated >= rows * cols)).tolist():
            raise table.error(line, f"a {rows}x{cols} grid has crystals 0 to {rows * cols - 1}.")
        for line in np.flatnonzero(stated != (stated if ids is None else ids)).tolist():
            raise table.error(line, f"crystal {stated[line]} is not row * {cols} + col. Mend one of them.")
        ids = stated
    if ids is None:
        raise InputError(f"{path} does not say which crystals it pins. Add 'crystal', or 'row' and 'col'.")
    blocks = table.text("block") if "block" in table else [""] * len(table)
    xs, ys = table.numbers("x").tolist(), table.numbers("y").tolist()
    pins: defaultdict[str, dict[int, tuple[float, float]]] = defaultdict(dict)
    spots: dict[tuple[str, float, float], int] = {}
    for line, (block, crystal, x, y) in enumerate(zip(blocks, ids.tolist(), xs, ys, strict=True)):
        if "block" in table and not block:
            raise table.error(line, "the block has no name.")
        if pins[block].setdefault(crystal, (x, y)) != (x, y):
            raise table.error(line, f"crystal {crystal} is pinned in two places. Keep one.")
        if (other := spots.setdefault((block, x, y), crystal)) != crystal:
            raise table.error(line, f"crystal {other} is pinned at the same place. Keep one.")
    return dict(pins)


def is_corrected(result: Calibration) -> bool:
    return bool(result.corrections.pins or result.corrections.dead or result.provenance.decision)


def decide(result: Calibration, *, accepted: bool) -> Calibration:
    """`result` as a person accepted it, or left it in doubt. What the calibrator said stays in the reason."""
    remarks = result.reason.removeprefix(_ACCEPTED).removeprefix(_DOUBTED).strip()
    return replace(
        result,
        status=Status.OK if accepted else Status.REVIEW,
        reason=f"{_ACCEPTED if accepted else _DOUBTED} {remarks}".strip(),
        corrections=replace(result.corrections, accepted=accepted),
        provenance=replace(result.provenance, decision="accepted" if accepted else "doubted"),
    )


def _same_numbering(old: Calibration, new: Calibration) -> bool:
    """Whether each of `new`'s live crystals stands in the cell that has its id in `old`."""
    height, width = new.flood.shape
    x, y = np.clip(new.centres, 0, [width - 1, height - 1]).astype(int).T
    return bool(np.all((old.cells_at((height, width))[y, x] == np.arange(len(x))) | new.crystals.dead))


def inherited(old: Calibration, shape: tuple[int, ...], pins: Pins) -> Corrections:
    """`old`'s corrections on a flood of this shape. The `pins` of a new file replace the last file's."""
    superseded = old.provenance.pinned_by_file if pins else ()
    across, down = shape[1] / old.flood.shape[1], shape[0] / old.flood.shape[0]
    kept = {k: (x * across, y * down) for k, (x, y) in old.corrections.pins.items() if k not in superseded}
    return Corrections({**kept, **pins}, old.corrections.dead)


def followed(old: Calibration, new: Calibration, fixed: Pins) -> Corrections:
    """`new`'s corrections, with each pin but the `fixed` moved as its neighbours have moved since `old`."""
    pins, side = dict(new.corrections.pins), np.array(new.flood.shape[::-1])
    free = ~(old.crystals.dead | new.crystals.dead | np.isin(np.arange(len(new.centres)), list(pins)))
    before = old.centres[free] * side / old.flood.shape[::-1]
    moves = new.centres[free] - before
    if free.any() and not np.array_equal(old.flood, new.flood):
        for crystal in pins.keys() - fixed.keys():
            nearest = np.argsort(np.hypot(*(before - pins[crystal]).T))[:_NEIGHBOURS]
            move = np.median(moves[nearest], axis=0)
            if np.hypot(*move / side) > _LEAST_DRIFT:
                pins[crystal] = tuple(np.clip(move + pins[crystal], 0, side).round(2).tolist())
    return replace(new.corrections, pins=pins)


def with_decision_of(old: Calibration, new: Calibration) -> Calibration:
    """`new` with the decision on `old`, which holds only for the same numbering of the same data."""
    decided = old.provenance.decision and old.provenance.input == new.provenance.input
    return decide(new, accepted=old.corrections.accepted) if decided and _same_numbering(old, new) else new


def method_for(corrections: Corrections, wanted: str) -> str:
    """Only the default method can hold pins and dead crystals."""
    return DEFAULT_METHOD if corrections.pins or corrections.dead else wanted


def _carried_energy(energy: Energy, old: Calibration, new: Calibration) -> Energy:
    """Photopeaks belong to places in the flood, so they follow the cells and not the ids."""
    count = len(energy.photopeak)
    pairs = new.cells_at(new.flood.shape) * count + old.cells_at(new.flood.shape)
    shared = np.bincount(pairs.ravel(), new.flood.ravel(), count * count).reshape(count, count)
    most, source = shared.max(axis=1), shared.argmax(axis=1)
    source = np.where(most > 0, source, np.arange(count))
    same = most > _SAME_CELL * np.maximum(shared.sum(axis=1), shared.sum(axis=0)[source])
    measured = same & energy.measured[source] & ~new.crystals.dead
    resolution = np.where(measured, energy.resolution[source], np.nan)
    return replace(energy, photopeak=energy.photopeak[source], resolution=resolution, measured=measured)


def refit(saved: Calibration, corrections: Corrections) -> Calibration:
    """Fit a table's own flood again under other corrections. Any earlier decision lapses."""
    result = calibrate(
        saved.flood,
        saved.grid,
        method=method_for(corrections, saved.method),
        bits=saved.bits,
        like=saved,
        corrections=replace(corrections, accepted=False),
        readout=saved.readout,
    )
    untouched = dict(saved.corrections.pins.items() & corrections.pins.items())
    provenance = replace(
        saved.provenance,
        **result.provenance.stored(),
        pinned_by_file=tuple(crystal for crystal in saved.provenance.pinned_by_file if crystal in untouched),
        decision=None,
    )
    if saved.energy is None:
        return replace(result, provenance=provenance)
    # The events are not at hand. Without its recipe the table is out of date, so that the next batch
    # measures the photopeaks in the new cells.
    provenance = replace(provenance, recipe=None)
    return replace(result, energy=_carried_energy(saved.energy, saved, result), provenance=provenance)
