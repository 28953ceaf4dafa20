"""Divides a grid that holds several tables, one above another or side by side."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from ..grid import Grid, count, is_label, is_value, pick, value_columns
from .headers import CAPTION, FOOTNOTE, is_names
from .totals import MAY_END_TABLE

_MAX_STARTS = 1000
_MAX_FIGURES = 12
_MAX_TITLE_ROWS = 3
_NEXT_PAGE = re.compile(r"(?i)\bpage\b|\bcontinued\b|第 ?\d+ ?页|续")
_FIGURE = re.compile(r"(?i)(number|count|share|percent(age)?) of |median\b|.+(总数|总额|人数|占比)$")
_NUMBER = re.compile(r"[-+(]?\D?[\d.,]+\D{0,2}")
_DETAIL = re.compile(
    r"(?i)(account|report|statement|period|from|to|(start |end )?date|currency"
    r"|created|prepared|exported|generated)\b"
    r"|.*(账号|户名|日期|时间|期间|单位|币种)$"
)
# Words that stand for a value, and never name a column.
_NO_NAME = re.compile(r"(?i)pending|unknown|absent|missing|tb[acd]|n\.a\.|not \w+|[暂]?无|未知|待定|缺考")


@dataclass
class _Band:
    """The rows of one table: from `top`, which may be a title, with its header at or below `start`."""

    top: int
    start: int
    is_figures: bool = False
    is_minor: bool = False


def split(grid: Grid) -> list[Grid]:
    """Return a view of the grid for each of its tables, in reading order."""
    if not grid.counts.any():
        return []
    bands = (band for strip in _side_by_side(grid) for band in _stacked(strip))
    return [table for band in bands for table in _side_by_side(band)]


def _stacked(grid: Grid) -> list[Grid]:
    starts = _starts(grid)
    bands = [_Band(grid.first_row, starts[0] if starts else grid.first_row)]
    hint = None
    for start, end in itertools.pairwise([*starts[1:], grid.end]):
        last, top = bands[-1], _top(grid, start)
        above, rows = _wide_rows(grid, last.start, start, last=True), _wide_rows(grid, start, end)
        if _starts_table(grid, last, above, rows, top, start, end):
            first = _wide_rows(grid, last.start, start)
            last.is_minor = last.is_minor or (len(bands) == 1 and not _is_clear_table(first))
            if len(bands) == 1 and last.is_minor and _is_preamble(first, is_apart=grid.counts[start - 1] < 2):
                hint, bands = start, [_Band(last.top, start)]
            else:
                bands.append(_Band(top, start))
        elif not last.is_figures and not grid.counts[top - 1] and _are_figures(above, rows):
            # Rows of the table that follow would show that these are only rows with gaps.
            after = _wide_rows(grid, end, min(end + 2, grid.end))
            if not after or not any(map(is_value, after[0])):
                bands.append(_Band(top, start, is_figures=True, is_minor=True))
    bottoms = [*(band.top for band in bands[1:]), grid.end]
    bands += [
        each for band, bottom in zip(bands, bottoms, strict=True) for each in _lists(grid, band.start, bottom)
    ]
    bands.sort(key=lambda band: band.top)
    views = [grid.view(*edges) for edges in itertools.pairwise([*(band.top for band in bands), grid.end])]
    for band, view in zip(bands, views, strict=True):
        view.header_hint = hint if band is bands[0] else band.start
        view.has_header, view.is_minor = not band.is_figures, band.is_minor
    return views


def _starts(grid: Grid) -> list[int]:
    """Return the rows that may start a table: wide ones below an empty row, a title or narrower rows."""
    counts = np.pad(grid.counts[grid.first_row : grid.end], 2)
    before, above, own, below = counts[:-4], counts[1:-3], counts[2:-2], counts[3:-1]
    is_apart = (own > 1) & (above < 2)
    is_wider = (above > 1) & (above == before) & (own > above) & (own == below) & (own == counts[4:])
    apart, doubtful = (grid.first_row + np.flatnonzero(each) for each in (is_apart, is_wider))
    if len(apart) > _MAX_STARTS:  # The rows of one table are set apart by empty ones.
        apart, doubtful = apart[:1], np.union1d(apart[1:], doubtful)
    for text in grid.text:  # Names are words.
        if len(doubtful):
            doubtful = doubtful[~pc.match_substring_regex(pick(text, doubtful), r"^\W*\d").to_numpy()]
    return list(map(int, np.union1d(apart, doubtful)[:_MAX_STARTS]))


def _lists(grid: Grid, start: int, bottom: int) -> Iterator[_Band]:
    """Yield the tables of one column, such as a list of names, that follow a table after an empty row."""
    wide = start + np.flatnonzero(grid.counts[start:bottom] > 1)
    if len(wide) < 2:
        return
    lone = wide[-1] + 1 + np.flatnonzero(grid.counts[wide[-1] + 1 : bottom])
    for run in np.split(lone, np.flatnonzero(np.diff(lone) > 1) + 1):
        if len(run) > _MAX_TITLE_ROWS and not grid.counts[run[0] - 1]:
            cells = list(map(max, grid.rows(run[:20])))
            if not any(len(cell) > 60 or FOOTNOTE.match(cell) or cell.endswith("。") for cell in cells):
                yield _Band(int(run[0]), int(run[0]), is_minor=True)


def _wide_rows(grid: Grid, top: int, bottom: int, *, last: bool = False) -> list[list[str]]:
    """Return the first, or the last, few rows of several cells."""
    top, bottom = (max(top, bottom - 200), bottom) if last else (top, min(bottom, top + 200))
    places = top + np.flatnonzero(grid.counts[top:bottom] > 1)
    return grid.rows(places[-20:] if last else places[:20])


def _top(grid: Grid, start: int) -> int:
    """Return the row of the title above a table's first wide row, or that row if it has no title."""
    top = end = start - int(start > 1 and not grid.counts[start - 1])
    while top > grid.first_row and grid.counts[top - 1] == 1 and end - top <= _MAX_TITLE_ROWS:
        top -= 1
    # Beyond an empty row, a list or a footnote belongs to what is above.
    is_foreign = end < start and (
        top == end or end - top > _MAX_TITLE_ROWS or FOOTNOTE.match(_title(grid, top, end))
    )
    return start if is_foreign else top


def _title(grid: Grid, top: int, start: int) -> str:
    return " ".join(max(row) for row in grid.rows(range(top, start)[-4:])).strip()


def _starts_table(
    grid: Grid, last: _Band, above: list[list[str]], rows: list[list[str]], top: int, start: int, end: int
) -> bool:
    """Tell whether `rows` begin with the names of a new table, rather than go on with the last one."""
    title, is_apart = _title(grid, top, start), not grid.counts[top - 1] or not grid.counts[start - 1]
    heads = _wide_rows(grid, last.start, start)[:4]
    if rows[0] in heads:
        # The same names again start a new page, unless they have a title of their own.
        is_titled = bool(title) and title not in _title(grid, last.top, last.start) and is_apart
        return is_titled and not _NEXT_PAGE.search(title) and not any(map(is_value, rows[0][:1]))
    below = rows[1:] or _wide_rows(grid, end, min(end + 20, grid.end))
    if not below or any(map(_NO_NAME.fullmatch, rows[0])):
        return False
    numeric = value_columns(above[1:] or above)
    is_misfit = any(is_label(rows[0][at]) for at in numeric)
    if is_names(rows[0], below):
        # A lone year may be an amount, unless the last header had one too.
        if sum(map(is_value, rows[0])) == 1:
            return is_apart and any(map(is_value, heads[0])) and is_names(heads[0], heads[1:])
        return is_misfit or is_apart or (bool(title) and not numeric)
    if any(map(is_value, rows[0])):
        return False
    width, usual = max(map(count, rows)), max(map(count, above))
    is_full = len(rows) > 1 and count(rows[0]) == width and not any(map(FOOTNOTE.match, rows[0]))
    return is_apart and is_full and (is_misfit or width > usual or (bool(title) and width < usual))


def _is_clear_table(rows: list[list[str]]) -> bool:
    """Tell whether the rows are surely a table, rather than details such as an account's, or key figures."""
    if len(rows) < 2 or _share_of_details(rows, CAPTION) >= 0.5:
        return False
    if count(rows[0]) > 2 and not any(map(is_value, rows[0])):
        return is_names(rows[0], rows[1:]) or len(rows) > 2
    return len(rows) > 10 or (
        is_names(rows[0], rows[1:]) and all(any(map(_NUMBER.fullmatch, row)) for row in rows[1:])
    )


def _is_preamble(rows: list[list[str]], is_apart: bool) -> bool:
    """Tell whether rows that are no clear table only describe the table below them."""
    return len(rows) < 2 or not is_apart or _share_of_details(rows, CAPTION, _DETAIL) >= 0.5


def _share_of_details(rows: list[list[str]], *patterns: re.Pattern[str]) -> float:
    labels = [next(filter(None, row)) for row in rows]
    return sum(any(pattern.match(label) for pattern in patterns) for label in labels) / len(labels)


def _are_figures(above: list[list[str]], rows: list[list[str]]) -> bool:
    """Tell whether the rows are labelled figures, such as "Number of cases, 5200", and not the table's."""
    data = above[1:]
    if len(data) < 2 or len(rows) > _MAX_FIGURES or not rows or MAY_END_TABLE.search(rows[0][0]):
        return False
    numeric = value_columns(data)
    usual = [at for at, cells in enumerate(zip(*data, strict=True)) if all(cells)]

    def is_figure(row: list[str]) -> bool:
        label, value, *_ = filter(None, row)
        is_misfit = not all(row[at] for at in usual) or any(is_label(row[at]) for at in numeric)
        is_phrase = " " in label or (len(label) > 3 and not label.isascii())
        is_named = _FIGURE.match(label) and not any(_FIGURE.match(other[0]) for other in data)
        return (
            is_label(label)
            and is_value(value)
            and not FOOTNOTE.match(label)
            and bool(is_named or (is_misfit and is_phrase))
        )

    return all(map(is_figure, rows))


def _side_by_side(grid: Grid) -> Iterator[Grid]:
    filled = grid.is_filled[:, grid.first_row : grid.end]
    used = np.flatnonzero(filled.any(axis=1))
    groups = np.split(used, np.flatnonzero(np.diff(used) > 1) + 1)
    edges = [0]
    for before, group in itertools.pairwise(groups if len(groups) < 100 else ()):
        left, right = grid.columns(edges[-1], before[-1] + 1), grid.columns(group[0], group[-1] + 1)
        if _are_apart(left, right):
            edges.append(int(group[0]))
    if len(edges) == 1:
        yield grid
    else:
        yield from (grid.columns(*edge) for edge in itertools.pairwise([*edges, len(grid.text)]))


def _are_apart(left: Grid, right: Grid) -> bool:
    """Tell two tables from one that has an empty column in it."""
    places = [
        left.first_row + np.flatnonzero(side.counts[side.first_row : side.end] > 1) for side in (left, right)
    ]
    if min(map(len, places)) < 2:
        return False
    ours, theirs = left.rows(places[0][:30]), right.rows(places[1][:30])
    if not any(map(is_label, theirs[0])):
        return False
    first = next(at for at, cells in enumerate(zip(*ours, strict=True)) if any(cells))
    if ours[0][first] == next(filter(None, theirs[0])):  # The same names again.
        return True
    keys, numeric = [row[0] for row in theirs[1:]], value_columns(theirs[1:])
    is_unbroken = np.ptp(places[1]) + 1 == len(places[1])
    if abs(len(places[0]) - len(places[1])) > 1 and is_unbroken and 0 not in numeric:
        return True
    # Each side has its own labels, followed only by numbers.
    filled = [at for at, cell in enumerate(ours[0]) if cell]
    is_keyed = numeric == list(range(1, len(theirs[0]))) and len(set(keys)) == len(keys)
    return is_keyed and [at for at in value_columns(ours[1:]) if at != filled[0]] == filled[1:] != []
