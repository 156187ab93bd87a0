"""Bench validation: recorded events go through a board, and every answer is compared with the host's."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from petlut.board.clustering import Agreement, ClusterCheck, Clustering
from petlut.board.device import Board
from petlut.calibration.model.board_image import image_for
from petlut.calibration.result import Calibration
from petlut.contract.image import Answers
from petlut.contract.protocol import BlockState
from petlut.formats.events import Recording
from petlut.support.errors import InputError, PetlutError
from petlut.support.files import PathLike, replacing
from petlut.support.progress import progress

_MOST_SHOWN = 5
_MOST_INVALID = 0.5  # of the events
_FEWEST_IN_WINDOW = 0.05  # of the valid ones; any source that gives gains puts more there
_GAIN_EVENTS = 100_000  # are kept to check the gains
_MOST_GAIN_CHANGE = 0.06  # beyond drift's limit, since a short recording of any source must pass
_BATCH = 1 << 14  # events: a second at 1 Mbaud


@dataclass(frozen=True)
class Disagreement:
    event: int  # counted from 0
    charges: tuple[int, ...]
    fields: dict[str, tuple[int, int]]  # the board's value, then the host's

    def __str__(self) -> str:
        fields = "; ".join(f"{name} {board}, not {host}" for name, (board, host) in self.fields.items())
        return f"event {self.event} {self.charges}: {fields}"


@dataclass(frozen=True)
class Validation:
    events: int
    invalid: int  # by the board's answers, as is the next
    in_window: int
    mismatches: int
    first_mismatches: list[Disagreement]
    clustering: Clustering
    held: BlockState
    expected_crc: int
    photopeak_change: float | None = None  # the median over the crystals; None if it could not be measured

    @property
    def holds_table(self) -> bool:
        """Whether the block has this very table, also where no event fell."""
        return self.held.has_table and self.held.crc == self.expected_crc

    @property
    def failed(self) -> bool:
        return bool(self.mismatches) or not self.holds_table or self.clustering.verdict == Agreement.MISFIT

    @property
    def doubt(self) -> str | None:
        """Why these events cannot vouch for the readout or the gains."""
        if self.invalid > _MOST_INVALID * self.events:
            return (
                "Most events are invalid: nothing is left above the pedestals. Check them, and the recording."
            )
        if not self.failed and self.in_window < _FEWEST_IN_WINDOW * (self.events - self.invalid):
            return (
                "Hardly any event is inside the energy window. Check the source, and the gain with `drift`."
            )
        if abs(self.photopeak_change or 0) > _MOST_GAIN_CHANGE:
            return (
                f"The photopeaks lie {self.photopeak_change:+.0%} from the table's, so its keV and its "
                "window are wrong for these events. Calibrate the block again."
            )
        return None

    @property
    def passed(self) -> bool:
        """Whether every check could be made, and none failed."""
        return not self.failed and not self.doubt and self.clustering.verdict == Agreement.FITS

    def __str__(self) -> str:
        lines = [
            f"{self.events:,} events replayed, {self.mismatches:,} mismatches "
            f"({self.in_window:,} inside the energy window, {self.invalid:,} invalid).",
            *(f"  {mismatch}" for mismatch in self.first_mismatches),
        ]
        if not self.held.has_table:
            lines.append("The block holds no table. Flash this one first.")
        elif not self.holds_table:
            lines.append(
                f"The block holds another table: CRC {self.held.crc:08x}, not {self.expected_crc:08x}. "
                "Check --block, or flash this one."
            )
        if self.photopeak_change is not None and not self.doubt:
            lines.append(f"The photopeaks lie {self.photopeak_change:+z.1%} from the table's.")
        return "\n".join([*lines, *filter(None, [self.doubt]), self.clustering.reason])


def validate(
    board: Board,
    table: Calibration,
    events: NDArray[Any] | Recording,
    block: int = 0,
    *,
    answers: PathLike | None = None,
) -> Validation:
    """Replay `events` through a block as it stands. `answers` names a CSV file for what the board said."""
    image, held = image_for(table, board.description, force=True), board.state(block)
    check = ClusterCheck(table)
    count = invalid = in_window = mismatches = 0
    first: list[Disagreement] = []
    sample: list[NDArray[Any]] = []
    with ExitStack() as stack:
        file = stack.enter_context(stack.enter_context(replacing(answers)).open("wb")) if answers else None
        for batch in _batches(events):
            charges = table.readout.codes(batch)
            if count < _GAIN_EVENTS:
                sample.append(np.array(batch))
            said, expected = board.replay(block, charges), image.answers(charges)
            wrong = np.flatnonzero(np.any([a != b for a, b in zip(said, expected, strict=True)], axis=0))
            for row in wrong[: _MOST_SHOWN - len(first)]:
                pairs = zip(Answers._fields, said, expected, strict=True)
                fields = {name: (int(a[row]), int(b[row])) for name, a, b in pairs if a[row] != b[row]}
                first.append(Disagreement(count + int(row), tuple(charges[row].tolist()), fields))
            check.add(charges, expected.in_window)
            if file:
                _write_answers(file, said, header=not count)
            count, mismatches = count + len(charges), mismatches + len(wrong)
            invalid, in_window = invalid + int(said.invalid.sum()), in_window + int(said.in_window.sum())
        if not count:
            raise InputError("There are no events to replay.")
    result = Validation(count, invalid, in_window, mismatches, first, check.result(), held, image.crc)
    if not (result.passed and table.energy):
        return result
    return replace(result, photopeak_change=_photopeak_change(table, np.concatenate(sample)))


def _photopeak_change(table: Calibration, events: NDArray[Any]) -> float | None:
    from petlut.calibration.drift import measure_drift

    try:
        return measure_drift(table, events).photopeak_change
    except PetlutError:  # too few events to fit
        return None


def _batches(events: NDArray[Any] | Recording) -> Iterator[NDArray[Any]]:
    chunks, total = (events, events.count) if isinstance(events, Recording) else ([events], len(events))
    with progress("Replaying", total=total, unit="event") as bar:
        for chunk in chunks:
            for start in range(0, len(chunk), _BATCH):
                yield (batch := chunk[start : start + _BATCH])
                bar.update(len(batch))


def _write_answers(file: BinaryIO, answers: Answers, header: bool) -> None:
    import pyarrow
    from pyarrow import csv

    if header:
        file.write(f"{','.join(Answers._fields)}\n".encode())
    columns = {name: values.astype(np.int32) for name, values in answers._asdict().items()}
    csv.write_csv(pyarrow.table(columns), file, csv.WriteOptions(include_header=False))
