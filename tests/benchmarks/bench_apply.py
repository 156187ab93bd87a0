"""`apply`: speed against the same job in plain NumPy, memory from file to file, and many blocks against one.

Give a number of millions of events for the files; the default is 100.
"""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from petlut.calibration.exchange.apply import apply
from petlut.calibration.model.table_file import save_table
from petlut.calibration.recording import calibrate_events
from petlut_sim.detector import make_block

BLOCKS = 280

# VmHWM, unlike ru_maxrss, does not inherit the parent's peak.
CHILD = """
import re, sys, time
from pathlib import Path
from petlut.cli.main import main
assert main(["apply", *sys.argv[1:]]) == 0
peak = int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
print(time.process_time(), peak * 1024 / 1e6)
"""


def with_numpy(table, events):
    """What a lab would write: 32-bit numbers, no pedestals, no saturation and no exact rounding."""
    a, b, c, d = events.T.astype(np.float32, order="C")
    total = a + b + c + d
    scale = 256 / np.maximum(total, 1)
    x, y = (np.minimum(part * scale, 255).astype(np.int32) for part in (a + b, a + c))
    crystal = table.table.ravel().take(y * 256 + x)
    kev = total * (511 / table.energy.photopeak).astype(np.float32).take(crystal)
    return crystal, kev, (kev >= 425) & (kev <= 650)


def seconds(job, *arguments):
    times = []
    for _ in range(5):
        start = time.process_time()
        job(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def write_npy(path, rows, repeats):
    with path.open("wb") as file:
        descr = np.lib.format.dtype_to_descr(rows.dtype)
        header = {"descr": descr, "fortran_order": False, "shape": (repeats * len(rows), *rows.shape[1:])}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines([rows.tobytes()] * repeats)


def command(*arguments):
    printed = subprocess.run([sys.executable, "-c", CHILD, *arguments], check=True, capture_output=True)
    return map(float, printed.stdout.split()[-2:])


def main(millions):
    events = make_block("bgo8", 7).events(1_000_000).charges
    table = calibrate_events(events, (8, 8))
    assert np.mean(apply(table, events)["crystal"] == with_numpy(table, events)[0]) > 0.99
    print("| Events | petlut, M/s | NumPy, M/s | Ratio |\n|---|---|---|---|")
    for sample in (events[:100_000], events, np.tile(events, (10, 1))):
        ours, theirs = (len(sample) / 1e6 / seconds(job, table, sample) for job in (apply, with_numpy))
        print(f"| {len(sample):,} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.1f} |")
    if not millions:
        return
    print(f"\n| {millions} M events | Output | CPU s, with start-up | Peak MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        for block in range(BLOCKS):
            readout = replace(table.readout, pedestals=tuple(rng.integers(5, size=4)))
            save_table(replace(table, readout=readout), folder / f"run_{block}.plut")
        numbers = rng.integers(BLOCKS, size=len(events)).astype(np.uint16)
        for what, rows, tables, outputs in (
            ("One block", events, folder / "run_0.plut", (".npy",)),
            ("One block, with a block column", (0 * numbers, *events.T), folder, (".npy",)),
            (f"{BLOCKS} blocks", (numbers, *events.T), folder, (".npy",)),
        ):
            rows = np.rec.fromarrays(rows, names="block,A,B,C,D") if isinstance(rows, tuple) else rows
            write_npy(folder / "run.npy", rows, millions)
            for suffix in outputs:
                runs = []
                for _ in range(3):
                    runs.append(tuple(command(tables, folder / "run.npy", "-o", folder / f"out{suffix}")))
                    (folder / f"out{suffix}").unlink()
                cpu, peak = min(runs)
                print(f"| {what} | {suffix} | {cpu:.1f} | {peak:.0f} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
