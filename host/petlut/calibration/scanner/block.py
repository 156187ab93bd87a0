"""One block of a run: from its input and its earlier table to the table that it should have."""

from dataclasses import dataclass, replace
from pathlib import Path

from petlut.calibration.model.energy import Energy
from petlut.calibration.model.provenance import Provenance
from petlut.calibration.model.table_file import load_table, table_bytes
from petlut.calibration.recipe import Data, Recipe, digest, flood_shape
from petlut.calibration.result import Calibration, Corrections
from petlut.calibration.scanner.corrections import (
    Pins,
    followed,
    inherited,
    is_corrected,
    method_for,
    with_decision_of,
)
from petlut.calibration.scanner.rerun import RULES, Fate, Rule, what_is_new
from petlut.calibration.scanner.settings import Settings
from petlut.calibration.scanner.sources import Source, file_digest, fingerprint, printable
from petlut.contract.readout import DEFAULT_COORD_BITS, Readout
from petlut.formats.events import Recording


@dataclass(frozen=True)
class Job:
    block: str
    source: Source
    like: Path | None
    like_is_own: bool  # an earlier table of this block, and not a sister's
    pins: Pins
    start: Calibration | None = None  # a fit that sister blocks have led to
    provisional: bool = False  # this run has only just written the block's table, so it needs no copy


def _recipe(job: Job, settings: Settings, known: list[Calibration], data: Data, input_digest: str) -> Recipe:
    """What the user states comes first, then what the file records, and then the `known` tables."""
    events = flood_shape(data) is None
    recipe = replace(settings.resolved(known, events=events), options=job.source.options)
    if (recorded := job.source.recorded_readout) is None:
        return recipe
    if not events:  # a board made this flood, with this readout and no other
        return replace(recipe, readout=job.source.readout(settings.readout_over(Readout())))
    if known and known[0].provenance.input == input_digest:  # that table has taken the record in already
        return recipe
    return replace(recipe, readout=settings.readout_over(recipe.readout.changed(**recorded.unusual)))


def _corrections(
    rule: Rule, old: Calibration | None, like: Calibration | None, shape: tuple[int, ...], pins: Pins
) -> Corrections:
    """The new `pins`, with what `rule` keeps of `old`'s corrections, and with the marks of `like`."""
    kept = inherited(old, shape, pins) if old and rule.marks == Fate.KEPT else Corrections(pins)
    if like is None:
        return kept
    marks = like.corrections
    dead = kept.dead | (marks.dead - kept.alive - set(kept.pins))
    return replace(kept, dead=dead, alive=kept.alive | (marks.alive - dead))


def brought_up_to_date(job: Job, old: Calibration | None, settings: Settings) -> Calibration:
    """The block's table: `old` itself if the run brings nothing new. `old` is None for a fresh start."""
    data, earlier = job.source.load(), old.provenance if old else Provenance()
    input_digest = fingerprint(data)
    same_data = input_digest == earlier.input
    like = load_table(job.like) if job.like else None
    if like and old and same_data and table_bytes(like) == table_bytes(old):  # `--like` the output folder
        like = None
    like_digest = file_digest(job.like) if job.like and like else earlier.like if same_data else None
    # A table to start from, and a file of pins, are taken in once, and not again over what review changed.
    new_like = like if like_digest != earlier.like else None
    pins_digest = digest(sorted(job.pins.items()))
    pins = job.pins if pins_digest != earlier.pins_file else {}

    recipe = _recipe(job, settings, [table for table in (new_like, old) if table], data, input_digest)
    rule = RULES[
        what_is_new(
            old, recipe, input_digest, recipe.digest(data, like_digest), guided=bool(pins or job.start)
        )
    ]
    if old and not rule.fits:
        return old
    heir = old if rule.marks == Fate.KEPT else None
    if heir is None:
        earlier, pins, new_like = Provenance(), job.pins, like
    elif not new_like and not pins and (is_corrected(heir) or (same_data and earlier.like)):
        like = heir  # whose numbering somebody has settled

    side = 1 << max(recipe.bits or 0, DEFAULT_COORD_BITS)  # of a flood that is made from events
    marked = new_like if job.like_is_own else None
    corrections = _corrections(rule, heir, marked, flood_shape(data) or (side, side), pins)
    recipe = replace(recipe, method=method_for(corrections, recipe.method))
    new = recipe.fit(data, job.start or like, corrections)
    if heir and rule.pins == Fate.FOLLOW and (moved := followed(heir, new, pins)) != new.corrections:
        new = recipe.fit(data, new, moved)

    unmoved = rule.pins == Fate.KEPT
    provenance = replace(
        new.provenance,
        source=printable(job.source.path.name),
        position=job.source.position,
        input=input_digest,
        like=like_digest,
        pins_file=pins_digest if pins else earlier.pins_file,
        pinned_by_file=tuple(sorted(pins)) or earlier.pinned_by_file,
        window_kev=None if recipe.window_kev == Energy.window_kev else recipe.window_kev,
        read_with=data.choices if isinstance(data, Recording) else (),
        emitter=recipe.source,
        grid_found=settings.recipe.grid is None and not like_digest and (not heir or earlier.grid_found),
        first_centres=earlier.first_centres if unmoved and not new_like else (),
        first_doubtful=earlier.first_doubtful if unmoved and not new_like else (),
    )
    new = replace(new, provenance=provenance)
    # The same command, run again, will take from the new table what it does not state.
    repeated = _recipe(job, settings, [new], data, input_digest).digest(data, like_digest)
    new = replace(new, provenance=replace(provenance, recipe=repeated))
    return with_decision_of(heir, new) if heir and rule.decision == Fate.IF_SAME else new
