"""The way in for every flood and event file: what does it hold?"""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.contract.readout import ADC_BITS, CORNERS, Readout
from petlut.formats.arrays import LISTERS, Stored, list_arrays
from petlut.formats.events import Recording, array_recordings, charge_columns
from petlut.formats.floods.matrix import read_matrix
from petlut.formats.floods.raw import raw_array
from petlut.formats.floods.stacks import SIDES, FloodRef, flood_refs, holds_floods
from petlut.formats.foreign import refuse_foreign
from petlut.formats.options import DEFAULTS, InputOptions
from petlut.formats.recordings import compass
from petlut.formats.recordings.event_text import TextRecording, is_hex
from petlut.formats.text.delimited import find_layout, is_number, usual_width
from petlut.support.errors import InputError
from petlut.support.files import PathLike

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".asc")
_RAW_SUFFIXES = (".raw", ".bin", ".dat", ".img", ".flood", ".fld")
SUFFIXES = frozenset((*LISTERS, *_TEXT_SUFFIXES, *_RAW_SUFFIXES))
_MAX_LOADED_EVENTS = 250_000_000
_UNNAMED_COLUMNS = ([*"0123"], ["", *"0123"])  # as pandas heads them, without and with its index
_LABEL_COLUMNS = 8  # a spreadsheet's margin and row numbers
_FEW_EVENTS = 1000  # beside a flood, so few rows of four are some other table


def _is_text(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1 << 14)
    return path.suffix.lower() in _TEXT_SUFFIXES or not re.search(rb"[\x00-\x08]", start)


def _open_text(path: Path, options: InputOptions) -> Recording | list[FloodRef]:
    layout = find_layout(path, [*(options.columns or CORNERS), *compass.COLUMNS[:4]])
    if not layout.header and layout.body and layout.body[0].cells in _UNNAMED_COLUMNS:
        layout = layout._replace(header=layout.body[0], body=layout.body[1:])
    names = layout.header.cells if layout.header else []
    if columns := charge_columns(path, names, options):
        if layout.body and not any(is_number(c) or is_hex(c) for c in layout.body[0].cells):
            layout = layout._replace(body=layout.body[1:])  # a row of units
        return TextRecording(path, layout, columns)
    if compass.csv_columns(layout):
        return compass.CompassRecording(path, options)
    if not layout.body:
        raise InputError(f"{path} holds no rows of numbers.")
    width = usual_width(layout.body)
    if SIDES[0] <= width <= SIDES[-1] + _LABEL_COLUMNS:
        return [FloodRef(path, path.stem, partial(read_matrix, path))]
    if width == 4 and not names and not options.columns:
        return TextRecording(path, layout, range(4))
    header = f"the header {', '.join(repr(name[:30]) for name in names[:12])}" if names else "no header"
    raise InputError(
        f"{path} has {width} columns and {header}; a flood has {SIDES[0]} to {SIDES[-1]}, and events have "
        f"columns {', '.join(options.columns or CORNERS)}. Use those names, or give its own with --columns."
    )


def _described(arrays: Sequence[Stored]) -> str:
    shown = [f"{a.name or 'an array'} of shape {a.shape} and type {a.dtype}" for a in arrays[:6]]
    return "; ".join(shown) + ("; ..." if len(arrays) > 6 else "") or "no array"


def _open_arrays(path: Path, options: InputOptions, want_events: bool) -> Recording | list[FloodRef]:
    arrays = every = list_arrays(path)
    if options.dataset is not None and any(array.name for array in every):
        wanted = options.dataset.strip("/")
        arrays = [array for array in every if f"{array.name}/".startswith(f"{wanted}/")]
        if not arrays:
            raise InputError(f"{path} has no array named {options.dataset!r}. It holds {_described(every)}.")
    floods = [array for array in arrays if holds_floods(array)]
    floods = [array for array in floods if "flood" in array.name.lower()] or floods
    recordings = array_recordings(arrays, options)
    if floods or len(recordings) > 1:
        recordings = {name: r for name, r in recordings.items() if (r.count or 0) >= _FEW_EVENTS}
    if len(recordings) == 1 and (want_events or not floods):
        return next(iter(recordings.values()))
    if recordings:
        names = ", ".join([*recordings, *(array.name for array in floods)][:12])
        raise InputError(f"{path} holds several things to read: {names}. Choose one with --dataset.")
    if floods:
        return flood_refs(floods)
    raise InputError(
        f"{path} holds {_described(arrays)}. A flood has {SIDES[0]} to {SIDES[-1]} bins a side, and events "
        "are rows of four numbers, or four arrays or fields that --columns names."
    )


def _open(path: Path, options: InputOptions, want_events: bool = False) -> Recording | list[FloodRef]:
    if not path.is_file():
        raise InputError(f"{path} {'is not an ordinary file' if path.exists() else 'does not exist'}.")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Check the acquisition, or copy it again.")
    if path.suffix.lower() in LISTERS:
        return _open_arrays(path, options, want_events)
    if not options.says_raw or path.suffix.lower() in _TEXT_SUFFIXES:
        if compass.bin_contents(path) is not None:
            return compass.CompassRecording(path, options)
        refuse_foreign(path)
        if _is_text(path):
            return _open_text(path, options)
    return flood_refs([raw_array(path, options)])


def open_input(path: PathLike, options: InputOptions = DEFAULTS) -> Recording | list[FloodRef]:
    """A file's events, or its floods. Only its start is read."""
    return _open(Path(path), options)


def open_events(path: PathLike, options: InputOptions = DEFAULTS) -> Recording:
    found = _open(Path(path), options, want_events=True)
    if not isinstance(found, Recording):
        raise InputError(f"{path} holds a flood, not events. Give a recording of A, B, C and D.")
    return found


def read_events(path: PathLike, options: InputOptions = DEFAULTS) -> NDArray[np.uint16]:
    """A whole recording as an (N, 4) array. `open_events` streams one of any length."""
    recording, widest = open_events(path, options), Readout(adc_bits=ADC_BITS[-1])
    chunks, count = [], 0
    for chunk in recording:
        count += len(chunk)
        if max(count, recording.count or 0) > _MAX_LOADED_EVENTS:
            raise InputError(f"{path} has over {_MAX_LOADED_EVENTS:,} events, too many to hold. Give a part.")
        chunks.append(widest.checked(chunk))
    return np.concatenate(chunks)


def read_flood(path: PathLike, options: InputOptions = DEFAULTS) -> NDArray[Any]:
    """The one flood in a file, indexed [y, x]."""
    found = open_input(path, options)
    if isinstance(found, Recording):
        raise InputError(f"{path} holds events, not a flood.")
    if len(found) > 1:
        raise InputError(f"{path} holds {len(found)} floods. Give a file of one, or choose with --dataset.")
    return found[0].load()
