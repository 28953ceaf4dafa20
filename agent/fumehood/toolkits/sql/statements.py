"""Checks, reads and writes: from the caller's SQL and parameters to a result."""

import itertools
import re
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any

from fumehood.tools.context import ToolError
from fumehood.tools.result import as_text
from fumehood.tools.values import Table, plain

from .access import Access
from .drivers.base import Row, Session
from .guard import Checked

PAGE_ROWS = 50
_ROOM_FOR_NOTE = 300
_PAST_ANY_TABLE = 2**62
# With one of these anywhere, a further LIMIT might not fit the statement, and rows are skipped here instead.
_MAY_END_ITSELF = re.compile(r"\b(limit|offset|fetch|values)\b", re.IGNORECASE)


def check(access: Access, sql: str) -> dict[str, Any]:
    with access.session() as session:
        try:
            checked = access.judge(sql, session)
            names = list(dict.fromkeys(each.name for each in checked.parameters))
            text, values = _bound(checked, dict.fromkeys(names), session)
            session.validate(text, len(values))
        except ToolError as error:
            return {"valid": False, "error": str(error)}
        except session.driver_error as error:
            access.check_clock()
            return {"valid": False, "error": str(access.failure(session, error))}
        home = session.default_schema
    tables = [name if schema == home else f"{schema}.{name}" for schema, name in checked.tables]
    return {"valid": True, "tables": tables, "params": names}


def read(access: Access, sql: str, params: Mapping[str, Any], limit: int | None, offset: int) -> Table:
    """The connection stays open until the table's rows are drawn, or it is closed."""
    most, offset = access.settings.row_limit, min(offset, _PAST_ANY_TABLE)

    def draw() -> Generator[Any, None, None]:
        with access.session() as session:
            text, values = _bound(access.judge(sql, session), params, session)
            wanted = most + 1 if limit is None else min(limit, most + 1)
            skipped = offset
            if (limit is not None or offset) and not _MAY_END_ITSELF.search(text):
                text, skipped = f"{text} LIMIT {wanted} OFFSET {offset}", 0
            result = session.read(text, values)
            yield result
            rows = itertools.islice(result.rows, skipped, skipped + wanted)
            yield from itertools.islice(rows, most)
            if next(rows, None) is not None:
                raise _too_many(access)
            access.check_clock()  # MySQL may end a statement that was stopped as though it had finished.

    rows = draw()
    head = next(rows)
    return Table(head.columns, rows, head.types)


def page(
    access: Access, sql: str, params: Mapping[str, Any], limit: int | None, offset: int, characters: int
) -> dict[str, Any]:
    """For a model to read: whole rows, as many as fit, and a note first if there are more."""
    size = PAGE_ROWS if limit is None else limit
    most = access.settings.row_limit
    # One row more than is shown tells whether the page is cut.
    access.settings = access.settings.model_copy(update={"row_limit": most + 1})
    shown: list[Row] = []
    with closing(read(access, sql, params, min(size, most) + 1, offset)) as table:
        room = characters - _ROOM_FOR_NOTE - len(as_text(table.columns))
        for row in table.rows:
            room -= len(as_text(plain(row))) + len(", ")
            if len(shown) == min(size, most) or (room < 0 and shown):
                end = offset + len(shown)
                note = (
                    f"CUT: there are more rows after these {len(shown)}. Do not count or total them. "
                    f"Aggregate in SQL, pass offset={end} for the next page, or query from code."
                )
                return {"cut": True, "note": note, "columns": table.columns, "rows": shown}
            shown.append(row)
    return {"cut": False, "columns": table.columns, "rows": shown}


def write(access: Access, sql: str, params: Mapping[str, Any]) -> dict[str, Any]:
    with access.session(writes=True) as session:
        cursor = session.execute(*_bound(access.judge(sql, session, writes=True), params, session))
        returned = {}
        if cursor.description:
            rows = cursor.fetchmany(access.settings.row_limit + 1)
            if len(rows) > access.settings.row_limit:
                raise ToolError(f"RETURNING gives more rows than {access.key('row_limit')}. Nothing changed.")
            # Before the commit: a failure after it would look as though nothing had changed.
            returned = {"columns": [each[0] for each in cursor.description], "rows": plain(list(rows))}
        changed = session.rows_changed(cursor)
        access.check_clock()
        try:
            session.connection.commit()
        except session.driver_error as error:
            raise ToolError(
                f"The commit failed. {access.failure(session, error)} Look at the rows before trying again."
            ) from None
    return {"rows_affected": changed, **returned}


def _too_many(access: Access) -> ToolError:
    most = access.settings.row_limit
    return ToolError(
        f"The result has more than {most:,} rows ({access.key('row_limit')}), and a part of it would give "
        f"wrong totals. Aggregate or filter in SQL, or ask for a part with limit= (up to {most}) and offset=."
    )


def _bound(checked: Checked, params: Mapping[str, Any], session: Session) -> tuple[str, list[Any]]:
    """The statement with the driver's placeholders, and their values. A list stands for its items."""
    named = {each.name for each in checked.parameters}
    if missing := sorted(named - params.keys()):
        raise ToolError(f"params has no value for :{', :'.join(missing)}.")
    if unused := sorted(params.keys() - named):
        raise ToolError(f"The SQL does not use params[{unused[0][:100]!r}]. Write a parameter as :name.")
    values: list[Any] = []
    pieces, end = [], 0
    for name, start, stop in checked.parameters:
        items = _items(name, params[name])
        marks = ", ".join(session.placeholder(len(values) + at) for at in range(1, len(items) + 1))
        # With a space, or in `LIMIT:n` the mark would join the word before it.
        space = " " * (checked.sql[start - 1] not in " (")
        pieces += [session.escape(checked.sql[end:start]), space, marks]
        values += items
        end = stop
    return "".join([*pieces, session.escape(checked.sql[end:])]), values


def _items(name: str, value: Any) -> list[Any]:
    items = value if isinstance(value, list) else [value]
    if not items:
        raise ToolError(f"The parameter {name} is an empty list, and SQL has no `IN ()`.")
    if any(isinstance(item, list | dict) for item in items):
        raise ToolError(f"The parameter {name} must be text, a number, true, false, null or a list of them.")
    return items
