"""`fit`: from a table of curves, or an image and its labels, to kinetic parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np

from petlut.dpet.options import (
    BloodOptions,
    KineticOptions,
    ModelOptions,
    Regions,
    ScanOptions,
    check_model,
    lone_name,
    only,
)
from petlut.dpet.parameters import ParameterTable, announce, reference_shares, tabulate
from petlut.dpet.record import record_of
from petlut.dpet.study import bids
from petlut.dpet.study.blood import read_blood
from petlut.dpet.study.dataset import reference_table
from petlut.dpet.study.input_function import InputFunction
from petlut.dpet.study.tacs import Tacs, read_tacs
from petlut.dpet.study.units import factor_between
from petlut.dpet.study.volumes import table_beside, with_volumes
from petlut.formats.text.delimited import key
from petlut.support.errors import InputError
from petlut.support.files import PathLike

if TYPE_CHECKING:
    from petlut.dpet.segmentation.blur import Fwhm
    from petlut.dpet.study.dynamic_image import Study
    from petlut.dpet.voxels import ParameterMaps

_IMAGE_SUFFIXES = {".nii", ".img", ".hdr", ".mgz", ".mgh"}
# Unmixing holds a few double-precision volumes; the maps are six of single precision.
_WORKING_BYTES_PER_VOXEL = 80


@dataclass(frozen=True, eq=False)
class RegionFit:
    """`fit(...)["putamen"]["VT"]` is one value; `parameters.save(path)` writes them all."""

    parameters: ParameterTable
    tacs: Tacs
    maps: "ParameterMaps | None" = None
    blood: InputFunction | None = None

    def __getitem__(self, name: str) -> dict[str, object]:
        return self.parameters[name]


def _from_image(
    pet: PathLike, labels: PathLike, fwhm: "Fwhm | None", mask: PathLike | None, options: KineticOptions
) -> "tuple[Study, Tacs]":
    # A table of curves needs none of the image libraries, which are slow to import.
    from petlut.dpet.segmentation.measure import measure_regions
    from petlut.dpet.study.dynamic_image import load_study

    scan_options = only(ScanOptions, options)
    study = load_study(pet, mask=mask, working_bytes_per_voxel=_WORKING_BYTES_PER_VOXEL, **scan_options)
    return measure_regions(study, labels, fwhm, options.get("names"), bool(options.get("keep_motion")))


def _is_image(path: PathLike) -> bool:
    return not _IMAGE_SUFFIXES.isdisjoint(suffix.lower() for suffix in Path(path).suffixes[-2:])


def _check_subject(source: PathLike, image: PathLike | None) -> None:
    """Labels and masks may come from another session, but not from another head."""
    subject = {name: value for name, value in bids.identity(source).items() if name == "sub"}
    if image and (clash := bids.conflict(subject, bids.entities(image))):
        raise InputError(f"The scan is of {clash[0]}, but {image} is of {clash[1]}. Give the subject's own.")


def _from_table(path: PathLike, reference: Regions | None, options: KineticOptions) -> Tacs:
    """A reference that is no column may be a mask whose curve PETPrep has put in a table of its own."""
    tacs = read_tacs(path, **only(ScanOptions, options))
    name = lone_name(reference)
    if name is None or key(name) in map(key, tacs.names) or not (file := reference_table(Path(path), name)):
        return tacs
    mask = read_tacs(file, **only(ScanOptions, options))
    factor = factor_between(mask.scan.units or "", tacs.scan.units or "")
    if (
        len(mask.names) > 1
        or factor is None
        or not np.array_equal(mask.scan.frames.mid, tacs.scan.frames.mid)
    ):
        raise InputError(
            f"To be the reference, {file} must have one curve, with the frames and units of {path}."
        )
    scan = replace(
        tacs.scan, assumptions=(*tacs.scan.assumptions, f"The reference is read from {file.name}.")
    )
    return Tacs([*tacs.names, name], np.vstack([tacs.curves, factor * mask.curves]), scan)


def fit(
    source: PathLike,
    *,
    model: str,
    blood: PathLike | Sequence[PathLike] | None = None,
    reference: Regions | None = None,
    labels: PathLike | None = None,
    fwhm: "Fwhm | None" = None,
    mask: PathLike | None = None,
    maps: bool = False,
    quiet: bool = False,
    **options: Unpack[KineticOptions],
) -> RegionFit:
    """Fit `model` to each column of a table of curves, or to each of the `labels` in a dynamic image.

    `reference` is a region's name or label, or several to combine by volume. With `fwhm`, the image's
    resolution in mm as one width or one for each axis, the regions' curves are unmixed through that blur.
    With `maps`, a linear model is also fitted to each voxel. Assumptions are logged unless `quiet`.
    """
    check_model(model, blood, reference)
    settings = only(ModelOptions, options)
    study, combine = None, options.get("combine")
    if not _is_image(source):
        if labels or mask or maps or fwhm is not None:
            raise InputError(
                f"--labels, --fwhm, --mask and --maps need a NIfTI image, and {source} is not one."
            )
        tacs = _from_table(source, reference, options)
    elif labels is None:
        raise InputError("An image needs --labels to give its regions. To find them from seeds, use segment.")
    else:
        for image in (labels, mask):
            _check_subject(source, image)
        study, tacs = _from_image(source, labels, fwhm, mask, options)
    may_combine = tacs.volumes is None and (combine or reference is not None)
    if volumes := options.get("volumes") or (table_beside(source) if may_combine else None):
        tacs = with_volumes(tacs, volumes)

    curves = np.nan_to_num(tacs.curves)
    supply = read_blood(blood, tacs.scan, curves, **only(BloodOptions, options)) if blood else None
    record = record_of(
        "fit",
        source=source,
        model=model,
        blood=blood,
        reference=reference,
        labels=labels,
        fwhm=fwhm,
        mask=mask,
        **options,
    )
    parameters = tabulate(
        tacs, model, blood=supply, reference=reference, record=record, combine=combine, **settings
    )
    announce(() if quiet else parameters.notes)
    if study is None or not maps:
        return RegionFit(parameters, tacs, None, supply)

    from petlut.dpet.voxels import fit_voxels

    against = None if reference is None else reference_shares(tacs, reference, combine) @ curves
    images = fit_voxels(study, model, blood=supply, reference=against, **settings)
    return RegionFit(parameters, tacs, replace(images, record=record), supply)
