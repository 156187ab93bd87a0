"""Where two tables differ, as a picture. x runs to the right and y down."""

from contextlib import suppress

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from petlut.calibration.exchange.comparison import Comparison
from petlut.calibration.model.cells import NONE, resampled
from petlut.support.errors import InputError
from petlut.support.files import PathLike, replacing

_SIDE = 1024  # pixels; at least one for each bin
_LEGEND = 44
_FULL_SCALE_PERCENTILE = 99.8
_PLAIN_GREY = 0.25  # without a flood
_TINT = 0.55
_CHANGED, _NO_CRYSTAL, _BOUNDARY = (255, 110, 0), (150, 90, 255), (95, 224, 240)
_KEY = {
    "another crystal": _CHANGED,
    "no crystal in one table": _NO_CRYSTAL,
    "the first table's cells": _BOUNDARY,
}


def _refuse_to_replace_flood(path: PathLike) -> None:
    with suppress(OSError), Image.open(path) as picture:
        if Image.getmodebase(picture.mode) == "L":
            raise InputError(f"{path} is grey, so it may be a flood, which would be lost. Give another name.")


def save_comparison(comparison: Comparison, path: PathLike) -> None:
    """Write a PNG of the flood in grey, with the bins that change crystal in colour."""
    _refuse_to_replace_flood(path)
    shape = tuple(side * max(_SIDE // max(comparison.first.shape), 1) for side in comparison.first.shape)
    first, second = resampled(comparison.first, shape), resampled(comparison.second, shape)
    grey = np.full(shape, _PLAIN_GREY)
    if (flood := comparison.flood) is not None:
        full = np.percentile(flood, _FULL_SCALE_PERCENTILE) or flood.max()
        grey = resampled(np.sqrt(np.minimum(flood / full, 1)), shape)
    pixels = np.repeat(255 * grey[..., None], 3, axis=2)
    unowned = (first == NONE) != (second == NONE)
    for where, colour in (((first != second) & ~unowned, _CHANGED), (unowned, _NO_CRYSTAL)):
        pixels[where] = (1 - _TINT) * pixels[where] + _TINT * np.array(colour)
    pixels[1:][first[1:] != first[:-1]] = pixels[:, 1:][first[:, 1:] != first[:, :-1]] = _BOUNDARY

    picture = Image.new("RGB", (max(shape[1], _SIDE * 3 // 4), shape[0] + _LEGEND))
    picture.paste(Image.fromarray(pixels.astype(np.uint8)))
    pen, font, left, middle = (
        ImageDraw.Draw(picture),
        ImageFont.load_default(18),
        12.0,
        shape[0] + _LEGEND / 2,
    )
    for label, colour in _KEY.items():
        pen.rectangle([left, middle - 8, left + 16, middle + 8], colour)
        pen.text((left + 24, middle), label, "white", font, "lm")
        left += pen.textlength(label, font) + 52
    with replacing(path) as scratch:
        picture.save(scratch, "PNG", compress_level=1)
