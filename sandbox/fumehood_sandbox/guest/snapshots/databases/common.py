"""Checks the paths and quotes the names of databases, for both DuckDB and SQLite."""

import os

from ...layout import SCRATCH
from ..definitions import Unsupported

COPY = "fumehood_snapshot"
UNCOMMITTED = "a transaction was open, and only what was committed is kept"


def kept_path(path: str) -> str:
    """Return the absolute path of a database file, or raise `Unsupported` if a snapshot leaves it out."""
    if os.path.abspath(path).startswith(f"{SCRATCH}/"):
        raise Unsupported(f"a database in {SCRATCH}, whose files are not kept")
    return os.path.abspath(path)


def existing(path: str) -> str:
    """Return the path of a database file, or raise `OSError` if it is gone."""
    os.stat(path)  # Or it would open as a new, empty database.
    return path


def quoted(*names: str) -> str:
    """Return a qualified name as SQL."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)
