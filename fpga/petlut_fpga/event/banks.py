"""The memory of all banks: tables, gains and settings."""

from collections.abc import Sequence
from typing import Any

from amaranth import Array, Cat, Module, Mux
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from petlut.contract import rom
from petlut.contract.energy import GAIN_BITS
from petlut.contract.image import SETTING_WORDS, BlockImage, Setting
from petlut_fpga import ports
from petlut_fpga.config import Config
from petlut_fpga.primitives import Line
from petlut_fpga.ram import Ram

_WINDOW = (Setting.WINDOW_LOW, Setting.WINDOW_HIGH)


class Banks(wiring.Component):
    """`count` banks, of which the first start with `images`.

    `crystal` and `gain` follow `look_up` by `latency` clocks. `settings` follows `readout_bank` at once,
    except for the energy window, which follows `window_bank`. `access` reaches every word of
    `access_bank`, and is granted in the clocks that have no look-up.
    """

    def __init__(self, config: Config, count: int, images: Sequence[BlockImage] = ()) -> None:
        self._layout = layout = config.layout
        self._count, self._images = count, images
        ids = [word for image in images for word in image.table.ravel().tolist()]
        gains = [word for image in images for word in image.gains.tolist()]
        self._table = Ram(layout.crystal_bits, count * layout.bins, config.tile_bits, ids)
        self._gains = Ram(GAIN_BITS, count * layout.gain_words, config.tile_bits, gains)
        self.latency = 1 + self._table.latency + self._gains.latency
        bank = ports.bank_number(config)
        settings = data.StructLayout({which.name: bits for which, bits in layout.setting_bits.items()})
        super().__init__(
            {
                "look_up": In(1),
                "bank": In(bank),
                "bin": In(range(layout.bins)),
                "crystal": Out(layout.crystal_bits),
                "gain": Out(GAIN_BITS),
                "readout_bank": In(bank),
                "window_bank": In(bank),
                "settings": Out(settings),
                "access": In(ports.access(layout)),
                "access_bank": In(bank),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.table, m.submodules.gains = table, gains = self._table, self._gains
        access, bin_bits, gain_index_bits = self.access, len(self.bin), rom.id_bits(self._layout.gain_words)

        # An access takes the place of a look-up in `turn`; `visit` carries what only accesses need.
        m.d.comb += access.granted.eq(~self.look_up)
        turn = Line(m, self.look_up | access.request)
        visit = Line(m, access.request & access.granted)
        beyond_table, beyond_gains = access.address[bin_bits], access.address[gain_index_bits]
        turn.step(
            bin=Mux(self.look_up, self.bin, access.address[:bin_bits]),
            bank=Mux(self.look_up, self.bank, self.access_bank),
        )
        visit.step(
            write=access.write,
            word=access.write_data,
            index=access.address[:gain_index_bits],
            in_table=~beyond_table,
            in_gains=beyond_table & ~beyond_gains,
            in_settings=beyond_table & beyond_gains,
        )
        self._attach(m, table, Cat(turn["bin"], turn["bank"]), turn, visit, "in_table")

        turn.wait(table.latency)
        visit.wait(table.latency)
        turn.name(crystal=table.read_data)
        index = Mux(visit.valid, visit["index"], turn["crystal"])
        self._attach(m, gains, Cat(index, turn["bank"]), turn, visit, "in_gains")
        visit.name(setting=self._settings(m, turn["bank"], visit))

        turn.wait(gains.latency)
        visit.wait(gains.latency)
        m.d.comb += [self.crystal.eq(turn["crystal"]), self.gain.eq(gains.read_data)]
        word = Mux(visit["in_table"], self.crystal, Mux(visit["in_gains"], self.gain, visit["setting"]))
        visit.step(word=word)
        m.d.comb += [access.returned.eq(visit.valid & ~visit["write"]), access.read_data.eq(visit["word"])]
        return m

    @staticmethod
    def _attach(m: Module, ram: Ram, address: Any, turn: Line, visit: Line, region: str) -> None:
        writing = visit.valid & visit["write"]
        m.d.comb += [
            ram.read.eq(turn.valid & ~writing),
            ram.write.eq(writing & visit[region]),
            ram.read_address.eq(address),
            ram.write_address.eq(address),
            ram.write_data.eq(visit["word"]),
        ]

    def _settings(self, m: Module, bank: Any, visit: Line) -> Any:
        """One small memory for each setting, so that an event gets all at once. Returns the visited word."""
        number = visit["index"][: rom.id_bits(SETTING_WORDS)]
        writing = visit.valid & visit["write"] & visit["in_settings"]
        words: list[Any] = [0] * SETTING_WORDS
        for which, bits in self._layout.setting_bits.items():
            init = [image.setting(which) for image in self._images]
            m.submodules[which.name.lower()] = memory = Memory(shape=bits, depth=self._count, init=init)
            write = memory.write_port()
            for_events, for_access = memory.read_port(domain="comb"), memory.read_port(domain="comb")
            m.d.comb += [
                write.en.eq(writing & (number == which)),
                write.addr.eq(bank),
                write.data.eq(visit["word"]),
                for_access.addr.eq(bank),
                for_events.addr.eq(self.window_bank if which in _WINDOW else self.readout_bank),
                self.settings[which.name].eq(for_events.data),
            ]
            words[which] = for_access.data
        return Array(words)[number]
