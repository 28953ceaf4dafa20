"""Defines the SQL tools, for SQLite, PostgreSQL, MySQL and MariaDB."""

import functools
import itertools
import re
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from typing import Annotated, Any, cast

from pydantic import Field

from fumehood.policy import Policy
from fumehood.tools.context import BuiltinContext, ToolError, is_for_model
from fumehood.tools.decorator import tool
from fumehood.tools.definition import ToolTraits
from fumehood.tools.result import as_text
from fumehood.tools.values import Table, plain

from .access import DatabaseAccess
from .drivers import DatabaseConnection, Row
from .guard import CheckedStatement

# The gate waits a little longer than the database's own timeout, whose message says more.
_GATE_GRACE = 5.0
_RowCount = Annotated[int, Field(ge=0)]
PAGE_ROWS = 50
_NOTE_CHARS = 300
_MAX_OFFSET = 2**62
# A statement with one of these words might not take a further LIMIT, so its rows are skipped in Python.
_MAY_HAVE_LIMIT = re.compile(r"\b(limit|offset|fetch|values)\b", re.IGNORECASE)


def sql_tables(
    search: str = "", database: str | None = None, *, context: BuiltinContext
) -> list[dict[str, Any]]:
    """List the tables and views in all schemas of {databases}. Start here, then use sql_schema and sql_query.

    Args:
        search: Words to look for in the names, comments and notes of tables and columns.
    """
    from .catalog import DatabaseCatalog  # SQLAlchemy is slow to import.

    access = DatabaseAccess(context, database)
    with access.connect() as connection:
        return DatabaseCatalog(access, connection).tables(search)


def sql_schema(
    table: Annotated[str, Field(max_length=1000)],
    database: str | None = None,
    sample_rows: Annotated[int, Field(ge=0, le=20)] = 3,
    *,
    context: BuiltinContext,
) -> dict[str, Any]:
    """Describe one table: its columns, keys, comments, the operator's notes, and sample rows."""
    from .catalog import DatabaseCatalog  # SQLAlchemy is slow to import.

    access = DatabaseAccess(context, database)
    with access.connect() as connection:
        return DatabaseCatalog(access, connection).describe(table, sample_rows)


def sql_check(sql: str, database: str | None = None, *, context: BuiltinContext) -> dict[str, Any]:
    """Validate a SELECT against the policy and the database, without running it."""
    access = DatabaseAccess(context, database)
    with access.connect() as connection:
        try:
            checked = access.check_sql(sql, connection)
            names = list(dict.fromkeys(each.name for each in checked.parameters))
            text, values = _bind(checked, dict.fromkeys(names), connection)
            connection.validate(text, len(values))
        except ToolError as error:
            return {"valid": False, "error": str(error)}
        except connection.driver_error as error:
            access.check_deadline()
            return {"valid": False, "error": str(access.tool_error(connection, error))}
        default_schema = connection.default_schema
    tables = [name if schema == default_schema else f"{schema}.{name}" for schema, name in checked.tables]
    return {"valid": True, "tables": tables, "params": names}


def sql_query(
    sql: str,
    database: str | None = None,
    params: dict[str, Any] | None = None,
    limit: _RowCount | None = None,
    offset: _RowCount = 0,
    *,
    context: BuiltinContext,
) -> Table:
    """Run one read-only SELECT on {databases}. Code gets every row or an error; a direct call gets one page.

    Args:
        params: Values for :name in the SQL. A list fills IN (:name).
        limit: Only this many rows. To page with offset, use ORDER BY.
    """
    access = DatabaseAccess(context, database)
    query = functools.partial(_read, access, sql, params or {})
    if not is_for_model(context):
        return query(limit, offset)
    # The declared type is what code gets.
    return cast(Table, _read_page(access, query, limit, offset, context.policy.agent.max_output_chars))


def sql_execute(
    sql: str, database: str | None = None, params: dict[str, Any] | None = None, *, context: BuiltinContext
) -> dict[str, Any]:
    """Run one INSERT, UPDATE or DELETE in a transaction, on a writable database. Gives rows_affected.

    Args:
        params: Values for :name in the SQL. A list fills IN (:name).
    """
    access = DatabaseAccess(context, database)
    with access.connect(writes=True) as connection:
        checked = access.check_sql(sql, connection, writes=True)
        cursor = connection.execute(*_bind(checked, params or {}, connection))
        returned = {}
        if cursor.description:
            rows = cursor.fetchmany(access.settings.row_limit + 1)
            if len(rows) > access.settings.row_limit:
                key = access.policy_key("row_limit")
                raise ToolError(f"RETURNING gives more rows than {key}. Nothing changed.")
            # Before the commit: a failure after it would look as though nothing had changed.
            returned = {"columns": [each[0] for each in cursor.description], "rows": plain(list(rows))}
        changed = connection.rows_changed(cursor)
        access.check_deadline()
        try:
            connection.raw.commit()
        except connection.driver_error as error:
            reason = access.tool_error(connection, error)
            raise ToolError(f"The commit failed. {reason} Look at the rows before trying again.") from None
    return {"rows_affected": changed, **returned}


@tool.factory
def databases(policy: Policy) -> list[Callable[..., Any]]:
    """Make the SQL tools for a policy. Their descriptions name its databases."""
    timeout = max((each.timeout for each in policy.databases.values()), default=60.0)
    named = [f"{name!r} ({_product(policy, name)})" for name in policy.databases]
    listing = f"the database {named[0]}" if named else "a database"
    if len(named) > 1:
        listing = f"the database that database= names: {', '.join(named)}"
    return list(_make_tools(listing, timeout + _GATE_GRACE))


def _product(policy: Policy, name: str) -> str:
    try:
        return policy.databases[name].address(policy.folder).product
    except ValueError:
        return "misconfigured"


@functools.lru_cache(maxsize=64)
def _make_tools(listing: str, timeout: float) -> tuple[Callable[..., Any], ...]:
    """Wrap each function as a tool. The tools are cached, so that the registry reads each signature once."""
    traits = ToolTraits(sections=("databases",))

    def make_tool(function: Callable[..., Any]) -> Callable[..., Any]:
        summary = (function.__doc__ or "").partition("\n")[0].format(databases=listing)
        writes = function is sql_execute
        decorate = tool(description=summary, timeout=timeout, idempotent=not writes, approval=writes)
        return traits(decorate(functools.wraps(function)(lambda **arguments: function(**arguments))))

    return tuple(make_tool(each) for each in (sql_tables, sql_schema, sql_check, sql_query, sql_execute))


def _read(
    access: DatabaseAccess, sql: str, params: Mapping[str, Any], limit: int | None, offset: int
) -> Table:
    """Run a query. The connection stays open until the table's rows have been read, or it is closed."""
    row_limit, offset = access.settings.row_limit, min(offset, _MAX_OFFSET)

    def stream() -> Generator[Any, None, None]:
        with access.connect() as connection:
            text, values = _bind(access.check_sql(sql, connection), params, connection)
            wanted = row_limit + 1 if limit is None else min(limit, row_limit + 1)
            skipped = offset
            if (limit is not None or offset) and not _MAY_HAVE_LIMIT.search(text):
                text, skipped = f"{text} LIMIT {wanted} OFFSET {offset}", 0
            result = connection.read(text, values)
            yield result
            rows = itertools.islice(result.rows, skipped, skipped + wanted)
            yield from itertools.islice(rows, row_limit)
            if next(rows, None) is not None:
                raise ToolError(
                    f"The result has more than {row_limit:,} rows ({access.policy_key('row_limit')}), and a "
                    "part of it would give wrong totals. Aggregate or filter in SQL, or ask for a part with "
                    f"limit= (up to {row_limit}) and offset=."
                )
            access.check_deadline()  # MySQL may end a statement that was stopped as though it had finished.

    rows = stream()
    head = next(rows)
    return Table(head.columns, rows, head.types)


def _read_page(
    access: DatabaseAccess, query: Callable[[int, int], Table], limit: int | None, offset: int, max_chars: int
) -> dict[str, Any]:
    """Run a query for a model to read: return as many whole rows as fit, and a note if there are more."""
    size = PAGE_ROWS if limit is None else limit
    row_limit = access.settings.row_limit
    # One row more than is shown tells whether the page is cut.
    access.settings = access.settings.model_copy(update={"row_limit": row_limit + 1})
    shown: list[Row] = []
    with closing(query(min(size, row_limit) + 1, offset)) as table:
        room = max_chars - _NOTE_CHARS - len(as_text(table.columns))
        for row in table.rows:
            room -= len(as_text(plain(row))) + len(", ")
            if len(shown) == min(size, row_limit) or (room < 0 and shown):
                end = offset + len(shown)
                note = (
                    f"CUT: there are more rows after these {len(shown)}. Do not count or total them. "
                    f"Aggregate in SQL, pass offset={end} for the next page, or query from code."
                )
                return {"cut": True, "note": note, "columns": table.columns, "rows": shown}
            shown.append(row)
    return {"cut": False, "columns": table.columns, "rows": shown}


def _bind(
    checked: CheckedStatement, params: Mapping[str, Any], connection: DatabaseConnection
) -> tuple[str, list[Any]]:
    """Return the statement with the driver's placeholders, and their values. A list stands for its items."""
    named = {each.name for each in checked.parameters}
    if missing := sorted(named - params.keys()):
        raise ToolError(f"params has no value for :{', :'.join(missing)}.")
    if unused := sorted(params.keys() - named):
        raise ToolError(f"The SQL does not use params[{unused[0][:100]!r}]. Write a parameter as :name.")
    values: list[Any] = []
    pieces, end = [], 0
    for name, start, stop in checked.parameters:
        items = params[name] if isinstance(params[name], list) else [params[name]]
        if not items:
            raise ToolError(f"The parameter {name} is an empty list, and SQL has no `IN ()`.")
        if any(isinstance(item, list | dict) for item in items):
            kinds = "text, a number, true, false, null or a list of them"
            raise ToolError(f"The parameter {name} must be {kinds}.")
        marks = ", ".join(connection.placeholder(len(values) + at) for at in range(1, len(items) + 1))
        # With a space, or in `LIMIT:n` the mark would join the word before it.
        space = " " * (checked.sql[start - 1] not in " (")
        pieces += [connection.escape(checked.sql[end:start]), space, marks]
        values += items
        end = stop
    return "".join([*pieces, connection.escape(checked.sql[end:])]), values
