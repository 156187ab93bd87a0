"""Counts that were saved as grey TIFF or PNG pictures."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.formats.arrays import Flat, Index, Stored
from petlut.support.errors import InputError

_ORIENTATION = 274  # TIFF 6.0's tag. From 5 on, the stored rows are the picture's columns.
_FLIPPED_AXES = {1: (), 2: (1,), 3: (0, 1), 4: (0,), 5: (), 6: (1,), 7: (0, 1), 8: (0,)}  # after that
_PILLOW_BITS = 32
_PNG_TYPES = {"L": np.uint8, "I": np.uint16, "I;16": np.uint16}  # by Pillow's mode


def _not_counts(path: Path) -> InputError:
    return InputError(f"{path} is a colour picture, not counts. Save the flood as a 16-bit grey image.")


@dataclass(frozen=True)
class _Page(Stored):
    """The page as a viewer shows it, with the top row first."""

    offset: int
    orientation: int

    def _read(self, index: Index) -> NDArray[Any]:
        import tifffile

        with tifffile.TiffFile(self.path) as file:
            file.filehandle.seek(self.offset)
            stored = tifffile.TiffPage(file, 0).asarray()
        return np.flip(stored.T if self.orientation > 4 else stored, _FLIPPED_AXES[self.orientation])[index]


@dataclass(frozen=True)
class _Frame(Stored):
    """Read by Pillow, which follows a TIFF's orientation itself."""

    number: int = 0

    def _read(self, index: Index) -> NDArray[Any]:
        from PIL import Image

        with Image.open(self.path) as picture:
            picture.seek(self.number)
            return np.asarray(picture).astype(self.dtype)[index]


def _raise_errors(record: logging.LogRecord) -> bool:
    if record.levelno >= logging.ERROR:
        raise ValueError(record.getMessage())
    return True


def _orientation(page: Any) -> int:
    stated = int(page.tags.valueof(_ORIENTATION, 1))
    return stated if stated in _FLIPPED_AXES else 1


def tiff_pages(path: Path) -> list[Stored]:
    import tifffile

    # tifffile only logs that a file is cut, and goes on with the pages before the cut.
    tifffile.logger().addFilter(_raise_errors)
    try:
        with tifffile.TiffFile(path) as file:
            series = file.series[0]
            if series.axes.endswith("S"):
                raise _not_counts(path)
            if len(file.series) == 1 and series.dataoffset is not None and _orientation(series.keyframe) == 1:
                dtype = series.dtype.newbyteorder(file.byteorder)
                return [Flat(path, "", series.shape, dtype, series.dataoffset)]
            found: list[Stored] = []
            for number, page in enumerate(page.aspage() for page in file.pages):
                orientation = _orientation(page)
                array = path, "", page.shape[:: -1 if orientation > 4 else 1], np.dtype(page.dtype)
                if page.is_reduced:
                    continue
                if page.compression in tifffile.TIFF.DECOMPRESSORS:
                    found.append(_Page(*array, page.offset, orientation))
                elif page.compression == tifffile.COMPRESSION.LZW and page.bitspersample <= _PILLOW_BITS:
                    found.append(_Frame(*array, number))
                else:
                    raise InputError(
                        f"{path} has a TIFF compression that needs the imagecodecs package. "
                        "Install that, or save the flood uncompressed."
                    )
            return found
    finally:
        tifffile.logger().removeFilter(_raise_errors)


def png_picture(path: Path) -> list[Stored]:
    from PIL import Image

    with Image.open(path, formats=["PNG"]) as picture:
        if picture.mode not in _PNG_TYPES:
            raise _not_counts(path)
        return [_Frame(path, "", picture.size[::-1], np.dtype(_PNG_TYPES[picture.mode]))]
