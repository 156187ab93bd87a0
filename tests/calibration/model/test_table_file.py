import hashlib
import json
import struct
import zlib
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

import petlut
from petlut.formats.container import packed, read_container
from petlut_sim.detector import make_block
from petlut_sim.families import FAMILIES

FROZEN = Path(__file__).parent / "frozen" / "format-1.plut"


def calibrated():
    readout = petlut.Readout(14, (10, 20, 30, 40), "BADC", "difference")
    block = replace(make_block(FAMILIES["bgo6"].with_grid((2, 3))), readout=readout)
    corrections = petlut.Corrections({1: tuple(block.centres()[1].round())})
    return petlut.calibrate_events(
        block.events(20_000).charges, (2, 3), readout, bits=6, corrections=corrections
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "block.plut"
    petlut.save_table(calibrated(), path)
    return path


def same(first, second):
    if hasattr(first, "__dataclass_fields__"):
        return all(same(getattr(first, each.name), getattr(second, each.name)) for each in fields(first))
    return np.array_equal(first, second, equal_nan=True) if isinstance(first, np.ndarray) else first == second


def test_everything_comes_back_and_the_bytes_repeat(saved, tmp_path):
    loaded = petlut.load_table(saved)
    assert loaded.energy is not None
    assert same(loaded, calibrated())
    for calibration in (loaded, calibrated()):
        petlut.save_table(calibration, tmp_path / "again.plut")
        assert (tmp_path / "again.plut").read_bytes() == saved.read_bytes()


def test_a_file_of_format_1_opens_whole():
    old = petlut.load_table(FROZEN)
    assert (old.grid, old.status, old.method) == ((2, 3), "ok", "lattice")
    assert old.readout == petlut.Readout(14, (10, 20, 30, 40), "BADC", "difference")
    assert list(old.corrections.pins) == [1]
    assert old.energy.measured.all()
    assert old.flood.sum() == old.crystals.counts.sum() == 20_000
    assert zlib.crc32(old.table.tobytes()) == 1172365837
    assert np.mean(old.mixture.table(old.table.shape) == old.table) > 0.999


def test_a_file_of_format_2_opens_whole():
    """Made from 60,000 simulated events, as negative-going charges on a baseline of 100."""
    path = FROZEN.with_name("format-2.plut")
    old = petlut.load_table(path)
    assert (path.read_bytes()[8], str(old.lattice), old.status) == (2, "3x3+2x2", "ok")
    assert (old.readout.kind, old.readout.polarity, old.energy.source) == ("xy", "negative", "ge68")
    assert old.corrections == petlut.Corrections({1: (141, 23)}, alive=frozenset({10}))
    assert old.flood.sum() == old.spectra.counts.sum() == 60_000
    assert old.energy.efficiency.mean() == pytest.approx(1) and len(old.energy.tube_gains) == 4
    assert zlib.crc32(old.table.tobytes()) == 3104972025
    answers = petlut.apply(old, np.array([[43.4, -57.4, -57.1, 42.5], [88.6, -50.2, -44.2, 82.4]]))
    assert answers[["crystal", "energy"]].tolist() == [(11, 496), (6, 357)]


def test_the_documented_layout_is_enough_to_read_it(saved):
    data = saved.read_bytes()
    magic, version, length = struct.unpack_from("<8sII", data)
    assert (magic, version, data[-32:]) == (b"\x89PLUT\r\n\x1a", 2, hashlib.sha256(data[:-32]).digest())
    first = json.loads(data[16 : 16 + length])["arrays"][0]
    table = np.frombuffer(zlib.decompress(data[16 + length : -32]), first["type"], np.prod(first["shape"]))
    assert np.array_equal(table, petlut.load_table(saved).table.ravel())


def test_every_cut_and_flipped_bit_is_refused(saved, tmp_path):
    data, rng, path = saved.read_bytes(), np.random.default_rng(0), tmp_path / "bad.plut"
    for place in [*range(20), *rng.integers(len(data), size=100), len(data) - 1]:
        flipped = bytearray(data)
        flipped[place] ^= 1 << rng.integers(8)
        for bad in (data[:place], flipped):
            path.write_bytes(bad)
            with pytest.raises(petlut.InputError, match=r"corrupted|not a petlut table"):
                petlut.load_table(path)


def test_a_later_format_asks_for_an_upgrade(saved, tmp_path):
    body = bytearray(saved.read_bytes()[:-32])
    body[8] = 3
    (tmp_path / "new.plut").write_bytes(body + hashlib.sha256(body).digest())
    with pytest.raises(petlut.InputError, match=r"version 3.*Upgrade"):
        petlut.load_table(tmp_path / "new.plut")


@pytest.mark.parametrize("name", ["table", "gaussians", "width"])
def test_nonsense_under_a_right_checksum_is_refused(saved, tmp_path, name):
    header, arrays = read_container(saved)
    arrays[name] = {"table": arrays["table"] + 1, "gaussians": -arrays["gaussians"], "width": np.ones(2)}[
        name
    ]
    (tmp_path / "odd.plut").write_bytes(packed(header, arrays))
    with pytest.raises(petlut.InputError, match="not a sound table"):
        petlut.load_table(tmp_path / "odd.plut")
