"""From events to a flood, or to each crystal's spectrum, with the board's own integer arithmetic."""

from collections.abc import Iterable, Iterator

import numpy as np
from numba.extending import register_jitable
from numpy.typing import ArrayLike, NDArray

from petlut.contract.readout import (
    DEFAULT_COORD_BITS,
    Positions,
    Readout,
    Wiring,
    checked_bits,
    coordinate,
    locate,
)
from petlut.contract.rom import coord_bits
from petlut.formats.events import CHUNK_EVENTS
from petlut.support.jit import kernel
from petlut.support.progress import progress

# An (N, channels) array, or anything that yields such arrays each time it is iterated, as a Recording does.
Events = NDArray[np.generic] | Iterable[ArrayLike]

LOG_STEP = 0.01  # a spectrum's bins are 1% wide, so a peak has one shape at any gain

_DITHER = 4
_DEFAULT_READOUT = Readout()

register_jitable(coordinate)
register_jitable(locate)


def checked_chunks(events: Events, readout: Readout, what: str) -> Iterator[NDArray[np.uint16]]:
    """The events as ADC codes, a chunk at a time, with progress."""
    whole = isinstance(events, np.ndarray)
    total = (
        events.size // readout.channels if isinstance(events, np.ndarray) else getattr(events, "count", None)
    )
    with progress(what, total=total if isinstance(total, int) else None, unit="event") as bar:
        for part in map(np.asarray, [events] if whole else events):
            starts = range(0, len(part), CHUNK_EVENTS) if part.ndim == 2 else None
            for chunk in [part] if starts is None else (part[k : k + CHUNK_EVENTS] for k in starts):
                yield readout.codes(chunk)
                bar.update(len(chunk))


@kernel
def _locate_all(codes: NDArray[np.uint16], wiring: Wiring, bits: int, found: NDArray[np.int64]) -> None:
    for event in range(len(codes)):
        found[0, event], found[1, event], found[2, event] = locate(codes[event], wiring, bits)


def located(codes: NDArray[np.uint16], readout: Readout, bits: int = DEFAULT_COORD_BITS) -> Positions:
    """`readout.positions`, compiled, for codes that have been checked."""
    found = np.empty((3, len(codes)), np.int64)
    _locate_all(codes, readout.wiring, bits, found)
    return Positions(*found)


@kernel
def _add_flood(flood: NDArray[np.int64], charges: NDArray[np.uint16], wiring: Wiring, bits: int) -> None:
    for event in range(len(charges)):
        x, y, total = locate(charges[event], wiring, bits)
        flood[y, x] += total > 0


def flood_from_events(
    events: Events, readout: Readout = _DEFAULT_READOUT, bits: int = DEFAULT_COORD_BITS
) -> NDArray[np.int64]:
    """Count the valid events in 2^bits bins a side, indexed [y, x]."""
    side = 1 << checked_bits(bits)
    flood = np.zeros((side, side), np.int64)
    for chunk in checked_chunks(events, readout, "Flood"):
        _add_flood(flood, chunk, readout.wiring, bits)
    return flood


@kernel
def _add_windowed(
    flood: NDArray[np.int64],
    charges: NDArray[np.uint16],
    wiring: Wiring,
    bits: int,
    limits: NDArray[np.int32],
) -> None:
    for event in range(len(charges)):
        x, y, total = locate(charges[event], wiring, bits)
        flood[y, x] += (limits[y, x, 0] <= total) & (total <= limits[y, x, 1])


def windowed_flood(events: Events, readout: Readout, limits: NDArray[np.int32]) -> NDArray[np.int64]:
    """The flood of the events whose sum is from `limits[y, x, 0]` to `limits[y, x, 1]`."""
    flood = np.zeros(limits.shape[:2], np.int64)
    for chunk in checked_chunks(events, readout, "Photopeak flood"):
        _add_windowed(flood, chunk, readout.wiring, coord_bits(flood), limits)
    return flood


@kernel
def _add_spectra(
    spectra: NDArray[np.int64],
    charges: NDArray[np.uint16],
    wiring: Wiring,
    bits: int,
    table: NDArray[np.uint16],
    bins: NDArray[np.uint16],
) -> None:
    for event in range(len(charges)):
        x, y, total = locate(charges[event], wiring, bits)
        spectra[table[y, x], bins[total, event % _DITHER]] += total > 0


def crystal_spectra(
    events: Events, readout: Readout, table: NDArray[np.uint16], crystals: int
) -> NDArray[np.int64]:
    """[crystal, k]: the events whose sum's logarithm is nearest to k * LOG_STEP."""
    # Each whole sum is spread over its unit's width, or the finest bins would alternate full and empty.
    sums = np.arange(readout.largest_total + 1)[:, None] + (np.arange(_DITHER) + 0.5) / _DITHER - 0.5
    bins = np.rint(np.log(np.maximum(sums, 1)) / LOG_STEP).astype(np.uint16)
    spectra = np.zeros((max(crystals, int(table.max()) + 1), int(bins.max()) + 1), np.int64)
    for chunk in checked_chunks(events, readout, "Spectra"):
        _add_spectra(spectra, chunk, readout.wiring, coord_bits(table), table, bins)
    return spectra
