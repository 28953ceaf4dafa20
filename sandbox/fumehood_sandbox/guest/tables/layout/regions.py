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
_NEXT_PAGE = re.compile(r"(?i)\bpage\b|\bcontinued\b|第 ?\d+ ?页|续")
_FIGURE = re.compile(r"(?i)(number|count|share|percent(age)?) of |median\b|.+(总数|总额|人数|占比)$")
_NUMBER = re.compile(r"[-+(]?\D?[\d.,]+\D{0,2}")


@dataclass
class _Band:
    """The rows of one table: from `top`, which may be a title, with `start` as its first wide row."""

    top: int
    start: int
    is_figures: bool = False


def split(grid: Grid) -> list[Grid]:
    """Return a view of the grid for each of its tables, in reading order."""
    if not grid.counts.any():
        return []
    bands = (band for strip in _side_by_side(grid) for band in _stacked(strip))
    return [table for band in bands for table in _side_by_side(band)]


def _stacked(grid: Grid) -> Iterator[Grid]:
    starts = _starts(grid)
    bands: list[_Band] = []
    for start, end in itertools.pairwise([*starts, grid.end]):
        if not bands:
            bands.append(_Band(grid.first_row, start))
            continue
        last, above = bands[-1], _wide_rows(grid, bands[-1].start, start, last=True)
        rows = _wide_rows(grid, start, max(end, start + 1))
        top = _top(grid, start)
        if _starts_table(grid, last, above, rows, top, start, end):
            if len(bands) == 1 and not _is_table(_wide_rows(grid, last.start, start)):
                last.start = start  # What came before was a preamble.
                grid.header_hint = start
            else:
                bands.append(_Band(top, start))
        elif not last.is_figures and not grid.counts[top - 1] and _are_figures(above, rows):
            # Rows of the table that follow would show that these are only rows with gaps.
            after = _wide_rows(grid, end, min(end + 2, grid.end))
            if not after or not any(map(is_value, after[0])):
                bands.append(_Band(top, start, is_figures=True))
    if len(bands) < 2:
        yield grid
        return
    for band, bottom in zip(bands, [*(each.top for each in bands[1:]), grid.end], strict=True):
        view = grid.view(band.top, bottom)
        view.header_hint, view.has_header = (
            (band.start if band is not bands[0] else grid.header_hint),
            not band.is_figures,
        )
        yield view


def _starts(grid: Grid) -> list[int]:
    """Return the rows that may start a table: those of several cells, below an empty row or a title."""
    is_wide = grid.counts > 1
    is_wide[: grid.first_row] = is_wide[grid.end :] = False
    starts = np.flatnonzero(is_wide & ~np.concatenate([[False], is_wide[:-1]]))
    if (
        len(starts) > _MAX_STARTS
    ):  # Rows are set apart by empty ones. Only those without numbers may be names.
        has_number = [
            pc.match_substring_regex(pick(text, starts), r"^\W*\d").to_numpy() for text in grid.text
        ]
        starts = np.union1d(starts[:1], starts[~np.logical_or.reduce(has_number)])
    return list(map(int, starts[:_MAX_STARTS]))


def _wide_rows(grid: Grid, top: int, bottom: int, *, last: bool = False) -> list[list[str]]:
    """Return the first, or the last, few rows of several cells."""
    top, bottom = (max(top, bottom - 200), bottom) if last else (top, min(bottom, top + 200))
    places = top + np.flatnonzero(grid.counts[top:bottom] > 1)
    return grid.rows(places[-20:] if last else places[:20])


def _top(grid: Grid, start: int) -> int:
    """Return the row of the title above a table's first wide row, or that row if it has no title."""
    top = start - int(not grid.counts[start - 1] and start > 1 and grid.counts[start - 2] == 1)
    while top > 0 and grid.counts[top - 1] == 1 and start - top < 4:
        top -= 1
    is_note = top < start and FOOTNOTE.match(max(grid.rows([top])[0])) and not grid.counts[start - 1]
    return start if is_note or not grid.counts[top] else top


def _title(grid: Grid, top: int, start: int) -> str:
    return " ".join(max(row) for row in grid.rows(range(top, start)[-4:])).strip()


def _starts_table(
    grid: Grid, last: _Band, above: list[list[str]], rows: list[list[str]], top: int, start: int, end: int
) -> bool:
    """Tell whether `rows` begin with the names of a new table, rather than go on with the last one."""
    title, is_apart = _title(grid, top, start), not grid.counts[top - 1] or not grid.counts[start - 1]
    if rows[0] in _wide_rows(grid, last.start, start)[:4]:
        # The same names again start a new page, unless they have a title of their own.
        is_titled = bool(title) and title not in _title(grid, last.top, last.start) and is_apart
        return is_titled and not _NEXT_PAGE.search(title) and not any(map(is_value, rows[0][:1]))
    below = rows[1:] or _wide_rows(grid, end, min(end + 20, grid.end))
    if not below or (any(map(is_value, rows[0])) and not is_names(rows[0], below)):
        return False
    numeric = value_columns(above[1:] or above)
    is_misfit = any(is_label(rows[0][at]) for at in numeric)
    if is_names(rows[0], below):
        return is_misfit or is_apart or not numeric
    width, usual = max(map(count, rows)), max(map(count, above))
    is_full = len(rows) > 1 and count(rows[0]) == width and not any(map(FOOTNOTE.match, rows[0]))
    return is_apart and is_full and (is_misfit or width > usual or (bool(title) and width < usual))


def _is_table(rows: list[list[str]]) -> bool:
    """Tell a small table from a preamble, such as an account's details."""
    if len(rows) < 2 or sum(bool(CAPTION.match(next(filter(None, row)))) for row in rows) * 2 >= len(rows):
        return False
    numbers = sum(any(map(_NUMBER.fullmatch, row)) for row in rows)
    if count(rows[0]) > 2:
        return is_names(rows[0], rows[1:]) or len(rows) > 2
    return numbers >= max(2, len(rows) - 1) or len(rows) > 10


def _are_figures(above: list[list[str]], rows: list[list[str]]) -> bool:
    """Tell whether the rows are labelled figures, such as "Number of cases, 5200", and not the table's."""
    data = above[1:]
    if len(data) < 2 or len(rows) > _MAX_FIGURES or all(MAY_END_TABLE.search(row[0]) for row in rows[:1]):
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
    names = [next(filter(None, rows[0])) for rows in (ours, theirs)]
    keys = [row[0] for row in theirs[1:]]
    numeric = value_columns(theirs[1:])
    if names[0] == names[1] and ours[0].index(names[0]) == next(
        at for at, cells in enumerate(zip(*ours, strict=True)) if any(cells)
    ):
        return True
    if (
        abs(len(places[0]) - len(places[1])) > 1
        and np.ptp(places[1]) + 1 == len(places[1])
        and 0 not in numeric
    ):
        return True
    # Each side has its own labels, followed only by numbers.
    filled = [at for at, cell in enumerate(ours[0]) if cell]
    is_keyed = numeric == list(range(1, len(theirs[0]))) and len(set(keys)) == len(keys)
    return is_keyed and [at for at in value_columns(ours[1:]) if at != filled[0]] == filled[1:] != []
