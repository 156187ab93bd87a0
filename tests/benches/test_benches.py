"""Every cocotb bench, on the Verilog that `petlut gateware verilog` would write."""

import re
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from petlut.contract.image import BlockImage
from petlut.contract.layout import Circuit
from petlut.contract.readout import Readout
from petlut_fpga.config import CONFIGS, Config
from petlut_fpga.control.run_length import RunLengthCoder
from petlut_fpga.event.histogram import Histogram
from petlut_fpga.event.recorder import Recorder
from petlut_fpga.frontend import FrontEnd, RomCore
from petlut_fpga.link.bridge import Bridge
from petlut_fpga.link.framing import Deframer, Framer
from petlut_fpga.link.uart import Receiver, Transmitter
from petlut_fpga.ram import Ram
from petlut_fpga.tools.verilog import convert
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
SMALL = replace(ODD, name="small", tag_bits=16, tile_bits=32)


def centroid(sensors):
    places = np.random.default_rng(sensors).random((sensors, 2))
    return Circuit.of(Readout(kind="centroid", sensors=places))


# Neither side of the grid is a power of two, and the searches differ in length.
BOUNDARIES = replace(TINY, name="boundaries", max_grid=(3, 7), tile_bits=6)
XY = replace(TINY, name="xy", max_grid=(1, 4), readout=Circuit("xy"), saturation=False)
CENTROID = replace(SMALL, name="centroid", max_grid=(6, 2), readout=centroid(5))
SERIAL = replace(SMALL, name="serial", max_grid=(3, 6), relaxed=True)
CENTROID_64 = replace(TINY, name="centroid-64", adc_bits=12, readout=centroid(64))
AXI = replace(SMALL, name="axi", max_grid=(2, 3), control="axi-lite")


def slow(config):
    return pytest.param(config, marks=pytest.mark.slow)


def verilog(design):
    return convert(design).text


@cache
def front_end(config):
    return verilog(FrontEnd(config))


@cache
def rom_core(config):
    return verilog(RomCore(config, baked_images(config)))


def all_pass(outcomes):
    return len(outcomes) > 0 and all(outcomes.values())


@pytest.mark.parametrize(
    "config",
    [TINY, BOUNDARIES, slow(SERIAL), slow(WIDE), slow(Config()), slow(CONFIGS["icebreaker"])],
    ids=lambda c: c.name,
)
def test_pipeline(config, tmp_path):
    assert all_pass(run("pipeline", rom_core(config), config, tmp_path))


@pytest.mark.parametrize("config", [XY, CENTROID, slow(CENTROID_64)], ids=lambda c: c.name)
def test_pipeline_of_another_readout(config, tmp_path):
    assert all_pass(run("pipeline", rom_core(config), config, tmp_path, "random|latency|edges|energies"))


@pytest.mark.parametrize(
    "config", [ODD, slow(SERIAL), slow(CENTROID), slow(TINY), slow(BOUNDARIES)], ids=lambda c: c.name
)
def test_front_end(config, tmp_path):
    assert all_pass(run("frontend", front_end(config), config, tmp_path))


@pytest.mark.parametrize("only", ["pauses=0.4|refused", slow("pauses=0$|flood")])
def test_axi(only, tmp_path):
    assert all_pass(run("axi", front_end(AXI), AXI, tmp_path, only))


@pytest.mark.parametrize(
    ("design", "config"),
    [(front_end, ODD), (front_end, AXI), (front_end, replace(TINY, coord_bits=4))]
    + [(rom_core, config) for config in (TINY, BOUNDARIES, XY, CENTROID)]
    + [pytest.param(front_end, SERIAL, marks=pytest.mark.slow)],
)
def test_verilator_has_nothing_to_say(design, config, tmp_path):
    (tmp_path / "petlut.v").write_text(design(config))
    linted = subprocess.run(
        ["verilator", "--lint-only", "petlut.v"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (linted.returncode, linted.stderr, "lint_off" in design(config)) == (0, "", False)


@pytest.mark.parametrize("only", ["alternate|identity", pytest.param("newest", marks=pytest.mark.slow)])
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
    assert all_pass(run(bench, verilog(design(config)), config, tmp_path, only))


def test_one_wrong_bit_in_a_table_fails_the_bench(tmp_path):
    first, *others = baked_images(TINY)
    words = first.words.copy()
    words[777] ^= np.uint16(1)
    faulty = verilog(RomCore(TINY, [BlockImage(TINY.layout, words), *others]))
    assert run("pipeline", faulty, TINY, tmp_path, "every_bin") == {"every_bin_of_a_small_table": False}


def planted(text, module, right, wrong):
    """The Verilog with one fault in one of its modules."""
    start = text.index(f"module petlut{module}(")
    end = text.index("endmodule", start)
    faulty, count = re.subn(right, wrong, text[start:end], count=1)
    assert count == 1
    return text[:start] + faulty + text[end:]


def fault(name, *arguments, tier=pytest.mark.slow):
    return pytest.param(*arguments, id=name, marks=tier)


@pytest.mark.parametrize(
    ("bench", "only", "config", "module", "right", "wrong"),
    [
        fault(
            "divider",
            "pipeline",
            "edges",
            TINY,
            "_pipeline_position_x_divider",
            "rest_3, 2'h1",
            "rest_3, 2'h3",
            tier=(),
        ),
        fault(
            "column", "pipeline", "every_bin", BOUNDARIES, "_pipeline_banks_column_starts", ">=", ">", tier=()
        ),
        fault("row", "pipeline", "every_bin", BOUNDARIES, "_pipeline_banks_row_starts", ">=", ">"),
        fault("serial", "pipeline", "every_bin", SERIAL, "_pipeline_banks", " >= ", " > "),
        fault("xy", "pipeline", "edges", XY, "_pipeline_position", r" \+ ", " | "),
        fault("centroid", "pipeline", "edges", CENTROID, "_pipeline_position", r" \+ ", " | "),
        fault(
            "saturation",
            "pipeline",
            "energies",
            TINY,
            "_pipeline_scale",
            r"stretch\[index_3",
            "stretch[index_3 ^ 2",
        ),
        fault("register", "axi", "pauses=0$", AXI, "_registers", r"address \+ ", "address | "),
        fault("stream", "axi", "pauses=0$", AXI, "", r"m_axis_tlast\((\w+)\)", "m_axis_tlast()"),
    ],
)
def test_a_planted_fault_fails_its_bench(bench, only, config, module, right, wrong, tmp_path):
    design = rom_core(config) if bench == "pipeline" else front_end(config)
    outcomes = run(bench, planted(design, module, right, wrong), config, tmp_path, only)
    assert list(outcomes.values()) == [False]


def test_reading_a_word_while_it_is_written_fails_the_bench(tmp_path):
    """The histogram ignores what such a read gives, so only the memory's own check can see this."""
    config = replace(ODD, tile_bits=32)
    faulty = planted(verilog(Histogram(config)), "_core", "~ collided;", "1'h1;")
    assert run("histogram", faulty, config, tmp_path, "gaps=0$").popitem()[1] is False


def test_a_blank_memory_starts_as_noise(tmp_path):
    (tmp_path / "bench.v").write_text(
        verilog(Ram(16, 64, 32))
        + """
        module bench;
          reg clk = 0;
          reg [5:0] at = 0;
          wire [15:0] word;
          petlut ram (.clk(clk), .read(1'b1), .read_address(at), .read_data(word), .write(1'b0));
          initial repeat (64) begin #1 clk = 1; #1 clk = 0; at = at + 1; $display("%d", word); end
        endmodule
        """
    )
    subprocess.run(["iverilog", "-o", "bench", "bench.v"], cwd=tmp_path, check=True)
    words = set(map(int, subprocess.check_output(["vvp", "bench"], cwd=tmp_path).split()[1:]))
    assert len(words) > 60
