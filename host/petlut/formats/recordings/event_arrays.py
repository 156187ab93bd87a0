"""Events in arrays: one matrix, records, or a vector for each column, and any others of their length."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from petlut.contract.readout import CORNERS, SENSORS
from petlut.formats import events
from petlut.formats.arrays import Stored
from petlut.formats.events import MAX_EVENTS, Recording, Roles, Rows
from petlut.formats.options import InputOptions
from petlut.formats.recordings import columns
from petlut.formats.recordings.columns import MOST_COLUMNS, Inputs
from petlut.support.errors import InputError

_SAMPLE_ROWS = 1000
_CHUNK_VALUES = 4  # a chunk has at most as many values as CHUNK_EVENTS rows of this many
_LARGEST_FLOOD = 1024  # bins a side: a wide matrix with more rows than this is events
_NARROWEST_FLOOD = 64
_LEAST_ELONGATION = 4  # of a matrix of events, unless it has the readout's width


class Column(NamedTuple):
    name: str
    array: Stored
    axis: int  # along which the events run
    field: str | None  # of records
    place: int | None  # in a matrix, or in a field of several values
    dtype: np.dtype[Any]

    @property
    def matrix(self) -> str:
        """The name that --dataset knows its array or field by."""
        return "/".join(filter(None, (self.array.name, self.field)))

    def of(self, part: NDArray[Any]) -> NDArray[Any]:
        values = part if self.field is None else part[self.field]
        return values.reshape(len(part)) if self.place is None else values[:, self.place]


def _event_axis(array: Stored, options: InputOptions) -> int | None:
    shape, width = array.shape, len(options.input_names or CORNERS)
    if len(shape) != 2:
        return 0 if len(shape) == 1 else None
    if width in shape and width < _NARROWEST_FLOOD and 1 not in shape:
        return 0 if shape[1] == width else 1
    if shape[1] == width and not array.name and shape[0] < _NARROWEST_FLOOD:
        return 0
    narrow, long = sorted(shape)
    least = _LARGEST_FLOOD if narrow >= _NARROWEST_FLOOD else _LEAST_ELONGATION * narrow * (narrow > 1)
    return shape.index(long) if narrow <= MOST_COLUMNS and long > least else None


def _columns(array: Stored, axis: int) -> Iterator[Column]:
    leaf = array.name.rpartition("/")[2]
    across = array.shape[1 - axis :][:1] if len(array.shape) == 2 else ()
    fields: dict[str | None, np.dtype[Any]] = {name: array.dtype[name] for name in array.dtype.names or ()}
    for field, dtype in (fields or {None: array.dtype}).items():
        name, shape = field or leaf, (*across, *dtype.shape)
        if np.prod(shape) == 1:
            yield Column(name, array, axis, field, None, dtype.base)
        elif len(shape) == 1 and shape[0] <= MOST_COLUMNS:
            for place in range(shape[0]):
                yield Column(f"{name or 'column'}{place}", array, axis, field, place, dtype.base)
        else:
            yield Column(name, array, axis, field, None, np.dtype(object))


def column_parts(chosen: Sequence[Column], size: int) -> Iterator[dict[int, NDArray[Any]]]:
    """The same rows of each column's array, by the array's `id`."""
    arrays = {id(column.array): column for column in chosen}
    for parts in zip(*(column.array.parts(column.axis, size) for column in arrays.values()), strict=True):
        yield dict(zip(arrays, parts, strict=True))


class ArrayRecording(Recording):
    def __init__(self, inputs: Sequence[Column], others: Sequence[Column], roles: Roles) -> None:
        path, count = inputs[0].array.path, inputs[0].array.shape[inputs[0].axis]
        if count > MAX_EVENTS:
            raise InputError(f"{path} has {count:,} events, and a recording may have {MAX_EVENTS:,}.")
        super().__init__(path, roles, count=count)
        self._inputs, self._others = inputs, dict(zip(roles.others, others, strict=True))

    def _rows(self, others: Sequence[str]) -> Iterator[Rows]:
        first, read = self._inputs[0], [*self._inputs, *(self._others[name] for name in others)]
        places = [column.place if column.matrix == first.matrix else None for column in self._inputs]
        size = events.CHUNK_EVENTS * _CHUNK_VALUES // max(len(read), _CHUNK_VALUES)
        for parts in column_parts(read, size):
            values = [column.of(parts[id(column.array)]) for column in read]
            part = parts[id(first.array)]
            whole = part.ndim == 2 and places == [*range(part.shape[1])]
            inputs = part if whole else np.column_stack(values[: len(places)])
            yield Rows(inputs, dict(zip(others, values[len(places) :], strict=True)))


def tables_of(arrays: Sequence[Stored], options: InputOptions) -> dict[tuple[str, int], list[Column]]:
    """The columns that belong together, by their group and their length."""
    tables: dict[tuple[str, int], list[Column]] = defaultdict(list)
    for array in arrays:
        if (axis := _event_axis(array, options)) is not None:
            tables[array.name.rpartition("/")[0], array.shape[axis]] += _columns(array, axis)
    return tables


def _matrix_inputs(table: Sequence[Column], members: list[int], options: InputOptions) -> Inputs | None:
    """The inputs among one matrix's columns, which options count from 0."""
    first = table[members[0]]
    path, names = first.array.path, [table[k].name for k in members]
    if options.columns:
        found = columns.named_inputs(path, names, options)
    elif not first.array.shape[first.axis]:
        return Inputs(members)
    else:
        part = next(first.array.parts(first.axis, _SAMPLE_ROWS))
        blocks = [columns.find(path, names, name) for name in options.block_column or ()]
        sample = np.column_stack([table[k].of(part) for k in members])
        found = columns.unnamed_inputs(sample, options, [k for k in blocks if k is not None])
    return Inputs([members[k] for k in found.columns]) if found and len(found.columns) >= SENSORS[0] else None


def _candidates(group: str, table: Sequence[Column], options: InputOptions) -> dict[str, Inputs]:
    matrices: dict[str, list[int]] = defaultdict(list)
    vectors: list[int] = []
    for k, column in enumerate(table):
        if column.dtype.kind in "iuf":
            (vectors if column.place is None else matrices[column.matrix]).append(k)
    found = {name: _matrix_inputs(table, members, options) for name, members in matrices.items()}
    records = {table[k].array.name for k in vectors if table[k].field}
    for name, members in [(name, [k for k in vectors if table[k].array.name == name]) for name in records] + [
        (group, [k for k in vectors if not table[k].field])
    ]:
        named = columns.named_inputs(table[0].array.path, [table[k].name for k in members], options)
        if named:
            found[name] = Inputs([members[k] for k in named.columns], named.kind)
    return {name: inputs for name, inputs in found.items() if inputs}


def _recording(table: Sequence[Column], inputs: Inputs, rivals: set[int], options: InputOptions) -> Recording:
    """The inputs, with every column that is not part of some other recording."""
    own = table[inputs.columns[0]]
    apart = {id(table[k].array) for k in rivals} - {id(table[k].array) for k in inputs.columns}
    beside = [k for k, column in enumerate(table) if id(column.array) not in apart]
    unread = [k for k in beside if table[k].dtype.kind not in "biufSUM"]
    # Its own array comes first, so that a number in --block-column counts that array's columns.
    kept = sorted(
        set(beside) - set(unread), key=lambda k: (own.place is None or table[k].matrix != own.matrix, k)
    )
    names = columns.distinct([table[k].name for k in kept])
    blocks = columns.block_columns(own.array.path, names, options)
    roles = columns.roles(
        names, Inputs([kept.index(k) for k in inputs.columns], inputs.kind), blocks, options
    )
    return ArrayRecording(
        [table[k] for k in inputs.columns],
        [table[k] for k in kept if k not in inputs.columns],
        roles._replace(unread=tuple(table[k].name for k in unread)),
    )


def array_recordings(arrays: Sequence[Stored], options: InputOptions) -> dict[str, Recording]:
    """The events among one file's arrays, by the name of their array or group, as far as --dataset admits."""
    found: dict[str, Recording] = {}
    wanted = f"{options.dataset.strip('/')}/" if options.dataset and any(a.name for a in arrays) else ""
    for (group, _), table in tables_of(arrays, options).items():
        every = _candidates(group, table, options)
        chosen = {name: inputs for name, inputs in every.items() if f"{name}/".startswith(wanted)}
        width = len(options.columns or options.input_names or CORNERS)
        chosen = {name: inputs for name, inputs in chosen.items() if len(inputs.columns) == width} or chosen
        for name, inputs in chosen.items():
            rivals = {k for i in every.values() if len(i.columns) == len(inputs.columns) for k in i.columns}
            found[name] = _recording(table, inputs, rivals, options)
    return found


def why_no_events(arrays: Sequence[Stored], options: InputOptions) -> str:
    """For a file in which `array_recordings` found none."""
    vectors = [c for table in tables_of(arrays, options).values() for c in table if c.place is None]
    names = [column.name for column in vectors]
    if vectors and (found := columns.named_inputs(arrays[0].path, names, options)):
        lengths = sorted({vectors[k].array.shape[vectors[k].axis] for k in found.columns})
        if len(lengths) > 1:
            return f"Its inputs have from {lengths[0]} to {lengths[-1]} values, and need as many each."
    if len(vectors) > 1 or options.columns:
        return columns.why_no_inputs(arrays[0].path, names, options)
    return "Events are rows of numbers, one for each input, or named arrays or fields."
