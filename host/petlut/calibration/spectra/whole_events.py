"""A recording as ADC codes, without its clipped events, for several passes."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from petlut.contract.readout import Readout
from petlut.formats.recordings.chunks import Events, as_events, chunks_of
from petlut.support.errors import InputError
from petlut.support.jit import kernel

Codes = NDArray[np.uint16]

_KEPT_CODES = 1 << 25  # 64 MiB
_LARGEST_SAMPLE = 400_000
_THINNING = 3  # odd, so that it does not fall in step with a digitiser's buffers
_LEAST_PILE = 5  # events at one code
_PILE_OVER_NEIGHBOURS = 5.0
_NEIGHBOURS = 8  # the codes below a ceiling that tell how full it would be by chance


@kernel
def _is_clipped(codes: Codes, ceilings: NDArray[np.int64]) -> NDArray[np.bool_]:
    clipped = np.zeros(len(codes), np.bool_)
    for event in range(len(codes)):
        for k in range(len(ceilings)):
            clipped[event] |= codes[event, k] >= ceilings[k]
    return clipped


def _ceiling(codes: Codes, full_scale: int) -> int:
    """The code at which one input's events pile up. A digitiser may stop short of its full scale."""
    counts = np.bincount(codes)
    top = counts[counts > 0][-_NEIGHBOURS - 1 :]
    piled = len(top) > _NEIGHBOURS and top[-1] >= max(_LEAST_PILE, _PILE_OVER_NEIGHBOURS * top[:-1].mean())
    return len(counts) - 1 if piled else full_scale


class WholeEvents:
    """Iterating gives chunks of codes. A short file is parsed once, and a long one each time.

    After one pass, `sample` holds events from all through the recording, clipped ones included.
    """

    def __init__(self, events: Events, readout: Readout) -> None:
        if isinstance(events, Iterator):
            raise InputError(
                "The events are read more than once. Give a list or a Recording, not an iterator."
            )
        self._events, self._readout = as_events(events, readout), readout
        self._kept: list[Codes] | None = None
        self._charged = np.array(readout.sums.energy.weights) > 0  # a ready-made x or y cannot clip
        self._ceilings = np.where(self._charged, readout.full_scale, readout.full_scale + 1)
        self.count = len(events) if isinstance(events, np.ndarray) else getattr(events, "count", None)
        self.clipped = 0
        self.sample = np.zeros((0, readout.channels), np.uint16)

    def _parsed(self) -> Iterator[Codes]:
        kept: list[Codes] = []
        sample, stride, count = [self.sample[:0]], 1, 0
        for chunk in map(self._readout.codes, chunks_of(self._events)):
            sample.append(chunk[-count % stride :: stride].copy())
            count += len(chunk)
            while count > stride * _LARGEST_SAMPLE:
                sample, stride = [np.concatenate(sample)[::_THINNING]], stride * _THINNING
            if count * chunk.shape[1] > _KEPT_CODES:
                kept.clear()
            else:  # a reader may fill one buffer again and again
                kept.append(chunk if isinstance(self._events, np.ndarray) else chunk.copy())
            yield chunk
        self._kept, self.count, self.sample = kept or None, count, np.concatenate(sample)

    def __iter__(self) -> Iterator[Codes]:
        self.clipped = 0
        for chunk in self._kept or self._parsed():
            whole, clipped = self.split(chunk)
            self.clipped += len(clipped)
            yield whole

    def split(self, codes: Codes) -> tuple[Codes, Codes]:
        """The whole events, and the clipped ones."""
        if not codes.size or codes.max() < self._ceilings.min():
            return codes, codes[:0]
        clipped = _is_clipped(codes, self._ceilings)
        return codes.compress(~clipped, axis=0), codes.compress(clipped, axis=0)

    def find_ceilings(self) -> bool:
        """After a pass, take each input's ceiling from the sample. Returns whether any has come down."""
        found = [_ceiling(column, self._readout.full_scale) for column in self.sample.T]
        before, self._ceilings = self._ceilings, np.where(self._charged, found, self._ceilings)
        return bool((self._ceilings < before).any())
