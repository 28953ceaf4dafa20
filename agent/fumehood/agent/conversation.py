"""A conversation in progress: a session, a model, the history, and the listeners that follow them."""

import os
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any, BinaryIO, Protocol, Self

from fumehood.events import Answered, Event
from fumehood.models.client import Model
from fumehood.models.messages import Message, Request
from fumehood.models.settings import resolve_endpoint
from fumehood.policy import Policy
from fumehood.policy.caller import local_user
from fumehood.privacy import withholding
from fumehood.session.artifacts import Artifacts
from fumehood.session.permissions import secret_hider
from fumehood.session.session import Session
from fumehood.store import ConversationStore
from fumehood.tools.context import Approver, CallContext
from fumehood_sandbox.errors import FumehoodError, UsageError
from fumehood_sandbox.files.inputs import UploadedFile
from fumehood_sandbox.result import File
from fumehood_sandbox.runtime.describe import describe_inputs

from . import prompt
from .budget import Budget
from .checker import AnswerChecker
from .dispatcher import Dispatcher, tools_for_model
from .history import History
from .loop import Loop
from .output_type import OutputType
from .profiles import Columns, TableProfiles
from .recorder import Recorder
from .replay.policy import policy_for
from .resume import ResumedConversation
from .snapshots import SnapshotSaver

_WIND_DOWN_SECONDS = 15.0
# A cell's own clock ends it first, unless that stood still for a tool or an approval.
_OVERTIME_SECONDS = 1.0


class Listener(Protocol):
    """Follows a conversation. It hears of each thing before the user does."""

    def on_question(self, question: str, profile: str, columns: Columns, budget: Budget) -> None:
        """Hear that work on a question begins, ahead of its first message."""

    def on_message(self, message: Message) -> None:
        """Hear of a message that was added to the history."""

    def on_event(self, event: Event) -> None:
        """Hear of an event of the work, of which `Answered` is the last."""


class ActiveConversation:
    """Answers one question after another. The public `Agent`, the command line and the server all use it."""

    def __init__(
        self,
        policy: Policy,
        *,
        record: bool,
        resume: str | None = None,
        store: ConversationStore | None = None,
        caller: str | None = None,
        model: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        api: str | None = None,
        model_options: Mapping[str, object] | None = None,
        instructions: str | None = None,
        tool_choice: str | None = None,
        explain: Callable[[FumehoodError], str] = str,
        room: Callable[[], int] | None = None,
        **session_options: Any,
    ) -> None:
        """Check the settings, and read the conversation to resume. No sandbox starts yet.

        Most arguments are those of `Agent`.

        Args:
            policy: The policy, narrowed to the caller's role.
            record: Whether to write the conversation to `store`.
            explain: Puts an error into words, where the user reads of it in an answer or an event.
            room: Returns how many more bytes the owner may store. A snapshot stays within that.
            session_options: Further arguments of `Session`.
        """
        store = store or ConversationStore()
        self._instructions, self._tool_choice, self._explain = instructions, tool_choice or "auto", explain
        self._unannounced: list[File] = []
        self._busy = threading.Lock()
        self._budget: Budget | None = None
        self._is_closed = False
        self.resumed: ResumedConversation | None = None
        self._recorder: Recorder | None = None
        self._saver: SnapshotSaver | None = None
        with ExitStack() as parts:
            if resume is not None:
                resume = store.find(resume, caller=caller or local_user())
                if record:
                    parts.enter_context(store.locked(resume))
                self.resumed = ResumedConversation(store.load(resume))
                policy = policy_for(self.resumed.conversation, policy)
            endpoint = resolve_endpoint(policy, model=model, base_url=base_url, api_key=api_key, api=api)
            # The record closes after the sandbox, so that a question which is stopped by closing is stored.
            after_sandbox = parts.enter_context(ExitStack())
            self.session = Session(policy, caller=caller, secrets=[endpoint.api_key or ""], **session_options)
            parts.callback(self.session.close)
            self.tools = tools_for_model(self.session.gate)
            self._check_arguments()
            self._model = parts.enter_context(closing(Model(endpoint, policy.model, model_options)))
            self.artifacts = parts.enter_context(closing(Artifacts(self.session)))
            if record:
                writer = store.writer(resume, secret_hider(self.session.gate))
                after_sandbox.callback(writer.close)
                self._recorder = Recorder(writer, self.session, self.artifacts, endpoint.model, self.resumed)
                parts.callback(self._recorder.wait_for_hashes)
                # Without agent.store, the server's record is temporary, and is not meant to last a sleep.
                if policy.agent.store:
                    self._saver = SnapshotSaver(self.session, self._recorder, self.resumed, room, explain)
            self._parts = parts.pop_all()
        self._listeners: list[Listener] = [each for each in (self._recorder, self._saver) if each]
        self._history = History([listener.on_message for listener in self._listeners])
        # The cache holds values from the data, so it is used only where conversations are stored for good.
        cache = store.catalog_cache(self.session.caller.name) if record and policy.agent.store else None
        self._profiles = TableProfiles(self.session, cache)
        self._needs_restoring = self.resumed is not None

    @property
    def id(self) -> str | None:
        """The id under which it is stored from its first question on, or None if it is not recorded."""
        return self._recorder.writer.id if self._recorder else None

    @property
    def is_stored(self) -> bool:
        """Whether its record exists yet."""
        return bool(self._recorder and self._recorder.writer.exists)

    @property
    def is_record_broken(self) -> bool:
        """Whether writing has failed, so that the record lacks some of the conversation."""
        return bool(self._recorder and self._recorder.writer.is_broken)

    def start(self) -> None:
        """Start the sandbox, and load the model if it is built in. A failure closes the conversation."""
        with self._closed_on_failure():
            self.session.start()
            self._model.load()

    def restore(self, context: CallContext) -> None:
        """Bring back a resumed conversation's messages and variables. Only the first call does anything."""
        if not (self.resumed and self._needs_restoring):
            return
        self._needs_restoring = False
        with self._closed_on_failure():  # Half a conversation would pass for the whole.
            self.resumed.restore(self.session, self.artifacts, self._history, context)
        stored = self.resumed.conversation
        profiles = (turn.profile for at, turn in enumerate(stored.turns) if at not in self.resumed.hidden)
        self._profiles.resume(self.resumed.described, profiles)
        new = {each.name for each in stored.inputs if stored.turns and each.turn == len(stored.turns)}
        self._unannounced += [file for file in self.session.runner.inputs if file.name in new]

    def ask(
        self, question: str, budget: Budget, approver: Approver | None, output: OutputType | None = None
    ) -> Generator[Event, None, None]:
        """Work on a question, yielding events up to `Answered`. Closing the generator stops the work."""
        with self._turn(budget):
            self.restore(CallContext("model", approver))
            self._model.load()
            policy, request = self.session.policy, self._request()
            text = self._begin_question(question, budget, output)
            notes = self.resumed.take_notes_for_user() if self.resumed else []
            if self._recorder:
                self._recorder.add_notes(notes)
            with budget.token.with_timeout(policy.agent.max_time + _OVERTIME_SECONDS) as cancel:
                checker = AnswerChecker(self.session, self.artifacts, self._history, cancel)
                dispatcher = Dispatcher(
                    self.session,
                    CallContext("model", approver, cancel),
                    self.artifacts,
                    self._history,
                    checker,
                    budget,
                    question=text,
                    window=self._model.window,
                    middleware=self._recorder.record_tool_call if self._recorder else None,
                )
                loop = Loop(
                    policy, self._model, dispatcher, self._history, checker, budget, output, self._explain
                )
                with closing(loop.run(request)) as events:
                    while not isinstance(event := next(events), Answered):
                        yield self._announce(event)
            text = withholding.with_results(event.answer.text, dispatcher.withheld)
            answer = replace(event.answer, text=text, files=self.artifacts.recent, usage=budget.usage)
            self._announce(Answered(answer))
            # After the answer is stored, and before the user has it, so that a kill then loses nothing.
            notes += self._saver.save_after_question(budget.token) if self._saver else []
        # Outside the turn, so that a caller who stops reading here can ask again.
        yield Answered(replace(answer, notes=[note.text for note in notes]))

    def interrupt(self) -> None:
        """End the current question as `cancelled`. Safe from another thread or a signal handler."""
        if budget := self._budget:
            budget.token.set()

    def upload(self, source: str | os.PathLike[str] | bytes, name: str | None = None) -> list[File]:
        """Attach inputs. The model and the record learn of them with the next question."""
        self.check_open()
        files = self.session.runner.upload(source, name)
        self._unannounced += files
        self.artifacts.rename_clashing_figures()
        return files

    def upload_and_record(self, file: File, content: UploadedFile) -> None:
        """Attach a file that a remote caller has sent, and store it at once."""
        self.upload(content, file.name)
        if self._recorder:
            self._recorder.add_upload(file, content.file)

    def open_output(self, name: str) -> BinaryIO:
        """Open a file that the code wrote, or a figure that it showed."""
        self.check_open()
        return self.artifacts.open(name)

    def check_open(self) -> None:
        """Raise a `UsageError` if the conversation has been closed."""
        if self._is_closed:
            raise UsageError("This agent is closed. Ask and download inside its `with` block.")

    def close(self, *, save: bool = True) -> None:
        """Stop any work, save what the snapshot lacks, and destroy the sandbox with its outputs."""
        was_closed, self._is_closed = self._is_closed, True
        self.interrupt()
        with self._parts:
            if self._saver and save and not was_closed:
                self._saver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _announce(self, event: Event) -> Event:
        for listener in self._listeners:
            listener.on_event(event)
        return event

    def _begin_question(self, question: str, budget: Budget, output: OutputType | None) -> str:
        """Add the question to the history, with the profile of any new files, and return that text."""
        uploads, self._unannounced = self._unannounced, []
        window = self._model.window
        profile = self._profiles.describe_new(question, window, budget.token) if self._runs_code else ""
        text = prompt.question(question, uploads, profile, output.text if output else None)
        for listener in self._listeners:
            listener.on_question(question, profile, self._profiles.columns, budget)
        if self.id and self.is_stored:
            self._profiles.catalog.save(self.id)
        note = self.resumed.take_note_for_model() if self.resumed else ""
        self._history.begin_question(f"{note}\n\n{text}" if note else text, asked=question, profile=profile)
        self.artifacts.begin_question()
        return text

    @property
    def _runs_code(self) -> bool:
        return "run_code" in self.session.gate.for_model

    def _request(self) -> Request:
        """Return what each request for a question holds, apart from the messages."""
        policy, is_brief = self.session.policy, self._model.window <= prompt.SMALL_WINDOW
        inputs = self.session.runner.inputs if self._runs_code else []
        system = prompt.system(
            self.session.describe(brief=is_brief, with_inputs=False) if self._runs_code else prompt.NO_CODE,
            policy.agent.instructions,
            self._instructions,
            withholds=withholding.withholds_values(policy),
            brief=is_brief,
        )
        preface = describe_inputs(inputs) if inputs else ""
        needs_code = bool(inputs or (self._runs_code and policy.datasets))
        return Request(system, (), self.tools, self._tool_choice, needs_code=needs_code, preface=preface)

    @contextmanager
    def _closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _turn(self, budget: Budget) -> Iterator[None]:
        previous = self._budget
        if not self._busy.acquire(timeout=_WIND_DOWN_SECONDS if previous and previous.cancelled else 0):
            raise UsageError(
                "This agent is still working on a question. Finish or close that stream first, "
                "or use one agent for each conversation."
            )
        try:
            self._budget = budget
            self.check_open()
            yield
        finally:
            self._budget = None
            self._busy.release()

    def _check_arguments(self) -> None:
        if not isinstance(self._instructions, str | None):
            raise UsageError("instructions must be text.")
        gate = self.session.gate
        choices = ["auto", "none", *(["required"] if self.tools else []), *gate.for_model]
        if self._tool_choice not in choices:
            is_for_code = any(tool.name == self._tool_choice for tool in gate.for_code)
            raise UsageError(
                f"tool_choice must be one of {', '.join(choices)}, not {self._tool_choice!r}."
                + (" Add it to the policy's tools.direct." if is_for_code else "")
            )


def check_question(question: object) -> None:
    """Raise a `UsageError` unless the question is text that says something."""
    if not isinstance(question, str) or not question.strip():
        raise UsageError("The question must be text, and not empty.")
