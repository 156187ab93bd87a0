"""Where each crystal's light goes: to four tubes, or through a light guide to an array of SiPMs."""

from typing import NamedTuple

import numpy as np
from scipy import special

from petlut.calibration.model.lattice import Ids, Lattice
from petlut.support.arrays import Floats
from petlut_sim.families import Family

_STEPS = [(1, 0), (-1, 0), (0, 1), (0, -1)] * 2 + [(1, 1), (-1, 1), (1, -1), (-1, -1)]
_TO_THE_OTHER_LAYER = [(0.5, 0.5), (-0.5, 0.5), (0.5, -0.5), (-0.5, -0.5)] * 4
_SENSITIVE = 0.9  # share of a SiPM's pitch
_MOST_DIFFUSE = 0.03  # share of the light that is reflected all over the array
_HALO = 3.0
_SENSOR_GAIN_SPREAD = 0.04
_SECOND_LAYER_LIGHT = 0.85
_DEEPER = 0.01  # by how much a second layer's pattern may shrink or swell


class Optics(NamedTuple):
    x: Floats  # where each crystal shows with matched gains, from 0 to 1
    y: Floats
    shares: Floats  # (crystals, 4): of its light at A, B, C and D
    # (crystals, 4, 4): turns four unit normals into one photon's noise. None where each output is a tube.
    photon_noise: Floats | None
    efficiency: Floats  # factors that the crystal's place gives it
    light_yield: Floats


def scatter_targets(lattice: Lattice) -> Ids:
    """(crystals, choices): equally likely crystals for a scattered photon. At an edge it is turned back."""
    own = np.arange(lattice.size)
    targets = []
    for dx, dy in _STEPS:
        across = np.where((ids := lattice.beside(dx, 0)) >= 0, ids, own)
        targets.append(np.where((ids := lattice.beside(0, dy)[across]) >= 0, ids, across))
    for step in _TO_THE_OTHER_LAYER * lattice.layered:
        targets.append(np.where((ids := lattice.beside(*step)) >= 0, ids, own))
    return np.column_stack(targets)


def _corner_shares(x: Floats, y: Floats) -> Floats:
    return np.stack([x * y, x * (1 - y), (1 - x) * y, (1 - x) * (1 - y)], axis=1)


def _axis(count: int, family: Family, rng: np.random.Generator) -> Floats:
    """Places from -1 to 1 of one side's lines of crystals."""
    if count == 1:
        return np.zeros(1)
    between = np.linspace(-1, 1, 2 * count - 1)[1::2]
    gaps = (1 - family.crowding * rng.uniform(0.8, 1) * between**2) * rng.lognormal(
        0, family.uneven, count - 1
    )
    gaps[[0, -1]] *= family.edge_gap
    return np.concatenate([[0], gaps.cumsum()]) * 2 / gaps.sum() - 1


def _distorted(u: Floats, v: Floats, pitch: float, family: Family, rng: np.random.Generator) -> Floats:
    """(2, points): places from -1 to 1 as the light guide and the readout bend them."""
    bow = rng.uniform(-1, 1) * family.bow
    wave, phase = rng.uniform(2.5, 4.5, 2), rng.uniform(0, 2 * np.pi, 2)
    ripple = family.waves * pitch * rng.uniform(0.5, 1, 2)
    x = u * (1 + bow * v**2) + ripple[0] * np.sin(wave[0] * v + phase[0]) * np.cos(u * np.pi / 2)
    y = v * (1 + bow * u**2) + ripple[1] * np.sin(wave[1] * u + phase[1]) * np.cos(v * np.pi / 2)
    x += family.swirl * pitch * np.sin(np.pi * u) * np.cos(np.pi * v) * (1 - u**2)
    y += family.swirl * pitch * np.sin(np.pi * v) * np.cos(np.pi * u) * (1 - v**2)
    turn, shear = np.radians(rng.uniform(-1, 1, 2) * (family.rotation, family.shear))
    linear = np.array([[np.cos(turn), -np.sin(turn + shear)], [np.sin(turn), np.cos(turn + shear)]])
    return linear @ np.stack([x, y])


def _spanning(points: Floats, family: Family) -> Floats:
    return 0.5 + points * (family.span / 2 / np.abs(points).max())


def _on_tubes(family: Family, rng: np.random.Generator) -> tuple[Floats, None]:
    lattice = family.lattice
    rows, cols = lattice.span
    col, row = np.rint((lattice.places - lattice.places.min(axis=0)) * len(lattice.layers)).astype(int).T
    u, v = _axis(cols, family, rng)[col], _axis(rows, family, rng)[row]
    pitch = 2 / max(rows, cols)
    points = _distorted(u, v, pitch, family, rng) + rng.normal(0, family.jitter * pitch, (2, u.size))
    if lattice.layered:
        points *= 1 + rng.uniform(-_DEEPER, _DEEPER) * lattice.layer
    return _corner_shares(*_spanning(points, family)), None


def _caught(offsets: Floats, spread: float) -> Floats:
    """The share of a Gaussian and its mirror images that falls on the SiPMs at `offsets` from them."""
    far, near = (special.ndtr((offsets + side * _SENSITIVE / 2) / spread) for side in (1, -1))
    return np.asarray((far - near).sum(axis=0))


def _on_sensors(family: Family, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Light spreads as a Gaussian, and is mirrored at the sides. Resistors divide each SiPM's charge."""
    lattice = family.lattice
    spread, diffuse = rng.uniform(*family.light_spread), rng.uniform(0, _MOST_DIFFUSE)
    places = lattice.places - lattice.places.min(axis=0) + 0.5
    sides = places.max(axis=0) + 0.5
    places += rng.normal(0, family.jitter, places.shape)
    along, sensors = [], np.maximum(np.rint(sides / family.crystals_per_sensor), 2).astype(int)
    for place, count in zip((places * sensors / sides).T, sensors, strict=True):
        offsets = np.arange(count) + 0.5 - np.stack([place, -place, 2 * count - place])[..., None]
        caught = (1 - family.light_halo) * _caught(offsets, spread)
        along.append(caught + family.light_halo * _caught(offsets, _HALO * spread))
    light = (along[1][:, :, None] * along[0][:, None, :]).reshape(lattice.size, -1)
    light = (1 - diffuse) * light / light.sum(axis=1, keepdims=True) + diffuse / sensors.prod()
    u, v = (side.ravel() for side in np.meshgrid(*(np.linspace(-1, 1, count) for count in sensors)))
    divider = _corner_shares(*_spanning(_distorted(u, v, 2 / sensors.max(), family, rng), family))
    divider *= rng.lognormal(0, _SENSOR_GAIN_SPREAD, (len(divider), 1))
    variances, axes = np.linalg.eigh(np.einsum("cs,si,sj->cij", light, divider, divider))
    return light @ divider, axes * np.sqrt(variances.clip(0))[:, None]


def lay_out(family: Family, rng: np.random.Generator) -> Optics:
    lattice = family.lattice
    shares, photon_noise = (_on_sensors if family.crystals_per_sensor else _on_tubes)(family, rng)
    x, y = (shares[:, 0] + shares[:, 1:3].T) / shares.sum(axis=1)
    efficiency = np.ones(lattice.size)
    efficiency[lattice.ids[0][[0, -1]][:, [0, -1]]] = family.corner_efficiency
    if lattice.layered:
        efficiency /= rng.uniform(1, family.layer_contrast) ** lattice.layer
    return Optics(x, y, shares, photon_noise, efficiency, np.where(lattice.layer, _SECOND_LAYER_LIGHT, 1.0))
