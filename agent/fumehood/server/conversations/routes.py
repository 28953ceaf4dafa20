"""The routes of /v1/conversations."""

import contextlib
import io
from dataclasses import asdict
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from fumehood.events import Answer, Answered
from fumehood.export import FORMATS, export
from fumehood.store.conversation import Conversation
from fumehood_sandbox.result import File

from ..auth.identity import Calling
from ..errors import ApiError
from ..replies import Json, download
from ..routes.sandboxes import Files
from ..routes.schemas import DOWNLOADED, STREAMED, UPLOADED
from ..work import Emit, EventStream, attended, described
from . import files, schemas, uploading
from .asking import Asking
from .conversations import MAX_CONVERSATIONS, Conversations

router = APIRouter(prefix="/conversations", tags=["conversations"])


async def _conversations(request: Request) -> Conversations:
    conversations: Conversations = request.app.state.conversations
    return conversations


Held = Annotated[Conversations, Depends(_conversations)]


@router.post("", status_code=201)
async def create_conversation(caller: Calling, held: Held) -> schemas.ConversationSummary:
    """Begin a conversation. It takes no sandbox before its first question."""
    return schemas.summary(await held.create(caller))


@router.get("")
async def list_conversations(
    caller: Calling,
    held: Held,
    limit: Annotated[int, Query(ge=1, le=MAX_CONVERSATIONS)] = 100,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> schemas.ConversationList:
    """Your conversations, the most recently changed first."""
    entries = await held.of(caller)
    return schemas.ConversationList(list(map(schemas.summary, entries[offset : offset + limit])))


@router.get("/{id}", response_model=schemas.ConversationDetail)
async def get_conversation(id: str, caller: Calling, held: Held) -> Response:
    """All that is stored so far, also while a question runs."""
    entry = await held.find(caller, id)
    return await held.view(caller, id, lambda conversation: Json(asdict(schemas.detail(entry, conversation))))


@router.delete("/{id}", status_code=204)
async def delete_conversation(id: str, caller: Calling, held: Held) -> None:
    """Stop any question, and delete the conversation with its files."""
    await held.delete(caller, id)


@router.post("/{id}/ask", response_model=Answer, responses=STREAMED)
async def ask_question(id: str, ask: schemas.Ask, request: Request, caller: Calling, held: Held) -> Response:
    """Ask about the conversation's files, one question at a time. Closing the connection stops it."""

    async def streaming(emit: Emit) -> None:
        emit(described(Answered(await Asking(held, caller, id, emit).answer(ask.question, ask.output))))

    if ask.stream:
        return EventStream(streaming)
    return Json(
        (await attended(request, Asking(held, caller, id, None).answer(ask.question, ask.output))).to_dict()
    )


@router.post("/{id}/interrupt", status_code=204)
async def interrupt_conversation(id: str, caller: Calling, held: Held) -> None:
    """Stop the running question, if any, and wait for that. Its answer has the limit `cancelled`."""
    await held.interrupt(held.owned(caller, id).id)


@router.get("/{id}/files")
async def list_conversation_files(id: str, caller: Calling, held: Held) -> Files:
    conversation = await held.load(caller, id)
    inputs, outputs = files.inputs_of(conversation), files.outputs_of(conversation)
    return Files(schemas.listed(inputs.values()), schemas.listed(outputs.values()))


@router.put("/{id}/files/{name:path}", status_code=201, openapi_extra=UPLOADED)
async def upload_conversation_file(id: str, name: str, request: Request, caller: Calling, held: Held) -> File:
    """Store the body as a read-only input. If it replaces one, the earlier cells run again on it."""
    return await uploading.upload(held, caller, id, name, request)


@router.get("/{id}/files/{name:path}", response_class=Response, responses=DOWNLOADED)
async def download_conversation_file(
    id: str, name: str, caller: Calling, held: Held, turn: Annotated[int | None, Query(ge=0)] = None
) -> Response:
    """An input or an output: the latest, or as it was after the turn of that index."""

    def opened(conversation: Conversation) -> Response:
        with contextlib.ExitStack() as undo:
            file = undo.enter_context(files.open_file(conversation, name, turn))
            held.audit(caller).record("download", name=name, conversation=id)
            undo.pop_all()
        return download(file, name)

    return await held.view(caller, id, opened)


@router.delete("/{id}/files/{name:path}", status_code=204)
async def remove_conversation_file(id: str, name: str, caller: Calling, held: Held) -> None:
    """Take back an upload that no question has had."""
    await uploading.remove(held, caller, id, name)


@router.get("/{id}/export", response_class=Response, responses=DOWNLOADED)
async def export_conversation(
    id: str, caller: Calling, held: Held, format: Literal["html", "notebook", "script"] = "html"
) -> Response:
    """The conversation as one file: a report, a Jupyter notebook or a Python script."""
    name = f"fumehood-{id}{FORMATS[format][0]}"

    def exported(conversation: Conversation) -> Response:
        if not conversation.turns:
            raise ApiError(409, "empty", "This conversation has nothing to export yet. Ask a question first.")
        held.audit(caller).record("download", name=name, conversation=id)
        return download(io.BytesIO(export(conversation, format).content), name)

    return await held.view(caller, id, exported)
