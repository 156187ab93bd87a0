import numpy as np
import pytest

from petlut.contract.energy import MAX_KEV, bend, gain_shift, gains, kev, photopeaks_of, totals_at


@pytest.mark.parametrize("adc_bits", [4, 12, 16])
def test_a_straight_scale_is_one_rounded_product(adc_bits):
    rng = np.random.default_rng(adc_bits)
    total, gain = rng.integers(4 << adc_bits, size=10_000), rng.integers(1 << 16, size=10_000) >> 3
    expected = np.minimum(np.floor(total * gain / 2 ** gain_shift(adc_bits) + 0.5), MAX_KEV)
    assert np.array_equal(kev(total, gain, adc_bits), expected)


@pytest.mark.parametrize("cells", [20_000, 5_000, 2_600])
def test_a_saturated_sipm_reads_true(cells):
    energies = np.array([100, 307, 511, 662, 1275])
    light = np.outer([3.0, 4.0, 4.4], energies)
    signal = cells * (1 - np.exp(-light / cells))
    peaks, lost = signal[:, 2], 1 - signal[:, 2] / light[:, 2]
    read = kev(np.rint(signal), gains(peaks, 12, lost)[:, None], 12, bend(peaks, 12, lost))
    assert read / energies == pytest.approx(1, rel=0.006)
    assert totals_at(energies, peaks, lost) == pytest.approx(signal, rel=1e-4)


def test_energy_never_falls_as_the_total_rises():
    assert (np.diff(kev(np.arange(16_384), 1500, 12, 2500)) >= 0).all()


@pytest.mark.parametrize("word", [0, 1, 700, 2500, 4000])
def test_words_survive_their_way_through_photopeaks(word):
    words = np.random.default_rng(word).integers(1500, 6000, 400)
    peaks, lost = photopeaks_of(words, word, 12)
    assert np.array_equal(gains(peaks, 12, lost), words)
    assert bend(peaks, 12, lost) == word
