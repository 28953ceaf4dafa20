"""Sets DuckDB's and Polars' own limits to fit the sandbox, so that they spill to scratch space in time."""

import contextlib
import functools
import glob
import os
import weakref
from typing import Any

from .. import trees
from ..layout import SPILL, library_memory, library_scratch

Spilled = dict[str, set[tuple[str, int, int]]]
"""For each folder that holds spilled data, the path, size and time of each file."""

_limits: dict[str, int] = {}


def set_limits(memory: int, scratch: int) -> None:
    """Remember the sandbox's limits, and set the variables that Polars reads, here or in a child process."""
    _limits.update(memory=memory, scratch=scratch)
    if scratch:
        os.environ.update(
            POLARS_TEMP_DIR=f"{SPILL}polars",
            POLARS_OOC_SPILL_DIR=f"{SPILL}polars",
            POLARS_OOC_MEMORY_BUDGET_MB=str(library_memory(memory) // 10**6),
            POLARS_OOC_DISK_BUDGET_MB=str(library_scratch(scratch) // 10**6),
        )


def memory_limit() -> int:
    """Return the bytes of memory that the sandbox has."""
    return _limits["memory"]


def list_spilled() -> Spilled:
    """Return what the libraries have spilled so far."""
    found: Spilled = {}
    for path in glob.glob(f"{SPILL}*/*"):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            found.setdefault(os.path.dirname(path), set()).add((path, status.st_size, status.st_ctime_ns))
    return found


def delete_changed(earlier: Spilled) -> Spilled:
    """Delete what a dead worker has spilled or changed since `earlier`, and return what is intact."""
    now = list_spilled()
    intact = {folder: files for folder, files in now.items() if files == earlier.get(folder)}
    for folder in now.keys() - intact.keys():
        trees.empty(folder)
    return intact


def fit_duckdb(module: Any) -> None:
    """Give the limits to the default connection, and to every database that is opened from now on."""
    from IPython import get_ipython

    connect = module.connect
    fitted: weakref.WeakSet[Any] = weakref.WeakSet()

    @functools.wraps(connect)
    def connect_and_fit(*args: Any, **kwargs: Any) -> Any:
        connection = connect(*args, **kwargs)
        _fit(module, connection, kwargs.get("config") or next(iter(args[2:]), None) or {})
        return connection

    def fit_default() -> None:
        if (connection := module.default_connection()) not in fitted:
            fitted.add(connection)
            _fit(module, connection, {})

    module.connect = connect_and_fit
    if callable(getattr(module, "default_connection", None)):
        fit_default()
        # Once the default connection is closed, DuckDB makes another without calling `connect`.
        get_ipython().events.register("pre_execute", fit_default)


def _fit(module: Any, connection: Any, chosen: dict[str, Any]) -> None:
    """Apply the settings that the caller has not chosen. As `config`, they would bar a second connection."""
    memory, scratch = _limits["memory"], _limits["scratch"]
    settings = {"temp_directory": ""}
    if scratch:
        settings = {
            "memory_limit": f"{library_memory(memory)}B",
            "max_temp_directory_size": f"{library_scratch(scratch)}B",
            # Two databases in one folder would overwrite each other's files.
            "temp_directory": f"{SPILL}duckdb-{os.urandom(6).hex()}",
        }
    named = {name.lower().replace("max_memory", "memory_limit") for name in chosen}
    # On a cursor, so that a shared connection's pending result stays. A locked configuration refuses.
    with contextlib.suppress(module.Error), connection.cursor() as cursor:
        (folder,) = cursor.execute("SELECT current_setting('temp_directory')").fetchone()
        if folder.endswith(".tmp") or "temp_directory" in named:  # Otherwise it was open already.
            for name in settings.keys() - named:
                cursor.execute(f"SET {name} = '{settings[name]}'")
