"""The `RunLengthCoder`, against the host's run-length code, on a memory that is often busy."""

import zlib
from collections import deque

import cocotb
import numpy as np
from cocotb.handle import HierarchyObject
from numpy.typing import NDArray

from petlut.contract import runs
from petlut_fpga.control.run_length import Move
from petlut_sim.benches.harness import Bench

LATENCY = 9
_PATIENCE = 20_000


async def _memory(bench: Bench, words: NDArray[np.uint16], busy: float) -> None:
    returning: deque[int | None] = deque([None] * (LATENCY - 1))
    while True:
        granted, word = bench.rng.random() >= busy, returning.popleft()
        bench.set(access_granted=granted, access_returned=word is not None, access_read_data=word or 0)
        await bench.edge
        returning.append(None)
        if granted and bench.get("access_request"):
            if bench.get("access_write"):
                words[bench.get("access_address")] = bench.get("access_write_data")
            else:
                returning[-1] = int(words[bench.get("access_address")])


async def _prepare(dut: HierarchyObject, busy: float) -> tuple[Bench, NDArray[np.uint16]]:
    """Runs around the longest that the code has, narrow and wide, then words that never repeat."""
    bench = Bench(dut)
    await bench.start(start=0, to_decode_valid=0, to_decode_end=0, to_decode_byte=0)
    words = bench.rng.integers(1 << 16, size=bench.config.layout.size).astype(np.uint16)
    pattern = np.repeat([0, 255, 256, 0xFFFF, 7, 0], [127, 128, 129, 257, 1, 2])
    words[: len(pattern)] = pattern
    cocotb.start_soon(_memory(bench, words, busy))
    return bench, words


@cocotb.test()
@cocotb.parametrize((("busy", "stalls"), [(0, 0), (0.5, 0.7)]))
async def encodes_and_sums(dut: HierarchyObject, busy: float, stalls: float) -> None:
    bench, words = await _prepare(dut, busy)
    sink = bench.watch("encoded", ["payload"], stalls)
    for move, first, last in (
        (Move.ENCODE, 0, 800),
        (Move.SUM, 3, 300),
        (Move.ENCODE, 5, 5),
        (Move.ENCODE, 6, 9),
    ):
        await bench.pulse("start", move=move.value, first=first, last=last)
        await bench.until("busy", 0, _PATIENCE)
        part = words[first : last + 1]
        assert bytes(byte for (byte,) in sink.rows) == (runs.encode(part) if move == Move.ENCODE else b"")
        assert bench.get("crc") == zlib.crc32(part.astype("<u2").tobytes())
        sink.rows.clear()


@cocotb.test()
@cocotb.parametrize(busy=[0, 0.5])
async def decodes_within_its_bounds(dut: HierarchyObject, busy: float) -> None:
    bench, words = await _prepare(dut, busy)
    new = words[500:700].copy()
    code = runs.encode(new)
    # The code, where the coder must stop, how many words it writes, and whether it then calls them broken.
    for sent, last, written, broken in ((code, 999, 200, 0), (code[:-1], 999, 199, 1), (code[:3], 19, 10, 1)):
        words[:] = 1
        await bench.pulse("start", move=Move.DECODE.value, first=10, last=last)
        await bench.send("to_decode", ["byte", "end"], [(byte, 0) for byte in sent], gaps=0.3)
        bench.set(to_decode_valid=1, to_decode_end=1)
        await bench.until("busy", 0)
        bench.set(to_decode_valid=0)
        assert words.tolist() == [1] * 10 + new[:written].tolist() + [1] * (len(words) - 10 - written)
        assert bench.get("broken") == broken
