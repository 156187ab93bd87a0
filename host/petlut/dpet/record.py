"""What reproduces a result: petlut's version, the settings, and every file that was read."""

import hashlib
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import numpy as np

from petlut.dpet.options import lone_name
from petlut.dpet.study import bids, label_names
from petlut.dpet.study.blood_tables import other_recordings
from petlut.dpet.study.dataset import reference_table
from petlut.dpet.study.volumes import EQUAL, table_beside

Setting = str | int | float | bool | list["Setting"] | dict[str, "Setting"]

_FILE_KEYWORDS = ("seeds", "labels", "mask", "blood", "sidecar", "frames", "volumes", "names")
_IN_MEMORY = "(given in memory)"


@dataclass(frozen=True)
class Record:
    """A call of `fit` or `segment`: its keywords, the positional one first, and its files' SHA-256."""

    command: str = ""
    settings: Mapping[str, Setting] = field(default_factory=dict)
    inputs: Mapping[str, str] = field(default_factory=dict)

    def command_line(self) -> str | None:
        """The same call for a POSIX shell, less its outputs; None if an input was no file."""
        if (
            not self.command
            or _IN_MEMORY in self.settings.values()
            or isinstance(self.settings.get("names"), dict)
        ):
            return None
        (_, source), *options = self.settings.items()
        words = [word for name, value in options for word in _words(f"--{name.replace('_', '-')}", value)]
        return shlex.join(["petlut", self.command, str(source), *words])

    def fields(self) -> dict[str, object]:
        """For a JSON sidecar."""
        fields: dict[str, object] = {"SoftwareName": "petlut", "SoftwareVersion": metadata.version("petlut")}
        if line := self.command_line():
            fields["CommandLine"] = line
        if self.command:
            inputs = [{"Path": path, "SHA256": digest} for path, digest in self.inputs.items()]
            fields |= {"Function": self.command, "Settings": dict(self.settings), "Inputs": inputs}
        return fields


def _words(option: str, value: Setting) -> list[str]:
    if isinstance(value, dict):
        joined = ("+".join(map(str, each)) if isinstance(each, list) else each for each in value.values())
        value = [f"{name}={parts}" for name, parts in zip(value, joined, strict=True)]
    if isinstance(value, list) and option == "--fwhm":
        value = ",".join(map(str, value))
    if isinstance(value, list):
        return [word for each in value for word in _words(option, each)]
    if value is True:
        return [option]
    return [f"{option}={value}"] if str(value).startswith("-") else [option, str(value)]


def _plain(value: object, is_file: bool) -> Setting:
    if isinstance(value, np.generic | np.ndarray) and not is_file:
        value = value.tolist()
    if isinstance(value, str | os.PathLike):
        return str(Path(value).absolute()) if is_file and str(value) != EQUAL else str(value)
    if isinstance(value, Mapping):
        return {str(name): _plain(each, is_file) for name, each in value.items()}
    if isinstance(value, Sequence):
        return [_plain(each, is_file) for each in value]
    return value if isinstance(value, int | float) else _IN_MEMORY


def files_read(settings: Mapping[str, Setting]) -> Iterator[Path]:
    """The files that the settings name, and those that are found beside them."""
    source, *_ = settings
    for name in (source, *_FILE_KEYWORDS):
        given = settings.get(name, [])
        for file in (Path(str(each)) for each in (given if isinstance(given, list) else [given])):
            if not file.is_absolute():
                continue
            yield file
            if name == source:
                yield from [] if "sidecar" in settings else bids.pet_sidecars(file)
                mask = lone_name(settings.get("reference"))
                yield from filter(None, [table_beside(file), reference_table(file, mask) if mask else None])
            elif name == "blood":
                recordings = [file, *([] if "blood_as_given" in settings else other_recordings(file))]
                yield from recordings + [bids.beside(each, ".json") for each in recordings]
            elif name in ("labels", "seeds"):
                yield from [] if "names" in settings else filter(None, [label_names.table_beside(file)])


def record_of(command: str, **keywords: object) -> Record:
    """Describe a call by its keywords as they were given, with the positional one first."""
    first, *_ = keywords
    settings = {
        name: _plain(value, name in (first, *_FILE_KEYWORDS))
        for name, value in keywords.items()
        if value is not None and value is not False and not (isinstance(value, list | dict) and not value)
    }
    inputs = {}
    for file in filter(Path.is_file, dict.fromkeys(files_read(settings))):
        with file.open("rb") as opened:
            inputs[str(file)] = hashlib.file_digest(opened, "sha256").hexdigest()
    return Record(command, settings, inputs)
