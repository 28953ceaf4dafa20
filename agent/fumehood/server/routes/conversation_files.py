"""The routes of a conversation's files, of questions about them, and of its exports."""

import contextlib
import io
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from fumehood.export import FORMATS, export
from fumehood.store import conversation as records
from fumehood_sandbox.result import File

from ..conversations import files
from ..conversations.access import Access
from ..conversations.schemas import listed
from ..errors import ApiError
from ..responses import cancel_on_disconnect, download
from .common import DOWNLOADED, UPLOADED, CallerDep, ConversationsDep, Files
from .reports import check_picture

router = APIRouter(prefix="/v1/conversations", tags=["conversations"])


@dataclass
class Suggestions:
    """Questions that could be asked."""

    questions: list[str]


@router.get("/{id}/files")
async def list_conversation_files(id: str, caller: CallerDep, manager: ConversationsDep) -> Files:
    """List the conversation's inputs and outputs."""
    conversation = await manager.read(caller, id, lambda conversation, _: conversation)
    inputs, outputs = files.inputs_of(conversation), files.outputs_of(conversation)
    return Files(listed(inputs.values()), listed(outputs.values()))


@router.put("/{id}/files/{name:path}", status_code=201, openapi_extra=UPLOADED)
async def upload_conversation_file(
    id: str, name: str, request: Request, caller: CallerDep, manager: ConversationsDep
) -> File:
    """Store the body as a read-only input. If it replaces one, the earlier cells run again on it."""
    return await files.upload(manager, caller, id, name, request)


@router.get("/{id}/files/{name:path}", response_class=Response, responses=DOWNLOADED)
async def download_conversation_file(
    id: str,
    name: str,
    caller: CallerDep,
    manager: ConversationsDep,
    turn: Annotated[int | None, Query(ge=0)] = None,
) -> Response:
    """Download an input or an output: the latest, or as it was after the turn of that index."""

    def opened(conversation: records.Conversation, access: Access) -> Response:
        check_picture(conversation, access, name, turn)
        with contextlib.ExitStack() as undo:
            file = undo.enter_context(files.open_file(conversation, name, turn))
            manager.audit(caller).record("download", name=name, conversation=id)
            undo.pop_all()
        return download(file, name)

    return await manager.read(caller, id, opened, "report")


@router.delete("/{id}/files/{name:path}", status_code=204)
async def remove_conversation_file(id: str, name: str, caller: CallerDep, manager: ConversationsDep) -> None:
    """Remove an upload that no question has used yet."""
    await files.remove(manager, caller, id, name)


@router.get("/{id}/suggestions")
async def suggest_questions(
    id: str,
    request: Request,
    caller: CallerDep,
    manager: ConversationsDep,
    language: Literal["en", "zh"] = "en",
) -> Suggestions:
    """Suggest up to four questions about the files that no question has used yet. It needs no model."""
    return Suggestions(await cancel_on_disconnect(request, manager.suggest(caller, id, language)))


@router.get("/{id}/export", response_class=Response, responses=DOWNLOADED)
async def export_conversation(
    id: str,
    caller: CallerDep,
    manager: ConversationsDep,
    format: Literal["html", "notebook", "script"] = "html",
) -> Response:
    """Export the conversation as one file: a report, a Jupyter notebook or a Python script."""
    name = f"fumehood-{id}{FORMATS[format][0]}"

    def exported(conversation: records.Conversation, _: Access) -> Response:
        if not conversation.turns:
            raise ApiError(409, "empty", "This conversation has nothing to export yet. Ask a question first.")
        manager.audit(caller).record("download", name=name, conversation=id)
        return download(io.BytesIO(export(conversation, format).content), name)

    return await manager.read(caller, id, exported)
