"""Blocks of one run vote on the grid, and start one another."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import petlut
from petlut.calibration import recipe
from petlut.calibration.result import Corrections
from petlut_sim.detector import make_block


def table(block):
    return petlut.load_table(f"out/{block}.plut")


def test_sisters_vote_on_the_grid(cli, flood, gapped, summary):
    flood("in/a.npy", 0), flood("in/b.npy", 2), flood("in/c.npy", 3)
    gapped("in/dark.npy")
    np.save("in/other.npy", make_block("bgo8", 0).flood(200_000))
    for _ in range(2):
        cli("calibrate", "in", "-o", "out")
        assert [row["grid"] for row in summary().values()] == ["6x6", "6x6", "6x6", "6x6", "8x8"]
    assert summary()["dark"]["status"] == "review" and not Path("out/earlier").exists()


def test_dark_edges_do_not_split_the_vote(cli, flood, gapped, summary):
    flood("in/a.npy"), flood("in/b.npy", 2)
    gapped("in/dark.npy")
    np.save("in/dark_row.npy", np.load("in/dark.npy").T)
    cli("calibrate", "in", "-o", "out")
    assert [(row["grid"], row["status"]) for row in summary().values()] == [
        *[("6x6", "ok")] * 2,
        *[("6x6", "review")] * 2,
    ]


def test_the_blocks_of_earlier_runs_vote_too(cli, flood, gapped, summary):
    flood("a.npy"), gapped("dark.npy")
    cli("calibrate", "a.npy", "-o", "out")
    assert cli("calibrate", "dark.npy", "-o", "out").status == 3
    assert summary()["dark"]["grid"] == "6x6" and not Path("out/earlier").exists()


def test_a_table_that_is_outvoted_later_is_kept(cli, flood, gapped):
    flood("in/a.npy"), gapped("in/dark.npy")
    found = petlut.calibrate(np.load("in/dark.npy"), (6, 5))
    cli("calibrate", "in/dark.npy", "--grid", "6x5", "-o", "out")
    assert "taken to be" not in cli("calibrate", "in", "-o", "out").err  # a stated grid stands
    stated = table("dark")
    as_if_found = replace(stated, provenance=replace(stated.provenance, grid_found=True))
    petlut.save_table(as_if_found, "out/dark.plut")
    assert "kept as earlier/dark" in cli("calibrate", "in", "-o", "out").err and table("dark").grid == (6, 6)
    (copy,) = Path("out/earlier").iterdir()
    assert np.array_equal(petlut.load_table(copy).table, found.table)


@pytest.mark.parametrize(("sisters", "status"), [((2,), "review"), ((2, 3), "ok")])
def test_two_sisters_start_a_block_whose_search_went_astray(calibrate, flood, monkeypatch, sisters, status):
    hard = flood("in/hard.npy")
    right = petlut.calibrate(hard, (6, 6))
    astray = petlut.calibrate(hard, (6, 6), corrections=Corrections({8: tuple(right.centres[15])}))

    def fit(counts, grid, *, like, **options):
        if like is None and np.array_equal(counts, hard):
            return replace(astray, corrections=Corrections())
        return petlut.calibrate(counts, grid, like=like, **options)

    monkeypatch.setattr(recipe, "calibrate", fit)
    for seed in sisters:
        flood(f"in/{seed}.npy", seed)
    calibrate("in")
    assert table("hard").status == status
    assert np.allclose(table("hard").centres, right.centres, atol=1) == (status == "ok")
