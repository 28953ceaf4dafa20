"""Puts a question to the model: it writes the request and the message, and sets the loop to work."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from fumehood.events import Answered, Event
from fumehood.models.client import Model
from fumehood.models.messages import Request, ToolDefinition
from fumehood.privacy import withholding
from fumehood.session.artifacts import Artifacts
from fumehood.session.session import Session
from fumehood.tools.context import Approver, CallContext
from fumehood_sandbox.errors import FumehoodError, UsageError
from fumehood_sandbox.result import File
from fumehood_sandbox.runtime.describe import describe_inputs

from . import prompt, user_cells
from .budget import Budget
from .checker import AnswerChecker
from .dispatcher import Dispatcher
from .history import History
from .loop import Loop
from .output_type import OutputType
from .profiles import TableProfiles
from .recorder import Recorder

if TYPE_CHECKING:
    from fumehood.projects.project import Project

# A cell's own clock ends it first, unless that stood still for a tool or an approval.
_OVERTIME_SECONDS = 1.0


@dataclass
class Questions:
    """Has the model answer the questions of one conversation."""

    session: Session
    artifacts: Artifacts
    history: History
    recorder: Recorder
    profiles: TableProfiles
    tools: list[ToolDefinition]
    instructions: str | None
    tool_choice: str
    explain: Callable[[FumehoodError], str]
    """Puts an error into words for the user."""
    project: "Callable[[], Project | None] | None" = None
    """In a project, this opens it anew. It returns None once the caller has left, or the project is gone."""
    unannounced: list[File] = field(default_factory=list)
    """The inputs that the model has yet to hear of."""

    def __post_init__(self) -> None:
        if not isinstance(self.instructions, str | None):
            raise UsageError("instructions must be text.")
        gate = self.session.gate
        choices = ["auto", "none", *(["required"] if self.tools else []), *gate.for_model]
        if self.tool_choice not in choices:
            is_for_code = any(tool.name == self.tool_choice for tool in gate.for_code)
            raise UsageError(
                f"tool_choice must be one of {', '.join(choices)}, not {self.tool_choice!r}."
                + (" Add it to the policy's tools.direct." if is_for_code else "")
            )

    def begin(
        self, question: str, window: int, budget: Budget, output: OutputType | None, *, news: str, note: str
    ) -> str:
        """Add the question to the history, and return it with the profile of any new files.

        The message opens with `news` of a resume, and has `note` just ahead of the user's words.
        """
        uploads, self.unannounced = self.unannounced, []
        profile = self.profiles.describe_new(question, window, budget.token) if self._runs_code else ""
        self.recorder.on_question(question, profile, self.profiles.columns, budget)
        cells = user_cells.describe_untold(
            self.session, self.history, profile, self.recorder.column_names, window
        )
        text = prompt.question(_joined(note, question), uploads, profile, output.text if output else None)
        self.history.begin_question(_joined(news, cells, text), asked=question, profile=profile)
        self.artifacts.begin_question()
        return text

    def answer(
        self, text: str, model: Model, budget: Budget, approver: Approver | None, output: OutputType | None
    ) -> Generator[Event, None, None]:
        """Work on the question for which `begin` returned `text`, yielding events up to `Answered`."""
        policy, history = self.session.policy, self.history
        with budget.with_timeout(policy.agent.max_time + _OVERTIME_SECONDS) as cancel:
            checker = AnswerChecker(self.session, self.artifacts, history, cancel)
            dispatcher = Dispatcher(
                self.session,
                CallContext("model", approver, cancel),
                self.artifacts,
                history,
                checker,
                budget,
                question=text,
                window=model.window,
                middleware=self.recorder.record_tool_call,
            )
            loop = Loop(policy, model, dispatcher, history, checker, budget, output, self.explain)
            with closing(loop.run(self._request(model.window))) as events:
                while not isinstance(event := next(events), Answered):
                    yield event
        answer = replace(
            event.answer,
            text=withholding.with_results(event.answer.text, dispatcher.withheld),
            files=self.artifacts.recent,
            usage=budget.usage,
            stopped_by=budget.stopped_by if event.answer.limit == "cancelled" else None,
        )
        yield Answered(answer)

    @property
    def _runs_code(self) -> bool:
        return "run_code" in self.session.gate.for_model

    def _request(self, window: int) -> Request:
        """Return what each request for a question holds, apart from the messages."""
        policy, is_brief = self.session.policy, window <= prompt.SMALL_WINDOW
        inputs = self.session.runner.inputs if self._runs_code else []
        system = prompt.system(
            self.session.describe(brief=is_brief, with_inputs=False) if self._runs_code else prompt.NO_CODE,
            policy.agent.instructions,
            self.instructions,
            withholds=withholding.withholds_values(policy),
            brief=is_brief,
        )
        preface = describe_inputs(inputs) if inputs else ""
        needs_code = bool(inputs or (self._runs_code and policy.datasets))
        return Request(system, (), self.tools, self.tool_choice, needs_code=needs_code, preface=preface)


def check_question(question: object) -> None:
    """Raise a `UsageError` unless the question is text that says something."""
    if not isinstance(question, str) or not question.strip():
        raise UsageError("The question must be text, and not empty.")


def _joined(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))
