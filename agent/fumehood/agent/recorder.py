"""Stores an agent's conversation as it happens."""

import contextlib
import os
import threading
from collections.abc import Generator, Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from fumehood.events import Answer, Code, Event, ToolUsed
from fumehood.models.messages import AssistantMessage, Message, ToolCall, ToolMessage, UserMessage
from fumehood.session.artifacts import Deliverables
from fumehood.session.sandbox import Sandbox
from fumehood.store import uploads
from fumehood.store.folders import CONTENTS
from fumehood.store.reader import SPEAKERS
from fumehood.store.writer import Journal, sha256_of
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.result import File, Finished, Result

from .budget import Budget
from .replay.policy import session_of
from .replay.tool_calls import Keeper
from .resume import Resumption

MAX_OUTPUTS = 2**30
"""For one conversation."""
_HASHED_AT_ONCE = 8 * 2**20
_SPEAKER = {kind: name for name, kind in SPEAKERS.items()}


class Recorder:
    """Nothing is written before the first question."""

    def __init__(
        self,
        journal: Journal,
        sandbox: Sandbox,
        deliverables: Deliverables,
        model: str,
        resumed: Resumption | None,
    ) -> None:
        self._journal, self._sandbox, self._deliverables = journal, sandbox, deliverables
        self._model, self._resumed = model, resumed
        self._keeper = Keeper(sandbox._gate, journal)
        self._turns = self._outputs_size = 0
        self._has_begun = False
        self._inputs: set[str] = set()
        self._tables: set[str] = set()
        self._kept: set[str] = set()
        self._hashers: list[threading.Thread] = []
        self._question: dict[str, str] = {}
        self._open_calls: list[ToolCall] = []
        self._budget: Budget | None = None

    def begin_question(
        self, question: str, profile: str, columns: Mapping[str, Mapping[str, str]], budget: Budget
    ) -> None:
        if not self._has_begun:
            self._begin()
        self._note_inputs()
        if tables := {name: dict(types) for name, types in columns.items() if name not in self._tables}:
            self._journal.add("columns", tables=tables)
            self._tables.update(tables)
        self._question, self._budget = {"question": question, "profile": profile}, budget

    def keep_upload(self, file: File, content: Path) -> None:
        """At once, where another input waits for the next question."""
        if not self._has_begun:
            self._begin()
        uploads.keep(self._journal, file, content, self._turns)
        self._inputs.add(file.name)

    def message(self, message: Message) -> None:
        fields = asdict(message) | {"from": _SPEAKER[type(message)]}
        fields.pop("images", None)
        if isinstance(message, UserMessage) and message.is_question:
            # Only now: the messages that close a stopped question come first, and belong to that one.
            self._journal.add("question", **self._question)
            self._question = {}
            self._turns += 1
        elif isinstance(message, AssistantMessage):
            self._open_calls = list(message.calls)
        elif isinstance(message, ToolMessage):
            self._open_calls = self._open_calls[1:]
        if self._budget and not self._question:
            fields["usage"] = asdict(self._budget.usage)
        self._journal.add("message", **fields)

    def follow(self, work: Generator[Event, None, Answer]) -> Generator[Event, None, Answer]:
        """Pass the events on, each once it is stored."""
        with contextlib.closing(work):
            while True:
                try:
                    event = next(work)
                except StopIteration as end:
                    answer: Answer = end.value
                    return answer
                self._note(event)
                yield event

    def answer(self, answer: Answer) -> None:
        hide, claims = self._journal.hide, answer.evidence
        if (text := hide(answer.text)) != answer.text:
            moved = ((claim, len(hide(answer.text[: claim.start]))) for claim in claims)
            claims = [
                replace(claim, start=start, end=start + len(claim.text))
                for claim, start in moved
                if text.startswith(claim.text, start)
            ]
        self._journal.add(
            "answer",
            text=answer.text,
            limit=answer.limit,
            claims=list(map(asdict, claims)),
            unsupported=answer.unsupported,
            files=self._stored(answer.files),
            usage=asdict(answer.usage),
        )

    def close(self) -> None:
        """Before the sandbox closes, since the hashes are of its copies."""
        for hasher in self._hashers:
            hasher.join()

    def _begin(self) -> None:
        gate, runner = self._sandbox._gate, self._sandbox._runner
        # Bubblewrap's libraries are a folder, whose name alone says which they are.
        image = runner._backend.prepare()
        image = os.path.basename(image) if runner.backend == "bubblewrap" else image
        session = replace(session_of(gate), model=self._model, backend=runner.backend, image=image)
        if resumed := self._resumed:
            self._journal.open()
            self._continue(resumed)
            session = replace(session, hidden=tuple(resumed.hidden), barred=tuple(resumed.barred))
        else:
            self._journal.create(gate.caller.name)
        self._journal.add("session", **asdict(session))
        self._sandbox._cells.carrier = self._keeper.carry
        self._has_begun = True

    def _continue(self, resumed: Resumption) -> None:
        earlier = resumed.conversation
        self._turns, self._keeper.cell = len(earlier.turns), len(earlier.cells)
        self._inputs = set(resumed.as_recorded)
        files = [file for cell in earlier.cells for file in cell.files if file.kept]
        files += [file for turn in earlier.turns for file in turn.files if file.kept]
        self._kept = {file.sha256 for file in files}
        self._outputs_size = sum({file.sha256: file.size for file in files}.values())
        for reply in {call.reply for cell in earlier.cells for call in cell.calls if call.reply}:
            with contextlib.suppress(OSError):
                self._keeper.used += (earlier.folder / CONTENTS / reply).stat().st_size

    def _note(self, event: Event) -> None:
        match event:
            case Code():
                self._note_inputs(during=True)
                self._keeper.cell += 1
                call = self._open_calls[0]
                checkpoint = str(call.parse().get("checkpoint")).lower() != "false"
                cell = {"number": self._keeper.cell, "checkpoint": checkpoint}
                self._journal.add("cell", id=call.id, code=event.code, **cell)
            case Finished():
                self._result(event.result)
            case ToolUsed(origin="model"):
                call_id = self._open_calls[0].id
                fields = {"arguments": event.arguments, "ok": event.ok, "output": event.output}
                self._journal.add("call", id=call_id, tool=event.tool, **fields)

    def _result(self, result: Result) -> None:
        names = ("status", "state", "stdout", "stderr", "text", "displays", "notes", "duration")
        self._journal.add(
            "result",
            cell=self._keeper.cell,
            **{name: getattr(result, name) for name in names},
            error=result.error and asdict(result.error),
            files=self._stored(result.files),
        )

    def _stored(self, files: Iterable[File]) -> list[dict[str, object]]:
        entries: list[dict[str, object]] = []
        for file in files:
            # An agent that is closed in mid-question has lost its outputs.
            with contextlib.suppress(FumehoodError, OSError), self._deliverables.peek(file.name) as content:
                sha256 = sha256_of(content)
                if sha256 not in self._kept and self._outputs_size + file.size <= MAX_OUTPUTS:
                    content.seek(0)
                    self._kept.add(self._journal.keep(content))
                    self._outputs_size += file.size
                entries.append(asdict(file) | {"sha256": sha256, "kept": sha256 in self._kept})
        return entries

    def _note_inputs(self, *, during: bool = False) -> None:
        room, later = _HASHED_AT_ONCE, []
        for file in self._sandbox.inputs:
            if file.name not in self._inputs:
                self._inputs.add(file.name)
                path = self._sandbox._cells.sources.get(file.name)
                self._journal.add("input", **asdict(file), path=path, turn=self._turns - during)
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
            with contextlib.suppress(FumehoodError, OSError), self._sandbox.open_output(name) as content:
                has_path = self._sandbox._cells.sources.get(name)
                self._journal.add(
                    "hash", name=name, sha256=(sha256_of if has_path else self._journal.keep)(content)
                )
