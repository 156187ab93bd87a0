"""Tables of time-activity curves: a row for each frame and a column for each region."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Unpack

import numpy as np

from petlut.dpet.options import Regions, ScanOptions
from petlut.dpet.study.bids import Sidecar, write_sidecar
from petlut.dpet.study.columns import FRAME_COLUMNS, Columns
from petlut.dpet.study.scan import Scan, find_sidecar, read_scan
from petlut.dpet.study.units import becquerels_per_ml, factor_between, split_heading
from petlut.formats.text.delimited import is_number, key, write_table
from petlut.support.arrays import Floats
from petlut.support.errors import InputError
from petlut.support.files import PathLike


@dataclass(frozen=True, eq=False)
class Tacs:
    """`curves` is [region, frame]; a region without data is NaN throughout.

    `indices` are the regions' labels, and `volumes` their sizes in mL.
    """

    names: Sequence[str]
    curves: Floats
    scan: Scan
    indices: Sequence[int] | None = None
    volumes: Floats | None = None

    def find(self, wanted: Regions) -> list[int]:
        """The positions of the regions that `wanted` names, each once."""
        if not isinstance(wanted, str | int | np.integer):
            return sorted({position for each in wanted for position in self.find(each)})
        text = str(wanted).strip()
        if key(text) not in map(key, self.names):
            if "+" in text:
                return self.find(text.split("+"))
            pattern = key(text).replace("[", "[[]")
            if "*" in text and (
                found := [n for n, name in enumerate(self.names) if fnmatchcase(key(name), pattern)]
            ):
                return found
            text = split_heading(text)[0]
        return [find_region(text, self.names, self.indices)]

    def shares(self, wanted: Regions) -> Floats:
        """Each region's share, by volume, in the mean of those that are `wanted`."""
        parts = self.find(wanted)
        if not parts:
            raise InputError("No region is named. Give at least one.")
        shares = np.zeros(len(self.names))
        shares[parts] = 1
        if len(parts) == 1:
            return shares
        volumes = np.full(len(shares), np.nan) if self.volumes is None else np.asarray(self.volumes, float)
        for part in parts:
            if not volumes[part] >= 0:
                raise InputError(
                    f"Regions are combined by volume, and that of {self.names[part]!r} is not known. Give "
                    "--volumes with a table of name and volume, or --volumes equal for a plain mean."
                )
            if volumes[part] > 0 and np.isnan(self.curves[part]).all():
                raise InputError(f"The region {self.names[part]!r} has no data, so it cannot be combined.")
        shares[parts] = volumes[parts]
        return shares / (shares.sum() or 1)

    def mean_of(self, wanted: Regions) -> Floats:
        """The curve of one region, or of several together."""
        return self.shares(wanted) @ np.nan_to_num(self.curves)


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


def _in_one_unit(
    path: PathLike, names: Sequence[str], units: Sequence[str | None], scan: Scan, given: str | None
) -> tuple[Floats, Scan]:
    """Each column's factor to the scan's unit. A column's own unit outranks that of the whole file."""
    stated = [unit for unit in units if unit]
    if not stated:
        return np.ones(len(units)), scan
    target = given or (scan.units if len(stated) < len(units) else None) or stated[0]
    unsettled = given or (len(stated) < len(units) and not scan.units)
    factors, notes = [], []
    for name, unit in zip(names, units, strict=True):
        factor = factor_between(unit or target, target)
        if factor is None or (factor != 1 and unsettled):
            raise InputError(
                f"{path} gives {name!r} in {unit}, but {'--units says' if given else 'other activity is in'} "
                f"{target}. Head every region with its true unit, such as kBq/mL, and leave out --units."
            )
        factors.append(factor)
        if factor != 1:
            notes.append(f"Curves in {unit} are converted to {target}.")
    if scan.units and factor_between(scan.units, target) != 1:
        notes.append(f"The table says that it is in {target}, so the sidecar's {scan.units} is passed over.")
    return np.array(factors), replace(scan, units=target, assumptions=(*scan.assumptions, *notes))


def _stored_volumes(sidecar: Sidecar, headings: Sequence[str]) -> Floats | None:
    stored = sidecar.fields.get("regionvolumes")
    if not isinstance(stored, dict):
        return None
    volumes = Sidecar(sidecar.name, {name.casefold(): value for name, value in stored.items()})
    return np.array([volumes.number(heading) for heading in headings], dtype=float)


def read_tacs(path: PathLike, **options: Unpack[ScanOptions]) -> Tacs:
    """Read curves as PETPrep writes them, or any table with `frame_start` and `frame_end`."""
    sidecar = find_sidecar(path, options.get("sidecar"))
    columns = Columns.read(path, FRAME_COLUMNS, sidecar)
    scan, decay_factors = read_scan(path, columns, **options)
    table = columns.table
    if len(table) != scan.recorded:
        raise InputError(f"{path} has {len(table)} rows, but times are given for {scan.recorded} frames.")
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
    curves = np.array([table.numbers(name, missing=True) for name in names])[:, : len(scan.frames)]
    for region, frame in np.argwhere(np.isnan(curves) & ~np.isnan(curves).all(axis=1, keepdims=True))[:1]:
        raise table.error(frame, f"{names[region]!r} has no value. Fill it in, or remove the row or column.")
    # PMOD and tpcclib head the frames' ends with the unit of every region.
    shared = (
        columns.units.get("frame_end") if becquerels_per_ml(columns.units.get("frame_end") or "") else None
    )
    regions, headed = zip(*map(split_heading, names), strict=True)
    units = [unit or sidecar.units_of(name) or shared for name, unit in zip(names, headed, strict=True)]
    factors, scan = _in_one_unit(path, regions, units, scan, options.get("units"))
    curves *= factors[:, None] * decay_factors
    return Tacs(list(regions), curves, scan, volumes=_stored_volumes(sidecar, names))


def _headings(tacs: Tacs) -> list[str]:
    """Names that are repeated, or that would be read back as a column of times, get their label added."""
    taken = Counter(map(key, tacs.names))
    taken.update(name for ours, others in FRAME_COLUMNS.items() for name in (ours, *others))
    numbers = range(1, len(tacs.names) + 1) if tacs.indices is None else tacs.indices
    return [
        f"{name}-{n}" if taken[key(name)] > 1 else name for name, n in zip(tacs.names, numbers, strict=True)
    ]


def write_tacs(path: PathLike, tacs: Tacs, more: Mapping[str, object] | None = None) -> None:
    """Write the table on the input files' clock, with a sidecar from which `read_tacs` restores the scan.

    `more` are further fields for the sidecar.
    """
    scan, frames = tacs.scan, tacs.scan.frames
    timing = {"frame_start": frames.start + scan.injection, "frame_end": frames.end + scan.injection}
    if frames.weight is not None:
        timing["weight"] = frames.weight
    write_table(path, [*timing, *_headings(tacs)], np.vstack([*timing.values(), tacs.curves]).T)
    fields: dict[str, object] = {
        "Units": scan.units,
        "InjectionStart": scan.injection,
        "RadionuclideHalfLife": frames.half_life,
        "ImageDecayCorrected": True,
        "ImageDecayCorrectionTime": 0,
        "ScanEntities": dict(scan.identity) or None,
        "frame_start": {"Units": "s"},
        "frame_end": {"Units": "s"},
    }
    if tacs.volumes is not None:
        sizes = zip(_headings(tacs), map(float, tacs.volumes), strict=True)
        fields["RegionVolumes"] = {heading: size for heading, size in sizes if size >= 0}
    fields |= more or {}
    write_sidecar(path, {name: value for name, value in fields.items() if value is not None})
