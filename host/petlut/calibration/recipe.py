"""The settings that decide what table an input gives."""

import hashlib
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.calibrator import calibrate
from petlut.calibration.methods import DEFAULT_METHOD, METHODS
from petlut.calibration.model.energy import Energy
from petlut.calibration.model.lattice import Grid, Lattice
from petlut.calibration.result import Calibration, Corrections
from petlut.contract.energy import SOURCES, checked_window
from petlut.contract.readout import Readout, checked_bits
from petlut.formats.events import Recording
from petlut.formats.options import InputOptions
from petlut.support.errors import InputError

Data = NDArray[np.generic] | Recording  # a flood, (N, 4) events, or a file of them

_NARROWEST_FLOOD = 16  # bins
_MOST_OBLONG = 32  # a flood's rows over its columns
_VERSION = metadata.version("petlut")


def flood_shape(data: Data) -> tuple[int, ...] | None:
    """None if `data` are events."""
    if isinstance(data, Recording) or data.dtype.names or data.ndim != 2:
        return None
    rows, columns = data.shape
    return None if columns < _NARROWEST_FLOOD or rows > _MOST_OBLONG * columns else data.shape


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Recipe:
    grid: "Grid | None"
    method: str = DEFAULT_METHOD
    bits: int | None = None
    readout: Readout = field(default_factory=Readout)
    downsample: int = 1
    noise_floor: float = 0.0
    options: InputOptions = field(default_factory=InputOptions)
    photopeak_only: bool = False
    window_kev: tuple[int, int] = Energy.window_kev
    source: str | None = None

    def __post_init__(self) -> None:
        """Refuse at once what would otherwise fail every block of a scanner, one by one."""
        if self.method not in METHODS:
            raise InputError(f"The method is one of {', '.join(METHODS)}, not {self.method!r}.")
        if self.bits is not None:
            checked_bits(self.bits)
        if self.downsample < 1 or not self.noise_floor >= 0:
            raise InputError("The down-sampling factor must be 1 or more, and the noise floor 0 or more.")
        if self.source not in (None, *SOURCES):
            raise InputError(f"The source is one of {', '.join(SOURCES)}, not {self.source!r}.")
        object.__setattr__(self, "window_kev", checked_window(self.window_kev))
        object.__setattr__(self, "grid", None if self.grid is None else Lattice.of(self.grid))

    def _arguments(self, *, events: bool) -> dict[str, Any]:
        names = ["method", "bits", "readout", "downsample", "noise_floor"]
        names += ["photopeak_only", "window_kev", "source"] if events else []
        return {name: getattr(self, name) for name in names}

    def digest(self, data: Data, like: str | None) -> str:
        events = flood_shape(data) is None
        settings = _VERSION, self.grid, like, self._arguments(events=events), self.options if events else None
        return digest(settings)

    def fit(self, data: Data, like: Calibration | None, corrections: Corrections) -> Calibration:
        if not isinstance(data, Recording) and flood_shape(data):
            arguments = self._arguments(events=False)
            return calibrate(data, self.grid, like=like, corrections=corrections, **arguments)
        from petlut.calibration.recording import calibrate_events

        arguments = self._arguments(events=True)
        return calibrate_events(data, self.grid, like=like, corrections=corrections, **arguments)
