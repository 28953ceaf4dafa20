"""Stores an agent's conversation as it happens."""

import contextlib
import threading
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from fumehood.events import Answer, Answered, Code, Event, ToolUsed
from fumehood.models.messages import AssistantMessage, Message, ToolCall, ToolMessage, UserMessage
from fumehood.session.artifacts import Artifacts
from fumehood.session.session import Session
from fumehood.store.conversation import CONTENTS
from fumehood.store.reader import SPEAKERS
from fumehood.store.writer import ConversationWriter, sha256_of
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.result import File, Finished, Result

from .budget import Budget
from .replay.policy import setup_of
from .replay.tool_calls import ToolCallRecorder
from .resume import Resumption

MAX_OUTPUTS = 2**30
"""For one conversation."""
_HASHED_AT_ONCE = 8 * 2**20
_SPEAKER = {kind: name for name, kind in SPEAKERS.items()}


class Recorder:
    """The listener that writes a conversation to the store. It writes nothing before the first question."""

    def __init__(
        self,
        writer: ConversationWriter,
        session: Session,
        artifacts: Artifacts,
        model: str,
        resumed: Resumption | None,
    ) -> None:
        self.writer, self._session, self._artifacts = writer, session, artifacts
        self._model, self._resumed = model, resumed
        self.tool_calls = ToolCallRecorder(session.gate, writer)
        self._turns = self._outputs_size = 0
        self._has_begun = False
        self._inputs: set[str] = set()
        self._tables: set[str] = set()
        self._kept: set[str] = set()
        self._hashers: list[threading.Thread] = []
        self._question: dict[str, str] = {}
        self._open_calls: list[ToolCall] = []
        self._budget: Budget | None = None

    def on_question(
        self, question: str, profile: str, columns: Mapping[str, Mapping[str, str]], budget: Budget
    ) -> None:
        if not self._has_begun:
            self._begin()
        self._note_inputs()
        if tables := {name: dict(types) for name, types in columns.items() if name not in self._tables}:
            self.writer.add("columns", tables=tables)
            self._tables.update(tables)
        self._question, self._budget = {"question": question, "profile": profile}, budget

    def add_upload(self, file: File, content: Path) -> None:
        """Store an uploaded file at once. Other inputs are stored with the next question."""
        if not self._has_begun:
            self._begin()
        self.writer.add_upload(file, content, self._turns)
        self._inputs.add(file.name)

    def on_message(self, message: Message) -> None:
        fields = asdict(message) | {"from": _SPEAKER[type(message)]}
        fields.pop("images", None)
        if isinstance(message, UserMessage) and message.is_question:
            # Only now: the messages that close a stopped question come first, and belong to that one.
            self.writer.add("question", **self._question)
            self._question = {}
            self._turns += 1
        elif isinstance(message, AssistantMessage):
            self._open_calls = list(message.calls)
        elif isinstance(message, ToolMessage):
            self._open_calls = self._open_calls[1:]
        if self._budget and not self._question:
            fields["usage"] = asdict(self._budget.usage)
        self.writer.add("message", **fields)

    def on_event(self, event: Event) -> None:
        match event:
            case Code():
                self._note_inputs(during=True)
                self.tool_calls.cell += 1
                call = self._open_calls[0]
                checkpoint = str(call.parse().get("checkpoint")).lower() != "false"
                cell = {"number": self.tool_calls.cell, "checkpoint": checkpoint}
                self.writer.add("cell", id=call.id, code=event.code, **cell)
            case Finished():
                self._result(event.result)
            case ToolUsed(origin="model"):
                call_id = self._open_calls[0].id
                fields = {"arguments": event.arguments, "ok": event.ok, "output": event.output}
                self.writer.add("call", id=call_id, tool=event.tool, **fields)
            case Answered():
                self._answer(event.answer)

    def wait_for_hashes(self) -> None:
        """Wait until the large inputs are hashed.

        That needs the sandbox's copies, so call it before closing.
        """
        for hasher in self._hashers:
            hasher.join()

    def _answer(self, answer: Answer) -> None:
        hide, claims = self.writer.hide, answer.evidence
        if (text := hide(answer.text)) != answer.text:
            moved = ((claim, len(hide(answer.text[: claim.start]))) for claim in claims)
            claims = [
                replace(claim, start=start, end=start + len(claim.text))
                for claim, start in moved
                if text.startswith(claim.text, start)
            ]
        self.writer.add(
            "answer",
            text=answer.text,
            limit=answer.limit,
            claims=list(map(asdict, claims)),
            unsupported=answer.unsupported,
            files=self._stored(answer.files),
            usage=asdict(answer.usage),
        )

    def _begin(self) -> None:
        gate, runner = self._session.gate, self._session.runner
        setup = replace(setup_of(gate), model=self._model, backend=runner.backend, image=runner.image)
        if resumed := self._resumed:
            self.writer.open()
            self._continue(resumed)
            setup = replace(setup, hidden=tuple(resumed.hidden), barred=tuple(resumed.barred))
        else:
            self.writer.create(gate.caller.name)
        self.writer.add("session", **asdict(setup))
        self._has_begun = True

    def _continue(self, resumed: Resumption) -> None:
        earlier = resumed.conversation
        self._turns, self.tool_calls.cell = len(earlier.turns), len(earlier.cells)
        self._inputs = set(resumed.as_recorded)
        files = [file for cell in earlier.cells for file in cell.files if file.kept]
        files += [file for turn in earlier.turns for file in turn.files if file.kept]
        self._kept = {file.sha256 for file in files}
        self._outputs_size = sum({file.sha256: file.size for file in files}.values())
        for reply in {call.reply for cell in earlier.cells for call in cell.calls if call.reply}:
            with contextlib.suppress(OSError):
                self.tool_calls.used += (earlier.folder / CONTENTS / reply).stat().st_size

    def _result(self, result: Result) -> None:
        names = ("status", "state", "stdout", "stderr", "text", "displays", "notes", "duration")
        self.writer.add(
            "result",
            cell=self.tool_calls.cell,
            **{name: getattr(result, name) for name in names},
            error=result.error and asdict(result.error),
            files=self._stored(result.files),
        )

    def _stored(self, files: Iterable[File]) -> list[dict[str, object]]:
        entries: list[dict[str, object]] = []
        for file in files:
            # An agent that is closed in mid-question has lost its outputs.
            with contextlib.suppress(FumehoodError, OSError), self._artifacts.peek(file.name) as content:
                sha256 = sha256_of(content)
                if sha256 not in self._kept and self._outputs_size + file.size <= MAX_OUTPUTS:
                    content.seek(0)
                    self._kept.add(self.writer.keep(content))
                    self._outputs_size += file.size
                entries.append(asdict(file) | {"sha256": sha256, "kept": sha256 in self._kept})
        return entries

    def _note_inputs(self, *, during: bool = False) -> None:
        room, later = _HASHED_AT_ONCE, []
        for file in self._session.runner.inputs:
            if file.name not in self._inputs:
                self._inputs.add(file.name)
                path = self._session.runner.input_paths.get(file.name)
                self.writer.add("input", **asdict(file), path=path, turn=self._turns - during)
                if file.size <= room:
                    room -= file.size
                    self._hash([file.name])
                else:
                    later.append(file.name)
        if later:
            hasher = threading.Thread(target=self._hash, args=(later,), name="fumehood-hash", daemon=True)
            hasher.start()
            self._hashers.append(hasher)

    def _hash(self, names: list[str]) -> None:
        """Of the sandbox's copy, which is what the code reads. Bytes have no path, so they are kept."""
        for name in names:
            with (
                contextlib.suppress(FumehoodError, OSError),
                self._session.runner.open_output(name) as content,
            ):
                has_path = self._session.runner.input_paths.get(name)
                self.writer.add(
                    "hash", name=name, sha256=(sha256_of if has_path else self.writer.keep)(content)
                )
