"""What a run does with the table that a block already has. docs/scanner.md prints `RULES`."""

from enum import StrEnum
from typing import NamedTuple

from petlut.calibration.recipe import Recipe
from petlut.calibration.result import Calibration
from petlut.calibration.scanner.settings import reusable_readout


class Brings(StrEnum):
    NOTHING = "Nothing new"
    OPTIONS = "Other options or pins, or a new petlut"
    READOUT = "Another readout"
    DATA = "New data"
    GRID = "Another grid"
    FRESH = "`--fresh`"


class Fate(StrEnum):
    KEPT = "Kept"
    DROPPED = "Dropped"
    FOLLOW = "Move as their neighbours have"
    IF_SAME = "A doubt stays, and an acceptance only if the fit is the same"


class Rule(NamedTuple):
    fits: bool
    pins: Fate
    marks: Fate  # of dead and live crystals
    decision: Fate


RULES = {
    Brings.NOTHING: Rule(False, Fate.KEPT, Fate.KEPT, Fate.KEPT),
    Brings.OPTIONS: Rule(True, Fate.KEPT, Fate.KEPT, Fate.IF_SAME),
    Brings.READOUT: Rule(True, Fate.FOLLOW, Fate.KEPT, Fate.IF_SAME),
    Brings.DATA: Rule(True, Fate.FOLLOW, Fate.KEPT, Fate.DROPPED),
    Brings.GRID: Rule(True, Fate.DROPPED, Fate.DROPPED, Fate.DROPPED),
    Brings.FRESH: Rule(True, Fate.DROPPED, Fate.DROPPED, Fate.DROPPED),
}


def what_is_new(
    old: Calibration | None, recipe: Recipe, input_digest: str, recipe_digest: str, *, guided: bool
) -> Brings:
    """The last row of `RULES` that applies. `old` is None for a first run and for a fresh one."""
    if old is None:
        return Brings.FRESH
    if recipe.grid not in (None, old.lattice):
        return Brings.GRID
    if input_digest != old.provenance.input:
        return Brings.DATA
    if recipe_digest == old.provenance.recipe and not guided:
        return Brings.NOTHING
    if recipe.readout not in (old.readout, reusable_readout(old)):
        return Brings.READOUT
    return Brings.OPTIONS
