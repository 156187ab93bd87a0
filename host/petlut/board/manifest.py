"""Flashing many boards at once, from a table that says what goes where."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from petlut.board.device import Board, BoardError
from petlut.board.flashing import flash_image
from petlut.calibration.model.board_image import image_for
from petlut.calibration.model.table_file import load_table
from petlut.contract.image import BlockImage
from petlut.contract.protocol import DEFAULT_BAUD, IDENTITY_BYTES
from petlut.formats.text.delimited import read_table, write_table
from petlut.support.errors import Exit, InputError, PetlutError
from petlut.support.files import PathLike
from petlut.support.progress import progress

ANY_BOARD = "any"
_MOST_AT_ONCE = 32


@dataclass(frozen=True)
class Entry:
    """One row of a manifest. `identity` is as `Info` has it, or None for whichever board is on the port."""

    port: str
    identity: str | None
    block: int
    table: Path


class Result(StrEnum):
    FLASHED = "flashed"
    CURRENT = "current"
    FAILED = "failed"


@dataclass(frozen=True)
class Outcome:
    entry: Entry
    result: Result
    detail: str
    exit_status: Exit = Exit.DONE


def read_manifest(path: PathLike) -> list[Entry]:
    """Columns port, identity, table and, unless it is always 0, block. Tables are found from its folder."""
    aliases = {"board": "identity", "id": "identity", "serial": "identity"}
    rows = read_table(path, ("port", "identity", "table"), aliases=aliases)
    blocks = rows.integers("block").tolist() if "block" in rows else [0] * len(rows)
    entries = []
    places: set[tuple[str, int]] = set()
    identities: dict[str, str | None] = {}
    ports: dict[str, str] = {}
    columns = zip(rows.text("port"), rows.text("identity"), blocks, rows.text("table"), strict=True)
    for row, (port, written, block, table) in enumerate(columns):
        digits = re.sub(r"^0x|[\s:-]", "", written.lower())
        identity = None if digits == ANY_BOARD else digits
        if not port or not table:
            raise rows.error(row, "every row needs a port and a table.")
        if identity is not None and not re.fullmatch(f"[0-9a-f]{{{2 * IDENTITY_BYTES}}}", identity):
            raise rows.error(
                row,
                f"the identity must be the {2 * IDENTITY_BYTES} hexadecimal digits that `petlut readback "
                f"--port PORT` prints, or {ANY_BOARD!r}, not {written[:40]!r}.",
            )
        if (port, block) in places:
            raise rows.error(row, f"block {block} on {port} already has a table. Keep one.")
        if identities.setdefault(port, identity) != identity:
            raise rows.error(row, f"an earlier row names another board on {port}.")
        if identity and ports.setdefault(identity, port) != port:
            raise rows.error(row, f"an earlier row has this board on {ports[identity]}.")
        places.add((port, block))
        entries.append(Entry(port, identity, block, Path(path).parent / Path(table).expanduser()))
    return entries


def flash_boards(
    entries: Sequence[Entry], *, baud: int = DEFAULT_BAUD, force: bool = False, store: bool = True
) -> list[Outcome]:
    """Flash and verify every entry, boards in parallel. A board fails alone; a rerun skips what is done."""
    boards: dict[str, list[Entry]] = {}
    for entry in entries:
        boards.setdefault(entry.port, []).append(entry)
    pool = ThreadPoolExecutor(_MOST_AT_ONCE)
    try:
        jobs = [pool.submit(_flash_board, own, baud, force, store) for own in boards.values()]
        finished = progress("Boards", as_completed(jobs), total=len(jobs), unit="board")
        outcomes = {outcome.entry: outcome for job in finished for outcome in job.result()}
    finally:
        pool.shutdown(cancel_futures=True)
    return [outcomes[entry] for entry in entries]


def write_outcomes(path: PathLike, outcomes: Sequence[Outcome]) -> None:
    names = ("port", "identity", "block", "table", "result", "detail")
    rows = (
        (o.entry.port, o.entry.identity or ANY_BOARD, o.entry.block, o.entry.table, o.result, o.detail)
        for o in outcomes
    )
    write_table(path, names, rows)


def _flash_board(entries: Sequence[Entry], baud: int, force: bool, store: bool) -> list[Outcome]:
    outcomes: list[Outcome] = []
    try:
        with Board.open(entries[0].port, baud) as board:
            images = [_checked_image(board, entry, force) for entry in entries]
            for entry, image in zip(entries, images, strict=True):
                flashed = flash_image(board, image, entry.block, store=store)
                outcomes.append(
                    Outcome(entry, Result.FLASHED if flashed.written else Result.CURRENT, str(flashed))
                )
    except PetlutError as error:
        outcomes += [
            Outcome(e, Result.FAILED, str(error), error.exit_status) for e in entries[len(outcomes) :]
        ]
    return outcomes


def _checked_image(board: Board, entry: Entry, force: bool) -> BlockImage:
    """Every entry of a board passes this before any is written."""
    if entry.identity not in (None, board.info.identity):
        raise BoardError(
            f"The board on {entry.port} is {board.info.identity}, but the manifest names {entry.identity}. "
            "Check the cables; ports can change their numbers at a restart."
        )
    board.check_block(entry.block)
    try:
        table = load_table(entry.table)
    except OSError as error:
        raise InputError(f"{entry.table}: {error.strerror}.") from error
    try:
        return image_for(table, board.description, force=force)
    except PetlutError as error:
        raise type(error)(f"{entry.table}: {error}") from error
