"""Seeds that were painted and not yet saved. They are kept beside the output, and so outlive the tab."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from petlut.report.painting import Painting
from petlut.support.files import PathLike, mark_of, write_atomically


class KeptSeeds(NamedTuple):
    painting: Painting
    version: str  # of the saved seeds that they were painted over


class SeedDraft:
    """The draft of one command: another image, output or starting point has a draft of its own."""

    def __init__(self, pet: PathLike, output: Path, start: PathLike | None) -> None:
        inputs = b"\0".join(os.fsencode(Path(path).resolve()) for path in (pet, start) if path)
        name = f"{output.name}-{hashlib.sha256(inputs).hexdigest()[:8]}.json"
        self._path = output.parent / ".petlut" / "seeds" / name

    @property
    def mark(self) -> str | None:
        """Names the draft as it is now. None if there is none."""
        return mark_of(self._path) if self._path.exists() else None

    def is_free_for(self, seen: object) -> bool:
        """Whether a tab that last read or wrote the draft with this mark would undo no other tab's work."""
        return self.mark in (None, seen)

    def get(self, shape: tuple[int, ...]) -> KeptSeeds | None:
        with suppress(OSError, ValueError):
            draft = json.loads(self._path.read_bytes())
            return KeptSeeds(Painting.from_json(draft, shape), str(draft.get("version")))
        return None

    def keep(self, painting: Painting, version: str) -> None:
        write_atomically(self._path, json.dumps({"seeds": painting.as_json(), "version": version}))

    def drop(self) -> None:
        self._path.unlink(missing_ok=True)
