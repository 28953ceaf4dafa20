"""Reads the tables of a PDF with pdfplumber: ruled ones by their lines, and others by their aligned words."""

import copy
import functools
import io
import itertools
import logging
import re
import statistics
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import pdfplumber
from pdfminer.pdfdocument import PDFEncryptionError
from pdfplumber.utils import cluster_objects

from ..grid import Grid, as_superscript, count, is_value, join_continued, value_columns
from ..report import Note, TableError
from . import Reading, Sheet
from .aligned import Word, column_starts, cut

_SAMPLE_PAGES = 20
# The space between columns, as a share of the type's size. That between words is about 0.25.
_GAP, _NARROW_GAP = 0.7, 0.32
_NEW_TABLE = re.compile(r"(?i)(table|tabelle|tableau|exhibit|附?表) ?[\dIVX一二三四五六七八九十]")
_LEADER = re.compile(r"[.…]{4,}|\.")
_PAGE_MARK = re.compile(r"(?i)[-– ]*(page ?|第 ?)?\d+( ?(of|/) ?\d+| ?页.*)?[-– ]*")
# pdfminer logs every oddity of a font, which would land in the cell's output.
logging.getLogger("pdfminer").setLevel(logging.ERROR)


def read_pdf(reading: Reading) -> list[Sheet]:
    """Read a PDF's tables. One that runs over several pages is joined."""
    grids, pages = _read(reading.source.read()[0], reading.rows and _SAMPLE_PAGES)
    grids = [copy.copy(grid) for grid in grids]
    if reading.rows and pages > _SAMPLE_PAGES:
        reading.notes.append(Note("pages", f"Read only the first {_SAMPLE_PAGES} of {pages:,} pages."))
        grids[-1].rows_estimated = grids[-1].height
    return [Sheet(lambda: grids)]


@functools.lru_cache(maxsize=1)  # A page takes a tenth of a second, and tables are loaded one by one.
def _read(data: bytes, limit: int | None) -> tuple[list[Grid], int]:
    grids: list[Grid] = []
    has_text = may_continue = False
    try:
        with pdfplumber.open(io.BytesIO(data)) as document:
            pages = len(document.pages)
            for page in document.pages[:limit]:
                has_text |= bool(page.chars)
                found = [grid for _, grid in sorted(_page_tables(page), key=lambda each: each[0])]
                if found and may_continue:
                    found[0].may_continue = not _NEW_TABLE.match(found[0].title) or "续" in found[0].title
                    found[0].may_continue |= "continued" in found[0].title.lower()
                grids, may_continue = grids + found, bool(found)
                page.close()
    except Exception as error:  # pdfminer fails in many ways on a damaged file.
        if any(isinstance(cause, PDFEncryptionError) for cause in (error, *error.args)):
            raise TableError("The PDF has a password. Save a copy without one.") from None
        raise TableError(f"The PDF is damaged ({error}). Export it again.") from None
    if not has_text:
        raise TableError("The PDF has no text, and is probably a scan. It needs OCR first.")
    if not grids:
        where = f"the first {limit} pages of " if limit and pages > limit else ""
        raise TableError(f"Found no table in {where}this PDF. Read its text with pypdf.")
    return join_continued(grids), pages


def _page_tables(page: Any) -> Iterator[tuple[float, Grid]]:
    """Yield each table of a page, after the height at which it starts."""
    _mark_superscripts(page.chars)
    page = page.dedupe_chars().filter(lambda each: not _is_shading(each))  # Bold type is often printed twice.
    words = [
        word for word in page.extract_words(x_tolerance_ratio=0.15) if not _LEADER.fullmatch(word["text"])
    ]
    for table in page.find_tables():
        rows = [[cell or "" for cell in row] for row in table.extract(x_tolerance_ratio=0.15)]
        # Without rules between its rows, a table comes as one tall row.
        is_tall = any(
            "\n" in cell and all(map(is_value, cell.split("\n"))) for row in rows[1:] or rows for cell in row
        )
        if len(table.columns) > 1 and any(map(any, rows)) and not is_tall:
            left, top, right, bottom = table.bbox
            words = [
                w
                for w in words
                if not (left <= w["x0"] < right and top <= w["top"] + w["height"] / 2 < bottom)
            ]
            above = _lines([word for word in words if top - 50 < word["bottom"] < top + 2])
            title = " ".join(word["text"] for line in above[-1:] for word in line)
            text = [list(map(_unwrap, row)) for row in rows]
            yield top, Grid.of_values(text, merged=_merged(table), separator="", title=title)
    if words:
        spaces = {(round(char["x0"]), round(char["top"])) for char in page.chars if char["text"] == " "}
        yield from _aligned_tables(_lines(words), spaces)


def _mark_superscripts(chars: list[Any]) -> None:
    """Rewrite the digits that are set small and high, directly after other text."""
    base = None
    for before, char in itertools.pairwise(chars):
        base = base or before
        is_raised = 0.15 < (base["bottom"] - char["bottom"]) / (base["size"] or 1) < 0.8
        if is_raised and char["size"] < 0.85 * base["size"] and abs(char["x0"] - before["x1"]) < char["size"]:
            char["text"] = as_superscript(char["text"])
        else:
            base = None


def _is_shading(shape: Any) -> bool:
    """Tell whether a shape only colours a cell. Its edges would cut a striped table into pieces."""
    is_area = shape["object_type"] in ("rect", "curve") and min(shape["width"], shape["height"]) > 3
    return bool(is_area and not shape["stroke"])


def _unwrap(cell: str) -> str:
    """Join a cell's lines. Chinese, and a number or date that was broken, take no space."""
    joined = re.sub(r"(?<=[\u3000-\u9fff])\n|\n(?=[\u3000-\u9fff])|(?<=\d[-,./])\n(?=\d)", "", cell)
    return joined.replace("\n", " ")


def _merged(table: Any) -> list[tuple[int, int, int, int]]:
    lefts, tops = (sorted({cell[side] for cell in table.cells}) for side in (0, 1))
    ranges = (
        (tops.index(top), lefts.index(left), bisect_left(tops, bottom) - 1, bisect_left(lefts, right) - 1)
        for left, top, right, bottom in table.cells
    )
    return [each for each in ranges if each[:2] != each[2:]]


def _lines(words: list[Any]) -> list[list[Any]]:
    return [sorted(line, key=lambda word: word["x0"]) for line in cluster_objects(words, "bottom", 3)]


def _aligned_tables(lines: list[list[Any]], spaces: set[tuple[int, int]]) -> Iterator[tuple[float, Grid]]:
    """Yield the runs of lines whose words stand in columns, one of which holds numbers or dates."""
    size = statistics.median(word["height"] for line in lines for word in line)
    placed = [[Word(word["x0"], word["x1"], word["text"]) for word in line] for line in lines]
    # Where the page has real spaces between its words, even the narrowest gap without one divides cells.
    narrow = (0.1 if spaces else _NARROW_GAP) * size
    for at, line in enumerate(lines):
        ends = {word["x1"] for word in line if (round(word["x1"]), round(word["top"])) in spaces}
        placed[at] = _phrases(placed[at], _GAP * size, ends)
    phrases = [_phrases(line, _GAP * size) for line in placed]
    runs: list[list[int]] = [[]]
    for at, line in enumerate(phrases):
        run = runs[-1]
        # A short line within a table is a heading, or the rest of a cell that wraps.
        is_short = (
            run and line[0].end - line[0].start < (placed[run[0]][-1].end - placed[run[0]][0].start) / 2
        )
        is_row = len(line) > 1 or (is_short and not _NEW_TABLE.match(line[0].text))
        if run and not (is_row and lines[at][0]["top"] - lines[at - 1][0]["bottom"] < 2 * size):
            runs.append(run := [])
        if run or len(line) > 1:
            run.append(at)
    for run in filter(None, runs):
        body = [at for at in run if len(phrases[at]) > 1 and any(is_value(word.text) for word in placed[at])]
        body = body[1:] if len(body) > 1 and body[0] == run[0] else body  # Names may be years.
        starts = _column_starts([placed[at] for at in body], narrow, size) if body else []
        if len(run) < 2 or not starts:
            continue
        # Names are often aligned otherwise than the values below them, so they go by their order if they can.
        names = [[phrase.text for phrase in phrases[at]] for at in run if at < body[0]]
        if len(names[0] if names else ()) > len(starts) + 1:  # Some column is empty on this page.
            starts = max(starts, column_starts([phrases[at] for at in (run[0], *body)], _GAP * size), key=len)
        rows = []
        for order, at in enumerate(run):
            if at in body:
                rows.append(cut(placed[at], starts))
            elif at < body[0] and len(names[order]) == len(starts) + 1:
                rows.append(names[order])
            else:
                rows.append(cut(_by_ends(phrases[at]), [start - size for start in starts]))
        while count(rows[-1]) == 1 and rows[-1][0]:  # It belongs to what follows.
            rows.pop()
        if value_columns(rows[1:]):
            title = phrases[run[0] - 1][0].text if run[0] and len(phrases[run[0] - 1]) == 1 else ""
            title = "" if _PAGE_MARK.fullmatch(title) else title
            yield lines[run[0]][0]["top"], Grid.of_values(_join_wrapped(rows), separator="", title=title)


def _column_starts(body: list[list[Word]], narrow: float, size: float) -> list[float]:
    """Return where columns start. A narrow gap counts only beside a column of numbers or dates."""
    starts, wide = column_starts(body, narrow), column_starts(body, _GAP * size)
    numeric = value_columns([cut(line, starts) for line in body]) if len(body) > 2 else []
    return [start for at, start in enumerate(starts) if start in wide or at in numeric]


def _phrases(line: list[Word], gap: float, ends: set[float] | None = None) -> list[Word]:
    """Join the words that are less than `gap` apart; with `ends`, only after those that end there."""
    phrases = line[:1]
    for before, word in itertools.pairwise(line):
        is_close = word.start - before.end < gap and (ends is None or before.end in ends)
        if is_close or before.text in "$€£¥":  # Accounts set the currency at the left of the column.
            phrases[-1] = Word(phrases[-1].start, word.end, f"{phrases[-1].text} {word.text}")
        else:
            phrases.append(word)
    return phrases


def _by_ends(phrases: list[Word]) -> list[Word]:
    """Place phrases by their right ends, since a name above numbers often starts to the left of them."""
    moved = [phrase._replace(start=(phrase.start + 3 * phrase.end) / 4) for phrase in phrases]
    return moved if len(phrases) > 1 else phrases


def _join_wrapped(rows: list[list[str]]) -> list[list[str]]:
    """Add a line with nothing but words, and none in the first column, to the row of data above it."""
    joined = rows[:1]
    for row in rows[1:]:
        is_below_data = any(map(is_value, joined[-1])) and (joined[1:] or count(row) == 1)
        if is_below_data and not row[0] and not any(map(is_value, row)):
            joined[-1] = [_unwrap(f"{a}\n{b}".strip()) for a, b in zip(joined[-1], row, strict=True)]
        else:
            joined.append(row)
    return joined
