"""The whole `FrontEnd`, through its pins: commands, live events and acquisition.

Its tables outlive a reset, so each test loads those that it relies on, and the last block stays empty.
"""

from collections.abc import Iterator

import cocotb
import numpy as np
from cocotb.handle import HierarchyObject
from numpy.typing import NDArray

from petlut.contract import protocol, runs
from petlut.contract.protocol import Collect, Holding, Opcode, ReplyStatus, Request
from petlut_sim.benches.harness import (
    RESULT_FIELDS,
    expected_results,
    random_events,
    random_image,
)
from petlut_sim.benches.host import IDENTITY, Host


@cocotb.test()
async def says_what_it_is_and_identifies_nothing_without_a_table(dut: HierarchyObject) -> None:
    host = await Host.attach(dut)
    config, info = host.config, await host.info()
    assert info.description == config.description
    assert info.blocks == ((Holding.NOTHING, 0),) * config.blocks
    assert bytes.fromhex(info.identity)[:8] == IDENTITY.to_bytes(8, "big" if host.has_flash else "little")
    assert host.get("loaded") == 0
    events, results = random_events(config, host.rng, 50), host.watch("results", RESULT_FIELDS)
    await host.send("events", host.event_fields, events)
    assert await results.gathered(50) == expected_results(config.layout, [], events)
    assert host.get("idle")


@cocotb.test()
async def a_table_goes_in_through_the_uart_and_answers_replayed_events(dut: HierarchyObject) -> None:
    host = await Host.attach(dut)
    layout = host.config.layout
    image, events = random_image(layout, 1, noise=False), random_events(host.config, host.rng, 24)[:, :-2]
    await host.write(image)
    assert (
        await host.ask(Request(Opcode.COMMIT, 0, image.crc ^ 1, Holding.VOLATILE))
    ).status == ReplyStatus.BAD_CRC
    assert host.get("loaded") == 0
    for _ in range(2):
        await host.do(Opcode.COMMIT, 0, image.crc, Holding.VOLATILE)
    assert (await host.info()).blocks == ((Holding.VOLATILE, image.crc), *[(0, 0)] * (host.config.blocks - 1))
    assert await host.read(Opcode.READ, 0, layout.size) == image.words.tolist()

    # Live events fill the stalled result port, and replayed ones must neither wait nor join them.
    live, results = random_events(host.config, host.rng, 150), host.watch("results", RESULT_FIELDS, stalls=1)
    sending = cocotb.start_soon(host.send("events", host.event_fields, live))
    payload = await host.do(Opcode.REPLAY, payload=protocol.pack_events(events[:4], layout) + b"?")
    results.stalls = 0.8
    payload += await host.do(Opcode.REPLAY, payload=protocol.pack_events(events[4:], layout))
    assert np.array_equal(protocol.unpack_answers(payload, layout), image.answers(events))
    await sending
    assert await results.gathered(len(live)) == expected_results(layout, [image], live)


@cocotb.test()
async def a_table_changes_between_two_events_at_full_rate(dut: HierarchyObject) -> None:
    host = await Host.attach(dut)
    layout = host.config.layout
    old, new = (random_image(layout, seed, noise=False) for seed in (2, 3))
    await host.load(0, old)
    await host.write(new)
    results, pool = host.watch("results", RESULT_FIELDS), random_events(host.config, host.rng, 997)
    sent: list[NDArray[np.int64]] = []
    pool[:, -2], ones = 0, runs.encode([1] * len(layout.settings))

    async def commit_then_overwrite_the_old_bank() -> None:
        await host.do(Opcode.COMMIT, 0, new.crc, Holding.VOLATILE)
        await host.do(Opcode.WRITE, value=layout.settings[0].start, payload=ones)

    def traffic() -> Iterator[NDArray[np.int64]]:
        while not updating.done():
            sent.append(pool[len(sent) % len(pool)])
            yield sent[-1]

    updating = cocotb.start_soon(commit_then_overwrite_the_old_bank())
    clocks = await host.send("events", host.event_fields, traffic())
    await updating
    got = await results.gathered(len(sent))
    before, after = (expected_results(layout, [image], np.array(sent)) for image in (old, new))
    switch = next(k for k, row in enumerate(got) if row != before[k])
    assert switch > (10 if host.config.serial else 100)
    assert got[switch:] == after[switch:]
    assert len(sent) > 0.93 * clocks or host.config.serial


@cocotb.test()
async def an_acquisition_accounts_for_every_event(dut: HierarchyObject) -> None:
    host = await Host.attach(dut)
    config, layout = host.config, host.config.layout
    image = random_image(layout, 4, noise=False)
    for holding, flags in (
        (Holding.READOUT, Collect.FLOOD),
        (Holding.VOLATILE, Collect.FLOOD | Collect.IN_WINDOW),
    ):
        await host.load(0, image, holding)
        events = random_events(config, host.rng, 600)
        events[100:200] = events[100]
        own = events[events[:, -2] == 0, :-2]
        answers, limit = image.answers(own, has_table=holding == Holding.VOLATILE), len(own) - 7
        before = await host.counters(0)
        await host.do(Opcode.CLEAR, value=limit)
        await host.do(Opcode.ACQUIRE, count=flags | Collect.EVENTS)
        assert (host.get("acquiring"), host.get("recording")) == (1, 1)
        await host.do(Opcode.REPLAY, payload=protocol.pack_events(own[:3], layout))
        assert await host.send("events", host.event_fields, events) == len(events) or config.serial
        assert (await host.ask(Request(Opcode.READ_FLOOD, count=1))).status == ReplyStatus.BUSY
        assert not host.get("acquiring")
        await host.do(Opcode.ACQUIRE)

        counted = (answers.in_window if Collect.IN_WINDOW in flags else ~answers.invalid)[:limit]
        bins = (answers.y << layout.coord_bits | answers.x)[:limit][counted]
        assert (
            await host.read(Opcode.READ_FLOOD, 0, layout.bins)
            == np.bincount(bins, None, layout.bins).tolist()
        )
        recorded = await host.do(Opcode.READ_EVENTS, count=1000)
        assert np.array_equal(protocol.unpack_events(recorded, layout), own[: config.record_events])
        outcomes = np.select([answers.in_window, answers.identified, ~answers.invalid], [3, 2, 1])
        counters = await host.counters(0)
        assert np.subtract(counters, before)[:4].tolist() == np.bincount(outcomes, None, 4).tolist()
        assert counters[4:] == (0, len(bins), limit - config.record_events)


@cocotb.test()
async def bad_requests_are_refused_and_noise_is_ignored(dut: HierarchyObject) -> None:
    host = await Host.attach(dut)
    config, size = host.config, host.config.layout.size
    refusals = [
        (Request(0x7F), ReplyStatus.UNSUPPORTED),
        (Request(Opcode.PING, config.blocks), ReplyStatus.BAD_ARGUMENT),
        (Request(Opcode.READ, config.blocks - 1, 0, 1), ReplyStatus.NO_TABLE),
        (Request(Opcode.READ, 0, 0, 0), ReplyStatus.BAD_ARGUMENT),
        (Request(Opcode.READ, 0, size - 1, 2), ReplyStatus.BAD_ARGUMENT),
        (Request(Opcode.READ, 0, 1 << 31, 1), ReplyStatus.BAD_ARGUMENT),
        (Request(Opcode.READ_FLOOD, 0, config.layout.bins, 1), ReplyStatus.BAD_ARGUMENT),
        (Request(Opcode.READ_EVENTS, 0, 1, 1), ReplyStatus.BAD_ARGUMENT),
        (Request(Opcode.WRITE, 0, size, payload=b"\0\0"), ReplyStatus.BAD_ARGUMENT),
        (Request(Opcode.WRITE, 0, size - 1, payload=b"\1\0"), ReplyStatus.BAD_ARGUMENT),
        (Request(Opcode.WRITE, 0, size - 1, payload=b"\0\0\0\0"), ReplyStatus.BAD_ARGUMENT),
        (Request(Opcode.WRITE, payload=b"\x80\0"), ReplyStatus.BAD_ARGUMENT),
        (Request(Opcode.COMMIT, count=Holding.NOTHING), ReplyStatus.BAD_ARGUMENT),
        (Request(Opcode.COMMIT, count=4), ReplyStatus.BAD_ARGUMENT),
        (Request(Opcode.ACQUIRE, count=8), ReplyStatus.BAD_ARGUMENT),
    ]
    if not host.has_flash:
        refusals.append((Request(Opcode.COMMIT, count=Holding.STORED), ReplyStatus.UNSUPPORTED))
    for request, status in refusals:
        await host.say(host.rng.bytes(5) + request.encode(0)[:-4])
        assert (await host.ask(request))[1:] == (status, b""), request
    await host.do(Opcode.PING, payload=b"ignored")
