"""A project's files, stored once by content and versioned by name."""

import contextlib
import functools
import hashlib
import io
import json
import threading
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from cachetools import LRUCache, cached
from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session, defer

from fumehood.policy import Policy, base_policy
from fumehood.store.catalog_cache import project_cache
from fumehood_sandbox.errors import FileDeniedError, FileError, UsageError
from fumehood_sandbox.files.inputs import Input, Inputs, PathLike
from fumehood_sandbox.files.rules import FileRules
from fumehood_sandbox.files.staging import open_checked
from fumehood_sandbox.guest.layout import is_safe_name
from fumehood_sandbox.units import format_size

from .contents import NewContent
from .errors import ConflictError, NotFoundError
from .project import Project
from .tables import FileRow, UploadRow

MAX_VERSIONS = 10_000
"""How many versions one name may have at a time."""
MAX_COLUMNS_BYTES = 2**18
_MAX_MARKERS = 10_000

Columns = dict[str, dict[str, str]]
"""The type of each column, by the title of its table. A table without a title is under the empty text."""


@dataclass(frozen=True)
class LibraryFile:
    """One version of a file. Its content is at `project.contents.path(sha256)`."""

    name: str
    version: int
    size: int
    sha256: str
    author: str
    created: datetime
    path: str | None
    """Where on the host it came from, or None for an upload. It is never shown to a remote caller."""
    columns: Columns | None
    """None until a sandbox has read the file."""


class Library:
    """The files of a project, as far as the caller's role may read them.

    Names that differ only in letter case are one file's. A file whose latest version the role may not read
    is hidden whole, so that nobody takes an old version for the present one.
    """

    def __init__(self, project: Project) -> None:
        self._project = project

    def files(self) -> list[LibraryFile]:
        """Return the latest version of each file, by name."""
        with self._project.database.reading() as session:
            latest = self._latest(session, with_columns=True)
        return [_file(row) for _, row in sorted(latest.items()) if self._may_read(row)]

    def versions(self, name: str) -> list[LibraryFile]:
        """Return the versions of a file, the newest first."""
        with self._project.database.reading() as session:
            return list(map(_file, self._find(session, name, None, self._may_read)))

    def get(self, name: str, version: int | None = None) -> LibraryFile:
        """Return one version of a file, by default the latest."""
        with self._project.database.reading() as session:
            return _file(self._find(session, name, version, self._may_read)[0])

    def open(self, name: str, version: int | None = None) -> BinaryIO:
        """Open a version's content for a download, which is audited."""
        found = self.get(name, version)
        with contextlib.ExitStack() as undo:
            file = undo.enter_context(self._project.contents.open(found.sha256, found.name))
            self._project.record("download", "file", name=found.name, version=found.version)
            undo.pop_all()
        return file

    def add(self, source: PathLike | bytes, name: str | None = None) -> list[LibraryFile]:
        """Add a file, all of a folder's files or some bytes, and return the latest version of each.

        Content that is already the latest under its name makes no new version.
        """
        project = self._project
        project.require("editor")
        inputs = Inputs(project.policy, self._audit_denial).select_one(source, name, ())
        self.check([(each.name, each.size, each.path) for each in inputs])
        with contextlib.ExitStack() as drafts:
            received = []
            for each in inputs:
                with _open_input(each) as file:
                    content = drafts.enter_context(project.contents.received(file))
                received.append((each.name, content, each.path))
            with project.database.reading() as session:
                own = set(session.scalars(select(FileRow.sha256).filter_by(author=project.caller.name)))
            sizes = {content.sha256: content.size for _, content, _ in received}
            project.check_room(sum(size for sha256, size in sizes.items() if sha256 not in own))
            return self.keep(received)

    def check(self, files: Sequence[tuple[str, int, str | None]]) -> list[str]:
        """Raise unless files of these names, sizes and host paths could be added. Return their names here."""
        with self._project.database.reading() as session:
            return [row.name for row in self._admit(self._latest(session), files)]

    def keep(
        self, files: Sequence[tuple[str, NewContent, str | None]], *, upload: str | None = None
    ) -> list[LibraryFile]:
        """Make drafts the latest versions of their names, all or none. The caller has checked the quota.

        Each has a name, a content and a host path or None. `upload` is the id of the upload that the one
        draft came from. It ends, and the version takes over its id.
        """
        project = self._project
        with project.contents.keeping(content for _, content, _ in files), project.changing() as session:
            latest = self._latest(session)
            rows = self._admit(latest, [(name, content.size, path) for name, content, path in files])
            if upload:
                if not (ended := session.get(UploadRow, upload)):
                    raise no_such_upload()
                session.delete(ended)
                rows[0].id = upload
            kept = []
            for row, (_, content, _) in zip(rows, files, strict=True):
                row.sha256, before = content.sha256, latest.get(file_key(row.name))
                kept.append(before if before and before.sha256 == row.sha256 else self._append(session, row))
            return list(map(_file, kept))

    def remove(self, name: str, version: int | None = None) -> None:
        """Delete one version of a file, or all that the role may read. Their numbers are not used again.

        An owner can also delete what the policy has come to deny to everyone, or it would stay for ever.
        """
        project = self._project

        def may_delete(row: FileRow) -> bool:
            return self._may_read(row) or (project.level == "owner" and not self._anyone_may_read(row))

        with project.changing() as session:
            rows = self._find(session, name, version, may_delete)
            name, last = rows[0].name, self._last_number(session, rows[0].name)
            for row in rows:
                session.delete(row)
            if rows[0].version == last:
                self._mark(session, name, last)
            latest = self._latest(session)
            restored = latest.get(file_key(name))
            if restored and restored.version < rows[0].version and restored.size > rows[0].size:
                self._check_totals(latest, name)
            project.record("deletion", "file", name=name, version=version, reason="request")
            left = set(session.scalars(select(FileRow.sha256).filter_by(project_id=project.id)))
        project.contents.collect()
        with project.contents.disk_errors():
            for sha256 in {row.sha256 for row in rows} - left:
                project_cache(project.id).forget(sha256)

    def set_columns(self, sha256: str, columns: Columns) -> None:
        """Store the columns that a sandbox has read from a content. A list that is too long stays unknown."""
        if len(json.dumps(columns)) <= MAX_COLUMNS_BYTES:
            with self._project.changing("viewer") as session:
                rows = update(FileRow).filter_by(project_id=self._project.id, sha256=sha256)
                session.execute(rows.values(columns=columns))

    def _latest(self, session: Session, *, with_columns: bool = False) -> dict[str, FileRow]:
        """Return the latest version of every file by its key, whether or not the role may read it."""
        here = (FileRow.project_id == self._project.id) & (FileRow.sha256 != "")
        last = select(FileRow.name, func.max(FileRow.version).label("version")).where(here)
        newest = last.group_by(FileRow.name).subquery()
        is_newest = (FileRow.name == newest.c.name) & (FileRow.version == newest.c.version)
        query = select(FileRow).join(newest, is_newest).where(here)
        rows = session.scalars(query if with_columns else query.options(defer(FileRow.columns)))
        return {file_key(row.name): row for row in rows}

    def _find(
        self, session: Session, name: str, version: int | None, may_use: Callable[[FileRow], bool]
    ) -> list[FileRow]:
        """Return the versions of a file that the caller may use, the newest first, or only the given one."""
        here = FileRow.project_id == self._project.id
        key = file_key(name) if isinstance(name, str) else None
        names = session.scalars(select(FileRow.name).where(here, FileRow.sha256 != "").distinct())
        query = select(FileRow).where(
            here, FileRow.name.in_([each for each in names if file_key(each) == key])
        )
        rows = session.scalars(query.order_by(FileRow.version.desc())).all()
        if not rows or not may_use(rows[0]):
            raise NotFoundError(f"The library has no file {name!r:.200}. Check the name, or add the file.")
        if found := [row for row in rows if version in (None, row.version) and may_use(row)]:
            return found
        raise NotFoundError(f"{rows[0].name} has no version {version}. Its latest is {rows[0].version}.")

    def _admit(
        self, latest: Mapping[str, FileRow], files: Sequence[tuple[str, int, str | None]]
    ) -> list[FileRow]:
        """Check new files against the rules and the files in `latest`. Return an unsaved row for each."""
        rows: dict[str, FileRow] = {}
        for given, size, path in files:
            key = file_key(name := _checked_name(given))
            if key in rows:
                raise ConflictError(f"{rows[key].name} and {name} count as the same name. Rename one.")
            before = latest.get(key)
            # A path's bytes that are not UTF-8 fit in no database.
            path = path and path.encode(errors="replace").decode()
            rows[key] = row = FileRow(name=before.name if before else name, size=size, path=path)
            if rule := _refusals(self._project.policy)(row.name, size, path):
                self._audit_denial("denial", {"subject": name, "rule": rule})
                raise FileDeniedError(f"{name} is denied: {rule}.")
            # Only now, so that a role which may not use the name does not learn that the library has it.
            if before and not self._may_read(before):
                raise ConflictError(f"The name {name} is in use in the library. Choose another name.")
        together = {**latest, **rows}
        for key, row in together.items():
            for folder in PurePosixPath(key).parents[:-1] if "/" in key else ():
                if other := together.get(str(folder)):
                    raise ConflictError(
                        f"{other.name} cannot be both a file and the folder of a file. Choose another name."
                        if self._may_read(other)
                        else f"The name {row.name} is in use in the library. Choose another name."
                    )
        self._check_totals(together, files[-1][0])
        return list(rows.values())

    def _check_totals(self, latest: Mapping[str, FileRow], name: str) -> None:
        """Raise unless a sandbox could take the whole library, and the caller's could take their part."""
        policy, rows = self._project.policy, list(latest.values())
        for limits, is_attached in ((base_policy(policy), self._anyone_may_read), (policy, self._may_read)):
            # The rules are slow, and matter only near a limit.
            if limit := _passed_limit(limits, rows) and _passed_limit(limits, [*filter(is_attached, rows)]):
                self._audit_denial("denial", {"subject": name, "rule": f"with it the library passes {limit}"})
                raise FileDeniedError(f"With {name}, the library would pass {limit}. Delete a file first.")

    def _append(self, session: Session, row: FileRow) -> FileRow:
        """Save a row as the next version of its name."""
        project = self._project
        row.project_id, row.author = project.id, project.caller.name
        count = select(func.count()).where(FileRow.project_id == project.id, FileRow.name == row.name)
        if session.execute(count).scalar_one() >= MAX_VERSIONS:
            raise UsageError(f"{row.name} has {MAX_VERSIONS:,} versions, the most allowed. Delete some.")
        row.version = self._last_number(session, row.name) + 1
        session.add(row)
        session.flush()
        details = {"size": row.size, "sha256": row.sha256, "source": row.path}
        project.record("file", "add", name=row.name, version=row.version, **details)
        return row

    def _last_number(self, session: Session, name: str) -> int:
        """Return the highest version that a name has had, or 0."""
        is_named = (FileRow.project_id == self._project.id) & FileRow.name.in_([name, _marker(name)])
        return session.scalar(select(func.max(FileRow.version)).where(is_named)) or 0

    def _mark(self, session: Session, name: str, version: int) -> None:
        """Keep a deleted version's number in a row without content, since a kept run may still name it."""
        project, marker = self._project, _marker(name)
        markers = select(FileRow.id).filter_by(project_id=project.id, sha256="")
        oldest = markers.order_by(FileRow.created.desc()).offset(_MAX_MARKERS - 1)
        session.execute(delete(FileRow).filter_by(project_id=project.id, name=marker))
        session.execute(delete(FileRow).where(FileRow.id.in_(oldest)))
        author = project.caller.name
        session.add(FileRow(project_id=project.id, name=marker, version=version, sha256="", author=author))

    def _may_read(self, row: FileRow) -> bool:
        return not _refusals(self._project.policy)(row.name, row.size, row.path)

    def _anyone_may_read(self, row: FileRow) -> bool:
        return not _refusals(base_policy(self._project.policy))(row.name, row.size, row.path)

    def _audit_denial(self, kind: str, details: Mapping[str, object]) -> None:
        project = self._project
        project.audit.record(
            kind, what="file", subject=details["subject"], rule=details["rule"], project=project.id
        )


def no_such_upload() -> NotFoundError:
    """Return the error for a missing upload. Someone else's gives the same."""
    return NotFoundError("You have no such upload. It may have ended or expired. Begin it again.")


# A policy has no hash. Each entry holds its policy, so no other can get that id.
@cached(LRUCache(64), key=id, lock=threading.Lock())
def _refusals(policy: Policy) -> Callable[[str, int, str | None], str | None]:
    """Return a function that says why the policy refuses a file, and remembers, since the rules are slow."""
    rules = FileRules(policy)

    @functools.lru_cache(maxsize=2**15)
    def refusal(name: str, size: int, path: str | None) -> str | None:
        # A file from the host counts as if it were still there.
        rule = path and rules.refusal(policy.folder / name, Path(path), None)
        return rule or rules.refusal_of_content(path or name, size)

    return refusal


def _checked_name(name: object) -> str:
    if isinstance(name, str) and is_safe_name(normal := unicodedata.normalize("NFC", name)):
        return normal
    raise FileError(
        f"{name!r:.200} cannot name a file in the sandbox. Use a relative name in UTF-8, "
        "without '..', backslashes or control characters."
    )


def file_key(name: str) -> str:
    """Return the form in which the names of a library's files are compared."""
    # Not casefold, for which Maße and Masse are one word.
    return unicodedata.normalize("NFC", name).lower()


def _marker(name: str) -> str:
    """Return what stands for a deleted name. It does not spell the name, and no file can have it."""
    return f"/{hashlib.sha256(file_key(name).encode()).hexdigest()}"


def _passed_limit(policy: Policy, rows: Sequence[FileRow]) -> str | None:
    """Return the key and value of a limit on a sandbox's inputs that these files pass, if any."""
    if len(rows) > policy.files.max_count:
        return f"{policy.key_of('files', 'max_count')} ({policy.files.max_count:,})"
    if sum(row.size for row in rows) > policy.files.max_total_size:
        return f"{policy.key_of('files', 'max_total_size')} ({format_size(policy.files.max_total_size)})"
    return None


def _open_input(item: Input) -> BinaryIO:
    if isinstance(item.source, bytes):
        return io.BytesIO(item.source)
    assert isinstance(item.source, Path)
    try:
        return open_checked(item.source, item.checked)
    except OSError as error:
        raise FileError(f"Cannot read {item.name}: {error.strerror}. Check the path.") from None


def _file(row: FileRow) -> LibraryFile:
    return LibraryFile(
        row.name, row.version, row.size, row.sha256, row.author, row.created, row.path, row.columns
    )
