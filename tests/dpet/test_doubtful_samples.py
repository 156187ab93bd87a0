"""Blood tables, frames and scan lengths as studies really have them, which once gave a wrong `ok`."""

import numpy as np
import pytest

from petlut import InputError, dpet

DRAWN = np.r_[0:120:10, 150, 180, 240, 300, 450, 600, 900, 1200, 1800, 2400, 3000, 3600, 4500, 5400.0]
ASSAYED = np.array([120, 300, 600, 1200, 1800, 2400, 3600, 5400])
VT = 0.3 / 0.15 * (1 + 0.08 / 0.04)
C11 = {"Units": "Bq/mL", "TracerRadionuclide": "C11"}


def parent(time):
    return 0.12 + 0.88 / (1 + (time / 900) ** 1.6)


def samples(subject, time=DRAWN):
    """Manual samples, whose metabolites are assayed in only some."""
    total = np.interp(time, subject.time, subject.plasma) / parent(time)
    fraction = np.where(np.isin(time, ASSAYED), parent(time), np.nan)
    whole = np.interp(time, subject.time, subject.blood.whole_blood)
    return {"time": time, "plasma": total, "whole_blood": whole, "parent_fraction": fraction}


def fit(subject, columns, model="2tcm", sidecar=None, **options):
    blood = subject.table("blood.tsv", columns)
    return dpet.fit(subject.tacs(sidecar=sidecar), model=model, blood=blood, vb=0.04, delay=0, **options)


def covered(row):
    return abs(row["VT"] - VT) < 2 * row["VT_se"]


@pytest.mark.parametrize("model", ["2tcm", "logan"])
def test_usual_manual_samples_are_ok_and_their_spacing_is_in_the_error(subject, model):
    usual = fit(subject, samples(subject), model, C11)["cortex"]
    assert usual["flags"] == "ok" and usual["VT"] == pytest.approx(VT, rel=0.04)
    columns = samples(subject, DRAWN[(DRAWN <= 120) | np.isin(DRAWN, [600, 1800, 5400])])
    columns["plasma"] *= parent(columns["time"])
    del columns["parent_fraction"]
    few = fit(subject, columns, model)["cortex"]
    assert few["VT"] < 0.95 * VT and covered(few)


def test_a_rise_between_two_samples_is_in_the_error(subject):
    arrival = np.maximum(subject.time - 22, 0)
    plasma = 1e5 * arrival * np.exp(-arrival / 4) + 4e3 * np.exp(-arrival / 1500) * (arrival > 0)
    curve = dpet.tissue_curve(
        subject.frames, dpet.InputFunction(subject.time, plasma, plasma), K1=0.3, k2=0.05
    )
    drawn = (subject.time == 0) | (subject.time >= 26)
    table = subject.table("blood.tsv", {"time": subject.time[drawn], "plasma": plasma[drawn]})
    row = dpet.fit(subject.tacs(cortex=curve), model="logan", blood=table)["cortex"]
    assert row["VT"] < 0.9 * VT and covered(row)


@pytest.mark.parametrize("last", [600, 1200, 1800])
def test_a_parent_fraction_that_ends_early(subject, last):
    columns = samples(subject)
    columns["parent_fraction"][last < DRAWN] = np.nan
    row = fit(subject, columns, "logan")["cortex"]
    assert "parent fraction ends too early" in row["flags"] and row["VT_se"] > (VT - row["VT"]) / 3
    assert "parent" not in fit(subject, columns, "logan", end=last + 200)["cortex"]["flags"]


@pytest.mark.parametrize(
    "column, missed",
    [("parent_fraction", ~np.isin(DRAWN, ASSAYED)), ("plasma", DRAWN == 1800), ("plasma", DRAWN == 5400)],
)
def test_zeros_where_nothing_was_measured(subject, column, missed):
    columns = samples(subject)
    empty, zero = (
        fit(subject, columns | {column: np.where(missed, blank, columns[column])}) for blank in (np.nan, 0)
    )
    assert zero["cortex"]["VT"] == pytest.approx(empty["cortex"]["VT"], rel=1e-4)
    assert any("taken as not measured" in note for note in zero.parameters.notes)


def test_a_parent_fraction_that_really_runs_out_keeps_its_zero(subject):
    columns = samples(subject)
    columns["parent_fraction"][[-3, -1]] = 0.02, 0
    scan = dpet.read_tacs(subject.tacs()).scan
    assert dpet.read_blood(subject.table("blood.tsv", columns), scan).plasma[-1] == 0


def test_the_metabolites_fraction_in_place_of_the_parents(subject):
    columns = samples(subject)
    with pytest.raises(InputError, match="1 minus it"):
        fit(subject, columns | {"parent_fraction": 1 - columns["parent_fraction"]})
    # The lungs hold some tracers back at first.
    columns["parent_fraction"][DRAWN == 120] = 0.3
    assert np.isfinite(fit(subject, columns)["cortex"]["VT"])


def test_a_mistyped_sample(subject):
    columns = samples(subject)
    columns["plasma"][DRAWN == 1800] *= 4
    assert "stray sample: check that at 1800 s" in fit(subject, columns, "logan")["cortex"]["flags"]


def test_blood_that_is_not_corrected_for_decay(subject):
    columns = samples(subject)
    columns |= {name: columns[name] * 2 ** (-DRAWN / subject.half_life) for name in ("plasma", "whole_blood")}
    assert "correct it for decay" in fit(subject, columns, sidecar=C11)["cortex"]["flags"]
    assert "decay" not in fit(subject, columns, sidecar=C11, blood_decay_time=0)["cortex"]["flags"]
    finished = {"time": DRAWN, "plasma": columns["plasma"]}
    assert "decay" not in fit(subject, finished, sidecar=C11)["cortex"]["flags"]


@pytest.mark.parametrize("factor", [37, 1 / 27])
def test_curies_and_becquerels_that_nothing_states(subject, factor):
    columns = {"time": subject.time, "plasma": subject.plasma * factor}
    assert "check the units" in fit(subject, columns, "logan")["cortex"]["flags"]
    if factor > 1:
        stated = fit(subject, columns, "logan", C11, blood_units="Bq/mL")
        assert stated["cortex"]["flags"] == "ok"


def flags(subject, model, curves, frames=None, **settings):
    source = {"blood": subject.blood} if dpet.MODELS[model].input == "blood" else {"reference": curves[-1]}
    return "; ".join(dpet.fit_curves(curves, frames or subject.frames, model, **source, **settings).flags[0])


@pytest.mark.parametrize("model", ["srtm", "2tcm"])
@pytest.mark.parametrize("frame, left", [(-1, 0), (-1, 0.4), (-6, 0.1)])
def test_a_frame_that_was_cut_short(subject, model, frame, left):
    curves = subject.curves()
    curves[:, frame] *= left
    assert f"frame {len(subject.frames) + frame + 1} has lost" in flags(subject, model, curves)


def test_noise_and_a_quick_washout_lose_no_frame(subject):
    curve = dpet.tissue_curve(subject.frames, subject.blood, K1=0.5, k2=1.0)
    noise = np.random.default_rng(0).normal(size=(40, len(curve)))
    for each in (curve, *(curve * (1 + 0.25 * noise))):
        assert "lost" not in flags(subject, "1tcm", [each], delay=0)


@pytest.mark.parametrize("seconds", [30, 60])
def test_a_scan_that_is_triggered_by_the_tracers_arrival_is_not_late(subject, seconds):
    def from_(start):
        edges = start + np.r_[0:360:seconds, 360:3700:300]
        true = dpet.Frames(edges[:-1], edges[1:])
        curves = [dpet.tissue_curve(true, subject.blood, K1=0.1, k2=k2, vB=0.04) for k2 in (0.1, 0.3)]
        return flags(subject, "srtm", curves, dpet.Frames(true.start - start, true.end - start))

    assert "first frame" not in from_(22) and "first frame" in from_(90)


def test_tstar_typed_in_minutes(subject):
    curve = [dpet.tissue_curve(subject.frames, subject.blood, K1=0.3, k2=0.1)]
    assert "in seconds" in flags(subject, "logan", curve, tstar=30)
    assert flags(subject, "logan", curve, tstar=300) == ""


def amyloid(subject, seconds, noise):
    frames = subject.frames.first(np.count_nonzero(subject.frames.end <= seconds))
    rates = [(0.28, 0.095, 0.05, 0.02), (0.29, 0.15, 0.01, 0.015)]
    target, reference = (
        dpet.tissue_curve(frames, subject.blood, **dict(zip(("K1", "k2", "k3", "k4"), each, strict=True)))
        for each in rates
    )
    scatter = noise * np.random.default_rng(0).normal(size=(20, len(frames))) / np.sqrt(frames.weights)
    return target * (1 + scatter), reference, frames


def test_logans_shortfall_joins_its_error_or_is_flagged(subject):
    true = 0.28 / 0.095 * 3.5
    curves, _, frames = amyloid(subject, 5400, 0)
    whole = dpet.fit_curves(curves[0], frames, "logan", blood=subject.blood)
    assert whole.flags == [[]] and whole.values["VT"] < 0.97 * true
    assert whole.errors["VT"] == pytest.approx(true - whole.values["VT"], rel=0.3)
    for noise in (0, 0.02):
        curves, reference, frames = amyloid(subject, 2500, noise)
        short = dpet.fit_curves(curves, frames, "logan-ref", reference=reference)
        assert sum("the plot is still steepening" in each for each in short.flags) >= 15


def test_a_slow_second_tissue_is_flagged_in_a_long_scan_too(subject):
    curve = dpet.tissue_curve(subject.frames, subject.blood, K1=0.3, k2=0.15, k3=0.015, k4=0.008)
    assert "still steepening" in flags(subject, "logan", [curve])
