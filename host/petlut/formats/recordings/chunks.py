"""Events as a program holds them, in any form, a chunk at a time."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.contract.readout import Readout
from petlut.formats import events as limits
from petlut.formats.arrays import Held
from petlut.formats.options import DEFAULTS, InputOptions
from petlut.formats.recordings.event_arrays import array_recordings, why_no_events
from petlut.support.errors import InputError

# An (N, channels) array; records, or columns by name; or anything that yields such arrays each time it is
# iterated, as a Recording does.
Events = NDArray[Any] | Mapping[str, ArrayLike] | Iterable[ArrayLike]

_IN_MEMORY = Path("The table of events")


def _held(name: str, values: ArrayLike) -> Held:
    array = np.asarray(values)
    if array.dtype == object and all(isinstance(value, str) for value in array.flat):  # as pandas holds text
        array = array.astype(np.str_)
    return Held(_IN_MEMORY, name, array.shape, array.dtype, array)


def as_events(events: Events, readout: Readout, options: InputOptions = DEFAULTS) -> Events:
    """A `Recording` for events that come with named or further columns; else the events as they are."""
    if hasattr(events, "keys"):
        arrays = [_held(str(name), events[name]) for name in events.keys()]  # type: ignore[index]  # noqa: SIM118
    elif isinstance(events, np.ndarray) and (
        events.dtype.names or (events.ndim == 2 and len(events) > events.shape[1] > readout.channels)
    ):
        arrays = [_held("", events)]
    else:
        return events
    options = options.for_readout(readout)
    found = list(array_recordings(arrays, options).values())
    if len(found) != 1:
        cause = "Several of its arrays could be the inputs." if found else why_no_events(arrays, options)
        raise InputError(f"{_IN_MEMORY} cannot be read. {cause}")
    if options.only_block is not None:
        found[0].select(options.only_block)
    return found[0]


def chunks_of(events: Events) -> Iterator[NDArray[Any]]:
    """What `as_events` gave, in (n, channels) arrays."""
    for part in map(np.asarray, [events] if isinstance(events, np.ndarray) else events):
        if part.ndim != 2 or part.dtype.kind not in "iuf":
            raise InputError(f"Events must be rows of numbers, not {part.shape} of {part.dtype}.")
        for start in range(0, len(part), limits.CHUNK_EVENTS):
            yield part[start : start + limits.CHUNK_EVENTS]
