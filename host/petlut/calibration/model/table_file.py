"""A calibration as a `.plut` file (docs/table-file.md)."""

import zlib
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.methods import METHODS
from petlut.calibration.model.energy import Energy, Spectra
from petlut.calibration.model.imported import Imported
from petlut.calibration.model.lattice import Lattice
from petlut.calibration.model.mixture import Mixture
from petlut.calibration.model.provenance import Provenance
from petlut.calibration.result import Calibration, Corrections, Crystals, Status
from petlut.contract.readout import Readout
from petlut.formats.container import packed, read_container
from petlut.support.errors import InputError
from petlut.support.files import PathLike, write_atomically

_PER_CRYSTAL = [field.name for field in fields(Crystals)]


def save_table(calibration: Calibration, path: PathLike) -> None:
    """Write a table file, atomically."""
    write_atomically(path, table_bytes(calibration))


def table_bytes(calibration: Calibration) -> bytes:
    """The contents of its table file. Equal calibrations give equal bytes."""
    corrections = calibration.corrections
    header = {
        "grid": calibration.lattice.stored(),
        "method": calibration.method,
        "status": calibration.status,
        "reason": calibration.reason,
        "estimated_error": calibration.estimated_error,
        "background": calibration.mixture.background,
        "readout": calibration.readout.stored(),
        "window_kev": None,
        "pins": sorted([crystal, x, y] for crystal, (x, y) in corrections.pins.items()),
        "marked_dead": sorted(corrections.dead),
        "marked_alive": sorted(corrections.alive),
        "strays": calibration.strays.tolist(),
        "accepted": corrections.accepted,
        "provenance": calibration.provenance.stored(),
    }
    arrays: dict[str, NDArray[Any]] = {
        "table": calibration.table.astype(np.uint16),
        "flood": calibration.flood.astype(np.float32),
        "gaussians": calibration.mixture.gaussians,
    }
    arrays |= {name: getattr(calibration.crystals, name) for name in _PER_CRYSTAL}
    parts = calibration.energy, calibration.spectra, calibration.imported
    for keys, more in (part.stored() for part in parts if part is not None):
        header |= keys
        arrays |= more
    return packed(header, arrays)


def load_table(path: PathLike) -> Calibration:
    """Read a table file. One that is cut, corrupted or of a later format raises InputError."""
    try:
        return _assembled(*read_container(path))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, zlib.error) as error:
        raise InputError(f"{path} is not a sound table file ({error}). Calibrate again.") from error


def _assembled(header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Calibration:
    lattice = Lattice.of(header["grid"])
    table, flood, gaussians = arrays.pop("table"), arrays.pop("flood"), arrays.pop("gaussians")
    count, no_crystal = lattice.size, arrays.pop("no_crystal", None)
    if table.ndim != 2 or flood.ndim != 2 or table.dtype != np.uint16 or table.max() >= count:
        raise ValueError("the table does not match the grid")
    if gaussians.shape[::2] != (count, 6) or any(array.shape[:1] != (count,) for array in arrays.values()):
        raise ValueError("the model does not match the grid")
    weight, _, _, xx, xy, yy = gaussians.T
    if not (
        np.isfinite(gaussians).all() and (weight > 0).all() and (xx > 0).all() and (xx * yy > xy**2).all()
    ):
        raise ValueError("the model is not a mixture of Gaussians")
    if header["method"] not in METHODS:
        raise ValueError(f"the method {header['method']!r} is unknown")
    return Calibration(
        lattice,
        table,
        flood,
        Mixture((flood.shape[0], flood.shape[1]), gaussians, header["background"]),
        header["method"],
        Status(header["status"]),
        header["reason"],
        header["estimated_error"],
        Crystals(**{name: arrays[name] for name in _PER_CRYSTAL}),
        Readout.restored(header["readout"]),
        Energy.restored(header, arrays),
        Corrections(
            {crystal: (x, y) for crystal, x, y in header["pins"]},
            frozenset(header["marked_dead"]),
            header["accepted"],
            frozenset(header.get("marked_alive", ())),
        ),
        Provenance.restored(header["provenance"]),
        np.array(header.get("strays", []), float).reshape(-1, 2),
        Imported.restored(header, no_crystal, table.shape),
        Spectra.restored(header, arrays),
    )
