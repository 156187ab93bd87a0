"""What `--readout` names: a kind of readout, or a file that places the sensors of a centroid."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from petlut.contract.readout import KINDS, Readout
from petlut.formats.text.delimited import read_table
from petlut.formats.text.numbers import is_number
from petlut.support.errors import InputError
from petlut.support.files import PathLike

_LARGEST_BYTES = 1 << 14
_COLUMNS = ("channel", "x", "y")
_ALIASES = dict.fromkeys(("ch", "input", "sensor", "sipm"), "channel") | {
    spelling.format(axis, unit): axis
    for axis in "xy"
    for unit in ("mm", "cm", "um", "m")
    for spelling in ("{}_{}", "{} ({})", "{}({})", "{} [{}]", "{}[{}]", "{}/{}")
}
_NUMBERED = re.compile(r"[A-Za-z_ ]*(\d+)(?:\.0*)?")  # 3, or ch3


def _sensors(path: Path) -> tuple[tuple[float, float], ...]:
    table = read_table(path, _COLUMNS, aliases=_ALIASES)
    if len(table) > 1 and not any(map(is_number, table.rows[0].cells)):  # a row of units
        table = replace(table, rows=table.rows[1:])
    places: dict[int, tuple[float, float]] = {}
    rows = zip(table.text("channel"), table.numbers("x").tolist(), table.numbers("y").tolist(), strict=True)
    for row, (channel, x, y) in enumerate(rows):
        if not (match := _NUMBERED.fullmatch(channel)):
            raise table.error(row, f"the channel {channel[:40]!r} is not a number such as 3, or ch3.")
        if int(match[1]) in places:
            raise table.error(row, f"channel {int(match[1])} is placed a second time.")
        places[int(match[1])] = x, y
    wanted = range(0 if 0 in places else 1, (0 if 0 in places else 1) + len(places))
    if missing := [channel for channel in wanted if channel not in places]:
        raise InputError(
            f"{path} does not place channel {missing[0]}. Number the channels from 0 or 1, without gaps, in "
            "the order of the recording's inputs."
        )
    return tuple(places[channel] for channel in wanted)


def places_sensors(path: Path) -> bool:
    """Whether this is a readout file, which users keep beside their recordings."""
    with suppress(InputError, OSError):
        return path.stat().st_size <= _LARGEST_BYTES and bool(_sensors(path))
    return False


def read_readout(name: PathLike) -> Readout:
    """The readout "corners", "xy" or "positions", or the centroid of the sensors in a file.

    The file is a text table with the columns `channel`, `x` and `y`, in any unit of length.
    """
    plain = [kind for kind, network in KINDS.items() if network.names]
    for kind in plain:
        if str(name).lower() == kind:
            return Readout(kind=kind)
    if not Path(name).is_file():
        raise InputError(
            f"A readout is {', '.join(plain)}, or a file with the columns channel, x and y. "
            f"There is no file {name}."
        )
    sensors = _sensors(Path(name))
    try:
        return Readout(kind="centroid", sensors=sensors)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
