"""What the name of a table's column says: its quantity, its unit, and whose it is."""

import math
import re
import unicodedata
from typing import NamedTuple

UNITS = {
    **{"s": 1.0, "sec": 1.0, "second": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6},
    **{"m": 1.0, "meters": 1.0, "metres": 1.0, "cm": 1e-2, "mm": 1e-3, "in": 0.0254},
    **{"m/s2": 1.0, "mm/s2": 1e-3, "m/s": 1.0, "mm/s": 1e-3},
    **{"n": 1.0, "kn": 1e3, "nm": 1.0, "nmm": 1e-3, "pa": 1.0, "kpa": 1e3, "bar": 1e5},
    **{"deg": 1.0, "°": 1.0, "rad": 180 / math.pi, "-": 1.0},
}
"""In SI, but angles in degrees. Letter case is ignored, so mN and MPa cannot be among them."""
_BRACKETED = re.compile(r"(.*?)\s*[(\[]\s*([^()\[\]]*?)\s*[)\]]")
_SUFFIXED = re.compile(r"(.+?)\s*[_/ ]\s*([^_/ ]+(?:/s2?)?)")
_OWNED = re.compile(r"(.+?)\s*[_.: -]\s*([ft]?[xyz])", re.I)
_TIME = ("t", "timestamp")


class Column(NamedTuple):
    """Such as `tip_x (mm)`."""

    name: str
    """Without the unit, in lower case."""
    unit: str
    owner: str | None
    """The marker, the pin or the collider of a wide table, in its own case."""
    quantity: str

    @property
    def factor(self) -> float | None:
        """To SI, if the unit is known."""
        if self.unit == "nm":  # nanometres, and not N·m
            return 1e-9
        return UNITS.get(plain_unit(self.unit)) if self.unit else 1.0


def plain_unit(text: str) -> str:
    text = unicodedata.normalize("NFKC", text.lower()).replace("μ", "u")
    return re.sub(r"[()\[\]·*.^ ]", "", text)


def parse_header(cells: list[str]) -> list[Column]:
    columns = list(map(_parse, cells))
    if any(each.name == "time" for each in columns):
        return columns
    return [
        each._replace(name="time", quantity="time") if each.name in _TIME else each
        for each in columns
    ]


def _parse(text: str) -> Column:
    name, unit = text, ""
    if (match := _BRACKETED.fullmatch(text)) or (
        (match := _SUFFIXED.fullmatch(text)) and match[2].lower() in UNITS.keys() - {"in", "-"}
    ):
        name, unit = match.groups()
    lower = name.lower()
    owned = _OWNED.fullmatch(name)
    return Column(lower, unit, owned[1] if owned else None, owned[2].lower() if owned else lower)
