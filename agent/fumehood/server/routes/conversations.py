"""The routes of /v1/conversations. Their schemas leave out what a record holds of the host, such as paths."""

import contextlib
import io
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import AfterValidator, Field

from fumehood.events import Answer, Usage
from fumehood.export import FORMATS, export
from fumehood.store import conversation as records
from fumehood.store.store import ConversationInfo
from fumehood_sandbox.items import Item
from fumehood_sandbox.result import CellError, File

from ..conversations import files
from ..conversations.manager import MAX_CONVERSATIONS
from ..errors import ApiError
from ..responses import Emit, Json, download, respond
from .common import DOWNLOADED, STREAMED, UPLOADED, Body, CallerDep, ConversationsDep, Files

router = APIRouter(prefix="/v1/conversations", tags=["conversations"])

_MAX_QUESTION_CHARS = 50_000


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; write a question")
    return text


class Ask(Body):
    """A question to ask."""

    question: Annotated[str, Field(min_length=1, max_length=_MAX_QUESTION_CHARS), AfterValidator(_not_blank)]
    """The question. Upload long texts as files."""
    stream: bool = False
    """Reply with server-sent events, of which the last is the `answer` or an `error`. Approvals need this."""
    output: dict[str, Any] | None = None
    """A JSON Schema. The answer's `value` then fits it."""


@dataclass
class ConversationSummary:
    """A conversation, without its contents."""

    id: str
    title: str
    """The start of the first question, or empty if there is none yet."""
    created: str
    updated: str


@dataclass
class ConversationList:
    """A page of the caller's conversations."""

    conversations: list[ConversationSummary]


@dataclass(kw_only=True)
class WordsStep:
    """Text that the model wrote between its calls."""

    type: Literal["words"] = "words"
    text: str


@dataclass(kw_only=True)
class CallFromCode:
    """A tool call that a cell made."""

    tool: str
    arguments: str
    ok: bool
    error: str | None
    denied: bool


@dataclass(kw_only=True)
class CellStep:
    """A cell that the model ran, with its result."""

    type: Literal["cell"] = "cell"
    id: str
    number: int
    code: str
    status: str
    state: str
    stdout: str
    stderr: str
    text: str | None
    error: CellError | None
    displays: list[Mapping[str, Any]]
    files: list[File]
    notes: list[str]
    duration: float
    calls: list[CallFromCode]
    outputs: list[Item]
    """The text, tables, charts and files, in the order in which they came."""


@dataclass(kw_only=True)
class ToolStep:
    """A tool that the model called directly, with its result."""

    type: Literal["tool"] = "tool"
    id: str
    tool: str
    arguments: str
    ok: bool
    output: str


@dataclass
class TurnDetail:
    """One question, with its steps and its answer."""

    question: str
    time: str
    steps: list[WordsStep | CellStep | ToolStep]
    answer: records.StoredAnswer | None
    """The answer, or null if the question is still running or was cut off."""
    files: list[File]
    usage: Usage
    notes: list[str]
    """What was missing or may have differed after waking, and any failure to save the variables."""


@dataclass
class ConversationDetail(ConversationSummary):
    """A conversation, with its inputs and turns."""

    inputs: list[File]
    turns: list[TurnDetail]


@router.post("", status_code=201)
async def create_conversation(caller: CallerDep, manager: ConversationsDep) -> ConversationSummary:
    """Begin a conversation. It takes no sandbox before its first question."""
    return _summary(await manager.create(caller))


@router.get("")
async def list_conversations(
    caller: CallerDep,
    manager: ConversationsDep,
    limit: Annotated[int, Query(ge=1, le=MAX_CONVERSATIONS)] = 100,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> ConversationList:
    """List your conversations, the most recently changed first."""
    entries = await manager.of(caller)
    return ConversationList(list(map(_summary, entries[offset : offset + limit])))


@router.get("/{id}", response_model=ConversationDetail)
async def get_conversation(id: str, caller: CallerDep, manager: ConversationsDep) -> Response:
    """Get all that is stored so far, even while a question runs."""
    entry = await manager.find(caller, id)
    return await manager.view(caller, id, lambda conversation: Json(asdict(_detail(entry, conversation))))


@router.delete("/{id}", status_code=204)
async def delete_conversation(id: str, caller: CallerDep, manager: ConversationsDep) -> None:
    """Stop any question, and delete the conversation with its files."""
    await manager.delete(caller, id)


@router.post("/{id}/ask", response_model=Answer, responses=STREAMED)
async def ask_question(
    id: str, ask: Ask, request: Request, caller: CallerDep, manager: ConversationsDep
) -> Response:
    """Ask about the conversation's files, one question at a time. Closing the connection stops it."""

    async def work(emit: Emit | None) -> dict[str, Any]:
        return (await manager.ask(caller, id, ask.question, ask.output, emit)).to_dict()

    return await respond(request, work, ask.stream, "answer")


@router.post("/{id}/interrupt", status_code=204)
async def interrupt_conversation(id: str, caller: CallerDep, manager: ConversationsDep) -> None:
    """Stop the running question, if any, and wait for that. Its answer has the limit `cancelled`."""
    await manager.interrupt(caller, id)


@router.get("/{id}/files")
async def list_conversation_files(id: str, caller: CallerDep, manager: ConversationsDep) -> Files:
    """List the conversation's inputs and outputs."""
    conversation = await manager.load(caller, id)
    inputs, outputs = files.inputs_of(conversation), files.outputs_of(conversation)
    return Files(_listed(inputs.values()), _listed(outputs.values()))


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

    def opened(conversation: records.Conversation) -> Response:
        with contextlib.ExitStack() as undo:
            file = undo.enter_context(files.open_file(conversation, name, turn))
            manager.audit(caller).record("download", name=name, conversation=id)
            undo.pop_all()
        return download(file, name)

    return await manager.view(caller, id, opened)


@router.delete("/{id}/files/{name:path}", status_code=204)
async def remove_conversation_file(id: str, name: str, caller: CallerDep, manager: ConversationsDep) -> None:
    """Remove an upload that no question has used yet."""
    await files.remove(manager, caller, id, name)


@router.get("/{id}/export", response_class=Response, responses=DOWNLOADED)
async def export_conversation(
    id: str,
    caller: CallerDep,
    manager: ConversationsDep,
    format: Literal["html", "notebook", "script"] = "html",
) -> Response:
    """Export the conversation as one file: a report, a Jupyter notebook or a Python script."""
    name = f"fumehood-{id}{FORMATS[format][0]}"

    def exported(conversation: records.Conversation) -> Response:
        if not conversation.turns:
            raise ApiError(409, "empty", "This conversation has nothing to export yet. Ask a question first.")
        manager.audit(caller).record("download", name=name, conversation=id)
        return download(io.BytesIO(export(conversation, format).content), name)

    return await manager.view(caller, id, exported)


def _summary(entry: ConversationInfo) -> ConversationSummary:
    return ConversationSummary(entry.id, entry.title, entry.created, entry.updated)


def _detail(entry: ConversationInfo, conversation: records.Conversation) -> ConversationDetail:
    turns = [
        _copy(
            TurnDetail,
            turn,
            steps=list(map(_step, turn.steps)),
            files=_listed(turn.files),
            notes=[note.text for note in turn.notes],
        )
        for turn in conversation.turns
    ]
    inputs = _listed(files.inputs_of(conversation).values())
    return ConversationDetail(**vars(_summary(entry)), inputs=inputs, turns=turns)


def _listed(stored: Iterable[records.StoredInput | records.StoredFile]) -> list[File]:
    return [File(each.name, each.size) for each in stored]


def _step(step: records.Step) -> Any:
    if isinstance(step, records.Cell):
        calls = [_copy(CallFromCode, call) for call in step.calls]
        return _copy(CellStep, step, files=_listed(step.files), calls=calls)
    return _copy(WordsStep if isinstance(step, records.ModelText) else ToolStep, step)


def _copy(schema: Any, record: object, **changes: object) -> Any:
    """Build a schema from the record's attributes of the same names, apart from `changes`."""
    values = {each.name: getattr(record, each.name) for each in fields(schema) if each.name != "type"}
    return schema(**values | changes)
