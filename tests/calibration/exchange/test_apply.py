import csv
from dataclasses import replace

import h5py
import numpy as np
import pytest
from pyarrow import parquet

import petlut
from petlut.calibration.exchange.apply import apply, apply_to_file
from petlut.calibration.model.energy import Energy
from petlut.calibration.model.imported import Imported
from petlut.calibration.result import Status
from petlut.calibration.spectra.conversion import settled
from petlut.contract.image import Answers, BlockImage
from petlut.contract.layout import Circuit, Layout
from petlut.contract.readout import Readout
from petlut.formats import events as event_files
from petlut.formats.recordings import event_text
from petlut.support.errors import InputError
from petlut_sim.detector import make_block
from petlut_sim.recordings import in_units, interleaved, read_out, sensor_array, suppressed, write_sensors

BLOCK = make_block("bgo6", 2)
CHARGES, CRYSTAL = BLOCK.events(15_000)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(event_files, "CHUNK_EVENTS", 4001)


@pytest.fixture(scope="module")
def table():
    energy = Energy(BLOCK.photopeaks, np.full(36, 0.15), np.ones(36, bool))
    return replace(petlut.calibrate(BLOCK.flood(100_000), (6, 6)), energy=energy)


@pytest.fixture
def saved(tmp_path, table):
    def save(name="t", **changes):
        (tmp_path / "tables").mkdir(exist_ok=True)
        petlut.save_table(replace(table, **changes), path := tmp_path / "tables" / f"{name}.plut")
        return path

    return save


def awkward(channels):
    """Events from empty to full scale, with some inputs of each at 0."""
    rng = np.random.default_rng(channels)
    codes = rng.integers(1 << rng.integers(13, size=(9000, 1)), size=(9000, channels))
    return np.r_[codes * (rng.random(codes.shape) < 0.7), [[4095] * channels]].astype(np.uint16)


@pytest.mark.parametrize(
    ("readout", "bits", "adc_bits", "saturation"),
    [
        (Readout(12, (3, 0, 40, 7), "BADC"), 8, 12, None),
        (Readout(12, (3, 0, 40, 7), "BADC"), 6, 14, 0.3),
        (Readout(12, (9,), "ACBD", kind="xy"), 8, 12, 0.1),
        (replace(sensor_array(8, 8), pedestals=tuple(range(64))), 9, 12, 0.3),
    ],
)
def test_the_answers_are_the_boards_bit_for_bit(table, readout, bits, adc_bits, saturation):
    energy = replace(table.energy, saturation=saturation and np.full(36, saturation))
    table, events = replace(table, readout=readout, energy=energy), awkward(readout.channels)
    layout, ids = Layout(adc_bits, bits, 6, circuit=Circuit.of(readout)), table.table_at(bits)
    image = BlockImage.build(
        layout, ids, readout, energy.photopeak, energy.window_kev, saturation=energy.saturation
    )
    assert bool(image.bend) == bool(saturation)
    answers = apply(table, events, bits=bits, adc_bits=adc_bits)
    assert answers.dtype.names == Answers._fields
    for name, wanted in image.answers(events)._asdict().items():
        assert np.array_equal(answers[name], wanted), name


def test_the_answers_are_right(table):
    answers = apply(table, CHARGES)
    assert np.mean(answers["crystal"] == CRYSTAL) > 0.85
    assert np.median(answers["energy"][answers["in_window"]]) == pytest.approx(511, rel=0.01)
    assert np.array_equal(apply(table, CHARGES[:3].tolist()), answers[:3])
    assert len(apply(table, CHARGES[:0])) == 0


def test_a_bin_of_no_crystal_identifies_nothing(table):
    left = np.broadcast_to(np.arange(256) < 128, (256, 256))
    answers, plain = apply(replace(table, imported=Imported(no_crystal=left)), CHARGES), apply(table, CHARGES)
    assert np.array_equal(answers[plain["x"] >= 128], plain[plain["x"] >= 128])
    for name in ("crystal", "energy", "invalid", "identified", "in_window"):
        assert not answers[name][plain["x"] < 128].any()


def read_back(path):
    if path.suffix == ".npy":
        return {name: np.load(path)[name].tolist() for name in np.load(path).dtype.names}
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pydict()
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return {k: (v.asstr() if v.dtype == object else v)[:].tolist() for k, v in file.items()}
    with path.open(newline="", encoding="utf-8") as file:
        return {name: list(values) for name, *values in zip(*csv.reader(file), strict=True)}


@pytest.mark.parametrize("suffix", [".npy", ".parquet", ".h5", ".csv"])
def test_other_columns_are_kept_though_their_types_show_late(tmp_path, monkeypatch, table, suffix):
    monkeypatch.setattr(event_text, "_STRETCH_CHARACTERS", 2000)
    count = 200
    others = {
        "Δt": [2**60 + k for k in range(count)],
        "volts": [1.0] * (count - 1) + [0.25],
        "crystal": ["5"] * (count - 2) + ["007", "=a long, quoted note"],
    }
    with (tmp_path / "in.csv").open("w", newline="", encoding="utf-8") as file:
        rows = zip(*others.values(), *CHARGES[:count].T.tolist(), strict=True)
        csv.writer(file).writerows([[*others, *"ABCD"], *((t, f"{v:g}", *rest) for t, v, *rest in rows)])
    done = apply_to_file(table, tmp_path / "in.csv", output := tmp_path / f"out{suffix}")
    answers = apply(table, CHARGES[:count])
    others["input_crystal"] = others.pop("crystal")
    wanted = others | {name: answers[name].astype(int).tolist() for name in Answers._fields}
    if suffix == ".csv":
        wanted = {k: [f"{v:g}" if k == "volts" else str(v) for v in values] for k, values in wanted.items()}
        wanted["input_crystal"][-1] = "'=a long, quoted note"
    assert list(read_back(output).items()) == list(wanted.items())
    assert (done.events, done.in_window) == (count, answers["in_window"].sum())
    assert apply(table, tmp_path / "in.csv")["input_crystal"].tolist() == others["input_crystal"]


def test_each_block_gets_its_own_table(tmp_path, table, saved):
    tables = {3: table, 12: replace(table, readout=Readout(corners="DCBA")), 112: replace(table, energy=None)}
    parts = dict(zip(tables, np.array_split(CHARGES, 3), strict=True))
    for block, own in tables.items():
        saved(f"flood-{block:03}", readout=own.readout, energy=own.energy)
    stream = interleaved(parts)
    for answers in (apply(tables, stream), apply(tmp_path / "tables", stream)):
        assert np.array_equal(answers[["time_ns", "block"]].tolist(), stream[["time_ns", "block"]].tolist())
        for block, own in tables.items():
            found = answers[answers["block"] == block][list(Answers._fields)]
            assert found.tolist() == apply(own, parts[block]).tolist()
    with pytest.raises(InputError, match="several blocks, and one table"):
        apply(table, stream)
    saved("other_3")
    with pytest.raises(InputError, match="Both flood-003 and other_3"):
        apply(tmp_path / "tables", stream)


def test_a_missing_table_and_one_under_review_are_not_passed_over(cli, tmp_path, saved):
    np.save(events := tmp_path / "run.npy", interleaved({1: CHARGES[:500], 2: CHARGES[500:900]}))
    saved("older_2")
    folder, output = saved("run_1").parent, tmp_path / "out.npy"
    outcome = cli("apply", folder, events, "-o", output)
    assert outcome.status == 3 and "without a table: 2" in outcome.err
    assert np.array_equal(np.load(output)["identified"], np.load(events)["block"] == 1)
    saved("run_2", status=Status.REVIEW)
    outcome = cli("apply", folder, events, "-o", output)
    assert outcome.status == 3 and "under review: run_2" in outcome.err
    saved("run_2")
    assert cli("apply", folder, events, "-o", output).status == 0


def test_events_that_are_all_invalid_are_no_success(cli, tmp_path, saved):
    np.save(tmp_path / "run.npy", 0 * CHARGES[:50])
    assert cli("apply", saved(), tmp_path / "run.npy", "-o", tmp_path / "out.npy").status == 3


FAULTS = {
    "lacks D": "A,B,C\n1,2,3\n",
    "5 inputs": "q0,q1,q2,q3,q4\n1,2,3,4,5\n",
    "for the readout 'corners'": "X+,X-,Y+,Y-\n1,2,3,4\n",
    "line 3002": "A,B,C,D\n" + "1,2,3,4\n" * 3000 + "1,2\n",
    "not whole": "A,B,C,D\n1.5,2,3,4\n",
    "another unit or polarity": "A,B,C,D\n" + "-100,-200,-300,-400\n" * 200,
    "no table is named": "block,A,B,C,D\n9,1,2,3,4\n",
    "no block column": "A,B,C,D\n1,2,3,4\n",
    "several values of module": "module,block,A,B,C,D\n1,1,1,2,3,4\n2,1,1,2,3,4\n",
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_and_overwrites_nothing(cli, tmp_path, monkeypatch, saved, message):
    monkeypatch.setattr(event_text, "_STRETCH_CHARACTERS", 2000)
    (tmp_path / "run.csv").write_text(FAULTS[message])
    (output := tmp_path / "out.csv").write_text("earlier")
    one, folder = saved("a_1"), saved("a_2").parent
    outcome = cli(
        "apply", folder if "block" in message + FAULTS[message] else one, tmp_path / "run.csv", "-o", output
    )
    assert outcome.status == 2 and message in outcome.err
    assert output.read_text() == "earlier" and len(list(tmp_path.iterdir())) == 3


def test_the_recording_is_not_overwritten(cli, tmp_path, saved):
    np.save(events := tmp_path / "run.npy", CHARGES)
    assert cli("apply", saved(), events, "-o", events).status == 2
    assert np.array_equal(np.load(events), CHARGES)


def test_a_table_in_one_unit_refuses_another_and_one_from_a_flood_takes_any(table):
    values = in_units(CHARGES, 0.02)
    energy = replace(table.energy, photopeak=0.02 * table.energy.photopeak)
    in_picocoulombs = replace(table, readout=settled(values, Readout()), energy=energy)
    answers, plain = apply(in_picocoulombs, values), apply(table, CHARGES)
    assert np.mean(answers["crystal"] == plain["crystal"]) > 0.98
    assert np.median(np.abs(answers["energy"] - plain["energy"])) <= 1
    with pytest.raises(InputError, match="another unit"):
        apply(in_picocoulombs, 1000 * values)
    assert np.mean(apply(replace(table, energy=None), 1e-9 * values)["crystal"] == plain["crystal"]) > 0.98


@pytest.mark.parametrize("saver", ["xy", "centroid", "positions", "negative floats", "clockwise"])
def test_each_kind_of_recording_goes_through_calibrate_and_apply(cli, tmp_path, table, saver):
    charges, crystal = BLOCK.events(40_000, 1)
    options, events = [], tmp_path / "run.npy"
    if saver == "xy":
        values, options = read_out(charges, Readout(kind="xy")), ["--readout", "xy"]
    elif saver == "centroid":
        values = read_out(charges, sensors := sensor_array(3, 3))
        options = ["--readout", write_sensors(tmp_path / "sensors.csv", sensors)]
    elif saver == "positions":
        values = np.rec.fromarrays(read_out(charges, Readout(kind="positions")).T, names="x,y,energy")
    elif saver == "negative floats":
        values = interleaved({7: in_units(charges, -0.02)})
    else:
        values = read_out(charges, Readout(corners="ABDC"))
    np.save(events, values)
    assert cli("calibrate", events, "--grid", "6x6", "-o", tmp_path / "out", *options).status == 0
    assert cli("apply", tmp_path / "out", events, "-o", tmp_path / "answers.npy").status == 0
    answers, clean = np.load(tmp_path / "answers.npy"), apply(table, charges)
    assert np.mean(answers["crystal"] == crystal) > np.mean(clean["crystal"] == crystal) - 0.01
    assert np.mean(answers["in_window"] == clean["in_window"]) > 0.97


def test_a_table_remembers_which_columns_it_was_made_from(cli, tmp_path):
    charges = BLOCK.events(30_000).charges
    np.save(
        tmp_path / "run.npy", np.rec.fromarrays([*charges.T[::-1], 0 * charges[:, 0]], names="A,B,C,D,ring")
    )
    np.save(tmp_path / "bare.npy", charges)
    options = "--columns", "3,2,1,0", "--block-column", "ring"
    cli("calibrate", tmp_path / "run.npy", "--grid", "6x6", "-o", tmp_path, *options)
    named, bare = (apply(tmp_path, tmp_path / name)["crystal"] for name in ("run.npy", "bare.npy"))
    assert np.array_equal(named, bare)


MISFITS = {
    "recabled": (CHARGES[:, [0, 1, 3, 2]], "between the crystals"),
    "a network": (read_out(CHARGES, Readout(kind="xy")), "between the crystals"),
    "baselines": (CHARGES + np.uint16(BLOCK.photopeaks.mean() / 12), "between the crystals"),
    "turned over": (4095 - CHARGES, "Hardly any event"),
    "fewer bits": (CHARGES // 4, "Hardly any event"),
}


@pytest.mark.parametrize("misfit", MISFITS)
def test_events_that_do_not_suit_the_table_are_no_success(cli, tmp_path, saved, misfit):
    events, warning = MISFITS[misfit]
    np.save(tmp_path / "run_1.npy", events)
    outcome = cli("apply", saved(), tmp_path / "run_1.npy", "-o", tmp_path / "out.npy")
    assert outcome.status == 3 and warning in outcome.err


def test_a_bow_tie_along_the_middle_rows_is_found(tmp_path):
    block = make_block("sipm8", 3)
    table, events = (
        petlut.calibrate_events(block.events(60_000).charges, (8, 8)),
        block.events(4000, 1).charges,
    )
    swapped = replace(table, readout=Readout(corners="ABDC"))
    for own, other in ((table, events[:, [0, 1, 3, 2]]), (swapped, events)):
        assert apply_to_file(own, other, tmp_path / "out.npy").off_crystals


def test_only_the_block_that_does_not_suit_is_named(tmp_path, table):
    stream = interleaved({1: CHARGES, 2: MISFITS["recabled"][0]})
    assert apply_to_file({1: table, 2: table}, stream, tmp_path / "out.npy").off_crystals == ["2"]


def test_a_beam_on_any_one_crystal_suits_the_table(tmp_path, table):
    for crystal in range(36):
        assert apply_to_file(table, CHARGES[crystal == CRYSTAL], tmp_path / "out.npy").ok


def test_small_whole_numbers_suit_the_conversion_that_they_chose(table):
    falling = -(CHARGES // 32).astype(np.int16)
    readout = settled(falling, Readout())
    assert apply(replace(table, readout=readout, energy=None), falling)["identified"].mean() > 0.9


def test_a_sensor_without_a_value_has_no_charge(table):
    sensors = sensor_array(4, 4)
    sparse = suppressed(0.02 * read_out(CHARGES, sensors), 0.1)
    assert np.isnan(sparse).any(axis=1).mean() > 0.99
    table = replace(table, readout=settled(sparse, sensors), energy=None)
    assert table.readout == settled(np.nan_to_num(sparse), sensors)
    assert np.array_equal(apply(table, sparse), apply(table, np.nan_to_num(sparse)))
