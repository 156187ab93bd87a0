"""What a fit of several curves returns."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from petlut.support.arrays import Floats


@dataclass(frozen=True, eq=False)
class Fits:
    """One model fitted to `n` curves.

    `values` and `errors` (standard errors, zero for a fixed value) map each parameter and outcome to an
    array of `n`. `fitted` is [curve, frame]; before a linear model's t* it repeats the measured curve.
    `used` marks the frames that were fitted. `flags` holds, for each curve, the reasons to doubt its fit.
    `delay` and `delay_error` are in seconds, and None for a reference model.
    """

    model: str
    values: dict[str, Floats]
    errors: dict[str, Floats]
    fitted: Floats
    used: NDArray[np.bool_]
    wrss: Floats
    flags: list[list[str]]
    delay: float | None = None
    delay_error: float | None = None
    assumptions: tuple[str, ...] = ()
