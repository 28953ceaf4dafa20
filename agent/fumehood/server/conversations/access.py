"""Decides who may do what with a conversation: its owner, and those with whom it is shared.

Two things must hold. The caller owns it or has a share, and their present role may read all its sources.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from cachetools import LRUCache

from fumehood.policy.caller import Caller
from fumehood.projects.provenance import Provenance
from fumehood.projects.shares import Part, shared_with
from fumehood.projects.tables import ShareRow
from fumehood.store.conversation import Conversation, RecordError
from fumehood.store.store import ConversationInfo, ConversationStore
from fumehood_sandbox.errors import FumehoodError

from ..errors import ApiError, to_api_error
from ..event_log import EventLog, LoggedEvent
from ..services import Services
from .index import ConversationIndex

Level = Literal["report", "read", "continue", "owner"]
_LEVELS: tuple[Level, ...] = get_args(Level)
_REFUSALS = {
    "report": "Only the report of this conversation is shared with you. Ask its owner for more.",
    "read": "This conversation is shared with you only for reading. Ask its owner for more.",
    "continue": "Only its owner can do that with this conversation. Make a copy of your own.",
}
_MAX_JUDGEMENTS = 20_000
_RECHECK_SECONDS = 1.0


@dataclass(frozen=True)
class Access:
    """What a caller has been given of one conversation."""

    caller: Caller
    entry: ConversationInfo
    level: Level

    @property
    def is_owner(self) -> bool:
        """Whether the conversation is the caller's own."""
        return self.level == "owner"

    @property
    def part(self) -> Part:
        """What the caller may see of it."""
        return "report" if self.level == "report" else "conversation"


@dataclass(frozen=True)
class _Judgement:
    """What one state of a record means for one caller."""

    may_read: bool
    role: str | None
    """The role that the record last had."""


class ConversationAccess:
    """Checks callers against one store's conversations. An owner's requests never need the database."""

    def __init__(self, services: Services, store: ConversationStore, index: ConversationIndex) -> None:
        self._services, self._store, self._index = services, store, index
        self._judgements, self._lock = LRUCache[object, _Judgement](_MAX_JUDGEMENTS), threading.Lock()

    def owned(self, caller: Caller, id: str) -> ConversationInfo:
        """Return the caller's conversation, whatever their role, or raise a 404."""
        entry = self._index.entries.get(id)
        if not entry or entry.owner.name != caller.name:
            raise _not_found(id)
        return entry

    async def require_owner(self, caller: Caller, id: str) -> None:
        """Raise unless the caller owns it. That is enough to stop, unshare or delete it."""
        entry = self._index.entries.get(id)
        if not entry or entry.owner.name != caller.name:
            await self.find(caller, id, "owner")

    async def granted(self, caller: Caller, id: str) -> Access:
        """Return what the caller has as its owner or by shares, or raise a 404. `check` must follow."""
        if id in self._index.entries:
            await asyncio.to_thread(self._index.refresh_changed, [id])
        if not (entry := self._index.entries.get(id)):
            raise _not_found(id)
        if entry.owner.name == caller.name:
            return Access(caller, entry, "owner")
        shares = await self._services.projects.call(caller, lambda every: shared_with(every, caller, id))
        if not (access := _given_by(shares, caller, entry)):
            raise _not_found(id)
        return access

    def check(self, access: Access, needs: Level, conversation: Conversation | None = None) -> None:
        """Raise unless the caller's role and level suffice for this record, or else for the stored one."""
        caller, entry = access.caller, access.entry
        if not (
            self._judge(caller, conversation).may_read if conversation else self.role_allows(caller, entry)
        ):
            if not access.is_owner:
                raise _not_found(entry.id)
            message = (
                f"Your role is {caller.role} now, which may not read all that this conversation has read."
            )
            raise ApiError(403, "role", f"{message} You can only delete it. Start a new one.")
        if _LEVELS.index(access.level) < _LEVELS.index(needs):
            raise refusal_for(access)

    async def find(self, caller: Caller, id: str, needs: Level) -> Access:
        """Return the caller's access if it has this level, and their role may read the record."""
        access = await self.granted(caller, id)
        await asyncio.to_thread(self.check, access, needs)
        return access

    def shared_with(self, caller: Caller, project: str | None) -> list[Access]:
        """Return what others have shared with the caller, the latest changed first. It blocks.

        `project` keeps what is shared with the project of that id. `role_allows` must follow for each.
        """
        grouped: dict[str, list[ShareRow]] = {}
        for share in shared_with(self._services.projects.all, caller):
            grouped.setdefault(share.conversation, []).append(share)
        ids = [
            id
            for id, shares in grouped.items()
            if not project or any(s.project_id == project for s in shares)
        ]
        self._index.refresh_changed(ids)
        entries = [
            entry for entry in map(self._index.entries.get, ids) if entry and entry.owner.name != caller.name
        ]
        entries.sort(key=lambda entry: entry.changed, reverse=True)
        return [access for entry in entries if (access := _given_by(grouped[entry.id], caller, entry))]

    def role_allows(self, caller: Caller, entry: ConversationInfo) -> bool:
        """Return whether the caller's role may read all the sources of a conversation. It blocks."""
        return Caller(entry.owner.name) == caller or self._judge_stored(caller, entry).may_read

    def working_role(self, access: Access) -> tuple[str | None, bool]:
        """Return the role under which the owner goes on, and whether the record has another. It blocks.

        One who began with a role and has none now goes on under the last, so long as that exists.
        """
        role, last = access.caller.role, self._judge_stored(access.caller, access.entry).role
        if role is None and access.entry.owner.role is not None and last in self._services.policy.roles:
            role = last
        return role, role != last

    def _judge_stored(self, caller: Caller, entry: ConversationInfo) -> _Judgement:
        key = entry.id, entry.changed, entry.record_size, caller
        with self._lock:
            if known := self._judgements.get(key):
                return known
        try:
            judgement = self._judge(caller, self._store.load(entry.id))
        except RecordError:  # Only its owner is told that it is damaged.
            return _Judgement(caller in (entry.owner, Caller(entry.owner.name)), entry.owner.role)
        with self._lock:
            self._judgements[key] = judgement
        return judgement

    def _judge(self, caller: Caller, conversation: Conversation) -> _Judgement:
        roles = {conversation.role, *(turn.setup.role for turn in conversation.turns)}
        # An owner keeps what was all done under their role, even if the policy has changed that role since.
        if conversation.caller == caller.name and (caller.role is None or roles == {caller.role}):
            return _Judgement(True, conversation.role)
        policy = self._services.policy.for_role(caller.role)
        sources = Provenance.of_conversation(conversation, policy, every_file=True)
        return _Judgement(sources.allows(policy), conversation.role)


class ReadersLog(EventLog):
    """Running work as a reader may follow it. It ends with an error once `check` raises one.

    The record hears of a source before any event tells of it, so events are checked after they are read.
    """

    def __init__(self, log: EventLog, check: Callable[[], Awaitable[object]]) -> None:
        super().__init__()
        self._log, self._check = log, check

    async def wait(self, position: int = 0) -> bool:
        while not self.refusal:
            try:
                return await asyncio.wait_for(self._log.wait(position), _RECHECK_SECONDS)
            except TimeoutError:
                await self._recheck()
        return False

    async def read(self, position: int) -> tuple[list[LoggedEvent], int]:
        events, position = await self._log.read(position)
        await self._recheck()
        return [each for each in events if not (self.refusal or each.type.startswith("approval"))], position

    async def _recheck(self) -> None:
        try:
            await self._check()
        except FumehoodError as error:
            self.refusal = to_api_error(error)


def refusal_for(access: Access) -> ApiError:
    """Return the error for a reader who asks for more than their share gives."""
    return ApiError(403, "forbidden", _REFUSALS[access.level])


def _given_by(shares: Iterable[ShareRow], caller: Caller, entry: ConversationInfo) -> Access | None:
    own = [share for share in shares if share.author == entry.owner.name]
    given = {share.access if share.part == "conversation" else "report" for share in own}
    return next((Access(caller, entry, level) for level in reversed(_LEVELS) if level in given), None)


def _not_found(id: str) -> ApiError:
    message = f"You have no conversation {id!r:.60}. It may have been deleted, or expired."
    return ApiError(404, "not_found", f"{message} Start a new one.")
