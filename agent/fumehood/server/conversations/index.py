"""Keeps in memory which conversations the server's callers have."""

import threading
from collections.abc import Iterable

from fumehood.policy.caller import Caller
from fumehood.store.store import ConversationInfo, ConversationStore

_SERVER_CALLERS = ("key:", "user:")


class ConversationIndex:
    """Caches what the store knows of the server's conversations. Only refreshing waits for the disk."""

    def __init__(self, store: ConversationStore) -> None:
        self._store = store
        self.entries: dict[str, ConversationInfo] = {}
        self._by_owner: dict[str, dict[str, ConversationInfo]] = {}
        self._changing = threading.Lock()

    def of(self, caller: Caller) -> list[ConversationInfo]:
        """Return the entries of the caller's conversations."""
        return list(self._by_owner.get(caller.name, {}).values())

    def refresh_changed(self, ids: Iterable[str]) -> None:
        """Read again those of these conversations whose record has changed."""
        for id in ids:
            self.refresh(id, only_if_changed=True)

    def refresh(self, id: str, *, only_if_changed: bool = False) -> ConversationInfo | None:
        """Read a conversation's entry again, and return it if it belongs to a caller of the server."""
        with self._changing:
            old = self.entries.get(id)
            new = self._store.info(id, old if only_if_changed else None)
            new = new if new and new.owner.name.startswith(_SERVER_CALLERS) else None
            if new:
                self.entries[id] = self._by_owner.setdefault(new.owner.name, {})[id] = new
            elif old:
                del self.entries[id]
            if old and not (new and new.owner.name == old.owner.name):
                del self._by_owner[old.owner.name][id]
            return new
