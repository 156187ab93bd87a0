"""A file of centres to hold fixed."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.model.lattice import Lattice
from petlut.calibration.scanner.corrections import Pins
from petlut.formats.text.delimited import Table, read_table
from petlut.support.errors import InputError
from petlut.support.files import PathLike

_ALIASES = {"id": "crystal", "crystal_id": "crystal", "column": "col"}


def _by_place(table: Table, lattice: Lattice) -> NDArray[np.intp]:
    if lattice.layered and "layer" not in table:
        raise table.error(0, f"a row and a column name no one crystal of {lattice}. Add a 'layer' column.")
    layers = table.integers("layer") if "layer" in table else np.zeros(len(table), int)
    ids = {tuple(site): crystal for crystal, site in enumerate(lattice.sites.tolist())}
    sites = list(
        zip(layers.tolist(), table.integers("row").tolist(), table.integers("col").tolist(), strict=True)
    )
    for line, (layer, row, col) in enumerate(sites):
        if (layer, row, col) not in ids:
            where = f"layer {layer}, " * ("layer" in table) + f"row {row}, col {col}"
            raise table.error(line, f"{where} is outside a {lattice} grid. Count each from 0.")
    return np.array([ids[site] for site in sites], np.intp)


def read_pins(path: PathLike, lattice: Lattice) -> dict[str, Pins]:
    """Read columns `x` and `y`, with `crystal` or with `row` and `col`, and optionally `layer` and `block`.

    Returns the pins by block name; without a `block` column, they are all under "".
    """
    table = read_table(path, ["x", "y"], aliases=_ALIASES)
    ids = _by_place(table, lattice) if "row" in table and "col" in table else None
    if "crystal" in table:
        stated = table.integers("crystal")
        for line in np.flatnonzero((stated < 0) | (stated >= lattice.size)).tolist():
            raise table.error(line, f"a {lattice} grid has crystals 0 to {lattice.size - 1}.")
        for line in np.flatnonzero(stated != (stated if ids is None else ids)).tolist():
            raise table.error(line, f"crystal {stated[line]} is not in that row and col. Mend one of them.")
        ids = stated
    if ids is None:
        raise InputError(f"{path} does not say which crystals it pins. Add 'crystal', or 'row' and 'col'.")
    blocks = table.text("block") if "block" in table else [""] * len(table)
    xs, ys = table.numbers("x").tolist(), table.numbers("y").tolist()
    pins: defaultdict[str, dict[int, tuple[float, float]]] = defaultdict(dict)
    spots: dict[tuple[str, float, float], int] = {}
    for line, (block, crystal, x, y) in enumerate(zip(blocks, ids.tolist(), xs, ys, strict=True)):
        if "block" in table and not block:
            raise table.error(line, "the block has no name.")
        if pins[block].setdefault(crystal, (x, y)) != (x, y):
            raise table.error(line, f"crystal {crystal} is pinned in two places. Keep one.")
        if (other := spots.setdefault((block, x, y), crystal)) != crystal:
            raise table.error(line, f"crystal {other} is pinned at the same place. Keep one.")
    return dict(pins)
