"""Reads and changes the files in a session's sandbox, also while a cell runs."""

import contextlib
import errno
import io
import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from fumehood_sandbox.errors import FileDeniedError, FileError
from fumehood_sandbox.files.rules import FileRules
from fumehood_sandbox.guest.layout import MAX_OUTPUTS, WORK, WORK_ALIAS
from fumehood_sandbox.runtime.jobs import ANSWER_SECONDS, Job, JobEnding, Jobs
from fumehood_sandbox.runtime.messages import EntryMessage
from fumehood_sandbox.units import format_size

from .session import Session

_PIECE = 256 * 2**10
_MAX_PATH_BYTES = 4095


class SandboxFileError(FileError):
    """A file in the sandbox cannot be used. `errno` says why, as that of an `OSError` does."""

    def __init__(self, message: str, number: int = errno.EIO) -> None:
        super().__init__(message)
        self.errno = number


@dataclass(frozen=True)
class Entry:
    """A file or a folder in the sandbox. For a link, it describes what that leads to."""

    name: str
    path: str
    """The absolute path, by way of the links that the request named."""
    is_folder: bool
    size: int
    mode: int
    """The permission bits."""
    modified: float
    """In Unix seconds."""
    link_target: str | None
    """None for an input, although that is a link."""


class SandboxFiles:
    """The files in a session's sandbox. Paths are absolute, or relative to the working folder.

    The methods block. They raise `SandboxFileError`, and `write` also `FileDeniedError`. When one returns,
    the session's outputs show its change.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._audit = session, session.gate.audit
        cells = session.policy.ruling_on_tool("run_code")
        # A caller who cannot simply run code must not read the datasets this way instead.
        self._is_confined = not cells.allowed or cells.needs_approval or session.policy.python.restricted

    def write(self, path: str, content: BinaryIO, *, source: str | None = None) -> Entry:
        """Write a file that code can change, and make its folders. A failure leaves the old file whole.

        `source` is the host's path of the content, for the audit log.
        """
        path = absolute(path)
        size = _size_left(content)
        self._check_write(_name(path), size)
        with self._job("write", path) as job:
            if started := job.wait_for_start():
                name = _name(started.path)  # A link among its folders may have given it another name.
                room, size = self._check_write(name, size), 0
                while data := content.read(_PIECE):
                    if (size := size + len(data)) > room:
                        room = self._check_write(name, size)
                    if not job.send(data):
                        job.abandon("the sandbox stopped answering")
                        break
                else:
                    self._audit.observer("input", {"name": name, "size": size, "source": source})
                    job.tell("close")
            return self._only(self._entries(job.wait(), "write", path), path)

    def open(self, path: str) -> BinaryIO:
        """Open a regular file for reading. It is fetched as it is read, so close it when done."""
        path, policy = absolute(path), self._session.policy
        job = self._start("read", path)
        with contextlib.ExitStack() as undo:
            undo.callback(job.abandon, "it was closed")
            if not (started := job.wait_for_start()):
                self._entries(job.wait(), "read", path)
                raise _malformed(path)
            if started.size > max(policy.files.max_size, policy.limits.writable):
                raise SandboxFileError(
                    f"Cannot read {path}: at {format_size(started.size)} it is larger than "
                    f"{policy.key_of('files', 'max_size')}. Have code write a part of it to another file.",
                    errno.EFBIG,
                )
            self._audit.observer("download", {"name": _name(path)})
            undo.pop_all()
        return io.BufferedReader(_Download(job, path, started.size))

    def stat(self, path: str) -> Entry:
        """Describe a file or a folder."""
        return self._only(self._ask("stat", path := absolute(path)), path)

    def list(self, path: str, depth: int = 1) -> list[Entry]:
        """Describe what a folder holds, to this depth, sorted by path. Links in it are not entered."""
        if depth < 1:
            raise SandboxFileError(f"The depth must be at least 1, not {depth}.", errno.EINVAL)
        return self._ask("list", absolute(path), depth=min(depth, _MAX_PATH_BYTES))

    def make_dir(self, path: str) -> Entry:
        """Make a folder, with those above it. If it exists, the `errno` is `EEXIST`."""
        return self._only(self._ask("make_dir", path := absolute(path)), path)

    def move(self, source: str, destination: str) -> Entry:
        """Rename a file or a folder, and make the folders above the destination. A file there is replaced."""
        source, destination = absolute(source), absolute(destination)
        self._audit.observer("move", {"name": _name(destination), "source": _name(source)})
        return self._only(self._ask("move", source, destination=destination), source)

    def remove(self, path: str) -> None:
        """Remove a file, a link, or a folder with all that it holds."""
        path = absolute(path)
        self._audit.observer("deletion", {"name": _name(path), "reason": "request"})
        self._ask("remove", path)

    def _check_write(self, name: str, size: int) -> int:
        """Apply the rules for uploads, and return the size that the file may grow to.

        Written files are among the outputs, so all of those count toward the limits on total and count.
        """
        runner, policy = self._session.runner, self._session.policy
        limits, outputs = policy.files, runner.output_store.sizes()
        others = {file.name: file.size for file in runner.inputs} | outputs
        others.pop(name, None)
        room = limits.max_total_size - sum(others.values())
        rule = FileRules(policy).refusal_of_content(name.lstrip("/"), size)
        if not rule and len(others) >= limits.max_count:
            rule = f"with it the files pass {policy.key_of('files', 'max_count')} ({limits.max_count:,})"
        if not rule and size > room:
            key = policy.key_of("files", "max_total_size")
            rule = f"with it the files pass {key} ({format_size(limits.max_total_size)})"
        if rule:
            self._audit.observer("denial", {"kind": "file", "subject": name, "rule": rule})
            raise FileDeniedError(f"{name} is denied: {rule}.")
        if len(outputs) >= MAX_OUTPUTS and name not in outputs:
            raise SandboxFileError(
                f"Cannot write {name}: a sandbox keeps at most {MAX_OUTPUTS:,} files. Remove some first.",
                errno.ENOSPC,
            )
        return min(room, limits.max_size)

    def _start(self, operation: str, path: str, **arguments: Any) -> Job:
        request = {"operation": operation, "arguments": {"path": path, **arguments}}
        return Jobs.of(self._session.runner).start_files(request | {"is_confined": self._is_confined})

    @contextlib.contextmanager
    def _job(self, operation: str, path: str, **arguments: Any) -> Iterator[Job]:
        job = self._start(operation, path, **arguments)
        try:
            yield job
        except Exception:
            if not job.ending:  # It removes what it has written so far.
                job.tell("stop")
                job.wait()
            raise
        finally:
            job.abandon("it was interrupted")
            if operation not in ("stat", "list"):
                self._session.runner.revision += 1  # Snapshots also keep empty folders, and /tmp.

    def _ask(self, operation: str, path: str, **arguments: Any) -> "_Entries":
        with self._job(operation, path, **arguments) as job:
            return self._entries(job.wait(), operation, path)

    def _entries(self, ending: JobEnding, operation: str, path: str) -> "_Entries":
        advice = ""
        if ending.outcome.error == "ENOSPC":
            limit = format_size(self._session.policy.limits.writable)
            advice = f" Remove files, or raise limits.disk ({limit}, three quarters of it in {WORK})."
        raise_failure(ending, f"Cannot {_VERBS.get(operation, operation)} {path}", advice)
        return list(map(_entry, ending.outcome.entries))

    def _only(self, entries: "_Entries", path: str) -> Entry:
        if len(entries) != 1:
            raise _malformed(path)
        return entries[0]


_Entries = list[Entry]
_VERBS = {"stat": "find", "make_dir": "make"}


class _Download(io.RawIOBase):
    """The content of a file, as a job sends it."""

    def __init__(self, job: Job, path: str, size: int) -> None:
        self._job, self._path, self._left = job, path, size
        self._piece = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._piece:
            if not (piece := self._job.take(None, ANSWER_SECONDS)):
                raise_failure(self._job.wait(), f"Cannot read {self._path}")
                return 0
            self._piece, self._left = memoryview(piece.body), self._left - len(piece.body)
        if self._left < 0:
            raise _malformed(self._path)
        size = min(len(buffer), len(self._piece))
        buffer[:size], self._piece = self._piece[:size], self._piece[size:]
        return size

    def close(self) -> None:
        self._job.abandon("it was closed")
        super().close()


def absolute(path: str) -> str:
    """Return a path of the sandbox in full, or raise `SandboxFileError` if it cannot be one."""
    whole = "/" + posixpath.normpath(posixpath.join(WORK, path)).lstrip("/")
    try:
        if "\0" not in whole and len(whole.encode()) <= _MAX_PATH_BYTES:
            return whole
    except UnicodeEncodeError:
        pass
    raise SandboxFileError(
        f"{path!r:.200} is not a path. Use at most {_MAX_PATH_BYTES:,} bytes of UTF-8, without NUL.",
        errno.EINVAL,
    )


def raise_failure(ending: JobEnding, subject: str, advice: str = "") -> None:
    """Raise `SandboxFileError` if a job was lost or has failed."""
    if ending.loss:
        raise SandboxFileError(f"{subject}: {ending.loss}. Try again.")
    if name := ending.outcome.error:
        number = getattr(errno, name) if name in errno.errorcode.values() else errno.EIO
        raise SandboxFileError(f"{subject}: {ending.outcome.problem}.{advice}", number)


def _name(path: str) -> str:
    """Return what the file rules and the audit log call a path: relative, if it is in the working folder."""
    for folder in (WORK, WORK_ALIAS):
        if path.startswith(f"{folder}/"):
            return path.removeprefix(f"{folder}/")
    return path


def _size_left(content: BinaryIO) -> int:
    """Return the size of the content if it can be known ahead, so that a refusal is quick, or else 0."""
    if not (isinstance(content, io.IOBase) and content.seekable()):
        return 0
    here = content.tell()
    size = content.seek(0, os.SEEK_END) - here
    content.seek(here)
    return size


def _entry(found: EntryMessage) -> Entry:
    return Entry(name=posixpath.basename(found.path), **vars(found))


def _malformed(path: str) -> SandboxFileError:
    return SandboxFileError(f"The sandbox gave a malformed answer about {path}. Try again.")
