"""The report of a segmented dynamic study: the image with its labels and doubts, parameters and curves."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petlut.dpet.kinetics.flags import REFERENCE_FLAG
from petlut.dpet.segmentation.methods import METHODS
from petlut.dpet.segmentation.result import Segmentation
from petlut.report.page import write_page
from petlut.report.volume import class_colour, pack_classes, pack_map, volume_data
from petlut.support.arrays import Floats
from petlut.support.files import PathLike

_PLAIN_COLOUR = "#6e7682"  # of the background, and of a combined region
_UNEXPLAINED_SHOWN = (0.05, 0.5)  # an ordinary study stays under 0.08


class Region(NamedTuple):
    """A class, or a combination of classes, which has no label and no voxels of its own."""

    label: int | None
    name: str
    colour: str
    background: bool
    voxels: int | None
    millilitres: float | None
    figures: dict[str, tuple[float, float]]  # each value and its error; none for background or the reference
    flags: list[str]
    curve: Floats
    fitted: Floats | None  # NaN in the frames that were not fitted


def regions_of(result: Segmentation, colours: dict[int, str] | None = None) -> list[Region]:
    """Every class in the order of `result.names`, and then the combined regions."""
    table, fits = result.parameters, result.parameters.fits
    indices = list(table.indices or ())
    shown = [label for label in result.names if label not in result.background]
    colours = colours or {label: class_colour(place) for place, label in enumerate(result.names)}

    def region(label: int | None, name: str, curve: Floats, row: int | None) -> Region:
        voxels = None if label is None else int(np.count_nonzero(result.labels == label))
        volume = voxels and voxels * math.prod(result.study.spacing) / 1000
        colour = colours[label] if label in shown and label is not None else _PLAIN_COLOUR
        if row is None or REFERENCE_FLAG in fits.flags[row]:
            return Region(label, name, colour, row is None, voxels, volume, {}, [], curve, None)
        figures = {key: (values[row], fits.errors[key][row]) for key, values in fits.values.items()}
        fitted = np.where(fits.used, fits.fitted[row], np.nan)
        return Region(label, name, colour, False, voxels, volume, figures, fits.flags[row], curve, fitted)

    classes = [
        region(label, name, curve, indices.index(label) if label in indices else None)
        for (label, name), curve in zip(result.names.items(), result.tacs.curves, strict=True)
    ]
    combined = [row for row, label in enumerate(indices) if label is None]
    return classes + [region(None, table.names[row], table.curves[row], row) for row in combined]


def columns_of(result: Segmentation) -> dict[str, str]:
    """The unit of each of a region's figures."""
    return {name: result.parameters.units[name] for name in result.parameters.fits.values}


def _numbers(values: Floats) -> list[float | None]:
    return [float(f"{value:.5g}") if math.isfinite(value) else None for value in values.tolist()]


def overlays(result: Segmentation, regions: list[Region]) -> dict[str, object]:
    """For `StudyView.showResult` of `templates/js/study.js`."""
    # A walker's entropy is high nearly everywhere, so the scale spans only the values that occur.
    low, high = np.percentile(result.entropy[result.labels > 0], [1, 100]).tolist()
    bits = math.floor(low * 10) / 10, math.floor(high * 10 + 1) / 10
    maps = [
        ("Uncertainty", result.entropy, bits, "bits"),
        ("Unexplained", result.unexplained, _UNEXPLAINED_SHOWN, "of the activity"),
    ]
    return {
        "labels": pack_classes(result.labels, list(result.names)),
        "classes": [
            {"name": r.name, "colour": r.colour, "background": r.background, "curve": _numbers(r.curve)}
            for r in regions
        ],
        "maps": [
            {"name": name, "packed": pack_map(values), "low": low, "high": high, "unit": unit}
            for name, values, (low, high), unit in maps
        ],
    }


def telling_voxel(labels: NDArray[np.integer], shown: list[int]) -> list[int]:
    """Where the slices meet that show the most of every class."""
    areas = [
        [np.count_nonzero(inside, axis=others) for others in ((1, 2), (0, 2), (0, 1))]
        for inside in (labels == label for label in shown)
        if inside.any()
    ]
    if not areas:
        return [size // 2 for size in labels.shape]
    by_axis = (np.array(axis) for axis in zip(*areas, strict=True))  # each is [class, slice]
    return [int(np.sqrt(each / each.max(axis=1, keepdims=True)).sum(axis=0).argmax()) for each in by_axis]


def _charts(result: Segmentation, regions: list[Region]) -> list[dict[str, object]]:
    def chart(title: str, unit: str, colour: str, points: Floats, line: Floats | None) -> dict[str, object]:
        series = [{"kind": "points", "y": _numbers(points), "colour": colour}]
        series += [] if line is None else [{"kind": "line", "y": _numbers(line)}]
        minutes = _numbers(result.study.frames.mid / 60)
        return {
            "title": title,
            "x": minutes,
            "series": series,
            "labels": {"xLabel": "minutes", "yLabel": unit},
        }

    unit = result.study.scan.units or "activity"
    moved = "Head motion, before realigning" if result.motion.corrected else "Head motion"
    return [
        *(chart(each.name, unit, each.colour, each.curve, each.fitted) for each in regions),
        chart(moved, "mm", _PLAIN_COLOUR, result.motion.displacement, None),
    ]


def write_report(result: Segmentation, path: PathLike) -> None:
    """One page that opens offline."""
    regions = regions_of(result)
    data = {
        "volume": volume_data(result.study),
        "overlays": overlays(result, regions),
        "cursor": telling_voxel(result.labels, [n for n in result.names if n not in result.background]),
        "charts": _charts(result, regions),
    }
    method, columns = METHODS[result.method], columns_of(result)
    write_page(path, "dpet.html", result=result, regions=regions, columns=columns, method=method, data=data)
