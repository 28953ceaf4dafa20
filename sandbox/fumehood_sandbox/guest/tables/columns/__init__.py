"""From raw cells to typed columns.

`columns_options` lists the overrides; `columns_column`, `numbers`, `dates` and `columns_conventions` state
the rules.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..grid import each_column
from ..report import Note, TableError
from .cells import as_series, quote
from .column import Column
from .conventions import Evidence, Part, Reading, Witnesses, weigh
from .options import NAMES, Options, check, select

OPTIONS = NAMES
_MEANINGS = {
    ".": "a decimal point and commas between thousands",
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
    frame: Any, *, lenient: bool = False, hints: Mapping[str, Any] | None = None, **options: Any
) -> tuple[Any, list[Note]]:
    """Types one file's columns, which hold Arrow-backed text or Python values; typed ones pass through.

    `hints["separator"]` is a text file's separator. An ambiguous column raises TableError, or with `lenient`
    stays text and gives a warning.
    """
    part = Part(None, slice(0, len(frame)), (hints or {}).get("separator"))
    return convert_parts(frame, [part], lenient, options)


def convert_parts(
    frame: Any, parts: list[Part], lenient: bool, options: Mapping[str, Any]
) -> tuple[Any, list[Note]]:
    """As `convert`, for the rows of several files, each of which may have conventions of its own."""
    check(options, frame.columns, {part.name for part in parts if part.name})

    def read(item: tuple[Any, Any]) -> Column:
        return Column(*item, select(options, item[0]), parts)

    columns = each_column(read, frame.items(), len(frame))
    waiting = [
        (number, column, column.reading, weigh(column.reading, parts))
        for number, column in enumerate(columns)
        if column.reading
    ]
    witnesses = Witnesses()
    for number, _, reading, evidence in waiting:
        for part, each in zip(parts, evidence, strict=True):
            witnesses.add(reading.kind, number, part, each)
    doubts = []
    for number, column, reading, evidence in waiting:
        if doubt := _settle(number, column, reading, evidence, witnesses, options):
            doubts.append(doubt)
            column.keep_text(doubt)
    if doubts and not lenient:
        raise TableError("\n".join(_as_error(doubt) for doubt in doubts[:5]))

    names, results = [], []
    for column in columns:
        names.append(column.name)
        results.append(column.result)
        if column.currencies is not None:
            names.append(unused_name(f"{column.name} currency", frame.columns))
            results.append(as_series(column.currencies))
    typed = pd.DataFrame(dict(enumerate(results)), index=pd.RangeIndex(len(frame)), copy=False)
    typed.columns, typed.index = pd.Index(names), frame.index
    return typed, [note for column in columns for note in column.notes]


def unused_name(name: str, taken: Any) -> str:
    while name in taken:
        name += "_"
    return name


def _settle(
    number: int,
    column: Column,
    reading: Reading,
    evidence: list[Evidence],
    witnesses: Witnesses,
    options: Mapping[str, Any],
) -> Note | None:
    """Gives the column its values, or returns the doubt that prevents it."""
    if len(reading.values) == 1:
        column.accept(next(iter(reading.values.values())), [])
        return None
    # Where no cell depends on the convention, any reading that has a value is right.
    values = np.fmin.reduce(list(reading.values.values()))
    decided: dict[tuple[str, str], list[Part]] = defaultdict(list)
    for part, own in zip(column.parts, evidence, strict=True):
        if given := _given(reading, select(options, column.name, part.name)):
            convention, why = given, "argument"
        elif len(own.fitting) == 1:
            convention, why = next(iter(own.fitting)), "values"
        elif own.doubtful_row is None:
            if not own.fitting:
                decided["", "mixed"].append(part)
            continue
        else:
            proved, why = witnesses.ask(reading.kind, number, part, own.fitting)
            if not proved and own.fitting and (custom := reading.custom(part)) in own.fitting:
                proved, why = {str(custom)}, "custom"
            if len(proved) != 1:
                return _doubt(column, reading, part, own, why if proved else "")
            convention = proved.pop()
        values[part.rows] = reading.values[convention][part.rows]
        decided[convention, why].append(part)
    column.accept(values, _decisions(column, reading, decided))
    return None


def _given(reading: Reading, options: Options) -> str | None:
    if reading.kind == "number":
        return options.decimal or {",": ".", ".": ","}.get(options.thousands or "")
    if options.yearfirst and "year" in reading.values:
        return "year"
    return None if options.dayfirst is None else "day" if options.dayfirst else "month"


def _fix(convention: str, key: Any) -> dict[str, Any]:
    argument, value = _ARGUMENTS[convention]
    return {argument: {key: value}}


def _doubt(column: Column, reading: Reading, part: Part, own: Evidence, divided: str) -> Note:
    row = own.doubtful_row
    assert row is not None
    open_to = {c: v[row] for c, v in reading.values.items() if not pd.isna(v[row])}
    open_to = {c: value for c, value in open_to.items() if c in own.fitting or not own.fitting}
    shown = (f"{v:.15g}" if reading.kind == "number" else str(v)[:10] for v in open_to.values())
    if not own.fitting:
        cause = "other values in the column are written both ways"
    else:
        cause = f"the {divided} disagree" if divided else "nothing else settles it"
    message = (
        f"{column.name!r}{f' in {part.name}' if part.name else ''} is ambiguous: "
        f"{quote([column.text[row].as_py()])} may be {' or '.join(shown)}, and {cause}."
    )
    # Where files disagree, an argument for the whole column would misread some of them.
    by_file = part.name is not None and divided == "other files"
    fix = [_fix(c, part.name if by_file and c != "year" else column.name) for c in open_to]
    return Note(f"ambiguous_{reading.kind}", message, str(column.name), True, fix)


def _as_error(doubt: Note) -> str:
    fixes = (f"{argument}={value!r}" for fix in doubt.fix or () for argument, value in fix.items())
    return f"{doubt.message} Pass {' or '.join(fixes)}."


def _decisions(column: Column, reading: Reading, decided: dict[tuple[str, str], list[Part]]) -> list[Note]:
    name = column.name
    note = Note("decimal_mark" if reading.kind == "number" else "date_order", "", str(name))
    used: dict[str, list[Part]] = defaultdict(list)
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
    if convention == "." and not _is_worth_saying(column, reasons):
        return []
    because = {
        "custom": "as is usual for such values, though nothing proves it",
        "values": "as its values show",
    }
    why = min(reasons)
    message = f"{name!r}: read with {_MEANINGS[convention]}, {because.get(why, f'as in the {why}')}."
    others = [] if "values" in reasons else [_fix(c, name) for c in reading.values if c != convention]
    return [replace(note, message=message, fix=others or [{"dtype": {name: "text"}}])]


def _is_worth_saying(column: Column, reasons: set[str]) -> bool:
    """A decimal point without commas goes without saying, unless it is a guess outside a plain CSV file."""
    if "custom" in reasons and any(part.separator != "," for part in column.parts):
        return True
    return bool(as_series(column.text).str.contains(",", regex=False).any())
