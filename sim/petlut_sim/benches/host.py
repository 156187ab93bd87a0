"""A `FrontEnd` on its bench: a host on its UART pins, and a flash chip on its SPI pins."""

from typing import Self

import cocotb
from cocotb.handle import HierarchyObject
from cocotb.simtime import get_sim_time
from cocotb.triggers import FallingEdge, RisingEdge, with_timeout
from cocotbext.uart import UartSink, UartSource

from petlut.contract import protocol, runs
from petlut.contract.image import BlockImage
from petlut.contract.protocol import Feature, Holding, Info, Opcode, Reply, ReplyStatus, Request
from petlut_sim.benches.harness import Bench
from petlut_sim.virtual import nor

IDENTITY = 0x0123_4567_89AB_CDEF
_FLASH_SPEED_UP = 200  # An erase then takes hundreds of clocks.
_PATIENCE = 40_000  # Clocks without a byte of the reply.


class Host(Bench):
    """Speaks in the protocol's verbs, one request at a time."""

    @classmethod
    async def attach(cls, dut: HierarchyObject, part: nor.Part = nor.WINBOND) -> Self:
        """Reset the front end, with a blank flash chip that is asleep."""
        host = cls(dut, part)
        await host.start(events_valid=0, results_ready=1)
        host._sink = UartSink(dut.uart_tx, baud=host.config.baud)
        if host.has_flash:
            cocotb.start_soon(host._listen_to_spi())
            cocotb.start_soon(host._watch_select())
        return host

    def __init__(self, dut: HierarchyObject, part: nor.Part) -> None:
        super().__init__(dut)
        self.has_flash = Feature.FLASH in self.config.features
        self.flash = nor.NorFlash(nor.blank(), IDENTITY, part, asleep=True)
        self.set(**({"spi_cipo": 1} if self.has_flash else {"identity": IDENTITY}))
        self._source = UartSource(dut.uart_rx, baud=self.config.baud)
        self._sink: UartSink
        self._decoder = protocol.ReplyDecoder()
        self._sequence = 0xC0D0
        self._pins = nor.Pins(self.flash)

    async def say(self, line: bytes) -> None:
        await FallingEdge(self.dut.clk)
        await self._source.write(line)

    async def ask(self, request: Request) -> Reply:
        self._sequence += 1
        await self.say(request.encode(self._sequence))
        seconds = _PATIENCE / self.config.clock_hz
        while not (
            replies := self._decoder.feed(
                bytes(await with_timeout(self._sink.read(), seconds, "sec", "round"))
            )
        ):
            pass
        assert [reply.sequence for reply in replies] == [self._sequence]
        await FallingEdge(self.dut.clk)  # The reply's last bit may have ended on a rising edge.
        return replies[0]

    async def do(
        self, opcode: Opcode, block: int = 0, value: int = 0, count: int = 0, payload: bytes = b""
    ) -> bytes:
        reply = await self.ask(Request(opcode, block, value, count, payload))
        assert reply.status == ReplyStatus.OK, f"{opcode.name} gave {reply.status.name}"
        return reply.payload

    async def info(self) -> Info:
        return Info.decode(await self.do(Opcode.INFO))

    async def write(self, image: BlockImage) -> None:
        """Last piece first, since the order must not matter."""
        for address, code in reversed(list(runs.pieces(image.words, 128))):
            await self.do(Opcode.WRITE, value=address, payload=code)

    async def load(self, block: int, image: BlockImage, holding: Holding = Holding.VOLATILE) -> None:
        await self.write(image)
        await self.do(Opcode.COMMIT, block, image.crc, holding)

    async def read(self, opcode: Opcode, block: int, count: int) -> list[int]:
        return runs.decode(await self.do(opcode, block, 0, count), count).tolist()

    async def counters(self, block: int) -> protocol.Counters:
        return protocol.Counters.decode(await self.do(Opcode.COUNTERS, block))

    @staticmethod
    def _now() -> float:
        return get_sim_time("sec") * _FLASH_SPEED_UP

    async def _listen_to_spi(self) -> None:
        rising, falling = RisingEdge(self.dut.spi_sck), FallingEdge(self.dut.spi_sck)
        while True:
            await rising
            assert not self.get("spi_cs_n")
            level = self._pins.clock(self.get("spi_copi"), self._now())
            await falling
            self.set(spi_cipo=level)

    async def _watch_select(self) -> None:
        while True:
            await RisingEdge(self.dut.spi_cs_n)
            self._pins.deselect(self._now())
