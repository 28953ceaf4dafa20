"""Keeps the files in /tmp, and what the host does not keep of the working folder.

The host restores the contents of the working folder's regular files, and links every input, before this runs.
"""

import contextlib
import glob
import os
import stat
from collections.abc import Iterator
from typing import Any

from ..layout import HOME, INPUTS, PACKAGES, SCRATCH, SPILL, WORK, is_safe_name
from ..worker.contexts import CELL_FILES
from .records import Reader, Writer

_MAX_NAMED = 10
_CACHES = {f"{HOME}/{name}" for name in (".cache", ".duckdb", ".ipython", ".matplotlib")}
_LEFT_OUT = {*_CACHES, f"{INPUTS}/{PACKAGES}", CELL_FILES}


def save(writer: Writer) -> dict[str, str]:
    """Write a list of the files and folders, then the contents that only the guest can keep."""
    entries: list[dict[str, Any]] = []
    skipped: dict[str, str] = {}
    for path, status in (*_walk(WORK, skipped), *_walk("/tmp", skipped)):
        entry = {"path": path, "mode": status.st_mode, "time": status.st_mtime_ns}
        if stat.S_ISLNK(status.st_mode):
            with contextlib.suppress(OSError):
                entries.append(entry | {"target": os.readlink(path)})
        elif stat.S_ISDIR(status.st_mode):
            entries.append(entry)
        elif not stat.S_ISREG(status.st_mode):
            skipped[path] = "it is not a regular file"
        elif not os.access(path, os.R_OK):
            skipped[path] = "it cannot be read"
        else:
            is_output = path.startswith(WORK) and is_safe_name(path.removeprefix(f"{WORK}/"))
            entries.append(entry | {"has_contents": not is_output})
    inputs = [WORK + path.removeprefix(INPUTS) for path, _ in _walk(INPUTS, {})]
    writer.json({"entries": entries, "removed": [path for path in inputs if not os.path.lexists(path)]})
    for path in [entry["path"] for entry in entries if entry.get("has_contents")]:
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(open(path, "rb"))
            except OSError:  # A process in the background has removed it.
                writer.json(False)
                continue
            writer.json(True)
            writer.file(file)
    return skipped | _scratch_files()


def _scratch_files() -> dict[str, str]:
    """Name what cells have put in the scratch folder, but not what libraries have spilled there."""
    found = glob.glob(f"{SCRATCH}/*", include_hidden=True)
    paths = sorted(path for path in found if not path.startswith(SPILL))
    if len(paths) > _MAX_NAMED:
        paths[_MAX_NAMED:] = [f"{len(paths) - _MAX_NAMED} more in {SCRATCH}"]
    return dict.fromkeys(paths, "scratch space is not kept")


def _walk(folder: str, skipped: dict[str, str]) -> Iterator[tuple[str, os.stat_result]]:
    """Yield everything in a folder, each folder before its contents."""
    pending = [folder]
    while pending:
        try:
            found = list(os.scandir(folder := pending.pop()))
        except OSError:
            skipped[folder] = "the folder cannot be read"
            continue
        for entry in found:
            with contextlib.suppress(OSError):
                if entry.path not in _LEFT_OUT:
                    yield entry.path, entry.stat(follow_symlinks=False)
                    pending += [entry.path] * entry.is_dir(follow_symlinks=False)


class Restorer:
    """Makes the files at once, since variables may need them, and sets their modes and times at the end."""

    def __init__(self, reader: Reader, undo: contextlib.ExitStack) -> None:
        self._reader, self._undo = reader, undo
        listing = reader.json()
        self._entries: list[dict[str, Any]] = listing["entries"]
        self._removed: list[str] = listing["removed"]
        self.skipped: dict[str, str] = {}

    def create(self) -> None:
        """Make the folders, the links, and the files whose contents are in the stream."""
        for path in reversed(self._removed):
            with contextlib.suppress(OSError):
                self._remove(path)
        for entry in self._entries:
            try:
                self._create(entry["path"], entry)
            except OSError as error:
                self.skipped[entry["path"]] = error.strerror or "it could not be written"

    def _create(self, path: str, entry: dict[str, Any]) -> None:
        if entry.get("has_contents"):
            if self._reader.json():
                self._undo.callback(_quietly, os.unlink, path)
                if error := self._reader.file(path):
                    raise error
        elif target := entry.get("target"):
            # The host decides which inputs are linked under their own names.
            is_input = target == INPUTS + path.removeprefix(WORK)
            if not is_input and not (os.path.islink(path) and os.readlink(path) == target):
                if os.path.islink(path):
                    self._remove(path)
                os.symlink(target, path)
                self._undo.callback(_quietly, os.unlink, path)
        elif stat.S_ISDIR(entry["mode"]):
            if not os.path.isdir(path):
                os.mkdir(path)
                self._undo.callback(_quietly, os.rmdir, path)
        else:
            os.lstat(path)  # Raises for an output that the host did not keep.

    def _remove(self, path: str) -> None:
        if os.path.islink(path):
            target = os.readlink(path)
            os.unlink(path)
            self._undo.callback(_quietly, os.symlink, target, path)
        else:
            os.rmdir(path)
            self._undo.callback(_quietly, os.mkdir, path)

    def finish(self) -> None:
        """Set modes and times where they differ. Any change makes the supervisor send the file again."""
        for entry in reversed(self._entries):
            with contextlib.suppress(OSError):
                status = os.lstat(path := entry["path"])
                if stat.S_ISLNK(status.st_mode):
                    continue
                if status.st_mtime_ns != entry["time"]:
                    os.utime(path, ns=(entry["time"], entry["time"]))
                if status.st_mode != entry["mode"]:
                    os.chmod(path, stat.S_IMODE(entry["mode"]))


def _quietly(action: Any, *args: str) -> None:
    with contextlib.suppress(OSError):
        action(*args)
