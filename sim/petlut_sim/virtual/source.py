"""The detector on a virtual board's event port."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.contract.readout import Readout
from petlut_sim.detector import make_block

# Called with a block's number whenever an acquisition starts; yields (N, channels) charges.
Source = Callable[[int], Iterator[NDArray[np.uint16]]]

_BATCH = 1 << 15


def recorded(events: ArrayLike, readout: Readout) -> Source:
    """Every acquisition, of any block, gets these events once, from the first."""
    charges = readout.checked(events)
    return lambda _: iter([charges])


def simulated(family: str, seed: int, readout: Readout) -> Source:
    """Block k is `make_block(family, seed + k)`, and never repeats an event."""
    make_block(family, seed)  # refuses an unknown family before anything starts
    draws = count(1 << 32)

    def events(block: int) -> Iterator[NDArray[np.uint16]]:
        detector = replace(make_block(family, seed + block), readout=Readout(readout.adc_bits))
        return (rewired(detector.events(_BATCH, draw).charges, readout) for draw in draws)

    return events


def rewired(corners: NDArray[np.uint16], readout: Readout) -> NDArray[np.uint16]:
    """Charges A, B, C, D as another readout would have shared out the same light."""
    if readout.kind == "corners":
        return corners
    a, b, c, d = corners.T.astype(np.float64)
    if readout.kind == "xy":
        return np.rint(np.column_stack([a + b, c + d, a + c, b + d]) / 2).astype(np.uint16)
    total = a + b + c + d
    places = np.array(readout.sensors)
    places = (places - places.min(axis=0)) / np.ptp(places, axis=0)
    offsets = (np.column_stack([a + b, a + c]) / np.maximum(total, 1)[:, None])[:, None] - places
    light = np.exp(-(offsets**2).sum(axis=2) * len(places))  # It spreads over about one sensor's pitch.
    charges = total[:, None] * light / light.sum(axis=1, keepdims=True)
    return np.rint(charges.clip(0, readout.full_scale)).astype(np.uint16)
