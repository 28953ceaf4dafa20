"""Finds the header rows of a grid, and makes the column names from them."""

import itertools
import re
import statistics
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..grid import Grid, count, is_label, is_value, value_columns
from ..report import Note, TableError, join_first, name_rows, quote_row

_MAX_ROWS_SEARCHED = 100
_YEAR = re.compile(r"(19|20)\d\d")
_DATE = re.compile(r"\d+[-/年]\d.*|\d+\.\d+\.\d+|.*[A-Za-z]{3}[ -]\d+")
CAPTION = re.compile(r"#\s|[^:：]{1,30}(:(\s|$)|：)")
FOOTNOTE = re.compile(
    r"(?i)[*†#※]|```|\(?\d+ rows?\b|(notes?|sources?|generated|exported|printed|copyright|end of)\b|©"
    r"|备?注|说明|(数据|资料)?来源|制表|[^:：]{1,20}(:\s|：)"
)
_UNIT = re.compile(r"[(\[（].*[)\]）]|[%$€£¥元个件吨]|[万亿]元|°[CF]|[kmc]?[gm]|pcs|EUR|USD|GBP|CNY|RMB")


@dataclass
class Header:
    """The positions of the rows of column names, of the first row of data, and of any row of units."""

    rows: list[int]
    start: int
    units: list[int] = field(default_factory=list)


def find_header(grid: Grid, given: int | Sequence[int] | None, notes: list[Note]) -> Header:
    """Detect the header, unless `given` has its row numbers (from 1, or 0 for no header)."""
    if given is not None:
        return _given_header(grid, given)
    start = max(grid.header_hint or 0, grid.first_row)
    if not grid.has_header:
        return Header([], start)
    # A row of groups may stand directly above the row that the hint names.
    start -= start > grid.first_row and grid.counts[start - 1] == 1 and not grid.is_filled[0, start - 1]
    places = (start + np.flatnonzero(grid.counts[start : grid.end])[:_MAX_ROWS_SEARCHED]).tolist()
    if not places:
        raise TableError("The file is empty.")
    rows = grid.rows(places)
    first = _first_table_row(rows, places)
    if _is_data(rows[first], rows[first + 1 : first + 30], places[first], notes):
        return Header([], places[first])
    top = last = first
    while last - first < 3 and _follows(places, last + 1) and _is_subheader(grid, rows, places, last + 1):
        last += 1
    while last - top < 3 and _follows(places, top) and _is_group_row(grid, rows, places, top - 1):
        top -= 1
    header = Header(places[top : last + 1], places[last] + 1)
    if top < last:
        message = f"Joined {name_rows(header.rows)} into the column names."
        notes.append(Note("header", message, fix=[{"header_row": place + 1} for place in header.rows]))
    if _follows(places, last + 1) and _is_units(rows[last + 1], rows[last + 2 : last + 30]):
        header.units, header.start = [places[last + 1]], places[last + 1] + 1
    return header


def _given_header(grid: Grid, given: int | Sequence[int]) -> Header:
    if given == 0:
        return Header([], grid.first_row)
    numbers = list(given) if isinstance(given, list | tuple | range) else [given]
    places = sorted({number - 1 for number in numbers if isinstance(number, int)})
    if not places or len(places) < len(numbers) or places[0] < 0 or places[-1] >= grid.height:
        raise TableError(
            f"header_row={given!r} must be a row from 1 to {grid.height}, a list of them, or 0 for no header."
        )
    return Header(places, places[-1] + 1)


def _follows(places: list[int], index: int) -> bool:
    """Tell whether a row has a filled row directly above it."""
    return 0 < index < len(places) and places[index] == places[index - 1] + 1


def _first_table_row(rows: list[list[str]], places: list[int]) -> int:
    """Skip titles and export details, which are narrower than the table or read "Name: value"."""
    counts = list(map(count, rows))
    wide = [filled for filled in counts if filled > 1]
    if not wide:  # One column. Only an empty row can set a title apart.
        has_title = len(rows) > 2 and not _follows(places, 1) and _follows(places, 2)
        return int(has_title and is_label(max(rows[1])))
    usual = statistics.median_high(wide[len(wide) // 2 :])
    used = [position for position, cells in enumerate(zip(*rows, strict=True)) if any(cells)]

    def is_preamble(index: int) -> bool:
        cells = list(filter(None, rows[index]))
        if len(used) == 2 and not rows[index][used[0]] and is_label(cells[0]):
            return False  # The header of a labelled series.
        if cells[0].startswith("# ") and (
            len(cells) != usual
            or (rows[index + 1 :] and _labels_over_values(rows[index + 1], rows[index + 2 :]))
        ):
            return True
        if CAPTION.match(cells[0]) and (len(cells) < max(usual, 3) or all(map(CAPTION.match, cells))):
            return not (len(cells) == usual and cells[-1].endswith(":"))
        return len(cells) == 1 or len(cells) * 2 < usual

    first = next((index for index in range(len(rows)) if not is_preamble(index)), 0)
    for index in range(first + 1, min(first + 30, len(rows) - 1)):
        is_apart = not _follows(places, index)
        is_wider = counts[index] > max(counts[first:index]) and counts[index] >= usual
        if is_wider and not any(map(is_value, rows[index])):
            is_narrow = all(not any(row[used[0] + 2 :]) for row in rows[first:index])
            named = _labels_over_values(rows[index], rows[index + 1 : index + 30])
            if (is_apart and (is_narrow or named)) or named > (0 if is_narrow else 1):
                return index
    return first


def _labels_over_values(row: list[str], below: list[list[str]]) -> int:
    return sum(is_label(row[position]) for position in value_columns(below))


def is_names(row: list[str], below: list[list[str]]) -> bool:
    """Tell whether a row names columns of numbers or dates, in words or as a series such as years."""
    if any(map(is_value, row)):
        years = [int(cell) for cell in row if _YEAR.fullmatch(cell)] or [0]
        return (
            bool(value_columns(below))
            and _is_series(row, below)
            and max(years) - min(years) < 10 * len(years)
        )
    return _labels_over_values(row, below) > 0


def _is_data(row: list[str], below: list[list[str]], place: int, notes: list[Note]) -> bool:
    """Tell whether the first row is data rather than a header, and add a note if that is uncertain."""
    values = [cell for cell in row if is_value(cell)]
    if not values:
        others = [other for other in below if other != row]
        again = sum(bool(cell) and any(other[at] == cell for other in others) for at, cell in enumerate(row))
        if again * 2 >= count(row) and not value_columns(others):
            message = f"Took row {place + 1} as the header, but its words recur as data: {quote_row(row)}."
            notes.append(Note("header", message, is_warning=True, fix=[{"header_row": 0}]))
        return False
    named = _labels_over_values(row, below)
    if named >= len(values) or not below:
        return False
    if named or _is_series(row, below):
        message = f"Took row {place + 1} as the header, though it holds numbers or dates: {quote_row(row)}."
        notes.append(Note("header", message, fix=[{"header_row": 0}]))
        return False
    message = f"Found no header: row {place + 1} looks like data, {quote_row(row)}. names= names the columns."
    notes.append(Note("no_header", message, is_warning=True, fix=[{"header_row": place + 1}]))
    return True


def _is_series(row: list[str], below: list[list[str]]) -> bool:
    """Tell whether the row's values are years, dates or 1, 2, 3 above columns of something else."""
    places = [position for position, cell in enumerate(row) if is_value(cell)]
    values = [row[position] for position in places]
    under = [other[position] for other in below for position in places if is_value(other[position])]
    for pattern in (_YEAR, _DATE):
        if all(map(pattern.fullmatch, values)):
            return not under or sum(bool(pattern.fullmatch(cell)) for cell in under) * 2 < len(under)
    return len(values) > 2 and any(values == [str(n + base) for n in range(len(values))] for base in (0, 1))


def _spans(grid: Grid, place: int) -> list[tuple[int, int]]:
    return [(left, right) for top, left, _, right in grid.merged if top == place and left < right]


def _is_subheader(grid: Grid, rows: list[list[str]], places: list[int], index: int) -> bool:
    """Tell whether a row names columns that the row above only groups."""
    upper, row, below = rows[index - 1], rows[index], rows[index + 1 : index + 30]
    if any(map(is_value, row)) and not _is_series(row, below):
        return False
    if any(top < places[index] == bottom for top, _, bottom, _ in grid.merged if top >= places[index - 1]):
        return True
    if any(row[left] and row[right] for left, right in _spans(grid, places[index - 1]) if right < len(row)):
        return count(upper) > 1
    under_gap = [at for at in range(1, len(row)) if row[at] and upper[at] in ("", upper[at - 1])]
    grouped = [at for at in under_gap if any(upper[:at])]
    numeric = set(value_columns(below))
    return any(at in numeric and (is_label(row[at]) or is_value(row[at])) for at in grouped)


def _is_group_row(grid: Grid, rows: list[list[str]], places: list[int], index: int) -> bool:
    """Tell whether a row above the names groups them, and so is part of the header and not a title."""
    row, lower = rows[index], rows[index + 1]
    if any(map(CAPTION.match, row)):
        return False
    first = next(position for position, cell in enumerate(lower) if cell)
    if count(row) == 1 and any(row[: first + 1]):
        return False
    names = list(filter(None, lower))
    is_needed = len(set(names)) < len(names) or any(a and not b for a, b in zip(row, lower, strict=True))
    return is_needed or bool(_spans(grid, places[index]))


def _is_units(row: list[str], below: list[list[str]]) -> bool:
    numeric = value_columns(below)
    labels = [row[position] for position in numeric if is_label(row[position])]
    if not labels or any(map(is_value, row)):
        return bool(numeric) and set(row) <= {"", "-"}
    return all(map(_UNIT.fullmatch, labels)) or (len(labels) == count(row) > 1 and max(map(len, labels)) < 12)


def header_cells(grid: Grid, header: Header) -> list[str]:
    """Return a name, or "", for each column of the grid. A group's name goes before the names under it."""
    rows = grid.rows(header.rows)
    starts = {0}
    for place, row in zip(header.rows[:-1], rows, strict=False):
        spans = _spans(grid, place)
        starts |= {position for position, cell in enumerate(row) if cell}
        for at in range(1, len(row)):
            if spans:
                is_covered = any(left < at <= right for left, right in spans)
            else:
                is_covered = at not in starts and all(rows[-1][at - 1 : at + 1])
            if is_covered and not row[at]:
                row[at] = row[at - 1]
    if not rows:
        return [""] * len(grid.text)
    joined = (" ".join(part for part, _ in itertools.groupby(parts)) for parts in zip(*rows, strict=True))
    return [unicodedata.normalize("NFC", " ".join(name.replace("\ufeff", "").split())) for name in joined]


def unique_names(cells: dict[int, str], has_header: bool, notes: list[Note]) -> dict[int, str]:
    """Name blank columns `column_N`, and number repeated names. Both dicts are by column position."""
    names: dict[int, str] = {}
    taken, seen, made = set(cells.values()), set(), []
    suffixes: dict[str, int] = {}
    for order, (position, cell) in enumerate(cells.items(), 1):
        name = stem = cell or f"column_{order}"
        if not cell or cell in seen:
            while name in taken:
                suffixes[stem] = suffixes.get(stem, 1) + 1
                name = f"{stem}_{suffixes[stem]}"
            made.append(name)
        seen.add(cell)
        taken.add(name)
        names[position] = name
    if made and has_header:
        message = f"Blank or repeated column names became {join_first(made, 5)}; names= sets others."
        notes.append(Note("names", message))
    return names
