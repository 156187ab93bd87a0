"""A scan's frames, units, clock and decay correction, from its sidecar or a table of frames."""

import math
from dataclasses import dataclass

import numpy as np

from petlut.dpet.study import units as known
from petlut.dpet.study.bids import Sidecar, pet_sidecars, stem
from petlut.dpet.study.columns import FRAME_COLUMNS, Columns
from petlut.dpet.study.frames import Frames
from petlut.support.arrays import Floats
from petlut.support.errors import InputError
from petlut.support.files import PathLike

_MAX_HALF_LIVES = 30


@dataclass(frozen=True, eq=False)
class Scan:
    """`frames` count from injection, which took place `injection` seconds after the files' TimeZero.

    Activity is in `units` and decay-corrected to TimeZero.
    """

    frames: Frames
    units: str | None = None
    injection: float = 0.0
    assumptions: tuple[str, ...] = ()


def find_sidecar(path: PathLike, sidecar: PathLike | None) -> Sidecar:
    return Sidecar.read(*([sidecar] if sidecar else pet_sidecars(path)))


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


def _sidecar_times(path: PathLike, sidecar: Sidecar) -> tuple[Floats, Floats]:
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
    return start, start + duration


def _check_clock(sidecar: Sidecar, frames: Frames, injection: float) -> None:
    if len(frames) < 2:
        raise InputError("There is a single frame, so this is a static scan. Kinetics need a dynamic one.")
    if frames.end[-1] <= 0:
        raise InputError(f"The scan ends before InjectionStart ({injection:g} s). Both count from TimeZero.")
    if (
        not sidecar.fields
        and frames.end[-1] <= 300
        and frames.duration.min() < 1 < frames.duration.max() <= 20
    ):
        raise InputError(
            f"The frames end at {frames.end[-1]:g}, so their times seem to be minutes. Give them in "
            "seconds, or state the unit in the header, as in 'frame_start [min]'."
        )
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
    sidecar: PathLike | None = None,
    frames: PathLike | None = None,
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
        source, (start, end) = str(columns.table.path), columns.frame_times()
    else:
        source, (start, end) = fields.name, _sidecar_times(path, fields)
    weight = weighted[-1].table.numbers(weighted[-1].written["weight"]) if weighted else None

    notes: list[str] = []
    if not sidecar and (borrowed := [file for file in pet_sidecars(path) if stem(file) != stem(path)]):
        notes.append(f"What the file's own sidecar leaves out is taken from {borrowed[-1].name}.")
    injection, life = _injection(fields, notes), _half_life(fields, radionuclide)
    try:
        timed = Frames(start - injection, end - injection, life, weight)
        _check_clock(fields, timed, injection)
        factors = _decay_correction(fields, timed, injection, notes)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    if life is None and weight is None:
        notes.append("The radionuclide is not known, so decay has no part in the frames' weights.")
    return Scan(timed, units or fields.text("Units"), injection, tuple(notes)), factors
