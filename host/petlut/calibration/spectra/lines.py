"""Each crystal's own line, fitted on the rest of the spectrum that its block shares."""

from typing import NamedTuple

import numpy as np

from petlut.calibration.spectra.alignment import Stack, quantile
from petlut.calibration.spectra.histograms import LOG_STEP
from petlut.calibration.spectra.identification import Explanation
from petlut.support.arrays import Floats

_REACH = 4.0  # of the fit, in standard deviations of the line
_LEAST_REACH = 24  # in bins
_REACH_ON_BACKGROUND = 32  # where the line is the lesser part of its own peak, what is around it helps
_ROUNDS = 14
# The parameters are the centre in bins, and the logarithms of the width and of three amounts: the line, the
# rest and a level floor. All but the centre are relative to what the block leads one to expect.
_PRIOR_WIDTHS = np.array([30.0, 0.15, 3.0, 0.5, 1.5])
_LARGEST_STEPS = np.array([2.0, 0.2, 0.7, 0.7, 1.0])
_FLOOR = 0.003  # of the line's height: a neighbour's strays

# What a line must show to be trusted.
_LEAST_CONTRAST = 0.2  # of the line to the rest, over the block's
_LEAST_MARGIN = 0.4  # in widths, from its centre to a threshold, a gate or clipping
_WIDTH_RATIO = 2.0  # to the block's, either way
_MOST_UNEXPLAINED = 0.35  # events `_AROUND` the line that noise does not explain, over those in it
_AROUND = 42  # bins
_SHAPES_DIFFER = 0.2  # from crystal to crystal, in any part of the spectrum

_DIM = 45.0  # bins below the median line
_ABOVE_NOISE = 80.0  # bins: 511 keV over 230
_WEAK = 0.5  # of the median line's events
_BARE = 0.4  # of the events that are due above a line


class Lines(NamedTuple):
    """One value for each crystal. Places and lengths are in bins."""

    centre: Floats
    error: Floats  # the centre's standard error; infinite where the fit is not to be trusted
    width: Floats  # the standard deviation
    events: Floats  # in the line, those beyond the crystal's range included
    fitted: Floats  # [crystal, bin]; 0 beyond the fit's reach


def _fit(stack: Stack, starts: Floats, block: Explanation) -> Lines:
    """Fisher scoring for Poisson counts, on all crystals at once. `starts` are the lines' rough places."""
    width = block.scale.width
    offsets = np.arange(-stack.counts.shape[1], stack.counts.shape[1] + 1.0)
    line, rest = block.counts(block.scale.at + np.r_[offsets - 0.5, offsets[-1] + 0.5])
    rest, floor = rest / line.sum(), _FLOOR * line.max() / line.sum()
    rest_slope = np.gradient(rest)
    buried = rest[line.argmax()] > 0.5 * line.max() / line.sum()
    reach = int(max(_REACH * width, _REACH_ON_BACKGROUND if buried else _LEAST_REACH))

    def model(bins: Floats, values: Floats, size: Floats) -> tuple[Floats, Floats]:
        centre, spread, amounts = values[:, :1], width * np.exp(values[:, 1:2]), np.exp(values[:, 2:])
        offset = bins - centre
        ratio = np.exp(offset * LOG_STEP)
        z = (ratio - 1) / (spread * LOG_STEP)
        own = size * amounts[:, :1] * ratio * np.exp(-0.5 * z**2) / (spread * np.sqrt(2 * np.pi))
        shared = size * amounts[:, 1:2] * np.interp(offset, offsets, rest)
        level = size * amounts[:, 2:] * floor * np.ones_like(z)
        moved = own * (z * ratio / spread - LOG_STEP)
        moved -= size * amounts[:, 1:2] * np.interp(offset, offsets, rest_slope)
        return own + shared + level, np.stack([moved, own * (z**2 - 1), own, shared, level], axis=1)

    edges = np.rint(starts)[:, None] + np.arange(-reach - 0.5, reach + 1, dtype=float)
    counts, inside = stack.between(edges)
    bins = edges[:, :-1] + 0.5
    prior = np.column_stack([starts, np.zeros((len(starts), 4))])
    values = prior.copy()
    shape = (model(bins, values, np.ones((len(starts), 1)))[0] * inside).sum(axis=1, keepdims=True)
    size = np.maximum(counts.sum(axis=1, keepdims=True), 1) / np.maximum(shape, 0.01)
    for _ in range(_ROUNDS):
        expected, slopes = model(bins, values, size)
        weighted = slopes * (inside / expected)[:, None]
        covariance = np.linalg.inv(weighted @ slopes.transpose(0, 2, 1) + np.diag(_PRIOR_WIDTHS**-2))
        score = (weighted @ (counts - expected)[..., None])[..., 0] - (values - prior) / _PRIOR_WIDTHS**2
        step = (covariance @ score[..., None])[..., 0]
        values += step / np.maximum(np.abs(step / _LARGEST_STEPS).max(axis=1, keepdims=True), 1)

    centre, widths = values[:, 0], width * np.exp(values[:, 1])
    events = size[:, 0] * np.exp(values[:, 2])
    around = np.rint(centre)[:, None] + np.arange(-_AROUND - 0.5, _AROUND + 1, dtype=float)
    seen, within = stack.between(around)
    due = model(around[:, :-1] + 0.5, values, size)[0] * within
    seen, due = (
        np.add.reduceat(part, np.arange(0, 2 * _AROUND, int(width) + 1), axis=1) for part in (seen, due)
    )
    unexplained = np.maximum(np.abs(seen - due) - 2 * np.sqrt(due) - _SHAPES_DIFFER * due, 0).sum(axis=1)
    fitted = np.zeros_like(stack.counts)
    np.put_along_axis(fitted, bins.clip(0, fitted.shape[1] - 1).astype(np.intp), expected * inside, 1)
    sound = (
        (np.minimum(centre - stack.low, stack.high - centre) > _LEAST_MARGIN * widths)
        & (np.abs(values[:, 1]) < np.log(_WIDTH_RATIO))
        & (values[:, 2] - values[:, 3] > np.log(_LEAST_CONTRAST))
        & (unexplained < _MOST_UNEXPLAINED * events)
    )
    error = np.where(sound, np.sqrt(covariance[:, 0, 0]), np.inf)
    return Lines(centre, error, widths, events, fitted)


def _above(stack: Stack, lines: Lines, block: Explanation, top: float) -> tuple[Floats, Floats]:
    """The events that each crystal has above its line and below `top`, and those that are due there."""
    first = lines.centre + max(_REACH * block.scale.width, _LEAST_REACH)
    ends = np.column_stack([first, np.maximum(np.minimum(stack.high, top), first)])
    places = np.arange(-100.0, 300)
    line, rest = block.counts(block.scale.at + places)
    shares = np.interp(ends - lines.centre[:, None], places[1:], rest.cumsum() / line.sum())
    return np.diff(stack.below(ends))[:, 0], lines.events * np.diff(shares)[:, 0]


def _rescue_from_noise(stack: Stack, lines: Lines, block: Explanation, top: float) -> None:
    """Noise gathers in a few cells, where it passes for the line of a very dim crystal.

    It has done so if a line far above it holds a more usual number of events, and is not 1275 keV.
    """
    middle, usual, width = np.median(lines.centre), np.median(lines.events), block.scale.width
    suspects = np.flatnonzero(lines.centre < middle - _DIM)
    if not suspects.size:
        return
    trials = middle + np.arange(-_DIM, _DIM, 2 * width)
    each = suspects.repeat(trials.size)
    others = _fit(stack[each].gated(), np.tile(trials, suspects.size), block)
    seen, due = _above(stack[each], others, block, top)
    oddness = np.abs(np.log([others.events / usual, lines.events[each] / usual]))
    better = (oddness[0] < np.minimum(oddness[1], -np.log(_WEAK))) & (seen + 2 > _BARE * due)
    better &= others.centre - lines.centre[each] > _ABOVE_NOISE
    errors = np.where(better, others.error, np.inf).reshape(suspects.size, -1)
    found = np.isfinite(errors.min(axis=1))
    best = (np.arange(suspects.size) * trials.size + errors.argmin(axis=1))[found]
    for own, new in zip(lines, others, strict=True):
        own[suspects[found]] = new[best]


def fit_lines(stack: Stack, starts: Floats, block: Explanation) -> Lines:
    """`starts` are the lines' rough places."""
    lines, top = _fit(stack.gated(), starts, block), float(quantile(stack.counts.sum(axis=0), 0.999))
    _rescue_from_noise(stack, lines, block, top)
    # A weak line with nothing above it is 1275 keV, in a crystal whose 511 keV is under the threshold.
    seen, due = _above(stack, lines, block, top)
    bare = seen + 2 * np.sqrt(due) < _BARE * due
    lines.error[bare & (lines.events < _WEAK * np.median(lines.events))] = np.inf
    return lines
