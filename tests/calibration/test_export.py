import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from petlut import Readout, save_table
from petlut.calibration.export import export_table
from petlut.calibration.model.board_image import image_for
from petlut.calibration.recording import calibrate_events
from petlut.calibration.result import Status
from petlut.contract.energy import gains
from petlut.formats.layout import TableLayout
from petlut.formats.roms import ENCODERS, Rom
from petlut.formats.text.delimited import read_table
from petlut.support.errors import InputError
from petlut_fpga.config import Config
from petlut_sim.detector import make_block


@pytest.fixture(scope="module")
def calibration():
    return calibrate_events(make_block("lyso9x6").events(100_000).charges, (9, 6))


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout


def from_bin(path, bits, depth):
    return np.fromfile(path, "u1" if bits <= 8 else "<u2")


def from_mem(path, bits, depth):
    bench = path.with_suffix(".v")
    bench.write_text(
        f"module bench; reg [{bits - 1}:0] rom [0:{depth - 1}]; integer k; initial begin "
        f'$readmemh("{path}", rom); for (k = 0; k < {depth}; k = k + 1) $display("%d", rom[k]); end endmodule'
    )
    run("iverilog", "-o", path.with_suffix(".vvp"), bench)
    return [int(word) for word in run("vvp", path.with_suffix(".vvp")).split()]


def from_h(path, bits, depth):
    source, name = path.with_suffix(".c"), re.search(r"_t (\w+)\[", path.read_text())[1]
    source.write_text(
        f'#include <stdio.h>\n#include "{path.name}"\n#include "{path.name}"\n'
        f"int main(void) {{ return !fwrite({name}, sizeof {name}, 1, stdout); }}\n"
    )
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    run(*compiler, "-x", "c", "-Wall", "-Werror", "-o", path.with_suffix(".exe"), source)
    dumped = subprocess.run([path.with_suffix(".exe")], check=True, capture_output=True).stdout
    return np.frombuffer(dumped, "u1" if bits <= 8 else "u2")


def from_hex(path, bits, depth):
    *lines, end = path.read_text().split()
    assert end == ":00000001FF"
    memory, upper = b"", 0
    for line in lines:
        record = bytes.fromhex(line[1:])
        assert (line[0], record[0], sum(record) % 256) == (":", len(record) - 5, 0)
        if record[3] == 4:
            upper = int.from_bytes(record[4:6], "big") << 16
        else:
            assert (record[3], upper + int.from_bytes(record[1:3], "big")) == (0, len(memory))
            memory += record[4:-1]
    return np.frombuffer(memory, "u1" if bits <= 8 else "<u2")


def from_coe(path, bits, depth):
    layout = r";.*\nmemory_initialization_radix=16;\nmemory_initialization_vector=([\s\w,]+);\n"
    return [int(word, 16) for word in re.fullmatch(layout, path.read_text())[1].split(",")]


def from_mif(path, bits, depth):
    head = f"DEPTH = {depth};\nWIDTH = {bits};\nADDRESS_RADIX = HEX;\nDATA_RADIX = HEX;\nCONTENT\nBEGIN\n"
    pairs = re.findall(r"(\w+) : (\w+);", re.fullmatch(f"--.*\n{head}([^$]*)END;\n", path.read_text())[1])
    assert [int(address, 16) for address, _ in pairs] == list(range(depth))
    return [int(word, 16) for _, word in pairs]


READERS = {
    ".bin": from_bin,
    ".mem": from_mem,
    ".h": from_h,
    ".hex": from_hex,
    ".coe": from_coe,
    ".mif": from_mif,
}


@pytest.mark.parametrize("suffix", ENCODERS)
def test_a_rom_and_its_gains_load_word_for_word(tmp_path, calibration, suffix):
    ids, second, _ = export_table(calibration, tmp_path / f"3 int;x{suffix}")
    assert second.name == f"3 int;x_gains{suffix}"
    assert np.array_equal(READERS[suffix](ids, 6, 65536), calibration.table.ravel())
    assert np.array_equal(READERS[suffix](second, 16, 54), gains(calibration.energy.photopeak, 12))


@pytest.mark.parametrize("suffix", ENCODERS)
def test_words_wider_than_a_byte(tmp_path, suffix):
    words = np.random.default_rng(0).integers(400, size=65536, dtype=np.uint16)
    (tmp_path / f"a{suffix}").write_bytes(ENCODERS[suffix](Rom(words, 9, "wide", "wide")))
    assert np.array_equal(READERS[suffix](tmp_path / f"a{suffix}", 9, 65536), words)


def test_the_command_writes_arrays_and_sheets_at_any_resolution(tmp_path, cli, calibration):
    save_table(calibration, tmp_path / "a.plut")
    for name in ("a.npy", "a.csv"):
        assert cli("export", tmp_path / "a.plut", "-o", tmp_path / name, "--bits", 7).status == 0
    table, sheet = np.load(tmp_path / "a.npy"), read_table(tmp_path / "a.csv", ["crystal"])
    assert table.shape == (128, 128)
    assert table[sheet.numbers("y").astype(int), sheet.numbers("x").astype(int)].tolist() == list(range(54))
    assert sheet.numbers("photopeak") == pytest.approx(calibration.energy.photopeak)
    assert cli("export", tmp_path / "a.plut", "-o", tmp_path / "a.plut").status == 2


def test_another_tables_gains_are_not_left_beside_a_rom(tmp_path, calibration):
    export_table(calibration, tmp_path / "a.bin")
    with pytest.raises(InputError, match="another's"):
        export_table(replace(calibration, energy=None), tmp_path / "a.bin")


def test_a_table_at_its_own_resolution_is_exported_without_the_kernels(tmp_path, calibration):
    save_table(calibration, tmp_path / "a.plut")
    script = "import sys; from petlut.cli.main import main; main(); print(*sys.modules)"
    loaded = run(
        sys.executable, "-c", script, "export", tmp_path / "a.plut", "-o", tmp_path / "a.mem"
    ).split()
    assert (tmp_path / "a.mem").exists() and not {"numba", "scipy"} & set(loaded)


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path, calibration, monkeypatch):
    save_table(calibration, tmp_path / "a.plut")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    script = "import sys; from petlut.cli.main import main; sys.exit(main())"
    printed = run(
        sys.executable, "-c", script, "export", tmp_path / "a.plut", "-o", tmp_path / "bl\xf6ck.npy"
    )
    assert "bl\\xf6ck.npy\n" in printed


def test_the_readout_and_the_window_lie_beside_a_rom(tmp_path, calibration):
    table = replace(calibration, readout=Readout(12, (5, 6, 7, 8), "BADC"))
    _, second, beside = export_table(table, tmp_path / "a.bin", layout=TableLayout(first_id=1))
    settings = json.loads(beside.read_text())
    assert (beside.name, settings["window_kev"]) == ("a.bin.json", [425, 650])
    assert (settings["readout"]["pedestals"], settings["sums"]["y_part"]["weights"]) == (
        [5, 6, 7, 8],
        [0, 1, 0, 1],
    )
    assert settings["gains"] == np.fromfile(second, "<u2").tolist()
    at_511 = np.array(settings["gains"][1:]) * table.energy.photopeak / 2 ** settings["gain_shift"]
    assert at_511 == pytest.approx(511, abs=1)


@pytest.mark.parametrize("name", ["a.npy", "a.mem"])
def test_the_gate_stands_before_an_export(tmp_path, cli, calibration, name):
    save_table(replace(calibration, status=Status.REVIEW, reason="Row 3 is merged."), tmp_path / "a.plut")
    export = ("export", tmp_path / "a.plut", "-o", tmp_path / name)
    assert (cli(*export).status, (tmp_path / name).exists()) == (3, False)
    assert cli(*export, "--force").status == 0

    squeezed = calibration.mixture.gaussians * (1, 0.3, 0.3, 0.09, 0.09, 0.09)
    crowded = replace(calibration, mixture=replace(calibration.mixture, gaussians=squeezed))
    with pytest.raises(InputError, match="would get no bin"):
        export_table(crowded, tmp_path / name, bits=4, force=True)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", np.save),
        ("coarse.npy", lambda path, flood: np.save(path, flood // 8 * 8)),
        ("a.bin", lambda path, flood: flood.astype("<u2").tofile(path)),
        ("a.txt", np.savetxt),
        ("a.csv", lambda path, flood: np.savetxt(path, flood, "%d", ",")),
        ("events.csv", lambda path, _: path.write_text("A,B,C,D\n1,2,3,4\n")),
        ("events.npy", lambda path, _: np.save(path, np.ones((99, 4), int))),
        ("lab.csv", lambda path, _: np.savetxt(path, np.indices((64, 64))[0] // 8, "%d", ",")),
        ("pins.csv", lambda path, _: path.write_text("crystal,x,y\n1,2,3\n")),
        ("source.raw", lambda path, flood: path.write_bytes(b"a header" + flood.tobytes())),
    ],
)
def test_an_export_replaces_an_export_but_no_data(tmp_path, calibration, name, save):
    table = replace(calibration, provenance=replace(calibration.provenance, source="source.raw"))
    for bits in (5, None, None):
        export_table(table, tmp_path / name, bits if name != "a.txt" else None)
    save(tmp_path / name, table.flood)
    before = (tmp_path / name).read_bytes()
    with pytest.raises(InputError, match="would be lost"):
        export_table(table, tmp_path / name, force=True)
    assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("name", ["run.bin", "run.dat", "notes.txt", "other.mat"])
def test_a_file_that_petlut_cannot_read_is_not_replaced_either(tmp_path, calibration, name):
    (tmp_path / name).write_bytes(bytes(range(7, 250)))
    with pytest.raises(InputError, match="would be lost"):
        export_table(calibration, tmp_path / name)
    (tmp_path / name).write_bytes(b"")
    export_table(calibration, tmp_path / name, 4)
    export_table(calibration, tmp_path / name)


def test_a_folder_is_listed_with_ids_that_a_failed_block_does_not_move(tmp_path, cli, calibration):
    energy = replace(calibration.energy, efficiency=np.linspace(0.9, 1.1, 54))
    for name in ("b10", "b2"):
        save_table(replace(calibration, energy=energy), tmp_path / f"{name}.plut")
    export = ("export", tmp_path, "-o", tmp_path / "all.csv")
    assert cli(*export).status == 0
    (tmp_path / "summary.csv").write_text("block,status\nb2,ok\nb3,failed\nb10,ok\n")
    assert cli(*export).status == 3
    sheet = read_table(tmp_path / "all.csv")
    assert sheet.text("block") == ["b2"] * 54 + ["b3"] * 54 + ["b10"] * 54
    assert sheet.integers("global_id").tolist() == list(range(162))
    assert sheet.numbers("efficiency", missing=True)[108:] == pytest.approx(energy.efficiency)
    assert np.isnan(sheet.numbers("gain", missing=True)).nonzero()[0].tolist() == list(range(54, 108))
    assert cli("export", tmp_path, "-o", tmp_path / "summary.csv").status == 2
    (tmp_path / "summary.csv").write_text("block,status\nb2,failed\nb10,ok\n")  # its earlier table is kept
    assert cli(*export).status == 3 and read_table(tmp_path / "all.csv").text("status")[0] == "failed"


@pytest.mark.parametrize("saturation", [None, np.full(54, 0.3)])
def test_firmware_that_follows_the_manual_gives_the_boards_answers(tmp_path, calibration, saturation):
    energy = replace(calibration.energy, saturation=saturation)
    table = replace(calibration, readout=Readout(12, (5, 6, 7, 8), "BADC"), energy=energy)
    rom, _, beside = export_table(table, tmp_path / "a.bin", layout=TableLayout(True, True, first_id=1))
    own, events = json.loads(beside.read_text()), np.random.default_rng(0).integers(9, 1200, (3000, 4))
    charges = np.maximum(events - own["readout"]["pedestals"], 0)
    sums = {name: charges @ each["weights"] + each["constant"] for name, each in own["sums"].items()}
    place = {a: np.minimum(256 * sums[f"{a}_part"] // sums[f"{a}_whole"], 255) for a in "xy"}
    ids = np.fromfile(rom, "u1")[eval(own["address"], dict(place))]
    total, gain, shift = sums["energy"], np.array(own["gains"])[ids], own["gain_shift"]
    kev = np.floor(total * gain / 2**shift + 0.5)
    if saturation is not None:
        stretch = np.array(own["stretch"])[np.minimum((total * own["bend"]) >> shift, 1023)]
        kev = (np.minimum((total * gain) >> (shift - 2), 16383) * stretch + 2**14) >> 15
    answers = image_for(table, Config().description).answers(events)
    assert np.array_equal([ids - 1, np.minimum(kev, 4095)], [answers.crystal, answers.energy])


@pytest.mark.parametrize("name", ["a.npy", "a.raw", "a.mem", "a.csv"])
def test_an_export_keeps_the_different_files_that_it_replaces(tmp_path, calibration, caplog, name):
    caplog.set_level("INFO")
    first = {path.name: path.read_bytes() for path in export_table(calibration, tmp_path / name)}
    export_table(calibration, tmp_path / name)
    assert not (tmp_path / "earlier").exists()
    export_table(calibration, tmp_path / name, 6)
    (copy,) = (tmp_path / "earlier").iterdir()
    kept = (
        {path.name: path.read_bytes() for path in copy.iterdir()}
        if copy.is_dir()
        else {name: copy.read_bytes()}
    )
    assert kept == first and str(copy) in caplog.text


def test_a_labs_table_and_an_edited_list_outlive_an_export(tmp_path, cli, calibration):
    save_table(calibration, tmp_path / "a.plut")
    np.save(tmp_path / "lab.npy", calibration.table.T)
    assert cli("export", tmp_path / "a.plut", "-o", tmp_path / "lab.npy").status == 0
    assert np.array_equal(np.load(*tmp_path.glob("earlier/lab-*.npy")), calibration.table.T)
    cli("export", tmp_path, "-o", sheet := tmp_path / "all.csv")
    sheet.write_text(edited := sheet.read_text().replace("ok", "glued again"))
    assert cli("export", tmp_path, "-o", sheet).status == 0
    assert [copy.read_text() for copy in tmp_path.glob("earlier/all-*.csv")] == [edited]
