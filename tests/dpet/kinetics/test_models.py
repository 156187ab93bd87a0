import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import odeint
from scipy.optimize import least_squares

from petlut import InputError, dpet
from petlut.dpet.study.input_function import frame_means, through_frames

PLANTED = {
    "1tcm": {"K1": 0.4, "k2": 0.09, "vB": 0.03},
    "2tcm-irr": {"K1": 0.1, "k2": 0.13, "k3": 0.06, "vB": 0.05},
    "2tcm": {"K1": 0.3, "k2": 0.2, "k3": 0.1, "k4": 0.03, "vB": 0.06},
}


def noisy(subject, rates, count, level, **more):
    curve = dpet.tissue_curve(subject.frames, subject.blood, **rates, **more)
    noise = np.random.default_rng(1).normal(size=(count, len(curve))) / np.sqrt(subject.frames.weights)
    return curve + level * curve.max() * noise


@pytest.mark.parametrize("k2, k3, k4", [(0.2, 0, 0), (0.2, 0.1, 0), (3, 0.5, 0.02), (0.1, 0, 0.1), (0, 0, 0)])
def test_curves_solve_the_differential_equations(subject, k2, k3, k4):
    frames = dpet.Frames([0, 25, 60, 400], [25, 60, 200, 900])

    def change(state, seconds):
        free, bound, _ = state
        plasma = np.interp(seconds - 7, subject.time, subject.plasma)
        seen = 0.95 * (free + bound) + 0.05 * 0.8 * plasma
        return [(0.3 * plasma - (k2 + k3) * free + k4 * bound) / 60, (k3 * free - k4 * bound) / 60, seen]

    area = odeint(change, [0, 0, 0], np.arange(901.0), hmax=1)[:, 2]
    expected = (area[frames.end.astype(int)] - area[frames.start.astype(int)]) / frames.duration
    curve = dpet.tissue_curve(frames, subject.blood, K1=0.3, k2=k2, k3=k3, k4=k4, vB=0.05, delay=7)
    assert curve == pytest.approx(expected, rel=1e-5)


@settings(max_examples=40, deadline=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 50), st.integers(1, 600), st.floats(-1e3, 1e5)), min_size=1, max_size=20
    )
)
def test_a_line_through_frames_keeps_their_means(rows):
    gaps, durations, means = np.array(rows).T
    end = np.cumsum(gaps + durations)
    frames = dpet.Frames(end - durations, end)
    assert frame_means(*through_frames(frames, means), frames) == pytest.approx(means, abs=1e-5)


@pytest.mark.parametrize("model", PLANTED)
@pytest.mark.parametrize("delay", [-7.3, 0, 21.6])
def test_planted_rates_blood_volume_and_delay_are_recovered(subject, model, delay):
    curves = noisy(subject, PLANTED[model], 1, 0, delay=delay)
    fits = dpet.fit_curves(curves, subject.frames, model, blood=subject.blood)
    assert {name: fits.values[name][0] for name in PLANTED[model]} == pytest.approx(PLANTED[model], rel=5e-3)
    assert fits.delay == pytest.approx(delay, abs=0.02)
    assert fits.fitted == pytest.approx(curves, abs=1e-3 * curves.max())
    assert fits.flags == [[]]


def test_random_rates_are_recovered_in_any_unit(subject):
    random = np.random.default_rng(0)
    k1, k2, k3, k4 = np.exp(
        random.uniform(*np.log([[0.02, 0.05, 0.01, 0.005], [1.5, 1.5, 0.4, 0.15]]), (200, 4))
    ).T
    rates = zip(k1, k2, k3, k4, strict=True)
    curves = np.array(
        [
            dpet.tissue_curve(subject.frames, subject.blood, K1=a, k2=b, k3=c, k4=d, vB=0.04)
            for a, b, c, d in rates
        ]
    )
    for unit in (1e-9, 1e3):
        blood = dpet.InputFunction(subject.time, subject.plasma * unit, subject.blood.whole_blood * unit)
        fits = dpet.fit_curves(curves * unit, subject.frames, "2tcm", blood=blood, delay=0)
        assert fits.values["VT"] == pytest.approx(k1 / k2 * (1 + k3 / k4), rel=1e-4)
        assert fits.values["k3"] == pytest.approx(k3, rel=1e-3)


def test_no_start_of_a_general_solver_finds_a_better_fit(subject):
    frames, names = subject.frames, ("K1", "k2", "k3", "k4", "vB")
    curves = noisy(subject, {"K1": 0.2, "k2": 0.1, "k3": 0.02, "k4": 0.05, "vB": 0.04}, 5, 0.05)
    fits = dpet.fit_curves(curves, frames, "2tcm", blood=subject.blood, delay=0)

    def residuals(point, curve):
        rates = dict(zip(names, point, strict=True))
        return np.sqrt(frames.weights) * (dpet.tissue_curve(frames, subject.blood, **rates) - curve)

    for curve, wrss in zip(curves, fits.wrss, strict=True):
        for start in ([0.1, 0.1, 0.1, 0.1, 0.05], [0.5, 1, 0.5, 0.5, 0.01], [0.2, 0.1, 0.005, 0.005, 0.1]):
            other = least_squares(
                residuals, start, bounds=([0, 1e-3, 0, 2e-3, 0], 5), args=(curve,), max_nfev=40
            )
            assert wrss <= 2 * other.cost * (1 + 1e-6)


@pytest.mark.parametrize("model", PLANTED)
def test_standard_errors_match_the_scatter_of_repeats(subject, model):
    curves = noisy(subject, PLANTED[model], 400, 0.003)
    fits = dpet.fit_curves(curves, subject.frames, model, blood=subject.blood, delay=0)
    for name, values in fits.values.items():
        assert np.median(fits.errors[name]) == pytest.approx(values.std(), rel=0.15), name


def test_a_fitted_delay_widens_the_errors(subject):
    curve = noisy(subject, PLANTED["1tcm"], 1, 0.003, delay=20)
    free = dpet.fit_curves(curve, subject.frames, "1tcm", blood=subject.blood)
    fixed = dpet.fit_curves(curve, subject.frames, "1tcm", blood=subject.blood, delay=free.delay)
    assert free.errors["vB"] > 1.1 * fixed.errors["vB"]
    assert abs(free.delay - 20) < 3 * free.delay_error and fixed.delay_error == 0


def test_noise_alone_makes_no_delay(subject):
    curves = noisy(subject, PLANTED["2tcm-irr"], 12, 0.02)
    fits = [dpet.fit_curves(curve, subject.frames, "2tcm-irr", blood=subject.blood) for curve in curves]
    assert sum(fit.delay == 0 and fit.delay_error > 0 for fit in fits) >= 11


def test_opening_frames_without_weight_still_time_the_arrival(subject):
    weight = np.r_[np.zeros(5), np.ones(len(subject.frames) - 5)]
    frames = dpet.Frames(subject.frames.start, subject.frames.end, weight=weight)
    whole = dpet.Frames(frames.start, frames.end, weight=np.ones(len(frames)))
    curve = noisy(subject, PLANTED["1tcm"], 1, 0.002, delay=8)
    ours, all_frames = (dpet.fit_curves(curve, each, "1tcm", blood=subject.blood) for each in (frames, whole))
    assert ours.delay == all_frames.delay == pytest.approx(8, abs=2) and ours.wrss < all_frames.wrss
    curve = noisy(subject, PLANTED["1tcm"], 1, 0, delay=8)
    curve[0, 0] = 1e6
    assert dpet.fit_curves(curve, frames, "1tcm", blood=subject.blood).delay == pytest.approx(8, abs=0.02)


def test_doubtful_fits_say_so(subject):
    trapped = noisy(subject, PLANTED["2tcm-irr"], 1, 0)[0]
    rough = noisy(subject, PLANTED["2tcm"], 1, 0.3)[0]
    fits = dpet.fit_curves([trapped, rough, 0 * rough], subject.frames, "2tcm", blood=subject.blood, delay=0)
    assert "k4 at bound" in fits.flags[0]
    assert fits.flags[1][-1].startswith("poorly determined")
    assert fits.flags[2] == ["no activity"] and np.isnan(fits.values["VT"][2])
    assert np.isfinite(fits.fitted).all()


def test_a_frame_without_weight_has_no_say(subject):
    weight = np.ones(len(subject.frames))
    curve = noisy(subject, PLANTED["1tcm"], 1, 0)[0]
    curve[20], weight[20] = 3 * curve[20], 0
    frames = dpet.Frames(subject.frames.start, subject.frames.end, weight=weight)
    fits = dpet.fit_curves(curve, frames, "1tcm", blood=subject.blood, vb=0.03, delay=0)
    assert fits.values["K1"] == pytest.approx(0.4, rel=1e-5)
    assert fits.errors["vB"] == 0


def test_plots_give_the_planted_outcomes(subject):
    for model, source, name, truth in (
        ("logan", "1tcm", "VT", 0.4 / 0.09),
        ("patlak", "2tcm-irr", "Ki", 0.006 / 0.19),
    ):
        curve = noisy(subject, PLANTED[source], 1, 0)
        fits = dpet.fit_curves(curve, subject.frames, model, blood=subject.blood, vb=PLANTED[source]["vB"])
        assert fits.values[name] == pytest.approx(truth, rel=0.02)
        assert fits.fitted == pytest.approx(curve, rel=0.02, abs=1e-6)
        assert subject.frames.start[fits.used][0] == 1800


def test_reference_models_give_the_planted_binding(subject):
    reference = dpet.tissue_curve(subject.frames, subject.blood, K1=0.2, k2=0.3)
    curves = [dpet.tissue_curve(subject.frames, subject.blood, K1=0.24, k2=0.36 / 3.5), reference]
    srtm = dpet.fit_curves(curves, subject.frames, "srtm", reference=reference)
    assert [srtm.values[name][0] for name in ("R1", "k2", "BPND")] == pytest.approx(
        [1.2, 0.36, 2.5], rel=2e-3
    )
    assert [srtm.values[name][1] for name in ("R1", "BPND")] == pytest.approx([1, 0], abs=1e-6)
    logan = dpet.fit_curves(curves, subject.frames, "logan-ref", reference=reference, k2prime=0.3)
    assert logan.values["DVR"] == pytest.approx([3.5, 1], rel=2e-3)


@pytest.mark.parametrize(
    "model, options, cause",
    [
        ("3tcm", {}, "no model"),
        ("srtm", {}, "takes a reference"),
        ("1tcm", {"vb": 5}, "give 0.05"),
        ("1tcm", {"delay": np.nan}, "--delay"),
        ("1tcm", {"tstar": 600}, "--tstar is for patlak"),
        ("logan", {"tstar": 5000}, "earlier --tstar"),
        ("logan", {"k2prime": 0.1}, "logan-ref"),
    ],
)
def test_bad_settings_are_refused(subject, model, options, cause):
    with pytest.raises(InputError, match=cause):
        dpet.fit_curves(subject.curves(), subject.frames, model, blood=subject.blood, **options)


def test_frames_weigh_by_duration_times_decay(subject):
    half_life = 600
    frames = dpet.Frames([0, 600, 1200, 1800], [60, 660, 1320, 1860], half_life)
    counts = [
        np.mean(0.5 ** (np.linspace(*span, 9999) / half_life)) for span in np.c_[frames.start, frames.end]
    ]
    counts = np.array(counts) * [60, 60, 120, 60]
    assert frames.weights == pytest.approx(counts / counts.mean(), rel=1e-4)

    # An error in the last frame, which has decayed to a twentieth, moves the fit less than if it had not.
    curve = noisy(subject, PLANTED["1tcm"], 1, 0)
    curve[0, -1] *= 1.5
    stable = dpet.Frames(subject.frames.start, subject.frames.end)
    decayed, undecayed = (
        dpet.fit_curves(curve, each, "1tcm", blood=subject.blood, delay=0).values["VT"][0] / (0.4 / 0.09) - 1
        for each in (subject.frames, stable)
    )
    assert 0 < decayed < undecayed / 3
