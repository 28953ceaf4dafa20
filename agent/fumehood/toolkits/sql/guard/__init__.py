"""Decides from its text whether a statement may be sent to a database. Nothing here touches a connection.

Send `Checked.sql`, never the original. The server reads it as the guard did only if each session has:

- PostgreSQL: `standard_conforming_strings = on`, `client_encoding = UTF8`, and a `search_path` that holds
  nothing but the `default_schema` given here.
- MySQL and MariaDB: the character set utf8mb4; `default_schema` as the current database; and an `sql_mode`
  without ANSI_QUOTES and NO_BACKSLASH_ESCAPES, or a mode that changes the grammar (ANSI, ORACLE, MSSQL, DB2,
  MAXDB, POSTGRESQL).
- SQLite: no attached database. `default_schema` is "main".

`functions` is the policy's `databases.NAME.allow_functions`: names or patterns of further functions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .errors import refused
from .from_clause import spell_out
from .functions import check_call, check_not_harmful
from .lexer import Dialect, Token, read_statement, token_at
from .tables import TableRules, catalog_ruling

__all__ = ["Checked", "Dialect", "Parameter", "TableRules", "check_read", "check_write"]

_READ_STARTS = ("select", "with", "values", "table", "(")
_WRITE_STARTS = ("insert", "update", "delete", "merge", "with")
_ONLY_READS = "only one SELECT can run here."
_ONLY_WRITES = "sql_execute runs one INSERT, UPDATE, DELETE or MERGE."
_ADVICE = {
    **dict.fromkeys(("show", "describe", "desc", "pragma"), " Use sql_tables or sql_schema."),
    **dict.fromkeys(("explain", "analyze"), " Use sql_check to try a query without running it."),
    "replace": " Write it as an INSERT that says what to do on a conflict.",
    "select": " Use sql_query to read.",
}
_LOCKS = {("for", "update"), ("for", "share"), ("for", "no"), ("for", "key"), ("lock", "in")}
_SQLITE_TABLE_FUNCTIONS = ("json_each", "json_tree", "jsonb_each", "jsonb_tree", "generate_series")
_POSTGRES_NAME_BYTES = 63


class Parameter(NamedTuple):
    """`Checked.sql[start:end]` is `:name`."""

    name: str
    start: int
    end: int


@dataclass(frozen=True)
class Checked:
    sql: str
    """The one statement, without comments or a semicolon. A `%` in it is not escaped."""
    tables: tuple[tuple[str | None, str], ...]
    """The schema and name of each table that it reads or writes."""
    has_limit: bool
    """Its outermost query has a LIMIT or FETCH FIRST."""
    parameters: tuple[Parameter, ...]
    """One for each occurrence, in order."""


def check_read(
    sql: str,
    dialect: Dialect,
    rules: TableRules,
    *,
    default_schema: str | None,
    functions: Sequence[str] = (),
) -> Checked:
    """Accepts one query. Raises ToolDeniedError if a rule forbids it, or ToolError if it cannot be read."""
    return _check(sql, dialect, rules, default_schema, functions, writes=False)


def check_write(
    sql: str,
    dialect: Dialect,
    rules: TableRules,
    *,
    default_schema: str | None,
    functions: Sequence[str] = (),
) -> Checked:
    """Accepts one INSERT, UPDATE, DELETE or MERGE, under the same rules for tables and functions."""
    return _check(sql, dialect, rules, default_schema, functions, writes=True)


def _check(
    sql: str,
    dialect: Dialect,
    rules: TableRules,
    default_schema: str | None,
    functions: Sequence[str],
    *,
    writes: bool,
) -> Checked:
    from .parser import Statement  # sqlglot is slow to import.

    tokens = read_statement(sql, dialect)
    only = _ONLY_WRITES if writes else _ONLY_READS
    rule = "one statement that changes rows" if writes else "databases are read-only"
    if tokens[0].key not in (_WRITE_STARTS if writes else _READ_STARTS):
        advice = _ADVICE.get(tokens[0].key, "")
        raise refused(f"the statement starts with {tokens[0].text[:40]!r}, and {only}{advice}", rule)
    spelled_out = spell_out(tokens, dialect)
    _check_clauses(spelled_out, dialect, functions)
    statement = Statement(spelled_out, sql, dialect)
    if not (statement.is_write if writes else statement.is_query):
        raise refused(only, rule)

    named = list(statement.tables())
    for schema, name, in_from in dict.fromkeys(statement.calls()):
        if dialect == "sqlite" and in_from and name.lower() not in _SQLITE_TABLE_FUNCTIONS:
            named.append((schema, name))  # A virtual table with arguments, as in a full-text search.
        else:
            check_call(schema, name, dialect, functions)
    if dialect == "postgres":
        # It reads (x).f as f(x) and t.f as f(t), unless there is such a column.
        for name in dict.fromkeys(statement.attributes()):
            check_not_harmful(name, dialect, functions, "If it is a column, write it without its table.")
    tables = tuple(dict.fromkeys(_resolve(schema, name, dialect, default_schema) for schema, name in named))
    for schema, name in tables:
        ruling = catalog_ruling(schema, name, dialect, rules, writes=writes)
        ruling = ruling or rules.ruling(schema, name, default_schema=default_schema)
        if not ruling.allowed:
            shown = name if schema == default_schema else f"{schema}.{name}"
            raise refused(
                f"the table {shown[:200]!r} is off limits: {ruling.rule}. sql_tables lists the others.",
                ruling.rule,
            )
    text, parameters = _join(tokens, sql)
    return Checked(text, tables, statement.has_limit, parameters)


def _check_clauses(tokens: list[Token], dialect: Dialect, functions: Sequence[str]) -> None:
    """What makes a query write or lock. It is found by its words, wherever the parser would put it."""
    for index, token in enumerate(tokens):
        before, after = token_at(tokens, index - 1), token_at(tokens, index + 1)
        heads_a_write = before.key in ("insert", "merge") and after.key not in ("outfile", "dumpfile")
        if token.key == "into" and not heads_a_write:
            raise refused("SELECT ... INTO writes a table or a file. Leave INTO out, and the rows come back.")
        if (token.key, after.key) in _LOCKS:
            raise refused("FOR UPDATE, FOR SHARE and LOCK IN SHARE MODE take locks. Leave the clause out.")
        if (before.key, token.key, after.key) == ("next", "value", "for"):
            check_not_harmful("nextval", dialect, functions)


def _resolve(schema: str | None, name: str, dialect: Dialect, default: str | None) -> tuple[str | None, str]:
    if dialect != "postgres":
        return schema or default, name

    def cut(text: str) -> str:
        """PostgreSQL ignores the rest of a long name."""
        return text.encode()[:_POSTGRES_NAME_BYTES].decode(errors="ignore")

    if schema:
        return cut(schema), cut(name)
    # It searches its own catalog first, whatever the search path says.
    return "pg_catalog" if name.startswith("pg_") else default, cut(name)


def _join(tokens: list[Token], sql: str) -> tuple[str, tuple[Parameter, ...]]:
    """Comments become blanks. Line breaks stay, so that the server's errors name the caller's lines."""
    pieces, parameters = [], []
    length, end = 0, tokens[0].start
    for token in tokens:
        gap = sql[end : token.start]
        if gap.strip():
            gap = "\n" * gap.count("\n") or " "
        length += len(gap) + len(token.text)
        if token.kind == "parameter":
            parameters.append(Parameter(token.text[1:], length - len(token.text), length))
        pieces += [gap, token.text]
        end = token.end
    return "".join(pieces), tuple(parameters)
