"""Writing files so that a reader sees the old contents or the new, never a part."""

import filecmp
import hashlib
import logging
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path

from petlut.support.errors import InputError

PathLike = str | os.PathLike[str]

EARLIER = "earlier"  # the folder, beside a file, for what it has replaced

# Inside `replacing_together`: for each target, the finished scratch file that waits to take its place.
_waiting: ContextVar[dict[Path, Path] | None] = ContextVar("waiting", default=None)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block ends without an error.

    The scratch name ends as the real one does, for libraries that pick a format by suffix.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not an ordinary file. Give the name of a file to write.")
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{secrets.token_hex(4)}-{target.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if (waiting := _waiting.get()) is None:
            scratch.replace(target)
        else:
            waiting.setdefault(target, scratch)
            scratch.replace(waiting[target])
    except BaseException:
        scratch.unlink(missing_ok=True)
        raise


def mark_of(*paths: Path) -> str:
    """A short name for the contents of these files."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:8]


def earlier_copy(path: Path, mark: str) -> Path:
    return path.parent / EARLIER / f"{path.stem}-{mark}{path.suffix}"


def keep_earlier(*paths: Path) -> None:
    """Copy files that are about to be replaced, and say where to. Several keep their names, in one folder."""
    if not (files := [path for path in paths if path.is_file() and path.stat().st_size]):
        return
    first, mark, alone = files[0], mark_of(*files), len(files) == 1
    place = earlier_copy(first, mark) if alone else first.parent / EARLIER / mark
    for path in files:
        with replacing(place if alone else place / path.name) as scratch:
            shutil.copyfile(path, scratch)
    logging.getLogger(__name__).info("What was there is kept as %s.", place)


@contextmanager
def replacing_together(stale: Iterable[PathLike] = (), *, keep: bool = False) -> Iterator[None]:
    """Hold back every file that this thread writes in the block, and put all in place at its end, or none.

    The `stale` files, such as outputs of an earlier run, are then deleted unless they were written anew.
    With `keep`, the files that are replaced go to `keep_earlier`, unless none of them changes.
    """
    waiting: dict[Path, Path] = {}
    outer, token = _waiting.get(), _waiting.set(waiting)

    def put_in_place() -> None:
        for target, scratch in waiting.items():
            if scratch.exists():
                with replacing(target) if outer is not None else nullcontext(target) as place:
                    scratch.replace(place)

    try:
        try:
            yield
        finally:
            _waiting.reset(token)
        if keep and any(old.exists() and not filecmp.cmp(old, new, False) for old, new in waiting.items()):
            keep_earlier(*waiting)
        try:
            put_in_place()
        except KeyboardInterrupt:  # too late to turn back
            put_in_place()
            raise
        for path in stale:
            if Path(path).resolve() not in waiting:
                Path(path).unlink(missing_ok=True)
    finally:
        for scratch in waiting.values():
            scratch.unlink(missing_ok=True)


def as_written(path: Path) -> Path:
    """Where to read what was last written to `path`, which `replacing_together` may be holding back."""
    waiting = _waiting.get()
    return waiting.get(path.resolve(), path) if waiting else path


def write_atomically(path: PathLike, contents: bytes | str) -> None:
    """Write bytes, or text as UTF-8."""
    with replacing(path) as scratch:
        scratch.write_bytes(contents.encode() if isinstance(contents, str) else contents)
