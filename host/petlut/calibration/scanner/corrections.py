"""A person's part in a calibration: pinned centres, marked crystals, and the decision on the block."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from petlut.calibration.methods import DEFAULT_METHOD
from petlut.calibration.quality.changes import Changes
from petlut.calibration.result import Calibration, Corrections, Status

Pins = Mapping[int, tuple[float, float]]


_ACCEPTED = "Accepted in review."
_DOUBTED = "Left in doubt in review."
# Pins follow a drift of their neighbours that is above this share of the flood's side.
_LEAST_DRIFT = 0.003
_NEIGHBOURS = 4
# Two fits of one flood are the same fit within these.
_SAME_CENTRE = 0.25  # of the peak's FWHM
_SAME_GAIN = 0.005


def is_corrected(result: Calibration) -> bool:
    return bool(result.corrections.steer_the_fit or result.provenance.decision)


def _remarks(result: Calibration) -> str:
    return result.reason.removeprefix(_ACCEPTED).removeprefix(_DOUBTED).strip()


def decide(result: Calibration, *, accepted: bool) -> Calibration:
    """`result` as a person accepted it, or left it in doubt. What the calibrator said stays in the reason."""
    return replace(
        result,
        status=Status.OK if accepted else Status.REVIEW,
        reason=f"{_ACCEPTED if accepted else _DOUBTED} {_remarks(result)}".strip(),
        corrections=replace(result.corrections, accepted=accepted),
        provenance=replace(result.provenance, decision="accepted" if accepted else "doubted"),
    )


def inherited(old: Calibration, shape: tuple[int, ...], pins: Pins) -> Corrections:
    """`old`'s corrections on a flood of this shape. The `pins` of a new file replace the last file's."""
    superseded = old.provenance.pinned_by_file if pins else ()
    across, down = shape[1] / old.flood.shape[1], shape[0] / old.flood.shape[0]
    kept = {k: (x * across, y * down) for k, (x, y) in old.corrections.pins.items() if k not in superseded}
    return replace(old.corrections, pins={**kept, **pins}, accepted=False)


def followed(old: Calibration, new: Calibration, fixed: Pins) -> Corrections:
    """`new`'s corrections, with each pin but the `fixed` moved as its neighbours have moved since `old`."""
    pins, side = dict(new.corrections.pins), np.array(new.flood.shape[::-1])
    free = ~(old.crystals.dead | new.crystals.dead | np.isin(np.arange(len(new.centres)), list(pins)))
    before = old.centres[free] * side / old.flood.shape[::-1]
    moves = new.centres[free] - before
    if free.any() and not np.array_equal(old.flood, new.flood):
        for crystal in pins.keys() - fixed.keys():
            nearest = np.argsort(np.hypot(*(before - pins[crystal]).T))[:_NEIGHBOURS]
            move = np.median(moves[nearest], axis=0)
            if np.hypot(*move / side) > _LEAST_DRIFT:
                pins[crystal] = tuple(np.clip(move + pins[crystal], 0, side).round(2).tolist())
    return replace(new.corrections, pins=pins)


def _is_what_was_seen(old: Calibration, new: Calibration) -> bool:
    """Whether `new` is the fit `old` in all that a person judges, if perhaps at another resolution."""
    if old.readout != new.readout or not np.array_equal(old.flood, new.flood):
        return False
    if old.corrections != replace(new.corrections, accepted=old.corrections.accepted):
        return False
    changes = Changes.between(old, new)
    if changes.any_crystal or (new.crystals.doubtful & ~old.crystals.doubtful).any():
        return False
    if (
        np.abs((new.centres - old.centres) / new.crystals.width[:, None])[~new.crystals.dead].max()
        > _SAME_CENTRE
    ):
        return False
    if not (new.spectra and new.spectra.doubts):
        return True
    if not old.spectra or old.spectra.doubts != new.spectra.doubts:
        return False
    if old.energy and new.energy:
        return np.allclose(new.energy.photopeak, old.energy.photopeak, _SAME_GAIN, 0)
    return old.energy is new.energy


def with_decision_of(old: Calibration, new: Calibration) -> Calibration:
    """`new`, a fit of the same data as `old`. A doubt stays; an acceptance only for the fit that was seen."""
    if old.provenance.decision == "doubted":
        return decide(new, accepted=False)
    return decide(new, accepted=True) if old.provenance.decision and _is_what_was_seen(old, new) else new


def method_for(corrections: Corrections, wanted: str) -> str:
    """Only the default method can hold pins and dead crystals."""
    return DEFAULT_METHOD if corrections.steer_the_fit else wanted
