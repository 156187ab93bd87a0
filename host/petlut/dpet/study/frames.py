"""When each frame of a scan was taken, and how much it counts in a fit."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from petlut.support.arrays import Floats
from petlut.support.errors import InputError

MAX_FRAMES = 10_000
_MAX_SECONDS = 30 * 86_400.0
# Converters round starts and durations separately, to a second at worst.
_ROUNDING_SECONDS = 1.0
_ROUNDING_FRACTION = 0.1


class Frames:
    """Frames in order of time, in seconds from injection. They may have gaps but cannot overlap.

    `half_life` is in seconds. `weight` multiplies each frame's squared residual.
    """

    def __init__(
        self,
        start: ArrayLike,
        end: ArrayLike,
        half_life: float | None = None,
        weight: ArrayLike | None = None,
    ) -> None:
        self.start: Floats = np.array(start, dtype=float, ndmin=1)
        self.end: Floats = np.array(end, dtype=float, ndmin=1)
        self.half_life = half_life
        self.weight: Floats | None = None if weight is None else np.array(weight, dtype=float, ndmin=1)
        self._check_times()
        self._trim_overlaps()
        if self.weight is not None and not (
            self.weight.shape == self.start.shape
            and np.all(np.isfinite(self.weight) & (self.weight >= 0))
            and self.weight.any()
        ):
            raise InputError("Each frame needs a weight of zero or more, and some frames more than zero.")

    def _check_times(self) -> None:
        if self.start.ndim != 1 or self.start.shape != self.end.shape:
            raise InputError(f"There are {self.start.size} frame starts but {self.end.size} frame ends.")
        if not 0 < len(self) <= MAX_FRAMES:
            raise InputError(f"There are {len(self):,} frames; petlut takes 1 to {MAX_FRAMES:,}.")
        if not np.all(np.abs([self.start, self.end]) < _MAX_SECONDS):
            raise InputError(
                "Frame times must be numbers of seconds, within 30 days of the injection. "
                "If they are milliseconds, divide them by 1000."
            )
        for frame in np.flatnonzero(self.end <= self.start)[:1]:
            raise InputError(
                f"Frame {frame + 1} starts at {self.start[frame]:g} s and ends at {self.end[frame]:g} s. "
                "Each frame must end after it starts."
            )
        for frame in np.flatnonzero(np.diff(self.start) <= 0)[:1]:
            raise InputError(
                f"Frame {frame + 2} starts at {self.start[frame + 1]:g} s, no later than the frame before "
                f"it ({self.start[frame]:g} s). List the frames once each, in order of time."
            )

    def _trim_overlaps(self) -> None:
        overlap = self.end[:-1] - self.start[1:]
        allowed = np.minimum(_ROUNDING_SECONDS, _ROUNDING_FRACTION * self.duration[:-1])
        for frame in np.flatnonzero(overlap > allowed + 1e-9)[:1]:
            raise InputError(
                f"Frames overlap: frame {frame + 1} ends at {self.end[frame]:g} s, but frame {frame + 2} "
                f"starts at {self.start[frame + 1]:g} s. {self._cause_of_overlap()}"
            )
        self.end[:-1] = np.minimum(self.end[:-1], self.start[1:])

    def _cause_of_overlap(self) -> str:
        steps, durations = np.diff(self.start), self.duration[:-1]
        if np.mean(np.abs(durations - self.start[1:]) <= _ROUNDING_SECONDS) > 0.8:
            return "FrameDuration seems to hold the frames' end times: subtract FrameTimesStart from it."
        for factor, cause in (
            (1000, "The durations seem to be in milliseconds: give them in seconds."),
            (60, "The starts seem to be in minutes: give them in seconds."),
        ):
            if np.isclose(np.median(durations / steps), factor, rtol=0.05):
                return cause
        if np.allclose(np.diff(self.start - self.duration / 2), durations, atol=_ROUNDING_SECONDS):
            return "The starts seem to be the frames' mid-times: subtract half of each duration."
        return "Correct the frame times."

    def __len__(self) -> int:
        return len(self.start)

    def __repr__(self) -> str:
        return f"<{len(self)} frames from {self.start[0]:g} s to {self.end[-1]:g} s>"

    def first(self, count: int) -> "Frames":
        weight = None if self.weight is None else self.weight[:count]
        return Frames(self.start[:count], self.end[:count], self.half_life, weight)

    @property
    def duration(self) -> Floats:
        return self.end - self.start

    @property
    def mid(self) -> Floats:
        return (self.start + self.end) / 2

    @property
    def surviving(self) -> Floats:
        """The share of the injected nuclei not yet decayed, averaged over each frame."""
        if self.half_life is None:
            return np.ones(len(self))
        rate = np.log(2) / self.half_life
        return np.exp(-rate * self.start) * -np.expm1(-rate * self.duration) / (rate * self.duration)

    @cached_property
    def weights(self) -> Floats:
        """The given weights, or else duration times decay, scaled to a mean of one."""
        if self.weight is not None:
            return self.weight
        counts = self.duration * self.surviving
        return counts / counts.mean()
