"""`petlut gateware`, as an FPGA engineer uses it."""

import gc
import re
import subprocess
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import petlut
from petlut.calibration.exchange.driver import c_header, export_for_core
from petlut.calibration.gate import UnderReviewError
from petlut.calibration.model.board_image import image_for
from petlut.calibration.model.energy import Energy
from petlut.calibration.result import Status
from petlut.contract.image import BlockImage
from petlut.contract.layout import Layout
from petlut.contract.registers import Register
from petlut_fpga.build import with_slots
from petlut_fpga.config import CONFIGS, Config
from petlut_fpga.core import write_verilog
from petlut_fpga.frontend import FrontEnd
from petlut_sim.detector import make_block

MANUAL = (Path(__file__).parents[3] / "docs/gateware.md").read_text()


@pytest.fixture(scope="module")
def table():
    block = make_block()
    energy = Energy(block.photopeaks, np.full(36, 0.15), np.ones(36, bool))
    return replace(petlut.calibrate(block.flood(200_000), grid=(6, 6)), energy=energy)


@pytest.fixture
def table_file(table, tmp_path):
    petlut.save_table(table, tmp_path / "block.plut")
    return tmp_path / "block.plut"


def manuals_bench(folder, standard="-g2005"):
    (folder / "bench.v").write_text(re.search(r"module bench;.*endmodule\n", MANUAL, re.DOTALL)[0])
    subprocess.run(["iverilog", standard, "-o", "bench", "bench.v", "petlut.v"], cwd=folder, check=True)
    printed = subprocess.check_output(["vvp", "bench"], cwd=folder, text=True)
    return [line for line in printed.splitlines() if line.startswith("x ")]


def modelled(table):
    events = [[900, 500, 300, 200], [150, 250, 600, 950], [0] * 4]
    answers = image_for(table, Config().description).answers(events)
    assert len(set(answers.crystal)) == 3
    line = "x {} y {} crystal {} keV {} identified {:d}"
    return [line.format(*row) for row in zip(*answers[:4], answers.identified, strict=True)]


def test_the_manuals_bench_gets_the_models_answers_from_a_baked_table(cli, table, table_file, tmp_path):
    assert cli("gateware", "verilog", "--table", table_file, "-o", tmp_path / "petlut.v").status == 0
    assert manuals_bench(tmp_path) == manuals_bench(tmp_path, "-g2012") == modelled(table)
    assert (tmp_path / "petlut.v").stat().st_size < 400_000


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
        ("verilog --max-grid 8x8+7x7", "one layer"),
        ("verilog --max-grid 64x64", "2 to 2048 crystals"),
        ("verilog --max-grid 8x8 --max-crystals 32", "Leave --max-crystals out"),
        ("verilog --readout positions", "A board takes charges"),
        ("verilog --mem", "no table"),
        ("verilog --table block.plut --max-grid 5x8", "6x6 crystals, but the board holds 5x8"),
        ("verilog --table block.plut --readout xy", "built with the xy readout"),
        ("verilog --table block.plut --readout xy --max-grid 5x8", "built with the xy readout"),
        ("verilog --table missing.plut", "missing.plut"),
        ("verilog --table block.plut --max-crystals 32", "36 crystals"),
        ("verilog --table block.plut --adc-bits 10", "12-bit"),
        ("verilog --table block.plut --baud 9600", "--config core"),
        ("verilog --table block.plut --table block.plut --config core", "2 tables for 1 block"),
        # These need the place-and-route tools, as the rest of the second tier does.
        pytest.param("build --board icebreaker --control axi-lite", "no processor", marks=pytest.mark.slow),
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


def test_a_refusal_says_which_of_several_tables_it_means(table, tmp_path):
    doubted = replace(table, status=Status.REVIEW, reason="Row 2 is in doubt")
    with pytest.raises(UnderReviewError, match="Block 1: The table is under review"):
        write_verilog(tmp_path / "petlut.v", [table, doubted, table])


def test_slots_may_not_lie_inside_the_bitstream():
    config = replace(CONFIGS["icebreaker"], flash_base=0x1000)
    assert with_slots(bytes(0x1000), config, []) == bytes(0x1000)
    with pytest.raises(petlut.InputError, match="--flash-base of 0x2000 or more"):
        with_slots(bytes(0x1001), config, [])


def test_a_flash_image_replaces_any_stored_table(table):
    config = CONFIGS["icebreaker"]
    image, slots = image_for(table, config.description), config.slots
    before = bytes(slots.address(0, 1)) + slots.encode(BlockImage.build(config.layout), 99)
    written = with_slots(b"bitstream", config, [image])
    assert written.startswith(b"bitstream\xff")
    assert slots.boot(written + before[len(written) :], 0).crc == image.crc


def test_tables_in_mem_files_give_the_same_answers(cli, table, table_file, tmp_path):
    options = ["--table", table_file, "--max-grid", "8x8", "--mem"]
    assert cli("gateware", "verilog", *options, "-o", tmp_path / "petlut.v").status == 0
    assert manuals_bench(tmp_path) == modelled(table)

    # The first Verilog, with the files of another table.
    first, other = (
        (tmp_path / "petlut.v").read_text(),
        replace(table, energy=None, table=table.table.T % 6 * 6 + table.table.T // 6),
    )
    write_verilog(tmp_path / "petlut.v", [other], max_grid="8x8", mem=True)
    (tmp_path / "petlut.v").write_text(first)
    assert manuals_bench(tmp_path) == modelled(other) != modelled(table)

    # Another core in the same folder has files of its own.
    write_verilog(tmp_path / 'ram "2".v', [table], max_grid="8x8", mem=True)
    assert manuals_bench(tmp_path) == modelled(other)
    (tmp_path / 'ram "2".v').rename(tmp_path / "petlut.v")
    assert manuals_bench(tmp_path) == modelled(table)


def test_a_core_that_searches_slowly_says_so_and_passes_the_linter(tmp_path):
    heading = write_verilog(tmp_path / "petlut.v", config=CONFIGS["icebreaker"], max_grid="16x16")
    assert "One event at a time" in heading
    subprocess.run(["verilator", "--lint-only", "petlut.v"], cwd=tmp_path, check=True)


def test_the_core_keeps_its_parts_and_marks_its_synchroniser(cli, tmp_path):
    cli("gateware", "verilog", "--config", "tiny", "--module", "mine", "-o", tmp_path / "core.v")
    text = (tmp_path / "core.v").read_text()
    modules = re.findall(r"^module (\S+?)\(", text, re.MULTILINE)
    assert {"mine", "mine_pipeline_position_x_divider", "mine_store_flash"} < set(modules)
    assert all(module.startswith("mine") for module in modules)
    assert text.count('(* ASYNC_REG = "TRUE" *)') == 2


def test_a_table_is_exported_for_the_core_that_a_header_describes(cli, table, table_file, tmp_path):
    options = ["--control", "axi-lite", "--max-grid", "8x8", "--coord-bits", "7"]
    assert cli("gateware", "verilog", *options, "-o", tmp_path / "core.v").status == 0
    for name in ("table.bin", "table.h"):
        export_for_core(table, tmp_path / name, tmp_path / "core.h")
    fingerprint, crc, count, *runs = words = np.fromfile(tmp_path / "table.bin", "<u4").tolist()
    assert [int(word, 16) for word in re.findall("0x(.{8})", (tmp_path / "table.h").read_text())] == words
    assert f"PETLUT_FINGERPRINT 0x{fingerprint:08x}u" in (tmp_path / "core.h").read_text()
    written = np.repeat([run & 0xFFFF for run in runs], [(run >> 16) + 1 for run in runs]).astype("<u2")
    assert (count, crc) == (len(runs), zlib.crc32(written))
    assert np.array_equal(BlockImage(Layout(12, 7, 6, (8, 8)), written).table, table.table_at(7))

    for output, header, cause in (("core.h", "core.h", "own header"), ("t.h", "core.v", "not describe")):
        with pytest.raises(petlut.InputError, match=cause):
            export_for_core(table, tmp_path / output, tmp_path / header)
    before = (tmp_path / "table.h").read_text()
    assert (
        cli(
            "gateware", "verilog", "--control", "axi-lite", "--config", "tiny", "-o", tmp_path / "table.v"
        ).status
        == 2
    )
    assert (tmp_path / "table.h").read_text() == before


def test_no_file_name_gives_a_table_the_name_of_a_cores_function(table, tmp_path):
    names = {"load": "load_table", "wait": "wait_table", "b-load": "b_load_table", "unload": "unload"}
    cores = ("petlut", "petlut_b")
    for core in cores:
        (tmp_path / f"{core}.h").write_text(c_header(CONFIGS["core"].description, core))
    for stem in names:
        export_for_core(table, tmp_path / f"{stem}.h", tmp_path / "petlut.h")
    lines = [f'#include "{stem}.h"' for stem in (*cores, *names)]
    lines += [
        f"uint32_t {name}(void) {{ return petlut_load(0, 0, petlut_{name}, 0); }}" for name in names.values()
    ]
    (tmp_path / "main.c").write_text("\n".join([*lines, ""]))
    subprocess.run(["cc", "-fsyntax-only", "-Werror", "main.c"], cwd=tmp_path, check=True)


def test_an_export_for_a_core_keeps_the_file_that_it_replaces(table, tmp_path):
    (tmp_path / "core.h").write_text(c_header(CONFIGS["core"].description, "petlut"))
    (tmp_path / "table.h").write_text("the lab's")
    export_for_core(table, tmp_path / "table.h", tmp_path / "core.h")
    assert [copy.read_text() for copy in tmp_path.glob("earlier/table-*.h")] == ["the lab's"]


def test_the_manual_lists_every_register():
    manual = (Path(__file__).parents[3] / "docs/axi.md").read_text()
    assert all(f"| 0x{r.offset:02X} | `{r.name}` | {r.access} | {r.meaning} |" in manual for r in Register)
