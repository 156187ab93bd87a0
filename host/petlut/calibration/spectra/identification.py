"""Which energy scale lets a source explain a block's pooled spectrum, and whether anything else does."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, nnls

from petlut.calibration.spectra.alignment import Pool, smoothed
from petlut.calibration.spectra.histograms import LOG_STEP
from petlut.calibration.spectra.sources import FWHM, SECOND_LINE_KEV, cumulative, source, width_at
from petlut.contract.energy import PHOTOPEAK_KEV
from petlut.support.arrays import Floats

# A load is the light at 511 keV over the sensors' ceiling. Below 0, the scale bends upwards, as BGO's does.
LOADS = (-0.16, 1.5)
RESOLUTIONS = (0.03, 0.45)

_TRIED_LOADS = (0, -0.1, 0.07, 0.14, 0.22, 0.3, 0.39, 0.48, 0.58, 0.7, 0.83, 0.98, 1.15, 1.35)
_TRIED_WIDTHS = (1, 0.55)  # of a bump's, which what lies under a line can widen
_LOADS_WITHOUT_LINE = (0, 0.6)
# In misfit. A blurred and bent model fits nearly anything, and only crystals with much light saturate a SiPM.
_COST_OF_BENDING = 6.0
_COST_OF_BLUR = 100.0
_COST_OF_BOTH = 300.0
_COST_OF_EXTREMES = 25.0  # for a line with as much of one effect as is credible
_USUAL_LOAD = 0.9  # at most
_USUAL_RESOLUTION = 0.22  # at worst
_MODEL_ERROR = 0.04  # of each bin, beyond counting noise
_MODEL_FLOOR = 0.005  # of the tallest bin
_LEAST_COVERAGE = 0.15
_STILL_FALLING = 1.3  # a search that has cut the misfit by this factor starts afresh
_PEAK_SIGMAS = 3.0
_LEAST_PEAK = 0.01  # of the tallest
_MOST_PEAKS = 4
_BEYOND_KEV = 5000.0


@dataclass(frozen=True)
class Scale:
    """From places in a spectrum to keV."""

    name: str  # of the source
    at: float  # where its anchor lies
    resolution: float = 0.14  # at 511 keV
    load: float = 0.0

    def _signal(self, kev: Floats | float) -> Floats:
        load = self.load or 1e-9
        return -np.expm1(-load * np.divide(kev, PHOTOPEAK_KEV)) / load

    def place(self, kev: Floats | float) -> Floats:
        return self.at + np.log(self._signal(kev) / self._signal(source(self.name).anchor)) / LOG_STEP

    def kev(self, places: Floats) -> Floats:
        load = self.load or 1e-9
        filled = load * np.exp((places - self.at) * LOG_STEP) * self._signal(source(self.name).anchor)
        return np.minimum(-PHOTOPEAK_KEV * np.log1p(-np.minimum(filled, 1 - 1e-9)) / load, _BEYOND_KEV)

    @property
    def width(self) -> float:
        """The standard deviation of the anchor's line, in places."""
        anchor = source(self.name).anchor
        return float(
            np.diff(self.place(anchor + np.array([-0.5, 0.5]) * width_at(anchor, self.resolution)))[0]
        )

    @property
    def oddity(self) -> float:
        """How unlikely such a detector is, as a chi-square."""
        blur = max(np.log(self.resolution / _USUAL_RESOLUTION), 0)
        bending = min(abs(self.load) / 0.1, 1) + self.load**2 + max(4 * (self.load - _USUAL_LOAD), 0) ** 2
        return float(
            _COST_OF_BENDING * bending + blur * (_COST_OF_BLUR * blur + _COST_OF_BOTH * max(self.load, 0))
        )


@dataclass(frozen=True, eq=False)
class Explanation:
    scale: Scale
    amounts: Floats  # of the source's parts
    misfit: float  # chi-square, with the model's own error allowed for
    unexplained: float  # the share of the events by which model and spectrum differ beyond noise
    second_line: float  # the events that it puts in a line at 1275 keV, within the spectrum's range

    def counts(self, edges: Floats, scale: Scale | None = None) -> tuple[Floats, Floats]:
        """Between `edges`, on this or another scale: the anchor's line, and all the rest."""
        scale = scale or self.scale
        parts = np.diff(cumulative(scale.name, scale.resolution, scale.kev(edges)), axis=0)
        line = parts[:, -1] * (source(scale.name).line @ self.amounts)
        return line, np.maximum(parts[:, :-1] @ self.amounts - line, 0)

    @property
    def contrast(self) -> float:
        """The share of the events at the anchor that are in its line."""
        line, rest = self.counts(self.scale.at + np.array([-1.0, 1.0]))
        return float(line[0] / max(line[0] + rest[0], 1e-9))

    def beats(self, other: "Explanation", factor: float, margin: float) -> bool:
        return other.misfit > factor * self.misfit + margin


def _bumps(curve: Floats) -> tuple[NDArray[np.intp], Floats, Floats]:
    """Each top, its height above the higher of its two valleys, and its width at half of that.

    scipy.signal has this too, but takes longer to import than a block takes to calibrate.
    """
    tops = np.flatnonzero((curve[1:-1] > curve[:-2]) & (curve[1:-1] >= curve[2:])) + 1
    heights, widths = np.zeros((2, tops.size))
    for k, top in enumerate(tops):
        sides = [side[np.maximum.accumulate(side) <= side[0]] for side in (curve[top::-1], curve[top:])]
        heights[k] = curve[top] - max(side.min() for side in sides)
        half = curve[top] - heights[k] / 2
        widths[k] = sum(
            np.interp(-half, -np.minimum.accumulate(side), np.arange(side.size)) for side in sides
        )
    return tops, heights, widths


class Spectrum:
    """A pooled spectrum, to be explained."""

    def __init__(self, pool: Pool, edges: Floats) -> None:
        used = np.flatnonzero(pool.coverage >= _LEAST_COVERAGE)
        first, last = (used[0], used[-1] + 1) if used.size else (0, 1)
        self.edges = edges[first : last + 1]
        self.counts, self.coverage = pool.counts[first:last], pool.coverage[first:last]
        self._middles = (self.edges[1:] + self.edges[:-1]) / 2
        self._level = smoothed(self.counts, self.coverage > 0, 0.7)
        floor = _MODEL_FLOOR * self._level.max()
        self._weights = 1 / np.sqrt(1 + self._level + (_MODEL_ERROR * self._level) ** 2 + floor**2)

    def peaks(self) -> list[tuple[float, float]]:
        """The place and the standard deviation of each bump that stands out of the noise, largest first."""
        if len(self.counts) < 5:
            return []
        step = self.edges[1] - self.edges[0]
        shape = smoothed(Pool(self.counts, self.coverage).shape, self.coverage > 0, 1.0)
        per_kev = np.exp(-LOG_STEP * (self._middles - self._middles[0]))
        tops, prominences, widths = _bumps(shape * per_kev)
        heights = prominences / per_kev[tops]
        sigmas = heights * np.sqrt(2 * self.coverage[tops] / np.maximum(shape[tops], 1))
        clear = np.flatnonzero((sigmas > _PEAK_SIGMAS) & (heights > _LEAST_PEAK * shape.max()))
        largest = clear[np.argsort(-heights[clear])][:_MOST_PEAKS]
        return [(self._middles[tops[k]], step * widths[k] / FWHM) for k in largest]

    def explain(self, scale: Scale, background: Floats | None = None) -> Explanation:
        """A measured `background`, in this spectrum's bins, takes the place of the model's."""
        kev = scale.kev(self.edges)
        parts = np.diff(cumulative(scale.name, scale.resolution, kev)[:, :-1], axis=0)
        if background is not None:
            parts[:, source(scale.name).background] = background[:, None]
        weighted = parts * (self.coverage * self._weights)[:, None]
        near = np.abs(self._middles - scale.at) < max(1.5 * scale.width, 2)
        in_line = 1 + Pool(self.counts, self.coverage).shape[near].sum()
        restraint = np.diag(source(scale.name).extreme * np.sqrt(_COST_OF_EXTREMES) / in_line)
        wanted = np.concatenate([self.counts * self._weights, np.zeros(len(restraint))])
        amounts, norm = nnls(np.vstack([weighted, restraint]), wanted, maxiter=50 * len(restraint))
        excess = np.abs(parts @ amounts * self.coverage - self.counts) - np.sqrt(self._level)
        covered = np.interp(SECOND_LINE_KEV, kev[1:], self.coverage, right=0)
        return Explanation(
            scale,
            amounts,
            norm**2 + scale.oddity,
            float(np.maximum(excess, 0).sum() / max(self.counts.sum(), 1)),
            float(covered * source(scale.name).second_line @ amounts),
        )

    def polished(self, start: Explanation, *, bend: bool = True) -> Explanation:
        """The best scale near this one."""
        was = start.scale
        bend &= was.name != "continuum"  # which has no second feature to show one

        def scale(steps: Floats) -> Scale:
            return replace(
                was,
                at=was.at + float(np.clip(1.5 * steps[0], -8, 8)),
                resolution=float(np.clip(was.resolution * np.exp(0.2 * steps[1]), *RESOLUTIONS)),
                load=float(np.clip(was.load + 0.04 * steps[2], *LOADS)) if bend else was.load,
            )

        simplex = np.vstack([np.zeros(2 + bend), np.eye(2 + bend)])
        options = {"initial_simplex": simplex, "maxfev": 60, "xatol": 0.15, "fatol": 0.5}
        best = minimize(
            lambda s: self.explain(scale(s)).misfit, simplex[0], method="Nelder-Mead", options=options
        )
        found = self.explain(scale(best.x))
        return self.polished(found, bend=bend) if start.misfit > _STILL_FALLING * found.misfit + 5 else found

    def with_line_at(self, name: str, at: float, width: float) -> Explanation:
        """A first explanation in which this bump is the source's line."""
        bent = [Scale(name, at, load=load) for load in _TRIED_LOADS]
        sized = [
            replace(
                scale, resolution=float(np.clip(scale.resolution * share * width / scale.width, *RESOLUTIONS))
            )
            for scale in bent
            for share in _TRIED_WIDTHS
        ]
        return min(map(self.explain, sized), key=lambda explanation: explanation.misfit)

    def without_line(self, name: str) -> list[Explanation]:
        """First explanations by a source that has no line: the best scale, and the best unlike it."""
        places = np.arange(self.edges[-1] - 120, self.edges[-1] + (10 if name == "continuum" else -10), 4.0)
        loads = (0,) if name == "continuum" else _LOADS_WITHOUT_LINE
        scales = [Scale(name, at, load=load) for at in places for load in loads]
        tried = sorted(map(self.explain, scales), key=lambda one: one.misfit)
        return [tried[0], next(one for one in tried if abs(one.scale.at - tried[0].scale.at) > 18)]
