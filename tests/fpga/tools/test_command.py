"""`petlut gateware`, as an FPGA engineer uses it."""

import gc
import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import petlut
from petlut.calibration.model.board_image import image_for
from petlut.calibration.result import Status
from petlut.contract.image import BlockImage
from petlut_fpga.build import with_slots
from petlut_fpga.config import CONFIGS, Config
from petlut_fpga.frontend import FrontEnd
from petlut_sim.detector import make_block

MANUAL = (Path(__file__).parents[3] / "docs/gateware.md").read_text()


@pytest.fixture(scope="module")
def table():
    return petlut.calibrate(make_block().flood(200_000), grid=(6, 6))


@pytest.fixture
def table_file(table, tmp_path):
    petlut.save_table(table, tmp_path / "block.plut")
    return tmp_path / "block.plut"


def test_the_manuals_bench_gets_the_models_answers_from_a_baked_table(cli, table, table_file, tmp_path):
    assert cli("gateware", "verilog", "--table", table_file, "-o", tmp_path / "petlut.v").status == 0
    (tmp_path / "bench.v").write_text(re.search(r"module bench;.*endmodule\n", MANUAL, re.DOTALL)[0])
    answers = image_for(table, Config().description).answers(
        [[900, 500, 300, 200], [150, 250, 600, 950], [0] * 4]
    )
    line = "x {} y {} crystal {} keV {} identified {:d}"
    wanted = [line.format(*row) for row in zip(*answers[:4], answers.identified, strict=True)]
    assert len(set(answers.crystal)) == 3
    for standard in ("-g2005", "-g2012"):
        subprocess.run(["iverilog", standard, "-o", "bench", "bench.v", "petlut.v"], cwd=tmp_path, check=True)
        printed = subprocess.check_output(["vvp", "bench"], cwd=tmp_path, text=True)
        assert [line for line in printed.splitlines() if line.startswith("x ")] == wanted


def test_the_whole_front_end_has_the_manuals_ports(cli, tmp_path):
    options = [
        "--module",
        "mine",
        "--flash-base",
        "0x200000",
        "--clock-mhz",
        "48",
        "--coord-bits",
        "6",
        "--no-flood",
    ]
    outcome = cli("gateware", "verilog", "-o", tmp_path / "core.v", *options)
    assert "1000000 baud if clk is 48 MHz" in outcome.out
    ports = set(
        re.findall(
            r"\w+", re.search(r"module mine\((.*?)\)", (tmp_path / "core.v").read_text(), re.DOTALL)[1]
        )
    )
    assert ports - set(re.findall(r"`(\w+)`", MANUAL)) == {"events_b", "events_c"}


@pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")
@pytest.mark.parametrize("name", CONFIGS)
def test_the_manual_states_each_latency(name):
    assert re.search(rf"^\| `{name}` .* {FrontEnd(CONFIGS[name]).latency} \|$", MANUAL, re.MULTILINE)
    gc.collect()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("verilog --config nothing", "Choose from virtual"),
        ("verilog --module a;b", "cannot name a Verilog module"),
        ("verilog --blocks 0", "blocks must be from 1 to 16"),
        ("verilog --baud 30000000", "baud rate that divides"),
        ("verilog --clock-mhz inf", "invalid megahertz"),
        ("verilog --flash-base 0xFFF000", "within 16 MiB"),
        ("verilog --table missing.plut", "missing.plut"),
        ("verilog --table block.plut --max-crystals 32", "36 crystals"),
        ("verilog --table block.plut --adc-bits 10", "12-bit"),
        ("verilog --table block.plut --baud 9600", "--config core"),
        ("verilog --table block.plut --table block.plut --config core", "2 tables for 1 block"),
        # These need the place-and-route tools, as the rest of the second tier does.
        pytest.param("build --board nothing", "Choose from ulx3s-85f", marks=pytest.mark.slow),
        pytest.param("build --board ulx3s-85f --clock-mhz 110", "no clock of 110", marks=pytest.mark.slow),
    ],
)
def test_a_bad_request_is_refused_and_overwrites_nothing(cli, arguments, cause, table_file, monkeypatch):
    monkeypatch.chdir(table_file.parent)
    Path("kept.v").write_text("kept")
    outcome = cli("gateware", *arguments.split(), "-o", "kept.v")
    assert (outcome.status, Path("kept.v").read_text()) == (2, "kept")
    assert cause in outcome.err


def test_a_table_under_review_is_not_baked(cli, table, tmp_path):
    petlut.save_table(
        replace(table, status=Status.REVIEW, reason="Row 2 is in doubt"), tmp_path / "doubt.plut"
    )
    outcome = cli("gateware", "verilog", "--table", tmp_path / "doubt.plut", "-o", tmp_path / "petlut.v")
    assert outcome.status == 3
    assert not (tmp_path / "petlut.v").exists()


def test_a_flash_image_replaces_any_stored_table(table):
    config = CONFIGS["icebreaker"]
    image, slots = image_for(table, config.description), config.slots
    before = bytes(slots.address(0, 1)) + slots.encode(BlockImage.build(config.layout), 99)
    written = with_slots(b"bitstream", config, [image])
    assert written.startswith(b"bitstream\xff")
    assert slots.boot(written + before[len(written) :], 0).crc == image.crc


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("board", "blocks", "mhz"), [("ulx3s-85f", 4, 100), ("icebreaker", 1, 12)])
def test_a_bitstream_meets_timing(cli, board, blocks, mhz, table_file, tmp_path):
    assert cli("gateware", "build", "--board", board, "--table", table_file, "-o", tmp_path).status == 0
    timing = json.loads((tmp_path / "timing.json").read_text())
    assert timing["fmax_mhz"] >= timing["clock_mhz"] >= mhz
    assert timing["blocks"] == blocks
    assert (tmp_path / timing["bitstream"]).stat().st_size > 100_000


@pytest.mark.slow
def test_a_design_that_does_not_fit_gives_no_bitstream(cli, tmp_path):
    outcome = cli("gateware", "build", "--board", "icebreaker", "--blocks", "4", "-o", tmp_path)
    assert (outcome.status, [path.name for path in tmp_path.iterdir()]) == (1, ["nextpnr.log"])
    assert "does not fit" in outcome.err
