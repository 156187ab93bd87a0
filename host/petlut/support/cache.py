"""Where compiled tools and simulators are kept, also for a user who has no home to write to."""

import atexit
import logging
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import platformdirs


def _writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@cache
def _for_this_run() -> Path:
    """Private and unguessable, since code is loaded from it."""
    folder = tempfile.mkdtemp(prefix="petlut-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    logging.getLogger(__name__).warning(
        "Your cache folder cannot be written, so every run compiles again, which takes minutes. "
        "Set PETLUT_CACHE to a folder of your own to keep the results."
    )
    return Path(folder)


def cache_folder() -> Path:
    """`$PETLUT_CACHE`, or the user's cache folder, or a temporary one. Anything in it may be deleted."""
    folder = Path(os.environ.get("PETLUT_CACHE") or platformdirs.user_cache_dir("petlut")).resolve()
    return folder if _writable(folder) else _for_this_run()


def yowasp_environment(package: str) -> dict[str, str]:
    """The environment for a tool of this YoWASP package, which fails if it cannot cache itself."""
    own = Path(os.environ.get("YOWASP_CACHE_DIR") or platformdirs.user_cache_dir("YoWASP", appauthor=False))
    if os.access(own / package, os.R_OK) or _writable(own):
        return dict(os.environ)
    return os.environ | {"YOWASP_CACHE_DIR": str(cache_folder() / "yowasp")}
