"""Which of four inputs is which, as the events show it.

Four inputs can be split into two pairs in three ways, and each split has a contrast: one pair's share of the
light less the other's. Two of the contrasts carry an event's position. The third varies much less. It is that
of the diagonals, AD against BC, or in a row and column network that of X against Y. In the network the other
two are x + y and x - y, and so draw a diamond where corners draw a square.

Mirror images and quarter turns of the right cabling look alike, so as few inputs as possible are moved.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from petlut.contract.readout import CORNERS, Kind, Readout
from petlut.support.arrays import Floats

_CONTRASTS = np.array([[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])
# The corner order for each contrast, if that is the one that varies least.
_ORDERS: dict[Kind, tuple[str, ...]] = {"corners": ("ADCB", "ABDC", "ABCD"), "xy": ("ABCD", "ACBD", "ACDB")}
_FEWEST_EVENTS = 1000
_LOWEST = 0.001  # the quantile of an input that stands in for an unknown pedestal
_CLEARLY_LEAST = 0.75  # of the next contrast's spread; the diagonals' has about half
_LEAST_WIDTH = 0.5  # of the flood's length; a single row of crystals has only noise to choose by
_DIAMOND = -0.2  # the correlation of |x| and |y|, which is 0 in a square and -0.5 in a diamond
_PRODUCT = 0.5  # the diagonals' contrast follows x times y more closely than this, however round the flood


def correlation(a: Floats, b: Floats) -> float:
    """0 if either is constant."""
    spread = a.std() * b.std()
    return float(np.mean((a - a.mean()) * (b - b.mean())) / spread) if spread else 0.0


def likely_cabling(codes: NDArray[np.uint16], readout: Readout) -> Readout:
    """`readout`, unless it has the default corner order, and the events clearly show another cabling."""
    if readout.kind not in _ORDERS or readout.corners != CORNERS or len(codes) < _FEWEST_EVENTS:
        return readout
    pedestals = readout.pedestals if readout.pedestals_stated else np.quantile(codes, _LOWEST, axis=0)
    light = np.maximum(codes - np.asarray(pedestals, np.float64), 0)
    if not light.any(axis=0).all():
        return readout
    light /= light.mean(axis=0)  # evens the gains
    total = light.sum(axis=1)
    bright = total >= max(np.median(total), total.mean() / 2)
    contrasts = _CONTRASTS @ (light[bright].T / total[bright])
    contrasts -= contrasts.mean(axis=1, keepdims=True)
    spread = contrasts.std(axis=1)
    least, narrow, wide = np.argsort(spread)
    clear = spread[least] < _CLEARLY_LEAST * spread[narrow] and spread[narrow] > _LEAST_WIDTH * spread[wide]
    if not clear or _ORDERS[readout.kind][least] == CORNERS:
        return readout
    product = abs(correlation(contrasts[least], contrasts[narrow] * contrasts[wide]))
    diamond = product < _PRODUCT and correlation(*np.abs(contrasts[[narrow, wide]])) < _DIAMOND
    kind: Kind = "xy" if diamond else "corners"
    return replace(readout, kind=kind, corners=_ORDERS[kind][least])
