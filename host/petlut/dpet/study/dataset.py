"""The scans of a BIDS or PETPrep folder, and the files that go with each."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from petlut.dpet.study import bids
from petlut.support.errors import InputError
from petlut.support.files import EARLIER

_NOT_DATA = ("sourcedata", "code", EARLIER)
_TABLE = re.compile(r".+_tacs\.tsv")
_IMAGE = re.compile(r"sub-.+_pet\.nii(\.gz)?")
_SIDECAR = re.compile(r"sub-.+_pet\.json")
_LABELS = re.compile(r"sub-.+_dseg\.(nii(\.gz)?|mgz)")
# PETPrep writes the curve of a reference mask to a table of its own, with one of these entities.
_REFERENCE_ENTITIES = ("label", "ref")


@dataclass(frozen=True)
class FoundScan:
    """A table of curves, or an image and its labels; or else the `problem` that there is nothing to fit."""

    source: Path
    labels: Path | None = None
    problem: str = ""


def _walk(folder: Path) -> Iterator[Path]:
    for place, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in _NOT_DATA and not name.startswith("."))
        yield from (Path(place, name) for name in sorted(files) if not name.startswith("."))


def _scan_of(path: Path) -> tuple[str | None, ...]:
    found = bids.identity(path) | bids.entities(path)
    return tuple(found.get(name) for name in bids.SCAN_ENTITIES)


def _mask_name(path: Path) -> str | None:
    return next(filter(None, map(bids.entities(path).get, _REFERENCE_ENTITIES)), None)


def reference_table(tacs: Path, name: str) -> Path | None:
    """The table beside `tacs` in which PETPrep put the same scan's curve of the reference mask `name`."""
    found = [
        file
        for file in tacs.parent.glob("sub-*_tacs.tsv")
        if (_mask_name(file) or "").casefold() == name.casefold()
        and _scan_of(file) == _scan_of(tacs)
        and bids.entities(file).get("pvc") == bids.entities(tacs).get("pvc")
    ]
    return found[0] if len(found) == 1 and found[0] != tacs else None


def _registered(labels: Path, image: Path, vouched_for: bool) -> bool:
    """Whether the names say that the labels lie over the image. Anatomical ones are in the space T1w."""
    own, its = bids.entities(labels), bids.entities(image)
    if bids.conflict(bids.identity(labels), bids.identity(image)):
        return False
    anatomical = labels.parent.name == "anat" and "space" not in own
    if anatomical and its.get("space") == "T1w":
        return True
    return own.get("space") == its.get("space") and (vouched_for or not anatomical)


def find_scans(folder: Path, labels: Path | None, images_only: bool) -> list[FoundScan]:
    """Each table of curves, and for a scan that has none, each image with each of its label images.

    `labels` is one image for all scans, or a folder of them that the user vouches to be registered.
    """
    files = list(_walk(folder))
    tables = [file for file in files if _TABLE.fullmatch(file.name) and not images_only]
    found = [FoundScan(file) for file in tables if not _mask_name(file)]
    with_curves = {_scan_of(scan.source) for scan in found}

    by_subject = defaultdict(list)
    for file in files if labels is None else _walk(labels):
        if _LABELS.fullmatch(file.name):
            by_subject[bids.entities(file)["sub"]].append(file)
    scans = defaultdict(list)
    for file in files:
        is_scan = _IMAGE.fullmatch(file.name) or (_SIDECAR.fullmatch(file.name) and file.parent.name == "pet")
        if is_scan and _scan_of(file) not in with_curves:
            scans[_scan_of(file)].append(file)
    for parts in scans.values():
        images = [file for file in parts if _IMAGE.fullmatch(file.name)]
        candidates = (
            [labels] if labels and not labels.is_dir() else by_subject[bids.entities(parts[0])["sub"]]
        )
        pairs = [
            FoundScan(image, each)
            for image in images
            for each in candidates
            if _registered(each, image, labels is not None)
        ]
        lacking = "no labels in the space of its image. Give --labels" if images else "no image"
        found += pairs or [
            FoundScan((images or parts)[0], problem=f"The scan has no table of curves, and {lacking}.")
        ]
    if not found:
        raise InputError(f"{folder} holds no scan: no *_tacs.tsv, and no sub-*_pet.nii or its sidecar.")
    return sorted(found, key=lambda scan: (scan.source.name, scan.source))


def raw_folder(source: Path, dataset: Path) -> Path:
    """Where a raw `dataset` keeps the scan that `source` comes from."""
    own = bids.identity(source)
    return dataset.joinpath(*(f"{name}-{own[name]}" for name in ("sub", "ses") if name in own), "pet")


def find_blood(source: Path, dataset: Path | None) -> Sequence[Path]:
    """The scan's blood recordings in `dataset`, or else beside it or in the dataset above `derivatives`."""
    own = bids.identity(source)
    above = [up.parent for up in source.absolute().parents if up.name == "derivatives"]
    places = [raw_folder(source, each) for each in ([dataset] if dataset else above)]
    for place in [*places, dataset] if dataset else [source.parent, *places]:
        if "sub" in own:
            found = [
                file
                for file in sorted(place.glob("sub-*_blood.tsv"))
                if bids.identity(file).items() <= own.items()
                and not bids.conflict(bids.entities(file), bids.entities(source))
            ]
            most = max((len(bids.identity(file)) for file in found), default=0)
            found = [file for file in found if len(bids.identity(file)) == most]
        else:
            found = list(filter(Path.exists, [place / source.name.replace("_tacs.tsv", "_blood.tsv")]))
        if found:
            return found
    raise InputError(
        "The scan has no *_blood.tsv. If the raw dataset is elsewhere, give its folder as --blood."
    )
