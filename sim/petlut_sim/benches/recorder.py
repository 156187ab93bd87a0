"""The `Recorder`, 16 bits wide."""

import cocotb
from cocotb.handle import HierarchyObject

from petlut_sim.benches.harness import Bench


@cocotb.test()
async def every_event_is_read_or_counted_as_missed(dut: HierarchyObject) -> None:
    bench = Bench(dut)
    depth = bench.config.record_events
    await bench.start(raw_valid=0, clear=0, control_start=0, control_first=0)
    sink = bench.watch("control_events", ["payload"], stalls=0.3)
    kept: list[int] = []
    first = missed = lost = 0

    async def count_missed() -> None:
        nonlocal missed
        while True:
            await bench.edge
            missed += bench.get("missed")

    cocotb.start_soon(count_missed())
    freed = 0
    for _ in range(20):
        events = bench.rng.integers(1 << 16, size=bench.rng.integers(2 * depth)).tolist()
        await bench.send("raw", ["payload"], [[event] for event in events])
        room = depth - (len(kept) - freed)
        kept += events[:room]
        lost += len(events[room:])
        for number, known in ((freed - 1, 0), (len(kept) + 1, 0), (len(kept), 1), (first, 1)):
            bench.set(control_first=number % (1 << 16))
            await bench.clocks(4)
            assert bench.get("control_first_known") == known
        count = int(bench.rng.integers(depth + 4))
        wanted = [(event,) for event in kept[first : first + count]]
        for _ in range(2):
            await bench.pulse("control_start", control_count=count)
            await bench.until("control_busy", 0)
            assert await sink.gathered(len(wanted)) == wanted
        freed, first = first, first + len(wanted)
    assert missed == lost > 0
