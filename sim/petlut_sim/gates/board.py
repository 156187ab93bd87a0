"""A board's synthesised netlist behind a serial line, with a flash chip on its pins."""

import re
from collections import deque
from pathlib import Path

from petlut_fpga.config import Config
from petlut_sim.gates.cells import FLASH_CLOCK, circuit_of
from petlut_sim.gates.circuit import Net, Simulation
from petlut_sim.virtual import nor

_READ_SECONDS = 0.001
_FLASH_SPEED_UP = 20  # An erase would otherwise take millions of clocks.
_NEVER = 1 << 62


class NetlistLine:
    """What `petlut.board.port.Port` needs of a pyserial port. The board's time passes only in `read`.

    Pins that nothing drives are high, as their pull-ups make them.
    """

    def __init__(self, netlist: Path, config: Config, flash: nor.NorFlash) -> None:
        self.baudrate, self._config, self._flash = config.baud, config, nor.Pins(flash)
        circuit, self._pins = circuit_of(netlist)
        self._rx, self._tx = self._pin("uart_0__rx"), self._pin("uart_0__tx")
        self._select, self._copi, self._cipo = (
            self._pin(f"flash.*__{name}") for name in ("cs", "copi", "cipo")
        )
        self._clock = self._pin("flash.*__clk")
        self._chip = Simulation(circuit, watched=[self._tx, self._select, self._clock])
        for net in set(self._pins.values()) - {node.output for node in circuit.nodes}:
            self._chip[net] = 1
        self._now = self._chip.run(1)
        self._unsent: deque[int] = deque()
        self._send_at, self._sample_at, self._frame = 0, _NEVER, 0
        self._was_selected, self._was_high, self._answer = False, False, 1

    def level(self, pin: str) -> int:
        """On the pin whose name matches."""
        return self._chip[self._pin(pin)]

    def monotonic(self) -> float:
        return self._now / self._config.clock_hz

    def write(self, data: bytes) -> None:
        self._unsent += ((0x200 | byte << 1) >> k & 1 for byte in data for k in range(10))

    def read(self, size: int) -> bytes:
        received, end = bytearray(), self._now + round(_READ_SECONDS * self._config.clock_hz)
        while self._now < end:
            if self._unsent and self._now >= self._send_at:
                self._chip[self._rx], self._send_at = self._unsent.popleft(), self._now + self._config.divisor
            until = min(end, self._sample_at, self._send_at if self._unsent else _NEVER)
            self._now += self._chip.run(until - self._now)
            self._receive(received)
            self._serve_flash()
        return bytes(received)

    def close(self) -> None:
        """There is nothing to let go of."""

    def _pin(self, name: str) -> Net:
        return next((net for own, net in self._pins.items() if re.search(name, own)), FLASH_CLOCK)

    def _receive(self, received: bytearray) -> None:
        """`_frame` has a one that moves down as the bits come in above it."""
        level, divisor = self._chip[self._tx], self._config.divisor
        if self._sample_at == _NEVER and not level:
            self._sample_at, self._frame = self._now + divisor + divisor // 2, 1 << 8
        elif self._now == self._sample_at and self._frame & 1:
            received += bytes([self._frame >> 1]) * level
            self._sample_at = _NEVER
        elif self._now == self._sample_at:
            self._sample_at, self._frame = self._now + divisor, self._frame >> 1 | level << 8

    def _serve_flash(self) -> None:
        chip, now = self._chip, self.monotonic() * _FLASH_SPEED_UP
        selected, high = not chip[self._select], bool(chip[self._clock])
        if selected and high and not self._was_high:
            self._answer = self._flash.clock(chip[self._copi], now)
        elif self._was_high and not high:
            chip[self._cipo] = self._answer
        if self._was_selected and not selected:
            self._flash.deselect(now)
        self._was_selected, self._was_high = selected, high
