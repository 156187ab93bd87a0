"""The keywords that `fit` and `segment` share. Importing this costs nothing."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from petlut.dpet.models import Input, Model, model_named, names_of
from petlut.support.errors import InputError
from petlut.support.files import PathLike

Region = str | int
"""A region's name or label. Several are joined by +, and * in a name stands for any text."""
Regions = Region | Sequence["Regions"]


class ScanOptions(TypedDict, total=False):
    """What the tissue's sidecar says, for data that has none or a wrong one, and where to `end` the scan."""

    sidecar: PathLike | Sequence[PathLike] | None
    frames: PathLike | None
    time_unit: str | None
    end: float | None
    units: str | None
    radionuclide: str | None


class BloodOptions(TypedDict, total=False):
    """What the blood's sidecars say, for data that has none or wrong ones."""

    blood_units: str | None
    blood_time_unit: str | None
    blood_decay_time: float | None
    blood_as_given: bool | None


class ModelOptions(TypedDict, total=False):
    """`delay` and `tstar` are in seconds, `k2prime` is per minute."""

    vb: float | None
    delay: float | None
    tstar: float | None
    k2prime: float | None


class RegionOptions(TypedDict, total=False):
    """`combine` gives each new region's parts. `volumes` is a table of `name` and `volume`, or "equal"."""

    combine: Mapping[str, Regions] | None
    volumes: PathLike | None


class ImageOptions(TypedDict, total=False):
    """`names` names the labels or seeds. With `keep_motion`, frames that moved are flagged, not realigned."""

    names: Mapping[int, str] | PathLike | None
    keep_motion: bool | None


class KineticOptions(ScanOptions, ImageOptions, BloodOptions, ModelOptions, RegionOptions, total=False):
    pass


def only(group: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that belong to one of the groups above. A name that is in none of them is an error."""
    if unknown := options.keys() - KineticOptions.__optional_keys__:
        raise TypeError(f"Unexpected keyword arguments: {', '.join(sorted(unknown))}")
    return {name: value for name, value in options.items() if name in group.__optional_keys__}


def lone_name(regions: object) -> str | None:
    """The name, if `regions` is one name or a list of one."""
    if isinstance(regions, list | tuple) and len(regions) == 1:
        (regions,) = regions
    return regions if isinstance(regions, str) else None


def check_model(name: str, blood: object, reference: object) -> Model:
    """Refuse an unknown model, or one that is given the wrong kind of input."""
    model = model_named(name)
    others = names_of(lambda other: other.input is not model.input)
    if model.input is Input.BLOOD and (blood is None or reference is not None):
        raise InputError(
            f"The {name} model takes blood (--blood) and no reference region. "
            f"Without blood, use one of {others}."
        )
    if model.input is Input.REFERENCE and (reference is None or blood is not None):
        raise InputError(
            f"The {name} model takes a reference region (--reference) and no blood. "
            f"With blood, use one of {others}."
        )
    return model
