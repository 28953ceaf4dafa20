"""Creates, finds and deletes the callers' conversations, and sets them to work.

The stored record is the conversation. While idle it sleeps as a snapshot, and the next question wakes it.
"""

import asyncio
import contextlib
import time
import weakref
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import TypeVar

from cachetools import TTLCache

from fumehood.agent.branch import branch
from fumehood.agent.projects import write_new
from fumehood.analyses.drafts import forget_drafts
from fumehood.audit import AuditTrail
from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.privacy.redaction import Redactor
from fumehood.projects.errors import StorageError
from fumehood.projects.project import Project
from fumehood.projects.shares import forget_shares
from fumehood.store.conversation import Conversation, NoRoomError, RecordError
from fumehood.store.store import ConversationInfo, ConversationStore, temporary_store
from fumehood.utils import aio
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.log import notice

from ..errors import ApiError, conversation_errors, disk_failure, to_conversation_error
from ..event_log import EventLog
from ..retention import sweeping
from ..services import Services
from .access import Access, ConversationAccess, Level, ReadersLog
from .index import ConversationIndex
from .jobs import Job
from .served import ServedConversation
from .suggestions import find_suggester, suggest
from .viewer import close_viewer
from .work import Requester, Work

_T = TypeVar("_T")
MAX_CONVERSATIONS = 2000  # For each caller.
_MAX_ENDED_LOGS, _ENDED_LOG_SECONDS = 64, 300


class Conversations:
    """The conversations in one store. Apart from `audit`, use it only on the event loop."""

    def __init__(self, services: Services, store: ConversationStore) -> None:
        self.services, self.store, self._index = services, store, ConversationIndex(store)
        self.access = ConversationAccess(services, store, self._index)
        self._viewers: dict[str, set[Caller]] = {}
        """Who may have a sandbox for the grid of someone else's conversation, by its id."""
        self.running: dict[str, Work] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended_logs = TTLCache[str, EventLog](_MAX_ENDED_LOGS, _ENDED_LOG_SECONDS)
        """Each conversation's last events, for a client whose connection broke just before the end."""
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def create(self, caller: Caller, project: Project | None = None) -> ConversationInfo:
        """Store a new conversation, which is empty but for the files of its project's library."""
        return await self._add(caller, lambda: write_new(self.store, caller, project))

    async def branch(self, caller: Caller, id: str, turn: int | None, before: int | None) -> ConversationInfo:
        """Store a conversation of the caller's that goes on after a turn of this one, or just before it."""
        was_running = id in self.running
        stored, access = await self.read(caller, id, lambda *both: both, "continue")
        is_running = was_running or id in self.running
        is_as_begun = access.is_owner and caller.role in (None, access.entry.owner.role)

        def write() -> str:
            audit, room = self.audit(caller), self.services.storage.room(caller)
            if not access.is_owner:
                audit.record("share", action="copy", conversation=id, subject=access.entry.owner.name)
            # The record's role has been judged already, and may no longer exist.
            source, owner = (
                replace(stored, setup=replace(stored.setup, role=None)),
                None if is_as_begun else caller,
            )
            point = {"turn": turn, "before": before, "room": room}
            return branch(
                self.store, source, self.services.policy, audit, **point, running=is_running, owner=owner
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

        def matches() -> list[ConversationInfo]:
            found = set(self.store.search(search, [entry.id for entry in entries]))
            # A match would tell what a conversation holds.
            return [
                entry for entry in entries if entry.id in found and self.access.role_allows(caller, entry)
            ]

        return await self.services.limiter.call(caller, matches)

    def stored_bytes(self, caller: Caller) -> int:
        """Return the size of the caller's conversations."""
        return sum(entry.size for entry in self._index.of(caller))

    async def find(self, caller: Caller, id: str) -> ConversationInfo:
        """Return the caller's own conversation if their present role may read it."""
        return (await self.access.find(caller, id, "owner")).entry

    async def load(self, caller: Caller, id: str) -> Conversation:
        """Read the record of the caller's own conversation."""
        return await self.view(caller, id, lambda conversation: conversation)

    async def view(self, caller: Caller, id: str, render: Callable[[Conversation], _T]) -> _T:
        """Do as `read`, for the owner alone."""
        return await self.read(caller, id, lambda conversation, _: render(conversation), "owner")

    async def read(
        self, caller: Caller, id: str, render: Callable[[Conversation, Access], _T], needs: Level = "read"
    ) -> _T:
        """Read the record, and return what `render` makes of it. Both run on one of the caller's threads."""
        access = await self.access.granted(caller, id)

        def rendered() -> _T:
            self.access.check(access, needs, conversation := self.store.load(id))
            self._record_view(access)
            return render(conversation, access)

        async with self._record_errors(caller, id):
            return await self.services.limiter.call(caller, rendered)

    async def policy_of(self, caller: Caller, id: str) -> Policy:
        """Return the policy under which the owner changes a conversation. The record learns of a new role."""
        access = await self.access.find(caller, id, "owner")
        role, is_new = await asyncio.to_thread(self.access.working_role, access)

        def write() -> None:
            with self.store.locked(id), contextlib.closing(self.store.writer(id)) as writer:
                writer.open()
                writer.add("session", role=role)
            if writer.is_broken:
                raise disk_failure()

        if is_new:
            self.check_idle(id, "Try again after it.")
            async with self.changing(id):
                await self.find(caller, id)
                await self.close_sandbox(caller, id)
                with conversation_errors():
                    await aio.call(write)
        return self.services.policy.for_role(role)

    async def viewer_policy(self, caller: Caller, id: str) -> Policy:
        """Return the policy of the sandbox that shows a conversation's tables to its owner or a reader."""
        access = await self.access.find(caller, id, "read")
        if access.is_owner:
            return await self._policy(access)
        self._viewers.setdefault(id, set()).add(caller)
        return self.services.policy.for_role(caller.role)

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
                    await work.perform(self.access.owned(caller, id).id, policy)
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
        access = await self.access.find(caller, id, "report")
        running = work.log if (work := self.running.get(id)) else None
        if not access.is_owner:
            # The record never shows what a check's second attempt reads while it runs.
            if access.level == "report" or not (work and await work.log.wait()):
                return None
            if (await work.accepted())["work"] == "check":
                return None
            await aio.call(lambda: self._record_view(access))
            followed = ReadersLog(work.log, lambda: self.access.find(caller, id, "read"))
            return followed, work.log.position_after(last_event_id) or 0
        for log in filter(None, [running, self._ended_logs.get(id)]):
            position = log.position_after(last_event_id)
            if position and (position < log.size or not log.has_ended):
                return log, position
        return (running, 0) if running and await running.wait() else None

    async def suggest(self, caller: Caller, id: str, language: str) -> list[str]:
        """Return questions about the files that wait for one, or none while the conversation is working."""
        policy = await self._policy(await self.access.find(caller, id, "owner"))
        async with self._lock(f"{id}/suggestions"):
            stored = await self.load(caller, id)
            if id in self.running:
                return []
            return await suggest(self.services, self.store, caller, stored, policy, language)

    async def interrupt(self, caller: Caller, id: str) -> None:
        """Stop the running work, if any, and wait until the conversation can take more."""
        await self.access.require_owner(caller, id)
        if work := self.running.get(id):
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
        await self.close_shared_viewers(id)
        if lease := find_suggester(self.services.leases, caller, id):
            await self.services.leases.close(lease)

    async def close_shared_viewers(self, id: str) -> None:
        """End the sandboxes in which others than its owner look at the conversation's tables."""
        for reader in self._viewers.pop(id, ()):
            await close_viewer(self.services.leases, reader, id)

    async def delete(self, caller: Caller, id: str, reason: str = "request") -> None:
        """Stop any work, and delete the conversation with its files, snapshot, shares and drafts."""

        def record() -> None:
            self.audit(caller).record("deletion", conversation=id, reason=reason)

        def forget() -> None:
            # While the database is away they stay. A share then leads nowhere, and a draft expires.
            try:
                forget_shares(self.services.projects.all, id)
                forget_drafts(self.services.projects.all, id)
            except StorageError as error:
                notice(f"The shares and drafts of the conversation {id} cannot be deleted. {error}")

        await self.access.require_owner(caller, id)
        if work := self.running.get(id):
            work.budget.stop("deletion")
        async with self.changing(id):
            self.access.owned(caller, id)
            await self.close_sandbox(caller, id, discard=True)
            await self.close_readers(caller, id)
            self._ended_logs.pop(id, None)
            try:
                with conversation_errors():
                    await aio.call(lambda: self.store.delete(id, record))
            except OSError as error:
                notice(f"The conversation {id} cannot be deleted: {error}")
                raise disk_failure() from None
        await aio.call(forget)
        await self.services.projects.measure()

    def expiring(self, seconds: float) -> contextlib.AbstractAsyncContextManager[None]:
        """Delete the conversations that are unchanged for `seconds`: now, and at times during this block."""
        return sweeping(lambda: self._sweep(time.time() - seconds), seconds)

    def audit(self, caller: Caller) -> AuditTrail:
        """Return the audit trail for what a caller does outside a sandbox."""
        return AuditTrail(self.services.policy, caller, Redactor(self.services.policy).value)

    async def _policy(self, access: Access) -> Policy:
        role, _ = await asyncio.to_thread(self.access.working_role, access)
        return self.services.policy.for_role(role)

    def _record_view(self, access: Access) -> None:
        if not access.is_owner:
            details = {
                "conversation": access.entry.id,
                "subject": access.entry.owner.name,
                "part": access.part,
            }
            self.audit(access.caller).record("share", action="view", **details)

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
            await self.access.find(caller, id, "report")  # It may just have been deleted.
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
