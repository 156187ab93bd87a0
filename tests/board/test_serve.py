import subprocess
import sys

import numpy as np

from petlut.board.device import Board
from petlut.board.flashing import readback


def test_a_served_board_takes_client_after_client_and_outlives_a_kill(
    cli, serve, table, events, saved, tmp_path
):
    server = serve("--state", tmp_path / "board", "detector=bgo8")
    port = server.port()
    np.save(tmp_path / "e.npy", events)
    assert cli("flash", saved(table), "--port", port).status == 0
    assert cli("validate", saved(table), tmp_path / "e.npy", "--port", port).status == 0
    assert cli("acquire", "--port", port, "--events", 5000, "-o", tmp_path / "f.npy").status == 0
    assert np.load(tmp_path / "f.npy").sum() == 5000
    server.kill()
    server.wait()
    with Board.open(f"sim://{tmp_path}/board") as board:
        assert np.array_equal(readback(board).table, table.table)


def test_a_served_board_that_dies_during_a_flash_is_a_link_error(cli, serve, table, saved):
    outcome = cli("flash", saved(table), "--port", serve("power_cut=0.1").port())
    assert (outcome.status, "was lost" in outcome.err) == (1, True)


def test_served_boards_differ_in_identity(serve):
    first, second = serve(), serve()
    with Board.open(first.port()) as one, Board.open(second.port()) as other:
        assert one.info.identity != other.info.identity


def test_plain_pyserial_opens_sim_once_the_package_is_imported():
    program = """
import petlut_sim, serial
from petlut.contract.protocol import *
port = serial.serial_for_url("sim://", timeout=1)
port.write(Request(Opcode.PING).encode(7))
assert ReplyDecoder().feed(port.read(100)) == [Reply(7, ReplyStatus.OK)]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
