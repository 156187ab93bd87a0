"""Recordings as a lab makes them: a real source, the crystals' own activity, and imperfect electronics.

Photons are followed one by one, so nothing here shares a formula with the model that petlut fits.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petlut.support.arrays import Floats
from petlut.support.errors import InputError
from petlut.support.progress import progress
from petlut_sim.detector import Block

# Each source's gamma rays: keV, and how many of them are detected for one of the first.
LINES = {
    "ge68": {511: 1.0},
    "na22": {511: 1.0, 1275: 0.4},
    "cs137": {662: 1.0},
    "co60": {1173: 1.0, 1332: 0.95},
    "lu176": {},
}

_CHUNK = 1 << 15
_XRAY_KEV = 58
_BETA_KEV = 593
_CASCADE = {88: 0.97, 202: 0.7, 307: 0.55}  # lutetium-176's gamma rays, and how often the block stops each
_FOREIGN = 0.04  # of its background: one of those rays, from a decay in another block
_SMALL_KEV = 35  # the scale of the deposits that give less light per keV
_SPARE = 1.5  # a typical crystal fills its nearest input this much more than an even share would
_LEAST_KEPT = 0.002  # of the events, by the threshold and the gate


@dataclass(frozen=True)
class Exposure:
    """Shares are of all events, before the threshold."""

    source: str = "ge68"
    background: float = 0.0  # the share that are lutetium-176's decays; all, if that is the source
    photofraction: float = 0.55  # the share of 511 keV photons that the block stops whole
    resolution: float = 0.11  # FWHM at 511 keV, before the counting of photoelectrons adds to it
    scattered: float = 0.08  # the share of photons that were deflected on their way
    backscattered: float = 0.04
    escape: float = 0.05  # the share of absorptions from which the K X-ray escapes
    nonproportional: float = 0.0  # the share of their light that the smallest deposits lack; 0.35 for LYSO
    pile_up: float = 0.01
    edge_light: float = 1.0  # the light of the outermost crystals, over what it would be
    level: float = 0.35  # a typical photopeak's total, over one input's full scale
    saturation: float = 0.0  # the share of a typical crystal's signal that is lost at 511 keV
    each_saturates: bool = False  # each input has a ceiling, and not just their sum
    noise: float = 2.0  # of each input, in codes
    noise_triggers: float = 0.0  # the share that hold nothing but noise just above the threshold
    threshold_kev: float = 130.0  # on the total, so a dim crystal's is higher
    gate_kev: float = np.inf  # an upper threshold, likewise

    def __post_init__(self) -> None:
        if self.source not in LINES:
            raise InputError(f"The simulated sources are {', '.join(LINES)}, not {self.source!r}.")
        if not (0 <= self.background <= 1 and 0 <= self.saturation <= 0.6):
            raise InputError("Give a background from 0 to 1, and a saturation from 0 to 0.6.")
        if not (0 < self.level < 100 and 0 <= self.resolution <= 1 and self.threshold_kev >= 0):
            raise InputError("Give a level from 0 to 100, a resolution up to 1 and a threshold of 0 or more.")


class Recorded(NamedTuple):
    charges: NDArray[np.uint16]  # (N, channels)
    crystal: NDArray[np.uint16]  # that was hit first
    kev: NDArray[np.float32]  # left in the block
    photopeaks: Floats  # each crystal's total at 511 keV, above the pedestals


def _deflected(kev: Floats, rng: np.random.Generator) -> Floats:
    """Each photon's energy after one Compton scatter, drawn from Klein and Nishina's cross-section."""
    after, waiting = np.empty_like(kev), np.arange(kev.size)
    while waiting.size:
        cosine = rng.uniform(-1, 1, waiting.size)
        ratio = 1 / (1 + kev[waiting] / 511 * (1 - cosine))
        after[waiting] = kev[waiting] * ratio
        waiting = waiting[2 * rng.random(waiting.size) > ratio**2 * (ratio + 1 / ratio - 1 + cosine**2)]
    return after


def _photons(count: int, exposure: Exposure, rng: np.random.Generator) -> Floats:
    """What each of the source's photons leaves in the block."""
    energies, odds = np.array(list(LINES[exposure.source].items())).T
    kev: Floats = energies[rng.choice(len(odds), count, p=odds / odds.sum())]
    path = rng.random(count)
    kev = np.where(path < exposure.scattered, _deflected(kev, rng), kev)
    back = kev / (1 + kev / 511 * (1 - rng.uniform(-1, -0.4, count)))
    kev = np.where(path > 1 - exposure.backscattered, back, kev)
    whole = rng.random(count) < exposure.photofraction ** (kev / 511) ** 0.9
    leaving = _deflected(kev, rng)
    leaving = np.where(rng.random(count) < 0.12, _deflected(leaving, rng), leaving)
    return np.asarray(kev - np.where(whole, _XRAY_KEV * (rng.random(count) < exposure.escape), leaving))


def _with_light(kev: Floats, exposure: Exposure) -> Floats:
    """(N, 2): each deposit, and its light on a scale that is true at 511 keV."""
    yields = 1 - exposure.nonproportional * np.exp(-np.sqrt(np.r_[kev.clip(0), 511] / _SMALL_KEV))
    return np.column_stack([kev, kev * yields[:-1] / yields[-1]])


def _decays(count: int, exposure: Exposure, rng: np.random.Generator) -> Floats:
    """(N, 2): what each decay of lutetium-176 leaves in the block, and the light of its several deposits."""
    kinetic = np.linspace(0.5, _BETA_KEV, 600)
    whole = kinetic + 511
    momentum = np.sqrt(whole**2 - 511**2)
    pull = 2 * np.pi * 72 / 137 * whole / momentum  # of the hafnium nucleus, in Fermi's function
    odds = momentum * whole * (_BETA_KEV - kinetic) ** 2 * pull / -np.expm1(-pull)
    sums = _with_light(rng.choice(kinetic, count, p=odds / odds.sum()), exposure)
    for ray, stopped in _CASCADE.items():
        fate = rng.random(count)
        partly = ray - _deflected(np.full(count, float(ray)), rng)
        kev = np.where(fate < stopped, ray, np.where(fate < stopped + 0.25 * (1 - stopped), partly, 0))
        sums += _with_light(kev, exposure)
    foreign = rng.random((count, 1)) < _FOREIGN
    return np.where(foreign, _with_light(rng.choice([202.0, 307.0], count), exposure), sums)


class _Detector:
    def __init__(self, block: Block, exposure: Exposure) -> None:
        self.block, self.exposure = block, exposure
        lattice = block.lattice
        beside = np.column_stack([lattice.beside(*step) for step in ((1, 0), (-1, 0), (0, 1), (0, -1))])
        known = (beside >= 0) & block.live[beside]
        self.beside = np.where(known, beside, np.arange(lattice.size)[:, None])
        light = block.light_yield * np.where((beside < 0).any(axis=1), exposure.edge_light, 1)
        self.response = block.light_shares * light[:, None]
        loads = np.linspace(1e-6, 3, 1000)
        self.load = float(np.interp(exposure.saturation, 1 + np.expm1(-loads) / loads, loads))
        self.codes = exposure.level * block.readout.full_scale

    def signals(self, light: Floats) -> Floats:
        """Codes, for (N, channels) light in units of a typical photopeak's."""
        signals = light * self.block.pmt_gains
        filling = (
            light * light.shape[1] / _SPARE if self.exposure.each_saturates else signals.sum(axis=1)[:, None]
        )
        load = self.load * filling + 1e-9
        return np.asarray(signals * -np.expm1(-load) / load * self.codes)

    def detect(self, count: int, rng: np.random.Generator) -> tuple[Floats, NDArray[np.intp], Floats]:
        exposure, block = self.exposure, self.block
        crystal = rng.choice(len(self.response), count, p=block.efficiency / block.efficiency.sum())
        decays = rng.binomial(count, exposure.background) if LINES[exposure.source] else count
        photons = _photons(count - decays, exposure, rng) if decays < count else np.zeros(0)
        deposits = np.vstack([_decays(decays, exposure, rng), _with_light(photons, exposure)])
        kev, glow = deposits[rng.permutation(count)].T
        lost = rng.uniform(0, 0.5, count) * (rng.random(count) < block.family.scatter * (kev > 400))
        own, other = self.response[crystal], self.response[self.beside[crystal, rng.integers(4, size=count)]]
        spread = exposure.resolution / 2.355 * np.sqrt(511 * kev)
        light = (own + lost[:, None] * (other - own)) * (rng.normal(glow, spread).clip(0) / 511)[:, None]
        piled = np.flatnonzero(rng.random(count) < exposure.pile_up)
        light[piled] += rng.random((piled.size, 1)) * light[rng.integers(count, size=piled.size)]
        empty = np.flatnonzero(rng.random(count) < exposure.noise_triggers)
        kev[empty], shares = 0, rng.dirichlet(np.full(light.shape[1], 8.0), empty.size)
        light[empty] = shares * (0.9 * exposure.threshold_kev + rng.exponential(15, (empty.size, 1))) / 511
        signals = self.signals(rng.poisson(light * block.family.photons) / block.family.photons)
        signals += rng.normal(0, exposure.noise, signals.shape)

        typical = (
            np.median(self.response.sum(axis=1))
            * self.response.mean(axis=0)
            / self.response.sum(axis=1).mean()
        )
        limits = np.minimum([exposure.threshold_kev, exposure.gate_kev], 1e5)
        low, high = self.signals(np.outer(limits / 511, typical)).sum(axis=1)
        seen = signals.sum(axis=1) * rng.normal(1, 0.03, count)  # a discriminator has noise of its own
        kept = (seen > low) & ((seen < high) | np.isinf(exposure.gate_kev))
        return signals[kept], crystal[kept], kev[kept]


def record(block: Block, exposure: Exposure, count: int, seed: int = 0) -> Recorded:
    """`count` events that pass the threshold, digitised with the block's readout and its pedestals."""
    rng, detector, readout = np.random.default_rng(seed), _Detector(block, exposure), block.readout
    photopeaks = detector.signals(detector.response).sum(axis=1)
    events = Recorded(
        np.empty((count, readout.channels), np.uint16),
        np.empty(count, np.uint16),
        np.empty(count, np.float32),
        photopeaks,
    )
    inputs = ["ABCD".index(corner) for corner in readout.corners] if readout.channels == 4 else slice(None)
    done = 0
    with progress("Simulating", total=count, unit="event") as bar:
        while done < count:
            signals, crystal, kev = (part[: count - done] for part in detector.detect(_CHUNK, rng))
            if len(kev) < min(_LEAST_KEPT * _CHUNK, count - done):
                raise InputError("Hardly any event passes this threshold. Lower it.")
            rows = slice(done, done + len(kev))
            events.charges[rows] = np.rint(signals[:, inputs] + readout.pedestals).clip(0, readout.full_scale)
            events.crystal[rows], events.kev[rows] = crystal, kev
            done += len(kev)
            bar.update(len(kev))
    return events
