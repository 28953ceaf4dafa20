"""Converts one column from untyped cells to numbers, dates, booleans or text.

A column becomes numbers, dates or booleans only if every filled cell is one. If most are, it stays text, so
that nothing vanishes, and a warning quotes the others. Booleans are true and false, in any case and in the
words that spreadsheets use in other languages; yes and no stay text, as in pandas.

Spaces around a cell are removed, as is the ="007" with which exports protect identifiers. Only free text
keeps its spaces, as in pandas: where under 1% of cells have any, each has several words, and none equals
another cell once trimmed.
"""

import re
import unicodedata
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..report import Note, TableError, column_warning, quote
from . import cells as cell
from . import dates, numbers, plain
from .conventions import FilePart, ParsedColumn
from .options import ColumnOptions

_TRUE = ("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_FALSE = ("false", "falsch", "faux", "falso", "onwaar")
_BOOLEAN = re.compile(f"(?i)(?:{'|'.join(_TRUE + _FALSE)})$")
_YES = ("yes", "y", "t", "1", "ja", "oui", "是")
_NO = ("no", "n", "f", "0", "nein", "non", "否")
_TYPE_NAMES = {"text": "text", "number": "number", "date": "date", "datetime": "date", "bool": "bool"}
_KINDS = {"i": "number", "u": "number", "f": "number", "M": "date", "b": "bool"}


class ColumnConverter:
    """Converts one column. It has a `result` at once, or a `reading` until `accept` or `keep_text`."""

    def __init__(
        self, name: Any, cells: Any, options: ColumnOptions, parts: list[FilePart], rows: Any
    ) -> None:
        self.name, self.options, self.parts, self._rows = name, options, parts, rows
        self.notes: list[Note] = []
        self.result: Any = None
        self.reading: ParsedColumn | None = None
        self.currencies: Any = None
        self._wanted, self._dtype = _parse_dtype(options.dtype)
        self._missing: dict[str, int] = {}
        self._cells = cells
        if not (self._wanted or options.na_values or options.date_format or cell.is_arrow(cells)):
            self.result = (
                cells if isinstance(cells, np.ndarray) else _typed_already(cells.reset_index(drop=True))
            )
        if self.result is None:
            self.text = self._written = cell.blank_empty(cell.as_text(cells))
            self._read()
        else:
            self.notes += dates.warn_of_day_numbers(name, self.result)

    def _read(self) -> None:
        if self._wanted == "text":
            self._finish(cell.as_array(cell.blank(self.text, ["", *self._na_values()])[0]))
            return
        sampled = cell.sample(self.text)
        if '\n="' in "\n".join(["", *sampled]):
            self.text = self._written = pc.replace_substring_regex(self.text, '^="(.*)"$', r"\1")
            sampled = cell.sample(self.text)
        if not self._wanted:
            self.notes += numbers.warn_of_rounded_ids(self.name, sampled)
        if self.options.na_values:
            sampled = cell.sample(cell.blank(pc.utf8_trim(self.text, cell.SPACES), self._na_values())[0])
        elif self._read_plain(sampled):
            return
        kind = self._wanted or self._guess(sampled)
        if kind == "text":
            self.keep_text()
            return
        defaults = (*cell.MISSING, *cell.PLACEHOLDERS) if self.options.keep_default_na else ()
        spellings = ["", *defaults, *self._na_values()]
        if cell.may_need_cleaning(self.text, spellings):
            self.text, self._missing = cell.blank(pc.utf8_trim(self.text, cell.SPACES), spellings)
        if kind == "bool":
            self._read_booleans()
        elif not self._read_plain(sampled):
            self._read_written(kind)

    def _guess(self, sampled: list[str]) -> str:
        date_format = self.options.date_format
        fitting = dates.read_format(pa.array(sampled), date_format) if sampled and date_format else None
        if fitting and fitting.readable().mean() > 0.5:
            return "date"
        few = sampled[:: len(sampled) // 25 | 1]
        if cell.share(few, _BOOLEAN) and cell.share(sampled, _BOOLEAN) > 0.5:
            return "bool"
        # A few cells show most columns to be text. A quarter is well below the half that a warning needs.
        return "text" if resemblance(few, 0.01) == "text" else resemblance(sampled, 0.25)

    def _read_plain(self, sampled: list[str]) -> bool:
        if self.options.date_format or not (kind := plain.type_of(sampled)):
            return False
        allows_point = self.options.decimal != "," and self.options.thousands != "."
        is_text = cell.is_arrow(self._cells) or self._cells.dtype != object
        if pa.types.is_timestamp(kind):
            self.reading = dates.read_plain(self.text, kind) if self._wanted in (None, "date") else None
        elif self._wanted in (None, "number") and allows_point and is_text:
            self.reading = numbers.read_plain(self.text, sampled, kind, self.parts)
        return self.reading is not None

    def _read_written(self, kind: str) -> None:
        if kind == "number":
            if not self._wanted and (note := numbers.find_identifiers(self.name, self.text)):
                self.keep_text(note)
                return
            reading = numbers.read(self.name, self.text, cell.stored_numbers(self._cells), self.options)
        elif self.options.date_format:
            reading = dates.read_format(self.text, self.options.date_format)
        else:
            reading = dates.read(self.name, self.text, self.options, self.parts)
        if self._check_strays(kind, reading.readable()):
            self.reading = reading

    def _read_booleans(self) -> None:
        written, rows = cell.distinct(self.text)
        lower = pc.utf8_lower(written)
        true, false = (
            cell.mask(pc.is_in(lower, pa.array(words + more if self._wanted else words)))[rows]
            for words, more in ((_TRUE, _YES), (_FALSE, _NO))
        )
        known = true | false
        if self._check_strays("boolean", known):
            self._note_missing()
            self._finish(pd.Series(true if known.all() else pd.arrays.BooleanArray(true, ~known)))

    def _check_strays(self, kind: str, readable: Any) -> bool:
        """Tell whether to go on. Unreadable cells make the column stay text, unless it has a `dtype`."""
        strays = cell.present(self.text) & ~readable
        if not strays.any() or (self._wanted and kind != "boolean"):
            return True
        if self._wanted:
            self._note_lost(kind, strays)
            return True
        share = readable.sum() / (readable.sum() + strays.sum())
        words = pc.unique(self.text.filter(pa.array(strays)))
        warn = share >= 0.9 or (share >= 0.5 and len(words) <= 10) or (kind == "date" and _are_dates(words))
        self.keep_text(self._stray_note(kind, strays) if warn else None)
        return False

    def _stray_note(self, kind: str, strays: Any) -> Note:
        problem = self._describe(kind, strays)
        if kind == "number" and cell.matches(self.text.filter(pa.array(strays)), r"^[^#]*\d").any():
            message = (
                f"{self.name!r} stays text: {problem}. Convert those in code, or their numbers are lost."
            )
            return column_warning("stray_values", self.name, message)
        message = f"{self.name!r} stays text: {problem}. The dtype makes such cells missing."
        fix = {"dtype": {self.name: "bool" if kind == "boolean" else kind}}
        return column_warning("stray_values", self.name, message, fix)

    def _note_lost(self, kind: str, strays: Any) -> None:
        self._note("made_missing", f"{self._describe(kind, strays)}; they are now missing.", warn=True)

    def _describe(self, kind: str, strays: Any) -> str:
        row = int(np.argmax(strays))
        file = next((f" of {p.name}" for p in self.parts if p.name and row < p.rows.stop), "")
        count = f"{strays.sum():,} of {cell.present(self.text).sum():,} values"
        found = cell.examples(self.text, strays)
        return f"{count} cannot be read as {kind}s ({found}; first in row {self._rows[row]}{file})"

    def accept(self, values: Any, notes: list[Note]) -> None:
        """Finish the column with the values that the chosen conventions give."""
        assert self.reading is not None
        reading, obstacle = self.reading, self.reading.obstacle
        absent = pd.isna(values)
        has_strays = np.count_nonzero(absent) > self.text.null_count
        strays = absent & cell.present(self.text) if has_strays else None
        if strays is not None and not self._wanted:
            self.keep_text(self._stray_note(reading.kind, strays))
            return
        if obstacle and not self._wanted:
            message = f"{self.name!r} stays text: it {obstacle.message}."
            self.keep_text(replace(obstacle, message=message))
            return
        self.notes += notes + reading.notes
        if strays is not None:
            self._note_lost(reading.kind, strays)
        if obstacle:
            self.currencies = reading.currencies
            beside = "" if self.currencies is None else " The next column has each row's currency."
            self._note(obstacle.kind, f"it {obstacle.message}.{beside}", warn=True)
        self._note_missing()
        self._finish(reading.finish(values))
        if reading.kind == "number" and not self._wanted:
            self.notes += dates.warn_of_day_numbers(self.name, self.result)
            if not self.notes and all(part.separator is None for part in self.parts):
                self._note("stored_as_text", "read text as numbers.", fix={"dtype": {self.name: "text"}})

    def keep_text(self, note: Note | None = None) -> None:
        """Finish the column as text, trimmed and with missing values marked. `note` says why."""
        self.notes += [note] if note else []
        spellings = ["", *self._na_values(), *(cell.MISSING if self.options.keep_default_na else ())]
        text = cleaned = self._written
        self._missing = {}
        if cell.may_need_cleaning(text, spellings):
            text = text if self.options.strip is False else self._trim()
            cleaned, self._missing = cell.blank(text, spellings)
        if "NA" in self._missing and "NA" not in self._na_values() and _are_codes(cleaned):
            cleaned, self._missing = cell.blank(text, set(spellings) - {"NA"})
            fix = {"na_values": {self.name: ["NA"]}}
            self._note("kept_na", "kept 'NA', a code like the others.", fix=fix)
        if cleaned.null_count == len(cleaned):
            self._note_missing()
            self._finish(pd.Series(np.full(len(cleaned), np.nan)))
            return
        self._note_missing(("NA", "None"), "If that is a value, keep it.")
        if spellings := cell.other_spellings(cleaned):
            self._note("spellings", f"{quote(spellings)} may be one value, but would group apart.", warn=True)
        self._finish(cell.as_array(cleaned))

    def _trim(self) -> Any:
        text = pc.utf8_trim(self._written, cell.SPACES)
        padded = pc.not_equal(pc.binary_length(text), pc.binary_length(self._written))
        if not pc.any(padded).as_py():
            return text
        changed = text.filter(padded)
        if (
            self.options.strip is None
            and len(changed) < len(text) / 100
            and cell.matches(changed, " ").all()
            and pc.sum(pc.is_in(text, pc.unique(changed))).as_py() == pc.count_distinct(changed).as_py()
        ):
            message = f"kept spaces around {len(changed):,} values."
            self._note("spaces", message, fix={"strip": {self.name: True}})
            return self._written
        self._note("spaces", "removed spaces around values.", fix={"strip": {self.name: False}})
        return text

    def _note_missing(self, doubtful: tuple[str, ...] = cell.SPREADSHEET_ERRORS, advice: str = "") -> None:
        if found := {word: n for word, n in self._missing.items() if word not in self._na_values()}:
            is_doubtful = any(word in doubtful for word in found)
            message = f"read {quote(found)} as missing ({sum(found.values()):,} in all)."
            message += f" {advice}" if is_doubtful and advice else ""
            self._note("missing", message, is_doubtful, {"keep_default_na": {self.name: False}})

    def _note(self, kind: str, message: str, warn: bool = False, fix: Any = None) -> None:
        self.notes.append(Note(kind, f"{self.name!r}: {message}", str(self.name), warn, fix and [fix]))

    def _na_values(self) -> list[str]:
        given = self.options.na_values
        return [str(value) for value in (given if pd.api.types.is_list_like(given) else [given])]

    def _finish(self, result: Any) -> None:
        if self._dtype is not None:
            try:
                result = pd.Series(result)
                typed = result.astype(self._dtype)
                is_exact = self._dtype.kind in "iub"
                if is_exact and not ((typed == result).all() and typed.count() == result.count()):
                    raise ValueError("values would change")
            except (TypeError, ValueError) as error:
                problem = f"{self.name!r} cannot have dtype {self._dtype}: {error}."
                raise TableError(f"{problem} Use 'number', 'date', 'bool' or 'text'.") from None
            result = typed
        self.result, self.reading = result, None


def _parse_dtype(dtype: Any) -> tuple[str | None, Any]:
    """Return the kind of value to read for a `dtype` argument, and the pandas dtype to cast to afterwards."""
    if dtype is None:
        return None, None
    if isinstance(dtype, str) and dtype in _TYPE_NAMES:
        return _TYPE_NAMES[dtype], None
    try:
        exact = pd.api.types.pandas_dtype(dtype)
    except (TypeError, ValueError):
        known = "'text', 'number', 'date', 'bool' or a pandas dtype"
        raise TableError(f"dtype must be {known}, not {dtype!r}.") from None
    return _KINDS.get(exact.kind, "text"), exact


def _typed_already(cells: Any) -> Any:
    """Return the column if the file gave every cell one type other than text, or else None."""
    if not cell.is_raw(cells):
        return cells
    if cells.dtype != object:
        return None
    cells = cells.mask(np.fromiter((isinstance(v, str) and not v for v in cells), bool, len(cells)), None)
    match pd.api.types.infer_dtype(cells.dropna()):
        case "integer" if cells.hasnans and cells.dropna().abs().max() > 2**53:
            return pd.Series(pd.array(cells.tolist()))
        case "integer":
            return cells.astype(float) if cells.hasnans else cells.infer_objects()
        case "floating" | "mixed-integer-float":
            return numbers.as_series(cells.to_numpy(float, na_value=np.nan), may_be_whole=True)
        case "boolean":
            return cells.astype("boolean" if cells.hasnans else bool)
        case "time" | "bytes" | "decimal":
            return cells
        case "timedelta":
            return pd.to_timedelta(cells)
    return cells if any(isinstance(value, list | dict | np.ndarray) for value in cells) else None


def resemblance(sampled: list[str], least: float) -> str:
    """Return "date" or "number" if at least that share of the cells look like one, and otherwise "text"."""
    lines = "\n".join(sampled)
    if not re.search(r"\d", lines):
        return "text"
    if not lines.isascii():
        sampled = [re.sub("[−–‐‑]", "-", unicodedata.normalize("NFKC", each)) for each in sampled]
    short = [each for each in sampled if len(each) < 60]
    others = [each for each in short if not dates.RESEMBLES.match(each)]
    are_dates, are_numbers = len(short) - len(others), len(list(filter(numbers.RESEMBLES.match, others)))
    if max(are_dates, are_numbers) < least * len(sampled):
        return "text"
    return "date" if are_dates >= are_numbers else "number"


def _are_codes(text: Any) -> bool:
    return cell.share(cell.sample(text), re.compile("[A-Z]{2,5}$")) >= 0.6


def _are_dates(words: Any) -> bool:
    return bool(cell.matches(words, r"\d{4}|\d:\d\d").all()) and resemblance(cell.sample(words), 1) == "date"
