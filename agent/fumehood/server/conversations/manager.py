"""Creates, finds and deletes the callers' conversations, and sets them to work.

The stored record is the conversation. While idle it sleeps as a snapshot, and the next question wakes it.
"""

import asyncio
import contextlib
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TypeVar

from cachetools import TTLCache

from fumehood.agent.branch import branch
from fumehood.audit import AuditTrail
from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.privacy.redaction import Redactor
from fumehood.store.conversation import Conversation, NoRoomError, RecordError
from fumehood.store.store import ConversationInfo, ConversationStore, temporary_store
from fumehood.utils import aio
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.log import notice

from ..errors import ApiError, conversation_errors, disk_failure, to_conversation_error
from ..event_log import EventLog
from ..retention import sweeping
from ..services import Services
from .jobs import Job
from .served import ServedConversation
from .suggestions import find_suggester, suggest
from .viewer import close_viewer
from .work import Requester, Work

_T = TypeVar("_T")
MAX_CONVERSATIONS = 2000  # For each caller.
_MAX_ENDED_LOGS, _ENDED_LOG_SECONDS = 64, 300
_SERVER_CALLERS = ("key:", "user:")


class Conversations:
    """The conversations in one store. Apart from `audit`, use it only on the event loop."""

    def __init__(self, services: Services, store: ConversationStore) -> None:
        self.services, self.store, self._index = services, store, _ConversationIndex(store)
        self.running: dict[str, Work] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended_logs = TTLCache[str, EventLog](_MAX_ENDED_LOGS, _ENDED_LOG_SECONDS)
        """Each conversation's last events, for a client whose connection broke just before the end."""
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def create(self, caller: Caller) -> ConversationInfo:
        """Store a new, empty conversation."""

        def write() -> str:
            with contextlib.closing(self.store.writer()) as writer:
                writer.create(caller.name, caller.role)
            return writer.id

        return await self._add(caller, write)

    async def branch(self, caller: Caller, id: str, turn: int | None, before: int | None) -> ConversationInfo:
        """Store a new conversation that goes on after a turn of this one, or just before it."""
        policy = await self.policy_of(caller, id)
        was_running, stored = id in self.running, await self.load(caller, id)
        is_running = was_running or id in self.running

        def write() -> str:
            audit, room = self.audit(caller), self.services.storage.room(caller)
            return branch(
                self.store, stored, policy, audit, turn=turn, before=before, room=room, running=is_running
            )

        async with self._record_errors(caller, id):
            return await self._add(caller, write)

    async def rename(self, caller: Caller, id: str, title: str) -> ConversationInfo:
        """Give a conversation a title. With an empty one, it is named by its first question again."""

        def write() -> None:
            self.audit(caller).record("rename", conversation=id)
            self.store.rename(id, title)

        await self.find(caller, id)
        async with self._record_errors(caller, id):
            await self.services.limiter.call(caller, write)
        return await self.find(caller, id)

    async def of(self, caller: Caller, search: str = "") -> list[ConversationInfo]:
        """Return the caller's conversations that hold every word of `search`, the latest changed first."""
        await asyncio.to_thread(self._index.refresh_changed, [entry.id for entry in self._index.of(caller)])
        entries = sorted(
            self._index.of(caller), key=lambda entry: (entry.changed, entry.created), reverse=True
        )
        if not search.strip():
            return entries
        # A match would tell what a conversation holds.
        readable = {entry.id: entry for entry in entries if _may_read(caller, entry)}
        found = await self.services.limiter.call(caller, lambda: self.store.search(search, readable))
        return [readable[id] for id in found]

    def stored_bytes(self, caller: Caller) -> int:
        """Return the size of the caller's conversations."""
        return sum(entry.size for entry in self._index.of(caller))

    def owned(self, caller: Caller, id: str) -> ConversationInfo:
        """Return the caller's conversation, or raise a 404. Owning it is enough to stop or delete it."""
        entry = self._index.entries.get(id)
        if not entry or entry.owner.name != caller.name:
            message = f"You have no conversation {id!r:.60}. It may have been deleted, or expired."
            raise ApiError(404, "not_found", f"{message} Start a new one.")
        return entry

    async def find(self, caller: Caller, id: str) -> ConversationInfo:
        """Return the caller's conversation if their present role may read it."""
        await asyncio.to_thread(self._index.refresh_changed, [self.owned(caller, id).id])
        entry = self.owned(caller, id)
        if not _may_read(caller, entry):
            then = f"the role {entry.owner.role}" if entry.owner.role else "no role"
            message = f"You had {then} when this conversation began, and have the role {caller.role} now."
            raise ApiError(403, "role", f"{message} You can only delete it. Start a new one.")
        return entry

    async def load(self, caller: Caller, id: str) -> Conversation:
        """Read the record of the caller's conversation."""
        return await self.view(caller, id, lambda conversation: conversation)

    async def view(self, caller: Caller, id: str, render: Callable[[Conversation], _T]) -> _T:
        """Read the record, and return what `render` makes of it. Both run on one of the caller's threads."""
        await self.find(caller, id)
        async with self._record_errors(caller, id):
            return await self.services.limiter.call(caller, lambda: render(self.store.load(id)))

    async def policy_of(self, caller: Caller, id: str) -> Policy:
        """Return the policy of the role under which the caller's conversation began."""
        role = (await self.find(caller, id)).owner.role
        if role is not None and role not in self.services.policy.roles:
            message = f"This conversation has the role {role}, which no longer exists. Start a new one."
            raise ApiError(403, "role", message)
        return self.services.policy.for_role(role)

    @contextlib.asynccontextmanager
    async def changing(self, id: str) -> AsyncIterator[None]:
        """Lock a conversation for work, an upload or its deletion, and index it again afterwards."""
        async with self._lock(id):
            try:
                yield
            finally:
                await aio.call(lambda: self._index.refresh(id))

    async def begin(self, requester: Requester, id: str, job: Job) -> Work:
        """Set a conversation to work, unless it is busy. Some refusals come later, through the work's log."""
        caller = requester.caller
        policy = await self.policy_of(caller, id)
        self.services.storage.check(caller)
        if (previous := self.running.get(id)) and previous.budget.cancelled:
            await previous.ended.wait()
        self.check_idle(id, "Wait for it, or interrupt it.")
        if lease := find_suggester(self.services.leases, caller, id):
            lease.held.cancel.set()  # They are of no more use, and would slow the work down.
        work = Work(self.services, self.store, requester, job, lambda: self._room(caller, id))

        async def carry_out() -> None:
            refusal = None
            try:
                async with self.changing(id):
                    await work.perform(self.owned(caller, id).id, policy)
            except ApiError as error:
                refusal = error
            finally:
                del self.running[id]
                if work.log.size and id in self._index.entries:
                    self._ended_logs[id] = work.log
                work.end(refusal)

        self.running[id] = work
        self._tasks.add(task := asyncio.create_task(carry_out()))
        task.add_done_callback(self._tasks.discard)
        return work

    def check_idle(self, id: str, advice: str) -> None:
        """Raise a 409 if the conversation is working."""
        if id in self.running:
            raise ApiError(409, "busy", f"This conversation is still working. {advice}")

    async def events(self, caller: Caller, id: str, last_event_id: str) -> tuple[EventLog, int] | None:
        """Return the log that a client has yet to read, and the position to read from, or None."""
        await self.find(caller, id)
        running = work.log if (work := self.running.get(id)) else None
        for log in filter(None, [running, self._ended_logs.get(id)]):
            position = log.position_after(last_event_id)
            if position and (position < log.size or not log.has_ended):
                return log, position
        return (running, 0) if running and await running.wait() else None

    async def suggest(self, caller: Caller, id: str, language: str) -> list[str]:
        """Return questions about the files that wait for one, or none while the conversation is working."""
        policy = await self.policy_of(caller, id)
        async with self._lock(f"{id}/suggestions"):
            stored = await self.load(caller, id)
            if id in self.running:
                return []
            return await suggest(self.services, self.store, caller, stored, policy, language)

    async def interrupt(self, caller: Caller, id: str) -> None:
        """Stop the running work, if any, and wait until the conversation can take more."""
        if work := self.running.get(self.owned(caller, id).id):
            work.budget.stop("user")
            await work.ended.wait()

    def shut_down(self) -> None:
        """Stop all work, because the server is ending."""
        for work in self.running.values():
            work.budget.stop("shutdown")

    async def wait_idle(self) -> None:
        """Wait until no conversation is working."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close_sandbox(self, caller: Caller, id: str, *, discard: bool = False) -> None:
        """Put the conversation to sleep, if it has a sandbox. With `discard`, no snapshot is saved."""
        if lease := self.services.leases.find(caller, id, ServedConversation):
            lease.held.is_discarded = discard
            await self.services.leases.close(lease)
        await self.services.leases.wait_closed(id)

    async def close_readers(self, caller: Caller, id: str) -> None:
        """End the other sandboxes that hold copies of the conversation's files."""
        await close_viewer(self.services.leases, caller, id)
        if lease := find_suggester(self.services.leases, caller, id):
            await self.services.leases.close(lease)

    async def delete(self, caller: Caller, id: str, reason: str = "request") -> None:
        """Stop any work, and delete the conversation with its files and its snapshot."""

        def record() -> None:
            self.audit(caller).record("deletion", conversation=id, reason=reason)

        if work := self.running.get(self.owned(caller, id).id):
            work.budget.stop("deletion")
        async with self.changing(id):
            self.owned(caller, id)
            await self.close_sandbox(caller, id, discard=True)
            await self.close_readers(caller, id)
            self._ended_logs.pop(id, None)
            try:
                with conversation_errors():
                    await aio.call(lambda: self.store.delete(id, record))
            except OSError as error:
                notice(f"The conversation {id} cannot be deleted: {error}")
                raise disk_failure() from None

    def expiring(self, seconds: float) -> contextlib.AbstractAsyncContextManager[None]:
        """Delete the conversations that are unchanged for `seconds`: now, and at times during this block."""
        return sweeping(lambda: self._sweep(time.time() - seconds), seconds)

    def audit(self, caller: Caller) -> AuditTrail:
        """Return the audit trail for what a caller does outside a sandbox."""
        return AuditTrail(self.services.policy, caller, Redactor(self.services.policy).value)

    async def _add(self, caller: Caller, write: Callable[[], str]) -> ConversationInfo:
        """Check the quotas, and call `write` on a thread. It stores a conversation, and returns its id."""
        async with self._lock(caller.name):
            if len(self._index.of(caller)) >= MAX_CONVERSATIONS:
                message = f"You have {MAX_CONVERSATIONS:,} conversations, the most allowed. Delete some."
                raise ApiError(429, "conversations", message, retry_after=60)
            self.services.storage.check(caller)
            if not (entry := await aio.call(lambda: self._index.refresh(write()))):
                raise disk_failure()
            return entry

    @contextlib.asynccontextmanager
    async def _record_errors(self, caller: Caller, id: str) -> AsyncIterator[None]:
        try:
            yield
        except NoRoomError:
            raise self.services.storage.exceeded(caller) from None
        except RecordError as error:
            await self.find(caller, id)  # It may just have been deleted.
            raise to_conversation_error(error) from None

    async def _sweep(self, oldest: float) -> None:
        self._ended_logs.expire()
        entries = self._index.entries
        # The operator may have deleted or restored some.
        await asyncio.to_thread(lambda: self._index.refresh_changed({*self.store.ids(), *list(entries)}))
        for id in list(entries):
            entry = entries.get(id)  # It may have been used while the others were being deleted.
            if entry and entry.changed < oldest and id not in self.running and not self._lock(id).locked():
                try:
                    await self.delete(entry.owner, id, reason="retention")
                except FumehoodError:
                    notice(f"The conversation {id} has expired, but cannot be deleted yet.")

    def _room(self, caller: Caller, id: str) -> int:
        """Measure a conversation anew, and return the caller's storage quota left. It runs on a thread."""
        self._index.refresh(id)
        return self.services.storage.room(caller)

    def _lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())


def _may_read(caller: Caller, entry: ConversationInfo) -> bool:
    """Return whether the caller has its role, which alone may see all that it holds, or has no role."""
    return caller.role in (None, entry.owner.role)


@contextlib.asynccontextmanager
async def open_conversations(services: Services) -> AsyncIterator[Conversations]:
    """Provide the server's conversations, and delete those that expire while it runs."""
    settings = services.policy.server
    async with contextlib.AsyncExitStack() as stack:
        conversations = Conversations(services, ConversationStore())
        # Those that were stored earlier expire even if storing is now off.
        await stack.enter_async_context(conversations.expiring(settings.retention))
        if not services.policy.agent.store:
            store = stack.enter_context(temporary_store())
            stack.push_async_callback(services.leases.close_all)
            conversations = Conversations(services, store)
            seconds = min(settings.retention, settings.idle_timeout)
            await stack.enter_async_context(conversations.expiring(seconds))
        services.storage.meters.append(conversations.stored_bytes)
        yield conversations


class _ConversationIndex:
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
