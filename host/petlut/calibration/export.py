"""A calibration as ROM images, an array or a spreadsheet."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from petlut.calibration.result import Calibration
from petlut.contract import energy, rom
from petlut.formats.arrays import write_npy
from petlut.formats.roms import ENCODERS, Rom
from petlut.formats.text.delimited import write_table
from petlut.support.errors import InputError
from petlut.support.files import PathLike, write_atomically

_SHEETS = (".csv", ".tsv")


def _crystal_columns(calibration: Calibration, side: tuple[int, ...]) -> dict[str, Any]:
    """Positions and widths are in bins of a table of shape `side`."""
    crystals, found = calibration.crystals, calibration.energy
    ids = np.arange(len(calibration.centres))
    scale = np.divide(side, calibration.flood.shape)[::-1]
    blank = [None] * len(ids)
    return {
        "crystal": ids,
        "row": ids // calibration.grid[1],
        "col": ids % calibration.grid[1],
        "x": calibration.centres[:, 0] * scale[0],
        "y": calibration.centres[:, 1] * scale[1],
        "counts": crystals.counts,
        "fwhm": crystals.width * np.sqrt(scale.prod()),
        "peak_to_valley": crystals.peak_to_valley,
        "error": crystals.error,
        "dead": crystals.dead,
        "merged": crystals.merged,
        "doubtful": crystals.doubtful,
        "photopeak": found.photopeak if found else blank,
        "resolution": found.resolution if found else blank,
        "photopeak_measured": found.measured if found else blank,
        "gain": energy.gains(found.photopeak, calibration.readout.adc_bits) if found else blank,
    }


def export_table(calibration: Calibration, path: PathLike, bits: int | None = None) -> list[Path]:
    """Write the table in the format that `path`'s suffix names, and return the files written.

    A ROM format puts the gains, if there are any, in a second file, `<stem>_gains<suffix>`.
    `bits` asks for 2^bits bins a side in place of the table's own.
    """
    target = Path(path)
    suffix = target.suffix.lower()
    if suffix not in (known := (".npy", *ENCODERS, *_SHEETS)):
        raise InputError(f"The suffix of {path} names no format. Use one of {' '.join(known)}.")
    table = calibration.table if bits is None else calibration.table_at(bits)
    if suffix in _SHEETS:
        columns = _crystal_columns(calibration, table.shape)
        write_table(target, list(columns), zip(*columns.values(), strict=True))
        return [target]
    if suffix == ".npy":
        write_npy(target, table)
        return [target]

    name = "petlut_" + re.sub(r"[^A-Za-z0-9]+", "_", target.stem)
    rows, cols = calibration.grid
    about = f"petlut: the crystal id of a {rows}x{cols} block at address y * {len(table)} + x"
    roms = {target: Rom(rom.words(table), rom.id_bits(rows * cols), name, about)}
    second = target.with_stem(f"{target.stem}_gains")
    if calibration.energy:
        adc_bits = calibration.readout.adc_bits
        about = (
            f"petlut: each crystal's gain, where keV = round(sum * gain / 2^{energy.gain_shift(adc_bits)})"
        )
        gains = energy.gains(calibration.energy.photopeak, adc_bits)
        roms[second] = Rom(gains, energy.GAIN_BITS, f"{name}_gains", about)
    elif second.exists():
        raise InputError(
            f"This table has no gains, and {second} holds another's. Remove it, or use another name."
        )
    for file, contents in roms.items():
        write_atomically(file, ENCODERS[suffix](contents))
    return list(roms)
