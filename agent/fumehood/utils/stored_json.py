"""A small, private JSON file with a format version, which several processes read and change."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

import filelock
from pydantic import BaseModel

from fumehood_sandbox.errors import UsageError

_LOCK_WAIT_SECONDS = 10

_M = TypeVar("_M", bound=BaseModel)


class StoreError(UsageError):
    """The file cannot be read or written. The message names a path, so it is not for remote callers."""


class StoredJson(Generic[_M]):
    """Reads and writes one such file, from any thread. `remedy` says what to do if the file is damaged."""

    def __init__(self, path: Path, model: type[_M], *, version: int, remedy: str) -> None:
        self._path, self._model, self._version, self._remedy = path, model, version, remedy
        self._cached: tuple[object, _M] | None = None

    def read(self) -> _M | None:
        """Return the content, or None if there is no file. While it is unchanged, this costs one `stat`."""
        try:
            status = os.stat(self._path)
            identity = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            cached = self._cached
            if cached is None or cached[0] != identity:
                cached = self._cached = identity, self._parse(self._path.read_bytes())
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StoreError(
                f"Cannot read {self._path}: {error.strerror}. Check FUMEHOOD_HOME, and that the server "
                "and this command run as the same user."
            ) from None
        return cached[1]

    @contextlib.contextmanager
    def locked(self) -> Iterator[_M | None]:
        """Lock the file against other writers for a `with` block, and provide its content."""
        lock = filelock.FileLock(self._path.with_suffix(".lock"), mode=0o600)
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with lock.acquire(timeout=_LOCK_WAIT_SECONDS, poll_interval=0.005):
                self._cached = None  # Two writes within one tick of the clock can look alike.
                yield self.read()
        except filelock.Timeout:
            raise StoreError(f"Another process keeps {self._path} locked. End it, and try again.") from None
        except OSError as error:
            raise StoreError(
                f"Cannot write {self._path}: {error.strerror}. Fix that, or set FUMEHOOD_HOME to a folder "
                "that you can write to."
            ) from None

    def write(self, content: _M) -> None:
        """Replace the content, inside `locked`. Readers see all of the old file or all of the new."""
        text = json.dumps({"version": self._version, **content.model_dump()}, indent=1, ensure_ascii=False)
        write_private(self._path, f"{text}\n")
        self._cached = None

    def _parse(self, data: bytes) -> _M:
        with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
            fields = json.loads(data)
            if fields["version"] > self._version:
                later = f"{self._path} has format {fields['version']}, from a later fumehood"
                raise StoreError(f"{later}. Upgrade fumehood to use it.")
            if fields["version"] == self._version:
                return self._model.model_validate(fields)
        raise StoreError(f"{self._path} is damaged. {self._remedy}")


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, with one that only this user can read."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
