import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from petlut import save_table
from petlut.calibration.export import export_table
from petlut.calibration.recording import calibrate_events
from petlut.contract.energy import gains
from petlut.formats.roms import ENCODERS, Rom
from petlut.formats.text.delimited import read_table
from petlut.support.errors import InputError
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
    ids, second = export_table(calibration, tmp_path / f"3 int;x{suffix}")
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
    assert printed.endswith("bl\\xf6ck.npy\n")
