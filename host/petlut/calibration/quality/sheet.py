"""A fit, in the terms in which it is judged."""

from dataclasses import dataclass

import numpy as np

from petlut.calibration.model.lattice import Ids, Lattice
from petlut.calibration.numbering import neighbours
from petlut.calibration.numbering.cleaning import Image
from petlut.calibration.numbering.em import Fit
from petlut.support.arrays import Floats, Mask

OVERLAPPING = 3.3  # standard deviations of the peaks, between two centres


@dataclass(frozen=True, eq=False)
class Sheet:
    """A fit in bins of the image, with a row for each crystal."""

    lattice: Lattice
    centres: Floats
    shapes: Floats
    counts: Floats
    live: Mask
    pitch: Floats
    grain: float
    sharp: bool  # then the width of a peak depends on its place, and says nothing of what it holds

    @classmethod
    def of(cls, fit: Fit, image: Image) -> "Sheet":
        bx, by = image.binning
        shapes = fit.mixture.gaussians[:, 0, 3:] / (bx * bx, bx * by, by * by)
        centres = image.from_flood(fit.mixture.means)
        return cls(
            image.lattice,
            centres,
            shapes,
            fit.mixture.weights,
            ~fit.dead,
            image.pitch,
            image.grain,
            image.sharp,
        )

    @property
    def places(self) -> Floats:
        """The centres, in pitches."""
        return self.centres / self.pitch

    def relative_counts(self) -> Floats:
        """Each crystal's counts over the mean of the live ones around it."""
        usual = neighbours.around(self.lattice, self.counts[:, None], self.live.astype(float))[:, 0]
        return self.counts / np.maximum(usual, 1e-9)

    def against_usual(self, values: Floats) -> Floats:
        """Each of `values` over the median of those of the live crystals within two places."""
        typical = np.array([np.median(layer) for layer in self.lattice.split(values)])[self.lattice.layer]
        nearby = np.where(self.live, values, typical)[neighbours.window(self.lattice, "symmetric", 5)]
        return values / np.maximum(np.median(nearby, axis=1), 1e-12)

    def members(self, *groups: Ids) -> Mask:
        """The crystals that are in any of these arrays of ids."""
        found = np.zeros(self.lattice.size, bool)
        for ids in groups:
            found[ids] = True
        return found


def deviations(offsets: Floats, shapes: Floats) -> Floats:
    """The lengths of `offsets` in standard deviations of peaks of these `shapes`."""
    dx, dy, xx, xy, yy = offsets[..., 0], offsets[..., 1], shapes[..., 0], shapes[..., 1], shapes[..., 2]
    return np.sqrt((dx * dx * yy - 2 * dx * dy * xy + dy * dy * xx) / (xx * yy - xy * xy))
