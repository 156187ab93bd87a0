"""BIDS file names and JSON sidecars."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from petlut.support.arrays import Floats
from petlut.support.errors import InputError
from petlut.support.files import PathLike, write_atomically

MAX_SIDECAR_BYTES = 16 << 20
SCAN_ENTITIES = ("sub", "ses", "task", "trc", "rec", "run")
# Two reconstructions of one scan share their blood.
_INJECTION_ENTITIES = tuple(name for name in SCAN_ENTITIES if name != "rec")


def stem(path: PathLike) -> str:
    """A file's name without its extension, which may be a double one such as .nii.gz."""
    file = Path(path)
    return Path(file.stem).stem if file.suffix.lower() in (".gz", ".bz2") else file.stem


def paths(given: PathLike | Sequence[PathLike] | None) -> list[Path]:
    """An argument that may be one file, several or none."""
    return [Path(path) for path in ([given] if isinstance(given, str | os.PathLike) else given or [])]


def beside(path: PathLike, extension: str) -> Path:
    return Path(path).with_name(stem(path) + extension)


def entities(path: PathLike) -> dict[str, str]:
    pairs = (part.partition("-") for part in stem(path).split("_"))
    return {key: value for key, dash, value in pairs if dash}


def identity(path: PathLike) -> dict[str, str]:
    """The entities that tell one injection from another, from a file's name or else its BIDS folders."""
    found: dict[str, str] = {}
    for folder in Path(path).absolute().parents[:3]:
        if re.fullmatch(r"(sub|ses)-[A-Za-z0-9+]+", folder.name):
            found |= entities(folder)
    found |= entities(path)
    return {name: found[name] for name in _INJECTION_ENTITIES if name in found}


def conflict(first: Mapping[str, str], second: Mapping[str, str]) -> tuple[str, str] | None:
    """The first entity that both have with different values, as each spells it."""
    for name, value in first.items():
        if second.get(name, value).casefold() != value.casefold():
            return f"{name}-{value}", f"{name}-{second[name]}"
    return None


def pet_sidecars(path: PathLike) -> list[Path]:
    """The sidecars that describe a PET image or its curves, from the most general to the file's own.

    By BIDS's inheritance these are each `_pet.json` whose entities the file's name has too, in its folder
    or above it in the dataset. A derivative also draws on the raw scan's, for what its own leave out.
    """
    folder = Path(path).absolute().parent
    own = entities(path)
    folders = [folder]
    subject = next((up for up in [folder, *folder.parents[:2]] if up.name == f"sub-{own.get('sub')}"), None)
    if subject is not None:
        inside = folder.relative_to(subject.parent)
        roots = [subject.parent, *(up.parent for up in subject.parents[:2] if up.name == "derivatives")]
        folders = [root / part for root in roots for part in (inside, *inside.parents)]
    found = []
    for place in reversed(folders if "sub" in own else []):
        matching = [
            file
            for file in sorted(place.glob("*pet.json"), key=lambda file: len(file.name))
            if stem(file).split("_")[-1] == "pet"
            and all(key in SCAN_ENTITIES and own.get(key) == value for key, value in entities(file).items())
            and len(entities(file)) == stem(file).count("_")
        ]
        found += matching
    nearest = beside(path, ".json").absolute()
    return [file for file in found if file != nearest] + ([nearest] if nearest.is_file() else [])


@dataclass(frozen=True)
class Sidecar:
    """A JSON sidecar's fields. A field that is null, empty or `n/a` counts as absent."""

    name: str = "the sidecar"
    fields: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, *files: PathLike) -> "Sidecar":
        """Later files override earlier ones."""
        fields: dict[str, Any] = {}
        for path in map(Path, files):
            if path.stat().st_size > MAX_SIDECAR_BYTES:
                raise InputError(f"{path} is larger than the {MAX_SIDECAR_BYTES >> 20} MiB a sidecar may be.")
            try:
                content = json.loads(path.read_bytes())
            except (ValueError, RecursionError) as error:
                raise InputError(f"{path} is not valid JSON: {error}.") from None
            if not isinstance(content, dict):
                raise InputError(f"{path} is not a sidecar: it must hold one JSON object.")
            fields |= {
                key.strip().casefold(): value
                for key, value in content.items()
                if value not in (None, "", "n/a")
            }
        return cls(str(files[-1]), fields) if files else cls()

    def __contains__(self, key: str) -> bool:
        return key.casefold() in self.fields

    def _wrong(self, key: str, wanted: str) -> InputError:
        return InputError(
            f"{key} in {self.name} must be {wanted}, not {str(self.fields[key.casefold()])[:60]}."
        )

    def text(self, key: str) -> str | None:
        return str(self.fields[key.casefold()]).strip() if key in self else None

    def flag(self, key: str) -> bool | None:
        if key not in self:
            return None
        try:
            return {"true": True, "1": True, "false": False, "0": False}[str(self.text(key)).casefold()]
        except KeyError:
            raise self._wrong(key, "true or false") from None

    def numbers(self, key: str) -> Floats:
        try:
            values = np.atleast_1d(np.array(self.fields[key.casefold()], dtype=float).squeeze())
        except (TypeError, ValueError, OverflowError):
            values = np.array([math.nan])
        if values.ndim != 1 or not values.size or not np.isfinite(values).all():
            raise self._wrong(key, "given in numbers")
        return values

    def number(self, key: str) -> float | None:
        if key not in self:
            return None
        if len(values := self.numbers(key)) != 1:
            raise self._wrong(key, "one number")
        return float(values[0])

    def under(self, key: str) -> "Sidecar":
        """The fields of a nested object, such as those that describe a table's column."""
        entry = self.fields.get(key.casefold())
        nested = entry if isinstance(entry, dict) else {}
        return Sidecar(self.name, {k.casefold(): v for k, v in nested.items() if v not in (None, "", "n/a")})

    def units_of(self, column: str) -> str | None:
        return self.under(column).text("Units")


def write_sidecar(described: PathLike, fields: Mapping[str, Any]) -> None:
    write_atomically(beside(described, ".json"), json.dumps(fields, indent=2) + "\n")
