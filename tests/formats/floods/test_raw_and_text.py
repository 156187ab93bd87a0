import numpy as np
import pytest

import petlut
from petlut import InputError, InputOptions, read_flood
from petlut_sim.detector import make_block


@pytest.fixture(scope="module")
def flood():
    return make_block("lyso9x6").flood(60_000, bits=7).astype(np.uint16)


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "<i4", ">u4", "<f4", ">f4", "<f8"])
def test_a_raw_layout_is_inferred_and_printed(tmp_path, flood, dtype, caplog):
    caplog.set_level("INFO")
    flood.astype(dtype).tofile(tmp_path / "a.bin")
    assert np.array_equal(read_flood(tmp_path / "a.bin"), flood)
    assert f"as 128x128 {'big' if '>' in dtype else 'little'}-endian" in caplog.text


@pytest.mark.parametrize("spare", [1, 16, 63, 512, 514, 4096])
@pytest.mark.parametrize("before", [False, True])
def test_an_offset_is_never_guessed(tmp_path, flood, spare, before):
    parts = [flood.tobytes(), bytes(spare)]
    (path := tmp_path / "a.raw").write_bytes(b"".join(parts[::-1] if before else parts))
    with pytest.raises(InputError, match=r"--raw-(offset|shape)"):
        read_flood(path)
    stated = InputOptions(raw_offset=spare * before, raw_shape=(128, 128) if spare == 514 else None)
    assert np.array_equal(read_flood(path, stated), flood)


def test_noise_and_waveforms_are_not_floods(tmp_path):
    waveform = 3000 + 1000 * np.sin(np.arange(1 << 16) / 900)
    for data in (np.random.default_rng(0).bytes(1 << 17), waveform.astype("<u2").tobytes(), b"\1" * 999):
        (tmp_path / "a.raw").write_bytes(data)
        with pytest.raises(InputError, match="not a kind of file that petlut reads"):
            read_flood(tmp_path / "a.raw")


def test_16_bit_counts_below_zero_are_told_from_full_bins(tmp_path, flood):
    subtracted = (flood - np.random.default_rng(0).poisson(0.3, flood.shape)).astype("<i2")
    full = np.where(flood == flood.max(), 65535, flood).astype("<u2")
    for counts in (subtracted, full):
        counts.tofile(tmp_path / "a.raw")
        assert np.array_equal(read_flood(tmp_path / "a.raw"), counts)


@pytest.mark.parametrize("shape", [(96, 128), (127, 128), (64, 128), (90, 100)])
def test_a_text_matrix_with_too_few_rows_must_be_vouched_for(tmp_path, flood, shape):
    np.savetxt(path := tmp_path / "cut.txt", part := flood[: shape[0], : shape[1]], "%d")
    with pytest.raises(InputError, match=f"may be cut.*--raw-shape {shape[0]}x{shape[1]}"):
        read_flood(path)
    assert np.array_equal(read_flood(path, InputOptions(raw_shape=shape)), part)


def listed(path, flood, place=lambda k: k, keep=slice(None), header="x,y,counts"):
    x, y = np.indices(flood.shape[::-1]).reshape(2, -1)
    np.savetxt(path, np.c_[place(x), place(y), flood[y, x]][keep], "%.4g", ",", header=header, comments="")
    return path


@pytest.mark.parametrize(
    ("place", "sparse"),
    [
        (lambda k: k, False),
        (lambda k: k + 1, False),
        (lambda k: (k + 0.5) / 64 - 1, False),
        (lambda k: k, True),
        (lambda k: k + 0.5, True),
    ],
)
def test_a_list_of_bins(tmp_path, flood, place, sparse):
    flood = np.pad(flood[9:-5, 7:-8], ((9, 5), (7, 8)))
    keep = flood.T.ravel() > 0 if sparse else slice(None)
    assert np.array_equal(read_flood(listed(tmp_path / "a.csv", flood, place, keep, "X,Y,Count")), flood)


def test_a_list_may_have_units_and_other_columns(tmp_path, flood):
    path = listed(tmp_path / "a.csv", flood, header="x,y,counts,remark\nmm,mm,-,")
    assert np.array_equal(read_flood(path), flood)


def test_a_list_whose_size_is_in_doubt_is_refused(tmp_path, flood):
    path, small = tmp_path / "a.csv", flood[14:114, 14:114]
    for arguments, message in (
        ((flood, lambda k: k, slice(128 * 112)), "may be cut"),
        ((flood, lambda k: k, slice(15_000)), "may be cut"),
        ((flood, lambda k: k, [*range(128 * 128), 5]), "line 16386: this bin is listed twice"),
        ((small, lambda k: k / 50 - 1, small.T.ravel() > 0), "edges are unknown"),
        ((small, lambda k: k, small.T.ravel() > 0), "--raw-shape"),
    ):
        with pytest.raises(InputError, match=message):
            read_flood(listed(path, *arguments))
    assert np.array_equal(read_flood(path, InputOptions(raw_shape=(100, 100))), small)


def test_a_flood_less_its_background_is_calibrated(cli, tmp_path, flood):
    rng = np.random.default_rng(0)
    (flood + rng.poisson(0.5, flood.shape) - rng.poisson(0.5, flood.shape)).astype(">i2").tofile(
        tmp_path / "a.raw"
    )
    assert cli("calibrate", tmp_path / "a.raw", "--grid", "9x6", "-o", tmp_path / "out").status == 0
    moved = petlut.load_table(tmp_path / "out/a.plut").table != petlut.calibrate(flood, "9x6").table
    assert flood[moved].sum() < 0.01 * flood.sum()
