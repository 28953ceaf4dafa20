"""Records, from the worker's start, what a snapshot could not find out afterwards."""

import functools
import os
import sys
import weakref
from typing import Any

initial_environment: dict[str, str] = {}
initial_path: list[str] = []
registrations: weakref.WeakKeyDictionary[Any, dict[tuple[str, str], Any]] = weakref.WeakKeyDictionary()
"""For each DuckDB connection, the arguments of `register` and `create_function`, by method and name."""
# DuckDB keeps its default connection alive, but not the Python object that stands for it.
_default_connection: list[Any] = []


def start() -> None:
    """Note the environment and the import path, so that a snapshot holds only what cells have changed."""
    initial_environment.update(os.environ)
    initial_path[:] = [*sys.path, ""]


def watch_registrations(duckdb: Any) -> None:
    """Note the Python objects and functions that are given to DuckDB, which has no way to hand them back."""
    for owner in (duckdb, duckdb.DuckDBPyConnection):
        for add, remove in (("register", "unregister"), ("create_function", "remove_function")):
            for method in (add, remove):
                setattr(owner, method, _watched(duckdb, owner, method, add))
    for method in ("close", "__exit__"):  # Or a closed connection would keep its DataFrames alive.
        setattr(duckdb.DuckDBPyConnection, method, _forgetting(getattr(duckdb.DuckDBPyConnection, method)))


def _forgetting(close: Any) -> Any:
    @functools.wraps(close)
    def call(connection: Any, *args: Any) -> Any:
        registrations.pop(connection, None)
        return close(connection, *args)

    return call


def _watched(duckdb: Any, owner: Any, method: str, kind: str) -> Any:
    original = getattr(owner, method)

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if owner is not duckdb:
            connection, args = args[0], args[1:]
        else:
            connection = kwargs.pop("connection", None) or duckdb.default_connection()
        key = kind, args[0] if args else kwargs.get("name", kwargs.get("view_name", ""))
        if connection is duckdb.default_connection():
            _default_connection[:] = [connection]
        known = registrations.setdefault(connection, {})
        if method == kind:
            known[key] = args, kwargs
        else:
            known.pop(key, None)
        return result

    return call
