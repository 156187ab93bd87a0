import json
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petlut.calibration.spectra.histograms import located
from petlut.contract.readout import Conversion, Readout, coordinate
from petlut.support.errors import InputError

codes = st.sampled_from([0, 1, 65535]) | st.integers(0, 65535)
four = st.tuples(codes, codes, codes, codes)


@given(four, four, st.permutations("ABCD"), st.integers(4, 10))
def test_positions_follow_the_definition(event, pedestals, corners, bits):
    charge = {
        corner: max(code - pedestal, 0)
        for corner, code, pedestal in zip(corners, event, pedestals, strict=True)
    }
    total = sum(charge.values())
    wanted = [
        min(int(Fraction(charge["A"] + charge[other], total) * 2**bits), 2**bits - 1) if total else 0
        for other in "BC"
    ]
    got = Readout(16, pedestals, "".join(corners)).positions(np.array([event], np.uint16), bits)
    assert [column.item() for column in got] == [*wanted, total]


def test_each_corner_alone_lands_in_its_own_corner():
    x, y, _ = Readout().positions(4095 * np.eye(4, dtype=int))
    assert (x.tolist(), y.tolist()) == ([255, 255, 0, 0], [255, 0, 255, 0])


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([[4096, 0, 0, 0]], "beyond the range of a 12-bit"),
        ([[-1, 0, 0, 0]], "negative"),
        ([[0.5, 0, 0, 0]], "whole numbers"),
        ([[np.nan, 0, 0, 0]], "whole numbers"),
        ([[np.inf, 0, 0, 0]], "beyond the range"),
        ([[1, 2, 3]], "rows of 4"),
    ],
)
def test_charges_are_never_wrapped_or_rounded(events, cause):
    with pytest.raises(InputError, match=cause):
        Readout().positions(events)


@pytest.mark.parametrize("fields", [{"adc_bits": 17}, {"pedestals": (0, 0, 0, 4096)}, {"corners": "AABC"}])
def test_an_impossible_readout_is_refused(fields):
    with pytest.raises(InputError):
        Readout(**fields)


def _bin(part, whole, bits):
    return min(int(Fraction(part, whole) * 2**bits), 2**bits - 1)


@given(four, four, st.integers(4, 10))
def test_a_row_and_column_network_divides_each_axis_by_its_own_sum(event, pedestals, bits):
    xp, xm, yp, ym = (max(code - pedestal, 0) for code, pedestal in zip(event, pedestals, strict=True))
    valid = xp + xm and yp + ym
    wanted = [_bin(xp, xp + xm, bits), _bin(yp, yp + ym, bits), xp + xm + yp + ym] if valid else [0, 0, 0]
    assert [column.item() for column in Readout(16, pedestals, kind="xy").positions([event], bits)] == wanted


@given(st.lists(codes, min_size=64, max_size=64).filter(any), st.integers(4, 10))
def test_the_widest_centroid_is_exact_in_the_model_and_in_the_kernel(event, bits):
    readout = Readout(16, kind="centroid", sensors=[(k % 16 * 3.2, k // 16 - 7) for k in range(64)])
    x = sum((8 + 16 * (k % 16)) * code for k, code in enumerate(event))
    y = sum((8 + 80 * (k // 16)) * code for k, code in enumerate(event))
    wanted = [_bin(x, 256 * sum(event), bits), _bin(y, 256 * sum(event), bits), sum(event)]
    events = np.array([event] * 19, np.uint16)
    for found in (readout.positions(events, bits), located(events, readout, bits)):
        assert np.array_equal(np.transpose(found), [wanted] * 19)


def test_the_division_is_exact_at_every_bins_edge():
    total = np.random.default_rng(0).integers(1, 1 << 30, 200)[:, None]
    total[::2] = np.maximum(total[::2] >> 10 << 10, 1024)
    for part in (-(-total * np.arange(1024) // 1024) - less for less in (0, 1)):
        part = np.maximum(part, 0)
        assert np.array_equal(coordinate(part, total, 10), np.minimum((part << 10) // total, 1023))


def test_recorded_values_become_codes_by_the_conversion():
    readout = Readout(kind="positions", conversion=Conversion((-1, -1, 10), (2 / 4096, 2 / 4096, -0.5)))
    codes = readout.codes([[0, -0.5, -40], [7, -7, 11], [np.nan, 0, -40]])
    assert codes.tolist() == [[2048, 1024, 100], [4095, 0, 0], [0, 0, 0]]
    assert np.transpose(readout.positions(codes)).tolist() == [[128, 64, 100], [0, 0, 0], [0, 0, 0]]
    assert Readout().codes([[-2, 0, 1, 2]]).tolist() == [[0, 0, 1, 2]]


def test_pedestals_are_stated_only_by_giving_them():
    assert not replace(Readout(), adc_bits=14).pedestals_stated
    assert replace(Readout(), pedestals=(0,)).pedestals_stated
    assert Readout().pedestals == (0, 0, 0, 0)


def test_a_readout_is_restored_whole_and_from_format_1():
    conversion = Conversion((1, 2, 3), (-0.1,) * 3)
    readout = Readout(10, (4, 5, 6), kind="centroid", sensors=[(0, 0), (0, 1), (1, 1)], conversion=conversion)
    assert Readout.restored(json.loads(json.dumps(readout.stored()))) == readout
    released = {"adc_bits": 14, "pedestals": [0, 0, 0, 0], "corners": "BADC", "form": "ratio"}
    assert Readout.restored(released) == Readout(14, (0,), "BADC")
    assert Readout.restored(released).pedestals_stated


def test_a_change_drops_what_it_outdates():
    old = Readout(12, (9,), "BADC", conversion=Conversion((0,) * 4, (0.1,) * 4))
    assert old.changed(adc_bits=12, kind="corners", sensors=()) == old
    assert old.changed(kind="xy") == Readout(kind="xy")
    assert old.changed(adc_bits=14) == Readout(14, corners="BADC")
    assert Readout(pedestals=(9,)).changed(adc_bits=14).pedestals == (9, 9, 9, 9)
