"""A table serves a later recording of its block with no option repeated."""

import numpy as np
import pytest

from petlut.calibration.model.table_file import load_table
from petlut.calibration.scanner.precedents import block_of
from petlut.calibration.scanner.sources import file_digest
from petlut.cli.main import main
from petlut_sim.detector import make_block
from petlut_sim.recordings import interleaved

BLOCKS = {1: make_block("bgo6", 1), 10: make_block("bgo6", 2)}


def record(path, seed, blocks=BLOCKS):
    """With names that say nothing, so that both --columns and --block-column are needed."""
    events = interleaved({label: block.events(30_000, seed).charges for label, block in blocks.items()})
    events.dtype.names = "time", "head", "NE", "SE", "NW", "SW"
    np.save(path, events)
    return path


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = tmp_path_factory.mktemp("lab")
    first = record(lab / "monday.npy", 1)
    record(lab / "tuesday.npy", 2)
    options = ["--columns", "NE,SE,NW,SW", "--block-column", "head", "--grid", "6x6", "-j", "1"]
    assert main(["calibrate", str(first), "-o", str(lab / "tables"), *options]) == 0
    return lab


def test_a_table_knows_its_block(lab):
    assert block_of(load_table(lab / "tables/monday_10.plut")) == "10"


def test_validate_replays_the_tables_own_block(cli, lab, tmp_path):
    table, port = lab / "tables/monday_10.plut", f"sim://{tmp_path}"
    assert cli("flash", table, "--port", port).status == 0
    outcome = cli("validate", table, lab / "tuesday.npy", "--port", port)
    assert outcome.status == 0 and "30,000 events replayed" in outcome.out


def test_drift_finds_each_blocks_table(cli, lab):
    outcome = cli("drift", lab / "tables", lab / "tuesday.npy", "-j", 1)
    assert outcome.status == 0 and "2 blocks: 2 keep" in outcome.out


def test_drift_does_not_take_the_other_blocks_for_dates(cli, lab, tmp_path):
    table = lab / "tables/monday_1.plut"
    outcome = cli("drift", table, lab / "tuesday.npy", "-j", 1)
    assert outcome.status == 0 and outcome.out.count("tuesday.npy") == 1
    outcome = cli("drift", table, record(tmp_path / "others.npy", 3, {2: BLOCKS[1], 3: BLOCKS[1]}), "-j", 1)
    assert outcome.status == 2 and "has no block that is monday_1's" in outcome.err


def test_like_finds_each_blocks_table(cli, lab, tmp_path):
    assert (
        cli("calibrate", lab / "tuesday.npy", "--like", lab / "tables", "-o", tmp_path, "-j", 1).status == 0
    )
    for block in BLOCKS:
        like = load_table(tmp_path / f"tuesday_{block}.plut").provenance.like
        assert like == file_digest(lab / f"tables/monday_{block}.plut")
