"""The AXI4-Lite registers of a front end, and what a driver writes to them."""

from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petlut.contract import runs
from petlut.contract.image import BlockImage
from petlut.contract.layout import WORD_BITS

ADDRESS_BITS = 7
BUSY = 0x80  # in STATUS, above the `ReplyStatus`


class Entry(NamedTuple):
    offset: int
    access: str  # "r", "w" or both
    meaning: str


class Register(Entry, Enum):
    """Each has 32 bits. The last six are fields of `protocol.Counters`."""

    LAYOUT = 0x00, "r", "The fingerprint of the images that this core takes"
    BLOCKS = 0x04, "r", "How many blocks it has"
    STATUS = 0x08, "r", "Bit 7 while it is busy; below that, the status of the last command"
    BLOCK = 0x0C, "rw", "The block that the registers below refer to"
    ADDRESS = 0x10, "rw", "The next word or bin for RUN, WORD and FLOOD, each of which moves it on"
    RUN = 0x14, "w", "Writes bits 0 to 15 to the spare bank, once more than bits 16 to 22 say"
    WORD = 0x18, "r", "A word of the image that the block is using"
    CRC = 0x1C, "rw", "The CRC that COMMIT expects of the spare bank"
    COMMIT = 0x20, "w", "Checks the spare bank and gives it to the block, with this holding"
    HOLDING = 0x24, "r", "What the block holds"
    HELD_CRC = 0x28, "r", "The CRC of the block's image"
    CLEAR = 0x2C, "w", "Empties the flood, and lets an acquisition take this many events"
    ACQUIRE = 0x30, "w", "1 floods the block's events, 3 only those inside the window, and 0 stops"
    FLOOD = 0x34, "r", "The counts in a bin of the flood"
    INVALID = 0x40, "r", "The block's events that had no position"
    UNIDENTIFIED = 0x44, "r", "Its other events while it had no table"
    OUTSIDE_WINDOW = 0x48, "r", "Its identified events outside the energy window"
    ACCEPTED = 0x4C, "r", "Its identified events inside the energy window"
    REMAINING = 0x50, "r", "Events that the acquisition may still take"
    FLOODED = 0x54, "r", "Events added to the flood"


def driver_words(image: BlockImage) -> NDArray[np.uint32]:
    """The layout's fingerprint, the image's CRC and the number of runs, then the values for RUN."""
    starts = runs.starts(image.words)
    values = (np.diff(starts) - 1) << WORD_BITS | image.words[starts[:-1]]
    return np.concatenate([[image.layout.fingerprint, image.crc, len(values)], values]).astype(np.uint32)
