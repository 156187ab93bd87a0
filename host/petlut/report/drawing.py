"""A calibration as pictures: the flood with its boundaries and centres, for a page or as a PNG.

Pictures show arrays as they are indexed: x runs to the right and y down, so crystal 0 is at the top left.
"""

from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from petlut.calibration.result import Calibration
from petlut.report.maps import CrystalMap, block_maps, ramp
from petlut.report.packing import Packed, pack
from petlut.report.page import png
from petlut.report.spectra import SpectraData, spectra_data
from petlut.support.files import PathLike, write_atomically

MARK_COLOURS = {"dead": "#9aa5b4", "doubtful": "#ff4d4d", "merged": "#7dff7a", "live": "#ffffff"}
BOUNDARY_COLOUR = "#5fe0f0"

_HEAT = ("#05050f", "#36105c", "#8a226a", "#d9513f", "#f9a825", "#fdf5c0")
_LEVELS = 64
# The brightest bins are left out of the scale, so that a few hot ones do not darken the rest.
_FULL_SCALE_PERCENTILE = 99.8
_HEADROOM = 4  # over the full scale, which the lowest contrast shows
_OUTER_COUNTS = 0.01  # the share on each side that the first view may leave out


class Mark(TypedDict):
    at: list[float]
    kinds: str  # a key of MARK_COLOURS, and perhaps "doubtful", "pinned" and "alive"
    site: list[int]  # the layer, if there are two, then the row and the column


class FloodData(TypedDict):
    """What `templates/js/flood.js` and `block.js` draw. Lengths are in flood bins."""

    size: tuple[int, int]
    view: list[int]
    flood: Packed
    full: float
    power: float
    ramp: tuple[str, ...]
    boundaries: str  # an SVG path, in bins of the table
    boundaryColour: str
    stretch: tuple[float, float]  # flood bins per table bin, along x and y
    marks: list[Mark]
    strays: list[list[float]]
    spectra: SpectraData | None


class Drawing(NamedTuple):
    data: FloodData
    maps: list[CrystalMap]


def _brightness(result: Calibration) -> tuple[float, float]:
    """The count that is drawn brightest, and a power of the counts: 1 where peaks barely stand out, and
    a half where they do."""
    full = np.percentile(result.flood, _FULL_SCALE_PERCENTILE) or result.flood.max() or 1
    ratios = result.crystals.peak_to_valley[~np.isnan(result.crystals.peak_to_valley)]
    return float(full), float(np.clip(2 / max(np.median(ratios), 1), 0.5, 1)) if ratios.size else 1


def _runs(differs: NDArray[np.bool_]) -> list[list[int]]:
    """Line, start and length of each stretch of True along the rows."""
    padded = np.zeros((differs.shape[0], differs.shape[1] + 2), bool)
    padded[:, 1:-1] = differs
    lines, ends = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), differs.shape[1] + 1)
    return np.column_stack([lines[::2] + 1, ends[::2], ends[1::2] - ends[::2]]).tolist()


def boundaries(table: NDArray[np.integer]) -> tuple[list[list[int]], list[list[int]]]:
    """The edges between bins of different crystals: y, x, length of the level ones; x, y, length upright."""
    return _runs(table[1:] != table[:-1]), _runs((table[:, 1:] != table[:, :-1]).T)


def _cells(result: Calibration) -> NDArray[np.integer]:
    """The table, with -1 where an imported one names no crystal."""
    if result.imported is None or result.imported.no_crystal is None:
        return result.table
    return np.where(result.imported.no_crystal, -1, result.table.astype(np.int32))


def _kinds(result: Calibration) -> list[str]:
    flags = result.crystals
    return np.select(
        [flags.dead, flags.doubtful, flags.merged], ["dead", "doubtful", "merged"], "live"
    ).tolist()


def _marks(result: Calibration) -> list[Mark]:
    kinds, lattice = _kinds(result), result.lattice
    further = {
        "doubtful": np.flatnonzero(result.crystals.dead & result.crystals.doubtful).tolist(),
        "pinned": result.corrections.pins,
        "alive": result.corrections.alive,
    }
    for word, crystals in further.items():
        for crystal in crystals:
            kinds[crystal] += f" {word}"
    sites = lattice.sites[:, 0 if lattice.layered else 1 :].tolist()
    marks = zip(result.centres.round(2).tolist(), kinds, sites, strict=True)
    return [Mark(at=at, kinds=kind, site=site) for at, kind, site in marks]


def _view(result: Calibration) -> list[int]:
    """Left, top, width and height of the part of the flood that holds its counts and centres."""
    points = [result.centres, result.strays]
    if result.flood.any():
        totals = [result.flood.sum(axis=axis, dtype=float).cumsum() for axis in (0, 1)]
        shares = np.array([_OUTER_COUNTS, 1 - _OUTER_COUNTS])
        points.append(np.transpose([total.searchsorted(shares * total[-1]) for total in totals]))
    spots = np.concatenate(points)
    margin = 0.05 * np.ptp(spots, axis=0).max() + 2
    low = np.maximum(spots.min(axis=0) - margin, 0).astype(int)
    high = np.minimum(spots.max(axis=0) + margin, result.flood.shape[::-1]).astype(int)
    return [*low.tolist(), *(high - low).tolist()]


def draw(result: Calibration) -> Drawing:
    height, width = result.flood.shape
    level, upright = boundaries(_cells(result))
    full, power = _brightness(result)
    data = FloodData(
        size=(width, height),
        view=_view(result),
        flood=pack(result.flood, _HEADROOM * full),
        full=full,
        power=power,
        ramp=_HEAT,
        boundaries="".join([f"M{x} {y}h{n}" for y, x, n in level] + [f"M{x} {y}v{n}" for x, y, n in upright]),
        boundaryColour=BOUNDARY_COLOUR,
        stretch=(width / result.table.shape[1], height / result.table.shape[0]),
        marks=_marks(result),
        strays=result.strays.round(2).tolist(),
        spectra=spectra_data(result),
    )
    return Drawing(data, block_maps(result))


def _type_size(result: Calibration) -> float:
    """Ids as large as fit between all but the closest neighbours."""
    side, (one, other) = max(result.flood.shape), result.centres[result.lattice.pairs.T]
    room = np.percentile(np.hypot(*(one - other).T), 15)
    return float(np.clip(room / 2.1, side / 140, side / 40))


def save_picture(result: Calibration, path: PathLike, size: int = 768) -> None:
    """Write the flood with its boundaries, centres and ids as a PNG whose longer side has `size` pixels."""
    height, width = result.flood.shape
    scale = size / max(height, width)
    full, power = _brightness(result)
    levels = np.minimum(result.flood / full, 1) ** power * (_LEVELS - 1)
    image = Image.fromarray(ramp(_HEAT, _LEVELS)[levels.round().astype(np.uint8)])
    image = image.resize((round(width * scale), round(height * scale)), Image.Resampling.NEAREST)
    pen = ImageDraw.Draw(image)
    across, down = image.width / result.table.shape[1], image.height / result.table.shape[0]
    level, upright = boundaries(_cells(result))
    for y, x, n in level:
        pen.line([x * across, y * down, (x + n) * across, y * down], BOUNDARY_COLOUR)
    for x, y, n in upright:
        pen.line([x * across, y * down, x * across, (y + n) * down], BOUNDARY_COLOUR)
    type_size = max(_type_size(result) * scale, 6)
    font, radius = ImageFont.load_default(type_size), type_size / 6
    for crystal, ((left, top), kind) in enumerate(zip(scale * result.centres, _kinds(result), strict=True)):
        colour, label = MARK_COLOURS[kind], str(crystal)
        pen.ellipse([left - radius, top - radius, left + radius, top + radius], colour, "black")
        pen.text((left, top - 2 * radius), label, colour, font, "ms", stroke_width=2, stroke_fill="black")
    write_atomically(path, png(image))
