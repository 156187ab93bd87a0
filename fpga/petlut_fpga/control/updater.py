"""Which bank serves which block, and the two ways in which that changes: power-up and COMMIT."""

from collections.abc import Sequence

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from petlut.contract.image import BlockImage
from petlut.contract.protocol import Feature, Holding, ReplyStatus
from petlut_fpga import ports
from petlut_fpga.config import Config
from petlut_fpga.control.run_length import Move
from petlut_fpga.control.store import SpareMoves, Task, tasks
from petlut_fpga.primitives import pulses, registered
from petlut_fpga.ram import BAKED


def commits(config: Config) -> wiring.Signature:
    """`block`, `crc` and `wanted` must stay from `commit` until `busy` falls, when `status` holds.

    `identify` asks the store for the board's identity instead. While nothing is being done, `held_crc` is
    that of the image of block `shown`, two clocks later.
    """
    return wiring.Signature(
        {
            "commit": Out(1),
            "identify": Out(1),
            "block": Out(config.block_bits),
            "crc": Out(32),
            "wanted": Out(range(len(Holding))),
            "busy": In(1),
            "status": In(range(len(ReplyStatus))),
            "shown": Out(config.block_bits),
            "held_crc": In(32),
        }
    )


def first_directory(config: Config, images: Sequence[BlockImage]) -> list[dict[str, int]]:
    """Block k starts in bank k, with the kth baked image if there is one."""
    holdings = [Holding.VOLATILE] * len(images) + [Holding.NOTHING] * (config.blocks - len(images))
    return [{"bank": bank, "holding": holding} for bank, holding in enumerate(holdings)]


class Updater(wiring.Component):
    """Swaps the spare bank for a block's, in one clock, once the spare has proved to be the right image.

    It then stays busy for `settle` clocks, until no event in flight can still be using the old bank.
    A reset leaves the memories as they are, so it leaves the directory alone too.
    """

    def __init__(self, config: Config, images: Sequence[BlockImage], settle: int) -> None:
        self._config, self._images, self._settle = config, images, settle
        super().__init__(
            {
                "commits": In(commits(config)),
                "directory": Out(ports.directory(config)),
                "spare": Out(ports.bank_number(config)),
                "coder": Out(SpareMoves),
                "store": Out(tasks(config)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, commits, store = self._config, self.commits, self.store
        directory = Signal(
            self.directory.shape(), init=first_directory(config, self._images), reset_less=True
        )
        spare = Signal.like(self.spare, init=config.blocks, reset_less=True)
        baked = [image.crc for image in self._images]
        crcs = Memory(shape=32, depth=max(config.blocks, 2), init=baked, attrs={BAKED: 1} if baked else {})
        m.submodules.crcs = crcs
        old_crc, new_crc = crcs.read_port(domain="comb"), crcs.write_port()
        m.d.comb += [self.directory.eq(directory), self.spare.eq(spare)]

        has_flash = Feature.FLASH in config.features
        working, booting = Signal(init=1), Signal(init=has_flash)
        block, holding = store.block, Signal.like(commits.wanted, init=Holding.STORED)
        entry = directory[block]
        timer = Signal(range(self._settle + 1))
        swap = Signal()
        # The coder's CRC is final some clocks before it stops being busy.
        spare_matches = registered(m, self.coder.crc == commits.crc, self.coder.busy, "spare_matches")
        looked_at = registered(m, Mux(working, block, commits.shown), name="looked_at")
        m.d.comb += [
            old_crc.addr.eq(looked_at),
            commits.held_crc.eq(old_crc.data if config.relaxed else registered(m, old_crc.data, name="crc")),
            new_crc.en.eq(swap),
            new_crc.addr.eq(block),
            new_crc.data.eq(self.coder.crc),
        ]
        held = registered(m, entry, name="held")
        current = (commits.held_crc == commits.crc) & (held.holding >= holding)
        current = registered(m, current, self.coder.busy, "current")

        def ask_store(task: Task, then: str) -> None:
            m.d.sync += [store.start.eq(1), store.task.eq(task)]
            m.next = then

        def finish(status: ReplyStatus) -> None:
            m.d.sync += commits.status.eq(status)
            m.next = "finish"

        pulses(m, store.start, self.coder.start, swap)
        with m.If(swap):
            m.d.sync += [entry.bank.eq(spare), entry.holding.eq(holding), spare.eq(held.bank)]
        m.d.comb += [
            commits.busy.eq(commits.commit | commits.identify | working),
            self.coder.move.eq(Move.SUM),
        ]
        with m.FSM(init="wake" if has_flash else "finish"):
            with m.State("wake"):
                ask_store(Task.WAKE, "load")
            with m.State("load"), m.If(~store.busy):
                ask_store(Task.LOAD, "loading")
            with m.State("loading"), m.If(~store.busy):
                m.d.sync += [swap.eq(store.succeeded), timer.eq(self._settle)]
                m.next = "settle"

            with m.State("idle"):
                with m.If(commits.commit):
                    m.d.sync += [working.eq(1), block.eq(commits.block), holding.eq(commits.wanted)]
                    m.d.sync += [self.coder.start.eq(1), timer.eq(self._settle)]
                    m.next = "check"
                with m.If(commits.identify):
                    m.d.sync += working.eq(1)
                    ask_store(Task.IDENTIFY, "finish")
            with m.State("check"), m.If(~self.coder.busy):
                with m.If(spare_matches & (holding == Holding.STORED)):
                    ask_store(Task.SAVE, "saving")
                with m.Elif(spare_matches):
                    m.d.sync += swap.eq(1)
                    m.next = "settle"
                with m.Elif(current):
                    finish(ReplyStatus.OK)
                with m.Else():
                    finish(ReplyStatus.BAD_CRC)
            with m.State("saving"), m.If(~store.busy):
                with m.If(store.succeeded & spare_matches):
                    m.d.sync += swap.eq(1)
                    m.next = "settle"
                with m.Else():
                    # Nobody knows now which image the flash would give at power-up.
                    with m.If(held.holding == Holding.STORED):
                        m.d.sync += entry.holding.eq(Holding.VOLATILE)
                    finish(ReplyStatus.FLASH_FAILED)

            with m.State("settle"):
                m.d.sync += timer.eq(timer - 1)
                with m.If(timer == 0):
                    with m.If(booting & (block != config.blocks - 1)):
                        m.d.sync += block.eq(block + 1)
                        m.next = "load"
                    with m.Else():
                        finish(ReplyStatus.OK)
            with m.State("finish"), m.If(~store.busy):
                m.d.sync += [working.eq(0), booting.eq(0)]
                m.next = "idle"
        return m
