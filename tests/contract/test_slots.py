from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from petlut.contract.image import BlockImage
from petlut.contract.layout import Circuit, Layout
from petlut.contract.readout import Readout
from petlut.contract.slots import BODY_AT, Slots

SLOTS = Slots(Layout(10, 5, 4), base=4096)
# Flash format 1: the first slot of block 0. This file never changes.
FROZEN = Path(__file__).with_name("flash-slot-v1.bin")


def image(fill):
    return BlockImage.build(SLOTS.layout, np.full((32, 32), fill))


def flash(*slots):
    return b"\xff" * SLOTS.base + b"".join(slot.ljust(SLOTS.size, b"\xff") for slot in slots)


def test_the_first_flash_format_still_opens_whole():
    loaded = SLOTS.boot(flash(FROZEN.read_bytes()), 0)
    assert np.array_equal(loaded.table, np.kron(np.arange(16).reshape(4, 4), np.ones((8, 8))))
    assert loaded.readout == Readout(10, (1, 2, 3, 300), "BDAC")
    assert loaded.gains.tolist() == [round(511 * 2048 / peak) for peak in range(1000, 1160, 10)]
    assert loaded.window == (425, 650)


def test_slots_stay_where_the_first_format_put_them():
    assert Slots(Layout(12, 8, 6), 0xA80000).address(3, 1) == 0xA80000 + 7 * 132 * 1024
    assert Slots(Layout(12, 8, 9), 0).size == 196 * 1024


def test_the_newest_whole_slot_wins():
    old, new = SLOTS.encode(image(1), 7), SLOTS.encode(image(2), 8)
    assert SLOTS.boot(flash(old, new), 0).crc == SLOTS.boot(flash(new, old), 0).crc == image(2).crc
    assert SLOTS.boot(flash(old, new), 1) is None
    for at in [*range(16), *range(BODY_AT, len(new))]:
        damaged = new[:at] + bytes([new[at] ^ 0x80]) + new[at + 1 :]
        assert SLOTS.boot(flash(damaged, old), 0).crc == image(1).crc


def test_the_second_flash_format_still_opens_whole():
    """A 2x3 table in the boundaries of 4x4, for a centroid, with a bent scale. This file never changes."""
    slots = Slots(Layout(10, 5, 4, (4, 4), Circuit("centroid", ((8, 8), (248, 8), (128, 248)))), base=0)
    loaded = slots.boot(FROZEN.with_name("flash-slot-v2.bin").read_bytes(), 0)
    y, x = np.indices((32, 32))
    assert np.array_equal(loaded.table, (y >= 10 + x // 4) * 3 + (x + y // 8) // 12)
    assert (loaded.readout.pedestals, loaded.window, loaded.bend) == ((1, 2, 300), (425, 650), 1049)
    assert loaded.gains[:7].tolist() == [755] * 6 + [0]
    assert slots.address(1, 1) == 3 * 4096
    for other in ({"max_grid": (2, 6)}, {"circuit": Circuit("centroid", ((8, 8), (248, 8), (120, 248)))}):
        assert Slots(replace(slots.layout, **other), 0).boot(slots.encode(loaded, 1), 0) is None


@pytest.mark.parametrize(
    "layout", [Layout(12, 9, 10, (23, 23)), Layout(12, 8, 6), Layout(16, 8, 9), Layout(16, 6, 11)]
)
def test_an_incompressible_image_fits(layout):
    words = (0xFFFF - np.arange(layout.size) % 2).astype(np.uint16)
    for region in layout.regions.values():
        words[region.start : region.end] &= (1 << region.bits) - 1
    slots = Slots(layout, 0)
    assert len(slots.encode(BlockImage(layout, words), 1)) <= slots.size
