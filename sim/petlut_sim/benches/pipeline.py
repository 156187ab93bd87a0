"""The event path: a `RomCore` with `baked_images`."""

import cocotb
import numpy as np
from amaranth.hdl import Fragment
from cocotb.handle import HierarchyObject
from numpy.typing import NDArray

from petlut_fpga.frontend import RomCore
from petlut_sim.benches.harness import (
    RESULT_FIELDS,
    Bench,
    baked_images,
    expected_results,
    random_events,
)


async def _agrees(bench: Bench, events: NDArray[np.int64], gaps: float = 0, stalls: float = 0) -> int:
    await bench.start(events_valid=0)
    results = bench.watch("results", RESULT_FIELDS, stalls)
    await bench.until("events_ready")
    clocks = await bench.send("events", bench.event_fields, events, gaps)
    expected = expected_results(bench.config.layout, baked_images(bench.config), events)
    for event, got, wanted in zip(
        events.tolist(), await results.gathered(len(events)), expected, strict=True
    ):
        assert got == wanted, f"event {event}"
    return clocks


@cocotb.test()
@cocotb.parametrize(gaps=[0, 0.5], stalls=[0, 0.8])
async def random_and_corner_events(dut: HierarchyObject, gaps: float, stalls: float) -> None:
    bench = Bench(dut)
    events = random_events(bench.config, bench.rng, 60 if bench.config.serial else 500)
    clocks = await _agrees(bench, events, gaps, stalls)
    assert (clocks == len(events)) == (gaps == stalls == 0 and not bench.config.serial), (
        "one event a clock, unless held back"
    )


@cocotb.test()
async def the_stated_latency(dut: HierarchyObject) -> None:
    bench = Bench(dut)
    core = RomCore(bench.config, [])
    Fragment.get(core, platform=None)  # Amaranth warns of a design that is never elaborated.
    await bench.start(events_valid=0, results_ready=1)
    await bench.send("events", bench.event_fields, random_events(bench.config, bench.rng, 2)[:1])
    assert await bench.until("results_valid") == core.latency


@cocotb.test()
async def positions_on_the_edges_of_bins(dut: HierarchyObject) -> None:
    """Events whose division leaves no remainder or the largest, where the last bit of each stage counts."""
    bench = Bench(dut)
    config = bench.config
    readout, events = baked_images(config)[0].readout, random_events(config, bench.rng, 50_000)
    events[:, -2] = 0
    charges = np.maximum(events[:, :-2] - readout.pedestals, 0)
    x_part, x_whole, y_part, y_whole, _ = (charges @ total.weights for total in readout.sums)
    ordinary, chosen = charges.all(axis=1), []
    for part, total in ((x_part, np.maximum(x_whole, 1)), (y_part, np.maximum(y_whole, 1))):
        rest = (part << config.coord_bits) % total
        for margin in (rest, total - rest):
            chosen += np.flatnonzero(ordinary)[np.argsort(margin[ordinary])[:50]].tolist()
    await _agrees(bench, events[chosen])


@cocotb.test()
async def every_bin_of_a_small_table(dut: HierarchyObject) -> None:
    """Or the first 1,024 of a larger one, from the middle of each bin. It needs the corner readout."""
    bench = Bench(dut)
    config = bench.config
    readout, side = baked_images(config)[0].readout, 1 << config.coord_bits
    y, x = (np.array(np.divmod(np.arange(min(side * side, 1024)), side)) + 0.5) / side
    shares = np.column_stack([x * y, x * (1 - y), (1 - x) * y, (1 - x) * (1 - y)])
    events = np.zeros((len(x), len(bench.event_fields)), np.int64)
    events[:, readout.inputs] = np.rint(shares * 0.9 * readout.full_scale)
    events[:, :-2] += readout.pedestals
    await _agrees(bench, events)


@cocotb.test()
async def energies_across_the_window(dut: HierarchyObject) -> None:
    """Sums that rise in small steps, in one crystal, meet both ends of the window."""
    bench = Bench(dut)
    image = baked_images(bench.config)[0]
    channels = image.readout.channels
    totals = np.arange(channels * (image.readout.full_scale - max(image.readout.pedestals)))
    charges = (totals[:, None] + np.arange(channels)) // channels + image.readout.pedestals
    energy = image.answers(charges).energy
    near = np.abs(energy[:, None] - image.window).min(axis=1) <= 1
    assert set(image.window) <= set(energy[near])
    await _agrees(bench, np.pad(charges[near], ((0, 0), (0, 2))))
