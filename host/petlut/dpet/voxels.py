"""Voxel-wise maps of the linear models."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from petlut.dpet.kinetics.fitting import check_settings, run_fitter
from petlut.dpet.models import MODELS, names_of
from petlut.dpet.options import ModelOptions, check_model
from petlut.dpet.record import Record
from petlut.dpet.study.bids import write_sidecar
from petlut.dpet.study.dynamic_image import Study
from petlut.dpet.study.images import write_image
from petlut.dpet.study.input_function import InputFunction
from petlut.support.arrays import Floats
from petlut.support.errors import InputError
from petlut.support.files import PathLike
from petlut.support.progress import progress

_VOXELS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class ParameterMaps:
    """An [x, y, z] image of each outcome and of its standard error. A voxel without a fit holds zero."""

    model: str
    images: dict[str, NDArray[np.float32]]
    study: Study
    record: Record = field(default_factory=Record)

    def save(self, directory: PathLike) -> None:
        for name, image in self.images.items():
            measure, model = name.replace("_se", "SE"), self.model.replace("-", "")
            path = Path(directory) / f"{self.study.stem}_model-{model}_meas-{measure}_mimap.nii.gz"
            write_image(path, image, self.study)
            unit = MODELS[self.model].units[name.removesuffix("_se")]
            write_sidecar(path, {"ModelName": self.model, "Units": unit or "unitless"} | self.record.fields())


def fit_voxels(
    study: Study,
    model: str,
    *,
    blood: InputFunction | None = None,
    reference: Floats | None = None,
    **settings: Unpack[ModelOptions],
) -> ParameterMaps:
    """Fit a linear model to each valid voxel, as `fit_curves` would."""
    described = check_model(model, blood, reference)
    if not described.linear:
        raise InputError(f"Voxel-wise maps are for {names_of(lambda each: each.linear)}, not {model}.")
    check_settings(study.frames, model, **settings)
    source = blood or np.asarray(reference, dtype=float)
    curves = study.data.reshape(-1, len(study.frames), order="F")
    voxels = np.flatnonzero(study.valid.ravel(order="F"))
    maps: dict[str, NDArray[np.float32]] = {}
    for first in progress("Fitting voxels", range(0, len(voxels), _VOXELS_AT_ONCE), unit="batch"):
        batch = voxels[first : first + _VOXELS_AT_ONCE]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            fits = run_fitter(described, curves[batch].astype(float), study.frames, source, settings)
            for name, values in (fits.values | {f"{n}_se": e for n, e in fits.errors.items()}).items():
                if name not in maps:
                    maps[name] = np.zeros(len(curves), dtype=np.float32)
                maps[name][batch] = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    return ParameterMaps(model, {n: flat.reshape(study.shape, order="F") for n, flat in maps.items()}, study)
