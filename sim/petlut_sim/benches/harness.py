"""What all benches share: the clock, stream drivers, and seeded images and events."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.handle import HierarchyObject, LogicObject
from cocotb.triggers import ClockCycles, RisingEdge
from numpy.typing import NDArray

from petlut.contract import boundaries, energy
from petlut.contract.image import Answers, BlockImage
from petlut.contract.layout import Circuit, Layout
from petlut.contract.readout import CORNERS
from petlut_fpga.config import Config
from petlut_sim.benches.runner import CONFIG_VARIABLE

Row = tuple[int, ...]
RESULT_FIELDS = (*Answers._fields, "block", "tag")
_PATIENCE = 2000  # Clocks without a transfer, after which a stream has lost something.


class Bench:
    """One test's view of the design. A port `events` has `events_valid`, `events_a` and so on."""

    def __init__(self, dut: HierarchyObject) -> None:
        self.dut: Any = dut  # Its ports are found at run time.
        fields = json.loads(os.environ[CONFIG_VARIABLE])
        kind, sensors = fields.pop("readout")
        self.config = Config(**fields, readout=Circuit(kind, tuple((x, y) for x, y in sensors)))
        self.event_fields = (*self.config.layout.event_fields, "block", "tag")
        self.rng = np.random.default_rng(1)
        self.edge = RisingEdge(cast(LogicObject, dut.clk))

    async def start(self, **inputs: int) -> None:
        """Start the clock, give the inputs their first values, and reset."""
        Clock(self.dut.clk, 2 * round(0.5e12 / self.config.clock_hz), "ps", impl="gpi").start(
            start_high=False
        )
        self.set(**inputs)
        await self.reset()

    async def reset(self) -> None:
        self.set(rst=1)
        await self.clocks(2)
        self.set(rst=0)
        await self.edge

    def set(self, **inputs: int) -> None:
        for name, value in inputs.items():
            getattr(self.dut, name).value = int(value)

    def get(self, name: str) -> int:
        """An X or a Z is an error."""
        return int(getattr(self.dut, name).value)

    async def clocks(self, count: int) -> None:
        await ClockCycles(self.dut.clk, count)

    async def pulse(self, name: str, **inputs: int) -> None:
        self.set(**{name: 1}, **inputs)
        await self.edge
        self.set(**{name: 0})

    async def until(self, name: str, value: int = 1, patience: int = _PATIENCE) -> int:
        """Wait for a clock edge that sees `value`; returns how many it took."""
        for clocks in range(1, patience + 1):
            await self.edge
            if self.get(name) == value:
                return clocks
        raise AssertionError(f"{name} did not become {value} in {patience} clocks")

    async def send(
        self, port: str, fields: Sequence[str], rows: Iterable[Iterable[int]], gaps: float = 0
    ) -> int:
        """Drive a stream or a strobe, idle in a share `gaps` of the clocks; returns the clocks taken."""
        valid, clocks = getattr(self.dut, f"{port}_valid"), 0
        handles = [getattr(self.dut, f"{port}_{field}") for field in fields]
        has_ready = hasattr(self.dut, f"{port}_ready")
        for row in rows:
            while self.rng.random() < gaps:
                valid.value = 0
                await self.edge
                clocks += 1
            valid.value = 1
            for handle, value in zip(handles, row, strict=True):
                handle.value = int(value)
            clocks += await self.until(f"{port}_ready" if has_ready else f"{port}_valid")
        valid.value = 0
        return clocks

    def watch(self, port: str, fields: Sequence[str], stalls: float = 0) -> "Sink":
        return Sink(self, port, fields, stalls)


class Sink:
    """Takes all of a stream, stalling in a share `stalls` of the clocks, and checks the handshake."""

    def __init__(self, bench: Bench, port: str, fields: Sequence[str], stalls: float) -> None:
        self.rows: list[Row] = []
        self.stalls = stalls
        self._bench = bench
        cocotb.start_soon(self._take(port, [f"{port}_{field}" for field in fields]))

    async def _take(self, port: str, names: list[str]) -> None:
        bench, held = self._bench, None
        ready = getattr(bench.dut, f"{port}_ready", None)
        while True:
            taking = bench.rng.random() >= self.stalls
            if ready is not None:
                ready.value = taking
            await bench.edge
            row = tuple(map(bench.get, names)) if bench.get(f"{port}_valid") else None
            assert held in (None, row), f"{port} withdrew or changed {held} before it was taken"
            held = None if taking else row
            if row is not None and taking:
                self.rows.append(row)

    async def gathered(self, count: int) -> list[Row]:
        """The next `count` rows, after which nothing more may come."""
        while (seen := len(self.rows)) < count:
            await self._bench.clocks(64)
            if len(self.rows) == seen:
                await self._bench.clocks(_PATIENCE)
                assert len(self.rows) > seen, f"only {seen} of {count} came"
        await self._bench.clocks(64)
        rows, self.rows = self.rows, []
        assert len(rows) == count, f"{len(rows)} came instead of {count}"
        return rows


def random_image(layout: Layout, seed: int, *, noise: bool = True, bent: bool = True) -> BlockImage:
    """A table of noise, in which any wrong address shows, or of short bands; gains, pedestals and order.

    With an odd seed, its grid is smaller than the layout's; with an even one, its scale may be `bent`.
    """
    rng = np.random.default_rng(seed)
    crystals, side, full = 1 << layout.crystal_bits, layout.side, 1 << layout.adc_bits
    columns = None
    if layout.max_grid:
        rows, columns = (max(1, most - seed % 2) for most in layout.max_grid)
        starts = (
            np.sort(rng.integers(side + 1, size=(n - 1, side), dtype=np.uint16), 0) for n in (rows, columns)
        )
        row, column = (
            boundaries.decode(own if noise else own[:, np.arange(side) // 7], side) for own in starts
        )
        table = row.T * columns + column
    else:
        ids = rng.integers(crystals, size=layout.bins).astype(np.uint16)
        table = (ids if noise else ids[np.arange(layout.bins) // 23]).reshape(side, side)
    pedestals = tuple(rng.integers(full // 16, size=layout.readout.channels).tolist())
    corners = "".join(rng.permutation(list(CORNERS))) if layout.has_corners else CORNERS
    readout = replace(layout.readout, pedestals=pedestals, corners=corners)
    largest = readout.largest_total
    photopeaks = rng.uniform(largest / 4, 3 * largest / 4, crystals)
    photopeaks[0] = largest / 32  # Whose energies reach the top of the scale.
    # The largest totals then lie beyond the sensors' ceiling, and so at the end of the correction's table.
    saturation = (
        energy.saturation_of(-np.log1p(-photopeaks / (0.9 * largest))) if bent and seed % 2 == 0 else None
    )
    window = (400 + seed, 600 + seed)
    return BlockImage.build(
        layout, table, readout, photopeaks, window, saturation=saturation, columns=columns
    )


def random_events(config: Config, rng: np.random.Generator, count: int) -> NDArray[np.int64]:
    """Rows of charges, block and tag. A third have charges of 0, 1, about a pedestal, or full scale."""
    full, shape = 1 << config.adc_bits, (count, config.layout.readout.channels)
    charges = rng.integers(full, size=shape)
    corners = rng.choice([0, 0, 0, 1, full // 32, full // 16, full - 1, full - 1], size=shape)
    charges = np.where(rng.random((count, 1)) < 1 / 3, corners, charges)
    charges[:2] = [[0], [full - 1]]
    blocks = rng.integers(1 << config.block_bits, size=count)
    return np.column_stack([charges, blocks, rng.integers(1 << min(config.tag_bits, 62), size=count)])


def expected_results(
    layout: Layout, images: Sequence[BlockImage | None], events: NDArray[np.int64]
) -> list[Row]:
    """What the model makes of `random_events`; a block beyond `images`, or with None, has no table."""
    rows = np.column_stack(
        [*BlockImage.build(layout).answers(events[:, :-2], has_table=False), events[:, -2:]]
    )
    for block, image in enumerate(images):
        if image:
            own = events[:, -2] == block
            rows[own, : len(Answers._fields)] = np.column_stack(image.answers(events[own, :-2]))
    return [tuple(row) for row in rows.tolist()]


def baked_images(config: Config) -> list[BlockImage]:
    """What the pipeline's bench expects to find in a `RomCore`."""
    return [random_image(config.layout, seed, bent=config.saturation) for seed in range(config.blocks)]
