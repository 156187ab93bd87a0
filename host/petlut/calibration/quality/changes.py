"""What differs between two fits of one block."""

from dataclasses import dataclass

import numpy as np

from petlut.calibration.result import Calibration
from petlut.support.arrays import Mask
from petlut.support.sentences import listed

_WORTH_SAYING = 0.0005  # share of the counts


@dataclass(frozen=True, eq=False)
class Changes:
    """The masks have one value for each crystal id."""

    renumbered: Mask  # alive, and now in a cell that had another id
    died: Mask
    revived: Mask
    moved: float  # the share of the new flood's counts that change crystal
    redrawn: bool  # whether any bin does

    @classmethod
    def between(cls, old: Calibration, new: Calibration) -> "Changes":
        height, width = shape = new.flood.shape
        before, total = old.cells_at(shape), new.flood.sum(dtype=np.float64)
        x, y = np.clip(new.centres, 0, [width - 1, height - 1]).astype(int).T
        was_dead, dead = old.crystals.dead, new.crystals.dead
        return cls(
            (before[y, x] != np.arange(len(x))) & (before[y, x] != new.cells_at(shape)[y, x]) & ~dead,
            dead & ~was_dead,
            was_dead & ~dead,
            float(new.flood[before != new.cells_at(shape)].sum(dtype=np.float64) / total) if total else 0.0,
            bool((before != new.cells_at(shape)).any()),
        )

    @property
    def any_crystal(self) -> bool:
        """Whether more has changed than the course of the boundaries."""
        return bool((self.renumbered | self.died | self.revived).any())

    @property
    def _only_redrawn(self) -> bool:
        return self.redrawn and not self.any_crystal and self.moved < _WORTH_SAYING

    def __str__(self) -> str:
        count = int(self.renumbered.sum())
        parts = {
            f"{count} of {self.renumbered.size} renumbered: {listed('crystal', self.renumbered)}.": count,
            f"Now dead: {listed('crystal', self.died)}.": self.died.any(),
            f"Now alive: {listed('crystal', self.revived)}.": self.revived.any(),
            f"{self.moved:.1%} of the counts change crystal.": self.moved >= _WORTH_SAYING,
            "Boundaries have moved, but next to no counts change crystal.": self._only_redrawn,
        }
        return " ".join(text for text, said in parts.items() if said) or "The table is as it was."
