import numpy as np
import pytest

from petlut.contract.energy import MAX_KEV, bends, gain_shift, gains, kev
from petlut.support.errors import InputError


@pytest.mark.parametrize("adc_bits", [4, 12, 16])
def test_a_straight_scale_is_one_rounded_product(adc_bits):
    rng = np.random.default_rng(adc_bits)
    total, gain = rng.integers(4 << adc_bits, size=10_000), rng.integers(1 << 16, size=10_000) >> 3
    expected = np.minimum(np.floor(total * gain / 2 ** gain_shift(adc_bits) + 0.5), MAX_KEV)
    assert np.array_equal(kev(total, gain, adc_bits), expected)


@pytest.mark.parametrize("cells", [20_000, 5_000, 2_600])
def test_a_saturated_sipm_reads_true(cells):
    energies = np.array([100, 307, 511, 662, 1275])
    signal = cells * (1 - np.exp(-4.0 * energies / cells))
    lost = 1 - signal[2] / (4 * 511)
    read = kev(np.rint(signal), gains(signal[2], 12, lost), 12, bends(lost))
    assert read == pytest.approx(energies, rel=0.006)


def test_energy_never_falls_as_the_total_rises():
    assert (np.diff(kev(np.arange(16_384), 1500, 12, bends(0.4))) >= 0).all()


def test_saturation_beyond_the_bend_word_is_refused():
    with pytest.raises(InputError, match="not 70%"):
        bends([0.1, 0.7])
