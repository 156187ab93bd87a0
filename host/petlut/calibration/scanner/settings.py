"""A block's settings: what the user states now, and for the rest, what its tables have recorded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from petlut.calibration.model.energy import Energy
from petlut.calibration.recipe import Recipe
from petlut.calibration.result import Calibration
from petlut.contract.readout import Readout
from petlut.formats.options import InputOptions

Value = TypeVar("Value")


def reusable_readout(table: Calibration) -> Readout:
    """A table's readout, less what was measured in its events and is to be measured again in new ones."""
    readout = table.readout
    # Zeros say nothing in a table that was made from a flood, or before pedestals were estimated.
    stated = (any(readout.pedestals) or table.spectra is not None) and not table.provenance.pedestals_found
    names = {each.name for each in fields(readout)} - {"conversion"} - (set() if stated else {"pedestals"})
    return Readout(**{name: getattr(readout, name) for name in names})


def _flood_readout(table: Calibration) -> Readout:
    return Readout() if table.readout == Readout() else table.readout


def _window(table: Calibration) -> tuple[int, int]:
    return table.energy.window_kev if table.energy else table.provenance.window_kev or Energy.window_kev


def _source(table: Calibration) -> str | None:
    return (table.energy and table.energy.source) or table.provenance.emitter


@dataclass(frozen=True)
class Settings:
    """The options of one run. Those that describe the detector are inherited where they are None."""

    recipe: Recipe  # its grid, and the options that hold for this run alone
    readout: Readout | Mapping[str, Any] = field(default_factory=dict)  # a whole one, or some fields
    window_kev: tuple[int, int] | None = None
    source: str | None = None

    def __post_init__(self) -> None:
        self.resolved([], events=True)  # refuses at once what would fail every block, one by one

    def readout_over(self, base: Readout) -> Readout:
        return self.readout if isinstance(self.readout, Readout) else base.changed(**self.readout)

    def resolved(self, known: Sequence[Calibration], *, events: bool) -> Recipe:
        """Each setting as it is stated, or else from the first of the `known` tables that has its own."""

        def inherited(of: Callable[[Calibration], Value], default: Value) -> Value:
            # Stated pedestals of 0 equal the default, but do not print as it.
            return next((value for value in map(of, known) if repr(value) != repr(default)), default)

        readout = inherited(reusable_readout if events else _flood_readout, Readout())
        return replace(
            self.recipe,
            grid=self.recipe.grid or inherited(lambda table: table.lattice, None),
            readout=self.readout_over(readout),
            window_kev=self.window_kev or inherited(_window, Energy.window_kev),
            source=self.source or inherited(_source, None),
        )

    def reading(self, options: InputOptions) -> InputOptions:
        """`options`, preferring the inputs of the readout that is stated."""
        expected = self.readout_over(Readout())
        return options if expected.kind == Readout.kind else options.for_readout(expected)
