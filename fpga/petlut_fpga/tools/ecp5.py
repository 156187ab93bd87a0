"""What the open tools need on an ECP5: a faster use of its block RAM, and a check of the bitstream."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import permutations, product

from petlut_fpga.tools.netlist import Cell, Net, Netlist

_PINS = "ABCD"
_WIDEST_PORT = 18  # In the 36-bit mode, a block RAM's two ports are one.
_PASSES = 2  # What a carry cell can do besides giving a carry of 0 or of 1.

# What half a carry cell does for each value of the inputs that matter to it, whichever pins they are on.
Behaviour = tuple[int, ...]


def use_output_registers(netlist: Netlist) -> None:
    """Move the plain registers behind each block RAM into it, which Yosys does not do.

    The RAM's data then takes 1 ns of the clock instead of 5.8, so its users may be placed far from it.
    """
    cells = netlist["cells"]
    readers = defaultdict(list)
    for name, cell in cells.items():
        for port, nets in cell["connections"].items():
            if cell["port_directions"][port] != "output":
                for net in nets:
                    readers[net].append(name)

    renamed: dict[Net, Net] = {}
    for ram, side in product([cell for cell in cells.values() if cell["type"] == "DP16KD"], "AB"):
        ports, parameters = ram["connections"], ram["parameters"]
        if max(int(parameters[f"DATA_WIDTH_{either}"], 2) for either in "AB") > _WIDEST_PORT:
            continue
        outputs = [nets[0] for port, nets in ports.items() if port.startswith(f"DO{side}")]
        behind = [name for net in outputs for name in readers[net]]
        if behind and all(_is_plain_register(cells[name], ports[f"CLK{side}"]) for name in behind):
            parameters[f"REGMODE_{side}"] = "OUTREG"
            for name in behind:
                register = cells.pop(name)["connections"]
                renamed[register["Q"][0]] = register["DI"][0]

    wires = [*netlist["ports"].values(), *netlist["netnames"].values()]
    pins = [nets for cell in cells.values() for nets in cell["connections"].values()]
    for nets in [*(wire["bits"] for wire in wires), *pins]:
        nets[:] = [renamed.get(net, net) for net in nets]


def _is_plain_register(cell: Cell, clock: list[Net]) -> bool:
    ports = cell["connections"]
    return (
        cell["type"] == "TRELLIS_FF"
        and (ports["CLK"], ports["LSR"], "CE" in ports) == (clock, ["0"], False)
        and cell["parameters"]["REGSET"] == "RESET"
    )


def broken_carries(netlist: Netlist, unpacked: str) -> int:
    """How many of the netlist's carry bits are not in a bitstream, given as the text of `ecpunpack`.

    A router may swap a look-up table's inputs and rewrite the table to match. A carry cell, though, also
    reads that table by inputs A and B alone, so some swaps keep its timing and change its sums.
    """
    return (Counter(_designed(netlist)) - Counter(_configured(unpacked))).total()


def _designed(netlist: Netlist) -> Iterator[Behaviour]:
    for cell, half in product(netlist["cells"].values(), "01"):
        if cell["type"] == "CCU2C":
            nets = {pin: cell["connections"][pin + half][0] for pin in _PINS}
            tied = {pin: int(net) for pin, net in nets.items() if net in ("0", "1")}
            parameters = cell["parameters"]
            yield _behaviour(int(parameters[f"INIT{half}"], 2), tied, parameters[f"INJECT1_{half}"] == "YES")


def _configured(unpacked: str) -> Iterator[Behaviour]:
    """The text leaves out what has its default: a table of ones, a routed pin, and no carry of its own."""
    for tile in unpacked.split("\n.tile "):
        settings = dict(re.findall(r"^(?:enum|word): (\S+) (\S+)$", tile, re.MULTILINE))
        for unit, half in product((f"SLICE{letter}" for letter in "ABCD"), "01"):
            if settings.get(f"{unit}.MODE") == "CCU2":
                tied = {pin: 1 for pin in _PINS if settings.get(f"{unit}.{pin}{half}MUX") == "1"}
                table = int(settings.get(f"{unit}.K{half}.INIT", "1" * 16), 2)
                yield _behaviour(table, tied, settings.get(f"{unit}.CCU2.INJECT1_{half}", "YES") == "YES")


def _behaviour(table: int, tied: Mapping[str, int], injects: bool) -> Behaviour:
    def does(levels: Mapping[str, int]) -> int:
        row = sum({**levels, **tied}.get(pin, 0) << k for k, pin in enumerate(_PINS))
        return _PASSES if table >> row & 1 else (not injects) & table >> row % 4

    cases = [dict(zip(_PINS, levels, strict=True)) for levels in product((0, 1), repeat=len(_PINS))]
    live = [pin for pin in _PINS if any(does(case) != does({**case, pin: 0}) for case in cases)]
    return min(
        tuple(does(dict(zip(order, levels, strict=True))) for levels in product((0, 1), repeat=len(live)))
        for order in permutations(live)
    )
