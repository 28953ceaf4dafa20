"""Opens SQLite files. Their statements run inside this process."""

import os
import sqlite3
import weakref
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from fumehood.policy.database_url import DatabaseAddress

from . import DatabaseConnection, RowStream

_MAX_VALUE_BYTES = 64 * 2**20
# The wait for another program's lock cannot be interrupted.
_LOCK_SECONDS = 5.0
_USER_TABLES = r"type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'"


def _file_uri(path: PurePath) -> str:
    """Return a path as a URI with no host. `as_uri` makes one of a Windows share, and SQLite refuses that."""
    return "file:///" + quote(os.fsencode(path.as_posix().removeprefix("/")), safe="/:")


class SqliteConnection(DatabaseConnection):
    """A connection to a SQLite file."""

    driver_error = sqlite3.Error
    sqlalchemy_url = "sqlite://"
    tables_query = f"SELECT 'main', name, type, NULL FROM sqlite_master WHERE {_USER_TABLES}"
    columns_query = f"""
        SELECT 'main' AS table_schema, t.name AS table_name, c.name, c.type,
            NOT (c."notnull" OR c.pk) AS nullable, c.dflt_value AS default_value,
            NULL AS comment, c.cid AS place
        FROM (SELECT name FROM sqlite_master WHERE {_USER_TABLES}) t, pragma_table_xinfo(t.name) c
        WHERE c.hidden <> 1"""

    def __init__(self, address: DatabaseAddress, *, writes: bool, timeout: float) -> None:
        # Neither mode creates a missing file.
        uri = f"{_file_uri(Path(address.name or ''))}?mode={'rw' if writes else 'ro'}"
        self.raw = sqlite3.connect(
            uri, uri=True, timeout=min(timeout, _LOCK_SECONDS), isolation_level=None, check_same_thread=False
        )
        self.default_schema = "main"
        self._cursors: weakref.WeakSet[sqlite3.Cursor] = weakref.WeakSet()
        try:
            # ATTACH and VACUUM INTO would reach other files, even from a read-only connection.
            self.raw.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            self.raw.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
            self.execute("PRAGMA foreign_keys = ON" if writes else "PRAGMA query_only = ON")
            self.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            self.execute("SELECT count(*) FROM sqlite_master").fetchall()  # Fails for any other kind of file.
        except BaseException:
            self.close()
            raise

    def placeholder(self, number: int) -> str:
        return "?"

    def validate(self, sql: str, count: int) -> None:
        self.execute(f"EXPLAIN {sql}", [None] * count).close()

    def read(self, sql: str, values: Sequence[Any] = ()) -> RowStream:
        cursor = self.execute(sql, values)
        columns = [each[0] for each in cursor.description or ()]
        return RowStream(columns, [None] * len(columns), cursor)

    def execute(self, sql: str, values: Sequence[Any] = ()) -> Any:
        cursor = self.raw.cursor()
        self._cursors.add(cursor)
        return cursor.execute(sql, tuple(values))

    def rows_changed(self, cursor: Any) -> int:
        # The driver does not count for a statement that starts with WITH.
        return int(self.execute("SELECT changes()").fetchone()[0])

    def cancel(self) -> None:
        self.raw.interrupt()

    def close(self) -> None:
        # While a cursor lives, as it does in a traceback, a closed connection would keep the file locked.
        for cursor in list(self._cursors):
            cursor.close()
        self.raw.rollback()
        self.raw.close()
