"""The routes that create, find, read, rename, branch and delete conversations."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query, Response

from fumehood.projects.errors import NotFoundError
from fumehood.store.conversation import Conversation

from ..conversations.access import Access
from ..conversations.manager import MAX_CONVERSATIONS
from ..conversations.schemas import ConversationDetail, ConversationList, ConversationSummary, detail, summary
from ..responses import Json
from .common import Body, CallerDep, ConversationsDep, ProjectsDep

router = APIRouter(prefix="/v1/conversations", tags=["conversations"])


class NewConversation(Body):
    """Where a conversation begins."""

    project: str | None = None
    """The id or name of a project, whose files, sources and notes it gets."""


class Rename(Body):
    """A conversation's new title."""

    title: str
    """At most 200 characters. With an empty one, it is named by its first question again."""


class BranchRequest(Body):
    """Where to branch. By default, that is after the last turn that has ended."""

    turn: int | None = None
    """Go on after the turn of this index, from 0."""
    before: int | None = None
    """Go on just before this turn, with the files that came with it: to edit or retry its question."""


@router.post("", status_code=201)
async def create_conversation(
    caller: CallerDep, manager: ConversationsDep, projects: ProjectsDep, new: NewConversation | None = None
) -> ConversationSummary:
    """Begin a conversation. It takes no sandbox before its first question."""
    if not new or new.project is None:
        return summary(await manager.create(caller))
    project = await projects.open(caller, new.project)
    await manager.of(caller)  # Files that a library has dropped since now count against the quota.
    return summary(await manager.create(caller, project))


@router.get("")
async def list_conversations(
    caller: CallerDep,
    manager: ConversationsDep,
    projects: ProjectsDep,
    limit: Annotated[int, Query(ge=1, le=MAX_CONVERSATIONS)] = 100,
    offset: Annotated[int, Query(ge=0)] = 0,
    search: Annotated[str, Query(max_length=500)] = "",
    project: Annotated[str | None, Query(max_length=500)] = None,
) -> ConversationList:
    """List your conversations, the most recently changed first.

    `search` keeps those whose title, questions, answers and file names hold each of its words.
    `project` keeps those that began in the project of this id or name. The id serves even once it is gone.
    """
    entries = await manager.of(caller, search)
    if project is not None:
        try:
            project = (await projects.open(caller, project)).id
        except NotFoundError:
            if not any(entry.project == project for entry in entries):
                raise
        entries = [entry for entry in entries if entry.project == project]
    page = entries[offset : offset + limit]
    return ConversationList([summary(entry, manager.running.get(entry.id)) for entry in page])


@router.get("/{id}", response_model=ConversationDetail)
async def get_conversation(id: str, caller: CallerDep, manager: ConversationsDep) -> Response:
    """Get all that is stored so far, even while a question runs."""
    work = manager.running.get(id)

    def render(stored: Conversation, access: Access) -> Response:
        failure = manager.store.failure(id) if access.is_owner else None
        return Json(asdict(detail(summary(access.entry, work), stored, failure)))

    return await manager.read(caller, id, render)


@router.patch("/{id}")
async def rename_conversation(
    id: str, rename: Rename, caller: CallerDep, manager: ConversationsDep
) -> ConversationSummary:
    """Give the conversation a title."""
    return summary(await manager.rename(caller, id, rename.title), manager.running.get(id))


@router.post("/{id}/branch", status_code=201)
async def branch_conversation(
    id: str, caller: CallerDep, manager: ConversationsDep, at: BranchRequest | None = None
) -> ConversationSummary:
    """Begin a conversation with this one's first turns, and the variables and files as they were then."""
    at = at or BranchRequest()
    return summary(await manager.branch(caller, id, at.turn, at.before))


@router.delete("/{id}", status_code=204)
async def delete_conversation(id: str, caller: CallerDep, manager: ConversationsDep) -> None:
    """Stop any work, and delete the conversation with its files."""
    await manager.delete(caller, id)
