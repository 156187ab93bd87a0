"""The model of a flood, and the table that the maximum a posteriori rule draws from it.

The kernels are imported where they are used, so that reading a table file does not load numba.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from petlut.support.arrays import Floats

Shape = tuple[int, int]

_BIN_VARIANCE = 1 / 12
_NEGLIGIBLE = 1e-4  # of the flood's mean density


@dataclass(frozen=True, eq=False)
class Mixture:
    """Each crystal's Gaussians, over a flat background.

    `gaussians` is (crystals, parts, 6): weight, mean x and y, and covariance xx, xy and yy, in bins of a
    flood of `shape`, the blur of those bins included. Part 0 is the crystal's peak. The weights and
    `background` sum to 1.
    """

    shape: Shape
    gaussians: Floats
    background: float = 0.0

    @property
    def means(self) -> Floats:
        return self.gaussians[:, 0, 1:3]

    @property
    def weights(self) -> Floats:
        return self.gaussians[:, :, 0].sum(axis=1)

    def density(self, shape: Shape) -> Floats:
        """The share of events expected in each bin of a grid of `shape` over the same coordinates."""
        from petlut.calibration.model import kernels

        image = np.full(shape, self.background / np.prod(shape))
        kernels.add_all(self._on(shape), self._floor(shape), image)
        return image / image.sum()

    def table(self, shape: Shape) -> NDArray[np.uint16]:
        """The most probable crystal in each bin.

        Where every crystal's density is lost in the background the rule is a tie, which goes to the
        nearest cell.
        """
        from petlut.calibration.model import kernels

        labels, best = np.full(shape, -1, np.int32), np.zeros(shape)
        floor = self._floor(shape)
        kernels.claim(self._on(shape), floor, labels, best, np.zeros(shape))
        labels[best < self.gaussians.shape[1] * floor] = -1
        kernels.spread(labels, np.where(labels < 0, np.inf, 0.0), np.zeros((*shape, 2), np.int32))
        return labels.astype(np.uint16)

    def errors(self, table: NDArray[np.uint16]) -> Floats:
        """The share of each crystal's Gaussians that lies outside its cell in `table`."""
        from petlut.calibration.model import kernels

        shape = (table.shape[0], table.shape[1])
        masses = np.zeros((len(self.gaussians), 2))
        floor = _NEGLIGIBLE * 10 / table.size
        kernels.cell_masses(
            self._on(shape), floor, table.astype(np.int32, order="C"), np.zeros(shape), masses
        )
        whole = masses.sum(axis=1)
        return np.divide(masses[:, 1], whole, out=np.ones_like(whole), where=whole > 0)

    def error(self, errors: Floats) -> float:
        """The share of all events that is misplaced, given each crystal's; the background counts as such."""
        return float(self.weights @ errors + self.background)

    def _floor(self, shape: Shape) -> float:
        """The density below which a Gaussian is not followed. With no background, that is far out."""
        return (_NEGLIGIBLE if self.background else 1e-12) / (shape[0] * shape[1])

    def _on(self, shape: Shape) -> Floats:
        return rebinned(self.gaussians, np.divide(shape, self.shape)[::-1])


def rebinned(gaussians: Floats, scale: Floats) -> Floats:
    """The same Gaussians as seen in bins of which `scale` (x, y) span one of the present bins."""
    sx, sy = scale
    scaled = gaussians * (1, sx, sy, sx * sx, sx * sy, sy * sy)
    # A bin's own width blurs what it shows. Finer bins shed that blur, but only while the peak stays sound.
    change = _BIN_VARIANCE * (1 - np.array([sx * sx, sy * sy]))
    xx, xy, yy = np.moveaxis(scaled[..., 3:], -1, 0)
    soundness = 0.5 * (1 - np.abs(xy) / np.sqrt(xx * yy))
    scaled[..., 3] += np.maximum(change[0], -soundness * xx)
    scaled[..., 5] += np.maximum(change[1], -soundness * yy)
    return scaled
