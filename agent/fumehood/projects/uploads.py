"""Receives a library's files in pieces, so that an upload can go on after a lost connection or a restart.

A row says what is coming, and a partial file among the drafts holds what has arrived. The length of that file
is the offset. Nothing is locked while the network is awaited: each write first checks the length, so of two
pieces for one place only the first gets in.
"""

import contextlib
import hashlib
import os
import secrets
import shutil
import threading
import time
import weakref
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Select, delete, select

from fumehood.policy.caller import Caller
from fumehood_sandbox.errors import UsageError

from .contents import Contents, NewContent
from .errors import ConflictError
from .library import Library, LibraryFile, no_such_upload
from .names import key_of
from .project import Project
from .tables import FileRow, UploadRow, utc_now

if TYPE_CHECKING:
    from .projects import Projects

MAX_UPLOADS = 100
"""How many unfinished uploads one caller may have in a project."""
_STRAY_SECONDS = 86_400

# Only a server takes uploads, and a home has one server.
_locks = weakref.WeakValueDictionary[str, threading.Lock]()
_locks_guard = threading.Lock()


@dataclass(frozen=True)
class Upload:
    """An upload, of whose `size` bytes `offset` have arrived. It has a `file` once it has ended."""

    id: str
    name: str
    size: int
    offset: int
    file: LibraryFile | None = None


class OffsetError(ConflictError):
    """A piece does not begin where the upload has got to."""

    def __init__(self, offset: int) -> None:
        super().__init__(f"The upload has got to byte {offset}. Send the rest from there.")
        self.offset = offset


class Uploads:
    """The caller's own uploads to one project."""

    def __init__(self, project: Project) -> None:
        self._project, self._contents, self._library = project, project.contents, Library(project)

    def all(self) -> list[Upload]:
        """Return the unfinished uploads, the oldest first."""
        with self._project.database.reading() as session:
            return list(map(self._upload, session.scalars(self._own().order_by(UploadRow.created))))

    def get(self, id: str) -> Upload:
        """Return an upload. One that made a version is still found, for a client that missed the reply."""
        project, id = self._project, key_of(id)
        with project.database.reading() as session:
            if row := session.scalar(self._own().filter_by(id=id)):
                return self._upload(row)
            made = select(FileRow).filter_by(id=id, project_id=project.id, author=project.caller.name)
            if not (version := session.scalar(made)):
                raise no_such_upload()
        file = self._library.get(version.name, version.version)
        return Upload(id, file.name, file.size, file.size, file)

    def is_begun(self, name: str, size: int, fingerprint: str) -> bool:
        """Return whether `begin` would resume an upload, and so need no more of the quota."""
        with self._project.database.reading() as session:
            return bool(session.scalar(self._own().filter_by(fingerprint=_digest(name, size, fingerprint))))

    def begin(self, name: str, size: int, fingerprint: str) -> Upload:
        """Begin an upload, or resume the one with the same three. The caller has set its quota aside."""
        project, digest = self._project, _digest(name, size, fingerprint)
        [stored_name] = self._library.check([(name, size, None)])
        with project.changing() as session:
            own = {row.fingerprint: row for row in session.scalars(self._own())}
            if not (row := own.get(digest)):
                if len(own) >= MAX_UPLOADS:
                    raise UsageError(f"You have {MAX_UPLOADS} unfinished uploads. Finish or cancel some.")
                row = UploadRow(project_id=project.id, name=stored_name, size=size, fingerprint=digest)
                row.author = project.caller.name
                session.add(row)
                project.record("file", "upload", name=stored_name, size=size)
            row.updated = utc_now()
        # After the commit, since `collect_uploads` deletes a partial file that no row names.
        with self._contents.disk_errors(), contextlib.suppress(FileExistsError):
            self._contents.make_folders()
            _partial(self._contents, row.id).touch(0o600, exist_ok=False)
        return self._upload(row)

    def append(self, upload: Upload, data: bytes) -> Upload:
        """Write bytes at the upload's offset, which must be where its file ends. It needs no database."""
        with _lock_of(upload.id), self._contents.disk_errors():
            try:
                with _partial(self._contents, upload.id).open("r+b") as file:
                    if (end := file.seek(0, os.SEEK_END)) != upload.offset:
                        raise OffsetError(end)
                    check_fit(upload, len(data))
                    file.write(data)
            except FileNotFoundError:
                raise no_such_upload() from None
        return replace(upload, offset=upload.offset + len(data))

    def finish(self, id: str) -> Upload:
        """Move a whole upload into the library. This reads the file once, for its hash."""
        with _lock_of(id):
            if (upload := self.get(id)).file:
                return upload
            if upload.offset != upload.size:
                raise OffsetError(upload.offset)
            return replace(upload, file=self._keep(upload.name, _partial(self._contents, id), id))

    def adopt(self, name: str, received: Path) -> LibraryFile:
        """Move a file that came in one request into the library. The caller has set its quota aside."""
        draft = self._contents.drafts / f"{secrets.token_hex(8)}.part"
        try:
            with self._contents.disk_errors():
                self._contents.make_folders()
                shutil.move(received, draft)
            return self._keep(name, draft, None)
        finally:
            _discard(draft)

    def cancel(self, id: str) -> None:
        """Give up an upload, and delete what has arrived."""
        with self._project.changing("viewer") as session:
            if not (row := session.scalar(self._own().filter_by(id=key_of(id)))):
                raise no_such_upload()
            session.delete(row)
            self._project.record("deletion", "upload", name=row.name, reason="request")
        _discard(_partial(self._contents, row.id))

    def _keep(self, name: str, path: Path, upload: str | None) -> LibraryFile:
        with self._contents.disk_errors():
            try:
                with path.open("r+b") as file:
                    content = NewContent(path, hashlib.file_digest(file, "sha256").hexdigest(), file.tell())
                    os.fsync(file.fileno())
            except FileNotFoundError:
                raise no_such_upload() from None
        # A refusal by `keep` would cost the bytes. After this one, the upload can still end later.
        self._library.check([(name, content.size, None)])
        [kept] = self._library.keep([(name, content, None)], upload=upload)
        _discard(path)  # It is still there if the same content was stored already.
        return kept

    def _own(self) -> "Select[UploadRow]":
        return select(UploadRow).filter_by(project_id=self._project.id, author=self._project.caller.name)

    def _upload(self, row: UploadRow) -> Upload:
        status = _status(_partial(self._contents, row.id))
        return Upload(row.id, row.name, row.size, status.st_size if status else 0)


def check_fit(upload: Upload, length: int) -> None:
    """Raise unless the upload has room for this many more bytes."""
    if upload.offset + length > upload.size:
        raise UsageError(
            f"This piece passes the upload's size of {upload.size:,} bytes. "
            "If the file has changed, begin a new upload."
        )


def expire_uploads(projects: "Projects", oldest: datetime) -> None:
    """Delete the uploads that nobody has touched since `oldest`, and the drafts that a crash left behind."""
    if not projects.database.exists:
        return
    contents = projects.contents
    with projects.database.reading() as session:
        old = session.scalars(select(UploadRow).where(UploadRow.updated < oldest)).all()
    for row in old:
        if not _is_written_since(_partial(contents, row.id), oldest.timestamp()):
            with projects.database.writing() as session:
                unresumed = delete(UploadRow).where(UploadRow.id == row.id, UploadRow.updated < oldest)
                if session.scalar(unresumed.returning(UploadRow.id)):
                    details = {"project": row.project_id, "name": row.name, "reason": "retention"}
                    projects.audit(Caller(row.author)).record("deletion", action="upload", **details)
    collect_uploads(projects)
    for draft in contents.drafts.glob("*.part"):
        # Another process may be adding a folder, whose first drafts wait for its last.
        if not _is_written_since(draft, time.time() - _STRAY_SECONDS):
            _discard(draft)


def collect_uploads(home: "Project | Projects") -> None:
    """Delete the partial files that no row names. Call it after deleting rows, outside any transaction."""
    if partials := list(home.contents.drafts.glob("*.upload")):
        with home.database.reading() as session:
            named = set(session.scalars(select(UploadRow.id)))
        for path in partials:
            if path.stem not in named:
                _discard(path)


def _partial(contents: Contents, id: str) -> Path:
    return contents.drafts / f"{id}.upload"


def _digest(name: str, size: int, fingerprint: str) -> str:
    return hashlib.sha256(ascii((name, size, fingerprint)).encode()).hexdigest()


def _lock_of(id: str) -> threading.Lock:
    with _locks_guard:
        return _locks.setdefault(id, threading.Lock())


def _status(path: Path) -> os.stat_result | None:
    with contextlib.suppress(OSError):
        return path.stat()
    return None


def _is_written_since(path: Path, moment: float) -> bool:
    status = _status(path)
    return status is not None and status.st_mtime >= moment


def _discard(path: Path) -> None:
    with contextlib.suppress(OSError):  # The next sweep tries again.
        path.unlink()
