"""When a fit is the one that a person accepted, how pins follow a drift, and when sisters are believed."""

from dataclasses import replace

import numpy as np
import pytest

import petlut
from petlut import Corrections
from petlut.calibration.model.lattice import Lattice
from petlut.calibration.scanner import sisters
from petlut.calibration.scanner.corrections import decide, followed, with_decision_of
from petlut.calibration.scanner.summary import BlockRow
from petlut_sim.detector import make_block

ONLY_7 = np.arange(36) == 7


@pytest.fixture(scope="module")
def fit():
    return petlut.calibrate_events(make_block("bgo6", 0).events(40_000).charges, (6, 6))


def moved(fit, bins, crystals=slice(None)):
    gaussians = fit.mixture.gaussians.copy()
    gaussians[crystals, :, 1] += bins
    return replace(fit, mixture=replace(fit.mixture, gaussians=gaussians))


def flagged(fit, **flags):
    return replace(fit, crystals=replace(fit.crystals, **flags))


def doubting(fit, *doubts):
    return replace(fit, spectra=replace(fit.spectra, doubts=doubts))


def brighter(fit, factor):
    return replace(fit, energy=replace(fit.energy, photopeak=fit.energy.photopeak * factor))


OTHER_FITS = {
    "readout": lambda fit: replace(fit, readout=fit.readout.changed(pedestals=(9,))),
    "flood": lambda fit: replace(fit, flood=fit.flood * 2),
    "corrections": lambda fit: replace(fit, corrections=Corrections(alive=frozenset({7}))),
    "dead": lambda fit: flagged(fit, dead=ONLY_7),
    "doubtful": lambda fit: flagged(fit, doubtful=ONLY_7),
    "centre": lambda fit: moved(fit, 0.3 * fit.crystals.width[7], 7),
    "doubt of the gains": lambda fit: doubting(fit, "Another doubt."),
    "doubted gains": lambda fit: brighter(fit, 1.02),
    "no gains": lambda fit: replace(fit, energy=None),
}


@pytest.mark.parametrize("other", OTHER_FITS)
def test_an_acceptance_passes_to_no_other_fit(fit, other):
    seen = doubting(fit, "A doubt.")
    accepted = decide(seen, accepted=True)
    assert with_decision_of(accepted, brighter(moved(seen, 0.1), 1.001)).corrections.accepted
    assert not with_decision_of(accepted, OTHER_FITS[other](seen)).corrections.accepted


def test_a_fit_that_nobody_accepted_gains_no_acceptance(fit):
    assert with_decision_of(fit, fit).provenance.decision is None


def test_a_pin_follows_only_a_real_drift_of_another_flood(fit):
    pins = {7: (80.0, 80.0), 8: (110.0, 80.0), 35: (255.0, 200.0)}
    pinned = replace(fit, corrections=Corrections(pins))
    later = replace(pinned, flood=fit.flood + 1)
    assert followed(fit, moved(later, 3), {8: pins[8]}).pins == {7: (83, 80), 8: (110, 80), 35: (256, 200)}
    assert followed(fit, moved(later, 0.2), {}).pins == followed(fit, moved(pinned, 3), {}).pins == pins


@pytest.mark.parametrize(
    ("grids", "usual"),
    [
        ("8x8 8x8 6x6", "8x8"),
        ("8x8 6x6", None),
        ("7x8 8x8", "8x8"),
        ("7x8 7x8 8x8", "7x8"),
        ("8x8 8x8 7x8 8x7 6x6", "8x8"),
        ("8x8 8x8 8x8+7x7 6x6", None),
        ("8x8 ?6x6 ?6x6", "8x8"),
    ],
)
def test_the_usual_grid_is_that_of_most_sound_blocks(grids, usual):
    rows = [BlockRow("", "review" if "?" in g else "ok", "", grid=g.strip("?")) for g in grids.split()]
    assert sisters.usual_grid(rows) == (usual and Lattice.of(usual))


def test_witnesses_are_sound_without_a_persons_word():
    sound = BlockRow("a", "ok", "", 0.1, "6x6")
    others = [
        replace(sound, decision="accepted"),
        replace(sound, status="review"),
        replace(sound, grid="8x8"),
    ]
    assert sisters.witnesses([sound, *others], "6x6") == []
    assert sisters.witnesses([sound, *others, replace(sound, block="b")], "6x6") == ["a", "b"]


def test_sisters_start_only_an_untouched_doubt_and_only_if_they_agree(fit, monkeypatch):
    monkeypatch.setattr(sisters, "calibrate", lambda *_, like, readout: like)
    doubted = flagged(fit, doubtful=ONLY_7)
    assert sisters.agreed_start(doubted, [fit, fit]) is fit
    for table in (fit, replace(doubted, method="gmm"), decide(doubted, accepted=False)):
        assert sisters.agreed_start(table, [fit, fit]) is None
    for other in (replace(fit, status="review"), flagged(fit, dead=ONLY_7)):
        assert sisters.agreed_start(doubted, [fit, other]) is None


@pytest.mark.parametrize("kind", [list, set, np.array])
def test_corrections_may_be_given_in_numpys_types(fit, tmp_path, kind):
    place = fit.centres[3].round()
    plain = Corrections({3: tuple(place.tolist())}, frozenset({7, 8}), alive=frozenset({0}))
    given = Corrections(
        {np.int64(3): place.astype(np.float32)}, kind([np.uint8(7), 8]), np.False_, kind([0.0])
    )
    petlut.save_table(petlut.calibrate(fit.flood, like=fit, corrections=given), tmp_path / "a.plut")
    petlut.save_table(fit, tmp_path / "b.plut")
    petlut.Review(tmp_path).save("b", given, accepted=False)
    assert all(petlut.load_table(tmp_path / f"{name}.plut").corrections == given == plain for name in "ab")


@pytest.mark.parametrize(
    "given",
    [
        {"dead": ONLY_7},
        {"dead": [2.5]},
        {"alive": "12"},
        {"dead": 7},
        {"pins": {1: (2, 3, 4)}},
        {"pins": np.ones((3, 2))},
    ],
)
def test_corrections_that_name_no_crystals_are_refused(given):
    with pytest.raises(petlut.InputError, match="crystal ids"):
        Corrections(**given)
