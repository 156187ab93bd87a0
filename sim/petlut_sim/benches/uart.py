"""The `Receiver` and the `Transmitter`, each against an independent UART."""

import cocotb
from cocotb.handle import HierarchyObject
from cocotbext.uart import UartSink, UartSource

from petlut_sim.benches.harness import Bench

_BYTES = bytes([0x00, 0xFF, 0x55, 0xAA, 0x01, 0x80, *range(3, 256, 11)])


@cocotb.test()
@cocotb.parametrize(rate=[0.975, 1, 1.025])
async def receives_from_a_slow_or_fast_host(dut: HierarchyObject, rate: float) -> None:
    bench = Bench(dut)
    source = UartSource(dut.rx, baud=round(bench.config.baud * rate))
    await bench.start()
    sink = bench.watch("bytes", ["payload"])
    source.write_nowait(_BYTES)
    assert await sink.gathered(len(_BYTES)) == [(byte,) for byte in _BYTES]


@cocotb.test()
async def receives_nothing_from_a_break(dut: HierarchyObject) -> None:
    bench = Bench(dut)
    await bench.start(rx=0)
    sink = bench.watch("bytes", ["payload"])
    await bench.clocks(100 * bench.config.divisor)
    assert sink.rows == []


@cocotb.test()
async def transmits_back_to_back(dut: HierarchyObject) -> None:
    bench = Bench(dut)
    await bench.start(bytes_valid=0)
    sink = UartSink(dut.tx, baud=bench.config.baud)
    clocks = await bench.send("bytes", ["payload"], [[byte] for byte in _BYTES])
    await bench.clocks(12 * bench.config.divisor)
    assert sink.read_nowait() == _BYTES
    assert clocks == 1 + (len(_BYTES) - 1) * 10 * bench.config.divisor
