import pickle

import h5py
import numpy as np
import pytest
import tifffile
from scipy.io import savemat

from petlut.formats.inputs import open_input, read_flood
from petlut.formats.listing import list_inputs
from petlut.formats.options import InputOptions
from petlut.support.errors import InputError
from petlut_sim.detector import make_block


@pytest.fixture(scope="module")
def floods():
    return np.stack([make_block("lyso9x6", seed).flood(150_000) for seed in range(4)]).astype(np.uint16)


def hdf5(path, array, **attributes):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("counts", data=array, compression="gzip").attrs.update(attributes)


def blocks_last(array):
    return np.moveaxis(array, 0, -1) if array.ndim == 3 else array


WRITERS = {
    "a.npy": np.save,
    "last.npy": lambda path, a: np.save(path, np.asfortranarray(blocks_last(a), ">f4")),
    "a.npz": lambda path, a: np.savez_compressed(path, flood=a, table=a * 0, grid=(9, 6)),
    "v5.mat": lambda path, a: savemat(path, {"counts": blocks_last(a), "note": "text"}),
    "v73.mat": lambda path, a: hdf5(path, blocks_last(a).T, MATLAB_class="uint16"),
    "a.h5": hdf5,
    "a.tif": lambda path, a: tifffile.imwrite(path, a, photometric="minisblack", byteorder=">"),
    "zipped.TIFF": lambda path, a: tifffile.imwrite(path, a, photometric="minisblack", compression="zlib"),
    "a.raw": lambda path, a: a.tofile(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_floods_and_refuses_a_cut_file(tmp_path, floods, name):
    path = tmp_path / name
    WRITERS[name](path, floods[0])
    assert np.array_equal(read_flood(path), floods[0])
    WRITERS[name](path, floods)
    refs = pickle.loads(pickle.dumps(open_input(path)))
    assert [ref.name for ref in refs] == [f"{path.stem}_00{k}" for k in range(4)]
    assert np.array_equal([ref.load() for ref in refs[::-1]], floods[::-1])
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5])
    with pytest.raises(InputError, match="cut"):
        [ref.load() for ref in open_input(path)]


@pytest.mark.parametrize(("separator", "style"), [(" ", "%5d"), (";", "%d"), ("\t", "%.3e")])
def test_a_text_matrix(tmp_path, floods, separator, style):
    np.savetxt(tmp_path / "a.txt", floods[0], style, separator, header="Block 3, 9 x 6", comments="")
    assert np.array_equal(read_flood(tmp_path / "a.txt"), floods[0])


def test_named_arrays_are_named_blocks(tmp_path, floods):
    np.savez(tmp_path / "ring.npz", **{"left": floods[0], "../right": floods[1]})
    assert [ref.name for ref in open_input(tmp_path / "ring.npz")] == ["ring_left", "ring_.._right"]
    assert np.array_equal(read_flood(tmp_path / "ring.npz", InputOptions(dataset="left")), floods[0])


@pytest.mark.parametrize(
    ("array", "message"), [(np.array([{}]), "pickled"), (np.zeros((2000, 2000), "u1"), "64 to 1024")]
)
def test_other_arrays_are_refused(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=message):
        open_input(tmp_path / "a.npy")


def test_a_folder_lists_its_inputs_once_and_in_order(tmp_path):
    for name in ("b10.npy", "b2.npy", ".b3.npy", "notes.pdf"):
        (tmp_path / name).touch()
    assert [path.name for path in list_inputs([tmp_path, tmp_path / "b2.npy"])] == ["b2.npy", "b10.npy"]


def test_a_folder_skips_subfolders_and_says_what_else_it_passes_over(tmp_path, caplog):
    caplog.set_level("INFO")
    (tmp_path / "old.raw").mkdir()
    for name in ("a.npy", "b.u16"):
        (tmp_path / name).touch()
    assert list_inputs([tmp_path]) == [tmp_path / "a.npy"]
    assert "1, such as 'b.u16'" in caplog.text


@pytest.mark.parametrize("axis", [np.arange(256) + 0.5, np.linspace(1, -1, 256).round(3)])
def test_a_text_matrix_loses_its_axes(tmp_path, floods, axis):
    np.savetxt(tmp_path / "a.csv", np.block([[0, axis], [axis[:, None], floods[0]]]), "%g", ",")
    assert np.array_equal(read_flood(tmp_path / "a.csv"), floods[0])


@pytest.mark.parametrize(
    ("name", "kind"),
    [("wave0.dat", "WaveDump"), ("a.plut", "table"), ("a.JPG", "picture"), ("a.raw.gz", "archive")],
)
def test_other_kinds_of_file_are_named(tmp_path, name, kind):
    (tmp_path / name).write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match=kind):
        open_input(tmp_path / name)


def test_a_compression_that_cannot_be_undone_is_not_called_damage(tmp_path, floods):
    tifffile.imwrite(tmp_path / "a.tif", floods[0], compression="zlib")
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["Compression"].overwrite(tifffile.COMPRESSION.THUNDERSCAN)
    with pytest.raises(InputError, match="save the flood uncompressed"):
        open_input(tmp_path / "a.tif")


@pytest.mark.parametrize(("dtype", "bad"), [("<f4", np.nan), (">f4", np.inf), ("<f8", -1), (">i4", -1)])
def test_bad_values_do_not_make_a_raw_flood_another_type(tmp_path, floods, dtype, bad):
    flood = np.where(floods[0] == 3, bad, floods[0].astype(float)).astype(dtype)
    flood.tofile(tmp_path / "a.raw")
    assert np.array_equal(read_flood(tmp_path / "a.raw"), flood, equal_nan=True)


def test_an_oversized_text_matrix_is_refused_unread(tmp_path):
    (tmp_path / "a.txt").write_text(("1 " * 2000 + "\n") * 3)
    with pytest.raises(InputError, match="64 to 1024"):
        open_input(tmp_path / "a.txt")
