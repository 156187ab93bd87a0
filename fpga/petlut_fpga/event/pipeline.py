"""From an event's charges to a crystal and an energy, one event a clock."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from petlut.contract.image import BlockImage
from petlut.contract.protocol import Holding
from petlut_fpga import ports
from petlut_fpga.config import Config
from petlut_fpga.event.banks import Banks
from petlut_fpga.event.position import Position
from petlut_fpga.event.scale import Scale
from petlut_fpga.event.serial import SerialBanks
from petlut_fpga.primitives import Line, registered, strobe

# What an acquisition asks to be done with one event.
Marks = data.StructLayout({"flood": 1, "only_in_window": 1})
_PATIENCE = 16
_OWN_STAGES = 7  # With the two of the result queue.
_QUEUE_STEP = 16  # The depth of the smallest memories.


def departure(config: Config) -> data.StructLayout:
    return data.StructLayout({"result": ports.result(config), "marks": Marks})


class Pipeline(wiring.Component):
    """Anger logic, table look-up and energy for all blocks.

    An event keeps the bank that `directory` gave it on entry, so a table changes between two events.
    Results leave in order, `latency` clocks after their events unless they are held back. Nothing stalls
    inside: `events.ready` falls while the result queue still has room for every event in flight. It also
    falls for a clock to let in a replayed event, or when `access` has found no gap for 16 clocks. In a
    `serial` configuration, it stays low until the event before has its result.

    `arrivals` shows each live event as it enters, and `marks` must follow it by two clocks. `departures`
    shows it again with its answer and those marks.
    """

    def __init__(self, config: Config, banks: int, images: Sequence[BlockImage] = ()) -> None:
        self._config = config
        self._banks = (SerialBanks if config.serial else Banks)(config, banks, images)
        self._position, self._scale = Position(config), Scale(config)
        parts = (self._position, self._banks, self._scale)
        self.latency = _OWN_STAGES + self._banks.fetch_latency + sum(part.latency for part in parts)
        self.access_latency = self._banks.latency + 1
        layout = config.layout
        super().__init__(
            {
                "events": In(stream.Signature(ports.event(config))),
                "results": Out(stream.Signature(ports.result(config))),
                "replayed": In(stream.Signature(ports.event(config))),
                "answers": Out(strobe(ports.answer(layout))),
                "arrivals": Out(strobe(ports.event(config))),
                "marks": In(Marks),
                "departures": Out(strobe(departure(config))),
                "directory": In(ports.directory(config)),
                "access": In(ports.access(layout)),
                "access_bank": In(ports.bank_number(config)),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.banks = banks = self._banks
        wiring.connect(m, wiring.flipped(self.access), banks.access)
        m.d.comb += banks.access_bank.eq(self.access_bank)

        vacant = Signal(init=1) if self._config.serial else Const(1)
        line = self._enter(m, vacant)
        entering = line.first_valid
        self._locate(m, line)
        self._identify(m, line)
        if self._config.serial:
            m.d.sync += vacant.eq(line.valid | vacant & ~entering)
            vacant = vacant & ~entering
        self._leave(m, line, vacant)
        return m

    def _enter(self, m: Module, vacant: Value) -> Line:
        live = self.events.ready
        m.d.comb += self.replayed.ready.eq(~live & vacant)
        line = Line(m, Mux(live, self.events.valid, self.replayed.valid & vacant), serial=self._config.serial)
        event = Mux(live, self.events.payload.as_value(), self.replayed.payload.as_value())
        line.step(event=ports.event(self._config)(event), live=live)
        event = line["event"]
        m.d.comb += [self.arrivals.valid.eq(line.valid & line["live"]), self.arrivals.payload.eq(event)]

        # A block that the board does not have holds nothing.
        entry = Signal(self.directory.shape().elem_shape)
        for block in range(self._config.blocks):
            with m.If(event.block == block):
                m.d.comb += entry.eq(self.directory[block])
        line.name(
            label=Cat(event[name] for name in ports.label(self._config)),
            charges=Cat(event[name] for name in self._config.layout.event_fields),
        )
        line.step(
            bank=entry.bank,
            has_readout=entry.holding != Holding.NOTHING,
            has_table=entry.holding >= Holding.VOLATILE,
        )
        return line

    def _locate(self, m: Module, line: Line) -> None:
        m.submodules.position = position = self._position
        layout, banks = self._config.layout, self._banks
        readout = [*layout.pedestals, *["corners"] * layout.has_corners]
        m.d.comb += [banks.fetch.eq(line.valid), banks.readout_bank.eq(line["bank"])]
        marks = self.marks
        if banks.fetch_latency:
            line.step()
            line.step(marks=marks)
            line.wait(banks.fetch_latency - 2)
            marks = line["marks"]
        line.step(**{name: Mux(line["has_readout"], banks.settings[name], 0) for name in readout})
        # What only rides along shares one register a stage, which simulates faster than five.
        fields = {name: line[name] for name in ("label", "live", "bank", "has_table")} | {"marks": marks}
        shapes = data.StructLayout({name: value.shape() for name, value in fields.items()})
        line.name(rider=shapes(Cat(fields.values())))

        m.d.comb += [
            position.valid.eq(line.valid),
            position.charges.eq(line["charges"]),
            position.pedestals.eq(Cat(line[name] for name in layout.pedestals)),
            position.corners.eq(line["corners"] if layout.has_corners else 0),
        ]
        line.wait(position.latency)
        line.name(bin=Cat(position.x, position.y), total=position.total, invalid=position.invalid)

    def _identify(self, m: Module, line: Line) -> None:
        m.submodules.scale = scale = self._scale
        banks = self._banks
        m.d.comb += [
            banks.look_up.eq(line.valid),
            banks.bank.eq(line["rider"].bank),
            banks.bin.eq(line["bin"]),
        ]
        line.wait(banks.latency)
        line.name(crystal=banks.crystal)
        m.d.comb += [
            banks.bend_bank.eq(line["rider"].bank),
            scale.valid.eq(line.valid),
            scale.total.eq(line["total"]),
            scale.gain.eq(banks.gain),
            scale.bend.eq(banks.settings.bend),
        ]
        line.wait(scale.latency)
        m.d.comb += banks.window_bank.eq(line["rider"].bank)
        identified = line["rider"].has_table & ~line["invalid"]
        line.step(
            identified=identified,
            kev=Mux(identified, scale.kev, 0),
            low=banks.settings.window_low,
            high=banks.settings.window_high,
        )
        in_window = line["identified"] & (line["low"] <= line["kev"]) & (line["kev"] <= line["high"])
        line.step(
            answer=Cat(
                Mux(line["invalid"], 0, line["bin"]),
                Mux(line["identified"], line["crystal"], 0),
                line["kev"],
                line["invalid"],
                line["identified"],
                in_window,
            )
        )

    def _leave(self, m: Module, line: Line, vacant: Value) -> None:
        rider, result = line["rider"], Cat(line["answer"], line["rider"].label)
        m.d.comb += [
            self.answers.valid.eq(line.valid & ~rider.live),
            self.answers.payload.eq(line["answer"]),
            self.departures.valid.eq(line.valid & rider.live),
            self.departures.payload.result.eq(result),
            self.departures.payload.marks.eq(rider.marks),
        ]
        # The level takes three more clocks to reach `events.ready`.
        in_flight = (1 if self._config.serial else line.stage) + 3
        depth = ((in_flight + 4) // _QUEUE_STEP + 1) * _QUEUE_STEP + 1
        m.submodules.queue = queue = SyncFIFOBuffered(width=len(result), depth=depth)
        m.d.comb += [
            queue.w_en.eq(self.departures.valid),
            queue.w_data.eq(result),
            self.results.valid.eq(queue.r_rdy),
            self.results.payload.eq(queue.r_data),
            queue.r_en.eq(self.results.ready),
        ]

        refused = registered(m, self.access.request & ~self.access.granted, name="refused")
        waited = Signal(range(_PATIENCE))
        m.d.sync += waited.eq(Mux(refused, waited + 1, 0))
        room = registered(m, queue.level < depth - in_flight, name="room")
        m.d.sync += self.events.ready.eq(room & vacant & ~self.replayed.valid & (waited != _PATIENCE - 1))

        quiet_for = Signal(range(self.latency + 1), init=self.latency)
        with m.If(self.arrivals.valid):
            m.d.sync += quiet_for.eq(0)
        with m.Elif(quiet_for != self.latency):
            m.d.sync += quiet_for.eq(quiet_for + 1)
        m.d.comb += self.idle.eq((quiet_for == self.latency) & ~self.arrivals.valid & ~queue.r_rdy)
