"""The memory of all banks: one memory for each region of the image."""

from collections.abc import Sequence

from amaranth import Array, Cat, Const, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from petlut.contract.image import BlockImage
from petlut_fpga import ports
from petlut_fpga.config import Config
from petlut_fpga.event.tables import Direct, Search
from petlut_fpga.primitives import Line, within
from petlut_fpga.ram import BAKED, thrifty_tile_bits

_NUMBERING_CLOCKS = 2


def bank_ports(config: Config) -> dict[str, wiring.Member]:
    layout, bank = config.layout, ports.bank_number(config)
    return {
        "look_up": In(1),
        "bank": In(bank),
        "bin": In(range(layout.bins)),
        "crystal": Out(layout.crystal_bits),
        "gain": Out(layout.regions["gains"].bits),
        "fetch": In(1),
        "readout_bank": In(bank),
        "bend_bank": In(bank),
        "window_bank": In(bank),
        "settings": Out(data.StructLayout({own.name: own.bits for own in layout.settings})),
        "access": In(ports.access(layout)),
        "access_bank": In(bank),
    }


def crystal_id(row: Value, column: Value, columns: Value) -> Value:
    """As sums, since a multiplier's block would be slower for so few bits."""
    return sum((Mux(one, columns << bit, 0) for bit, one in enumerate(row)), start=column)


class Banks(wiring.Component):
    """`count` banks, of which the first start with `images`.

    `crystal` and `gain` follow `look_up` by `latency` clocks. `settings` follows `readout_bank` at once,
    except for the bend and the energy window, which follow banks of their own. `access` reaches every word
    of `access_bank`, and is granted in the clocks that have no look-up.
    """

    def __init__(self, config: Config, count: int, images: Sequence[BlockImage] = ()) -> None:
        self._layout = layout = config.layout
        self._count, self._images = count, images
        regions, gains = layout.regions, layout.regions["gains"]
        self._table: dict[str, Direct | Search]
        if layout.max_grid:
            starts = (regions["column_starts"], regions["row_starts"])
            self._table = {own.name: Search(config, own, count, images) for own in starts if own.words}
        else:
            self._table = {"ids": Direct(config, regions["ids"], count, images, config.tile_bits)}
        tile_bits = thrifty_tile_bits(gains.bits, count * gains.words, config.tile_bits)
        self._gains = Direct(config, gains, count, images, tile_bits)
        numbering = _NUMBERING_CLOCKS if layout.max_grid else 0
        self.latency = 1 + max(own.latency for own in self._table.values()) + numbering + self._gains.latency
        self.fetch_latency = 0
        super().__init__(bank_ports(config))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        access, layout = self.access, self._layout

        # An access takes the place of a look-up in `turn`; `visit` carries what only accesses need.
        m.d.comb += access.granted.eq(~self.look_up)
        turn, visit = Line(m, self.look_up | access.request), Line(m, access.request & access.granted)
        turn.step(bin=self.bin, bank=Mux(self.look_up, self.bank, self.access_bank))
        visit.step(write=access.write, word=access.write_data, **self._decoded(access.address))

        x, y = turn["bin"][: layout.coord_bits], turn["bin"][layout.coord_bits :]
        keys = {"ids": Cat(x, y), "column_starts": Cat(x, y), "row_starts": Cat(y, x)}
        self._pass(m, turn, visit, {name: (memory, keys[name]) for name, memory in self._table.items()})
        columns_bank = turn["bank"]
        if layout.max_grid:
            self._number(turn, visit)
        else:
            turn.name(crystal=turn["ids"])
        self._pass(m, turn, visit, {"gains": (self._gains, turn["crystal"])})
        m.d.comb += [self.crystal.eq(turn["crystal"]), self.gain.eq(turn["gains"])]

        visit.name(bank=turn["bank"])
        visit.step(word=Mux(visit["in_settings"], self._settings(m, visit, columns_bank), visit["word"]))
        m.d.comb += [access.returned.eq(visit.valid & ~visit["write"]), access.read_data.eq(visit["word"])]
        return m

    def _decoded(self, address: Value) -> dict[str, Value]:
        """Whether `address` is in each memory, and where. All the settings count as one."""
        layout = self._layout
        spans = {name: range(own.start, own.end) for name, own in layout.regions.items() if own.words > 1}
        spans["settings"] = range(layout.settings[0].start, layout.size)
        decoded = {}
        for name, span in spans.items():
            bits = (len(span) - 1).bit_length()
            decoded[f"in_{name}"] = within(address, span.start, span.stop)
            decoded[f"at_{name}"] = (address[:bits] - span.start % (1 << bits))[:bits]
        return decoded

    def _pass(
        self, m: Module, turn: Line, visit: Line, memories: dict[str, tuple[Direct | Search, Value]]
    ) -> None:
        """Take both lines through these memories side by side, each with its key. Names what each found."""
        for name, (memory, key) in memories.items():
            m.submodules[name] = memory
            m.d.comb += [
                memory.valid.eq(Mux(visit.valid, visit[f"in_{name}"], turn.valid)),
                memory.bank.eq(turn["bank"]),
                memory.key.eq(key),
                memory.visit.eq(visit.valid),
                memory.write.eq(visit["write"]),
                memory.offset.eq(visit[f"at_{name}"]),
                memory.write_data.eq(visit["word"]),
            ]
        start = turn.stage
        for name, (memory, _) in sorted(memories.items(), key=lambda entry: entry[1][0].latency):
            for line in (turn, visit):
                line.wait(start + memory.latency - line.stage)
            turn.name(**{name: memory.found})
            visit.name(word=Mux(visit[f"in_{name}"] & ~visit["write"], memory.read_data, visit["word"]))

    def _number(self, turn: Line, visit: Line) -> None:
        """The crystal's id, from its row and its column in the grid of its own bank."""
        column, row = (
            turn[name] if name in self._table else Const(0) for name in ("column_starts", "row_starts")
        )
        turn.step(row=row, column=column, columns=self.settings.columns)
        turn.step(crystal=crystal_id(turn["row"], turn["column"], turn["columns"])[: len(self.crystal)])
        visit.wait(_NUMBERING_CLOCKS)

    def _settings(self, m: Module, visit: Line, columns_bank: Value) -> Value:
        """One small memory for each setting, so that an event gets all at once. Returns the visited word."""
        window = dict.fromkeys(("window_low", "window_high"), self.window_bank)
        banks = {"columns": columns_bank, "bend": self.bend_bank, **window}
        writing, words = visit.valid & visit["write"] & visit["in_settings"], []
        for number, (name, _, _, bits) in enumerate(self._layout.settings):
            init = [image.setting(name) for image in self._images]
            memory = Memory(
                shape=bits, depth=max(self._count, 2), init=init, attrs={BAKED: 1} if init else {}
            )
            m.submodules[name] = memory
            write = memory.write_port()
            for_events, for_access = memory.read_port(domain="comb"), memory.read_port(domain="comb")
            m.d.comb += [
                write.en.eq(writing & (visit["at_settings"] == number)),
                write.addr.eq(visit["bank"]),
                write.data.eq(visit["word"]),
                for_access.addr.eq(visit["bank"]),
                for_events.addr.eq(banks.get(name, self.readout_bank)),
                self.settings[name].eq(for_events.data),
            ]
            words.append(for_access.data)
        return Array(words)[visit["at_settings"]]
