"""What each phantom is: its grid, frames, blood and rate constants."""

from dataclasses import dataclass

import numpy as np

from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import InputFunction


@dataclass(frozen=True)
class Tracer:
    name: str
    radionuclide: str
    half_life: float
    shape: tuple[int, int, int]
    spacing: tuple[float, float, float]
    schedule: tuple[tuple[int, int], ...]
    """How many frames of how many seconds."""
    rates: dict[str, tuple[float, float, float]]
    """K1, k2 and k3 of each tissue, per minute."""
    blood_volume: float
    clearance: tuple[float, float]
    """The two slow rates at which the tracer leaves plasma, per minute."""
    seed_share: float

    def frames(self) -> Frames:
        counts, seconds = np.transpose(self.schedule)
        ends = np.cumsum(np.repeat(seconds, counts))
        return Frames(np.r_[0, ends[:-1]], ends, self.half_life)

    def blood(self) -> InputFunction:
        """A bolus and two slow tails, in Bq/mL."""
        end = self.frames().end[-1]
        seconds = np.r_[np.arange(0, 120, 2), np.arange(120, 600, 10), np.arange(600, end + 1, 60)]
        minutes = seconds / 60
        tails = sum(np.exp(-rate * minutes) for rate in self.clearance)
        plasma = (480e3 * minutes - 24e3) * np.exp(-4.0 * minutes) + 12e3 * tails
        return InputFunction(seconds, plasma, plasma)


# The grids, frames and shares of seeds are those of Saad et al. (2008); the rates are plausible choices.
TRACERS = {
    "fdg": Tracer(
        "FDG",
        "F18",
        6586.2,
        (1, 109, 91),
        (2.0, 2.0, 2.0),
        ((12, 10), (10, 30), (10, 120), (10, 300), (4, 600)),
        {
            "scalp": (0.03, 0.28, 0.025),
            "grey": (0.10, 0.13, 0.06),
            "white": (0.05, 0.11, 0.035),
            "cerebellum": (0.12, 0.17, 0.045),
            "putamen": (0.11, 0.12, 0.09),
            "tumour": (0.16, 0.10, 0.14),
        },
        0.04,
        (0.12, 0.01),
        0.025,
    ),
    # One tissue compartment and no blood, so that the simplified reference tissue model holds exactly.
    "raclopride": Tracer(
        "raclopride",
        "C11",
        1221.8,
        (128, 128, 63),
        (2.11, 2.11, 2.42),
        ((6, 30), (7, 60), (5, 120), (8, 300)),
        {
            "scalp": (0.02, 0.20, 0.0),
            "grey": (0.11, 0.23, 0.0),
            "white": (0.045, 0.15, 0.0),
            "cerebellum": (0.11, 0.30, 0.0),
            "putamen": (0.12, 0.085, 0.0),
            "tumour": (0.25, 0.11, 0.0),
        },
        0.0,
        (0.25, 0.025),
        0.0002,
    ),
}
