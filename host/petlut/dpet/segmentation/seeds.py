"""Seeds, from a label image or a table of points, on the PET's grid."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petlut.dpet.segmentation.problem import UNLABELLED
from petlut.dpet.study.dynamic_image import Study
from petlut.dpet.study.labels import Labels, load_labels
from petlut.formats.text.delimited import Table, read_table
from petlut.support.errors import InputError
from petlut.support.files import PathLike

MAX_CLASSES = 100
MAX_POINTS = 100_000
MAX_RADIUS_MM = 50.0
_TABLE_SUFFIXES = (".tsv", ".csv", ".txt")
_ALIASES = {
    # Naming a column, even as itself, lets the reader find the header below any title.
    **{name: name for name in (*"ijkxyz", "label", "name")},
    **{f"{axis}{unit}": f"{axis}_mm" for axis in "xyz" for unit in ("_mm", " (mm)", " [mm]")},
    **{f"radius{unit}": "radius" for unit in ("_mm", " (mm)", " [mm]")},
    **{"index": "label", "class": "label", "region": "name"},
}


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


def load_seeds(source: PathLike | np.ndarray, study: Study, names: Mapping[int, str] | None = None) -> Seeds:
    """Read seeds, and set aside those that cannot be used. An array must have the image's shape."""
    if isinstance(source, np.ndarray):
        given = _from_array(source, study, names or {})
    elif Path(source).suffix.lower() in _TABLE_SUFFIXES:
        given = _from_points(read_table(source, aliases=_ALIASES), study)
    else:
        given = load_labels(source, study, sparse=True)
    marked = given.data != 0
    usable = marked & study.valid
    labels, places = np.unique(given.data[usable], return_inverse=True)
    if not 2 <= len(labels) <= MAX_CLASSES:
        raise InputError(
            f"Segmentation needs seeds of 2 to {MAX_CLASSES} labels on the image's data, inside any mask, "
            f"and these have {len(labels)}. Label 0 means unlabelled, so give the background its own."
        )
    classes = np.full(study.shape, UNLABELLED, np.int16, order="F")
    classes[usable] = places
    remarks = []
    if lost := np.count_nonzero(marked & ~usable):
        remarks.append(f"{lost} seed voxels are outside the mask or have no data, and were not used.")
    for label in sorted({*given.names, *given.listed} - {0, *labels.tolist()}):
        remarks.append(f"Label {label} ({given.names[label]}) has no usable seed, and is left out.")
    return Seeds(classes, labels.tolist(), [given.names[label] for label in labels], given, tuple(remarks))


def _named(data: np.ndarray, names: Mapping[int, str]) -> Labels:
    present = {label: f"label-{label}" for label in np.unique(data[data != 0]).tolist()}
    return Labels(data, present | dict(names), tuple(names))


def _from_array(array: np.ndarray, study: Study, names: Mapping[int, str]) -> Labels:
    if array.squeeze().shape != study.valid.squeeze().shape:
        raise InputError(f"The seeds have shape {array.shape}, but the image has {study.shape}.")
    if not np.all((array >= 0) & (array < 2**31) & (array == np.floor(array))):
        raise InputError("Seeds must be whole numbers: 0 for unlabelled, and from 1 up for the classes.")
    return _named(array.reshape(study.shape).astype(np.int32), names)


def _point_labels(table: Table) -> tuple[list[int], dict[int, str]]:
    """Each point's label value, and the names. Points with names alone are numbered in order, from 1."""
    if not table.find("label", "name"):
        raise InputError(f"{table.path} needs a 'label' or a 'name' column to say which class each point is.")
    numbered = "label" in table and ("name" in table or any(c[:1].isdigit() for c in table.text("label")))
    texts = table.text("name") if "name" in table else [""] * len(table) if numbered else table.text("label")
    order = list(dict.fromkeys(text.casefold() for text in texts if text))
    if numbered:
        labels = table.integers("label").tolist()
    else:
        labels = [order.index(text.casefold()) + 1 if text else 0 for text in texts]
    names: dict[int, str] = {}
    for row, (label, text) in enumerate(zip(labels, texts, strict=True)):
        if not 0 < label < 2**31:
            raise table.error(row, "each point needs a name, or a label from 1 up (0 means unlabelled).")
        if text and names.setdefault(label, text).casefold() != text.casefold():
            raise table.error(row, f"label {label} is called both {names[label]!r} and {text!r}.")
    if len(order) < len(names):
        raise InputError(f"{table.path} gives one name to two labels. Give each its own.")
    return labels, names


def _point_voxels(table: Table, study: Study) -> np.ndarray:
    """(points, 3) voxel indices, from i, j, k counted from 0, or else from x, y, z in the affine's mm."""
    if all(axis in table for axis, n in zip("ijk", study.shape, strict=True) if n > 1):
        voxels = np.transpose([table.numbers(a) if a in table else np.zeros(len(table)) for a in "ijk"])
        remedy = "Columns i, j and k count voxels from 0."
    elif all(columns := [table.find(f"{axis}_mm", axis) or "" for axis in "xyz"]):
        points, inverse = np.transpose([table.numbers(name) for name in columns]), np.linalg.inv(study.affine)
        voxels = points @ inverse[:3, :3].T + inverse[:3, 3]
        like_indices = np.all((points >= 0) & (points <= study.shape) & (points == np.round(points)))
        if like_indices and "x_mm" not in table and np.abs(voxels - points).max() >= 0.5:
            raise InputError(
                f"The x, y and z of {table.path} could be millimetres or voxel indices. "
                "Call the columns x_mm, y_mm, z_mm, or else i, j, k for voxels counted from 0."
            )
        remedy = "Columns x, y and z are mm in the image's RAS space; for voxel indices, call them i, j, k."
    else:
        raise InputError(f"{table.path} needs columns x, y, z (mm) or i, j, k (voxels, counted from 0).")
    voxels = np.floor(voxels + 0.5)
    for row in np.flatnonzero(np.any((voxels < 0) | (voxels >= study.shape), axis=1))[:1]:
        raise table.error(int(row), f"this point is outside the image. {remedy}")
    return voxels.astype(int)


def _from_points(table: Table, study: Study) -> Labels:
    if len(table) > MAX_POINTS:
        raise InputError(f"{table.path} has over {MAX_POINTS:,} points. Give so many as a label image.")
    voxels = _point_voxels(table, study)
    labels, names = _point_labels(table)
    radii = (
        np.nan_to_num(table.numbers("radius", missing=True)) if "radius" in table else np.zeros(len(table))
    )
    data = np.zeros(study.shape, np.int32)
    for row, (voxel, label, radius) in enumerate(zip(voxels, labels, radii, strict=True)):
        if not 0 <= radius <= MAX_RADIUS_MM:
            raise table.error(row, f"a radius is from 0 to {MAX_RADIUS_MM:g} mm, not {radius:g}.")
        reach = (radius // np.asarray(study.spacing)).astype(int)
        box = tuple(map(slice, np.maximum(voxel - reach, 0), np.minimum(voxel + reach + 1, study.shape)))
        steps = zip(np.ogrid[box], voxel, study.spacing, strict=True)
        ball = sum(((at - centre) * step) ** 2 for at, centre, step in steps) <= radius**2
        if others := set(data[box][ball].tolist()) - {0, label}:
            raise table.error(row, f"this point of label {label} shares a voxel with label {others.pop()}.")
        data[box][ball] = label
    return _named(data, names)
