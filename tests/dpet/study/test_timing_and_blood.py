import nibabel
import numpy as np
import pytest

from petlut import InputError, dpet


def said(result, words):
    return any(words in note for note in result.parameters.notes)


def test_durations_that_hold_end_times_are_refused(subject):
    with pytest.raises(InputError, match=r"overlap.*FrameDuration seems to hold the frames' end times"):
        subject.fit(subject.pet(FrameDuration=subject.frames.end.tolist()))


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"FrameDuration": None}, "no FrameDuration"),
        ({"FrameDuration": [10]}, "but 1 of FrameDuration"),
        ({"FrameDuration": "long"}, "in numbers"),
        ({"FrameTimesStart": [0, 600], "FrameDuration": [600, 600]}, "times are given for 2"),
        ({"FrameTimesStart": [0, 10], "FrameDuration": [1e4, 1e4]}, "milliseconds"),
        ({"FrameTimesStart": [0], "FrameDuration": [600]}, "static"),
        ({"ScanStart": 600}, "before ScanStart"),
        ({"ImageDecayCorrected": False, "TracerRadionuclide": None}, "--radionuclide"),
        ({"ImageDecayCorrectionTime": 1e9}, "half-lives"),
        ({"Units": "SUV"}, "cannot be converted"),
    ],
)
def test_faulty_sidecars_are_refused_with_the_cause(subject, changes, cause):
    with pytest.raises(InputError, match=cause):
        subject.fit(subject.pet(**changes))


@pytest.mark.parametrize(
    "units, scale", [("kBq/mL", 1e-3), ("kBq/ml", 1e-3), ("MBq/cc", 1e-6), ("nCi/mL", 1 / 37)]
)
def test_blood_is_converted_by_the_sidecars_units(subject, units, scale):
    result = subject.fit(blood=subject.blood_table(units=units, scale=scale))
    assert subject.recovered(result) and not said(result, "by 1000")


@pytest.mark.parametrize("units, scale", [("Bq/mL", 1e-3), ("kBq/mL", 1)])
def test_a_sidecar_that_confuses_bq_with_kbq_is_mended_aloud(subject, units, scale):
    result = subject.fit(blood=subject.blood_table(units=units, scale=scale))
    assert subject.recovered(result) and said(result, "by 1000")


@pytest.mark.parametrize("model", ["2tcm", "logan"])
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_without_units_an_implausible_k1_points_at_them(subject, model, scale):
    result = subject.fit(blood=subject.blood_table(units=None, scale=scale), model=model)
    assert said(result, "taken to be the tissue's")
    assert "check the units" in result["cortex"]["flags"]


def test_timing_comes_from_the_sidecar_or_a_table_never_the_header(subject):
    pet = subject.pet()
    assert nibabel.load(pet).header.get_zooms()[3] == 1
    assert subject.recovered(subject.fit(pet))
    (subject.folder / "sub-01_pet.json").unlink()
    with pytest.raises(InputError, match="no JSON sidecar"):
        subject.fit(pet)
    times = {"Start [min]": subject.frames.start / 60, "Duration": subject.frames.duration / 60}
    assert subject.recovered(subject.fit(pet, frames=subject.table("frames.tsv", times)))


@pytest.mark.parametrize("field", ["TimeZero", "InjectionStart"])
def test_a_missing_clock_is_assumed_and_stated(subject, field):
    result = subject.fit(subject.pet(**{field: None}))
    assert subject.recovered(result) and said(result, f"No {field}")


@pytest.mark.parametrize("injection", [0, -1800, 45])
def test_a_late_scan_integrates_the_input_from_injection(subject, injection):
    frames = dpet.Frames(subject.frames.start[-12:], subject.frames.end[-12:])
    rates = {"K1": 0.1, "k2": 0.3, "k3": 0.1}
    curve = dpet.tissue_curve(frames, subject.blood, **rates)
    starts = (frames.start + injection).tolist()
    pet = subject.pet([curve, curve], frames, InjectionStart=injection, FrameTimesStart=starts)
    blood = subject.blood_table(time=subject.time + injection)
    assert subject.fit(pet, blood, model="patlak")["cortex"]["Ki"] == pytest.approx(0.025, rel=0.01)
    result = subject.fit(pet, blood, model="2tcm-irr", vb=0, delay=None)
    assert result["cortex"]["Ki"] == pytest.approx(0.025, rel=1e-3) and said(result, "cannot show a delay")
    with pytest.raises(InputError, match="integrates tissue curves from injection"):
        subject.fit(pet, blood, model="logan")


@pytest.mark.parametrize("injection", [0, -200])
def test_frames_without_decay_correction_are_corrected(subject, injection):
    start, end = subject.frames.start + injection, subject.frames.end + injection
    left = np.mean(0.5 ** (np.linspace(start, end, 2001) / subject.half_life), axis=0)
    clock = {"InjectionStart": injection, "FrameTimesStart": start.tolist()}
    pet = subject.pet(subject.curves() * left, ImageDecayCorrected=False, **clock)
    assert subject.recovered(subject.fit(pet, subject.blood_table(time=subject.time + injection)))


def test_frames_and_blood_corrected_to_other_times_meet(subject):
    pet = subject.pet(subject.curves() / 2, ImageDecayCorrectionTime=subject.half_life)
    assert subject.recovered(subject.fit(pet))
    assert subject.recovered(
        subject.fit(pet, subject.blood_table(scale=2), blood_decay_time=-subject.half_life)
    )


@pytest.mark.parametrize("whole", [1, 100])
def test_a_sparse_parent_fraction_is_interpolated(subject, whole):
    fraction = np.interp(subject.time, [0, 600, 1800, 4800], [1, 0.7, 0.4, 0.2])
    measured = np.where(np.isin(subject.time, [600, 1800, 4800]), fraction * whole, np.nan)
    blood = subject.blood_table(
        plasma_radioactivity=subject.plasma / fraction, metabolite_parent_fraction=measured
    )
    assert subject.recovered(subject.fit(blood=blood))


def test_plasma_stands_in_for_whole_blood(subject):
    curves = subject.curves(blood=dpet.InputFunction(subject.time, subject.plasma, subject.plasma))
    result = subject.fit(subject.pet(curves), subject.blood_table(whole_blood_radioactivity=None))
    assert subject.recovered(result) and said(result, "stands in")


@pytest.mark.parametrize("gain", [1, 0.7])
def test_manual_and_autosampler_recordings_are_merged(subject, gain):
    drawn, seconds = subject.time[subject.time >= 300], np.arange(601.0)
    plasma, early = (np.interp(time, subject.time, subject.plasma) for time in (drawn, seconds))
    manual = subject.blood_table(
        time=drawn, plasma_radioactivity=plasma, whole_blood_radioactivity=0.8 * plasma
    )
    columns = {
        "time": seconds,
        "plasma_radioactivity": None,
        "whole_blood_radioactivity": gain * 0.8e-3 * early,
    }
    sampler = subject.blood_table("autosampler", "kBq/mL", **columns)
    for given in (manual, sampler, [sampler, manual]):
        assert subject.recovered(subject.fit(blood=given), rel=5e-3)
    with pytest.raises(InputError, match="no plasma_radioactivity"):
        subject.fit(blood=sampler, blood_as_given=True)


def test_blood_that_ends_a_little_early_is_extended_and_much_too_early_refused(subject):
    def until(last, first=0):
        kept = np.where((subject.time <= last) & (subject.time >= first), subject.plasma, np.nan)
        return subject.blood_table(plasma_radioactivity=kept, whole_blood_radioactivity=0.8 * kept)

    result = subject.fit(blood=until(4800))
    assert subject.recovered(result, rel=0.01) and said(result, "extended along its tail")
    with pytest.raises(InputError, match="ends 1800 s after injection"):
        subject.fit(blood=until(1800))
    with pytest.raises(InputError, match="begins 900 s after injection"):
        subject.fit(blood=until(6000, 900))


def test_times_in_minutes_are_noticed(subject):
    blood = subject.blood_table(time=subject.time / 60)
    with pytest.raises(InputError, match="--blood-time-unit min"):
        subject.fit(blood=blood)
    assert subject.recovered(subject.fit(blood=blood, blood_time_unit="min"))
    with pytest.raises(InputError, match="seem to be minutes"):
        dpet.read_tacs(subject.tacs(frame_start=subject.frames.start / 60, frame_end=subject.frames.end / 60))


def test_a_derivative_draws_on_the_raw_scans_sidecar(subject):
    raw = subject.folder / "sub-01" / "pet"
    raw.mkdir(parents=True)
    (raw / "sub-01_pet.json").write_text('{"TracerRadionuclide": "18F", "Units": "Bq/mL"}')
    (raw / "sub-01_trc-other_pet.json").write_text('{"TracerRadionuclide": "O15"}')
    path = subject.tacs("derivatives/petprep/sub-01/pet/sub-01_seg-gtm_tacs.tsv", {"Units": "kBq/mL"})
    scan = dpet.read_tacs(path).scan
    assert (scan.units, scan.frames.half_life) == ("kBq/mL", pytest.approx(6586.2))
