import numpy as np
import pytest

from petlut.calibration.model.lattice import Lattice
from petlut.calibration.numbering import prior


def sheet_with_a_tight_pair(lattice):
    return np.column_stack([np.array([0, 0.1, 1.5, 2.5, 3.5])[lattice.col], lattice.row.astype(float)])


@pytest.mark.parametrize("grid", ["1x2", "1x6", "2x2", "5x3", "4x4+3x3", "3x4+3x4"])
def test_the_banded_solution_is_the_dense_one(grid):
    lattice, rng = Lattice.of(grid), np.random.default_rng(0)
    centres = lattice.places + rng.normal(0, 0.3, (lattice.size, 2))
    precision, spreads = rng.uniform(1, 100, centres.shape), prior.spreads_for(lattice, centres, 0.05)
    found, matrix = prior.smoothed(lattice, centres, precision, spreads), prior._terms(lattice)[0].toarray()
    for axis in (0, 1):
        whole = matrix.T @ (matrix / spreads[:, axis, None] ** 2) + np.diag(precision[:, axis])
        expected = np.linalg.solve(whole, precision[:, axis] * centres[:, axis])
        assert found[:, axis] == pytest.approx(expected, abs=1e-4)


def test_closing_a_narrow_gap_costs_far_more_than_the_same_step_in_a_wide_one():
    lattice, costs = Lattice.of("5x5"), []
    for crystal in (10, 14):
        centres = sheet_with_a_tight_pair(lattice)
        centres[crystal, 0] += 0.1
        costs.append((prior.twists(lattice, centres, 0.03).max(), prior.pinching(lattice, centres, 0.03)))
    assert costs[0][0] == pytest.approx(10) and costs[0][1] > 1
    assert costs[1] == pytest.approx((1, 0))
