"""Exports SQLite connections, cursors and rows, and makes them again."""

import contextlib
import ctypes
import functools
import gc
import importlib
import os
import re
import sys
from typing import Any

from ..definitions import Reduced, Unsupported
from ..records import Attachment, TemporaryFiles, rebuilder
from ..standard import closed
from .common import COPY, UNCOMMITTED, existing, kept_path, quoted

_SQLITE_SETTINGS = ("foreign_keys", "recursive_triggers", "query_only")
_SQLITE_ATTRIBUTES = ("row_factory", "text_factory", "isolation_level", "autocommit")


class SQLiteExporter:
    """Exports SQLite connections. It adds to the `skipped` of `Databases`."""

    def __init__(self, temporary: TemporaryFiles, skipped: dict[str, str]) -> None:
        self._temporary, self._skipped = temporary, skipped

    def export(self, connection: Any, name: str) -> Reduced:
        """Return how to make the connection again."""
        sqlite3 = sys.modules["sqlite3"]
        try:
            connection.total_changes  # noqa: B018 (raises if it is closed)
        except sqlite3.ProgrammingError:
            return closed, (sqlite3.connect, ":memory:")
        parts: list[Any] = []
        for _, schema, path in _sqlite_rows(connection, "PRAGMA database_list"):
            if os.path.isabs(path):  # One from `deserialize` is called "x".
                parts.append((schema, kept_path(path), None))
                if connection.in_transaction:
                    self._skipped[f"{name} (uncommitted changes)"] = UNCOMMITTED
            else:
                parts.append((schema, None, self._export_schema(connection, schema)))
        functions = "SELECT DISTINCT name FROM pragma_function_list WHERE NOT builtin"
        with contextlib.closing(sqlite3.connect(":memory:")) as new, contextlib.suppress(sqlite3.Error):
            for (key,) in set(_sqlite_rows(connection, functions)) - set(_sqlite_rows(new, functions)):
                self._skipped[f"{name} ({key})"] = "it is a Python function in SQLite; create it again"
        settings = {key: _sqlite_rows(connection, f"PRAGMA {key}")[0][0] for key in _SQLITE_SETTINGS}
        attributes = {key: getattr(connection, key) for key in _SQLITE_ATTRIBUTES if hasattr(connection, key)}
        attributes |= getattr(connection, "__dict__", {})
        # Python has no attribute for `detect_types`, which follows two pointers in the object.
        place = id(connection) + object.__basicsize__ + 2 * ctypes.sizeof(ctypes.c_void_p)
        detect_types = ctypes.c_int.from_address(place).value & 3
        return connect_sqlite, (type(connection), parts, detect_types, settings), (None, attributes)

    def _export_schema(self, connection: Any, schema: str) -> Attachment | None:
        if not _sqlite_rows(connection, f"PRAGMA {quoted(schema)}.page_count")[0][0]:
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
    address = existing(path) if path else ":memory:"
    sqlite3.Connection.__init__(connection, address, detect_types=detect_types, check_same_thread=False)
    for schema, path, copy in schemas:
        if schema not in ("main", "temp"):
            connection.execute(f"ATTACH ? AS {quoted(schema)}", [existing(path) if path else ":memory:"])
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
    connection.execute(f"ATTACH ? AS {COPY}", [copy])
    objects = f"SELECT type, name, sql FROM {COPY}.sqlite_master WHERE name NOT LIKE 'sqlite_%'"
    for kind, name, sql in connection.execute(f"{objects} ORDER BY type != 'table', rowid").fetchall():
        connection.execute(re.sub(r"^CREATE (?=TABLE|VIEW|TRIGGER)", "CREATE TEMP ", sql))
        if kind == "table":
            connection.execute(f"INSERT INTO temp.{quoted(name)} SELECT * FROM {COPY}.{quoted(name)}")
    connection.commit()
    connection.execute(f"DETACH {COPY}")


def reduce_sqlite_cursor(cursor: Any) -> Reduced:
    """Reduce a cursor, unless it has rows left."""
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
        return connection.execute(f"SELECT {', '.join(f'0 AS {quoted(name)}' for name in names)} LIMIT 0")
