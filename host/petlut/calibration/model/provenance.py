"""Where a table came from. It holds no date and no folder, so that equal inputs give equal files."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal


def as_tuples(value: Any) -> Any:
    """A value from JSON, with its lists as the tuples that they were."""
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


@dataclass(frozen=True)
class Provenance:
    # The fit.
    software: str | None = None
    flood_sha256: str | None = None
    iterations: int | None = None
    converged: bool | None = None
    photopeak_only: bool | None = None  # None for a table that was made from a flood
    pedestals_found: bool = False  # in the events, since nobody stated them

    # What a run into a folder adds. All but the first two are digests.
    source: str | None = None  # the input's file name
    position: int | None = None  # in its stack
    input: str | None = None
    recipe: str | None = None
    like: str | None = None
    pins_file: str | None = None
    grid_found: bool = False  # in the flood, since nobody stated it
    # What a rerun inherits, also where no gains were found.
    window_kev: tuple[int, int] | None = None
    read_with: tuple[tuple[str, object], ...] = ()  # the stated options that picked a recording's inputs
    emitter: str | None = None  # `--source`

    # A person's part.
    pinned_by_file: tuple[int, ...] = ()  # the crystals whose pins came from `pins_file`
    decision: Literal["accepted", "doubted"] | None = None
    # The fit before the first edit in review, from which every later one starts.
    first_centres: tuple[tuple[float, float], ...] = ()
    first_doubtful: tuple[int, ...] = ()
    imported_copy: str | None = None  # the mark, in `earlier/`, of the imported table that the edits replaced

    def stored(self) -> dict[str, Any]:
        """The fields that are set, as JSON values."""
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "Provenance":
        return cls(**{f.name: as_tuples(stored[f.name]) for f in fields(cls) if f.name in stored})
