"""Fault campaigns. Each has a short form, and a full one in the second tier; `-s` shows their tallies."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import serial

from petlut import LinkError
from petlut.board.device import Board
from petlut.board.flashing import flash_image, readback
from petlut.board.port import Port
from petlut.calibration.model.board_image import image_for
from petlut.contract.image import BlockImage
from petlut.contract.protocol import Opcode, Request
from petlut_fpga.config import named
from petlut_sim.benches.harness import random_image
from petlut_sim.virtual import nor

CONFIG = named("virtual")


def short_and_full(name, short, full):
    return pytest.mark.parametrize(name, [short, pytest.param(full, marks=pytest.mark.slow)])


@pytest.fixture(scope="module")
def images(table, other_table):
    """Three images; the last spans two flash sectors."""
    stripes = BlockImage.build(CONFIG.layout, np.arange(65536).reshape(256, 256) // 28 % 300)
    return [image_for(table, CONFIG.description), image_for(other_table, CONFIG.description), stripes]


def powered(memory, options=""):
    """A virtual board's port, with `memory` as its flash chip's contents."""
    random.seed(0)
    line = serial.serial_for_url(f"sim://?{options}", 1_000_000, timeout=0.004)
    line.board.flash.memory = memory
    return line


def comes_up_with(memory, options=""):
    with Board(Port(powered(memory, options), "sim")) as board:
        return readback(board).words.tobytes() if board.info.blocks[0].has_table else None


def update(memory, image, options=""):
    """Whether `flash` reported success, and the chip's operations."""
    with powered(memory, options) as line:
        try:
            flash_image(Board(Port(line, "sim")), image)
        except LinkError:
            return False, line.board.flash.operations
        return True, line.board.flash.operations


@short_and_full("stride", 13, 1)
@pytest.mark.parametrize("earlier", [0, 1, 2])
def test_a_power_cut_leaves_the_old_table_or_the_new(images, earlier, stride):
    cut_the_power(images[:earlier], images[2], stride)


@pytest.mark.slow
@pytest.mark.parametrize("earlier", [0, 1, 2])
def test_a_power_cut_leaves_the_old_boundaries_or_the_new(table, other_table, earlier):
    config = replace(CONFIG, max_grid=(8, 8))
    olds = [image_for(own, config.description) for own in (table, other_table)]
    new = random_image(config.layout, 2)  # which spans two flash sectors
    cut_the_power(olds[:earlier], new, 1, "max_grid=8x8")


def cut_the_power(earlier, new, stride, board=""):
    before = nor.blank()
    for image in earlier:
        update(before, image, board)
    old = comes_up_with(before.copy(), board)
    succeeded, operations = update(before.copy(), new, board)
    assert succeeded

    # While the instruction is shifted in, three times in the operation, and just after it.
    moments = [
        moment
        for op in operations
        for moment in (
            op.start - 20e-6,
            *np.interp([0.02, 0.5, 0.99], [0, 1], [op.start, op.end]),
            op.end + 5e-6,
        )
    ]
    moments += list(operations[-1].end + np.linspace(0.001, 0.6, 12))
    tally = Counter()
    for moment in moments[::-stride]:
        memory = before.copy()
        succeeded, _ = update(memory, new, f"{board}&power_cut={moment}")
        held = comes_up_with(memory.copy(), board)
        assert held == new.words.tobytes() or (held == old and not succeeded), moment
        tally["new" if held != old else "old"] += 1
        if tally.total() % 7 == 0:  # and whatever was left does not spoil the next update
            assert update(memory, new, board)[0]
            assert comes_up_with(memory, board) == new.words.tobytes()
    print(f"\n{len(operations)} operations, {tally.total()} cuts: {dict(tally)}")
    assert set(tally) == {"old", "new"}


@short_and_full("flashes", 20, 1000)
def test_no_faulty_flash_hangs_or_activates_a_wrong_table(line, noisy, images, flashes):
    flash_image(noisy(line, 0, 0), held := images[0])
    tally = Counter()
    for seed in range(flashes):
        rng = np.random.default_rng(seed)
        rate = (1e-3, 1e-3, 1e-2, 5e-2, 1e-3)[seed % 5]
        life = rng.integers(6000) if seed % 5 == 4 else np.inf
        new = images[1] if held is images[0] else images[0]
        began = line.monotonic()
        try:
            succeeded = bool(flash_image(noisy(line, rate, seed, life), new))
        except LinkError:
            succeeded = False
        assert line.monotonic() - began < 120
        assert succeeded or rate > 1e-3 or life < np.inf, seed

        words = readback(noisy(line, 0, 0)).words
        if succeeded or not np.array_equal(words, held.words):
            assert np.array_equal(words, new.words), seed
            held = new
        tally["cut off" if life < np.inf else rate, succeeded] += 1
    print(f"\n(bad bytes, succeeded): {dict(tally)}")
    assert comes_up_with(line.board.flash.memory) == held.words.tobytes()
    assert tally["cut off", False]


@short_and_full("rounds", 5, 300)
def test_random_bytes_and_requests_harm_no_table(line, noisy, images, events, rounds):
    flash_image(noisy(line, 0, 0), images[0])
    operations = len(line.board.flash.operations)
    for seed in range(rounds):
        rng = random.Random(seed)
        line.write(rng.randbytes(rng.choice([100, 20_000])))
        line.write(bytes(rng.choices(b"\xc0\xdb\xdc\xdd\x12\x00", k=500)))
        for _ in range(30):  # and nonsense that passes the CRC
            block, value, count = (rng.getrandbits(rng.choice([2, bits])) for bits in (8, 32, 12))
            opcode = rng.choice([*Opcode, rng.randrange(256)])
            line.write(Request(opcode, block, value, count, rng.randbytes(rng.randrange(40))).encode(0xAAAA))
        line.write(Request(Opcode.ACQUIRE).encode(0xAAAA))
        line.flush()
        board = noisy(line, 0, 0)
        assert [state.has_table for state in board.info.blocks] == [True, False, False, False]
        assert np.array_equal(board.replay(0, events[:50]), images[0].answers(events[:50]))
    assert np.array_equal(readback(board).words, images[0].words)
    assert len(line.board.flash.operations) == operations
