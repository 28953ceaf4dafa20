"""Decides from its text whether a statement may be sent to a database. Nothing here touches a connection.

A statement passes through `lexer`, `from_clause` and `parser`. Then the rules for functions (`vocabulary`)
and for tables (`tables`) are applied.

Send `CheckedStatement.sql`, never the original. The server reads it as the guard did only if each
connection has:

- PostgreSQL: `standard_conforming_strings = on`, `client_encoding = UTF8`, and a `search_path` that holds
  nothing but the `default_schema` given here.
- MySQL and MariaDB: the character set utf8mb4; `default_schema` as the current database; and an `sql_mode`
  without ANSI_QUOTES and NO_BACKSLASH_ESCAPES, or a mode that changes the grammar (ANSI, ORACLE, MSSQL, DB2,
  MAXDB, POSTGRESQL).
- SQLite: no attached database. `default_schema` is "main".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fumehood.policy.name_rules import first_match

from .from_clause import expand_short_forms
from .lexer import Dialect, SqlToken, ascii_lower, refused, token_at, tokenize
from .tables import TableRules, decide_table
from .vocabulary import HARMFUL, HARMLESS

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
_ALLOW_FUNCTIONS = "the database's allow_functions"


class SqlParameter(NamedTuple):
    """A `:name` parameter, which is at `CheckedStatement.sql[start:end]`."""

    name: str
    start: int
    end: int


@dataclass(frozen=True)
class CheckedStatement:
    """A statement that the guard has accepted."""

    sql: str
    """The one statement, without comments or a semicolon. A `%` in it is not escaped."""
    tables: tuple[tuple[str | None, str], ...]
    """The schema and name of each table that it reads or writes."""
    parameters: tuple[SqlParameter, ...]
    """Each occurrence of a `:name` parameter, in order."""


def check_statement(
    sql: str,
    dialect: Dialect,
    rules: TableRules,
    *,
    default_schema: str | None,
    functions: Sequence[str] = (),
    writes: bool = False,
) -> CheckedStatement:
    """Accept one query, or with `writes` one INSERT, UPDATE, DELETE or MERGE.

    Raise ToolDeniedError if a rule forbids it, or ToolError if it cannot be read. `functions` is the policy's
    `databases.NAME.allow_functions`: names or patterns of further functions.
    """
    from .parser import ParsedStatement  # sqlglot is slow to import.

    tokens = tokenize(sql, dialect)
    only = _ONLY_WRITES if writes else _ONLY_READS
    rule = "one statement that changes rows" if writes else "databases are read-only"
    if tokens[0].key not in (_WRITE_STARTS if writes else _READ_STARTS):
        advice = _ADVICE.get(tokens[0].key, "")
        raise refused(f"the statement starts with {tokens[0].text[:40]!r}, and {only}{advice}", rule)
    expanded = expand_short_forms(tokens, dialect)
    _check_clauses(expanded, dialect, functions)
    statement = ParsedStatement(expanded, sql, dialect)
    if not (statement.is_write if writes else statement.is_query):
        raise refused(only, rule)

    named = list(statement.tables())
    for schema, name, in_from in dict.fromkeys(statement.calls()):
        if dialect == "sqlite" and in_from and name.lower() not in _SQLITE_TABLE_FUNCTIONS:
            named.append((schema, name))  # A virtual table with arguments, as in a full-text search.
        else:
            _check_call(schema, name, dialect, functions)
    if dialect == "postgres":
        # PostgreSQL reads (x).f as f(x) and t.f as f(t), unless there is such a column.
        for name in dict.fromkeys(statement.attributes()):
            _check_not_harmful(name, dialect, functions, "If it is a column, write it without its table.")
    tables = tuple(dict.fromkeys(_resolve(schema, name, dialect, default_schema) for schema, name in named))
    for schema, name in tables:
        decision = decide_table(schema, name, dialect, rules, default_schema, writes=writes)
        if not decision.allowed:
            shown = name if schema == default_schema else f"{schema}.{name}"
            raise refused(
                f"the table {shown[:200]!r} is off limits: {decision.rule}. sql_tables lists the others.",
                decision.rule,
            )
    text, parameters = _join(tokens, sql)
    return CheckedStatement(text, tables, parameters)


def _check_clauses(tokens: list[SqlToken], dialect: Dialect, functions: Sequence[str]) -> None:
    """Refuse clauses that make a query write or lock. They are found by their words, not by the parser."""
    for index, token in enumerate(tokens):
        before, after = token_at(tokens, index - 1), token_at(tokens, index + 1)
        heads_a_write = before.key in ("insert", "merge") and after.key not in ("outfile", "dumpfile")
        if token.key == "into" and not heads_a_write:
            raise refused("SELECT ... INTO writes a table or a file. Leave INTO out, and the rows come back.")
        if (token.key, after.key) in _LOCKS:
            raise refused("FOR UPDATE, FOR SHARE and LOCK IN SHARE MODE take locks. Leave the clause out.")
        if (before.key, token.key, after.key) == ("next", "value", "for"):
            _check_not_harmful("nextval", dialect, functions)


def _resolve(schema: str | None, name: str, dialect: Dialect, default: str | None) -> tuple[str | None, str]:
    """Return the schema and the name under which the server will look a table up."""
    if dialect != "postgres":
        return schema or default, name

    def truncate(text: str) -> str:  # PostgreSQL ignores the rest of a long name.
        return text.encode()[:_POSTGRES_NAME_BYTES].decode(errors="ignore")

    if schema:
        return truncate(schema), truncate(name)
    # PostgreSQL searches its own catalog first, whatever the search path says.
    return "pg_catalog" if name.startswith("pg_") else default, truncate(name)


def _join(tokens: list[SqlToken], sql: str) -> tuple[str, tuple[SqlParameter, ...]]:
    """Return the statement without comments, and its parameters."""
    pieces, parameters = [], []
    length, end = 0, tokens[0].start
    for token in tokens:
        gap = sql[end : token.start]
        if gap.strip():
            gap = "\n" * gap.count("\n") or " "  # So that the server's errors name the caller's lines.
        length += len(gap) + len(token.text)
        if token.kind == "parameter":
            parameters.append(SqlParameter(token.text[1:], length - len(token.text), length))
        pieces += [gap, token.text]
        end = token.end
    return "".join(pieces), tuple(parameters)


def _check_call(schema: str | None, name: str, dialect: Dialect, allowed: Sequence[str]) -> None:
    """Refuse a function unless it is known to be harmless, or the policy allows it."""
    if dialect != "postgres":
        name = ascii_lower(name)
    built_in = schema is None or (dialect, schema) == ("postgres", "pg_catalog")
    if built_in and name in HARMLESS[dialect]:
        return
    written = name if built_in else f"{schema}.{name}"
    _check_not_harmful(name, dialect, allowed)
    if not first_match(written, allowed):
        raise refused(
            f"{written}() is not among the {dialect} functions known to be harmless. Check its name, use a "
            f"built-in function, or compute it in Python. The operator can add it to {_ALLOW_FUNCTIONS}.",
            f"it is not built in, and matches nothing in {_ALLOW_FUNCTIONS}",
        )


def _check_not_harmful(name: str, dialect: Dialect, allowed: Sequence[str], advice: str = "") -> None:
    """Refuse a function that is known to be harmful, unless the policy names it without a wildcard."""
    if name in HARMLESS[dialect] or any(name.lower() == each.lower().rpartition(".")[2] for each in allowed):
        return
    for effect, patterns in HARMFUL[dialect].items():
        if first_match(name, patterns):
            raise refused(f"{name}() can {effect}. {advice or 'Leave it out.'}", f"no function may {effect}")
