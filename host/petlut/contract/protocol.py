"""The wire protocol, as pure encoding and decoding. docs/protocol.md is its reference."""

import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.contract import rom
from petlut.contract.boundaries import Grid
from petlut.contract.image import Answers
from petlut.contract.layout import Circuit, Layout, parse_variant
from petlut.support.errors import LinkError

VERSION = 1
DEFAULT_BAUD = 1_000_000
FLOOD_BITS = 16
IDENTITY_BYTES = 16
NAME_BYTES = 16
CRC_BYTES = 4

# SLIP's special bytes (RFC 1055).
END, ESC, ESC_END, ESC_ESC = 0xC0, 0xDB, 0xDC, 0xDD
_END, _ESC = bytes([END]), bytes([ESC])
_ESCAPED_END, _ESCAPED_ESC = bytes([ESC, ESC_END]), bytes([ESC, ESC_ESC])

REQUEST_FIELDS = {"sequence": 16, "opcode": 8, "block": 8, "value": 32, "count": 16}
REQUEST_HEADER = struct.Struct("<HBBIH")
REPLY_HEADER = struct.Struct("<HB")
_DESCRIPTION = struct.Struct(f"<6BHHH{NAME_BYTES}s")
BLOCK_STATE = struct.Struct("<II")


class Opcode(IntEnum):
    """No opcode is also a `ReplyStatus`, so a line that echoes requests is not taken for a board."""

    PING = 0x10
    INFO = 0x11
    WRITE = 0x12
    COMMIT = 0x13
    READ = 0x14
    REPLAY = 0x15
    COUNTERS = 0x16
    CLEAR = 0x17
    ACQUIRE = 0x18
    READ_FLOOD = 0x19
    READ_EVENTS = 0x1A


class ReplyStatus(IntEnum):
    OK = 0
    UNSUPPORTED = 1
    BAD_ARGUMENT = 2
    BAD_CRC = 3
    FLASH_FAILED = 4
    NO_TABLE = 5
    BUSY = 6


class Feature(IntFlag):
    FLASH = 1
    FLOOD = 2
    RECORD = 4
    SATURATION = 8


class Holding(IntEnum):
    """What a block has; also what COMMIT is asked to give it."""

    NOTHING = 0
    READOUT = 1  # Pedestals and corner order, for a first flood; events are not identified.
    VOLATILE = 2  # A table that is not the one in flash.
    STORED = 3  # A table that will come back after a power cut.


class Collect(IntFlag):
    """What ACQUIRE does with a block's events. No flag at all stops it."""

    FLOOD = 1
    IN_WINDOW = 2  # The flood takes only events inside the energy window.
    EVENTS = 4


def _frame(body: bytes) -> bytes:
    body += zlib.crc32(body).to_bytes(CRC_BYTES, "little")
    return _END + body.replace(_ESC, _ESCAPED_ESC).replace(_END, _ESCAPED_END) + _END


class Request(NamedTuple):
    opcode: int
    block: int = 0
    value: int = 0
    count: int = 0  # type: ignore[assignment]
    payload: bytes = b""

    @property
    def buffered(self) -> int:
        """How many of the board's `buffer_bytes` this request takes until its reply has come."""
        return REQUEST_HEADER.size + len(self.payload) + CRC_BYTES

    def encode(self, sequence: int) -> bytes:
        header = REQUEST_HEADER.pack(sequence, self.opcode, self.block, self.value, self.count)
        return _frame(header + self.payload)


class Reply(NamedTuple):
    sequence: int
    status: ReplyStatus
    payload: bytes = b""

    def encode(self) -> bytes:
        return _frame(REPLY_HEADER.pack(self.sequence, self.status) + self.payload)


class ReplyDecoder:
    """Finds the replies in a stream of bytes, and passes over everything else."""

    _LONGEST = 1 << 20  # Above READ's 65,535 words of three bytes, each escaped.

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, data: bytes) -> list[Reply]:
        *frames, partial = (self._partial + data).split(_END)
        self._partial = partial[-self._LONGEST :]
        replies = []
        for escaped in frames:
            frame = escaped.replace(_ESCAPED_END, _END).replace(_ESCAPED_ESC, _ESC)
            body, crc = frame[:-CRC_BYTES], int.from_bytes(frame[-CRC_BYTES:], "little")
            if len(body) >= REPLY_HEADER.size and zlib.crc32(body) == crc:
                sequence, status = REPLY_HEADER.unpack_from(body)
                if status <= max(ReplyStatus):
                    replies.append(Reply(sequence, ReplyStatus(status), body[REPLY_HEADER.size :]))
        return replies


@dataclass(frozen=True)
class Description:
    """What a board was built as."""

    name: str
    adc_bits: int
    coord_bits: int
    max_crystals: int
    blocks: int
    features: Feature
    buffer_bytes: int
    record_events: int
    max_grid: Grid | None = None
    circuit: Circuit = Circuit()  # noqa: RUF009 (it is a tuple)

    @cached_property
    def layout(self) -> Layout:
        crystal_bits = rom.id_bits(self.max_crystals)
        return Layout(self.adc_bits, self.coord_bits, crystal_bits, self.max_grid, self.circuit)

    def encode(self) -> bytes:
        variant = self.layout.variant
        widths = (self.adc_bits, self.coord_bits, self.blocks, self.features, len(variant) // 4)
        sizes = (self.max_crystals, self.buffer_bytes, self.record_events)
        return _DESCRIPTION.pack(VERSION, *widths, *sizes, self.name.encode()) + variant

    @classmethod
    def decode(cls, code: bytes) -> Self:
        """From the start of `code`. Raises `ValueError` if it is malformed."""
        try:
            _, adc, coord, blocks, features, words, crystals, *depths, name = _DESCRIPTION.unpack_from(code)
            variant = parse_variant(code[_DESCRIPTION.size :][: 4 * words])
        except (struct.error, IndexError) as error:
            raise ValueError(error) from error
        text = name.rstrip(b"\0").decode("ascii", "replace")
        return cls(text, adc, coord, crystals, blocks, Feature(features), depths[0], depths[1], *variant)


class BlockState(NamedTuple):
    holding: Holding
    crc: int

    @property
    def has_table(self) -> bool:
        return self.holding >= Holding.VOLATILE


@dataclass(frozen=True)
class Info:
    """The reply to INFO. `identity` is the flash chip's unique ID, in hexadecimal."""

    description: Description
    blocks: tuple[BlockState, ...]
    identity: str

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        if payload[:1] != bytes([VERSION]):
            raise LinkError(
                f"The board speaks protocol {int.from_bytes(payload[:1])}, and this petlut speaks {VERSION}. "
                "Use the petlut that built its gateware, or rebuild the gateware."
            )
        try:
            description = Description.decode(payload)
            pairs = BLOCK_STATE.iter_unpack(payload[len(description.encode()) : -IDENTITY_BYTES])
            numbered = zip(range(description.blocks), pairs, strict=True)
            states = [BlockState(Holding(holding), crc) for _, (holding, crc) in numbered]
        except (struct.error, ValueError) as error:
            raise LinkError(
                "The board's description of itself is malformed. Rebuild its gateware."
            ) from error
        return cls(description, tuple(states), payload[-IDENTITY_BYTES:].hex())


class Counters(NamedTuple):
    """The reply to COUNTERS.

    Every live event of the block is in exactly one of the first four, which run from power-up, modulo
    2^32. The others belong to the acquisition since the last CLEAR.
    """

    invalid: int
    unidentified: int
    outside_window: int
    accepted: int
    remaining: int  # Events that the acquisition may still take.
    flooded: int  # Events that went into the flood.
    missed: int  # Raw events that found the recorder full.

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        return cls(*struct.unpack(f"<{len(cls._fields)}I", payload))


def _spans(widths: dict[str, int]) -> list[tuple[int, range]]:
    """Each field's first bit, and the bytes that it touches."""
    ends = np.cumsum([0, *widths.values()]).tolist()
    return [(start, range(start // 8, rom.whole_bytes(end))) for start, end in pairwise(ends)]


def _fields(payload: bytes, widths: dict[str, int]) -> list[NDArray[np.int64]]:
    records = np.frombuffer(payload, np.uint8).reshape(-1, rom.whole_bytes(sum(widths.values())))
    fields = []
    for (start, span), width in zip(_spans(widths), widths.values(), strict=True):
        joined = records[:, span] @ (1 << 8 * np.arange(len(span)))
        fields.append(joined >> start % 8 & (1 << width) - 1)
    return fields


def pack_events(events: ArrayLike, layout: Layout) -> bytes:
    """(N, channels) raw charges as the payload of REPLAY, `layout.event_bytes` each."""
    charges = layout.readout.checked(events).astype(np.uint32)
    records = np.zeros((len(charges), layout.event_bytes), np.uint8)
    for (start, span), charge in zip(_spans(layout.event_fields), charges.T, strict=True):
        for k, byte in enumerate(span):
            records[:, byte] |= (charge << start % 8 >> 8 * k).astype(np.uint8)
    return records.tobytes()


def unpack_events(payload: bytes, layout: Layout) -> NDArray[np.uint16]:
    """The reply to READ_EVENTS, as (N, channels) raw charges."""
    return np.stack(_fields(payload, layout.event_fields), axis=1).astype(np.uint16)


def unpack_answers(payload: bytes, layout: Layout) -> Answers:
    """The reply to REPLAY, `layout.answer_bytes` an event."""
    x, y, crystal, energy, invalid, identified, in_window = _fields(payload, layout.answer_fields)
    return Answers(x, y, crystal, energy, invalid > 0, identified > 0, in_window > 0)
