"""Finds total and subtotal rows. A label makes a row a candidate, and the arithmetic decides."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns.cells import chunks_of, mask
from ..columns.plain import matches_whole
from ..grid import Grid, is_value, map_columns, pick

_CJK = r"[合总總小共累総][\s　]*[计計]|汇总|匯總|总和|합계|소계|총계"
_WORDS = (
    r"(?:sub-?|sous-)?total(?:s|es?)?|totaux|totaal|sum|summe|suma|gesamt(?:summe)?|zwischensumme|insgesamt"
)
_LABEL = rf"(?i)\b(?:{_WORDS})\b|{_CJK}|итого|всего"
_CERTAIN = re.compile(rf"(?i)(?:grand |sub[- ]?)totals?|(?:gesamt|zwischen)summe|итого|{_CJK}")
_LIKELY = re.compile(rf"(?i){_WORDS}|всего")  # "Total" is also a company.
_MEAN = re.compile(r"(?i)average|mean|avg|平均值?|均值")
# These count only in the last rows, and only if the numbers add up.
_CLOSING = re.compile(
    r"(?i)all|overall|combined|alle|ensemble|totalt|summa|i alt|yhteensä|celkem|spolu|razem|ogółem|összesen"
    r"|ukupno|skupaj|(?:genel )?toplam|jumlah|tổng(?: cộng)?|σύνολο|разом|всього|общо|المجموع|รวม"
    r"|[总總][数數额額量体]|全[部国國省市年体]|[计計]|전체"
)
MAY_END_TABLE = re.compile(
    rf"{_LABEL}|\b(?:average|mean|avg)\b|平均|均值|(?<!\w)(?<!\w )(?:{_CLOSING.pattern[4:]})(?! ?\w)"
)
"""Finds the label of a total or a mean."""
_STEMS = (b"tota", b"sum", b"gesamt")
LABEL_COLUMNS = 3
_LAST_ROWS = 5
_MAX_GROUPS = 500


@dataclass
class Totals:
    """The positions in the grid of the rows that are, or may be, totals."""

    checked: list[int] = field(default_factory=list)
    unchecked: list[int] = field(default_factory=list)
    """Rows that have the label and shape of a total, but whose numbers do not add up."""
    doubtful: list[int] = field(default_factory=list)
    """Rows that are labelled like totals, but are more probably data."""


@dataclass
class _Candidate:
    """A row that may be a total. `index` counts within the body, and `columns` are those with a number."""

    index: int
    label: str
    has_gaps: bool
    """Whether the row lacks cells that ordinary rows have."""
    columns: list[int]

    @property
    def is_named(self) -> bool:
        return bool(_CERTAIN.fullmatch(self.label) or _LIKELY.fullmatch(self.label))


def find_totals(grid: Grid, body: Any, numeric: list[int]) -> Totals:
    """Find the totals among the rows at the positions `body`, by adding up the `numeric` columns."""
    candidates = _candidates(grid, body, numeric) if len(body) > 1 else []
    if not candidates:
        return Totals()
    columns = sorted({column for each in candidates for column in each.columns})
    numbers = {column: _readings(pick(grid.text[column], body)) for column in columns}
    sums = _add_up(candidates, numbers, len(body))
    # A name that is on many ordinary rows will add up now and then by chance.
    tally = Counter((each.label, each.index in sums) for each in candidates if not each.has_gaps)
    ordinary = {label for label, _ in tally if tally[label, False] > max(tally[label, True], 1)}
    if any(tally[label, True] for label in ordinary):
        rest = [each for each in candidates if each.has_gaps or each.label not in ordinary]
        sums = _add_up(rest, numbers, len(body))
    totals = Totals()
    for candidate in candidates:
        place = int(body[candidate.index])
        is_last = candidate.index == len(body) - 1 and candidate.label not in ordinary
        if candidate.index in sums:
            totals.checked.append(place)
        elif (_CERTAIN.fullmatch(candidate.label) and (numeric or is_last)) or (
            candidate.is_named and (candidate.has_gaps or (is_last and _is_largest(candidate, numbers)))
        ):
            totals.unchecked.append(place)
        elif candidate.is_named or (candidate.has_gaps and candidate.label):
            totals.doubtful.append(place)
    return totals


def _candidates(grid: Grid, body: Any, numeric: list[int]) -> list[_Candidate]:
    filled = np.count_nonzero(grid.is_filled[:, body[0] : body[-1] + 1], axis=1)
    used = np.flatnonzero(filled).tolist()
    usual = np.flatnonzero(filled >= max(0.9 * (len(body) - 1), 1)).tolist()
    textual = [column for column in used if column not in numeric]
    labelled = [column for column in used[:LABEL_COLUMNS] if column in textual][:2]
    # A label elsewhere, as in a column of dates, comes with empty cells or at the end.
    odd = np.flatnonzero(grid.counts[body] < len(usual))
    last = np.arange(max(len(body) - _LAST_ROWS, 0), len(body))
    found = set(last.tolist())

    def search(column: int) -> list[int]:
        is_whole = column in labelled or (column == used[0] and len(body) < 100_000)
        hits = np.flatnonzero(mark_labels(pick(grid.text[column], body if is_whole else body[odd])))
        return list(map(int, hits if is_whole else odd[hits]))

    found.update(*map_columns(search, {*textual, *used[:LABEL_COLUMNS]}, len(body)))
    candidates = []
    for index, row in zip(sorted(found), grid.rows(body[sorted(found)]), strict=True):
        words = [cell.strip(":：*.() ") for cell in row if cell and not is_value(cell)]
        short = [word for word in words if len(word) < 60]
        closing = [w for w in short if index >= last[0] and (_MEAN.fullmatch(w) or _CLOSING.fullmatch(w))]
        if index < 3:  # In "None, 1; Some, 2; All, 3" the sum is chance.
            closing = [word for word in closing if word.lower() not in ("all", "alle", "全部")]
        labels = [word for word in short if re.search(_LABEL, word)] + closing
        gaps = [column for column in usual if not row[column]]
        has_gaps = len(gaps) > 1 or any(column in textual or column == used[0] for column in gaps)
        if labels or (index == last[-1] and not words and has_gaps and not row[used[0]]):
            columns = [column for column in numeric if is_value(row[column])]
            candidates.append(_Candidate(index, min(labels, key=len, default=""), has_gaps, columns))
    return candidates


def mark_labels(cells: Any) -> Any:
    """Mark the cells with a total's label. Searching a chunk's bytes first is several times faster."""
    found = [np.zeros(0, bool)]
    for chunk in chunks_of(cells):
        if _may_hold_a_label(bytes(chunk.buffers()[2] or b"")):
            found.append(mask(pc.match_substring_regex(chunk, _LABEL)))
        else:
            found.append(np.zeros(len(chunk), bool))
    return np.concatenate(found)


def _may_hold_a_label(data: bytes) -> bool:
    if not data.isascii():
        return matches_whole(data, rf"(?i)tota|sum|gesamt|итого|всего|{_CJK}")
    # Seeking each letter first settles most blocks at the speed of memory.
    stems = [stem for stem in _STEMS if all(letter in data or letter - 32 in data for letter in stem)]
    lower = data.lower() if stems else b""
    return any(stem in lower for stem in stems)


def _readings(cells: Any) -> list[Any]:
    """Parse a column with a decimal point and with a decimal comma. Other cells count as 0."""
    try:
        plain = np.nan_to_num(pc.cast(cells, pa.float64()).to_numpy(), posinf=0, neginf=0)
        if not re.search(r"\.\d{3}\b", " ".join(cells[-50:].to_pylist())):
            return [plain]
    except pa.ArrowInvalid:
        pass
    signed = pc.replace_substring_regex(cells, r"^\s*[(−]", "-")
    readings = []
    for mark in ".,":
        digits = pc.replace_substring(pc.replace_substring_regex(signed, rf"[^\d{mark}-]", ""), ",", ".")
        valid = pc.if_else(pc.match_substring_regex(digits, r"^-?(\d+\.?\d*|\.\d+)$"), digits, "0")
        readings.append(pc.cast(valid, pa.float64()).to_numpy())
    return readings


def _add_up(candidates: list[_Candidate], numbers: dict[int, list[Any]], height: int) -> set[int]:
    """Return the candidates that equal the sum since an earlier total or the top, or of the rows below."""
    if not numbers:
        return set()
    owners = np.array([column for column, readings in numbers.items() for _ in readings])
    values = np.column_stack([*(each for readings in numbers.values() for each in readings), np.ones(height)])
    own = values[[each.index for each in candidates]]
    values[[each.index for each in candidates]] = 0
    running = np.cumsum(values, axis=0, out=values)  # The last column counts the rows.
    named_rows = [each.index for each in candidates if each.is_named]
    next_named = iter([*named_rows, height - 1, height - 1][1:])
    kept = np.zeros(len(owners) + 1)  # The candidates so far that turned out to be data.
    starts, sums = [kept], set()
    for candidate, row in zip(candidates, own, strict=True):
        here = running[candidate.index] + kept
        groups = [here - np.array([starts[0], *starts[-_MAX_GROUPS:]])]
        if candidate.is_named:
            groups.append(running[[next(next_named), -1]] - running[candidate.index])
        if _equals_a_group(candidate, row, np.vstack(groups), owners):
            sums.add(candidate.index)
        if candidate.index in sums or _CERTAIN.fullmatch(candidate.label):
            starts.append(here)
        else:
            kept = kept + row
    return sums


def _equals_a_group(candidate: _Candidate, row: Any, groups: Any, owners: Any) -> bool:
    sizes, expected, stated = groups[:, -1], groups[:, :-1], row[:-1]
    if _MEAN.fullmatch(candidate.label):
        expected = expected / np.maximum(sizes, 1)[:, None]
    # Rows are often rounded after their total was worked out.
    slack = 0.0051 + np.abs(stated) * (1e-4 if candidate.is_named or candidate.has_gaps else 1e-9)
    is_equal = (np.abs(expected - stated) <= slack) & (stated != 0)
    columns = set(owners[stated != 0].tolist())
    agreeing = sum((is_equal[:, owners == column].any(axis=1) for column in columns), np.zeros(len(groups)))
    is_shaped = candidate.is_named or (candidate.has_gaps and candidate.label)
    is_enough = (agreeing > (0 if is_shaped else len(columns) / 2)) & (sizes >= (1 if is_shaped else 2))
    if re.search(rf"(?i)(?:total|{_CJK})$", candidate.label):  # "East Total" may close a group of one.
        is_enough |= (agreeing == len(columns)) & (agreeing > 0) & (sizes == 1)
    return bool(is_enough.any())


def _is_largest(candidate: _Candidate, numbers: dict[int, list[Any]]) -> bool:
    readings = (numbers[column][0] for column in candidate.columns)
    return any(reading[-1] > reading[:-1].max() for reading in readings)
