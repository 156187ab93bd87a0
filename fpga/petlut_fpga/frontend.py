"""The two top levels: the whole front end, and the event path alone with its tables as ROM."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from petlut.contract.image import BlockImage
from petlut.contract.protocol import IDENTITY_BYTES, Feature, Holding
from petlut.support.errors import InputError
from petlut_fpga import ports
from petlut_fpga.config import Config
from petlut_fpga.control.processor import Processor
from petlut_fpga.control.run_length import RunLengthCoder
from petlut_fpga.control.store import Store
from petlut_fpga.control.updater import Updater, first_directory
from petlut_fpga.event.acquisition import Acquisition
from petlut_fpga.event.histogram import Histogram
from petlut_fpga.event.pipeline import Pipeline
from petlut_fpga.event.recorder import Recorder
from petlut_fpga.link import axi
from petlut_fpga.link.framing import Deframer, Framer
from petlut_fpga.link.uart import Receiver, Transmitter
from petlut_fpga.primitives import pulses


def require_room(config: Config, images: Sequence[BlockImage]) -> None:
    """Refuse images that this configuration cannot start with."""
    if len(images) > config.blocks:
        raise InputError(
            f"There are {len(images)} tables for {config.blocks} blocks. Give one a block at most."
        )
    for image in images:
        if image.layout != config.layout:
            raise InputError(f"An image for {image.layout} does not fit gateware with {config.layout}.")


def _event_ports(config: Config) -> dict[str, wiring.Member]:
    event, result = ports.event(config), ports.result(config)
    if config.control == "axi-lite":
        return {"s_axis": In(axi.axi_stream(event)), "m_axis": Out(axi.axi_stream(result))}
    return {"events": In(stream.Signature(event)), "results": Out(stream.Signature(result))}


def _connect_events(m: Module, top: wiring.Component, pipeline: Pipeline) -> None:
    if "s_axis" in top.signature.members:
        axi.receive(m, top.s_axis, pipeline.events)
        axi.send(m, pipeline.results, top.m_axis)
    else:
        connect(m, flipped(top.events), pipeline.events)
        connect(m, pipeline.results, flipped(top.results))


def _control_ports(config: Config) -> dict[str, wiring.Member]:
    flash = {"spi": Out(ports.Spi)} if Feature.FLASH in config.features else {}
    if config.control == "axi-lite":
        return {"s_axil": In(axi.Lite), **flash}
    uart = {"uart_rx": In(1, init=1), "uart_tx": Out(1, init=1)}
    return uart | (flash or {"identity": In(8 * IDENTITY_BYTES)})


class RomCore(wiring.Component):
    """Identifies one event a clock, `latency` clocks later, with `images` as the blocks' fixed tables."""

    def __init__(self, config: Config, images: Sequence[BlockImage]) -> None:
        require_room(config, images)
        super().__init__(_event_ports(config))
        self._directory = first_directory(config, images)
        self._pipeline = Pipeline(config, config.blocks, images)
        self.latency = self._pipeline.latency

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.pipeline = pipeline = self._pipeline
        _connect_events(m, self, pipeline)
        m.d.comb += pipeline.directory.eq(pipeline.directory.shape().const(self._directory))
        return m


class FrontEnd(wiring.Component):
    """The event path with everything that keeps its tables current; docs/gateware.md lists the ports.

    It identifies one event a clock, `latency` clocks later. The first blocks start with `images`, until
    flash or the host has others. Every output comes straight from a register.
    """

    def __init__(self, config: Config, images: Sequence[BlockImage] = ()) -> None:
        self._config, self._images = config, images
        require_room(config, images)
        super().__init__(
            {
                **_event_ports(config),
                **_control_ports(config),
                "loaded": Out(config.blocks),
                "acquiring": Out(config.blocks),
                "recording": Out(1),
                "idle": Out(1),
            }
        )
        self._pipeline = Pipeline(config, len(ports.bank_number(config)), images)
        self.latency = self._pipeline.latency

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        histogram = Histogram(config) if config.flood else None
        flood_latency = histogram.latency if histogram else 0
        m.submodules.pipeline = pipeline = self._pipeline
        m.submodules.processor = processor = Processor(config, settle=pipeline.latency + flood_latency)
        m.submodules.updater = updater = Updater(config, self._images, settle=pipeline.latency)
        m.submodules.coder = coder = RunLengthCoder(
            config.layout, max(pipeline.access_latency, flood_latency) + 1
        )

        _connect_events(m, self, pipeline)
        connect(m, processor.replayed, pipeline.replayed)
        connect(m, pipeline.answers, processor.answers)
        connect(m, processor.commits, updater.commits)
        m.d.comb += [
            pipeline.directory.eq(updater.directory),
            processor.directory.eq(updater.directory),
            processor.spare.eq(updater.spare),
        ]
        m.d.sync += self.loaded.eq(Cat(entry.holding >= Holding.VOLATILE for entry in updater.directory))

        link_idle = self._uart(m, processor) if config.control == "uart" else self._bus(m, processor)
        m.d.sync += self.idle.eq(link_idle & processor.idle & pipeline.idle)
        self._acquire(m, processor, histogram)
        self._share_coder(m, coder, processor, updater, histogram)
        return m

    def _bus(self, m: Module, processor: Processor) -> Value:
        """From the AXI4-Lite port to the processor and back. Returns whether nothing is on its way."""
        m.submodules.registers = registers = axi.RegisterPort(self._config)
        connect(m, flipped(self.s_axil), registers.bus)
        connect(m, registers.requests, processor.requests)
        connect(m, processor.replies, registers.replies)
        m.d.comb += registers.working.eq(~processor.idle)
        return ~registers.requests.valid

    def _uart(self, m: Module, processor: Processor) -> Value:
        """From the UART's pins to the processor and back. Returns whether nothing is on its way."""
        config = self._config
        m.submodules.receiver = receiver = Receiver(config.divisor)
        m.submodules.deframer = deframer = Deframer(config.buffer_bytes)
        m.submodules.framer = framer = Framer()
        m.submodules.transmitter = transmitter = Transmitter(config.divisor)
        m.d.comb += [receiver.rx.eq(self.uart_rx), self.uart_tx.eq(transmitter.tx)]
        connect(m, receiver.bytes, deframer.bytes)
        connect(m, deframer.requests, processor.requests)
        connect(m, processor.replies, framer.replies)
        connect(m, framer.bytes, transmitter.bytes)
        return receiver.idle & deframer.idle & framer.idle & transmitter.bytes.ready

    def _acquire(self, m: Module, processor: Processor, histogram: Histogram | None) -> None:
        config, pipeline = self._config, self._pipeline
        m.submodules.acquisition = acquisition = Acquisition(config)
        connect(m, processor.acquisition, acquisition.control)
        connect(m, pipeline.arrivals, acquisition.arrivals)
        connect(m, pipeline.departures, acquisition.departures)
        m.d.comb += pipeline.marks.eq(acquisition.marks)
        m.d.comb += [self.acquiring.eq(acquisition.acquiring), self.recording.eq(acquisition.recording)]
        if histogram:
            m.submodules.histogram = histogram
            connect(m, acquisition.hits, histogram.hits)
            m.d.comb += histogram.erase.eq(processor.coder.erase)
        if Feature.RECORD in config.features:
            m.submodules.recorder = recorder = Recorder(len(acquisition.raw.payload), config.record_events)
            connect(m, acquisition.raw, recorder.raw)
            connect(m, processor.recorder, recorder.control)
            m.d.comb += [
                recorder.clear.eq(processor.acquisition.clear),
                acquisition.missed.eq(recorder.missed),
            ]

    def _share_coder(
        self,
        m: Module,
        coder: RunLengthCoder,
        processor: Processor,
        updater: Updater,
        histogram: Histogram | None,
    ) -> None:
        """The coder serves the processor, except while the updater and its store work on the spare bank."""
        config, pipeline, own = self._config, self._pipeline, processor.coder
        updating = Signal()
        m.d.sync += updating.eq(updater.commits.busy)
        m.d.sync += [
            coder.last.eq(Mux(updating, config.layout.size - 1, own.last)),
            pipeline.access_bank.eq(Mux(updating, updater.spare, own.bank)),
        ]
        m.d.comb += [coder.first.eq(Mux(updating, 0, own.first)), own.broken.eq(coder.broken)]
        users = [own, updater.coder]

        if Feature.FLASH in config.features:
            m.submodules.store = store = Store(config)
            connect(m, store.spi, flipped(self.spi))
            connect(m, updater.store, store.tasks)
            users.append(store.coder)
            with m.If(updating):
                connect(m, store.to_decode, coder.to_decode)
                connect(m, coder.encoded, store.encoded)
                connect(m, store.identity, processor.bytes)
        elif config.control == "uart":
            m.d.comb += processor.identity.eq(self.identity)
        with m.If(~updating):
            connect(m, processor.to_decode, coder.to_decode)
            connect(m, coder.encoded, processor.bytes)

        pulses(m, coder.start)
        for user in users:
            m.d.comb += user.busy.eq(user.start | coder.busy)
            with m.If(user.start):
                m.d.sync += [coder.start.eq(1), coder.move.eq(user.move)]
        m.d.comb += [user.crc.eq(coder.crc) for user in users[1:]]

        access = coder.access
        memories = [(pipeline.access, ~own.on_flood)] + (
            [(histogram.access, own.on_flood)] if histogram else []
        )
        for memory, chosen in memories:
            m.d.comb += [
                memory.request.eq(access.request & chosen),
                memory.write.eq(access.write),
                memory.address.eq(access.address),
                memory.write_data.eq(access.write_data),
            ]
            with m.If(chosen):
                m.d.comb += access.granted.eq(memory.granted)
                m.d.sync += [access.returned.eq(memory.returned), access.read_data.eq(memory.read_data)]
