import numpy as np
import pytest

from petlut_sim.detector import make_block
from petlut_sim.exposures import Exposure, record

CLEAN = {"scattered": 0, "backscattered": 0, "escape": 0, "pile_up": 0}


def test_photons_leave_their_line_or_end_at_its_compton_edge():
    kev = record(make_block(), Exposure("cs137", **CLEAN), 30_000).kev
    counts, edges = np.histogram(kev[kev < 661], np.arange(400, 660, 2))
    assert kev.max() == 662 and edges[1:][np.diff(counts, append=0).argmin()] == 478


def test_lutetiums_decays_step_up_at_597_kev_and_end_by_1190():
    kev = record(make_block(), Exposure("lu176"), 30_000).kev
    below, above = np.histogram(kev, [577, 597, 617])[0]
    assert above > 1.5 * below and 1100 < kev.max() < 1191


def test_saturation_takes_its_share_of_the_photopeak():
    straight, bent = (record(make_block(), Exposure(saturation=s), 10).photopeaks for s in (0, 0.3))
    assert np.median(bent / straight) == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize("readout", ["corners", "xy"])
def test_the_command_makes_a_recording_that_calibrates(cli, tmp_path, readout):
    options = ["--source", "na22", "--background", 0.3, "--pedestals", 300, "--readout", readout]
    assert cli("simulate", "events", "--counts", 40_000, *options, "-o", tmp_path / "in").status == 0
    assert np.load(tmp_path / "in/truth/block-000.npz")["kev"].max() == 1275
    done = cli(
        "calibrate", tmp_path / "in/block-000.npy", "--grid", "6x6", "--readout", readout, "-o", tmp_path
    )
    assert done.status == 0 and "pedestals" in done.out


@pytest.mark.parametrize(
    "options",
    [["events", "--source", "x"], ["events", "--threshold-kev", 9000], ["flood", "--readout", "xy"]],
)
def test_what_cannot_be_simulated_is_refused(cli, tmp_path, options):
    assert cli("simulate", *options, "-o", tmp_path).status == 2
