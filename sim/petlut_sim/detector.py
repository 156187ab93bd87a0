"""A simulated block detector: crystals that share their light among four tubes or an array of SiPMs."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.model.lattice import Lattice
from petlut.contract.readout import DEFAULT_COORD_BITS, Readout
from petlut.support.errors import InputError
from petlut.support.progress import progress
from petlut_sim.families import FAMILIES, Family
from petlut_sim.optics import lay_out, scatter_targets

_CHUNK = 1 << 16
_COMPTON_EDGE = 2 / 3  # 341 of 511 keV
_THRESHOLD = 0.28  # the trigger's, as a share of the photopeak
_INTRINSIC_SPREAD = 0.045  # of the light output, beyond photon statistics


class Events(NamedTuple):
    charges: NDArray[np.uint16]  # (N, 4): A, B, C, D
    crystal: NDArray[np.uint16]  # the crystal that took the most energy


@dataclass(frozen=True, eq=False)
class Block:
    """One block. Use `dataclasses.replace` to change its gains or kill its crystals."""

    family: Family
    light_shares: NDArray[np.float64]  # (crystals, 4): the share of each crystal's light at A, B, C, D
    light_yield: NDArray[np.float64]  # relative to the family's
    efficiency: NDArray[np.float64]  # relative; 0 for a dead crystal
    pmt_gains: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    readout: Readout = field(default_factory=Readout)
    photon_noise: NDArray[np.float64] | None = None  # as `optics.Optics` has it

    @property
    def lattice(self) -> Lattice:
        return self.family.lattice

    @property
    def grid(self) -> tuple[int, int]:
        return self.family.grid

    @property
    def live(self) -> NDArray[np.bool_]:
        return self.efficiency > 0

    @property
    def photopeaks(self) -> NDArray[np.float64]:
        """Each crystal's mean A+B+C+D at 511 keV, pedestals aside."""
        return self.light_yield * (self.light_shares @ self._codes_per_photopeak())

    def centres(self, bits: int = DEFAULT_COORD_BITS) -> NDArray[np.float64]:
        """(crystals, 2): the x, y of each crystal's mean charges, in bins."""
        a, b, c, d = (self.light_shares * self.pmt_gains).T
        return np.stack([a + b, a + c], axis=1) / (a + b + c + d)[:, None] * (1 << bits)

    def events(self, count: int, seed: int = 0) -> Events:
        rng = np.random.default_rng(seed)
        events = Events(np.empty((count, 4), np.uint16), np.empty(count, np.uint16))
        for start in progress("Simulating", range(0, count, _CHUNK), unit="chunk"):
            stop = min(start + _CHUNK, count)
            events.charges[start:stop], events.crystal[start:stop] = self._detect(stop - start, rng)
        return events

    def flood(self, count: int | None = None, seed: int = 0, bits: int = DEFAULT_COORD_BITS) -> NDArray:
        """The histogram of `events(count, seed)`, with the family's hot bins and divider stripes."""
        count = self.family.counts if count is None else count
        rng = np.random.default_rng(seed)
        side = 1 << bits
        flood = np.zeros(side * side, np.int64)
        for start in progress("Simulating", range(0, count, _CHUNK), unit="chunk"):
            x, y, total = self.readout.positions(self._detect(min(_CHUNK, count - start), rng)[0], bits)
            flood += np.bincount((y * side + x)[total > 0], minlength=side * side)
        return _spoil(flood.reshape(side, side), self.family, rng).astype(np.uint32)

    def _codes_per_photopeak(self) -> NDArray[np.float64]:
        return 0.47 * self.readout.full_scale * np.array(self.pmt_gains)

    def _detect(self, count: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        family = self.family
        response = (self.light_shares * (self.light_yield * self.live)[:, None]).astype(np.float32)
        odds = self.efficiency / self.efficiency.sum()
        crystal = rng.permutation(np.repeat(np.arange(odds.size), rng.multinomial(count, odds)))
        light = response.take(crystal, axis=0)

        def some(share: float) -> NDArray[np.intp]:
            return np.flatnonzero(rng.random(count, np.float32) < share)

        scattered = some(family.scatter)
        targets = scatter_targets(self.lattice)
        neighbour = targets[crystal[scattered], rng.integers(targets.shape[1], size=scattered.size)]
        lost = rng.uniform(0, family.scatter_reach, (scattered.size, 1)) * self.live[neighbour, None]
        light[scattered] += lost * (response[neighbour] - light[scattered])
        crystal[scattered] = np.where(lost[:, 0] > 0.5, neighbour, crystal[scattered])

        if family.comet:
            light += rng.exponential(family.comet, (count, 1)) * (light.mean(axis=1, keepdims=True) - light)
        escaped = some(family.compton)
        light[escaped] *= rng.uniform(_THRESHOLD, _COMPTON_EDGE, (escaped.size, 1))
        piled = some(family.pile_up)
        light[piled] += rng.random((piled.size, 1)) * response[rng.choice(crystal, piled.size)]
        light *= 1 + _INTRINSIC_SPREAD * rng.standard_normal((count, 1), np.float32)

        # Hundreds of photoelectrons reach each tube, so their Poisson count is as good as normal.
        noise = rng.standard_normal((count, 4), np.float32)
        if self.photon_noise is None:
            light += np.sqrt(light / np.float32(family.photons)) * noise
        else:
            noise = np.einsum("eij,ej->ei", self.photon_noise.astype(np.float32)[crystal], noise)
            light += np.sqrt(light.sum(axis=1, keepdims=True) / np.float32(family.photons)) * noise
        light *= self._codes_per_photopeak().astype(np.float32)
        codes = np.rint(light.take(["ABCD".index(corner) for corner in self.readout.corners], axis=1))
        codes += np.array(self.readout.pedestals, np.float32)
        return codes.clip(0, self.readout.full_scale).astype(np.uint16), crystal


def _spoil(flood: NDArray[np.int64], family: Family, rng: np.random.Generator) -> NDArray[np.int64]:
    """Add what faulty electronics add: stripes, overflow, stray peaks and hot bins."""
    side = len(flood)
    if family.stripes:
        for view in (flood, flood.T):
            for line in range(side // 8, side, side // 8):
                moved = rng.binomial(view[line - 1], family.stripes)
                view[line - 1] -= moved
                view[line] += moved
    if family.overflow:
        edge = np.rot90(flood, int(rng.integers(4)))[: family.overflow_lines]
        level = flood.max() * family.overflow ** rng.uniform(0.2, 1)
        edge += rng.poisson(level / 4 ** np.arange(len(edge))[:, None], edge.shape)
    for _ in range(family.stray_peaks):
        width, size = 0.15 * side / max(family.lattice.span), flood.sum() // family.lattice.size
        events = rng.normal(rng.uniform(0.1, 0.9, (2, 1)) * side, width, (2, size))
        np.add.at(flood, tuple(events.astype(int).clip(0, side - 1)), 1)
    y, x = rng.integers(side, size=(2, family.hot_bins))
    flood[y, x] += flood.max() * rng.integers(3, 100, family.hot_bins)
    return flood


def make_block(family: str | Family = "bgo6", seed: int = 0) -> Block:
    """A random block of a family, given by itself or by its name in `FAMILIES`."""
    if isinstance(family, str):
        if family not in FAMILIES:
            raise InputError(f"No family is called {family!r}. Choose from {', '.join(FAMILIES)}.")
        family = FAMILIES[family]
    rng = np.random.default_rng([seed, *family.grid])
    optics = lay_out(family, rng)
    x, y = optics.x, optics.y
    radius = ((x - 0.5) ** 2 + (y - 0.5) ** 2) * 2 / family.span**2
    lighting = 1 + family.gradient * (rng.uniform(-1, 1, 2) @ np.stack([x - 0.5, y - 0.5]) * 2)
    efficiency = rng.uniform(0.7, 1.3, x.size) * (1.15 - 0.35 * radius) * lighting * optics.efficiency
    efficiency[rng.choice(x.size, family.dead, replace=False)] = 0
    return Block(
        family,
        light_shares=optics.shares,
        light_yield=rng.lognormal(0, 0.06, x.size) * (1.08 - 0.25 * radius) * optics.light_yield,
        efficiency=efficiency,
        pmt_gains=tuple(rng.uniform(1 - family.gain_spread, 1 + family.gain_spread, 4).tolist()),
        photon_noise=optics.photon_noise,
    )
