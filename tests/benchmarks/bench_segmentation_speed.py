"""Time and memory of a whole `petlut segment`, files included, against one scikit-image `random_walker` call.

    python tests/benchmarks/bench_segmentation_speed.py [--large]

--large adds ten times the paper's image, which needs about 7 GB to simulate.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np

SHAPE = (128, 128, 63)
LARGE = (276, 276, 136)
SIMULATE = """
import sys
from petlut_sim.phantoms.phantom import make_phantom
folder, scanner, motion, *shape = sys.argv[1:]
settings = {"shape": tuple(map(int, shape)), "scanner": scanner, "motion": float(motion)}
make_phantom("raclopride", noise=15, seed=1, seeds_per_class=30, **settings).save(folder)
"""
PEER = """
import resource, sys, time, warnings, nibabel, numpy
from skimage.segmentation import random_walker
warnings.simplefilter("ignore")
image = nibabel.load(sys.argv[1] + "/sub-01_pet.nii").get_fdata(dtype="float32")
seeds = numpy.asarray(nibabel.load(sys.argv[1] + "/seeds.nii.gz").dataobj)
start = time.perf_counter(), time.process_time()
labels = random_walker(image, seeds, channel_axis=-1)
print(time.perf_counter() - start[0], time.process_time() - start[1])
nibabel.save(nibabel.Nifti1Image(labels.astype("uint8"), None), sys.argv[1] + "/peer.nii")
"""


def measure(*arguments):
    """Wall seconds, CPU seconds and peak GB of one Python process, and what it printed."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as child:
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"A run failed with status {status}.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6, printed


def segment(folder, *options):
    inputs = (folder / "sub-01_pet.nii", "--seeds", folder / "seeds.nii.gz", "--reference", "cerebellum")
    return measure("-m", "petlut", "segment", *inputs, "--model", "srtm", "-o", folder / "out", *options)[:3]


def dice(folder, name):
    labels, truth = (np.asarray(nibabel.load(folder / file).dataobj) for file in (name, "truth_dseg.nii.gz"))
    pairs = [(labels == label, truth == label) for label in (3, 4, 5, 6)]
    return np.mean([2 * np.sum(a & b) / (a.sum() + b.sum()) for a, b in pairs])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--large", action="store_true")
    args = parser.parse_args()
    methods = {"deblur": ("--fwhm", 8), "rwsl-km": ("--method", "rwsl-km")}
    print(
        "| Image | Run | Seconds | CPU seconds | Peak GB | Dice | Time over the peer's |\n" + "|---" * 7 + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # A small run first, so that no kernel is compiled on the clock.
        measure("-c", SIMULATE, folder, "gaussian", 4, 48, 48, 30)
        segment(folder, *methods["rwsl-km"])
        peer = None
        for shape, motion in [(SHAPE, 0), (SHAPE, 3)] + [(LARGE, 0)] * args.large:
            measure("-c", SIMULATE, folder, "osem" if shape == SHAPE else "gaussian", motion, *shape)
            rows = []
            if peer is None:
                *_, memory, printed = measure("-c", PEER, folder)
                peer, cpu = map(float, printed.split())
                rows.append(("scikit-image, the call alone", peer, cpu, memory, dice(folder, "peer.nii")))
            for name, options in methods.items():
                name += ", head moving" * bool(motion)
                rows.append((name, *segment(folder, *options), dice(folder, "out/sub-01_dseg.nii.gz")))
            for name, wall, cpu, memory, overlap in rows:
                figures = f"{wall:.1f} | {cpu:.1f} | {memory:.2f} | {overlap:.2f}"
                ratio = f"{wall / peer:.2f}" if shape == SHAPE else ""
                print(f"| {'x'.join(map(str, shape))}x26 | {name} | {figures} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
