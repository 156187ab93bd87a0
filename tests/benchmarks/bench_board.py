"""The virtual board's speed, a table's size on the wire, and the errors of validate's clustering check.

python tests/benchmarks/bench_board.py [speed | clustering] [BLOCKS_PER_FAMILY]
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import petlut
from petlut.board.clustering import Agreement, ClusterCheck
from petlut.board.device import Board
from petlut.board.flashing import flash
from petlut.contract.readout import Readout
from petlut_sim.detector import make_block
from petlut_sim.families import FAMILIES

SIZES = (1000, 3000, 10_000, 100_000)
# Orders of the four inputs that mirror a flood, and how the check should name each.
MIRRORS = {
    "ACBD": "transposed (",
    "CDAB": "flipped in x",
    "BADC": "flipped in y",
    "DCBA": "flipped in both",
    "CADB": "transposed, then flipped in x",
    "BDAC": "transposed, then flipped in y",
    "DBCA": "transposed, then flipped in both",
}


def timed(folder, command):
    """Wall and processor seconds of a command, start-up included."""
    cpu, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "petlut", *command.split()], cwd=folder, check=True, capture_output=True
    )
    return time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu


def speed(folder):
    print("| Table | Bytes on the wire, both ways | Raw |\n|---|---|---|")
    for family in ("lso20", "lso13", "bgo6"):
        block = make_block(family, 40)
        table = petlut.calibrate(block.flood(), block.grid)
        with Board.open("sim://") as board:
            flash(board, table, force=True)
            wire = board.link.traffic.sent + board.link.traffic.received
        print(f"| {block.grid[0]}x{block.grid[1]} | {wire:,} | {65536 * (1 + (block.live.size > 256)):,} |")
    petlut.save_table(table, folder / "t.plut")
    np.save(folder / "events.npy", block.events(400_000, 1).charges)
    rows = "".join(f"sim://board{k},any,t.plut\n" for k in range(8))
    (folder / "boards.csv").write_text(f"port,identity,table\n{rows}")
    timed(folder, "demo")

    print("\n| Command, warm | Wall, s | Processor, s |\n|---|---|---|")
    for name, command in {
        "flash": "flash t.plut --port sim://board",
        "readback": "readback --port sim://board -o back.npy",
        "validate, 400,000 events": "validate t.plut events.npy --port sim://board -o answers.csv",
        "acquire, a flood of 1,000,000": "acquire --port sim:// -o flood.npy",
        "acquire, 100,000 raw events": "acquire --raw --port sim:// -o raw.npy",
        "flash, eight boards": "flash --manifest boards.csv",
        "demo": "demo",
    }.items():
        print("| {} | {:.1f} | {:.1f} |".format(name, *timed(folder, command)), flush=True)


def judged(table, events):
    check = ClusterCheck(table)
    check.add(events)
    return check.result()


def clustering(blocks):
    """The tables have no energy calibration, so the check cannot set any event aside by its energy."""
    tallies, named = defaultdict(Counter), Counter()
    orders = list(MIRRORS)
    for index, (family, seed) in enumerate((f, s) for f in FAMILIES for s in range(500, 500 + blocks)):
        block = make_block(family, seed)
        table = petlut.calibrate(block.flood(min(block.family.counts, 1_000_000)), block.grid)
        charges, crystal = block.events(450_000, 1)
        kev = 511 * charges.sum(axis=1) / block.photopeaks[crystal]
        order = orders[index % len(orders)]
        cases = {
            "Right table": charges,
            "Right table, events outside 425 to 650 keV": charges[(kev < 425) | (kev > 650)],
            "Right table, a beam on one crystal": charges[crystal == crystal[0]],
            "Flipped or transposed": charges[: SIZES[-1], Readout(corners=order).inputs],
            "Another block of the family": make_block(family, seed + 1000).events(SIZES[-1]).charges,
        }
        for case, events in cases.items():
            for size in SIZES:
                if len(events) >= size:
                    result = judged(table, events[:size])
                    tallies[case][size, result.verdict] += 1
                    if case.startswith("Flipped"):
                        named[size] += (result.mirror or "").startswith(MIRRORS[order])
    print("\n| Blocks that pass / are undecided / fail |", *(f"{size:,} events |" for size in SIZES))
    print("|---" * (1 + len(SIZES)) + "|")
    for case, tally in tallies.items():
        print(f"| {case} |", *(" / ".join(str(tally[n, each]) for each in Agreement) + " |" for n in SIZES))
    print("| The flip is named rightly |", *(f"{named[n]} |" for n in SIZES))


if __name__ == "__main__":
    if "clustering" not in sys.argv:
        with tempfile.TemporaryDirectory() as scratch:
            speed(Path(scratch))
    if "speed" not in sys.argv:
        clustering(int(sys.argv[-1]) if sys.argv[-1].isdecimal() else 7)
