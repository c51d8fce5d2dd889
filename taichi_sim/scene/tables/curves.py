"""Reading a material's test curve, as testing machines and their users save it."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.scene.tables.headers import Column, parse_header
from taichi_sim.scene.tables.table import DataTable
from taichi_sim.scene.tables.units import Dimension
from taichi_sim.scene.text import read_text

_ACROSS = "strain|stretch|lambda|elongation|extension|displacement|stroke"
_TRUE = "true|cauchy|log|hencky"
_SIDEWAYS = "lateral|transverse"
FEWEST_ROWS = 4
LARGEST_STRAIN, LEAST_MODULUS = 20, 1e4
"""Beyond these, a column without a unit is more likely in percent, or in kPa or MPa."""
_PULLED = "tensile|(?<!ex)tension"


class Specimen(NamedTuple):
    """What turns force and extension into stress and strain."""

    area: float | None = None
    """The cross-section before the test [m²]."""
    length: float | None = None
    """The gauge length [m]."""


def read_curve(file: Path, specimen: Specimen) -> tuple[np.ndarray, np.ndarray]:
    """Returns the stretches and the nominal stresses [Pa], up to the greatest stress."""
    table = _open(file)
    stretches = _stretches(table, specimen.length)
    stresses = _stresses(table, specimen.area, stretches)
    is_whole = ~np.isnan(stretches + stresses)
    stretches, stresses = stretches[is_whole], stresses[is_whole]
    if len(stretches) and abs(stretches[0] - 1) > abs(stretches[-1] - 1) + np.ptp(stretches) / 2:
        stretches, stresses = stretches[::-1], stresses[::-1]
    stop = int(np.argmax(stresses * np.sign(stretches - 1))) + 1 if len(stresses) else 0
    # A curve may run from compression into tension, and then has no end at its start.
    stop = (
        len(stresses)
        if stop < len(stresses) and np.ptp(np.sign(stretches - 1)[stop - 1 :]) == 2
        else stop
    )
    stretches, stresses = stretches[:stop], stresses[:stop]
    if len(stretches) < FEWEST_ROWS or not stretches.min() > 0 or (stretches - 1) @ stresses <= 0:
        cause = f"needs {FEWEST_ROWS} rows in which the stress rises with the strain"
        raise InputError(cause, file=file, fix="Give compression as negative in both columns.")
    fallen = min(np.max(np.maximum.accumulate(each) - each) for each in (stretches, -stretches))
    if fallen > 0.1 * np.ptp(stretches):
        fix = "Keep one loading. Rubber is softer each time that it is stretched further."
        raise InputError("loads and unloads, so it has no one curve", file=file, fix=fix)
    _require_rest(file, np.abs(stretches - 1), np.abs(stresses))
    return stretches, stresses


def _require_rest(file: Path, strains: np.ndarray, stresses: np.ndarray) -> None:
    """Refuses a curve that starts with a stress and no strain, or with a strain and no stress."""
    early = stresses[strains <= max(0.1 * strains.max(), strains[:FEWEST_ROWS].max())].max()
    is_preloaded = strains[0] < 1e-3 * strains.max() and stresses[0] > 0.1 * early
    is_slack = strains[0] > 0.02 * strains.max() and stresses[0] < 0.01 * early
    if is_preloaded or is_slack:
        cause = f"starts at a strain of {strains[0]:.3g} and a stress of {stresses[0]:.3g} Pa"
        fix = "Shift the columns, so that the stress is zero where the strain is."
        raise InputError(cause, file=file, fix=fix)


def _signed(table: DataTable, values: np.ndarray) -> np.ndarray:
    """Makes a compression test's values negative. Machines save them with either sign."""
    names = " ".join(each.name for each in table.columns)
    is_pressed = "compress" in names and not re.search(_PULLED, names)
    return -values if is_pressed and np.nansum(values) > 0 else values


def _open(file: Path) -> DataTable:
    """Opens the table by the first name of a strain that has numbers below it."""
    lines = (line for line in read_text(file).split("\n") if re.search(_ACROSS, line, re.I))
    cells = (cell.strip(' "#%') for line in lines for mark in "\t;|, " for cell in line.split(mark))
    headers = parse_header(list(dict.fromkeys(filter(None, cells))))
    tables, keys = (
        [],
        dict.fromkeys(each.quantity for each in headers if re.search(_ACROSS, each.name)),
    )
    errors = []
    for key in list(keys)[:40]:
        try:
            tables.append(DataTable(file, key))
        except InputError as error:
            errors += [error] * (error.cause != "has no header")
    if tables and not (errors and max(len(each.rows) for each in tables) < FEWEST_ROWS):
        return max(tables, key=lambda each: len(each.rows))
    fix = "Name the columns `strain` and `stress (MPa)`, or `extension (mm)` and `force (N)`."
    raise errors[0] if errors else InputError("has no column of strain", file=file, fix=fix)


def _column(table: DataTable, words: str) -> Column | None:
    """Returns the column whose name has one of `words`. Engineering values go before true."""
    found = [
        each
        for each in table.columns
        if re.search(words, each.name) and not re.search(_SIDEWAYS, each.name)
    ]
    found = [each for each in found if not re.search(_TRUE, each.name)] or found
    if len(found) > 1:
        cause = f"has both '{found[0].whole}' and '{found[1].whole}'"
        raise InputError(cause, file=table.file, fix="Keep the one that is meant.")
    return found[0] if found else None


def _stretches(table: DataTable, length: float | None) -> np.ndarray:
    column = (
        None if length else _column(table, "strain(?!.*rate)") or _column(table, "stretch|lambda")
    )
    if not column:
        moved = _column(table, "^(?!.*strain).*(elongation|extension|displacement|stroke)")
        if not (moved and (length or moved.unit == "%")):
            cause = "has no column of extension" if length else "has an extension and no strain"
            raise InputError(
                cause, file=table.file, fix=None if length else "Give --length, in metres."
            )
        if length:
            return 1 + _signed(table, _with_unit(table, moved, Dimension.LENGTH, "mm")) / length
        column = moved
    values = table.values(column, Dimension.NUMBER)
    if not column.unit and np.nanmax(values, initial=0) > LARGEST_STRAIN:
        cause = f"reaches {np.nanmax(values):g}, which may be in percent"
        raise InputError(cause, file=table.file, key=column.name, fix="Add (%) to its name.")
    if re.search("stretch|lambda", column.name):
        return values
    values = _signed(table, values)
    return np.exp(values) if re.search(_TRUE, column.name) else 1 + values


def _stresses(table: DataTable, area: float | None, stretches: np.ndarray) -> np.ndarray:
    if area or not (column := _column(table, "stress")):
        if not ((force := _column(table, "force|load")) and area):
            cause = "has a force and no stress" if force else "has no column of stress or force"
            raise InputError(cause, file=table.file, fix="Give --area, in m²." if force else None)
        return _signed(table, _with_unit(table, force, Dimension.FORCE, "N")) / area
    values = _signed(table, table.values(column, Dimension.PRESSURE))
    strain, stress = (np.nanmax(np.abs(each), initial=0) for each in (stretches - 1, values))
    if not column.unit and stress < LEAST_MODULUS * strain:
        _with_unit(table, column, Dimension.PRESSURE, "MPa")
    return values / stretches if re.search(_TRUE, column.name) else values


def _with_unit(table: DataTable, column: Column, dimension: Dimension, usual: str) -> np.ndarray:
    if not column.unit and table.factor(column, dimension) == 1:
        fix = f"Add it to its name, as in `{column.whole} ({usual})`."
        raise InputError("has no unit", file=table.file, key=column.name, fix=fix)
    return table.values(column, dimension)
