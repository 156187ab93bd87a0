"""The wire protocol, as pure encoding and decoding. docs/protocol.md is its reference."""

import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.contract import rom
from petlut.contract.image import Answers, Layout
from petlut.contract.readout import Readout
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
_BLOCK = struct.Struct("<II")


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

    @property
    def layout(self) -> Layout:
        return Layout(self.adc_bits, self.coord_bits, rom.id_bits(self.max_crystals))

    def encode(self) -> bytes:
        widths = (self.adc_bits, self.coord_bits, self.blocks, self.features, 0)
        sizes = (self.max_crystals, self.buffer_bytes, self.record_events)
        return _DESCRIPTION.pack(VERSION, *widths, *sizes, self.name.encode())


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
            _, adc, coord, blocks, features, _, crystals, buffer, record, name = _DESCRIPTION.unpack_from(
                payload
            )
            pairs = _BLOCK.iter_unpack(payload[_DESCRIPTION.size : -IDENTITY_BYTES])
            states = [BlockState(Holding(h), crc) for _, (h, crc) in zip(range(blocks), pairs, strict=True)]
        except (struct.error, ValueError) as error:
            raise LinkError(
                "The board's description of itself is malformed. Rebuild its gateware."
            ) from error
        text = name.rstrip(b"\0").decode("ascii", "replace")
        description = Description(text, adc, coord, crystals, blocks, Feature(features), buffer, record)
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


def _fields(payload: bytes, widths: dict[str, int]) -> list[NDArray[np.int64]]:
    size = rom.whole_bytes(sum(widths.values()))
    padded = np.zeros((len(payload) // size, 8), np.uint8)
    padded[:, :size] = np.frombuffer(payload, np.uint8).reshape(-1, size)
    packed, fields = padded.view("<i8").ravel(), []
    for width in widths.values():
        fields.append(packed & ((1 << width) - 1))
        packed = packed >> width
    return fields


def pack_events(events: ArrayLike, layout: Layout) -> bytes:
    """(N, 4) raw charges as the payload of REPLAY, `layout.event_bytes` each."""
    charges = Readout(layout.adc_bits).checked(events).astype(np.uint64)
    packed = np.zeros(len(charges), "<u8")
    for k in range(4):
        packed |= charges[:, k] << np.uint64(k * layout.adc_bits)
    return packed.view(np.uint8).reshape(-1, 8)[:, : layout.event_bytes].tobytes()


def unpack_events(payload: bytes, layout: Layout) -> NDArray[np.uint16]:
    """The reply to READ_EVENTS, as (N, 4) raw charges."""
    return np.stack(_fields(payload, layout.event_fields), axis=1).astype(np.uint16)


def unpack_answers(payload: bytes, layout: Layout) -> Answers:
    """The reply to REPLAY, `layout.answer_bytes` an event."""
    x, y, crystal, energy, invalid, identified, in_window = _fields(payload, layout.answer_fields)
    return Answers(x, y, crystal, energy, invalid > 0, identified > 0, in_window > 0)
