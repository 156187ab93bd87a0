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
from petlut_sim.families import Family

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
) -> list[Path]:
    """Write each block's flood, or its `events`, to `block-SEED.npy`, and its truth beside it in `truth/`.

    The truth has `grid`, `centres` (x, y in bins), `live`, `photopeak` and, for events, each one's `crystal`.
    Another `run` gives other events from the same blocks.
    """
    counts = family.counts if counts is None else counts
    if not (1 <= counts <= MAX_COUNTS and 1 <= blocks <= MAX_BLOCKS and min(seed, run) >= 0):
        raise InputError(
            f"Give 1 to {MAX_COUNTS:,} counts, 1 to {MAX_BLOCKS:,} blocks, and a seed and run of 0 or more."
        )
    checked_bits(bits)
    paths = []
    for number in progress("Blocks", range(seed, seed + blocks), unit="block"):
        block = replace(make_block(family, number), readout=readout or Readout())
        truth: dict[str, Any] = {
            "grid": block.grid,
            "centres": block.centres(bits),
            "live": block.live,
            "photopeak": block.photopeaks,
        }
        draw = number + (run << 32)
        if events:
            data, truth["crystal"] = block.events(counts, draw)
        else:
            data = block.flood(counts, draw, bits)
        paths.append(Path(directory, f"block-{number:03}.npy"))
        write_npy(paths[-1], data)
        with replacing(Path(directory, "truth", f"block-{number:03}.npz")) as scratch:
            np.savez(scratch, **truth)
    return paths
