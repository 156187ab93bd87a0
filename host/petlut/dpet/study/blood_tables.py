"""Blood tables: one for each recording, such as manual samples and an autosampler."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petlut.dpet.study import bids
from petlut.dpet.study.columns import FRAME_COLUMNS, Columns
from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import through_frames
from petlut.support.arrays import Floats, Mask
from petlut.support.errors import InputError
from petlut.support.files import PathLike

PLASMA, WHOLE_BLOOD, PARENT = (
    "plasma_radioactivity",
    "whole_blood_radioactivity",
    "metabolite_parent_fraction",
)
CORRECTED = "aif"
_COLUMNS = {
    "time": ("t", "times", "sample_time"),
    PLASMA: ("plasma", "cp", "plasma_activity", "cpl"),
    WHOLE_BLOOD: (
        "whole_blood",
        "wholeblood",
        "blood",
        "cb",
        "wb",
        "whole_blood_activity",
        "blood_radioactivity",
    ),
    PARENT: ("parent_fraction", "parentfraction", "parent", "pf", "ppf"),
    CORRECTED: ("parent_plasma", "input", "input_function"),
} | {name: FRAME_COLUMNS[name] for name in ("frame_start", "frame_end", "frame_duration")}
# A quantity can fall to a true zero by its next sample only from under this share of its highest value.
_NEARLY_GONE = {PARENT: 0.05, PLASMA: 0.001, WHOLE_BLOOD: 0.001, CORRECTED: 0.001}
# The parent fraction falls. It may rise at first, where the lungs hold the tracer back, but not throughout.
_LARGEST_RISE, _NEAR_ITS_HIGHEST = 0.2, 0.9
_FRACTION = re.compile("parent|intact|unchanged|unmetaboli", re.IGNORECASE)
_RECORDING = re.compile(r"_recording-[a-z0-9+]+(?=_blood\.tsv$)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Samples:
    """One quantity of one recording, in order of time, in seconds from TimeZero."""

    time: Floats
    values: Floats
    unit: str | None = None

    @classmethod
    def of(cls, time: Floats, values: Floats, unit: str | None = None) -> "Samples":
        """Sort the samples, and average those taken at one moment."""
        moments, which = np.unique(time, return_inverse=True)
        return cls(moments, np.bincount(which, values) / np.bincount(which), unit)

    def at(self, time: Floats) -> Floats:
        return np.interp(time, self.time, self.values)


def other_recordings(path: PathLike) -> list[Path]:
    """The files beside `path` whose BIDS names differ from its own only in the recording."""
    file = Path(path)
    if not _RECORDING.search(file.name):
        return []
    scan = _RECORDING.sub("", file.name)
    alike = sorted(file.parent.glob("*_recording-*_blood.tsv"))
    return [other for other in alike if other.name != file.name and _RECORDING.sub("", other.name) == scan]


def _fraction(path: PathLike, samples: Samples) -> Samples:
    percent = (samples.unit or "").casefold() in ("%", "percent") or samples.values.max() > 1.5
    values = samples.values / (100 if percent else 1)
    if values.min() < -0.05 or values.max() > 1.1:
        raise InputError(f"The parent fraction in {path} must lie between 0 and 1, or 0 and 100 per cent.")
    measured = values[values > 0]
    if len(measured) and measured[-1] > max(measured[0] + _LARGEST_RISE, _NEAR_ITS_HIGHEST * measured.max()):
        raise InputError(
            f"The parent fraction in {path} rises from {measured[0]:.2g} to {measured[-1]:.2g}, so it seems "
            "to be the metabolites' fraction. Give 1 minus it."
        )
    return Samples(samples.time, np.clip(values, 0, 1))


def _blanks(name: str, time: Floats, values: Floats) -> Mask:
    """The zeros that stand for no measurement, as a spreadsheet's formula makes of an empty cell."""
    if not (positive := values > 0).any():
        return np.zeros(len(values), dtype=bool)
    first = 0.0 if name == PARENT else time[np.nanargmax(values)]
    blank = (values == 0) & (time > first)
    last = np.flatnonzero(positive)[time[positive].argmax()]
    if values[last] < _NEARLY_GONE[name] * np.nanmax(values):
        blank &= time < time[last]
    return blank


def read_recording(path: PathLike, time_unit: str | None, notes: list[str]) -> dict[str, Samples]:
    """The quantities that a blood table holds. An image-derived input may give frames in place of times."""
    described = bids.beside(path, ".json")
    sidecar = bids.Sidecar.read(described) if described.is_file() else bids.Sidecar()
    columns = Columns.read(path, _COLUMNS, sidecar)
    frames = None
    if "frame_start" in columns and "time" not in columns:
        frames = Frames(*columns.frame_times(time_unit))
    elif "time" not in columns:
        raise columns.lacking(f"the columns time, in seconds, and {PLASMA}")
    time = columns.seconds("time", time_unit) if frames is None else frames.mid

    found = {}
    for name, available in (
        (PLASMA, "PlasmaAvail"),
        (WHOLE_BLOOD, "WholeBloodAvail"),
        (PARENT, "MetaboliteAvail"),
        (CORRECTED, ""),
    ):
        values = columns.numbers(name)
        known = ~np.isnan(values)
        # A column of zeros is a template's placeholder.
        if not np.any(values[known]):
            if name not in columns and sidecar.flag(available) and CORRECTED not in columns:
                raise columns.lacking(f"the column {name}, as its sidecar says {available}")
            continue
        if (blank := _blanks(name, time, values)).any():
            known &= ~blank
            notes.append(
                f"Zeros in {columns.written[name]} are taken as not measured: {blank.sum()} of them, "
                f"from {time[blank].min():g} s."
            )
        if frames is not None and name != PARENT and known.all():
            found[name] = Samples(*through_frames(frames, values), columns.units[name])
        else:
            found[name] = Samples.of(time[known], values[known], columns.units[name])
    if not found:
        raise columns.lacking(f"values in a column {PLASMA}")
    if PARENT in found:
        found[PARENT] = _fraction(path, found[PARENT])
    elif unread := [
        n for n in columns.table.names if _FRACTION.search(n) and n not in columns.written.values()
    ]:
        raise InputError(
            f"{path} has a column {unread[0]!r}. If it is the parent fraction, name it {PARENT}."
        )
    return found
