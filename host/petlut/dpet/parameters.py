"""The table of kinetic parameters: one row for each region."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

import numpy as np

from petlut.dpet.kinetics.fitting import Alternative, fit_curves
from petlut.dpet.kinetics.flags import REFERENCE_FLAG
from petlut.dpet.kinetics.result import Fits
from petlut.dpet.options import ModelOptions, Regions
from petlut.dpet.record import Record
from petlut.dpet.study.bids import write_sidecar
from petlut.dpet.study.input_function import InputFunction
from petlut.dpet.study.tacs import Doubts, Tacs
from petlut.dpet.study.volumes import with_volumes
from petlut.formats.text.delimited import key, write_table
from petlut.support.arrays import Floats
from petlut.support.errors import InputError
from petlut.support.files import PathLike, replacing_together


def announce(assumptions: Iterable[str]) -> None:
    for assumption in dict.fromkeys(assumptions):
        logging.getLogger(__name__).warning("Note: %s", assumption)


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def check_table_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".tsv", ".csv"):
        raise InputError(f"The parameter table's name must end in .tsv or .csv, unlike {path}.")


@dataclass(frozen=True, eq=False)
class ParameterTable:
    """`fits` by region. `assumptions` are those made of the input; the fit has its own.

    A combined region has None among the `indices`. `curves` [region, frame] are those that were fitted.
    """

    names: Sequence[str]
    fits: Fits
    indices: Sequence[int | None] | None = None
    assumptions: Sequence[str] = ()
    record: Record = field(default_factory=Record)
    curves: Floats = field(default_factory=lambda: np.empty((0, 0)))

    @property
    def units(self) -> dict[str, str]:
        """Of each value in a row. A ratio's is empty."""
        return self.fits.description.units | ({} if self.fits.delay is None else {"delay": "s"})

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
            columns["index"] = [None if index is None else int(index) for index in self.indices]
        columns["model"] = [fits.model] * len(self.names)
        for name, values in fits.values.items():
            columns |= {name: values.tolist(), f"{name}_se": fits.errors[name].tolist()}
        if fits.delay is not None:
            columns |= {
                "delay": [fits.delay] * len(self.names),
                "delay_se": [fits.delay_error] * len(self.names),
            }
        columns |= {"wrss": fits.wrss.tolist(), "aic": fits.aic.tolist()}
        columns["flags"] = ["; ".join(each) or "ok" for each in fits.flags]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def save(self, path: PathLike) -> None:
        """Write the table, and beside it a JSON sidecar with the units, the assumptions and the record."""
        check_table_name(path)
        rows = self.rows()
        units = {name: {"Units": unit} for name, unit in self.units.items() if unit}
        with replacing_together():
            write_table(path, list(rows[0]), [row.values() for row in rows])
            write_sidecar(path, {"ModelName": self.fits.model, **units, **self.history()})

    def history(self) -> dict[str, object]:
        """How the table was made, for a sidecar."""
        return {"Assumptions": self.notes, **self.record.fields()}

    def summary(self) -> str:
        """Each region's main outcome and flags, as aligned text."""
        outcome = self.fits.description.outcomes[0].name
        names = list(map(printable, self.names))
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


@dataclass(frozen=True, eq=False)
class _Rows:
    """The regions that get a row as they are, then the combined ones with their `shares` [row, region]."""

    own: list[int]
    shares: Floats
    reference: Floats | None

    def of(self, curves: Floats) -> Floats:
        return np.vstack([curves[self.own], *(shares @ curves for shares in self.shares)])

    def reference_of(self, curves: Floats) -> Floats | None:
        return None if self.reference is None else self.reference @ curves

    def alternatives(self, doubts: Doubts, curves: Floats) -> list[Alternative]:
        pairs = [(other, other) for other in map(np.nan_to_num, doubts.alternatives)]
        if doubts.scale is not None:
            scaled = curves * (1 + np.nan_to_num(doubts.scale))[:, None]
            # Moved together, a target's height and the reference's would cancel.
            pairs += [(scaled, curves)] + ([] if self.reference is None else [(curves, scaled)])
        return [Alternative(self.of(targets), self.reference_of(source)) for targets, source in pairs]

    def flags(self, doubts: Doubts) -> list[list[str]]:
        """A combined region has the flags of its parts, and every region those of the reference."""
        if not len(doubts.flags):
            return [[] for _ in range(len(self.own) + len(self.shares))]

        def among(shares: Floats) -> list[str]:
            return list(
                dict.fromkeys(flag for part in np.flatnonzero(shares).tolist() for flag in doubts.flags[part])
            )

        own = [list(doubts.flags[region]) for region in self.own] + [among(each) for each in self.shares]
        inherited = [] if self.reference is None else among(self.reference)
        return [flags + [f"reference: {flag}" for flag in inherited if flag not in flags] for flags in own]


def _combined(tacs: Tacs, combine: Mapping[str, Regions], reference: Floats | None) -> dict[str, Floats]:
    """The shares of each combined region. A reference of several parts is one, so that its curve is shown."""
    for name in combine:
        if not name.strip() or key(name) in map(key, tacs.names):
            raise InputError(f"A combined region needs a name that no other region has, unlike {name!r}.")
    combined = {name: tacs.shares(parts) for name, parts in combine.items()}
    several = reference is not None and np.count_nonzero(reference) > 1
    if several and reference is not None and not any(np.array_equal(reference, s) for s in combined.values()):
        combined["+".join(tacs.names[part] for part in np.flatnonzero(reference).tolist())] = reference
    return combined


def reference_shares(tacs: Tacs, reference: Regions, combine: Mapping[str, Regions] | None = None) -> Floats:
    """Each region's share in the reference, which may be named as one of the combined regions."""
    parts = {key(name): each for name, each in (combine or {}).items()}
    named = [reference] if isinstance(reference, str | int | np.integer) else reference
    return tacs.shares([parts.get(key(str(each)), each) for each in named])


def tabulate(
    tacs: Tacs,
    model: str,
    *,
    blood: InputFunction | None = None,
    reference: Regions | None = None,
    doubts: Doubts | None = None,
    skip: Collection[int] = (),
    notes: Sequence[str] = (),
    record: Record | None = None,
    combine: Mapping[str, Regions] | None = None,
    volumes: PathLike | None = None,
    **settings: Unpack[ModelOptions],
) -> ParameterTable:
    """Fit each region of `tacs` whose label is not in `skip`, and then each combined region.

    The table's assumptions are those of the scan and the blood, and the `notes`.
    """
    tacs, doubts = tacs if volumes is None else with_volumes(tacs, volumes), doubts or tacs.doubts
    against = None if reference is None else reference_shares(tacs, reference, combine)
    combined = _combined(tacs, combine or {}, against)
    own = [n for n in range(len(tacs.names)) if tacs.indices is None or tacs.indices[n] not in skip]
    rows, curves = _Rows(own, np.array(list(combined.values())), against), np.nan_to_num(tacs.curves)
    fits = fit_curves(
        rows.of(curves),
        tacs.scan.frames,
        model,
        blood=blood,
        reference=rows.reference_of(curves),
        alternatives=rows.alternatives(doubts, curves),
        **settings,
    )
    for flags, more in zip(fits.flags, rows.flags(doubts), strict=True):
        flags += [] if flags == [REFERENCE_FLAG] else more
    for row in np.flatnonzero(np.isnan(tacs.curves[own]).all(axis=1)):
        fits.flags[row][:] = ["no data" if tacs.indices is None else "no usable voxels"]

    assumptions = [*tacs.scan.assumptions, *(blood.assumptions if blood else ()), *notes]
    for name, shares in combined.items():
        parts = ", ".join(f"{shares[n]:.1%} {tacs.names[n]}" for n in np.flatnonzero(shares).tolist())
        assumptions.append(f"{name} is {parts}.")
    names = [tacs.names[region] for region in own] + list(combined)
    indices = None if tacs.indices is None else [*(tacs.indices[n] for n in own), *[None] * len(combined)]
    return ParameterTable(names, fits, indices, assumptions, record or Record(), rows.of(curves))
