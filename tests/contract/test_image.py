"""The ROM layout, the energy arithmetic, and the image that holds both."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petlut.contract import energy, rom
from petlut.contract.image import BlockImage
from petlut.contract.layout import Layout
from petlut.contract.readout import Readout
from petlut.support.errors import InputError

LAYOUT = Layout(adc_bits=12, coord_bits=4, crystal_bits=2)
QUADRANTS = np.kron([[0, 1], [2, 3]], np.ones((8, 8), int))


def test_words_are_the_narrowest_that_fit():
    assert [rom.id_bits(n) for n in (2, 36, 64, 65, 256, 257, 1600)] == [1, 6, 6, 7, 8, 9, 11]
    assert rom.pack([1, 255], 8) == b"\x01\xff"
    assert rom.pack([1, 256], 9) == b"\x01\x00\x00\x01"
    with pytest.raises(InputError, match="do not fit"):
        rom.pack([64], 6)


def test_the_address_is_y_then_x():
    table = np.zeros((16, 16), int)
    table[3, 5] = 1
    assert np.flatnonzero(rom.words(table)).tolist() == [3 * 16 + 5]


@given(st.integers(4, 16), st.floats(1 / 256, 1))
def test_a_photopeak_is_scaled_to_511_kev(adc_bits, share):
    peak = max(1, round(share * (4 << adc_bits)))
    assert abs(energy.kev(peak, energy.gains([peak], adc_bits), adc_bits).item() - 511) <= 1


def test_energy_rounds_halves_up_and_saturates():
    assert energy.kev([1, 1, 16380], [4095, 4096, 65535], 12).tolist() == [0, 1, 4095]


def test_a_crystal_without_a_photopeak_takes_the_median():
    assert energy.gains([1000, np.nan, 2000, 4000], 12).tolist() == [4186, 2093, 2093, 1047]
    assert energy.gains([np.nan], 12).tolist() == [0]


@pytest.mark.parametrize("peak", [0, -5, 63, 16385, np.inf])
def test_a_gain_that_does_not_fit_is_refused(peak):
    with pytest.raises(InputError, match="Crystal 1"):
        energy.gains([2000, peak], 12)


@given(st.permutations("ABCD"), st.tuples(*[st.integers(0, 4095)] * 4))
def test_an_image_gives_back_what_it_was_built_from(corners, pedestals):
    readout = Readout(12, pedestals, "".join(corners))
    image = BlockImage.build(LAYOUT, QUADRANTS, readout, [2000] * 4, (425, 650))
    assert (image.readout, image.window, image.table.tolist()) == (readout, (425, 650), QUADRANTS.tolist())


def test_answers_worked_out_on_paper():
    image = BlockImage.build(
        LAYOUT, QUADRANTS, Readout(pedestals=(10, 0, 0, 0)), [1000, 2000] * 2, (500, 520)
    )
    answers = image.answers([[10, 2000, 0, 0], [10, 0, 2000, 0], [9, 0, 0, 0]])
    assert np.transpose(answers).tolist() == [
        [15, 0, 1, 511, False, True, True],
        [0, 15, 2, 1022, False, True, False],
        [0, 0, 0, 0, True, False, False],
    ]


def test_the_window_is_off_without_gains():
    answers = BlockImage.build(LAYOUT, QUADRANTS, window=(425, 650)).answers([[1, 2, 3, 4]])
    assert (answers.energy.item(), answers.in_window.item()) == (0, True)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ({"table": QUADRANTS + 1}, "5 crystals, but the board holds 4"),
        ({"table": QUADRANTS - 1}, "crystal id"),
        ({"table": np.zeros((32, 32), int)}, "5 coordinate bits"),
        ({"table": np.zeros((20, 20), int)}, "power of two"),
        ({"readout": Readout(14)}, "14-bit"),
        ({"photopeaks": [2000], "window": (650, 425)}, "runs upwards"),
    ],
)
def test_what_does_not_fit_is_refused(contents, cause):
    with pytest.raises(InputError, match=cause):
        BlockImage.build(LAYOUT, **contents)


def test_boundaries_hold_a_smaller_grid_and_refuse_an_island():
    layout = Layout(12, 4, 4, (3, 5))
    image = BlockImage.build(layout, QUADRANTS, columns=2)
    assert image.region("column_starts").tolist() == [8] * 16 + [16] * 48
    assert np.array_equal(image.table, QUADRANTS)
    island = QUADRANTS.copy()
    island[2, 2] = 1
    for table, columns in ((island, 2), (QUADRANTS, 6), (QUADRANTS, 1)):
        with pytest.raises(InputError, match="not the boundaries"):
            BlockImage.build(layout, table, columns=columns)
