"""A simulated block detector: crystals that share their light among four photomultipliers."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petlut.contract.readout import DEFAULT_COORD_BITS, Readout
from petlut.support.errors import InputError
from petlut.support.progress import progress
from petlut_sim.families import FAMILIES, Family

_CHUNK = 1 << 16
_COMPTON_EDGE = 2 / 3  # 341 of 511 keV
_THRESHOLD = 0.28  # the trigger's, as a share of the photopeak
_INTRINSIC_SPREAD = 0.045  # of the light output, beyond photon statistics
_STEPS = np.array([(0, 1), (0, -1), (1, 0), (-1, 0)] * 2 + [(1, 1), (1, -1), (-1, 1), (-1, -1)])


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
        place = np.stack(np.divmod(crystal[scattered], self.grid[1]), axis=1)
        place += _STEPS[rng.integers(len(_STEPS), size=scattered.size)]
        neighbour = np.ravel_multi_index(tuple(place.T), self.grid, mode="clip")
        lost = rng.uniform(0, 0.5, (scattered.size, 1)) * self.live[neighbour, None]
        light[scattered] += lost * (response[neighbour] - light[scattered])

        escaped = some(family.compton)
        light[escaped] *= rng.uniform(_THRESHOLD, _COMPTON_EDGE, (escaped.size, 1))
        piled = some(family.pile_up)
        light[piled] += rng.random((piled.size, 1)) * response[rng.choice(crystal, piled.size)]
        light *= 1 + _INTRINSIC_SPREAD * rng.standard_normal((count, 1), np.float32)

        # Hundreds of photoelectrons reach each tube, so their Poisson count is as good as normal.
        light += np.sqrt(light / np.float32(family.photons)) * rng.standard_normal((count, 4), np.float32)
        light *= self._codes_per_photopeak().astype(np.float32)
        codes = np.rint(light.take(["ABCD".index(corner) for corner in self.readout.corners], axis=1))
        codes += np.array(self.readout.pedestals, np.float32)
        return codes.clip(0, self.readout.full_scale).astype(np.uint16), crystal


def _spoil(flood: NDArray[np.int64], family: Family, rng: np.random.Generator) -> NDArray[np.int64]:
    """Add what faulty electronics add: lines that take counts from the next one, and hot bins."""
    side = len(flood)
    if family.stripes:
        for view in (flood, flood.T):
            for line in range(side // 8, side, side // 8):
                moved = rng.binomial(view[line - 1], family.stripes)
                view[line - 1] -= moved
                view[line] += moved
    y, x = rng.integers(side, size=(2, family.hot_bins))
    flood[y, x] += flood.max() * rng.integers(3, 100, family.hot_bins)
    return flood


def _axis(count: int, family: Family, rng: np.random.Generator) -> NDArray[np.float64]:
    """Places from -1 to 1 of one side's lines of crystals."""
    if count == 1:
        return np.zeros(1)
    between = np.linspace(-1, 1, 2 * count - 1)[1::2]
    gaps = (1 - family.crowding * rng.uniform(0.8, 1) * between**2) * rng.lognormal(
        0, family.uneven, count - 1
    )
    gaps[[0, -1]] *= family.edge_gap
    return np.concatenate([[0], gaps.cumsum()]) * 2 / gaps.sum() - 1


def _positions(family: Family, rng: np.random.Generator) -> NDArray[np.float64]:
    """(2, crystals): where each crystal would show with matched tubes, from 0 to 1."""
    rows, cols = family.grid
    u, v = (side.ravel() for side in np.meshgrid(_axis(cols, family, rng), _axis(rows, family, rng)))
    pitch = 2 / max(rows, cols)
    bow = rng.uniform(-1, 1) * family.bow
    wave, phase = rng.uniform(2.5, 4.5, 2), rng.uniform(0, 2 * np.pi, 2)
    ripple = family.waves * pitch * rng.uniform(0.5, 1, 2)
    x = u * (1 + bow * v**2) + ripple[0] * np.sin(wave[0] * v + phase[0]) * np.cos(u * np.pi / 2)
    y = v * (1 + bow * u**2) + ripple[1] * np.sin(wave[1] * u + phase[1]) * np.cos(v * np.pi / 2)
    x += family.swirl * pitch * np.sin(np.pi * u) * np.cos(np.pi * v) * (1 - u**2)
    y += family.swirl * pitch * np.sin(np.pi * v) * np.cos(np.pi * u) * (1 - v**2)
    turn, shear = np.radians(rng.uniform(-1, 1, 2) * (family.rotation, family.shear))
    linear = np.array([[np.cos(turn), -np.sin(turn + shear)], [np.sin(turn), np.cos(turn + shear)]])
    points = linear @ np.stack([x, y]) + rng.normal(0, family.jitter * pitch, (2, u.size))
    return 0.5 + points * (family.span / 2 / np.abs(points).max())


def make_block(family: str | Family = "bgo6", seed: int = 0) -> Block:
    """A random block of a family, given by itself or by its name in `FAMILIES`."""
    if isinstance(family, str):
        if family not in FAMILIES:
            raise InputError(f"No family is called {family!r}. Choose from {', '.join(FAMILIES)}.")
        family = FAMILIES[family]
    rng = np.random.default_rng([seed, *family.grid])
    x, y = _positions(family, rng)
    radius = ((x - 0.5) ** 2 + (y - 0.5) ** 2) * 2 / family.span**2
    lighting = 1 + family.gradient * (rng.uniform(-1, 1, 2) @ np.stack([x - 0.5, y - 0.5]) * 2)
    efficiency = rng.uniform(0.7, 1.3, x.size) * (1.15 - 0.35 * radius) * lighting
    efficiency[rng.choice(x.size, family.dead, replace=False)] = 0
    return Block(
        family,
        light_shares=np.stack([x * y, x * (1 - y), (1 - x) * y, (1 - x) * (1 - y)], axis=1),
        light_yield=rng.lognormal(0, 0.06, x.size) * (1.08 - 0.25 * radius),
        efficiency=efficiency,
        pmt_gains=tuple(rng.uniform(1 - family.gain_spread, 1 + family.gain_spread, 4).tolist()),
    )
