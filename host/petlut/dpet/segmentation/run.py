"""`segment`: from a dynamic image and seeds to regions, their curves and their kinetic parameters."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from petlut.dpet.kinetics.fitting import check_settings, fit_curves
from petlut.dpet.kinetics.result import Fits
from petlut.dpet.options import BloodOptions, KineticOptions, ModelOptions, ScanOptions, check_model, only
from petlut.dpet.parameters import ParameterTable, announce
from petlut.dpet.segmentation.background import inactive_classes
from petlut.dpet.segmentation.blur import Fwhm, fwhm_per_axis
from petlut.dpet.segmentation.deblur import deblur
from petlut.dpet.segmentation.kmeans import kmn_km, mrf_km
from petlut.dpet.segmentation.methods import choose_method
from petlut.dpet.segmentation.problem import CurveModel, Labelling, Problem, entropy, most_probable
from petlut.dpet.segmentation.result import Segmentation
from petlut.dpet.segmentation.seeds import Seeds, load_seeds
from petlut.dpet.segmentation.unmix import region_curves
from petlut.dpet.segmentation.walker import random_walker, rwsl_km
from petlut.dpet.study.blood import read_blood
from petlut.dpet.study.dynamic_image import Study, load_study, require_memory
from petlut.dpet.study.frames import Frames
from petlut.dpet.study.input_function import InputFunction
from petlut.dpet.study.tacs import Tacs
from petlut.support.errors import InputError
from petlut.support.files import PathLike

_UNBLURRED: dict[str, Callable[[Problem, CurveModel], Labelling]] = {
    "rwsl-km": rwsl_km,
    "rw": random_walker,
    "kmn-km": kmn_km,
    "mrf-km": mrf_km,
}
# Working memory beside the image itself, from measured peaks.
_BYTES_PER_VOXEL = 170
_BYTES_PER_VOXEL_AND_CLASS = 24
_LEAST_VOXELS_ALONG = 3

Label = int | str


def segment(
    pet: PathLike | Study,
    seeds: PathLike | np.ndarray,
    *,
    model: str,
    blood: PathLike | Sequence[PathLike] | InputFunction | None = None,
    reference: Label | None = None,
    fwhm: Fwhm | None = None,
    method: str | None = None,
    background: Label | Sequence[Label] | None = None,
    mask: PathLike | None = None,
    names: Mapping[int, str] | None = None,
    **options: Unpack[KineticOptions],
) -> Segmentation:
    """Grow `seeds` into regions of the dynamic image `pet`, and fit `model` to each region's curve.

    `seeds` is a label image, a table of points, or an array of the image's shape whose labels `names` names.
    `reference` and `background` are label values or names; without `background`, a class with no activity
    above the noise is taken for it. `fwhm` is the image's resolution in mm, as one width or one for each
    axis. It makes `deblur` the default `method`; any other method then has its curves unmixed afterwards.
    """
    method = choose_method(method, fwhm is not None)
    widths = None if fwhm is None else fwhm_per_axis(fwhm)
    check_model(model, blood, reference)
    study = _study(pet, mask, only(ScanOptions, options))
    check_settings(study.frames, model, **only(ModelOptions, options))
    marks = load_seeds(seeds, study, names)
    for remark in marks.remarks:
        logging.getLogger(__name__).warning("%s", remark)
    per_voxel = _BYTES_PER_VOXEL + _BYTES_PER_VOXEL_AND_CLASS * len(marks.labels)
    require_memory(per_voxel * study.valid.size, f"Segmenting into {len(marks.labels)} classes")
    if blood is not None and not isinstance(blood, InputFunction):
        blood = read_blood(blood, study.scan, study.mean_curve(), **only(BloodOptions, options))
    named = [background] if isinstance(background, int | np.integer | str) else background or []
    kinetics = _Kinetics(study.frames, model, blood, marks, reference, named, only(ModelOptions, options))

    problem, axes = _problem(study, marks)
    kinetics.start(problem)
    if method == "deblur" and widths is not None:
        labelling = deblur(problem, kinetics.closest, widths[axes].tolist())
    else:
        labelling = _UNBLURRED[method](problem, kinetics.closest)
    classes, curves = most_probable(labelling.probabilities), labelling.curves
    back = np.argsort(axes)
    values = np.array([*marks.labels, 0], np.min_scalar_type(marks.labels[-1]))
    labels = values[classes].transpose(back)
    if method != "deblur" and fwhm is not None:
        curves = region_curves(study.data, labels, study.spacing.tolist(), fwhm, study.valid).curves

    notes = kinetics.settle_background(inactive_classes(problem, classes, curves))
    active = np.flatnonzero(~kinetics.background)
    fits = kinetics.fit(curves)
    assumptions = (*study.scan.assumptions, *(blood.assumptions if blood else ()), *fits.assumptions, *notes)
    announce(assumptions)
    inputs = (seeds, mask, options.get("frames"))
    return Segmentation(
        study=study,
        labels=labels,
        probabilities=labelling.probabilities.transpose(*(back + 1), 0),
        entropy=entropy(labelling.probabilities).transpose(back),
        names=dict(zip(marks.labels, marks.names, strict=True)),
        tacs=Tacs(marks.names, curves, study.scan, marks.labels),
        parameters=ParameterTable(
            [marks.names[index] for index in active],
            fits,
            [marks.labels[index] for index in active],
            (*assumptions, *marks.remarks),
        ),
        background=tuple(values[:-1][kinetics.background].tolist()),
        method=method,
        fwhm=None if widths is None else tuple(widths.tolist()),
        iterations=labelling.iterations,
        sources=tuple(Path(path) for path in inputs if isinstance(path, str | os.PathLike)),
    )


def _study(pet: PathLike | Study, mask: PathLike | None, scan_options: dict[str, Any]) -> Study:
    if not isinstance(pet, Study):
        return load_study(pet, mask=mask, working_bytes_per_voxel=_BYTES_PER_VOXEL, **scan_options)
    if mask is not None or any(value is not None for value in scan_options.values()):
        raise InputError("A loaded study already has its mask and timing. Give those to load_study.")
    return pet


def _problem(study: Study, seeds: Seeds) -> tuple[Problem, list[int]]:
    """The study in the order in which it lies in memory, without a copy, and the image axes in that order."""
    if max(study.shape) < _LEAST_VOXELS_ALONG:
        raise InputError(f"An image of shape {study.shape} is too small to segment.")
    axes = sorted((2, 1, 0), key=lambda axis: study.shape[axis] > 1)
    problem = Problem(
        np.ascontiguousarray(study.data.transpose(3, *axes), np.float32),
        np.ascontiguousarray(study.valid.transpose(axes)),
        np.ascontiguousarray(seeds.classes.transpose(axes)),
        tuple(float(study.spacing[axis]) for axis in axes),
        study.frames.duration,
    )
    if not (problem.seed_curves > 0).any():
        raise InputError("The image has no activity at any seed. Check that the seeds lie over the tissues.")
    return problem, axes


class _Kinetics:
    """The model, as the methods use it between iterations and as the final curves get it."""

    def __init__(
        self,
        frames: Frames,
        model: str,
        blood: InputFunction | None,
        seeds: Seeds,
        reference: Label | None,
        background: Sequence[Label],
        options: dict[str, Any],
    ) -> None:
        self._frames, self._model, self._blood, self._options = frames, model, blood, options
        self._names = seeds.names
        self._reference = None if reference is None else seeds.find(reference)
        self._stated = bool(background)
        self.background = np.isin(range(len(seeds.labels)), [seeds.find(label) for label in background])
        self._delay = options.get("delay")
        self._check()

    def _check(self) -> None:
        advice = "" if self._stated else " Check the seeds, or name the background with --background."
        if self._reference is not None and self.background[self._reference]:
            name = self._names[self._reference]
            raise InputError(f"The reference region, {name}, is background: it has no activity.{advice}")
        if self.background.all():
            raise InputError(f"Every class is background, so there is no activity to fit.{advice}")

    def start(self, problem: Problem) -> None:
        """Search for the delay once; the iterations keep it."""
        self._delay = self.fit(problem.seed_curves).delay

    def fit(self, curves: np.ndarray, **overrides: float | None) -> Fits:
        reference = None if self._reference is None else curves[self._reference]
        options: dict[str, Any] = self._options | overrides
        active = curves[~self.background]
        return fit_curves(
            active, self._frames, self._model, blood=self._blood, reference=reference, **options
        )

    def closest(self, curves: np.ndarray) -> np.ndarray:
        """The model's closest curves. Background, and any curve that has no fit, stays as it is."""
        fitted = curves.copy()
        fitted[~self.background] = self.fit(curves, delay=self._delay).fitted
        return np.where(np.isfinite(fitted), fitted, curves)

    def settle_background(self, inactive: np.ndarray) -> list[str]:
        """Take the inactive classes for background, unless the user named it, and say which they are."""
        if self._stated:
            return []
        self.background = inactive
        self._check()
        return [
            f"The class {self._names[index]!r} has no activity above the noise, so it gets no fit."
            for index in np.flatnonzero(inactive)
        ]
