"""Tables of time-activity curves: a row for each frame and a column for each region."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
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
class Doubts:
    """What is uncertain about the regions' curves besides their noise, in the order of the regions."""

    alternatives: Sequence[Floats] = ()
    """Each is [region, frame]: the curves as they would be with one doubt moved by its standard error."""
    scale: Floats | None = None
    """The relative standard error of each curve's height."""
    flags: Sequence[Sequence[str]] = ()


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
    doubts: Doubts = field(default_factory=Doubts)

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
    if len(stated) < len(units) and not (given or scan.units):
        notes.append(f"Regions whose headings state no unit are taken to be in {target}, as the others are.")
    if scan.units and factor_between(scan.units, target) != 1:
        notes.append(f"The table says that it is in {target}, so the sidecar's {scan.units} is passed over.")
    return np.array(factors), replace(scan, units=target, assumptions=(*scan.assumptions, *notes))


def _described(tacs: Tacs) -> dict[str, dict[str, object]]:
    """What else is known of each region, for a sidecar. An alternative is kept as a change of the curve."""
    regions: dict[str, dict[str, object]] = {}
    for region, heading in enumerate(_headings(tacs)):
        entry = regions[heading] = {}
        if tacs.volumes is not None and tacs.volumes[region] >= 0:
            entry["Volume"] = float(tacs.volumes[region])
        if len(tacs.doubts.flags) and tacs.doubts.flags[region]:
            entry["Flags"] = "; ".join(tacs.doubts.flags[region])
        if tacs.doubts.scale is not None:
            entry["RelativeError"] = float(np.nan_to_num(tacs.doubts.scale[region]))
        for number, other in enumerate(tacs.doubts.alternatives, 1):
            change = np.nan_to_num(other[region] - tacs.curves[region])
            entry[f"Doubt{number}"] = [float(f"{value:.6g}") for value in change]
    return {heading: entry for heading, entry in regions.items() if entry}


def _with_description(tacs: Tacs, sidecar: Sidecar, headings: Sequence[str]) -> Tacs:
    """Restore what `_described` wrote, so that a refit of the curves is no surer than the first fit."""
    if "Regions" not in sidecar:
        return tacs
    regions = sidecar.under("Regions")
    entries, count = [regions.under(heading) for heading in headings], len(tacs.scan.frames)
    alternatives: list[Floats] = []
    while (name := f"Doubt{len(alternatives) + 1}") and any(name in entry for entry in entries):
        changes = [
            entry.numbers(name) if name in entry else np.zeros(tacs.scan.recorded) for entry in entries
        ]
        if any(len(change) != tacs.scan.recorded for change in changes):
            raise InputError(
                f"{sidecar.name} describes other frames than its table has. Restore the rows, and leave "
                "frames out with --end or a weight of 0; or remove Regions from the sidecar."
            )
        alternatives.append(tacs.curves + np.array(changes)[:, :count])
    volumes, scale = (
        np.array([entry.number(name) for entry in entries], float) for name in ("Volume", "RelativeError")
    )
    flags = [text.split("; ") if (text := entry.text("Flags")) else [] for entry in entries]
    return replace(
        tacs, volumes=volumes, doubts=Doubts(alternatives, None if np.isnan(scale).all() else scale, flags)
    )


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
    return _with_description(Tacs(list(regions), curves, scan), sidecar, names)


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
        "Regions": _described(tacs) or None,
    }
    fields |= more or {}
    write_sidecar(path, {name: value for name, value in fields.items() if value is not None})
