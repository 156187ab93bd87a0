"""Edits that were made in the review page and not yet saved.

Each is kept beside the tables as it is made, so that it outlives the tab and the server. No table changes.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from petlut.calibration.result import Calibration, Corrections
from petlut.report.server import Json, reading_request
from petlut.support.errors import InputError
from petlut.support.files import write_atomically


def edits_as_json(edits: Corrections) -> Json:
    pins = {str(crystal): list(place) for crystal, place in sorted(edits.pins.items())}
    return {"pins": pins, "dead": sorted(edits.dead), "alive": sorted(edits.alive)}


def edits_from_json(edits: Json) -> Corrections:
    pins = {int(crystal): (float(x), float(y)) for crystal, (x, y) in edits["pins"].items()}
    return Corrections(pins, frozenset(map(int, edits["dead"])), alive=frozenset(map(int, edits["alive"])))


@dataclass(frozen=True)
class Draft:
    """`edits`, and enough of the table that they were made on to lay them over a newer one."""

    grid: str
    shape: tuple[int, int]  # of the flood
    saved: Corrections
    edits: Corrections

    @classmethod
    def on(cls, table: Calibration, edits: Corrections) -> "Draft":
        height, width = table.flood.shape
        return cls(str(table.lattice), (height, width), table.corrections, edits)

    @classmethod
    def from_json(cls, draft: Json) -> "Draft":
        with reading_request():
            height, width = (max(int(side), 1) for side in draft["shape"])
            saved, edits = edits_from_json(draft["saved"]), edits_from_json(draft["edits"])
            return cls(str(draft["grid"]), (height, width), saved, edits)

    def as_json(self) -> Json:
        saved, edits = edits_as_json(self.saved), edits_as_json(self.edits)
        return {"grid": self.grid, "shape": self.shape, "saved": saved, "edits": edits}

    @property
    def unsaved(self) -> bool:
        return edits_as_json(self.edits) != edits_as_json(self.saved)

    def _edited_crystals(self) -> Iterator[int]:
        saved, edits = self.saved, self.edits
        yield from (crystal for crystal, _ in saved.pins.items() ^ edits.pins.items())
        yield from (saved.dead ^ edits.dead) | (saved.alive ^ edits.alive)

    def over(self, table: Calibration) -> Corrections:
        """`table`'s own corrections, but the draft's for each crystal that it has edited."""
        if str(table.lattice) != self.grid:
            raise InputError(f"They were made for {self.grid} crystals, and the table has {table.lattice}.")
        mine, theirs, edited = self.edits, table.corrections, frozenset(self._edited_crystals())
        down, across = (new / old for new, old in zip(table.flood.shape, self.shape, strict=True))
        pins = {crystal: place for crystal, place in theirs.pins.items() if crystal not in edited}
        pins |= {
            crystal: (x * across, y * down) for crystal, (x, y) in mine.pins.items() if crystal in edited
        }
        dead, alive = theirs.dead - edited | mine.dead & edited, theirs.alive - edited | mine.alive & edited
        return Corrections(pins, dead, alive=alive)


@dataclass(frozen=True)
class Drafts:
    """The drafts of a folder of tables."""

    directory: Path

    @property
    def _folder(self) -> Path:
        return self.directory / ".petlut" / "drafts"

    def _path(self, block: str) -> Path:
        return self._folder / f"{block}.json"

    def blocks(self) -> set[str]:
        return {path.stem for path in self._folder.glob("*.json")}

    def get(self, block: str) -> Draft | None:
        with suppress(FileNotFoundError, ValueError):
            return Draft.from_json(json.loads(self._path(block).read_bytes()))
        return None

    def keep(self, block: str, draft: Draft) -> None:
        if draft.unsaved:
            write_atomically(self._path(block), json.dumps(draft.as_json()))
        else:
            self._path(block).unlink(missing_ok=True)

    def add(self, block: str, saved: Calibration, before: Corrections, now: Corrections) -> None:
        """Keep one tab's step from `before` to `now`, beside what other tabs have done to other crystals."""
        step, kept = replace(Draft.on(saved, now), saved=before), self.get(block)
        edits = kept.over(saved) if kept and kept.grid == step.grid else saved.corrections
        for draft in (Draft.on(saved, before), step):
            edits = draft.over(replace(saved, corrections=edits))
        self.keep(block, Draft.on(saved, edits))

    def settle(self, block: str, saved: Calibration) -> None:
        """Drop the draft of a table that was just saved, unless it holds another tab's edits for it."""
        draft = self.get(block)
        if not (draft and draft.grid == str(saved.lattice) and Draft.on(saved, draft.over(saved)).unsaved):
            self._path(block).unlink(missing_ok=True)
