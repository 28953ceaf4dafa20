"""Implements `sql_tables` and `sql_schema`, which show only the tables that the caller may use."""

import collections
import contextlib
import difflib
import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy

from fumehood.tools.context import ToolDeniedError, ToolError
from fumehood.tools.values import plain

from .access import DatabaseAccess
from .drivers import DatabaseConnection, Row
from .guard.tables import decide_table

_MAX_SAMPLE_CHARS = 200
_QUOTES = str.maketrans("", "", '"`[]')


class _TableEntry(NamedTuple):
    """A table or a view, as the database lists it."""

    schema: str
    name: str
    kind: str
    comment: str | None


class _UnknownType(sqlalchemy.types.NullType):
    """Stands for a type that SQLAlchemy lacks. Its own stand-in fails on a size, as in `VECTOR(3)`."""

    def __init__(self, *_: object, **__: object) -> None:
        pass


class DatabaseCatalog:
    """The tables and views of a database that the caller may see."""

    def __init__(self, access: DatabaseAccess, connection: DatabaseConnection) -> None:
        self._access, self._connection, self._default_schema = access, connection, connection.default_schema
        self._notes = {key.lower(): note for key, note in access.settings.notes.items()}
        dialect: Any = sqlalchemy.make_url(connection.sqlalchemy_url).get_dialect()
        self._reserved = dialect.preparer.reserved_words
        entries = map(_TableEntry._make, connection.execute(connection.tables_query).fetchall())
        self._entries = sorted(
            (each for each in entries if self._is_visible(each.schema, each.name)),
            key=lambda each: (each.schema != self._default_schema, each.schema, each.name),
        )

    def tables(self, search: str) -> list[dict[str, Any]]:
        """List the tables that have every word of `search` in a name, a comment or a note."""
        found = self._entries
        if words := search.casefold().split():
            found = [each for each, text in self._search_texts().items() if all(w in text for w in words)]
        return list(map(self._summary, found))

    def describe(self, name: str, sample_rows: int) -> dict[str, Any]:
        """Return a table's columns, keys and sample rows."""
        entry = self._find(name)
        columns = self._columns(entry)
        keys = self._keys(entry) if entry.kind == "table" else {}
        sample = self._sample(entry, [each["name"] for each in columns], sample_rows) if sample_rows else {}
        return self._summary(entry) | {"columns": columns} | keys | sample

    def column_names(self) -> set[str]:
        """Return the names of the columns of all the tables."""
        visible = {each[:2] for each in self._entries}
        return {column for schema, table, column, _ in self._all_columns() if (schema, table) in visible}

    def _is_visible(self, schema: str, name: str) -> bool:
        dialect, rules = self._access.address.dialect, self._access.rules
        return decide_table(schema, name, dialect, rules, self._default_schema, writes=False).allowed

    def _find(self, name: str) -> _TableEntry:
        """Find a table by its listed name, else without quotes, else in any letter case or schema."""
        bare = name.strip().translate(_QUOTES)
        for matches in (
            lambda each: name == self._sql_name(each.schema, each.name),
            lambda each: {name, bare} & self._possible_names(each),
            lambda each: bare.lower() in map(str.lower, self._possible_names(each)),
            lambda each: bare.lower() == each.name.lower(),
        ):
            found = list(filter(matches, self._entries))
            if len(found) == 1:
                return found[0]
            if found:
                names = ", ".join(self._sql_name(each.schema, each.name) for each in found)
                raise ToolError(f"Several tables are called {name!r}. Name one of: {names}.")
        schema, _, table = bare.rpartition(".")
        # By the name alone, so that the answer does not tell whether a hidden table exists.
        decision = self._access.rules.decide(schema or None, table, default_schema=self._default_schema)
        if not decision.allowed:
            raise ToolDeniedError(f"The table {name!r} is off limits: {decision.rule}.", rule=decision.rule)
        default_last = sorted(self._entries, key=lambda each: each.schema == self._default_schema)
        by_name = {each.name.lower(): self._sql_name(each.schema, each.name) for each in default_last}
        close = difflib.get_close_matches(table.lower(), by_name, n=1)
        advice = f"Did you mean {by_name[close[0]]}?" if close else "sql_tables lists them."
        raise ToolError(f"There is no table {name!r} in {self._access.name}. {advice}")

    def _possible_names(self, entry: _TableEntry) -> set[str]:
        return {f"{entry.schema}.{entry.name}", *[entry.name] * (entry.schema == self._default_schema)}

    def _sql_name(self, schema: str, name: str) -> str:
        """Return a table's name as a query must write it."""
        return ".".join(map(self._identifier, [name] if schema == self._default_schema else [schema, name]))

    def _identifier(self, name: str) -> str:
        folds_case = self._access.address.dialect == "postgres" and name != name.lower()
        is_plain = re.fullmatch(r"[^\W\d]\w*", name) and name.lower() not in self._reserved
        return name if is_plain and not folds_case else self._quoted(name)

    def _quoted(self, name: str) -> str:
        quote = self._connection.quote
        return f"{quote}{name.replace(quote, quote * 2)}{quote}"

    def _note(self, entry: _TableEntry, column: str | None = None) -> str | None:
        keys = sorted(self._possible_names(entry), key=len, reverse=True)
        found = (self._notes.get((f"{key}.{column}" if column else key).lower()) for key in keys)
        return next(filter(None, found), None)

    def _summary(self, entry: _TableEntry) -> dict[str, Any]:
        summary = {"name": self._sql_name(entry.schema, entry.name), "kind": entry.kind}
        return summary | _non_empty(comment=entry.comment, note=self._note(entry))

    def _search_texts(self) -> dict[_TableEntry, str]:
        texts = {each: [self._sql_name(*each[:2]), each.comment, self._note(each)] for each in self._entries}
        by_name = {each[:2]: each for each in self._entries}
        for schema, table, column, comment in self._all_columns():
            if entry := by_name.get((schema, table)):
                texts[entry] += [column, comment, self._note(entry, column)]
        return {entry: " ".join(filter(None, words)).casefold() for entry, words in texts.items()}

    def _all_columns(self) -> Iterator[Row]:
        connection = self._connection
        if self._access.address.dialect != "sqlite":
            query = f"SELECT table_schema, table_name, name, comment FROM ({connection.columns_query}) AS c"
            yield from connection.read(query).rows
            return
        # One by one, since SQLite keeps a view whose table is gone, which would fail a query over all.
        for entry in self._entries:
            self._access.check_deadline()
            with contextlib.suppress(connection.driver_error):
                names = connection.execute("SELECT name FROM pragma_table_xinfo(?)", [entry.name]).fetchall()
                yield from ((entry.schema, entry.name, name, None) for (name,) in names)

    def _columns(self, entry: _TableEntry) -> list[dict[str, Any]]:
        connection = self._connection
        rows = connection.execute(
            f"SELECT name, type, nullable, default_value, comment FROM ({connection.columns_query}) AS c "
            f"WHERE table_schema = {connection.placeholder(1)} AND table_name = {connection.placeholder(2)} "
            "ORDER BY place",
            [entry.schema, entry.name],
        ).fetchall()
        return [
            {"name": name, "type": kind, "nullable": bool(nullable)}
            | _non_empty(default=default_value, comment=comment, note=self._note(entry, name))
            for name, kind, nullable, default_value, comment in rows
        ]

    def _keys(self, entry: _TableEntry) -> dict[str, Any]:
        # SQLAlchemy warns of each column type that it does not know, though it is asked only for keys.
        warnings.filterwarnings("ignore", category=sqlalchemy.exc.SAWarning, module=re.escape(__name__))
        connection = self._connection
        engine: Any = sqlalchemy.create_engine(
            connection.sqlalchemy_url, creator=lambda: connection.raw, poolclass=sqlalchemy.NullPool
        )
        # The connection is only lent, and its read-only transaction must go on.
        engine.dialect.do_rollback = engine.dialect.do_close = lambda _: None
        engine.dialect.ischema_names = collections.defaultdict(
            lambda: _UnknownType, engine.dialect.ischema_names
        )
        try:
            with engine.connect() as borrowed:
                inspector = sqlalchemy.inspect(borrowed)
                primary = inspector.get_pk_constraint(entry.name, entry.schema)
                foreign = inspector.get_foreign_keys(
                    entry.name, entry.schema, postgresql_ignore_search_path=True
                )
        except sqlalchemy.exc.SQLAlchemyError as error:
            # MySQL shows keys only to an account that may read the whole table.
            self._access.check_deadline()
            return {"keys_error": str(self._access.tool_error(connection, getattr(error, "orig", error)))}
        foreign_keys = []
        for key in foreign:
            schema, table = key["referred_schema"] or entry.schema, key["referred_table"]
            if self._is_visible(schema, table):
                target = {"table": self._sql_name(schema, table), "references": key["referred_columns"]}
                foreign_keys.append({"columns": key["constrained_columns"], **target})
        return {"primary_key": primary["constrained_columns"], "foreign_keys": foreign_keys}

    def _sample(self, entry: _TableEntry, columns: list[str], count: int) -> dict[str, Any]:
        connection, count = self._connection, min(count, self._access.settings.row_limit)
        listed, table = ", ".join(map(self._quoted, columns)), ".".join(map(self._quoted, entry[:2]))
        query = connection.escape(f"SELECT {listed} FROM {table} LIMIT {count}")
        try:
            rows = list(connection.read(query).rows)
        except connection.driver_error as error:
            self._access.check_deadline()
            return {"sample_error": str(self._access.tool_error(connection, error))}
        return {"sample_rows": [[_sample_value(cell) for cell in row] for row in rows]}


def _non_empty(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _sample_value(cell: Any) -> Any:
    if isinstance(cell, bytes):
        return f"[{len(cell):,} bytes]"
    # A long value is left out whole, since half a secret would pass the redaction.
    size = len(str(value := plain(cell)))
    return value if size <= _MAX_SAMPLE_CHARS else f"[{size:,} characters]"
