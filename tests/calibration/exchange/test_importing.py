import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import petlut
from petlut.calibration.exchange.comparison import compare_tables
from petlut.calibration.exchange.importing import import_table
from petlut.calibration.export import export_table
from petlut.calibration.gate import admit
from petlut.calibration.model.cells import likeliest_lattice
from petlut.calibration.model.lattice import Lattice
from petlut.formats.layout import MIRRORS, TableLayout
from petlut_sim.detector import make_block

LAB = ("--transpose", "--first-id", 1, "--no-crystal", 0)


@pytest.fixture(scope="module")
def own():
    return petlut.calibrate(make_block("bgo6", 3).flood(200_000, bits=7), (6, 6))


@pytest.fixture(scope="module")
def cells(own):
    """A lab's table: to the nearest centre, and to no crystal in a rim."""
    y, x = np.indices(own.table.shape) + 0.5
    nearest = np.hypot(x[..., None] - own.centres[:, 0], y[..., None] - own.centres[:, 1]).argmin(axis=-1)
    return np.pad(nearest[3:-2, 2:-4], ((3, 2), (2, 4)), constant_values=-1)


def even(grid, side=64):
    """The cells of an even lattice."""
    places = Lattice.of(grid).places
    centres = (places - places.min(axis=0) + 0.5) / (np.ptp(places, axis=0) + 1) * side
    y, x = np.indices((side, side)) + 0.5
    return np.hypot(x[..., None] - centres[:, 0], y[..., None] - centres[:, 1]).argmin(axis=-1)


SAVERS = {
    "a.npy": lambda path, ids: np.save(path, ids.astype("i2", order="C")),
    "fortran.npy": lambda path, ids: np.save(path, ids.astype(">f8", order="F")),
    "a.bin": lambda path, ids: ids.astype("<u2").tofile(path),
    "a.lut": lambda path, ids: ids.astype("u1").tofile(path),
    "a.raw": lambda path, ids: ids.astype(">u2").tofile(path),
    "a.dat": lambda path, ids: ids.astype("<i4").tofile(path),
    "a.img": lambda path, ids: ids.astype("<f4").tofile(path),
    "a.txt": lambda path, ids: np.savetxt(path, ids, "%d"),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_labs_table_goes_in_and_out_byte_for_byte(cli, tmp_path, cells, name):
    SAVERS[name](lut := tmp_path / name, (cells + 1).T)
    saved, back = tmp_path / "t.plut", tmp_path / "back" / name
    assert cli("import", lut, "--grid", "6x6", *LAB, "-o", saved).status == 0
    table = petlut.load_table(saved)
    assert np.array_equal(np.where(table.imported.no_crystal, -1, table.table.astype(int)), cells)
    for layout in (LAB, ()):
        assert cli("export", saved, *layout, "-o", back).status == 0
        assert back.read_bytes() == lut.read_bytes()


@given(st.sampled_from(MIRRORS), st.integers(0, 300), st.sampled_from([-1, 999]))
def test_any_layout_is_undone_and_redone(tmp_path_factory, mirror, first, mark):
    cells = np.pad(even("3x4", 20), ((1, 2), (3, 4)), constant_values=-1)
    stored = np.where(cells < 0, mark, cells + first)
    stored = np.flip(stored, [axis for axis, flip in enumerate((mirror.flip_y, mirror.flip_x)) if flip])
    stored = stored.T if mirror.transpose else stored
    table = import_table(stored, "3x4", replace(mirror, first_id=first, no_crystal=mark))
    assert table.status == "ok" and np.array_equal(table.table[cells >= 0], cells[cells >= 0])
    path, settings = export_table(table, tmp_path_factory.getbasetemp() / "layout.npy")
    assert np.array_equal(np.load(path), stored)
    address = json.loads(settings.read_text())["address"]
    assert stored.ravel()[eval(address, {"x": 20, "y": 3})] == cells[3, 20] + first


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ("6x6", (), "--first-id 1 --no-crystal 0"),
        ("6x6", ("--no-crystal", 0), "cannot mean no crystal"),
        ("5x5", LAB, "37 values from 0 to 36"),
        ("16x16", LAB, "Check --grid"),
    ],
)
def test_ids_outside_the_grid_are_refused(cli, tmp_path, cells, grid, options, message):
    np.save(tmp_path / "a.npy", (cells + 1).T)
    (kept := tmp_path / "t.plut").write_text("kept")
    outcome = cli("import", tmp_path / "a.npy", "--grid", grid, *options, "-o", kept)
    assert (outcome.status, message in outcome.err, kept.read_text()) == (2, True, "kept")


@pytest.mark.parametrize("mirror", MIRRORS[1:], ids=str)
@pytest.mark.parametrize("tried", [TableLayout(), TableLayout(True, True)], ids=str)
def test_a_forgotten_flip_is_named(mirror, tried):
    table = import_table(mirror.to_file(even("4x4")), "4x4", tried)
    assert table.status == "ok" if mirror == tried else f"import it with {mirror}. " in table.reason


def test_cells_out_of_order_are_under_review():
    cells = even("4x6")
    swapped = np.select([cells == 8, cells == 9], [9, 8], cells)
    assert "crystals 8, 9" in import_table(swapped, "4x6").reason
    assert [import_table(cells, grid).status for grid in ("4x6", "6x4", "5x6")] == ["ok", "review", "review"]


def test_another_order_of_numbering_is_kept_for_the_way_out(tmp_path):
    cells = even("4x6")
    by_columns = (3 - cells // 6) + 4 * (cells % 6)
    table = import_table(by_columns, "4x6", renumber=True)
    petlut.save_table(table, tmp_path / "t.plut")
    export_table(petlut.load_table(tmp_path / "t.plut"), tmp_path / "a.npy")
    assert table.status == "ok" and np.array_equal(table.table, cells)
    assert np.array_equal(np.load(tmp_path / "a.npy"), by_columns)


def test_no_crystal_goes_only_where_it_is_honoured(tmp_path, cells):
    table = import_table(cells, "6x6", TableLayout(no_crystal=-1))
    for attempt in (
        lambda: admit(table, force=True),
        lambda: export_table(table, tmp_path / "a.mem", layout=TableLayout()),
    ):
        with pytest.raises(petlut.InputError, match="--fill"):
            attempt()
    export_table(table, tmp_path / "a.mem")
    words = [int(word, 16) for word in (tmp_path / "a.mem").read_text().split()]
    assert np.array_equal(words, cells.ravel() % 64)
    filled = admit(import_table(cells, "6x6", TableLayout(no_crystal=-1), fill=True))
    assert (filled[0, 0], filled[-1, -1]) == (0, 35)


def test_a_table_is_judged_against_its_flood_and_kept_bin_for_bin(own, cells):
    layout = TableLayout(no_crystal=-1)
    table = import_table(cells, "6x6", layout, flood=own.flood)
    assert table.status == "ok" and np.array_equal(table.table[cells >= 0], cells[cells >= 0])
    assert own.estimated_error < table.estimated_error < own.estimated_error + 0.05
    assert np.abs(table.centres - own.centres).max() < 0.5
    assert petlut.calibrate(own.flood, "6x6", like=table).status == "ok"

    for lut, flood, doubt in (
        (np.pad(cells[:, :-10], ((0, 0), (10, 0)), "edge"), own.flood, "another crystal's cell"),
        (np.pad(cells[:-4, :-4], ((4, 0), (4, 0)), "edge"), own.flood, "far from the flood's valleys"),
        (cells, own.flood.T, "transposed"),
        (np.where(np.indices(cells.shape)[0] % 2, cells, -1), own.flood, "to no crystal"),
    ):
        judged = import_table(lut, "6x6", layout, flood=flood)
        assert (judged.status, doubt in judged.reason) == ("review", True), judged.reason


def test_an_import_keeps_the_table_that_it_replaces(cli, tmp_path, own):
    petlut.save_table(own, path := tmp_path / "t.plut")
    before = path.read_bytes()
    np.save(tmp_path / "a.npy", own.table)
    assert cli("import", tmp_path / "a.npy", "--grid", "6x6", "-o", path).status == 0
    assert [copy.read_bytes() for copy in tmp_path.glob("earlier/*")] == [before]


@pytest.mark.parametrize("grid", ["1x2", "2x1", "6x6", "9x6", "3x12", "1x8", "32x32", "8x8+7x7", "4x4+4x4"])
def test_cells_show_their_lattice(grid):
    assert str(likeliest_lattice(even(grid, 96))) == grid


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda ids: ids.T, "transposed"),
        (lambda ids: ids[:, ::-1], "flipped in x"),
        (lambda ids: ids[::-1].T, "flipped in y, then transposed"),
        (lambda ids: ids % 6 * 6 + ids // 6, "renumbered column by column, from low x and low y"),
        (lambda ids: 35 - ids, "renumbered row by row, from high x and high y"),
        (
            lambda ids: (30 - ids // 6 * 6 + ids % 6)[::-1],
            "flipped in y and renumbered row by row, from low x and high y",
        ),
        (
            lambda ids: np.select([ids == 7, ids == 8], [8, 7], ids),
            "with 2 crystals renumbered: 7 as 8, 8 as 7",
        ),
        (lambda ids: np.roll(ids, 2, axis=0), None),
    ],
)
def test_a_comparison_names_what_explains_it(own, change, named):
    changed = change(own.table.astype(int))
    result = compare_tables(own, import_table(changed, "6x6"))
    differs = own.table != changed
    assert result.explanation == named
    assert (result.bins, result.counts) == pytest.approx(
        (differs.mean(), own.flood[differs].sum() / own.flood.sum())
    )


def test_the_command_draws_where_two_resolutions_differ(cli, tmp_path, own, monkeypatch):
    finer = own.table.repeat(2, 0).repeat(2, 1)
    monkeypatch.chdir(tmp_path)
    petlut.save_table(own, "a.plut")
    petlut.save_table(import_table(finer, "6x6"), "b.plut")
    assert "are the same" in cli("compare", "a.plut", "b.plut").out
    finer[:32, 64:128] = 35
    petlut.save_table(import_table(finer, "6x6"), "b.plut")
    share = own.flood[:16, 32:64].sum() / own.flood.sum()
    assert f"3.12% of bins (2,048) and {share:.2%} of counts" in cli("compare", "a.plut", "b.plut").out
    red, _, blue = np.asarray(Image.open("a-vs-b.png"), int)[:1024].T
    x, y = np.nonzero(red > blue + 50)
    assert (x.min(), x.max(), y.min(), y.max()) == (256, 511, 0, 127)


def test_events_give_an_imported_table_its_gains(cli, tmp_path, cells):
    block = make_block("bgo6", 3)
    np.save(tmp_path / "events.npy", block.events(100_000).charges)
    (tmp_path / "a.raw").write_bytes(b"header" + (cells + 1).T.astype("u1").tobytes())
    arguments = (tmp_path / "a.raw", "--raw-offset", 6, *LAB, "--flood", tmp_path / "events.npy")
    assert cli("import", *arguments, "--grid", "6x6", "-o", tmp_path / "t.plut").status == 0
    table = petlut.load_table(tmp_path / "t.plut")
    assert np.array_equal(table.table[cells >= 0], cells[cells >= 0])
    assert table.energy.photopeak == pytest.approx(block.photopeaks, rel=0.03)


def test_a_grid_with_a_row_too_many_is_under_review():
    table = import_table(even((8, 8)), (9, 8))
    assert table.status == "review" and "check --grid" in table.reason


def test_another_number_type_keeps_the_imported_layout(cli, tmp_path, own):
    cells, layout = own.table, TableLayout(transpose=True, first_id=1)
    petlut.save_table(import_table(cells.T + 1, own.lattice, layout), plut := tmp_path / "lab.plut")
    cli("export", plut, "--type", "int32", "-o", out := tmp_path / "out.npy")
    assert np.load(out).dtype == np.int32 and np.array_equal(np.load(out), cells.T + 1)
    assert "not the one that the table was imported in" in cli("export", plut, "--flip-x", "-o", out).err


def test_a_comparison_replaces_its_own_picture_but_no_flood(cli, tmp_path, own):
    petlut.save_table(own, plut := tmp_path / "a.plut")
    compare = ("compare", plut, plut, "-o", picture := tmp_path / "a.png")
    assert cli(*compare).status == cli(*compare).status == 0
    Image.fromarray(own.flood.astype(np.uint16)).save(picture)
    assert "would be lost" in cli(*compare).err and np.array_equal(Image.open(picture), own.flood)
    assert "petlut import" in cli("compare", plut, "lab.raw").err
