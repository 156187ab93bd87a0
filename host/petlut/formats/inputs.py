"""The way in for every flood and event file: what does it hold?"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.contract.readout import CORNERS, SENSORS
from petlut.formats.arrays import LISTERS, Stored, list_arrays, reading, stem, unpacked
from petlut.formats.events import Recording
from petlut.formats.floods import bin_list
from petlut.formats.floods.matrix import read_matrix
from petlut.formats.floods.raw import raw_array
from petlut.formats.floods.stacks import SIDES, FloodRef, flood_refs, holds_floods
from petlut.formats.foreign import NOT_READ, refuse_foreign
from petlut.formats.options import DEFAULTS, Choices, InputOptions
from petlut.formats.recordings import columns, compass
from petlut.formats.recordings.blocks import split_blocks
from petlut.formats.recordings.event_arrays import array_recordings, why_no_events
from petlut.formats.recordings.event_text import TextColumns, TextRecording, is_hex
from petlut.formats.sensors import places_sensors
from petlut.formats.text.delimited import TextLayout, find_layout, open_text, usual_width
from petlut.formats.text.numbers import is_number
from petlut.support.errors import InputError
from petlut.support.files import PathLike

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".asc")
_RAW_SUFFIXES = (".raw", ".bin", ".dat", ".img", ".flood", ".fld")
_MAX_LOADED_VALUES = 1_000_000_000
_LABEL_COLUMNS = 8  # a spreadsheet's margin and row numbers
_MOST_FLOOD_LINES = SIDES[-1] + 100  # with a title
_FEW_EVENTS = 1000  # beside a flood or a longer recording, so few rows are some other table
_MOST_DESCRIBED = 6
_START_BYTES = 1 << 14

Found = Recording | list[FloodRef]


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_START_BYTES)


def _named_as_text(path: Path) -> bool:
    suffix = unpacked(path).suffix.lower()
    return suffix in _TEXT_SUFFIXES or (path != unpacked(path) and suffix == ".dat")


def may_hold_data(path: Path) -> bool:
    """Whether a file that is found in a folder is worth opening."""
    suffix = path.suffix.lower()
    if suffix == ".png":  # one that is not 16-bit grey is a plot
        with suppress(OSError):
            return _start(path)[24:26] == b"\x10\x00"
    if _named_as_text(path):
        return not places_sensors(path)
    return suffix in (*LISTERS, *_RAW_SUFFIXES)


def _is_long(path: Path) -> bool:
    with open_text(path) as file:
        return any(islice((line for line in file if line.strip()), _MOST_FLOOD_LINES, None))


def _text_layout(path: Path, options: InputOptions) -> TextLayout:
    wanted = [*(options.columns or columns.HEADER_WORDS), *compass.COLUMNS[:4], *bin_list.NAMES]
    layout = find_layout(path, wanted)
    if not layout.header and layout.body and (cells := layout.body[0].cells):
        numbers = cells[cells[0] == "" :]  # as pandas heads unnamed columns, without and with its index
        if SENSORS[0] <= len(numbers) <= columns.MOST_COLUMNS and numbers == [*map(str, range(len(numbers)))]:
            return layout._replace(header=layout.body[0], body=layout.body[1:])
    first = layout.body[0].cells if layout.header and layout.body else []
    if first and not any(is_number(cell) or is_hex(cell) or cell.lower() == "nan" for cell in first):
        return layout._replace(body=layout.body[1:])  # a row of units
    return layout


def _text_events(path: Path, layout: TextLayout, options: InputOptions) -> Recording | None:
    header = layout.header.cells if layout.header else []
    names = header or columns.distinct([""] * usual_width(layout.body))
    inputs = columns.named_inputs(path, names, options) if header or options.columns else None
    if inputs is None and (header or options.columns or len(names) > columns.MOST_COLUMNS):
        return None
    blocks = columns.block_columns(path, names, options)
    if inputs is None:
        sample = next(iter(TextColumns(path, layout, range(len(names)), width=len(names))))[0]
        inputs = columns.unnamed_inputs(sample, options, blocks)
    if len(inputs.columns) < SENSORS[0]:
        return None
    names = columns.distinct(names)
    return TextRecording(path, layout, names, columns.roles(names, inputs, blocks, options))


def _open_text(path: Path, options: InputOptions, want_events: bool) -> Found:
    layout = _text_layout(path, options)
    header = layout.header.cells if layout.header else []
    if bin_list.is_bin_list(header) and not options.columns:
        return [FloodRef(path, stem(path), partial(bin_list.read_bin_list, path, options.raw_shape))]
    if compass.csv_columns(layout) and not columns.named_inputs(path, header, options):
        return compass.CompassRecording(path, options)
    if not layout.body:
        raise InputError(f"{path} holds no rows of numbers.")
    width = usual_width(layout.body)
    matrix = [FloodRef(path, stem(path), partial(read_matrix, path, options.raw_shape))]
    wide = SIDES[0] <= width <= SIDES[-1] + _LABEL_COLUMNS
    if wide and not (options.columns or want_events or _is_long(path)):
        return matrix
    if recording := _text_events(path, layout, options):
        return recording
    if wide and not options.columns:
        return matrix
    heading = f"the header {columns.listed(header)}" if header else "no header"
    raise InputError(
        f"{path} has {width} columns and {heading}, and a flood has {SIDES[0]} to {SIDES[-1]}. "
        f"{columns.why_no_inputs(path, header or [''] * width, options)}"
    )


def _described(arrays: Sequence[Stored]) -> str:
    shown = [
        f"{a.name or 'an array'} of shape {a.shape} and type {a.dtype}" for a in arrays[:_MOST_DESCRIBED]
    ]
    return "; ".join(shown) + ("; ..." if len(arrays) > _MOST_DESCRIBED else "") or "no array"


def _open_arrays(path: Path, options: InputOptions, want_events: bool) -> Found:
    arrays = every = list_arrays(path)
    recordings = array_recordings(every, options)
    if options.dataset is not None and any(array.name for array in every):
        wanted = options.dataset.strip("/")
        arrays = [array for array in every if f"{array.name}/".startswith(f"{wanted}/")]
        if not arrays and not recordings:
            raise InputError(f"{path} has no array named {options.dataset!r}. It holds {_described(every)}.")
    floods = [array for array in arrays if holds_floods(array)]
    floods = [array for array in floods if "flood" in array.name.lower()] or floods
    long = {name: r for name, r in recordings.items() if (r.count or 0) >= _FEW_EVENTS}
    if floods:  # beside them, a matrix of another width is such as their spectra
        width = len(options.columns or options.input_names or CORNERS)
        recordings = {name: r for name, r in long.items() if len(r.roles.inputs) == width or r.roles.kind}
    else:
        recordings = long or recordings
    if len(recordings) == 1 and (want_events or not floods):
        return next(iter(recordings.values()))
    if recordings:
        names = columns.listed([*recordings, *(array.name for array in floods)])
        raise InputError(f"{path} holds several things to read: {names}. Choose one with --dataset.")
    if compass.hit_arrays(arrays) and (want_events or not floods):
        return compass.CompassRecording(path, options)
    if floods:
        return flood_refs(floods)
    raise InputError(
        f"{path} holds {_described(arrays)}. A flood has {SIDES[0]} to {SIDES[-1]} bins a side. "
        f"{why_no_events(arrays, options)}"
    )


def _open_plain(path: Path, options: InputOptions, want_events: bool) -> Found:
    """A file that is text, CoMPASS's or raw."""
    if path != unpacked(path) and _named_as_text(path):
        with reading(path):
            return _open_text(path, options, want_events)
    start = _start(path)
    binary = re.search(rb"[\x00-\x08]", start) is not None
    typed_as_raw = any(v is not None for v in (options.raw_type, options.raw_order, options.raw_offset))
    if _named_as_text(path) or not (typed_as_raw or (options.says_raw and binary)):
        if compass.bin_contents(path) is not None:
            return compass.CompassRecording(path, options)
        refuse_foreign(path)
        wide_text = re.match(rb"\xff\xfe|\xfe\xff|([\t-~]\0){8}|(\0[\t-~]){8}", start)
        if not binary or (_named_as_text(path) and wide_text):
            return _open_text(path, options, want_events)
        if _named_as_text(path):
            raise InputError(f"{path} is named as text, but is binary, and {NOT_READ}. Check its name.")
    return flood_refs([raw_array(path, options)])


def _choices(recording: Recording, options: InputOptions) -> Choices:
    """Columns go by their names, since a number would mean another column in another file."""
    if isinstance(recording, compass.CompassRecording):
        values: dict[str, object] = {"channels": options.channels, "coincidence_ns": options.coincidence_ns}
    else:
        values = {"columns": recording.roles.inputs, "block_column": recording.roles.blocks}
    return tuple((name, v) for name, v in values.items() if getattr(options, name) != getattr(DEFAULTS, name))


def _open(path: Path, options: InputOptions, want_events: bool = False) -> Found:
    if not path.is_file():
        raise InputError(f"{path} {'is not an ordinary file' if path.exists() else 'does not exist'}.")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Check the acquisition, or copy it again.")
    found = (_open_arrays if path.suffix.lower() in LISTERS else _open_plain)(path, options, want_events)
    if isinstance(found, Recording):
        found.choices = _choices(found, options)
        if options.only_block is not None:
            found.select(options.only_block)
    return found


def open_input(path: PathLike, options: InputOptions = DEFAULTS) -> Found:
    """A file's events, or its floods. Only its start is read."""
    return _open(Path(path), options)


def open_events(path: PathLike, options: InputOptions = DEFAULTS) -> Recording:
    found = _open(Path(path), options, want_events=True)
    if not isinstance(found, Recording):
        raise InputError(f"{path} holds a flood, not events. Give a recording.")
    return found


def options_as_before(path: PathLike, choices: Choices, options: InputOptions = DEFAULTS) -> InputOptions:
    """`options`, with those of an earlier recording's `choices` that they leave open and this file allows.

    Every block of the file is still read, whichever one the earlier recording was.
    """
    earlier: dict[str, Any] = {
        name: value
        for name, value in choices
        if name != "only_block" and getattr(options, name) == getattr(DEFAULTS, name)
    }
    for names in filter(None, (earlier, earlier.keys() - {"block_column"}, earlier.keys() - {"columns"})):
        with suppress(InputError):
            open_events(path, completed := replace(options, **{name: earlier[name] for name in names}))
            return completed
    return options


def open_block_as_before(path: PathLike, choices: Choices, options: InputOptions = DEFAULTS) -> Recording:
    """One block's events, read as an earlier recording was. Of many blocks, it is the one that that was."""
    recording = open_events(path, options_as_before(path, choices, options))
    block = dict(choices).get("only_block")
    if block is not None and recording.roles.blocks and recording.only_block is None:
        recording.select(str(block))
    return recording


def open_blocks(path: PathLike, options: InputOptions = DEFAULTS) -> list[Recording] | list[FloodRef]:
    """A recording or a flood for each block in a file. A recording of many blocks is read through once."""
    found = open_input(path, options)
    return split_blocks(found) if isinstance(found, Recording) else found


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        codes = values.astype(np.uint16)
    return codes if np.array_equal(codes, values) else values


def read_events(path: PathLike, options: InputOptions = DEFAULTS) -> NDArray[Any]:
    """A whole recording as an (N, channels) array: uint16 if it holds ADC codes, else as the file has it.

    `open_events` streams one of any length.
    """
    recording = open_events(path, options)
    chunks, count, most = [], 0, _MAX_LOADED_VALUES // len(recording.roles.inputs)
    for chunk in recording:
        count += len(chunk)
        if max(count, recording.count or 0) > most:
            raise InputError(f"{path} has over {most:,} events, too many to hold. Give a part.")
        chunks.append(_narrowed(chunk))
    return np.concatenate(chunks)


def read_flood(path: PathLike, options: InputOptions = DEFAULTS) -> NDArray[Any]:
    """The one flood in a file, indexed [y, x]."""
    found = open_input(path, options)
    if isinstance(found, Recording):
        raise InputError(f"{path} holds events, not a flood.")
    if len(found) > 1:
        raise InputError(f"{path} holds {len(found)} floods. Give a file of one, or choose with --dataset.")
    return found[0].load()
