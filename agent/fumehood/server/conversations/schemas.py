"""What the API shows of a conversation. It leaves out what a record holds of the host, such as paths."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from fumehood.events import Usage
from fumehood.store import conversation as records
from fumehood.store.failure import FailedWork
from fumehood.store.store import ConversationInfo
from fumehood_sandbox.items import Item
from fumehood_sandbox.result import CellError, File

from . import files
from .work import Work


@dataclass
class ConversationSummary:
    """A conversation, without its contents."""

    id: str
    title: str
    """The name that it was given, or else the start of the first question, or empty."""
    created: str
    updated: str
    activity: Literal["working", "waiting"] | None
    """Whether it is working, or waiting for your approval, or null if it is idle."""
    project: str | None
    """The id of the project in which it began, or null."""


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
    """A cell that the model or the user ran, with its result."""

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
    """One question with its steps and its answer, or one cell that the user ran."""

    question: str
    author: str
    """Who wrote the code: `model`, or `user` for a turn that has one cell, no question and no answer."""
    edits: int | None
    """The number of the cell of which the user's cell is an edit."""
    time: str
    steps: list[WordsStep | CellStep | ToolStep]
    answer: records.StoredAnswer | None
    """The answer, or null if the question is still running or was cut off."""
    files: list[File]
    usage: Usage
    notes: list[str]
    """What was missing or may have differed after waking, and any failure to save the variables."""
    check: records.StoredCheck | None
    """The latest check of the answer."""
    stopped_by: str | None
    """Who or what stopped it: `user`, `disconnect`, `shutdown`, `deletion` or `revoked_key`."""


@dataclass
class ConversationDetail(ConversationSummary):
    """A conversation, with its inputs and turns."""

    inputs: list[File]
    turns: list[TurnDetail]
    origin: records.Origin | None
    """The conversation that it was branched from."""
    failure: FailedWork | None
    """How its latest work failed, if it did."""


def summary(entry: ConversationInfo, work: Work | None = None) -> ConversationSummary:
    """Describe a conversation, given its running work."""
    activity = work.activity if work else None
    return ConversationSummary(entry.id, entry.title, entry.created, entry.updated, activity, entry.project)


def detail(
    brief: ConversationSummary, conversation: records.Conversation, failure: FailedWork | None
) -> ConversationDetail:
    """Add a conversation's contents to its summary."""
    turns = [
        _copy(
            TurnDetail,
            turn,
            steps=list(map(_step, turn.steps)),
            files=listed(turn.files),
            notes=[note.text for note in turn.notes],
        )
        for turn in conversation.turns
    ]
    inputs = listed(files.inputs_of(conversation).values())
    return ConversationDetail(
        **vars(brief), inputs=inputs, turns=turns, origin=conversation.origin, failure=failure
    )


def listed(stored: Iterable[records.StoredInput | records.StoredFile]) -> list[File]:
    """Return the name and size of each file."""
    return [File(each.name, each.size) for each in stored]


def _step(step: records.Step) -> Any:
    if isinstance(step, records.Cell):
        calls = [_copy(CallFromCode, call) for call in step.calls]
        return _copy(CellStep, step, files=listed(step.files), calls=calls)
    return _copy(WordsStep if isinstance(step, records.ModelText) else ToolStep, step)


def _copy(schema: Any, record: object, **changes: object) -> Any:
    """Build a schema from the record's attributes of the same names, apart from `changes`."""
    values = {each.name: getattr(record, each.name) for each in fields(schema) if each.name != "type"}
    return schema(**values | changes)
