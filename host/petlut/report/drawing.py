"""A calibration as pictures: the flood, its boundaries, and maps of per-crystal figures.

Pictures show arrays as they are indexed: x runs to the right and y down, so crystal 0 is at the top left.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

from petlut.calibration.numbering.cleaning import quantiles
from petlut.calibration.result import Calibration
from petlut.report.page import data_uri, number, png
from petlut.support.files import PathLike, write_atomically

MARK_COLOURS = {"dead": "#9aa5b4", "doubtful": "#ff4d4d", "merged": "#7dff7a", "live": "#ffffff"}
BOUNDARY_COLOUR = "#5fe0f0"

_LEVELS = 64
# The brightest bins are left out of the scale, so that a few hot ones do not darken the rest.
_FULL_SCALE_PERCENTILE = 99.8


def _ramp(*stops: str) -> NDArray[np.uint8]:
    """(levels, 3) colours that pass evenly through `stops`."""
    colours = np.array([list(bytes.fromhex(stop)) for stop in stops])
    at = np.linspace(0, len(stops) - 1, _LEVELS)
    return np.stack([np.interp(at, range(len(stops)), c) for c in colours.T], axis=1).round().astype(np.uint8)


_HEAT = _ramp("05050f", "36105c", "8a226a", "d9513f", "f9a825", "fdf5c0")
_BLUES = ["#" + colour.tobytes().hex() for colour in _ramp("f1f7fc", "a9cde8", "4f97cb", "123f7c")]


class Cell(NamedTuple):
    colour: str
    text: str
    dark: bool


class CrystalMap(NamedTuple):
    title: str
    cells: list[Cell]
    low: str
    high: str


class Mark(NamedTuple):
    crystal: int
    x: float
    y: float
    kind: str  # a key of MARK_COLOURS
    pinned: bool


class Drawing(NamedTuple):
    """What the templates need to draw a block. Lengths are in flood bins."""

    width: int
    height: int
    view: list[int]
    image: str
    boundaries: str  # an SVG path, in bins of the table
    stretch: tuple[float, float]  # flood bins per table bin, along x and y
    marks: list[Mark]
    type_size: float
    maps: list[CrystalMap]


def _flood_image(result: Calibration) -> Image.Image:
    """Brightness goes as the counts where peaks barely stand out, and as their square root where they do."""
    flood = result.flood
    full = np.percentile(flood, _FULL_SCALE_PERCENTILE) or flood.max()
    power = float(np.clip(2 / max(np.nanmedian(result.crystals.peak_to_valley), 1), 0.5, 1))
    levels = np.minimum(flood / full, 1) ** power * (_LEVELS - 1)
    image = Image.fromarray(levels.round().astype(np.uint8))
    image.putpalette(_HEAT.tobytes())
    return image


def _runs(differs: NDArray[np.bool_]) -> list[list[int]]:
    """Line, start and length of each stretch of True along the rows."""
    padded = np.zeros((differs.shape[0], differs.shape[1] + 2), bool)
    padded[:, 1:-1] = differs
    lines, ends = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), differs.shape[1] + 1)
    return np.column_stack([lines[::2] + 1, ends[::2], ends[1::2] - ends[::2]]).tolist()


def boundaries(table: NDArray[np.uint16]) -> tuple[list[list[int]], list[list[int]]]:
    """The edges between bins of different crystals: y, x, length of the level ones; x, y, length upright."""
    return _runs(table[1:] != table[:-1]), _runs((table[:, 1:] != table[:, :-1]).T)


def _marks(result: Calibration) -> list[Mark]:
    flags = result.crystals
    kinds = np.select([flags.dead, flags.doubtful, flags.merged], ["dead", "doubtful", "merged"], "live")
    return [
        Mark(crystal, x, y, kind, crystal in result.corrections.pins)
        for crystal, ((x, y), kind) in enumerate(zip(result.centres.round(2).tolist(), kinds, strict=True))
    ]


def _view(result: Calibration) -> list[int]:
    """Left, top, width and height of the part of the flood that holds its counts and centres."""
    spans = np.transpose(
        [quantiles(result.flood.sum(axis=axis, dtype=float), [0.01, 0.99]) for axis in (0, 1)]
    )
    points = np.concatenate([spans, result.centres])
    margin = 0.1 * np.ptp(points, axis=0).max() + 2
    low = np.maximum(points.min(axis=0) - margin, 0).astype(int)
    high = np.minimum(points.max(axis=0) + margin, result.flood.shape[::-1]).astype(int)
    return [*low.tolist(), *(high - low).tolist()]


def _type_size(result: Calibration, side: int) -> float:
    """Ids as large as fit between all but the closest neighbours in a row."""
    steps = np.diff(result.centres[:, 0].reshape(result.grid), axis=1)
    room = np.percentile(steps, 15) if steps.size else side / result.grid[0]
    return float(np.clip(room / 2.1, side / 140, side / 40))


def crystal_map(title: str, figures: ArrayLike, spec: str, hidden: ArrayLike = False) -> CrystalMap:
    """The larger a figure, of either sign, the darker its cell."""
    values = np.where(np.logical_or(hidden, ~np.isfinite(figures)), np.nan, figures)
    known = sorted(values[np.isfinite(values)].tolist(), key=abs) or [np.nan]
    low, high = known[0], known[-1]
    depths = (np.abs(values) - abs(low)) / ((abs(high) - abs(low)) or 1)
    levels = np.nan_to_num(depths * (_LEVELS - 1), nan=-1).astype(int)
    cells = [
        Cell(_BLUES[level] if level >= 0 else "#d9d2c8", number(value, spec), level > 0.6 * _LEVELS)
        for value, level in zip(values.tolist(), levels.tolist(), strict=True)
    ]
    return CrystalMap(title, cells, number(low, spec), number(high, spec))


def _maps(result: Calibration) -> list[CrystalMap]:
    crystals, energy = result.crystals, result.energy
    share = 100 * crystals.counts / crystals.counts.mean()
    maps = [crystal_map("Counts, % of the mean", share, ".0f")]
    if energy is not None:
        maps += [
            crystal_map("Photopeak, A+B+C+D", energy.photopeak, ".0f", ~energy.measured),
            crystal_map("Energy resolution, % FWHM", 100 * energy.resolution, ".1f", ~energy.measured),
        ]
    return [
        *maps,
        crystal_map("Position resolution, FWHM in bins", crystals.width, ".1f", crystals.dead),
        crystal_map("Peak to valley", crystals.peak_to_valley, ".1f", crystals.dead),
        crystal_map("Expected error, %", 100 * crystals.error, ".1f", crystals.dead),
    ]


def draw(result: Calibration) -> Drawing:
    height, width = result.flood.shape
    level, upright = boundaries(result.table)
    path = [f"M{x} {y}h{n}" for y, x, n in level] + [f"M{x} {y}v{n}" for x, y, n in upright]
    view = _view(result)
    return Drawing(
        width,
        height,
        view,
        data_uri(png(_flood_image(result), compress_level=1)),
        "".join(path),
        (width / result.table.shape[1], height / result.table.shape[0]),
        _marks(result),
        _type_size(result, max(view[2:])),
        _maps(result),
    )


def save_picture(result: Calibration, path: PathLike, size: int = 768) -> None:
    """Write the flood with its boundaries, centres and ids as a PNG whose longer side has `size` pixels."""
    height, width = result.flood.shape
    scale = size / max(height, width)
    image = _flood_image(result).convert("RGB")
    image = image.resize((round(width * scale), round(height * scale)), Image.Resampling.NEAREST)
    pen = ImageDraw.Draw(image)
    across, down = image.width / result.table.shape[1], image.height / result.table.shape[0]
    level, upright = boundaries(result.table)
    for y, x, n in level:
        pen.line([x * across, y * down, (x + n) * across, y * down], BOUNDARY_COLOUR)
    for x, y, n in upright:
        pen.line([x * across, y * down, x * across, (y + n) * down], BOUNDARY_COLOUR)
    type_size = max(_type_size(result, max(height, width)) * scale, 6)
    font, radius = ImageFont.load_default(type_size), type_size / 6
    for mark in _marks(result):
        left, top, colour = mark.x * scale, mark.y * scale, MARK_COLOURS[mark.kind]
        pen.ellipse([left - radius, top - radius, left + radius, top + radius], colour, "black")
        label = str(mark.crystal)
        pen.text((left, top - 2 * radius), label, colour, font, "ms", stroke_width=2, stroke_fill="black")
    write_atomically(path, png(image))
