import lzma
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import petlut
from petlut.board.device import Board, BoardError
from petlut.board.flashing import flash, readback
from petlut.board.validation import validate
from petlut.calibration.model.board_image import image_for
from petlut.calibration.result import Status
from petlut_fpga.config import named
from petlut_sim.detector import make_block


def test_a_table_survives_a_power_cycle_in_its_own_block(cli, table, saved, tmp_path):
    port, back = f"sim://{tmp_path / 'board'}", tmp_path / "back.npy"
    assert "flashed and verified" in cli("flash", saved(table), "--port", port, "--block", 2).out
    assert "already current" in cli("flash", saved(table), "--port", port, "--block", 2).out
    assert cli("readback", "--port", port, "--block", 2, "-o", back).status == 0
    assert np.array_equal(np.load(back), table.table)

    empty = cli("readback", "--port", port, "-o", back)
    assert (empty.status, "holds no table" in empty.err) == (1, True)
    assert np.array_equal(np.load(back), table.table)


def test_a_small_table_takes_under_8_kib_on_the_wire(board, table):
    flash(board, table)
    assert board.link.traffic.sent + board.link.traffic.received <= 8192


def test_a_volatile_table_gives_way_to_the_stored_one_until_it_is_stored(table, other_table, tmp_path):
    with Board.open(f"sim://{tmp_path}") as board:
        flash(board, table)
        assert not flash(board, other_table, store=False).stored
        assert np.array_equal(readback(board).table, other_table.table)
    with Board.open(f"sim://{tmp_path}") as board:
        assert np.array_equal(readback(board).table, table.table)
        flash(board, other_table, store=False)
        assert flash(board, other_table).stored
    with Board.open(f"sim://{tmp_path}") as board:
        assert np.array_equal(readback(board).table, other_table.table)


def test_another_resolution_is_requantised_from_the_model(cli, detector, saved, tmp_path):
    coarse = petlut.calibrate(detector.flood(100_000, bits=7), (6, 6))
    outcome = cli("flash", saved(coarse), "--port", f"sim://{tmp_path}")
    assert (outcome.status, "Requantised the 128x128 table" in outcome.err) == (0, True)
    with Board.open(f"sim://{tmp_path}") as board:
        held = readback(board).table
    assert np.array_equal(held, coarse.table_at(8))
    assert not np.array_equal(held, coarse.table.repeat(2, 0).repeat(2, 1))


def test_a_table_under_review_needs_force(cli, table, saved):
    path = saved(replace(table, status=Status.REVIEW, reason="Row 3 is merged."))
    refused = cli("flash", path, "--port", "sim://")
    assert (refused.status, "Row 3 is merged" in refused.err) == (3, True)
    assert cli("flash", path, "--port", "sim://", "--force").status == 0


def test_what_a_board_cannot_hold_or_honour_is_refused(board, table):
    with pytest.raises(petlut.InputError, match="14-bit charges"):
        flash(board, replace(table, readout=petlut.Readout(14)))
    with pytest.raises(petlut.InputError, match="blocks 0 to 3, and no block 4"):
        flash(board, table, 4)
    with pytest.raises(petlut.InputError, match="36 crystals, but the board holds 35"):
        image_for(table, replace(board.description, max_crystals=35))
    fine = petlut.calibrate(make_block("lso13").flood(300_000), (13, 13))
    with pytest.raises(petlut.InputError, match="would get no bin"):
        image_for(fine, replace(board.description, coord_bits=4), force=True)
    assert not board.state(0).has_table


def test_a_flash_chip_that_keeps_nothing_is_reported_and_the_old_table_stays(line, noisy, table, other_table):
    board = noisy(line, 0, 0)
    flash(board, table)
    line.board.flash._program = lambda *_: None
    with pytest.raises(BoardError, match="flash chip failed"):
        flash(board, other_table)
    assert np.array_equal(readback(board).table, table.table)


def test_a_flash_image_of_format_1_still_boots(tmp_path):
    """The image has an older table in block 1's first slot, and this one in its second."""
    frozen = Path(__file__).parent / "frozen/flash-format-1.bin.xz"
    (tmp_path / "flash.bin").write_bytes(lzma.decompress(frozen.read_bytes()))
    with Board.open(f"sim://{tmp_path}") as board:
        assert [state.has_table for state in board.info.blocks] == [False, True, False, False]
        image = readback(board, 1)
        answer = board.replay(1, np.array([[310, 720, 130, 840]], np.uint16))
    y, x = np.indices((256, 256))
    assert np.array_equal(image.table, y // 128 * 4 + x // 64)
    assert (image.readout, image.window) == (petlut.Readout(12, (10, 20, 30, 40), "BACD"), (400, 600))
    # A, B, C, D = 700, 300, 100, 800 of 1900, and crystal 2 has its photopeak at 2000.
    assert [int(field[0]) for field in answer] == [134, 107, 2, 485, False, True, True]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ulx3s-85f", "icebreaker", "core"])
def test_every_configuration_runs_as_a_virtual_board(cli, name, table, events, tmp_path):
    with Board.open(f"sim://{tmp_path}?config={name}") as board:
        assert board.description == named(name).description
        assert flash(board, table).stored == (name != "core")
        assert validate(board, table, events).passed
    for kind in ([], ["--raw"]):
        outcome = cli(
            "acquire", *kind, "--events", 500, "--port", f"sim://?config={name}", "-o", tmp_path / "a.npy"
        )
        assert outcome.status == (2 if name == "icebreaker" else 0)


def test_readback_refuses_a_block_that_the_board_lacks(cli):
    outcome = cli("readback", "--port", "sim://", "--block", 4)
    assert (outcome.status, "no block 4" in outcome.err) == (2, True)


def test_flash_says_when_a_table_has_no_gains(board, table, other_table):
    assert ["no gains" in str(flash(board, each)) for each in (table, other_table)] == [False, True]


def test_a_board_that_claims_a_load_and_does_not_switch_is_caught(board, table, monkeypatch):
    monkeypatch.setattr(board, "load", lambda *_: None)
    with pytest.raises(BoardError, match="should hold a stored table"):
        flash(board, table)


def test_memory_that_has_changed_is_not_read_back_as_the_table(board, table, monkeypatch):
    flash(board, table)
    read = board._read_words
    monkeypatch.setattr(board, "_read_words", lambda *what: read(*what) ^ (np.arange(what[2]) == 7))
    with pytest.raises(BoardError, match="Its memory has changed"):
        readback(board)


@pytest.mark.parametrize("gains", [False, True])
def test_a_table_that_is_read_back_flashes_as_the_same_image(cli, table, saved, tmp_path, gains):
    port, back = ("--port", f"sim://{tmp_path}"), tmp_path / "back.plut"
    readout = petlut.Readout(12, (5, 6, 7, 8), "BADC")
    energy = replace(table.energy, saturation=np.full(36, 0.25)) if gains else None
    assert cli("flash", saved(replace(table, readout=readout, energy=energy)), *port).status == 0
    assert "6x6 crystals" in cli("readback", *port, "-o", back).out
    assert "already current" in cli("flash", back, *port).out
    assert cli("readback", *port, "-o", back, "--grid", "5x5").status == 2


def test_ids_that_are_read_back_keep_the_table_that_they_replace(cli, table, other_table, saved, tmp_path):
    port = ("--port", f"sim://{tmp_path}")
    cli("flash", saved(table), *port)
    np.save(tmp_path / "lab.npy", other_table.table)
    assert cli("readback", *port, "-o", tmp_path / "lab.npy").status == 0
    assert np.array_equal(np.load(*tmp_path.glob("earlier/lab-*.npy")), other_table.table)


def test_a_board_refuses_bins_of_no_crystal(board, table):
    holed = petlut.import_table(
        np.pad(table.table[1:] + 1, ((1, 0), (0, 0))), "6x6", petlut.TableLayout(first_id=1, no_crystal=0)
    )
    with pytest.raises(petlut.InputError, match="belong to no crystal"):
        flash(board, holed, force=True)
