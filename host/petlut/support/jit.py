"""Compiled kernels: cached on disk, and announced when they have to be compiled."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in LLVM's "fast" set but the assumption that no value is NaN or infinite.
_REORDER_FLOATS = {"nsz", "arcp", "contract", "afn", "reassoc"}


def kernel(function: Function) -> Function:
    """Compile `function` on first use. It releases the GIL, and divides by zero as NumPy does."""
    options: dict[str, Any] = {"error_model": "numpy", "fastmath": _REORDER_FLOATS}
    compiled = numba.njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # neither the install nor the home is writable: compile in every run
        compiled.enable_caching()
    return cast(Function, compiled)


class _Announcer(event.Listener):
    def __init__(self) -> None:
        self._announced: set[str] = set()

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__
        if module.startswith("petlut") and module not in self._announced:
            self._announced.add(module)
            logging.getLogger(__name__).info("Compiling the kernels of %s (first run only)", module)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
