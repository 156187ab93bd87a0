"""The experiments of Stonger and Johnson, on 280 simulated 6x6 BGO blocks.

python tests/benchmarks/bench_stonger_johnson.py [BLOCKS]
"""

import sys
from collections import defaultdict

import numpy as np
from bench_calibration import FIRST_SEED, error, labelled, numbered, table

import petlut
from petlut.calibration.model.rules import draw_table
from petlut.calibration.numbering import stonger_johnson
from petlut_sim.detector import make_block

GRID, SHAPE = (6, 6), (256, 256)
NOISES = (0.05, 0.1, 0.2, 0.3, 0.4)  # standard deviation of the starting means, in pitches
VARIED = 40  # blocks that also go through the sampling and noise experiments


def main(count):
    methods, sampling, noise = defaultdict(list), defaultdict(list), defaultdict(list)
    rng = np.random.default_rng(0)
    for index in range(count):
        block = make_block("bgo6", FIRST_SEED + index)
        flood, truth, centres = (
            block.flood(500_000, index),
            labelled(block, 100_000, 1 << 20),
            block.centres(),
        )
        gmm = petlut.calibrate(flood, GRID, method="gmm")
        tables = {
            rule: draw_table(rule, gmm.mixture, gmm.lattice, gmm.flood, SHAPE)
            for rule in ("gmm-ml", "valley", "nearest")
        }
        for name, each in {
            "gmm": gmm.table,
            **tables,
            "lattice": petlut.calibrate(flood, GRID).table,
        }.items():
            difference = 100 * stonger_johnson.pixel_difference(each, gmm.table)
            figures = difference, 100 * gmm.expected_error(each), error(each, truth)
            methods[name].append((numbered(each, centres, block.live), *figures))
        if index >= VARIED or not numbered(gmm.table, centres, block.live):
            continue
        for factor, floor in ((4, 0), (16, 0), (1, 5), (4, 5)):
            each = petlut.calibrate(
                flood, GRID, method="gmm", like=gmm, downsample=factor, noise_floor=floor
            ).table
            rise = error(each, truth) - error(gmm.table, truth)
            sampling[factor, floor].append((100 * stonger_johnson.pixel_difference(each, gmm.table), rise))
        pitch = np.ptp(centres[:, 0]) / 5
        for level in NOISES:
            start = (gmm.centres + rng.normal(0, level * pitch, centres.shape)).reshape(*GRID, 2)
            noise[level].append(
                numbered(stonger_johnson.fit(gmm.flood, start).mixture.table(SHAPE), centres, block.live)
            )

    table(
        [
            "Method",
            "Numbered right",
            "Pixel difference from `gmm`, %",
            "Error by `gmm`'s Gaussians, %",
            "True error, %",
        ],
        [
            [f"`{name}`", f"{sum(r[0] for r in rows)} of {count}", *np.median(rows, axis=0)[1:].round(2)]
            for name, rows in methods.items()
        ],
    )
    table(
        ["`--downsample`", "`--noise-floor`", "Pixel difference, %", "Rise in true error, points"],
        [[*key, *np.median(rows, axis=0).round(2)] for key, rows in sampling.items()],
    )
    table(
        ["Noise in the starting means, pitches", *map(str, noise)],
        [["Numbered right", *(f"{sum(rows)} of {len(rows)}" for rows in noise.values())]],
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 280)
