"""Exports DuckDB connections with their databases and temporary objects, and makes them again."""

import contextlib
import functools
import importlib
import sys
import uuid
from collections.abc import Callable
from typing import Any

from .. import tracking
from ..definitions import Reduced, Unsupported
from ..records import Attachment, Call, TemporaryFiles, rebuilder
from ..standard import closed
from .common import COPY, UNCOMMITTED, existing, kept_path, quoted

# The others describe the sandbox, such as its memory and threads.
_DUCKDB_SETTINGS = """search_path TimeZone Calendar default_order default_null_order default_collation
    integer_division ieee_floating_point_ops preserve_insertion_order file_search_path
    python_scan_all_frames""".split()  # noqa: SIM905


class DuckDBExporter:
    """Exports DuckDB connections. It adds to the `skipped` and `steps` of `Databases`."""

    def __init__(
        self,
        temporary: TemporaryFiles,
        mentions: set[str],
        skipped: dict[str, str],
        steps: list[tuple[str, Callable[[], object]]],
    ) -> None:
        self._temporary, self._mentions, self._skipped, self._steps = temporary, mentions, skipped, steps
        self._instances: dict[str, Call] = {}

    def export(self, connection: Any, name: str) -> Reduced:
        """Return how to make the connection again."""
        duckdb = sys.modules["duckdb"]
        try:
            # On a cursor, so that the connection's pending result and transaction stay as they are.
            cursor = self._temporary.enter_context(connection.cursor())
        except duckdb.ConnectionException:
            return closed, (duckdb.connect,)
        instance = self._export_instance(cursor, name)
        for (method, key), (args, kwargs) in tracking.registrations.get(connection, {}).items():
            step = functools.partial(call_method, connection, method, *args, **kwargs)
            self._steps.append((f"{name} ({key})", step))
        # Only the connection itself sees its temporary objects, and a query on it ends its pending result.
        if not _has_query_result(connection) or "session" in self._mentions:
            self._end_result(connection, name)
            cursor = connection if self._export_session(connection, name) else cursor
        settings = _rows(
            cursor, f"SELECT name, value FROM duckdb_settings() WHERE name IN {_DUCKDB_SETTINGS}"
        )
        return connect_duckdb, (instance, dict(settings))

    def _export_instance(self, cursor: Any, name: str) -> Call:
        """Export a connection's databases, unless it shares them with one that was exported."""
        databases = _rows(
            cursor,
            "SELECT database_name, path, readonly, type FROM duckdb_databases() WHERE NOT internal "
            "ORDER BY database_oid",
        )
        keys = [database[0] for database in databases if database[0].startswith(COPY)]
        if (key := databases[0][1] or next(iter(keys), None)) in self._instances:
            return self._instances[key]
        parts: list[Any] = []
        for database, path, is_read_only, kind in databases:
            if kind != "duckdb":
                self._skipped[f"{name} ({database})"] = f"it is an attached {kind} database"
            elif path:
                parts.append((database, kept_path(path), is_read_only, None))
            else:
                parts.append((database, None, False, self._export_database(cursor, database, name)))
        if not key:  # An empty database marks the instance, for the other connections to it.
            self._attach(cursor, ":memory:", key := f"{COPY}_{len(self._instances)}", self._temporary)
        self._instances[key] = Call(make_duckdb, parts)
        return self._instances[key]

    def _export_database(self, cursor: Any, database: str, name: str) -> Attachment:
        path = self._temporary.new_path()
        with contextlib.ExitStack() as stack:
            self._attach(cursor, path, COPY, stack)
            _copy_duckdb(cursor, database, COPY)
            # A view of a relation has no SQL, and may hold the address of a Python object.
            views = (
                f"SELECT schema_name, view_name FROM duckdb_views() WHERE database_name = {_text(database)}"
            )
            for schema, view in _rows(cursor, f"{views} AND sql = ''"):
                cursor.execute(f"DROP VIEW {quoted(COPY, schema, view)}")
                self._skipped[f"{name} ({view})"] = "it is a view of a relation; use CREATE VIEW or register"
        return Attachment(path)

    def _end_result(self, connection: Any, name: str) -> None:
        """Close a result that still has rows. The next fetch then fails, where it would come up short."""
        with contextlib.suppress(sys.modules["duckdb"].Error):
            if _has_query_result(connection) and connection.fetchmany(1):
                self._skipped[f"{name} (rows not yet fetched)"] = "run the query again"
                connection.execute("")

    def _export_session(self, connection: Any, name: str) -> bool:
        """Add steps for the connection's temporary objects and variables. Return False in a transaction."""
        try:
            if _rows(connection, "SELECT txid_current()") == _rows(connection, "SELECT txid_current()"):
                raise sys.modules["duckdb"].TransactionException
        except sys.modules["duckdb"].Error:
            self._skipped[f"{name} (uncommitted changes and temporary tables)"] = UNCOMMITTED
            return False
        objects = _rows(
            connection,
            "SELECT 0, sequence_oid, sequence_name, sql FROM duckdb_sequences() WHERE temporary UNION ALL "
            "SELECT 1, table_oid, table_name, sql FROM duckdb_tables() WHERE temporary UNION ALL "
            "SELECT 2, view_oid, view_name, sql FROM duckdb_views() WHERE temporary AND NOT internal "
            "ORDER BY ALL",
        )
        registered = {key for _, key in tracking.registrations.get(connection, ())}
        for rank, _, key, sql in objects:
            rows: Any = None
            if rank == 1:
                rows = Attachment(path := self._temporary.new_path())
                with contextlib.ExitStack() as stack:
                    self._attach(connection, path, COPY, stack)
                    connection.sql(f"CREATE TABLE {COPY}.rows AS FROM {quoted('temp', 'main', key)}")
            if sql:
                sql = sql.replace("CREATE SEQUENCE", "CREATE TEMP SEQUENCE", rank == 0)
                step = functools.partial(make_temporary, connection, sql, key, rows)
                self._steps.append((f"{name} ({key})", step))
            elif key not in registered:
                self._skipped[f"{name} ({key})"] = "it is a view of a relation; use CREATE VIEW or register"
        for key, value, kind in _rows(connection, "SELECT name, value, type FROM duckdb_variables()"):
            sql = f"SET VARIABLE {quoted(key)} = {_text(value)}::{kind}"
            self._steps.append(
                (f"{name} ({key})", functools.partial(make_temporary, connection, sql, key, None))
            )
        if "macro" in self._mentions:  # The list of functions is slow.
            macros = "SELECT function_name FROM duckdb_functions() WHERE database_name = 'temp'"
            for (key,) in _rows(connection, macros):
                self._skipped[f"{name} ({key})"] = "it is a temporary macro; leave out TEMP"
        return True

    @staticmethod
    def _attach(connection: Any, path: str, alias: str, stack: contextlib.ExitStack) -> None:
        # Beforehand, and twice, since an interrupt may land in the ATTACH or in the first DETACH.
        for _ in range(2):
            stack.callback(connection.sql, f"DETACH DATABASE IF EXISTS {alias}")
        connection.sql(f"ATTACH {_text(path)} AS {alias}")


def _text(value: str) -> str:
    # As a parameter, it would make DuckDB import pandas.
    return "'" + value.replace("'", "''") + "'"


def _rows(connection: Any, sql: str) -> list[Any]:
    return connection.sql(sql).fetchall()  # type: ignore[no-any-return]


def _has_query_result(connection: Any) -> bool:
    return [column[0] for column in connection.description or ()] not in ([], ["Count"], ["Success"])


def refuse_relation(_relation: Any) -> Reduced:
    """Raise `Unsupported`, as the reducer of a relation."""
    raise Unsupported("a DuckDB relation, which is a query that has yet to run")


def _copy_duckdb(connection: Any, source: str, target: str) -> None:
    copy = f"COPY FROM DATABASE {quoted(source)} TO {quoted(target)}"
    connection.execute(f"{copy} (SCHEMA)")
    where = f"WHERE database_name = {_text(source)}"
    links = _rows(
        connection,
        f"SELECT table_name, referenced_table FROM duckdb_constraints() {where} "
        "AND constraint_type = 'FOREIGN KEY' AND table_name != referenced_table",
    )
    if not links:
        connection.execute(f"{copy} (DATA)")
        return
    # DuckDB would fill the tables in any order, and break their foreign keys.
    tables = _rows(connection, f"SELECT schema_name, table_name FROM duckdb_tables() {where}")
    while tables:
        empty = {table for _, table in tables}
        waiting = {table for table, referenced in links if referenced in empty}
        ready = next((each for each in tables if each[1] not in waiting), tables[0])
        tables.remove(ready)
        connection.execute(f"INSERT INTO {quoted(target, *ready)} FROM {quoted(source, *ready)}")


@rebuilder
def make_duckdb(databases: list[tuple[str, str | None, bool, str | None]]) -> Any:
    """Make a DuckDB instance. Return how to connect to it, and a connection that keeps it open till then."""
    _, path, is_read_only, _ = databases[0]
    address = existing(path) if path else f":memory:{uuid.uuid4().hex}"
    connect = functools.partial(importlib.import_module("duckdb").connect, address, read_only=is_read_only)
    connection = connect()
    for position, (name, path, is_read_only, copy) in enumerate(databases):
        if position:
            options = " (READ_ONLY)" if is_read_only else ""
            source = _text(existing(path) if path else ":memory:")
            connection.execute(f"ATTACH IF NOT EXISTS {source} AS {quoted(name)}{options}")
        if copy:
            connection.execute(f"ATTACH {_text(copy)} AS {COPY} (READ_ONLY)")
            _copy_duckdb(connection, COPY, name)
            connection.execute(f"DETACH {COPY}")
    return connect, connection


@rebuilder
def connect_duckdb(instance: Any, settings: dict[str, str]) -> Any:
    """Connect to an instance from `make_duckdb`."""
    connection = instance[0]()
    for name, value in _rows(connection, "SELECT name, value FROM duckdb_settings()"):
        if settings.get(name, value) != value:
            connection.sql(f"SET {name} = {_text(settings[name])}")
    return connection


@rebuilder
def set_default_connection(connection: Any) -> None:
    """Make `duckdb.sql` use the connection."""
    sys.modules["duckdb"].set_default_connection(connection)


@rebuilder
def call_method(connection: Any, method: str, /, *args: Any, **kwargs: Any) -> None:
    """Give DuckDB a Python object or function again."""
    getattr(connection, method)(*args, **kwargs)


@rebuilder
def make_temporary(connection: Any, sql: str, table: str, rows: str | None) -> None:
    """Make a temporary object in DuckDB. A table is filled from the file `rows`."""
    # A view may read a DataFrame by its variable's name, which DuckDB looks for in the calling frame.
    eval("run(sql)", vars(sys.modules["__main__"]), {"run": connection.sql, "sql": sql})
    if rows:
        connection.sql(f"ATTACH {_text(rows)} AS {COPY} (READ_ONLY)")
        try:
            connection.sql(f"INSERT INTO {quoted('temp', 'main', table)} FROM {COPY}.rows")
        except Exception:
            connection.sql(f"DROP TABLE {quoted('temp', 'main', table)}")
            raise
        finally:
            connection.sql(f"DETACH {COPY}")
