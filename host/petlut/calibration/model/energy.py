"""What a calibration knows of energy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.support.arrays import Floats, Mask

_PER_CRYSTAL = ("photopeak", "resolution", "measured")
_OPTIONAL = ("saturation", "efficiency")  # format 1 has neither


@dataclass(frozen=True, eq=False)
class Energy:
    """Each crystal's gain. Photopeaks are the readout's energy at 511 keV, above the pedestals."""

    photopeak: Floats  # in the input's own unit; estimated from the neighbours where not `measured`
    resolution: Floats  # FWHM over 511 keV, with saturation undone; NaN where not `measured`
    measured: Mask
    window_kev: tuple[int, int] = (425, 650)  # both ends inside
    saturation: Floats | None = None  # the share of the signal lost at 511 keV; None for a straight scale
    efficiency: Floats | None = None  # events inside the window, over the mean of the live crystals
    tube_gains: tuple[float, ...] | None = None  # one for each input, over their mean
    source: str | None = None  # whose lines gave the gains: one of `contract.energy.SOURCES`

    @property
    def trims(self) -> tuple[float, ...] | None:
        """What to multiply each input's gain by, to balance the block."""
        return self.tube_gains and tuple(1 / gain for gain in self.tube_gains)

    def stored(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Its keys of a table file's header, and its arrays. Each array has a row for each crystal."""
        header = {
            "window_kev": [int(end) for end in self.window_kev],
            "tube_gains": self.tube_gains,
            "source": self.source,
        }
        arrays = {name: getattr(self, name) for name in _PER_CRYSTAL + _OPTIONAL}
        return header, {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def restored(cls, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "Energy | None":
        """From the whole header and the arrays of a table file; None if it has no gains."""
        if not (window := header.get("window_kev")):
            return None
        return cls(
            arrays["photopeak"],
            arrays["resolution"],
            arrays["measured"],
            (window[0], window[1]),
            arrays.get("saturation"),
            arrays.get("efficiency"),
            tuple(header.get("tube_gains") or ()) or None,
            header.get("source"),
        )


@dataclass(frozen=True, eq=False)
class Spectra:
    """What a recording showed, kept whether or not it gave gains."""

    counts: NDArray[np.float32]  # [crystal, bin]
    fitted: NDArray[np.float32]  # the model's counts in the same bins; 0 where it was not fitted
    lowest: float  # the first bin's lower edge, in the unit of the photopeaks
    step: float  # the logarithm of the ratio of one edge to the one before
    clipped: int = 0  # events that were left out, because an input was at the end of its range
    doubts: tuple[str, ...] = ()  # of the readout or the gains; any one puts the block under review
    remarks: tuple[str, ...] = ()

    @property
    def edges(self) -> Floats:
        """One more than there are bins. Bins grow with energy, so plot `counts / np.diff(edges)`."""
        return self.lowest * np.exp(self.step * np.arange(self.counts.shape[1] + 1))

    def stored(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Its key of a table file's header, and its arrays. Each array has a row for each crystal."""
        keys = {name: getattr(self, name) for name in ("lowest", "step", "clipped", "doubts", "remarks")}
        return {"spectra": keys}, {"spectra": self.counts, "fitted_spectra": self.fitted}

    @classmethod
    def restored(cls, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "Spectra | None":
        """From the whole header and the arrays of a table file; None if it holds no spectra."""
        if not (keys := header.get("spectra")):
            return None
        return cls(
            arrays["spectra"],
            arrays["fitted_spectra"],
            float(keys["lowest"]),
            float(keys["step"]),
            int(keys["clipped"]),
            tuple(keys["doubts"]),
            tuple(keys["remarks"]),
        )
