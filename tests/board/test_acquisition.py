import resource
import signal
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import petlut
from petlut.board.acquisition import RecordingCutError, acquire_events, acquire_flood
from petlut.board.device import Board, BoardError
from petlut.board.flashing import flash
from petlut.calibration.model.board_image import image_for
from petlut.calibration.spectra.histograms import flood_from_events
from petlut.formats.floods.acquired import recorded_readout


@pytest.fixture
def playing(tmp_path):
    def port(events, options=""):
        np.save(tmp_path / "source.npy", events)
        return f"sim://?events={tmp_path}/source.npy&{options}"

    return port


def test_a_plain_acquire_gives_a_flood_that_calibrates(cli, detector, tmp_path):
    assert cli("acquire", "--port", "sim://", "-o", tmp_path / "f.npy").status == 0
    flood = np.load(tmp_path / "f.npy")
    result = petlut.calibrate(flood, (6, 6))
    assert (flood.sum(), result.status) == (1_000_000, "ok")
    assert np.abs(result.centres - detector.centres()).max() < 2


def test_the_flood_is_the_hosts_histogram_of_the_same_events(playing, events):
    with Board.open(playing(events)) as board:
        assert np.array_equal(acquire_flood(board, 3).counts, flood_from_events(events))
        assert np.array_equal(acquire_flood(board, events=777).counts, flood_from_events(events[:777]))


def test_a_full_bin_saturates_and_is_reported(playing, caplog):
    with Board.open(playing(np.full((70_000, 4), 100))) as board:
        flood = acquire_flood(board)
    assert (flood.events, flood.counts[128, 128], flood.counts.sum()) == (70_000, 65_535, 65_535)
    assert "are full" in caplog.text


def test_the_window_and_the_time_limit(playing, table, events):
    with Board.open(playing(events, "rate=50000")) as board:
        with pytest.raises(petlut.InputError, match="no energy window"):
            acquire_flood(board, in_window=True)
        flash(board, table)
        inside = image_for(table, board.description).answers(events).in_window
        assert np.array_equal(acquire_flood(board, in_window=True).counts, flood_from_events(events[inside]))
        assert acquire_flood(board, seconds=0.2).events == pytest.approx(10_000, rel=0.1)


def test_another_readout_is_used_for_the_flood_alone(playing, table, events):
    own, other = petlut.Readout(12, (5, 6, 7, 8)), petlut.Readout(12, (5, 6, 7, 8), "DCBA")
    with Board.open(playing(events[:3000])) as board:
        flash(board, replace(table, readout=own))
        before = board.state(0)
        flood = acquire_flood(board, corners="DCBA")
        assert flood.readout == other
        assert np.array_equal(flood.counts, flood_from_events(events[:3000], other))
        assert board.state(0) == before


def test_raw_events_arrive_whole_or_are_counted(cli, playing, events, tmp_path):
    many = np.tile(events, (4, 1))[:67_000]  # past the wrap of the recorder's numbers
    assert cli("acquire", "--raw", "--port", playing(many), "-o", tmp_path / "e.npy").status == 0
    assert np.array_equal(np.load(tmp_path / "e.npy"), many)
    with Board.open(playing(events, "rate=200000")) as board:
        raw = acquire_events(board, seconds=0.2)
    assert raw.missed > 10_000
    assert len(raw.charges) + raw.missed == len(events)


def test_a_dead_source_is_an_error(playing):
    with (
        Board.open(playing(np.zeros((10, 4), int))) as board,
        pytest.raises(BoardError, match="No usable event"),
    ):
        acquire_flood(board)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--readout", "xy"],
        ["--polarity", "negative"],
        ["--events", 0],
        ["--seconds", "nan"],
        ["--block", -1],
        ["--adc-bits", 14],
        ["-o", "f.png"],
    ],
)
def test_bad_options_overwrite_nothing(cli, tmp_path, arguments):
    (good := tmp_path / "f.npy").write_text("kept")
    assert cli("acquire", "--port", "sim://", "-o", good, *arguments).status == 2
    assert good.read_text() == "kept"


@pytest.mark.parametrize("earlier", [False, True])
def test_a_lost_link_keeps_the_events_so_far_and_any_earlier_recording(
    cli, playing, events, tmp_path, earlier
):
    output = tmp_path / "e.npy"
    if earlier:
        output.write_text("kept")
    outcome = cli("acquire", "--raw", "--port", playing(events, "power_cut=0.5"), "-o", output)
    saved = np.load(path := tmp_path / "e-cut1.npy" if earlier else output)
    assert (outcome.status, "was lost" in outcome.err, str(path) in outcome.err) == (1, True, True)
    assert 2000 < len(saved) < len(events)
    assert np.array_equal(saved, events[: len(saved)])
    assert not earlier or output.read_text() == "kept"


def test_a_link_lost_after_the_last_event_keeps_them_all(playing, events, monkeypatch):
    with Board.open(playing(events)) as board:
        monkeypatch.setattr(board, "stop", lambda _: board.close())
        with pytest.raises(RecordingCutError) as cut:
            acquire_events(board, events=500)
    assert np.array_equal(cut.value.charges, events[:500])


@pytest.fixture
def interruptible():
    """A shell starts a job in the background with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    ("end", "earlier"), [(signal.SIGINT, False), (signal.SIGINT, True), (signal.SIGTERM, False)]
)
def test_a_signal_saves_the_recording(
    cli, playing, events, tmp_path, monkeypatch, interruptible, end, earlier
):
    recorded, output = Board.recorded, tmp_path / "e.npy"

    def ended(board, block):
        yield from islice(recorded(board, block), 5)
        signal.raise_signal(end)

    monkeypatch.setattr(Board, "recorded", ended)
    if earlier:
        output.write_text("kept")
    assert cli("acquire", "--raw", "--port", playing(events), "-o", output).status == earlier
    saved = np.load(tmp_path / "e-cut1.npy" if earlier else output)
    assert 0 < len(saved) < len(events)
    assert np.array_equal(saved, events[: len(saved)])
    assert not earlier or output.read_text() == "kept"


@pytest.mark.parametrize("kind", [[], ["--raw"]])
def test_only_a_whole_acquisition_replaces_a_file(cli, playing, events, tmp_path, kind):
    (output := tmp_path / "e.npy").write_text("kept")
    acquire = ("acquire", *kind, "--port", playing(events[:300]), "-o", output, "--events")
    assert (cli(*acquire, 301).status, output.read_text()) == (1, "kept")
    assert cli(*acquire, 300).status == 0
    assert np.array_equal(np.load(output), np.load(tmp_path / "e-cut1.npy"))
    assert {path.name for path in tmp_path.iterdir()} == {"e-cut1.npy", "e.npy", "earlier", "source.npy"}
    assert [copy.read_text() for copy in tmp_path.glob("earlier/e-*.npy")] == ["kept"]


@pytest.mark.parametrize(("kind", "way_on"), [([], "--fetch"), (["--raw"], "e-cut1.npy")])
def test_a_file_that_cannot_be_kept_is_not_replaced(cli, playing, events, tmp_path, kind, way_on):
    (output := tmp_path / "e.npy").write_text("kept")
    (tmp_path / "earlier").write_text("no folder")
    done = cli("acquire", *kind, "--port", playing(events[:300]), "-o", output, "--events", 300)
    assert (done.status, output.read_text(), way_on in done.err) == (1, "kept", True)


@pytest.mark.parametrize("name", ["e.npy", "e.csv"])
def test_a_full_disk_keeps_the_events_so_far(cli, playing, events, tmp_path, name):
    arguments = ("acquire", "--raw", "--port", playing(events), "-o", tmp_path / name)
    cli("readback", "--port", "sim://")  # compiles the board, if need be
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_001, limits[1]))
    try:
        outcome = cli(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    saved = petlut.read_events(tmp_path / name)
    assert (outcome.status, "had arrived are in" in outcome.err, len(saved) > 500) == (1, True, True)
    assert np.array_equal(saved, events[: len(saved)])


def test_raw_events_record_the_blocks_readout(cli, table, saved, tmp_path):
    port, readout = ("--port", f"sim://{tmp_path}"), petlut.Readout(12, (5, 6, 7, 8), "BADC")
    cli("flash", saved(replace(table, readout=readout)), *port)
    for name in ("e.npy", "e.csv"):
        cli("acquire", "--raw", "--events", 100, "-o", tmp_path / name, *port)
        assert recorded_readout(tmp_path / name) == readout
        assert petlut.read_events(tmp_path / name).shape == (100, 4)


def test_a_flood_is_fetched_after_an_unplug(line, noisy, monkeypatch, cli, tmp_path):
    def unplugged(*_):
        raise petlut.LinkError("The link was lost.")

    monkeypatch.setattr(Board, "open", lambda *_: noisy(line, 0, 0))
    monkeypatch.setattr(Board, "close", lambda _: None)
    acquire = ("acquire", "--port", "the line", "-o", tmp_path / "f.npy")
    assert "holds no flood" in cli(*acquire, "--fetch").err
    with monkeypatch.context() as patch:
        patch.setattr(Board, "read_flood", unplugged)
        assert "--fetch" in cli(*acquire, "--events", 5000).err
    assert cli(*acquire, "--fetch").status == 0
    assert np.load(tmp_path / "f.npy").sum() == 5000

    assert cli(*acquire, "--events", 5000, "--corners", "DCBA").status == 0
    assert "holds no flood" in cli(*acquire, "--fetch").err  # rather than one with the wrong corners


def test_a_table_records_the_readout_of_its_acquired_flood(cli, tmp_path):
    flood, readout = tmp_path / "f.npy", ("--pedestals", "5,6,7,8", "--corners", "BADC")
    cli("acquire", "--port", "sim://", "--events", 200_000, "-o", flood, *readout)
    calibrate = ("calibrate", flood, "--grid", "6x6", "-o", tmp_path / "out")
    assert cli(*calibrate).status == 0
    assert cli(*calibrate, "--corners", "DCBA").status == 2
    assert petlut.load_table(tmp_path / "out/f.plut").readout == petlut.Readout(12, (5, 6, 7, 8), "BADC")
