"""What a fit of several curves returns."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from petlut.dpet.models import MODELS, Model
from petlut.support.arrays import Floats

TOO_SLOW = "too slow for the scan's length"


@dataclass(frozen=True, eq=False)
class Plot:
    """The points through which a linear model draws its line, as [curve, used frame]."""

    x: Floats
    y: Floats
    x_label: str
    y_label: str


@dataclass(frozen=True, eq=False)
class Fits:
    """One model fitted to `n` curves.

    `values` and `errors` (standard errors, zero for a fixed value) map each parameter and outcome to an
    array of `n`. `fitted` is [curve, frame]; before a linear model's t* it repeats the measured curve.
    `used` marks the frames that were fitted. `flags` holds, for each curve, the reasons to doubt its fit.
    `delay` and `delay_error` are in seconds, and None for a reference model. `unknowns` is how many
    parameters were fitted to each curve, and `aic` each curve's Akaike information criterion.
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
    unknowns: int = 2
    aic: Floats = field(default_factory=lambda: np.empty(0))
    plot: Plot | None = None

    @property
    def description(self) -> Model:
        """The model's record, which has its quantities and their units."""
        return MODELS[self.model]
