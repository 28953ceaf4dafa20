"""The routes that set a conversation to work, follow that work, and stop it."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Request, Response
from pydantic import AfterValidator, Field

from fumehood.events import Answer
from fumehood.policy.caller import Caller
from fumehood.store.conversation import StoredCheck
from fumehood_sandbox.result import Result

from ..conversations.jobs import CellJob, CheckJob, Job, QuestionJob
from ..conversations.manager import Conversations
from ..conversations.work import Requester
from ..responses import EventStream, Json, cancel_on_disconnect
from .common import STREAMED, Body, CallerDep, ConversationsDep

router = APIRouter(prefix="/v1/conversations", tags=["conversations"])

_MAX_QUESTION_CHARS = 50_000


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; write a question")
    return text


class WorkRequest(Body):
    """How to follow the work."""

    stream: bool = False
    """Reply with server-sent events, of which the last holds the outcome or an `error`."""
    background: bool = False
    """Go on if the connection closes. Without `stream`, reply 202 at once. Approvals need one of the two."""


class Ask(WorkRequest):
    """A question to ask."""

    question: Annotated[str, Field(min_length=1, max_length=_MAX_QUESTION_CHARS), AfterValidator(_not_blank)]
    """The question. Upload long texts as files."""
    output: dict[str, Any] | None = None
    """A JSON Schema. The answer's `value` then fits it."""


class RunCell(WorkRequest):
    """A cell of your own."""

    code: str
    edits: int | None = None
    """The number of the earlier cell of which this is an edit. The cells after that do not run again."""


@dataclass(frozen=True, kw_only=True)
class OwnCellResult(Result):
    """The result of your own cell."""

    ok: bool = True
    stopped_by: str | None = None
    """With the status `cancelled`, who or what stopped it."""


@dataclass(frozen=True, kw_only=True)
class CheckResult(StoredCheck):
    """How the answer compares with a second attempt."""

    stopped_by: str | None = None
    """With the limit `cancelled`, who or what stopped it."""


@dataclass
class Accepted:
    """Work that goes on in the background."""

    work: Literal["question", "cell", "check"]
    turn: int
    """The index of the turn that it adds, or that it checks."""
    last_event_id: str
    """Send this as `Last-Event-ID` to get its events, also for five minutes after it has ended."""


_REPLIES = STREAMED | {202: {"model": Accepted, "description": "It goes on in the background."}}


@router.post("/{id}/ask", response_model=Answer, responses=_REPLIES)
async def ask_question(
    id: str, ask: Ask, request: Request, caller: CallerDep, manager: ConversationsDep
) -> Response:
    """Ask about the conversation's files. Without `background`, closing the connection stops the question."""
    return await _begin(manager, caller, id, QuestionJob(ask.question, ask.output), ask, request)


@router.post("/{id}/run", response_model=OwnCellResult, responses=_REPLIES)
async def run_own_cell(
    id: str, run: RunCell, request: Request, caller: CallerDep, manager: ConversationsDep
) -> Response:
    """Run a cell of your own, as a turn. It needs no model, which learns of it with the next question."""
    return await _begin(manager, caller, id, CellJob(run.code, run.edits), run, request)


@router.post("/{id}/check", response_model=CheckResult, responses=_REPLIES)
async def check_answer(
    id: str, request: Request, caller: CallerDep, manager: ConversationsDep, how: WorkRequest | None = None
) -> Response:
    """Have the last question answered anew in a second sandbox, and compare the two answers."""
    return await _begin(manager, caller, id, CheckJob(), how or WorkRequest(), request)


@router.get(
    "/{id}/events", response_class=Response, responses=STREAMED | {204: {"description": "Nothing runs."}}
)
async def follow_conversation(
    id: str, caller: CallerDep, manager: ConversationsDep, last_event_id: Annotated[str, Header()] = ""
) -> Response:
    """Stream the running work from its first event, or after `Last-Event-ID`. Leaving does not stop it."""
    found = await manager.events(caller, id, last_event_id)
    return EventStream(*found) if found else Response(status_code=204)


@router.post("/{id}/interrupt", status_code=204)
async def interrupt_conversation(id: str, caller: CallerDep, manager: ConversationsDep) -> None:
    """Stop the running work, if any, and wait for that. An answer then has the limit `cancelled`."""
    await manager.interrupt(caller, id)


async def _begin(
    manager: Conversations, caller: Caller, id: str, job: Job, how: WorkRequest, request: Request
) -> Response:
    key = manager.services.credentials.token_in(request.headers)
    requester = Requester(
        caller, key, "background" if how.background else "stream" if how.stream else "reply"
    )
    work = await manager.begin(requester, id, job)
    if how.stream:
        return EventStream(work.log, tied=None if how.background else work.wait)
    if how.background:
        return Json(await work.accepted(), 202)
    return Json(await cancel_on_disconnect(request, work.outcome()))
