"""Finding the pedestals in the events themselves.

A crystal gives each input the same share of its light at any energy, so its events lie on a straight line
through the pedestals. With the right ones, its place in the flood does not move with energy.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt, gaussian_filter, maximum_filter
from scipy.spatial import KDTree

from petlut.contract.readout import Readout
from petlut.support.arrays import Floats, Mask

_EVENTS_A_CRYSTAL = 1200
_LEAST_EVENTS = 50_000  # but no fewer than these are used, where there are as many
_ENERGIES = (0.22, 1.6)  # over a bright event's total: below is noise, and above are pile-up and saturation
_BELOW_CLIPPING = 0.85
# At most this share of an input's codes is below its pedestal: about half of the events that leave it unlit.
_UNLIT_TUBES = 0.01
_UNLIT_SENSORS = 0.45
_AT_ZERO = 0.05  # a readout with this share of its codes at 0 has had its baselines taken off
# How far below the lowest codes the pedestals are sought, in sum, over a bright event's total.
_DEPTHS = (0, 0.03, 0.06, 0.1, 0.15, 0.2, 0.27, 0.35, 0.45, 0.6, 0.8, 1.1, 1.5)
_KERNEL = 0.35  # the width of a crystal's weight, over the distance to its nearest neighbour
_FEWEST_CRYSTALS = 4
_ROUNDS = 10
_LEAST_SEEN = 0.25
_LONGEST_STEP = 0.2
_SETTLED = 0.002  # of a bright event's total
_LEAST_SQUEEZE = 0.05  # scatter between crystals gives less than this
_UNBENDINGS = 3
_UNBENT_SHARE = 0.25  # of the squeeze, in each: a strong one is overstated, and undoing too much is far worse
_SHAKEN = 1.5  # an unbending that multiplies the error by this has gone too far
_ERROR_KEPT = 0.7  # of the error before unbending, which can hide it as well as mend it
_FULLEST = 0.95  # of an input's ceiling

_FEWEST_EVENTS = 100
_SIGMAS = 4.0
# As shares of a bright event's total, and so as errors in the photopeaks.
_NEGLIGIBLE = 0.015
_TOLERATED = 0.06


class Estimate(NamedTuple):
    pedestals: Floats  # in codes
    error: float  # the standard error of their sum; infinite if the events cannot tell
    most: float  # the sum of each input's lowest ordinary code, which theirs cannot be far above
    bright: float  # a bright event's total above them, which is about the photopeak


class Finding(NamedTuple):
    readout: Readout
    remark: str = ""
    doubt: str = ""


class _Flood:
    """Events as places in a small flood that is fitted to them, so that its scale hides nothing."""

    def __init__(self, codes: Floats, readout: Readout, crystals: int) -> None:
        self.codes, self.crystals = codes, crystals
        self._weights = np.array([part.weights for part in readout.sums[:4]], np.float64)
        self.moving = np.linalg.pinv(self._weights) @ self._weights  # the part of a change that moves places
        self._sums = self._weights @ codes.T
        self.totals, self.tops = codes.sum(axis=1), codes.max(axis=0)
        self.side = int(np.clip(14 * np.sqrt(crystals), 64, 320))
        self._pitch = self.side / np.sqrt(crystals) / 1.4

    def places(self, pedestals: Floats, bright: Mask) -> Floats:
        """(2, events), in bins."""
        sums = self._sums - (self._weights @ pedestals)[:, None]
        places = (sums[::2] / np.maximum(sums[1::2], 1e-3)).clip(-0.5, 1.5)
        some = places[:, bright][:, :5000]
        middle, spread = some.mean(axis=1, keepdims=True), some.std(axis=1, keepdims=True) + 1e-9
        return np.asarray(((places - middle) / (4.6 * spread) + 0.5).clip(0, 1 - 1e-9) * self.side)

    def image(self, places: Floats, blur: float) -> Floats:
        x, y = places.astype(np.intp)
        counts = np.bincount(y * self.side + x, minlength=self.side**2).reshape(self.side, -1).astype(float)
        counts[[0, -1]] = counts[:, [0, -1]] = 0
        return np.asarray(gaussian_filter(counts, blur * self._pitch))

    def agreement(self, pedestals: Floats, faint: Mask, bright: Mask) -> float:
        """The correlation between the peaks of the faint events and of the bright ones."""
        places = self.places(pedestals, bright)
        roots = [np.sqrt(self.image(places[:, some], 0.1)) for some in (faint, bright)]
        one, other = (root - gaussian_filter(root, 0.4 * self._pitch) for root in roots)
        return float(np.sum(one * other) / np.sqrt(np.sum(one**2) * np.sum(other**2) + 1e-30))

    def spots(self, places: Floats) -> tuple[NDArray[np.intp], Floats, Floats]:
        """Each event's nearest peak, its offset from it in widths of that peak's weight, and its weight."""
        image = self.image(places, 0.1)
        tops = np.argwhere((image == maximum_filter(image, 3)) & (image > 0))
        tops = tops[np.argsort(-image[tuple(tops.T)])[: self.crystals]]
        if len(tops) < _FEWEST_CRYSTALS:
            return np.zeros(places.shape[1], np.intp), np.zeros_like(places), np.zeros(places.shape[1])
        labels = np.full(image.shape, -1)
        labels[tuple(tops.T)] = np.arange(len(tops))
        nearest = labels[
            tuple(distance_transform_edt(labels < 0, return_distances=False, return_indices=True))
        ]
        spot = nearest[tuple(places[::-1].astype(np.intp))]
        widths = _KERNEL * KDTree(tops).query(tops, 2)[0][:, 1]
        offsets = (places - tops.T[::-1].take(spot, axis=1) - 0.5) / widths[spot]
        return spot, offsets, np.exp(-0.5 * (offsets**2).sum(axis=0))


class _Step(NamedTuple):
    change: Floats  # to the pedestals
    error: float  # the standard error of its sum
    squeeze: float = 0.0  # of the shares of a bright event, where it is significant


def _step(flood: _Flood, pedestals: Floats, bright: Mask, *, squeezed: bool) -> _Step:
    """One step of a regression of each input's share on energy, within each crystal.

    If the pedestals are `d` too low, and `D` in sum, a share is `s + (d - s D) / total`, where `s` is the
    crystal's true one. Where each SiPM saturates by itself, large shares are also `squeezed` as the total
    rises, which would otherwise be taken for lower pedestals.
    """
    spot, offsets, weights = flood.spots(flood.places(pedestals, bright))
    totals = flood.totals - pedestals.sum()
    typical = np.median(totals[bright])
    energy = (totals / typical).clip(*_ENERGIES)
    weights = weights * (energy > _ENERGIES[0]) * (energy < _ENERGIES[1]) * np.minimum(energy, 1)
    each = (flood.codes - pedestals) / (typical * energy)[:, None]

    def sums(values: Floats) -> Floats:
        return np.column_stack([np.bincount(spot, column) for column in values.T])

    shares = sums(each * weights[:, None]) / (np.bincount(spot, weights)[:, None] + 1e-9)
    # Near clipping, only the events that chanced to share their light evenly are left.
    weights *= totals * shares.max(axis=1)[spot] < _BELOW_CLIPPING * np.max(flood.tops - pedestals)
    terms = np.column_stack([1 / energy, energy][: 1 + squeezed])
    terms -= (sums(terms * weights[:, None]) / (np.bincount(spot, weights)[:, None] + 1e-9))[spot]
    pulls = terms * weights[:, None]
    moments = np.stack([sums(terms * pull[:, None]) for pull in pulls.T], axis=1)  # [spot, term, term]
    slopes = np.stack([sums(each * pull[:, None]) for pull in pulls.T], axis=1)  # [spot, term, input]
    leverage, inputs = moments[:, 0, 0], len(pedestals)
    if np.count_nonzero(leverage > 0) < _FEWEST_CRYSTALS:
        return _Step(np.zeros(inputs), np.inf)

    # [spot, term, input, unknown]. The unknowns are the pedestals' changes, and then the squeeze.
    design = np.zeros((*slopes.shape, inputs + squeezed))
    design[:, 0, :, :inputs] = np.eye(inputs) - shares[..., None]
    if squeezed:
        design[:, 1, :, inputs] = shares * ((shares**2).sum(axis=1, keepdims=True) - shares)
    # No crystal may outweigh the others, and their disagreement is the error.
    trust = np.minimum(2 * np.median(leverage[leverage > 0]) / (leverage + 1e-30), 1)[:, None, None]
    response = np.einsum("stu,suik->stik", trust * moments, design)
    inverse = np.linalg.pinv(np.tensordot(design, response, axes=([0, 1, 2], [0, 1, 2])))
    found = inverse @ np.einsum("stik,sti->k", design, trust * slopes)
    votes = np.einsum("stik,sti->sk", design, trust * slopes - response @ found) @ inverse
    votes *= np.sqrt(len(votes) / (len(votes) - _FEWEST_CRYSTALS + 1))
    # The weights hide part of any movement: all of it, if the events are spread as widely as they are.
    hidden = np.average((offsets**2).mean(axis=0), weights=pulls[:, 0] * terms[:, 0])
    gain = typical / max(1 - hidden, _LEAST_SEEN)
    squeeze = found[-1] if squeezed and found[-1] > _SIGMAS * np.linalg.norm(votes[:, -1]) else 0.0
    change = typical * found[:inputs] + (gain - typical) * flood.moving @ found[:inputs]
    return _Step(change, gain * np.linalg.norm(votes[:, :inputs].sum(axis=1)), squeeze)


def _unbent(codes: Floats, pedestals: Floats, bend: float) -> Floats:
    """What the inputs would read if each did not saturate at `1 / bend` codes above its pedestal."""
    return np.asarray(pedestals - np.log1p(-np.minimum(bend * (codes - pedestals), _FULLEST)) / bend)


def estimate_pedestals(codes: NDArray[np.uint16], readout: Readout, crystals: int) -> Estimate:
    """From a fair sample of whole events. The readout's own pedestals are only one place to start from."""
    own = np.array(readout.pedestals, np.float64)
    codes = codes[:: max(len(codes) // max(_EVENTS_A_CRYSTAL * crystals, _LEAST_EVENTS), 1)]
    codes = codes[codes.any(axis=1)]
    if np.mean(codes == 0) > _AT_ZERO:
        if own.any() and np.mean((codes > 0) & (codes < own)) < _UNLIT_TUBES:  # suppressed, but on baselines
            return Estimate(own, 0.0, own.sum(), float(np.quantile((codes - own).clip(0).sum(axis=1), 0.75)))
        return Estimate(0 * own, 0.0, 0.0, float(np.quantile(codes.sum(axis=1), 0.75)))
    unlit = _UNLIT_SENSORS if readout.sensors else _UNLIT_TUBES
    lowest, highest = np.transpose(
        [np.quantile(np.r_[column[column > 0], 1], [0.001, unlit]) for column in codes.T]
    )
    totals = codes.sum(axis=1) - lowest.sum()
    if (top := np.quantile(totals, 0.9)) <= 0:
        return Estimate(own, np.inf, lowest.sum(), 1.0)
    flood = _Flood(np.asfortranarray(codes[totals > _ENERGIES[0] * top], np.float64), readout, crystals)
    faint, bright = flood.totals <= np.quantile(flood.totals, 0.25), flood.totals >= np.median(flood.totals)
    typical = np.median(flood.totals[bright]) - lowest.sum()

    def refined(flood: _Flood, pedestals: Floats, *, squeezed: bool) -> tuple[Floats, float]:
        for _ in range(_ROUNDS):
            change, error, _ = _step(flood, pedestals, bright, squeezed=squeezed)
            change *= min(1, _LONGEST_STEP * typical / (abs(change.sum()) + 1e-9))
            pedestals, before = np.minimum(pedestals + change, highest), pedestals
            if np.abs(pedestals - before).sum() < max(_SETTLED * typical, error / 2):
                break
        return pedestals, float(np.hypot(error, np.sum(pedestals - before)))

    depths = [depth * typical / len(own) for depth in _DEPTHS if depth * typical < len(own) * lowest.max()]
    starts = [own, 0 * own, *(np.maximum(lowest - depth, 0) for depth in depths)]
    start = max(starts, key=lambda start: flood.agreement(start, faint, bright))
    pedestals, error = refined(flood, start, squeezed=False)
    if _step(flood, pedestals, bright, squeezed=True).squeeze > _LEAST_SQUEEZE:
        # The regression knows only a slight squeeze, so it is undone a part at a time.
        straight, bend, error = flood, 0.0, np.inf
        least_error = _ERROR_KEPT * refined(flood, pedestals, squeezed=True)[1]
        for _ in range(_UNBENDINGS):
            bend += 2 * _UNBENT_SHARE * _step(straight, pedestals, bright, squeezed=True).squeeze / typical
            straight = _Flood(_unbent(flood.codes, pedestals, bend), readout, crystals)
            found = refined(straight, pedestals, squeezed=True)
            if found[1] > max(_SHAKEN * error, _SETTLED * typical):
                break
            pedestals, error = found
        error = max(error, least_error)
    return Estimate(pedestals, error, lowest.sum(), typical + lowest.sum() - pedestals.clip(0).sum())


def _as_typed(pedestals: NDArray[np.int64], readout: Readout) -> str:
    """In the recording's own unit, as --pedestals takes them."""
    if readout.conversion is None:
        return " ".join(map(str, pedestals))
    zero, step = np.array(readout.conversion)
    return " ".join(f"{value:.5g}" for value in zero + step * pedestals)


def settle_pedestals(codes: NDArray[np.uint16], readout: Readout, crystals: int, *, stated: bool) -> Finding:
    """The readout with its pedestals put to the test. Unless they were `stated`, better ones replace them."""
    finding = Finding(replace(readout, pedestals=tuple(readout.pedestals)))
    if readout.kind == "positions" or np.count_nonzero(codes.any(axis=1)) < _FEWEST_EVENTS:
        return finding
    found, own = estimate_pedestals(codes, readout, crystals), np.array(readout.pedestals)
    better = np.rint(found.pedestals).clip(0, readout.full_scale).astype(np.int64)
    if own.any():  # two that are wrong in opposite ways move the flood too
        apart = max(abs(better.sum() - own.sum()), np.abs(better - own).sum() / 2)
        at_worst = apart + 2 * found.error
    else:
        apart = min(found.pedestals.sum(), better.sum())
        at_worst = min(apart + 2 * found.error, found.most)
    named = _as_typed(better, readout)
    if stated:
        wrong = apart > max(_TOLERATED * found.bright, _SIGMAS * found.error)
        doubt = f"The crystals move with energy, so the pedestals seem wrong: the events give {named}."
        return finding._replace(doubt=doubt if wrong else "")
    if apart > max(_NEGLIGIBLE * found.bright, _SIGMAS * found.error):
        finding = Finding(
            replace(readout, pedestals=tuple(better.tolist())), f"The events give the pedestals {named}."
        )
        at_worst = 2 * found.error
    doubt = (
        "These events cannot tell the pedestals closely enough. Give --pedestals, even if they are 0, "
        "or record more events with a lower threshold."
    )
    return finding._replace(doubt=doubt if at_worst > _TOLERATED * found.bright else "")
