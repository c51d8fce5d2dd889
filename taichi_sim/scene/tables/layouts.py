"""Finding a table's columns and rows in a text file, below its titles and above its footer.

Motive, Vicon, TRC and Tracker spread a column's name over several rows, each in its own way.
"""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, product, repeat, takewhile
from pathlib import Path

from taichi_sim.errors import InputError
from taichi_sim.scene.tables.cells import GAPS, is_number, is_numeric, parse_number
from taichi_sim.scene.tables.headers import Column, bare_unit, owned_column, parse_header
from taichi_sim.scene.tables.titles import TitleUnit, read_titles
from taichi_sim.scene.tables.units import is_unit_word
from taichi_sim.scene.text import read_text

Row = tuple[int, list[str]]
"""A line's number, and its cells."""

DELIMITERS = "\t;|, "
"""A comma and a space come last, since the cells of other tables may hold them."""
_WORD = re.compile(r"[^\s(\[]+(?:\s*[(\[][^()\[\]]*[)\]])?|[(\[][^()\[\]]*[)\]]")
_SUMMARY = re.compile(r"(mean|average|avg|median|total|sum|min|max|std|sd|count)\w*\W*", re.I)
_FAILED_FORMULA = re.compile(r"#[¡¿]?[^\W\d]+(/0)?[!?]")
"""A spreadsheet writes #REF! or #DIV/0! for a number that it cannot compute."""
_VICON_HEADER = re.compile(r"^\W*frame\W+sub ?frame\b", re.I | re.M)


@dataclass(frozen=True)
class Layout:
    """A table's columns and rows of text, as found in its file."""

    columns: list[Column]
    header_line: int
    rows: list[Row]
    title_units: tuple[TitleUnit, ...] = ()
    """The units that the lines above the header name, for the columns that have none."""
    title: str = ""
    """A single cell right above the header, which is where Tracker names its track."""
    is_motion_capture: bool = False
    delimiter: str = ","
    has_written_times: bool = True
    """False where the times come from a rate, and so do not show the file's decimal mark."""


def read_layout(file: Path, key: str) -> Layout:
    """Reads a table. Its header is the last row that names `key` above that column's numbers."""
    text = read_text(file)
    is_vicon = bool(_VICON_HEADER.search(text))
    # With another delimiter, a title can look like a header that has no numbers below it.
    for needs_number, delimiter in product((True, False), DELIMITERS):
        start, has_number = _find_header(_rows(file, text, delimiter), key, is_vicon)
        if start is not None and has_number >= needs_number:
            rows = list(_rows(file, text, delimiter))
            layout = _vicon(file, rows) if is_vicon else _below(file, text, rows, start, key)
            return replace(layout, delimiter=delimiter)
    fix = f"The header must name a `{key}` column and at least one more."
    raise InputError("has no header", file=file, line=1, fix=fix)


def _below(file: Path, text: str, rows: list[Row], start: int, key: str) -> Layout:
    """Returns the layout whose header is `rows[start]`."""
    titles, (line, cells), below = rows[:start], rows[start], rows[start + 1 :]
    if cells[0].lower() == "frame#" and "pathfiletype" in (firsts := _first_cells(titles)):
        return _trc(file, titles[firsts.index("pathfiletype") :], rows[start], below)
    above = titles[-1][1] if titles else []
    layout = _plain((line, _uncommented(cells)), above, below, key)
    lines, comments = text.split("\n"), takewhile(lambda row: _is_comment(row[1]), below)
    units = read_titles(lines[at - 1] for at, _ in (*titles, *comments))
    layout = replace(layout, title_units=units)
    if cells[0].lower() == "frame" and (labels := _labelled_rows(titles)).keys() >= {"name", ""}:
        return _motive(layout, labels)
    return _with_names_above(layout, above)


def _rows(file: Path, text: str, delimiter: str) -> Iterator[Row]:
    """Yields the rows that are not blank."""
    if delimiter == " ":
        lines = enumerate(text.split("\n"), 1)
        split = (
            (at, _WORD.findall(re.sub(r"^\s*([#%])[#%]*\s*", r"\1", line))) for at, line in lines
        )
        yield from ((at, [cell.strip('"') for cell in cells]) for at, cells in split if cells)
        return
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"not CSV: {error}", file=file, line=reader.line_num) from error


def _uncommented(cells: list[str]) -> list[str]:
    """Strips a leading comment mark, since NumPy and MATLAB write a header as a comment."""
    return [cells[0].lstrip("#% "), *cells[1:]]


def _find_header(rows: Iterator[Row], key: str, is_vicon: bool) -> tuple[int | None, bool]:
    """Returns the header's index among the rows, and whether numbers follow it."""
    found, column, in_comment = None, 0, False
    for index, (_, cells) in enumerate(rows):
        if len(cells) < 2:
            continue
        if is_vicon:
            if [cell.lower().replace(" ", "") for cell in cells[:2]] == ["frame", "subframe"]:
                return index, True
            continue
        if found is not None and column < len(cells) and is_number(cells[column]):
            return found, True
        names = [each.quantity for each in parse_header(_uncommented(cells))]
        if names[0] == "frame#" and "time" in names:
            return index, True
        # A comment such as "# time in seconds" may follow the header.
        if key in names and not (found == index - 1 and _is_comment(cells) and not in_comment):
            found, column, in_comment = index, names.index(key), _is_comment(cells)
    return found, False


def _plain(header: Row, above: list[str], rows: list[Row], key: str) -> Layout:
    line, cells = header
    columns = parse_header(cells)
    at = [each.quantity for each in columns].index(key)
    has_labels = columns[0].name in ("marker", "name")

    def key_of(row: Row) -> str:
        return row[1][at] if at < len(row[1]) else ""

    comments = [row for _, row in takewhile(lambda row: _is_comment(row[1]), rows)]
    for beside in (above, *comments):
        bare = _uncommented(beside or [""])
        # A leading % that stands in the first column is that column's unit, and no comment mark.
        if beside and beside[0].startswith("%") and len(bare) - (not bare[0]) == len(cells) - 1:
            bare = ["%", *bare[not bare[0] :]]
        if _is_row_of_units(bare, len(cells)):
            columns = _with_units(columns, bare)
    rows = [
        row
        for row in rows
        if (has_labels and is_numeric(key_of(row))) or not (row[1] == cells or _is_comment(row[1]))
    ]
    if rows and not any(is_numeric(cell) for cell in rows[0][1] if cell != "1"):
        is_gap = all(cell.lower() in GAPS for cell in rows[0][1])
        if key_of(rows[0]) != "1" and not is_gap:
            columns = _with_units(columns, rows.pop(0)[1])
    starts_with_text = has_labels or bool(rows and rows[0][1][0][:1].isalpha())
    while rows and _is_footer(rows[-1][1], key_of(rows[-1]), starts_with_text, len(cells)):
        rows.pop()
    return Layout(columns, line, rows)


def _is_row_of_units(cells: list[str], width: int) -> bool:
    units = [bare_unit(cell) for cell in cells if cell not in ("", "-", "1")]
    return len(cells) >= width and len(units) > 1 and all(map(is_unit_word, units))


def _with_units(columns: list[Column], cells: list[str]) -> list[Column]:
    units = zip(columns, chain(map(bare_unit, cells), repeat("")), strict=False)
    return [
        each if unit in ("", "-") else each._replace(unit=unit, may_be_a_word=False)
        for each, unit in units
    ]


def _is_comment(cells: list[str]) -> bool:
    is_data = cells[0].lower() in GAPS or _FAILED_FORMULA.fullmatch(cells[0])
    return cells[0].startswith(("#", "%")) and not is_data


def _is_footer(cells: list[str], key: str, starts_with_text: bool, width: int) -> bool:
    """Returns whether a row is statistics or a remark. Data with a misprinted key is neither."""
    first, *others = filter(None, cells)
    if not others and re.search(r"\s[^\W\d]{2}", first):
        return True
    if is_numeric(key):
        return not starts_with_text and bool(_SUMMARY.fullmatch(cells[0]))
    if _SUMMARY.fullmatch(first):
        return True
    is_whole = len(cells) >= width and any(map(is_numeric, cells))
    if key.lower() not in GAPS:
        return not (is_whole and (any(map(str.isdigit, key)) or _FAILED_FORMULA.fullmatch(key)))
    return not (is_numeric(first) or is_whole)


def _with_names_above(layout: Layout, above: list[str]) -> Layout:
    """Names repeated x, y, z columns after the row above them, which is how Tracker writes them."""
    names = [each.name for each in layout.columns]
    if names.count("x") < 2:
        return replace(layout, title=above[0] if any(above[:1]) and not any(above[1:]) else "")
    owners = _filled(above, len(names))
    columns = [
        owned_column(owner, each.name, each.unit) if owner and each.name != "time" else each
        for owner, each in zip(owners, layout.columns, strict=True)
    ]
    return replace(layout, columns=columns, rows=_padded(layout.rows, len(columns)))


def _labelled_rows(titles: list[Row]) -> dict[str, list[str]]:
    """Returns Motive's title rows, by the label in one of their first two cells."""
    return {"".join(cells[:2]).lower(): cells for _, cells in titles}


def _motive(layout: Layout, labels: dict[str, list[str]]) -> Layout:
    """Reads Motive's layout. A marker's measured position wins over its rigid body's prediction."""
    width = len(layout.columns)
    names, kinds, parts = (
        [*labels.get(label, []), *[""] * width][:width] for label in ("name", "type", "")
    )
    seen = {name for name, kind in zip(names, kinds, strict=True) if kind.lower() == "marker"}
    columns = layout.columns[:2]
    for each, name, kind, part in list(zip(layout.columns, names, kinds, parts, strict=True))[2:]:
        is_used = part.lower() == "position" and (kind.lower() == "marker" or name not in seen)
        columns.append(owned_column(name, each.name, each.unit) if is_used else _UNUSED)
    rows = _padded(layout.rows, width)
    return replace(layout, columns=columns, rows=rows, is_motion_capture=True)


def _trc(file: Path, titles: list[Row], header: Row, rows: list[Row]) -> Layout:
    """Reads TRC. Lines 2 and 3 hold keys and their values, and a marker's name is over its x."""
    facts = {}
    if len(titles) > 2:
        facts = dict(zip(map(str.lower, titles[1][1]), titles[2][1], strict=False))
    if not facts.get("units"):
        raise InputError("does not give its `Units`", file=file, line=2)
    names, rows = header[1][2:], [row for row in rows if is_numeric(row[1][0])]
    is_spaced = not (any(names[1::3]) or any(names[2::3]))
    names = names[::3] if is_spaced else [*filter(None, names)]
    if not is_spaced and any(any(cells[2 + 3 * len(names) :]) for _, cells in rows):
        raise InputError("has more markers than names", file=file, line=header[0])
    columns = [_UNUSED, *parse_header(["time"])]
    for name in names:
        columns += [owned_column(name, axis, facts["units"]) if name else _UNUSED for axis in "xyz"]
    return Layout(columns, header[0], _padded(rows, len(columns)), is_motion_capture=True)


def _vicon(file: Path, rows: list[Row]) -> Layout:
    """Reads Vicon. A section has rows of title, rate [Hz], markers, axes, units, then frames."""
    rows = [row for row in rows if not _is_comment(row[1])]
    titles = _first_cells(rows)
    start = next(
        (at for at, title in enumerate(titles) if title in ("trajectories", "objects")), -1
    )
    if start < 0 or len(rows) < start + 6:
        raise InputError("has no `Trajectories` or `Objects` with frames", file=file)
    (_, rate), (_, names), (line, axes), (_, units) = rows[start + 1 : start + 5]
    frames = list(takewhile(lambda row: not _ends_section(row[1]), rows[start + 5 :]))
    columns = [*parse_header(["time"]), _UNUSED]
    for name, axis, unit in list(zip(_filled(names, len(axes)), axes, units, strict=False))[2:]:
        axis = axis.lower().removeprefix("t" if titles[start] == "objects" else "")
        columns.append(owned_column(name, axis, unit) if axis in [*"xyz"] else _UNUSED)
    try:
        hertz = parse_number(rate[0], set(), set())
        numbers = [int(cells[0]) for _, cells in frames]
        times = [repr((each - min(numbers)) / hertz) for each in numbers]
    except (ValueError, ZeroDivisionError):
        raise InputError("needs a rate, and whole frame numbers", file=file, line=line) from None
    timed = [(at, [time, *cells[1:]]) for time, (at, cells) in zip(times, frames, strict=True)]
    rows = _padded(timed, len(columns))
    return Layout(columns, line, rows, is_motion_capture=True, has_written_times=False)


def _ends_section(cells: list[str]) -> bool:
    """Returns whether a row ends a Vicon section, as the next title or a footer does."""
    return not is_number(cells[0]) and (not any(cells[1:]) or bool(_SUMMARY.fullmatch(cells[0])))


_UNUSED = Column("", "", "", None, "")


def _first_cells(rows: list[Row]) -> list[str]:
    return [cells[0].lower() for _, cells in rows]


def _filled(cells: list[str], width: int) -> list[str]:
    """Returns `width` cells, with each empty one filled from its left."""
    filled = [*cells, *[""] * width][:width]
    for at in range(1, width):
        filled[at] = filled[at] or filled[at - 1]
    return filled


def _padded(rows: list[Row], width: int) -> list[Row]:
    """Pads or cuts the rows to `width`, since some programs end a row at its last number."""
    return [(line, [*cells, *[""] * width][:width]) for line, cells in rows]
