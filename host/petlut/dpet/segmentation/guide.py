"""The kinetic model as the methods use it between their iterations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from petlut.dpet.kinetics.fitting import fit_curves
from petlut.dpet.kinetics.result import Fits
from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import InputFunction
from petlut.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Guide:
    """`reference` is each class's share in the reference region, and `background` marks those with no fit."""

    frames: Frames
    model: str
    blood: InputFunction | None
    reference: np.ndarray | None
    background: np.ndarray
    settings: Mapping[str, float | None]

    def check(self, names: Sequence[str], advice: str = "") -> None:
        if self.reference is not None:
            for index in np.flatnonzero(self.reference * self.background).tolist():
                cause = f"The reference region, {names[index]}, is background: it has no activity."
                raise InputError(cause + advice)
        if self.background.all():
            raise InputError(f"Every class is background, so there is no activity to fit.{advice}")

    def with_delay_of(self, curves: np.ndarray) -> Self:
        """Search for the delay once; the iterations keep it."""
        return replace(self, settings={**self.settings, "delay": self._fit(curves).delay})

    def closest(self, curves: np.ndarray) -> np.ndarray:
        """The model's closest curves. Background, and any curve that has no fit, stays as it is."""
        fitted = curves.copy()
        fitted[~self.background] = self._fit(curves).fitted
        return np.where(np.isfinite(fitted), fitted, curves)

    def _fit(self, curves: np.ndarray) -> Fits:
        reference = None if self.reference is None else self.reference @ curves
        return fit_curves(
            curves[~self.background],
            self.frames,
            self.model,
            blood=self.blood and replace(self.blood, others=()),
            reference=reference,
            alternatives=(),
            **self.settings,
        )
