"""Each kinetic model, described once. The options, help, tables and reports all follow from these records.

A new model needs a record here, the function that the record names as its `fitter`, and a row in the
manual. This module imports no numerical library, so that `--help` can read it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from petlut.support.errors import InputError


class Input(StrEnum):
    BLOOD = "blood"
    REFERENCE = "a reference region"


@dataclass(frozen=True)
class Quantity:
    """A parameter or an outcome. `unit` is empty for a ratio."""

    name: str
    unit: str = ""
    typical: float = 0.0
    """For a value that is often near zero, the size against which its error is judged."""
    plausible: tuple[float, float] = (0.0, math.inf)
    of_reference: float = math.nan
    """What the value is, by definition, in the reference region itself."""


_RATE, _FLOW, _VOLUME = "1/min", "mL/cm^3/min", "mL/cm^3"
_ANY = (-math.inf, math.inf)
K1 = Quantity("K1", _FLOW)
# Water leaves renal cortex, the best-perfused tissue, at about 4 a minute.
K2 = Quantity("k2", _RATE, plausible=(0.0, 5.0))
# Beside a second compartment, a faster one than this only mimics blood.
K2_OF_TWO = Quantity("k2", _RATE, plausible=(0.0, 2.0))
K3 = Quantity("k3", _RATE, plausible=K2.plausible)
K4 = Quantity("k4", _RATE, plausible=K2.plausible)
# Brain holds about 0.05 of blood, lung about 0.15 and liver about 0.25.
VB = Quantity("vB", typical=0.1, plausible=(0.0, 0.3))
KI = Quantity("Ki", _FLOW)
VT = Quantity("VT", _VOLUME)
R1 = Quantity("R1", of_reference=1.0)
K2PRIME = Quantity("k2prime", _RATE, plausible=K2.plausible)
BPND = Quantity("BPND", typical=0.5, plausible=(-1.0, math.inf), of_reference=0.0)
DVR = Quantity("DVR", of_reference=1.0)
PATLAK_INTERCEPT = Quantity("intercept", _VOLUME, typical=math.inf, plausible=_ANY)
LOGAN_INTERCEPT = Quantity("intercept", "min", typical=math.inf, plausible=_ANY)


@dataclass(frozen=True)
class Model:
    name: str
    title: str
    input: Input
    parameters: tuple[Quantity, ...]
    outcomes: tuple[Quantity, ...]
    """What users mostly take from a fit, the main one first."""
    fitter: str
    """A function in `kinetics`, as `module:name`, imported when it is first needed.

    It takes (model, curves [curve, frame], frames, the input, **settings) and returns `Fits` with a value
    and an error for each of the model's quantities.
    """
    settings: tuple[str, ...] = ()
    """The keywords of `ModelOptions` that the fitter takes."""
    checks: tuple[str, ...] = ("trend",)
    """The functions of `kinetics.misfit` that test whether the model suits a curve."""
    tstar: float | None = None
    """For a linear model, the default start of its line in seconds after injection."""
    integrates_tissue: bool = False
    """Whether a measured tissue curve is integrated from injection, so that missing frames matter."""

    @property
    def linear(self) -> bool:
        """A linear model is quick enough to fit to every voxel."""
        return self.tstar is not None

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        """In the order of a table's columns."""
        return self.outcomes + self.parameters if self.linear else self.parameters + self.outcomes

    @property
    def units(self) -> dict[str, str]:
        return {quantity.name: quantity.unit for quantity in self.quantities}


_OF_BLOOD = ("vb", "delay")
_MODELS = (
    Model(
        "1tcm",
        "one tissue compartment",
        Input.BLOOD,
        (K1, K2, VB),
        (VT,),
        "compartments:one_tissue",
        _OF_BLOOD,
        checks=("second_tissue", "trend"),
    ),
    Model(
        "2tcm",
        "two tissue compartments",
        Input.BLOOD,
        (K1, K2_OF_TWO, K3, K4, VB),
        (VT, BPND, KI),
        "compartments:two_tissues",
        _OF_BLOOD,
    ),
    Model(
        "2tcm-irr",
        "two tissue compartments, irreversible",
        Input.BLOOD,
        (K1, K2_OF_TWO, K3, VB),
        (KI,),
        "compartments:irreversible",
        _OF_BLOOD,
        checks=("release", "trend"),
    ),
    Model(
        "patlak",
        "Patlak's plot",
        Input.BLOOD,
        (PATLAK_INTERCEPT,),
        (KI,),
        "graphical:patlak",
        (*_OF_BLOOD, "tstar"),
        checks=("patlak_bend",),
        tstar=1800.0,
    ),
    Model(
        "logan",
        "Logan's plot",
        Input.BLOOD,
        (LOGAN_INTERCEPT,),
        (VT,),
        "graphical:logan",
        (*_OF_BLOOD, "tstar"),
        checks=("equilibrium", "logan_bend"),
        tstar=1800.0,
        integrates_tissue=True,
    ),
    Model(
        "srtm",
        "the simplified reference tissue model",
        Input.REFERENCE,
        (R1, K2),
        (BPND, DVR),
        "reference_tissue:srtm",
        integrates_tissue=True,
    ),
    Model(
        "srtm2",
        "the simplified reference tissue model with one k2prime for all regions",
        Input.REFERENCE,
        (R1, K2, K2PRIME),
        (BPND, DVR),
        "reference_tissue:srtm2",
        ("k2prime",),
        integrates_tissue=True,
    ),
    Model(
        "logan-ref",
        "Logan's reference plot",
        Input.REFERENCE,
        (LOGAN_INTERCEPT,),
        (DVR, BPND),
        "graphical:logan_reference",
        ("tstar", "k2prime"),
        checks=("equilibrium", "logan_bend"),
        # A plot against a reference region straightens sooner than one against plasma.
        tstar=1200.0,
        integrates_tissue=True,
    ),
)
MODELS = {model.name: model for model in _MODELS}


def names_of(wanted: Callable[[Model], bool]) -> str:
    """The models of some kind, as a list for a message."""
    return ", ".join(name for name, model in MODELS.items() if wanted(model))


def names_taking(setting: str) -> str:
    return names_of(lambda model: setting in model.settings)


def model_named(name: str) -> Model:
    if name not in MODELS:
        raise InputError(f"There is no model {name!r}. Choose from {', '.join(MODELS)}.")
    return MODELS[name]
