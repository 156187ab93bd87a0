"""Writing files so that a reader sees the old contents or the new, never a part."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path

from petlut.support.errors import InputError

PathLike = str | os.PathLike[str]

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


@contextmanager
def replacing_together(stale: Iterable[PathLike] = ()) -> Iterator[None]:
    """Hold back every file that this thread writes in the block, and put all in place at its end, or none.

    The `stale` files, such as outputs of an earlier run, are then deleted unless they were written anew.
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
