"""The callers' conversations. The record is the conversation, and a sandbox only a passing aid to it."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from fumehood.agent.budget import Budget
from fumehood.audit import AuditTrail
from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.privacy.redaction import Redactor
from fumehood.store import ConversationStore
from fumehood.store.conversation import Conversation, RecordError
from fumehood.store.store import ConversationInfo
from fumehood.utils import aio
from fumehood_sandbox.log import notice

from ..errors import ApiError
from ..services import Services
from .catalog import Catalog
from .failures import not_found, not_stored, translate, translated
from .served import ServedConversation

_T = TypeVar("_T")

MAX_CONVERSATIONS = 2000
"""For each caller."""


@dataclass
class Running:
    """A question, from its arrival on."""

    budget: Budget
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Conversations:
    """For the event loop alone, but for `audit`."""

    def __init__(self, services: Services, store: ConversationStore) -> None:
        self.services, self.store, self.catalog = services, store, Catalog(store)
        self.running: dict[str, Running] = {}
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def create(self, caller: Caller) -> ConversationInfo:
        async with self._lock(caller.name):
            if len(self.catalog.of(caller)) >= MAX_CONVERSATIONS:
                message = f"You have {MAX_CONVERSATIONS:,} conversations, the most allowed. Delete some."
                raise ApiError(429, "conversations", message, retry_after=60)
            await self.services.storage.check(caller)
            return await aio.call(lambda: self._create(caller))

    async def of(self, caller: Caller) -> list[ConversationInfo]:
        """The most recently changed first."""
        await asyncio.to_thread(self.catalog.review, [entry.id for entry in self.catalog.of(caller)])
        return sorted(self.catalog.of(caller), key=lambda entry: (entry.changed, entry.created), reverse=True)

    async def stored_bytes(self, caller: Caller) -> int:
        return sum(entry.size for entry in self.catalog.of(caller))

    def owned(self, caller: Caller, id: str) -> ConversationInfo:
        """Enough to stop or delete it."""
        entry = self.catalog.get(id)
        if not entry or entry.owner.name != caller.name:
            raise not_found(id)
        return entry

    async def find(self, caller: Caller, id: str) -> ConversationInfo:
        """It may hold what only its own role may see. A caller with no role has all that any role has."""
        await asyncio.to_thread(self.catalog.review, [self.owned(caller, id).id])
        entry = self.owned(caller, id)
        if caller.role not in (None, entry.owner.role):
            then = f"the role {entry.owner.role}" if entry.owner.role else "no role"
            message = f"You had {then} when this conversation began, and have the role {caller.role} now."
            raise ApiError(403, "role", f"{message} You can only delete it. Start a new one.")
        return entry

    async def load(self, caller: Caller, id: str) -> Conversation:
        return await self.view(caller, id, lambda conversation: conversation)

    async def view(self, caller: Caller, id: str, show: Callable[[Conversation], _T]) -> _T:
        """`show` runs on a thread, within the caller's share."""
        await self.find(caller, id)
        try:
            return await self.services.shares.call(caller, lambda: show(self.store.load(id)))
        except RecordError as error:
            await self.find(caller, id)  # It may just have been deleted.
            raise translate(error) from None

    def policy_of(self, entry: ConversationInfo) -> Policy:
        if (role := entry.owner.role) is not None and role not in self.services.policy.roles:
            message = f"This conversation has the role {role}, which no longer exists. Start a new one."
            raise ApiError(403, "role", message)
        return self.services.policy.for_role(role)

    @contextlib.asynccontextmanager
    async def changing(self, id: str) -> AsyncIterator[None]:
        """Questions, uploads and the deletion take turns."""
        async with self._lock(id):
            try:
                yield
            finally:
                await aio.call(lambda: self.catalog.refresh(id))

    def is_in_use(self, id: str) -> bool:
        return id in self.running or self._lock(id).locked()

    async def interrupt(self, id: str) -> None:
        """Returns once the conversation can take another question."""
        if running := self.running.get(id):
            running.budget.token.set()
            await running.ended.wait()

    async def put_to_sleep(self, caller: Caller, id: str) -> None:
        if lease := self.services.leases.find(caller, id, ServedConversation):
            await self.services.leases.close(lease)
        await self.services.leases.ended(id)

    async def delete(self, caller: Caller, id: str, reason: str = "request") -> None:
        def record() -> None:
            self.audit(caller).record("deletion", conversation=id, reason=reason)

        self.owned(caller, id)
        if running := self.running.get(id):
            running.budget.token.set()
        async with self.changing(id):
            self.owned(caller, id)
            await self.put_to_sleep(caller, id)
            try:
                with translated():
                    await aio.call(lambda: self.store.delete(id, record))
            except OSError as error:
                notice(f"The conversation {id} cannot be deleted: {error}")
                raise not_stored() from None

    def audit(self, caller: Caller) -> AuditTrail:
        policy = self.services.policy
        return AuditTrail(policy, caller, Redactor(policy).value)

    def _create(self, caller: Caller) -> ConversationInfo:
        with contextlib.closing(self.store.writer()) as writer:
            writer.create(caller.name, caller.role)
        if not (entry := self.catalog.refresh(writer.id)):
            raise not_stored()
        return entry

    def _lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())
