"""Joining a digitiser's single-channel hits into events, by time stamp."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# `input` counts through each block's inputs in turn. A spoilt hit still claims its partners.
HIT = np.dtype([("time", np.int64), ("charge", np.int32), ("input", np.uint16), ("spoilt", np.uint16)])

# Digitisers write each channel's buffer in turn, so hits wait here for those of the other channels.
_USUAL_WAITING = 1 << 20
MAX_WAITING = 1 << 22


class Joined(NamedTuple):
    """Events, in the order of time."""

    charges: NDArray[np.int32]  # (n, width)
    time: NDArray[np.int64]  # of each one's first hit
    block: NDArray[np.uint16]
    incomplete: int  # groups of hits among them that made no event
    spoilt: int  # whole events that were left out for a spoilt hit


def _by(field: NDArray[np.integer], hits: NDArray[np.void]) -> NDArray[np.void]:
    return hits.take(np.argsort(field, kind="stable"))


def _join_sorted(hits: NDArray[np.void], width: int, window: int) -> Joined:
    """An event is one hit of each of a block's inputs, within the window, that no other could be part of."""
    several = bool(len(hits)) and hits["input"].max() >= width
    hits = _by(hits["input"] // width, hits) if several else hits
    time, (block, place) = np.ascontiguousarray(hits["time"]), np.divmod(hits["input"], width)

    def near(apart: int) -> NDArray[np.bool_]:
        return (time[apart:] - time[:-apart] <= window) & (block[apart:] == block[:-apart])

    # `width` powers of two add up to `width` ones only if all of them differ.
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(np.uint64(1) << place.astype(np.uint64))])
    whole = near(width - 1) & (running[width:] - running[:-width] == np.uint64((1 << width) - 1))
    crowded = near(width)
    whole[1:] &= ~crowded
    whole[:-1] &= ~crowded
    starts = np.flatnonzero(whole)
    apart = np.diff(starts, prepend=-width, append=len(hits)) >= width
    starts = starts[apart[:-1] & apart[1:]]
    starts = starts[np.argsort(time[starts], kind="stable")] if several else starts
    members = starts[:, None] + np.arange(width)
    left_time, left_block = np.delete(time, members.ravel()), np.delete(block, members.ravel())
    incomplete = np.count_nonzero((np.diff(left_time) > window) | (np.diff(left_block) != 0))
    if hits["spoilt"].any():
        members = members[~hits["spoilt"][members].any(axis=1)]
    charges = np.empty(members.shape, np.int32)
    np.put_along_axis(charges, place[members], hits["charge"][members], axis=1)
    first = members[:, 0]
    return Joined(
        charges, time[first], block[first], int(incomplete) + (len(left_time) > 0), len(starts) - len(members)
    )


def _by_time(parts: Sequence[NDArray[np.void]]) -> NDArray[np.void]:
    hits = np.concatenate(parts)
    return _by(hits["time"], hits)


def join(
    streams: Sequence[Iterator[NDArray[np.void]]], width: int, blocks: int, window: int
) -> Iterator[Joined]:
    """Join streams of `HIT` arrays, each of any mixture of inputs, in bounded memory."""
    reached = dict.fromkeys(streams, 0)
    latest = [0] * (width * blocks)  # the highest time stamp of each input
    disorder = 0  # the furthest that any hit has come behind it
    waiting, count, due = [np.empty(0, HIT)], 0, _USUAL_WAITING
    while reached:
        stream = min(reached, key=reached.__getitem__)
        hits = next(stream, None)
        if hits is None:
            del reached[stream]
            continue
        by_input = hits["time"][np.argsort(hits["input"], kind="stable")]
        for k, times in enumerate(np.split(by_input, np.bincount(hits["input"]).cumsum()[:-1])):
            if len(times):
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
        yield _join_sorted(hits[:ready], width, window)
        waiting, count = [hits[ready:].copy()], count - ready
        due = count + _USUAL_WAITING
    yield _join_sorted(_by_time(waiting), width, window)
