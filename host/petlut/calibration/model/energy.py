"""What a calibration knows of energy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from petlut.support.arrays import Floats, Mask

_PER_CRYSTAL = ("photopeak", "resolution", "measured")


@dataclass(frozen=True, eq=False)
class Energy:
    """Each crystal's 511 keV photopeak, in units of A+B+C+D after pedestals."""

    photopeak: Floats  # always positive: estimated from the neighbours where not `measured`
    resolution: Floats  # FWHM over photopeak; NaN where not `measured`
    measured: Mask
    window_kev: tuple[int, int] = (425, 650)  # both ends inside

    def stored(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Its keys of a table file's header, and its arrays. Each array has a row for each crystal."""
        header = {"window_kev": [int(end) for end in self.window_kev]}
        return header, {name: getattr(self, name) for name in _PER_CRYSTAL}

    @classmethod
    def restored(cls, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "Energy | None":
        """From the whole header and the arrays of a table file; None if it has no gains."""
        if not (window := header.get("window_kev")):
            return None
        return cls(**{name: arrays[name] for name in _PER_CRYSTAL}, window_kev=(window[0], window[1]))
