"""The blocks that a user's files hold."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from petlut.calibration.recipe import Data
from petlut.contract.readout import Readout
from petlut.formats.arrays import stem
from petlut.formats.events import Recording
from petlut.formats.floods.acquired import readout_of, recorded_readout
from petlut.formats.floods.stacks import FloodRef
from petlut.formats.inputs import open_blocks
from petlut.formats.listing import folder_files, list_inputs
from petlut.formats.options import DEFAULTS, InputOptions
from petlut.formats.recordings.blocks import BlockRecording
from petlut.support.errors import InputError, PetlutError
from petlut.support.files import PathLike
from petlut.support.progress import progress

Inputs = PathLike | Iterable[PathLike]


@dataclass(frozen=True)
class Source:
    """One block's data, or the error that its file gave."""

    path: Path
    stem: str
    data: FloodRef | Recording | Exception
    position: int | None = None  # in its stack
    options: InputOptions = DEFAULTS  # with which the file was opened

    @property
    def block(self) -> str | None:
        """Its value in the file's block column."""
        return self.data.block if isinstance(self.data, BlockRecording) else None

    def load(self) -> Data:
        if isinstance(self.data, Exception):
            raise self.data
        return self.data.load() if isinstance(self.data, FloodRef) else self.data

    @property
    def recorded_readout(self) -> Readout | None:
        """What `petlut acquire` wrote into the file."""
        return recorded_readout(self.path)

    def readout(self, given: Readout) -> Readout:
        """`given`, completed by what the file records."""
        return readout_of(self.path, given)


def as_paths(inputs: Inputs) -> list[Path]:
    return [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(path) for path in inputs]


def printable(text: object) -> str:
    """File names may hold control characters, and bytes that are not UTF-8."""
    return re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", "_", str(text))


def explain(error: Exception) -> str:
    """Why one block of many failed."""
    if isinstance(error, OSError) and error.filename:
        return printable(f"{error.filename}: {error.strerror}.")
    return printable(error if isinstance(error, PetlutError | OSError) else f"Unexpected {error!r}.")


def as_name(text: str) -> str:
    """`text` as a file name, in the characters that this locale can spell."""
    encoding = sys.getfilesystemencoding()
    return re.sub(r"^\.|[/\\?]", "_", printable(text).encode(encoding, "replace").decode(encoding))


def place_of(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (links keep their own names)


def stated_options(options: InputOptions) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if value != getattr(DEFAULTS, name)}


def lasting(options: InputOptions) -> InputOptions:
    """The options that say how a file is read, without those that pick a part of it for one run."""
    return replace(options, dataset=None, only_block=None)


def _sources_in(path: Path, options: InputOptions) -> list[Source]:
    try:
        opened = open_blocks(path, options)
    except Exception as error:  # whatever is wrong with this file, the others are still worth reading
        return [Source(path, as_name(stem(path)), InputError(explain(error)))]
    stacked = len(opened) > 1 and isinstance(opened[0], FloodRef)
    blocks: Sequence[FloodRef | Recording] = opened
    return [
        Source(path, as_name(block.name), block, position if stacked else None, lasting(options))
        for position, block in enumerate(blocks)
    ]


def find_sources(
    inputs: Inputs,
    options: InputOptions,
    skip: Iterable[PathLike] = (),
    remembered: Mapping[Path, InputOptions] | None = None,
    precedents: Callable[[Path, InputOptions], InputOptions] | None = None,
) -> list[Source]:
    """Every block in these files and folders, once each. The files in `skip` are known to hold none.

    What `options` leaves open is completed by `precedents`, and then by `remembered`, which has the options
    with which these very files were read before.
    """
    files, sources = [], []
    for given in as_paths(inputs):
        try:
            files += folder_files(given) if given.is_dir() else [given]
        except (InputError, OSError) as error:
            sources.append(Source(given, as_name(given.resolve().name), InputError(explain(error))))
    skipped = {Path(path).resolve() for path in skip}
    for path in progress("Reading", list_inputs(files), unit="file"):
        if path.resolve() not in skipped:
            before = (remembered or {}).get(place_of(path), DEFAULTS)
            stated = stated_options(precedents(path, options) if precedents else options)
            sources += _sources_in(path, replace(before, **stated))
    if not sources:
        raise InputError("The inputs hold no floods or events. Give their files, or the folder they are in.")
    return sources


def file_digest(path: PathLike) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(data: Data) -> str:
    """A digest that changes with the data. A flood has the same one in every file format."""
    if isinstance(data, Recording):
        return data.digest()
    return hashlib.sha256(repr(data.shape).encode() + data.astype("<f4").tobytes()).hexdigest()
