"""What a calibration knows of energy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.contract import energy as contract
from petlut.contract.readout import Readout
from petlut.support.arrays import Floats, Mask

_PER_CRYSTAL = ("photopeak", "resolution", "measured")
_OPTIONAL = ("saturation", "efficiency", "photopeak_error")  # format 1 has none of them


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
    source: str | None = None  # one of `contract.energy.SOURCES`, if it was stated
    photopeak_error: Floats | None = None  # its standard error, as a share; NaN where not `measured`

    @property
    def trims(self) -> tuple[float, ...] | None:
        """What to multiply each input's gain by, to balance the block."""
        return self.tube_gains and tuple(1 / gain for gain in self.tube_gains)

    def words(self, readout: Readout) -> tuple[NDArray[np.uint16], int]:
        """Each crystal's gain word and the block's bend word, as a board holds them."""
        peaks, bits = self.photopeak / readout.energy_unit, readout.energy_bits
        return contract.gains(peaks, bits, self.saturation), contract.bend(peaks, bits, self.saturation)

    @classmethod
    def of_words(cls, gains: ArrayLike, bend: int, readout: Readout, window_kev: tuple[int, int]) -> "Energy":
        """What a board's words stand for. `words` gives the same ones again."""
        peaks, saturation = contract.photopeaks_of(gains, bend, readout.energy_bits)
        unknown = np.full(peaks.size, np.nan)
        return cls(peaks * readout.energy_unit, unknown, np.zeros(peaks.size, bool), window_kev, saturation)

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
            arrays.get("photopeak_error"),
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
    whole_to: Floats | None = (
        None  # the energy at which each crystal begins to clip; infinite if it never does
    )

    @property
    def edges(self) -> Floats:
        """One more than there are bins. Bins grow with energy, so plot `counts / np.diff(edges)`."""
        return self.lowest * np.exp(self.step * np.arange(self.counts.shape[1] + 1))

    def stored(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Its key of a table file's header, and its arrays. Each array has a row for each crystal."""
        keys = {name: getattr(self, name) for name in ("lowest", "step", "clipped", "doubts", "remarks")}
        arrays = {"spectra": self.counts, "fitted_spectra": self.fitted, "whole_to": self.whole_to}
        return {"spectra": keys}, {name: array for name, array in arrays.items() if array is not None}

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
            arrays.get("whole_to"),
        )
