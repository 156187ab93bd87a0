"""A correction to nextpnr's placement on the ECP5.

Block RAM needs 5.8 ns of an 8 ns clock to give its data, so the register behind it must be close. With
nearly every block RAM in use, the placer moves some of them late and leaves their registers behind, which
costs up to a fifth of the clock rate.
"""

import re
from itertools import product
from typing import Any

_BEL = "NEXTPNR_BEL"
_NEAR = 4  # Tiles, across and down together.
_REACH = 12  # Tiles to each side in which to look for a free one.
_LOGIC_COLUMNS = range(2, 125)  # Of the LFE5U-85F.
_FLIP_FLOPS = [f"SLICE{letter}.FF{number}" for letter, number in product("ABCD", "01")]

Tile = tuple[int, int]


def _tile(cell: Any) -> Tile:
    x, y = re.findall(r"\d+", cell["attributes"][_BEL])[:2]
    return int(x), int(y)


def _distance(one: Tile, other: Tile) -> int:
    return abs(one[0] - other[0]) + abs(one[1] - other[1])


def pull_registers_to_rams(netlist: Any) -> None:
    """In a placed JSON netlist, move plain registers that are far from their block RAM next to it."""
    (module,) = netlist["modules"].values()
    cells = [cell for cell in module["cells"].values() if _BEL in cell["attributes"]]
    occupied = {_tile(cell) for cell in cells}
    rams = {
        net: _tile(cell)
        for cell in cells
        if cell["type"] == "DP16KD"
        for port, nets in cell["connections"].items()
        if port.startswith("DO")
        for net in nets
    }
    unused: dict[Tile, list[str]] = {}
    for cell in cells:
        ports = cell["connections"]
        if cell["type"] != "TRELLIS_FF" or ports.get("CE") or ports.get("LSR") or not ports.get("M"):
            continue
        if (ram := rams.get(ports["M"][0])) is None or _distance(ram, _tile(cell)) <= _NEAR:
            continue
        columns = [x for x in range(ram[0] - _REACH, ram[0] + _REACH) if x in _LOGIC_COLUMNS]
        beside = product(columns, (ram[1] - 2, ram[1] - 1, ram[1] + 1, ram[1] + 2))
        free = [tile for tile in beside if tile not in occupied and unused.get(tile, True)]
        _, (x, y) = min((_distance(ram, tile), tile) for tile in [*free, _tile(cell)])
        if (x, y) != _tile(cell):
            cell["attributes"][_BEL] = f"X{x}/Y{y}/{unused.setdefault((x, y), list(_FLIP_FLOPS)).pop()}"
