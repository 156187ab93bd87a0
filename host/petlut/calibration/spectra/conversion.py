"""What the events say about their readout: its kind, and how the recorded values become ADC codes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petlut.calibration.spectra.cabling import correlation, likely_cabling
from petlut.contract.readout import ADC_BITS, DEFAULT_COORD_BITS, Conversion, Readout
from petlut.formats.events import Recording
from petlut.formats.recordings.chunks import Events, as_events, chunks_of
from petlut.support.arrays import Floats
from petlut.support.errors import InputError

_SAMPLE_EVENTS = 30_000  # and up to twice as many
_SAMPLED_EVENTS = 1 << 21
_MOST_NAMED = 6
_RARE = 0.001  # of the events: fewer than this may be corrupt, and so decide nothing
_USUAL_TOP = 0.99  # the quantile of a charge that is below the pile-up
_HEADROOM = 2.0  # full scale over that charge; with sodium-22's 1275 keV line, it leaves room for 2.5 MeV
_NOISE_BELOW_ZERO = 0.05  # of the charges' range: further below 0 than this, there is a negative baseline
_BASELINE_ROOM = 0.5  # of that range: how far below the lowest charges their baseline can be
_CLEAR_POLARITY = 0.3  # as a skewness, and as a correlation
_LEAST_USED = 1 / 64  # of full scale, by the usual event's largest input, under a conversion that fits
_MOST_CLIPPED = 0.2  # of the events, under a conversion that fits
_FENCE = 2.5  # interquartile ranges from the median; the crystals reach one, and stand-ins such as -999 more
_MARGIN = 0.05  # of the positions' range, on each side of the flood
_MOST_LEVELS = (
    4096  # positions with fewer are whole multiples of some step, which must not beat with the bins
)


def sample_of(events: Events, readout: Readout) -> Floats:
    """Some events that have every value, from all over an array, or over the first part of a recording."""
    if isinstance(events, np.ndarray) and events.ndim == 2:
        events = events[:: max(len(events) // _SAMPLE_EVENTS, 1)]
    parts: list[Floats] = []
    count, stride = 0, 1
    for chunk in chunks_of(events):
        count += len(chunk)
        while count > 2 * stride * _SAMPLE_EVENTS:
            parts, stride = [part[::2] for part in parts], 2 * stride
        parts.append(chunk[::stride].astype(np.float64))
        if count >= _SAMPLED_EVENTS:
            break
    rows = np.concatenate(parts) if parts else np.empty((0, 0))
    if readout.sensors:
        rows[np.isnan(rows)] = 0
    return rows[np.isfinite(rows).all(axis=1)]


def check_inputs(events: Events, count: int, readout: Readout) -> None:
    """Refuse events of `count` inputs, unless the readout has as many."""
    if count == readout.channels:
        return
    holder, columns = "The events have", ""
    if isinstance(events, Recording):
        inputs = events.roles.inputs
        names = inputs if count <= _MOST_NAMED else (*inputs[:2], "...", inputs[-1])
        holder, columns = f"{events.path} has", f" (the columns {', '.join(names)})"
    takes = "the readout file places" if readout.sensors else f"the readout {readout.kind!r} takes"
    raise InputError(
        f"{holder} {count} inputs{columns}, but {takes} {readout.channels}. Check --readout, or choose the "
        "inputs with --columns, and name a column of block numbers with --block-column."
    )


def _named_kind(events: Events, readout: Readout) -> Readout:
    """Columns such as x, y and energy say what they are, unless the user has named another kind."""
    kind = events.roles.kind if isinstance(events, Recording) else None
    if kind is None or readout.kind != "corners":
        return readout
    name, values = ("baselines", readout.baselines) if readout.baselines else ("pedestals", readout.pedestals)
    kept = {name: values[:1] if len(set(values)) == 1 else values} if readout.pedestals_stated else {}
    return readout.changed(kind=kind, polarity=readout.polarity, **kept)


def _is_whole(values: Floats) -> bool:
    return bool(np.array_equal(values, np.rint(values)))


def _sign(sample: Floats, readout: Readout, baselines: Floats | None) -> int:
    """1 if charges rise from their baselines, and -1 if they fall."""
    if readout.polarity:
        return 1 if readout.polarity == "positive" else -1
    if baselines is None and sample.shape[1] > 1:
        # A charge has a long tail away from its baseline, and the inputs differ more as the light grows.
        # Either can be absent, in a narrow flood or a narrow window, but neither points the wrong way alone.
        centred = np.clip(sample, *np.quantile(sample, [_RARE, 1 - _RARE], axis=0))
        centred -= centred.mean(axis=0)
        skewness = float(np.mean(centred**3) / max(np.mean(centred**2) ** 1.5, 1e-300))
        growth = correlation(centred.sum(axis=1), centred.std(axis=1))
        if min(abs(skewness), abs(growth)) > _CLEAR_POLARITY and skewness * growth > 0:
            return 1 if growth > 0 else -1
    return -1 if np.median((sample - (0 if baselines is None else baselines)).sum(axis=1)) < 0 else 1


def _stated_baselines(readout: Readout) -> Floats | None:
    stated = readout.baselines or (readout.pedestals if readout.pedestals_stated else ())
    return np.broadcast_to(np.array(stated, np.float64), readout.channels) if stated else None


def _room_for_baselines(rising: Floats) -> Floats:
    """For each input, a zero that is 0 if that will do, and else is safely below its unknown baseline."""
    low, high = np.quantile(rising, [_RARE, _USUAL_TOP], axis=0)
    span = float((high - low).max())
    below = low - _BASELINE_ROOM * span
    return below if low.min() < -_NOISE_BELOW_ZERO * span else np.maximum(below, 0)


def _step(above: Floats, whole: bool, full_scale: int) -> float:
    top = float(np.quantile(above.max(axis=1), _USUAL_TOP))
    if not top > 0:
        raise InputError("No charge rises above its baseline. Check --pedestals and --polarity.")
    step = _HEADROOM * top / full_scale
    return float(math.ceil(step)) if whole else step


def _largest(events: Events) -> float:
    return max(float(np.nanmax(chunk, initial=0)) for chunk in chunks_of(events))


def _for_charges(events: Events, sample: Floats, readout: Readout) -> Readout:
    baselines = _stated_baselines(readout)
    sign, whole = _sign(sample, readout, baselines), _is_whole(sample)
    zero = _room_for_baselines(sign * sample) if baselines is None else sign * baselines
    if whole and sign > 0 and zero.min() >= 0 and not readout.baselines:
        if readout.adc_bits != Readout.adc_bits or np.mean(sample.max(axis=1) > readout.full_scale) <= _RARE:
            return readout
        if (bits := int(_largest(events)).bit_length()) in ADC_BITS:
            return replace(readout, adc_bits=bits + bits % 2)
    if whole and baselines is None:
        zero = np.floor(zero)
    step = _step(sign * sample - zero, whole, readout.full_scale)
    conversion = Conversion(tuple(sign * zero + 0.0), (sign * step,) * readout.channels)
    if baselines is None:
        return replace(readout, conversion=conversion)
    return replace(readout, conversion=conversion, pedestals=(0,), baselines=tuple(baselines))


def _axis(values: Floats, codes: int) -> tuple[float, float]:
    """The zero and the step that spread one coordinate over the flood."""
    first, middle, third = np.quantile(values, [0.25, 0.5, 0.75])
    values = values[np.abs(values - middle) <= _FENCE * (third - first)]
    low, high = np.quantile(values, [_RARE, 1 - _RARE]).tolist()
    if not high > low:
        raise InputError("The events nearly all have the same x or y. Check --columns.")
    span = (high - low) * (1 + 2 * _MARGIN)
    levels = np.unique(values)
    gaps = np.diff(levels)
    if span / gaps.min() > _MOST_LEVELS:
        return (low + high - span) / 2, span / codes
    # Each bin takes the same number of levels, or the flood would have stripes.
    quantum = float((levels[-1] - levels[0]) / np.rint(gaps / np.median(gaps[gaps < 1.5 * gaps.min()])).sum())
    bins = 1 << DEFAULT_COORD_BITS
    count = bins * math.ceil((high - low) / quantum / bins * (1 + _MARGIN))
    start = levels[0] + quantum * round(((low + high) / 2 - levels[0]) / quantum - count / 2)
    return float(start - quantum * (0.5 - count / codes / 2)), quantum * count / codes


def _for_positions(sample: Floats, readout: Readout) -> Readout:
    stated = _stated_baselines(readout)
    baseline, energies = 0.0 if stated is None else float(stated[-1]), sample[:, 2:]
    sign = _sign(energies, readout, np.array([baseline]))
    step = _step(sign * (energies - baseline), _is_whole(energies), readout.full_scale)
    axes = [_axis(sample[:, k], readout.full_scale + 1) for k in (0, 1)]
    zeros, steps = zip(*axes, (baseline, sign * step), strict=True)
    baselines = (baseline,) if baseline else ()
    return replace(readout, conversion=Conversion(zeros, steps), pedestals=(0,), baselines=baselines)


def other_unit(sample: NDArray[Any], readout: Readout) -> bool:
    """Whether these values, as recorded, are in another unit or polarity than the readout was chosen for."""
    charges = readout.codes(sample)
    largest = charges[:, np.array(readout.sums.energy.weights) > 0].max(axis=1)
    if readout.conversion is None:
        return bool(np.mean(sample.sum(axis=1) < 0) > 0.5)
    at_the_ends = (charges == readout.full_scale).any(axis=1)
    # Whole numbers keep a step of 1, however little of the range they then use.
    least = 1 if readout.energy_unit == 1 and _is_whole(sample[:, -1]) else _LEAST_USED * readout.full_scale
    return bool(np.median(largest) < least or at_the_ends.mean() > _MOST_CLIPPED)


def settled(events: Events, readout: Readout, *, recable: bool = True) -> Readout:
    """`readout`, completed so that `codes` and `positions` suit these events. `remarks` words the change."""
    if isinstance(events := as_events(events, readout), Iterator):
        return readout
    sample = sample_of(events, readout)
    if not sample.size:
        return readout
    readout = _named_kind(events, readout)
    check_inputs(events, sample.shape[1], readout)
    if readout.conversion and other_unit(sample, readout):  # inherited from a table of other events
        readout = replace(readout, conversion=None, baselines=(), pedestals=Readout.pedestals)
    if readout.kind == "positions":
        return readout if readout.conversion else _for_positions(sample, readout)
    if readout.conversion is None:
        readout = _for_charges(events, sample, readout)
    return likely_cabling(readout.codes(sample), readout) if recable else readout


def remarks(given: Readout, used: Readout) -> list[str]:
    """What a person should know of the way in which `settled` completed a readout."""
    said = []
    if used.adc_bits != given.adc_bits:
        said.append(f"The charges need {used.adc_bits} bits, and were read so.")
    if used.conversion and used.conversion != given.conversion and used.kind != "positions":
        falling = "go negative, and " if used.conversion.step[0] < 0 else ""
        said.append(f"The charges {falling}became codes in steps of {used.energy_unit:.4g}.")
    options = [f"--readout {used.kind}"] * (used.kind not in (given.kind, "positions"))
    options += [f"--corners {used.corners}"] * (used.corners != given.corners)
    if options:
        said.append(f"The events show how the inputs are cabled, and were read with {' '.join(options)}.")
    return said
