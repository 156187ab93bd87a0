"""`segment`: from a dynamic image and seeds to regions, their curves and their kinetic parameters."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np

from petlut.dpet.kinetics.fitting import check_settings
from petlut.dpet.options import (
    BloodOptions,
    KineticOptions,
    ModelOptions,
    RegionOptions,
    Regions,
    ScanOptions,
    check_model,
    only,
)
from petlut.dpet.parameters import ParameterTable, announce, reference_shares, tabulate
from petlut.dpet.record import record_of
from petlut.dpet.segmentation.background import inactive_classes
from petlut.dpet.segmentation.blur import Fwhm, fwhm_per_axis
from petlut.dpet.segmentation.components import find_components
from petlut.dpet.segmentation.deblur import Deblurred, deblur
from petlut.dpet.segmentation.doubts import class_doubts, outcome_flags
from petlut.dpet.segmentation.guide import Guide
from petlut.dpet.segmentation.methods import DEFAULT, choose_method
from petlut.dpet.segmentation.problem import Labelling, Problem, entropy, most_probable
from petlut.dpet.segmentation.resolution import Resolution, guessed
from petlut.dpet.segmentation.result import Segmentation
from petlut.dpet.segmentation.seeds import Seeds, load_seeds
from petlut.dpet.segmentation.unmix import region_curves
from petlut.dpet.study.blood import read_blood
from petlut.dpet.study.dynamic_image import Study, load_study, require_memory
from petlut.dpet.study.input_function import InputFunction
from petlut.dpet.study.motion import Motion, realigned
from petlut.dpet.study.tacs import Doubts, Tacs
from petlut.support.errors import InputError
from petlut.support.files import PathLike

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
    reference: Regions | None = None,
    fwhm: Fwhm | None = None,
    method: str | None = None,
    background: Label | Sequence[Label] | None = None,
    mask: PathLike | None = None,
    **options: Unpack[KineticOptions],
) -> Segmentation:
    """Grow `seeds` into regions of the dynamic image `pet`, and fit `model` to each region's curve.

    `seeds` is a label image, a file of points, or an array of the image's shape. `names` names its labels,
    as a mapping or a table's path. `reference` and `background` are label values or names; without
    `background`, a class with no activity above the noise is taken for it. `fwhm` is the image's resolution
    in mm, as one width or one for each axis. Frames in which the head moved are realigned, or with
    `keep_motion` only flagged.
    """
    chosen = choose_method(method)
    widths = None if fwhm is None else fwhm_per_axis(fwhm)
    check_model(model, blood, reference)
    given = {"model": model, "blood": blood, "reference": reference, "fwhm": fwhm, "method": chosen}
    given |= {"background": background, "mask": mask}
    settings = only(ModelOptions, options)
    study = _study(pet, mask, only(ScanOptions, options))
    check_settings(study.frames, model, **settings)
    marks = load_seeds(seeds, study, options.get("names"))
    for remark in marks.remarks:
        logging.getLogger(__name__).warning("%s", remark)
    per_voxel = _BYTES_PER_VOXEL + _BYTES_PER_VOXEL_AND_CLASS * len(marks.labels)
    require_memory(per_voxel * study.valid.size, f"Segmenting into {len(marks.labels)} classes")
    if blood is not None and not isinstance(blood, InputFunction):
        blood = read_blood(blood, study.scan, study.mean_curve(), **only(BloodOptions, options))
    named = [background] if isinstance(background, int | np.integer | str) else background or []
    stated = np.isin(range(len(marks.labels)), [marks.find(label) for label in named])
    # Until the classes have volumes, those of a combined reference count alike.
    classes = Tacs(marks.names, np.zeros((len(stated), 1)), study.scan, marks.labels, np.ones(len(stated)))
    shares = None if reference is None else reference_shares(classes, reference, options.get("combine"))
    guide = Guide(study.frames, model, blood, shares, stated, settings)
    guide.check(marks.names)

    study, motion = realigned(study, marks.classes + 1, not options.get("keep_motion"))
    found = _find(study, marks, chosen, widths, guide, motion)
    notes = [*marks.remarks, *motion.notes(), *found.resolution.notes()]
    if not named:
        guide = replace(guide, background=found.inactive)
        guide.check(marks.names, " Check the seeds, or name the background with --background.")
        empty = (marks.names[index] for index in np.flatnonzero(found.inactive))
        notes += [f"The class {name!r} has no activity above the noise, so it gets no fit." for name in empty]

    skipped = tuple(label for label, is_empty in zip(marks.labels, guide.background, strict=True) if is_empty)
    volumes = np.array([np.count_nonzero(found.labels == label) for label in marks.labels]) * study.voxel_ml
    tacs = replace(classes, curves=found.curves, volumes=volumes, doubts=found.doubts)
    record = record_of("segment", pet=pet, seeds=seeds, **given, **options)
    rows = {"skip": skipped, "notes": notes, "record": record, **only(RegionOptions, options), **settings}
    tacs, parameters = _judged(
        tacs,
        None if chosen == DEFAULT else found.deblurred.labelling.curves,
        lambda each: tabulate(each, model, blood=blood, reference=reference, **rows),
    )
    announce(note for note in parameters.notes if note not in marks.remarks)
    inputs = (pet, seeds, mask, *record.inputs)
    return Segmentation(
        study=study,
        labels=found.labels,
        probabilities=found.labelling.probabilities.transpose(*(found.back + 1), 0),
        entropy=entropy(found.labelling.probabilities).transpose(found.back),
        unexplained=found.deblurred.unexplained.transpose(found.back),
        motion=motion,
        names=dict(zip(marks.labels, marks.names, strict=True)),
        tacs=tacs,
        parameters=parameters,
        background=skipped,
        method=chosen,
        fwhm=None if widths is None else tuple(widths.tolist()),
        iterations=found.labelling.iterations,
        sources=tuple(Path(path) for path in inputs if isinstance(path, str | os.PathLike)),
    )


@dataclass(frozen=True, eq=False)
class _Found:
    """`labels` has the image's axes; `back` takes the other arrays to them."""

    labels: np.ndarray
    curves: np.ndarray
    inactive: np.ndarray
    doubts: Doubts
    resolution: Resolution
    labelling: Labelling
    deblurred: Deblurred
    back: np.ndarray


def _find(
    study: Study, seeds: Seeds, method: str, widths: np.ndarray | None, guide: Guide, motion: Motion
) -> _Found:
    problem, axes = _problem(study, seeds)
    components = find_components(problem, study.frames.surviving)
    if widths is None:
        resolution = guessed(components.speckle, components.tissue, problem.spacing)
    else:
        resolution = Resolution(widths[axes], stated=True)
    deblurred = deblur(problem, components, resolution)
    labelling = deblurred.labelling if method == DEFAULT else _guided(method, problem, guide)
    classes, curves, back = most_probable(labelling.probabilities), labelling.curves, np.argsort(axes)
    labels = np.array([*seeds.labels, 0], np.min_scalar_type(seeds.labels[-1]))[classes].transpose(back)
    if method != DEFAULT and widths is not None:
        curves = region_curves(
            study.data, labels, study.spacing.tolist(), widths.tolist(), study.valid
        ).curves
    doubts = class_doubts(problem, classes, curves, deblurred, resolution, motion)
    inactive = inactive_classes(problem, classes, curves)
    return _Found(labels, curves, inactive, doubts, resolution, labelling, deblurred, back)


def _judged(
    tacs: Tacs, deblurred: np.ndarray | None, table: Callable[[Tacs], ParameterTable]
) -> tuple[Tacs, ParameterTable]:
    """Fit the curves, and flag those whose outcome is loose. The curves keep the flags for a later fit."""
    parameters = table(tacs)
    check = None if deblurred is None else table(replace(tacs, curves=deblurred, doubts=Doubts())).fits
    added = outcome_flags(parameters.fits, check)
    for flags, more in zip(parameters.fits.flags, added, strict=True):
        flags += more
    by_label = dict(zip(parameters.indices or (), added, strict=True))
    pairs = zip(tacs.doubts.flags, tacs.indices or (), strict=True)
    doubts = replace(tacs.doubts, flags=[[*flags, *by_label.get(label, ())] for flags, label in pairs])
    return replace(tacs, doubts=doubts), parameters


def _guided(method: str, problem: Problem, guide: Guide) -> Labelling:
    """The methods of Saad et al., which consult the kinetic model as they go."""
    from petlut.dpet.segmentation.kmeans import kmn_km, mrf_km
    from petlut.dpet.segmentation.walker import random_walker, rwsl_km

    methods = {"rwsl-km": rwsl_km, "rw": random_walker, "kmn-km": kmn_km, "mrf-km": mrf_km}
    return methods[method](problem, guide.with_delay_of(problem.seed_curves).closest)


def _study(pet: PathLike | Study, mask: PathLike | None, scan_options: Mapping[str, object]) -> Study:
    if not isinstance(pet, Study):
        return load_study(
            pet, mask=mask, working_bytes_per_voxel=_BYTES_PER_VOXEL, **only(ScanOptions, scan_options)
        )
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
