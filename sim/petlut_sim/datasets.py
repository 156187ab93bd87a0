"""Simulated blocks as files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from petlut.contract.readout import DEFAULT_COORD_BITS, Readout, checked_bits
from petlut.formats.arrays import write_npy
from petlut.support.errors import InputError
from petlut.support.files import PathLike, replacing
from petlut.support.progress import progress
from petlut_sim.detector import make_block
from petlut_sim.exposures import Exposure, record
from petlut_sim.families import Family
from petlut_sim.recordings import read_out

MAX_COUNTS = 500_000_000
MAX_BLOCKS = 100_000


def write_blocks(
    directory: PathLike,
    family: Family,
    *,
    events: bool = False,
    blocks: int = 1,
    counts: int | None = None,
    seed: int = 0,
    run: int = 0,
    bits: int = DEFAULT_COORD_BITS,
    readout: Readout | None = None,
    exposure: Exposure | None = None,
) -> list[Path]:
    """Write each block's flood, or its `events`, to `block-SEED.npy`, and its truth beside it in `truth/`.

    The truth has `grid`, `centres` (x, y in bins), `live`, `photopeak` and, for events, each one's `crystal`.
    With an `exposure`, it has each event's `kev` too. Other readouts than corners have no `centres`.
    Another `run` gives other events from the same blocks.
    """
    counts = family.counts if counts is None else counts
    if not (1 <= counts <= MAX_COUNTS and 1 <= blocks <= MAX_BLOCKS and min(seed, run) >= 0):
        raise InputError(
            f"Give 1 to {MAX_COUNTS:,} counts, 1 to {MAX_BLOCKS:,} blocks, and a seed and run of 0 or more."
        )
    checked_bits(bits)
    readout, paths = readout or Readout(), []
    corners = readout.kind == "corners"
    if not (corners or events):
        raise InputError("Floods are simulated for four corner tubes. For another readout, simulate events.")
    for number in progress("Blocks", range(seed, seed + blocks), unit="block"):
        block = replace(make_block(family, number), readout=readout if corners else Readout(readout.adc_bits))
        truth: dict[str, Any] = {
            "grid": block.lattice.stored(),
            "centres": block.centres(bits),
            "live": block.live,
            "photopeak": block.photopeaks,
        }
        draw = number + (run << 32)
        if events and exposure:
            data, truth["crystal"], truth["kev"], truth["photopeak"] = record(block, exposure, counts, draw)
        elif events:
            data, truth["crystal"] = block.events(counts, draw)
        else:
            data = block.flood(counts, draw, bits)
        if not corners:
            data = read_out(data, readout, draw)
            del truth["centres"]
        paths.append(Path(directory, f"block-{number:03}.npy"))
        write_npy(paths[-1], data)
        with replacing(Path(directory, "truth", f"block-{number:03}.npz")) as scratch:
            np.savez(scratch, **truth)
    return paths
