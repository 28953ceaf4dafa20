"""Finds the columns of text that is laid out with spaces, as in a printed report or on a PDF's page."""

import bisect
import csv
import itertools
import re
import statistics
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..grid import is_label, is_value, value_columns

_GAP = re.compile(r"\s{2,}|[\t\u3000]")


class Word(NamedTuple):
    """A word, and where on its line it starts and ends."""

    start: float
    end: float
    text: str


def column_starts(lines: Sequence[Sequence[Word]], gap: float) -> list[float]:
    """Return where each column but the first starts: after a strip, `gap` or wider, that no word crosses."""
    words = sorted(itertools.chain(*lines))
    reached = itertools.accumulate((word.end for word in words), max)
    return [word.start for word, end in zip(words[1:], reached, strict=False) if word.start - end >= gap]


def cut(line: Iterable[Word], starts: Sequence[float]) -> list[str]:
    """Put each word of a line into the column in which it starts."""
    cells: list[list[str]] = [[] for _ in range(len(starts) + 1)]
    for word in line:
        cells[bisect.bisect(starts, word.start)].append(word.text)
    return [" ".join(cell) for cell in cells]


def find_splitter(lines: list[str], is_certain: bool) -> Callable[[str], list[str]] | None:
    """Return a function that splits a line at its spaces, or None if the lines seem to be one column."""
    comments = list(itertools.takewhile(lambda line: line.startswith("#"), lines))
    rest, names = lines[len(comments) :], None
    if rest and comments and any(map(is_value, rest[0].split())):
        if len(comments[-1].lstrip("#").split()) == len(rest[0].split()):  # The last comment has the names.
            names = comments.pop()
            rest.insert(0, names.replace("#", " ", 1))
        elif len(comments) == 1:  # A column's name, as in "#  Item".
            comments, rest = [], lines
    if (split := _find_splitter(rest, is_certain)) is None:
        return None
    return lambda line: [line] if line in comments else split(rest[0] if line == names else line)


def _find_splitter(lines: list[str], is_certain: bool) -> Callable[[str], list[str]] | None:
    wide = [line for line in lines if _GAP.search(line.strip())]
    if lines[1:] and lines[0].startswith(" ") and (wide or lines[0].split()[1:]) and lines[0] not in wide:
        # R and pandas print names flush right above their values, often only one space apart.
        names, values = ({word.end for word in _words(line)} for line in lines[:2])
        wide = lines if names < values else wide
    if len(wide) > 1 and len(wide) * 2 >= len(lines):
        # Chinese characters are two columns wide in a terminal, but most programs pad them as one.
        for words in (_words_on_screen, _words):
            if splitter := _by_position(wide[1:] if _is_title(wide, words) else wide, words):
                return splitter
        rows = list(map(_at_gaps, wide))
        if len(set(map(len, rows))) == 1 and (wide[0] == lines[0] or value_columns(rows[1:])):
            return _at_gaps
    return _at_spaces if is_certain else _by_spaces(lines)


def _by_spaces(lines: list[str]) -> Callable[[str], list[str]] | None:
    """Split at single spaces, if they divide columns rather than the words or digits of one value."""
    rows = list(map(_at_spaces, lines))
    width = statistics.mode(map(len, rows[::-1])) if rows else 0
    body = [row for row in rows if len(row) == width]
    # Lines of another length are titles and footnotes, or a header that R left one name short.
    others = [line for line, row in zip(lines, rows, strict=True) if len(row) != width]
    is_r = bool(rows) and len(rows[0]) == width - 1 > 1 and len(others) == 1 and any(map(is_value, rows[1]))
    has_names = is_r or not others or not any(map(is_value, body[0]))
    if width < 2 or len(body) < max(2, 2 * len(others)) or not has_names or not value_columns(body[1:]):
        return None
    is_one_value = is_value(lines[-1].strip()) and re.search(r"[^\d\s.,+-]", lines[-1])
    if is_one_value or any(re.fullmatch(r"[-\d ]+ 0\d\d[\d ,.]*", line) for line in lines):
        return None
    prose = (
        [] if is_r else [line for line in others if line == lines[0] or not any(map(is_value, line.split()))]
    )
    return lambda line: [line] if line in prose else _at_spaces(line)


def _is_title(lines: list[str], words: Callable[[str], Iterator[Word]]) -> bool:
    """Tell whether the first line hides columns that the other lines have, above a row of names."""
    placed = [list(words(line)) for line in lines]
    hides = all(len(column_starts(placed, gap)) < len(column_starts(placed[1:], gap)) for gap in (1, 2))
    return hides and all(map(is_label, _at_gaps(lines[1])))


def _by_position(
    lines: list[str], words: Callable[[str], Iterator[Word]]
) -> Callable[[str], list[str]] | None:
    placed = [list(words(line)) for line in lines]
    starts, wide = column_starts(placed, 1), column_starts(placed, 2)
    rows = [cut(line, starts) for line in placed]

    def divides(at: int) -> bool:
        """Tell whether a single space divides two columns, rather than the words of one."""
        below = [row[at + 1] for row in rows[1:]], [row[at] for row in rows[1:]]
        has_values = any(is_value(cells[0]) for cells in below) or all(below[0])
        is_named = rows[0][at] or (at == 0 and all(below[1]))  # Row names have no name above them.
        return bool(is_named and rows[0][at + 1] and all(map(any, below)) and has_values)

    def is_own_name(at: int) -> bool:
        """Tell whether a name stands wholly to the left of its right-aligned values."""
        return bool(rows[0][at]) and not rows[0][at + 1] and not any(row[at] for row in rows[1:])

    starts = [
        start for at, start in enumerate(starts) if (start in wide or divides(at)) and not is_own_name(at)
    ]

    def split(line: str) -> list[str]:
        found = []
        for word in words(line):
            crossed = starts[bisect.bisect(starts, word.start) : bisect.bisect_left(starts, word.end)]
            # Numbers grow to the left, beyond those in the first lines. Titles and footnotes run across.
            if crossed and not is_value(word.text):
                return _at_gaps(line)
            found.append(word._replace(start=crossed[0]) if crossed else word)
        return cut(found, starts)

    is_complete = all(len(_at_gaps(line)) <= len(list(filter(None, split(line)))) for line in lines)
    return split if starts and is_complete else None


def _words(line: str) -> Iterator[Word]:
    return (Word(*found.span(), found[0]) for found in re.finditer(r"\S+", line.expandtabs()))


def _words_on_screen(line: str) -> Iterator[Word]:
    if line.isascii():
        return _words(line)
    widths = (1 + (unicodedata.east_asian_width(letter) in "WF") for letter in line.expandtabs())
    places = [0, *itertools.accumulate(widths)]
    return (Word(places[int(word.start)], places[int(word.end)], word.text) for word in _words(line))


def _at_gaps(line: str) -> list[str]:
    return _GAP.split(line.strip())


def _at_spaces(line: str) -> list[str]:
    if '"' not in line:
        return line.split()
    return next(csv.reader([line.strip().replace("\t", " ")], delimiter=" ", skipinitialspace=True))
