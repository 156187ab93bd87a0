"""The same events, saved in awkward ways, against those events given cleanly: crystals, keV and verdicts."""

import numpy as np

from petlut.calibration.exchange.apply import apply
from petlut.calibration.recording import calibrate_events
from petlut.contract.readout import Readout
from petlut.support.errors import InputError
from petlut_sim.detector import make_block
from petlut_sim.recordings import in_units, read_out

FAMILIES, SEEDS, EVENTS_PER_CRYSTAL = ("bgo6", "bgo8", "lyso9x6"), 3, 1200


def columns(charges, scale):
    x, y, energy = read_out(charges, Readout(kind="positions")).T
    return {"x": scale(x), "y": scale(y), "energy": energy / 7}


SAVERS = {
    "Picocoulombs": lambda q: in_units(q, 0.02),
    "Negative volts": lambda q: in_units(q, -3e-4),
    "Floats on baselines far above 0": lambda q: in_units(q, 0.02, (410, 395, 402, 388)),
    "Floats on baselines below 0": lambda q: in_units(q, 0.02, (-9, -11, -8, -10)),
    "14-bit codes that fall from 15,000": lambda q: np.rint(in_units(q, -3, 15000)).astype(np.uint16),
    "14-bit codes": lambda q: np.rint(in_units(q, 4)).clip(0, 16383).astype(np.uint16),
    "Whole codes after subtraction": lambda q: np.rint(in_units(q, 1)).astype(np.int16),
    "Tubes cabled clockwise, on pedestals": lambda q: read_out(q, Readout(pedestals=(150,), corners="ABDC")),
    "Rows and columns, with no option": lambda q: read_out(q, Readout(kind="xy")),
    "x and y in millimetres": lambda q: columns(q, lambda along: 25 * along + 300),
    "x and y as pixels from 0 to 511": lambda q: columns(q, lambda along: np.floor(256 * (along + 1))),
}


def outcome(events, grid, crystal):
    table = calibrate_events(events, grid)
    answers = apply(table, events)
    return table.status == "ok", 100 * np.mean(answers["crystal"] == crystal), answers["energy"]


def compare(blocks):
    clean = [outcome(*block) for block in blocks]
    print(f"| Saved as | ok, of {len(blocks)} | Largest loss, points | Largest change of keV |")
    print("|---|---|---|---|")
    for name, save in SAVERS.items():
        found = []
        for (charges, grid, crystal), (_, right, kev) in zip(blocks, clean, strict=True):
            try:
                ok, share, energy = outcome(save(charges), grid, crystal)
            except InputError:
                continue
            found.append((ok, right - share, abs(np.median(energy / np.maximum(kev, 1)) - 1)))
        ok, loss, change = np.reshape(found, (-1, 3)).T
        print(f"| {name} | {ok.sum():.0f} | {loss.max(initial=0):.2f} | {change.max(initial=0):.1%} |")


if __name__ == "__main__":
    made = [make_block(family, seed) for family in FAMILIES for seed in range(SEEDS)]
    recorded = [(block.grid, block.events(EVENTS_PER_CRYSTAL * block.lattice.size)) for block in made]
    compare([(charges, grid, crystal) for grid, (charges, crystal) in recorded])
