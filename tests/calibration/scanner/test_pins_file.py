import pytest

from petlut import InputError
from petlut.calibration.model.lattice import Lattice
from petlut.calibration.scanner.pins_file import read_pins


def read(tmp_path, text):
    (tmp_path / "pins.csv").write_text(text, encoding="utf-8")
    return read_pins(tmp_path / "pins.csv", Lattice.of((4, 6)))


@pytest.mark.parametrize(
    "text",
    [
        "crystal,x,y\n8,70.5,90\n",
        "\ufeffMy pins;;;\r\nY;X;Row;Column\r\n\r\n90;70,5;1;2\r\n",
        "ID\trow\tcol\tx\ty\tnote\n8\t1\t2\t70.5\t90\tsure\n8\t1\t2\t70.5\t90\tagain\n",
    ],
)
def test_pins_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == {"": {8: (70.5, 90)}}


def test_pins_of_several_blocks(tmp_path):
    assert read(tmp_path, "block,crystal,x,y\n007,0,1,2\nb,0,3,4\n") == {"007": {0: (1, 2)}, "b": {0: (3, 4)}}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x,y\n1,2\n", "which crystals"),
        ("crystal,x,y\n24,1,2\n", "line 2.*0 to 23"),
        ("row,col,x,y\n0,6,1,2\n", "from 0"),
        ("crystal,row,col,x,y\n6,1,2,1,2\n", r"not in that row"),
        ("crystal,x,y\n3,1,2\n3,5,6\n", "line 3.*two places"),
        ("crystal,x,y\n3,1,2\n4,1,2\n", "line 3.*crystal 3"),
        ("block,crystal,x,y\n,3,1,2\n", "no name"),
    ],
)
def test_pins_that_cannot_be_meant_are_refused(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, text)
