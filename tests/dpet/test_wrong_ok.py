"""Input that once gave a wrong number marked `ok`. Each gets the right number, a flag or a refusal."""

import numpy as np
import pytest

from petlut import InputError, dpet

FDG = {"K1": 0.1, "k2": 0.13, "k3": 0.06, "vB": 0.04}
KI = 0.1 * 0.06 / 0.19


def noisy(curves, frames, level=0.01, seed=0):
    noise = np.random.default_rng(seed).normal(size=np.shape(curves))
    return curves + level * noise * np.sqrt(np.abs(curves) * np.mean(curves) / frames.weights)


def fitted(subject, model, curves=None, keep=slice(None), shift=0.0, frames=None, **settings):
    """Fit the kept frames, with `shift` seconds taken off their times. The last curve is the reference."""
    frames = frames or subject.frames
    curves = (noisy(subject.curves(frames), frames) if curves is None else np.atleast_2d(curves))[:, keep]
    takes_blood = dpet.MODELS[model].input == "blood"
    source = {"blood": subject.blood} if takes_blood else {"reference": curves[-1]}
    kept = dpet.Frames(frames.start[keep] - shift, frames.end[keep] - shift, frames.half_life)
    return dpet.fit_curves(curves, kept, model, **source, **settings)


def flagged(fits, words, curve=0):
    return any(words in flag for flag in fits.flags[curve])


def even_frames(seconds, count, half_life=None):
    return dpet.Frames(np.arange(count) * seconds, np.arange(1, count + 1) * seconds, half_life)


@pytest.mark.parametrize("sidecar", [None, {"Units": "Bq/mL"}, {"TracerRadionuclide": "F18"}])
@pytest.mark.parametrize("schedule", ["usual", "whole minutes", "late"])
def test_frames_and_blood_both_in_minutes(subject, sidecar, schedule):
    late = dpet.Frames(np.arange(1800, 3600, 300), np.arange(2100, 3601, 300))
    frames = {"usual": subject.frames, "whole minutes": even_frames(300, 18), "late": late}[schedule]
    columns = {"frame_start": frames.start / 60, "frame_end": frames.end / 60}
    columns["grey"] = dpet.tissue_curve(frames, subject.blood, **FDG)
    tacs, blood = subject.table("tacs.tsv", columns, sidecar), subject.blood_table(time=subject.time / 60)
    with pytest.raises(InputError, match="seem to be minutes"):
        dpet.fit(tacs, model="patlak", blood=blood)
    result = dpet.fit(tacs, model="patlak", blood=blood, vb=0.04, time_unit="min", blood_time_unit="min")
    assert result["grey"]["Ki"] == pytest.approx(KI, rel=0.02)


def test_a_sidecars_frames_or_durations_in_minutes(subject):
    minutes = {
        "FrameTimesStart": list(subject.frames.start / 60),
        "FrameDuration": list(subject.frames.duration / 60),
    }
    with pytest.raises(InputError, match="times seem to be minutes"):
        subject.fit(subject.pet(**minutes))
    assert subject.recovered(subject.fit(subject.pet(**minutes), time_unit="min"))
    with pytest.raises(InputError, match="durations seem to be minutes"):
        subject.fit(subject.pet(FrameDuration=minutes["FrameDuration"]))


@pytest.mark.parametrize(
    "heading, sidecar, options",
    [
        ("start", {"TracerRadionuclide": "O15"}, {}),
        ("start [s]", None, {}),
        ("start", None, {"time_unit": "s"}),
    ],
)
def test_a_scan_that_really_is_short_is_read(subject, heading, sidecar, options):
    frames = even_frames(5, 36)
    path = subject.table("water.tsv", {heading: frames.start, "end": frames.end, "grey": frames.mid}, sidecar)
    assert dpet.read_tacs(path, **options).scan.frames.end[-1] == 180


@pytest.mark.parametrize("sidecar", [None, {"Units": "Bq/mL"}])
@pytest.mark.parametrize(
    "heading, size",
    [
        ("{} [nCi/mL]", 37),
        ("{} (kBq/cc)", 1e3),
        ("{}_kBq_mL", 1e3),
        ("{} (k Bq / ml)", 1e3),
        ("{}, µCi/ml", 37e3),
        ("{} MBq per mL", 1e6),
    ],
)
def test_a_unit_in_a_regions_heading(subject, heading, size, sidecar):
    cortex, white = subject.curves()
    columns = {"frame_start": subject.frames.start, "frame_end": subject.frames.end}
    columns |= {heading.format("cortex"): cortex / size, "white [Bq/mL]": white}
    tacs = subject.table("tacs.tsv", columns, sidecar)
    assert subject.recovered(dpet.fit(tacs, model="2tcm", blood=subject.blood_table(), delay=0))


def test_units_of_regions_that_cannot_be_reconciled(subject):
    def read(*headings, sidecar=None, **options):
        columns = {"frame_start": subject.frames.start, "frame_end": subject.frames.end}
        return dpet.read_tacs(
            subject.table("t.tsv", columns | dict.fromkeys(headings, subject.frames.mid), sidecar), **options
        )

    names = ["Putamen (L/R)", "capsula (CI)", "cingulate", "sub ci"]
    assert read(*names).names == names and read("grey [SUV]").scan.units == "SUV"
    for headings, options in ((["a [SUV]", "b [Bq/mL]"], {}), (["a [nCi/mL]"], {"units": "Bq/mL"})):
        with pytest.raises(InputError, match="true unit"):
            read(*headings, **options)
    curves = read("a", "b", sidecar={"Units": "Bq/mL", "a": {"Units": "kBq/mL"}}).curves
    assert curves[0] == pytest.approx(1000 * curves[1])


@pytest.mark.parametrize("model", dpet.MODELS)
@pytest.mark.parametrize("seconds", [120, 300, 1200])
def test_a_late_scan_labelled_as_starting_at_zero(subject, model, seconds):
    assert flagged(fitted(subject, model, keep=subject.frames.start >= seconds, shift=seconds), "first frame")
    assert not flagged(fitted(subject, model), "first frame")


@pytest.mark.parametrize("seconds", [60, 120, 300])
def test_long_first_frames_are_no_late_start_but_a_late_start_shows_in_them(subject, seconds):
    frames = even_frames(seconds, 3600 // seconds, subject.half_life)
    curve = noisy(dpet.tissue_curve(frames, subject.blood, **FDG), frames)
    assert fitted(subject, "patlak", curve, frames=frames).flags == [[]]
    for late in (max(seconds, 120), 600):
        assert flagged(fitted(subject, "patlak", curve, frames.start >= late, late, frames), "first frame")


def test_the_blood_clears_a_mouse_whose_tracer_arrives_within_the_first_frame(subject):
    frames, time = even_frames(20, 90), np.arange(1801.0)
    plasma = 100 * time * np.exp(-time / 2) + 5 * np.exp(-time / 900)
    blood = dpet.InputFunction(time, plasma, plasma)
    curve = dpet.tissue_curve(frames, blood, K1=0.3, k2=0.3, k3=0.05, vB=0.04)
    assert curve[0] > 0.6 * curve[1:7].mean()
    assert dpet.fit_curves(curve, frames, "2tcm-irr", blood=blood).flags == [[]]


def test_blood_on_another_clock_or_without_its_peak(subject):
    def fit(kept, shift=0):
        columns = {"plasma_radioactivity": subject.plasma[kept], "whole_blood_radioactivity": None}
        return subject.fit(
            blood=subject.blood_table(time=subject.time[kept] - shift, **columns), model="logan"
        )

    with pytest.raises(InputError, match="before the injection"):
        fit(slice(None), 600)
    for result in (fit(subject.time >= 180), fit(subject.time >= 600, 600)):
        assert "blood misses its rise" in result["cortex"]["flags"]
    assert "too sparsely" in fit((subject.time <= 30) | (subject.time >= 900))["cortex"]["flags"]
    assert (
        fit(np.isin(subject.time, [0, 14, 30, 46, 60, 90, 120, 180, 300, 600, 1200, 2400, 3600, 5400]))[
            "cortex"
        ]["flags"]
        == "ok"
    )


@pytest.mark.parametrize("model", ["logan", "logan-ref", "srtm", "srtm2", "2tcm"])
def test_gaps_between_frames(subject, model):
    def without(start, end):
        return fitted(
            subject, model, subject.curves(), (subject.frames.end <= start) | (subject.frames.start >= end)
        )

    whole, name = without(0, 0), dpet.MODELS[model].outcomes[0].name
    assert flagged(without(20, 1200), "gap between") and flagged(without(0, 240), "gap before")
    paused = without(1800, 3000)
    assert not flagged(paused, "gap")
    assert paused.values[name][0] == pytest.approx(whole.values[name][0], rel=0.04)


def test_a_short_gap_over_a_quick_change_joins_the_error_or_is_flagged(subject):
    frames = dpet.Frames(np.arange(0, 300, 10), np.arange(10, 301, 10), 122)
    water = dpet.tissue_curve(frames, subject.blood, K1=2, k2=2.5)
    fits = fitted(subject, "logan", water, (frames.end <= 20) | (frames.start >= 120), frames=frames)
    assert flagged(fits, "gap between") and abs(fits.values["VT"][0] - 0.8) < 3 * fits.errors["VT"][0]


@pytest.mark.parametrize(
    "theirs", ["sub-02_ses-a_blood.tsv", "sub-01_ses-b_blood.tsv", "sub-02/pet/blood.tsv"]
)
def test_another_scans_blood(subject, theirs):
    tacs = subject.tacs("sub-01_ses-a_tacs.tsv")
    blood = subject.table(theirs, {"time": subject.time, "plasma": subject.plasma})
    dpet.write_tacs(subject.folder / "copy.tsv", dpet.read_tacs(tacs))
    for source in (tacs, subject.folder / "copy.tsv"):
        with pytest.raises(InputError, match=r"is of s\w+-\w+, but the scan is of"):
            dpet.fit(source, model="logan", blood=blood)
    assert dpet.fit(tacs, model="logan", blood=blood, blood_as_given=True)["cortex"]["flags"] == "ok"


def test_another_subjects_labels(subject):
    with pytest.raises(InputError, match="is of sub-02"):
        subject.fit(labels=subject.image("sub-02_dseg.nii.gz", subject.labels))


@pytest.mark.parametrize(
    "model, rates, words",
    [
        ("1tcm", None, "one tissue is not enough"),
        ("2tcm-irr", None, "not trapped"),
        ("patlak", None, "not straight"),
        ("logan", FDG, "too slow"),
        ("1tcm", {"K1": 0.1, "k2": 0.002}, "too slow"),
        ("1tcm", {"K1": 0.1, "k2": 0.1, "vB": 0.56}, "implausible: vB"),
    ],
)
def test_a_model_that_does_not_suit_the_tracer(subject, model, rates, words):
    curve = dpet.tissue_curve(subject.frames, subject.blood, **rates or subject.rates["cortex"])
    assert flagged(fitted(subject, model, noisy(curve, subject.frames), delay=0), words)


def test_patlak_doubts_a_noisy_washout_a_slow_release_and_a_negative_ki(subject):
    def fit(level, count=1, **rates):
        curve = dpet.tissue_curve(subject.frames, subject.blood, **rates)
        return fitted(subject, "patlak", noisy(np.tile(curve, (count, 1)), subject.frames, level))

    assert sum(not flags for flags in fit(0.03, 40, **subject.rates["cortex"]).flags) <= 10
    assert flagged(fit(0, **FDG, k4=0.02), "not straight")
    assert flagged(fit(0, K1=0.3, k2=0.1), "implausible: Ki")


def test_a_logan_plot_that_starts_far_too_early(subject):
    curve = dpet.tissue_curve(subject.frames, subject.blood, K1=0.5, k2=1, k3=0.15, k4=0.02)
    assert flagged(fitted(subject, "logan", curve, tstar=60), "not straight")


@pytest.mark.parametrize("model", ["2tcm", "srtm", "srtm2"])
def test_a_curve_that_no_model_follows(subject, model):
    curves = noisy(subject.curves(), subject.frames)
    curves[0, (subject.frames.start >= 900) & (subject.frames.start < 2400)] *= 1.4
    assert flagged(fitted(subject, model, curves), "trend")


@pytest.mark.parametrize(
    "model, rates",
    [("1tcm", {"K1": 0.3, "k2": 0.1}), ("2tcm-irr", FDG), ("patlak", FDG), ("logan", None), ("2tcm", None)],
)
def test_a_model_that_suits_has_no_misfit_at_any_noise(subject, model, rates):
    curve = dpet.tissue_curve(subject.frames, subject.blood, **rates or subject.rates["cortex"])
    curves = np.vstack([noisy(np.tile(curve, (50, 1)), subject.frames, level) for level in (0, 0.02, 0.3)])
    fits = fitted(subject, model, curves, delay=0)
    assert sum(flagged(fits, "misfit", curve) for curve in range(150)) <= 2


def test_a_vascular_region_with_its_blood_volume_given_is_not_implausible(subject):
    curve = dpet.tissue_curve(subject.frames, subject.blood, K1=0.1, k2=0.1, vB=0.56)
    assert fitted(subject, "1tcm", curve, vb=0.56, delay=0).flags == [[]]


def test_a_physiological_optimum_wins_over_a_slightly_better_wild_one(subject):
    # With too little blood volume allowed, a very fast compartment can stand in for the rest.
    rates = {"K1": 0.15, "k2": 0.12, "k3": 0.01, "k4": 0.05, "vB": 0.06}
    curve = dpet.tissue_curve(subject.frames, subject.blood, **rates)
    fits = fitted(subject, "2tcm", noisy(np.tile(curve, (200, 1)), subject.frames, 0.1), vb=0.04, delay=0)
    assert np.sum(fits.values["k2"] > 2) <= 4
    quick = dpet.tissue_curve(subject.frames, subject.blood, K1=2, k2=3, k3=0.1, k4=0.05)
    fits = fitted(subject, "2tcm", quick, vb=0, delay=0)
    assert fits.values["k2"] == pytest.approx(3, rel=1e-3) and fits.flags == [["implausible: k2"]]


def binding(subject, bpnd, r1=1.0):
    return dpet.tissue_curve(subject.frames, subject.blood, K1=0.2 * r1, k2=0.15 * r1 / (1 + bpnd))


def test_srtm_stays_near_zero_where_nothing_binds(subject):
    curves = noisy(np.tile(binding(subject, 0), (200, 1)), subject.frames, 0.03)
    fits = fitted(subject, "srtm", np.vstack([curves, binding(subject, 0)]))
    assert np.sum(np.abs(fits.values["BPND"]) > 0.15) <= 1
    for model in ("srtm", "srtm2"):
        high = fitted(subject, model, [binding(subject, 80), binding(subject, 1), binding(subject, 0)])
        assert high.values["BPND"][0] == pytest.approx(80, rel=0.05) and flagged(high, "too slow")


@pytest.mark.parametrize("k2prime", [None, 0.15])
def test_srtm2_recovers_planted_binding(subject, k2prime):
    planted = np.array([[2.5, 1.2], [1, 0.8], [0.3, 1], [0, 0.9], [0, 1]])
    fits = fitted(subject, "srtm2", [binding(subject, *each) for each in planted], k2prime=k2prime)
    assert np.c_[fits.values["BPND"], fits.values["R1"]] == pytest.approx(planted, abs=0.01)
    assert fits.values["k2prime"][:-1] == pytest.approx(0.15, rel=0.01) and fits.flags[:-1] == [[]] * 4


def test_srtm2s_errors_match_the_scatter_of_repeats(subject):
    clean, reference = np.array([binding(subject, bpnd) for bpnd in (3, 2, 1)]), binding(subject, 0)
    noise = np.random.default_rng(0).normal(size=(60, *clean.shape)) * 400 / np.sqrt(subject.frames.weights)
    repeats = [fitted(subject, "srtm2", np.vstack([clean + each, reference])) for each in noise]
    for name in ("BPND", "R1", "k2prime"):
        values, errors = np.array([(fits.values[name][0], fits.errors[name][0]) for fits in repeats]).T
        assert 0.75 < np.median(errors) / values.std() < 1.6, name


def test_srtm2_says_when_no_region_tells_of_k2prime(subject):
    fits = fitted(subject, "srtm2", [noisy(binding(subject, 0), subject.frames), binding(subject, 0)])
    assert flagged(fits, "k2prime") and "Give --k2prime" in fits.assumptions[0]


@pytest.mark.parametrize("model", ["srtm", "srtm2", "logan-ref"])
def test_the_references_own_row_holds_only_what_is_so_by_definition(subject, model):
    row = dpet.fit(subject.tacs(), model=model, reference="white")["white"]
    numbers = {name: value for name, value in row.items() if isinstance(value, float) and not np.isnan(value)}
    exact = {"BPND": 0, "DVR": 1} | ({} if model == "logan-ref" else {"R1": 1})
    assert numbers == exact | {f"{name}_se": 0 for name in exact} and row["flags"] == "reference region"


def test_srtm_keeps_a_slow_washout_that_the_scan_only_just_shows(subject):
    reference = binding(subject, 0)
    slow = dpet.tissue_curve(subject.frames, subject.blood, K1=0.2, k2=0.007)
    curves = noisy(np.tile(slow, (40, 1)), subject.frames, 0.2)
    fits = fitted(subject, "srtm", np.vstack([curves, reference]))
    assert np.median(fits.values["BPND"]) == pytest.approx(0.15 / 0.007 - 1, rel=0.1)
