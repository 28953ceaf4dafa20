"""Finds the sources and columns that a note names, and tells which of those columns have gone."""

import contextlib
import functools
import re
import threading
import time
from collections.abc import Collection, Hashable, Iterable
from typing import Any, cast

from cachetools import TTLCache, cached

from fumehood.policy import Policy, base_policy
from fumehood.tools.context import BuiltinContext, ToolError
from fumehood_sandbox.guest.catalog.names import kind_of
from fumehood_sandbox.runtime.cancellation import CancellationToken

from ..errors import NotFoundError
from ..library import Library, LibraryFile
from ..project import Project
from ..provenance import Provenance, SourceFile
from .note import NoteBody, folded, has_phrase

_CACHE_SECONDS = 60
_DATABASE_SECONDS = 5
# No ordinary word has an underscore, a digit after a letter, or a capital within it.
_DISTINCTIVE = re.compile(r"_|[A-Za-z]\d|[a-z][A-Z]|[\u2e80-\ud7ff]{2}")
_QUOTES = "`\"'“”‘’「」"


class ProjectColumns:
    """What a project's sources hold and once held, as far as the caller's role may read them."""

    def __init__(self, project: Project) -> None:
        self._project = project
        library = Library(project)
        self._latest = {file.name: file for file in library.files()}
        self._files: list[LibraryFile] = []
        """Every version, and of each file the newest first."""
        for file in self._latest.values():
            with contextlib.suppress(NotFoundError):  # It may have been deleted just now.
                self._files += library.versions(file.name) if file.version > 1 else [file]

    def sources_named(self, text: str) -> Provenance:
        """Return the library's files, the datasets and the databases that a text names."""
        project, text = self._project, folded(text)

        def named(names: Iterable[str]) -> list[str]:
            return [name for name in names if has_phrase(text, folded(name.rpartition("/")[2]))]

        return Provenance.of(
            project.policy,
            files=[_source(self._latest[name]) for name in named(self._latest)],
            datasets=named(name for name in project.datasets if name in project.policy.datasets),
            databases=named(self._databases),
        )

    def sources_listed(self, names: Collection[str]) -> Provenance:
        """Return the sources that an exported note lists, as they are in this project."""

        def of_kind(kind: str) -> list[str]:
            return sorted(name.partition(".")[2] for name in names if name.startswith(f"{kind}."))

        known = {name: _source(file) for name, file in self._latest.items()}
        return Provenance.of(
            self._project.policy,
            files=[known.get(name) or SourceFile(name=name, size=0) for name in of_kind("files")],
            **{kind: of_kind(kind) for kind in ("datasets", "databases", "tools")},
        )

    def recorded(self, body: NoteBody) -> NoteBody:
        """Return a note with the columns that it names now, and those that it named before and still does."""
        columns = _named(body, {*body.columns, *self._ever})
        in_databases = {
            name: _named(body, {*body.database_columns.get(name, ()), *(self._columns_of(name) or ())})
            for name in self._databases
        }
        in_databases = {name: each for name, each in (body.database_columns | in_databases).items() if each}
        return body.model_copy(update={"columns": columns, "database_columns": in_databases})

    def missing(self, body: NoteBody) -> tuple[str, ...]:
        """Return the columns that a note names, and that the project had and has no longer."""
        # The columns of a deleted file may well be in a new one that no sandbox has read yet.
        is_known = all(
            file.columns is not None or kind_of(name) != "table" for name, file in self._latest.items()
        )
        had = {*self._gone, *(body.columns if is_known else ())}
        for name in self._databases:
            had.update(body.database_columns.get(name, ()))
        if not (gone := _named(body, (name for name in had if _key(name) not in self._present))):
            return ()
        for name in self._databases:
            # A table that only this role may not read has not gone, nor has one that cannot be reached.
            present = self._columns_of(name, for_any_role=True)
            keys = set(map(_key, body.database_columns.get(name, ()) if present is None else present))
            gone = tuple(column for column in gone if _key(column) not in keys)
        return gone

    def _columns_of(self, database: str, *, for_any_role: bool = False) -> frozenset[str] | None:
        """Return the names of a database's columns, or None if they cannot be read."""
        project = self._project
        decision = project.policy.ruling_on_tool("sql_schema")
        if not decision.allowed or decision.needs_approval:
            return None
        policy = base_policy(project.policy) if for_any_role else project.policy
        return _read_columns(project, policy, database)

    @property
    def _databases(self) -> list[str]:
        return [name for name in self._project.databases if name in self._project.policy.databases]

    @functools.cached_property
    def _ever(self) -> set[str]:
        return {name for file in self._files for name in _columns(file)}

    @functools.cached_property
    def _present(self) -> set[str]:
        """The columns of each file's latest version that has been read."""
        read = {file.name: file for file in reversed(self._files) if file.columns is not None}
        return {_key(name) for file in read.values() for name in _columns(file)}

    @functools.cached_property
    def _gone(self) -> set[str]:
        return {name for name in self._ever if _key(name) not in self._present}


def _cache_key(project: Project, policy: Policy, database: str) -> Hashable:
    return project.id, policy.fingerprint, policy.role, database


# Every question asks, and a database may be slow or away.
@cached(TTLCache(256, _CACHE_SECONDS), key=_cache_key, lock=threading.Lock())
def _read_columns(project: Project, policy: Policy, database: str) -> frozenset[str] | None:
    """Read the names in a database's catalogue. They are only compared with notes, and go to nobody."""
    from fumehood.toolkits.sql.access import DatabaseAccess
    from fumehood.toolkits.sql.catalog import DatabaseCatalog

    project.record("note", "check_columns", database=database)
    context = BuiltinContext(
        caller=project.caller,
        cancelled=CancellationToken(),
        policy=policy,
        origin="program",
        deadline=time.monotonic() + _DATABASE_SECONDS,
        session=cast(Any, None),  # Reading a catalogue needs none.
    )
    try:
        with (access := DatabaseAccess(context, database)).connect() as connection:
            return frozenset(DatabaseCatalog(access, connection).column_names())
    except ToolError:
        return None


def _source(file: LibraryFile) -> SourceFile:
    return SourceFile(name=file.name, size=file.size, path=file.path)


def _columns(file: LibraryFile) -> list[str]:
    return [name for table in (file.columns or {}).values() for name in table]


@functools.lru_cache(maxsize=8192)
def _key(column: str) -> str:
    return folded(column).strip()


def _named(body: NoteBody, columns: Iterable[str]) -> tuple[str, ...]:
    """Return the columns that a note names. An ordinary word counts in code, in quotes or as a column."""
    text = folded(f"{body.title}\n{body.text}")
    code = "\n".join(re.findall(r"(?<!`)`([^`\n]+)`(?!`)", text))
    found = {}
    for column in sorted(columns):
        if not has_phrase(text, key := _key(column)):
            continue
        name = re.escape(key)
        marked = rf"[{_QUOTES}]{name}[{_QUOTES}]|{name} ?(?:column|field|列|字段)|(?:column|field) {name}"
        is_phrase = " " in key and not column.islower() and column in body.text
        if _DISTINCTIVE.search(column) or is_phrase or has_phrase(code, key) or re.search(marked, text):
            found[key] = column
    return tuple(found.values())
