"""The job that reads, writes, lists, moves or removes a file for the host."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Iterator
from typing import Any

from .. import trees
from ..frames import CHUNK, MAX_BODY, Frame
from ..layout import INPUTS, WORK, is_safe_name
from ..supervisor.workspace import PARTIAL
from . import WINDOW, JobChannel, cost

_MAX_ENTRIES = 50_000
# JSON can make a character six bytes, and a name appears twice.
_MAX_LISTED_CHARS = MAX_BODY // 16
# Files in /proc have a size of 0, and some of them never end.
_MAX_UNSIZED = 2**20

_Facts = dict[str, Any]


def run(channel: JobChannel, request: dict[str, Any]) -> None:
    """Carry out one request, and send its result."""
    try:
        operation = getattr(_Operations(channel, request["is_confined"]), request["operation"])
        facts = operation(**request["arguments"])
    except OSError as error:
        # By name, since the host may number its errors differently.
        facts = {"error": errno.errorcode.get(error.errno or 0, "EIO"), "problem": error.strerror or ""}
    channel.finish(**facts)


class _Operations:
    """The operations, each of which takes absolute paths and returns the facts of its result."""

    def __init__(self, channel: JobChannel, is_confined: bool) -> None:
        self._channel, self._is_confined = channel, is_confined

    def stat(self, path: str) -> _Facts:
        self._check(os.path.realpath(path))
        return {"entries": [_entry(path)]}

    def list(self, path: str, depth: int) -> _Facts:
        self._check(os.path.realpath(path))
        entries, chars = [], 0
        for entry in _entries_below(path, depth):
            entries.append(entry)
            chars += len(entry["path"]) + len(entry["link_target"] or "")
            if len(entries) > _MAX_ENTRIES or chars > _MAX_LISTED_CHARS:
                raise OSError(errno.E2BIG, "It holds too much to list. List a folder in it, or less deeply")
        return {"entries": sorted(entries, key=lambda entry: entry["path"])}

    def read(self, path: str) -> _Facts:
        with _opened(path) as descriptor:
            self._check(os.readlink(f"/proc/self/fd/{descriptor}"))
            size, room = os.fstat(descriptor).st_size or _MAX_UNSIZED, WINDOW
            self._channel.report("started", size=size)
            for data in _pieces(descriptor, size):
                while room <= 0:
                    room += int(self._receive().body)
                self._channel.send("data", data)
                room -= cost(data)
        return {}

    def write(self, path: str) -> _Facts:
        real = self._new_place(path)
        self._channel.report("started", path=real)
        first = self._receive()  # The host sends nothing before the real path has passed the file rules.
        _replace(real, self._incoming(first, real))
        return {"entries": [_entry(path)]}

    def make_dir(self, path: str) -> _Facts:
        os.makedirs(self._new_place(path))
        return {"entries": [_entry(path)]}

    def move(self, path: str, destination: str) -> _Facts:
        old, new = self._place(path), self._new_place(destination)
        os.lstat(old)
        self._announce(old)
        self._announce(new)
        _make_parents(new)
        try:
            os.rename(old, new)
        except OSError as error:
            if error.errno != errno.EXDEV or not os.access(os.path.dirname(old), os.W_OK):
                raise
            if os.path.isdir(old):
                raise OSError(errno.EXDEV, "A folder cannot move to another disk. Move its files") from None
            _copy(old, new)
            os.unlink(old)
        # The host knows an input only by its first name, so it has to become a file of its own.
        for link in _moved_inputs(old, new):
            with contextlib.suppress(OSError):  # With no room for a copy, the link still works.
                _copy(link, link)
        return {"entries": [_entry(destination)]}

    def remove(self, path: str) -> _Facts:
        self._announce(real := self._place(path))
        try:
            (os.rmdir if stat.S_ISDIR(os.lstat(real).st_mode) else os.unlink)(real)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:  # So a folder that cannot go is not emptied either.
                raise
            trees.empty(real)
            os.rmdir(real)
        return {}

    def _check(self, real: str) -> str:
        if self._is_confined and not f"{real}/".startswith((f"{WORK}/", f"{INPUTS}/")):
            raise OSError(errno.EACCES, f"Only {WORK} can be used while the policy restricts run_code")
        return real

    def _place(self, path: str) -> str:
        """Return the path with the links of its folders resolved, but not its own."""
        folder, name = os.path.split(path)
        return self._check(os.path.join(os.path.realpath(folder), name))

    def _new_place(self, path: str) -> str:
        real = self._place(path)
        if real.startswith(f"{WORK}/") and not is_safe_name(real.removeprefix(f"{WORK}/")):
            raise OSError(errno.EINVAL, "Use a shorter name, without backslashes or control characters")
        return real

    def _announce(self, real: str) -> None:
        """Tell the supervisor of a change before it is made, so that it is never taken for a cell's."""
        if real.startswith(f"{WORK}/"):
            self._channel.send("changing", os.fsencode(real.removeprefix(f"{WORK}/")))
            self._receive()

    def _receive(self) -> Frame:
        if (message := self._channel.receive()).kind == "stop":
            raise OSError(errno.ECANCELED, "It was cancelled")
        return message

    def _incoming(self, message: Frame, real: str) -> Iterator[bytes]:
        while message.kind == "data":
            yield message.body
            self._channel.acknowledge(message.body)
            message = self._receive()
        self._announce(real)


def _entry(path: str) -> _Facts:
    """Describe what a path leads to, or the link itself if it leads nowhere."""
    status, target = os.lstat(path), None
    if stat.S_ISLNK(status.st_mode):
        target = os.readlink(path)
        with contextlib.suppress(OSError):
            status = os.stat(path)
    return {
        "path": path,
        "is_folder": stat.S_ISDIR(status.st_mode),
        "size": status.st_size,
        "mode": stat.S_IMODE(status.st_mode),
        "modified": min(max(float(status.st_mtime), 0.0), 2.0**33),  # Code can set a time that is no date.
        "link_target": None if target and target.startswith(f"{INPUTS}/") else target,
    }


def _entries_below(top: str, depth: int) -> Iterator[_Facts]:
    """Yield what a folder holds, to this depth. Links are not entered, nor folders that cannot be read."""
    pending = [(top, depth)]
    while pending:
        folder, depth = pending.pop()
        try:
            found = os.scandir(folder)
        except OSError:
            if folder == top:
                raise
            continue
        with found:
            for each in found:
                with contextlib.suppress(OSError):
                    if not each.name.startswith(PARTIAL):
                        yield _entry(each.path)
                    if depth > 1 and each.is_dir(follow_symlinks=False):
                        pending.append((each.path, depth - 1))


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    """Open a regular file. A FIFO or a device could keep its reader waiting for ever."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        mode = os.fstat(descriptor).st_mode
        if stat.S_ISDIR(mode):
            raise OSError(errno.EISDIR, "It is a folder")
        if not stat.S_ISREG(mode):
            raise OSError(errno.EINVAL, "It is not a regular file")
        yield descriptor
    finally:
        os.close(descriptor)


def _pieces(descriptor: int, size: int) -> Iterator[bytes]:
    while size and (data := os.read(descriptor, min(CHUNK, size))):
        size -= len(data)
        yield data


def _make_parents(path: str) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    except FileExistsError:
        raise OSError(errno.ENOTDIR, "A file has the name of one of its folders") from None


def _replace(path: str, content: Iterable[bytes], like: str | None = None) -> None:
    """Write a file beside its place and then rename it, so that a failure leaves the old one whole.

    It gets the mode of the regular file `like`, or of the one that it replaces.
    """
    if os.path.isdir(path):
        raise OSError(errno.EISDIR, "It is a folder")
    _make_parents(path)
    partial = os.path.join(os.path.dirname(path), PARTIAL + os.urandom(8).hex())
    try:
        with open(partial, "xb") as file:
            file.writelines(content)
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISREG(mode := os.lstat(like or path).st_mode):
                    os.fchmod(file.fileno(), stat.S_IMODE(mode) | stat.S_IRUSR)
        os.rename(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


def _copy(source: str, target: str) -> None:
    with _opened(source) as descriptor:
        _replace(target, _pieces(descriptor, os.fstat(descriptor).st_size), like=source)


def _moved_inputs(old: str, new: str) -> list[str]:
    """Return the links to inputs that are at or below `new`, and had their inputs' names below `old`."""
    is_folder = os.path.isdir(new) and not os.path.islink(new)
    paths = [each["path"] for each in _entries_below(new, _MAX_ENTRIES)] if is_folder else [new]
    origin = INPUTS + old.removeprefix(WORK)
    return [
        path
        for path in paths
        if old != new and os.path.islink(path) and os.readlink(path) == origin + path.removeprefix(new)
    ]
