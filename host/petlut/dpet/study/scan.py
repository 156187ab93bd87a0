"""A scan's frames, units, clock and decay correction, from its sidecar or a table of frames."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from petlut.dpet.study import units as known
from petlut.dpet.study.bids import Sidecar, conflict, identity, paths, pet_sidecars, stem
from petlut.dpet.study.columns import FRAME_COLUMNS, Columns
from petlut.dpet.study.frames import Frames
from petlut.support.arrays import Floats
from petlut.support.errors import InputError
from petlut.support.files import PathLike

_MAX_HALF_LIVES = 30
_LONGEST_SCAN_HALF_LIVES = 10
# The last end and the longest frame of schedules that could be in minutes: of those whose shortest frame is
# under 1, which no scanner's is in seconds, and of the others.
_LIKE_MINUTES_IF_FRACTIONAL, _LIKE_MINUTES = (600.0, 30.0), (240.0, 20.0)
# Converters round a frame's end by up to this many seconds.
_END_ROUNDING = 1.0


@dataclass(frozen=True, eq=False)
class Scan:
    """`frames` count from injection, which took place `injection` seconds after the files' TimeZero.

    Activity is in `units` and decay-corrected to TimeZero. `left_out` more frames follow in the file, which
    `end` cut off. `identity` holds the BIDS entities that say whose scan it is.
    """

    frames: Frames
    units: str | None = None
    injection: float = 0.0
    assumptions: tuple[str, ...] = ()
    left_out: int = 0
    identity: Mapping[str, str] = field(default_factory=dict)

    @property
    def recorded(self) -> int:
        """How many frames the file has."""
        return len(self.frames) + self.left_out


def sidecar_files(path: PathLike, sidecar: PathLike | Sequence[PathLike] | None) -> list[Path]:
    return paths(sidecar) or pet_sidecars(path)


def find_sidecar(path: PathLike, sidecar: PathLike | Sequence[PathLike] | None) -> Sidecar:
    return Sidecar.read(*sidecar_files(path, sidecar))


def _half_life(sidecar: Sidecar, radionuclide: str | None) -> float | None:
    if radionuclide:
        if (life := known.half_life(radionuclide)) is None:
            raise InputError(
                f"The radionuclide {radionuclide!r} is not known. Spell it like F18, or put "
                "RadionuclideHalfLife, in seconds, in the sidecar."
            )
        return life
    life = known.half_life(sidecar.text("TracerRadionuclide") or "") or sidecar.number("RadionuclideHalfLife")
    return life if life and life > 0 else None


def _injection(sidecar: Sidecar, notes: list[str]) -> float:
    if (injection := sidecar.number("InjectionStart")) is None:
        notes.append("No InjectionStart is given, so the injection is taken to be at time 0.")
    elif "TimeZero" not in sidecar:
        notes.append("No TimeZero is given, so all files are taken to count time from the same moment.")
    return injection or 0.0


def decay_factor(seconds: float, half_life: float | None, why: str) -> float:
    """What takes activity that is decay-corrected to `seconds` after TimeZero back to TimeZero."""
    if half_life is None:
        raise InputError(f"{why}, and the half-life is unknown. Give --radionuclide, such as F18.")
    if not abs(seconds) < _MAX_HALF_LIVES * half_life:
        raise InputError(
            f"{why}, {abs(seconds) / half_life:.0f} half-lives away. Give seconds from TimeZero."
        )
    return math.pow(2, seconds / half_life)


def _decay_correction(sidecar: Sidecar, frames: Frames, injection: float, notes: list[str]) -> Floats:
    corrected, reference = sidecar.flag("ImageDecayCorrected"), sidecar.number("ImageDecayCorrectionTime")
    if corrected is None:
        notes.append("The frames are taken to be decay-corrected already.")
    elif not corrected:
        notes.append("The frames were not decay-corrected; they are now corrected to time 0.")
        decay_factor(frames.end[-1], frames.half_life, "The frames are not decay-corrected up to their end")
        return (
            decay_factor(injection, frames.half_life, "The injection is not at TimeZero") / frames.surviving
        )
    if not reference:
        return np.ones(len(frames))
    notes.append(f"The frames were decay-corrected to {reference:g} s; they are now corrected to time 0.")
    why = f"The frames are decay-corrected to {reference:g} s"
    return np.full(len(frames), decay_factor(reference, frames.half_life, why))


def _sidecar_times(path: PathLike, sidecar: Sidecar, unit: str | None) -> tuple[Floats, Floats]:
    if not sidecar.fields:
        raise InputError(
            f"{path} has no JSON sidecar to give its frame times, and a NIfTI header's are not reliable. "
            "Give --sidecar, or --frames with a table of frame_start and frame_end."
        )
    for name in ("FrameTimesStart", "FrameDuration"):
        if name not in sidecar:
            raise InputError(f"{sidecar.name} has no {name}. Add it, or give a table with --frames.")
    start, duration = sidecar.numbers("FrameTimesStart"), sidecar.numbers("FrameDuration")
    if len(start) != len(duration):
        raise InputError(
            f"{sidecar.name} has {len(start)} values of FrameTimesStart but {len(duration)} of FrameDuration."
        )
    if (size := known.seconds_per(unit or "s")) is None:
        raise InputError(f"--time-unit is s, min or h, not {unit!r}.")
    return start * size, (start + duration) * size


def _check_time_unit(frames: Frames, last: float, stated: bool) -> None:
    """Refuse a schedule that ends at `last` and makes as much sense in minutes as in seconds, or more.

    A unit that the file has `stated` settles the matter, unless frames would last under a second.
    """
    fractional = frames.duration.min() < 1
    latest, longest = _LIKE_MINUTES_IF_FRACTIONAL if fractional else _LIKE_MINUTES
    if frames.half_life:
        latest = min(latest, _LONGEST_SCAN_HALF_LIVES * frames.half_life / 60)
    if last <= latest and frames.duration.max() <= longest and (fractional or not stated):
        raise InputError(
            f"The frames end at {last:g}, so their times seem to be minutes. Give --time-unit min, "
            "or --time-unit s if the scan really was so short."
        )
    if np.isclose(np.median(np.diff(frames.start) / frames.duration[:-1]), 60, rtol=0.02):
        raise InputError(
            "Each frame lasts a sixtieth of the time until the next, so the durations seem to be minutes. "
            "Give them in seconds, or give --time-unit s if they are right."
        )


def _until(frames: Frames, end: float | None, notes: list[str]) -> Frames:
    if end is None:
        return frames
    kept = int(np.count_nonzero(frames.end <= end + _END_ROUNDING))
    if kept < 2 or frames.end[kept - 1] <= 0:
        raise InputError(f"Fewer than two frames end by {end:g} s. --end is in seconds after injection.")
    if kept < len(frames):
        notes.append(
            f"The scan is cut at {frames.end[kept - 1]:g} s, after {kept} of its {len(frames)} frames."
        )
    elif frames.end[-1] < end - frames.duration[-1]:
        notes.append(f"The scan ends at {frames.end[-1]:g} s, short of the {end:g} s that --end allows.")
    return frames.first(kept)


def _identity(path: PathLike, given: Sequence[Path], sidecar: Sidecar, notes: list[str]) -> dict[str, str]:
    """A table that petlut wrote has in its sidecar the entities of the image that it came from."""
    own = {name: str(value) for name, value in sidecar.under("ScanEntities").fields.items()} | identity(path)
    for file in given:
        if clash := conflict(identity(file), own):
            notes.append(f"The sidecar {file.name} is named for {clash[0]}, but the scan is of {clash[1]}.")
    return own


def _check_clock(sidecar: Sidecar, frames: Frames, injection: float) -> None:
    if len(frames) < 2:
        raise InputError("There is a single frame, so this is a static scan. Kinetics need a dynamic one.")
    if frames.end[-1] <= 0:
        raise InputError(f"The scan ends before InjectionStart ({injection:g} s). Both count from TimeZero.")
    scan_start = sidecar.number("ScanStart")
    if scan_start is not None and frames.start[0] + injection < scan_start - 1:
        raise InputError(
            f"The first frame starts at {frames.start[0] + injection:g} s, before ScanStart "
            f"({scan_start:g} s). FrameTimesStart must count from TimeZero, as ScanStart does."
        )


def read_scan(
    path: PathLike,
    columns: Columns | None = None,
    *,
    sidecar: PathLike | Sequence[PathLike] | None = None,
    frames: PathLike | None = None,
    time_unit: str | None = None,
    end: float | None = None,
    units: str | None = None,
    radionuclide: str | None = None,
) -> tuple[Scan, Floats]:
    """Describe the image or the table of curves at `path`; `columns` are such a table's own.

    Also return each frame's factor that decay-corrects its activity to TimeZero.
    """
    fields = find_sidecar(path, sidecar)
    weighted = [columns] if columns and "weight" in columns else []
    if frames is not None:
        columns = Columns.read(frames, FRAME_COLUMNS, Sidecar())
        weighted += [columns] if "weight" in columns else []
    if columns and (frames is not None or "frame_start" in columns or "FrameTimesStart" not in fields):
        source, (starts, ends) = str(columns.table.path), columns.frame_times(time_unit)
        stated = any(known.seconds_per(unit or "") for unit in columns.units.values())
    else:
        source, (starts, ends), stated = fields.name, _sidecar_times(path, fields, time_unit), False
    weight = weighted[-1].table.numbers(weighted[-1].written["weight"]) if weighted else None

    notes: list[str] = []
    if not sidecar and (borrowed := [file for file in pet_sidecars(path) if stem(file) != stem(path)]):
        notes.append(f"What the file's own sidecar leaves out is taken from {borrowed[-1].name}.")
    injection, life = _injection(fields, notes), _half_life(fields, radionuclide)
    try:
        timed = Frames(starts - injection, ends - injection, life, weight)
        _check_clock(fields, timed, injection)
        if time_unit is None:
            _check_time_unit(timed, ends[-1], stated)
        timed = _until(timed, end, notes)
        factors = _decay_correction(fields, timed, injection, notes)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    if life is None and weight is None:
        notes.append("The radionuclide is not known, so decay has no part in the frames' weights.")
    whose = _identity(path, paths(sidecar), fields, notes)
    unit = units or fields.text("Units")
    return Scan(timed, unit, injection, tuple(notes), len(starts) - len(timed), whose), factors
