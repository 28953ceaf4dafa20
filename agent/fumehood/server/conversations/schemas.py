"""What the routes take and give. A record also holds what is no caller's business, such as paths."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from fumehood.events import Usage
from fumehood.store import conversation as records
from fumehood.store.store import ConversationInfo
from fumehood_sandbox.result import CellError, File

from ..routes.schemas import Body
from . import files

MAX_QUESTION = 50_000


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; write a question")
    return text


class Ask(Body):
    question: Annotated[str, Field(min_length=1, max_length=MAX_QUESTION), AfterValidator(_not_blank)]
    """Upload long texts as files."""
    stream: bool = False
    """Reply with server-sent events, of which the last is the `answer` or an `error`. Approvals need this."""
    output: dict[str, Any] | None = None
    """A JSON Schema. The answer's `value` then fits it."""


@dataclass
class ConversationSummary:
    id: str
    title: str
    """The start of the first question. Empty before that."""
    created: str
    updated: str


@dataclass
class ConversationList:
    conversations: list[ConversationSummary]


@dataclass(kw_only=True)
class WordsStep:
    type: Literal["words"] = "words"
    text: str


@dataclass(kw_only=True)
class CallFromCode:
    tool: str
    arguments: str
    ok: bool
    error: str | None
    denied: bool


@dataclass(kw_only=True)
class CellStep:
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


@dataclass(kw_only=True)
class ToolStep:
    type: Literal["tool"] = "tool"
    id: str
    tool: str
    arguments: str
    ok: bool
    output: str


@dataclass
class Turn:
    question: str
    time: str
    steps: list[WordsStep | CellStep | ToolStep]
    answer: records.Answer | None
    """Null while the question runs, and if it was cut off."""
    files: list[File]
    usage: Usage


@dataclass
class ConversationDetail(ConversationSummary):
    inputs: list[File]
    turns: list[Turn]


def summary(entry: ConversationInfo) -> ConversationSummary:
    return ConversationSummary(entry.id, entry.title, entry.created, entry.updated)


def detail(entry: ConversationInfo, conversation: records.Conversation) -> ConversationDetail:
    turns = [
        Turn(
            each.question,
            each.time,
            list(map(_step, each.steps)),
            each.answer,
            listed(each.files),
            each.usage,
        )
        for each in conversation.turns
    ]
    inputs = listed(files.inputs_of(conversation).values())
    return ConversationDetail(**vars(summary(entry)), inputs=inputs, turns=turns)


def listed(stored: Iterable[records.Input | records.StoredFile]) -> list[File]:
    return [File(each.name, each.size) for each in stored]


def _step(step: records.Step) -> WordsStep | CellStep | ToolStep:
    if isinstance(step, records.Cell):
        calls = [CallFromCode(**_shared(CallFromCode, call)) for call in step.calls]
        return replace(CellStep(**_shared(CellStep, step)), files=listed(step.files), calls=calls)
    shape = WordsStep if isinstance(step, records.Words) else ToolStep
    return shape(**_shared(shape, step))


def _shared(shape: Any, stored: object) -> dict[str, Any]:
    return {each.name: getattr(stored, each.name) for each in fields(shape) if each.name != "type"}
