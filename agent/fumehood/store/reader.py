"""Reads a conversation's record. No other module does. Kinds and fields that it does not know are skipped."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

from fumehood.events import Usage
from fumehood.models.messages import AssistantMessage, Message, ToolMessage, UserMessage

from . import conversation as stored
from .conversation import RECORD, TITLE, VERSION, Cell, Conversation, RecordError, StoredInput, Turn

SPEAKERS: dict[str, type[Message]] = {"user": UserMessage, "assistant": AssistantMessage, "tool": ToolMessage}
_SEARCHED_LINE = re.compile(rb'{"kind": ?"(question|answer|files|input|removal)"')
_T = TypeVar("_T")
_Entry = dict[str, Any]


@dataclass
class Summary:
    """A conversation as a listing shows it."""

    id: str
    caller: str = ""
    updated: str = ""
    questions: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    problem: str | None = None
    """Why it cannot be read. It is listed all the same, so that it can be deleted."""
    title: str = ""
    """The name that it was given, if any."""


def read_conversation(folder: Path) -> Conversation:
    """Read the whole conversation in a folder."""
    reader, number = _Reader(folder), 0
    try:
        for number, entry in enumerate(read_entries(folder), 1):  # noqa: B007
            reader.add(entry)
        return reader.finish()
    except (ValueError, LookupError, TypeError):
        raise _damaged(folder, number) from None


def read_summary(folder: Path) -> Summary:
    """Read what a listing shows. A damaged record gives what comes before the damage, and the problem."""
    summary = Summary(folder.name, title=read_title(folder))
    try:
        for entry in read_entries(folder):
            summary.updated = str(entry.get("time", summary.updated))
            match entry.get("kind"):
                case "conversation":
                    summary.caller = str(entry.get("caller"))
                case "question" if entry.get("author") != "user":
                    summary.questions.append(str(entry.get("question")))
                case "input":
                    summary.inputs.append(str(entry.get("name")))
    except RecordError as error:
        summary.problem = str(error)
    summary.inputs = list(dict.fromkeys(summary.inputs))
    return summary


def read_header(folder: Path) -> _Entry:
    """Return the record's first line, whatever its version, or an empty dict if that cannot be read."""
    with contextlib.suppress(OSError, ValueError, RecursionError), (folder / RECORD).open("rb") as file:
        if isinstance(header := json.loads(file.readline()), dict):
            return header
    return {}


def read_title(folder: Path) -> str:
    """Return the name that a conversation was given, or an empty text."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        match json.loads((folder / TITLE).read_bytes()):
            case {"version": 1, "title": str(title)}:
                return title
    return ""


def read_opening(folder: Path) -> str:
    """Return the first question without reading on. Failing that, return the user's first cell, if any."""
    code = ""
    with contextlib.suppress(RecordError):
        for entry in read_entries(folder):
            if entry.get("kind") == "question" and entry.get("author") != "user":
                return str(entry.get("question"))
            if entry.get("kind") == "cell":
                code = code or str(entry.get("code"))
    return code


def read_texts(folder: Path) -> list[str]:
    """Return the questions, answers and file names. Other lines, most of a record, are not parsed."""
    texts: list[str] = []
    inputs: set[str] = set()
    with (folder / RECORD).open("rb") as file:
        for line in filter(_SEARCHED_LINE.match, file):
            with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
                match entry := json.loads(line):
                    case {"kind": "input", "name": str(name)}:
                        inputs.add(name)
                    case {"kind": "removal", "name": str(name)}:
                        inputs.discard(name)
                    case _:
                        texts.append(str(entry.get("question") or entry.get("text") or ""))
                        texts += [str(each["name"]) for each in entry.get("files", ())]
    return [*texts, *inputs]


def read_labels(labels: object) -> stored.SnapshotLabels | None:
    """Return the labels of a conversation's snapshot, or None if they are not such labels."""
    with contextlib.suppress(ValueError):
        return _read(stored.SnapshotLabels, labels)
    return None


def read_entries(folder: Path) -> Iterator[dict[str, Any]]:
    """Yield the record's lines, from its header on. A last line that a kill cut short is left out."""
    path, number = folder / RECORD, 0
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    entry = json.loads(line)
                except (ValueError, RecursionError):
                    if not line.endswith(b"\n") and number > 1:
                        return
                    entry = None
                if number == 1:
                    _check_version(path, entry)
                if not isinstance(entry, dict):
                    raise _damaged(folder, number)
                yield entry
    except OSError as error:
        raise RecordError(f"Cannot read {path}: {error.strerror}.") from None
    if not number:
        _check_version(path, None)


def _damaged(folder: Path, line: int) -> RecordError:
    return RecordError(
        f"Line {line} of {folder / RECORD} is damaged. Restore it, or delete the conversation."
    )


def _check_version(path: Path, first: object) -> None:
    header = first if isinstance(first, dict) and first.get("kind") == "conversation" else {}
    version = header.get("version")
    if type(version) is not int:
        raise RecordError(f"{path} is not the record of a conversation. `fumehood history` lists those.")
    if version > VERSION:
        raise RecordError(
            f"{path} has format version {version}, and this fumehood reads up to {VERSION}. Upgrade fumehood."
        )


_adapter = functools.cache(TypeAdapter)


def _read(kind: type[_T], value: object) -> _T:
    return cast(_T, _adapter(cast(Any, kind)).validate_python(value))


class _Reader:
    """Builds a `Conversation` from the lines of its record."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._head: _Entry = {}
        self._updated = ""
        self._setup = stored.Setup()
        self._inputs: list[StoredInput] = []
        self._latest_input: dict[str, int] = {}
        self._columns: dict[str, dict[str, str]] = {}
        self._turns: list[_Entry] = []
        """The fields of each turn. A frozen `Turn` would have to be copied for each line, which is slow."""
        self._cells: dict[int, Cell] = {}
        self._calls: dict[int, list[stored.CodeCall]] = {}
        self._origins: list[stored.Origin] = []
        self._project: stored.ProjectLink | None = None
        self._sources: tuple[dict[str, Any], ...] = ()
        """The provenance of what the conversation was begun from, which its first turn takes on."""

    def add(self, entry: _Entry) -> None:
        self._updated = _read(str, entry.get("time", self._updated))
        match entry["kind"]:
            case "conversation":
                self._head = {name: _read(str, entry[name]) for name in ("id", "time", "caller")}
                self._setup = _read(stored.Setup, {"role": entry.get("role")})
                self._project = entry.get("project") and _read(stored.ProjectLink, entry["project"])
            case "session":
                self._setup = _read(stored.Setup, entry)
            case "input":
                self._add_input(_read(StoredInput, entry))
            case "removal":
                self._inputs = [each for each in self._inputs if each.name != entry["name"]]
                self._latest_input = {each.name: index for index, each in enumerate(self._inputs)}
            case "hash":
                index = self._latest_input[entry["name"]]
                self._inputs[index] = _read(
                    StoredInput, vars(self._inputs[index]) | {"sha256": entry["sha256"]}
                )
            case "columns":
                self._columns |= _read(dict[str, dict[str, str]], entry["tables"])
            case "sources":
                self._sources += (_read(dict[str, Any], entry["provenance"]),)
            case "question":
                turn = _read(Turn, entry | {"setup": self._setup})
                if self._sources and not self._turns:
                    turn = replace(turn, provenance=(*turn.provenance, *self._sources))
                self._turns.append(vars(turn) | {"steps": [], "messages": [], "notes": []})
            case "message":
                self._add_message(_read(SPEAKERS[entry["from"]], entry), entry)
            case "cell":
                cell = _read(Cell, entry)
                self._cells[cell.number], self._calls[cell.number] = cell, []
                self._turns[-1]["steps"].append(cell)
            case "reply":
                self._calls[entry["cell"]].append(_read(stored.CodeCall, entry))
            case "result":
                self._cells[entry["cell"]] = _read(Cell, vars(self._cells[entry["cell"]]) | entry)
            case "call":
                self._turns[-1]["steps"].append(_read(stored.DirectCall, entry))
            case "note":
                self._turns[-1]["notes"].append(_read(stored.Note, entry))
            case "answer":
                files = _read(tuple[stored.StoredFile, ...], entry["files"])
                answer, usage = _read(stored.StoredAnswer, entry), _read(Usage, entry["usage"])
                self._turns[-1].update(answer=answer, files=files, usage=usage, stopped_by=answer.stopped_by)
            case "files":
                self._turns[-1]["files"] = _read(tuple[stored.StoredFile, ...], entry["files"])
                self._turns[-1]["stopped_by"] = _read(str, entry.get("stopped_by") or "") or None
            case "table":
                cell, table = self._cells[entry["cell"]], _read(stored.StoredTable, entry)
                self._cells[cell.number] = replace(cell, tables=(*cell.tables, table))
            case "check":
                self._turns[entry["turn"]]["check"] = _read(stored.StoredCheck, entry)
                sources = _read(tuple[dict[str, Any], ...], entry.get("provenance", ()))
                self._turns[entry["turn"]]["provenance"] += sources
            case "branch":
                self._origins.append(_read(stored.Origin, entry))

    def finish(self) -> Conversation:
        return Conversation(
            id=self._head["id"],
            created=self._head["time"],
            updated=self._updated,
            folder=self._folder,
            caller=self._head["caller"],
            setup=self._setup,
            inputs=self._versions(),
            columns=self._columns,
            turns=tuple(map(self._completed, self._turns)),
            title=read_title(self._folder),
            origins=tuple(self._origins),
            project=self._project,
            provenance=self._sources,
        )

    def _add_input(self, new: StoredInput) -> None:
        index = self._latest_input.get(new.name)
        if index is not None and self._inputs[index].turn >= len(self._turns):
            self._inputs[index] = new  # No question ever had the earlier one.
        else:
            self._latest_input[new.name] = len(self._inputs)
            self._inputs.append(new)

    def _versions(self) -> tuple[StoredInput, ...]:
        """Return each version of the inputs. A file that has only moved is one, at its latest path."""
        versions: dict[tuple[str, str | None], StoredInput] = {}
        for each in self._inputs:
            first = versions.pop((each.name, each.sha256), each)
            versions[each.name, each.sha256] = replace(each, turn=first.turn)
        return tuple(versions.values())

    def _add_message(self, message: Message, entry: _Entry) -> None:
        turn = self._turns[-1]
        turn["messages"].append(message)
        if isinstance(message, AssistantMessage) and message.calls and message.text.strip():
            turn["steps"].append(stored.ModelText(text=message.text))
        if "usage" in entry:
            turn["usage"] = _read(Usage, entry["usage"])

    def _completed(self, fields: _Entry) -> Turn:
        steps = [self._cell(step.number) if isinstance(step, Cell) else step for step in fields["steps"]]
        fields.update(steps=tuple(steps), messages=tuple(fields["messages"]), notes=tuple(fields["notes"]))
        turn = Turn(**fields)
        if turn.answer or turn.files:
            return turn
        written = {file.name: file for cell in turn.cells for file in cell.files}
        return replace(turn, files=tuple(written.values()))

    def _cell(self, number: int) -> Cell:
        cell, calls = self._cells[number], tuple(self._calls[number])
        return cell if calls == cell.calls else replace(cell, calls=calls)
