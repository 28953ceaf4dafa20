"""Turns a record's lines into a `Conversation`. Kinds and fields that it does not know are passed over."""

import functools
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

from fumehood.events import Usage
from fumehood.models.messages import AssistantMessage, Message, ToolMessage, UserMessage

from . import folders
from .conversation import (
    Answer,
    Cell,
    Claim,
    CodeCall,
    Conversation,
    DirectCall,
    Input,
    Session,
    Step,
    StoredFile,
    Turn,
    Words,
)

__all__ = [
    "Answer",
    "Cell",
    "Claim",
    "CodeCall",
    "Conversation",
    "DirectCall",
    "Input",
    "Step",
    "StoredFile",
    "Turn",
    "Words",
    "load",
]

SPEAKERS: dict[str, type[Message]] = {"user": UserMessage, "assistant": AssistantMessage, "tool": ToolMessage}
_T = TypeVar("_T")
_Entry = dict[str, Any]


def load(which: str | os.PathLike[str] = folders.LAST) -> Conversation:
    """By id, the start of one, `last`, or the path of a conversation's folder or of its record."""
    folder = _folder_of(which)
    reader, number = _Reader(folder), 0
    try:
        for number, entry in enumerate(folders.entries(folder), 1):  # noqa: B007
            reader.take(entry)
        return reader.finish()
    except (ValueError, LookupError, TypeError):
        raise folders.damage(folder, number) from None


def _folder_of(which: str | os.PathLike[str]) -> Path:
    path = Path(os.path.expanduser(which)).absolute()
    folder = path.parent if path.name == folders.RECORD else path
    try:
        return folders.find(which) if isinstance(which, str) else folder
    except folders.RecordError:
        if which and os.path.isfile(folder / folders.RECORD):
            return folder
        raise


_adapter = functools.cache(TypeAdapter)


def _read(kind: type[_T], value: object) -> _T:
    return cast(_T, _adapter(cast(Any, kind)).validate_python(value))


class _OpenTurn:
    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.steps: list[Step] = []
        self.messages: list[Message] = []


class _Reader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._head: _Entry = {}
        self._updated = ""
        self._session = Session()
        self._inputs: list[Input] = []
        self._latest_input: dict[str, int] = {}
        self._columns: dict[str, dict[str, str]] = {}
        self._turns: list[_OpenTurn] = []
        self._cells: dict[int, Cell] = {}
        self._calls: dict[int, list[CodeCall]] = {}

    def take(self, entry: _Entry) -> None:
        self._updated = _read(str, entry.get("time", self._updated))
        match entry["kind"]:
            case "conversation":
                self._head = {name: _read(str, entry[name]) for name in ("id", "time", "caller")}
                self._session = _read(Session, {"role": entry.get("role")})
            case "session":
                self._session = _read(Session, entry)
            case "input":
                self._input(_read(Input, entry))
            case "removal":
                self._inputs = [each for each in self._inputs if each.name != entry["name"]]
                self._latest_input = {each.name: index for index, each in enumerate(self._inputs)}
            case "hash":
                index = self._latest_input[entry["name"]]
                self._inputs[index] = _read(Input, vars(self._inputs[index]) | {"sha256": entry["sha256"]})
            case "columns":
                self._columns |= _read(dict[str, dict[str, str]], entry["tables"])
            case "question":
                self._turns.append(_OpenTurn(replace(_read(Turn, entry), session=self._session)))
            case "message":
                self._message(_read(SPEAKERS[entry["from"]], entry), entry)
            case "cell":
                cell = _read(Cell, entry)
                self._cells[cell.number], self._calls[cell.number] = cell, []
                self._turns[-1].steps.append(cell)
            case "reply":
                self._calls[entry["cell"]].append(_read(CodeCall, entry))
            case "result":
                self._cells[entry["cell"]] = _read(Cell, vars(self._cells[entry["cell"]]) | entry)
            case "call":
                self._turns[-1].steps.append(_read(DirectCall, entry))
            case "answer":
                files = _read(tuple[StoredFile, ...], entry["files"])
                self._update(answer=_read(Answer, entry), files=files, usage=_read(Usage, entry["usage"]))

    def finish(self) -> Conversation:
        return Conversation(
            id=self._head["id"],
            created=self._head["time"],
            updated=self._updated,
            folder=self._folder,
            caller=self._head["caller"],
            session=self._session,
            inputs=self._versions(),
            columns=self._columns,
            turns=tuple(map(self._closed, self._turns)),
        )

    def _input(self, new: Input) -> None:
        index = self._latest_input.get(new.name)
        if index is not None and self._inputs[index].turn >= len(self._turns):
            self._inputs[index] = new  # No question ever had the earlier one.
        else:
            self._latest_input[new.name] = len(self._inputs)
            self._inputs.append(new)

    def _versions(self) -> tuple[Input, ...]:
        """A file that has only moved is one input, at its latest path."""
        versions: dict[tuple[str, str | None], Input] = {}
        for each in self._inputs:
            first = versions.pop((each.name, each.sha256), each)
            versions[each.name, each.sha256] = replace(each, turn=first.turn)
        return tuple(versions.values())

    def _message(self, message: Message, entry: _Entry) -> None:
        self._turns[-1].messages.append(message)
        if isinstance(message, AssistantMessage) and message.calls and message.text.strip():
            self._turns[-1].steps.append(Words(text=message.text))
        if "usage" in entry:
            self._update(usage=_read(Usage, entry["usage"]))

    def _update(self, **fields: Any) -> None:
        self._turns[-1].turn = replace(self._turns[-1].turn, **fields)

    def _closed(self, opened: _OpenTurn) -> Turn:
        steps = tuple(
            replace(self._cells[step.number], calls=tuple(self._calls[step.number]))
            if isinstance(step, Cell)
            else step
            for step in opened.steps
        )
        turn = replace(opened.turn, steps=steps, messages=tuple(opened.messages))
        if turn.answer:
            return turn
        written = {file.name: file for cell in turn.cells for file in cell.files}
        return replace(turn, files=tuple(written.values()))
