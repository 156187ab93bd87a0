"""Images in flash: two slots a block, as `petlut.contract.slots` lays them out."""

from contextlib import AbstractContextManager
from enum import Enum

from amaranth import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from petlut.contract.protocol import CRC_BYTES, IDENTITY_BYTES
from petlut.contract.slots import PAGE, SECTOR
from petlut_fpga import ports
from petlut_fpga.config import Config
from petlut_fpga.control.flash import Flash, FlashOp
from petlut_fpga.control.run_length import Move
from petlut_fpga.primitives import Bytes, FrameBytes, offer, pulses, registered, source, within

_HEADER_BYTES = 16
# ISSI's unique ID has 16 bytes. Other makers' has 8, and what their chips send after those is not specified.
_ISSI, _SHORT_ID_BYTES = 0x9D, 8


class Task(Enum):
    WAKE = 0
    IDENTIFY = 1  # Send the chip's unique ID to `identity`, padded with ones.
    LOAD = 2  # Fill the spare bank from the block's newest whole slot.
    SAVE = 3  # Write the spare bank, just summed, to the block's other slot; then load that slot.


# Asks the coder to work on the whole of the spare bank.
SpareMoves = wiring.Signature({"start": Out(1), "move": Out(Move), "busy": In(1), "crc": In(32)})


def tasks(config: Config) -> wiring.Signature:
    """`task` and `block` must stay from `start` until `busy` falls, when `succeeded` holds."""
    return wiring.Signature(
        {
            "start": Out(1),
            "task": Out(Task),
            "block": Out(config.block_bits),
            "busy": In(1),
            "succeeded": In(1),
        }
    )


class Store(wiring.Component):
    """Does one task at a time. The header is erased first and written last, so a cut update is ignored."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._flash = Flash(config.clock_hz)
        self._slot, self._newest, self._good = (
            Signal(name="slot"),
            Signal(name="newest"),
            Signal(2, name="good"),
        )
        self._index = Signal(range(PAGE + 1), name="index")
        self._page = Signal(16, name="page")
        # A header's sequence number or a body's CRC on its way, and the highest good sequence number.
        self._number, self._sequence = Signal(32, reset_less=True), Signal(32, reset_less=True)
        super().__init__(
            {
                "spi": Out(ports.Spi),
                "tasks": In(tasks(config)),
                "identity": Out(Bytes),
                "coder": Out(SpareMoves),
                "to_decode": Out(FrameBytes),
                "encoded": In(Bytes),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.flash = flash = self._flash
        wiring.connect(m, flash.spi, wiring.flipped(self.spi))
        m.d.comb += flash.address.eq(self._page * PAGE)
        config, tasks, slot = self._config, self.tasks, self._slot
        pages = Array(config.slots.address(b, s) // PAGE for b in range(config.blocks) for s in range(2))
        self._first_page = pages[Cat(slot, tasks.block)]
        self._signature = Array(Const(byte, 8) for byte in config.slots.signature)[self._index[:3]]
        working, written, target = Signal(), Signal(), Signal()
        # For each block, whether one of its slots has been loaded, and which: that one is never erased.
        known, loaded = Signal(config.blocks), Signal(config.blocks)
        its_known, its_loaded = known.bit_select(tasks.block, 1), loaded.bit_select(tasks.block, 1)

        pulses(m, flash.start, flash.stop, self.coder.start)
        for port in (flash.written, self.identity, self.to_decode):
            source(m, port)
        m.d.comb += tasks.busy.eq(tasks.start | working)
        with m.FSM():
            with m.State("idle"), m.If(tasks.start):
                m.d.sync += [working.eq(1), written.eq(0), tasks.succeeded.eq(0), self._page.eq(0)]
                with m.Switch(tasks.task):
                    with m.Case(Task.WAKE):
                        self._begin(m, FlashOp.WAKE, "done")
                    with m.Case(Task.IDENTIFY):
                        self._begin(m, FlashOp.JEDEC_ID, "ask maker")
                    with m.Default():
                        m.next = "scan"
            self._identify(m, then="done")
            self._scan(m, then="scanned")
            with m.State("scanned"):
                m.next = "load"
                with m.If(written):
                    m.d.sync += self._good.eq(self._good & Mux(self._newest == target, 1 << target, 0))
                with m.Elif(tasks.task == Task.SAVE):
                    other = ~Mux(its_known, its_loaded, self._newest)
                    m.d.sync += [slot.eq(other), target.eq(other), written.eq(1)]
                    m.next = "save"
            self._save(m, then="scan", otherwise="done")
            self._load(m, then="loaded", otherwise="done")
            with m.State("loaded"):
                m.d.sync += [its_known.eq(1), its_loaded.eq(slot), tasks.succeeded.eq(1)]
                m.next = "done"
            with m.State("done"), m.If(~flash.busy & ~self.identity.valid):
                m.d.sync += working.eq(0)
                m.next = "idle"
        return m

    def _begin(self, m: Module, op: FlashOp, then: str) -> None:
        m.d.sync += [self._flash.start.eq(1), self._flash.op.eq(op), self._index.eq(0)]
        m.next = then

    def _move(self, m: Module, move: Move) -> None:
        m.d.sync += [self.coder.start.eq(1), self.coder.move.eq(move)]

    def _next_byte(self, m: Module) -> AbstractContextManager[None]:
        """A condition that holds once for each byte read, while `_index` is its number."""
        m.d.comb += self._flash.read.ready.eq(1)
        with m.If(self._flash.read.valid):
            m.d.sync += self._index.eq(self._index + 1)
        return m.If(self._flash.read.valid)

    def _identify(self, m: Module, then: str) -> None:
        flash, index, long_id = self._flash, self._index, Signal()
        with m.State("ask maker"), self._next_byte(m):
            m.d.sync += [long_id.eq(flash.read.payload == _ISSI), flash.stop.eq(1)]
            m.next = "ask identity"
        with m.State("ask identity"), m.If(~flash.busy):
            self._begin(m, FlashOp.UNIQUE_ID, "identify")
        with m.State("identify"), m.If(~self.identity.valid), self._next_byte(m):
            specified = long_id | within(index, 0, 1 + _SHORT_ID_BYTES)
            m.d.sync += [
                self.identity.valid.eq(index != 0),
                self.identity.payload.eq(Mux(specified, flash.read.payload, 0xFF)),
            ]
            with m.If(index == IDENTITY_BYTES):
                m.d.sync += flash.stop.eq(1)
                m.next = then

    def _scan(self, m: Module, then: str) -> None:
        """Read both headers, to find which are good, which is the newest, and its sequence number."""
        flash, index, slot, number = self._flash, self._index, self._slot, self._number
        byte, sound = flash.read.payload, Signal()
        with m.State("scan"):
            m.d.sync += [slot.eq(0), self._good.eq(0), self._newest.eq(1), self._sequence.eq(0)]
            m.next = "open header"
        with m.State("open header"):
            m.d.sync += [self._page.eq(self._first_page), sound.eq(1)]
            self._begin(m, FlashOp.READ, "read header")
        with m.State("read header"):
            expected = registered(m, Mux(index[3], ~number[:8], self._signature), name="expected")
            with self._next_byte(m):
                is_number = index[2:4] == 2
                with m.If(~is_number & (byte != expected)):
                    m.d.sync += sound.eq(0)
                m.d.sync += number.eq(Cat(number[8:], Mux(index[2], ~byte, byte)))
                with m.If(index == _HEADER_BYTES - 1):
                    m.d.sync += flash.stop.eq(1)
                    m.next = "judge header"
        with m.State("judge header"):
            newer = registered(m, number > self._sequence, name="newer")
            with m.If(~flash.busy):
                m.d.sync += [self._good.eq(Cat(self._good[1], sound)), slot.eq(1)]
                with m.If(sound & (newer | ~self._good.any())):
                    m.d.sync += [self._newest.eq(slot), self._sequence.eq(number)]
                with m.If(slot):
                    m.next = then
                with m.Else():
                    m.next = "open header"

    def _load(self, m: Module, then: str, otherwise: str) -> None:
        """Try the good slots, newest first, until the spare bank has the CRC that one of them states."""
        flash, number, good = self._flash, self._number, self._good
        with m.State("load"):
            m.d.sync += self._slot.eq(Mux(good.all(), self._newest, good[1]))
            with m.If(good.any()):
                m.next = "open body"
            with m.Else():
                m.next = otherwise
        with m.State("open body"):
            m.d.sync += [good.bit_select(self._slot, 1).eq(0), self._page.eq(self._first_page | 1)]
            self._begin(m, FlashOp.READ, "read crc")
        with m.State("read crc"), self._next_byte(m):
            m.d.sync += number.eq(Cat(number[8:], flash.read.payload))
            with m.If(self._index == CRC_BYTES - 1):
                self._move(m, Move.DECODE)
                m.next = "read runs"
        with m.State("read runs"):
            m.d.comb += flash.read.ready.eq(~self.to_decode.valid)
            with m.If(flash.read.valid & ~self.to_decode.valid):
                offer(m, self.to_decode, flash.read.payload)
            with m.If(~self.coder.busy):
                m.d.sync += [flash.stop.eq(1), self.to_decode.valid.eq(0)]
                self._move(m, Move.SUM)
                m.next = "judge body"
        with m.State("judge body"):
            matches = registered(m, number == self.coder.crc, name="matches")
            with m.If(~self.coder.busy & ~flash.busy):
                with m.If(matches):
                    m.next = then
                with m.Else():
                    m.next = "load"

    def _save(self, m: Module, then: str, otherwise: str) -> None:
        """Write the body a page at a time, erasing each sector on the way in, and then the header."""
        flash, index, page, number, sequence = (
            self._flash,
            self._index,
            self._page,
            self._number,
            self._sequence,
        )
        first_page, page_full, out = Signal(), index[-1], flash.written
        with m.State("save"):
            m.d.sync += [page.eq(self._first_page), number.eq(self.coder.crc), first_page.eq(1)]
            m.d.sync += sequence.eq(sequence + 1)
            self._move(m, Move.ENCODE)
            self._begin(m, FlashOp.ERASE, "next page")
        with m.State("next page"), m.If(~flash.busy):
            with m.If(flash.failed):
                m.next = "give up"
            with m.Elif(~self.coder.busy):
                m.d.sync += [page.eq(self._first_page), number.eq(sequence)]
                self._begin(m, FlashOp.PROGRAM, "write header")
            with m.Elif(self.encoded.valid):
                m.d.sync += page.eq(page + 1)
                m.next = "enter page"
        with m.State("enter page"):
            m.next = "open page"
            with m.If(page % (SECTOR // PAGE) == 0):
                self._begin(m, FlashOp.ERASE, "open page")
        with m.State("open page"), m.If(~flash.busy):
            m.d.sync += first_page.eq(0)
            with m.If(flash.failed):
                m.next = "give up"
            with m.Elif(first_page):
                self._begin(m, FlashOp.PROGRAM, "write crc")
            with m.Else():
                self._begin(m, FlashOp.PROGRAM, "write runs")
        with m.State("write crc"), m.If(~out.valid):
            offer(m, out, number[:8])
            m.d.sync += [number.eq(Cat(number[8:], ~number[:8])), index.eq(index + 1)]
            with m.If(index == CRC_BYTES - 1):
                m.next = "write runs"
        with m.State("write runs"), m.If(~out.valid):
            m.d.comb += self.encoded.ready.eq(~page_full)
            with m.If(page_full | ~self.coder.busy):
                m.d.sync += flash.stop.eq(1)
                m.next = "next page"
            with m.Elif(self.encoded.valid):
                offer(m, out, self.encoded.payload)
                m.d.sync += index.eq(index + 1)
        with m.State("write header"), m.If(~out.valid):
            # Four turns complement the number, so it comes round as itself after the signature.
            offer(m, out, Mux(index[3], number[:8], self._signature))
            m.d.sync += [number.eq(Cat(number[8:], ~number[:8])), index.eq(index + 1)]
            with m.If(index == _HEADER_BYTES - 1):
                m.d.sync += flash.stop.eq(1)
                m.next = "saved"
        with m.State("saved"), m.If(~flash.busy):
            with m.If(flash.failed):
                m.next = otherwise
            with m.Else():
                m.next = then
        with m.State("give up"):
            m.d.comb += self.encoded.ready.eq(1)
            with m.If(~self.coder.busy):
                m.next = otherwise
