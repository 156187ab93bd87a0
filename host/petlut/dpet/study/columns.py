"""The columns of frame, curve and blood tables, under the names and units that people give them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from petlut.dpet.study.bids import Sidecar
from petlut.dpet.study.units import seconds_per
from petlut.formats.text.delimited import Table, key, read_table
from petlut.support.arrays import Floats
from petlut.support.errors import InputError
from petlut.support.files import PathLike

FRAME_COLUMNS = {
    "frame_start": (
        "start",
        "start_time",
        "time_start",
        "t_start",
        "framestart",
        "frametimesstart",
        "starttime",
    ),
    "frame_end": ("end", "end_time", "time_end", "t_end", "frameend", "frametimesend", "endtime", "stop"),
    "frame_duration": ("duration", "dur", "frameduration", "length"),
    "frame_mid": ("mid", "mid_time", "midtime", "time", "times", "t", "frame_reference_time"),
    "frame": ("frame_number", "frame_index", "index", "unnamed:_0"),
    "weight": ("weights",),
}

_WITH_UNIT = re.compile(r"(.+?)\s*[\[(]\s*(.+?)\s*[\])]|(.+)[ _](s|sec|seconds|min|minutes)", re.IGNORECASE)


@dataclass(frozen=True)
class Columns:
    """`written` maps our name for each known column to the table's, and `units` to the unit it states."""

    table: Table
    written: dict[str, str]
    units: dict[str, str | None]

    @classmethod
    def read(cls, path: PathLike, known: Mapping[str, Sequence[str]], sidecar: Sidecar) -> "Columns":
        # Aliases that rename nothing still show the reader which row is the header.
        table = read_table(path, aliases={name: name for ours in known for name in (ours, *known[ours])})
        split = {}
        for name in table.names:
            match = _WITH_UNIT.fullmatch(name)
            split[name] = (key(match[1] or match[3]), match[2] or match[4]) if match else (key(name), None)
        written, units = {}, {}
        for ours, others in known.items():
            for spelling in (ours, *others):
                found = [name for name in table.names if split[name][0] == spelling]
                if len(found) > 1:
                    raise InputError(f"{path} has {len(found)} columns named {spelling!r}. Keep one.")
                if found:
                    written[ours], units[ours] = found[0], split[found[0]][1] or sidecar.units_of(found[0])
                    break
        return cls(table, written, units)

    def __contains__(self, name: str) -> bool:
        return name in self.written

    def lacking(self, what: str) -> InputError:
        header = ", ".join(repr(name[:30]) for name in self.table.names[:8])
        return InputError(f"{self.table.path} needs {what}. Its header begins: {header}.")

    def numbers(self, name: str) -> Floats:
        """A column with NaN for each missing value; all NaN if the table has no such column."""
        if name not in self:
            return np.full(len(self.table), np.nan)
        return self.table.numbers(self.written[name], missing=True)

    def seconds(self, name: str, unit: str | None = None) -> Floats:
        unit = unit or self.units[name] or "s"
        if (size := seconds_per(unit)) is None:
            raise InputError(f"{self.table.path} gives times in {unit!r}. Use s, min or h.")
        return self.table.numbers(self.written[name]) * size

    def frame_times(self, unit: str | None = None) -> tuple[Floats, Floats]:
        """Each frame's start and end in seconds. A unit on one of the time columns holds for both."""
        other = "frame_end" if "frame_end" in self else "frame_duration"
        if "frame_start" not in self or other not in self:
            raise self.lacking("the columns frame_start and frame_end, in seconds")
        # PMOD and tpcclib head the second column with the unit of activity instead.
        own = self.units[other] if seconds_per(self.units[other] or "") else None
        start = self.seconds("frame_start", unit or self.units["frame_start"] or own)
        second = self.seconds(other, unit or own or self.units["frame_start"] or "s")
        return start, second if other == "frame_end" else start + second
