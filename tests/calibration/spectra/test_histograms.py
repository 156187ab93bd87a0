import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from petlut.calibration.spectra.histograms import flood_from_events
from petlut.contract.readout import Readout


@given(st.integers(4, 16), st.integers(4, 10), st.permutations("ABCD"), st.integers(0, 99))
def test_the_flood_is_the_histogram_of_the_boards_positions(adc_bits, bits, corners, seed):
    rng = np.random.default_rng(seed)
    readout = Readout(adc_bits, tuple(rng.integers(9, size=4).tolist()), "".join(corners))
    events = rng.integers(1 << adc_bits, size=(300, 4)) * rng.integers(2, size=(300, 4))
    x, y, total = readout.positions(events, bits)
    expected = np.zeros((1 << bits, 1 << bits), int)
    np.add.at(expected, (y, x), total > 0)
    assert np.array_equal(flood_from_events([events[:7], events[7:]], readout, bits), expected)
