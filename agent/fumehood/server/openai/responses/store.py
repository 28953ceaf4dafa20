"""Keeps responses on disk. Each is a stored conversation of one turn, which names the response before it."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from fumehood.audit import AuditTrail
from fumehood.policy.caller import Caller
from fumehood.store.conversation import RECORD, Conversation, RecordError
from fumehood.store.reader import read_entries
from fumehood.store.store import ConversationInfo, ConversationStore
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.log import notice

from ...conversations.index import ConversationIndex
from ...errors import ApiError, disk_failure
from ...retention import sweeping

PREFIX = "resp_"
KIND = "response"
"""The kind of the record's lines that hold the fields of `Details`. A later line overrides an earlier one."""
_MIN_SIZE = 16 * 2**10  # What its folders and files take on a disk.


class Details(BaseModel):
    """What a response has beyond its turn."""

    body: dict[str, Any]
    """The response as clients get it, with the outputs of its cells."""
    input: list[dict[str, Any]]
    """The items that came after the previous response."""
    previous: str | None = None
    digest: str = ""
    """The digest of all items up to its end, by which a history that is sent back is recognised."""
    container: str | None = None
    """The container that it used, or else the last one before it."""
    described: dict[str, str] = {}
    """The hash of each upload in that container whose profile the model has."""
    uncited: list[str] = []
    """The files that were made for a question which has no answer yet."""


@dataclass(frozen=True)
class StoredResponse:
    """A response, as read from its record."""

    id: str
    conversation: Conversation
    details: Details


class ResponseStore:
    """The responses of all callers. Only `owned`, `find` and `stored_bytes` never wait for the disk."""

    def __init__(self, records: ConversationStore, audit: Callable[[Caller], AuditTrail]) -> None:
        self._audit, self.records, self._index = audit, records, ConversationIndex(records)

    def owned(self, caller: Caller, id: str) -> ConversationInfo:
        """Return the entry of the caller's response, or raise a 404. Owning it is enough to delete it."""
        entry = self._index.entries.get(id.removeprefix(PREFIX))
        if not (entry and id.startswith(PREFIX) and entry.owner.name == caller.name):
            message = (
                f"You have no response {id!r:.60}. It may have been deleted, have expired, or not be stored."
            )
            raise ApiError(404, "not_found", message)
        return entry

    def find(self, caller: Caller, id: str) -> ConversationInfo:
        """Return the entry of the caller's response, if their present role may read it."""
        if caller.role not in (None, (entry := self.owned(caller, id)).owner.role):
            message = (
                f"You had another role when you made this response, and have the role {caller.role} now."
            )
            raise ApiError(403, "role", f"{message} You can only delete it.")
        return entry

    def load(self, caller: Caller, id: str) -> StoredResponse:
        """Read one of the caller's responses."""
        fields: dict[str, Any] = {}
        try:
            conversation = self.records.load(self.find(caller, id).id)
            for entry in read_entries(conversation.folder):
                fields |= entry if entry["kind"] == KIND else {}
            return StoredResponse(id, conversation, Details.model_validate(fields))
        except (RecordError, ValidationError) as error:
            self.owned(caller, id)  # It may just have been deleted.
            notice(str(error) if isinstance(error, RecordError) else f"The response {id} is damaged.")
            raise ApiError(409, "damaged", f"The response {id} cannot be opened. Delete it.") from None

    def chain(self, caller: Caller, id: str) -> list[StoredResponse]:
        """Read a response and those before it, oldest first, back to the first one that is gone."""
        chain = [self.load(caller, id)]
        while (previous := chain[-1].details.previous) and previous.removeprefix(
            PREFIX
        ) in self._index.entries:
            chain.append(self.load(caller, previous))
        return chain[::-1]

    def renew(self, response: StoredResponse) -> None:
        """Begin a response's retention period anew, since a later one builds on it."""
        with contextlib.suppress(OSError):
            os.utime(response.conversation.folder / RECORD)

    def refresh(self, id: str) -> None:
        """Take note of a response that was written."""
        self._index.refresh(id.removeprefix(PREFIX))

    def delete(self, caller: Caller, id: str, reason: str = "request") -> None:
        """Delete a response that is not running."""
        audit = self._audit(caller)
        try:
            self.records.delete(
                self.owned(caller, id).id, lambda: audit.record("deletion", response=id, reason=reason)
            )
        except (OSError, RecordError) as error:
            notice(f"The response {id} cannot be deleted: {error}")
            raise disk_failure() from None
        finally:
            self.refresh(id)

    def stored_bytes(self, caller: Caller) -> int:
        """Return what the caller's responses count as."""
        return sum(max(entry.size, _MIN_SIZE) for entry in self._index.of(caller))

    def expiring(self, seconds: float) -> contextlib.AbstractAsyncContextManager[None]:
        """Delete the responses that are unused for `seconds`: now, and at times during this block."""
        return sweeping(lambda: asyncio.to_thread(self._sweep, time.time() - seconds), seconds)

    def _sweep(self, oldest: float) -> None:
        self._index.refresh_changed({*self.records.ids(), *list(self._index.entries)})
        for entry in list(self._index.entries.values()):
            # One that is running is locked, and stays.
            with contextlib.suppress(FumehoodError):
                if entry.changed < oldest:
                    self.delete(entry.owner, PREFIX + entry.id, "retention")
