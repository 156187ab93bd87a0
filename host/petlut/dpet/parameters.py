"""The table of kinetic parameters: one row for each region."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petlut.dpet.kinetics.result import Fits
from petlut.dpet.study.bids import write_sidecar
from petlut.formats.text.delimited import write_table
from petlut.support.errors import InputError
from petlut.support.files import PathLike

_RATE, _FLOW = "1/min", "mL/cm^3/min"
UNITS = {"K1": _FLOW, "k2": _RATE, "k3": _RATE, "k4": _RATE, "Ki": _FLOW, "VT": "mL/cm^3", "delay": "s"}
_MAIN_OUTCOME = {"2tcm-irr": "Ki", "patlak": "Ki", "srtm": "BPND", "logan-ref": "DVR"}


def announce(assumptions: Iterable[str]) -> None:
    for assumption in dict.fromkeys(assumptions):
        logging.getLogger(__name__).warning("Note: %s", assumption)


def check_table_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".tsv", ".csv"):
        raise InputError(f"The parameter table's name must end in .tsv or .csv, unlike {path}.")


@dataclass(frozen=True, eq=False)
class ParameterTable:
    """`fits` by region. `assumptions` are those made of the input; the fit has its own."""

    names: Sequence[str]
    fits: Fits
    indices: Sequence[int] | None = None
    assumptions: Sequence[str] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        """Everything that was assumed."""
        return tuple(dict.fromkeys((*self.assumptions, *self.fits.assumptions)))

    def __getitem__(self, name: str) -> dict[str, object]:
        """The row of a region."""
        return {row["name"]: row for row in self.rows()}[name]

    def rows(self) -> list[dict[str, object]]:
        """As written: each value is followed by its standard error, and NaN was not fitted."""
        fits = self.fits
        columns: dict[str, Sequence[object]] = {"name": self.names}
        if self.indices is not None:
            columns["index"] = [int(index) for index in self.indices]
        columns["model"] = [fits.model] * len(self.names)
        for name, values in fits.values.items():
            columns |= {name: values.tolist(), f"{name}_se": fits.errors[name].tolist()}
        if fits.delay is not None:
            columns |= {
                "delay": [fits.delay] * len(self.names),
                "delay_se": [fits.delay_error] * len(self.names),
            }
        columns |= {"wrss": fits.wrss.tolist(), "flags": ["; ".join(each) or "ok" for each in fits.flags]}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def save(self, path: PathLike) -> None:
        """Write the table, and beside it a JSON sidecar with the units and the assumptions."""
        check_table_name(path)
        rows = self.rows()
        write_table(path, list(rows[0]), [row.values() for row in rows])
        units = {name: {"Units": unit} for name, unit in UNITS.items() if name in rows[0]}
        write_sidecar(path, {"ModelName": self.fits.model, "Assumptions": self.notes} | units)

    def summary(self) -> str:
        """Each region's main outcome and flags, as aligned text."""
        outcome = _MAIN_OUTCOME.get(self.fits.model, "VT")
        names = ["".join(c if c.isprintable() else "?" for c in name) for name in self.names]
        width = max(map(len, ["name", *names]))
        lines = [f"{'name':{width}}  {outcome:>10}  {'error':>8}  flags"]
        rows = zip(names, self.fits.values[outcome], self.fits.errors[outcome], self.fits.flags, strict=True)
        for name, value, error, flags in rows:
            numbers = f"{'n/a':>10}  {'':8}" if np.isnan(value) else f"{value:10.4g}  {error:8.2g}"
            lines.append(f"{name:{width}}  {numbers}  {'; '.join(flags)}".rstrip())
        if self.fits.delay_error:
            lines.append(
                f"Delay: {self.fits.delay:.1f} s, with a standard error of {self.fits.delay_error:.1f} s."
            )
        return "\n".join(lines)
