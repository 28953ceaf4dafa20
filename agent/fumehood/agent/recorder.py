"""Stores an agent's conversation as it happens."""

import contextlib
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from fumehood.events import Answer, Answered, Code, Event, ToolUsed
from fumehood.evidence.comparison import Check
from fumehood.models.messages import AssistantMessage, Message, ToolCall, ToolMessage, UserMessage
from fumehood.session.artifacts import Artifacts
from fumehood.session.session import Session
from fumehood.store.conversation import (
    CONTENTS,
    Conversation,
    Note,
    ProjectLink,
    StoredFile,
    StoredInput,
    Turn,
)
from fumehood.store.order import order_of
from fumehood.store.reader import SPEAKERS
from fumehood.store.writer import ConversationWriter, sha256_of
from fumehood.tools.gate.call import CallDenied, GateCall, Invoke
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.result import File, Finished, Result, head_and_tail

from .budget import Budget
from .notes import Briefing
from .profiles import Columns
from .replay import tool_calls
from .replay.policy import setup_of
from .resume import ResumedConversation
from .whole_tables import TableKeeper

MAX_OUTPUTS = 2**30
"""The bytes of outputs that one conversation may store."""
_MIN_BYTES_ON_DISK = 4096
_MAX_SHOWN_CHARS = 2000
_MAX_BYTES_HASHED_AT_ONCE = 8 * 2**20
_SPEAKER = {kind: name for name, kind in SPEAKERS.items()}


class Recorder:
    """The listener that writes a conversation to the store. It writes nothing before the first turn."""

    def __init__(
        self,
        writer: ConversationWriter,
        session: Session,
        artifacts: Artifacts,
        model: str,
        resumed: ResumedConversation | None,
        room: Callable[[], int] | None,
        project: ProjectLink | None = None,
        library: Sequence[StoredInput] = (),
        *,
        is_borrowed: bool = False,
    ) -> None:
        """If the session `is_borrowed`, the record is open already, and gets no files and no replies."""
        self._project, self._library, self._is_borrowed = project, library, is_borrowed
        self.writer, self._session, self._artifacts = writer, session, artifacts
        self._model, self._resumed = model, resumed
        self.turns = len(resumed.conversation.turns) if resumed else 0
        self.cells = len(resumed.conversation.cells) if resumed else 0
        self._outputs_size, self._replies_size = 0, tool_calls.MAX_REPLIES * is_borrowed
        self._whole_tables = TableKeeper(writer, session, room)
        self._has_begun = False
        self.steps, self.last_step = 0, ""
        """How many cells and direct calls the record has, and the id of the last."""
        self.input_hashes: dict[str, str | None] = {}
        """The sandbox's inputs that are in the record, each with its hash once that is known."""
        self._figures: dict[File, StoredFile] = {}
        self._tables: set[str] = set()
        self.column_names: set[str] = set()
        """The names of the inputs' columns."""
        self._kept: set[str] = set()
        self._hashers: list[threading.Thread] = []
        self._question: dict[str, object] = {}
        self._open_calls: list[ToolCall] = []
        self._budget: Budget | None = None

    @property
    def earlier_turns(self) -> list[Turn]:
        """The turns from before a resume that the model still sees."""
        if not (resumed := self._resumed):
            return []
        return [turn for at, turn in enumerate(resumed.conversation.turns) if at not in resumed.hidden]

    def on_question(
        self, question: str, profile: str, columns: Columns, budget: Budget, notes: Briefing
    ) -> None:
        """Hear that work on a question begins, ahead of its first message."""
        self._begin()
        self._add_new_inputs()
        if tables := {name: types for name, types in columns.items() if name not in self._tables}:
            self.writer.add("columns", tables=tables)
            self._tables.update(tables)
            self.column_names.update(*tables.values())
        self._question, self._budget = {"question": question, "profile": profile}, budget
        if notes.given or notes.withdrawn:
            self._question |= {
                "given_notes": list(map(asdict, notes.given)),
                "note_texts": notes.texts,
                "withdrawn_notes": notes.withdrawn,
                "provenance": notes.provenance,
            }

    def begin_turn(self) -> None:
        """Begin the turn of the latest question. Its message does this, if it has one."""
        self.writer.add("question", **self._question)
        self._question = {}
        self.turns += 1

    def on_user_cell(self, id: str, edits: int | None) -> None:
        """Hear that a turn begins which is one cell of the user's, ahead of its events."""
        self._begin()
        self._add_new_inputs()
        self.writer.add("question", question="", author="user", edits=edits)
        self.turns += 1
        self._open_calls = [ToolCall("run_code", "{}", id)]

    def end_user_cell(self, stopped_by: str | None) -> None:
        """Store the files and figures that the user gets from their cell."""
        self._whole_tables.wait()
        files = self._store_files(self._artifacts.recent)
        self.writer.add("files", files=list(map(asdict, files)), stopped_by=stopped_by)

    def add_check(self, turn: int, check: Check, second: Conversation) -> None:
        """Store the check of a turn's answer, with the sources that its `second` attempt has read."""
        from fumehood.projects.provenance import Provenance

        self._begin()
        inputs = tuple(each for each in second.inputs if each.name not in self.input_hashes)
        sources = Provenance.of_conversation(replace(second, inputs=inputs), self._session.policy)
        self.writer.add("check", turn=turn, **asdict(check), provenance=[sources.model_dump(mode="json")])

    def add_waiting_inputs(self) -> None:
        """Store the inputs that have been attached since the last turn, if there was one."""
        known = self._resumed.unchanged_inputs if self._resumed and not self._has_begun else self.input_hashes
        if self.turns and any(file.name not in known for file in self._session.runner.inputs):
            self._begin()
            self._add_new_inputs()

    def add_upload(self, file: File, content: Path) -> None:
        """Store an uploaded file at once. Other inputs are stored with the next question."""
        self._begin()
        self.input_hashes[file.name] = self.writer.add_upload(file, content, self.turns)

    def add_notes(self, notes: Iterable[Note]) -> None:
        """Store what the user was told with the latest question."""
        for note in notes:
            self.writer.add("note", **asdict(note))

    def store_figures(self) -> tuple[StoredFile, ...]:
        """Store the figures that were only shown, and return those that there was room for."""
        figures = self._artifacts.figures
        for stored in self._store_files(each for each in figures if each not in self._figures):
            self._figures[File(stored.name, stored.size)] = stored
        return tuple(each for each in map(self._figures.get, figures) if each and each.kept)

    def on_message(self, message: Message) -> None:
        """Hear of a message that was added to the history."""
        fields = asdict(message) | {"from": _SPEAKER[type(message)]}
        fields.pop("images", None)
        if isinstance(message, UserMessage) and message.is_question:
            # Only now: the messages that close a stopped question come first, and belong to that one.
            self.begin_turn()
        elif isinstance(message, AssistantMessage):
            self._open_calls = list(message.calls)
        elif isinstance(message, ToolMessage):
            self._open_calls = self._open_calls[1:]
        if self._budget and not self._question:
            fields["usage"] = asdict(self._budget.usage)
        self.writer.add("message", **fields)

    def on_event(self, event: Event) -> None:
        """Hear of an event of the work."""
        match event:
            case Code():
                self._whole_tables.wait()
                self._add_new_inputs(is_mid_turn=True)
                self.cells += 1
                call = self._open_calls[0]
                checkpoint = str(call.parse().get("checkpoint")).lower() != "false"
                cell = {"number": self.cells, "checkpoint": checkpoint}
                self.writer.add("cell", id=call.id, code=event.code, **cell)
                self.steps, self.last_step = self.steps + 1, call.id
            case Finished():
                self._add_result(event.result)
            case ToolUsed(origin="model"):
                call_id = self._open_calls[0].id
                fields = {"arguments": event.arguments, "ok": event.ok, "output": event.output}
                self.writer.add("call", id=call_id, tool=event.tool, **fields)
                self.steps, self.last_step = self.steps + 1, call_id
            case Answered():
                self._whole_tables.wait()
                self._add_answer(event.answer)

    def record_tool_call(self, call: GateCall, proceed: Invoke) -> Generator[bytes, None, None]:
        """Pass on a call from code as `ToolMiddleware`, and store its reply for a replay."""
        entry: dict[str, object] = {"cell": self.cells, "key": tool_calls.key_of(call, self.writer.hide)}
        size = 0
        try:
            with contextlib.closing(proceed(call)) as pieces, self.writer.content() as content:
                yield (kind := next(pieces))
                for piece in pieces:
                    size += len(piece)
                    if self._replies_size + size <= tool_calls.MAX_REPLIES:
                        content.write(piece)
                    yield piece
                entry["format"] = kind.decode()
                if self._replies_size + size <= tool_calls.MAX_REPLIES:
                    entry["reply"] = content.keep()
                    self._replies_size += max(size, _MIN_BYTES_ON_DISK)
        except BaseException as error:
            entry |= {"error": call.error or f"{call.tool} failed.", "denied": isinstance(error, CallDenied)}
            raise
        finally:
            arguments = head_and_tail(call.format_arguments(self._session.gate.redactor), _MAX_SHOWN_CHARS)
            self.writer.add("reply", tool=call.tool[:_MAX_SHOWN_CHARS], arguments=arguments, **entry)

    def wait(self) -> None:
        """Wait for what is being stored in the background. Call this before the sandbox closes."""
        self._whole_tables.wait()
        self.wait_for_hashes()

    def wait_for_hashes(self) -> None:
        """Wait until the large inputs are hashed."""
        for hasher in self._hashers:
            hasher.join()

    def _add_answer(self, answer: Answer) -> None:
        hide, claims = self.writer.hide, answer.evidence
        if (text := hide(answer.text)) != answer.text:
            moved = ((claim, len(hide(answer.text[: claim.start]))) for claim in claims)
            claims = [
                replace(claim, start=start, end=start + len(claim.text))
                for claim, start in moved
                if text.startswith(claim.text, start)
            ]
        notes = {name: list(map(asdict, getattr(answer, name))) for name in ("given_notes", "proposed_notes")}
        self.writer.add(
            "answer",
            text=answer.text,
            limit=answer.limit,
            stopped_by=answer.stopped_by,
            claims=list(map(asdict, claims)),
            unsupported=answer.unsupported,
            flags=list(map(asdict, answer.flags)),
            files=list(map(asdict, self._store_files(answer.files))),
            usage=asdict(answer.usage),
            **{name: each for name, each in notes.items() if each},
        )

    def _begin(self) -> None:
        if self._has_begun:
            return
        if self._is_borrowed:
            self.writer.add("session", **asdict(replace(setup_of(self._session.gate), model=self._model)))
            self._has_begun = True
            return
        gate, runner = self._session.gate, self._session.runner
        setup = replace(setup_of(gate), model=self._model, backend=runner.backend, image=runner.image)
        if resumed := self._resumed:
            self.writer.open()
            self._continue(resumed)
            setup = replace(setup, hidden=tuple(resumed.hidden), barred=tuple(resumed.barred))
        else:
            self.writer.create(gate.caller.name, project=self._project)
            for each in self._library:
                self.writer.add_library_file(each, runner.staged / each.name)
                self.input_hashes[each.name] = each.sha256
        self.writer.add("session", **asdict(setup))
        self._has_begun = True

    def _continue(self, resumed: ResumedConversation) -> None:
        earlier = resumed.conversation
        if actions := earlier.actions:
            self.steps, self.last_step = len(actions), actions[-1].id
        self.input_hashes = dict(resumed.unchanged_inputs)
        self.column_names.update(*earlier.columns.values())
        files = [file for cell in earlier.cells for file in cell.files if file.kept]
        files += [file for turn in earlier.turns for file in turn.files if file.kept]
        self._kept = {file.sha256 for file in files}
        self._outputs_size = sum({file.sha256: file.size for file in files}.values())
        for reply in {call.reply for cell in earlier.cells for call in cell.calls if call.reply}:
            with contextlib.suppress(OSError):
                self._replies_size += (earlier.folder / CONTENTS / reply).stat().st_size

    def _add_result(self, result: Result) -> None:
        names = ("status", "state", "stdout", "stderr", "text", "displays", "notes", "duration")
        self.writer.add(
            "result",
            cell=self.cells,
            **{name: getattr(result, name) for name in names},
            error=result.error and asdict(result.error),
            files=list(map(asdict, self._store_files(result.files))),
            order=order_of(result, self.writer.hide),
        )
        self._whole_tables.keep(self.cells, result)

    def _store_files(self, files: Iterable[File]) -> list[StoredFile]:
        entries = []
        for file in () if self._is_borrowed else files:
            # An agent that is closed in mid-question has lost its outputs.
            with contextlib.suppress(FumehoodError, OSError), self._artifacts.peek(file.name) as content:
                sha256 = sha256_of(content)
                if sha256 not in self._kept and self._outputs_size + file.size <= MAX_OUTPUTS:
                    content.seek(0)
                    self._kept.add(self.writer.keep(content))
                    self._outputs_size += file.size
                entries.append(StoredFile(**asdict(file), sha256=sha256, kept=sha256 in self._kept))
        return entries

    def _add_new_inputs(self, *, is_mid_turn: bool = False) -> None:
        room, later = _MAX_BYTES_HASHED_AT_ONCE, []
        for file in () if self._is_borrowed else self._session.runner.inputs:
            if file.name not in self.input_hashes:
                self.input_hashes[file.name] = None
                path = self._session.runner.input_paths.get(file.name)
                self.writer.add("input", **asdict(file), path=path, turn=self.turns - is_mid_turn)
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
        """Record the hash of the sandbox's copy of each input. One that has no path is stored whole."""
        runner = self._session.runner
        for name in names:
            with contextlib.suppress(FumehoodError, OSError), runner.open_input(name) as content:
                digest = sha256_of if runner.input_paths.get(name) else self.writer.keep
                self.input_hashes[name] = sha256 = digest(content)
                self.writer.add("hash", name=name, sha256=sha256)
