"""Maps of a figure over a block's crystals, for the `maps` macro of `templates/block.html`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.calibration.result import Calibration
from petlut.report.page import number

_LEVELS = 65
_BLUES = ("#f1f7fc", "#a9cde8", "#4f97cb", "#123f7c")
_FALL_AND_RISE = ("#123f7c", "#6aa8d4", "#f7f7f7", "#ee9566", "#99151f")
_NO_FIGURE = "#d9d2c8"
_LUMA = (0.299, 0.587, 0.114)
_DARK = 140  # of 255; a cell darker than this gets white text


def ramp(stops: tuple[str, ...], levels: int) -> NDArray[np.uint8]:
    """(levels, 3) colours that pass evenly through `stops`."""
    colours = np.array([list(bytes.fromhex(stop[1:])) for stop in stops])
    at = np.linspace(0, len(stops) - 1, levels)
    return np.stack([np.interp(at, range(len(stops)), c) for c in colours.T], axis=1).round().astype(np.uint8)


def _shades(stops: tuple[str, ...]) -> list[tuple[str, bool]]:
    """Each level's colour and whether it is dark, and last those of a cell without a figure."""
    levels = [(f"#{colour.tobytes().hex()}", bool(colour @ _LUMA < _DARK)) for colour in ramp(stops, _LEVELS)]
    return [*levels, (_NO_FIGURE, False)]


_SHADES = {stops: _shades(stops) for stops in (_BLUES, _FALL_AND_RISE)}


class Cell(NamedTuple):
    text: str
    colour: str
    dark: bool


class CrystalMap(NamedTuple):
    title: str
    cells: list[Cell]  # by crystal id
    low: str
    high: str
    stops: tuple[str, ...]  # the colours from `low` to `high`


def crystal_map(title: str, figures: ArrayLike, spec: str, hidden: ArrayLike = False) -> CrystalMap:
    """The larger a figure, the darker its cell. A `spec` with a sign makes falls blue and rises red."""
    values = np.where(np.logical_or(hidden, ~np.isfinite(figures)), np.nan, figures)
    known = values[np.isfinite(values)].tolist() or [np.nan]
    low, high = min(known), max(known)
    stops = _FALL_AND_RISE if spec.startswith("+") else _BLUES
    if stops == _FALL_AND_RISE:
        high = max(-low, high) or 1.0
        low = -high
    levels = np.nan_to_num(np.rint((values - low) / ((high - low) or 1) * (_LEVELS - 1)), nan=-1).astype(int)
    pairs = zip(values.tolist(), levels.tolist(), strict=True)
    cells = [Cell(number(value, spec), *_SHADES[stops][level]) for value, level in pairs]
    return CrystalMap(title, cells, number(low, spec), number(high, spec), stops)


def _energy_maps(result: Calibration) -> list[CrystalMap]:
    if (energy := result.energy) is None:
        return []
    unmeasured = ~energy.measured
    shares = {
        "Energy resolution, % FWHM": (energy.resolution, ".1f"),
        "In the window, % of the mean": (energy.efficiency, ".0f"),
        "Saturation at 511 keV, %": (energy.saturation, ".0f"),
    }
    # A table that was read from a board has gains, though none was measured here.
    hidden = unmeasured & energy.measured.any()
    spec = ".0f" if np.median(energy.photopeak) >= 100 else ".3g"
    return [crystal_map("Photopeak", energy.photopeak, spec, hidden)] + [
        crystal_map(title, 100 * share, spec, unmeasured)
        for title, (share, spec) in shares.items()
        if share is not None and energy.measured.any()
    ]


def block_maps(result: Calibration) -> list[CrystalMap]:
    crystals = result.crystals
    if not crystals.counts.any():
        return _energy_maps(result)
    return [
        crystal_map("Counts, % of the mean", 100 * crystals.counts / crystals.counts.mean(), ".0f"),
        *_energy_maps(result),
        crystal_map("Position resolution, FWHM in bins", crystals.width, ".1f", crystals.dead),
        crystal_map("Peak to valley", crystals.peak_to_valley, ".1f", crystals.dead),
        crystal_map("Expected error, %", 100 * crystals.error, ".1f", crystals.dead),
    ]
