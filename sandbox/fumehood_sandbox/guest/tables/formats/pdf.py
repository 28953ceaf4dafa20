"""Reads the tables of a PDF with pdfplumber: ruled ones by their lines, and others by their aligned words."""

import copy
import functools
import io
import itertools
import logging
import re
import statistics
from collections.abc import Iterator
from typing import Any

import pdfplumber
from pdfminer.pdfdocument import PDFEncryptionError
from pdfplumber.utils import cluster_objects

from ..grid import Grid, count, is_value, join_continued, value_columns
from ..report import Note, TableError
from . import Reading, Sheet
from .aligned import Word, column_starts, cut

_SAMPLE_PAGES = 20
_NEW_TABLE = re.compile(r"(?i)(table|tabelle|tableau|exhibit|附?表) ?[\dIVX一二三四五六七八九十]")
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
    page = page.dedupe_chars()  # Bold type is often printed twice.
    words = page.extract_words(x_tolerance_ratio=0.15)
    for table in page.find_tables():
        rows = table.extract(x_tolerance_ratio=0.15)
        cells = [cell.split("\n") for row in rows for cell in row if cell]
        # Without rules between its rows, a table comes as one tall row.
        if (
            len(table.columns) > 1
            and cells
            and not any(len(cell) > 1 and all(map(is_value, cell)) for cell in cells[len(rows[0]) :])
        ):
            left, top, right, bottom = table.bbox
            words = [
                w
                for w in words
                if not (left <= w["x0"] < right and top <= (w["top"] + w["bottom"]) / 2 < bottom)
            ]
            above = [word for word in words if top - 50 < word["bottom"] < top + 2]
            title = " ".join(word["text"] for word in (_lines(above) or [[]])[-1])
            text = [[_unwrap(cell or "") for cell in row] for row in rows]
            yield top, Grid.of_values(text, merged=_merged(table), separator="", title=title)
    yield from _aligned_tables(_lines(words))


def _unwrap(cell: str) -> str:
    """Join a cell's lines. Chinese, and a number or date that was broken, take no space."""
    return re.sub(r"(?<=[\u3000-\u9fff])\n|\n(?=[\u3000-\u9fff])|(?<=\d[-,./])\n(?=\d)", "", cell).replace(
        "\n", " "
    )


def _merged(table: Any) -> list[tuple[int, int, int, int]]:
    lefts, tops = (sorted({cell[side] for cell in table.cells}) for side in (0, 1))
    ranges = (
        (
            tops.index(top),
            lefts.index(left),
            sum(y < bottom for y in tops) - 1,
            sum(x < right for x in lefts) - 1,
        )
        for left, top, right, bottom in table.cells
    )
    return [each for each in ranges if each[:2] != each[2:]]


def _lines(words: list[Any]) -> list[list[Any]]:
    return [sorted(line, key=lambda word: word["x0"]) for line in cluster_objects(words, "bottom", 3)]


def _aligned_tables(lines: list[list[Any]]) -> Iterator[tuple[float, Grid]]:
    """Yield the runs of lines whose words stand in columns, one of which holds numbers or dates."""
    if not lines:
        return
    size = statistics.median(word["height"] for line in lines for word in line)
    gap = 0.7 * size
    placed = [[Word(word["x0"], word["x1"], word["text"]) for word in line] for line in lines]
    runs: list[list[int]] = []
    for at in (at for at, line in enumerate(placed) if column_starts([line], gap)):
        last = runs[-1][-1] if runs else None
        # One or two short lines within a table are headings, or cells that wrap.
        is_near = (
            last is not None
            and at - last <= 3
            and all(
                lines[below][0]["top"] - lines[below - 1][0]["bottom"] < 2 * size
                for below in range(last + 1, at + 1)
            )
        )
        if is_near and not any(
            _NEW_TABLE.match(placed[i][0].text + " 1") for i in range(runs[-1][-1] + 1, at)
        ):
            runs[-1].append(at)
        else:
            runs.append([at])
    for run in runs:
        starts = column_starts([placed[at] for at in run], gap)
        # A title or a group's name may lie across the columns.
        starts = max(starts, column_starts([placed[at] for at in run[1:]], gap), key=len)
        rows = [_cut_phrases(placed[at], starts, gap) for at in range(run[0], run[-1] + 1)]
        if len(run) > 1 and starts and value_columns(rows[1:]):
            title = " ".join(word.text for word in placed[run[0] - 1]) if run[0] else ""
            title = "" if _PAGE_MARK.fullmatch(title) else title
            yield lines[run[0]][0]["top"], Grid.of_values(_join_wrapped(rows), separator="", title=title)


def _cut_phrases(line: list[Word], starts: list[float], gap: float) -> list[str]:
    """Cut a line into cells, keeping the words of a phrase together."""
    phrases = line[:1]
    for before, word in itertools.pairwise(line):
        if word.start - before.end < gap:
            phrases[-1] = Word(phrases[-1].start, word.end, f"{phrases[-1].text} {word.text}")
        else:
            phrases.append(word)
    return cut(phrases, starts)


def _join_wrapped(rows: list[list[str]]) -> list[list[str]]:
    """Add a line with nothing but words, and none in the first column, to the row above."""
    joined = rows[:1]
    for row in rows[1:]:
        if count(row) == 1 and not row[0] and not any(map(is_value, row)):
            joined[-1] = [
                _unwrap(f"{upper}\n{lower}".strip()) for upper, lower in zip(joined[-1], row, strict=True)
            ]
        else:
            joined.append(row)
    return joined
