"""The divider on every (part, total) pair, through CXXRTL."""

import ctypes

import numpy as np
import pytest

from petlut.contract.readout import coordinate
from petlut_fpga.event.divider import Divider
from petlut_sim import cxxrtl

# One division a clock, for every part from 0 to `total`.
GLUE = """
extern "C" void divide(unsigned total, unsigned latency, uint16_t *quotients) {
    cxxrtl_design::p_top top;
    top.p_total.set(total);
    for (unsigned clock = 0; clock <= total + latency; clock++) {
        top.p_valid.set(clock <= total);
        top.p_part.set(std::min(clock, total));
        top.prev_p_clk.set(false), top.p_clk.set(true);
        top.eval();
        if (clock >= latency) quotients[clock - latency] = top.p_quotient.get<uint16_t>();
        top.commit();
    }
}
"""


@pytest.mark.parametrize(
    ("adc_bits", "bits"),
    [(12, 8), pytest.param(12, 10, marks=pytest.mark.slow), pytest.param(6, 10, marks=pytest.mark.slow)],
)
def test_every_pair(adc_bits, bits):
    library = cxxrtl.build(lambda: Divider(adc_bits + 2, bits), GLUE, what="the divider")
    parts = np.arange(4 << adc_bits, dtype=np.int32)
    quotients = np.zeros(len(parts), np.uint16)
    for total in range(1, len(parts)):
        library.divide(total, bits, ctypes.c_void_p(quotients.ctypes.data))
        assert np.array_equal(quotients[: total + 1], coordinate(parts[: total + 1], total, bits)), total
