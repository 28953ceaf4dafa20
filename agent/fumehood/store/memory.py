"""Holds the record of a conversation that is not stored, so that it can still be branched and checked."""

import contextlib
import hashlib
import io
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from .conversation import CONTENTS, RECORD, ProjectLink, StoredInput
from .earlier import EarlierSnapshots
from .writer import Content, ConversationWriter, link, repair_end, replacing

_MAX_CONTENT = 8 * 2**20
_MAX_CONTENTS = 64 * 2**20


class MemoryWriter(ConversationWriter):
    """A writer that touches no disk. It continues the record in `folder`, if there is one.

    Of the contents it holds only small ones, such as figures and tools' replies.
    """

    def __init__(self, folder: Path, hide: Callable[[str], str]) -> None:
        super().__init__(folder, hide)
        self._file = self._lines = io.BytesIO((folder / RECORD).read_bytes() if self.exists else b"")
        repair_end(self._lines)
        self._contents: dict[str, bytes] = {}
        self._room = _MAX_CONTENTS

    def create(self, caller: str, role: str | None = None, project: ProjectLink | None = None) -> None:
        self._lines.write(self._header(caller, role, project))

    def open(self) -> None:
        pass

    def content(self) -> contextlib.AbstractContextManager[Content]:
        return contextlib.closing(_HeldContent(self._hold))

    def add_library_file(self, file: StoredInput, content: Path) -> None:
        self.add("input", **asdict(file))  # A branch takes the content from the sandbox.

    def write_to(self, folder: Path, turns: int) -> None:
        """Write the conversation so far into a folder, with what the one that it continues had stored."""
        with self._writing, replacing(folder / RECORD) as record:
            record.write(self._lines.getvalue())
        for content in (self.folder / CONTENTS).glob("*"):
            with contextlib.suppress(OSError):
                link(content, folder / CONTENTS / content.name)
        for sha256, data in list(self._contents.items()):
            with replacing(folder / CONTENTS / sha256) as file:
                file.write(data)
        EarlierSnapshots(self.folder).copy_to(folder, turns)

    def _hold(self, sha256: str, data: bytes) -> None:
        if sha256 not in self._contents and len(data) <= self._room:
            self._contents[sha256], self._room = data, self._room - len(data)


class _HeldContent:
    """Content that is being written. Past the limit, only its hash is computed."""

    def __init__(self, hold: Callable[[str, bytes], None]) -> None:
        self._hold, self._digest, self._data = hold, hashlib.sha256(), bytearray()

    def write(self, piece: bytes) -> None:
        self._digest.update(piece)
        if len(self._data) <= _MAX_CONTENT:
            self._data += piece

    def keep(self) -> str:
        if len(self._data) <= _MAX_CONTENT:
            self._hold(self._digest.hexdigest(), bytes(self._data))
        return self._digest.hexdigest()

    def close(self) -> None:
        pass
