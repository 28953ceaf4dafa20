"""Pickles connections to DuckDB and SQLite. A database in memory is copied, and one in a file is reopened.

A copy goes through a temporary file in the database's own format, which keeps every type and constraint.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..definitions import Reduced
from ..records import TemporaryFiles
from .duckdb import DuckDBExporter, refuse_relation, set_default_connection
from .sqlite import SQLiteExporter, make_sqlite_row, reduce_sqlite_cursor


class Databases:
    """Exports each connection once for a snapshot, however often it is pickled."""

    def __init__(self, temporary: TemporaryFiles, names: dict[int, str], mentions: set[str]) -> None:
        self._names, self._mentions = names, mentions
        self._exports: dict[int, tuple[Any, Reduced | Exception]] = {}
        self.skipped: dict[str, str] = {}
        """The parts of connections that are not kept."""
        self.steps: list[tuple[str, Callable[[], object]]] = []
        """The parts that are restored one by one after the variables, so that each can fail alone."""
        self._duckdb = DuckDBExporter(temporary, mentions, self.skipped, self.steps)
        self._sqlite = SQLiteExporter(temporary, self.skipped)

    def reducers(self) -> dict[str, Callable[[Any], Any]]:
        """Return the reducers, by a class's top-level package and name."""
        return {
            "_duckdb.DuckDBPyConnection": functools.partial(self._once, self._duckdb.export),
            "_duckdb.DuckDBPyRelation": refuse_relation,
            "_duckdb.DuckDBPyType": lambda kind: (sys.modules["duckdb"].sqltype, (str(kind),)),
            "sqlite3.Connection": functools.partial(self._once, self._sqlite.export),
            "sqlite3.Cursor": reduce_sqlite_cursor,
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
