"""A `FrontEnd` with `control="axi-lite"`, against cocotbext-axi, and driven by its own C header.

Its tables outlive a reset, so each test loads those that it relies on, and the last block stays empty.
"""

import ctypes
import logging
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import cocotb
import numpy as np
from cocotb.handle import HierarchyObject
from cocotb.task import bridge, resume
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiResp, AxiStreamBus, AxiStreamSink, AxiStreamSource
from numpy.typing import NDArray

from petlut.calibration.exchange.driver import c_header
from petlut.contract.image import BlockImage
from petlut.contract.protocol import Collect, Holding, ReplyStatus
from petlut.contract.registers import BUSY, Register, driver_words
from petlut_sim.benches.harness import Bench, Row, expected_results, random_events, random_image

_DRIVER = """
#include <stdint.h>
static uint32_t (*bus)(uint32_t offset, uint32_t value, int write);
#define PETLUT_READ(base, offset) bus((base) + (offset), 0, 0)
#define PETLUT_WRITE(base, offset, value) bus((base) + (offset), value, 1)
#include "petlut.h"
uint32_t load(uint32_t (*access)(uint32_t, uint32_t, int), uint32_t block, const uint32_t *table) {
    bus = access;
    return petlut_load(0, block, table, PETLUT_HOLDS_VOLATILE);
}
"""
_Access = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_int)
_test = cocotb.test(timeout_time=0.05, timeout_unit="sec")


class Processor(Bench):
    """The rest of somebody's design: a processor on the registers, and both ends of the streams."""

    @classmethod
    async def attach(cls, dut: HierarchyObject, pauses: float = 0) -> Self:
        """Every channel of every bus pauses in a share `pauses` of the clocks."""
        bench = cls(dut)
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.WARNING)
        await bench.start(s_axis_tvalid=0, s_axil_awvalid=0, s_axil_wvalid=0, s_axil_arvalid=0)
        bench.bus = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk, dut.rst)
        bench.source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), dut.clk, dut.rst)
        bench.sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), dut.clk, dut.rst)
        write, read = bench.bus.write_if, bench.bus.read_if
        channels = (write.aw_channel, write.w_channel, write.b_channel, read.ar_channel, read.r_channel)
        for channel in (*channels, bench.source, bench.sink) if pauses else ():
            channel.set_pause_generator(iter(lambda: bench.rng.random() < pauses, None))
        await bench.wait()
        return bench

    bus: AxiLiteMaster
    source: AxiStreamSource
    sink: AxiStreamSink

    async def read(self, register: Register, response: AxiResp = AxiResp.OKAY) -> int:
        answer = await self.bus.read(register.offset, 4)
        assert answer.resp == response, register.name
        return int.from_bytes(answer.data, "little")

    async def write(self, register: Register, value: int, response: AxiResp = AxiResp.OKAY) -> None:
        assert (await self.bus.write(register.offset, value.to_bytes(4, "little"))).resp == response, (
            register.name
        )

    async def wait(self) -> int:
        while (status := await self.read(Register.STATUS)) & BUSY:
            pass
        return status

    async def load(self, block: int, words: NDArray[np.uint32]) -> int:
        """Through `petlut_load`, compiled from the header."""
        if not (library := Path("driver.so").resolve()).exists():
            Path("petlut.h").write_text(c_header(self.config.description, "petlut"))
            flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
            subprocess.run(["cc", *flags, "-x", "c", "-", "-o", library], input=_DRIVER.encode(), check=True)
        responses = []

        @resume
        async def access(offset: int, value: int, write: int) -> int:
            done = await (
                self.bus.write(offset, value.to_bytes(4, "little")) if write else self.bus.read(offset, 4)
            )
            responses.append(done.resp)
            return 0 if write else int.from_bytes(done.data, "little")

        @bridge
        def drive() -> int:
            return int(
                ctypes.CDLL(str(library)).load(_Access(access), block, ctypes.c_void_p(words.ctypes.data))
            )

        status = await drive()
        assert set(responses) == {AxiResp.OKAY}
        return status

    async def identify(self, events: NDArray[np.int64]) -> list[Row]:
        """One packet through the streams, in the lanes that the manual gives for a tag of up to 16 bits."""
        await self.source.send(events.astype("<u2").tobytes())
        x, y, crystal, energy, block, tag = (
            np.frombuffer((await self.sink.recv()).tdata, "<u2").reshape(-1, 6).T
        )
        flags = (energy >> bit & 1 for bit in (12, 13, 14))
        return [
            tuple(row) for row in np.column_stack([x, y, crystal, energy % 4096, *flags, block, tag]).tolist()
        ]


@_test
@cocotb.parametrize(pauses=[0, 0.4])
async def a_driver_changes_a_table_under_traffic_and_reads_it_back(
    dut: HierarchyObject, pauses: float
) -> None:
    bench = await Processor.attach(dut, pauses)
    layout = bench.config.layout
    old, new = (random_image(layout, seed + 2 * bool(pauses), noise=False) for seed in (1, 2))
    assert await bench.load(1, driver_words(old)) == ReplyStatus.OK
    before = [await bench.read(register) for register in _OUTCOMES]

    loading = cocotb.start_soon(bench.load(1, driver_words(new)))
    packets: list[NDArray[np.int64]] = []
    got: list[Row] = []
    for last in _until_after(loading):
        packets.append(random_events(bench.config, bench.rng, 20 if last else 300))
        got += await bench.identify(packets[-1])
    assert await loading == ReplyStatus.OK
    events = np.concatenate(packets)
    first, second = (expected_results(layout, [None, image], events) for image in (old, new))
    switch = next(k for k, row in enumerate(got) if row != first[k])
    assert switch > 300
    assert got[switch:] == second[switch:]

    own = np.array(got)[events[:, -2] == 1]
    outcomes = np.select([own[:, 6] > 0, own[:, 5] > 0, own[:, 4] == 0], [3, 2, 1])
    counted = np.subtract([await bench.read(register) for register in _OUTCOMES], before)
    assert counted.tolist() == np.bincount(outcomes, None, 4).tolist()
    assert [await bench.read(r) for r in (Register.HOLDING, Register.HELD_CRC)] == [Holding.VOLATILE, new.crc]
    start = 0 if pauses else layout.size - 30
    await bench.write(Register.ADDRESS, start)
    assert [await bench.read(Register.WORD) for _ in range(30)] == new.words[start:][:30].tolist()


_OUTCOMES = (Register.INVALID, Register.UNIDENTIFIED, Register.OUTSIDE_WINDOW, Register.ACCEPTED)


def _until_after(task: cocotb.task.Task[int]) -> Iterator[bool]:
    while not task.done():
        yield False
    yield True


@_test
async def a_flood_is_acquired(dut: HierarchyObject) -> None:
    bench = await Processor.attach(dut)
    layout, events = bench.config.layout, random_events(bench.config, bench.rng, 200)
    events[:, -2] = 0
    await bench.write(Register.CLEAR, 150)
    await bench.write(Register.ACQUIRE, Collect.FLOOD, AxiResp.SLVERR)  # It is still busy clearing.
    assert await bench.wait() == ReplyStatus.OK
    await bench.write(Register.ACQUIRE, Collect.FLOOD)
    await bench.identify(events)
    await bench.write(Register.ACQUIRE, 0)
    answers = BlockImage.build(layout).answers(events[:150, :-2])
    flood = np.bincount((answers.y * layout.side + answers.x)[~answers.invalid], None, layout.bins)
    await bench.write(Register.ADDRESS, middle := layout.bins // 2)
    assert [await bench.read(Register.FLOOD) for _ in range(layout.side)] == flood[middle:][
        : layout.side
    ].tolist()
    assert [await bench.read(r) for r in (Register.REMAINING, Register.FLOODED)] == [0, flood.sum()]


@_test
async def what_is_refused_changes_nothing(dut: HierarchyObject) -> None:
    bench = await Processor.attach(dut)
    config, refused = bench.config, AxiResp.SLVERR
    words = driver_words(BlockImage.build(config.layout))
    empty = config.blocks - 1
    for spoilt, status in ((0, ReplyStatus.BAD_ARGUMENT), (1, ReplyStatus.BAD_CRC), (3, ReplyStatus.BAD_CRC)):
        assert await bench.load(empty, words ^ (np.arange(len(words)) == spoilt)) == status
    assert await bench.read(Register.HOLDING) == Holding.NOTHING
    await bench.write(Register.ADDRESS, 0)
    await bench.read(Register.WORD, refused)
    assert await bench.wait() == ReplyStatus.NO_TABLE

    await bench.write(Register.ADDRESS, config.layout.size)
    await bench.write(Register.RUN, 0, refused)
    await bench.write(Register.ACQUIRE, 1 << 16, refused)
    await bench.write(Register.LAYOUT, 0, refused)
    await bench.read(Register.RUN, refused)
    assert (await bench.bus.read(0x7C, 4)).resp == refused
    assert (await bench.bus.write(Register.ADDRESS.offset, b"\0")).resp == refused
    await bench.write(Register.BLOCK, 256)
    await bench.read(Register.HOLDING, refused)
    assert [await bench.read(r) for r in (Register.ADDRESS, Register.STATUS)] == [
        config.layout.size,
        ReplyStatus.BAD_ARGUMENT,
    ]
