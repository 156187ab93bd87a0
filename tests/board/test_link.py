import os
import socket
import threading

import numpy as np
import pytest
import serial

from petlut import LinkError
from petlut.board import link
from petlut.board.acquisition import acquire_events
from petlut.board.device import Board
from petlut.board.flashing import flash, readback
from petlut.board.port import Port
from petlut.board.validation import validate
from petlut.contract.protocol import Opcode, Request


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(link, "_SILENCE_SECONDS", 0.05)


@pytest.fixture
def terminal():
    """A pseudo-terminal with nothing behind it: its far end, and its name."""
    far, near = os.openpty()
    with os.fdopen(far, "wb", 0) as end:
        yield end, os.ttyname(near)
    os.close(near)


@pytest.mark.parametrize(
    ("port", "status", "message"),
    [
        ("{}/ttyUSB9", 1, "There is no port"),
        ("{}/file", 1, "cannot be opened as a serial port"),
        ("simm://", 2, "is not a port"),
        ("sim://?colour=red", 2, "no option 'colour'"),
        ("sim://?blocks=many", 2, "whole number"),
        ("sim://?rate=nan", 2, "above 0"),
        ("sim://?config=big", 2, "no configuration"),
        ("sim://?detector=none", 2, "No family"),
        ("sim://?events={}/none.npy", 2, "does not exist"),
        ("sim://{}/file", 2, "not a folder"),
        ("loop://", 1, "not a petlut board"),
    ],
)
def test_a_bad_port_gets_its_cause(cli, impatient, tmp_path, port, status, message):
    (tmp_path / "file").write_text("kept")
    outcome = cli("readback", "--port", port.format(tmp_path))
    assert (outcome.status, message in outcome.err) == (status, True), outcome.err
    assert (tmp_path / "file").read_text() == "kept"


def test_a_silent_port_times_out_and_is_released(impatient, terminal):
    for _ in range(2):
        with pytest.raises(LinkError, match="Nothing answers"):
            Board.open(terminal[1])


def test_a_port_in_use_is_busy(terminal, tmp_path):
    with serial.Serial(terminal[1], exclusive=True), pytest.raises(LinkError, match="busy"):
        Board.open(terminal[1])
    with Board.open(f"sim://{tmp_path}"), pytest.raises(LinkError, match="busy"):
        Board.open(f"sim://{tmp_path}")


def test_an_unplug_is_one_link_error(terminal):
    port = Port.open(terminal[1])
    terminal[0].close()
    for use in (port.read, lambda: port.write(b"x")):
        with pytest.raises(LinkError, match="was lost"):
            use()
    port.close()


def test_stale_replies_and_half_a_frame_are_passed_over(line, noisy, table):
    line.write(b"".join(Request(Opcode.COUNTERS).encode(n) for n in range(50)))
    line.write(Request(Opcode.WRITE, payload=bytes(100)).encode(7)[:60])
    assert flash(noisy(line, 0, 0), table).written


def test_every_transfer_is_exact_at_one_bad_byte_in_a_thousand(line, noisy, table, events):
    board = noisy(line, 1e-3, 1)
    flash(board, table)
    assert np.array_equal(readback(board).table, table.table)
    assert validate(board, table, events[:5000]).passed
    assert board.link.traffic.retries > 20


def test_a_noisy_line_loses_no_raw_event_uncounted(noisy, events, tmp_path):
    np.save(tmp_path / "e.npy", events[:3000])
    with serial.serial_for_url(f"sim://?events={tmp_path}/e.npy", 1_000_000, timeout=0.004) as line:
        raw = acquire_events(noisy(line, 1e-3, 2))
    assert len(raw.charges) + raw.missed == 3000
    source = map(bytes, events)
    assert all(bytes(event) in source for event in raw.charges)  # in order, and none twice


def test_a_hopeless_line_is_given_up(line, noisy, table):
    with pytest.raises(LinkError):
        flash(noisy(line, 0.3, 0), table)


def test_a_board_behind_a_socket(line, table):
    def bridge(connection):
        with connection:
            connection.settimeout(0.001)
            while True:
                try:
                    if not line.write(connection.recv(4096)):
                        return
                except TimeoutError:
                    connection.sendall(line.read(4096))
                except OSError:
                    return

    with socket.create_server(("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=lambda: bridge(server.accept()[0]), daemon=True)
        thread.start()
        with Board.open(f"socket://127.0.0.1:{server.getsockname()[1]}") as board:
            flash(board, table)
            assert np.array_equal(readback(board).table, table.table)
        thread.join()


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        (PermissionError(13, "Zugriff verweigert", None, 5), "COM5 is busy"),
        (FileNotFoundError(2, "The system cannot find the file specified.", None, 2), "no port COM5"),
    ],
)
def test_windows_tells_a_busy_port_from_a_missing_one_by_its_message(monkeypatch, cause, message):
    def refuse(_):
        raise serial.SerialException(f"could not open port 'COM5': {cause!r}")

    monkeypatch.setattr(serial.Serial, "open", refuse)
    with pytest.raises(LinkError, match=message):
        Board.open("COM5")
