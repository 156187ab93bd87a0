"""How the gains of a block's tubes or SiPMs compare."""

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.model.lattice import Lattice
from petlut.contract.readout import Readout
from petlut.support.arrays import Floats, Mask

_SENSOR_TOLERANCE = 0.02  # of the array's side, between a sensor and another's mirror image


def _mirrors(places: Floats, tolerance: float, *, square: bool) -> NDArray[np.bool_]:
    """[one, other]: whether a flip or, in a square, a quarter turn takes one place to the other."""
    apart = np.abs(places - (places.min(axis=0) + places.max(axis=0)) / 2)
    if square:
        apart = np.sort(apart, axis=1)
    return np.asarray((np.abs(apart[:, None] - apart) <= tolerance).all(axis=2))


def tube_gains(signals: Floats, seen: Mask, lattice: Lattice, readout: Readout) -> tuple[float, ...] | None:
    """Each input's gain, from [crystal, input] signals at 511 keV; None if too few crystals are `seen`.

    A block is symmetric, so inputs that are one another's mirror images collect equal amounts of light,
    taken over crystals that are. Each gain is relative to the mean of its mirror images.
    """
    if readout.kind == "positions":
        return None
    seen = ~(_mirrors(lattice.places, 0.1, square=False) @ ~seen)
    if not seen.any():
        return None
    alike = np.ones((readout.channels, readout.channels), bool)
    if readout.sensors:
        sensors = np.array(readout.sensors)
        sides = np.ptp(sensors, axis=0)
        square = lattice.span[0] == lattice.span[1]
        alike = _mirrors(sensors / sides, _SENSOR_TOLERANCE, square=square)
    collected = signals[seen].mean(axis=0) + 1e-9
    return tuple((collected * alike.sum(axis=1) / (alike @ collected)).tolist())
