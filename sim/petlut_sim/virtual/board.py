"""The real gateware, compiled and clocked, with its UART, SPI and event pins connected."""

import ctypes
import weakref
from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from petlut.contract.protocol import IDENTITY_BYTES
from petlut_fpga.config import Config
from petlut_sim import cxxrtl
from petlut_sim.virtual.nor import PAGE, NorFlash
from petlut_sim.virtual.source import Source

if TYPE_CHECKING:
    from petlut_fpga.frontend import FrontEnd

_BITS_PER_BYTE = 10
_SLICE_CLOCKS = 1 << 16  # at a time, so that Ctrl-C is heard and a reply fits its buffer
# Recorded events are paced, if no rate is set, so that a host that asks this often loses none.
_LINK_SHARE = 0.85
_ROUND_TRIP_SECONDS = 0.01


class _Stop(IntEnum):
    TIME_UP = 0
    IDLE = 1
    FLASH_ASKED = 2
    FLASH_DESELECTED = 3
    EVENTS_WANTED = 4


def _counts(names: str) -> list[tuple[str, type]]:
    return [(name, ctypes.c_uint64) for name in names.split()]


class _Wires(ctypes.Structure):
    _fields_ = (
        *_counts("now until"),
        ("to_board", ctypes.c_char_p),
        *_counts("to_board_count to_board_taken"),
        ("from_board", ctypes.c_void_p),
        *_counts("from_board_count"),
        ("events", ctypes.c_void_p),
        *_counts("event_count events_taken event_block detector_spent"),
        ("event_due", ctypes.c_double),
        ("event_clocks", ctypes.c_double),
        *_counts("acquiring recording spi_count spi_bits spi_answers"),
        ("spi_sent", ctypes.c_uint8 * PAGE),
        ("spi_answer", ctypes.c_uint8 * PAGE),
    )


@cache
def compiled(config: Config, rescheduled: bool = True) -> ctypes.CDLL:
    """The simulator of a configuration; the first call on a computer compiles it."""

    def front_end() -> "FrontEnd":
        from petlut_fpga.frontend import FrontEnd

        return FrontEnd(config)

    inputs = config.layout.event_fields
    macros = [
        f"DIVISOR {config.divisor}",
        f"CHANNELS {len(inputs)}",
        "SET_CHARGES "
        + ", ".join(f"top.p_events__{name}.set(charges[{k}])" for k, name in enumerate(inputs)),
        *["HAS_FLASH"] * (config.flash_base is not None),
        *["RESCHEDULED"] * rescheduled,
    ]
    defines = "".join(f"#define {macro}\n" for macro in macros)
    library = cxxrtl.build(
        front_end,
        defines + resources.files(__package__).joinpath("glue.cc").read_text(),
        sparse=rescheduled,
        what=f"the gateware of the virtual board ({config.name})",
        key=f"{config} {cxxrtl.source_digest('petlut_fpga', 'petlut.contract')}",
    )
    library.board_new.restype = ctypes.c_void_p
    return library


class VirtualBoard:
    """A board from the moment that it gets power. Its time passes only inside `run`.

    Events come from `source` while a block acquires: `rate` a second, or else as fast as none is lost.
    """

    def __init__(
        self,
        config: Config,
        flash: NorFlash,
        source: Source | None = None,
        rate: float | None = None,
        *,
        rescheduled: bool = True,
    ) -> None:
        self.config, self.flash = config, flash
        self.idle = False  # whether nothing will happen until more is sent
        self._source, self._rate = source, rate
        self._library = compiled(config, rescheduled)
        identity = flash.unique_id.to_bytes(flash.part.id_bytes, "big").ljust(IDENTITY_BYTES, b"\xff")
        self._board = ctypes.c_void_p(self._library.board_new(identity))
        weakref.finalize(self, self._library.board_free, self._board)
        self._replies = ctypes.create_string_buffer(_SLICE_CLOCKS // _BITS_PER_BYTE + 1)
        self._wires = _Wires(from_board=ctypes.addressof(self._replies))
        self._requests = b""
        self._spi = bytearray()
        self._acquiring = 0
        self._batches: Iterator[NDArray[np.uint16]] = iter(())

    @property
    def seconds(self) -> float:
        return self._wires.now / self.config.clock_hz

    @property
    def acquiring(self) -> bool:
        return bool(self._wires.acquiring)

    @property
    def unsent(self) -> int:
        """Bytes that wait for the UART."""
        return len(self._requests) - self._wires.to_board_taken

    def send(self, data: bytes) -> None:
        wires = self._wires
        self._requests = self._requests[wires.to_board_taken :] + data
        wires.to_board, wires.to_board_count, wires.to_board_taken = self._requests, len(self._requests), 0
        self.idle = self.idle and not data

    def run(self, seconds: float) -> bytes:
        """Let at least one clock pass, and return what the UART sent. Idle time costs nothing."""
        wires, received = self._wires, bytearray()
        end = wires.now + max(1, round(seconds * self.config.clock_hz))
        while wires.now < end and not self.idle:
            wires.until, wires.from_board_count = min(end, wires.now + _SLICE_CLOCKS), 0
            stop = self._library.board_run(self._board, ctypes.byref(wires))
            received += ctypes.string_at(self._replies, wires.from_board_count)
            self.idle = stop == _Stop.IDLE
            if stop == _Stop.EVENTS_WANTED:
                self._supply_events()
            elif stop in (_Stop.FLASH_ASKED, _Stop.FLASH_DESELECTED):
                self._serve_flash(deselected=stop == _Stop.FLASH_DESELECTED)
        wires.now = end
        return bytes(received)

    def power_off(self) -> None:
        self.flash.power_off(self.seconds)

    def _serve_flash(self, deselected: bool) -> None:
        wires = self._wires
        self._spi += ctypes.string_at(wires.spi_sent, wires.spi_count)
        sent, spare_bits = bytes(self._spi), wires.spi_bits
        wires.spi_count = wires.spi_bits = wires.spi_answers = 0
        if deselected:
            self._spi.clear()
            self.flash.deselect(sent, spare_bits, self.seconds)
        else:
            answer = self.flash.answer(sent, self.seconds)
            ctypes.memmove(wires.spi_answer, answer, len(answer))
            wires.spi_answers = len(answer)

    def _supply_events(self) -> None:
        wires = self._wires
        if wires.acquiring != self._acquiring:
            self._acquiring = wires.acquiring
            wires.event_block = max(0, wires.acquiring.bit_length() - 1)
            self._batches = self._source(wires.event_block) if self._source and wires.acquiring else iter(())
            wires.event_due, wires.event_clocks = wires.now, self._clocks_per_event()
        self._events = next(self._batches, np.empty(0, np.uint16))
        wires.events, wires.event_count, wires.events_taken = self._events.ctypes.data, len(self._events), 0
        wires.detector_spent = not len(self._events)

    def _clocks_per_event(self) -> float:
        config = self.config
        if self._rate:
            return config.clock_hz / self._rate
        if not self._wires.recording:
            return 1
        on_the_wire = config.layout.event_bytes * _BITS_PER_BYTE * config.divisor
        round_trip = _ROUND_TRIP_SECONDS * config.clock_hz
        return on_the_wire / _LINK_SHARE + 2 * round_trip / config.record_events
