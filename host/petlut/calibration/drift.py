"""How far one block has moved since its table was made, and what keeping that table costs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.model.lattice import Lattice
from petlut.calibration.model.rules import draw_table
from petlut.calibration.numbering.cleaning import prepare
from petlut.calibration.recipe import Data, Recipe
from petlut.calibration.recording import flood_doubts
from petlut.calibration.result import Calibration, Corrections
from petlut.calibration.spectra.matching import gain_changes
from petlut.calibration.spectra.sources import FWHM
from petlut.contract.readout import CORNERS
from petlut.support.arrays import Floats
from petlut.support.errors import CalibrationError, InputError
from petlut.support.sentences import listed

# A 10% change in one tube's gain moves the centres by about 1.5% of the flood's side, RMS.
_SHIFT_OF_SIDE = 0.007
_SHIFT_OF_PITCH = 0.1
_LONE_SHIFT_OF_PITCH = 0.25
_SIGNIFICANT = 6.0  # standard errors; generous, because scatter and overlap add to them
_MEDIAN_ERROR = 1.25  # a median's standard error over a mean's
_FADED = 0.7  # a dead crystal's cell still gathers its neighbours' tails
_ONE_TUBE_EXPLAINS = 0.9
# A table loses about this share of events to counting noise, divided by the events per crystal.
_NOISE_LOSS = 0.05
# Where no valley fixes a boundary, two fits of one flood may differ on this share of the crystals' events.
_VAGUE_LOSS = 0.05


@dataclass(frozen=True)
class Limits:
    """What calls for a new table. A `shift` of None is the less of 0.1 pitch and 0.7% of the flood."""

    shift: float | None = None  # of the centres together, in bins
    rise: float = 0.005  # in the share of events misplaced
    photopeak: float = 0.04  # as a share of the old one

    def __post_init__(self) -> None:
        if not all(limit is None or limit > 0 for limit in vars(self).values()):
            raise InputError("A limit on drift must be above 0.")


@dataclass(frozen=True, eq=False)
class Drift:
    """Lengths are in bins of the old table's flood, and errors are shares of all events."""

    shape: tuple[int, int]  # of that flood
    lattice: Lattice
    centres: Floats  # (crystals, 2): where they were
    moves: Floats  # (crystals, 2); NaN for a dead crystal
    photopeak_changes: Floats  # (crystals,), as shares; NaN where the gain could not be compared
    shift: float  # RMS of the movement that neighbours share, which leaves counting noise out
    shift_limit: float
    error_if_kept: float
    error_rise: float  # what a new table would save
    findings: tuple[str, ...]  # the reasons to recalibrate
    remark: str
    unchecked: str = ""  # why the events could not check the gains

    @property
    def recalibrate(self) -> bool:
        """Whether the table cannot be vouched for: it has drifted, or its gains could not be checked."""
        return bool(self.findings or self.unchecked)

    @property
    def largest_shift(self) -> float:
        return float(np.nanmax(np.hypot(*self.moves.T)))

    @property
    def photopeak_change(self) -> float | None:
        """The median over the crystals."""
        known = self.photopeak_changes[np.isfinite(self.photopeak_changes)]
        return float(np.median(known)) if known.size else None

    @property
    def largest_photopeak_change(self) -> float | None:
        known = self.photopeak_changes[np.isfinite(self.photopeak_changes)]
        return float(max(known, key=abs)) if known.size else None


def _events(result: Calibration) -> Floats:
    """How many events each crystal's figures rest on, whatever the flood's units."""
    counts = result.crystals.counts
    return np.maximum(counts / counts.sum() * prepare(result.flood, result.lattice).counts.sum(), 1)


def _shared(places: Floats, values: Floats, variances: Floats) -> tuple[Floats, float]:
    """The smooth part of per-crystal `values` (crystals, n), and the standard error of its RMS."""
    x, y = (places - 0.5).T
    terms = np.column_stack([x**0, x, y, x * x, x * y, y * y])
    weights = 1 / np.sqrt(variances)[:, None]
    fit, _, rank, _ = np.linalg.lstsq(terms * weights, values * weights)
    return terms @ fit, float(np.sqrt(rank * values.shape[1] / np.sum(1 / variances)))


def _one_tube(places: Floats, moves: Floats) -> str:
    """Name the corner whose gain alone would explain `moves`. Both arguments are in sides of the flood."""
    for corner, at in zip(CORNERS, np.array([(1, 1), (1, 0), (0, 1), (0, 0)]), strict=True):
        share = np.prod(1 - np.abs(at - places), axis=1, keepdims=True)
        pull = share * (at - places - moves)
        gain = np.sum(pull * moves) / np.sum(pull**2)
        if np.sum((moves - gain * pull) ** 2) < (1 - _ONE_TUBE_EXPLAINS) * np.sum(moves**2):
            return f", as if the gain at corner {corner} had changed by {gain:+.0%}"
    return ""


def _pitch(result: Calibration) -> float:
    one, other = result.centres[result.lattice.pairs.T]
    return float(np.median(np.linalg.norm(one - other, axis=1)))


def _named(flags: NDArray[np.bool_]) -> str:
    return f"{listed('Crystal', flags)} {'have' if flags.sum() > 1 else 'has'}"


def _deaths(old: Calibration, new: Calibration) -> Iterator[str]:
    """Crystals that died or came back. A faint one is judged either way, so its counts must differ too."""
    for alive, gone, verb in ((old, new, "died"), (new, old, "come back to life")):
        changed = gone.crystals.dead & ~alive.crystals.dead
        if changed.any():
            before, after = (
                np.bincount(alive.cells_at(flood.shape).ravel(), flood.ravel() / flood.sum(), changed.size)
                for flood in (alive.flood, gone.flood)
            )
            if (changed := changed & (after < _FADED * before)).any():
                yield f"{_named(changed)} {verb}."


class _GainCheck(NamedTuple):
    changes: Floats
    finding: str = ""
    remark: str = ""
    unchecked: str = ""


def _gains(old: Calibration, new: Calibration, limit: float) -> _GainCheck:
    found, unknown = gain_changes(old, new), np.full(old.lattice.size, np.nan)
    if found is None:
        if new.spectra is None:
            return _GainCheck(unknown, remark="A flood cannot check the gains." if old.energy else "")
        if old.energy is None and old.spectra is None:
            return _GainCheck(unknown)
        why = "The gains could not be checked: these events show no source that fits, or are too few."
        return _GainCheck(unknown, unchecked=why)
    changes, known = found.values, np.isfinite(found.values)
    missed = ~known & ~old.crystals.dead & ~new.crystals.dead
    remark = f"The gain of {listed('crystal', missed)} could not be checked." if missed.any() else ""
    moved = np.abs(changes) > np.maximum(limit, _SIGNIFICANT * found.errors) + 2 * found.allowance
    # No one crystal may show a change that all of them together make plain.
    common, error = (
        np.median(changes[known]),
        _MEDIAN_ERROR * np.median(found.errors[known]) / known.sum() ** 0.5,
    )
    if abs(common) > max(limit - found.allowance, _SIGNIFICANT / 2 * error + found.allowance):
        return _GainCheck(changes, f"Photopeaks have moved by {common:+.1%} all over the block.", remark)
    if moved.any():
        largest = max(changes[moved], key=abs)
        finding = f"Photopeaks have moved by up to {largest:+.1%}, in {moved.sum()} of {moved.size} crystals."
        return _GainCheck(changes, finding, remark)
    return _GainCheck(changes, remark=remark)


def _cost_on_the_first_day(table: Calibration) -> float:
    """What a lab's own boundaries cost on the flood that they were imported with. That is no drift."""
    if not table.imported:
        return 0.0
    best = draw_table(table.method, table.mixture, table.lattice, table.flood, table.mixture.shape)
    return table.expected_error(table.table) - table.expected_error(best)


def _require_flood(table: Calibration) -> None:
    if table.imported and not table.imported.has_flood:
        raise InputError(
            "The table was imported without a flood to compare with. Import it again with --flood."
        )


def compare(old: Calibration, new: Calibration, limits: Limits | None = None) -> Drift:
    """The drift between two calibrations of one block."""
    _require_flood(old)
    if old.lattice != new.lattice:
        raise InputError(f"A {old.lattice} block cannot be compared with a {new.lattice} one.")
    limits, side, pitch = limits or Limits(), np.array(old.flood.shape[::-1]), _pitch(old)
    scale = side / new.flood.shape[::-1]
    live = ~(old.crystals.dead | new.crystals.dead)
    if not live.any():
        raise InputError("No crystal is alive in both floods. Check that they are of one block.")
    moves = np.where(live[:, None], new.centres * scale - old.centres, np.nan)
    events = _events(old), _events(new)
    widths = old.crystals.width, new.crystals.width * np.sqrt(scale.prod())
    variances = (widths[0] ** 2 / events[0] + widths[1] ** 2 / events[1]) / FWHM**2
    places = old.centres[live] / side
    smooth, noise = _shared(places, moves[live], variances[live])
    shift = float(np.sqrt(max(np.sum(smooth**2) / live.sum() - noise**2, 0)))
    shift_limit = limits.shift or min(_SHIFT_OF_PITCH * pitch, _SHIFT_OF_SIDE * side.mean())

    kept = new.expected_error(old.table)
    # A fit's noise makes its own table look better than it is, and the other table worse.
    old_loss, new_loss = (_NOISE_LOSS * len(count) / count.sum() for count in events)
    rise = max(kept - new.expected_error(new.table) - 2 * new_loss - _cost_on_the_first_day(old), 0)

    vague = old.crystals.merged | old.crystals.doubtful | new.crystals.merged
    uncertainty = _SIGNIFICANT * (old_loss + new_loss) + _VAGUE_LOSS * new.mixture.weights[vague].sum()

    findings = []
    if shift > max(shift_limit, _SIGNIFICANT / 2 * noise):
        cause = _one_tube(places, smooth / side) if old.readout.kind == "corners" else ""
        findings.append(f"The centres have moved by {shift:.1f} bins{cause}.")
    else:
        far = np.maximum(
            max(_LONE_SHIFT_OF_PITCH * pitch, 2 * shift_limit), _SIGNIFICANT * np.sqrt(variances)
        )
        if (strayed := (np.hypot(*moves.T) > far) & ~vague).any():
            findings.append(f"{_named(strayed)} moved alone.")
    if rise > limits.rise + uncertainty:
        findings.append(f"The old table misplaces {100 * rise:.1f} more events in 100 than a new one would.")
    findings += _deaths(old, new)
    if new.spectra and (new.readout.kind, new.readout.corners) != (old.readout.kind, old.readout.corners):
        findings.append("The inputs are no longer cabled as the table records.")
    gains, doubt = _gains(old, new, limits.photopeak), flood_doubts(new)
    return Drift(
        (old.flood.shape[0], old.flood.shape[1]),
        old.lattice,
        old.centres,
        moves,
        gains.changes,
        shift,
        shift_limit,
        kept,
        rise,
        tuple(filter(None, [*findings, gains.finding])),
        " ".join(filter(None, [doubt and f"The new fit is in doubt: {doubt}", gains.remark])),
        gains.unchecked,
    )


def measure_drift(table: Calibration, data: Data, limits: Limits | None = None) -> Drift:
    """Fit a new flood, events or a recording, starting from `table`, and compare the two.

    Events are read with the table's readout. They are windowed if the table's were, and show a photopeak.
    """
    _require_flood(table)
    recipe, dead = Recipe(table.lattice, table.method, table.bits, table.readout), table.corrections.dead
    if table.energy is not None and table.provenance.photopeak_only:
        windowed = replace(recipe, photopeak_only=True, window_kev=table.energy.window_kev)
        with suppress(CalibrationError):
            return compare(table, windowed.fit(data, table, Corrections(dead=dead)), limits)
    return compare(table, recipe.fit(data, table, Corrections(dead=dead)), limits)
