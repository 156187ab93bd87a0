import nibabel
import numpy as np
import pytest

from petlut.dpet.segmentation.seeds import load_seeds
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
