"""Tables of time-activity curves: a row for each frame and a column for each region."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from petlut.dpet.options import ScanOptions
from petlut.dpet.study.bids import write_sidecar
from petlut.dpet.study.columns import FRAME_COLUMNS, Columns
from petlut.dpet.study.scan import Scan, find_sidecar, read_scan
from petlut.dpet.study.units import becquerels_per_ml
from petlut.formats.text.delimited import is_number, key, write_table
from petlut.support.arrays import Floats
from petlut.support.errors import InputError
from petlut.support.files import PathLike


@dataclass(frozen=True, eq=False)
class Tacs:
    """`curves` is [region, frame]; a region without data is NaN throughout. `indices` are their labels."""

    names: Sequence[str]
    curves: Floats
    scan: Scan
    indices: Sequence[int] | None = None


def find_region(wanted: str | int, names: Sequence[str], indices: Sequence[int] | None) -> int:
    """The position of a region, given by its name in any letter case or by its label."""
    text = str(wanted).strip()
    for candidates, sought in (
        (list(map(str, indices or [])), text),
        (names, text),
        (list(map(key, names)), key(text)),
    ):
        if candidates.count(sought) > 1:
            raise InputError(f"Several regions are named {text!r}. Give a label's number, or rename them.")
        if sought in candidates:
            return candidates.index(sought)
    alike = [name for name in names if key(text) in key(name)] or names
    raise InputError(
        f"There is no region {text!r}. Among the regions are: {', '.join(alike[:12])}"
        + (", ..." if len(alike) > 12 else ".")
    )


def _holds_words(cells: list[str]) -> bool:
    return not any(map(is_number, cells)) and any(key(cell) not in ("", "nan", "na") for cell in cells)


def read_tacs(path: PathLike, **options: Unpack[ScanOptions]) -> Tacs:
    """Read curves as PETPrep writes them, or any table with `frame_start` and `frame_end`."""
    sidecar = find_sidecar(path, options.get("sidecar"))
    columns = Columns.read(path, FRAME_COLUMNS, sidecar)
    scan, decay_factors = read_scan(path, columns, **options)
    table = columns.table
    if len(table) != len(scan.frames):
        raise InputError(f"{path} has {len(table)} rows, but times are given for {len(scan.frames)} frames.")
    if "FrameTimesStart" in sidecar and len(listed := sidecar.numbers("FrameTimesStart")) > len(table):
        note = f"The table has {len(table)} of the {len(listed)} frames that its sidecar lists."
        scan = replace(scan, assumptions=(*scan.assumptions, note))
    names = [name for name in table.names if name not in columns.written.values()]
    if remarks := [name for name in names if _holds_words(table.text(name))]:
        note = f"Columns of text are passed over: {', '.join(map(repr, remarks))}."
        scan = replace(scan, assumptions=(*scan.assumptions, note))
        names = [name for name in names if name not in remarks]
    if not names:
        raise columns.lacking("a column of activity for each region")
    curves = np.array([table.numbers(name, missing=True) for name in names])
    for region, frame in np.argwhere(np.isnan(curves) & ~np.isnan(curves).all(axis=1, keepdims=True))[:1]:
        raise table.error(frame, f"{names[region]!r} has no value. Fill it in, or remove the row or column.")
    if scan.units is None and becquerels_per_ml(columns.units.get("frame_end") or ""):
        scan = replace(scan, units=columns.units["frame_end"])
    return Tacs(names, curves * decay_factors, scan)


def _headings(tacs: Tacs) -> list[str]:
    """Names that are repeated, or that would be read back as a column of times, get their label added."""
    taken = Counter(map(key, tacs.names))
    taken.update(name for ours, others in FRAME_COLUMNS.items() for name in (ours, *others))
    numbers = range(1, len(tacs.names) + 1) if tacs.indices is None else tacs.indices
    return [
        f"{name}-{n}" if taken[key(name)] > 1 else name for name, n in zip(tacs.names, numbers, strict=True)
    ]


def write_tacs(path: PathLike, tacs: Tacs) -> None:
    """Write the table on the input files' clock, with a sidecar from which `read_tacs` restores the scan."""
    scan, frames = tacs.scan, tacs.scan.frames
    timing = {"frame_start": frames.start + scan.injection, "frame_end": frames.end + scan.injection}
    if frames.weight is not None:
        timing["weight"] = frames.weight
    write_table(path, [*timing, *_headings(tacs)], np.vstack([*timing.values(), tacs.curves]).T)
    fields: dict[str, Any] = {
        "Units": scan.units,
        "InjectionStart": scan.injection,
        "RadionuclideHalfLife": frames.half_life,
        "ImageDecayCorrected": True,
        "ImageDecayCorrectionTime": 0,
    }
    write_sidecar(path, {name: value for name, value in fields.items() if value is not None})
