import json

import numpy as np
import pytest

from petlut.calibration.model.lattice import Lattice
from petlut.support.errors import InputError


@pytest.mark.parametrize("text", ["8x8", "1x2", "8x8+7x7", "3x5+4x5"])
def test_a_lattice_is_printed_and_stored_as_it_was_given(text):
    lattice = Lattice.of(text)
    assert str(lattice) == text
    assert Lattice.of(json.loads(json.dumps(lattice.stored()))) == lattice


def test_one_layer_is_stored_as_rows_and_columns_however_it_is_typed():
    for grid in ((9, 6), np.array([9, 6]), "9X6", " 9 \u00d7 6 "):
        assert Lattice.of(grid).stored() == [9, 6]


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ("8", "written as"),
        ("8x8+", "written as"),
        ("0x8", "from 1x2"),
        ((65, 2), "from 1x2"),
        ("8x8+6x6", "differ by one"),
        ("8x8+7x7+6x6", "one layer or two"),
        ((8, 8, 8), "whole numbers"),
        ([[8, 8], [7]], "whole numbers"),
    ],
)
def test_bad_grids_are_named(grid, cause):
    with pytest.raises(InputError, match=cause):
        Lattice.of(grid)


def test_ids_run_through_the_first_layer_and_then_the_second():
    lattice = Lattice.of("2x3+1x2")
    assert [ids.tolist() for ids in lattice.ids] == [[[0, 1, 2], [3, 4, 5]], [[6, 7]]]
    assert lattice.sites[[5, 7]].tolist() == [[0, 1, 2], [1, 0, 1]]
    assert lattice.places[[5, 7]].tolist() == [[2, 1], [1.5, 0.5]]
    assert [line.crystals.tolist() for line in lattice.lines if line.layer] == [[6, 7], [6], [7]]


@pytest.mark.parametrize("text", ["1x5", "4x3", "4x4+3x3", "3x3+4x4", "3x4+3x4"])
def test_neighbours_are_all_the_crystals_within_a_pitch(text):
    lattice = Lattice.of(text)
    apart = np.linalg.norm(lattice.places[:, None] - lattice.places, axis=-1)
    assert sorted(map(sorted, lattice.pairs.tolist())) == np.argwhere(np.triu(apart <= 1, 1)).tolist()
