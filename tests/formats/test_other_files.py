"""Pictures and histograms as floods, readout files, and kinds of file that are not read."""

import struct

import numpy as np
import pytest
import tifffile
import uproot
from PIL import Image

from petlut.formats.inputs import open_input, read_flood
from petlut.formats.listing import list_inputs
from petlut.formats.sensors import read_readout
from petlut.support.errors import InputError

FLOOD = np.random.default_rng(0).poisson(3000, (64, 96)).astype(np.uint16)
NOISE = np.random.default_rng(0).bytes(5000)

# What TIFF 6.0 says to store for each orientation: where row 0 and column 0 are in the picture.
STORED = {
    1: FLOOD,  # top, left
    2: FLOOD[:, ::-1],  # top, right
    3: FLOOD[::-1, ::-1],  # bottom, right
    4: FLOOD[::-1],  # bottom, left
    5: FLOOD.T,  # left, top
    6: FLOOD[:, ::-1].T,  # right, top
    7: FLOOD[::-1, ::-1].T,  # right, bottom
    8: FLOOD[::-1].T,  # left, bottom
}


@pytest.mark.parametrize("orientation", STORED)
def test_a_tiff_is_read_as_a_viewer_shows_it(tmp_path, orientation):
    stored = np.ascontiguousarray(STORED[orientation])
    tifffile.imwrite(tmp_path / "plain.tif", stored, extratags=[(274, "H", 1, orientation)])
    Image.fromarray(stored).save(tmp_path / "lzw.tif", compression="tiff_lzw", tiffinfo={274: orientation})
    assert np.array_equal(read_flood(tmp_path / "plain.tif"), FLOOD)
    assert np.array_equal(read_flood(tmp_path / "lzw.tif"), FLOOD)


def test_a_root_histogram_has_its_rows_along_y(tmp_path):
    x, y = np.array([[90.5, 3.5], [90.5, 3.5], [1.5, 60.5]]).T
    with uproot.recreate(tmp_path / "a.root") as file:
        file["map"], file["spectrum"] = np.histogram2d(x, y, (range(97), range(65))), np.histogram(x)
    flood = read_flood(tmp_path / "a.root")
    assert (flood.shape, flood[3, 90], flood[60, 1], flood.sum()) == ((64, 96), 2, 1, 3)


def test_a_folder_yields_its_counts_and_not_its_plots_or_readout_file(tmp_path):
    Image.fromarray(FLOOD).save(tmp_path / "flood.png")
    Image.new("RGB", (96, 64)).save(tmp_path / "plot.png")
    (tmp_path / "sensors.csv").write_text("channel,x,y\n0,0,0\n1,0,1\n2,1,0\n")
    assert list_inputs([tmp_path]) == [tmp_path / "flood.png"]
    assert np.array_equal(read_flood(tmp_path / "flood.png"), FLOOD)
    with pytest.raises(InputError, match="colour picture"):
        open_input(tmp_path / "plot.png")


def compass_1(samples):
    hits = ((0, k % 4, 10**9 + 4000 * k, 900, 200, 0x4000, samples) for k in range(4096))
    return b"".join(struct.pack("<HHQHHII", *hit) + NOISE[: 2 * samples] for hit in hits)


@pytest.mark.parametrize(
    ("name", "contents", "kind"),
    [
        ("notes.pdf", b"%PDF-1.7\n" + NOISE, "PDF"),
        ("notes.txt", b"%PDF-1.7\n" + NOISE, "PDF"),
        ("scan.img", b"MATRIX72v".ljust(512 + 65536, b"\0"), "ECAT"),
        ("run.ldat", bytes(65536), "PETsys"),
        ("DataR.BIN", compass_1(0), "CoMPASS 1"),
        ("waves.BIN", compass_1(20), "CoMPASS 1"),
        ("events.csv", NOISE, "binary"),
        ("what.xyz", NOISE, ""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_kind_that_is_not_read_is_called_that(tmp_path, name, contents, kind):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(InputError, match=f"{kind}.*not a kind of file that petlut reads"):
        open_input(tmp_path / name)


def test_an_array_under_another_suffix_is_not_read_as_raw_counts(tmp_path):
    with (tmp_path / "flood.dat").open("wb") as file:
        np.save(file, FLOOD)
    with pytest.raises(InputError, match=r"end in \.npy"):
        open_input(tmp_path / "flood.dat")


def test_a_readout_file_places_each_channel_by_its_number(tmp_path):
    (tmp_path / "s.csv").write_text("Y (mm);Channel;X (mm)\n6,5;ch3;1\n0;ch1;-1\n0;ch2;1\n")
    assert read_readout(tmp_path / "s.csv").sensors == ((-1, 0), (1, 0), (1, 6.5))
    assert read_readout("XY").kind == "xy"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,0,0\n1,0,1\n3,1,0\n", "does not place channel 2"),
        ("0,0,0\n1,0,1\n1,1,0\n", "line 4.*second time"),
        ("0,0,0\n1,0,1\n2,0,2\n", "differ in x"),
        ("0,0,0\n1,1,1\n", "3 to 64"),
    ],
)
def test_a_faulty_readout_file_is_refused(tmp_path, rows, message):
    (tmp_path / "s.csv").write_text(f"channel,x,y\n{rows}")
    with pytest.raises(InputError, match=message):
        read_readout(tmp_path / "s.csv")


def test_spectra_beside_a_flood_are_not_taken_for_events(tmp_path):
    np.savez(tmp_path / "a.npz", counts=FLOOD, spectra=np.ones((36, 4096)))
    assert np.array_equal(read_flood(tmp_path / "a.npz"), FLOOD)
