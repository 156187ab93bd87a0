"""Where a table came from. It holds no date and no folder, so that equal inputs give equal files."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal


@dataclass(frozen=True)
class Provenance:
    # The fit.
    software: str | None = None
    flood_sha256: str | None = None
    iterations: int | None = None
    converged: bool | None = None
    photopeak_only: bool | None = None  # None for a table that was made from a flood

    # What a run into a folder adds. All but the first two are digests.
    source: str | None = None  # the input's file name
    position: int | None = None  # in its stack
    input: str | None = None
    recipe: str | None = None
    like: str | None = None
    pins_file: str | None = None

    # A person's part.
    pinned_by_file: tuple[int, ...] = ()  # the crystals whose pins came from `pins_file`
    decision: Literal["accepted", "doubted"] | None = None

    def stored(self) -> dict[str, Any]:
        """The fields that are set, as JSON values."""
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "Provenance":
        known = {f.name: stored[f.name] for f in fields(cls) if f.name in stored}
        return cls(**{**known, "pinned_by_file": tuple(known.get("pinned_by_file", ()))})
