import numpy as np
import pytest

from petlut_sim.virtual.nor import SIZE, FlashMisuseError, NorFlash, blank


class Master:
    def __init__(self):
        self.chip = NorFlash(blank(), unique_id=0x0123456789ABCDEF)
        self.now = 0.0

    def send(self, text, read=0, spare_bits=0):
        sent, answer = bytes.fromhex(text) + bytes(read), b"\xff"
        while len(answer) < len(sent):
            answer += self.chip.answer(sent[: len(answer)], self.now)
        self.chip.deselect(sent, spare_bits, self.now)
        return answer[len(sent) - read : len(sent)].hex()

    def write(self, text):
        self.send("06")
        try:
            self.send(text)
        finally:
            self.now += 1


@pytest.fixture
def spi():
    return Master()


def test_identities(spi):
    assert spi.send("9f", 3) == "ef4018"
    assert spi.send("4b 00000000", 8) == "0123456789abcdef"
    assert spi.send("ab 000000", 2) == "1717"


def test_reads_cross_pages_and_roll_over(spi):
    spi.write("02 ffffff 12")
    spi.write("02 000000 34")
    spi.write("02 000100 56")
    assert spi.send("03 ffffff", 258) == spi.send("0b ffffff 00", 258) == "1234" + "ff" * 255 + "56"


@pytest.mark.parametrize(
    ("code", "size", "seconds"), [("20", 0x1000, 0.045), ("52", 0x8000, 0.12), ("d8", 0x10000, 0.15)]
)
def test_an_erase_takes_its_time_and_clears_its_aligned_unit_alone(spi, code, size, seconds):
    spi.chip.memory[:] = 0
    spi.send("06")
    spi.send(f"{code} 010123")
    spi.now = seconds * 0.99
    assert spi.send("05", 2) == "0303"
    with pytest.raises(FlashMisuseError, match="busy"):
        spi.send("03 000000", 1)
    spi.now = seconds * 1.01
    assert spi.send("05", 1) == "00"
    assert np.array_equal(np.flatnonzero(spi.chip.memory), np.arange(0x10000, 0x10000 + size))


def test_a_program_only_clears_bits(spi):
    spi.write("02 000010 f0")
    with pytest.raises(FlashMisuseError, match="not erased"):
        spi.write("02 000010 3c")
    assert spi.send("03 000010", 1) == "30"


def test_a_program_wraps_within_its_page(spi):
    with pytest.raises(FlashMisuseError, match="wrapped"):
        spi.write("02 0001ff aabb")
    assert (spi.send("03 0001ff", 2), spi.send("03 000100", 1)) == ("aaff", "bb")


@pytest.mark.parametrize(
    ("before", "text", "spare_bits", "message"),
    [
        ([], "02 000000 00", 0, "without a write enable"),
        (["06", "04"], "20 000000", 0, "without a write enable"),
        (["06"], "02 000000 00", 3, "middle of a byte"),
        (["06"], "20 000000 00", 0, "5 bytes long"),
        (["06", "b9"], "02 000000 00", 0, "powered down"),
        (["06"], "c7", 0, "does not have"),
    ],
)
def test_what_the_part_would_ignore_is_an_error(spi, before, text, spare_bits, message):
    for earlier in before:
        spi.send(earlier)
    with pytest.raises(FlashMisuseError, match=message):
        spi.send(text, spare_bits=spare_bits)
    assert not spi.chip.operations


def test_a_power_cut_leaves_an_erase_partly_done(spi):
    spi.chip.memory[:] = np.zeros(SIZE, np.uint8)
    spi.send("06")
    spi.send("20 000000")
    spi.chip.power_off(0.045 / 4)
    assert np.unpackbits(spi.chip.memory[:4096]).mean() == pytest.approx(0.25, abs=0.01)
    assert not spi.chip.memory[4096:].any()


def test_a_chip_that_starts_asleep_takes_three_microseconds_to_wake():
    chip = NorFlash(blank(), asleep=True)
    for now in (0, 12e-6):
        with pytest.raises(FlashMisuseError, match="powered down"):
            chip.deselect(b"\x06", 0, now)
        chip.deselect(b"\xab", 0, now + 10e-6)
    chip.deselect(b"\x06", 0, 14e-6)
