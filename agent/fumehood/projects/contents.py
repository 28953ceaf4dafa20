"""Stores the contents of all projects' files, each once, under its SHA-256."""

import contextlib
import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import filelock
from sqlalchemy import select, union

from fumehood_sandbox import paths

from .database import Database
from .errors import NotFoundError, StorageError
from .tables import FileRow, IdentityRow, PersonalFileRow, RunFileRow

_CHUNK_BYTES = 2**20
_ANY_HASH = "?" * 64


@dataclass(frozen=True)
class NewContent:
    """A file in the folder of drafts, which `Contents.keeping` can store."""

    path: Path
    sha256: str
    size: int


class Contents:
    """A private folder of files that never change. A file stays for as long as a row names it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.folder = paths.home().absolute() / "contents"
        self.drafts = self.folder / "drafts"

    def path(self, sha256: str) -> Path:
        """Return where a content is."""
        return self.folder / sha256

    def open(self, sha256: str, name: str) -> BinaryIO:
        """Open a content for reading. `name` stands for it in errors."""
        try:
            return self.path(sha256).open("rb")
        except OSError:
            raise NotFoundError(f"{name} is no longer stored.") from None

    @contextlib.contextmanager
    def received(self, source: BinaryIO) -> Iterator[NewContent]:
        """Copy an open file to a draft, which is deleted after the block unless it was kept."""
        path, digest = self.drafts / f"{secrets.token_hex(8)}.part", hashlib.sha256()
        try:
            with self.disk_errors():
                self.make_folders()
                with path.open("xb") as draft:
                    while piece := source.read(_CHUNK_BYTES):
                        digest.update(piece)
                        draft.write(piece)
                    draft.flush()
                    os.fsync(draft.fileno())
            yield NewContent(path, digest.hexdigest(), path.stat().st_size)
        finally:
            with contextlib.suppress(OSError):
                path.unlink()

    @contextlib.contextmanager
    def keeping(self, drafts: Iterable[NewContent]) -> Iterator[None]:
        """Store drafts. The block must commit the rows that name them, and `collect` waits for it."""
        with self._locked():
            added = []
            try:
                with self.disk_errors():
                    if not self._claim():
                        raise StorageError(
                            f"{self.folder} holds the files of another database. Give the policy whose "
                            "storage.database they were added under, or set another FUMEHOOD_HOME."
                        )
                    for draft in drafts:
                        if not (target := self.path(draft.sha256)).exists():
                            draft.path.chmod(0o444)  # A sandbox's user reads it through a hard link.
                            added.append(draft.path.replace(target))
                yield
            except BaseException:
                for path in added:
                    _remove(path)
                raise

    def collect(self) -> None:
        """Delete the contents that no row names. Call it after a deletion, outside any transaction."""
        if not self.folder.exists():
            return
        with self._locked(), self.disk_errors():
            if not self._claim():
                return
            with self._database.reading() as session:
                hashes = (select(table.sha256) for table in (FileRow, RunFileRow, PersonalFileRow))
                named = set(session.scalars(union(*hashes)))
            for path in self.folder.glob(_ANY_HASH):
                if path.name not in named:
                    _remove(path)

    def make_folders(self) -> None:
        """Create the folder and that of drafts, unless they exist."""
        for folder in (self.folder.parent, self.folder, self.drafts):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    @contextlib.contextmanager
    def disk_errors(self) -> Iterator[None]:
        """Turn an `OSError` of this block into a `StorageError`."""
        try:
            yield
        except OSError as error:
            raise StorageError(f"Cannot write to {self.folder}: {error.strerror}.") from None

    def _claim(self) -> bool:
        """Mark the folder as this database's, unless it has another's files, which would all look unused."""
        with self._database.reading() as session:
            identity = session.scalars(select(IdentityRow.id)).one().encode()
        mark = self.folder / "database"
        if mark.exists() and mark.read_bytes() == identity:
            return True
        if mark.exists() and any(self.folder.glob(_ANY_HASH)):
            return False
        mark.write_bytes(identity)
        return True

    def _locked(self) -> contextlib.AbstractContextManager[object]:
        with self.disk_errors():
            self.make_folders()
            return filelock.FileLock(self.folder / "lock", mode=0o600).acquire()


def _remove(path: Path) -> None:
    if os.name == "nt":  # Windows does not delete a read-only file.
        path.chmod(0o600)
    path.unlink(missing_ok=True)
