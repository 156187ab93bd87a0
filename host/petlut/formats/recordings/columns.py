"""Which of a recording's columns are its inputs, and which name its blocks."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from petlut.contract.readout import CORNERS, KINDS, SENSORS, Kind
from petlut.formats.events import Roles
from petlut.formats.options import InputOptions
from petlut.formats.text.delimited import key
from petlut.support.errors import InputError

MOST_COLUMNS = SENSORS[-1] + 8  # of an array or a text without names: the inputs, time stamps and so on


def _signed(axis: str, sign: str) -> str:
    return (
        rf"{axis}_?(\+|p|plus|pos)" if sign == "+" else rf"{axis}_|{axis}_?(m|n|minus|neg|\N{{MINUS SIGN}})"
    )


# The patterns match a column's `key`, in which a hyphen is an underscore.
_SPELLINGS: dict[Kind, tuple[str, ...]] = {
    "corners": tuple(CORNERS.lower()),
    "xy": tuple(_signed(axis, sign) for axis in "xy" for sign in "+-"),
    "positions": (
        *(rf"(pos|flood)?_?{axis}(_?pos)?(_[mc]m)?" for axis in "xy"),
        r"(e|energy|e_?sum|sum|e_?tot|total_?energy)(_?([km]ev|adc|pc|au))?",
    ),
}
# These could also be the two ends of a line of response, so they count only where the readout is "xy".
_LOOSE_XY = tuple(rf"{axis}_?[{ends}]" for axis in "xy" for ends in ("1a", "2b"))
HEADER_WORDS = (*(name for network in KINDS.values() for name in network.names), "block")

_NUMBERED = re.compile(r"(.*?)(\d+|[abcd])")
_NUMBER_FIRST = re.compile(r"(\D+\d+)_(charge|q|adc|energy|integral|area|amp|amplitude)")
_NOT_CHARGES = re.compile(r"(t|ts|tdc|time.*|.*stamp|flags?|id)_?")
_BLOCK = re.compile(r"(block|blk)_?(id|no|nr|num|number|index|idx)?")
_ASSEMBLY = re.compile(r"(module|detector|det)_?(id|no|nr|num|number|index|idx)?")
_LEAST_TICKS = 0.02  # of the rows, in which a clock rises; the number of a block, if sorted, rises in fewer
_MOST_DISORDER = 0.25  # how often a clock falls, for each time that it rises; a charge does both as often
_FEWEST_ROWS = 200  # that overrule the usual number of inputs


class Inputs(NamedTuple):
    columns: list[int]
    kind: Kind | None = None


def _bare(name: str) -> str:
    """Without a unit in brackets. The brackets of q[3] hold a number instead."""
    return key(re.sub(r"\s*[(\[].*[)\]]$", "", re.sub(r"[(\[](\d+)[)\]]$", r"\1", name)))


def _only(path: Path, names: Sequence[str], places: list[int]) -> int | None:
    if len(places) > 1:
        raise InputError(
            f"{path} has {len(places)} columns named {' or '.join(dict.fromkeys(names[k] for k in places))}. "
            "Keep one, or choose with --columns."
        )
    return places[0] if places else None


def find(path: Path, names: Sequence[str], wanted: str) -> int | None:
    """The column that a user names: as it is written, in any case, without its unit, or counted from 0."""
    for spelled in (str, key, _bare):
        if places := [k for k, name in enumerate(names) if spelled(name) == spelled(wanted)]:
            return _only(path, names, places)
    return int(wanted) if wanted.isdecimal() and int(wanted) < len(names) else None


def _series(keys: Sequence[str]) -> list[list[int]]:
    """Sets such as ch0 to ch8, Q1 to Q4, or qa to qd."""
    by_stem: dict[tuple[str, bool], list[tuple[int, int]]] = defaultdict(list)
    for column, name in enumerate(keys):
        if (match := _NUMBERED.fullmatch(name)) and not _NOT_CHARGES.fullmatch(match[1]):
            number = int(match[2]) if match[2].isdecimal() else "abcd".index(match[2])
            by_stem[match[1], match[2].isdecimal()].append((number, column))
    found = []
    for (_, digits), members in by_stem.items():
        numbers, columns = zip(*sorted(members), strict=True)
        unbroken = numbers == tuple(range(numbers[0], numbers[0] + len(numbers)))
        if unbroken and len(numbers) >= (SENSORS[0] if digits else len(CORNERS)):
            found.append(list(columns))
    return found


def named_inputs(path: Path, names: Sequence[str], options: InputOptions) -> Inputs | None:
    """The inputs among `names`: as the options say, else a readout's own names, else one numbered set."""
    if options.columns:
        stated = [find(path, names, name) for name in options.columns]
        if None in stated:
            return None
        columns = [column for column in stated if column is not None]
        known = named_inputs(path, [names[k] for k in columns], InputOptions())
        return Inputs(columns, known.kind if known and known.columns == [*range(len(columns))] else None)
    keys = [_bare(name) for name in names]
    spelled: dict[Kind, list[list[int]]] = {}
    loose: list[tuple[Kind, tuple[str, ...]]] = [("xy", _LOOSE_XY)]
    for kind, patterns in [*_SPELLINGS.items(), *loose * (options.input_names == KINDS["xy"].names)]:
        places = [[k for k, name in enumerate(keys) if re.fullmatch(pattern, name)] for pattern in patterns]
        if all(places):
            spelled.setdefault(kind, places)
    series = _series(keys) or _series([m[1] if (m := _NUMBER_FIRST.fullmatch(k)) else "" for k in keys])
    if len(fitting := [s for s in series if len(s) == len(options.input_names or CORNERS)]) == 1:
        series = fitting
    # Charges come before a position that someone has worked out from them, unless the readout says otherwise.
    wanted = [kind for kind in spelled if kind != "corners" and KINDS[kind].names == options.input_names]
    for kind in [*wanted, *(kind for kind in spelled if kind != "positions" or len(series) != 1)]:
        columns = [_only(path, names, places) or 0 for places in spelled[kind]]
        return Inputs(columns, None if kind == "corners" else kind)
    return Inputs(series[0]) if len(series) == 1 else None


def unnamed_inputs(sample: NDArray[Any], options: InputOptions, blocks: Sequence[int] = ()) -> Inputs:
    """All columns of these first rows but `blocks`, and but those that keep rising, as time stamps do."""
    columns = [k for k in range(sample.shape[1]) if k not in blocks]
    right_number = len(columns) == len(options.input_names or CORNERS)
    if right_number and (options.input_names or len(sample) < _FEWEST_ROWS):
        return Inputs(columns)
    rises, falls = np.sum(sample[1:] > sample[:-1], axis=0), np.sum(sample[1:] < sample[:-1], axis=0)
    clocks = (rises > _LEAST_TICKS * len(sample)) & (falls <= _MOST_DISORDER * rises)
    rest = [k for k in columns if not clocks[k]]
    return Inputs(columns if right_number and len(rest) < SENSORS[0] else rest)


def block_columns(path: Path, names: Sequence[str], options: InputOptions) -> list[int]:
    if options.block_column is None:
        keys = [_bare(name) for name in names]
        blocks = [k for k, name in enumerate(keys) if _BLOCK.fullmatch(name)]
        return blocks[:1] or assembly_columns(names)
    found = [find(path, names, name) for name in options.block_column]
    if None in found:
        missing = options.block_column[found.index(None)]
        raise InputError(f"{path} has no column {missing!r} for --block-column. It has {listed(names)}.")
    return [column for column in found if column is not None]


def assembly_columns(names: Sequence[str]) -> list[int]:
    """Columns such as `module`: events that differ in one cannot be of one block."""
    return [k for k, name in enumerate(names) if _ASSEMBLY.fullmatch(_bare(name))]


def distinct(names: Sequence[str]) -> list[str]:
    """A name for every column, and none twice."""
    seen: Counter[str] = Counter()
    found = []
    for column, name in enumerate(names):
        seen[name] += 1
        found.append(f"column{column}" if not name else name if seen[name] == 1 else f"{name}_{seen[name]}")
    return found


def roles(names: Sequence[str], inputs: Inputs, blocks: Sequence[int], options: InputOptions) -> Roles:
    """`names` must be distinct."""
    others = tuple(name for k, name in enumerate(names) if k not in inputs.columns)
    block_names = tuple(names[k] for k in blocks if k not in inputs.columns)
    input_names, stated = tuple(names[k] for k in inputs.columns), options.block_column is not None
    return Roles(input_names, others, block_names, inputs.kind, blocks_stated=stated)


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:30]) for name in names[:12]) + (", ..." if len(names) > 12 else "")


def why_no_inputs(path: Path, names: Sequence[str], options: InputOptions) -> str:
    """A sentence or two for a table in which `named_inputs` found none."""
    if options.columns:
        missing = [name for name in options.columns if find(path, names, name) is None]
        return f"It has no column {listed(missing)}, which --columns names."
    keys = [_bare(name) for name in names]
    if all(any(re.fullmatch(pattern, each) for each in keys) for pattern in _LOOSE_XY):
        return "If they are the ends of a row and column network, give --readout xy."
    listing = " A list of bins needs the header x, y, counts." * (len(names) == 3)
    for kind, patterns in _SPELLINGS.items():
        absent = [
            name
            for name, pattern in zip(KINDS[kind].names, patterns, strict=True)
            if not any(re.fullmatch(pattern, each) for each in keys)
        ]
        if len(absent) == 1:
            every = ", ".join(KINDS[kind].names)
            advice = "If it has another name, give --columns." + listing * (kind == "positions")
            return f"Of the columns {every}, it lacks {absent[0]}. {advice}"
    return (
        "Events have the columns A, B, C, D; or X+, X-, Y+, Y-; or x, y, energy; or one set without gaps, "
        "such as ch0 to ch8. Use such names, or give its own with --columns." + listing
    )
