"""The host's copy of a sandbox's outputs. Stored by number: no name from the guest becomes a path."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from fumehood_sandbox.errors import FileError
from fumehood_sandbox.guest.frames import CHUNK, Frame, ProtocolError, frame
from fumehood_sandbox.guest.layout import MAX_OUTPUTS, WORK, is_safe_name
from fumehood_sandbox.result import File, list_files


class Outputs:
    def __init__(self, folder: Path, capacity: int) -> None:
        self._folder = folder
        self._room = capacity
        self._numbers = itertools.count()
        self._stored: dict[str, tuple[Path, int]] = {}
        self._arriving: str | None = None

    @property
    def files(self) -> list[File]:
        return [File(name, size) for name, (_, size) in sorted(self._stored.items())]

    @property
    def versions(self) -> set[tuple[str, Path]]:
        """An output that is written again gets a new path."""
        return {(name, path) for name, (path, _) in self._stored.items()}

    def among(self, names: Iterable[str]) -> list[File]:
        return [File(name, self._stored[name][1]) for name in names if name in self._stored]

    def open(self, name: str) -> BinaryIO:
        stored = self._stored.get(name.removeprefix(f"{WORK}/").removeprefix("./"))
        if stored is None:
            raise FileError(
                f"There is no output named {name!r}. The outputs are: {list_files(self.files) or 'none'}."
            )
        return stored[0].open("rb")

    def begin(self, name: str) -> None:
        self.remove(name)
        if not is_safe_name(name) or len(self._stored) >= MAX_OUTPUTS:
            raise ProtocolError("an output with an unsafe name, or one too many")
        path = self._folder / f"output-{next(self._numbers)}"
        path.touch()
        self._stored[name], self._arriving = (path, 0), name

    def append(self, data: bytes) -> None:
        if self._arriving not in self._stored or len(data) > self._room:
            raise ProtocolError("more output than the sandbox's disk holds")
        path, size = self._stored[self._arriving]
        with path.open("ab") as file:
            file.write(data)
        self._stored[self._arriving] = path, size + len(data)
        self._room -= len(data)

    def remove(self, name: str) -> None:
        if stored := self._stored.pop(name, None):
            stored[0].unlink()
            self._room += stored[1]

    def settle(self, *, complete: bool) -> None:
        """The transfer has ended. If it broke off, the last file may be cut short and is dropped."""
        if self._arriving and not complete:
            self.remove(self._arriving)
        self._arriving = None

    def restoring(self) -> Iterator[Frame]:
        """Frames that put every output back into a new sandbox."""
        for name, (path, size) in list(self._stored.items()):
            with path.open("rb") as file:
                for _ in range(0, size or 1, CHUNK):
                    yield frame("restore", file.read(CHUNK), name=name)
