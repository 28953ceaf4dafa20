"""A cache of what the store knows of each conversation, so that listing and metering stay cheap."""

import threading
from collections.abc import Iterable

from fumehood.policy.caller import Caller
from fumehood.store.store import ConversationInfo, ConversationStore

_SERVED = ("key:", "user:")


class Catalog:
    """Lists the conversations of the server's callers. `get`, `of` and `all` never wait for the disk."""

    def __init__(self, store: ConversationStore) -> None:
        self._store = store
        self._entries: dict[str, ConversationInfo] = {}
        self._by_owner: dict[str, dict[str, ConversationInfo]] = {}
        self._changing = threading.Lock()

    def get(self, id: str) -> ConversationInfo | None:
        return self._entries.get(id)

    def of(self, caller: Caller) -> list[ConversationInfo]:
        return list(self._by_owner.get(caller.name, {}).values())

    def all(self) -> list[ConversationInfo]:
        return list(self._entries.values())

    def scan(self) -> None:
        """Review every conversation, since the operator may have deleted or restored some."""
        self.review({*self._store.ids(), *list(self._entries)})

    def review(self, ids: Iterable[str]) -> None:
        """Read again those of these conversations whose record has changed."""
        for id in ids:
            self.refresh(id, only_if_changed=True)

    def refresh(self, id: str, *, only_if_changed: bool = False) -> ConversationInfo | None:
        """Read a conversation's entry again, and return it if it belongs to a caller of the server."""
        with self._changing:
            old = self.get(id)
            new = self._store.info(id, old if only_if_changed else None)
            new = new if new and new.owner.name.startswith(_SERVED) else None
            if new:
                self._entries[id] = self._by_owner.setdefault(new.owner.name, {})[id] = new
            elif old:
                del self._entries[id]
            if old and not (new and new.owner.name == old.owner.name):
                del self._by_owner[old.owner.name][id]
            return new
