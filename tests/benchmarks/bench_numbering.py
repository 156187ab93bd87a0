"""Numbering and verdict on random light-sharing arrays, two-layer blocks and deliberately extreme blocks.

    python tests/benchmarks/bench_numbering.py [SHARE] [--data DIR]

SHARE scales the number of blocks. DIR may hold the HR+ floods of `floods-measured/`, which are then measured
instead.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import hard_blocks
import numpy as np
from bench_calibration import FIRST_SEED, numbered, table

import petlut
from petlut_sim.detector import make_block

CAMPAIGNS = {  # the blocks, how many, and their floods' bits
    "Light-sharing arrays": (hard_blocks.light_sharing, 100, 9),
    "Two layers": (hard_blocks.two_layers, 100, 8),
    "Extreme": (hard_blocks.extreme, 1000, 8),
}
OUTCOMES = ("Right, `ok`", "Right, `review`", "Wrong, `review`", "Wrong, `ok`", "Refused")


def outcome(block, flood, bits):
    """An `ok` that calls a live crystal dead, or a dead one alive, is wrong too."""
    try:
        result = petlut.calibrate(flood, block.lattice)
    except petlut.CalibrationError:
        return "Refused"
    right = numbered(result.table, block.centres(bits).clip(0, len(flood) - 1), block.live)
    if result.status == "ok":
        right &= np.array_equal(result.crystals.dead, ~block.live)
    return f"{'Right' if right else 'Wrong'}, `{result.status}`"


def simulated(share):
    for name, (draw, blocks, bits) in CAMPAIGNS.items():
        counts, seconds = Counter(), []
        for seed in range(FIRST_SEED, FIRST_SEED + round(share * blocks)):
            block = make_block(draw(np.random.default_rng(seed)), seed)
            flood, start = block.flood(seed=seed, bits=bits), time.process_time()
            counts[found := outcome(block, flood, bits)] += 1
            seconds.append(time.process_time() - start)
            if found == "Wrong, `ok`":
                print(f"{name}: seed {seed} is wrong and ok")
        median, most = np.percentile(seconds, [50, 99])
        yield [name, len(seconds), *(counts[each] for each in OUTCOMES), f"{median:.2f} s", f"{most:.2f} s"]


def measured(folder):
    """Each flood in eight orientations, at full counts and thinned to a quarter."""
    rng = np.random.default_rng(0)
    for name in ("na22", "co60", "beam"):
        flood = np.load(folder / f"hrplus-8x8-{name}.npy")
        plain, same, ok, dead = petlut.calibrate(flood, "8x8"), 0, 0, 0
        for mirrored, turns, share in np.ndindex(2, 4, 2):

            def turned(image, mirrored=mirrored, turns=turns):
                return np.rot90(image.T if mirrored else image, turns)

            result = petlut.calibrate(rng.binomial(turned(flood), (1, 0.25)[share]), "8x8")
            x, y = result.centres.astype(int).T
            same += np.array_equal(turned(plain.table)[y, x], turned(plain.lattice.ids[0]).ravel())
            ok += result.status == "ok"
            dead += result.crystals.dead.any()
        yield [f"hrplus-8x8-{name}", 16, same, ok, dead]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("share", type=float, nargs="?", default=1)
    parser.add_argument("--data", type=Path)
    args = parser.parse_args()
    if args.data:
        header = ["Flood", "Copies", "Numbered alike", "`ok`", "With a dead crystal"]
        table(header, measured(args.data / "floods-measured"))
    else:
        table(["Blocks", "Number", *OUTCOMES, "Median CPU time", "99th percentile"], simulated(args.share))
