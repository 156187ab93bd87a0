import bz2
import gzip
import lzma

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petlut.formats.floods.matrix import read_matrix
from petlut.formats.text.delimited import read_table, write_table
from petlut.support.errors import InputError


def saved(folder, text):
    path = folder / "table.csv"
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        "time,plasma\n0,1.5\n60,1234.25\n",
        "\ufeffScan 2, day 1\r\n\r\nTIME;Plasma;\r\n0;1,5;\r\n;;\r\n60;1.234,25;\r\n",
        'plasma,time\n1.5,0\n# a remark\n"1,234.25",60',
        "# time plasma\n  0   1,5\n 60   1234,25\n",
        "time\tplasma\r0\t15e-1\rtime\tplasma\r60\t1234.25\r",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, text):
    table = read_table(saved(tmp_path, text), ["time"])
    assert table.integers("time").tolist() == [0, 60]
    assert table.numbers("plasma").tolist() == [1.5, 1234.25]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t;x\n1;1,234\n", "line 2: '1,234' in column 'x' can be read in two ways"),
        ("t,x\n1,2\n\n2,many\n", "line 4: 'many'"),
        ("t,x\n1,n/a\n", "line 2: column 'x' has no value"),
        ("t,x\n1,2,5\n", "line 2: 3 values for 2 columns"),
        ("x,t\n#DIV/0!,2\n3,4\n", "line 2: '#DIV/0!'"),
        ("t;x\n1;900\n2;1.200\n", "line 3: '1.200' can be read in two ways"),
        ("t,y\n1,2\n", "no column 'x'"),
        ("x,x\n1,2\n", "2 columns named"),
        ("1,2\n", "no header"),
        ("1,2\nt,x\n3,4\n", "line 1: a row of data stands above the header"),
        ("t;x\n1;1,234,567\n", "two ways"),
        ("t,x\n", "no rows"),
        ("t\0,\0x\0", "not UTF-8"),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, text), ["x"]).numbers("x")


def test_a_row_of_missing_values_is_not_the_header(tmp_path):
    table = read_table(saved(tmp_path, "index,name,K1,k2\n1,air,n/a,n/a\n2,scalp,0.03,0.3\n3,4,5,6\n"))
    assert table.integers("index").tolist() == [1, 2, 3]


def test_a_matrix_loses_its_title_and_its_row_and_column_numbers(tmp_path):
    matrix = np.random.default_rng(0).integers(9, size=(20, 20))
    rows = [["", *range(20)], *([k, *row] for k, row in enumerate(matrix))]
    text = "Flood of block 3\n" + "\n".join(",".join(map(str, row)) for row in rows)
    assert np.array_equal(read_matrix(saved(tmp_path, text)), matrix)


def test_a_matrix_with_thousands_points_is_not_read_as_fractions(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .* two ways"):
        read_matrix(saved(tmp_path, "1\t980\n1.200\t7\n"))


@given(
    st.lists(st.tuples(st.text('=+-@ab;,"', min_size=1), st.floats(-1e9, 1e9)), min_size=1, max_size=5),
    st.sampled_from([".csv", ".tsv"]),
)
def test_what_is_written_reads_back(tmp_path_factory, rows, suffix):
    path = tmp_path_factory.getbasetemp() / f"written{suffix}"
    write_table(path, ["name", "value"], rows)
    table = read_table(path, ["name", "value"])
    assert table.text("name") == [name for name, _ in rows]
    assert table.numbers("value") == pytest.approx([value for _, value in rows])


def test_text_is_no_formula_and_a_negative_number_is_a_number(tmp_path):
    write_table(tmp_path / "a.tsv", ["name", "x", "y"], [["=1+1", -2.5, np.nan]])
    assert (tmp_path / "a.tsv").read_text() == "name\tx\ty\n'=1+1\t-2.5\tn/a\n"


@pytest.mark.parametrize(("suffix", "library"), [(".gz", gzip), (".bz2", bz2), (".XZ", lzma)])
def test_compressed_text(tmp_path, suffix, library):
    (path := tmp_path / f"a.csv{suffix}").write_bytes(whole := library.compress(b"t,x\r\n1,2\r\n"))
    assert read_table(path).numbers("x").tolist() == [2]
    for damaged in (whole[:-9], b"plain"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="cut or damaged"):
            read_table(path)
