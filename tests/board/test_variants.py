"""Boards that keep boundaries, take another readout, or correct saturation."""

import logging
from dataclasses import replace

import numpy as np
import pytest

import petlut
from petlut.board.device import Board
from petlut.board.flashing import flash, readback
from petlut.calibration.model.board_image import image_for
from petlut.contract.protocol import Feature
from petlut_fpga.config import named
from petlut_sim.detector import make_block
from petlut_sim.virtual.source import rewired

BOUNDARIES = replace(named("virtual"), max_grid=(8, 8)).description


def with_island(table, x, y, side):
    ids = image_for(table, BOUNDARIES).table.copy()
    ids[y : y + side, x : x + side] = 35
    return replace(table, table=ids)


def saturating(table):
    peaks = table.energy.photopeak
    filled = 0.5 * peaks / peaks.mean()
    return replace(table, energy=replace(table.energy, saturation=1 + filled / np.log1p(-filled)))


def test_a_table_is_projected_with_a_word_or_refused(table, caplog):
    caplog.set_level(logging.INFO)
    exact = image_for(table, BOUNDARIES).table
    assert np.array_equal(image_for(with_island(table, 2, 2, 2), BOUNDARIES).table, exact)
    assert "other crystals to 4 of its 65,536 bins" in caplog.text
    x, y = table.centres[7].astype(int)
    with pytest.raises(petlut.InputError, match=r"to 4 of its 65,536 bins.*limit is 0\.01%"):
        image_for(with_island(table, x, y, 2), BOUNDARIES)


def test_a_table_without_a_flood_is_judged_by_its_area(table):
    blind = replace(with_island(table, 2, 2, 4), flood=np.zeros_like(table.flood))
    with pytest.raises(petlut.InputError, match=r"0\.024% of its area.*--flood"):
        image_for(blind, BOUNDARIES)


def test_gateware_that_cannot_correct_saturation_refuses_a_table_that_needs_it(table):
    older = replace(named("virtual").description, features=Feature.FLASH)
    assert image_for(table, older).bend == 0
    with pytest.raises(petlut.InputError, match="corrects for saturation"):
        image_for(saturating(table), older)


def agrees_with_apply(board, table, events, block=0):
    flash(board, table, block)
    said, applied = board.replay(block, events), petlut.apply(table, events)
    return all(np.array_equal(values, applied[name]) for name, values in said._asdict().items())


def test_a_board_corrects_saturation_as_apply_does(board, table, events):
    assert agrees_with_apply(board, saturating(table), events[:2000])
    assert not np.array_equal(board.replay(0, events[:50]).energy, petlut.apply(table, events[:50])["energy"])


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_sixteen_blocks_of_16x16_on_the_ulx3s(cli, table, events, tmp_path):
    port = f"sim://{tmp_path / 'board'}?config=ulx3s-85f&blocks=16&max_grid=16x16"
    detector = make_block("lso13")
    fine = petlut.calibrate(detector.flood(1_000_000), (13, 13))
    with Board.open(port) as board:
        assert agrees_with_apply(board, fine, detector.events(5000, 1).charges, block=15)
        assert agrees_with_apply(board, saturating(table), events[:2000], block=3)
    with Board.open(port) as board:
        assert [k for k, state in enumerate(board.info.blocks) if state.has_table] == [3, 15]
        assert np.array_equal(readback(board, 15).table, fine.table)
    options = ["--events", 3000, "--block", 15, "--port", port, "-o"]
    assert cli("acquire", *options, tmp_path / "flood.npy").status == 0
    assert cli("acquire", "--raw", *options, tmp_path / "raw.npy").status == 0
    raw = petlut.read_events(tmp_path / "raw.npy")
    assert (len(raw), petlut.read_flood(tmp_path / "flood.npy").sum()) == (3000, 3000)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["xy", "centroid"])
def test_another_readout_goes_from_acquisition_to_validation(cli, kind, table, saved, tmp_path):
    sensors = tmp_path / "sensors.csv"
    sensors.write_text("channel,x,y\n" + "".join(f"{k},{k % 3 * 6.2},{k // 3 * 6.2}\n" for k in range(9)))
    readout = sensors if kind == "centroid" else kind
    port = f"sim://{tmp_path / 'board'}?blocks=1&max_crystals=64&readout={readout}"
    recording, out = tmp_path / "block.npy", tmp_path / "out"
    assert cli("acquire", "--raw", "--events", 60_000, "--port", port, "-o", recording).status == 0
    assert cli("calibrate", recording, "--grid", "6x6", "-o", out).status == 0
    assert cli("flash", out / "block.plut", "--port", port).status == 0
    assert cli("validate", out / "block.plut", recording, "--port", port).status == 0
    own = petlut.load_table(out / "block.plut")
    with Board.open(port) as board:
        assert agrees_with_apply(board, own, rewired(make_block().events(2000, 3).charges, own.readout))
    refused = cli("flash", saved(table), "--port", port)
    assert (refused.status, "table is for the corners readout" in refused.err) == (2, True)
