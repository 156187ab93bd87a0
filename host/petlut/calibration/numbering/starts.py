"""Starting lattices for the fit, the most promising first."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice

import numpy as np
from scipy import ndimage

from petlut.calibration.numbering import grown, ordering, placing, prior, strings
from petlut.calibration.numbering.basins import find_summits
from petlut.calibration.numbering.cleaning import Image
from petlut.calibration.numbering.grown import Grown
from petlut.calibration.numbering.peaks import CLEAR, Peaks, find_peaks
from petlut.support.arrays import Floats

_BRIGHT = 1500  # counts per crystal from which fine smoothing comes first
_FINE_FIRST = (0.13, 0.18, 0.1, 0.24)  # smoothing, in pitches
_COARSE_FIRST = (0.2, 0.26, 0.15)
_SHARP_FINE_FIRST = (0.25, 0.5)  # in grains
_SHARP_COARSE_FIRST = (0.5, 0.25, 0.8)
_FITS_TRIED = 3
_MISFITS_TRIED = 2
_LEAST_GROWN = 0.6  # of the grid's rows and columns, for a lattice to be stretched to it
_ABOUT_AS_MANY = 0.2  # by how much the peaks may differ in number from the crystals
_KINKED = 6.0  # standard deviations of a cell's twist
_ON_A_PEAK = 4.0  # grains
_LEFT_OUT = 0.5  # crystals' worth of counts, in the peaks that a sound start leaves without a crystal
_FAR_APART = 1.4  # the ratio of the two pitches from which lines show as strings
_SAME_START = 0.05  # pitches


class Survey:
    """The peaks of an image at several scales, and the lattices that grow from them, each found on demand."""

    def __init__(self, image: Image) -> None:
        self.image, self.lattice = image, image.lattice
        bright = image.counts.sum() > _BRIGHT * self.lattice.size
        self.scales: tuple[float, ...] = _FINE_FIRST if bright else _COARSE_FIRST
        if image.sharp:
            self.scales = tuple(
                image.grain * s for s in (_SHARP_FINE_FIRST if bright else _SHARP_COARSE_FIRST)
            )
        self._peaks: dict[float, Peaks] = {}
        self._grown: dict[tuple[float, int, bool], Grown | None] = {}

    def peaks(self, scale: float | None = None) -> Peaks:
        scale = scale or self.scales[0]
        if scale not in self._peaks:
            self._peaks[scale] = (find_summits if self.image.sharp else find_peaks)(self.image, scale)
        return self._peaks[scale]

    @cached_property
    def detail(self) -> Floats:
        """The image smoothed just enough for its counts."""
        if self.image.sharp:
            return self.peaks().smooth
        blur = np.clip(4 / np.sqrt(self.image.counts.sum() / self.lattice.size), 0.05, 0.15)
        return ndimage.gaussian_filter(self.image.counts, self.image.pitch[::-1] * blur)

    def clear_peaks(self) -> int:
        return max(int((self.peaks(scale).clarity > CLEAR).sum()) for scale in self.scales[:2])

    def lattices(self, layered: bool, briefly: bool = False) -> Iterator[Grown]:
        for attempt in range(1 if briefly else grown.ATTEMPTS):
            for scale in self.scales[: 2 if briefly else None]:
                if (key := (scale, attempt, layered)) not in self._grown:
                    grow = grown.two_layers if layered else grown.one_layer
                    self._grown[key] = grow(self.peaks(scale), self.image.pitch, attempt)
                if found := self._grown[key]:
                    yield found

    def starts(self) -> Iterator[Floats]:
        """Each differs from those before it."""
        tried: list[Floats] = []
        near = min(_SAME_START, self.image.grain / 2) * self.image.pitch
        for start in self._of_every_kind():
            if not any((np.abs(start - each) < near).all() for each in tried):
                tried.append(start)
                yield start

    def _of_every_kind(self) -> Iterator[Floats]:
        """Lattices that are grown tend to fail alike, so the other kinds come soon after the first."""
        from_growth = chain(self._whole(), self._mended())
        yield from self._by_strings()
        if self.image.sharp:
            yield from self._soundest_first(chain(self._by_order(), from_growth))
        else:
            yield from chain(islice(from_growth, 1), self._by_order())
        yield (even := placing.by_equal_counts(self.image))
        yield from from_growth
        count, peaks = self.lattice.size, self._fullest()
        if (1 - _ABOUT_AS_MANY) * count <= len(peaks.points) <= (1 + _ABOUT_AS_MANY) * count + 1:
            yield placing.snapped(self.lattice, even, peaks.points[np.argsort(-peaks.clarity)[:count]])

    def _soundest_first(self, starts: Iterator[Floats]) -> Iterator[Floats]:
        """The fit cannot move a crystal from one sharp peak to another, so a start's faults would stay."""
        pitch, grain, peaks, faulty = self.image.pitch, self.image.grain, self.peaks(), []
        if not len(points := peaks.points / pitch):
            return
        shares = peaks.strength * self.lattice.size / peaks.strength.sum()
        for start in starts:
            centres = start / pitch
            apart = np.linalg.norm(points - centres[placing.nearest_of(points, centres)], axis=1)
            left_out = shares[apart > _ON_A_PEAK * grain].sum()
            kinks = prior.twists(self.lattice, centres, grain) / _KINKED
            if left_out < _LEFT_OUT and (kinks < 1).all():
                yield start
            else:
                faulty.append((left_out + np.log1p(kinks**2).sum(), centres))
        for _, centres in sorted(faulty, key=lambda each: each[0]):
            yield ordering.aligned(self.lattice, centres, points, grain) * pitch
            yield centres * pitch

    def _by_strings(self) -> Iterator[Floats]:
        binning = self.image.binning  # may differ between the axes, and so hide the cells' shape
        pitch = self.image.pitch * binning
        if pitch.max() > _FAR_APART * pitch.min():
            views = (self.peaks(scale).points * binning for scale in self.scales)
            found = (strings.by_strings(self.lattice, points, pitch) for points in views)
            yield from islice((each / binning for each in found if each is not None), 1)

    def _whole(self) -> Iterator[Floats]:
        """Lattices that grew to the grid's size."""
        tried: set[tuple[int, int]] = set()
        for each in self.lattices(self.lattice.layered):
            key = len(each.peaks.points), each.found
            if each.lattice.span == self.lattice.span and key not in tried and len(tried) < _FITS_TRIED:
                tried.add(key)
                if each.lattice == self.lattice:
                    yield each.centres
                else:  # the same layers, given in the other order
                    yield from self._placed(each, 1)

    def _placed(self, found: Grown, ways: int) -> Iterator[Floats]:
        return (prior.completed(self.lattice, way) for way in islice(found.placings(self.lattice), ways))

    def _mended(self) -> Iterator[Floats]:
        """The best lattices of other sizes, cut or stretched. For two layers, also one that grew alone."""
        best = {
            each.lattice: each for each in sorted(self.lattices(self.lattice.layered), key=lambda g: g.worth)
        }
        misfits = [each for each in best.values() if each.lattice.span != self.lattice.span]
        for each in sorted(misfits, key=lambda g: -g.worth)[:_MISFITS_TRIED]:
            if (np.array(each.lattice.span) < _LEAST_GROWN * np.array(self.lattice.span)).any():
                continue
            if self.lattice.layered:
                yield from self._placed(each, 2)
            else:
                sheet, found = each.lattice.split(each.centres)[0], each.lattice.split(each.nodes >= 0)[0]
                yield placing.resized(self.image, sheet, found)
        if self.lattice.layered:
            alone = (
                grown.one_layer(self.peaks(scale), self.image.pitch * np.sqrt(2), 0) for scale in self.scales
            )
            for each in islice((g for g in alone if g and g.lattice.span in self.lattice.layers), 1):
                yield from self._placed(each, 2)

    def _by_order(self) -> Iterator[Floats]:
        """The peaks in their order. A sharp flood shows their counts, and so which are merged crystals."""
        image, count = self.image, self.lattice.size
        views = map(self.peaks, self.scales) if image.sharp else [self._fullest()]
        for peaks in views:
            ranked = np.argsort(-(peaks.strength if image.sharp else peaks.clarity))[:count]
            choices = [ranked]
            if image.sharp and 0 < len(ranked) < count:
                choices.insert(0, ordering.shared_out(peaks, count))
            for used in choices:
                if len(used) >= (1 - _ABOUT_AS_MANY) * count:
                    yield ordering.centres_on(
                        self.lattice, peaks, used, image.pitch, image.grain * image.pitch
                    )

    def _fullest(self) -> Peaks:
        """The peaks at the scale that shows about as many as there are crystals."""
        return min(map(self.peaks, self.scales), key=lambda each: abs(len(each.points) - self.lattice.size))
