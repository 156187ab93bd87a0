"""Events to flood: speed against numpy.histogram2d, and the memory that a long recording needs."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from petlut.calibration.spectra.histograms import flood_from_events
from petlut.formats.events import write_events
from petlut_sim.detector import make_block

# VmHWM, unlike ru_maxrss, does not inherit the parent's peak.
CHILD = """
import re, sys, time
from pathlib import Path
from petlut.calibration.recording import calibrate_events
from petlut.formats.inputs import open_events
recording = open_events(sys.argv[1])
assert calibrate_events(recording, (6, 6)).energy
peak = int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
print(f"{recording.count:,} | {time.process_time():.1f} | {peak * 1024 / 1e6:.0f} |")
"""


def with_numpy(events):
    a, b, c, d = events.T.astype(np.float64)
    total = a + b + c + d
    return np.histogram2d((a + c) / total, (a + b) / total, 256, [[0, 1], [0, 1]])[0]


def seconds(job, events):
    times = []
    for _ in range(3):
        start = time.process_time()
        job(events)
        times.append(time.process_time() - start)
    return min(times)


def write_npy(path, events, repeats):
    with path.open("wb") as file:
        header = {"descr": "<u2", "fortran_order": False, "shape": (repeats * len(events), 4)}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines([events.tobytes()] * repeats)


def write_csv(path, events, repeats):
    write_events(path, events)
    header, _, rows = path.read_bytes().partition(b"\n")
    with path.open("wb") as file:
        file.writelines([header + b"\n", *[rows] * repeats])


def write_compass(path, events, repeats):
    hits = np.zeros((len(events), 4), "<u2,<u2,<i8,<u2,<u4")
    hits["f1"], hits["f2"], hits["f3"] = range(4), np.arange(len(events))[:, None] * 10**6, events
    hits = hits.reshape(-1, 1000, 4).transpose(0, 2, 1).copy()  # each channel's buffer in turn
    with path.open("wb") as file:
        file.write(b"\xe1\xca")
        for _ in range(repeats):
            file.write(hits.tobytes())
            hits["f2"] += len(events) * 10**6


def main():
    events = make_block("bgo6", 7).events(1_000_000).charges
    assert np.array_equal(flood_from_events(events), with_numpy(events))
    print("| Events | petlut, ms | numpy.histogram2d, ms | Ratio |\n|---|---|---|---|")
    for sample in (events[:100_000], events, np.tile(events, (10, 1))):
        ours, theirs = seconds(flood_from_events, sample), seconds(with_numpy, sample)
        print(f"| {len(sample):,} | {1e3 * ours:.1f} | {1e3 * theirs:.1f} | {theirs / ours:.1f} |")
    print("\n| File to table and gains | Events | CPU s, with start-up | Peak MB |\n|---|---|---|---|")
    for name, write, repeats in (
        ("a.npy", write_npy, 100),
        ("a.csv", write_csv, 20),
        ("a.bin", write_compass, 10),
    ):
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, name), events, repeats)
            print(f"| {Path(name).suffix} | ", end="", flush=True)
            subprocess.run([sys.executable, "-c", CHILD, Path(folder, name)], check=True)


if __name__ == "__main__":
    main()
