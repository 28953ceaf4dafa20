"""Appends to one conversation's folder, so that a kill at any moment leaves a record that opens.

A line is written whole or is the last, and a content has its final name before any line refers to it.
"""

import contextlib
import hashlib
import io
import json
import os
import secrets
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO, Protocol, cast

import filelock

from fumehood.tools.result import now
from fumehood_sandbox.log import notice
from fumehood_sandbox.result import File

from .conversation import (
    CONTENTS,
    EARLIER,
    RECORD,
    SNAPSHOT,
    VERSION,
    InUseError,
    NotStoredError,
    ProjectLink,
    RecordError,
    StoredInput,
)

CHUNK_BYTES = 2**20
# The reader depends on these fields, so a password such as "postgres" is not hidden in them.
_STRUCTURAL_FIELDS = frozenset(
    {"kind", "from", "time", "id", "call_id", "source", "name", "path", "tool", "status", "state", "format"}
    | {"sha256", "reply", "key", "caller", "role", "policy", "backend", "image", "share", "rules", "redact"}
    | {"topic", "author", "conversation", "stopped_by", "project"}
)


class Content(Protocol):
    """A file that is written in pieces. Closing it discards it, unless it was kept."""

    def write(self, piece: bytes) -> None:
        """Append a piece."""

    def keep(self) -> str:
        """Keep the file under its SHA-256, and return that."""

    def close(self) -> None:
        """Release the file."""


class ConversationWriter:
    """Appends to one conversation's record. It is safe to use from several threads.

    If the disk fails, it says so once and stops writing, and the conversation goes on.
    """

    def __init__(self, folder: Path, hide: Callable[[str], str] = str) -> None:
        self.id, self.folder = folder.name, folder
        self.hide = hide
        """Takes the secrets out of a text."""
        self.is_broken = False
        self._file: BinaryIO | None = None
        self._writing = threading.RLock()
        self._cleanup = contextlib.ExitStack()

    @property
    def exists(self) -> bool:
        """Whether the record has been created."""
        return os.path.exists(self.folder / RECORD)

    def create(self, caller: str, role: str | None = None, project: ProjectLink | None = None) -> None:
        """Create and lock a new record, and open it. `role` holds until a `session` line names one."""
        with self._guard():
            for folder in (self.folder.parent.parent, self.folder.parent, self.folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._cleanup.enter_context(locked(self.folder))
            with open(begun := self.folder / "record.part", "wb", opener=_open_private) as file:
                file.write(self._header(caller, role, project))
            begun.replace(self.folder / RECORD)
            self.open()

    def open(self) -> None:
        """Open the record for appending, and clear away what a killed process has left."""
        with self._guard():
            (self.folder / CONTENTS).mkdir(mode=0o700, exist_ok=True)
            for leftover in [*self.folder.glob(f"{CONTENTS}/*.part"), *self.folder.glob(f"{EARLIER}/*.part")]:
                leftover.unlink()
            snapshot = self.folder / SNAPSHOT
            for draft in set(snapshot.parent.glob("*")) - {snapshot}:
                shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
            file = self._cleanup.enter_context(open(self.folder / RECORD, "r+b"))  # noqa: SIM115
            repair_end(file)
            self._file = file

    def add(self, kind: str, /, **fields: object) -> None:
        """Append one line of this kind."""
        with self._writing, self._guard():
            if self._file and not self.is_broken:
                self._file.write(self._line({"kind": kind, **fields}))
                self._file.flush()

    def copy(self, entries: Iterable[dict[str, Any]]) -> None:
        """Append another record's lines as they are."""
        with self._writing, self._guard():
            if self._file and not self.is_broken:
                self._file.writelines(map(_encoded, entries))

    def content(self) -> contextlib.AbstractContextManager[Content]:
        """Begin a file that is written in pieces, for a `with` block."""
        return contextlib.closing(PendingContent(self.folder / CONTENTS, self._guard))

    def keep(self, source: BinaryIO) -> str:
        """Store the content of an open file, and return its SHA-256."""
        with self.content() as content:
            while piece := source.read(CHUNK_BYTES):
                content.write(piece)
            return content.keep()

    def add_upload(self, file: File, content: Path, turn: int) -> str:
        """Store an uploaded file, and return its hash. It takes one line, so a kill leaves all or nothing."""
        with content.open("rb") as source:
            sha256 = self.keep(source)
        self.add("input", **asdict(file), sha256=sha256, path=None, turn=turn)
        if self.is_broken:
            raise NotStoredError(f"{file.name} could not be stored.")
        return sha256

    def add_library_file(self, file: StoredInput, content: Path) -> None:
        """Store an input from a project's library, as a hard link that outlasts its deletion there."""
        with self._guard():
            link(content, self.folder / CONTENTS / str(file.sha256))
        self.add("input", **asdict(file))

    def close(self) -> None:
        """Close the record, and release any lock that `create` took."""
        with self._writing, self._guard():
            self._file = None
            self._cleanup.close()

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, RecursionError, RecordError) as error:
            if not self.is_broken:
                self.is_broken = True
                why = str(getattr(error, "strerror", None) or error).rstrip(".")
                notice(f"From here on the conversation is not stored in {self.folder.parent}: {why}.")

    def _header(self, caller: str, role: str | None, project: ProjectLink | None) -> bytes:
        head = {"kind": "conversation", "version": VERSION, "id": self.id, "caller": caller}
        optional = {"role": role, "project": project and asdict(project)}
        return self._line(head | {name: value for name, value in optional.items() if value})

    def _line(self, entry: dict[str, Any]) -> bytes:
        return _encoded(self._without_secrets(entry | {"time": now()}))

    def _without_secrets(self, value: Any, kept: frozenset[str] = _STRUCTURAL_FIELDS) -> Any:
        if isinstance(value, dict):
            # Code chooses the fields of a display, so none of those is structural.
            return value | {
                key: self._without_secrets(value[key], frozenset() if key == "displays" else kept)
                for key in value.keys() - kept
            }
        if isinstance(value, list | tuple):
            return [self._without_secrets(each, kept) for each in value]
        return self.hide(value) if isinstance(value, str) else value


class PendingContent:
    """A file that is being written to the conversation's folder. Closing it discards it, unless kept."""

    def __init__(self, folder: Path, guard: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        self._path, self._guard = folder / f"{secrets.token_hex(8)}.part", guard
        self._digest = hashlib.sha256()
        self._file: BinaryIO | None = None
        with guard():
            self._file = open(self._path, "xb", opener=_open_private)  # noqa: SIM115

    def write(self, piece: bytes) -> None:
        """Append a piece."""
        self._digest.update(piece)
        with self._guard():
            if self._file:
                self._file.write(piece)

    def keep(self) -> str:
        """Name the file by its SHA-256, and return that."""
        with self._guard():
            if self._file:
                self._file.close()
                self._path.replace(self._path.with_name(self._digest.hexdigest()))
        return self._digest.hexdigest()

    def close(self) -> None:
        """Delete the file, unless it was kept."""
        with contextlib.suppress(OSError):
            if self._file:
                self._file.close()
        with contextlib.suppress(OSError):
            self._path.unlink()


def sha256_of(content: BinaryIO) -> str:
    """Return the SHA-256 of the rest of an open file."""
    return hashlib.file_digest(cast(io.BufferedReader, content), "sha256").hexdigest()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other writers away from a conversation. The lock also ends if this process dies."""
    lock = filelock.FileLock(folder / "lock", mode=0o600, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InUseError(f"The conversation {folder.name} is open elsewhere. Close it there first.") from None
    except OSError as error:
        raise RecordError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Provide a private file, which takes the place of `path` once the block has ended well."""
    with _draft_of(path) as draft, open(draft, "xb", opener=_open_private) as file:
        yield file


def link(source: Path, target: Path) -> None:
    """Give a file that never changes a second name, or copy it where the disk cannot."""
    if source.is_symlink():  # The folder may have come from someone else.
        raise FileNotFoundError(source)
    with _draft_of(target) as draft:
        try:
            os.link(source, draft)
        except OSError:
            shutil.copy(source, draft)


@contextlib.contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    try:
        yield (draft := path.with_name(f"{secrets.token_hex(8)}.part"))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _encoded(entry: dict[str, Any]) -> bytes:
    text = json.dumps(entry, ensure_ascii=False)
    return f"{text}\n".encode(errors="backslashreplace")  # Half a surrogate pair becomes JSON's escape.


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def repair_end(file: BinaryIO) -> None:
    """Seek to the end. A last line without a line break is completed if it is valid, else removed."""
    last = b"\n"
    for last in file:  # noqa: B007
        pass
    if not last.endswith(b"\n"):
        try:
            json.loads(last)
            file.write(b"\n")
        except (ValueError, RecursionError):
            file.truncate(file.seek(-len(last), os.SEEK_END))
