"""Watches the script of a saved analysis: sets its parameters, profiles what it reads, and gets its figures.

A table is profiled as the script gets it, so the sheet and the options are the script's own. The host judges.
"""

import contextlib
import functools
import os
import re
from collections.abc import Callable
from typing import Any

import pandas as pd

from ..frames import to_json
from ..layout import DATASETS, INPUTS, WORK
from ..tables.listing import find_tables
from ..tables.loading import load
from ..tables.report import Note
from .profiles import Mentions, fold, profile_frame
from .values import as_figure, row_count

_READERS = ("read_csv", "read_table", "read_excel", "read_parquet", "read_json")
_MAX_TABLES = 100
_MAX_PARTS = 20
_SAMPLE_ROWS = 200_000
_MAX_FIGURE_BYTES = 2**20


class _Watcher:
    """Collects the profile of each table that the script reads."""

    def __init__(self, script: str, parameters: dict[str, Any], months: list[str], inputs: dict[str, Any]):
        self.inputs: dict[str, list[str]] = inputs
        self.tables: list[dict[str, Any]] = []
        self.is_reading = False
        self._mentions = Mentions(script, parameters, months)

    def watching(self, reader: Callable[..., Any], tool: str | None = None) -> Callable[..., Any]:
        """Return a function that does what `reader` does, and profiles the tables that it returns."""

        @functools.wraps(reader)
        def read(*args: Any, **kwargs: Any) -> Any:
            if self.is_reading:  # One reader calls another.
                return reader(*args, **kwargs)
            self.is_reading = True
            try:
                found = reader(*args, **kwargs)
            finally:
                self.is_reading = False
            source = tool or self._source(next(iter([*args, *kwargs.values()]), None))
            for frame in found.values() if isinstance(found, dict) else [found]:
                if source and isinstance(frame, pd.DataFrame):
                    _respell_columns(frame, self.inputs.get(source, []))
                    self.add(source, frame, vars(reader).get("notes", []), is_query=bool(tool))
            return found

        read.__dict__ = vars(reader)  # `load_table.notes` must stay the same list.
        return read

    def add(self, source: str, frame: Any, notes: list[Note], **facts: bool) -> None:
        """Profile a table. Its key pairs it with the same table of another run."""
        if len(self.tables) >= _MAX_TABLES:
            return
        # The name of a dataset's file may hold the month.
        name = source if source in self.inputs else re.sub(r"\d+", "0", source)
        position = sum(table["key"].rpartition("#")[0] == name for table in self.tables)
        profile = profile_frame(frame, self.inputs.get(source, []), self._mentions, notes)
        self.tables.append({"key": f"{name}#{position}", "source": source, **profile, **facts})

    def add_unread(self, name: str) -> None:
        """Profile the start of an input's tables that the script read in another way, or did not reach."""
        path, read = f"{INPUTS}/{name}", [table for table in self.tables if table["source"] == name]
        wanted = set(self.inputs[name]).difference(*(table["names"] for table in read))

        def add(**arguments: Any) -> None:
            loaded = load(path, sample_rows=_SAMPLE_ROWS, lenient=True, **arguments)
            self.add(name, loaded.frame, [], is_sample=bool(loaded.rows_estimated), is_unread=True)
            wanted.difference_update(map(str, loaded.frame.columns))

        with contextlib.suppress(Exception):  # It need not be a table. The script's own error says more.
            if not read:
                add()
            for entry in find_tables(path, sample_rows=100)[:_MAX_PARTS] if wanted else ():
                if wanted & set(map(str, entry.columns)):
                    add(**entry.arguments)

    def _source(self, path: object) -> str | None:
        """Return what a path is called in messages, or None for a file that the script wrote itself."""
        if isinstance(path, list | tuple):
            names = list(filter(None, map(self._source, path)))
            return ", ".join(names[:3]) or None
        if not isinstance(path, str | os.PathLike):
            return None
        whole = os.path.abspath(path)
        name = whole.removeprefix(f"{WORK}/").removeprefix(f"{INPUTS}/")
        is_own = os.path.isfile(whole) and name not in self.inputs and not whole.startswith(f"{DATASETS}/")
        return None if is_own else name


def _respell_columns(frame: Any, wanted: list[str]) -> None:
    """Give a column the script's name for it, if only letter case or spacing differs, and no other fits."""
    others = [name for name in frame.columns if isinstance(name, str) and name not in wanted]
    missing = [name for name in wanted if name not in frame.columns]
    for name in missing:
        alike = [each for each in (*others, *missing) if fold(each) == fold(name)]
        if len(alike) == 2 and alike[0] in others:
            frame.rename(columns={alike[0]: name}, inplace=True)


_watcher: _Watcher | None = None


def perform_step(shell: Any, step: str, **arguments: Any) -> Any:
    """Do the step `begin` before the script, or `finish` after it."""
    return _begin(shell, **arguments) if step == "begin" else _finish(shell, **arguments)


def _begin(shell: Any, **arguments: Any) -> None:
    global _watcher
    _watcher = watcher = _Watcher(**arguments)
    shell.predefine(load_table=watcher.watching(shell.user_ns["load_table"]))
    for name in _READERS:
        setattr(pd, name, watcher.watching(getattr(pd, name)))
    tools = type(shell.user_ns["tools"])
    for name in [name for name in vars(tools) if not name.startswith("_")]:
        setattr(tools, name, staticmethod(watcher.watching(getattr(tools, name), f"tools.{name}")))
    shell.user_ns.update(arguments["parameters"])


def _finish(shell: Any, names: list[str]) -> dict[str, Any]:
    if not _watcher:
        raise ValueError("The sandbox lost its variables.")
    _watcher.is_reading = True
    for name in _watcher.inputs:
        _watcher.add_unread(name)
    variables, figures, unusable = shell.variables(), {}, {}
    for name in names:
        try:
            figures[name] = as_figure(variables[name])
        except (KeyError, TypeError, ValueError):
            unusable[name] = type(variables[name]).__name__ if name in variables else ""
    if len(to_json(figures)) > _MAX_FIGURE_BYTES:
        raise ValueError("The figures pass 1 MiB. Save long tables as files.")
    sizes = {name: rows for name, value in variables.items() if (rows := row_count(value)) is not None}
    return {
        "figures": figures,
        "unusable": unusable,
        "tables": _watcher.tables,
        "sizes": dict(list(sizes.items())[:200]),
    }
