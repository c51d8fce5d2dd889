"""Converting the units that tables name, with pint."""

import re
import unicodedata
from enum import Enum
from functools import cache
from typing import Any


class Dimension(Enum):
    """What a column measures, with the unit that a scene has for it."""

    TIME = "s"
    LENGTH = "m"
    SPEED = "m/s"
    ACCELERATION = "m/s²"
    FORCE = "N"
    TORQUE = "N·m"
    PRESSURE = "Pa"
    VOLUME = "m³"
    ANGLE = "deg"
    JOINT_ANGLE = "rad"
    JOINT_SPEED = "rad/s"
    NUMBER = "dimensionless"

    def __str__(self) -> str:
        return f"{'an' if self.name[0] == 'A' else 'a'} {self.name.lower().replace('_', ' ')}"


USUAL = (
    *("s", "sec", "second", "seconds", "ms", "msec", "us", "µs", "ns", "min"),
    *("m", "meters", "metres", "km", "cm", "mm", "um", "µm", "nm", "in", "inch", "inches", "ft"),
    *("m/s", "mm/s", "m/s2", "cm/s2", "mm/s2", "ft/s2", "in/s2"),
    *("N", "kN", "mN", "MN", "cN", "daN", "uN", "µN", "lbf", "ozf", "kgf", "gf", "kip"),
    *("Nm", "Nmm", "Ncm", "kNm", "mNm", "MNm", "N·m", "N·mm", "N·cm", "kN·m"),
    *("Pa", "hPa", "kPa", "MPa", "mPa", "GPa", "bar", "mbar", "psi", "ksi", "atm", "torr", "mmHg"),
    *("deg", "degrees", "°", "rad", "mrad", "dps", "%", "px", "V", "mV", "g", "kg", "lb", "lbs"),
)
"""The units that are known in any letter case, and at the end of a name such as `fx_lbf`. pint's
whole list would not do for that, since a hand and a link are lengths too."""
_SPELLED_OUT = re.compile(
    r"(mega|kilo|hecto|centi|milli|micro|nano)?(met(er|re)|newton|second|pascal|bar|radian)s?"
    r"|(micron|minute|hour|pound|kip|degree)s?|foot|feet",
    re.I,
)
_SHAPE = re.compile(r"[^\W\d]{1,30}(\^-?\d)?([*/][^\W\d]{1,30}(\^-?\d)?){0,3}")
"""The only form of text that pint is given, since it evaluates its input."""
_SPELLINGS = {
    "-": "dimensionless",
    "1": "dimensionless",
    "%": "percent",
    "°": "deg",
    "dps": "deg/s",
    "°/s": "deg/s",
}


def is_spelled_out(text: str) -> bool:
    return bool(_SPELLED_OUT.fullmatch(text))


def is_unit_word(text: str) -> bool:
    """Returns whether `text` counts as a unit where it could also be an ordinary word."""
    return is_spelled_out(text) or bool(_in_any_case(text))


def factor(unit: str, wanted: Dimension, has_case: bool = True) -> float:
    """Returns the factor from `unit` to the scene's unit, or raises ValueError with the reason.

    Without `has_case`, the text is all in capitals, and MN may have been mN.
    """
    if unit in ("Mm", "Ms"):
        raise ValueError(f"'{unit}' has the prefix mega, and milli is '{unit.lower()}'")
    own = _factor(unit, wanted)
    twins = {each: _factor(each, wanted) for each in _in_any_case(unit)}
    fitting = {found: each for each, found in twins.items() if found is not None}
    if len(fitting) > 1 and (own is None or not has_case):
        raise ValueError(f"'{unit}' may be {' or '.join(fitting.values())}")
    found = own or next(iter(fitting), None) or (len(unit) > 3 and _factor(unit.lower(), wanted))
    if found:
        return found
    if _parse(unit) is None and not twins:
        raise ValueError(f"'{unit}' is not a known unit")
    raise ValueError(f"'{unit}' is not a unit of {wanted} ({wanted.value})")


def measures(unit: str, wanted: Dimension) -> bool:
    return any(_factor(each, wanted) for each in (unit, unit.lower(), *_in_any_case(unit)))


def _in_any_case(text: str) -> list[str]:
    return [each for each in USUAL if _plain(each).casefold() == _plain(text).casefold()]


def _plain(text: str) -> str:
    """Returns the unit in pint's notation."""
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").replace("**", "^")
    text = _SPELLINGS.get(text, text)
    return re.sub(r"(?<=[^\W\d])(?=-?\d)", "^", re.sub(r"[-·⋅*. ]+(?=[^\W\d])", "*", text))


@cache
def _factor(unit: str, wanted: Dimension) -> float | None:
    if unit == wanted.value:
        return 1.0
    if wanted is Dimension.TORQUE:  # To pint, Nm is a count of yarn.
        unit = re.sub(r"^(.?N)([mc]?m)$", r"\1*\2", unit)
    if wanted is Dimension.ACCELERATION and unit == "g":
        unit = "standard_gravity"
    if (parsed := _parse(unit)) is None:
        return None
    # Root units tell an angle from a plain number, which dimensions do not.
    (size, roots), (one, own) = map(_registry().get_root_units, (parsed, _parse(wanted.value)))
    return float(f"{size / one:.15g}") if roots == own else None


def _parse(unit: str) -> Any:
    from pint import PintError

    if not _SHAPE.fullmatch(plain := _plain(unit)) or "px" in plain.lower():  # px is CSS's length.
        return None
    try:
        parsed = _registry().parse_units(plain)
        _registry().get_root_units(parsed)  # Some, such as dB/s, parse and then have none.
    except (KeyError, PintError, ValueError):
        return None
    return parsed


@cache
def _registry() -> Any:
    import pint  # It is slow to load, and most tables name no unit.

    return pint.UnitRegistry()
