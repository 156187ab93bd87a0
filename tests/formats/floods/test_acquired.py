import numpy as np
import pytest

from petlut import InputError, Readout
from petlut.formats.floods.acquired import EventWriter, readout_of, recorded_readout, write_flood
from petlut.formats.inputs import read_events, read_flood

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


def test_the_first_form_of_the_record_is_still_read(path):
    with path.open("wb") as file:
        np.save(file, FLOOD)
        kind = [("adc_bits", "u1"), ("pedestals", "<u2", 4), ("corners", "<U4")]
        np.save(file, np.array((14, (40, 38, 9000, 0), "BADC"), kind))
    assert recorded_readout(path) == READOUT


@pytest.mark.parametrize("name", ["e.npy", "e.csv", "e.tsv"])
def test_a_recording_killed_after_any_write_is_readable(tmp_path, monkeypatch, name):
    events = np.random.default_rng(0).integers(4096, size=(1203, 4), dtype=np.uint16)
    path, states, write = tmp_path / name, [], EventWriter._write
    with EventWriter(path, READOUT) as file:
        file.append(events[:2])
        monkeypatch.setattr(EventWriter, "_write", lambda *a: (write(*a), states.append(path.read_bytes())))
        for part in np.split(events[2:], [1, 200]):
            file.append(part)
    assert np.array_equal(read_events(path), events)
    for state in states:
        path.write_bytes(state)
        kept = read_events(path)
        assert np.array_equal(kept, events[: len(kept)]) and recorded_readout(path) == READOUT


def test_options_overrule_the_record_of_raw_events_and_zero_pedestals_are_not_vouched_for(tmp_path):
    with EventWriter(tmp_path / "e.npy", Readout(14, (0, 0, 0, 0), "BADC")) as file:
        file.append(np.ones((3, 4), np.uint16))
    assert not readout_of(file.path, Readout()).pedestals_stated
    assert readout_of(file.path, Readout(pedestals=(7,))) == Readout(14, (7, 7, 7, 7), "BADC")


@pytest.mark.parametrize("name", ["e.npy", "e.csv", "e.tsv"])
@pytest.mark.parametrize(
    "readout", [Readout(kind="xy"), Readout(kind="centroid", sensors=[(k % 3, k // 3) for k in range(9)])]
)
def test_other_readouts_are_recorded(tmp_path, name, readout):
    events = np.random.default_rng(0).integers(4096, size=(50, readout.channels), dtype=np.uint16)
    with EventWriter(tmp_path / name, readout) as file:
        file.append(events)
    assert np.array_equal(read_events(file.path), events) and readout_of(file.path, Readout()) == readout
