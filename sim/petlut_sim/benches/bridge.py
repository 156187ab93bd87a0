"""The `Bridge`, 8 bits wide, against a partner with a clock of its own."""

import cocotb
from amaranth.lib import data
from cocotb.handle import HierarchyObject
from cocotb.triggers import Timer

from petlut_fpga import ports
from petlut_sim.benches.harness import RESULT_FIELDS, Bench, Row

WIDTH = 8


def _traffic(bench: Bench, shape: data.StructLayout) -> tuple[list[Row], list[Row]]:
    """Rows of random fields, and the (data, last) words that carry them."""
    rows: list[Row] = []
    words: list[Row] = []
    for _ in range(12):
        rows.append(tuple(int(bench.rng.integers(1 << field.width)) for _, field in shape))
        packed = sum(value << field.offset for value, (_, field) in zip(rows[-1], shape, strict=True))
        *first, final = packed.to_bytes(-(-shape.size // WIDTH), "little")
        words += [*((word, 0) for word in first), (final, 1)]
    return rows, words


async def _start(dut: HierarchyObject, discard: int) -> Bench:
    bench = Bench(dut)
    await bench.start(incoming_request=1, outgoing_acknowledge=1, discard=discard, results_valid=0)
    await bench.clocks(4)
    return bench


async def _dawdle(bench: Bench) -> None:
    await Timer(bench.rng.uniform(0.01, 3) / bench.config.clock_hz, "sec", round_mode="round")


@cocotb.test(timeout_time=0.1, timeout_unit="sec")
async def joins_words_into_events(dut: HierarchyObject) -> None:
    bench = await _start(dut, discard=1)
    events, words = _traffic(bench, ports.event(bench.config))
    sink = bench.watch("events", bench.event_fields, stalls=0.9)
    for word, last in [(0xFF, 0), *words]:  # A stray word does not shift the events after it.
        bench.set(incoming_data=word, incoming_last=last, incoming_request=not bench.get("incoming_request"))
        await bench.dut.incoming_acknowledge.value_change
        await _dawdle(bench)
    assert await sink.gathered(len(events)) == events


@cocotb.test(timeout_time=0.1, timeout_unit="sec")
async def cuts_results_into_words(dut: HierarchyObject) -> None:
    bench = await _start(dut, discard=0)
    results, words = _traffic(bench, ports.result(bench.config))
    cocotb.start_soon(bench.send("results", RESULT_FIELDS, results))
    for word in words:
        await bench.dut.outgoing_request.value_change
        await _dawdle(bench)
        assert (bench.get("outgoing_data"), bench.get("outgoing_last")) == word
        bench.set(outgoing_acknowledge=bench.get("outgoing_request"))


@cocotb.test()
async def discards_results_that_nobody_takes(dut: HierarchyObject) -> None:
    bench = await _start(dut, discard=1)
    results, _ = _traffic(bench, ports.result(bench.config))
    assert await bench.send("results", RESULT_FIELDS, results) == len(results)
    assert bench.get("outgoing_request") == 1
