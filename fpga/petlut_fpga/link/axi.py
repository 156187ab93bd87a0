"""AXI4-Lite in place of the UART, and events and results as AXI4-Stream."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from petlut.contract import protocol, registers
from petlut.contract.layout import WORD_BITS
from petlut.contract.protocol import Opcode, ReplyStatus
from petlut.contract.registers import Register
from petlut.contract.runs import MAX_RUN
from petlut_fpga.config import Config
from petlut_fpga.primitives import FrameBytes, offer, source

LANE_BITS = 16
_OKAY, _SLVERR = 0b00, 0b10
_RUN_BYTES = 3
_COUNTERS = [
    Register[name.upper()] for name in protocol.Counters._fields if name.upper() in Register.__members__
]

Lite = wiring.Signature(
    {
        "awaddr": Out(registers.ADDRESS_BITS),
        "awvalid": Out(1),
        "awready": In(1),
        "wdata": Out(32),
        "wstrb": Out(4),
        "wvalid": Out(1),
        "wready": In(1),
        "bresp": In(2),
        "bvalid": In(1),
        "bready": Out(1),
        "araddr": Out(registers.ADDRESS_BITS),
        "arvalid": Out(1),
        "arready": In(1),
        "rdata": In(32),
        "rresp": In(2),
        "rvalid": In(1),
        "rready": Out(1),
    }
)


def lanes(shape: data.StructLayout) -> data.FlexibleLayout:
    """The fields as `tdata`. Each starts a 16-bit lane, but for the flags, which follow the energy."""
    fields, end = {}, 0
    for name, field in shape:
        if name != "last":
            start = end if name in ("invalid", "identified", "in_window") else end + -end % LANE_BITS
            fields[name], end = data.Field(field.shape, start), start + field.width
    return data.FlexibleLayout(end + -end % LANE_BITS, fields)


def axi_stream(shape: data.StructLayout) -> wiring.Signature:
    return wiring.Signature(
        {"tdata": Out(lanes(shape).size), "tlast": Out(1), "tvalid": Out(1), "tready": In(1)}
    )


def receive(m: Module, bus: wiring.PureInterface, port: stream.Interface) -> None:
    """Wire an AXI4-Stream to a stream of the pipeline's."""
    fields = lanes(port.payload.shape())(bus.tdata)
    m.d.comb += [port.payload[name].eq(fields[name]) for name, _ in fields.shape()]
    m.d.comb += [port.payload.last.eq(bus.tlast), port.valid.eq(bus.tvalid), bus.tready.eq(port.ready)]


def send(m: Module, port: stream.Interface, bus: wiring.PureInterface) -> None:
    fields = lanes(port.payload.shape())(bus.tdata)
    m.d.comb += [fields[name].eq(port.payload[name]) for name, _ in fields.shape()]
    m.d.comb += [bus.tlast.eq(port.payload.last), bus.tvalid.eq(port.valid), port.ready.eq(bus.tready)]


class RegisterPort(wiring.Component):
    """Serves `contract.registers`, one access at a time, by making requests of the command processor.

    An access is answered once its command is done. COMMIT and CLEAR, which take long, are answered at once,
    and STATUS is then busy. Whatever is refused gets SLVERR and changes nothing: a register that is not
    there, a write of fewer than four bytes, a command while `working`, or one that the processor refuses.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._block, self._address, self._crc = (
            Signal(32, name=name) for name in ("block", "address", "crc")
        )
        self._status = Signal(range(len(ReplyStatus)), name="status")
        self._request = Signal(
            data.StructLayout({**protocol.REQUEST_FIELDS, "run": 8 * _RUN_BYTES}),
            reset_less=True,
            name="request",
        )
        self._unsent = Signal(protocol.REQUEST_HEADER.size + _RUN_BYTES + 1, name="unsent")  # A bit a byte.
        self._skipped = Signal(range(len(config.description.encode()) + 8 * config.blocks), name="skipped")
        self._pending = Signal(name="pending")
        super().__init__(
            {"bus": In(Lite), "requests": Out(FrameBytes), "replies": In(FrameBytes), "working": In(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, pending = self.bus, self._pending
        number, writing, whole = Signal(registers.ADDRESS_BITS - 2), Signal(), Signal()
        value, stride = Signal(32, reset_less=True), Signal(range(MAX_RUN + 1))
        busy = Signal()
        m.d.sync += busy.eq(pending | self.working)
        self._send(m)
        answer = self._gather(m)

        def respond(refused: Value | bool, read: Value | int = 0) -> None:
            response = Mux(refused, _SLVERR, _OKAY)
            m.d.sync += [bus.bresp.eq(response), bus.rresp.eq(response), bus.rdata.eq(read)]
            m.d.sync += [bus.bvalid.eq(writing), bus.rvalid.eq(~writing)]
            m.next = "respond"

        def command(
            opcode: Opcode, then: str = "await", moves: Value | int = 0, **fields: Value | int
        ) -> None:
            with m.If(busy):
                respond(True)
            with m.Elif(self._block >= self._config.blocks):
                m.d.sync += self._status.eq(ReplyStatus.BAD_ARGUMENT)
                respond(True)
            with m.Else():
                self._begin(m, opcode, **fields)
                m.d.sync += stride.eq(moves)
                m.next = then

        with m.FSM():
            with m.State("idle"):
                # Reads and writes take turns, so that polling holds up no write.
                with m.If(bus.awvalid & bus.wvalid & ~(bus.arvalid & writing)):
                    m.d.sync += [number.eq(bus.awaddr[2:]), value.eq(bus.wdata), whole.eq(bus.wstrb.all())]
                    m.d.sync += [writing.eq(1), bus.awready.eq(1), bus.wready.eq(1)]
                    m.next = "accept"
                with m.Elif(bus.arvalid):
                    m.d.sync += [number.eq(bus.araddr[2:]), whole.eq(1), writing.eq(0), bus.arready.eq(1)]
                    m.next = "accept"
            with m.State("accept"):
                m.d.sync += [bus.awready.eq(0), bus.wready.eq(0), bus.arready.eq(0)]
                m.next = "decode"
            with m.State("decode"), m.Switch(Cat(number, writing, whole)):

                def case(register: Register, write: bool = False) -> int:
                    return register.offset // 4 | (2 + write) << len(number)

                held = {Register.BLOCK: self._block, Register.ADDRESS: self._address, Register.CRC: self._crc}
                for register, shown in {
                    Register.LAYOUT: self._config.layout.fingerprint,
                    Register.BLOCKS: self._config.blocks,
                    Register.STATUS: Mux(busy, registers.BUSY, self._status),
                    **held,
                }.items():
                    with m.Case(case(register)):
                        respond(False, shown)
                for register, kept in held.items():
                    with m.Case(case(register, write=True)):
                        m.d.sync += kept.eq(value)
                        respond(False)

                # A count too large for its field stays too large.
                count = Cat(value[:15], value[15:].any())
                repeats, state_at = value[WORD_BITS:][:7], len(self._config.description.encode())
                with m.Case(case(Register.RUN, write=True)):
                    run = Cat(repeats, Const(1), value[:WORD_BITS])
                    command(Opcode.WRITE, moves=repeats + 1, value=self._address, run=run)
                with m.Case(case(Register.COMMIT, write=True)):
                    command(Opcode.COMMIT, "posted", value=self._crc, count=count)
                with m.Case(case(Register.CLEAR, write=True)):
                    command(Opcode.CLEAR, "posted", value=value)
                with m.Case(case(Register.ACQUIRE, write=True)):
                    command(Opcode.ACQUIRE, count=count)
                for register, opcode in ((Register.WORD, Opcode.READ), (Register.FLOOD, Opcode.READ_FLOOD)):
                    with m.Case(case(register)):
                        command(opcode, moves=1, value=self._address, count=1, skipped=1)
                for register, at in ((Register.HOLDING, state_at), (Register.HELD_CRC, state_at + 4)):
                    with m.Case(case(register)):
                        command(Opcode.INFO, skipped=at + 8 * self._block[: self._config.block_bits])
                for index, register in enumerate(_COUNTERS):
                    with m.Case(case(register)):
                        command(Opcode.COUNTERS, skipped=4 * index)
                with m.Default():
                    respond(True)

            with m.State("posted"):
                respond(False)
            with m.State("await"), m.If(~pending):
                with m.If(self._status == ReplyStatus.OK):
                    m.d.sync += self._address.eq(self._address + stride)
                respond(self._status != ReplyStatus.OK, answer)
            with m.State("respond"), m.If(Mux(writing, bus.bready, bus.rready)):
                m.d.sync += [bus.bvalid.eq(0), bus.rvalid.eq(0)]
                m.next = "idle"
        return m

    def _begin(self, m: Module, opcode: Opcode, skipped: Value | int = 0, **fields: Value | int) -> None:
        """Start a request. `skipped` bytes of its reply's payload come before those that are wanted."""
        size = protocol.REQUEST_HEADER.size + _RUN_BYTES * ("run" in fields)
        fields = {"opcode": opcode, "block": self._block, **fields}
        m.d.sync += [self._request[name].eq(fields.get(name, 0)) for name, _ in self._request.shape()]
        m.d.sync += [self._unsent.eq((2 << size) - 1), self._skipped.eq(skipped), self._pending.eq(1)]

    def _send(self, m: Module) -> None:
        request, unsent = self._request.as_value(), self._unsent
        source(m, self.requests)
        with m.If(unsent[0] & ~self.requests.valid):
            offer(m, self.requests, Cat(request[:8], ~unsent[1]))
            m.d.sync += [request.eq(request >> 8), unsent.eq(unsent >> 1)]

    def _gather(self, m: Module) -> Value:
        """Take the reply's status. Returns up to four bytes of its payload."""
        reply, answer = self.replies.payload, Signal(32, reset_less=True)
        header = protocol.REPLY_HEADER.size
        place = Signal(header + 4, init=1)  # One bit, which moves along with the bytes that are kept.
        m.d.comb += self.replies.ready.eq(1)
        with m.If(self.replies.valid):
            with m.If(reply.end):
                m.d.sync += [place.eq(1), self._pending.eq(0)]
            with m.Elif(place[header] & (self._skipped != 0)):
                m.d.sync += self._skipped.eq(self._skipped - 1)
            with m.Else():
                m.d.sync += place.eq(place << 1)
                with m.If(place[header - 1]):
                    m.d.sync += [self._status.eq(reply.byte), answer.eq(0)]
                for lane in range(4):
                    with m.If(place[header + lane]):
                        m.d.sync += answer.word_select(lane, 8).eq(reply.byte)
        return answer
