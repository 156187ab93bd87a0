import json
import shutil

import nibabel
import numpy as np
import pytest

from petlut.dpet.segmentation.proposal import propose_seeds
from petlut.dpet.segmentation.seeds import load_seeds, save_seeds
from petlut.dpet.study.dynamic_image import load_study
from petlut.support.errors import InputError


@pytest.fixture(scope="module")
def study(fdg_folder):
    """One sagittal slice of 2 mm voxels, whose voxel (0, 54, 45) is at the origin."""
    return load_study(fdg_folder / "sub-01_pet.nii")


def points(study, tmp_path, text):
    (tmp_path / "points.csv").write_text(text)
    return load_seeds(tmp_path / "points.csv", study)


@pytest.mark.parametrize(
    "text",
    [
        "i,j,k,name\n0,54,45,air\n0,60,40,grey\n0,61,40,Grey\n",
        "x,y,z,name\n0,0,0,air\n0,12,-10,grey\n0,14,-10,grey\n",
        "j\tk\tlabel\n54\t45\tair\n60\t40\tgrey\n61\t40\tgrey\n",
        "My seeds\n\nX (mm);Y (mm);Z (mm);Label;Name\n0;0,4;0;1;air\n;;;;\n0;12;-10;2;grey\n0;13,6;-10;2;\n",
    ],
)
def test_tables_of_points(study, tmp_path, text):
    seeds = points(study, tmp_path, text)
    assert (seeds.labels, seeds.names) == ([1, 2], ["air", "grey"])
    assert np.argwhere(seeds.classes == 0).tolist() == [[0, 54, 45]]
    assert np.argwhere(seeds.classes == 1).tolist() == [[0, 60, 40], [0, 61, 40]]


def test_a_radius_makes_a_ball_that_stops_at_the_edge(study, tmp_path):
    seeds = points(study, tmp_path, "j,k,label,radius\n0,0,7,2\n50,50,30,4\n")
    assert seeds.labels == [7, 30] and seeds.find(30) == 1
    assert [np.count_nonzero(seeds.classes == place) for place in (0, 1)] == [3, 13]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y,z,label\n0,20,20,1\n0,60,40,2\n", "could be millimetres or voxel indices"),
        ("x,y,z,label\n0,0,0,1\n0,100,95,2\n", "line 3.*outside the image.*i, j, k"),
        ("j,k,label\n-1,0,1\n4,4,2\n", "line 2.*outside"),
        ("j,k,label\n1,1,0\n4,4,2\n", "from 1 up"),
        ("j,k,label\n1,1,1\n1,1,2\n", "shares a voxel"),
        ("j,k,label,name\n1,1,1,a\n2,2,1,b\n", "both 'a' and 'b'"),
        ("j,k,label,name\n1,1,1,a\n2,2,2,a\n", "one name to two labels"),
        ("j,k,label\n1,1,1\n2,2,1\n", "these have 1"),
        ("j,k\n1,1\n2,2\n", "'label' or a 'name'"),
        ("row,column,label\n1,1,1\n2,2,2\n", "needs columns"),
        ("j,k,label,radius\n1,1,1,-3\n2,2,2,0\n", "radius"),
    ],
)
def test_faulty_points_are_explained(study, tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        points(study, tmp_path, text)


def test_a_label_image_goes_by_its_affine(fdg, fdg_folder, study, tmp_path):
    nibabel.save(nibabel.load(fdg_folder / "seeds.nii.gz").slicer[:, ::-1], tmp_path / "flipped.nii.gz")
    assert np.array_equal(load_seeds(tmp_path / "flipped.nii.gz", study).classes + 1, fdg.seeds)


def test_arrays(fdg, study):
    assert load_seeds(fdg.seeds[0], study, {2: "scalp"}).names[:2] == ["label-1", "scalp"]
    for array, cause in ((fdg.seeds[0].T, "shape"), (fdg.seeds / 2, "whole numbers")):
        with pytest.raises(InputError, match=cause):
            load_seeds(array, study)


def markups(system, sign, **more):
    placed = [("air-1", 0, 0), ("grey-1", 12, -10), ("grey-12", 14, -10)]
    listed = [{"label": name, "position": [0, sign * y, z]} for name, y, z in placed]
    listed.append({"label": "grey-3", "position": "", "positionStatus": "undefined"})
    return json.dumps({"markups": [{"type": "Fiducial", "controlPoints": listed, **system, **more}]})


def fcsv(system, sign):
    rows = [("air-1", 0, 0, 2), ("grey-1", 12, -10, 2), ("grey-2", 14, -10, 2), ("grey-3", 4, 4, 0)]
    head = f"# Markups fiducial file version = 5.6\n# CoordinateSystem = {system}\n# columns = id,x,y,z\n"
    return head + "".join(f"1,0,{sign * y},{z},0,0,0,1,1,1,0,{name},,,{on},0\n" for name, y, z, on in rows)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.mrk.json", markups({"coordinateSystem": "LPS"}, -1)),
        ("a.mrk.json", markups({}, -1, coordinateUnits=["mm", "UCUM", "millimeter"])),
        ("a.mrk.json", markups({"coordinateSystem": "RAS"}, 1)),
        *(("a.fcsv", fcsv(*each)) for each in (("LPS", -1), ("1", -1), ("RAS", 1), ("0", 1))),
        (
            "a.csv",
            "label,l,p,s,defined\nair-1,0,0,0,1\ngrey-1,0,-12,-10,1\ngrey-2,0,-14,-10,1\nF-9,0,0,0,0\n",
        ),
        ("a.csv", "label,l,p,s\nair_1,0,0,0\ngrey_1,0,-12,-10\ngrey 2,0,-14,-10\n"),
        ("a.tsv", "label\tR\tA\tS\nair\t0\t0\t0\ngrey\t0\t12\t-10\ngrey\t0\t14\t-10\n"),
    ],
)
def test_slicers_points(study, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    seeds = load_seeds(tmp_path / name, study)
    assert seeds.names == ["air", "grey"]
    assert np.argwhere(seeds.classes >= 0).tolist() == [[0, 54, 45], [0, 60, 40], [0, 61, 40]]


def test_numbered_classes_of_slicers_stay_apart(study, tmp_path):
    (tmp_path / "a.csv").write_text("label,l,p,s\nair,0,0,0\nlesion_1,0,-12,-10\nlesion_2,0,-14,-10\n")
    assert load_seeds(tmp_path / "a.csv", study).names == ["air", "lesion_1", "lesion_2"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", '{"Units": "Bq/mL"}', "not a point list"),
        ("a.mrk.json", markups({}, -1)[:-9], "not a point list"),
        ("a.mrk.json", markups({}, -1, type="Curve"), "no placed points"),
        ("a.mrk.json", markups({}, -100), "point 'grey-1'.*outside.*LPS"),
        ("a.fcsv", fcsv("IJK", 1), "coordinate system 'IJK'"),
        ("a.fcsv", "1,0,0,0\n", "no label"),
    ],
)
def test_faulty_point_lists_are_explained(study, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        load_seeds(tmp_path / name, study)


def test_saved_seeds_come_back_and_never_replace_a_study(fdg, fdg_folder, study, tmp_path):
    save_seeds(tmp_path / "mine.nii.gz", fdg.seeds, {3: "=cortex"}, study)
    again = load_seeds(tmp_path / "mine.nii.gz", study)
    assert np.array_equal(again.classes + 1, fdg.seeds) and again.names[1:3] == ["label-2", "=cortex"]
    pet = shutil.copy(fdg_folder / "sub-01_pet.nii", tmp_path)
    for path, cause in ((pet, "dynamic image"), (tmp_path / "mine.txt", "must end in")):
        with pytest.raises(InputError, match=cause):
            save_seeds(path, fdg.seeds, {}, study)


def test_proposed_seeds_find_the_tissues(fdg, study):
    proposed = propose_seeds(study)
    assert proposed.names[1] == "background" and np.array_equal(proposed.data, propose_seeds(study).data)
    shares = [np.bincount(fdg.labels[proposed.data == n], minlength=7) for n in proposed.names]
    assert {int(each.argmax()) for each in shares if each.max() > 0.7 * each.sum()} >= {1, 2, 4, 6}
    with pytest.raises(InputError, match="2 to 100"):
        propose_seeds(study, 1)
