"""Units of activity and of time, and the half-lives of PET's radionuclides."""

import re

from petlut.support.errors import InputError

_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e-3, "u": 1e-6, "\N{GREEK SMALL LETTER MU}": 1e-6, "n": 1e-9}
_ACTIVITY = re.compile(r"(.?)(bq|ci)(?:(?:[/_]|_?per_?)?(?:ml|cc|cm\^?3|ccm)|[*.]?ml\^?-1|/(l))")
_PREFIX = "[kmun\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]?"
_OF_ACTIVITY = (
    rf"(?:{_PREFIX}(?:bq|ci)(?![a-z])|{_PREFIX}(?:bq|ci)(?:per)?(?:ml|cc)"
    r"|[a-z ]*(?:bq|ci|becquerels?|curies?) ?/|suv|% ?i[da]|g/ml|cps|counts)"
)
# A unit in brackets, or after the name. A bare (CI) is more likely the capsula interna.
_HEADING = re.compile(
    rf"(.+?)\s*[\[({{]\s*(?!ci\W*$)({_OF_ACTIVITY}[^\])}}]*?)\s*[\])}}]"
    rf"|(.+?)[\s,_/]+(?:in )?({_PREFIX}(?:bq|ci)[ _/]*(?:per[ _]?)?(?:ml|cc|cm\^?3|ccm)"
    rf"|{_PREFIX}(?:bq|ci)/[gl]|suv(?:bw)?|%i[da]/(?:g|ml))",
    re.IGNORECASE,
)
_SECONDS = {"s": 1.0, "sec": 1.0, "second": 1.0, "min": 60.0, "minute": 60.0, "h": 3600.0, "hour": 3600.0}

_MINUTE, _HOUR, _DAY = 60.0, 3600.0, 86_400.0
_HALF_LIVES = {
    ("c", "carbon", "11"): 20.364 * _MINUTE,
    ("n", "nitrogen", "13"): 9.965 * _MINUTE,
    ("o", "oxygen", "15"): 122.24,
    ("f", "fluorine", "18"): 109.77 * _MINUTE,
    ("sc", "scandium", "44"): 4.04 * _HOUR,
    ("cu", "copper", "62"): 9.67 * _MINUTE,
    ("cu", "copper", "64"): 12.70 * _HOUR,
    ("ga", "gallium", "68"): 67.71 * _MINUTE,
    ("br", "bromine", "76"): 16.2 * _HOUR,
    ("rb", "rubidium", "82"): 1.258 * _MINUTE,
    ("y", "yttrium", "86"): 14.74 * _HOUR,
    ("zr", "zirconium", "89"): 78.41 * _HOUR,
    ("i", "iodine", "124"): 4.176 * _DAY,
}


def becquerels_per_ml(unit: str) -> float | None:
    """The size of a unit of activity concentration, or None for another kind of unit, such as SUV."""
    match = _ACTIVITY.fullmatch(unit.casefold().replace(" ", "").replace("\N{SUPERSCRIPT THREE}", "3"))
    if not match or match[1] not in _PREFIXES:
        return None
    # Nobody measures millibecquerels or megacuries, so the letter's case does not matter.
    prefix = 1e6 if match[1] + match[2] == "mbq" else _PREFIXES[match[1]]
    return prefix * (3.7e10 if match[2] == "ci" else 1.0) / (1000 if match[3] else 1)


def split_heading(heading: str) -> tuple[str, str | None]:
    """A region's name and its unit of activity, from a heading such as `grey [nCi/mL]` or `grey_kBq_mL`."""
    match = _HEADING.fullmatch(heading)
    return (match[1] or match[3], match[2] or match[4]) if match else (heading, None)


def seconds_per(unit: str) -> float | None:
    name = unit.strip().casefold()
    return _SECONDS.get(name) or _SECONDS.get(name.removesuffix("s"))


def half_life(radionuclide: str) -> float | None:
    """In seconds, for spellings such as C11, 11C, [11C] and carbon-11."""
    element, mass = (re.sub(others, "", radionuclide.casefold()) for others in (r"[^a-z]", r"\D"))
    return next((life for key, life in _HALF_LIVES.items() if element in key[:2] and mass == key[2]), None)


def factor_between(source: str, target: str) -> float | None:
    """What takes activity in `source` units to `target` units, if anything does."""
    if source.casefold().split() == target.casefold().split():
        return 1.0
    sizes = becquerels_per_ml(source), becquerels_per_ml(target)
    return None if sizes[0] is None or sizes[1] is None else sizes[0] / sizes[1]


def conversion(source: str, target: str) -> float:
    """The factor that takes blood in `source` units to the tissue's `target` units."""
    if (factor := factor_between(source, target)) is None:
        raise InputError(
            f"Blood in {source!r} cannot be converted to the tissue's {target!r}. If a sidecar is wrong, "
            "give --blood-units or --units, such as kBq/mL."
        )
    return factor
