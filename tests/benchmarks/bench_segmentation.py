"""Accuracy of every segmentation method on simulated studies, as means over the four brain regions.

    python tests/benchmarks/bench_segmentation.py [noise] [mismatch] [volumes] [--head DSEG] [--phantoms DIR]

--head takes a 2 mm label map (0 background, 1 scalp, 2 grey, 3 white, 4 cerebellum, 5 putamen) in place of
the procedural head. --phantoms scores each folder in DIR that is laid out as `petlut simulate phantom` does.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import nibabel
import numpy as np

from petlut.dpet.kinetics.fitting import fit_curves
from petlut.dpet.segmentation.run import segment
from petlut.dpet.segmentation.unmix import region_curves
from petlut.dpet.study.blood import read_blood
from petlut.dpet.study.dynamic_image import load_study
from petlut.formats.text.delimited import read_table
from petlut_sim.phantoms.phantom import make_phantom

BRAIN = [3, 4, 5, 6]
CEREBELLUM = 5
NOISE_LEVELS = (3, 9, 15, 24, 30)
TRIALS = 5
# The prior's constants were fitted on other random seeds than these.
FIRST_SEED = 5_000_000
METHODS = ("rw", "kmn-km", "mrf-km", "rwsl-km", "deblur")
TRUTHS = ("true labels", "true labels, unmixed")


def score(folder, method, fwhm=8.0):
    """Each brain region's Dice, and the per cent error in its Ki or, for a reversible tracer, its DVR."""
    study = load_study(folder / "sub-01_pet.nii")
    truth = np.asarray(nibabel.load(folder / "truth_dseg.nii.gz").dataobj)
    table = read_table(folder / "truth_dseg.tsv", ["index", "name"])
    trapped = "Ki" in table
    model, outcome, offset = ("2tcm-irr", "Ki", 0) if trapped else ("srtm", "BPND", 1)
    blood = None
    if trapped:
        blood = read_blood(folder / "sub-01_recording-manual_blood.tsv", study.scan, study.mean_curve())
    if method in TRUTHS:
        labels = truth
        curves = region_curves(study.data, truth, study.spacing, fwhm if "unmixed" in method else None).curves
        reference = None if trapped else curves[CEREBELLUM - 1]
        values = fit_curves(curves[1:], study.frames, model, blood=blood, reference=reference).values
    else:
        result = segment(
            study,
            folder / "seeds.nii.gz",
            model=model,
            blood=blood,
            reference=None if trapped else CEREBELLUM,
            method=method,
            fwhm=fwhm if method == "deblur" else None,
        )
        labels, values = result.labels, result.parameters.fits.values
    dice = [
        2 * np.sum((labels == n) & (truth == n)) / (np.sum(labels == n) + np.sum(truth == n)) for n in BRAIN
    ]
    expected = table.numbers(outcome, missing=True)[-len(BRAIN) :]
    return np.array([dice, 100 * abs((values[outcome][-len(BRAIN) :] + offset) / (expected + offset) - 1)])


def scores(runs, phantoms):
    """[run, phantom, Dice or error, region] for each (method, fwhm) of `runs`."""
    rows = []
    for phantom in phantoms:
        with tempfile.TemporaryDirectory() as scratch:
            folder = phantom.save(scratch).parent
            rows.append([score(folder, *run) for run in runs])
    return np.swapaxes(rows, 0, 1)


def slices(head, first_seed, **settings):
    for trial in range(TRIALS):
        labels = None
        if head is not None:
            richest = np.argsort(-np.count_nonzero(head == 6, axis=(1, 2)))[trial]
            labels = head[richest : richest + 1]
        yield make_phantom("fdg", seed=FIRST_SEED + first_seed + trial, labels=labels, **settings)


def show(title, header, rows):
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def cell(result):
    return f"{result[..., 0, :].mean():.2f} / {result[..., 1, :].mean():.1f}%"


def noise(head):
    names = METHODS + TRUTHS
    results = [scores([(name,) for name in names], slices(head, 10 * n, noise=n)) for n in NOISE_LEVELS]
    rows = [[name, *(cell(result[row]) for result in results)] for row, name in enumerate(names)]
    header = ["Method", *(f"Noise {level}" for level in NOISE_LEVELS)]
    show(f"FDG slices, {TRIALS} trials each: Dice / error in Ki", header, rows)


def mismatch(head):
    runs = [("rwsl-km",), ("deblur", 7.0), ("deblur", 8.0), ("deblur", 9.0)]
    cases = {"White": {}, "Correlated over 4 mm": {"noise_fwhm": 4}, "Over 8 mm": {"noise_fwhm": 8}}
    results = [scores(runs, slices(head, 500, noise=15, **case)) for case in cases.values()]
    names = ["rwsl-km", *(f"deblur, --fwhm {run[1]:g}" for run in runs[1:])]
    rows = [[name, *(cell(result[row]) for result in results)] for row, name in enumerate(names)]
    show("FDG slices at noise 15, blurred by 8 mm: Dice / error in Ki", ["Method", *cases], rows)


def volumes(head, count=10):
    grid = {} if head is None else {"labels": head, "spacing": (2, 2, 2)}
    phantoms = (make_phantom("raclopride", noise=30, seed=FIRST_SEED + 900 + n, **grid) for n in range(count))
    names = METHODS + TRUTHS
    rows = []
    for name, result in zip(names, scores([(name,) for name in names], phantoms), strict=True):
        dice = [f"{region.mean():.2f} ± {region.std():.2f}" for region in result[:, 0].T]
        rows.append([name, *dice, f"{result[:, 0].mean():.2f}", f"{result[:, 1, -1].mean():.1f}%"])
    header = ["Method", "Grey", "White", "Cerebellum", "Putamen", "Mean", "Error in the putamen's DVR"]
    show(f"{count} raclopride volumes at noise 30: Dice ± SD", header, rows)


def given(directory):
    folders = sorted(path.parent for path in directory.glob("*/truth_dseg.tsv"))
    runs = [*((name, 8.0) for name in METHODS + TRUTHS), ("deblur", 7.0), ("deblur", 9.0)]
    rows = [
        [name if fwhm == 8 else f"{name}, --fwhm {fwhm:g}", *(cell(score(f, name, fwhm)) for f in folders)]
        for name, fwhm in runs
    ]
    show("Dice / error in Ki", ["Method", *(folder.name for folder in folders)], rows)


def main():
    parts = {part.__name__: part for part in (noise, mismatch, volumes)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--head", type=Path)
    parser.add_argument("--phantoms", type=Path)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    head = np.asarray(nibabel.load(args.head).dataobj) + 1 if args.head else None
    if args.phantoms:
        given(args.phantoms)
    for name in args.parts or ([] if args.phantoms else parts):
        parts[name](head)


if __name__ == "__main__":
    main()
