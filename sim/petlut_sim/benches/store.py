"""The flash store of a `FrontEnd`, against the host's model of the slots and a strict flash chip."""

import cocotb
import numpy as np
from cocotb.handle import HierarchyObject
from numpy.typing import NDArray

from petlut.contract.image import BlockImage
from petlut.contract.protocol import Holding, Opcode, ReplyStatus, Request
from petlut.contract.slots import BODY_AT
from petlut_sim.benches.harness import random_image
from petlut_sim.benches.host import Host
from petlut_sim.virtual import nor


def _slot(host: Host, block: int, slot: int) -> NDArray[np.uint8]:
    slots = host.config.slots
    return host.flash.memory[slots.address(block, slot) :][: slots.size]


def _holds(host: Host, block: int, slot: int, image: BlockImage, sequence: int) -> bool:
    return _slot(host, block, slot).tobytes().startswith(host.config.slots.encode(image, sequence))


def _put(host: Host, slot: int, image: BlockImage, sequence: int) -> None:
    encoded = np.frombuffer(host.config.slots.encode(image, sequence), np.uint8)
    _slot(host, 0, slot)[: len(encoded)] = encoded


async def _boots(host: Host, image: BlockImage) -> None:
    await host.reset()
    assert (await host.info()).blocks[0] == (Holding.STORED, image.crc)
    modelled = host.config.slots.boot(host.flash.memory.tobytes(), 0)
    assert modelled and modelled.crc == image.crc


@cocotb.test()
@cocotb.parametrize(part=[nor.WINBOND, nor.ISSI])
async def the_identity_is_as_long_as_the_chips_own(dut: HierarchyObject, part: nor.Part) -> None:
    host = await Host.attach(dut, part=part)
    identity = (await host.info()).identity
    assert identity == {8: "0123456789abcdef" + "ff" * 8, 16: "00" * 8 + "0123456789abcdef"}[part.id_bytes]


@cocotb.test()
async def updates_alternate_between_the_slots(dut: HierarchyObject) -> None:
    host = await Host.attach(dut)
    block = host.config.blocks - 1
    for sequence in (1, 2, 3):
        image = random_image(host.config.layout, sequence, noise=False)
        await host.load(block, image, Holding.STORED)
        assert _holds(host, block, (sequence - 1) % 2, image, sequence)
    operations = len(host.flash.operations)
    await host.do(Opcode.COMMIT, block, image.crc, Holding.STORED)
    assert len(host.flash.operations) == operations, "a repeated COMMIT writes nothing"
    assert (await host.info()).blocks[block] == (Holding.STORED, image.crc)

    host.flash.write_protected = True
    await host.write(refused := random_image(host.config.layout, 4, noise=False))
    reply = await host.ask(Request(Opcode.COMMIT, block, refused.crc, Holding.STORED))
    assert reply.status == ReplyStatus.FLASH_FAILED
    assert (await host.info()).blocks[block] == (Holding.VOLATILE, image.crc)


@cocotb.test()
async def the_newest_whole_slot_boots_and_is_never_overwritten(dut: HierarchyObject) -> None:
    host = await Host.attach(dut)
    older, newer, update = (random_image(host.config.layout, seed, noise=False) for seed in (5, 6, 7))
    await host.info()
    _put(host, 1, older, 0xFFFF)
    _put(host, 0, newer, 0x10000)
    for offset in (7, 9, 15, BODY_AT):  # The signature, the sequence number, its complement and the CRC.
        if offset in (7, BODY_AT):
            await _boots(host, newer)
        _slot(host, 0, 0)[offset] ^= 0x80
        await _boots(host, older)
        _slot(host, 0, 0)[offset] ^= 0x80

    _slot(host, 0, 0)[BODY_AT + 5] ^= 1
    await _boots(host, older)
    await host.load(0, update, Holding.STORED)
    assert _holds(host, 0, 1, older, 0xFFFF)
    assert _holds(host, 0, 0, update, 0x10001)
