"""A table that was drawn elsewhere, by a lab or held by a board, as a calibration."""

import logging
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.calibration.exchange.comparison import compare_tables
from petlut.calibration.methods import DEFAULT_METHOD
from petlut.calibration.model import cells as bare
from petlut.calibration.model.cells import NONE
from petlut.calibration.model.energy import Energy
from petlut.calibration.model.imported import Imported
from petlut.calibration.model.lattice import Grid, Ids, Lattice
from petlut.calibration.result import Calibration, Crystals, Status
from petlut.contract.image import BlockImage
from petlut.contract.readout import Readout
from petlut.formats.events import Recording
from petlut.formats.layout import MIRRORS, TableLayout
from petlut.formats.luts import read_lut
from petlut.formats.options import DEFAULTS, InputOptions
from petlut.support.arrays import Mask
from petlut.support.errors import InputError
from petlut.support.files import PathLike
from petlut.support.sentences import listed

log = logging.getLogger(__name__)

_MOST_ABSENT = 0.5  # the share of crystals without a bin beyond which the grid must be wrong
_MANY_ABSENT = 0.15
_MOST_EXCESS = 0.03  # the share of events that the table may misplace beyond what the flood's own table does
_MOST_DROPPED = 0.25  # the share of counts that may fall in bins of no crystal


def _misfit(values: NDArray[np.float64], lattice: Lattice, layout: TableLayout) -> InputError:
    """Why these distinct values are not the grid's ids, with the options that would make them so."""
    first, size = layout.first_id, lattice.size
    readings = [(values, "")] + [
        (np.delete(values, end), f" --no-crystal {values[end]:.0f}") for end in (0, -1) if len(values) > 2
    ]
    remedies = [
        (f"--first-id {ids[0]:.0f}" * bool(ids[0]) + mark).strip() or "--first-id 0"
        for ids, mark in readings
        if np.ptp(ids) + 1 == size and ids[0] >= 0
    ]
    advice = f"Try {', or '.join(remedies)}." if remedies else "Check --grid, --first-id and --no-crystal."
    return InputError(
        f"The table has {len(values)} values from {values[0]:.0f} to {values[-1]:.0f}, but the ids of a "
        f"{lattice} grid run from {first} to {first + size - 1}. {advice}"
    )


def _cells(stored: NDArray[np.generic], lattice: Lattice, layout: TableLayout) -> Ids:
    if stored.ndim != 2 or stored.dtype.kind not in "iuf" or not stored.size:
        raise InputError(f"A table is a 2D array of crystal ids, not {stored.shape} of {stored.dtype}.")
    values, where = np.unique(layout.from_file(stored).astype(np.float64).ravel(), return_inverse=True)
    if not (np.isfinite(values) & (values == np.floor(values))).all():
        raise InputError(
            "The table holds values that are not whole numbers. Give the crystal ids, not a flood."
        )
    ids = layout.ids(lattice.size)
    named = values != layout.no_crystal
    if not np.isin(values[named], ids).all() or named.sum() <= (1 - _MOST_ABSENT) * lattice.size:
        raise _misfit(values, lattice, layout)
    crystals = np.full(len(values), NONE)
    crystals[named] = np.argsort(ids)[values[named].astype(np.intp) - layout.first_id]
    return crystals[where].reshape(layout.from_file(stored).shape)


def _filled(cells: Ids) -> NDArray[np.uint16]:
    if (cells == NONE).any():
        from scipy import ndimage

        cells = cells[
            *ndimage.distance_transform_edt(cells == NONE, return_distances=False, return_indices=True)
        ]
    return cells.astype(np.uint16)


def _absent(cells: Ids, lattice: Lattice) -> Mask:
    return ~np.isin(np.arange(lattice.size), cells)


def _without_flood(cells: Ids, lattice: Lattice, readout: Readout, layout: TableLayout) -> Calibration:
    zeros, never, holes = np.zeros(lattice.size), np.zeros(lattice.size, bool), cells == NONE
    unknown = np.full(lattice.size, np.nan)
    return Calibration(
        lattice=lattice,
        table=_filled(cells),
        flood=np.zeros(cells.shape, np.float32),
        mixture=bare.model_of(cells, lattice),
        method=DEFAULT_METHOD,
        status=Status.OK,
        reason="Imported, and not checked against a flood.",
        estimated_error=0.0,
        crystals=Crystals(zeros, unknown, unknown, zeros, _absent(cells, lattice), never, never),
        readout=readout,
        imported=Imported(layout, holes if holes.any() else None),
    )


def _doubts_of_order(cells: Ids, lattice: Lattice, layout: TableLayout) -> list[str]:
    centres = bare.moments(cells, lattice.size)[0]
    if (order := bare.order_of(centres, lattice)) is None:
        return [f"The table's cells do not lie in the order of a {lattice} grid: check --grid."]
    if order != MIRRORS[0]:
        stored = np.arange(4).reshape(2, 2)
        mend = next(
            m for m in MIRRORS if (m.to_file(stored) == layout.to_file(order.from_file(stored))).all()
        )
        return [
            f"The ids run {bare.in_words(order)}, and petlut's run {bare.in_words(MIRRORS[0])}. If the file "
            f"lies another way than the flood, import it with {str(mend) or 'no --transpose or flip'}. If "
            "only its numbering differs, add --renumber."
        ]
    if (wrong := bare.out_of_order(centres, lattice)).any():
        return [f"Out of order among their neighbours: {listed('crystal', wrong)}."]
    absent = _absent(cells, lattice)
    whole_line = any(len(line.crystals) > 1 and absent[line.crystals].all() for line in lattice.lines)
    if whole_line or absent.mean() > _MANY_ABSENT:
        return [f"The table has no bin for {listed('crystal', absent)}: check --grid."]
    return []


def _fit(table: Calibration, cells: Ids, data: ArrayLike | Recording, in_order: bool) -> Calibration:
    """petlut's own calibration of the data, started from the table's cells."""
    from petlut.calibration.calibrator import calibrate
    from petlut.calibration.numbering.cleaning import checked_flood
    from petlut.calibration.recording import calibrate_events

    if isinstance(data, Recording) or np.shape(data)[1:] == (table.readout.channels,):
        events = data if isinstance(data, Recording) else np.asarray(data)
        return calibrate_events(events, table.lattice, table.readout)
    flood, start = checked_flood(data), None
    if in_order:
        peaks = flood.astype(np.float64) ** 2 + 1e-9  # draws each cell's middle onto its peak
        start = replace(
            table,
            flood=flood,
            mixture=bare.model_of(bare.resampled(cells, flood.shape), table.lattice, peaks),
        )
    return calibrate(flood, table.lattice, like=start, readout=table.readout)


def _judged(table: Calibration, fit: Calibration) -> tuple[Calibration, list[str]]:
    """The fit with the imported cells in place of its own, and what speaks against those."""
    assert table.imported
    errors, cells = fit.mixture.errors(table.table), table.cells_at(fit.flood.shape)
    x, y = np.clip(fit.centres.astype(int), 0, np.array(fit.flood.shape[::-1]) - 1).T
    astray = (cells[y, x] != np.arange(fit.lattice.size)) & ~fit.crystals.dead & ~fit.crystals.merged
    error, holes = fit.mixture.error(errors), table.imported.no_crystal
    dropped = np.zeros(cells.shape, bool) if holes is None else bare.resampled(holes, cells.shape)
    lost = fit.flood[dropped].sum() / fit.flood.sum()
    comparison = compare_tables(fit, table)

    doubts = []
    if astray.any():
        doubts.append(f"The flood's peak lies in another crystal's cell for {listed('crystal', astray)}.")
    elif error > fit.estimated_error + _MOST_EXCESS:
        doubts.append("The table's boundaries are far from the flood's valleys.")
    if comparison.explanation:
        doubts.append(
            f"The table is like the flood's own {comparison.explanation}: check the layout of both."
        )
    if lost > _MOST_DROPPED:
        doubts.append(f"The table gives {lost:.0%} of the flood's counts to no crystal.")
    remark = (
        f"Imported: it misplaces an estimated {error:.1%} of events, and a table drawn from this flood "
        f"{fit.estimated_error:.1%}."
    )
    counts = np.bincount(cells[~dropped], fit.flood[~dropped], fit.lattice.size).astype(np.float64)
    judged = replace(
        fit,
        table=table.table,
        reason=f"{fit.reason} {remark}".strip(),
        estimated_error=error,
        crystals=replace(fit.crystals, counts=counts, error=errors, doubtful=fit.crystals.doubtful | astray),
        imported=replace(table.imported, has_flood=True),
    )
    return judged, doubts


def import_table(
    lut: PathLike | ArrayLike,
    grid: Grid,
    layout: TableLayout | None = None,
    *,
    flood: ArrayLike | Recording | None = None,
    readout: Readout | None = None,
    renumber: bool = False,
    fill: bool = False,
    options: InputOptions = DEFAULTS,
) -> Calibration:
    """A lab's own table as a calibration. Its cells are kept bin for bin.

    Args:
        lut: the crystal ids, or a file of them: raw, or in any format of a flood.
        layout: how the ids are stored. The result remembers it, for `export_table`.
        flood: the block's flood `[y, x]` or its events, against which the table is judged.
        renumber: give the crystals petlut's ids, if the file counts them from another corner or by columns.
        fill: give the bins of no crystal to the nearest crystal, as a petlut board needs.
        options: how to read the file.
    """
    lattice, layout = Lattice.of(grid), layout or TableLayout()
    if isinstance(lut, str | os.PathLike):
        lut = read_lut(Path(lut), options, signed=(layout.no_crystal or 0) < 0)
    stored = np.asarray(lut)
    cells = _cells(stored, lattice, layout)
    layout = replace(layout, dtype=stored.dtype.str, fortran=np.isfortran(stored))
    if renumber and (order := bare.order_of(bare.moments(cells, lattice.size)[0], lattice)) not in (
        None,
        MIRRORS[0],
    ):
        log.info("The file counts its crystals %s. They get petlut's ids.", bare.in_words(order))
        layout = replace(layout, numbers=tuple(bare.numbers(lattice, order).tolist()))
        cells = _cells(stored, lattice, layout)

    doubts = _doubts_of_order(cells, lattice, layout)
    table = _without_flood(cells, lattice, readout or Readout(), layout)
    if fill:
        table = replace(table, imported=Imported(layout))
    if flood is not None:
        table, of_the_fit = _judged(table, _fit(table, cells, flood, in_order=not doubts))
        doubts = doubts or of_the_fit
    if doubts:
        return replace(table, status=Status.REVIEW, reason=" ".join([*doubts, table.reason]))
    return table


def table_of_image(image: BlockImage, grid: "Grid | None" = None) -> Calibration:
    """What a board holds, as a table that gives the same image again. Without `grid`, the cells show it."""
    with_gains = int(np.count_nonzero(image.gains))
    lattice = Lattice.of(grid) if grid else bare.likeliest_lattice(image.table, with_gains)
    if (least := max(int(image.table.max()) + 1, with_gains)) > lattice.size or 0 < with_gains < lattice.size:
        raise InputError(
            f"The block has {least} crystals, and the grid {lattice} has {lattice.size}. Check --grid."
        )
    table = _without_flood(image.table.astype(np.intp), lattice, image.readout, TableLayout())
    energy = None
    if with_gains:
        energy = Energy.of_words(image.gains[:with_gains], image.bend, image.readout, image.window)
    reason = "Read back from a board, which does not record whether it was ok. Not checked against a flood."
    return replace(table, energy=energy, reason=reason)
