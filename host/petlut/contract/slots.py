"""Images in SPI NOR flash: two slots a block, and the rule that picks one at power-up."""

import struct
from dataclasses import dataclass

from petlut.contract import rom, runs
from petlut.contract.image import BlockImage
from petlut.contract.layout import Layout
from petlut.support.errors import InputError

PAGE = 256
SECTOR = 4096
ERASED = b"\xff"
BODY_AT = PAGE

_HEADER = struct.Struct("<8sII")
_CRC = struct.Struct("<I")
_ONES = 0xFFFF_FFFF


@dataclass(frozen=True)
class Slots:
    """Where a board with this `layout` keeps its images, from the flash address `base` upwards.

    A slot's first page holds the header: signature, sequence number, and that number's complement.
    Erasing only sets bits and programming only clears them, so neither leaves a false pair when cut short.
    The body, from the second page, is the image's CRC and then its runs.
    """

    layout: Layout
    base: int

    @property
    def signature(self) -> bytes:
        """Format 1 is for plain tables of four corners, and format 2 for all other layouts."""
        layout = self.layout
        if layout.variant:
            return b"PLU2" + _CRC.pack(layout.fingerprint)
        return b"PLUT" + bytes([1, layout.adc_bits, layout.coord_bits, layout.crystal_bits])

    @property
    def size(self) -> int:
        """Whole sectors, enough for an image in which no two neighbours are equal."""
        regions = self.layout.regions.values()
        longest = sum(region.words * (1 + rom.whole_bytes(region.bits)) for region in regions)
        return -(-(BODY_AT + _CRC.size + longest) // SECTOR) * SECTOR

    def address(self, block: int, slot: int) -> int:
        return self.base + (2 * block + slot) * self.size

    def encode(self, image: BlockImage, sequence: int) -> bytes:
        """The bytes of a slot, as far as they are programmed."""
        header = _HEADER.pack(self.signature, sequence, sequence ^ _ONES)
        return header.ljust(BODY_AT, ERASED) + _CRC.pack(image.crc) + runs.encode(image.words)

    def boot(self, flash: bytes, block: int) -> BlockImage | None:
        """The image that a board loads for `block`, given its flash from address 0: the newest whole one."""
        whole = []
        for slot in range(2):
            data = flash[self.address(block, slot) :][: self.size].ljust(self.size, ERASED)
            signature, sequence, complement = _HEADER.unpack_from(data)
            if signature != self.signature or sequence ^ complement != _ONES:
                continue
            try:
                image = BlockImage(self.layout, runs.decode(data[BODY_AT + _CRC.size :], self.layout.size))
            except InputError:
                continue
            if (image.crc,) == _CRC.unpack_from(data, BODY_AT):
                whole.append((sequence, image))
        return max(whole, key=lambda entry: entry[0])[1] if whole else None
