"""A strict model of the Winbond W25Q128JV, a 16 MiB SPI NOR flash, in its standard SPI mode.

It does what the part does, and then raises `FlashMisuseError` wherever the part would have ignored an
instruction or stored something other than what was sent. Times are the data sheet's typical ones. It can
also answer with the IDs of ISSI's IS25LP128F.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petlut.support.errors import PetlutError

SIZE = 16 << 20
PAGE = 256
ERASED = 0xFF


class Instruction(IntEnum):
    PAGE_PROGRAM = 0x02
    READ = 0x03
    WRITE_DISABLE = 0x04
    READ_STATUS = 0x05
    WRITE_ENABLE = 0x06
    FAST_READ = 0x0B
    ERASE_4K = 0x20
    UNIQUE_ID = 0x4B
    ERASE_32K = 0x52
    JEDEC_ID = 0x9F
    RELEASE_POWER_DOWN = 0xAB
    POWER_DOWN = 0xB9
    ERASE_64K = 0xD8


_PROGRAM_SECONDS = 0.4e-3  # tPP
_ERASES: dict[int, tuple[int, float]] = {
    Instruction.ERASE_4K: (4 << 10, 45e-3),  # tSE
    Instruction.ERASE_32K: (32 << 10, 120e-3),  # tBE1
    Instruction.ERASE_64K: (64 << 10, 150e-3),  # tBE2
}
_WAKE_SECONDS = 3e-6  # tRES1
_DEVICE_ID = bytes([0x17])
_BUSY, _WRITE_ENABLED = 1, 2  # bits of status register 1
# Bytes that the master sends before the part answers: instruction, address and dummies.
_HEADERS: dict[int, int] = {
    Instruction.READ: 4,
    Instruction.FAST_READ: 5,
    Instruction.UNIQUE_ID: 5,
    Instruction.JEDEC_ID: 1,
    Instruction.RELEASE_POWER_DOWN: 4,
    Instruction.READ_STATUS: 1,
}
_UNDRIVEN = b"\xff"


class Part(NamedTuple):
    jedec_id: bytes
    id_bytes: int  # of its unique ID


WINBOND, ISSI = Part(bytes([0xEF, 0x40, 0x18]), 8), Part(bytes([0x9D, 0x60, 0x18]), 16)


class FlashMisuseError(PetlutError):
    """The gateware broke a rule of the flash's data sheet."""


@dataclass(frozen=True)
class Operation:
    """An erase or a program: from `start` to `end` seconds, the bytes at `address` become `result`."""

    address: int
    result: NDArray[np.uint8]
    start: float
    end: float


def blank() -> NDArray[np.uint8]:
    return np.full(SIZE, ERASED, np.uint8)


class NorFlash:
    """The chip, from the moment that it has power. `now` is always in seconds since then.

    It may start `asleep`, as an FPGA's configuration logic can leave it. While `write_protected`, it
    ignores erases and programs.
    """

    def __init__(
        self, memory: NDArray[np.uint8], unique_id: int = 0, part: Part = WINBOND, *, asleep: bool = False
    ) -> None:
        self.part = part
        self.write_protected = False
        self.memory = memory
        self.unique_id = unique_id
        self.operations: list[Operation] = []
        self._running: Operation | None = None
        self._write_enabled = False
        self._awake_from = math.inf if asleep else 0.0

    def answer(self, sent: bytes, now: float) -> bytes:
        """The next one or more bytes on DO, given all that DI has carried since /CS fell."""
        self._settle(now)
        header = _HEADERS.get(sent[0])
        if header is None or self._refusal(sent[0], now):
            return _UNDRIVEN * PAGE
        if len(sent) < header:
            return _UNDRIVEN * (header - len(sent))
        done = len(sent) - header
        match sent[0]:
            case Instruction.READ_STATUS:
                return bytes([_BUSY * bool(self._running) | _WRITE_ENABLED * self._write_enabled])
            case Instruction.JEDEC_ID:
                return self.part.jedec_id[done:] or _UNDRIVEN
            case Instruction.UNIQUE_ID:
                unspecified = np.random.default_rng(round(now * 1e9)).bytes(1)
                return self.unique_id.to_bytes(self.part.id_bytes, "big")[done:] or unspecified
            case Instruction.RELEASE_POWER_DOWN:
                return _DEVICE_ID
        address = (int.from_bytes(sent[1:4], "big") + done) % SIZE
        return self.memory[address : address + PAGE].tobytes()

    def deselect(self, sent: bytes, spare_bits: int, now: float) -> None:
        """/CS rose after the whole bytes `sent` and `spare_bits` more."""
        self._settle(now)
        if not sent:
            return
        code = sent[0]
        if refusal := self._refusal(code, now):
            raise FlashMisuseError(f"The flash got instruction {code:02X}h {refusal}.")
        if code in _HEADERS:
            self._awake_from = min(self._awake_from, now + _WAKE_SECONDS)
        elif spare_bits:
            raise FlashMisuseError(f"Flash instruction {code:02X}h ended in the middle of a byte.")
        elif code in (Instruction.WRITE_ENABLE, Instruction.WRITE_DISABLE):
            self._write_enabled = code == Instruction.WRITE_ENABLE
        elif code == Instruction.POWER_DOWN:
            self._awake_from = math.inf
        elif not self._write_enabled:
            raise FlashMisuseError(f"Flash instruction {code:02X}h came without a write enable.")
        elif self.write_protected:
            self._write_enabled = False
        elif code == Instruction.PAGE_PROGRAM and len(sent) > 4:
            self._program(int.from_bytes(sent[1:4], "big"), np.frombuffer(sent[4:], np.uint8), now)
        elif code in _ERASES and len(sent) == 4:
            size, seconds = _ERASES[code]
            address = int.from_bytes(sent[1:4], "big") // size * size
            self._begin(Operation(address, np.full(size, ERASED, np.uint8), now, now + seconds))
        else:
            raise FlashMisuseError(f"Flash instruction {code:02X}h cannot be {len(sent)} bytes long.")

    def power_off(self, now: float) -> None:
        """Cut the supply. Of the bits that an operation was changing, a random part has changed."""
        self._settle(now)
        if running := self._running:
            share = (now - running.start) / (running.end - running.start)
            changed = np.random.default_rng(round(now * 1e9)).random(running.result.size * 8) < share
            cells = self._cells(running)
            cells ^= (cells ^ running.result) & np.packbits(changed)
            self._running = None

    def _refusal(self, code: int, now: float) -> str | None:
        if code not in list(Instruction):
            return "that the model does not have"
        if self._running and code != Instruction.READ_STATUS:
            return "while it was busy"
        if now < self._awake_from and code != Instruction.RELEASE_POWER_DOWN:
            return "while it was powered down"
        return None

    def _program(self, address: int, data: NDArray[np.uint8], now: float) -> None:
        page, offset = address - address % PAGE, address % PAGE
        places = (offset + np.arange(data.size))[-PAGE:] % PAGE
        result = np.array(self.memory[page : page + PAGE])
        result[places] &= data[-PAGE:]
        self._begin(Operation(page, result, now, now + _PROGRAM_SECONDS))
        if offset + data.size > PAGE:
            raise FlashMisuseError(f"A program at {address:06X}h wrapped around its flash page.")
        if not np.array_equal(result[places], data):
            raise FlashMisuseError(f"A program at {address:06X}h met flash that was not erased.")

    def _begin(self, operation: Operation) -> None:
        self._running = operation
        self.operations.append(operation)

    def _cells(self, operation: Operation) -> NDArray[np.uint8]:
        return self.memory[operation.address : operation.address + operation.result.size]

    def _settle(self, now: float) -> None:
        if self._running and now >= self._running.end:
            self._cells(self._running)[:] = self._running.result
            self._running = None
            self._write_enabled = False


class Pins:
    """A chip's SPI pins in mode 0, for a simulator that sees each edge."""

    def __init__(self, flash: NorFlash) -> None:
        self._flash = flash
        self._sent, self._answer = bytearray(), b""
        self._bits = 1  # A leading one, and then the bits of the byte in progress.

    def clock(self, level: int, now: float) -> int:
        """CLK rose with `level` on DI. Returns the level on DO once it has fallen."""
        self._bits = self._bits << 1 | level
        if self._bits >> 8:
            self._sent.append(self._bits & 0xFF)
            self._bits = 1
            self._answer = self._answer[1:] or self._flash.answer(bytes(self._sent), now)
        return (self._answer or _UNDRIVEN)[0] >> 8 - self._bits.bit_length() & 1

    def deselect(self, now: float) -> None:
        self._flash.deselect(bytes(self._sent), self._bits.bit_length() - 1, now)
        self._sent, self._answer, self._bits = bytearray(), b"", 1
