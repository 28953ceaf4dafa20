"""Manages the working folder, which holds links to the inputs and the outputs that go back to the host."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator

from .. import trees
from ..frames import CHUNK, Frame, frame
from ..layout import INPUTS, MAX_NAME_BYTES, MAX_OUTPUTS, WORK, is_safe_name

PARTIAL = ".fumehood-partial-"
"""The start of the name of a file that a job is still writing."""
_Version = tuple[int, int, int]
_Entry = tuple[str, str, int, bool]
"""A name in the working folder, its path from an open folder, that folder, and whether it is a link."""
_MAX_REPORTED = 20


class Workspace:
    """Links inputs into the working folder, and tracks which outputs the host already has."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._root = os.open(WORK, os.O_PATH)
        self._sent: dict[str, _Version] = {}
        self._reported: set[str] = set()

    def link(self, names: list[str]) -> str | None:
        """Link all of these inputs into the working folder, or link none and return the problem."""
        for count, name in enumerate(names):
            try:
                os.makedirs(os.path.dirname(f"{WORK}/{name}"), exist_ok=True)
                os.symlink(f"{INPUTS}/{name}", f"{WORK}/{name}")
            except OSError as error:
                for linked in names[:count]:
                    os.unlink(f"{WORK}/{linked}")
                return f"{name}: {error.strerror}"
        return None

    def restore(self, name: str, data: bytes) -> None:
        """Append to an output that the host kept from an earlier sandbox."""
        path = f"{WORK}/{name}"
        if name not in self._sent:
            _clear_way(name)
        with open(path, "ab") as file:
            file.write(data)
        self._sent[name] = _version(os.stat(path))

    def changes(self, ignored: list[str], *, with_skipped: bool = True) -> Iterator[Frame]:
        """Look at the outputs now, and return frames for those that were removed, changed or skipped.

        What is at the `ignored` names, or below them, stays as the host has it.
        """
        entries = _walk(self._root, "")
        if not ignored:
            return self._frames(*self._scan(entries, {}), with_skipped)
        is_ignored = _matcher(ignored)
        found, skipped = self._scan((each for each in entries if not is_ignored(each[0])), {})

        def frames() -> Iterator[Frame]:  # Frames that are queued ahead of these may yet change `_sent`.
            kept = {name: version for name, version in self._sent.items() if is_ignored(name)}
            yield from self._frames(found | kept, skipped, with_skipped)

        return frames()

    def changes_at(self, names: list[str]) -> Iterator[Frame]:
        """Yield frames for the outputs that were removed or changed at these names, or below them."""
        is_meant = _matcher(names)
        others = {name: version for name, version in self._sent.items() if not is_meant(name)}
        entries = (each for name in dict.fromkeys(names) for each in _at_and_below(self._root, name))
        yield from self._frames(*self._scan(entries, others), with_skipped=False)

    def _frames(
        self, found: dict[str, _Version], skipped: dict[str, str], with_skipped: bool
    ) -> Iterator[Frame]:
        if found == self._sent and skipped.keys() == self._reported:
            return
        for name in [name for name in self._sent if name not in found]:
            del self._sent[name]
            yield frame("removed", name=name)
        changed = [name for name, version in found.items() if self._sent.get(name) != version]
        # The host gives old versions up first, so that it never holds more than the disk limit.
        yield from (frame("removed", name=name) for name in changed if self._sent.pop(name, None))
        for name in sorted(changed):
            try:
                yield from _file_frames(name, size=found[name][0])
                self._sent[name] = found[name]
            except OSError as error:
                skipped[name] = f"it cannot be read ({error.strerror})"
        if with_skipped:
            for name in sorted(skipped.keys() - self._reported)[:_MAX_REPORTED]:
                yield frame("skipped", name=ascii(name[:200]), reason=skipped[name])
            self._reported = set(skipped)

    def _scan(
        self, entries: Iterator[_Entry], found: dict[str, _Version]
    ) -> tuple[dict[str, _Version], dict[str, str]]:
        """Add the outputs among `entries` to those `found` already. Also return why others are skipped."""
        skipped = {}
        room = self._capacity - sum(size for size, _, _ in found.values())
        for name, path, parent, is_link in entries:
            try:
                if is_link and os.readlink(path, dir_fd=parent) == f"{INPUTS}/{name}":
                    continue
                status = os.lstat(path, dir_fd=parent)
            except OSError:
                continue
            if PARTIAL in name and os.path.basename(name).startswith(PARTIAL):
                continue
            if not is_safe_name(name):
                skipped[name] = "its name is too long, or has a control character or a backslash"
            elif stat.S_ISDIR(status.st_mode):
                skipped[name] = "the folder cannot be read"
            elif not stat.S_ISREG(status.st_mode):
                skipped[name] = "it is not a regular file"
            elif len(found) >= MAX_OUTPUTS:
                skipped["..."] = f"a sandbox returns at most {MAX_OUTPUTS:,} files; put them in an archive"
                break
            elif status.st_size > room:  # Possible with sparse files and hard links.
                skipped[name] = "the outputs together would pass the disk limit"
            else:
                found[name] = _version(status)
                room -= status.st_size
        return found, skipped


def _clear_way(name: str) -> None:
    """Make an output's folders, and remove the inputs' links whose place it had taken."""
    path = WORK
    for part in name.split("/"):
        os.makedirs(path, exist_ok=True)
        if os.path.islink(path := f"{path}/{part}"):
            os.unlink(path)
    if os.path.isdir(path):
        trees.empty(path)
        os.rmdir(path)


def _matcher(names: list[str]) -> Callable[[str], bool]:
    """Return a test of whether a name is one of these, or below one."""
    folders = tuple(f"{name}/" for name in names)
    return lambda name: f"{name}/".startswith(folders)


def _at_and_below(root: int, name: str) -> Iterator[_Entry]:
    with contextlib.suppress(OSError):
        mode = os.lstat(name, dir_fd=root).st_mode
        yield from _walk(root, f"{name}/") if stat.S_ISDIR(mode) else [(name, name, root, stat.S_ISLNK(mode))]


def _walk(root: int, top: str) -> Iterator[_Entry]:
    """Yield all but the readable folders in `top`, which is "" or a path from the open `root` and a slash.

    Folders are open because looking up a whole path is slow where the root is a FUSE mount.
    """
    folders = [top]
    while folders:
        folder = folders.pop()
        try:
            parent = os.open(f"./{folder}", os.O_RDONLY | os.O_DIRECTORY, dir_fd=root)
        except OSError:
            continue
        try:
            for entry in list(os.scandir(parent)):
                name = folder + entry.name
                is_folder = entry.is_dir(follow_symlinks=False) and len(name) < MAX_NAME_BYTES
                if is_folder and os.access(entry.name, os.R_OK | os.X_OK, dir_fd=parent):
                    folders.append(name + "/")
                else:
                    yield name, entry.name, parent, entry.is_symlink()
        except OSError:
            continue
        finally:
            os.close(parent)


def _version(status: os.stat_result) -> _Version:
    return status.st_size, status.st_ctime_ns, status.st_ino


def _file_frames(name: str, size: int) -> Iterator[Frame]:
    # Code may still run in the background and swap any part of the path. The supervisor can open
    # more than a cell can (its own /proc), so it checks where the open file really is.
    descriptor = os.open(f"{WORK}/{name}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        is_regular = stat.S_ISREG(os.fstat(descriptor).st_mode)
        if not is_regular or os.readlink(f"/proc/self/fd/{descriptor}") != f"{WORK}/{name}":
            raise OSError(0, "it changed while being read")
        yield frame("file", name=name)
        while size and (data := os.read(descriptor, min(CHUNK, size))):
            size -= len(data)
            yield frame("chunk", data)
    finally:
        os.close(descriptor)
