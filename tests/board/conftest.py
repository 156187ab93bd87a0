import random
import select
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import petlut
from petlut.board.device import Board
from petlut.board.port import Port
from petlut.calibration.model.energy import Energy
from petlut_sim.detector import make_block


@pytest.fixture(autouse=True)
def same_sequence_numbers():
    random.seed(0)


@pytest.fixture(scope="session")
def detector():
    return make_block("bgo6", 0)


@pytest.fixture(scope="session")
def events(detector):
    return detector.events(20_000, 1).charges


@pytest.fixture(scope="session")
def table(detector):
    """The detector's table, with its true photopeaks."""
    energy = Energy(detector.photopeaks, np.full(36, 0.15), np.ones(36, bool))
    return replace(petlut.calibrate(detector.flood(200_000), (6, 6)), energy=energy)


@pytest.fixture(scope="session")
def other_table():
    return petlut.calibrate(make_block("bgo6", 5).flood(200_000), (6, 6))


@pytest.fixture
def saved(tmp_path):
    def save(table, name="table"):
        petlut.save_table(table, path := tmp_path / f"{name}.plut")
        return path

    return save


@pytest.fixture
def board():
    with Board.open("sim://") as board:
        yield board


class NoisyLine:
    """A port whose bytes are dropped, flipped and repeated both ways, and which goes dead after `life`."""

    def __init__(self, line, rate, seed, life=np.inf):
        self._line, self._rate, self._life, self._rng = line, rate, life, np.random.default_rng(seed)
        self.monotonic, self.baudrate = line.monotonic, line.baudrate

    def _spoil(self, clean):
        data = bytearray(clean[: int(min(len(clean), self._life))])
        self._life -= len(data)
        for at in np.flatnonzero(self._rng.random(len(data)) < self._rate)[::-1]:
            flipped = bytes([data[at] ^ int(self._rng.integers(1, 256))])
            faults = (b"", flipped, data[at : at + 1] * 2, data[max(0, at - 40) : at + 1])
            data[at : at + 1] = faults[self._rng.integers(len(faults))]
        return bytes(data)

    def write(self, data):
        self._line.write(self._spoil(data))

    def read(self, size):
        return self._spoil(self._line.read(size))


@pytest.fixture
def line():
    """A virtual board's bare pyserial port."""
    import serial

    with serial.serial_for_url("sim://", 1_000_000, timeout=0.004) as line:
        yield line


@pytest.fixture
def noisy():
    return lambda line, *noise: Board(Port(NoisyLine(line, *noise), "the noisy line"))


@pytest.fixture
def serve():
    """`serve(*arguments)` starts `petlut serve`, and gives its process, whose `port()` waits for its name."""
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "petlut", "serve", *map(str, arguments)]
        started.append(process := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))

        def port():
            assert select.select([process.stdout], [], [], 600)[0]
            return process.stdout.readline().rstrip("\n")

        process.port = port
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()
