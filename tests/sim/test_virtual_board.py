"""The virtual board's own simulator."""

import numpy as np
import pytest

from petlut.contract import protocol, runs
from petlut.contract.image import BlockImage
from petlut.contract.protocol import Collect, Holding, Opcode, ReplyDecoder, ReplyStatus, Request
from petlut_fpga.config import Config
from petlut_sim.benches.harness import random_events, random_image
from petlut_sim.virtual import nor, source
from petlut_sim.virtual.board import VirtualBoard

CONFIG = Config()


def session(requests, rescheduled=True):
    """What the UART sends in each hundred clocks, and what becomes of the flash."""
    flash = nor.NorFlash(nor.blank(), asleep=True)
    events = source.recorded(
        random_events(CONFIG, np.random.default_rng(0), 5000)[:, :-2], CONFIG.layout.readout
    )
    board, sent = VirtualBoard(CONFIG, flash, events, rescheduled=rescheduled), []
    for sequence, request in enumerate(requests):
        board.send(request.encode(sequence))
        while not board.idle:
            sent.append(board.run(100 / CONFIG.clock_hz))
    return sent, flash.memory


def test_blank_memory_starts_as_noise():
    sent, _ = session([Request(Opcode.READ_FLOOD, count=100)])
    (reply,) = ReplyDecoder().feed(b"".join(sent))
    assert len(set(runs.decode(reply.payload, 100).tolist())) > 90


@pytest.mark.slow
def test_the_rescheduled_front_end_is_plain_cxxrtls_clock_for_clock():
    layout = CONFIG.layout
    image = random_image(layout, 2)
    image.words[: layout.bins] = np.arange(layout.bins) // 100 % 512
    events = random_events(CONFIG, np.random.default_rng(1), 200)[:, :-2]
    requests = [
        *(
            Request(Opcode.WRITE, value=address, payload=code)
            for address, code in runs.pieces(image.words, 2000)
        ),
        Request(Opcode.COMMIT, 2, BlockImage.build(layout).crc, Holding.STORED),
        Request(Opcode.COMMIT, 2, image.crc, Holding.STORED),
        Request(Opcode.REPLAY, 2, payload=protocol.pack_events(events, layout)),
        Request(Opcode.CLEAR, 2, 4000),
        Request(Opcode.ACQUIRE, 2, count=Collect.FLOOD | Collect.EVENTS),
        Request(Opcode.ACQUIRE, 2),
        Request(Opcode.READ_EVENTS, 2, count=300),
        Request(Opcode.READ_FLOOD, 2, layout.bins // 2, 4000),
        Request(Opcode.READ, 2, layout.size - 2000, 2000),
        Request(Opcode.COUNTERS, 2),
        Request(Opcode.INFO),
    ]
    (sent, flash), (plainly_sent, plain_flash) = (
        session(requests, rescheduled) for rescheduled in (True, False)
    )
    assert sent == plainly_sent
    assert np.array_equal(flash, plain_flash)
    statuses = [reply.status for reply in ReplyDecoder().feed(b"".join(sent))]
    assert sorted(statuses) == [ReplyStatus.OK] * (len(requests) - 1) + [ReplyStatus.BAD_CRC]
    assert CONFIG.slots.boot(flash.tobytes(), 2).crc == image.crc
