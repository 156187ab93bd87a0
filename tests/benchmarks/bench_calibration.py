"""Numbering, verdict and error of each method on fresh simulated blocks.

    python tests/benchmarks/bench_calibration.py [BLOCKS_PER_FAMILY] [--data DIR]

DIR may hold `floods-simulated/` (NAME.npz, with truth/NAME.npz) and `floods-measured/`, which are then
measured instead.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

import petlut
from petlut.calibration.model.mixture import Mixture
from petlut.calibration.model.rules import draw_table
from petlut.calibration.numbering import stonger_johnson
from petlut_sim.detector import make_block
from petlut_sim.families import FAMILIES

FIRST_SEED = 70_000
WITH_ERRORS = 2  # blocks of each family that also get 8 M labelled events
RULES = ("default", "paper", "nearest", "watershed")


def table(header, rows):
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def numbered(lookup, centres, live):
    x, y = centres.astype(int).T
    return bool((lookup[y, x] == np.arange(len(x)))[live].all())


def labelled(block, count, seed):
    """Rows of bin, true crystal and count."""
    events = block.events(count, seed)
    x, y, _ = block.readout.positions(events.charges)
    pairs, counts = np.unique((y * 256 + x) * 4096 + events.crystal, return_counts=True)
    return np.column_stack([*np.divmod(pairs, 4096), counts])


def error(lookup, rows):
    return 100 * rows[lookup.ravel()[rows[:, 0]] != rows[:, 1], 2].sum() / rows[:, 2].sum()


def best_table(rows):
    """The commonest true crystal of each bin, and the nearest such bin's where there was no event."""
    lookup = np.full(256 * 256, -1)
    rows = rows[np.argsort(rows[:, 2], kind="stable")]
    lookup[rows[:, 0]] = rows[:, 1]
    lookup = lookup.reshape(256, 256)
    return lookup[
        tuple(ndimage.distance_transform_edt(lookup < 0, return_distances=False, return_indices=True))
    ]


def from_true_centres(flood, grid, centres):
    """The other methods' tables when they are spared the numbering."""
    flood = flood.astype(np.float32)
    points = Mixture(
        flood.shape, np.column_stack([np.ones(len(centres)), centres, np.zeros_like(centres)])[:, None]
    )
    markers = np.zeros(flood.shape, int)
    markers[centres[:, 1].astype(int), centres[:, 0].astype(int)] = np.arange(len(centres)) + 1
    return (
        stonger_johnson.fit(flood, centres.reshape(*grid, 2)).mixture.table(flood.shape),
        draw_table("nearest", points, petlut.Lattice.of(grid), flood, flood.shape),
        watershed(-ndimage.gaussian_filter(flood, 16 / max(grid)), markers) - 1,
    )


def fresh(count):
    # The other methods take one layer only; bench_numbering.py measures two.
    for name in (name for name, family in FAMILIES.items() if not family.second_layer):
        for seed in range(FIRST_SEED, FIRST_SEED + count):
            block = make_block(name, seed)
            truth = {"grid": block.grid, "centres": block.centres(), "live": block.live}
            if seed < FIRST_SEED + WITH_ERRORS:
                truth["labelled"] = labelled(block, 2_000_000, 1)
                truth["best_error"] = (
                    error(best_table(labelled(block, 6_000_000, 2)), truth["labelled"]) / 100
                )
            yield name, block.flood(seed=seed), truth


def stored(folder):
    for path in sorted(folder.glob("*.npz")):
        yield (
            path.stem.rpartition("-")[0],
            np.load(path)["flood"],
            dict(np.load(folder / "truth" / path.name)),
        )


def simulated(blocks):
    counts, errors = defaultdict(list), defaultdict(list)
    for name, flood, truth in blocks:
        grid, centres, live = tuple(truth["grid"]), truth["centres"], truth["live"]
        result = petlut.calibrate(flood, grid)
        right, ok = numbered(result.table, centres, live), result.status == "ok"
        try:
            fitted = stonger_johnson.fit(result.flood, stonger_johnson.select_peaks(result.flood, grid))
            by_paper = numbered(fitted.mixture.table(flood.shape), centres, live)
        except petlut.CalibrationError:
            by_paper = False
        counts[name].append([1, right, right and not ok, ok and not right, by_paper])
        if "labelled" in truth:
            each = [
                error(t, truth["labelled"]) for t in (result.table, *from_true_centres(flood, grid, centres))
            ]
            errors[name].append(
                [*(e - 100 * truth["best_error"] for e in each), 100 * result.estimated_error, each[0]]
            )
    header = ["Family", "Blocks", "Numbered right", "Right, `review`", "Wrong, `ok`", "Paper: right"]
    header += [*(f"Excess: {rule}" for rule in RULES), "Estimated error", "True error"]
    rows = []
    for name in counts:
        means = np.mean(errors[name], axis=0)
        figures = [f"{e:+.2f}" for e in means[:4]] + [f"{e:.1f}" for e in means[4:]]
        rows.append([f"`{name}`", *np.sum(counts[name], axis=0), *figures])
    table(header, rows)
    print(
        f"\nLargest excess of the default method: {max(e[0] for rows in errors.values() for e in rows):+.2f}"
    )


def measured(folder):
    lab, rng, rows = np.load(folder / "reference/pqs-16x16-lab-table.npy"), np.random.default_rng(0), []
    row, col = np.divmod(lab, 16)
    for name in ("pqs-16x16", "pqs-16x16-unwindowed"):
        flood = np.load(folder / f"{name}.npy").astype(np.int64)
        for change, (counts, reference) in {
            "as it is": (flood, lab),
            "transposed": (flood.T, (col * 16 + row).T),
            "mirrored": (flood[:, ::-1], (row * 16 + 15 - col)[:, ::-1]),
            "binned 2x2": (flood.reshape(256, 2, 256, 2).sum(axis=(1, 3)), lab[::2, ::2]),
            "thinned to a tenth": (rng.binomial(flood, 0.1), lab),
        }.items():
            result = petlut.calibrate(counts, (16, 16))
            x, y = result.centres.astype(int).T
            agreement = counts[result.table == reference].sum() / counts.sum()
            rows.append(
                [name, change, (reference[y, x] == np.arange(256)).sum(), f"{agreement:.1%}", result.status]
            )
    table(["Flood", "", "Numbered as by the lab", "Counts in the lab's cell", "Status"], rows)
    for name, grid in (("insert-19x19.raw", (19, 19)), ("umi510-16x16.npy", (16, 16))):
        result = petlut.calibrate(petlut.read_flood(folder / name), grid)
        print(f"\n{name}: {len(np.unique(result.table))} cells, {result.status}. {result.reason}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("blocks", type=int, nargs="?", default=30)
    parser.add_argument("--data", type=Path)
    args = parser.parse_args()
    if args.data:
        simulated(stored(args.data / "floods-simulated"))
        measured(args.data / "floods-measured")
    else:
        simulated(fresh(args.blocks))
