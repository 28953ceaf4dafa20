"""Puts a question to the model: it writes the request and the message, and sets the loop to work."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from fumehood.events import Answered, Event, ProposedNote
from fumehood.models.client import Model
from fumehood.models.messages import AssistantMessage, Request, ToolDefinition
from fumehood.privacy import withholding
from fumehood.session.artifacts import Artifacts
from fumehood.session.session import Session
from fumehood.tools.context import Approver, CallContext
from fumehood_sandbox.errors import FumehoodError, UsageError
from fumehood_sandbox.result import File
from fumehood_sandbox.runtime.describe import describe_inputs

from . import prompt, proposals, user_cells
from .budget import Budget
from .checker import AnswerChecker
from .dispatcher import Dispatcher
from .functions import NO_FUNCTIONS, Functions
from .history import History
from .loop import Loop
from .notes import Briefing, ConversationNotes
from .output_type import OutputType
from .profiles import TableProfiles
from .recorder import Recorder

if TYPE_CHECKING:
    from fumehood.projects.project import Project

# A cell's own clock ends it first, unless that stood still for a tool or an approval.
_OVERTIME_SECONDS = 1.0
_MIN_RULE_CHARS = 5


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
    functions: Functions = NO_FUNCTIONS
    """Those of the tools that the caller runs."""
    has_sandbox: bool = True
    """False keeps the model from the session's tools, and its sandbox from starting."""
    _notes: ConversationNotes | None = field(default=None, init=False)
    _briefing: Briefing = field(default=Briefing(), init=False)
    """The notes for the latest question."""

    def __post_init__(self) -> None:
        if not isinstance(self.instructions, str | None):
            raise UsageError("instructions must be text.")
        gate = self.session.gate
        choices = ["auto", "none", *(["required"] if self.tools else []), *(tool.name for tool in self.tools)]
        if self.tool_choice not in choices:
            is_for_code = any(tool.name == self.tool_choice for tool in gate.for_code)
            raise UsageError(
                f"tool_choice must be one of {', '.join(choices)}, not {self.tool_choice!r}."
                + (" Add it to the policy's tools.direct." if is_for_code else "")
            )

    def begin(
        self,
        question: str | None,
        window: int,
        budget: Budget,
        output: OutputType | None,
        *,
        news: str,
        note: str,
    ) -> str:
        """Add the question to the history, and return it with the profile of any new files.

        The message opens with `news` of a resume, and has `note` just ahead of the user's words.
        Without a question, the work on the last one goes on, and the model is told only what is new.
        """
        is_new, question = question is not None, self.history.questions[-1] if question is None else question
        project = self.project and self.project()
        profile = self.profiles.describe_new(question, window, budget.token) if self._runs_code else ""
        self._briefing = notes = self._brief(project, question, window)
        uploads, self.unannounced = self.unannounced, []
        self.recorder.on_question(question * is_new, profile, self.profiles.columns, budget, notes)
        self.artifacts.begin_question()
        if not is_new:
            self.recorder.begin_turn()
            self.history.add_profile(profile)
            if text := _joined(news, prompt.question("", uploads, profile, output.text if output else None)):
                self.history.add_note(text)
            return question
        cells = user_cells.describe_untold(
            self.session, self.history, profile, self.recorder.column_names, window
        )
        has_remark = window <= prompt.SMALL_WINDOW and self.has_sandbox and not output
        remark = prompt.on_memory(question, in_project=bool(project)) if has_remark else ""
        words = _joined(note, remark, notes.message, question)
        text = prompt.question(words, uploads, profile, output.text if output else None)
        self.history.begin_question(_joined(news, cells, text), asked=question, profile=profile)
        return text

    def answer(
        self, text: str, model: Model, budget: Budget, approver: Approver | None, output: OutputType | None
    ) -> Generator[Event, None, None]:
        """Work on the question for which `begin` returned `text`, yielding events up to `Answered`."""
        policy, history = self.session.policy, self.history
        notes, start = self._briefing, len(history.messages)
        with budget.with_timeout(policy.agent.max_time + _OVERTIME_SECONDS) as cancel:
            checker = AnswerChecker(
                self.session,
                self.artifacts,
                history,
                cancel,
                notes.texts if notes.is_in_project else None,
                is_on=self.has_sandbox or _has_run_code(history),
            )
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
                with_helpers=notes.with_helpers,
                has_sandbox=self.has_sandbox,
            )
            loop = Loop(
                policy, model, dispatcher, history, checker, budget, output, self.explain, self.functions
            )
            events = loop.run(self._request(model.window))
            with closing(proposals.hiding_proposals(events) if notes.is_in_project else events) as events:
                while not isinstance(event := next(events), Answered):
                    yield event
        answer = replace(
            event.answer,
            text=withholding.with_results(event.answer.text, dispatcher.withheld),
            files=self.artifacts.recent,
            usage=budget.usage,
            stopped_by=budget.stopped_by if event.answer.limit == "cancelled" else None,
            given_notes=list(notes.given),
            proposed_notes=self._proposed(start) if notes.is_in_project and event.answer.text else [],
        )
        yield Answered(answer)

    def _brief(self, project: "Project | None", question: str, window: int) -> Briefing:
        if not self.project:
            return Briefing()
        if not self._notes:
            self._notes = ConversationNotes(self.session)
            self._notes.resume(self.recorder.earlier_turns)
        columns = {name for table in self.profiles.columns.values() for name in table}
        return self._notes.brief(project, question, columns | self.recorder.column_names, window)

    def _proposed(self, start: int) -> list[ProposedNote]:
        """Return the notes that the model has proposed since a message, or else what it was to remember."""
        replies = (each.text for each in self.history.messages[start:] if isinstance(each, AssistantMessage))
        rule = prompt.to_remember(self.history.questions[-1]) or ""
        is_rule = len(rule) > _MIN_RULE_CHARS and not rule.rstrip().endswith(("?", "？"))
        return proposals.proposals_in(replies) or proposals.as_proposals([rule] * is_rule)

    @property
    def _runs_code(self) -> bool:
        return self.has_sandbox and "run_code" in self.session.gate.for_model

    def _request(self, window: int) -> Request:
        """Return what each request for a question holds, apart from the messages."""
        policy, is_brief = self.session.policy, window <= prompt.SMALL_WINDOW
        if not self.has_sandbox:
            system = prompt.plain_system(policy.agent.instructions, self.instructions)
            return Request(system, (), self.tools, self.tool_choice if self.tools else "none")
        inputs = self.profiles.catalog.files if self._runs_code else []
        system = prompt.system(
            self.session.describe(brief=is_brief, with_inputs=False) if self._runs_code else prompt.NO_CODE,
            policy.agent.instructions,
            self.instructions,
            withholds=withholding.withholds_values(policy),
            brief=is_brief,
            in_project=self._briefing.is_in_project,
        )
        preface = describe_inputs(inputs) if inputs else ""
        needs_code = bool(inputs or (self._runs_code and policy.datasets))
        pinned = (prompt.NOTES_HEADING, *self._briefing.texts)
        return Request(system, (), self.tools, self.tool_choice, needs_code, preface, pinned=pinned)


def check_question(question: object) -> None:
    """Raise a `UsageError` unless the question is text that says something."""
    if not isinstance(question, str) or not question.strip():
        raise UsageError("The question must be text, and not empty.")


def _has_run_code(history: History) -> bool:
    replies = (message for message in history.messages if isinstance(message, AssistantMessage))
    return any(call.name == "run_code" for reply in replies for call in reply.calls)


def _joined(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))
