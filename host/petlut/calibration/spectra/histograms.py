"""From events to a flood, or to each crystal's spectrum, with the board's own integer arithmetic."""

from collections.abc import Iterator

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from petlut.calibration.spectra.conversion import settled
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
from petlut.formats.recordings.chunks import Events, as_events, chunks_of
from petlut.support.jit import kernel
from petlut.support.progress import progress

LOG_STEP = 0.01  # a spectrum's bins are 1% wide, so a peak has one shape at any gain
TILE = 1024  # events that are located together, and then used while they are still in the cache

_DITHER = 4
_DEFAULT_READOUT = Readout()

register_jitable(coordinate)
register_jitable(forceinline=True, error_model="numpy")(locate)


def checked_chunks(events: Events, readout: Readout, what: str) -> Iterator[NDArray[np.uint16]]:
    """The events as ADC codes, a chunk at a time, with progress."""
    events = as_events(events, readout)
    total = len(events) if isinstance(events, np.ndarray) and events.ndim else getattr(events, "count", None)
    with progress(what, total=total if isinstance(total, int) else None, unit="event") as bar:
        for chunk in chunks_of(events):
            yield readout.codes(chunk)
            bar.update(len(chunk))


@kernel
def locate_into(
    x: NDArray[np.int64],
    y: NDArray[np.int64],
    total: NDArray[np.int64],
    codes: NDArray[np.uint16],
    wiring: Wiring,
    bits: int,
) -> None:
    """Fill the start of x, y and total. With nothing else in it, this loop takes several events a step."""
    if codes.shape[1] != len(wiring.pedestals):  # this also tells the compiler the rows' length
        raise ValueError("The codes do not have the readout's inputs.")
    for event in range(len(codes)):
        x[event], y[event], total[event] = locate(codes, event, wiring, bits)


def located(codes: NDArray[np.uint16], readout: Readout, bits: int = DEFAULT_COORD_BITS) -> Positions:
    """`readout.positions`, compiled, for codes that have been checked."""
    found = Positions(*np.empty((3, len(codes)), np.int64))
    locate_into(*found, np.ascontiguousarray(codes), readout.wiring, bits)
    return found


@kernel
def _add_flood(flood: NDArray[np.int64], codes: NDArray[np.uint16], wiring: Wiring, bits: int) -> None:
    x, y, total = np.empty(TILE, np.int64), np.empty(TILE, np.int64), np.empty(TILE, np.int64)
    for start in range(0, len(codes), TILE):
        locate_into(x, y, total, codes[start : start + TILE], wiring, bits)
        for k in range(min(TILE, len(codes) - start)):
            flood[np.uint64(y[k]), np.uint64(x[k])] += total[k] > 0


def flood_from_events(
    events: Events, readout: Readout = _DEFAULT_READOUT, bits: int = DEFAULT_COORD_BITS
) -> NDArray[np.int64]:
    """Count the valid events in 2^bits bins a side, indexed [y, x].

    Values that are not ADC codes become codes first, as in `calibrate_events`.
    """
    side = 1 << checked_bits(bits)
    plain = isinstance(events, np.ndarray) and events.dtype == np.uint16 and readout == readout.of_codes
    if not (plain or readout.pedestals_stated):  # unlike a table's, this readout may still be completed
        readout = settled(events, readout, recable=False)
    flood = np.zeros((side, side), np.int64)
    for chunk in checked_chunks(events, readout, "Flood"):
        _add_flood(flood, chunk, readout.wiring, bits)
    return flood


@kernel
def _add_windowed(
    flood: NDArray[np.int64],
    codes: NDArray[np.uint16],
    wiring: Wiring,
    bits: int,
    limits: NDArray[np.int32],
) -> None:
    x, y, total = np.empty(TILE, np.int64), np.empty(TILE, np.int64), np.empty(TILE, np.int64)
    for start in range(0, len(codes), TILE):
        locate_into(x, y, total, codes[start : start + TILE], wiring, bits)
        for k in range(min(TILE, len(codes) - start)):
            at = np.uint64(y[k]), np.uint64(x[k])
            flood[at] += (limits[at[0], at[1], 0] <= total[k]) & (total[k] <= limits[at[0], at[1], 1])


def windowed_flood(events: Events, readout: Readout, limits: NDArray[np.int32]) -> NDArray[np.int64]:
    """The flood of the events whose sum is from `limits[y, x, 0]` to `limits[y, x, 1]`."""
    flood = np.zeros(limits.shape[:2], np.int64)
    for chunk in checked_chunks(events, readout, "Photopeak flood"):
        _add_windowed(flood, chunk, readout.wiring, coord_bits(flood), limits)
    return flood


@kernel
def _add_spectra(
    spectra: NDArray[np.int64],
    codes: NDArray[np.uint16],
    wiring: Wiring,
    bits: int,
    table: NDArray[np.uint16],
    bins: NDArray[np.uint16],
) -> None:
    x, y, total = np.empty(TILE, np.int64), np.empty(TILE, np.int64), np.empty(TILE, np.int64)
    for start in range(0, len(codes), TILE):
        locate_into(x, y, total, codes[start : start + TILE], wiring, bits)
        for k in range(min(TILE, len(codes) - start)):
            at = np.uint64(y[k]), np.uint64(x[k])
            spectra[table[at], bins[np.uint64(total[k]), k % _DITHER]] += total[k] > 0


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
