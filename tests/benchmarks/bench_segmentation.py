"""Accuracy of the segmentation methods, and the honesty of their errors and flags, on simulated FDG studies.

    python tests/benchmarks/bench_segmentation.py [slices] [volumes] [--head DSEG ...] [--studies DIR ...]

--head takes 1 mm label maps (1 air, 2 grey, 3 white, 4 striatum, 5 CSF and skull, 6 scalp) in place of the
procedural head. --studies scores folders that were made elsewhere, with labels numbered likewise: pet.nii.gz,
blood.tsv, seeds.nii.gz, truth.nii.gz and truth_Ki.json.
"""

import argparse
import json
import logging
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np

from petlut import dpet
from petlut_sim.phantoms.anatomy import Anatomy
from petlut_sim.phantoms.phantom import make_phantom

FWHM = 6.5
# The methods' constants were set on other random seeds than these.
FIRST_SEED = 6_000_000
HEAD_NAMES = dict(enumerate(["background", "grey", "white", "putamen", "csf", "scalp"], 1))
BRAIN = ("grey", "white", "putamen", "striatum")
KINDS = {"plain": {}, "uneven": {"uneven": 10}, "moved": {"motion": 3}, "tumour": {"tumour": 20}}
SLICES = {"plain": 10, "uneven": 10, "moved": 6, "tumour": 6}
VOLUMES = {"plain": 3, "uneven": 2, "moved": 1, "tumour": 1}
RUNS = {
    "deblur": ("deblur", FWHM),
    "deblur, width 10% low": ("deblur", 0.9 * FWHM),
    "deblur, width 10% high": ("deblur", 1.1 * FWHM),
    "deblur, no width": ("deblur", None),
    "rwsl-km": ("rwsl-km", None),
    "rwsl-km, unmixed": ("rwsl-km", FWHM),
    **{name: (name, None) for name in ("rw", "kmn-km", "mrf-km")},
}


class Row(NamedTuple):
    kind: str
    brain: bool
    dice: float
    error: float
    stated: float
    ok: bool


def score(kind, pet, blood, seeds, labels, truth, runs, rows):
    """Add to `rows` a Row for each run and each region whose true Ki is known."""
    study = dpet.load_study(pet)
    for run in runs:
        method, fwhm = RUNS[run]
        result = dpet.segment(study, seeds, model="2tcm-irr", blood=blood, method=method, fwhm=fwhm)
        for row in (row for row in result.parameters.rows() if row["name"] in truth):
            found, true, ki = result.labels == row["index"], labels == row["index"], truth[row["name"]]
            dice = 2 * np.sum(found & true) / (found.sum() + true.sum())
            errors = abs(row["Ki"] / ki - 1), row["Ki_se"] / ki
            rows[run].append(Row(kind, row["name"] in BRAIN, dice, *errors, row["flags"] == "ok"))


def anatomy_of(path, volume, rng):
    """The whole head, or an axial slice through the striatum, in voxels of 2 mm."""
    head = np.asarray(nibabel.load(path).dataobj).astype(np.uint8)
    head = np.pad(head, [(8, 8 + n % 2) for n in head.shape], constant_values=1)
    if volume:
        return Anatomy(head, HEAD_NAMES, (2.0, 2.0, 2.0), (2, 2, 2))
    striatum = np.count_nonzero(head == 4, axis=(0, 1))
    plane = rng.choice(np.flatnonzero(striatum > 0.6 * striatum.max()))
    return Anatomy(head[..., [plane]], HEAD_NAMES, (2.0, 2.0, 2.0), (2, 2, 1))


def simulated(heads, volume):
    rows, runs = defaultdict(list), ["deblur", "rwsl-km"] if volume else RUNS
    kinds = [kind for kind, count in (VOLUMES if volume else SLICES).items() for _ in range(count)]
    for seed, kind in enumerate(kinds, FIRST_SEED + 100 * volume):
        grid = {"shape": (91, 109, 91), "spacing": (2, 2, 2)} if volume else {}
        if heads:
            grid = {"anatomy": anatomy_of(heads[seed % len(heads)], volume, np.random.default_rng(seed))}
        phantom = make_phantom(noise=6, fwhm=FWHM, seeds_per_class=40, seed=seed, **grid, **KINDS[kind])
        truth = {phantom.anatomy.names[label]: values["Ki"] for label, values in phantom.parameters.items()}
        with tempfile.TemporaryDirectory() as scratch:
            pet = phantom.save(scratch)
            files = pet.with_name("sub-01_recording-manual_blood.tsv"), pet.with_name("seeds.nii.gz")
            score(kind, pet, *files, phantom.labels, truth, runs, rows)
    show(f"{len(kinds)} {'volumes' if volume else 'slices'}", rows)


def given(folders):
    rows = defaultdict(list)
    for folder in folders:
        labels = np.asarray(nibabel.load(folder / "truth.nii.gz").dataobj)
        files = (folder / name for name in ("pet.nii.gz", "blood.tsv", "seeds.nii.gz"))
        score(folder.name, *files, labels, json.loads((folder / "truth_Ki.json").read_text()), RUNS, rows)
    show(f"{len(folders)} studies made elsewhere", rows)


def show(title, rows):
    header = [
        "Method",
        "Dice",
        "Error in Ki",
        "`ok`",
        "Error with motion",
        "Error with a tumour",
        "`ok` and 20% off",
        "Within two errors",
    ]
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for run, every in rows.items():
        calm = [row for row in every if row.brain and row.kind in ("plain", "uneven")]
        hard = (
            [row.error for row in every if row.brain and row.kind == kind] for kind in ("moved", "tumour")
        )
        ok = [row for row in every if row.ok]
        cells = [
            f"{np.mean([row.dice for row in calm]):.2f}",
            f"{np.mean([row.error for row in calm]):.1%}",
            f"{sum(row.ok for row in calm)} of {len(calm)}",
            *(f"{np.mean(errors):.1%}" if errors else "" for errors in hard),
            f"{sum(row.error > 0.2 for row in ok)} of {len(ok)}",
            f"{sum(row.error <= 2 * row.stated for row in every)} of {len(every)}",
        ]
        print(f"| {run} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="slices, volumes or both (default: both)")
    parser.add_argument("--head", type=Path, nargs="+", default=[])
    parser.add_argument("--studies", type=Path, nargs="+")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    if args.studies:
        given(args.studies)
    for part in args.parts or ([] if args.studies else ["slices", "volumes"]):
        simulated(args.head, part == "volumes")


if __name__ == "__main__":
    main()
