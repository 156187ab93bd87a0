"""Seeds as points: a table of them, or a point list of 3D Slicer's."""

import re
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from petlut.dpet.segmentation import slicer
from petlut.dpet.study.dynamic_image import Study
from petlut.formats.text.delimited import Table, read_table
from petlut.support.errors import InputError
from petlut.support.files import PathLike

MAX_POINTS = 100_000
MAX_RADIUS_MM = 50.0
SUFFIXES = (".tsv", ".csv", ".txt", *slicer.READERS)
# What takes each of Slicer's coordinate systems to RAS.
_SIGNS = {"lps": (-1, -1, 1), "ras": (1, 1, 1)}
_ALIASES = {
    # Naming a column, even as itself, lets the reader find the header below any title.
    **{name: name for name in (*"ijkxyzlpsra", "label", "name")},
    **{f"{axis}{unit}": f"{axis}_mm" for axis in "xyz" for unit in ("_mm", " (mm)", " [mm]")},
    **{f"radius{unit}": "radius" for unit in ("_mm", " (mm)", " [mm]")},
    **{"index": "label", "class": "label", "region": "name"},
}


def read_points(path: PathLike, study: Study) -> tuple[np.ndarray, dict[int, str]]:
    """The points as labels on the study's grid, and the labels' names."""
    reader = slicer.READERS.get(Path(path).suffix.lower())
    table = reader(Path(path)) if reader else read_table(path, aliases=_ALIASES)
    return _from_points(slicer.placed(table) if _slicer_system(table) else table, study)


def _slicer_system(table: Table) -> str | None:
    return next((system for system in _SIGNS if all(axis in table for axis in system)), None)


def _without_numbers(texts: list[str]) -> list[str]:
    """Slicer numbers the points of a list as grey-1, grey-2. By hand, they may be grey_1 or grey 1.

    Those might also be classes of one point each, such as lesion_1, so they count only if all are so named.
    """
    texts = [re.sub(r"-\d+$", "", text) for text in texts]
    stems = [re.sub(r"[_ ]\d+$", "", text) for text in texts]
    by_hand = len(set(texts)) == len(texts) and all(map(str.__ne__, stems, texts))
    return stems if by_hand and len(set(stems)) > 1 else texts


def _point_labels(table: Table) -> tuple[list[int], dict[int, str]]:
    """Each point's label value, and the names. Points with names alone are numbered in order, from 1."""
    if not table.find("label", "name"):
        raise InputError(f"{table.path} needs a 'label' or a 'name' column to say which class each point is.")
    numbered = "label" in table and ("name" in table or any(c[:1].isdigit() for c in table.text("label")))
    texts = table.text("name") if "name" in table else [""] * len(table) if numbered else table.text("label")
    if _slicer_system(table) and "name" not in table:
        texts = _without_numbers(texts)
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
    elif system := _slicer_system(table):
        points = np.transpose([table.numbers(axis) for axis in system]) * _SIGNS[system]
        voxels = apply_affine(np.linalg.inv(study.affine), points)
        remedy = f"Its coordinates were read as {system.upper()}, in mm. Place it on this image."
    elif all(columns := [table.find(f"{axis}_mm", axis) or "" for axis in "xyz"]):
        points = np.transpose([table.numbers(name) for name in columns])
        voxels = apply_affine(np.linalg.inv(study.affine), points)
        like_indices = np.all((points >= 0) & (points <= study.shape) & (points == np.round(points)))
        if like_indices and "x_mm" not in table and np.abs(voxels - points).max() >= 0.5:
            raise InputError(
                f"The x, y and z of {table.path} could be millimetres or voxel indices. "
                "Call the columns x_mm, y_mm, z_mm, or else i, j, k for voxels counted from 0."
            )
        remedy = "Columns x, y and z are mm in the image's RAS space; for voxel indices, call them i, j, k."
    else:
        raise InputError(
            f"{table.path} needs columns x, y, z or l, p, s (mm), or i, j, k (voxels, counted from 0)."
        )
    voxels = np.floor(voxels + 0.5)
    for row in np.flatnonzero(np.any((voxels < 0) | (voxels >= study.shape), axis=1))[:1]:
        raise table.error(int(row), f"this point is outside the image. {remedy}")
    return voxels.astype(int)


def _from_points(table: Table, study: Study) -> tuple[np.ndarray, dict[int, str]]:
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
    return data, names
