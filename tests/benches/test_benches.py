"""Every cocotb bench, on the Verilog that `petlut gateware verilog` would write."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from petlut.contract.image import BlockImage
from petlut_fpga.config import CONFIGS, Config
from petlut_fpga.control.run_length import RunLengthCoder
from petlut_fpga.event.histogram import Histogram
from petlut_fpga.event.recorder import Recorder
from petlut_fpga.frontend import FrontEnd, RomCore
from petlut_fpga.link.bridge import Bridge
from petlut_fpga.link.framing import Deframer, Framer
from petlut_fpga.link.uart import Receiver, Transmitter
from petlut_fpga.tools import netlist
from petlut_sim.benches import bridge, run_length
from petlut_sim.benches.harness import baked_images
from petlut_sim.benches.runner import run

TINY = CONFIGS["tiny"]
# Three blocks, tiled memories, a slower UART, other widths and no flash.
ODD = Config(
    "odd", 9, 4, 5, 3, 33, 2_000_000, record_events=4, buffer_bytes=256, flash_base=None, tile_bits=5
)
WIDE = Config("wide", adc_bits=16, coord_bits=6, max_crystals=1600, blocks=1, tile_bits=10)
SLOW_UART = replace(TINY, clock_hz=12_000_000)


@cache
def front_end(config):
    return netlist.verilog(FrontEnd(config))


@cache
def rom_core(config):
    return netlist.verilog(RomCore(config, baked_images(config)))


def all_pass(outcomes):
    return len(outcomes) > 0 and all(outcomes.values())


@pytest.mark.parametrize(
    "config", [TINY, WIDE, pytest.param(Config(), marks=pytest.mark.slow)], ids=lambda c: c.name
)
def test_pipeline(config, tmp_path):
    assert all_pass(run("pipeline", rom_core(config), config, tmp_path))


@pytest.mark.parametrize("config", [ODD, pytest.param(TINY, marks=pytest.mark.slow)], ids=lambda c: c.name)
def test_front_end(config, tmp_path):
    assert all_pass(run("frontend", front_end(config), config, tmp_path))


@pytest.mark.parametrize("only", ["alternate", pytest.param("newest", marks=pytest.mark.slow)])
def test_store(only, tmp_path):
    config = replace(TINY, coord_bits=4)
    assert all_pass(run("store", front_end(config), config, tmp_path, only))


@pytest.mark.parametrize(
    ("bench", "only", "config", "design"),
    [
        pytest.param("uart", "receives", SLOW_UART, lambda c: Receiver(c.divisor), id="receiver"),
        pytest.param("uart", "transmits", SLOW_UART, lambda c: Transmitter(c.divisor), id="transmitter"),
        pytest.param("framing", r"\.deframer", ODD, lambda c: Deframer(c.buffer_bytes), id="deframer"),
        pytest.param("framing", r"\.framer", ODD, lambda c: Framer(), id="framer"),
        pytest.param("bridge", None, ODD, lambda c: Bridge(c, bridge.WIDTH), id="bridge"),
        pytest.param(
            "run_length", None, TINY, lambda c: RunLengthCoder(c.layout, run_length.LATENCY), id="run_length"
        ),
        pytest.param("recorder", None, TINY, lambda c: Recorder(16, c.record_events), id="recorder"),
        pytest.param("histogram", None, replace(ODD, tile_bits=32), Histogram, id="histogram"),
        pytest.param("histogram", "distance", ODD, Histogram, id="tiled histogram", marks=pytest.mark.slow),
    ],
)
def test_component(bench, only, config, design, tmp_path):
    assert all_pass(run(bench, netlist.verilog(design(config)), config, tmp_path, only))


def test_one_wrong_bit_in_a_table_fails_the_bench(tmp_path):
    first, *others = baked_images(TINY)
    words = first.words.copy()
    words[777] ^= np.uint16(1)
    faulty = netlist.verilog(RomCore(TINY, [BlockImage(TINY.layout, words), *others]))
    assert run("pipeline", faulty, TINY, tmp_path, "every_bin") == {"every_bin_of_a_small_table": False}


def test_one_stuck_bit_in_the_divider_fails_the_bench(tmp_path):
    shifted_in = r"(x_divider\.rest_3 , 2'h)1"
    faulty, planted = re.subn(shifted_in, r"\g<1>3", rom_core(TINY))
    assert planted == 1
    outcomes = run("pipeline", faulty, TINY, tmp_path, "edges")
    assert list(outcomes.values()) == [False]
