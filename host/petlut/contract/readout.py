"""From a block's channels to a position and an energy, exactly as the gateware computes them.

Every readout is N channels with pedestals, and five weighted sums of what is left above them. `KINDS` holds
the weights, and `locate` the arithmetic, for arrays and for compiled kernels alike.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petlut.support.errors import InputError

CORNERS = "ABCD"
DEFAULT_COORD_BITS = 8
ADC_BITS = range(4, 17)
COORD_BITS = range(4, 11)
SENSORS = range(3, 65)
CENTROID_SCALE = 256  # each sensor's weight in a centroid's denominators
CENTROID_MARGIN = 8  # the outermost sensors' distance from the flood's edge, on that scale

_UNROLLED = 4  # inputs
_CHOOSE_CODES = frozenset(("adc_bits", "pedestals", "polarity", "baselines"))

Kind = Literal["corners", "xy", "centroid", "positions"]


class Sum(NamedTuple):
    """`constant + weights . charges`, with a weight for each input. Nothing in it is negative."""

    weights: tuple[int, ...]
    constant: int = 0


class Sums(NamedTuple):
    """x is `x_part / x_whole`, and y likewise. A part never exceeds its whole."""

    x_part: Sum
    x_whole: Sum
    y_part: Sum
    y_whole: Sum
    energy: Sum


class Positions(NamedTuple):
    """One value per event. An event whose energy or either whole is 0 is invalid: x = y = total = 0."""

    x: NDArray[np.int64]
    y: NDArray[np.int64]
    total: NDArray[np.int64]


class Conversion(NamedTuple):
    """How recorded values become codes: `(value - zero) / step`, rounded and held to the ADC's range.

    There is a zero and a step for each input, in the recording's unit. Negative-going charges have steps
    below 0.
    """

    zero: tuple[float, ...]
    step: tuple[float, ...]


class Wiring(NamedTuple):
    """A readout as `locate` takes it."""

    # A kernel unrolls its loop over a few inputs in tuples, and takes many in arrays several at a step.
    pedestals: tuple[int, ...] | NDArray[np.int32]
    weights: tuple[tuple[int, ...] | NDArray[np.int32], ...]  # of each of the five sums
    constants: tuple[int, ...]


class _Unstated(tuple[int, ...]):
    """Pedestals of 0 that nobody vouches for. Unlike a flag, they stay right through `replace`."""

    def __repr__(self) -> str:
        return "unstated"


def checked_bits(bits: int) -> int:
    if bits not in COORD_BITS:
        raise InputError(f"Coordinate bits must be from {COORD_BITS[0]} to {COORD_BITS[-1]}, not {bits}.")
    return bits


def coordinate(part, total, bits):  # type: ignore[no-untyped-def]
    """`min(floor(2^bits part / total), 2^bits - 1)`, for arrays, or for scalars inside a kernel.

    Processors divide many doubles at once, but not integers. The result is exact all the same: the half
    keeps the quotient at least 2^-32 from a whole number, and a double errs by under 2^-40 here.
    """
    return np.minimum(np.int64(((part << bits) + 0.5) / np.maximum(total, 1)), (1 << bits) - 1)


def locate(codes, events, wiring, bits):  # type: ignore[no-untyped-def]
    """The fields of `Positions` for `codes[events]`: a slice of int64 rows, or inside a kernel one row."""
    x_part, x_whole, y_part, y_whole, energy = wiring.constants
    to_x_part, to_x_whole, to_y_part, to_y_whole, to_energy = wiring.weights
    for k in range(len(wiring.pedestals)):
        charge = np.maximum(codes[events, k] - wiring.pedestals[k], 0)
        x_part, x_whole = x_part + to_x_part[k] * charge, x_whole + to_x_whole[k] * charge
        y_part, y_whole = y_part + to_y_part[k] * charge, y_whole + to_y_whole[k] * charge
        energy = energy + to_energy[k] * charge
    valid = (x_whole > 0) & (y_whole > 0) & (energy > 0)
    x, y = coordinate(x_part, x_whole, bits), coordinate(y_part, y_whole, bits)
    return x * valid, y * valid, energy * valid


def _complete(codes: NDArray[Any], sparse: bool) -> NDArray[Any]:
    """Empty, in place, the events that lack a value; or if they are `sparse`, only the inputs that do."""
    if codes.dtype.kind == "f" and np.isnan(codes.max(initial=0)):
        codes[np.isnan(codes) if sparse else np.isnan(codes).any(axis=1)] = 0
    return codes


def _of_four(*roles: str) -> Callable[["Readout"], Sums]:
    """Sums that each add some of four inputs, which `corners` calls A to D."""
    return lambda readout: Sums(*(Sum(tuple(int(c in role) for c in readout.corners)) for role in roles))


def _centroid(readout: "Readout") -> Sums:
    places = np.array(readout.sensors)
    across = (places - places.min(axis=0)) / np.ptp(places, axis=0)
    x, y = np.rint(CENTROID_MARGIN + across * (CENTROID_SCALE - 2 * CENTROID_MARGIN)).astype(int).T.tolist()
    whole = Sum((CENTROID_SCALE,) * len(places))
    return Sums(Sum(tuple(x)), whole, Sum(tuple(y)), whole, Sum((1,) * len(places)))


def _ready_made(readout: "Readout") -> Sums:
    whole = Sum((0, 0, 0), 1 << readout.adc_bits)
    return Sums(Sum((1, 0, 0)), whole, Sum((0, 1, 0)), whole, Sum((0, 0, 1)))


class Network(NamedTuple):
    """One kind of readout."""

    names: tuple[str, ...]  # of its inputs; none where `Readout.sensors` decides how many there are
    sums: Callable[["Readout"], Sums]


KINDS: dict[Kind, Network] = {
    "corners": Network(tuple(CORNERS), _of_four("AB", "ABCD", "AC", "ABCD", "ABCD")),
    "xy": Network(("X+", "X-", "Y+", "Y-"), _of_four("A", "AB", "C", "CD", "ABCD")),
    "centroid": Network((), _centroid),
    "positions": Network(("x", "y", "energy"), _ready_made),
}


@dataclass(frozen=True)
class Readout:
    """How a block's inputs are digitised and combined.

    Attributes:
        pedestals: in codes, in the order of the inputs; one stands for all. Left out, they read as zeros,
            and `calibrate_events` estimates them.
        corners: `corners[k]` is the corner that input k sees. For "xy", A to D stand for X+, X-, Y+, Y-.
        form: "ratio", x = (A+B)/S, or "difference", x = ((A+B)-(C+D))/S. The second is 2x - 1 of the first,
            so both put every event in the same bin.
        kind: "corners"; "xy", a row and column network; the "centroid" of `sensors`; or "positions", for
            events that are x, y and energy already.
        sensors: each input's x and y, in any unit of length, for a centroid.
        conversion: None if the recording holds ADC codes. `calibrate_events` chooses one where it does not.
        polarity: of the recorded pulses, for that choice. None lets the events decide.
        baselines: stand for `pedestals` in that choice, in the recording's own unit.
    """

    adc_bits: int = 12
    pedestals: tuple[int, ...] = _Unstated((0, 0, 0, 0))
    corners: str = CORNERS
    form: Literal["ratio", "difference"] = "ratio"
    kind: Kind = "corners"
    sensors: tuple[tuple[float, float], ...] = ()
    conversion: Conversion | None = None
    polarity: Literal["positive", "negative"] | None = None
    baselines: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.adc_bits not in ADC_BITS:
            raise InputError(f"ADC bits must be from {ADC_BITS[0]} to {ADC_BITS[-1]}, not {self.adc_bits}.")
        if self.kind not in KINDS:
            raise InputError(f"The kind of readout is one of {', '.join(KINDS)}, not {self.kind!r}.")
        if self.form not in ("ratio", "difference"):
            raise InputError(f"The Anger form is 'ratio' or 'difference', not {self.form!r}.")
        if sorted(self.corners) != list(CORNERS):
            raise InputError(f"The corner order must name A, B, C and D once each, not {self.corners!r}.")
        if self.corners != CORNERS and len(KINDS[self.kind].names) != len(CORNERS):
            raise InputError(f"A {self.kind} readout has no corner order. Leave --corners out.")
        if self.polarity not in (None, "positive", "negative"):
            raise InputError(f"The polarity is 'positive' or 'negative', not {self.polarity!r}.")
        if len(self.baselines) not in (0, 1, self.channels) or not np.isfinite(self.baselines).all():
            raise InputError(f"Give one pedestal or {self.channels}, not {self.baselines}.")
        repeats = self.channels if len(self.baselines) == 1 else 1
        object.__setattr__(self, "baselines", tuple(map(float, self.baselines)) * repeats)
        object.__setattr__(self, "sensors", self._checked_sensors())
        object.__setattr__(self, "pedestals", self._checked_pedestals())
        object.__setattr__(self, "conversion", self._checked_conversion())

    def _checked_sensors(self) -> tuple[tuple[float, float], ...]:
        sensors = tuple((float(x), float(y)) for x, y in self.sensors)
        if KINDS[self.kind].names:
            if sensors:
                raise InputError(f"Sensors belong to the kind 'centroid', not {self.kind!r}.")
        elif len(sensors) not in SENSORS:
            raise InputError(f"A centroid takes {SENSORS[0]} to {SENSORS[-1]} channels, not {len(sensors)}.")
        elif not all(0 < extent < math.inf for extent in np.ptp(sensors, axis=0)):
            raise InputError("A centroid's sensors need finite places that differ in x, and in y.")
        return sensors

    def _checked_pedestals(self) -> tuple[int, ...]:
        if not self.pedestals_stated:
            return (0,) * self.channels if self.baselines else _Unstated((0,) * self.channels)
        given = tuple(self.pedestals) * (self.channels if len(self.pedestals) == 1 else 1)
        if len(given) != self.channels or any(p not in range(self.full_scale + 1) for p in given):
            raise InputError(
                f"Give {self.channels} whole pedestals from 0 to {self.full_scale}, not {self.pedestals}."
            )
        return tuple(map(int, given))

    def _checked_conversion(self) -> Conversion | None:
        if self.conversion is None:
            return None
        zero, step = (tuple(map(float, values)) for values in self.conversion)
        if not (len(zero) == len(step) == self.channels and np.isfinite(zero + step).all() and all(step)):
            raise InputError(f"A conversion needs a finite zero and step for each of {self.channels} inputs.")
        return Conversion(zero, step)

    @property
    def names(self) -> tuple[str, ...]:
        """What the inputs are called."""
        return KINDS[self.kind].names or tuple(map(str, range(len(self.sensors))))

    @property
    def channels(self) -> int:
        return len(self.names)

    @property
    def pedestals_stated(self) -> bool:
        return not isinstance(self.pedestals, _Unstated)

    @property
    def unusual(self) -> dict[str, Any]:
        """The fields in which it differs from the default readout."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value != getattr(Readout, name)}

    @property
    def full_scale(self) -> int:
        return (1 << self.adc_bits) - 1

    @property
    def inputs(self) -> tuple[int, ...]:
        """The input that carries each of A, B, C and D."""
        return tuple(self.corners.index(corner) for corner in CORNERS)

    @cached_property
    def sums(self) -> Sums:
        """In the order of the inputs: the corner order is in the weights."""
        return KINDS[self.kind].sums(self)

    @cached_property
    def wiring(self) -> Wiring:
        rows = [tuple(self.pedestals), *(each.weights for each in self.sums)]
        pedestals, *weights = rows if self.channels <= _UNROLLED else np.array(rows, np.int32)
        return Wiring(pedestals, tuple(weights), tuple(each.constant for each in self.sums))

    @property
    def largest_total(self) -> int:
        return sum(self.sums.energy.weights) * self.full_scale

    @property
    def energy_bits(self) -> int:
        """The width of four charges whose sum would hold the largest total. It sets the gains' scale."""
        return max(self.adc_bits, self.largest_total.bit_length() - 2)

    @property
    def energy_unit(self) -> float:
        """One code of `Positions.total`, in the recording's own unit."""
        return abs(self.conversion.step[-1]) if self.conversion else 1.0

    @property
    def of_codes(self) -> Self:
        """The same readout, for events that `codes` has converted already."""
        return replace(self, conversion=None, polarity=None, baselines=())

    def changed(self, **stated: Any) -> Self:
        """With these fields. What described other inputs, or other codes, is dropped."""
        network = stated.get("kind", self.kind), tuple(stated.get("sensors", self.sensors))
        if network != (self.kind, self.sensors):
            return type(self)(**{"adc_bits": self.adc_bits, **stated})
        outdated: dict[str, Any] = {"baselines": ()} if "pedestals" in stated else {}
        recoded = any(getattr(self, name) != stated[name] for name in stated.keys() & _CHOOSE_CODES)
        if recoded and (self.conversion or stated.keys() & {"polarity", "baselines"}):
            outdated |= {"pedestals": _Unstated(), "conversion": None}
        return replace(self, **outdated | stated)

    def stored(self) -> dict[str, Any]:
        """For the header of a table file."""
        conversion = self.conversion and self.conversion._asdict()
        return asdict(self) | {"pedestals": list(self.pedestals), "conversion": conversion}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> Self:
        """From `stored()`, or from the four fields of format 1. Its pedestals count as stated."""
        conversion = stored.get("conversion")
        return cls(**{**stored, "conversion": conversion and Conversion(**conversion)})

    def _rows(self, events: ArrayLike) -> NDArray[Any]:
        rows = np.asarray(events)
        if rows.ndim != 2 or rows.shape[1] != self.channels or rows.dtype.kind not in "iuf":
            raise InputError(
                f"The {self.kind} readout takes rows of {self.channels} numbers, not {rows.shape} of "
                f"{rows.dtype}. Check --readout."
            )
        return rows

    def codes(self, events: ArrayLike) -> NDArray[np.uint16]:
        """Events as they were recorded, as ADC codes.

        One with a missing value (NaN) becomes invalid. But a sensor of a centroid that has no value stayed
        below its threshold, and has no charge.
        """
        sparse = bool(self.sensors)
        if self.conversion is None:
            rows = self._rows(events)
            # Noise about a subtracted baseline stops at 0, as it does about a pedestal.
            plain = rows.dtype.kind == "u" or rows.min(initial=0) >= 0
            return self.checked(rows if plain else _complete(np.maximum(rows, 0), sparse))
        # One number for all inputs lets NumPy run through the rows without stopping at each.
        zero, step = (np.array(row[0] if len(set(row)) == 1 else row) for row in self.conversion)
        codes = self._rows(events) - zero
        codes /= step
        np.rint(codes, out=codes).clip(0, self.full_scale, out=codes)
        return _complete(codes, sparse).astype(np.uint16, "C")

    def checked(self, codes: ArrayLike) -> NDArray[np.uint16]:
        """An (N, channels) array of ADC codes; anything else is refused, never wrapped or rounded."""
        charges = self._rows(codes)
        if charges.dtype.kind == "f" and not np.array_equal(charges, np.floor(charges)):
            raise InputError("Some charges are not whole numbers, and this readout takes ADC codes.")
        if charges.size and charges.dtype.kind != "u" and charges.min() < 0:
            raise InputError(f"A charge of {charges.min():g} is negative, and this readout takes ADC codes.")
        if charges.size and charges.max() > self.full_scale:
            raise InputError(
                f"A charge of {charges.max():g} is beyond the range of a {self.adc_bits}-bit ADC "
                f"(0 to {self.full_scale}). Give the digitiser's width with --adc-bits."
            )
        return np.ascontiguousarray(charges, dtype=np.uint16)

    def positions(self, codes: ArrayLike, bits: int = DEFAULT_COORD_BITS) -> Positions:
        """Where each event falls, after its pedestals are subtracted, stopping at 0."""
        return Positions(*locate(self.checked(codes).astype(np.int64, "F"), slice(None), self.wiring, bits))
