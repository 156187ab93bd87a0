"""`fit`: from a table of curves, or an image and its labels, to kinetic parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np

from petlut.dpet.kinetics.fitting import fit_curves
from petlut.dpet.options import BloodOptions, KineticOptions, ModelOptions, ScanOptions, check_model, only
from petlut.dpet.parameters import ParameterTable, announce
from petlut.dpet.study.blood import read_blood
from petlut.dpet.study.tacs import Tacs, find_region, read_tacs
from petlut.support.errors import InputError
from petlut.support.files import PathLike

if TYPE_CHECKING:
    from petlut.dpet.segmentation.blur import Fwhm
    from petlut.dpet.study.dynamic_image import Study
    from petlut.dpet.voxels import ParameterMaps

_IMAGE_SUFFIXES = {".nii", ".img", ".hdr"}
# Unmixing holds a few double-precision volumes; the maps are six of single precision.
_WORKING_BYTES_PER_VOXEL = 80


@dataclass(frozen=True, eq=False)
class RegionFit:
    """`fit(...)["putamen"]["VT"]` is one value; `parameters.save(path)` writes them all."""

    parameters: ParameterTable
    tacs: Tacs
    maps: "ParameterMaps | None" = None

    def __getitem__(self, name: str) -> dict[str, object]:
        return self.parameters[name]


def _from_image(
    pet: PathLike, labels: PathLike, fwhm: "Fwhm | None", mask: PathLike | None, options: KineticOptions
) -> "tuple[Study, Tacs]":
    # A table of curves needs none of the image libraries, which are slow to import.
    from petlut.dpet.segmentation.unmix import region_curves
    from petlut.dpet.study.dynamic_image import load_study
    from petlut.dpet.study.labels import load_labels

    scan_options = only(ScanOptions, options)
    study = load_study(pet, mask=mask, working_bytes_per_voxel=_WORKING_BYTES_PER_VOXEL, **scan_options)
    regions = load_labels(labels, study)
    measured = region_curves(study.data, regions.data, study.spacing.tolist(), fwhm, study.valid)
    indices = list(regions.names)
    curves = np.full((len(indices), len(study.frames)), np.nan)
    curves[np.searchsorted(indices, measured.labels)] = measured.curves
    return study, Tacs(list(regions.names.values()), curves, study.scan, indices)


def fit(
    source: PathLike,
    *,
    model: str,
    blood: PathLike | Sequence[PathLike] | None = None,
    reference: str | int | None = None,
    labels: PathLike | None = None,
    fwhm: "Fwhm | None" = None,
    mask: PathLike | None = None,
    maps: bool = False,
    **options: Unpack[KineticOptions],
) -> RegionFit:
    """Fit `model` to each column of a table of curves, or to each of the `labels` in a dynamic image.

    `reference` is a region's name or label. With `fwhm`, the image's resolution in mm as one width or one
    for each axis, the regions' curves are unmixed through that blur. With `maps`, a linear model is also
    fitted to each voxel.
    """
    check_model(model, blood, reference)
    settings = only(ModelOptions, options)
    study = None
    if _IMAGE_SUFFIXES.isdisjoint(suffix.lower() for suffix in Path(source).suffixes[-2:]):
        if labels or mask or maps or fwhm is not None:
            raise InputError(
                f"--labels, --fwhm, --mask and --maps need a NIfTI image, and {source} is not one."
            )
        tacs = read_tacs(source, **only(ScanOptions, options))
    elif labels is None:
        raise InputError("An image needs --labels to give its regions. To find them from seeds, use segment.")
    else:
        study, tacs = _from_image(source, labels, fwhm, mask, options)

    curves = np.nan_to_num(tacs.curves)
    supply = read_blood(blood, tacs.scan, curves, **only(BloodOptions, options)) if blood else None
    against = None if reference is None else curves[find_region(reference, tacs.names, tacs.indices)]
    fits = fit_curves(curves, tacs.scan.frames, model, blood=supply, reference=against, **settings)
    for region in np.flatnonzero(np.isnan(tacs.curves).all(axis=1)):
        fits.flags[region][:] = ["no data" if study is None else "no usable voxels"]
    assumptions = tacs.scan.assumptions + (supply.assumptions if supply else ())
    parameters = ParameterTable(tacs.names, fits, tacs.indices, assumptions)
    announce(parameters.notes)
    if study is None or not maps:
        return RegionFit(parameters, tacs)

    from petlut.dpet.voxels import fit_voxels

    return RegionFit(parameters, tacs, fit_voxels(study, model, blood=supply, reference=against, **settings))
