"""Gains on simulated recordings: one trouble at a time, then troubles mixed at random.

python tests/benchmarks/bench_energy.py [MIXED_RECORDINGS]
"""

import sys
from dataclasses import replace

import numpy as np

from petlut.calibration.recording import calibrate_events
from petlut.contract.readout import Readout
from petlut_sim.detector import make_block
from petlut_sim.exposures import Exposure, record
from petlut_sim.families import FAMILIES

SEEDS = range(7000, 7005)
FAMILY = replace(FAMILIES["bgo8"], photons=1200)
BASELINES = (400, 380, 450, 410)
SODIUM = Exposure("na22")
# The exposure, the events for each crystal, the pedestals, and the source that is stated.
CASES = {
    "Germanium-68": (Exposure(), 1000, (0,), None),
    "Sodium-22 on baselines near 400": (SODIUM, 1000, BASELINES, None),
    "Sodium-22, 1275 keV clipped": (replace(SODIUM, level=0.9), 1000, (0,), None),
    "Sodium-22, 30% saturation": (replace(SODIUM, saturation=0.3), 1000, (0,), None),
    "The same, each SiPM by itself": (replace(SODIUM, saturation=0.3, each_saturates=True), 1000, (0,), None),
    "BGO, 20% resolution": (replace(SODIUM, resolution=0.19, photofraction=0.7), 1000, (0,), None),
    "75% lutetium background": (Exposure(background=0.75), 3000, (0,), None),
    "Backscatter taller than the photopeak": (
        Exposure(scattered=0.5, backscattered=0.2, photofraction=0.35),
        1000,
        (0,),
        None,
    ),
    "25% pile-up": (replace(SODIUM, pile_up=0.25), 1000, (0,), None),
    "Threshold at 320 keV": (replace(SODIUM, threshold_kev=320), 1000, (0,), None),
    "Edge crystals with half the light": (
        replace(SODIUM, edge_light=0.5, threshold_kev=100),
        1000,
        (0,),
        None,
    ),
    "150 events a crystal": (Exposure(), 150, (0,), None),
    "Caesium-137, stated": (Exposure("cs137"), 1000, (0,), "cs137"),
    "Background alone, stated": (Exposure("lu176"), 2000, (0,), "lu176"),
    "Caesium-137, not stated": (Exposure("cs137"), 1000, (0,), None),
    "Background alone, not stated": (Exposure("lu176"), 2000, (0,), None),
    "Cobalt-60": (Exposure("co60", level=0.2), 1000, (0,), None),
    "No photopeak": (Exposure(photofraction=1e-9), 1000, (0,), None),
}


def errors(block, exposure, events, pedestals, source, seed):
    """Each photopeak's error in per cent; None if the block is not ok."""
    block = replace(block, readout=Readout(pedestals=pedestals))
    recorded = record(block, exposure, events * block.lattice.size, seed)
    table = calibrate_events(recorded.charges, block.lattice, source=source)
    return 100 * np.abs(table.energy.photopeak / recorded.photopeaks - 1) if table.status == "ok" else None


def one_at_a_time():
    print("| Recording | `ok` | Median error of those, % | Worst, % |\n|---|---|---|---|")
    for name, case in CASES.items():
        found = [e for seed in SEEDS if (e := errors(make_block(FAMILY, seed), *case, seed)) is not None]
        figures = f"{np.median(found):.1f} | {np.max(found):.1f}" if found else " | "
        print(f"| {name} | {len(found)} of {len(SEEDS)} | {figures} |", flush=True)


def mixture(seed):
    rng = np.random.default_rng(seed)

    def perhaps(low, high, otherwise=0):
        return rng.choice([otherwise, rng.uniform(low, high)])

    family = FAMILIES[rng.choice(["bgo6", "bgo8", "lyso9x6", "lso13"], p=[0.3, 0.4, 0.25, 0.05])]
    block = make_block(replace(family, photons=max(family.photons, rng.uniform(500, 2000))), seed)
    bgo = rng.random() < 0.3
    exposure = Exposure(
        source=rng.choice(["ge68", "na22"], p=[0.35, 0.65]),
        background=0 if bgo else perhaps(0.1, 0.85),
        saturation=0 if bgo else perhaps(0.05, 0.35),
        resolution=rng.uniform(0.13, 0.22) if bgo else rng.uniform(0.06, 0.13),
        photofraction=rng.uniform(0.3, 0.75),
        scattered=perhaps(0, 0.3),
        backscattered=perhaps(0, 0.12),
        escape=perhaps(0, 0.15),
        pile_up=perhaps(0, 0.08),
        edge_light=perhaps(0.6, 1, 1),
        level=rng.choice([rng.uniform(0.1, 0.5), rng.uniform(0.8, 1)], p=[0.7, 0.3]),
        noise=rng.uniform(0, 6),
        threshold_kev=rng.uniform(80, 260),
    )
    pedestals = rng.choice([0, rng.uniform(10, 120), rng.uniform(200, 500)]) * rng.uniform(0.9, 1.1, 4)
    events = int(rng.uniform(600, 2000) / (1 - exposure.background) ** 0.8)
    return block, exposure, events, tuple(pedestals.astype(int).tolist()), None, seed


def mixed(count):
    worst = np.array(
        [np.nan if (e := errors(*mixture(seed))) is None else e.max() for seed in range(9000, 9000 + count)]
    )
    print(
        f"\nOf {count} mixed recordings, {np.sum(worst <= 3)} are ok with every photopeak within 3%, "
        f"{np.sum(worst > 3)} are ok with one beyond it (at worst {np.nanmax(worst):.1f}%), "
        f"and {np.isnan(worst).sum()} are under review."
    )


def tubes_and_efficiencies(blocks=20):
    gains, tubes, deviations = np.array([1.4, 0.7, 1, 1]), [], []
    for seed in range(8000, 8000 + blocks):
        efficiency = np.random.default_rng(seed).uniform(0.85, 1.15, 64)
        block = replace(make_block(FAMILY, seed), pmt_gains=tuple(gains), efficiency=efficiency)
        energy = calibrate_events(record(block, Exposure(), 100_000, seed).charges, (8, 8)).energy
        tubes.append(100 * np.abs(energy.tube_gains / gains * gains.mean() - 1).max())
        deviations.append(100 * np.std(energy.efficiency - efficiency / efficiency.mean()))
    print(
        f"\nThe worst of four tube gains is {np.median(tubes):.1f}% off in the median block, and "
        f"{max(tubes):.1f}% in the worst of {blocks}. Efficiencies are {np.mean(deviations):.1f}% off (RMS)."
    )


if __name__ == "__main__":
    one_at_a_time()
    tubes_and_efficiencies()
    mixed(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
