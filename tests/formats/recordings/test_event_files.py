import gzip
import pickle
import struct

import h5py
import numpy as np
import pyarrow
import pytest
import uproot
from pyarrow import parquet
from scipy.io import savemat

from petlut.calibration.recording import calibrate_events
from petlut.formats import events
from petlut.formats.inputs import open_blocks, open_events, read_events
from petlut.formats.listing import list_inputs
from petlut.formats.options import InputOptions
from petlut.formats.recordings import coincidence, compass, event_text
from petlut.support.errors import InputError
from petlut_sim.detector import make_block
from petlut_sim.recordings import interleaved, sensor_array

EVENTS = make_block("bgo6", 1).events(8000).charges


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(events, "CHUNK_EVENTS", 3000)
    monkeypatch.setattr(event_text, "_STRETCH_CHARACTERS", 50_000)
    monkeypatch.setattr(compass, "_READ_BYTES", 50_000)
    monkeypatch.setattr(coincidence, "_USUAL_WAITING", 3000)


def hits_of(charges, channels=range(4), board=0):
    """(board, channel, ps, charge), a buffer of each channel in turn, as a digitiser writes them."""
    jitter = np.random.default_rng(0).integers(90_000, size=charges.shape).tolist()
    return [
        (board, channel, 10**13 + n * 10**6 + jitter[n][k], int(charges[n, k]))
        for start in range(0, len(charges), 500)
        for k, channel in enumerate(channels)
        for n in range(start, min(start + 500, len(charges)))
    ]


def compass_bin(path, hits, waveforms=False):
    if waveforms:
        records = [struct.pack("<HHQHdHIBI", *h, 0.5, 7, 0, 1, h[3] % 3) + bytes(h[3] % 3 * 2) for h in hits]
    else:
        records = [struct.pack("<HHQHI", *hit, 0x4000) for hit in hits]
    path.write_bytes(struct.pack("<H", 0xCAEF if waveforms else 0xCAE1) + b"".join(records))


def compass_csv(path, hits, header="BOARD;CHANNEL;TIMETAG;ENERGY;ENERGYSHORT;FLAGS;PROBE_CODE;SAMPLES\n"):
    path.write_text(header + "".join("{};{};{};{};9;0x4000;1;80;81\n".format(*hit) for hit in hits))


def text(path, header, row):
    path.write_bytes((header + "".join(row.format(*event) for event in EVENTS.tolist())).encode())


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.create_group("run").update(arrays)


def root(path, **columns):
    with uproot.recreate(path) as file:
        types = {name: np.dtype((values.dtype, values.shape[1:])) for name, values in columns.items()}
        file.mktree("run/singles", types).extend(columns)


def ntuple(path, **columns):
    with uproot.recreate(path) as file:
        file.mkrntuple("singles", columns)


def compass_root(path, hits):
    board, channel, time, energy = np.array(hits, np.uint64).T.copy()
    root(path, Channel=channel.astype("u2"), Timestamp=time, Board=board, Energy=energy, Flags=0 * board)


TIMES = 10**18 + 977 * np.arange(len(EVENTS))
COLUMNS = {name: EVENTS[:, k].copy() for k, name in enumerate("ABCD")}
WRITERS = {
    "timed.npy": lambda p: np.save(p, np.column_stack([TIMES, EVENTS])),
    "coarse-clock.npy": lambda p: np.save(p, np.column_stack([EVENTS, np.arange(len(EVENTS)) // 9])),
    "timed.txt.gz": lambda p: np.savetxt(p, np.column_stack([TIMES, EVENTS]), "%d"),
    "fields.npy": lambda p: np.save(p, np.array([*zip(TIMES, EVENTS, strict=True)], "i8,(4,)u2")),
    "beside.npz": lambda p: np.savez(p, time=TIMES, charge=EVENTS, place=EVENTS[:, :3] * 0.1),
    "tree.root": lambda p: root(p, t=TIMES, **COLUMNS),
    "matrix.root": lambda p: root(p, t=TIMES, q=EVENTS),
    "ntuple.root": lambda p: ntuple(p, **COLUMNS),
    "a.parquet": lambda p: parquet.write_table(pyarrow.table(COLUMNS | {"t": TIMES}), p, row_group_size=700),
    "lists.parquet": lambda p: parquet.write_table(pyarrow.table({"q": EVENTS.tolist()}), p),
    "timed.csv": lambda p: text(p, "t0,t1,t2,t3,Q[1],Q[2],Q[3],Q[4],x,y,E\n", "1,2,3,4,{},{},{},{},0,0,9\n"),
    "a.npy": lambda p: events.write_events(p, EVENTS),
    "across.npy": lambda p: np.save(p, EVENTS.T.astype(">f4")),
    "records.npy": lambda p: np.save(p, np.rec.fromarrays(EVENTS.T[::-1], names="d,c,b,a")),
    "a.npz": lambda p: np.savez_compressed(p, events=EVENTS, pedestals=np.zeros((1, 4))),
    "a.h5": lambda p: hdf5(p, events=EVENTS),
    "columns.h5": lambda p: hdf5(p, **{f"ch{k}": EVENTS[:, k] for k in range(4)}),
    "a.mat": lambda p: savemat(p, dict(zip("ABCD", EVENTS.T, strict=True))),
    "a.csv": lambda p: events.write_events(p, EVENTS),
    "excel.csv": lambda p: text(p, "\ufeffBlock 3, run 2;;;;\r\nd;time;b;a;c\r\n", "{3};0,5;{1};{0};{2}\r\n"),
    "gaps.csv": lambda p: text(p, "A;B;C;D\n", "{},0;{};{};{}\n;;;\n"),
    "pandas.csv": lambda p: text(p, "0,1,2,3\n", "{},{},{},{}\n"),
    "indexed.csv": lambda p: text(p, ",0,1,2,3\n", "7,{},{},{},{}\n"),
    "units.csv": lambda p: text(p, "t,A,B,C,D\nns,ADC,ADC,ADC,ADC\n", "0,{},{},{},{}\n"),
    "bare.txt": lambda p: text(p, "", "{:6} {:6} {:6} {:.18e}\n"),
    "compass.BIN": lambda p: compass_bin(p, hits_of(EVENTS)),
    "waves.BIN": lambda p: compass_bin(p, hits_of(EVENTS), waveforms=True),
    "compass.root": lambda p: compass_root(p, hits_of(EVENTS)),
    "compass.CSV": lambda p: compass_csv(p, hits_of(EVENTS)),
    "continued.CSV": lambda p: compass_csv(p, hits_of(EVENTS), header=""),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_events(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert np.array_equal(read_events(tmp_path / name), EVENTS)


def test_a_file_gives_the_same_table_as_its_events(tmp_path):
    WRITERS["excel.csv"](tmp_path / "a.csv")
    table = calibrate_events(open_events(tmp_path / "a.csv"), (6, 6)).table
    assert np.array_equal(table, calibrate_events(EVENTS, (6, 6)).table)


@pytest.mark.parametrize(
    ("last", "message"),
    [("1,2", "only 2"), ("1,2,,4", "incomplete"), ("1,2,x,4", "not a number"), ("1,2,3,4,5", "5 values")],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, last, message):
    path = tmp_path / "a.csv"
    text(path, "Title\nA,B,C,D\n", "{},{},{},{}\n")
    path.write_text(path.read_text() + last)
    with pytest.raises(InputError, match=f"line 8003.*{message}"):
        read_events(path)


def test_other_column_names_are_asked_for(tmp_path):
    text(tmp_path / "a.csv", "nw,ne,sw,se\n", "{},{},{},{}\n")
    with pytest.raises(InputError, match="--columns"):
        read_events(tmp_path / "a.csv")
    options = InputOptions(columns=("SE", "SW", "NE", "NW"))
    assert np.array_equal(read_events(tmp_path / "a.csv", options), EVENTS[:, ::-1])


def test_missing_late_and_doubled_hits_make_incomplete_events(tmp_path):
    hits = hits_of(EVENTS[:500])
    hits[1] = (0, 0, hits[1][2] + 400_000, 5)
    hits.append(hits[2])
    del hits[0]
    compass_bin(tmp_path / "a.bin", hits)
    recording = open_events(tmp_path / "a.bin")
    assert np.array_equal(np.concatenate(list(recording)), EVENTS[3:500])
    assert recording.incomplete == 4


def test_the_channel_map_picks_a_board_and_an_order(tmp_path):
    path = tmp_path / "a.bin"
    compass_bin(path, hits_of(EVENTS[:9]) + hits_of(EVENTS[9:18], (3, 2, 1, 0), board=1))
    with pytest.raises(InputError, match="several boards"):
        read_events(path)
    with pytest.raises(InputError, match="no complete event"):
        read_events(path, InputOptions(channels=(4, 5, 6, 7)))
    options = InputOptions(channels=((1, 3), (1, 2), (1, 1), (1, 0)))
    assert np.array_equal(read_events(path, options), EVENTS[9:18])


def test_a_run_in_a_file_for_each_channel_is_one_recording(tmp_path):
    for channel in range(4):
        hits = [hit for hit in hits_of(EVENTS) if hit[1] == channel]
        compass_csv(tmp_path / f"DataR_CH{channel}@V1730_run.CSV", hits[:5000])
        compass_csv(tmp_path / f"DataR_CH{channel}@V1730_run_1.CSV", hits[5000:], header="")
    (only,) = list_inputs([tmp_path])
    assert np.array_equal(read_events(only), EVENTS)


def test_a_cut_compass_file_is_refused(tmp_path):
    path = tmp_path / "a.bin"
    compass_bin(path, hits_of(EVENTS[:9]), waveforms=True)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(InputError, match="cut"):
        read_events(path)


@pytest.mark.parametrize("order", ["shuffled", "reversed", "by channel"])
def test_hits_in_any_order_are_joined(tmp_path, order):
    hits = hits_of(EVENTS)
    ranks = {
        "shuffled": np.random.default_rng(0).permutation(len(hits)),
        "reversed": range(len(hits))[::-1],
        "by channel": np.argsort([hit[1] for hit in hits], kind="stable"),
    }
    compass_bin(tmp_path / "a.bin", [hits[k] for k in ranks[order]])
    assert np.array_equal(read_events(tmp_path / "a.bin"), EVENTS)


def test_a_binary_continuation_is_read_with_its_run_and_not_alone(tmp_path):
    first, second = tmp_path / "run.BIN", tmp_path / "run_1.BIN"
    compass_bin(first, hits_of(EVENTS))
    whole = first.read_bytes()
    first.write_bytes(whole[: 2 + 18 * 999]), second.write_bytes(whole[2 + 18 * 999 :])
    assert list_inputs([second, first]) == [first]
    assert np.array_equal(read_events(first), EVENTS)
    with pytest.raises(InputError, match=r"continuation.*run\.BIN"):
        read_events(second)


def test_unicode_text_from_excel_is_named(tmp_path):
    (tmp_path / "a.txt").write_text("A\tB\tC\tD\r\n1\t2\t3\t4\r\n", "utf-16")
    with pytest.raises(InputError, match=r"UTF-16.*CSV UTF-8"):
        read_events(tmp_path / "a.txt")


def test_one_wild_time_stamp_does_not_hold_back_its_channels_file(tmp_path, monkeypatch):
    monkeypatch.setattr(compass, "_READ_BYTES", 5000)
    monkeypatch.setattr(coincidence, "MAX_WAITING", 12_000)
    for channel in range(4):
        wild = [(0, 0, 10**17, 5)] * (channel == 0)
        hits = [hit for hit in hits_of(EVENTS) if hit[1] == channel]
        compass_bin(tmp_path / f"CH{channel}@run.BIN", wild + hits)
    assert np.array_equal(read_events(tmp_path / "CH0@run.BIN"), EVENTS)


@pytest.mark.parametrize("flag", [0x80, 0x400, 0x8000, 0x8, 0x80000, 0x100000, 0x200000])
def test_flagged_hits_are_dropped_and_counted(tmp_path, caplog, flag):
    fake = flag not in (0x80, 0x400, 0x8000)
    hits = [(*hit, 0x4000 | 0x100) for hit in hits_of(EVENTS[:9])]
    hits.append((*hits[3][:3], 77, flag)) if fake else hits.append((*hits.pop(3)[:4], flag))
    (tmp_path / "a.bin").write_bytes(b"\xe1\xca" + b"".join(struct.pack("<HHQHI", *hit) for hit in hits))
    recording = open_events(tmp_path / "a.bin")
    with caplog.at_level("INFO"):
        assert np.array_equal(
            next(iter(list(recording))), EVENTS[:9] if fake else np.delete(EVENTS[:9], 3, 0)
        )
    assert (recording.incomplete, recording.spoilt) == (0, not fake)
    assert f"1 {'fake' if fake else 'piled up' if flag == 0x8000 else 'saturated'}" in caplog.text


def test_groups_of_channels_are_blocks_even_in_coincidence(tmp_path):
    second = EVENTS[::-1]
    hits = hits_of(EVENTS) + hits_of(second, (4, 5, 6, 7))
    compass_bin(tmp_path / "run.bin", sorted(hits, key=lambda hit: hit[2] // 10**9))
    blocks = open_blocks(tmp_path / "run.bin", InputOptions(channels=tuple(range(8))))
    assert [block.name for block in blocks] == ["run_0", "run_1"]
    for block, wanted in zip(blocks, (EVENTS, second), strict=True):
        assert np.array_equal(np.concatenate(list(block)), wanted)


@pytest.mark.parametrize("width", [9, 64])
def test_hits_join_into_events_of_any_width(tmp_path, width):
    charges = EVENTS.ravel()[: 20 * width].reshape(20, width)
    hits = hits_of(charges, range(width))
    hits[0] = (0, 1, *hits[0][2:])  # as many hits as inputs, but one input twice
    compass_bin(tmp_path / "a.bin", hits)
    options = InputOptions().for_readout(sensor_array(*[round(width**0.5)] * 2))
    assert np.array_equal(read_events(tmp_path / "a.bin", options), charges[1:])


def write_stream(path, records):
    columns = {name: records[name] for name in records.dtype.names}
    if path.suffix == ".npz":
        inputs = np.column_stack([columns.pop(f"ch{k}") for k in range(4)])
        np.savez(path, events=inputs, **columns)
    elif path.suffix == ".parquet":
        parquet.write_table(pyarrow.table(columns), path)
    elif path.suffix == ".npy":
        np.save(path, records)
    else:
        rows = [records.dtype.names, *records.tolist()]
        path.write_bytes(gzip.compress("".join(",".join(map(str, row)) + "\n" for row in rows).encode()))


@pytest.mark.parametrize("suffix", [".csv.gz", ".npy", ".npz", ".parquet"])
@pytest.mark.parametrize("labels", [(3, 4, 10), (-1.0, 2.0, 70000.0), ("007", "100", "left")])
def test_a_block_column_splits_a_file_and_never_makes_one_block(tmp_path, suffix, labels):
    wanted = dict(zip(labels, np.array_split(EVENTS, 3), strict=True))
    write_stream(path := tmp_path / f"run{suffix}", interleaved(wanted))
    blocks = {block.name: block for block in open_blocks(path)}
    assert len(blocks) == 3
    for label, charges in wanted.items():
        name = label if isinstance(label, str) else str(int(label))
        assert np.array_equal(
            np.concatenate(list(pickle.loads(pickle.dumps(blocks[f"run_{name}"])))), charges
        )
    assert np.array_equal(read_events(path, InputOptions(only_block=name)), charges)
    assert len(read_events(path, InputOptions(block_column=()))) == len(EVENTS)
    with pytest.raises(InputError, match="several blocks"):
        read_events(path)


def test_split_blocks_have_their_own_digests_and_leave_nothing_behind(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    digests = []
    for second in (EVENTS[100:200], EVENTS[200:300]):
        np.save(tmp_path / "a.npy", interleaved({1: EVENTS[:100], 2: second}))
        digests.append([block.digest() for block in open_blocks(tmp_path / "a.npy")])
    assert [a == b for a, b in zip(*digests, strict=True)] == [True, False]
    assert not list(scratch.iterdir())


def test_blocks_numbered_afresh_in_each_module_are_not_pooled(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "Module,Block ID,A,B,C,D\n1,0,1,2,3,4\n2,0,5,6,7,8\n2,1,9,9,9,9\n"
    )
    with pytest.raises(InputError, match="--block-column Module,Block ID"):
        open_blocks(path)
    blocks = open_blocks(path, InputOptions(block_column=("module", "block id")))
    assert [block.name for block in blocks] == ["a_1_0", "a_2_0", "a_2_1"]


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ("t,A,B,C\n1,2,3,4\n", {}, "lacks D"),
        ("x,y,t\n1,2,3\n", {}, "lacks energy"),
        ("A,B,C,D\n1,2,3,4\n", {"columns": tuple("ABCE")}, "no column 'E'"),
        ("A,B,C,D\n1,2,3,4\n", {"block_column": "ring"}, "no column 'ring'"),
        ("A,B,C,D,block\n1,2,3,4,1\n1,2,3,4,\n", {}, "events with no block"),
        ("A,B,C,D,a\n1,2,3,4,5\n", {}, "2 columns named"),
        ("A;B;C;D\n1.234;567;1.001;12\n", {}, "two ways"),
    ],
)
def test_a_missing_or_doubtful_column_is_named(tmp_path, contents, options, message):
    (tmp_path / "a.csv").write_text(contents)
    with pytest.raises(InputError, match=message):
        [list(block) for block in open_blocks(tmp_path / "a.csv", InputOptions(**options))]


def test_floats_are_read_as_they_are_with_either_decimal_mark(tmp_path):
    (tmp_path / "a.csv").write_text("X (mm);Y (mm);Energy (keV)\nnan;nan;0\n-0,5;1,25e1;511\n;;3\n")
    wanted = [[np.nan, np.nan, 0], [-0.5, 12.5, 511], [np.nan, np.nan, 3]]
    assert np.array_equal(read_events(tmp_path / "a.csv"), wanted, equal_nan=True)
    assert open_events(tmp_path / "a.csv").roles.kind == "positions"


@pytest.mark.parametrize("name", ["a.npy", "a.csv"])
def test_sixty_four_channels_are_not_a_flood(tmp_path, name):
    charges = np.resize(EVENTS.ravel()[1:], (1200, 64))
    events.write_events(tmp_path / name, charges)
    (block,) = open_blocks(tmp_path / name)
    assert np.array_equal(np.concatenate(list(block)), charges)


def test_a_cut_archive_is_refused(tmp_path):
    rows = "".join("{},{},{},{}\n".format(*event) for event in EVENTS.tolist())
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(f"A,B,C,D\n{rows * 9}".encode(), 1)[:-99])
    with pytest.raises(InputError, match="cut"):
        read_events(tmp_path / "a.csv.gz")
