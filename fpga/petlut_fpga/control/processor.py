"""The command processor: one request in, one reply out."""

import struct

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.hdl import ValueLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from petlut.contract import protocol
from petlut.contract.protocol import Collect, Counters, Feature, Holding, Opcode, ReplyStatus
from petlut_fpga import ports
from petlut_fpga.config import Config
from petlut_fpga.control.run_length import Move
from petlut_fpga.control.updater import commits
from petlut_fpga.event import acquisition, recorder
from petlut_fpga.primitives import Bytes, FrameBytes, offer, pulses, registered, source, strobe, within

_Request = data.StructLayout(protocol.REQUEST_FIELDS)
_WORD_BYTES = 4
_IDENTITY_WORDS = protocol.IDENTITY_BYTES // _WORD_BYTES
_CHECK_CLOCKS = 6  # The stages of `_verdict`.
_NEEDS = {Opcode.READ_FLOOD: Feature.FLOOD, Opcode.READ_EVENTS: Feature.RECORD}


def moves(config: Config) -> wiring.Signature:
    """Asks the coder to work on part of a bank or of the flood. All but `start` stay until `busy` falls."""
    address = ports.address(config.layout)
    return wiring.Signature(
        {
            "start": Out(1),
            "move": Out(Move),
            "first": Out(address),
            "last": Out(address),
            "bank": Out(ports.bank_number(config)),
            "on_flood": Out(1),
            "erase": Out(1),
            "busy": In(1),
            "broken": In(1),
        }
    )


class Processor(wiring.Component):
    """Carries out the commands of docs/protocol.md, one at a time, once the updater has booted.

    `bytes` are passed into the reply as they come: runs from the coder, and the identity from the store.
    `settle` is the time that an event needs from the pipeline's entry to the flood's memory.
    """

    def __init__(self, config: Config, settle: int) -> None:
        self._config, self._settle = config, settle
        layout = config.layout
        self._request = Signal(_Request, reset_less=True, name="request")
        self._status = Signal(range(len(ReplyStatus)), name="status")
        longest = max(_WORD_BYTES, layout.event_bytes, layout.answer_bytes)
        self._outgoing = Signal(8 * longest, reset_less=True, name="outgoing")
        self._unsent = Signal(longest, name="unsent")  # One bit for each byte of `_outgoing`.
        self._event = Signal(8 * layout.event_bytes, reset_less=True, name="event")
        self._description = [word for (word,) in struct.iter_unpack("<I", config.description.encode())]
        self._index = Signal(
            range(len(self._description) + 2 * config.blocks + _IDENTITY_WORDS), name="index"
        )
        self._last_word = Signal(name="last_word")
        self._word = Signal(8 * _WORD_BYTES, reset_less=True, name="word")
        super().__init__(
            {
                "requests": In(FrameBytes),
                "replies": Out(FrameBytes),
                "idle": Out(1),
                "identity": In(8 * protocol.IDENTITY_BYTES),
                "directory": In(ports.directory(config)),
                "spare": In(ports.bank_number(config)),
                "commits": Out(commits(config)),
                "coder": Out(moves(config)),
                "to_decode": Out(FrameBytes),
                "bytes": In(Bytes),
                "replayed": Out(stream.Signature(ports.event(config))),
                "answers": In(strobe(ports.answer(layout))),
                "acquisition": Out(acquisition.control(config)),
                "recorder": Out(recorder.control(ports.charges(layout).size)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request, status, requests = self._request, self._status, self.requests
        block = request.block[: self._config.block_bits]
        m.d.comb += [
            self.to_decode.payload.eq(requests.payload),
            self.commits.block.eq(block),
            self.commits.crc.eq(request.value),
            self.commits.wanted.eq(request.count),
            self.coder.first.eq(Mux(self.coder.erase, 0, request.value)),
            self.replayed.payload.eq(Cat(self._event[: ports.charges(self._config.layout).size], block)),
            self.acquisition.limit.eq(request.value),
            self.acquisition.counted_block.eq(block),
            self.recorder.first.eq(request.value),
            self.recorder.count.eq(request.count),
        ]
        pulses(m, self.coder.start, self.commits.commit, self.commits.identify)
        pulses(m, self.acquisition.clear, self.recorder.start)
        source(m, self.replayed)
        self._serialise(m)
        timer = Signal(range(max(self._settle, protocol.REQUEST_HEADER.size) + 1))
        checking = Signal()
        verdict, last = self._verdict(m, checking)
        self._words(m)

        with m.FSM() as fsm:
            with m.State("idle"), m.If(requests.valid & ~self.commits.busy):
                m.d.sync += timer.eq(protocol.REQUEST_HEADER.size - 1)
                m.next = "header"
            with m.State("header"):
                m.d.comb += requests.ready.eq(1)
                with m.If(requests.valid):
                    m.d.sync += [
                        request.eq(Cat(request.as_value()[8:], requests.payload.byte)),
                        timer.eq(timer - 1),
                    ]
                    with m.If(timer == 0):
                        m.d.sync += [timer.eq(_CHECK_CLOCKS), checking.eq(1)]
                        m.next = "check"
            with m.State("check"):
                m.d.sync += [timer.eq(timer - 1), status.eq(verdict), self.coder.last.eq(last)]
                with m.If(timer == 0):
                    m.d.sync += [timer.eq(self._settle), checking.eq(0)]
                    m.next = "act"
            self._act(m, timer)
            self._answer(m)
            with m.State("skip"):
                m.d.comb += requests.ready.eq(1)
                with m.If(requests.valid & requests.payload.end):
                    m.next = "close"
            with m.State("close"), m.If(self._free & ~self.replies.valid):
                m.d.sync += [self.replies.valid.eq(1), self.replies.payload.end.eq(1)]
                m.next = "idle"
        m.d.comb += self.idle.eq(fsm.ongoing("idle") & ~self.commits.busy & ~self.replies.valid)
        return m

    @property
    def _free(self) -> Value:
        return ~self._unsent[0]

    def _send(self, m: Module, value: ValueLike, size: int) -> None:
        """Add `size` bytes to the reply; allowed while `_free`."""
        m.d.sync += [self._outgoing.eq(value), self._unsent.eq((1 << size) - 1)]

    def _serialise(self, m: Module) -> None:
        source(m, self.replies)
        with m.If(~self._free & ~self.replies.valid):
            offer(m, self.replies, self._outgoing[:8])
            m.d.sync += [self._outgoing.eq(self._outgoing >> 8), self._unsent.eq(self._unsent >> 1)]

    def _verdict(self, m: Module, checking: Value) -> tuple[Value, Value]:
        """The status that the header alone decides, and the last address that the command may touch."""
        config, request = self._config, self._request
        layout, features = config.layout, config.features

        def later(value: ValueLike, name: str) -> Signal:
            return registered(m, value, checking, name)

        self._is = {opcode: later(request.opcode == opcode, f"is_{opcode.name.lower()}") for opcode in Opcode}
        is_ = self._is
        self._entry = later(self.directory[request.block[: config.block_bits]], "entry")
        address_bits = len(self.coder.first)
        first, too_far = request.value[:address_bits], later(request.value[address_bits:].any(), "too_far")
        last = later(later(first + request.count, "end") - 1, "last").as_unsigned()
        reads = is_[Opcode.READ] | is_[Opcode.READ_FLOOD]
        empty, small = later(request.count == 0, "empty"), later(request.count[3:] == 0, "small")
        wanted, flags = request.count[:3], acquisition.CollectFlags(request.count[:3])

        bad = Cat(
            request.block >= config.blocks,
            (reads | is_[Opcode.WRITE]) & too_far,
            reads & empty,
            is_[Opcode.WRITE] & later(first >= layout.size, "starts_outside"),
            is_[Opcode.READ] & later(last >= layout.size, "beyond_image"),
            is_[Opcode.READ_FLOOD] & later(last >= layout.bins, "beyond_flood"),
            is_[Opcode.COMMIT] & (empty | ~small | (wanted > max(Holding))),
            is_[Opcode.ACQUIRE] & ~small,
            is_[Opcode.READ_EVENTS] & ~self.recorder.first_known,
        )
        built = [opcode for opcode in Opcode if _NEEDS.get(opcode, Feature(0)) in features]
        unsupported = Cat(
            ~Cat(is_[opcode] for opcode in built).any(),
            is_[Opcode.COMMIT] & (wanted == Holding.STORED) & (Feature.FLASH not in features),
            is_[Opcode.ACQUIRE] & flags[Collect.FLOOD.name] & (Feature.FLOOD not in features),
            is_[Opcode.ACQUIRE] & flags[Collect.EVENTS.name] & (Feature.RECORD not in features),
        )
        verdict = Const(ReplyStatus.OK, 3)
        for failed, status in [
            (is_[Opcode.READ_FLOOD] & self.acquisition.collect.FLOOD, ReplyStatus.BUSY),
            (is_[Opcode.READ] & (self._entry.holding == Holding.NOTHING), ReplyStatus.NO_TABLE),
            (later(bad, "bad").any(), ReplyStatus.BAD_ARGUMENT),
            (later(unsupported, "unsupported").any(), ReplyStatus.UNSUPPORTED),
        ]:
            verdict = Mux(failed, status, verdict)
        return later(verdict, "verdict"), Mux(
            reads, last, Mux(is_[Opcode.CLEAR], layout.bins, layout.size) - 1
        )

    def _move(self, m: Module, move: Move) -> None:
        m.d.sync += [self.coder.start.eq(1), self.coder.move.eq(move)]

    def _act(self, m: Module, timer: Signal) -> None:
        """Whatever must be done before the status is known."""
        is_, status, coder, control = self._is, self._status, self.coder, self.acquisition
        with m.State("act"):
            m.d.sync += [
                coder.bank.eq(Mux(is_[Opcode.READ], self._entry.bank, self.spare)),
                coder.on_flood.eq(is_[Opcode.READ_FLOOD] | is_[Opcode.CLEAR]),
                coder.erase.eq(is_[Opcode.CLEAR]),
            ]
            m.next = "status"
            with m.If(status == ReplyStatus.OK):
                with m.If(is_[Opcode.WRITE]):
                    self._move(m, Move.DECODE)
                    m.next = "write"
                with m.If(is_[Opcode.COMMIT]):
                    m.d.sync += self.commits.commit.eq(1)
                    m.next = "commit"
                with m.If(is_[Opcode.ACQUIRE] | is_[Opcode.CLEAR]):
                    m.d.sync += control.collect.eq(Mux(is_[Opcode.ACQUIRE], self._request.count, 0))
                    m.d.sync += control.collected_block.eq(self._request.block)
                    m.next = "settle"
        with m.State("write"):
            m.d.comb += [
                self.to_decode.valid.eq(self.requests.valid),
                self.requests.ready.eq(self.to_decode.ready),
            ]
            with m.If(~coder.busy & self.requests.valid):
                with m.If(coder.broken | ~self.requests.payload.end):
                    m.d.sync += status.eq(ReplyStatus.BAD_ARGUMENT)
                m.next = "status"
        with m.State("commit"), m.If(~self.commits.busy):
            m.d.sync += status.eq(self.commits.status)
            m.next = "status"
        with m.State("settle"):
            m.d.sync += timer.eq(timer - 1)
            with m.If(timer == 0):
                m.d.sync += control.clear.eq(is_[Opcode.CLEAR])
                if self._config.flood:
                    with m.If(is_[Opcode.CLEAR]):
                        self._move(m, Move.SUM)
                m.next = "status"

    def _answer(self, m: Module) -> None:
        """The reply's header, then its payload."""
        is_, free, requests, layout = self._is, self._free, self.requests, self._config.layout
        index, word, last_word = self._index, self._word, self._last_word
        event = self._event
        awaited = Signal(layout.event_bytes)  # One bit for each byte that `event` still lacks.

        with m.State("status"), m.If(free & ~self.coder.busy):
            self._send(m, Cat(self._request.sequence, self._status), protocol.REPLY_HEADER.size)
            m.d.sync += [index.eq(0), awaited.eq(-1)]
            m.next = "skip"
            with m.If(self._status == ReplyStatus.OK):
                with m.If(is_[Opcode.INFO] | is_[Opcode.COUNTERS]):
                    m.next = "words"
                with m.If(is_[Opcode.READ] | is_[Opcode.READ_FLOOD]):
                    self._move(m, Move.ENCODE)
                    m.next = "bytes"
                with m.If(is_[Opcode.READ_EVENTS]):
                    m.d.sync += self.recorder.start.eq(1)
                    m.next = "events"
                with m.If(is_[Opcode.REPLAY]):
                    m.next = "gather"
        with m.State("words"), m.If(free):
            self._send(m, word, _WORD_BYTES)
            m.d.sync += index.eq(index + 1)
            with m.If(last_word):
                if Feature.FLASH in self._config.features:
                    m.d.sync += self.commits.identify.eq(is_[Opcode.INFO])
                m.next = "bytes"
        with m.State("bytes"), m.If(free):
            m.d.comb += self.bytes.ready.eq(1)
            with m.If(self.bytes.valid):
                self._send(m, self.bytes.payload, 1)
            with m.If(~self.coder.busy & ~self.commits.busy):
                m.next = "skip"
        with m.State("events"), m.If(free):
            m.d.comb += self.recorder.events.ready.eq(1)
            with m.If(self.recorder.events.valid):
                self._send(m, self.recorder.events.payload, layout.event_bytes)
            with m.If(~self.recorder.busy):
                m.next = "skip"

        # One replayed event is in flight at a time, which is still faster than the UART brings them.
        with m.State("gather"):
            m.d.comb += requests.ready.eq(1)
            with m.If(requests.valid):
                m.d.sync += [event.eq(Cat(event[8:], requests.payload.byte)), awaited.eq(awaited >> 1)]
                with m.If(requests.payload.end):
                    m.next = "close"
                with m.Elif(~awaited[1]):
                    m.next = "replay"
        with m.State("replay"), m.If(free):
            m.d.sync += [self.replayed.valid.eq(1), awaited.eq(-1)]
            m.next = "await answer"
        with m.State("await answer"), m.If(self.answers.valid):
            self._send(m, self.answers.payload, layout.answer_bytes)
            m.next = "gather"

    def _words(self, m: Module) -> None:
        """The payloads of INFO and COUNTERS. A word has the five clocks or more in which the last leaves."""
        config, index, is_info = self._config, self._index, self._is[Opcode.INFO]
        info: list[ValueLike] = list(self._description)
        m.d.comb += [self.acquisition.index.eq(index), self.commits.shown.eq(index - len(info) >> 1)]
        holding = registered(m, self.directory[self.commits.shown].holding, is_info, "holding")
        first_state, is_crc = len(info), index[0] != len(info) % 2
        info += [0] * 2 * config.blocks
        is_state = registered(m, within(index, first_state, len(info)), is_info, "is_state")
        if Feature.FLASH not in config.features:
            info += [self.identity.word_select(k, 32) for k in range(_IDENTITY_WORDS)]
        described = Mux(is_state, Mux(is_crc, self.commits.held_crc, holding), Array(info)[index])
        if not config.relaxed:
            described = registered(m, described, is_info, "described")
        with m.If(is_info | self._is[Opcode.COUNTERS]):
            m.d.sync += self._word.eq(Mux(is_info, described, self.acquisition.counter))
            m.d.sync += self._last_word.eq(index == Mux(is_info, len(info) - 1, len(Counters._fields) - 1))
