"""A board at the end of a link, in the verbs of its protocol."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
from numpy.typing import NDArray

from petlut.board.link import Link
from petlut.board.port import Port
from petlut.contract import protocol, runs
from petlut.contract.image import Answers, BlockImage
from petlut.contract.protocol import (
    DEFAULT_BAUD,
    BlockState,
    Collect,
    Counters,
    Holding,
    Info,
    Opcode,
    Reply,
    ReplyStatus,
    Request,
)
from petlut.contract.slots import SECTOR
from petlut.support.errors import InputError, LinkError, PetlutError
from petlut.support.progress import progress

_PIECE_BYTES = 32  # a WRITE is a whole number of these
_READ_WORDS = 2048
_FRAMES_IN_BUFFER = 3  # one being answered, one waiting and one arriving
_SECTOR_SECONDS = 0.5  # an erase and 16 page programs at their slowest
_WORD_SECONDS = 10e-6  # a few passes over an image, on a clock of 1 MHz
_LOADS = 3
_EVENT_NUMBERS = 1 << 16

_REFUSALS = {
    ReplyStatus.UNSUPPORTED: "its gateware was built without that. Use a configuration that has it",
    ReplyStatus.BAD_ARGUMENT: "an argument is out of its range. Use the petlut that built its gateware",
    ReplyStatus.BAD_CRC: "its memory does not keep what is written. Check the gateware's timing report",
    ReplyStatus.FLASH_FAILED: "its flash chip failed. Check that the chip is fitted and not write-protected",
    ReplyStatus.NO_TABLE: "the block holds no table. Flash one first",
    ReplyStatus.BUSY: "it is still acquiring. Run the command again",
}


class BoardError(PetlutError):
    """The board answered, but refused or failed."""


class Board:
    """An open board; use it in a `with` block. `info` is what it last said of itself."""

    def __init__(self, port: Port) -> None:
        self.link = Link(port)
        self.name = port.name
        self.info = Info.decode(self._call(Request(Opcode.INFO)))
        self.description = self.info.description
        self.layout = self.description.layout
        self.link.buffer_bytes = self.description.buffer_bytes

    @classmethod
    def open(cls, port: str, baud: int = DEFAULT_BAUD) -> Self:
        opened = Port.open(port, baud)
        try:
            return cls(opened)
        except BaseException:
            opened.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.link.port.close()

    def check_block(self, block: int) -> None:
        if block not in range(blocks := self.description.blocks):
            has = f"blocks 0 to {blocks - 1}" if blocks > 1 else "only block 0"
            raise InputError(f"The board on {self.name} has {has}, and no block {block}.")

    def state(self, block: int) -> BlockState:
        """What `block` holds now."""
        self.check_block(block)
        self.info = Info.decode(self._call(Request(Opcode.INFO)))
        return self.info.blocks[block]

    def load(self, block: int, image: BlockImage, holding: Holding) -> None:
        """Write `image` to the spare bank and switch `block` to it, if the board's own CRC agrees."""
        self.check_block(block)
        addresses, pieces = zip(*runs.pieces(image.words, _PIECE_BYTES), strict=True)

        def write(span: range) -> Request:
            return Request(Opcode.WRITE, block, addresses[span[0]], 0, b"".join(pieces[k] for k in span))

        commit = Request(Opcode.COMMIT, block, image.crc, holding)
        work = (sum(map(len, pieces)) // SECTOR + 2) * _SECTOR_SECONDS + self.layout.size * _WORD_SECONDS
        for _ in range(_LOADS):  # A board that restarts in between loses its spare bank.
            with progress(f"Writing to {self.name}", total=len(pieces), unit="piece") as bar:
                self._transfer(len(pieces), self._payload_bytes // _PIECE_BYTES, write, bar.update)
            if (reply := self.link.call(commit, work)).status != ReplyStatus.BAD_CRC:
                break
        self._payload(reply, commit.opcode)

    def read_image(self, block: int) -> BlockImage:
        """The image that `block` is using, checked against the board's CRC of it."""
        state = self.state(block)
        image = BlockImage(self.layout, self._read_words(Opcode.READ, block, self.layout.size))
        if image.crc != state.crc:
            raise BoardError(
                f"Block {block} on {self.name} reads back with CRC {image.crc:08x}, but was loaded with "
                f"{state.crc:08x}. Its memory has changed: power the board off and on."
            )
        return image

    def replay(self, block: int, events: NDArray[np.uint16]) -> Answers:
        """The pipeline's answers to (N, 4) raw charges."""
        self.check_block(block)
        packed, size = protocol.pack_events(events, self.layout), self.layout.event_bytes

        def request(span: range) -> Request:
            return Request(Opcode.REPLAY, block, payload=packed[span.start * size : span.stop * size])

        parts = self._transfer(len(events), self._payload_bytes // size, request)
        if any(len(payload) != len(span) * self.layout.answer_bytes for span, payload in parts):
            raise BoardError(f"The board on {self.name} lost or invented answers. Check its gateware.")
        return protocol.unpack_answers(b"".join(payload for _, payload in parts), self.layout)

    def counters(self, block: int) -> Counters:
        self.check_block(block)
        return Counters.decode(self._call(Request(Opcode.COUNTERS, block)))

    def start(self, block: int, collect: Collect, most_events: int) -> None:
        """Empty the flood and the recorder, and take up to `most_events` of the block's events."""
        self.check_block(block)
        self._call(Request(Opcode.CLEAR, block, most_events), self.layout.bins * _WORD_SECONDS)
        self._call(Request(Opcode.ACQUIRE, block, count=collect))

    def stop(self, block: int) -> None:
        self._call(Request(Opcode.ACQUIRE, block))

    def read_flood(self, block: int) -> NDArray[np.uint16]:
        return self._read_words(Opcode.READ_FLOOD, block, self.layout.bins).reshape(
            1 << self.layout.coord_bits, -1
        )

    def recorded(self, block: int) -> Iterator[NDArray[np.uint16]]:
        """The raw events since `start`, without end, in batches that are empty when none is waiting."""
        number, most = 0, min(self.description.record_events, _READ_WORDS)
        wanted = most

        def request(_: range) -> Request:
            """Only one may be open, since each frees the events before it. A retry asks for half as many."""
            nonlocal wanted
            count, wanted = wanted, max(1, wanted // 2)
            return Request(Opcode.READ_EVENTS, block, number % _EVENT_NUMBERS, count)

        while True:
            ((_, reply),) = self.link.transfer(1, 1, request)
            events = protocol.unpack_events(self._payload(reply, Opcode.READ_EVENTS), self.layout)
            number, wanted = number + len(events), min(most, 2 * wanted + wanted // 4 + 2)
            yield events

    @property
    def _payload_bytes(self) -> int:
        overhead = 2 * Request(Opcode.PING).buffered
        return min(self.description.buffer_bytes // _FRAMES_IN_BUFFER - overhead, 2 * _READ_WORDS)

    def _read_words(self, opcode: Opcode, block: int, count: int) -> NDArray[np.uint16]:
        with progress(f"Reading {self.name}", total=count, unit="word") as bar:
            parts = self._transfer(
                count, _READ_WORDS, lambda span: Request(opcode, block, span.start, len(span)), bar.update
            )
        try:
            return np.concatenate([runs.decode(payload, len(span)) for span, payload in parts])
        except InputError as error:
            raise LinkError(f"The board on {self.name} sent a short reply. {error}") from error

    def _transfer(
        self,
        items: int,
        most: int,
        request_for: Callable[[range], Request],
        advance: Callable[[int], object] = lambda _: None,
    ) -> list[tuple[range, bytes]]:
        parts, opcode = [], request_for(range(1)).opcode
        for span, reply in self.link.transfer(items, most, request_for):
            parts.append((span, self._payload(reply, opcode)))
            advance(len(span))
        return sorted(parts, key=lambda part: part[0].start)

    def _call(self, request: Request, work_seconds: float = 0.0) -> bytes:
        return self._payload(self.link.call(request, work_seconds), request.opcode)

    def _payload(self, reply: Reply, opcode: int) -> bytes:
        if reply.status != ReplyStatus.OK:
            raise BoardError(
                f"The board on {self.name} refused {Opcode(opcode).name}: {_REFUSALS[reply.status]}."
            )
        return reply.payload
