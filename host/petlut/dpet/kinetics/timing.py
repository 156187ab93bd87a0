"""What the curves say of the scan's timing: gaps between frames, and a start long after the injection."""

import numpy as np

from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import InputFunction
from petlut.support.arrays import Floats, Mask

# Seconds. Shorter gaps are a scanner's dead time, and a tracer takes longer than this to reach a tissue.
_SHORTEST_GAP, _ARRIVAL = 5.0, 30.0
_PIECES_OF_A_GAP, _FRAMES_FOR_A_SLOPE = 6, 3
_ALONG_A_GAP = np.linspace(0, 1, _PIECES_OF_A_GAP + 1)
# Curves change on the scale of the time since injection, so a long gap that multiplies it may hide a peak.
_BLIND_SECONDS, _BLIND_FACTOR = 120.0, 2.5

# The first frame's activity as a share of that in the next two minutes. Tracer that arrives at once and
# rises for half a minute gives 1 - 15 s / the frame's end. The share is held between these two.
_RISE_SEEN, _RISE_UNSEEN = 0.5, 0.8
_FOLLOWING_SECONDS, _HALF_A_RISE, _AT_INJECTION = 120.0, 15.0, 10.0
_FAINTEST_WITNESS = 0.1
# A scan that is triggered by the tracer's arrival is active in its first frame too, but climbs out of it.
# For a first frame of these lengths, these are the most that it then has of the next half minute's activity.
_FIRST_FRAME_SECONDS, _STILL_CLIMBING, _NEXT_SECONDS = (10.0, 30.0, 60.0), (0.6, 0.78, 0.86), 30.0
# After the bolus, a frame is lost if it lacks this share of what its neighbours imply, and this many times
# the scatter of the other frames. A neighbour tells nothing if it is this many times as long after injection.
_SETTLED_SECONDS, _LOST_SHARE, _LOST_SCATTERS, _FARTHEST_NEIGHBOUR = 180.0, 0.4, 6.0, 1.5
_DELAYS = np.linspace(-30, 30, 21)
_LATE_STARTS = np.geomspace(60, 5400, 25)
_MOST_VB, _LEAST_MISFIT = 0.2, 1e-3


class Gaps:
    """The stretches between the injection and the scan's end that no frame covers."""

    def __init__(self, frames: Frames) -> None:
        self._frames = frames
        since = np.maximum(np.append(_ARRIVAL, frames.end[:-1]), 0)
        self._before = np.flatnonzero(frames.start - since > _SHORTEST_GAP)
        """The frame that follows each gap."""
        self._start, self._end = since[self._before], frames.start[self._before]
        self._edges = self._start[:, None] + np.outer(self._end - self._start, _ALONG_A_GAP)
        self._places = np.repeat(self._before, _PIECES_OF_A_GAP)

    def __bool__(self) -> bool:
        return len(self._before) > 0

    @property
    def flag(self) -> str:
        return "gap between frames" if self._before.any() else "gap before the first frame"

    @property
    def hide_the_shape(self) -> bool:
        blind = (self._end - self._start > _BLIND_SECONDS) & (self._end > _BLIND_FACTOR * self._start)
        return bool(blind.any())

    @property
    def note(self) -> str:
        longest = np.argmax(self._end - self._start)
        start = self._start[longest] if self._before[longest] else 0
        others = f", the longest of {len(self._before)} gaps" if len(self._before) > 1 else ""
        return (
            f"No frame covers {start:g} to {self._end[longest]:g} s{others}. Curves are taken to be straight "
            "there, and the errors include the doubt about that."
        )

    def filled(self, weights: Floats) -> Frames:
        """The frames with `weights`, and with frames of no weight in the gaps."""
        start = np.insert(self._frames.start, self._places, self._edges[:, :-1].ravel())
        end = np.insert(self._frames.end, self._places, self._edges[:, 1:].ravel())
        return Frames(start, end, self._frames.half_life, np.insert(weights, self._places, 0))

    def bridged(self, curves: Floats) -> Floats:
        """The curves in the filled frames: cubics in log time that meet the slope on either side of a gap.

        Before the first frame there is one side only, and the curve is taken to be level.
        """
        clock = np.log(np.maximum(self._frames.mid, 0) + _ARRIVAL)

        def slope(side: slice) -> Floats:
            centred = clock[side] - clock[side].mean()
            return curves[:, side] @ centred / (centred @ centred or 1.0)

        pieces = []
        for after, edges in zip(self._before, self._edges, strict=True):
            if after == 0:
                pieces.append(np.repeat(curves[:, :1], _PIECES_OF_A_GAP, axis=1))
                continue
            span, rise = clock[after] - clock[after - 1], curves[:, after] - curves[:, after - 1]
            along = (np.log((edges[1:] + edges[:-1]) / 2 + _ARRIVAL) - clock[after - 1]) / span
            leaving = slope(slice(max(after - _FRAMES_FOR_A_SLOPE, 0), after)) * span - rise
            arriving = slope(slice(after, after + _FRAMES_FOR_A_SLOPE)) * span - rise
            bow = np.outer(leaving, along * (1 - along) ** 2) - np.outer(arriving, along**2 * (1 - along))
            pieces.append(curves[:, after - 1, None] + np.outer(rise, along) + bow)
        return np.insert(curves, self._places, np.hstack(pieces), axis=1)


def dropped_frames(curves: Floats, frames: Frames) -> Mask:
    """The frames in which the regions together lose most of their activity, as when a scan is aborted."""
    total = curves.sum(axis=0)
    before = np.r_[np.nan, total[:-1]]
    # The curve may be falling, so the next frame is as good a guide, and for the last one the fall so far.
    after = np.r_[total[1:], before[-1] * min(before[-1] / before[-2], 1)]
    expected = np.where(after > (1 - _LOST_SHARE) ** 2 * before, np.minimum(before, after), before)
    settled = (frames.start > _SETTLED_SECONDS) & (np.minimum(before, np.r_[np.nan, before[:-1]]) > 0)
    settled[1:] &= frames.mid[1:] < _FARTHEST_NEIGHBOUR * frames.mid[:-1]
    if not settled.any():
        return settled
    lacking = 1 - total / expected
    scatter = np.median(np.abs(np.diff(total / before))[settled[1:]])
    return settled & (lacking > max(_LOST_SHARE, _LOST_SCATTERS * scatter))


def _on_time(curve: Floats, frames: Frames, blood: InputFunction, delay: float) -> bool:
    """Whether two ordinary compartments fit significantly worse if the scan began minutes later."""
    from petlut.dpet.kinetics.compartments import TWO_TISSUES, driven_by
    from petlut.dpet.kinetics.exponentials import FASTEST_USUAL_RATE, handicap, solve
    from petlut.dpet.kinetics.search import FAST_RATE, KNOWN

    bounds = TWO_TISSUES.limits()
    bounds[1, [KNOWN, FAST_RATE]] = _MOST_VB, FASTEST_USUAL_RATE
    even = Frames(frames.start, frames.end, weight=np.ones(len(frames)))
    on_time, late = (
        min(solve(curve[None], even, *driven_by(blood, even, shift), bounds).wrss[0] for shift in shifts)
        for shifts in (delay + _DELAYS, delay - _LATE_STARTS)
    )
    floor = _LEAST_MISFIT**2 * (curve @ curve)
    return bool((on_time + floor) * handicap(even, bounds) < late)


def starts_too_late(curves: Floats, frames: Frames, blood: InputFunction | None, delay: float | None) -> bool:
    """Whether a scan that is said to start at the injection shows tracer that must have come earlier."""
    first = int(np.argmax(frames.end > 0))
    if frames.start[first] > _AT_INJECTION or first == len(frames) - 1:
        return False

    def level_over(seconds: float) -> Floats:
        following = (frames.start < frames.start[first + 1] + seconds) & (np.arange(len(frames)) > first)
        return curves @ (following * frames.duration) / (following @ frames.duration)

    level = level_over(_FOLLOWING_SECONDS)
    witnesses = level > max(_FAINTEST_WITNESS * level.max(), 0)

    def share_of(later: Floats) -> float:
        # Blood pools peak in the first frame, so the slower regions decide.
        shares = np.sort(curves[witnesses, first] / later[witnesses])
        return float(shares[len(shares) // 4]) if len(shares) else 0.0

    if share_of(level) <= min(max(1 - _HALF_A_RISE / frames.end[first], _RISE_SEEN), _RISE_UNSEEN):
        return False
    climbing = np.interp(frames.end[first], _FIRST_FRAME_SECONDS, _STILL_CLIMBING, right=-np.inf)
    if blood is None and share_of(level_over(_NEXT_SECONDS)) <= climbing:
        return False
    return blood is None or not _on_time(curves[witnesses].mean(axis=0), frames, blood, delay or 0.0)
