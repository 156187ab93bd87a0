"""How far to trust each class of a segmentation: its errors beyond the fit's own, and its flags.

Every method is judged against the deblurred curves, since those allow for partial volume.
"""

import math

import numpy as np

from petlut.dpet.kinetics.result import Fits
from petlut.dpet.segmentation.blur import Blur
from petlut.dpet.segmentation.deblur import Deblurred
from petlut.dpet.segmentation.problem import Problem, most_probable
from petlut.dpet.segmentation.resolution import THIN_FLAG, THIN_RECOVERY, Resolution
from petlut.dpet.segmentation.unexplained import swallowed
from petlut.dpet.segmentation.unmix import recoveries
from petlut.dpet.study.motion import Motion
from petlut.dpet.study.tacs import Doubts

MOST_ERROR = 0.16
"""A row is flagged if its main outcome's standard error is above this share of it,"""
MOST_BIAS, ERRORS_ALLOWED = 0.18, 2.0
"""or if its distance from the deblurred outcome, and that many of the latter's errors, exceed this."""
MOST_SHARPENING = 0.1
"""A class is thin if undoing a guessed blur changes its curve by more than this share."""


def class_doubts(
    problem: Problem,
    classes: np.ndarray,
    curves: np.ndarray,
    deblurred: Deblurred,
    resolution: Resolution,
    motion: Motion,
) -> Doubts:
    """For the `classes` and `curves` that any method gave."""
    flags = [motion.flags() for _ in range(problem.classes)]
    if not resolution.stated:
        blur = Blur(classes.shape, problem.spacing, resolution.fwhm)
        outlines = most_probable(deblurred.labelling.probabilities) + 1
        thin = recoveries(outlines, problem.classes, blur) < THIN_RECOVERY
        for index in np.flatnonzero(thin | (abs(deblurred.sharpened) > MOST_SHARPENING)):
            flags[index].append(THIN_FLAG)
    held = swallowed(deblurred.patches, classes, problem.classes) * np.prod(problem.spacing) / 1000
    for index in np.flatnonzero(held):
        flags[index].append(f"holds {held[index]:.2g} mL that no class explains")
    alternatives = [curves + shift for shift in deblurred.shifts]
    if curves is not deblurred.labelling.curves:
        alternatives.append(deblurred.labelling.curves)
    return Doubts(alternatives, deblurred.scale, flags)


def outcome_flags(fits: Fits, deblurred: Fits | None) -> list[list[str]]:
    """The flags that follow from each row's main outcome. `deblurred` has the same rows."""
    main = fits.description.outcomes[0]
    values, errors = fits.values[main.name], fits.errors[main.name]
    others = values if deblurred is None else deblurred.values[main.name]
    flags: list[list[str]] = [[] for _ in values]
    for own, given, value, error, other in zip(flags, fits.flags, values, errors, others, strict=True):
        # A binding potential is a ratio less one, and has that ratio's error however small it is.
        size = max(abs(other), 2 * main.typical, 1e-30)
        bias = abs(value - other)
        own_error = math.sqrt(max(error**2 - bias**2, 0))
        if deblurred is not None and bias + ERRORS_ALLOWED * own_error > MOST_BIAS * size:
            side = "above" if value > other else "below"
            doubt = f"{bias / size:.0%} {side} deblur's, which has an error of {own_error / size:.0%}"
            own.append(f"partial volume: {main.name} is {doubt}")
        elif error > MOST_ERROR * size and not any(flag.startswith("poorly") for flag in given):
            own.append(f"{main.name} is uncertain by {error / size:.0%}")
    return flags
