"""Native thread pools that would hang in a fork, which has no threads. They are stopped while it is made."""

import contextlib
import ctypes
import functools
import os
import re
import sys
import weakref
from typing import Any

_OMP_PAUSE_HARD = 2
_connections: "weakref.WeakSet[Any]" = weakref.WeakSet()


def watch_duckdb(module: Any) -> None:
    connect = module.connect

    @functools.wraps(connect)
    def connect_and_remember(*args: Any, **kwargs: Any) -> Any:
        connection = connect(*args, **kwargs)
        _connections.add(connection)
        return connection

    module.connect = connect_and_remember


class Paused:
    """OpenMP starts its threads again when it needs them. DuckDB is told to, by `resume`."""

    def __init__(self) -> None:
        for library in _openmp_libraries(len(sys.modules)):
            library.omp_pause_resource_all(_OMP_PAUSE_HARD)
        self._paused: list[tuple[Any, Any, int]] = []
        self._refused: list[Any] = []
        self._duckdb: Any = sys.modules.get("duckdb", object())
        if hasattr(self._duckdb, "default_connection"):
            for connection in {*_connections, self._duckdb.default_connection()}:
                self._pause(connection)

    def _pause(self, connection: Any) -> None:
        try:
            # On a cursor, so that the connection's pending result and transaction stay as they are.
            cursor = connection.cursor()
            (threads,) = cursor.execute("SELECT current_setting('threads')").fetchone()
            if threads > 1:
                cursor.execute("SET threads = 1")
            self._paused.append((connection, cursor, threads))
        except self._duckdb.ConnectionException:
            _connections.discard(connection)
        except self._duckdb.Error:
            self._refused.append(connection)

    def resume(self) -> None:
        while self._paused:
            _, cursor, threads = self._paused.pop()
            with contextlib.suppress(self._duckdb.Error), cursor:
                if threads > 1:
                    cursor.execute(f"SET threads = {threads}")

    def close_stale_databases(self) -> tuple[list[Any], set[str]]:
        """After a rollback: close the databases that cannot go on. Returns them, and their files.

        The failed cell may have written to a database's file. Working on from older memory would corrupt it.
        """
        closed, files = list(self._refused), set()
        for connection, cursor, _ in self._paused:
            paths = cursor.execute(
                "SELECT path FROM duckdb_databases() WHERE path IS NOT NULL AND NOT readonly "
                "UNION ALL SELECT path FROM duckdb_temporary_files()"
            ).fetchall()
            if paths:
                cursor.execute("PRAGMA disable_checkpoint_on_shutdown")
                closed.append(connection)
                files |= {os.path.realpath(path) + suffix for (path,) in paths for suffix in ("", ".wal")}
        for connection in closed:
            with contextlib.suppress(self._duckdb.Error):
                connection.close()
        return closed, files


@functools.lru_cache(maxsize=1)
def _openmp_libraries(_modules_loaded: int) -> list[ctypes.CDLL]:
    """Looked up again only after an import."""
    with open("/proc/self/maps") as maps:
        lines = [line for line in maps if "omp" in line]
    paths = {match[1] for line in lines if (match := re.search(r" (/\S*/lib[gi]?omp[^/\s]*)$", line))}
    return [library for library in map(ctypes.CDLL, paths) if hasattr(library, "omp_pause_resource_all")]
