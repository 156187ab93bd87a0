"""What the cells of the ECP5 and of the iCE40 do, in the modes that the boards' netlists use.

Memory that the netlist leaves undefined starts as noise. Multipliers are first taken apart by Yosys.
"""

import json
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from petlut.support.errors import PetlutError
from petlut_fpga.tools.netlist import Cell, Netlist, yosys
from petlut_sim.gates.circuit import Circuit, Net

FLASH_CLOCK = "flash clock"  # The net of the ECP5's pin that no port names.
_TAKE_APART = (
    "techmap -autoproc -map +/ice40/cells_sim.v top/t:SB_MAC16; select top; opt -nodffe -nosdff; wreduce; "
    "techmap; opt -nodffe -nosdff; aigmap; opt_clean; select -clear"
)


class _Part:
    """One cell, as its model sees it. A pin that is not connected is 0."""

    def __init__(self, cell: Cell, rng: np.random.Generator) -> None:
        self.kind, self.nets, self._parameters, self._rng = (
            cell["type"],
            cell["connections"],
            cell["parameters"],
            rng,
        )

    def __getitem__(self, pin: str) -> Net:
        return (self.nets.get(pin) or ["0"])[0]

    def pins(self, names: str) -> list[Net]:
        return [self[name] for name in names.split()]

    def text(self, name: str) -> str:
        return self._parameters.get(name, "").strip()

    def number(self, name: str) -> int:
        return int(self.text(name) or "0", 2)

    def bits(self, name: str, count: int) -> NDArray[np.uint8]:
        """Lowest first."""
        digits = np.frombuffer(self.text(name)[::-1].ljust(count, "x").encode(), np.uint8)
        return np.where(digits == ord("x"), self._rng.integers(2, size=count), digits & 1).astype(np.uint8)


def circuit_of(netlist: Path) -> tuple[Circuit, dict[str, Net]]:
    """The circuit in a build's netlist.json, and the nets of its pins."""
    top = _without_multipliers(netlist)
    circuit, rng = Circuit(), np.random.default_rng(0)
    for cell in top["cells"].values():
        model = next((model for kind, model in _MODELS.items() if re.fullmatch(kind, cell["type"])), None)
        if not model:
            raise PetlutError(f"The netlist has a {cell['type']}, of which there is no model.")
        model(circuit, _Part(cell, rng))
    return circuit, {
        f"{name}[{k}]": net for name, port in top["ports"].items() for k, net in enumerate(port["bits"])
    }


def _without_multipliers(netlist: Path) -> Netlist:
    design = json.loads(netlist.read_text())
    for cell in design["modules"]["top"]["cells"].values():
        if cell["type"] == "MULT18X18D" and not cell["parameters"]:
            nets, widths = cell["connections"], {"A": 18, "B": 18, "Y": 36}
            cell["type"] = "$mul"
            cell["parameters"] = {f"{port}_WIDTH": width for port, width in widths.items()}
            cell["parameters"] |= {f"{port}_SIGNED": int(nets[f"SIGNED{port}"][0]) for port in "AB"}
            cell["connections"] = {
                port: [nets[f"{port.replace('Y', 'P')}{k}"][0] for k in range(width)]
                for port, width in widths.items()
            }
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch) / "netlist.json").write_text(json.dumps(design))
        yosys(f"read_json {file.name}; {_TAKE_APART}; write_json {file.name}", file.parent)
        return json.loads(file.read_text())["modules"]["top"]


def _logic(function: Callable[..., int], inputs: str, output: str) -> Callable[[Circuit, _Part], object]:
    return lambda circuit, part: circuit.gate(function, *part.pins(inputs), output=part[output])


def _table(parameter: str, inputs: str, output: str) -> Callable[[Circuit, _Part], object]:
    return lambda circuit, part: circuit.look_up(
        circuit.stored(part.bits(parameter, 16)), part.pins(inputs), part[output]
    )


def _register(circuit: Circuit, bit: Net, enable: Net, reset: Net, to: int, first: int, output: Net) -> None:
    """The reset needs no enable. An asynchronous one is taken at the next edge."""
    if reset != "0":
        bit = circuit.gate(lambda bit, reset: to if reset else bit, bit, reset)
        enable = circuit.gate(lambda enable, reset: enable | reset, enable, reset)
    circuit.register(bit, enable, first, output)


def _ecp5_register(circuit: Circuit, part: _Part) -> None:
    enable, to = part["CE"] if "CE" in part.nets else "1", int(part.text("REGSET") == "SET")
    if part.text("CEMUX") == "INV":
        enable = circuit.gate(lambda level: ~level, enable)
    _register(circuit, part["DI"], enable, part["LSR"], to, to, part["Q"])


def _ice40_register(circuit: Circuit, part: _Part) -> None:
    enable, reset = part["E"] if "E" in part.nets else "1", part["S" if "S" in part.nets else "R"]
    if reset != "0":
        reset = circuit.gate(lambda reset, enable: reset & enable, reset, enable)
    _register(circuit, part["D"], enable, reset, int("S" in part.nets), 0, part["Q"])


def _ecp5_carry(circuit: Circuit, part: _Part) -> None:
    carry = part["CIN"]
    for half, output in (("0", None), ("1", part.nets.get("COUT", [None])[0])):
        place, inputs = circuit.stored(part.bits(f"INIT{half}", 16)), [part[pin + half] for pin in "ABCD"]
        passes, own = circuit.look_up(place, inputs), circuit.look_up(place, inputs[:2])
        injects = part.text(f"INJECT1_{half}") != "NO"
        if part.nets.get(f"S{half}"):
            circuit.gate(lambda a, b: a ^ b, passes, "0" if injects else carry, output=part[f"S{half}"])
        carry = circuit.gate(_choose, "0" if injects else own, carry, passes, output=output)


def _choose(if_low: int, if_high: int, select: int) -> int:
    return if_high if select else if_low


def _ecp5_small_ram(circuit: Circuit, part: _Part) -> None:
    for column, bit, output in zip(
        part.bits("INITVAL", 64).reshape(16, 4).T, part.nets["DI"], part.nets["DO"], strict=True
    ):
        circuit.write(place := circuit.stored(column), part.nets["WAD"], part["WRE"], bit)
        circuit.look_up(place, part.nets["RAD"], output)


def _ecp5_block_ram(circuit: Circuit, part: _Part) -> None:
    """Port A writes, and either port reads, at one width. A word of 18 bits is two bytes of nine."""
    sides = [side for side in "AB" if part[f"CE{side}"] != "0"]
    width, *others = {part.number(f"DATA_WIDTH_{side}") for side in sides}
    if others or width > 18 or part["WEB"] != "0" or part.text("WRITEMODE_A") == "WRITETHROUGH":
        raise PetlutError("The netlist uses a DP16KD in a mode of which there is no model.")
    nines = np.concatenate([part.bits(f"INITVAL_{row:02X}", 320) for row in range(64)]).reshape(-1, 20)[
        :, :18
    ]
    words = (nines if width >= 9 else nines.reshape(-1, 9)[:, :8]).reshape(-1, width)
    address = {side: [part[f"AD{side}{k}"] for k in range(width.bit_length() - 1, 14)] for side in "AB"}
    writing = [
        circuit.gate(lambda on, write, byte: on & write & byte, part["CEA"], part["WEA"], byte)
        for byte in (part.pins("ADA0 ADA1") if width == 18 else ["1"])
    ]
    holds = part["WEA"] if part.text("WRITEMODE_A") == "NORMAL" else "0"
    reading = {"A": circuit.gate(lambda on, holds: on & ~holds, part["CEA"], holds), "B": part["CEB"]}
    for k, column in enumerate(words.T):
        circuit.write(place := circuit.stored(column), address["A"], writing[k // 9], part[f"DIA{k}"])
        for side in sides:
            output, latched = part[f"DO{side}{k}"], f"latched {place} {side}"
            if part.text(f"REGMODE_{side}") == "OUTREG":
                circuit.register(latched, part[f"OCE{side}"], 0, output)
                output = latched
            _register(
                circuit,
                circuit.look_up(place, address[side]),
                reading[side],
                part[f"RST{side}"],
                0,
                0,
                output,
            )


def _ice40_block_ram(circuit: Circuit, part: _Part) -> None:
    """256 words of 16 bits. In a narrower mode, high address bits choose among neighbouring bits."""
    place = circuit.stored(np.concatenate([part.bits(f"INIT_{row:X}", 256) for row in range(16)]))

    def lanes(mode: int, address: list[Net]) -> Iterator[tuple[int, list[Net]]]:
        """Each data pin in use, and the address of its bit."""
        for first in range(0, 16, 1 << mode):
            fixed = [str(first >> k & 1) for k in range(mode, 4)]
            yield first + (0, 0, 1, 3)[mode], [*address[8 : 8 + mode], *fixed, *address[:8]]

    for pin, address in lanes(mode := part.number("WRITE_MODE"), part.nets["WADDR"]):
        masked = "0" if mode else part.nets["MASK"][pin]
        writing = circuit.gate(lambda a, b, masked: a & b & ~masked, *part.pins("WE WCLKE"), masked)
        circuit.write(place, address, writing, part.nets["WDATA"][pin])
    reading = circuit.gate(lambda a, b: a & b, *part.pins("RE RCLKE"))
    for pin, address in lanes(part.number("READ_MODE"), part.nets["RADDR"]):
        circuit.register(circuit.look_up(place, address), reading, 0, part.nets["RDATA"][pin])


def _ice40_single_port_ram(circuit: Circuit, part: _Part) -> None:
    address, control = part.nets["ADDRESS"], part.pins("CHIPSELECT WREN")
    reading = circuit.gate(lambda on, write: on & ~write, *control)
    for k, (bit, output) in enumerate(zip(part.nets["DATAIN"], part.nets["DATAOUT"], strict=True)):
        writing = circuit.gate(
            lambda on, write, nibble: on & write & nibble, *control, part.nets["MASKWREN"][k // 4]
        )
        circuit.write(place := circuit.stored(part.bits("", 1 << len(address))), address, writing, bit)
        circuit.register(circuit.look_up(place, address), reading, 0, output)


def _pad(pad: str, inward: str, outward: str) -> Callable[[Circuit, _Part], object]:
    def model(circuit: Circuit, part: _Part) -> None:
        source, target = (outward, pad) if part.nets.get(outward) else (pad, inward)
        circuit.gate(int, part[source], output=part[target])

    return model


_MODELS: dict[str, Callable[[Circuit, _Part], object]] = {
    r"\$scopeinfo|SB_GB_IO": lambda circuit, part: None,  # a note, and the clock's pin
    r"\$_NOT_": _logic(lambda a: ~a, "A", "Y"),
    r"\$_AND_": _logic(lambda a, b: a & b, "A B", "Y"),
    r"\$_DFF_P_": lambda circuit, part: circuit.register(part["D"], output=part["Q"]),
    "LUT4": _table("INIT", "A B C D", "Z"),
    "PFUMX": _logic(_choose, "BLUT ALUT C0", "Z"),
    "L6MUX21": _logic(_choose, "D0 D1 SD", "Z"),
    "CCU2C": _ecp5_carry,
    "TRELLIS_FF": _ecp5_register,
    "TRELLIS_DPR16X4": _ecp5_small_ram,
    "DP16KD": _ecp5_block_ram,
    "TRELLIS_IO": _pad("B", "O", "I"),
    "EHXPLLL": lambda circuit, part: circuit.register("1", output=part["LOCK"]),
    "USRMCLK": lambda circuit, part: circuit.gate(int, part["USRMCLKI"], output=FLASH_CLOCK),
    "SB_LUT4": _table("LUT_INIT", "I0 I1 I2 I3", "O"),
    "SB_CARRY": _logic(lambda a, b, carry: a + b + carry >> 1, "I0 I1 CI", "CO"),
    "SB_DFFE?(SR|SS)?": _ice40_register,
    "SB_RAM40_4K": _ice40_block_ram,
    "SB_SPRAM256KA": _ice40_single_port_ram,
    "SB_IO": _pad("PACKAGE_PIN", "D_IN_0", "D_OUT_0"),
}
