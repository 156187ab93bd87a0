"""Each crystal's gain, from the spectra of a block.

The spectra are laid over one another and pooled. Each bump of the pool is tried as the source's line, against
a model of all that the source leaves in a crystal, and so are explanations that have no line. Only when one
clearly wins is that line fitted crystal by crystal.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from petlut.calibration.model.energy import Energy
from petlut.calibration.model.lattice import Ids, Lattice
from petlut.calibration.spectra.alignment import Alignment, Stack, align, quantile
from petlut.calibration.spectra.histograms import LOG_STEP
from petlut.calibration.spectra.identification import Explanation, Scale, Spectrum
from petlut.calibration.spectra.lines import Lines, fit_lines
from petlut.calibration.spectra.saturation import fit_saturation, loads_under
from petlut.calibration.spectra.sources import compton_edge
from petlut.contract.energy import PHOTOPEAK_KEV, saturation_of
from petlut.support.arrays import Floats, Mask
from petlut.support.sentences import listed

# One explanation beats another whose misfit is above a factor times its own, plus a margin.
_CLEARLY = (1.3, 15.0)
_BEYOND_DOUBT = (2.0, 40.0)
_HOPELESS = (4.0, 200.0)  # before either has been polished
_FEWEST_BINS = 4
_LEAST_CONTRAST = 0.16  # a line that is less of its own peak only mends a poor fit of the rest
_SAME_SCALE = 0.1  # two explanations that are nearer than this share are one
_FAINTER = 0.7  # one line's contrast over another's
_MOST_UNEXPLAINED = 0.08  # of the pooled spectrum's events
_GOOD_FIT = 0.03  # likewise, for another source to be named

# What a crystal must show to count as measured.
_FEWEST_EVENTS = 20
_LARGEST_ERROR = 0.02  # of its photopeak, as a standard error
_BRIGHT = 0.85  # the quantile of a layer's gains that stands for its inner crystals
_GAINS = (1 / 3.5, 1.7)  # over that gain: edges and corners lose light, but nothing adds much

_LEAST_LOAD = 0.04  # 2% lost at 511 keV, and 3% more at 1275 keV
_STRAIGHT = 0.07  # a load that a Compton edge cannot tell from none
_SLIGHT_LOAD = 0.12  # the least that the background alone is believed to show
_LEAST_SECOND_LINE = 150  # events in the block
_LEAST_SHARE = 0.001  # of them all
_NOTABLE_LOAD = 0.35  # by the Compton edge alone, which scatter moves a little too
_LOAD_OF_ANOTHER_LINE = 1.15  # likewise; 1275 keV has its edge where 511 would at 1.7
_CAESIUM_SHOWS = 12.0  # in misfit, of which a bent scale alone costs about 8
_WHOLE_SPECTRUM = 0.9995  # the quantile up to which the second line is sought
_MOST_SCATTER = 0.02
_LUTETIUM_KEV = (597, 780)  # its anchor, and the energy that has most say in a shift of its spectrum

_MODELS = {None: "positron", "ge68": "positron", "na22": "positron", "cs137": "cs137", "lu176": "lu176"}
_TITLES = {
    "positron": "a positron emitter",
    "cs137": "caesium-137",
    "lu176": "lutetium-176's background alone",
}
_LINELESS = ("lu176", "continuum")
_OPTIONS = {"positron": "ge68", "cs137": "cs137", "lu176": "lu176"}


@dataclass
class Gains:
    """What a block's spectra gave. Photopeaks are in codes of the total."""

    fitted: Floats  # [crystal, bin]
    energy: Energy | None = None
    rival: str | None = None  # the source that fits, where the given one does not
    doubts: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


class _NoGainsError(Exception):
    def __init__(self, why: str, rival: str | None = None) -> None:
        super().__init__(f"No gains: {why}")
        self.rival = rival


def _pool(stack: Stack, shifts: Floats) -> Spectrum:
    edges = np.arange(np.min(stack.low - shifts), np.max(stack.high - shifts) + 2, 2.0)
    if edges.size < _FEWEST_BINS:
        raise _NoGainsError("the events all have nearly one energy. Check the columns, and any energy gate.")
    return Spectrum(stack.pooled(edges + shifts[:, None]), edges)


def _exclude_rivals(own: Explanation | None, others: list[Explanation]) -> None:
    """A line has to be needed, but another source's line has to be proved. `others` come best first."""
    lineless = next(other for other in others if other.scale.name in _LINELESS)
    rival = None if own and own.beats(lineless, *_CLEARLY) else lineless
    if others[0].beats(lineless, *_CLEARLY) and (not own or others[0].beats(own, *_BEYOND_DOUBT)):
        rival = others[0]
    if rival is None:
        return
    if (name := rival.scale.name) not in _OPTIONS or rival.unexplained > _GOOD_FIT:
        raise _NoGainsError("the spectra show no clear photopeak. Check the source and the threshold.")
    option = _OPTIONS[name]
    raise _NoGainsError(
        f"the spectra look like {_TITLES[name]}. If they are, give --source {option}.", option
    )


def _far_fetched(other: Explanation, best: Explanation) -> bool:
    """Whether it fits worse than a straight scale does, though it bends its own and has the fainter line.

    So it is when 1275 keV is taken for the line, and a wide 511 keV peak for its backscatter.
    """
    bends = other.scale.load > _NOTABLE_LOAD + max(best.scale.load, 0)
    return bends and other.contrast < _FAINTER * best.contrast


def _identify(spectrum: Spectrum, name: str) -> tuple[Explanation, float]:
    """The one way in which the source explains the pooled spectrum, and how much better caesium fits."""
    peaks = spectrum.peaks()

    def starts(model: str) -> list[Explanation]:
        if model in _LINELESS:
            return spectrum.without_line(model)
        # Another source is given only its best chance: the two largest bumps.
        return [spectrum.with_line_at(model, *peak) for peak in (peaks if model == name else peaks[:2])]

    tried = [start for model in (*_TITLES, "continuum") for start in starts(model)]
    leader = min(tried, key=lambda one: one.misfit)
    tried = [one if leader.beats(one, *_HOPELESS) else spectrum.polished(one) for one in tried]
    tried = [one for one in tried if one.scale.name in _LINELESS or one.contrast > _LEAST_CONTRAST]
    tried.sort(key=lambda one: one.misfit)
    own = [one for one in tried if one.scale.name == name]
    _exclude_rivals(own[0] if own else None, [one for one in tried if one.scale.name != name])
    best = own[0]
    if best.unexplained > _MOST_UNEXPLAINED:
        raise _NoGainsError(
            f"{_TITLES[name]} leaves {best.unexplained:.0%} of the spectrum unexplained. "
            "Check --source, and that the gain was steady."
        )
    for other in own[1:]:
        apart = (other.scale.at - best.scale.at) * LOG_STEP
        if abs(apart) > _SAME_SCALE and not (best.beats(other, *_CLEARLY) or _far_fetched(other, best)):
            raise _NoGainsError(
                f"the spectra fit two energy scales, {np.exp(abs(apart)):.1f} times apart. "
                "Record more events, with a lower threshold."
            )
    straight = (one for one in tried if one.scale.name == "cs137" and abs(one.scale.load) < _STRAIGHT)
    return best, best.misfit - min((one.misfit for one in straight), default=np.inf)


def _is_bent(spectrum: Spectrum, block: Explanation) -> bool:
    if block.scale.load < _LEAST_LOAD:
        return False
    if block.scale.name == "lu176" and block.scale.load > _SLIGHT_LOAD:
        return True  # a straight scale fits nearly as well, but from another anchor
    straight = spectrum.polished(spectrum.explain(replace(block.scale, load=0.0)), bend=False)
    return block.beats(straight, *_CLEARLY)


def _has_second_line(spectrum: Spectrum, block: Explanation) -> bool:
    return bool(block.second_line >= max(_LEAST_SECOND_LINE, _LEAST_SHARE * spectrum.counts.sum()))


def _with_second_line(
    stack: Stack, shifts: Floats, spectrum: Spectrum, block: Explanation
) -> tuple[Spectrum, Explanation]:
    """The pool with its top put back, if sodium-22's second line is there.

    The top is left out for fear of a gate, and a weak or saturated second line goes with it.
    """
    if block.scale.name != "positron" or _has_second_line(spectrum, block):
        return spectrum, block
    high = np.minimum(stack.ceilings, quantile(stack.counts, _WHOLE_SPECTRUM))
    whole = _pool(replace(stack, high=high), shifts)
    found = whole.polished(whole.with_line_at("positron", block.scale.at, block.scale.width))
    agrees = not block.beats(spectrum.explain(found.scale), *_CLEARLY)
    return (whole, found) if agrees and _has_second_line(whole, found) else (spectrum, block)


def _by_second_line(stack: Stack, centres: Floats, block: Explanation, gains: Gains) -> float:
    """The median crystal's load."""
    found = fit_saturation(stack, centres, block)
    if found.scatter > _MOST_SCATTER:
        gains.remarks.append(
            f"The crystals saturate unequally, so 1275 keV reads {found.scatter:.0%} off (RMS)."
        )
    return found.load


def _note_edge(scale: Scale, gains: Gains, caesium: float) -> None:
    """A Compton edge that is out of place shows a bend or another line, but cannot measure either well."""
    edge = np.exp((scale.place(compton_edge(PHOTOPEAK_KEV)) - scale.at) * LOG_STEP)
    seen = f"The Compton edge is at {edge:.0%} of the photopeak, not 67%"
    if scale.load > _LOAD_OF_ANOTHER_LINE:
        gains.doubts.append(f"{seen}, so that peak may not be 511 keV. Check the threshold and the source.")
    elif caesium > _CAESIUM_SHOWS:
        gains.doubts.append(f"{seen}, and caesium-137 fits the spectra better. Give --source cs137 or ge68.")
    elif scale.load > _NOTABLE_LOAD or caesium > 0:
        gains.remarks.append(
            f"{seen}: SiPMs saturate, which sodium-22 would correct, or the line is not 511 keV."
        )


def _ordinary(centres: Floats, measured: Mask, layer: Ids) -> Mask:
    """Whether each gain is one that a crystal of this block could have."""
    ratios = np.ones(len(centres))
    for own in (layer == number for number in np.unique(layer[measured])):
        ratios[own] = np.exp((centres[own] - np.quantile(centres[own & measured], _BRIGHT)) * LOG_STEP)
    return (ratios > _GAINS[0]) & (ratios < _GAINS[1])


def _filled(values: Floats, measured: Mask, lattice: Lattice) -> Floats:
    """Give each crystal that was not measured the median of the nearest ones that were, in its own layer."""
    filled = values.copy()
    for crystal in np.flatnonzero(~measured):
        distance = np.abs(lattice.places[measured] - lattice.places[crystal]).max(axis=1)
        distance += lattice.size * (lattice.layer[measured] != lattice.layer[crystal])
        filled[crystal] = np.median(values[measured][distance == distance.min()])
    return filled


def _matched(stack: Stack, alignment: Alignment, block: Explanation) -> Lines:
    """For a source with no line, each crystal's scale is the block's, shifted as its whole spectrum is."""
    bins, ones = np.arange(stack.counts.shape[1]), np.ones(len(stack.counts))
    shape = np.add(*block.counts(np.arange(-0.5, len(bins), dtype=float)))
    shapes = np.interp(bins - alignment.shifts[:, None], bins, shape)
    shapes *= (bins >= stack.low[:, None]) & (bins <= stack.high[:, None])
    events = (stack.counts * (shapes > 0)).sum(axis=1)
    fitted = shapes * (events / np.maximum(shapes.sum(axis=1), 1e-9))[:, None]
    # Under saturation, more light moves the anchor further than it moves the spectrum as a whole.
    low, high = (np.diff(block.scale.place(kev * np.array([1, 1.01])))[0] for kev in _LUTETIUM_KEV)
    centres = block.scale.at + alignment.shifts * low / high
    return Lines(centres, alignment.errors * low / high, np.nan * ones, events, fitted)


def _measure(
    stack: Stack, lattice: Lattice, dead: Mask, source: str | None, largest_error: float, gains: Gains
) -> None:
    used = ~dead & (stack.counts.sum(axis=1) >= _FEWEST_EVENTS)
    if 2 * used.sum() < (~dead).sum() or not used.any():
        raise _NoGainsError("most crystals have too few events. Record more.")
    alignment = align(stack[used], by_lines=source != "lu176")
    spectrum = _pool(stack[used].gated(), alignment.shifts)
    block, caesium = _identify(spectrum, _MODELS[source])
    if source == "lu176":
        lines = _matched(stack[used], alignment, block)
    else:
        lines = fit_lines(stack[used], block.scale.at + alignment.shifts, block)
    centres, errors, widths = np.full((3, lattice.size), np.inf)
    centres[used], errors[used], widths[used], _, gains.fitted[used] = lines
    measured = errors * LOG_STEP <= largest_error
    measured &= _ordinary(centres, measured, lattice.layer)
    if 2 * measured.sum() < (~dead).sum():
        raise _NoGainsError("most crystals show no clear photopeak. Record more events.")

    spectrum, block = _with_second_line(stack[used], alignment.shifts, spectrum, block)
    typical = block.scale.load if _is_bent(spectrum, block) else 0.0
    if typical and block.scale.name == "positron":
        if _has_second_line(spectrum, block) and caesium <= 0:
            typical = _by_second_line(stack[measured], centres[measured], block, gains)
        else:
            _note_edge(block.scale, gains, caesium if source is None else 0.0)
            typical = 0.0
    centres = _filled(centres, measured, lattice)
    anchors = Scale(block.scale.name, 0.0, load=typical)
    loads = loads_under(typical, centres) if typical >= _LEAST_LOAD else np.zeros(lattice.size)
    scales = [replace(anchors, at=at, load=load) for at, load in zip(centres, loads, strict=True)]
    photopeak = np.exp(np.array([scale.place(PHOTOPEAK_KEV) for scale in scales]) * LOG_STEP)
    resolution = widths * [scale.resolution / scale.width for scale in scales]
    saturation = saturation_of(loads) if loads.any() else None
    gains.energy = Energy(
        photopeak,
        np.where(measured, resolution, np.nan),
        measured,
        saturation=saturation,
        source=source,
        photopeak_error=np.where(measured, errors * LOG_STEP, np.nan),
    )
    if saturation is not None:
        gains.remarks.append(f"Corrected for saturation, which takes {np.median(saturation):.0%} at 511 keV.")
    if source == "lu176":
        gains.remarks.append(
            "Gains from the background alone may be a few per cent low; a source gives better."
        )
    if (guessed := ~measured & ~dead).any():
        gains.doubts.append(
            f"No clear photopeak in {listed('crystal', guessed)}, so the neighbours' gain stands in. "
            "Record more events, with the photopeak above the threshold and inside the ADC's range."
        )


def find_gains(
    stack: Stack,
    lattice: Lattice,
    dead: Mask,
    source: str | None = None,
    largest_error: float = _LARGEST_ERROR,
) -> Gains:
    """The gains in `crystal_spectra`. Where there are none, or any is a guess, `doubts` says why."""
    gains = Gains(np.zeros_like(stack.counts))
    try:
        _measure(stack, lattice, dead, source, largest_error, gains)
    except _NoGainsError as error:
        return Gains(np.zeros_like(stack.counts), rival=error.rival, doubts=[str(error)])
    return gains
