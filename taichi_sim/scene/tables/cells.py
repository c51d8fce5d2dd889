"""The numbers in a table's cells, with a decimal point or a comma, and with thousands marked."""

import math
import re
from collections.abc import Iterable

from taichi_sim.scene.spec import LARGEST

GAPS = ("", "nan", "na", "n/a", "#n/a", "null")
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SPACED = re.compile(r"[-+]?\d{1,3}([ '’\xa0\u202f\u2009]\d{3})+([.,]\d*)?")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?")
    for mark, other in (".,", ",.")
}
"""The patterns of numbers with grouped thousands, by the mark between the groups."""
_NUMERIC = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d")


def is_numeric(cell: str) -> bool:
    """Returns whether the cell starts like a number. It may still be malformed."""
    return bool(_NUMERIC.match(cell))


def is_number(cell: str) -> bool:
    return bool(_readings(cell))


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Returns the decimal marks that these cells use unambiguously."""
    readings = (_readings(cell) for cell in cells if "." in cell or "," in cell)
    return {mark for each in readings if len(each) == 1 for mark in each}


def parse_number(cell: str, own_marks: set[str], all_marks: set[str]) -> float:
    """Returns the cell's number, or NaN for a gap. A ValueError says why it is not a number.

    The decimal marks of its column, and then those of its table, settle what 1,250 is.
    """
    if cell.lower() in GAPS:
        return math.nan
    readings = _readings(cell)
    if not readings:
        raise ValueError(f"'{cell}' is not a number")
    if max(map(abs, readings.values())) > LARGEST:
        raise ValueError(f"'{cell}' is not a number under 1e30 in size")
    if len(values := set(readings.values())) == 1:
        return values.pop()
    if len(own_marks) == 1:
        return readings[min(own_marks)]
    if (mark := "." if "." in cell else ",") in own_marks or all_marks == {mark}:
        return readings[mark]
    if mark == "." and not all_marks:
        return readings[mark]
    raise ValueError(f"'{cell}' may be {min(values):g} or {max(values):g}")


def _readings(cell: str) -> dict[str, float]:
    """Returns the cell's value for each decimal mark with which it can be read."""
    text = cell.replace("\N{MINUS SIGN}", "-")
    if _SPACED.fullmatch(text):
        text = re.sub(r"[^-+\d.,]", "", text)
    found = {}
    for mark, other in (".,", ",."):
        own = text.replace(other, "") if _GROUPED[other].fullmatch(text) else text
        if other not in own and _DECIMAL.fullmatch(own := own.replace(mark, ".")):
            found[mark] = float(own)
    return found
