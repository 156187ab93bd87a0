"""Which files to open, given files and folders."""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from petlut.formats.inputs import may_hold_data, open_input
from petlut.formats.recordings import compass
from petlut.support.errors import InputError
from petlut.support.files import PathLike


def natural(name: str) -> list[str]:
    """A sorting key that puts block2 before block10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name.casefold())]


def folder_files(folder: Path) -> list[Path]:
    """The files that may be floods or recordings."""
    visible = [path for path in folder.iterdir() if not path.name.startswith(".") and not path.is_dir()]
    visible.sort(key=lambda path: (natural(path.stem), path))
    files = list(filter(may_hold_data, visible))
    if not files:
        raise InputError(f"{folder} has no flood or event files. Name the files themselves.")
    if others := sorted({path.name for path in visible} - {path.name for path in files}):
        logging.getLogger(__name__).info(
            "Passed over in %s, as other kinds of file: %d, such as %r. Name any that hold data.",
            folder,
            len(others),
            others[0],
        )
    return files


def _run_partners(path: Path) -> list[Path]:
    """The files that are read along with a CoMPASS file. An unreadable file is reported when it is opened."""
    if path.suffix.lower() in (".bin", ".csv", ".root"):
        with suppress(InputError, OSError):
            in_parts = "@" in path.name or path.with_stem(f"{path.stem}_1").exists()
            if in_parts and isinstance(open_input(path), compass.CompassRecording):
                return [file for files in compass.run_files(path) for file in files]
    return []


def list_inputs(paths: Iterable[PathLike]) -> list[Path]:
    """The files to open: each once, a folder's floods and recordings, and one file of each CoMPASS run."""
    files = [file for path in map(Path, paths) for file in (folder_files(path) if path.is_dir() else [path])]
    kept: dict[Path, Path] = {}
    covered: set[Path] = set()
    for file in files:
        if (real := file.parent.resolve() / file.name) not in covered:
            partners = {real.with_name(partner.name) for partner in _run_partners(file)}
            for partner in partners:
                kept.pop(partner, None)
            kept[real] = file
            covered |= {real, *partners}
    return list(kept.values())
