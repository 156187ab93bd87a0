"""A person's corrections, checked against the block and put in the terms of the fit."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from petlut.calibration.numbering.cleaning import Image
from petlut.calibration.result import Corrections
from petlut.support.arrays import Floats, Mask
from petlut.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Marks:
    pins: Floats  # (crystals, 2) in bins of the image; NaN for a centre that is free
    dead: Mask
    alive: Mask

    @classmethod
    def of(cls, corrections: Corrections, image: Image) -> "Marks":
        count = image.lattice.size
        for crystal in chain(corrections.pins, corrections.dead, corrections.alive):
            if crystal not in range(count):
                raise InputError(f"There is no crystal {crystal}: this grid has 0 to {count - 1}.")
        if both := set(corrections.dead) & set(corrections.alive):
            raise InputError(f"Crystal {min(both)} is marked both dead and alive. Keep one mark.")
        if len(corrections.dead) >= count:
            raise InputError("Every crystal is marked dead. Leave at least one alive.")
        pins = np.full((count, 2), np.nan)
        for crystal, (x, y) in corrections.pins.items():
            height, width = image.flood_shape
            if not (0 <= x <= width and 0 <= y <= height):
                raise InputError(
                    f"Crystal {crystal} is pinned at {x:g}, {y:g}, outside the {width}x{height} flood."
                )
            pins[crystal] = x, y
        if len(set(map(tuple, corrections.pins.values()))) < len(corrections.pins):
            raise InputError("Two crystals are pinned at the same place. Give each its own centre.")
        dead, alive = np.zeros((2, count), bool)
        dead[list(corrections.dead)] = alive[list(corrections.alive)] = True
        return cls(image.from_flood(pins), dead, alive)

    @classmethod
    def none(cls, image: Image) -> "Marks":
        return cls.of(Corrections(), image)

    @property
    def pinned(self) -> Mask:
        return np.asarray(~np.isnan(self.pins[:, 0]))

    @property
    def vouched(self) -> Mask:
        """The crystals that the person has looked at."""
        return self.pinned | self.dead | self.alive
