"""Which crystals a block has: their ids, layers, rows and columns, their neighbours and their lines."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.support.arrays import Floats
from petlut.support.errors import InputError

MAX_SIDE = 64
MAX_LAYERS = 2

Ids = NDArray[np.intp]
_Value = TypeVar("_Value", bound=np.generic)

_LAYER = re.compile(r"\s*(\d{1,9})\s*[xX\u00d7*,]\s*(\d{1,9})\s*")


class Line(NamedTuple):
    kind: Literal["row", "column"]
    layer: int
    number: int
    crystals: Ids  # in order along the line


@dataclass(frozen=True)
class Lattice:
    """One layer of crystals, or two of which the second is offset by half a pitch.

    Ids run row by row through the first layer, then through the second. Rows lie along y.
    """

    layers: tuple[tuple[int, int], ...]  # the rows and columns of each

    def __post_init__(self) -> None:
        if not 1 <= len(self.layers) <= MAX_LAYERS:
            raise InputError(f"A grid has one layer or two, not {len(self.layers)}.")
        sides = np.array(self.layers)
        if sides.min() < 1 or sides.max() > MAX_SIDE or self.size < 2:
            raise InputError(f"The grid must be from 1x2 to {MAX_SIDE}x{MAX_SIDE}, not {self}.")
        if np.ptp(sides, axis=0).max() > 1:
            raise InputError(
                f"The layers of {self} cannot be staggered by half a pitch. "
                "Their rows, and their columns, may differ by one at most, as in 8x8+7x7."
            )

    @classmethod
    def of(cls, grid: "Grid | ArrayLike") -> "Lattice":
        """From `(8, 8)`, `"8x8"`, `"8x8+7x7"`, what `stored` gave, or a lattice."""
        if isinstance(grid, Lattice):
            return grid
        if isinstance(grid, str):
            layers = [_LAYER.fullmatch(part) for part in grid.split("+")]
            if not all(layers):
                raise InputError(f"A grid is written as 8x8, or as 8x8+7x7 for two layers, not as {grid!r}.")
            return cls(tuple((int(layer[1]), int(layer[2])) for layer in layers if layer))
        try:
            sides = np.atleast_2d(grid)
        except ValueError:
            sides = np.zeros(0)
        if sides.shape[1:] != (2,) or sides.dtype.kind not in "iu":
            raise InputError(f"The grid is two whole numbers, rows and columns, not {grid!r}.")
        return cls(tuple((rows, cols) for rows, cols in sides.tolist()))

    def __str__(self) -> str:
        return "+".join(f"{rows}x{cols}" for rows, cols in self.layers)

    def stored(self) -> list[int] | list[list[int]]:
        """As a JSON value: `[8, 8]` for one layer, and `[[8, 8], [7, 7]]` for two."""
        return [list(layer) for layer in self.layers] if self.layered else list(self.layers[0])

    @property
    def layered(self) -> bool:
        return len(self.layers) > 1

    @property
    def size(self) -> int:
        """The number of crystals."""
        return sum(rows * cols for rows, cols in self.layers)

    @property
    def span(self) -> tuple[int, int]:
        """The rows and the columns of all layers together: how many lines of peaks a flood shows."""
        return sum(rows for rows, _ in self.layers), sum(cols for _, cols in self.layers)

    def split(self, values: NDArray[_Value]) -> list[NDArray[_Value]]:
        """(crystals, ...) values as a (rows, cols, ...) view for each layer."""
        ends = np.cumsum([rows * cols for rows, cols in self.layers])
        parts = zip(np.split(values, ends[:-1]), self.layers, strict=True)
        return [part.reshape(*layer, *values.shape[1:]) for part, layer in parts]

    @cached_property
    def ids(self) -> list[Ids]:
        """`ids[layer][row, col]` is that crystal's id."""
        return self.split(np.arange(self.size))

    @cached_property
    def sites(self) -> Ids:
        """(crystals, 3): the layer, row and column of each."""
        return np.concatenate(
            [np.argwhere(np.ones((1, *layer))) + np.array([n, 0, 0]) for n, layer in enumerate(self.layers)]
        )

    @property
    def layer(self) -> Ids:
        return self.sites[:, 0]

    @property
    def row(self) -> Ids:
        return self.sites[:, 1]

    @property
    def col(self) -> Ids:
        return self.sites[:, 2]

    @cached_property
    def places(self) -> Floats:
        """(crystals, 2): each one's x and y in the block, in pitches from crystal 0.

        A second layer with as many lines as the first lies half a pitch towards higher x or y.
        """
        offset = np.where(np.array(self.layers[-1]) > self.layers[0], -0.5, 0.5)
        return (self.sites[:, 1:] + self.layer[:, None] * offset)[:, ::-1].astype(float)

    @cached_property
    def lines(self) -> list[Line]:
        """Every row, and then every column."""
        rows = [Line("row", n, *each) for n, ids in enumerate(self.ids) for each in enumerate(ids)]
        cols = [Line("column", n, *each) for n, ids in enumerate(self.ids) for each in enumerate(ids.T)]
        return rows + cols

    def at(self, places: Floats) -> Ids:
        """The crystal at each of these places, or -1."""
        atlas, corner = self._atlas
        x, y = np.rint(2 * (places - corner)).astype(np.intp).T
        inside = (x >= 0) & (x < atlas.shape[1]) & (y >= 0) & (y < atlas.shape[0])
        return np.where(inside, atlas[y * inside, x * inside], -1)

    def beside(self, dx: float, dy: float) -> Ids:
        """The crystal that lies `dx` and `dy` pitches from each, or -1. Half pitches change the layer."""
        return self.at(self.places + np.array([dx, dy]))

    def pairs_at(self, dx: float, dy: float) -> Ids:
        """(pairs, 2): every two crystals of which the second lies `dx` and `dy` pitches from the first."""
        other = self.beside(dx, dy)
        return np.column_stack([np.arange(self.size), other])[other >= 0]

    @cached_property
    def pairs(self) -> Ids:
        """(pairs, 2): neighbours, each pair once. They share a side, or one lies partly over the other."""
        return np.concatenate([self.pairs_at(*step) for step in ((1, 0), (0, 1), (0.5, 0.5), (-0.5, 0.5))])

    @cached_property
    def _atlas(self) -> tuple[Ids, Floats]:
        """The id at each half pitch or -1, indexed [y, x], and the place of its first entry."""
        corner = self.places.min(axis=0)
        x, y = np.rint(2 * (self.places - corner)).astype(np.intp).T
        atlas = np.full((y.max() + 1, x.max() + 1), -1)
        atlas[y, x] = np.arange(self.size)
        return atlas, corner


Grid = Lattice | str | tuple[int, int]
