"""Pickles connections to DuckDB and SQLite. A database in memory is copied, and one in a file is reopened.

A copy goes through a temporary file in the database's own format, which keeps every type and constraint.
"""

import contextlib
import ctypes
import functools
import gc
import importlib
import os
import re
import sys
import uuid
from collections.abc import Callable
from typing import Any

from ..layout import SCRATCH
from . import tracking
from .definitions import Reduced, Unsupported
from .records import Attachment, Call, TemporaryFiles, rebuilder
from .standard import closed

# The others describe the sandbox, such as its memory and threads.
_DUCKDB_SETTINGS = """search_path TimeZone Calendar default_order default_null_order default_collation
    integer_division ieee_floating_point_ops preserve_insertion_order file_search_path
    python_scan_all_frames""".split()  # noqa: SIM905
_SQLITE_SETTINGS = ("foreign_keys", "recursive_triggers", "query_only")
_SQLITE_ATTRIBUTES = ("row_factory", "text_factory", "isolation_level", "autocommit")
_COPY = "fumehood_snapshot"
_UNCOMMITTED = "a transaction was open, and only what was committed is kept"


class Databases:
    """Exports each connection once for a snapshot, however often it is pickled."""

    def __init__(self, temporary: TemporaryFiles, names: dict[int, str], mentions: set[str]) -> None:
        self._temporary, self._names, self._mentions = temporary, names, mentions
        self._exports: dict[int, tuple[Any, Reduced | Exception]] = {}
        self._instances: dict[str, Call] = {}
        self.skipped: dict[str, str] = {}
        """The parts of connections that are not kept."""
        self.steps: list[tuple[str, Callable[[], object]]] = []
        """The parts that are restored one by one after the variables, so that each can fail alone."""

    def reducers(self) -> dict[str, Callable[[Any], Any]]:
        """Return the reducers, by a class's top-level package and name."""
        return {
            "_duckdb.DuckDBPyConnection": functools.partial(self._once, self._export_duckdb),
            "_duckdb.DuckDBPyRelation": _refuse_relation,
            "_duckdb.DuckDBPyType": lambda kind: (sys.modules["duckdb"].sqltype, (str(kind),)),
            "sqlite3.Connection": functools.partial(self._once, self._export_sqlite),
            "sqlite3.Cursor": _reduce_sqlite_cursor,
            "sqlite3.Row": lambda row: (make_sqlite_row, (row.keys(), tuple(row))),
        }

    def add_default_connection(self) -> None:
        """Add the connection behind `duckdb.sql`, if a cell may have used it."""
        if (duckdb := sys.modules.get("duckdb")) and "duckdb" in self._mentions:
            connection = duckdb.default_connection()
            name = self._names.setdefault(id(connection), "DuckDB's default connection")
            self.steps.append((name, functools.partial(set_default_connection, connection)))

    def _once(self, export: Callable[[Any, str], Reduced], connection: Any) -> Reduced:
        if id(connection) not in self._exports:
            try:
                outcome: Any = export(connection, self._names.get(id(connection), "a connection"))
            except Exception as error:
                if type(error).__name__ == "InterruptException" or str(error) == "Query interrupted":
                    raise KeyboardInterrupt from error  # DuckDB has made an ordinary error of it.
                outcome = error
            self._exports[id(connection)] = connection, outcome
        if isinstance(outcome := self._exports[id(connection)][1], Exception):
            raise outcome
        return outcome

    def _export_duckdb(self, connection: Any, name: str) -> Reduced:
        duckdb = sys.modules["duckdb"]
        try:
            # On a cursor, so that the connection's pending result and transaction stay as they are.
            cursor = self._temporary.enter_context(connection.cursor())
        except duckdb.ConnectionException:
            return closed, (duckdb.connect,)
        instance = self._export_instance(cursor, name)
        for (method, key), (args, kwargs) in tracking.registrations.get(connection, {}).items():
            step = functools.partial(call_method, connection, method, *args, **kwargs)
            self.steps.append((f"{name} ({key})", step))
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
        keys = [database[0] for database in databases if database[0].startswith(_COPY)]
        if (key := databases[0][1] or next(iter(keys), None)) in self._instances:
            return self._instances[key]
        parts: list[Any] = []
        for database, path, is_read_only, kind in databases:
            if kind != "duckdb":
                self.skipped[f"{name} ({database})"] = f"it is an attached {kind} database"
            elif path:
                parts.append((database, _kept_path(path), is_read_only, None))
            else:
                parts.append((database, None, False, self._export_database(cursor, database, name)))
        if not key:  # An empty database marks the instance, for the other connections to it.
            self._attach(cursor, ":memory:", key := f"{_COPY}_{len(self._instances)}", self._temporary)
        self._instances[key] = Call(make_duckdb, parts)
        return self._instances[key]

    def _export_database(self, cursor: Any, database: str, name: str) -> Attachment:
        path = self._temporary.new_path()
        with contextlib.ExitStack() as stack:
            self._attach(cursor, path, _COPY, stack)
            _copy_duckdb(cursor, database, _COPY)
            # A view of a relation has no SQL, and may hold the address of a Python object.
            views = (
                f"SELECT schema_name, view_name FROM duckdb_views() WHERE database_name = {_text(database)}"
            )
            for schema, view in _rows(cursor, f"{views} AND sql = ''"):
                cursor.execute(f"DROP VIEW {_quoted(_COPY, schema, view)}")
                self.skipped[f"{name} ({view})"] = "it is a view of a relation; use CREATE VIEW or register"
        return Attachment(path)

    def _end_result(self, connection: Any, name: str) -> None:
        """Close a result that still has rows. The next fetch then fails, where it would come up short."""
        with contextlib.suppress(sys.modules["duckdb"].Error):
            if _has_query_result(connection) and connection.fetchmany(1):
                self.skipped[f"{name} (rows not yet fetched)"] = "run the query again"
                connection.execute("")

    def _export_session(self, connection: Any, name: str) -> bool:
        """Add steps for the connection's temporary objects and variables. Return False in a transaction."""
        try:
            if _rows(connection, "SELECT txid_current()") == _rows(connection, "SELECT txid_current()"):
                raise sys.modules["duckdb"].TransactionException
        except sys.modules["duckdb"].Error:
            self.skipped[f"{name} (uncommitted changes and temporary tables)"] = _UNCOMMITTED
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
                    self._attach(connection, path, _COPY, stack)
                    connection.sql(f"CREATE TABLE {_COPY}.rows AS FROM {_quoted('temp', 'main', key)}")
            if sql:
                sql = sql.replace("CREATE SEQUENCE", "CREATE TEMP SEQUENCE", rank == 0)
                step = functools.partial(make_temporary, connection, sql, key, rows)
                self.steps.append((f"{name} ({key})", step))
            elif key not in registered:
                self.skipped[f"{name} ({key})"] = "it is a view of a relation; use CREATE VIEW or register"
        for key, value, kind in _rows(connection, "SELECT name, value, type FROM duckdb_variables()"):
            sql = f"SET VARIABLE {_quoted(key)} = {_text(value)}::{kind}"
            self.steps.append(
                (f"{name} ({key})", functools.partial(make_temporary, connection, sql, key, None))
            )
        if "macro" in self._mentions:  # The list of functions is slow.
            macros = "SELECT function_name FROM duckdb_functions() WHERE database_name = 'temp'"
            for (key,) in _rows(connection, macros):
                self.skipped[f"{name} ({key})"] = "it is a temporary macro; leave out TEMP"
        return True

    @staticmethod
    def _attach(connection: Any, path: str, alias: str, stack: contextlib.ExitStack) -> None:
        # Beforehand, and twice, since an interrupt may land in the ATTACH or in the first DETACH.
        for _ in range(2):
            stack.callback(connection.sql, f"DETACH DATABASE IF EXISTS {alias}")
        connection.sql(f"ATTACH {_text(path)} AS {alias}")

    def _export_sqlite(self, connection: Any, name: str) -> Reduced:
        sqlite3 = sys.modules["sqlite3"]
        try:
            connection.total_changes  # noqa: B018 (raises if it is closed)
        except sqlite3.ProgrammingError:
            return closed, (sqlite3.connect, ":memory:")
        parts: list[Any] = []
        for _, schema, path in _sqlite_rows(connection, "PRAGMA database_list"):
            if os.path.isabs(path):  # One from `deserialize` is called "x".
                parts.append((schema, _kept_path(path), None))
                if connection.in_transaction:
                    self.skipped[f"{name} (uncommitted changes)"] = _UNCOMMITTED
            else:
                parts.append((schema, None, self._export_schema(connection, schema)))
        functions = "SELECT DISTINCT name FROM pragma_function_list WHERE NOT builtin"
        with contextlib.closing(sqlite3.connect(":memory:")) as new, contextlib.suppress(sqlite3.Error):
            for (key,) in set(_sqlite_rows(connection, functions)) - set(_sqlite_rows(new, functions)):
                self.skipped[f"{name} ({key})"] = "it is a Python function in SQLite; create it again"
        settings = {key: _sqlite_rows(connection, f"PRAGMA {key}")[0][0] for key in _SQLITE_SETTINGS}
        attributes = {key: getattr(connection, key) for key in _SQLITE_ATTRIBUTES if hasattr(connection, key)}
        attributes |= getattr(connection, "__dict__", {})
        # Python has no attribute for `detect_types`, which follows two pointers in the object.
        place = id(connection) + object.__basicsize__ + 2 * ctypes.sizeof(ctypes.c_void_p)
        detect_types = ctypes.c_int.from_address(place).value & 3
        return connect_sqlite, (type(connection), parts, detect_types, settings), (None, attributes)

    def _export_schema(self, connection: Any, schema: str) -> Attachment | None:
        if not _sqlite_rows(connection, f"PRAGMA {_quoted(schema)}.page_count")[0][0]:
            return None
        path = self._temporary.new_path()
        if connection.in_transaction:  # A backup would wait for its end, so this takes a passing copy.
            with open(path, "wb") as file:
                file.write(connection.serialize(name=schema))
        else:
            with contextlib.closing(sys.modules["sqlite3"].connect(path)) as copy:
                copy.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF")
                connection.backup(copy, name=schema)
        return Attachment(path)


def _kept_path(path: str) -> str:
    if os.path.abspath(path).startswith(f"{SCRATCH}/"):
        raise Unsupported(f"a database in {SCRATCH}, whose files are not kept")
    return os.path.abspath(path)


def _existing(path: str) -> str:
    os.stat(path)  # Or it would open as a new, empty database.
    return path


def _quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def _text(value: str) -> str:
    # As a parameter, it would make DuckDB import pandas.
    return "'" + value.replace("'", "''") + "'"


def _rows(connection: Any, sql: str) -> list[Any]:
    return connection.sql(sql).fetchall()  # type: ignore[no-any-return]


def _has_query_result(connection: Any) -> bool:
    return [column[0] for column in connection.description or ()] not in ([], ["Count"], ["Success"])


def _refuse_relation(_relation: Any) -> Reduced:
    raise Unsupported("a DuckDB relation, which is a query that has yet to run")


def _copy_duckdb(connection: Any, source: str, target: str) -> None:
    copy = f"COPY FROM DATABASE {_quoted(source)} TO {_quoted(target)}"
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
        connection.execute(f"INSERT INTO {_quoted(target, *ready)} FROM {_quoted(source, *ready)}")


@rebuilder
def make_duckdb(databases: list[tuple[str, str | None, bool, str | None]]) -> Any:
    """Make a DuckDB instance. Return how to connect to it, and a connection that keeps it open till then."""
    _, path, is_read_only, _ = databases[0]
    address = _existing(path) if path else f":memory:{uuid.uuid4().hex}"
    connect = functools.partial(importlib.import_module("duckdb").connect, address, read_only=is_read_only)
    connection = connect()
    for position, (name, path, is_read_only, copy) in enumerate(databases):
        if position:
            options = " (READ_ONLY)" if is_read_only else ""
            source = _text(_existing(path) if path else ":memory:")
            connection.execute(f"ATTACH IF NOT EXISTS {source} AS {_quoted(name)}{options}")
        if copy:
            connection.execute(f"ATTACH {_text(copy)} AS {_COPY} (READ_ONLY)")
            _copy_duckdb(connection, _COPY, name)
            connection.execute(f"DETACH {_COPY}")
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
        connection.sql(f"ATTACH {_text(rows)} AS {_COPY} (READ_ONLY)")
        try:
            connection.sql(f"INSERT INTO {_quoted('temp', 'main', table)} FROM {_COPY}.rows")
        except Exception:
            connection.sql(f"DROP TABLE {_quoted('temp', 'main', table)}")
            raise
        finally:
            connection.sql(f"DETACH {_COPY}")


def _sqlite_rows(connection: Any, sql: str) -> list[Any]:
    factory, connection.text_factory = connection.text_factory, str
    try:
        return list(sys.modules["sqlite3"].Cursor(connection).execute(sql))  # It has no row factory.
    finally:
        connection.text_factory = factory


@rebuilder
def connect_sqlite(kind: Any, schemas: list[Any], detect_types: int, settings: dict[str, int]) -> Any:
    """Connect to SQLite, and attach or fill its databases."""
    sqlite3 = importlib.import_module("sqlite3")
    connection, path = sqlite3.Connection.__new__(kind), schemas[0][1]
    address = _existing(path) if path else ":memory:"
    sqlite3.Connection.__init__(connection, address, detect_types=detect_types, check_same_thread=False)
    for schema, path, copy in schemas:
        if schema not in ("main", "temp"):
            connection.execute(f"ATTACH ? AS {_quoted(schema)}", [_existing(path) if path else ":memory:"])
        if copy and schema == "main":
            with contextlib.closing(sqlite3.connect(copy)) as source:
                source.backup(connection)
        elif copy and schema != "temp":
            with open(copy, "rb") as file:
                connection.deserialize(file.read(), name=schema)
    for copy in (copy for schema, _, copy in schemas if copy and schema == "temp"):
        _fill_sqlite_temp(connection, copy)
    for name, value in settings.items():
        connection.execute(f"PRAGMA {name} = {value}")
    return connection


def _fill_sqlite_temp(connection: Any, copy: str) -> None:
    """Copy the temporary schema by SQL, since SQLite cannot load it whole."""
    connection.execute(f"ATTACH ? AS {_COPY}", [copy])
    objects = f"SELECT type, name, sql FROM {_COPY}.sqlite_master WHERE name NOT LIKE 'sqlite_%'"
    for kind, name, sql in connection.execute(f"{objects} ORDER BY type != 'table', rowid").fetchall():
        connection.execute(re.sub(r"^CREATE (?=TABLE|VIEW|TRIGGER)", "CREATE TEMP ", sql))
        if kind == "table":
            connection.execute(f"INSERT INTO temp.{_quoted(name)} SELECT * FROM {_COPY}.{_quoted(name)}")
    connection.commit()
    connection.execute(f"DETACH {_COPY}")


def _reduce_sqlite_cursor(cursor: Any) -> Reduced:
    # A cursor lets go of its statement after the last row.
    if cursor.description and any(type(part).__name__ == "Statement" for part in gc.get_referents(cursor)):
        raise Unsupported("a cursor with rows that were not fetched")
    attributes = {"row_factory": cursor.row_factory, "arraysize": cursor.arraysize}
    return make_sqlite_cursor, (cursor.connection,), (None, attributes)


@rebuilder
def make_sqlite_cursor(connection: Any) -> Any:
    """Make a cursor that has run nothing."""
    sqlite3 = sys.modules["sqlite3"]
    try:
        return connection.cursor()
    except sqlite3.ProgrammingError:  # The connection is closed.
        with contextlib.closing(sqlite3.connect(":memory:")) as other:
            return other.cursor()


@rebuilder
def make_sqlite_row(names: list[str], values: tuple[Any, ...]) -> Any:
    """Make a row, which takes its columns' names from a cursor."""
    return importlib.import_module("sqlite3").Row(_cursor_with(tuple(names)), values)


@functools.lru_cache(16)
def _cursor_with(names: tuple[str, ...]) -> Any:
    with contextlib.closing(sys.modules["sqlite3"].connect(":memory:")) as connection:
        return connection.execute(f"SELECT {', '.join(f'0 AS {_quoted(name)}' for name in names)} LIMIT 0")
