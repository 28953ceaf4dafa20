"""What is known of each conversation without reading it, so that listing and metering stay cheap."""

import contextlib
import json
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fumehood.policy.caller import Caller
from fumehood.store import folders

_SERVED = ("key:", "user:")
_TITLE_CHARS = 100


@dataclass(frozen=True, slots=True)
class Entry:
    id: str
    owner: Caller
    """With the role that they had when it began."""
    title: str
    created: str
    changed: float
    record_size: int
    size: int

    @property
    def updated(self) -> str:
        # A file's clock lags a little behind the one that wrote `created`.
        return max(self.created, datetime.fromtimestamp(self.changed, UTC).isoformat(timespec="milliseconds"))


class Catalog:
    """Only the server's own conversations. `get`, `of` and `all` never wait; the rest read the disk."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._entries: dict[str, Entry] = {}
        self._by_owner: dict[str, dict[str, Entry]] = {}
        self._changing = threading.Lock()

    def get(self, id: str) -> Entry | None:
        return self._entries.get(id)

    def of(self, caller: Caller) -> list[Entry]:
        return list(self._by_owner.get(caller.name, {}).values())

    def all(self) -> list[Entry]:
        return list(self._entries.values())

    def scan(self) -> None:
        """The operator may have deleted or restored some."""
        names: list[str] = []
        with contextlib.suppress(OSError):
            names = os.listdir(self.root)
        self.review({*filter(folders.is_id, names), *list(self._entries)})

    def review(self, ids: Iterable[str]) -> None:
        """Refresh those whose record is not as it was."""
        for id in ids:
            with contextlib.suppress(OSError):
                entry, status = self.get(id), os.stat(self.root / id / folders.RECORD)
                if entry and (entry.changed, entry.record_size) == (status.st_mtime, status.st_size):
                    continue
            self.refresh(id)

    def refresh(self, id: str) -> Entry | None:
        with self._changing:
            old, new = self.get(id), _read(self.root / id)
            if new:
                self._entries[id] = self._by_owner.setdefault(new.owner.name, {})[id] = new
            elif old:
                del self._entries[id]
            if old and not (new and new.owner.name == old.owner.name):
                del self._by_owner[old.owner.name][id]
            return new


def _read(folder: Path) -> Entry | None:
    """Its first line is enough, so one that is damaged further on can be listed and deleted."""
    try:
        with (folder / folders.RECORD).open("rb") as record:
            status, head = os.fstat(record.fileno()), json.loads(record.readline())
        owner = Caller(head["caller"], head.get("role"))
        if not owner.name.startswith(_SERVED) or not isinstance(owner.role, str | None):
            return None
        size = status.st_size + _size_of(folder / folders.CONTENTS)
        created = str(head["time"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    return Entry(folder.name, owner, _title(folder), created, status.st_mtime, status.st_size, size)


def _size_of(contents: Path) -> int:
    total = 0
    with contextlib.suppress(OSError), os.scandir(contents) as files:
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                total += file.stat().st_size
    return total


def _title(folder: Path) -> str:
    with contextlib.suppress(folders.RecordError):
        for entry in folders.entries(folder):
            if entry.get("kind") == "question":
                line = " ".join(str(entry.get("question")).split()).encode(errors="replace").decode()
                return line if len(line) <= _TITLE_CHARS else f"{line[: _TITLE_CHARS - 1]}…"
    return ""
