"""All that an agent needs of records: its id, its resume, and its recorder."""

from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path

from fumehood.events import Answer, Event
from fumehood.policy import Policy
from fumehood.policy.caller import local_user
from fumehood.session.artifacts import Deliverables
from fumehood.session.sandbox import Sandbox
from fumehood.store import folders
from fumehood.store.reader import load
from fumehood.store.writer import Journal
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.result import File

from .budget import Budget
from .history import History
from .profiles import Introductions
from .recorder import Recorder
from .replay.policy import in_role_of, secret_hider
from .resume import Resumption


class Keeping:
    """Made before the sandbox, so that a resume which is refused costs none.

    `held` is the folder of a record that the server holds for a caller. It is resumed, and always written.
    """

    def __init__(
        self,
        policy: Policy,
        *,
        wanted: bool = True,
        resume: str | None = None,
        caller: str | None = None,
        held: Path | None = None,
    ) -> None:
        if not isinstance(wanted, bool):
            raise UsageError("store must be True or False. To choose the folder, set FUMEHOOD_HOME.")
        self.policy = policy
        """Narrowed to the role of a resumed conversation."""
        self.resumed: Resumption | None = None
        self._recorder: Recorder | None = None
        self._is_rebuilt = False
        folder = held or (
            folders.root() / folders.new_id()
            if resume is None
            else folders.find(resume, caller=caller or local_user())
        )
        self._journal = Journal(folder) if held or (wanted and policy.agent.store) else None
        if held or resume is not None:
            with ExitStack() as undo:
                if self._journal:
                    undo.callback(self._journal.close)
                    self._journal.lock()
                self.resumed = Resumption(load(folder))
                self.policy = in_role_of(self.resumed.conversation, policy)
                undo.pop_all()

    @property
    def id(self) -> str | None:
        return self._journal.folder.name if self._journal else None

    @property
    def is_stored(self) -> bool:
        return bool(self._journal and self._journal.exists)

    @property
    def is_broken(self) -> bool:
        return bool(self._journal and self._journal.is_broken)

    def serve(
        self,
        sandbox: Sandbox,
        deliverables: Deliverables,
        history: History,
        introductions: Introductions,
        model: str,
    ) -> None:
        self._sandbox, self._deliverables = sandbox, deliverables
        self._history, self._introductions = history, introductions
        if self._journal:
            self._journal.hide = secret_hider(sandbox._gate)
            self._recorder = Recorder(self._journal, sandbox, deliverables, model, self.resumed)
            history.on_add = self._recorder.message

    def rebuild(self) -> None:
        """Of a resumed conversation, the variables and the messages. Only the first call does anything."""
        if self.resumed and not self._is_rebuilt:
            self._is_rebuilt = True
            self.resumed.rebuild(self._sandbox, self._deliverables, self._history)
            self._introductions.made.update(self.resumed.introduced)

    def stop_rebuilding(self) -> None:
        if self.resumed:
            self.resumed.cancelled.set()
            self._sandbox.interrupt()

    def keep_upload(self, file: File, content: Path) -> None:
        if self._recorder:
            self._recorder.keep_upload(file, content)

    def begin_question(self, text: str, asked: str, profile: str, budget: Budget) -> None:
        """`text` is what the model gets."""
        if self._recorder:
            self._recorder.begin_question(asked, profile, self._introductions.columns, budget)
        note = self.resumed.take_note() if self.resumed else ""
        self._history.begin_question(f"{note}\n\n{text}" if note else text, asked=asked, profile=profile)

    def follow(self, work: Generator[Event, None, Answer]) -> Generator[Event, None, Answer]:
        return self._recorder.follow(work) if self._recorder else work

    def answer(self, answer: Answer) -> None:
        if self._recorder:
            self._recorder.answer(answer)

    def settle(self) -> None:
        """Wait for the hashes of large inputs, which need the sandbox's copies."""
        if self._recorder:
            self._recorder.close()

    def close(self) -> None:
        if self._journal:
            self._journal.close()
