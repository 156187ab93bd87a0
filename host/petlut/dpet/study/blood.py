"""From blood recordings to a model's input: one clock, one unit, metabolites removed, the scan covered."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from petlut.dpet.study import bids, blood_doubts
from petlut.dpet.study.blood_tables import (
    CORRECTED,
    PARENT,
    PLASMA,
    WHOLE_BLOOD,
    Samples,
    other_recordings,
    read_recording,
)
from petlut.dpet.study.input_function import InputFunction, OtherPlasma, misscaled
from petlut.dpet.study.scan import Scan, decay_factor
from petlut.dpet.study.units import conversion
from petlut.support.arrays import Floats
from petlut.support.errors import InputError
from petlut.support.files import PathLike

_LEAST_COVERAGE = 2 / 3
_LATEST_FIRST_SAMPLE = 300.0
# Until the bolus has mixed, samples drawn moments apart differ too much to be compared.
_MIXED_SECONDS = 120.0
_CALIBRATION_TOLERANCE = 0.05
_TAIL_KNOTS = 16
# The time of injection is known to within a minute.
_EARLIEST_ARRIVAL_SECONDS = 60.0
# A doubt that moves no part of the input by more than this share of it is not worth another fit.
_SLIGHTEST_DOUBT = 0.005

BloodTable = dict[str, Samples]


def _in_tissue_terms(
    recordings: list[BloodTable], scan: Scan, unit: str | None, notes: list[str]
) -> list[BloodTable]:
    """Count from injection, and convert activity. A column without a unit has that of the others."""
    stated = [
        s.unit for recording in recordings for name, s in recording.items() if s.unit and name != PARENT
    ]
    if not (unit or stated):
        notes.append("The blood's units are not given, so they are taken to be the tissue's.")
    elif scan.units is None:
        notes.append(
            f"The tissue's units are not given, so they are taken to be the blood's, {unit or stated[0]}."
        )

    def converted(name: str, samples: Samples) -> Samples:
        own = None if name == PARENT else unit or samples.unit or next(iter(stated), None)
        factor = conversion(own, scan.units or unit or stated[0]) if own else 1.0
        if factor != 1:
            notes.append(f"Blood is converted from {own} to {scan.units or stated[0]}.")
        return Samples(samples.time - scan.injection, samples.values * factor)

    return [{name: converted(name, samples) for name, samples in each.items()} for each in recordings]


def _merged(recordings: list[BloodTable], name: str, notes: list[str]) -> Samples | None:
    """All recordings' samples of a quantity. An autosampler is scaled to the manual samples it overlaps."""
    parts = sorted((each[name] for each in recordings if name in each), key=lambda part: len(part.time))
    if not parts:
        return None
    manual = parts[0]
    for index, dense in enumerate(parts[1:], 1):
        shared = (manual.time >= max(dense.time[0], _MIXED_SECONDS)) & (manual.time <= dense.time[-1])
        nearby = [dense.values[np.abs(dense.time - moment) <= 10] for moment in manual.time[shared]]
        pairs = zip(manual.values[shared], nearby, strict=True)
        ratios = [value / near.mean() for value, near in pairs if len(near) > 1 and near.mean() > 0]
        if (
            name != PARENT
            and len(ratios) > 1
            and abs((gain := np.median(ratios)) - 1) > _CALIBRATION_TOLERANCE
        ):
            notes.append(f"The continuous recording is multiplied by {gain:.3g} to meet the manual samples.")
            parts[index] = Samples(dense.time, dense.values * gain)
    return Samples.of(np.concatenate([p.time for p in parts]), np.concatenate([p.values for p in parts]))


def _completed(plasma: Samples, whole: Samples, notes: list[str]) -> tuple[Samples, Samples]:
    """Fill in each of plasma and whole blood where only the other was measured, by their ratio."""
    if np.array_equal(plasma.time, whole.time):
        return plasma, whole
    sparse, dense = sorted((plasma, whole), key=lambda samples: len(samples.time))
    paired = np.intersect1d(plasma.time, whole.time)
    if len(paired) < 2:
        paired = sparse.time[(sparse.time >= dense.time[0]) & (sparse.time <= dense.time[-1])]
    # Before the bolus arrives, the ratio is of two noises.
    paired = paired[(whole.at(paired) > 0.01 * whole.values.max()) & (plasma.at(paired) > 0)]
    if not len(paired):
        return plasma, whole
    ratio = Samples(paired, plasma.at(paired) / whole.at(paired))
    time = np.union1d(plasma.time, whole.time)
    has_plasma, has_whole = np.isin(time, plasma.time), np.isin(time, whole.time)
    if not has_plasma.all():
        notes.append("Where only whole blood was measured, plasma follows from their interpolated ratio.")
    return (
        Samples(time, np.where(has_plasma, plasma.at(time), whole.at(time) * ratio.at(time))),
        Samples(time, np.where(has_whole, whole.at(time), plasma.at(time) / ratio.at(time))),
    )


def _parent_in(plasma: Samples, fraction: Samples | None) -> Samples:
    """The fraction falls from 1 at injection, straight between its samples and level after the last."""
    if fraction is None:
        return plasma
    after = (fraction.time > 0) | (fraction.values > 0)
    fraction = Samples(fraction.time[after], fraction.values[after])
    if fraction.time[0] > 0:
        fraction = Samples(np.r_[0.0, fraction.time], np.r_[1.0, fraction.values])
    time = np.union1d(plasma.time, fraction.time.clip(plasma.time[0], plasma.time[-1]))
    return Samples(time, plasma.at(time) * fraction.at(time))


def _check_coverage(plasma: Samples, scan: Scan, source: str, notes: list[str]) -> None:
    first, last, end = plasma.time[0], plasma.time[-1], scan.frames.end[-1]
    if last < _LEAST_COVERAGE * end:
        in_minutes = _LEAST_COVERAGE * end <= (last + scan.injection) * 60 - scan.injection <= 3 * end
        remedy = "Add the later samples, or leave out the later frames."
        raise InputError(
            f"The blood in {source} ends {last:g} s after injection, but the scan at {end:g} s. "
            + ("Its times seem to be minutes: give --blood-time-unit min." if in_minutes else remedy)
        )
    if last > 20 * end and end <= 300 and not scan.left_out:
        raise InputError(
            f"The scan ends at {end:g} s but the blood in {source} at {last:g} s, so the frame times seem "
            "to be minutes. Give --time-unit min."
        )
    if first > _LATEST_FIRST_SAMPLE:
        raise InputError(
            f"The blood in {source} begins {first:g} s after injection, but models integrate it from "
            "injection. Add the early samples, and check that its times count from TimeZero."
        )
    if (
        arrival := plasma.time[np.argmax(plasma.values >= plasma.values.max() / 2)]
    ) < -_EARLIEST_ARRIVAL_SECONDS:
        raise InputError(
            f"The blood in {source} is active {-arrival:g} s before the injection. Give the true "
            "InjectionStart in the scan's sidecar: it is below zero if the injection came before TimeZero."
        )
    if first > 0 and plasma.values[0] > 0.05 * plasma.values.max():
        notes.append(
            f"Blood is taken to rise evenly from zero at injection to its first sample, at {first:g} s."
        )
    if last < end:
        notes.append(f"Blood ends at {last:g} s and is extended along its tail to the scan's end, {end:g} s.")


def _check_whose(files: Sequence[Path], scan: Scan) -> None:
    for file in files:
        if clash := bids.conflict(bids.identity(file), scan.identity):
            raise InputError(
                f"The blood in {file} is of {clash[0]}, but the scan is of {clash[1]}. Give the scan's own "
                "blood, or --blood-as-given if you mean to borrow it."
            )


def _spanning(samples: Samples, end: float) -> Samples:
    """Start from zero at injection, and carry on to `end` at the late samples' rate of exponential fall."""
    time, values = samples.time, samples.values
    if time[0] > 0:
        time, values = np.r_[0.0, time], np.r_[0.0, values]
    if time[-1] >= end:
        return Samples(time, values)
    tail = (time >= min(time[-1] / 2, time[-3:][0])) & (time >= time[values.argmax()]) & (values > 0)
    slope = min(np.polyfit(time[tail], np.log(values[tail]), 1)[0], 0.0) if tail.sum() > 1 else 0.0
    # An autosampler's last second is too noisy to build on alone.
    level = values[time >= time[-1] * 0.99].mean()
    later = np.linspace(time[-1], end, _TAIL_KNOTS)[1:]
    return Samples(np.r_[time, later], np.r_[values, level * np.exp(slope * (later - time[-1]))])


def _input_curves(
    recordings: list[BloodTable], source: str, notes: list[str]
) -> tuple[Samples, Samples | None, Samples | None]:
    """Plasma, the parent fraction that it is still to be multiplied by, and whole blood."""
    plasma, whole, fraction, corrected = (
        _merged(recordings, name, notes) for name in (PLASMA, WHOLE_BLOOD, PARENT, CORRECTED)
    )
    plasma = plasma or corrected
    if plasma is None:
        raise InputError(
            f"{source} has no {PLASMA}. Add the manual samples with another --blood; or, if whole blood "
            "is to serve as plasma, give its column that name."
        )
    if whole is None:
        notes.append("There is no whole blood, so plasma stands in for it.")
    elif corrected is None:
        plasma, whole = _completed(plasma, whole, notes)
    if corrected is None and fraction is None:
        notes.append(
            "There is no parent fraction, so plasma is taken to be corrected for metabolites already."
        )
    elif corrected is None and fraction is not None and fraction.time[-1] < plasma.time[-1]:
        notes.append(f"The parent fraction is taken to stay level after {fraction.time[-1]:g} s.")
    return (corrected, None, whole or plasma) if corrected else (plasma, fraction, whole)


def _other_plasmas(total: Samples, fraction: Samples | None, end: float) -> list[OtherPlasma]:
    """The inputs that the samples allow as well as the one that is fitted."""
    parent = _parent_in(total, fraction)
    taken = _spanning(parent, end)
    others = {}
    if (stray := blood_doubts.strays(parent) & (parent.time < end)).any():
        flag = f"blood has a stray sample: check that at {parent.time[stray][0]:g} s after injection"
        others[flag] = _spanning(Samples(parent.time[~stray], parent.values[~stray]), end)
    else:
        others[blood_doubts.SPARSE_FLAG] = blood_doubts.bowed(taken)
    if fraction is not None:
        continued = _parent_in(total, blood_doubts.still_falling(fraction, end))
        others["the parent fraction ends too early"] = _spanning(continued, end)
    return [
        OtherPlasma(flag, other.time, other.values)
        for flag, other in others.items()
        if not np.allclose(taken.at(other.time), other.values, rtol=_SLIGHTEST_DOUBT, atol=0)
        or len(other.time) < len(taken.time)
    ]


def _scaled(blood: InputFunction, factor: float, *notes: str) -> InputFunction:
    return replace(
        blood,
        plasma=blood.plasma * factor,
        whole_blood=blood.whole_blood * factor,
        others=tuple(other._replace(plasma=other.plasma * factor) for other in blood.others),
        assumptions=blood.assumptions + notes,
    )


def _with_prefix_mended(blood: InputFunction, scan: Scan, tissue: Floats) -> InputFunction:
    """Undo a sidecar's slip between Bq and kBq, where no tissue could show such activity from this blood."""
    if direction := misscaled(tissue, scan.frames, blood):
        note = (
            f"By the units in the sidecars, the blood is impossibly {'weak' if direction > 0 else 'strong'} "
            f"for this tissue, so one of them is taken to confuse Bq with kBq, and the blood is "
            f"{'multiplied' if direction > 0 else 'divided'} by 1000. "
            "Correct the sidecar, or give --blood-units."
        )
        mended = _scaled(blood, 1000.0**direction, note)
        if not misscaled(tissue, scan.frames, mended):
            return mended
    return blood


def read_blood(
    paths: PathLike | Sequence[PathLike],
    scan: Scan,
    tissue: Floats | None = None,
    *,
    blood_units: str | None = None,
    blood_time_unit: str | None = None,
    blood_decay_time: float | None = None,
    blood_as_given: bool | None = None,
) -> InputFunction:
    """Build the input for `scan` from its blood tables. `tissue` curves serve to check the units.

    Unless `blood_as_given` is set, a single BIDS recording brings the scan's other recordings with it, and
    one that is named for another subject or session is refused.
    """
    files = bids.paths(paths)
    if not blood_as_given:
        _check_whose(files, scan)
    notes: list[str] = []
    if len(files) == 1 and not blood_as_given and (others := other_recordings(files[0])):
        notes.append(f"Blood is merged with {', '.join(other.name for other in others)}.")
        files += others
    source = " and ".join(map(str, files))
    recordings = [read_recording(file, blood_time_unit, notes) for file in files]
    declared = any(s.unit for each in recordings for name, s in each.items() if name != PARENT)
    total, fraction, whole = _input_curves(
        _in_tissue_terms(recordings, scan, blood_units, notes), source, notes
    )
    plasma, end = _parent_in(total, fraction), scan.frames.end[-1]
    _check_coverage(plasma, scan, source, notes)
    plasmas = tuple(_other_plasmas(total, fraction, end))
    flags = blood_doubts.sampling_flags(plasma, end)
    # Plasma without a parent fraction may be corrected for metabolites, and can then fall at any rate.
    if blood_decay_time is None and (fraction or any(WHOLE_BLOOD in each for each in recordings)):
        flags += blood_doubts.decay_flags(whole or total, scan.frames)
    plasma, whole = (_spanning(samples, end) for samples in (plasma, whole or total))
    time = np.union1d(plasma.time, whole.time)
    assumed = not (scan.units and (declared or blood_units))
    blood = InputFunction(time, plasma.at(time), whole.at(time), (), flags, plasmas, assumed)

    if blood_decay_time:
        why = f"The blood is decay-corrected to {blood_decay_time:g} s"
        blood = _scaled(blood, decay_factor(blood_decay_time, scan.frames.half_life, why))
    elif blood_decay_time is None:
        notes.append("Blood is taken to be decay-corrected to time 0, as the frames are.")
    blood = replace(blood, assumptions=tuple(dict.fromkeys(notes)))
    if tissue is not None and declared and scan.units and not (blood_units or blood_as_given):
        return _with_prefix_mended(blood, scan, tissue)
    return blood
