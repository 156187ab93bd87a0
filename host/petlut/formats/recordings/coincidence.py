"""Joining a digitiser's single-channel hits into four-channel events, by time stamp."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

HIT = np.dtype([("time", np.int64), ("charge", np.int32), ("input", np.int32)])

# Digitisers write each channel's buffer in turn, so hits wait here for those of the other channels.
_USUAL_WAITING = 1 << 20
MAX_WAITING = 1 << 22

Joined = tuple[NDArray[np.int32], int]  # (n, 4) events, and how many incomplete ones lay between them


def _join_sorted(hits: NDArray[np.void], window: int) -> Joined:
    """An event is four hits, one of each input, within the window, that no other hit could be part of."""
    time, bit = np.ascontiguousarray(hits["time"]), (1 << hits["input"]).astype(np.uint8)
    whole = (time[3:] - time[:-3] <= window) & (bit[:-3] | bit[1:-2] | bit[2:-1] | bit[3:] == 0b1111)
    crowded = time[4:] - time[:-4] <= window
    whole[1:] &= ~crowded
    whole[:-1] &= ~crowded
    starts = np.flatnonzero(whole)
    apart = np.diff(starts, prepend=-4, append=len(hits)) >= 4
    members = starts[apart[:-1] & apart[1:], None] + np.arange(4)
    events = np.empty(members.shape, np.int32)
    np.put_along_axis(events, hits["input"][members], hits["charge"][members], axis=1)
    left = np.delete(time, members.ravel())
    return events, int(np.count_nonzero(np.diff(left) > window)) + (len(left) > 0)


def _by_time(parts: Sequence[NDArray[np.void]]) -> NDArray[np.void]:
    hits = np.concatenate(parts)
    return hits.take(np.argsort(hits["time"], kind="stable"))


def join(streams: Sequence[Iterator[NDArray[np.void]]], window: int) -> Iterator[Joined]:
    """Join streams of `HIT` arrays, each of any mixture of inputs, in bounded memory."""
    reached = dict.fromkeys(streams, 0)
    latest = [0, 0, 0, 0]  # the highest time stamp of each input
    disorder = 0  # the furthest that any hit has come behind it
    waiting, count, due = [np.empty(0, HIT)], 0, _USUAL_WAITING
    while reached:
        stream = min(reached, key=reached.__getitem__)
        hits = next(stream, None)
        if hits is None:
            del reached[stream]
            continue
        for k in range(4):
            if len(times := hits["time"][hits["input"] == k]):
                highest = np.maximum(np.maximum.accumulate(times), latest[k])
                disorder = max(disorder, int((highest - times).max()))
                latest[k], reached[stream] = int(highest[-1]), int(times[-1])
        waiting.append(hits)
        count += len(hits)
        if count < due:
            continue
        hits = _by_time(waiting)
        waiting.clear()
        # Hits before every input's latest, by well over the disorder so far, have met their partners.
        # A silent input cannot hold up the rest.
        ready = int(np.searchsorted(hits["time"], min(latest) - 2 * disorder - window))
        ready = min(max(ready, count - MAX_WAITING + _USUAL_WAITING), count - count // 8)
        gaps = np.flatnonzero(np.diff(hits["time"][: ready + 1]) > window)
        ready = int(gaps[-1]) + 1 if len(gaps) and gaps[-1] > ready // 2 else ready * (count >= MAX_WAITING)
        yield _join_sorted(hits[:ready], window)
        waiting, count = [hits[ready:].copy()], count - ready
        due = count + _USUAL_WAITING
    yield _join_sorted(_by_time(waiting), window)
