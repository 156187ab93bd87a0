"""A component as Verilog-2005 that a person can follow and a linter accepts.

Yosys writes it. In between, its netlist gets plain names and operands of equal width; afterwards, the
memories get their first contents.
"""

import json
import re
import tempfile
from collections.abc import Iterator
from itertools import count, groupby
from pathlib import Path
from typing import NamedTuple

from amaranth.lib import wiring

from petlut_fpga.ram import BAKED, BLANK
from petlut_fpga.tools.netlist import FORGET_BLANKS, Cell, Net, Netlist, rtlil, yosys

# All logic becomes continuous assignments, because an `always @*` block whose inputs have not yet changed
# stays at X in some simulators' SystemVerilog mode.
_LOWER = "proc -norom; opt; wreduce; opt; memory_collect; bmuxmap; demuxmap; pmuxtree; opt_clean"
_AS_WIDE_AS_RESULT = ("$add", "$sub", "$mul", "$and", "$or", "$xor", "$xnor", "$not", "$neg")
_COMPARISONS = ("$eq", "$ne", "$lt", "$le", "$gt", "$ge")
_SHIFTS = ("$shl", "$shr", "$shift")
_LONGEST_LOOP = 1024  # Some tools unroll no more than a few thousand turns.

_RANDOM_START = """\
  // synthesis translate_off
  // A chip's memory starts with whatever it happens to hold.
  integer {name}_at;
  reg [{noise_top}:0] {name}_noise;
  initial
    for ({name}_at = 0; {name}_at < {depth}; {name}_at = {name}_at + 1) begin
      {name}_noise = {{{noise}}};
      {name}[{name}_at] = {name}_noise[{top}:0];
    end
  // synthesis translate_on
"""
_NO_COLLISION = """\
  // synthesis translate_off
  always @(posedge clk)
    if ({name}_reads && {name}_writes && {name}_read_at == {name}_write_at) begin
      $display("ERROR: %m reads a word of {name} while it is written, which a chip leaves undefined.");
      $finish;
    end
  // synthesis translate_on
"""


class Verilog(NamedTuple):
    text: str
    files: dict[str, str]  # that `$readmemh` reads, by name


def convert(component: wiring.Component, name: str = "petlut", mem_stem: str | None = None) -> Verilog:
    """The module `name`, and below it one for each part, such as `name_pipeline_banks`.

    With a `mem_stem`, baked tables are read from .mem files whose names start so.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "design.il").write_text(rtlil(component, name))
        dump = "write_json named.json; opt_clean -purge; write_json lean.json"
        yosys(f"read_rtlil design.il; {FORGET_BLANKS}; {_LOWER}; {dump}", folder)
        named, lean = (json.loads((folder / f"{k}.json").read_text())["modules"] for k in ("named", "lean"))
        modules = _plainly_named(lean, _port_names(named), name)
        files: dict[str, str] = {}
        endings = {}
        for title, module in modules.items():
            stem = mem_stem and mem_stem + _brief(title.removeprefix(name))
            endings[title] = "".join(_memory_statements(module, stem, files))
            _match_widths(module)
            _keep_attributes(module, synchronises=title.endswith("_synchronizer"))
        (folder / "tidy.json").write_text(json.dumps({"modules": modules}))
        yosys("read_json tidy.json; opt_clean; write_verilog design.v", folder)
        text = (folder / "design.v").read_text()
    ended = r"^(module (\w+)\(.*?)^endmodule"
    return Verilog(re.sub(ended, lambda m: f"{m[1]}{endings[m[2]]}endmodule", text, flags=re.S | re.M), files)


def _brief(path: str) -> str:
    """A memory's place in the hierarchy, without the levels that tell none from another."""
    return re.sub(r"_(pipeline_banks|ram|cells|part)(?=_|$)", "", path)


def _port_names(modules: dict[str, Netlist]) -> dict[str, str]:
    """Amaranth numbers a port that carries only part of a signal. Each gets the name of the smallest such."""
    names: dict[str, tuple[int, str]] = {}
    for module in modules.values():
        signals = {name: set(wire["bits"]) for name, wire in module["netnames"].items() if name[0] != "$"}
        numbered = [name for name in signals if name.startswith("port$")]
        for port in numbered:
            for name, nets in signals.items():
                if signals[port] <= nets and not name.startswith("port$"):
                    names[port] = min(names.get(port, (len(nets), name)), (len(nets), name))
    return {port: name for port, (_, name) in names.items()}


def _plainly_named(modules: dict[str, Netlist], ports: dict[str, str], top: str) -> dict[str, Netlist]:
    """Letters, digits and underscores only, so that no name needs escaping."""
    titles = {old: re.sub(r"\W", "_", old.replace(f"{top}.core.", f"{top}.", 1)) for old in modules}
    renamings = {}
    for title, module in modules.items():
        taken, renamed = set(module["cells"]), {}
        names = [name for name in module["netnames"] if name[0] != "$"]
        for old in sorted(names, key=lambda name: (name not in module["ports"], "$" in name)):
            base = re.sub(r"[\W_]+", "_", re.sub(r"\$\d+", "", ports.get(old, old))).strip("_")
            choices = (f"{base}_{number}" if number > 1 else base for number in count(1))
            renamed[old] = (
                old if title == top and old in module["ports"] else next(c for c in choices if c not in taken)
            )
            taken.add(renamed[old])
        module["ports"] = {renamed.get(old, old): wire for old, wire in module["ports"].items()}
        module["netnames"] = {renamed.get(old, old): wire for old, wire in module["netnames"].items()}
        renamings[title] = renamed
    for cell in (cell for module in modules.values() for cell in module["cells"].values()):
        if (renamed := renamings.get(cell["type"], {})) or cell["type"] in titles:
            cell["connections"] = {renamed.get(old, old): nets for old, nets in cell["connections"].items()}
            cell["type"] = titles[cell["type"]]
    return {titles[old]: module for old, module in modules.items()}


def _keep_attributes(module: Netlist, synchronises: bool) -> None:
    """Only the registers' first values stay. A synchroniser's are marked, for placement and timing."""
    module["attributes"] = {}
    for cell in module["cells"].values():
        cell["attributes"] = {}
    for wire in module["netnames"].values():
        first = wire["attributes"].get("init")
        wire["attributes"] = (
            {"init": first, **({"ASYNC_REG": "TRUE"} if synchronises else {})} if first else {}
        )


def _match_widths(module: Netlist) -> None:
    """Extend operands as Verilog would, but in so many words."""
    used = (net for wire in module["netnames"].values() for net in wire["bits"] if isinstance(net, int))
    fresh = count(max(used, default=0) + 2)
    for cell in module["cells"].values():
        nets = cell["connections"]
        if cell["type"] == "$logic_not":
            cell["type"], nets["B"] = "$eq", ["0"]
        if cell["type"] in _SHIFTS:
            cell["type"] = "$shl" if cell["type"] == "$shl" else "$shr"
            nets["Y"] += [next(fresh) for _ in nets["A"][len(nets["Y"]) :]]
            _resize(cell, "AY", len(nets["Y"]))
        elif cell["type"] in _AS_WIDE_AS_RESULT:
            _resize(cell, "AB", len(nets["Y"]))
        elif cell["type"] in _COMPARISONS:
            width = max(len(nets["A"]), len(nets["B"]))
            # A linter objects to a limit that no value of its width can exceed.
            at_limit = cell["type"] in ("$le", "$gt") and nets["B"] == ["1"] * width
            _resize(cell, "AB", width + at_limit)


def _resize(cell: Cell, ports: str, width: int) -> None:
    for port in set(ports) & cell["connections"].keys():
        nets, signed = cell["connections"][port], int(cell["parameters"].get(f"{port}_SIGNED", "0"), 2)
        padding: list[Net] = [nets[-1] if signed else "0"] * width
        cell["connections"][port] = (nets + padding)[:width]
        cell["parameters"][f"{port}_WIDTH"] = f"{width:032b}"
        if port != "Y":
            cell["parameters"].setdefault(f"{port}_SIGNED", "0")


def _memory_statements(module: Netlist, stem: str | None, files: dict[str, str]) -> Iterator[str]:
    """Take the memories' first contents from Yosys, which would spend a line on each word."""
    for name, cell in module["cells"].items():
        if cell["type"] != "$mem_v2":
            continue
        parameters, nets = cell["parameters"], cell["connections"]
        width, depth, bits = int(parameters["WIDTH"], 2), int(parameters["SIZE"], 2), parameters["INIT"]
        parameters["INIT"] = "x" * len(bits)
        if BLANK in cell["attributes"]:
            draws = -(-width // 32)
            noise = ", ".join(["$random"] * draws)
            yield _RANDOM_START.format(
                name=name, depth=depth, top=width - 1, noise=noise, noise_top=32 * draws - 1
            )
        else:
            words = [int(bits[end - width : end], 2) for end in range(len(bits), 0, -width)]
            if stem and BAKED in cell["attributes"]:
                file = f"{stem}{_brief(f'_{name}')}.mem"
                files[file] = "".join(f"{word:0{-(-width // 4)}x}\n" for word in words)
                yield f'  initial $readmemh("{file}", {name}, 0, {depth - 1});\n'
            else:
                yield from _first_words(name, width, words)

        if nets.get("WR_EN") and (parameters["RD_CLK_ENABLE"], parameters["RD_TRANSPARENCY_MASK"]) == (
            "1",
            "0",
        ):
            watched = {"reads": nets["RD_EN"], "writes": nets["WR_EN"][:1]}
            for role, own in (watched | {"read_at": nets["RD_ADDR"], "write_at": nets["WR_ADDR"]}).items():
                module["netnames"][f"{name}_{role}"] = {"bits": own, "attributes": {}}
            yield _NO_COLLISION.format(name=name)


def _first_words(name: str, width: int, words: list[int]) -> Iterator[str]:
    at, start = f"{name}_at", 0
    yield f"  integer {at};\n  initial begin\n"
    for (word, _), run in groupby((word, place // _LONGEST_LOOP) for place, word in enumerate(words)):
        end = start + len(list(run))
        loop = f"for ({at} = {start}; {at} < {end}; {at} = {at} + 1) {name}[{at}]"
        yield f"    {loop if end - start > 1 else f'{name}[{start}]'} = {width}'h{word:x};\n"
        start = end
    yield "  end\n"
