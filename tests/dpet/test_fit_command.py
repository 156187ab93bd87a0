import json

import nibabel
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from petlut import InputError, dpet
from petlut.formats.text.delimited import read_table


def test_a_table_of_curves_becomes_a_parameter_table(subject, cli):
    output = subject.folder / "fit.tsv"
    done = cli("fit", subject.tacs(), "--model", "2tcm", "--blood", subject.blood_table(), "-o", output)
    table = read_table(output)
    assert done.status == 0 and "cortex" in done.out and "InjectionStart" in done.err
    assert table.text("name") == ["cortex", "white"] and table.text("flags") == ["ok", "ok"]
    assert table.numbers("VT") == pytest.approx([6, 5 / 3], rel=1e-4)
    assert all(f"{name}_se" in table for name in ("K1", "k2", "k3", "k4", "vB", "VT", "BPND", "Ki", "delay"))
    assert "InjectionStart" in json.loads(output.with_suffix(".json").read_text())["Assumptions"][0]


def test_an_image_gives_curves_that_fit_alike_and_maps(subject, cli):
    first, second, tacs = (subject.folder / name for name in ("first.tsv", "second.tsv", "curves.tsv"))
    model = ("--model", "logan-ref", "--reference")
    extras = ("--tacs", tacs, "--maps", subject.folder)
    assert (
        cli("fit", subject.pet(), "--labels", subject.dseg(), *model, "7", "-o", first, *extras).status == 0
    )
    assert cli("fit", tacs, *model, "WHITE", "-o", second).status == 0
    dvr = read_table(first).numbers("DVR")
    assert read_table(first).integers("index").tolist() == [3, 7]
    assert read_table(second).numbers("DVR") == pytest.approx(dvr)
    image = nibabel.load(subject.folder / "sub-01_model-loganref_meas-DVR_mimap.nii.gz")
    assert image.dataobj[0, 0, 0] == pytest.approx(dvr[0], rel=1e-5)


def test_a_known_blur_is_undone(subject):
    data = np.pad(nibabel.load(subject.pet()).get_fdata(), [(6, 6)] * 3 + [(0, 0)])
    pet = subject.image("sub-01_pet.nii.gz", gaussian_filter(data, [*(8 / 2.3548 / np.array([2, 3, 4])), 0]))
    subject.labels = np.pad(subject.labels, 6)
    assert subject.fit(pet)["cortex"]["K1"] < 0.2
    assert subject.fit(pet, fwhm=8)["cortex"]["K1"] == pytest.approx(0.3, rel=0.02)


def test_each_axis_may_have_its_own_width(subject, cli):
    data = np.pad(nibabel.load(subject.pet()).get_fdata(), [(6, 6)] * 3 + [(0, 0)])
    sigmas = np.array([4, 7, 12]) / 2.3548 / [2, 3, 4]
    pet = subject.image("sub-01_pet.nii.gz", gaussian_filter(data, [*sigmas, 0]))
    subject.labels = np.pad(subject.labels, 6)
    output = subject.folder / "fit.tsv"
    files = ("--labels", subject.dseg(), "--blood", subject.blood_table(), "-o", output)
    assert cli("fit", pet, *files, "--model", "2tcm", "--fwhm", "4,7,12").status == 0
    assert read_table(output).numbers("K1") == pytest.approx([0.3, 0.1], rel=1e-3)
    assert "one width or three" in cli("fit", pet, *files, "--model", "2tcm", "--fwhm", "4,7").err


@pytest.mark.parametrize("name", ["tacs.tsv", "tacs.csv", "sub-01_recording-manual_blood.tsv"])
def test_no_input_is_overwritten(subject, cli, name):
    tacs, blood = subject.tacs(sidecar={"Units": "Bq/mL"}), subject.blood_table()
    before = {file: file.read_bytes() for file in subject.folder.iterdir()}
    done = cli("fit", tacs, "--model", "logan", "--blood", blood, "-o", subject.folder / name)
    assert done.status == 2 and "overwrite" in done.err
    assert {file: file.read_bytes() for file in subject.folder.iterdir()} == before


def test_a_spreadsheets_table_reads_like_a_clean_one(subject):
    path = subject.tacs()
    clean = dpet.read_tacs(path)
    text = path.read_text().replace("\t", ";").replace(".", ",").replace("frame_start", "Start (s)")
    path.write_text(
        "\ufeffStudy 12\r\n\r\n" + text.replace("frame_end", "END").replace("\n", "\r\n"), "utf-8"
    )
    saved = dpet.read_tacs(path)
    assert saved.names == clean.names and np.array_equal(saved.curves, clean.curves)
    assert np.array_equal(saved.scan.frames.end, clean.scan.frames.end)


def test_a_column_of_remarks_is_no_region(subject):
    tacs = dpet.read_tacs(subject.tacs(Remarks=["moved"] + [""] * (len(subject.frames) - 1)))
    assert tacs.names == ["cortex", "white"] and "'Remarks'" in tacs.scan.assumptions[-1]


def test_an_empty_region_keeps_its_row_but_a_hole_is_refused(subject):
    empty = np.full(len(subject.frames), np.nan)
    result = dpet.fit(subject.tacs(vessel=empty), model="srtm", reference="white")
    assert result["vessel"]["flags"] == "no data" and result["white"]["flags"] == "reference region"
    with pytest.raises(InputError, match=r"line 3: 'vessel' has no value"):
        dpet.read_tacs(subject.tacs(vessel=np.r_[1, empty[1:]]))
    with pytest.raises(InputError, match="no region 'pons'"):
        dpet.fit(subject.tacs(), model="srtm", reference="pons")


def test_cut_and_oversized_text_files_never_crash(subject, cli):
    tacs, blood = subject.tacs(sidecar={"Units": "Bq/mL"}), subject.blood_table()
    command = ("fit", tacs, "--model", "logan", "--blood", blood, "-o", subject.folder / "fit.tsv")
    for file in (tacs, blood, tacs.with_suffix(".json"), blood.with_suffix(".json")):
        whole = file.read_bytes()
        for kept in (0, 5, 15):
            file.write_bytes(whole[:kept])
            assert cli(*command).status == 2
        with file.open("wb") as huge:
            huge.write(whole + b"\n" * (1 << 21))
            huge.truncate(1 << 30)
        assert "MiB" in cli(*command).err
        file.write_bytes(whole)
    assert cli(*command).status == 0
