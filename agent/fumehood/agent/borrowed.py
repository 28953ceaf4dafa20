"""A turn of a conversation whose session and history belong to the caller, and outlast it."""

from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass

from fumehood.events import Event
from fumehood.evidence import PROFILE
from fumehood.models.client import Model
from fumehood.session.artifacts import Artifacts
from fumehood.session.session import Session
from fumehood.store.writer import ConversationWriter
from fumehood.tools.context import Approver
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.result import File

from .budget import Budget
from .dispatcher import tools_for_model
from .functions import NO_FUNCTIONS, Functions
from .history import History
from .output_type import OutputType
from .profiles import TableProfiles
from .questions import Questions
from .recorder import Recorder


@dataclass(frozen=True, kw_only=True)
class TurnRequest:
    """What the caller asks for in one turn."""

    question: str | None
    """None goes on with the last question, once the history has the results of its pending calls."""
    instructions: str | None = None
    tool_choice: str = "auto"
    output: OutputType | None = None
    functions: Functions = NO_FUNCTIONS
    has_sandbox: bool = True
    """Whether the model gets the session's tools. Without them, no sandbox is used or started."""
    files: Sequence[File] = ()
    """The files of the working folder that count as attached."""
    described: Collection[str] = ()
    """The names of those whose profile is in the history."""
    news: str = ""
    """What the model must know first, such as that its variables are gone."""


class BorrowedTurn:
    """Answers one question in the caller's session, which it neither restores, saves nor closes."""

    def __init__(
        self,
        session: Session,
        model: Model,
        earlier: History,
        writer: ConversationWriter,
        request: TurnRequest,
        explain: Callable[[FumehoodError], str] = str,
    ) -> None:
        """`writer` is an open record, which gets this turn alone. The files stay in the session."""
        self._model, self._request = model, request
        if request.question is not None:
            earlier.end_question()
        profiles = TableProfiles(session, files=request.files)
        profiles.resume(request.described, (each.output for each in earlier.sources if each.id == PROFILE))
        own = tools_for_model(session.gate) if request.has_sandbox else []
        self.artifacts = Artifacts(session)
        self._recorder = Recorder(writer, session, self.artifacts, model.name, None, None, is_borrowed=True)
        self._questions = Questions(
            session,
            self.artifacts,
            earlier.copy([self._recorder.on_message]),
            self._recorder,
            profiles,
            [*(tool for tool in own if not request.functions.has(tool.name)), *request.functions.definitions],
            request.instructions,
            request.tool_choice,
            explain,
            unannounced=_new(request.files, request.described) if earlier.messages else [],
            functions=request.functions,
            has_sandbox=request.has_sandbox,
        )

    def run(self, budget: Budget, approver: Approver | None) -> Generator[Event, None, None]:
        """Yield the events up to `Answered`, or raise `CallsPending`. Closing the generator stops it."""
        model, request = self._model, self._request
        text = self._questions.begin(
            request.question, model.window, budget, request.output, news=request.news, note=""
        )
        with closing(self._questions.answer(text, model, budget, approver, request.output)) as events:
            for event in events:
                self._recorder.on_event(event)
                yield event

    def close(self) -> None:
        """Delete the figures that were only shown."""
        self.artifacts.close()


def _new(files: Iterable[File], described: Collection[str]) -> list[File]:
    return [file for file in files if file.name not in described]
