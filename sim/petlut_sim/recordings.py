"""A simulated block's corner charges, as other front ends would deliver them and other programs save them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.contract.readout import Readout
from petlut.formats.text.delimited import write_table
from petlut.support.arrays import Floats
from petlut.support.files import PathLike

_NOISE_CODES = 1.0  # of each channel's electronics
_LIGHT_SPREAD = 0.45  # of the sensors' pitch, in the light guide
_SENSOR_GAIN_SPREAD = 0.03
_MEAN_INTERVAL_NS = 5000


def sensor_array(rows: int, cols: int, pitch_mm: float = 6.2) -> Readout:
    """The centroid of a rectangular array of SiPMs, numbered along its rows."""
    places = [((col - (cols - 1) / 2), (row - (rows - 1) / 2)) for row in range(rows) for col in range(cols)]
    return Readout(kind="centroid", sensors=tuple((x * pitch_mm, y * pitch_mm) for x, y in places))


def write_sensors(path: PathLike, readout: Readout) -> Path:
    """The file that `--readout` takes for this centroid."""
    write_table(path, ("channel", "x", "y"), ((k, *place) for k, place in enumerate(readout.sensors)))
    return Path(path)


def _on_sensors(x: Floats, y: Floats, sensors: Floats, rng: np.random.Generator) -> Floats:
    """(events, sensors): the shares of the light that leaves the crystals at these places, from 0 to 1."""
    sensors = (sensors - sensors.min(axis=0)) / np.ptp(sensors, axis=0)
    spread = _LIGHT_SPREAD / (np.sqrt(len(sensors)) - 1)
    light = np.exp(-((x[:, None] - sensors[:, 0]) ** 2 + (y[:, None] - sensors[:, 1]) ** 2) / (2 * spread**2))
    return light / light.sum(axis=1, keepdims=True) * rng.lognormal(0, _SENSOR_GAIN_SPREAD, len(sensors))


def read_out(corners: ArrayLike, readout: Readout, seed: int = 0) -> NDArray[Any]:
    """What `readout` would record of these (N, 4) charges at A, B, C and D, which have no pedestals.

    Ready-made positions are floats from -1 to 1. The others are ADC codes, on the readout's pedestals.
    """
    rng = np.random.default_rng(seed)
    charges = np.asarray(corners, np.float64)
    total = charges.sum(axis=1)
    x, y = (charges[:, 0] + charges[:, 1:3].T) / np.maximum(total, 1)
    if readout.kind == "positions":
        return np.column_stack([2 * x - 1, 2 * y - 1, total])
    if readout.kind == "centroid":
        charges = total[:, None] * _on_sensors(x, y, np.array(readout.sensors), rng)
    else:
        if readout.kind == "xy":  # each SiPM's charge is halved between its row and its column
            charges = total[:, None] / 2 * np.column_stack([x, 1 - x, y, 1 - y])
        charges = charges[:, ["ABCD".index(corner) for corner in readout.corners]]
    charges += readout.pedestals + rng.normal(0, _NOISE_CODES, charges.shape)
    return np.rint(charges).clip(0, readout.full_scale).astype(np.uint16)


def in_units(codes: ArrayLike, per_code: float, baseline: ArrayLike = 0.0, seed: int = 0) -> Floats:
    """Charges as a program saves them after it has integrated waveforms: with noise, so some fall below 0.

    A `per_code` below 0 makes them go negative from the `baseline`.
    """
    codes = np.asarray(codes, np.float64)
    return baseline + per_code * (codes + np.random.default_rng(seed).normal(0, _NOISE_CODES, codes.shape))


def suppressed(charges: ArrayLike, threshold: float) -> Floats:
    """As a table that is made from hits holds them: a channel below its `threshold` has no value."""
    return np.where(np.asarray(charges) > threshold, charges, np.nan)


def interleaved(blocks: Mapping[Any, NDArray[Any]], seed: int = 0) -> NDArray[np.void]:
    """Several blocks' events in one stream: records of `time_ns`, `block`, and `ch0`, `ch1` and so on.

    Each block's events keep their order.
    """
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(list(blocks), [len(events) for events in blocks.values()]))
    first = next(iter(blocks.values()))
    inputs = np.empty((len(labels), first.shape[1]), first.dtype)
    for label, events in blocks.items():
        inputs[labels == label] = events
    time = np.cumsum(rng.geometric(1 / _MEAN_INTERVAL_NS, len(labels)))
    names = ["time_ns", "block", *(f"ch{k}" for k in range(inputs.shape[1]))]
    columns = [time, labels, *inputs.T]
    return np.asarray(np.rec.fromarrays(columns, [(n, c.dtype) for n, c in zip(names, columns, strict=True)]))
