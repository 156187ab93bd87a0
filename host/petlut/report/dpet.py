"""The report of a segmented dynamic study: labels and uncertainty in three planes, curves and parameters."""

import colorsys
import math
from typing import Any

import numpy as np
from nibabel import orientations
from PIL import Image

from petlut.dpet.segmentation.methods import METHODS
from petlut.dpet.segmentation.result import Segmentation
from petlut.report.page import inline_image, write_page
from petlut.support.files import PathLike

Colour = tuple[int, ...]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = [(230, 159, 0), (0, 158, 115), (86, 180, 233), (204, 121, 167), (213, 64, 0), (0, 94, 178)]
_BACKGROUND_COLOUR = (110, 118, 130)
_UNCERTAIN_COLOUR = (255, 64, 200)
# Each plane's name, and the directions at its picture's left and right.
_PLANES = (("Sagittal", "P", "A"), ("Coronal", "L", "R"), ("Axial", "L", "R"))
_CHART_WIDTH, _CHART_HEIGHT = 300, 170


def write_report(result: Segmentation, path: PathLike) -> None:
    """One page that opens offline."""
    colours = _colours(result)
    fits = result.parameters.fits
    rows = {label: row for row, label in enumerate(n for n in result.names if n not in result.background)}
    regions = []
    for index, (label, name) in enumerate(result.names.items()):
        inside, row = result.labels == label, rows.get(label)
        voxels = np.count_nonzero(inside)
        regions.append(
            {
                "label": label,
                "name": name,
                "colour": f"rgb{colours[label]}",
                "voxels": voxels,
                "millilitres": voxels * math.prod(result.study.spacing) / 1000,
                "entropy": float(result.entropy[inside].mean()),
                "row": row,
                "chart": _chart(result, result.tacs.curves[index], row),
            }
        )
    # The walker's entropy is high nearly everywhere, so the scale spans only the values that occur.
    low, high = np.percentile(result.entropy[result.labels > 0], [1, 100]).tolist()
    bits = (math.floor(low * 10) / 10, math.floor(high * 10) / 10 + 0.1)
    write_page(
        path,
        "dpet.html",
        result=result,
        fits=fits,
        regions=regions,
        views=_views(result, colours, bits),
        method=METHODS[result.method],
        bits=bits,
        width=_CHART_WIDTH,
        height=_CHART_HEIGHT,
    )


def _colours(result: Segmentation) -> dict[int, Colour]:
    colours: dict[int, Colour] = dict.fromkeys(result.background, _BACKGROUND_COLOUR)
    for index, label in enumerate(label for label in result.names if label not in result.background):
        spread = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.7, 0.85))
        colours[label] = _COLOURS[index] if index < len(_COLOURS) else spread
    return colours


def _views(
    result: Segmentation, colours: dict[int, Colour], scale: tuple[float, float]
) -> list[dict[str, Any]]:
    """For each plane that is more than a line, the slice that shows the most regions."""
    study = result.study
    turn = orientations.io_orientation(study.affine)
    spacing = np.array(study.spacing)[np.argsort(turn[:, 0])]
    labels, entropy, data = (
        orientations.apply_orientation(array, turn) for array in (result.labels, result.entropy, study.data)
    )
    weights = study.frames.duration / study.frames.duration.sum()
    planes = [axis for axis in range(3) if np.delete(labels.shape, axis).min() > 1]
    shown = [label for label in result.names if label not in result.background]
    views = []
    for axis in planes:
        others = tuple(np.delete(range(3), axis))
        areas = np.array([np.count_nonzero(labels == label, axis=others) for label in shown])
        index = int(np.sqrt(areas / areas.max(axis=1, keepdims=True)).sum(axis=0).argmax())
        cut, bits, frames = (np.moveaxis(array, axis, 0)[index] for array in (labels, entropy, data))
        activity = frames @ weights
        brightest = np.percentile(activity[cut > 0], 99.9)
        painted, doubt = np.zeros((2, *cut.shape, 4))
        for label in shown:
            painted[cut == label] = (*colours[label], 255)
        doubt[..., :3], doubt[..., 3] = _UNCERTAIN_COLOUR, np.interp(bits, scale, [0, 255])
        across, up = np.delete(labels.shape * spacing, axis)
        views.append(
            {
                "plane": _PLANES[axis],
                "slice": index
                if turn[np.argsort(turn[:, 0])[axis], 1] > 0
                else labels.shape[axis] - 1 - index,
                "aspect": across / up,
                "image": _picture(255 * activity / (brightest if brightest > 0 else 1)),
                "labels": _picture(painted),
                "entropy": _picture(doubt),
            }
        )
    return views


def _picture(values: np.ndarray) -> str:
    return inline_image(Image.fromarray(np.clip(values, 0, 255).astype(np.uint8).swapaxes(0, 1)[::-1]))


def _ticks(low: float, high: float) -> np.ndarray:
    """Round values that span a range in about four steps."""
    rough = (high - low) / 4 or 1.0
    power = 10.0 ** math.floor(math.log10(rough))
    step = power * next(size for size in (1, 2, 5, 10) if size * power >= rough * 0.8)
    return np.arange(math.floor(low / step), max(math.ceil(high / step), 1) + 1) * step


def _chart(result: Segmentation, curve: np.ndarray, row: int | None) -> dict[str, Any]:
    """A curve and its fit, in the coordinates of the page's SVG."""
    fits, frames = result.parameters.fits, result.study.frames
    minutes = frames.mid / 60
    span = [min(frames.start[0], 0) / 60, frames.end[-1] / 60]
    times = np.array([tick for tick in _ticks(*span) if span[0] <= tick <= span[1]])
    values = curve if row is None else np.r_[curve, fits.fitted[row, fits.used]]
    levels = _ticks(min(values.min(), 0), values.max())

    def across(time: np.ndarray) -> list[float]:
        return np.interp(time, span, [0, _CHART_WIDTH]).round(1).tolist()

    def up(level: np.ndarray) -> list[float]:
        return np.interp(level, levels[[0, -1]], [_CHART_HEIGHT, 0]).round(1).tolist()

    fit = [] if row is None else zip(across(minutes[fits.used]), up(fits.fitted[row, fits.used]), strict=True)
    return {
        "times": list(zip(across(times), times, strict=True)),
        "levels": list(zip(up(levels), levels, strict=True)),
        "points": list(zip(across(minutes), up(curve), strict=True)),
        "fit": " ".join(f"{x},{y}" for x, y in fit),
    }
