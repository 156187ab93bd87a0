import numpy as np
import pytest

from petlut import InputError, Readout
from petlut.formats.floods.acquired import readout_of, recorded_readout, write_flood
from petlut.formats.inputs import read_flood

FLOOD = np.arange(64 * 64, dtype=np.uint32).reshape(64, 64)
READOUT = Readout(14, (40, 38, 9000, 0), "BADC")


@pytest.fixture
def path(tmp_path):
    write_flood(tmp_path / "flood.npy", FLOOD, READOUT)
    return tmp_path / "flood.npy"


def test_it_is_an_ordinary_flood_with_a_record(path):
    for flood in (np.load(path), np.load(path, mmap_mode="r"), read_flood(path)):
        assert np.array_equal(flood, FLOOD)
    assert recorded_readout(path) == READOUT


def test_the_record_completes_what_is_given_and_refuses_a_contradiction(path):
    assert readout_of(path, Readout()) == readout_of(path, READOUT) == READOUT
    assert readout_of(path, Readout(form="difference")).form == "difference"
    for given in (Readout(10), Readout(pedestals=(1, 1, 1, 1)), Readout(corners="DCBA")):
        with pytest.raises(InputError, match="was acquired with"):
            readout_of(path, given)


def test_other_files_record_nothing(path):
    for more in (lambda file: None, lambda file: np.save(file, [1, 2]), lambda file: file.write(b"\n")):
        with path.open("wb") as file:
            np.save(file, FLOOD)
            more(file)
        assert readout_of(path, READOUT) is READOUT


def test_a_cut_record_is_refused(path):
    whole = path.read_bytes()
    for end in range(whole.rindex(b"\x93NUMPY") + 1, len(whole)):
        path.write_bytes(whole[:end])
        with pytest.raises(InputError, match="cut or damaged"):
            recorded_readout(path)
