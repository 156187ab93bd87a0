"""The shapes of what passes between components."""

from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from petlut.contract.layout import WORD_BITS, Layout
from petlut.contract.protocol import Holding
from petlut_fpga.config import Config

Spi = wiring.Signature({"cs_n": Out(1, init=1), "sck": Out(1), "copi": Out(1), "cipo": In(1)})


def charges(layout: Layout) -> data.StructLayout:
    return data.StructLayout(layout.event_fields)


def answer(layout: Layout) -> data.StructLayout:
    return data.StructLayout(layout.answer_fields)


def label(config: Config) -> dict[str, int]:
    """What an event's result repeats. `last` is AXI4-Stream's end of a packet."""
    last = {"last": 1} if config.control == "axi-lite" else {}
    return {"block": config.block_bits, "tag": config.tag_bits, **last}


def event(config: Config) -> data.StructLayout:
    return data.StructLayout({**config.layout.event_fields, **label(config)})


def result(config: Config) -> data.StructLayout:
    return data.StructLayout({**config.layout.answer_fields, **label(config)})


def address(layout: Layout) -> range:
    """Of a word in an image or in the flood."""
    return range(max(layout.size, layout.bins))


def bank_number(config: Config) -> range:
    """Every block has a bank, and one more is spare."""
    return range(config.blocks + 1)


def directory(config: Config) -> data.ArrayLayout:
    """For each block, the bank that serves it and what that holds."""
    entry = data.StructLayout({"bank": bank_number(config), "holding": range(len(Holding))})
    return data.ArrayLayout(entry, config.blocks)


def access(layout: Layout) -> wiring.Signature:
    """Reads or writes one word of an image or a flood in each clock with both `request` and `granted`.

    Words that were read come back in order, some clocks later, each with `returned`.
    """
    return wiring.Signature(
        {
            "request": Out(1),
            "granted": In(1),
            "write": Out(1),
            "address": Out(address(layout)),
            "write_data": Out(WORD_BITS),
            "returned": In(1),
            "read_data": In(WORD_BITS),
        }
    )
