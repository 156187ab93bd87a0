"""A table serves a later recording of its block with no option repeated."""

import numpy as np
import pytest

from petlut.calibration.model.table_file import load_table
from petlut.calibration.scanner.precedents import block_of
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
