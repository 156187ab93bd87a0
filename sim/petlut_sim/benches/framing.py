"""The `Deframer` and the `Framer`, against the host's encoders."""

import cocotb
from cocotb.handle import HierarchyObject

from petlut.contract.protocol import (
    END,
    ESC,
    ESC_END,
    REPLY_HEADER,
    REQUEST_HEADER,
    Reply,
    ReplyStatus,
    Request,
)
from petlut_sim.benches.harness import Bench, Row, Sink

_FIELDS = ("byte", "end")


def _payload(bench: Bench, size: int) -> bytes:
    return bytes(bench.rng.choice([END, ESC, ESC_END, 0, 7, 255], size).tolist())


def _elements(body: bytes) -> list[Row]:
    return [*((byte, 0) for byte in body), (0, 1)]


def _request(sequence: int, payload: bytes) -> tuple[bytes, list[Row]]:
    header = REQUEST_HEADER.pack(sequence, 1, 2, 3, 4)
    return Request(1, 2, 3, 4, payload).encode(sequence), _elements(header + payload)


async def _deframer(dut: HierarchyObject, stalls: float) -> tuple[Bench, Sink]:
    bench = Bench(dut)
    await bench.start(bytes_valid=0, bytes_payload=0)
    return bench, bench.watch("requests", _FIELDS, stalls)


async def _feed(bench: Bench, line: bytes) -> None:
    for byte in line:
        await bench.pulse("bytes_valid", bytes_payload=byte)
        await bench.clocks(3)


@cocotb.test()
async def deframer_passes_only_whole_frames(dut: HierarchyObject) -> None:
    bench, sink = await _deframer(dut, stalls=0.3)
    wanted = []
    for sequence in range(8):
        frame, elements = _request(sequence, _payload(bench, 3 * sequence))
        at = int(bench.rng.integers(1, len(frame) - 2))
        flipped = frame[:at] + bytes([frame[at] ^ 1 << sequence]) + frame[at + 1 :]
        damaged = [frame[:at], flipped, frame[:at] + frame[at + 1 :], bench.rng.bytes(20) + bytes([ESC])]
        await _feed(bench, b"".join(damaged) + Reply(sequence, ReplyStatus.OK).encode() + frame)
        wanted += elements
    assert await sink.gathered(len(wanted)) == wanted


@cocotb.test()
async def deframer_holds_what_it_promises_and_drops_the_rest(dut: HierarchyObject) -> None:
    bench, sink = await _deframer(dut, stalls=1)
    largest = bench.config.buffer_bytes - Request(0).buffered
    await _feed(bench, _request(0, bytes(largest + 1))[0])
    frame, wanted = _request(1, _payload(bench, largest))
    await _feed(bench, frame + _request(2, b"")[0])
    sink.stalls = 0
    assert await sink.gathered(len(wanted)) == wanted
    frame, wanted = _request(3, b"after")
    await _feed(bench, frame)
    assert await sink.gathered(len(wanted)) == wanted


@cocotb.test()
async def framer_writes_what_the_host_would(dut: HierarchyObject) -> None:
    bench = Bench(dut)
    await bench.start(replies_valid=0)
    sink = bench.watch("bytes", ["payload"], stalls=0.6)
    replies = [
        Reply(sequence, ReplyStatus.OK, _payload(bench, sequence % 9))
        for sequence in range(END - 20, END + 20)
    ]
    for reply in replies:
        body = REPLY_HEADER.pack(reply.sequence, reply.status) + reply.payload
        await bench.send("replies", _FIELDS, _elements(body), gaps=0.2)
    line = b"".join(reply.encode() for reply in replies)
    assert await sink.gathered(len(line)) == [(byte,) for byte in line]
