"""Following gain with no source: a table is checked against the crystals' own background alone.

Each block is checked once unchanged, and once with its gain 5% up or down.

    python tests/benchmarks/bench_gain_drift.py [BLOCKS_PER_ROW]
"""

import sys
from dataclasses import replace

import numpy as np

from petlut.calibration.drift import measure_drift
from petlut.calibration.recording import calibrate_events
from petlut_sim.detector import make_block
from petlut_sim.exposures import Exposure, record
from petlut_sim.families import FAMILIES

FAMILY = replace(FAMILIES["bgo8"], photons=1500)
# What the table was made from, and the events for each crystal in a check.
CASES = {
    "Background": (Exposure("lu176"), 1000),
    "Background, few events": (Exposure("lu176"), 300),
    "Sodium-22 and background": (Exposure("na22", background=0.3), 1000),
    "Sodium-22 and background, few events": (Exposure("na22", background=0.3), 300),
    "Germanium-68 and 75% background": (Exposure(background=0.75), 1000),
    "Sodium-22, 30% saturation": (Exposure("na22", saturation=0.3), 1000),
    "Germanium-68, less light from small deposits": (Exposure(nonproportional=0.35), 1000),
    "The same, and 50% background": (Exposure(background=0.5, nonproportional=0.35), 1000),
}


def main(blocks):
    print("| Table made from | Events a crystal | Unchanged: not kept | 5% off: flagged | Error, % |")
    print("|---" * 5 + "|")
    for name, (exposure, events) in CASES.items():
        alarms, flagged, errors = 0, 0, []
        for seed in range(blocks):
            block, change = make_block(FAMILY, seed), 0.05 * (-1) ** seed
            table = calibrate_events(record(block, exposure, 130_000, seed).charges, block.lattice)
            background = replace(exposure, source="lu176")
            # The threshold is in codes, and stays where it was.
            changed = replace(
                background, level=exposure.level * (1 + change), threshold_kev=130 / (1 + change)
            )
            same, moved = (
                measure_drift(table, record(block, each, 64 * events, 1000 * run + seed).charges)
                for run, each in enumerate((background, changed), 1)
            )
            alarms, flagged = alarms + same.recalibrate, flagged + bool(moved.findings)
            errors += [(same.photopeak_change or np.nan), (moved.photopeak_change or np.nan) - change]
        mean, worst = 100 * np.nanmean(errors), 100 * np.nanmax(np.abs(errors))
        cells = [name, events, f"{alarms} of {blocks}", f"{flagged} of {blocks}"]
        print("|", *(f"{cell} |" for cell in cells), f"{mean:+.1f}; at worst {worst:.1f} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
