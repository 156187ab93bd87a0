from itertools import combinations_with_replacement

import numpy as np
import pytest

from petlut.contract import boundaries


def wavy(rows, cols, side):
    y, x = (np.indices((side, side)) + 0.5) / side
    column = np.clip((x + 0.03 * np.sin(7 * y)) * cols, 0, cols - 1).astype(int)
    row = np.clip((y + 0.03 * np.cos(5 * x)) * rows, 0, rows - 1).astype(int)
    return (row * cols + column).astype(np.uint16)


def test_starts_worked_out_on_paper():
    lines = np.array([[0, 0, 1, 2], [1, 1, 1, 1], [0, 2, 2, 2]])
    starts = boundaries.encode(lines, 4)
    assert starts.tolist() == [[2, 0, 1], [3, 4, 1], [4, 4, 4]]
    assert np.array_equal(boundaries.decode(starts, 4), lines)


@pytest.mark.parametrize("seed", range(8))
def test_no_rising_line_keeps_more_counts(seed):
    rng = np.random.default_rng(seed)
    ids, flood = rng.integers(4, size=(5, 7)).astype(np.uint16), rng.integers(20, size=(5, 7))
    projection = boundaries.project(ids, 4, flood)
    rising = np.array(list(combinations_with_replacement(range(4), 7)))
    most = sum(((rising == line) @ counts).max() for line, counts in zip(ids, flood, strict=True))
    assert (np.diff(projection.ids.astype(int)) >= 0).all()
    assert projection.moved == pytest.approx(1 - most / flood.sum())


@pytest.mark.parametrize("flood_side", [64, 128, 50])
def test_an_island_is_sunk_only_if_it_holds_next_to_no_counts(flood_side):
    clean = wavy(4, 5, 64)
    ids, flood = clean.copy(), np.ones((flood_side, flood_side))
    ids[2, 57] = 15
    projection = boundaries.project(ids, 5, flood)
    assert (projection.bins, projection.moved) == (1, pytest.approx(1 / 64**2))
    assert boundaries.preferred(ids, 5, flood) is ids
    flood[: flood_side // 8, -flood_side // 6 :] = 0.1
    assert np.array_equal(boundaries.preferred(ids, 5, flood), clean)


def test_a_crystal_keeps_its_last_bin():
    ids, flood = np.kron(np.arange(20).reshape(4, 5), np.ones((64, 52))).astype(np.uint16), np.zeros((9, 9))
    ids[ids == 15] = 16
    ids[2, 230] = 15
    assert boundaries.project(ids, 5, flood).moved < boundaries.MOST_MOVED
    assert boundaries.preferred(ids, 5, flood) is ids
