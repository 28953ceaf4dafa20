"""Keeps the unpacked wheels of `%pip install` on the host, within a size, for any number of processes."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import filelock

from fumehood_sandbox import paths
from fumehood_sandbox.files import cleanup
from fumehood_sandbox.files.staging import link_or_copy

MAX_SIZE = 5 * 2**30
BLOCK = 4096
"""The least that a file counts for."""


class WheelCache:
    """One installation's use of the cache, whose entries are folders named `KEY.SIZE`.

    Entries come and go by a rename under the lock. Their users get hard links in a private folder, which an
    eviction does not touch.
    """

    def __init__(self) -> None:
        self._root = paths.cache().resolve() / "packages"
        self._entries = self._root / "version-1"
        self._entries.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(self._root / "lock")
        self.work = self._root / cleanup.new_name()
        """A private folder, which `close` removes."""
        self.work.mkdir(mode=0o700)

    def new_folder(self) -> Path:
        """Make an empty folder in `work`."""
        return Path(tempfile.mkdtemp(dir=self.work))

    def get(self, key: str) -> Path | None:
        """Return a private copy of an entry, or None if there is none."""
        with self._lock:
            if not (entry := next(self._entries.glob(f"{key}.*"), None)):
                return None
            copy = self._copy(entry)
            os.utime(entry)
            return copy

    def put(self, key: str, folder: Path) -> None:
        """Store a copy of a folder, and evict the entries that have gone unused for longest."""
        size = sum(max(path.lstat().st_size, BLOCK) for path in (folder, *folder.rglob("*")))
        copy = self._copy(folder)
        with self._lock:
            if not any(self._entries.glob(f"{key}.*")):
                os.utime(copy.rename(self._entries / f"{key}.{size}"))
            room = MAX_SIZE
            for entry in sorted(self._entries.glob("*.[0-9]*"), key=os.path.getmtime, reverse=True):
                room -= int(entry.suffix[1:])
                if room < 0:
                    entry.rename(self.new_folder() / "evicted")

    def close(self) -> None:
        """Remove the private folder, and those of processes that have died."""
        with contextlib.suppress(OSError):
            for folder in self._root.glob("fumehood-*"):
                if folder == self.work or cleanup.is_abandoned(folder.name):
                    shutil.rmtree(folder, ignore_errors=True)

    def _copy(self, folder: Path) -> Path:
        return Path(
            shutil.copytree(folder, self.new_folder(), copy_function=link_or_copy, dirs_exist_ok=True)
        )
