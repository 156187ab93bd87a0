import pytest

import petlut
from petlut.cli.options import _columns
from petlut.support.errors import InputError

XY = petlut.InputOptions().for_readout(petlut.Readout(kind="xy"))


def table(tmp_path, header):
    row = ",".join(str(k + 1) for k in range(header.count(",") + 1))
    (path := tmp_path / "run.csv").write_text(f"{header}\n{row}\n")
    return path


@pytest.mark.parametrize("header", ["X1,Y1,X2,Y2", "XA,YA,XB,YB"])
def test_the_ends_of_a_network_count_only_for_that_readout(tmp_path, header):
    assert petlut.read_events(table(tmp_path, header), XY).tolist() == [[1, 3, 2, 4]]
    with pytest.raises(InputError, match="give --readout xy"):
        petlut.read_events(table(tmp_path, header))


def test_a_set_may_have_its_number_first(tmp_path):
    header = ",".join(f"PMT{k}_{what}" for k in range(4) for what in ("time", "charge"))
    assert petlut.read_events(table(tmp_path, header)).tolist() == [[2, 4, 6, 8]]


def test_columns_may_be_a_range():
    assert _columns("4-6,X-,0") == ("4", "5", "6", "X-", "0")


def test_three_columns_are_told_how_to_be_a_flood(tmp_path):
    with pytest.raises(InputError, match="header x, y, counts"):
        petlut.read_flood(table(tmp_path, "x,y,z"))


def test_a_readout_file_may_have_a_row_of_units(tmp_path):
    (path := tmp_path / "sensors.csv").write_text("channel,x,y\n-,mm,mm\n0,0,0\n1,3,0\n2,0,3\n")
    assert petlut.read_readout(path).sensors == ((0, 0), (3, 0), (0, 3))
