"""Converts a table's columns to their types, choosing each one's decimal mark or order of day and month."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..grid import map_columns
from ..report import Note, TableError, quote
from .cells import as_array, matches
from .column import ColumnConverter
from .conventions import ConventionFit, FilePart, ParsedColumn, ProvenConventions, fit_conventions
from .numbers import is_thin
from .options import ColumnOptions, check, select

_MEANINGS = {
    ".": "commas between thousands and a decimal point",
    ",": "a decimal comma and dots between thousands",
    "day": "the day first",
    "month": "the month first",
    "year": "the year first",
}
_ARGUMENTS = {
    ".": ("decimal", "."),
    ",": ("decimal", ","),
    "day": ("dayfirst", True),
    "month": ("dayfirst", False),
    "year": ("yearfirst", True),
}


def convert(
    frame: Any,
    *,
    rows: Any = None,
    separator: str | None = None,
    parts: list[FilePart] | None = None,
    lenient: bool = False,
    **options: Any,
) -> tuple[Any, list[Note]]:
    """Convert columns of Arrow-backed text or Python values to their types. Typed columns pass through.

    `frame` is a DataFrame or a dict of columns, and `rows` has the number of each row in its file.
    Pass a text file's `separator`, or the `parts` of stacked files, each with its own conventions.
    An ambiguous column raises TableError, or with `lenient` stays text and gives a warning.
    """
    rows = frame.index if rows is None else rows
    parts = parts or [FilePart(None, slice(0, len(rows)), separator)]
    check(options, frame.keys(), {part.name for part in parts if part.name})

    def read(item: tuple[Any, Any]) -> ColumnConverter:
        return ColumnConverter(*item, select(options, item[0]), parts, rows)

    columns = map_columns(read, frame.items(), len(rows))
    pending = [
        (position, column, column.reading, fit_conventions(column.reading, parts))
        for position, column in enumerate(columns)
        if column.reading
    ]
    proven = ProvenConventions()
    for part in (part for part in parts if part.has_points):
        proven.add("number", -1, part, ConventionFit(frozenset("."), None))
    for position, _, reading, fits in pending:
        for part, each in zip(parts, fits, strict=True):
            proven.add(reading.kind, position, part, each)
    ambiguities = []
    for position, column, reading, fits in pending:
        if ambiguity := _settle(position, column, reading, fits, proven, options):
            ambiguities.append(ambiguity)
            column.keep_text(ambiguity)
    if ambiguities and not lenient:
        raise TableError("\n".join(ambiguity.as_error() for ambiguity in ambiguities[:5]))

    results = {}
    for column in columns:
        results[column.name] = column.result
        if column.currencies is not None:
            results[unused_name(f"{column.name} currency", frame.keys())] = as_array(column.currencies)
    typed = pd.DataFrame(results, copy=False) if results else pd.DataFrame(index=range(len(rows)))
    return typed, [note for column in columns for note in column.notes]


def unused_name(name: str, taken: Any) -> str:
    """Add underscores to a name until it is not among `taken`."""
    while name in taken:
        name += "_"
    return name


def _settle(
    position: int,
    column: ColumnConverter,
    reading: ParsedColumn,
    fits: list[ConventionFit],
    proven: ProvenConventions,
    options: Mapping[str, Any],
) -> Note | None:
    """Choose the column's convention in each file and finish it, or return a note that it is ambiguous."""
    if len(reading.values) == 1:
        column.accept(next(iter(reading.values.values())), [])
        return None
    # Where no cell depends on the convention, any reading that has a value is right.
    values = np.fmin.reduce(list(reading.values.values()))
    decided: dict[tuple[str, str], list[FilePart]] = defaultdict(list)
    for part, own in zip(column.parts, fits, strict=True):
        if given := _given_convention(reading, select(options, column.name, part.name)):
            convention, why = given, "argument"
        elif len(own.fitting) == 1:
            convention, why = next(iter(own.fitting)), "values"
        elif own.doubtful_row is None:
            if not own.fitting:
                decided["", "mixed"].append(part)
            continue
        else:
            proved, why = proven.nearest(reading.kind, position, part, own.fitting)
            if not proved and own.fitting and (default := reading.default(part)) in own.fitting:
                proved, why = {str(default)}, "default"
            if len(proved) != 1:
                return _ambiguity_note(column, reading, part, own, why if proved else "")
            convention = proved.pop()
        values[part.rows] = reading.values[convention][part.rows]
        decided[convention, why].append(part)
    column.accept(values, _decision_notes(column, reading, decided))
    return None


def _given_convention(reading: ParsedColumn, options: ColumnOptions) -> str | None:
    if reading.kind == "number":
        return options.decimal or {",": ".", ".": ","}.get(options.thousands or "")
    if options.yearfirst and "year" in reading.values:
        return "year"
    return None if options.dayfirst is None else "day" if options.dayfirst else "month"


def _fix(convention: str, key: Any) -> dict[str, Any]:
    argument, value = _ARGUMENTS[convention]
    return {argument: {key: value}}


def _ambiguity_note(
    column: ColumnConverter, reading: ParsedColumn, part: FilePart, own: ConventionFit, conflicting: str
) -> Note:
    row = own.doubtful_row
    assert row is not None
    possible = {c: v[row] for c, v in reading.values.items() if not pd.isna(v[row])}
    possible = {c: value for c, value in possible.items() if c in own.fitting or not own.fitting}
    shown = (f"{v:.15g}" if reading.kind == "number" else str(v)[:10] for v in possible.values())
    if not own.fitting:
        cause = "other values in the column are written both ways"
    else:
        cause = f"the {conflicting} disagree" if conflicting else "nothing else settles it"
    message = (
        f"{column.name!r}{f' in {part.name}' if part.name else ''} is ambiguous: "
        f"{quote([column.text[row].as_py()])} may be {' or '.join(shown)}, and {cause}."
    )
    # Where files disagree, an argument for the whole column would misread some of them.
    by_file = part.name is not None and conflicting == "other files"
    fix = [_fix(c, part.name if by_file and c != "year" else column.name) for c in possible]
    return Note(f"ambiguous_{reading.kind}", message, str(column.name), is_warning=True, fix=fix)


def _decision_notes(
    column: ColumnConverter, reading: ParsedColumn, decided: dict[tuple[str, str], list[FilePart]]
) -> list[Note]:
    name = column.name
    note = Note("decimal_mark" if reading.kind == "number" else "date_order", "", str(name))
    used: dict[str, list[FilePart]] = defaultdict(list)
    for (convention, _), parts in decided.items():
        used[convention] += parts
    if "" in used:
        message = f"{name!r} mixes ways of writing {reading.kind}s; each value could be read in only one."
        return [replace(note, message=message, is_warning=True, fix=[{"dtype": {name: "text"}}])]
    if len(used) > 1:
        ways = "; ".join(f"{_MEANINGS[c]} in {quote(p.name for p in parts)}" for c, parts in used.items())
        return [replace(note, kind="files_disagree", message=f"{name!r}: read {ways}.", is_warning=True)]
    reasons = {why for _, why in decided} - {"argument"}
    if not reasons:
        return []
    convention = next(iter(used))
    if convention == "." and not _point_needs_note(column, reasons):
        return []
    because = {
        "default": "as is usual for such values, though nothing proves it",
        "values": "as its values show",
    }
    why = min(reasons)
    message = f"{name!r}: read with {_MEANINGS[convention]}, {because.get(why, f'as in the {why}')}."
    others = [] if "values" in reasons else [_fix(c, name) for c in reading.values if c != convention]
    # In a comma-separated file, whose writer had to quote such values, hardly any other reading occurs.
    guessed = [part for part in decided.get((convention, "default"), ()) if part.separator != ","]
    is_doubtful = reading.kind == "number" and any(is_thin(column.text[part.rows]) for part in guessed)
    return [replace(note, message=message, is_warning=is_doubtful, fix=others or [{"dtype": {name: "text"}}])]


def _point_needs_note(column: ColumnConverter, reasons: set[str]) -> bool:
    """Tell whether a decimal point needs a note: if there are commas, or it is a guess outside plain CSV."""
    if "default" in reasons and any(part.separator != "," for part in column.parts):
        return True
    return bool(matches(column.text, ",").any())
