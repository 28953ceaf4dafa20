"""Keeps the host's copy of a sandbox's output files."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from fumehood_sandbox.errors import FileError
from fumehood_sandbox.guest.frames import CHUNK, Frame, ProtocolError, frame
from fumehood_sandbox.guest.layout import MAX_OUTPUTS, WORK, is_safe_name
from fumehood_sandbox.result import File, list_files

_numbers = itertools.count()


class Outputs:
    """The output files of one sandbox. They are stored by number, so no guest's name becomes a host path."""

    def __init__(self, folder: Path, capacity: int) -> None:
        self._folder, self._capacity = folder, capacity
        self._free_bytes = capacity
        self._stored: dict[str, tuple[Path, int]] = {}
        self._receiving: str | None = None
        self._pins = collections.Counter[Path]()
        self._lock = threading.RLock()  # Jobs change the outputs at any time.

    @property
    def files(self) -> list[File]:
        """The outputs, sorted by name."""
        return [File(name, size) for name, (_, size) in sorted(self._stored.copy().items())]

    @property
    def versions(self) -> set[tuple[str, Path]]:
        """The name and stored path of each output. An output that is written again gets a new path."""
        return {(name, path) for name, (path, _) in self._stored.copy().items()}

    def among(self, names: Iterable[str]) -> list[File]:
        """Return the outputs that have one of these names."""
        with self._lock:
            return [File(name, self._stored[name][1]) for name in names if name in self._stored]

    def open(self, name: str) -> BinaryIO:
        """Open an output for reading, by its relative name or its path in the sandbox."""
        with self._lock:
            if stored := self._stored.get(name.removeprefix(f"{WORK}/").removeprefix("./")):
                return stored[0].open("rb")
        raise FileError(
            f"There is no output named {name!r}. The outputs are: {list_files(self.files) or 'none'}."
        )

    def sizes(self) -> dict[str, int]:
        """Return the size of each output, by name."""
        return {name: size for name, (_, size) in self._stored.copy().items()}

    @contextlib.contextmanager
    def pinned(self) -> Iterator[list[tuple[File, Path]]]:
        """Provide each output with its stored path. Those stay for the block, even if the outputs change."""
        with self._lock:
            stored = [(File(name, size), path) for name, (path, size) in sorted(self._stored.items())]
            pins = collections.Counter(path for _, path in stored)
            self._pins += pins
        try:
            yield stored
        finally:
            with self._lock:
                self._pins -= pins
                for path in pins.keys() - {path for _, path in self.versions}:
                    self._delete(path)

    def new_batch(self) -> "Outputs":
        """Return an empty store in the same folder, whose files `merge` later moves into this one."""
        return Outputs(self._folder, self._capacity)

    def merge(self, batch: "Outputs", removed: Iterable[str]) -> None:
        """Remove outputs and add a batch in one step, so that no reader finds a file missing or cut short."""
        sizes = batch.sizes()
        new = {name: (path, sizes[name]) for name, path in sorted(batch.versions)}
        with self._lock:
            old = {name: self._stored[name] for name in (*removed, *new) if name in self._stored}
            room = self._free_bytes + sum(size for _, size in old.values()) - sum(sizes.values())
            if room < 0 or len(self._stored) - len(old) + len(new) > MAX_OUTPUTS:
                raise ProtocolError("more output than the sandbox's disk holds")
            stored = self._stored | new
            for name in old.keys() - new.keys():
                del stored[name]
            self._stored, self._free_bytes = stored, room
            for path, _ in old.values():
                self._delete(path)

    def clear(self) -> None:
        """Delete every output."""
        for name in list(self._stored):
            self.remove(name)

    def begin(self, name: str) -> None:
        """Start to receive a file, which replaces any output of the same name."""
        self.remove(name)
        if not is_safe_name(name) or len(self._stored) >= MAX_OUTPUTS:
            raise ProtocolError("an output with an unsafe name, or one too many")
        path = self._folder / f"output-{next(_numbers)}"
        path.touch()
        self._stored[name], self._receiving = (path, 0), name

    def append(self, data: bytes) -> None:
        """Add data to the file that is being received."""
        if self._receiving not in self._stored or len(data) > self._free_bytes:
            raise ProtocolError("more output than the sandbox's disk holds")
        path, size = self._stored[self._receiving]
        with path.open("ab") as file:
            file.write(data)
        self._stored[self._receiving] = path, size + len(data)
        self._free_bytes -= len(data)

    def add(self, name: str, content: Iterable[bytes]) -> None:
        """Store a whole file, which `restore_frames` then puts into the sandbox."""
        self.begin(name)
        for data in content:
            self.append(data)
        self.end_transfer(complete=True)

    def remove(self, name: str) -> None:
        """Delete an output, if it exists."""
        with self._lock:
            if stored := self._stored.pop(name, None):
                self._delete(stored[0])
                self._free_bytes += stored[1]

    def end_transfer(self, *, complete: bool) -> None:
        """End the transfer. If it is not complete, drop the last file, which may be cut short."""
        if self._receiving and not complete:
            self.remove(self._receiving)
        self._receiving = None

    def restore_frames(self) -> Iterator[Frame]:
        """Yield the frames that put every output back into a new sandbox."""
        for name, (path, size) in list(self._stored.items()):
            with path.open("rb") as file:
                for _ in range(0, size or 1, CHUNK):
                    yield frame("restore", file.read(CHUNK), name=name)

    def _delete(self, path: Path) -> None:
        if path not in self._pins:
            # Windows refuses while a download has it open. It then goes with the folder.
            with contextlib.suppress(PermissionError, FileNotFoundError):
                path.unlink()
