from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petlut.contract.readout import Readout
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
