"""The `Histogram`."""

import cocotb
import numpy as np
from cocotb.handle import HierarchyObject
from numpy.typing import NDArray

from petlut.contract.protocol import FLOOD_BITS
from petlut_sim.benches.harness import Bench

_FULL = (1 << FLOOD_BITS) - 1
_SETTLE = 16


async def _read(bench: Bench, erase: bool = False) -> list[int]:
    await bench.clocks(_SETTLE)
    bins, counts = bench.config.layout.bins, []
    for address in range(bins + _SETTLE):
        bench.set(access_request=address < bins, access_address=address % bins, erase=erase)
        await bench.edge
        if bench.get("access_returned") and not erase:
            counts.append(bench.get("access_read_data"))
    return counts


async def _empty(dut: HierarchyObject) -> Bench:
    bench = Bench(dut)
    await bench.start(hits_valid=0, hits_payload=0, access_request=0, access_address=0, erase=0)
    await _read(bench, erase=True)
    return bench


def _model(bench: Bench, hits: NDArray[np.int64]) -> list[int]:
    return np.minimum(np.bincount(hits, minlength=bench.config.layout.bins), _FULL).tolist()


@cocotb.test()
@cocotb.parametrize(gaps=[0, 0.5])
async def hits_on_one_bin_at_every_distance(dut: HierarchyObject, gaps: float) -> None:
    bench = await _empty(dut)
    bins = bench.rng.permutation(bench.config.layout.bins)
    hits = np.concatenate([bench.rng.choice(bins[:few], 300) for few in (1, 2, 3, 6, 12, len(bins))])
    await bench.send("hits", ["payload"], hits[:, None], gaps)
    assert await _read(bench) == _model(bench, hits)
    assert await _read(bench) == _model(bench, hits), "reading changes nothing"


@cocotb.test()
async def a_full_bin_stays_full(dut: HierarchyObject) -> None:
    bench = await _empty(dut)
    almost = _FULL - 40
    bench.set(hits_valid=1, hits_payload=5)
    await bench.clocks(almost)
    bench.set(hits_valid=0)
    assert (await _read(bench))[5] == almost
    hits = bench.rng.choice([5, 5, 6], 200)
    await bench.send("hits", ["payload"], hits[:, None], gaps=0.2)
    assert await _read(bench) == _model(bench, np.append(hits, [5] * almost))
