"""Defines the SQL tools, for SQLite, PostgreSQL, MySQL and MariaDB."""

import functools
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from fumehood.policy import Policy
from fumehood.tools.context import BuiltinContext, is_for_model
from fumehood.tools.decorator import tool
from fumehood.tools.definition import Traits
from fumehood.tools.values import Table

from . import statements
from .access import DatabaseAccess

# The gate waits a little longer than the database's own timeout, whose message says more.
_GATE_GRACE = 5.0
_RowCount = Annotated[int, Field(ge=0)]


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
    return statements.check(DatabaseAccess(context, database), sql)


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
    if not is_for_model(context):
        return statements.read(access, sql, params or {}, limit, offset)
    # The declared type is what code gets.
    page: Any = statements.read_page(
        access, sql, params or {}, limit, offset, context.policy.agent.max_output_chars
    )
    return page  # type: ignore[no-any-return]


def sql_execute(
    sql: str, database: str | None = None, params: dict[str, Any] | None = None, *, context: BuiltinContext
) -> dict[str, Any]:
    """Run one INSERT, UPDATE or DELETE in a transaction, on a writable database. Gives rows_affected.

    Args:
        params: Values for :name in the SQL. A list fills IN (:name).
    """
    return statements.write(DatabaseAccess(context, database), sql, params or {})


_FUNCTIONS: list[Callable[..., Any]] = [sql_tables, sql_schema, sql_check, sql_query, sql_execute]


@tool.factory
def databases(policy: Policy) -> list[Callable[..., Any]]:
    """Make the SQL tools for a policy. Their descriptions name its databases."""
    timeout = max((each.timeout for each in policy.databases.values()), default=60.0)
    return list(_make_tools(_describe_databases(policy), timeout + _GATE_GRACE))


def _describe_databases(policy: Policy) -> str:
    named = [f"{name!r} ({_product(policy, name)})" for name in policy.databases]
    if len(named) > 1:
        return f"the database that database= names: {', '.join(named)}"
    return f"the database {named[0]}" if named else "a database"


def _product(policy: Policy, name: str) -> str:
    try:
        return policy.databases[name].address(policy.folder).product
    except ValueError:
        return "misconfigured"


@functools.lru_cache(maxsize=64)
def _make_tools(listing: str, timeout: float) -> tuple[Callable[..., Any], ...]:
    """Wrap each function as a tool. The tools are cached, so that the registry reads each signature once."""

    traits = Traits(sections=("databases",))

    def make_tool(function: Callable[..., Any]) -> Callable[..., Any]:
        summary = (function.__doc__ or "").partition("\n")[0].format(databases=listing)
        writes = function is sql_execute
        decorate = tool(description=summary, timeout=timeout, idempotent=not writes, approval=writes)
        return traits(decorate(functools.wraps(function)(lambda **arguments: function(**arguments))))

    return tuple(map(make_tool, _FUNCTIONS))
