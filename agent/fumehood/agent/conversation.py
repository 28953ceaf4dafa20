"""A conversation in progress: a session, a model, the history, and the listeners that follow them."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, BinaryIO, Self

from fumehood.events import Answered, Checked, Event
from fumehood.models.client import Model
from fumehood.models.settings import Endpoint, resolve_endpoint
from fumehood.policy import Policy
from fumehood.policy.caller import Caller, local_user
from fumehood.session.artifacts import Artifacts
from fumehood.session.permissions import secret_hider
from fumehood.session.session import Session
from fumehood.store import ConversationStore
from fumehood.store.conversation import Conversation, Note, Turn
from fumehood.store.store import temporary_store
from fumehood.tools.context import Approver, CallContext
from fumehood_sandbox.errors import FumehoodError, ModelError, UsageError
from fumehood_sandbox.files.inputs import Input, PathLike, UploadedFile
from fumehood_sandbox.result import File, Finished
from fumehood_sandbox.runtime.cancellation import CancellationToken

from . import second_attempt
from .branch import BranchPoint, as_stored, branch_point, branching, checkable_turn
from .budget import Budget
from .dispatcher import tools_for_model
from .history import History
from .output_type import OutputType
from .profiles import TableProfiles
from .projects import ConversationProject, find_project, open_projects
from .questions import Questions
from .recorder import Recorder
from .replay.policy import policy_for
from .resume import ResumedConversation
from .snapshots import SnapshotSaver
from .user_cells import UserCells, check_cell

if TYPE_CHECKING:
    from fumehood.projects.projects import Projects

_WIND_DOWN_SECONDS = 15.0


class ActiveConversation:
    """Takes one turn after another. The public `Agent`, the command line and the server all use it."""

    def __init__(
        self,
        policy: Policy,
        *,
        record: bool,
        resume: str | None = None,
        store: ConversationStore | None = None,
        files: Iterable[PathLike] = (),
        copies: Iterable[Input] = (),
        project: str | None = None,
        projects: "Projects | None" = None,
        databases: Iterable[str] = (),
        caller: str | None = None,
        model: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        api: str | None = None,
        model_options: Mapping[str, object] | None = None,
        needs_model: bool = True,
        instructions: str | None = None,
        tool_choice: str | None = None,
        tools: Iterable[object] = (),
        explain: Callable[[FumehoodError], str] = str,
        room: Callable[[], int] | None = None,
        **session_options: Any,
    ) -> None:
        """Check the settings, and read the conversation to resume. No sandbox starts yet.

        Most arguments are those of `Agent`.

        Args:
            policy: The policy, narrowed to the caller's role.
            record: Whether to write the conversation to `store`. Otherwise its record is only in memory.
            copies: Another sandbox's inputs, to use in place of the resumed conversation's own.
            projects: Where to find the project. By default the conversation opens the home's by itself.
            databases: The policy's databases that stay usable in a project which has not chosen them.
            needs_model: False puts off loading the model, or failing for lack of one, until a question.
            explain: Puts an error into words, where the user reads of it in an answer or an event.
            room: Returns how many more bytes the owner may store. A snapshot stays within that.
            session_options: Further arguments of `Session`.
        """
        self._store = store = store or ConversationStore()
        session_options |= {"caller": caller, "tools": list(tools) if isinstance(tools, Iterator) else tools}
        address = {"model": model, "base_url": base_url, "api_key": api_key, "api": api}
        asking = {"model_options": model_options, "instructions": instructions, "tool_choice": tool_choice}
        others = {"explain": explain, "projects": projects, "databases": (databases := list(databases))}
        self._options: dict[str, Any] = session_options | address | asking | others
        """The arguments that a branch inherits."""
        self._is_recorded, self._needs_model = record, needs_model
        self._busy = threading.Lock()
        self._budget: Budget | None = None
        self._is_closed = False
        self._output: OutputType | None = None
        """The type of the last answer, which a check asks for again."""
        self.resumed: ResumedConversation | None = None
        self.project: ConversationProject | None = None
        with ExitStack() as parts:
            if resume is not None:
                resume = store.find(resume, caller=caller or local_user())
                if record:
                    parts.enter_context(store.locked(resume))
                self.resumed = ResumedConversation(store.load(resume), copies)
                policy = policy_for(self.resumed.conversation, policy)
            stored = self.resumed.conversation if self.resumed else None
            if project is not None or (stored and stored.project):
                projects = projects or parts.enter_context(open_projects(policy))
                member = Caller(caller or local_user(), policy.role)
                self.project = find_project(projects, member, project, stored, databases)
                policy = self.project.narrow(policy, databases)
                session_options["copies"] = self.project.inputs
            endpoint = _endpoint_or_error(policy, address, needs_model)
            # The record closes after the sandbox, so that a question which is stopped by closing is stored.
            after_sandbox = parts.enter_context(ExitStack())
            secrets = [endpoint.api_key or ""] if isinstance(endpoint, Endpoint) else []
            self.session = session = Session(policy, files=files, secrets=secrets, **session_options)
            parts.callback(session.close)
            self.tools = tools_for_model(session.gate)
            self._model: Model | ModelError
            if isinstance(endpoint, Endpoint):
                self._model = parts.enter_context(closing(Model(endpoint, policy.model, model_options)))
                model = endpoint.model
            else:
                self._model, model = endpoint, stored.model if stored else ""
            self.artifacts = parts.enter_context(closing(Artifacts(session)))
            writer = (store.writer if record else store.memory_writer)(resume, secret_hider(session.gate))
            after_sandbox.callback(writer.close)
            self._recorder = recorder = Recorder(
                writer,
                session,
                self.artifacts,
                model,
                self.resumed,
                room,
                project=self.project.link if self.project else None,
                library=self.project.recorded_files(session) if self.project else (),
            )
            if record:
                parts.callback(recorder.wait)
            # Without agent.store, the server's record is temporary, and is not meant to last a sleep.
            is_lasting = record and policy.agent.store
            self._saver = SnapshotSaver(session, recorder, self.resumed, room, explain, is_on=is_lasting)
            self._history = History([recorder.on_message])
            # The cache holds values from the data, so only conversations that are stored for good use it.
            cache = store.catalog_cache(session.caller.name) if is_lasting else None
            profiles = TableProfiles(session, cache, self.project.catalog() if self.project else None)
            self._questions = Questions(
                session,
                self.artifacts,
                self._history,
                recorder,
                profiles,
                self.tools,
                instructions,
                tool_choice or "auto",
                explain,
                project=self.project.open if self.project else None,
            )
            self._cells = UserCells(session, self.artifacts, self._history, recorder)
            self._parts = parts.pop_all()
        self._needs_restoring = self.resumed is not None

    @property
    def id(self) -> str | None:
        """The id under which it is stored from its first turn on, or None if it is not recorded."""
        return self._recorder.writer.id if self._is_recorded else None

    @property
    def is_stored(self) -> bool:
        """Whether its record exists yet."""
        return self._is_recorded and self._recorder.writer.exists

    @property
    def is_record_broken(self) -> bool:
        """Whether writing has failed, so that the record lacks some of the conversation."""
        return self._recorder.writer.is_broken

    def recorded(self) -> AbstractContextManager[Conversation]:
        """Provide the conversation so far, as it is recorded."""
        return as_stored(self._store, self._recorder)

    def turns(self) -> tuple[Turn, ...]:
        """Return the turns so far, as they are recorded."""
        with self.recorded() as stored:
            return stored.turns

    def start(self) -> None:
        """Start the sandbox, and load the model if it is built in. A failure closes the conversation."""
        with self._closed_on_failure():
            self.session.start()
            if self._needs_model:
                self._loaded_model()

    def restore(self, context: CallContext) -> None:
        """Bring back a resumed conversation's messages and variables. Only the first call does anything."""
        if not (self.resumed and self._needs_restoring):
            return
        self._needs_restoring = False
        with self._closed_on_failure():  # Half a conversation would pass for the whole.
            self.resumed.restore(self.session, self.artifacts, self._history, context)
        self._questions.profiles.resume(self.resumed.described, self.resumed.profiles)
        new = self.resumed.unannounced
        self._questions.unannounced += [file for file in self.session.runner.inputs if file.name in new]

    def ask(
        self,
        question: str,
        budget: Budget,
        approver: Approver | None,
        output: OutputType | None = None,
        *,
        note: str = "",
    ) -> Generator[Event, None, None]:
        """Work on a question, yielding events up to `Answered`. Closing the generator stops the work.

        The model reads `note` ahead of the question.
        """
        with self._turn(budget):
            self.restore(CallContext("model", approver))
            model, self._output = self._loaded_model(), output
            self._saver.save_after_turn(budget.token)
            news = self.resumed.take_note_for_model() if self.resumed else ""
            text = self._questions.begin(question, model.window, budget, output, news=news, note=note)
            notes = self._on_turn()
            if self.id and self.is_stored:
                self._questions.profiles.catalog.save(self.id)
            with closing(self._questions.answer(text, model, budget, approver, output)) as events:
                while not isinstance(event := self._announce(next(events)), Answered):
                    yield event
            # After the answer is stored, and before the user has it, so that a kill then loses nothing.
            notes += self._saver.save_after_turn(budget.token)
        # Outside the turn, so that a caller who stops reading here can ask again.
        yield Answered(replace(event.answer, notes=[note.text for note in notes]))

    def run(
        self, code: str, budget: Budget, approver: Approver | None, *, edits: int | None = None
    ) -> Generator[Event, None, None]:
        """Run the user's own cell as a turn, yielding events up to `Finished`. No model takes part.

        `edits` is the number of the cell of which it is an edit.
        """
        with self._turn(budget):
            check_cell(code, edits, cells=self._recorder.cells)
            self.restore(CallContext("model", approver))
            self._saver.save_after_turn(budget.token)
            cell_id = self._cells.begin(code, edits)
            notes = self._on_turn()
            with closing(
                self._cells.run(cell_id, code, CallContext("user", approver, budget.token))
            ) as events:
                while not isinstance(event := self._announce(next(events)), Finished):
                    yield event
            result = event.result
            self._recorder.end_user_cell(budget.stopped_by if result.status == "cancelled" else None)
            notes += self._saver.save_after_turn(budget.token)
        yield Finished(replace(result, notes=[*result.notes, *(note.text for note in notes)]))

    def check(self, budget: Budget, approver: Approver | None) -> Generator[Event | Checked, None, None]:
        """Attempt the last question again from the state before it, yielding events up to `Checked`."""
        with self._turn(budget):
            self.restore(CallContext("model", approver))
            with as_stored(self._store, self._recorder) as stored:
                turn = stored.turns[index := checkable_turn(stored)]
                if why := self.resumed and self.resumed.hidden.get(index):
                    raise UsageError(f"That answer is kept from the model: {why}. Ask again, and check that.")
                model = self._loaded_model()
                self.session.gate.audit.record("check", conversation=self.id, turn=index)
                point, context = (
                    BranchPoint(index, with_waiting=True),
                    CallContext("model", approver, budget.token),
                )
                source = self.session.temporary_source
                other = self._open_branch(
                    stored, point, context, record=False, source=source, holds_tables=False
                )
            with other:
                check = yield from second_attempt.check(
                    turn.question,
                    second_attempt.Attempt.of(turn),
                    lambda note: other.ask(turn.question, budget, approver, self._output, note=note),
                    model,
                    self.session,
                    budget,
                )
                if check.limit != "cancelled":
                    with other.recorded() as second:
                        self._recorder.add_check(index, check, second)
        yield Checked(check)

    def branch(self, turn: int | None, before: int | None, context: CallContext) -> Self:
        """Start a new conversation from the state after `turn`, ahead of `before`, or by default as it is."""
        self.check_open()
        with ExitStack() as parts:
            with ExitStack() as idle:
                if is_idle := self._busy.acquire(blocking=False):
                    idle.callback(self._busy.release)
                    self.restore(context)
                    self._recorder.add_waiting_inputs()
                stored = parts.enter_context(as_stored(self._store, self._recorder))
                point = branch_point(stored, turn, before, running=not is_idle)
                if is_idle and point.turns == len(stored.turns):
                    self._saver.save(context.cancel, stored.folder)
            return self._open_branch(stored, point, context, record=self._is_recorded)

    def interrupt(self, by: str = "user") -> None:
        """End the current work as `cancelled`. Safe from another thread or a signal handler."""
        if budget := self._budget:
            budget.stop(by)

    def upload(self, source: str | os.PathLike[str] | bytes, name: str | None = None) -> list[File]:
        """Attach inputs. They are recorded with the next turn, and announced with the next question."""
        self.check_open()
        files = self.session.runner.upload(source, name)
        self._questions.unannounced += files
        self.artifacts.rename_clashing_figures()
        return files

    def upload_and_record(self, file: File, content: UploadedFile) -> None:
        """Attach a file that a remote caller has sent, and store it at once."""
        self.upload(content, file.name)
        self._recorder.add_upload(file, content.file)

    def open_output(self, name: str) -> BinaryIO:
        """Open a file that the code wrote, or a figure that it showed."""
        self.check_open()
        return self.artifacts.open(name)

    def check_open(self) -> None:
        """Raise a `UsageError` if the conversation has been closed."""
        if self._is_closed:
            raise UsageError("This agent is closed. Ask and download inside its `with` block.")

    def close(self, *, save: bool = True, by: str = "shutdown") -> None:
        """Stop any work, save what the snapshot lacks, and destroy the sandbox with its outputs."""
        was_closed, self._is_closed = self._is_closed, True
        self.interrupt(by)
        with self._parts:
            if save and not was_closed:
                self._saver.save(CancellationToken())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_branch(
        self, stored: Conversation, point: BranchPoint, context: CallContext, *, record: bool, **changes: Any
    ) -> Self:
        """Start a conversation from this point. Unless it is recorded, all of it is deleted as it closes."""
        with ExitStack() as cleanup:
            store = self._store if record else cleanup.enter_context(temporary_store())
            with branching(store, stored, point, self.session.gate.audit, is_temporary=not record) as id:
                options: dict[str, Any] = (
                    self._options | changes | {"copies": self.session.runner.input_copies}
                )
                other = type(self)(self.session.policy, record=record, resume=id, store=store, **options)
                other.start()
                other.restore(context)
            other.session.on_close(cleanup.pop_all().close)
        return other

    def _announce(self, event: Event) -> Event:
        """Pass an event to the listeners, which hear of it before the user does."""
        self._recorder.on_event(event)
        self._saver.on_event(event)
        return event

    def _on_turn(self) -> list[Note]:
        """Tell the listeners that a turn has begun. Return what the user has yet to hear of a resume."""
        self._saver.on_turn()
        self._recorder.add_notes(notes := self.resumed.take_notes_for_user() if self.resumed else [])
        return notes

    def _loaded_model(self) -> Model:
        if isinstance(self._model, ModelError):
            raise self._model
        self._model.load()
        return self._model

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


def _endpoint_or_error(
    policy: Policy, address: Mapping[str, str | None], is_needed: bool
) -> Endpoint | ModelError:
    try:
        return resolve_endpoint(policy, **address)
    except ModelError as error:
        if is_needed:
            raise
        return error
