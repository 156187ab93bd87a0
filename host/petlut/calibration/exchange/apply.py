"""Give recorded events their crystal, energy and window flag on the host, as a board would."""

import logging
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.model.table_file import load_table
from petlut.calibration.result import Calibration, Status
from petlut.calibration.scanner.precedents import Candidates, tables_in
from petlut.calibration.spectra.answers import (
    ANSWER,
    Lookup,
    Tally,
    in_rank_order,
    ranks_by_block,
    restore_order,
)
from petlut.calibration.spectra.conversion import check_inputs, other_unit, sample_of, settled
from petlut.calibration.spectra.suitability import Suitability
from petlut.contract.readout import Readout
from petlut.formats.events import Recording, Rows, blocks_of
from petlut.formats.inputs import open_events, options_as_before
from petlut.formats.options import DEFAULTS, InputOptions
from petlut.formats.recordings.blocks import AssemblyCheck
from petlut.formats.recordings.chunks import Events, as_events, chunks_of
from petlut.formats.recordings.compass import run_name
from petlut.formats.recordings.writers import Records, check_suffix, common_type, write_records
from petlut.support.errors import InputError
from petlut.support.files import PathLike
from petlut.support.progress import progress

# A table or its file; or for many blocks a folder of tables, or the tables by the block column's values.
Tables = Calibration | PathLike | Mapping[Any, Calibration | PathLike]

_MOST_LISTED = 5
_SAMPLE_EVENTS = 1000
_FEWEST_TO_JUDGE = 100  # events that can show their unit to be wrong


@dataclass
class Applied:
    """What became of a recording."""

    events: int = 0
    invalid: int = 0
    identified: int = 0
    in_window: int = 0
    under_review: list[str] = field(default_factory=list)  # the tables that were used, by name
    without_gains: list[str] = field(default_factory=list)
    without_table: list[str] = field(default_factory=list)  # blocks, whose events were left unidentified
    off_crystals: list[str] = field(default_factory=list)  # tables whose events fall between their crystals
    off_window: list[str] = field(default_factory=list)  # tables with hardly an event inside their window
    unread: tuple[str, ...] = ()  # columns that hold no plain values, and so were not kept

    def add(self, tally: Tally) -> None:
        self.invalid += tally.invalid
        self.identified += tally.identified
        self.in_window += tally.in_window

    @property
    def ok(self) -> bool:
        """Whether every event was answered by a table that is `ok`, and that suits the events."""
        doubted = self.under_review or self.without_table or self.off_crystals or self.off_window
        return bool(self.identified) and not doubted

    def warnings(self) -> list[str]:
        sentences = (
            ("Columns without one plain value for each event were left out: {}.", self.unread),
            ("Tables without gains: {}. Their energies are 0, and their window is open.", self.without_gains),
            ("Blocks without a table: {}. Their events are not identified.", self.without_table),
            ("Tables under review: {}. Their crystals may be wrong; see `petlut review`.", self.under_review),
            (
                "The events fall between the crystals of {}, so their crystals may be wrong. Check that they "
                "have the same cabling, baselines and units, or calibrate from them.",
                self.off_crystals,
            ),
            (
                "Hardly any event is inside the energy window of {}, so the energies may be wrong. Check the "
                "source, the unit and the polarity, and the gain with `petlut drift`.",
                self.off_window,
            ),
        )
        return [sentence.format(_listed(names)) for sentence, names in sentences if names]


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def _named(tables: Tables) -> dict[str, Calibration | Path]:
    if isinstance(tables, Calibration):
        return {"the table": tables}
    if isinstance(tables, Mapping):
        named = {str(name): t if isinstance(t, Calibration) else Path(t) for name, t in tables.items()}
    else:
        named = dict(tables_in(Path(tables)))
    if not named:
        raise InputError(f"{tables} holds no tables. Give the folder that `petlut calibrate` wrote.")
    return named


class _Answerer:
    """Finds each block's table, loads it once, and answers its events."""

    def __init__(
        self, tables: Tables, events: Events | PathLike, bits: int | None, adc_bits: int | None
    ) -> None:
        self._tables, self._widths = _named(tables), (bits, adc_bits)
        self._alone = not (
            isinstance(tables, Mapping) or (isinstance(tables, str | os.PathLike) and Path(tables).is_dir())
        )
        path = events.path if isinstance(events, Recording) else events
        stem = run_name(Path(path)) if isinstance(path, str | os.PathLike) else None
        self._candidates = Candidates(self._tables, stem)
        self._lookups: dict[str | None, Lookup | None] = {}
        self._checks: dict[str | None, tuple[str, Suitability]] = {}
        self.first = self._table(self._candidates.first)  # by which the events are opened
        self.applied = Applied()

    def _table(self, name: str) -> Calibration:
        table = self._tables[name]
        return table if isinstance(table, Calibration) else load_table(table)

    def _name_for(self, events: Events, block: str | None) -> str | None:
        stem, holder = (events.name, events.path) if isinstance(events, Recording) else ("", "The array")
        if self._alone and self._lookups:
            raise InputError(
                f"{holder} holds the events of several blocks, and one table was given. Give the folder of "
                "their tables, or choose a block with --only-block."
            )
        if self._alone or (block is None and len(self._tables) == 1):
            return next(iter(self._tables))
        exact = [stem] if block is None else [f"{stem}_{block}", block]
        if found := [name for name in exact if name in self._tables]:
            return found[0]
        if block is None:
            raise InputError(
                f"{holder} has no block column, and none of the {len(self._tables)} tables has its name. "
                "Give its own table, or name the column with --block-column."
            )
        return self._candidates.of_block(block)

    def _readout_for(
        self, events: Events, values: NDArray[Any], name: str, readout: Readout, gains: bool
    ) -> Readout:
        """The table's readout, if the events suit it."""
        check_inputs(events, values.shape[1], readout)
        if isinstance(events, Recording) and events.roles.kind not in (None, readout.kind):
            raise InputError(
                f"{events.path} has the columns {', '.join(events.roles.inputs)}, but {name} is for the "
                f"readout {readout.kind!r}. Give the table that was made from such events."
            )
        sample = sample_of(values[:_SAMPLE_EVENTS], readout)
        if not gains and not readout.conversion and not any(readout.pedestals) and len(sample):
            # A position is a ratio, so a table from a flood serves charges in any unit.
            found = settled(values, replace(readout, pedestals=(0,)), recable=False)
            readout = readout if found.kind == "positions" else found
        if not readout.conversion and values.dtype.kind == "f" and (sample % 1).any():
            raise InputError(
                f"Some charges are not whole numbers, and {name} was made from ADC codes. Round them if they "
                "are such codes, or calibrate from these events."
            )
        if len(sample) >= _FEWEST_TO_JUDGE and other_unit(sample, readout):
            raise InputError(
                f"These events are in another unit or polarity than those that {name} was made from. "
                "Save them alike, or calibrate from these."
            )
        return readout

    def _lookup(self, events: Events, block: str | None, values: NDArray[Any]) -> Lookup | None:
        if block not in self._lookups:
            if (name := self._name_for(events, block)) is None:
                self.applied.without_table.append(str(block))
                self._lookups[block] = None
                return None
            table = self.first if name == self._candidates.first else self._table(name)
            lookup = Lookup.of(table, *self._widths)
            readout = self._readout_for(events, values, name, lookup.readout, table.energy is not None)
            self._lookups[block] = lookup = replace(lookup, readout=readout)
            self._checks[block] = name, Suitability(table, lookup)
            self.applied.under_review += [name] * (table.status != Status.OK)
            self.applied.without_gains += [name] * (table.energy is None)
        return self._lookups[block]

    def _answer_block(self, events: Events, block: str | None, values: NDArray[Any], into: Records) -> None:
        if lookup := self._lookup(events, block, values):
            self.applied.add(tally := lookup.answer(values, into))
            self._checks[block][1].add(values, into, tally)

    def _answer(self, events: Events, rows: Rows, answers: Records) -> None:
        self.applied.events += len(answers)
        if not (isinstance(events, Recording) and events.roles.blocks):
            self._answer_block(events, None, rows.inputs, answers)
            return
        blocks = blocks_of(rows, events.roles.blocks, events.path)
        ranks, starts = ranks_by_block(blocks.number, blocks.size)
        inputs, found, bounds = (
            in_rank_order(rows.inputs, ranks),
            np.zeros(len(ranks), ANSWER),
            starts.tolist(),
        )
        for number in np.flatnonzero(np.diff(starts)).tolist():
            own = slice(bounds[number], bounds[number + 1])
            self._answer_block(events, blocks.label(number), inputs[own], found[own])
        restore_order(found, ranks, answers)

    def records(self, events: Events, into: Records | None = None) -> Iterator[Records]:
        """Each chunk's other columns and answers. An array's answers can go straight `into` another."""
        self.applied = replace(self.applied, events=0, invalid=0, identified=0, in_window=0)
        total = len(events) if isinstance(events, np.ndarray) else getattr(events, "count", None)
        if isinstance(events, Recording):
            chunks: Iterator[Rows] = map(AssemblyCheck(events), events.rows(events.roles.others))
            self.applied.unread = events.roles.unread
        else:
            chunks = (Rows(chunk, {}) for chunk in chunks_of(events))
        with progress("Applying", total=total if isinstance(total, int) else None, unit="event") as bar:
            for rows in chunks:
                count = len(rows.inputs)
                answers = np.empty(count, ANSWER) if into is None else into[self.applied.events :][:count]
                self._answer(events, rows, answers)
                yield _beside(rows.others, answers)
                bar.update(count)
        self.applied.off_crystals = [name for name, c in self._checks.values() if c.misses_the_crystals]
        self.applied.off_window = [name for name, c in self._checks.values() if c.misses_the_window]
        if self._lookups and not any(self._lookups.values()):
            block, table = next(iter(self._lookups)), next(iter(self._tables))
            raise InputError(
                f"The events have blocks such as {block}, and no table is named for one; the first is "
                f"{table}. Give the folder that was calibrated from such a file."
            )


def _beside(others: Mapping[str, NDArray[Any]], answers: Records) -> Records:
    """The other columns, then the answers. One that has an answer's name gets `input_` before it."""
    if not others:
        return answers
    names, taken = [], {*others, *(ANSWER.names or ())}
    for name in others:
        if name in (ANSWER.names or ()):
            while name in taken:
                name = f"input_{name}"
        names.append(name)
    fields = [(name, values.dtype) for name, values in zip(names, others.values(), strict=True)]
    records = np.empty(len(answers), [*fields, ("", f"V{ANSWER.itemsize}")])
    for name, values in zip(
        records.dtype.names or (), [*others.values(), answers.view(f"V{ANSWER.itemsize}")], strict=True
    ):
        records[name] = values
    return records.view([*fields, *ANSWER.descr])


def _joined(chunks: list[Records]) -> Records:
    dtype = reduce(common_type, (chunk.dtype for chunk in chunks))
    whole = [chunk.astype(dtype, copy=False).view(f"V{dtype.itemsize}") for chunk in chunks]
    return np.concatenate(whole).view(dtype)


def _opened(events: Events | PathLike, table: Calibration, options: InputOptions) -> Events:
    if isinstance(events, str | os.PathLike):
        stated = options.for_readout(table.readout)
        return open_events(events, options_as_before(events, table.provenance.read_with, stated))
    if isinstance(events, list | tuple) and events and np.ndim(events[0]) == 1:  # rows, and not chunks
        events = np.array(events)
    return as_events(events, table.readout, options)


def apply(
    tables: Tables,
    events: Events | PathLike,
    *,
    bits: int | None = None,
    adc_bits: int | None = None,
    options: InputOptions = DEFAULTS,
) -> Records:
    """A record for each event, in order: its other columns, then a board's answers.

    The answers are `x`, `y`, `crystal`, `energy` in keV, `invalid`, `identified` and `in_window`.

    Args:
        tables: a table or its file. For events with a block column, a folder of tables, or a mapping from
            the column's values to tables. The events of a block that has none are not `identified`.
        events: an (N, channels) array, records, columns by name, a `Recording`, or a file.
        bits, adc_bits: the widths of the board to match, if they are not the table's own.
    """
    answerer = _Answerer(tables, events, bits, adc_bits)
    events = _opened(events, answerer.first, options)
    if isinstance(events, np.ndarray) and events.ndim:
        answers = np.empty(len(events), ANSWER)
        deque(answerer.records(events, answers), maxlen=0)
    else:
        answers = _joined(list(answerer.records(events)) or [np.empty(0, ANSWER)])
    for warning in answerer.applied.warnings():
        logging.getLogger(__name__).warning("%s", warning)
    return answers


def apply_to_file(
    tables: Tables,
    events: Events | PathLike,
    output: PathLike,
    *,
    bits: int | None = None,
    adc_bits: int | None = None,
    options: InputOptions = DEFAULTS,
) -> Applied:
    """Stream what `apply` returns to a .csv, .tsv, .npy, .parquet or .h5 file, atomically."""
    check_suffix(output)
    answerer = _Answerer(tables, events, bits, adc_bits)
    opened = _opened(events, answerer.first, options)
    if isinstance(opened, Iterator):
        raise InputError(
            "The events may be read more than once. Give a list or a Recording, not an iterator."
        )
    read = opened.files() if isinstance(opened, Recording) and Path(output).exists() else []
    if any(path.exists() and path.samefile(output) for path in read):
        raise InputError(f"{output} is the recording itself, and would be overwritten. Give another name.")
    write_records(output, lambda: answerer.records(opened))
    return answerer.applied
