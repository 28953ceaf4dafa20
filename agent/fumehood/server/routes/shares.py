"""The routes that share a conversation or its report, and list what others have shared."""

import functools
import itertools
from dataclasses import dataclass
from typing import Annotated, Self

from fastapi import APIRouter, Query
from pydantic import model_validator

from fumehood.projects.projects import Projects
from fumehood.projects.shares import Part, Share, Shares, Use

from ..auth.people import caller_named
from ..conversations.access import Access
from ..conversations.manager import MAX_CONVERSATIONS
from ..errors import ApiError
from .common import Body, CallerDep, ConversationsDep
from .reports import keep_first_draft, title_for

router = APIRouter(tags=["shares"])

_PATH = "/v1/conversations/{id}/shares"


class NewShare(Body):
    """What to share, and with whom. Whoever's role may not read all its sources sees nothing of it."""

    project: str | None = None
    """The id or name of a project of yours, for all its members."""
    person: str | None = None
    """One person, such as `ann`, `key:ann` or `user:ann`."""
    part: Part = "conversation"
    """The whole conversation as it grows, or only its saved report, without the appendix."""
    access: Use = "read"
    """`continue` also lets them make a copy of their own, with `branch`."""

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if (self.project is None) == (self.person is None):
            raise ValueError("give either `project` or `person`")
        return self


@dataclass
class ShareList:
    """A conversation's shares."""

    shares: list[Share]


@dataclass
class SharedConversation:
    """Someone else's conversation, which the caller reads under its own id."""

    id: str
    title: str
    owner: str
    updated: str
    part: Part
    access: Use


@dataclass
class SharedList:
    """A page of what others have shared with the caller."""

    conversations: list[SharedConversation]


@router.get(_PATH)
async def list_shares(id: str, caller: CallerDep, manager: ConversationsDep) -> ShareList:
    """List with whom your conversation is shared."""
    await manager.access.require_owner(caller, id)
    return ShareList(
        await manager.services.projects.call(caller, lambda every: Shares(every, caller, id).all())
    )


@router.post(_PATH, status_code=201)
async def share_conversation(id: str, body: NewShare, caller: CallerDep, manager: ConversationsDep) -> Share:
    """Share your conversation or its report. It replaces an earlier share with that project or person."""
    await manager.find(caller, id)
    services = manager.services
    if not services.policy.agent.store:
        message = "This server keeps no conversations (agent.store is false), so none can be shared."
        raise ApiError(409, "not_stored", f"{message} Export it instead.")
    services.storage.check(caller)

    def add(every: Projects) -> Share:
        named = functools.partial(caller_named, services.policy)
        target = named(body.person or "") if body.project is None else every.open(caller, body.project)
        if (body.part, body.access) == ("report", "read"):
            keep_first_draft(manager, caller, id)
        return Shares(every, caller, id).add(target, body.part, body.access)

    share = await services.projects.call(caller, add)
    await services.projects.measure()
    await manager.find(caller, id)  # This measures a report that was saved.
    return share


@router.delete(f"{_PATH}/{{share}}", status_code=204)
async def unshare_conversation(id: str, share: str, caller: CallerDep, manager: ConversationsDep) -> None:
    """End a share at once. Copies that were made meanwhile stay with their makers."""
    await manager.access.require_owner(caller, id)
    await manager.services.projects.call(caller, lambda every: Shares(every, caller, id).remove(share))
    await manager.close_shared_viewers(id)
    await manager.services.projects.measure()


@router.get("/v1/shared")
async def list_shared(
    caller: CallerDep,
    manager: ConversationsDep,
    project: Annotated[str | None, Query(max_length=500)] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_CONVERSATIONS)] = 100,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> SharedList:
    """List what others have shared with you, or with this project of yours, the latest changed first."""

    def described(access: Access) -> SharedConversation:
        entry, title = access.entry, title_for(access, manager.store)
        use: Use = "continue" if access.level == "continue" else "read"
        return SharedConversation(entry.id, title, entry.owner.name, entry.updated, access.part, use)

    def listed(every: Projects) -> SharedList:
        shared = manager.access.shared_with(
            caller, None if project is None else every.open(caller, project).id
        )
        readable = (access for access in shared if manager.access.role_allows(caller, access.entry))
        return SharedList(list(map(described, itertools.islice(readable, offset, offset + limit))))

    return await manager.services.projects.call(caller, listed)
