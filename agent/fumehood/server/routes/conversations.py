"""The routes that create, find, read and delete conversations."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query, Response

from ..conversations.manager import MAX_CONVERSATIONS
from ..conversations.schemas import ConversationDetail, ConversationList, ConversationSummary, detail, summary
from ..responses import Json
from .common import CallerDep, ConversationsDep

router = APIRouter(prefix="/v1/conversations", tags=["conversations"])


@router.post("", status_code=201)
async def create_conversation(caller: CallerDep, manager: ConversationsDep) -> ConversationSummary:
    """Begin a conversation. It takes no sandbox before its first question."""
    return summary(await manager.create(caller))


@router.get("")
async def list_conversations(
    caller: CallerDep,
    manager: ConversationsDep,
    limit: Annotated[int, Query(ge=1, le=MAX_CONVERSATIONS)] = 100,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> ConversationList:
    """List your conversations, the most recently changed first."""
    entries = await manager.of(caller)
    page = entries[offset : offset + limit]
    return ConversationList([summary(entry, manager.running.get(entry.id)) for entry in page])


@router.get("/{id}", response_model=ConversationDetail)
async def get_conversation(id: str, caller: CallerDep, manager: ConversationsDep) -> Response:
    """Get all that is stored so far, even while a question runs."""
    brief = summary(await manager.find(caller, id), manager.running.get(id))
    return await manager.view(
        caller, id, lambda stored: Json(asdict(detail(brief, stored, manager.store.failure(id))))
    )


@router.delete("/{id}", status_code=204)
async def delete_conversation(id: str, caller: CallerDep, manager: ConversationsDep) -> None:
    """Stop any work, and delete the conversation with its files."""
    await manager.delete(caller, id)
