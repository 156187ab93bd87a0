"""Seeds, from a label image or a file of points, on the PET's grid."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petlut.dpet.segmentation.points import SUFFIXES, read_points
from petlut.dpet.segmentation.problem import UNLABELLED
from petlut.dpet.study import bids
from petlut.dpet.study.dynamic_image import Study
from petlut.dpet.study.images import open_image, write_image
from petlut.dpet.study.label_names import Names, names_for, write_label_names
from petlut.dpet.study.labels import Labels, load_labels
from petlut.support.errors import InputError
from petlut.support.files import PathLike, replacing_together

MAX_CLASSES = 100


@dataclass(frozen=True)
class Seeds:
    classes: np.ndarray
    """[x, y, z]: each seed's place in `labels`, or UNLABELLED."""
    labels: list[int]
    """The label values that have a usable seed, ascending."""
    names: list[str]
    source: Labels
    remarks: tuple[str, ...]

    def find(self, wanted: int | str) -> int:
        """The place in `labels` of a label value or a name."""
        label = self.source.find(str(wanted))
        if label not in self.labels:
            raise InputError(f"Label {wanted} has no seed on the image's data. Give it some.")
        return self.labels.index(label)


def load_seeds(source: PathLike | np.ndarray, study: Study, names: Names | None = None) -> Seeds:
    """Read seeds, and set aside those that cannot be used. An array must have the image's shape."""
    if isinstance(source, np.ndarray):
        given = _from_array(source, study, names)
    elif Path(source).suffix.lower() in SUFFIXES:
        data, own = read_points(source, study)
        given = _named(data, names or own)
    else:
        given = load_labels(source, study, names=names, sparse=True)
    marked = given.data != 0
    usable = marked & study.valid
    labels, places = np.unique(given.data[usable], return_inverse=True)
    if not 2 <= len(labels) <= MAX_CLASSES:
        few = "Label 0 means unlabelled, so give the background its own."
        many = "Give all the seeds of one tissue the same label or name."
        raise InputError(
            f"Segmentation needs seeds of 2 to {MAX_CLASSES} labels on the image's data, inside any mask, "
            f"and these have {len(labels)}. {many if len(labels) > MAX_CLASSES else few}"
        )
    classes = np.full(study.shape, UNLABELLED, np.int16, order="F")
    classes[usable] = places
    remarks = []
    if lost := np.count_nonzero(marked & ~usable):
        remarks.append(f"{lost} seed voxels are outside the mask or have no data, and were not used.")
    for label in sorted({*given.names, *given.listed} - {0, *labels.tolist()}):
        remarks.append(f"Label {label} ({given.names[label]}) has no usable seed, and is left out.")
    return Seeds(classes, labels.tolist(), [given.names[label] for label in labels], given, tuple(remarks))


def _named(data: np.ndarray, names: Names | None) -> Labels:
    present = {label: f"label-{label}" for label in np.unique(data[data != 0]).tolist()}
    listed = names_for(None, names, present)
    return Labels(data, present | listed, tuple(listed))


def _from_array(array: np.ndarray, study: Study, names: Names | None) -> Labels:
    if array.squeeze().shape != study.valid.squeeze().shape:
        raise InputError(f"The seeds have shape {array.shape}, but the image has {study.shape}.")
    if not np.all((array >= 0) & (array < 2**31) & (array == np.floor(array))):
        raise InputError("Seeds must be whole numbers: 0 for unlabelled, and from 1 up for the classes.")
    return _named(array.reshape(study.shape).astype(np.int32), names)


def check_seeds_path(path: PathLike) -> None:
    """Refuse a name that is not a NIfTI image's, or that belongs to anything but a label image."""
    if not str(path).lower().endswith((".nii", ".nii.gz")):
        raise InputError(f"Seeds are saved as a label image, so {path} must end in .nii.gz or .nii.")
    if Path(path).is_file() and max(open_image(path).shape[3:], default=1) > 1:
        raise InputError(f"{path} is a dynamic image, which the seeds would replace. Give another name.")


def save_seeds(path: PathLike, data: np.ndarray, names: Mapping[int, str], study: Study) -> list[Path]:
    """Write an array of seeds and their names as `segment --seeds` reads them, and return both paths."""
    check_seeds_path(path)
    seeds, table = _from_array(data, study, names), bids.beside(path, ".tsv")
    with replacing_together():
        write_image(path, seeds.data, study)
        write_label_names(table, dict(sorted(seeds.names.items())))
    return [Path(path), table]
