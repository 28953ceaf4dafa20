"""Keeps what sandboxes have read of a library's files, for all of the project's members."""

import contextlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from fumehood.store.catalog_cache import project_cache
from fumehood_sandbox.errors import FumehoodError

from .entry import Entry

if TYPE_CHECKING:
    from fumehood.projects.library import Library
    from fumehood.projects.project import Project


class LibraryCatalog:
    """A project's cached entries and its files' columns. A failure to store them only costs time."""

    def __init__(self, project_id: str, open_project: "Callable[[], Project | None]") -> None:
        """`open_project` returns None once the caller has left, or the project is gone."""
        self.cache, self._open_project = project_cache(project_id), open_project

    def add(self, entries: Mapping[str, Mapping[str, str]]) -> None:
        """Cache entries, given by the hash of their content and then by key, if the library still has it."""
        if not entries:
            return
        with contextlib.suppress(FumehoodError, OSError):
            for sha256 in (added := entries.keys() & self._contents()):
                self.cache.put(entries[sha256], sha256)
            for sha256 in added - self._contents():  # It was deleted in between.
                self.cache.forget(sha256)

    def set_columns(self, entries: Mapping[str, Entry]) -> None:
        """Give the library the columns that it lacks, from the entries of the contents with these hashes."""
        full = {sha256: entry for sha256, entry in entries.items() if entry.is_full}
        with contextlib.suppress(FumehoodError):
            if full and (library := self._library()):
                for sha256 in full.keys() & {file.sha256 for file in library.files() if file.columns is None}:
                    library.set_columns(sha256, _columns_of(full[sha256]))

    def _contents(self) -> set[str]:
        library = self._library()
        return {file.sha256 for file in library.files()} if library else set()

    def _library(self) -> "Library | None":
        from fumehood.projects.library import Library

        project = self._open_project()
        return Library(project) if project else None


def _columns_of(entry: Entry) -> dict[str, dict[str, str]]:
    """Return the type of each column, by the title of its table. A file's only table has none."""
    tables = [table for table in entry.tables if table.columns and entry.kind != "document"]
    found: dict[str, dict[str, str]] = {}
    for table in tables:
        title = table.title or table.sheet or "" if len(tables) > 1 or entry.kind == "database" else ""
        found.setdefault(title, {}).update({column.name: column.type for column in table.columns})
    return found
