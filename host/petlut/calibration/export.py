"""A calibration as ROM images, an array or a spreadsheet."""

import json
import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from petlut.calibration import gate
from petlut.calibration.model.cells import resampled
from petlut.calibration.result import Calibration
from petlut.contract import energy, rom
from petlut.contract.readout import checked_bits
from petlut.formats import luts
from petlut.formats.layout import TableLayout
from petlut.formats.luts import SHEETS
from petlut.formats.roms import ENCODERS, Rom
from petlut.formats.text.delimited import write_table
from petlut.support.errors import InputError
from petlut.support.files import PathLike, replacing_together, write_atomically

log = logging.getLogger(__name__)

_WORD_BITS = 16
_TYPES = ("u1", "<u2", "<i2", "<i4", "<u4")  # from the narrowest

Values = NDArray[np.int64]


def crystal_columns(calibration: Calibration, shape: tuple[int, ...]) -> dict[str, list[object]]:
    """A value for each crystal, or None. Positions and widths are in bins of a table of `shape`."""
    crystals, found, lattice = calibration.crystals, calibration.energy, calibration.lattice
    scale = np.divide(shape, calibration.flood.shape)[::-1]
    measured = calibration.flood.any()
    columns = {
        "crystal": np.arange(lattice.size),
        "row": lattice.row,
        "col": lattice.col,
        "x": calibration.centres[:, 0] * scale[0],
        "y": calibration.centres[:, 1] * scale[1],
        "counts": crystals.counts if measured else None,
        "fwhm": crystals.width * np.sqrt(scale.prod()),
        "peak_to_valley": crystals.peak_to_valley,
        "error": crystals.error if measured else None,
        "dead": crystals.dead,
        "merged": crystals.merged,
        "doubtful": crystals.doubtful,
        "photopeak": found.photopeak if found else None,
        "resolution": found.resolution if found else None,
        "photopeak_measured": found.measured if found else None,
        "gain": found.words(calibration.readout)[0] if found else None,
        "saturation": found.saturation if found else None,
        "efficiency": found.efficiency if found else None,
        "layer": lattice.layer,
    }
    return {
        name: [None] * lattice.size if cells is None else cells.tolist() for name, cells in columns.items()
    }


def _layout_for(calibration: Calibration, asked: TableLayout | None) -> TableLayout:
    """An imported table goes out as it came in, unless another layout is asked for."""
    if not calibration.imported:
        return asked or TableLayout()
    own = calibration.imported.layout
    if asked is None and str(own):
        log.info("Writing the layout that the table was imported in: %s.", own)
    if asked is None or str(asked) == str(own):
        return replace(own, dtype=asked.dtype) if asked and asked.dtype else own
    if str(own) or own.numbers:
        log.info(
            "Writing the layout %s, and not the one that the table was imported in (%s).",
            str(asked) or "of petlut",
            f"{own}{' --renumber' * bool(own.numbers)}".strip(),
        )
    return asked


def _stored(calibration: Calibration, ids: NDArray[np.uint16], layout: TableLayout) -> Values:
    values = layout.ids(calibration.lattice.size)[ids]
    holes = calibration.imported.no_crystal if calibration.imported else None
    if holes is not None and layout.no_crystal is not None:
        values[resampled(holes, ids.shape)] = layout.no_crystal
    return layout.to_file(values)


def _typed(values: Values, layout: TableLayout, suffix: str) -> NDArray[np.generic]:
    usual = _TYPES if suffix in (".bin", *luts.RAW_SUFFIXES) else _TYPES[1:]
    for name in [layout.dtype] if layout.dtype else usual:
        if np.array_equal(typed := values.astype(name, order="F" if layout.fortran else "C"), values):
            return typed
    raise InputError(
        f"Values from {values.min()} to {values.max()} do not fit the type {np.dtype(name).name}. "
        "Give a wider --type."
    )


def _ids_rom(calibration: Calibration, values: Values, layout: TableLayout, name: str) -> Rom:
    """A negative value for no crystal is in two's complement, so -1 is all ones."""
    rom.coord_bits(values)
    mark = layout.no_crystal or 0
    bits = rom.id_bits(max(layout.first_id + calibration.lattice.size - min(mark, 0), mark + 1))
    if bits > _WORD_BITS:
        raise InputError(f"A ROM's words have up to {_WORD_BITS} bits, too few for --no-crystal {mark}.")
    about = f"petlut: the crystal id of a {calibration.lattice} block at address {_address(values, layout)}"
    return Rom((values.ravel() % (1 << bits)).astype(np.uint16), bits, name, about)


def _address(values: Values, layout: TableLayout) -> str:
    height, width = layout.from_file(values).shape
    x, y = f"({width - 1} - x)" if layout.flip_x else "x", f"({height - 1} - y)" if layout.flip_y else "y"
    return f"{x} * {height} + {y}" if layout.transpose else f"{y} * {width} + {x}"


def _gains(calibration: Calibration, layout: TableLayout) -> NDArray[np.uint16] | None:
    """Each crystal's gain word, at the address of its id in the file."""
    if not calibration.energy:
        return None
    ids = layout.ids(calibration.lattice.size)
    words = np.zeros(ids.max() + 1, np.uint16)
    words[ids] = calibration.energy.words(calibration.readout)[0]
    return words


def _settings(calibration: Calibration, values: Values, layout: TableLayout) -> str:
    """What firmware needs besides the table, as JSON (docs/tables.md)."""
    readout, found, gains = calibration.readout, calibration.energy, _gains(calibration, layout)
    height, width = layout.from_file(values).shape
    bend = found.words(readout)[1] if found else None
    settings = {
        "grid": str(calibration.lattice),
        "status": calibration.status,
        "bins": {"x": width, "y": height},
        "address": _address(values, layout),
        "first_id": layout.first_id,
        "no_crystal": layout.no_crystal,
        "readout": readout.stored(),
        "sums": {name: each._asdict() for name, each in readout.sums._asdict().items()},
        "window_kev": [int(end) for end in found.window_kev] if found else None,
        "gain_shift": energy.gain_shift(readout.energy_bits) if found else None,
        "bend": bend,
        "stretch": energy.STRETCH.tolist() if bend else None,
        "gains": None if gains is None else gains.tolist(),
    }
    return "{\n" + ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in settings.items()) + "\n}\n"


def _gains_rom(calibration: Calibration, layout: TableLayout, target: Path, name: str) -> dict[Path, Rom]:
    path, readout = target.with_stem(f"{target.stem}_gains"), calibration.readout
    if (gains := _gains(calibration, layout)) is None:
        if path.exists():
            raise InputError(
                f"This table has no gains, and {path} holds another's. Remove it, or use another name."
            )
        return {}
    bent = calibration.energy and calibration.energy.words(readout)[1]
    total = "sum, with saturation undone," if bent else "sum"
    shift = energy.gain_shift(readout.energy_bits)
    about = f"petlut: each crystal's gain, where keV = round({total} * gain / 2^{shift})"
    return {path: Rom(gains, energy.GAIN_BITS, f"{name}_gains", about)}


def export_table(
    calibration: Calibration,
    path: PathLike,
    bits: int | None = None,
    *,
    layout: TableLayout | None = None,
    force: bool = False,
) -> list[Path]:
    """Write the table in the format that `path`'s suffix names, and return the files written.

    The readout, the window and the gains go beside it, in `<name>.json`. A ROM format also has the gains
    in `<stem>_gains<suffix>`. Either all the files are replaced, or none. Those that were there are kept in
    the folder `earlier`, if they differ.

    Args:
        bits: ask for 2^bits bins a side in place of the table's own.
        layout: how the file stores the ids; by default as they were imported, or else as petlut does.
        force: write a table although it is under review.
    """
    target = Path(path)
    suffix = target.suffix.lower()
    if suffix not in (known := (*luts.WRITERS, *ENCODERS, *SHEETS)):
        raise InputError(f"The suffix of {path} names no format. Use one of {' '.join(known)}.")
    if suffix not in ENCODERS or suffix == ".bin":
        luts.refuse_to_replace_data(target, calibration.provenance.source)
    if suffix in SHEETS:
        if layout:
            raise InputError(f"A {suffix} file lists the crystals, and has no layout. For the ids, use .txt.")
        columns = crystal_columns(
            calibration, calibration.table.shape if bits is None else (1 << checked_bits(bits),) * 2
        )
        with replacing_together(keep=True):
            write_table(target, list(columns), zip(*columns.values(), strict=True))
        return [target]

    layout = _layout_for(calibration, layout)
    ids = gate.admit(calibration, bits, force=force, honours_no_crystal=layout.no_crystal is not None)
    values = _stored(calibration, ids, layout)
    name = "petlut_" + re.sub(r"[^A-Za-z0-9]+", "_", target.stem)
    roms = _gains_rom(calibration, layout, target, name) if suffix in ENCODERS else {}
    settings = luts.settings_beside(target)
    with replacing_together(keep=True):
        if suffix in ENCODERS and not (suffix == ".bin" and layout.dtype):
            write_atomically(target, ENCODERS[suffix](_ids_rom(calibration, values, layout, name)))
        else:
            luts.write_lut(target, _typed(values, layout, suffix))
        for file, contents in roms.items():
            write_atomically(file, ENCODERS[suffix](contents))
        write_atomically(settings, _settings(calibration, values, layout))
    return [target, *roms, settings]
