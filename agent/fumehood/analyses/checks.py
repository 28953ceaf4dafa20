"""Decides whether a run may give its report, by comparing it with the run that proved the analysis."""

import ast
import difflib
import re
from collections.abc import Iterable, Iterator

from pydantic import Field

from fumehood_sandbox.result import Result

from .definition import Definition, parse_script
from .figures import Figure, Table, is_number
from .meaning import Problem, Stored, TableProfile, alarm, changes_of_meaning, fold, quoted
from .parameters import Value

__all__ = ["Baseline", "Problem", "RunInput", "find_notices", "find_problems", "near_match"]

_MIN_ROWS = 5
"""A variable that had fewer rows may well have none in an ordinary month."""
_STRAGGLERS = 10
"""A month with this many times fewer rows than before is only the edge of a later month's file."""
_MISSING_IN_SQL = re.compile(
    r"(?i)no such column|unknown column|column \S+ does not exist|referenced column|no column"
)
_MISSING_TABLE = re.compile(r"(?i)no such table|no table|(relation|table) .{1,200} does(n't| not) exist")
_NOT_A_NUMBER = re.compile(r"(?<![A-Za-z])(nan|NaN|NaT|<NA>)(?![A-Za-z])")


class RunInput(Stored):
    """The file that stood for one input."""

    name: str
    """The name under which the script read it."""
    file: str
    version: int | None = None
    """Its version in the library, if it came from there."""
    size: int
    sha256: str


class Baseline(Stored):
    """What one run read and gave. That of the proof is saved with the analysis."""

    parameters: dict[str, Value] = Field(default_factory=dict)
    inputs: tuple[RunInput, ...] = ()
    figures: dict[str, Figure] = Field(default_factory=dict)
    tables: tuple[TableProfile, ...] = ()
    sizes: dict[str, int] = Field(default_factory=dict)
    """The rows of each variable that is a DataFrame or a Series."""


def find_problems(definition: Definition, old: Baseline, new: Baseline, result: Result) -> list[Problem]:
    """Return why a run must give no report, the likeliest cause first."""
    if missing := list(dict.fromkeys(_missing_columns(definition, old, new, result))):
        return missing  # Whatever else went wrong follows from it.
    pairs = _pairs(old, new)
    problems = [each for earlier, table in pairs for each in _missing_rows(earlier, table, new.parameters)]
    problems += _fixed_values(definition, old, new)
    for earlier, table in pairs:
        problems += changes_of_meaning(earlier, table)
    problems += _empty_results(old, new) if result.ok else [_failure(result)]
    return list(dict.fromkeys(problems))


def find_notices(old: Baseline, new: Baseline) -> list[str]:
    """Return what the reader of a good run should know."""
    notices = []
    for table in new.tables:
        for column in table.columns.values():
            months = [str(new.parameters.get(name)) for name, rows in column.matches.items() if rows]
            if column.months and months and column.months[1] > max(months):
                notices.append(
                    f"This run is for {max(months)}, but {table.source} goes on to {column.months[1]}."
                )
    for earlier, table in _pairs(old, new):
        fresh = (text for key, text in table.warnings.items() if key not in earlier.warnings)
        notices += [f"{table.source} was read with a new warning: {text}" for text in fresh]
        for name, column in table.columns.items():
            # A sum skips them without a word.
            if column.blanks and name in earlier.columns and not earlier.columns[name].blanks:
                place = f"The column {name!r:.100} of {table.source}"
                notices.append(f"{place} has blanks, where it had none: {column.blanks:,} of {table.rows:,}.")
        if table.duplicates and not earlier.duplicates:
            notices.append(f"{table.source} has duplicated rows: {table.duplicates:,} of {table.rows:,}.")
    return list(dict.fromkeys(notices))


def near_match(name: str, names: Iterable[str]) -> str | None:
    """Return the name that is most like this one, if any is close."""
    folded, wanted = {fold(each): each for each in names}, fold(name)
    close = difflib.get_close_matches(wanted, folded, 1)
    close += [each for each in folded if len(wanted) > 1 and wanted in each and len(each) < 40]
    return folded[close[0]] if close else None


def _pairs(old: Baseline, new: Baseline) -> list[tuple[TableProfile, TableProfile]]:
    """Return each table of the baseline with the one that was read in the same way now."""
    now = {(table.key, table.is_unread): table for table in new.tables}
    return [(each, table) for each in old.tables if (table := now.get((each.key, each.is_unread)))]


def _missing_columns(
    definition: Definition, old: Baseline, new: Baseline, result: Result
) -> Iterator[Problem]:
    def missing(column: str, source: str, names: Iterable[str]) -> Problem:
        known = {name for table in old.tables if table.source == source for name in table.names}
        near = near_match(column, (name for name in names if name not in known or column not in known))
        hint = f"Did you mean {near!r:.100}?" if near else f"Its columns are {quoted(names, 20)}."
        return Problem(kind="missing_column", message=f"{source} has no column {column!r:.100}. {hint}")

    declared = {each.name: each.columns for each in definition.inputs}
    reported = set()
    for earlier, table in _pairs(old, new):
        for column in earlier.columns:
            # A name that the script only seems to mention counts once the script has failed.
            is_needed = column in declared.get(table.source, ()) or not result.ok
            if is_needed and column not in table.names and table.names:
                reported.add((table.source, column))
                yield missing(column, table.source, table.names)
    for source, columns in declared.items():
        names = dict.fromkeys(name for table in new.tables if table.source == source for name in table.names)
        for column in columns:
            if names and column not in names and (source, column) not in reported:
                yield missing(column, source, names)


def _missing_rows(old: TableProfile, new: TableProfile, parameters: dict[str, Value]) -> Iterator[Problem]:
    """Yield the problems of a table that has no rows, or none for a parameter. No acceptance lasts."""
    if old.rows and not new.rows:
        message = f"The query of {new.source} gave no rows." if new.is_query else f"{new.source} has no rows."
        yield alarm("empty", message, new.key, once=True)
        return
    for name, value in () if new.is_sample else parameters.items():
        columns = [
            (column, earlier.matches[name])
            for key, column in new.columns.items()
            if name in column.matches and (earlier := old.columns.get(key)) and earlier.matches.get(name)
        ]
        # Of several dates, such as those of the order and the payment, nothing tells which one is filtered.
        for column, before in columns:
            rows, facts = column.matches[name], (new.key, name, value)
            span = f"Its dates run from {column.months[0]} to {column.months[1]}. " if column.months else ""
            if not rows and (before >= _MIN_ROWS or len(columns) == 1):
                message = (
                    f"{new.source} has no rows for {name} = {value}. {span}Check the parameter and the file."
                )
                yield alarm("empty", message, *facts, once=True)
                break
            if column.months and column.months[1] > str(value) and 0 < rows * _STRAGGLERS < before:
                message = f"{new.source} has only {rows:,} rows for {name} = {value}, against {before:,}."
                yield alarm("empty", f"{message} {span}Check the parameter and the file.", *facts, once=True)
                break


def _fixed_values(definition: Definition, old: Baseline, new: Baseline) -> Iterator[Problem]:
    """Yield a problem for each month or date of the proof that is still written in the script."""
    nodes = ast.walk(parse_script(definition.script))
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    for name in (each.name for each in definition.parameters if each.type in ("month", "date")):
        first, value = str(old.parameters.get(name, "")), new.parameters[name]
        if first and first != value and any(text.startswith(first) or f"'{first}" in text for text in texts):
            message = f"This run has {name} = {value}, but the script also holds the fixed value {first}."
            yield alarm("changed", f"{message} Check that this is meant.", "fixed", name)


def _empty_results(old: Baseline, new: Baseline) -> Iterator[Problem]:
    empty = {}
    for name, figure in new.figures.items():
        earlier = old.figures.get(name)
        if figure is None or (_has_nan(figure) and not _has_nan(earlier)):
            message = f"The figure {name} is missing or infinite. A filter may have matched no rows."
            yield Problem(kind="empty", message=message)
        elif _is_blank(figure) and (earlier is None or not _is_blank(earlier)):
            empty[name] = f"The figure {name} is empty."
        elif _is_zero(figure) and any(_numbers(earlier)):
            empty[name] = f"The figure {name} is zero, which it was not when the analysis was saved."
    for name, rows in new.sizes.items():
        if not rows and old.sizes.get(name, 0) >= _MIN_ROWS and name not in new.figures:
            empty[name] = f"The variable {name} has no rows, where it had {old.sizes[name]:,}."
    # A month without refunds may come again. A run with nothing at all must always be looked at.
    is_all = not any(any(_numbers(figure)) for figure in new.figures.values())
    for name, message in empty.items():
        yield alarm("empty", f"{message} A filter may have matched no rows.", "result", name, once=is_all)


def _numbers(figure: Figure) -> list[Value | None]:
    """Return the numbers of a figure, with those that a table lacks, and without its labels."""
    if not isinstance(figure, Table):
        return [figure] if is_number(figure) else []
    cells = (cell for row in figure.rows for cell in row[len(row) > 1 :])
    return [cell for cell in cells if cell is None or is_number(cell)]


def _is_zero(figure: Figure) -> bool:
    return bool(numbers := _numbers(figure)) and not any(numbers)


def _is_blank(figure: Figure) -> bool:
    if isinstance(figure, Table):
        return all(cell is None for row in figure.rows for cell in row[len(row) > 1 :])
    return isinstance(figure, str) and not figure.strip()


def _has_nan(figure: Figure) -> bool:
    """Return whether a figure is text into which the script has formatted a missing value."""
    return isinstance(figure, str) and bool(_NOT_A_NUMBER.search(figure))


def _failure(result: Result) -> Problem:
    name, text = (
        (result.error.name, result.error.message.strip()[:1000]) if result.error else (result.status, "")
    )
    if result.status == "cancelled":
        return Problem(kind="cancelled", message="The run was stopped before it ended.")
    places = re.findall(
        r'<cell \d+>", line (\d{1,9})[^\n]*\n\s*(.{0,300})', result.error.traceback if result.error else ""
    )
    if name == "AssertionError":
        return Problem(
            kind="assertion",
            message=f"A check of the script failed: {text or (places[-1][1] if places else name)}",
        )
    if name != "KeyError" and _MISSING_IN_SQL.search(text):
        return Problem(kind="missing_column", message=f"A query names a column that is missing: {text}")
    if name == "ToolError" and _MISSING_TABLE.search(text):
        return Problem(kind="missing_input", message=f"A query names a table that is missing: {text}")
    if name == "FileNotFoundError":
        return Problem(kind="missing_input", message=f"The script reads a file that is missing: {text}")
    if places:
        return Problem(kind="script", message=f"Line {places[-1][0]} of the script failed: {name}: {text}")
    return Problem(kind="script", message=f"The script failed: {name}: {text}")
