"""The detector on a virtual board's event port."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.contract.readout import Readout
from petlut_sim.detector import make_block

# Called with a block's number whenever an acquisition starts; yields (N, 4) charges.
Source = Callable[[int], Iterator[NDArray[np.uint16]]]

_BATCH = 1 << 15


def recorded(events: ArrayLike, adc_bits: int) -> Source:
    """Every acquisition, of any block, gets these events once, from the first."""
    charges = Readout(adc_bits).checked(events)
    return lambda _: iter([charges])


def simulated(family: str, seed: int, adc_bits: int) -> Source:
    """Block k is `make_block(family, seed + k)`, and never repeats an event."""
    make_block(family, seed)  # refuses an unknown family before anything starts
    draws = count(1 << 32)

    def events(block: int) -> Iterator[NDArray[np.uint16]]:
        detector = replace(make_block(family, seed + block), readout=Readout(adc_bits))
        return (detector.events(_BATCH, draw).charges for draw in draws)

    return events
