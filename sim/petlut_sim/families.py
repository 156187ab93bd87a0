"""Kinds of simulated block, from textbook to as awkward as measured ones."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from petlut.calibration.model.lattice import Grid, Lattice


def _lattice(grid: "Grid | tuple[tuple[int, int], ...]") -> "Lattice":
    from petlut.calibration.model.lattice import Lattice  # `--help` lists the families, and loads no NumPy

    return Lattice.of(grid)


@dataclass(frozen=True)
class Family:
    """Distortions are the largest that a block may draw. A pitch is the mean distance between crystals."""

    grid: tuple[int, int]  # of the first layer
    photons: float  # photoelectrons in all sensors at 511 keV
    counts: int = 1_000_000  # in a flood, unless the caller says otherwise
    span: float = 0.84  # share of the flood's side that the crystals cover
    crowding: float = 0.3  # how much smaller the pitch is at the edges than in the middle
    edge_gap: float = 1.0  # further factor on the gap between the two outermost lines
    uneven: float = 0.04  # relative spread of the gaps between lines
    bow: float = 0.09  # pincushion or barrel
    rotation: float = 2.0  # degrees
    shear: float = 2.0  # degrees
    waves: float = 0.0  # sideways ripple of the lines, in pitches
    swirl: float = 0.0  # the bending that light guides give, in pitches
    jitter: float = 0.025  # of single crystals, in pitches
    gain_spread: float = 0.12  # of the four tubes
    gradient: float = 0.1  # uneven illumination, from middle to edge
    scatter: float = 0.25  # share of events that leave some of their energy in a neighbour
    scatter_reach: float = 0.5  # with more than a half, the streaks of two neighbours overlap
    compton: float = 0.28  # share of events whose scattered photon escapes
    pile_up: float = 0.02  # share of events with a second one on top
    dead: int = 0
    hot_bins: int = 0
    stray_peaks: int = 0  # each with a crystal's counts, as pick-up or a light leak gives
    stripes: float = 0.0  # share of its counts that a line loses to a favoured neighbour
    overflow: float = 0.0  # how many times as bright as the peaks one edge line of the flood may be
    overflow_lines: int = 1  # that it fills, each a quarter as bright as the one outside it
    comet: float = 0.0  # mean share of the way to the middle that the depth of interaction moves an event
    corner_efficiency: float = 1.0

    second_layer: tuple[int, int] | None = None  # its rows and columns
    layer_contrast: float = 3.0  # the counts of a crystal of the first layer over those of the second

    # An array of SiPMs in place of the four tubes. Its light guide then sets the gaps between the lines.
    crystals_per_sensor: float = 0.0  # along a side
    light_spread: tuple[float, float] = (0.15, 0.3)  # least and most, in SiPM pitches
    light_halo: float = 0.0  # share of the light that the guide carries three times as far

    @property
    def lattice(self) -> "Lattice":
        return _lattice((self.grid, self.second_layer) if self.second_layer else (self.grid,))

    def with_grid(self, grid: "Grid") -> "Family":
        """The same look with other crystals: light and counts are scaled to keep the contrast."""
        lattice = _lattice(grid)
        share = lattice.size / self.lattice.size
        finer = 1 if self.crystals_per_sensor else max(*lattice.span, 4) / max(self.lattice.span)
        return replace(
            self,
            grid=lattice.layers[0],
            second_layer=lattice.layers[1] if lattice.layered else None,
            photons=self.photons * finer**2,
            counts=min(round(self.counts * share), 8_000_000),
            dead=int(self.dead * share),
        )


_ON_SIPMS = Family(
    (8, 8),
    2500,
    300_000,
    crystals_per_sensor=2,
    light_spread=(0.17, 0.3),
    span=1,
    bow=0,
    rotation=0,
    shear=0,
    gain_spread=0.03,
    jitter=0.015,
    pile_up=0.005,
)

FAMILIES = {
    "bgo6": Family((6, 6), 520, span=0.78, crowding=0.15),
    "bgo8": Family((8, 8), 520, span=0.82),
    "crowded12": Family((12, 12), 1050, crowding=0.72, bow=0.02, rotation=1, shear=1),
    "dead13": Family((13, 13), 1500, crowding=0.4, dead=3),
    "lso13": Family((13, 13), 1500, 1_500_000, crowding=0.4),
    "lso20": Family((20, 20), 3500, 2_000_000, span=0.87, crowding=0.45),
    "lyso9x6": Family((9, 6), 1700, 500_000, span=0.8, scatter=0.35),
    "sparse8": Family((8, 8), 800, 20_000, span=0.82),
    "warped10": Family(
        (10, 10), 1400, 500_000, span=0.76, bow=0.16, rotation=8, shear=8, gain_spread=0.3, jitter=0.05
    ),
    "wavy16": Family((16, 16), 1100, 3_000_000, span=0.87, crowding=0.45, waves=0.6, pile_up=0.05),
    "pqs16": Family(
        (16, 16),
        1250,
        3_000_000,
        crowding=0.58,
        swirl=0.7,
        jitter=0.04,
        pile_up=0.06,
        stripes=0.3,
        hot_bins=8,
    ),
    "merged19": Family((19, 19), 7000, 3_000_000, span=0.74, crowding=0.1, edge_gap=0.25, uneven=0.18),
    "tilted11": Family((11, 11), 2600, 300_000, rotation=15, gradient=0.4, dead=5, hot_bins=20, stripes=0.6),
    "fine32": Family((32, 32), 16000, 4_000_000, span=0.9, bow=0.06, gradient=0.25, dead=6),
    "comet8": Family((8, 8), 1200, 500_000, span=0.92, crowding=0.55, comet=0.04, corner_efficiency=0.35),
    "overflow10": Family((10, 10), 1100, 500_000, overflow=400),
    "sipm8": _ON_SIPMS,
    "sipm12": replace(_ON_SIPMS, grid=(12, 12), crystals_per_sensor=3, light_spread=(0.3, 0.42)),
    "sipm16": replace(_ON_SIPMS, grid=(16, 16), counts=500_000, span=0.96, bow=0.06, rotation=2, shear=1),
    "border12": replace(
        _ON_SIPMS, grid=(12, 12), crystals_per_sensor=3, light_spread=(0.16, 0.22), light_halo=0.25
    ),
    "strings12": Family((4, 12), 3000, 100_000, bow=0.16, rotation=6, shear=8, waves=0.3),
    "layers8": Family((8, 8), 2200, 500_000, second_layer=(7, 7), uneven=0.06),
    "layers12": Family((12, 12), 4500, second_layer=(11, 11), crowding=0.4, uneven=0.06, dead=2),
}
