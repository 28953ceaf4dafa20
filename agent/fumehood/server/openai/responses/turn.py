"""Has the agent take the turn of one response, and adds its work to the response's output."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

from fumehood.agent.borrowed import BorrowedTurn, TurnRequest
from fumehood.agent.budget import Budget
from fumehood.agent.functions import CallsPending
from fumehood.agent.output_type import OutputType
from fumehood.events import Answer, Answered, Code
from fumehood.models.client import Model
from fumehood.models.messages import ToolCall
from fumehood.session.artifacts import Artifacts
from fumehood.session.files import SandboxFiles
from fumehood.session.session import Session
from fumehood.store.writer import ConversationWriter
from fumehood.tools.context import ApprovalRequest
from fumehood_sandbox.errors import FileError, FumehoodError
from fumehood_sandbox.result import Finished

from ...errors import to_conversation_error, unsupported
from .answers import message_for
from .context import Transcript
from .items import files_in
from .output import Output
from .request import NewResponse
from .workspace import Workspace

_WRITABLE = "The attached files can be changed."
_UNREADABLE = "[The user has attached files. Only an agent that runs code can read them.]"


@dataclass
class ResponseTurn:
    """The agent's part of a response. Its methods block."""

    request: NewResponse
    output_type: OutputType | None
    transcript: Transcript
    model: Model
    session: Session
    workspace: Workspace | None
    details: dict[str, Any] = field(default_factory=dict)
    """The fields of the stored `Details` that it has changed."""

    def run(self, budget: Budget, writer: ConversationWriter, output: Output) -> str | None:
        """Do the work, and return the limit that cut it short, if any.

        The model's text is sent only with the answer, since the agent may take it back until then.
        """
        container = self.workspace.container if self.workspace else None
        if container:
            self.details |= {"container": container.id, "described": {}}
        answer, calls = Answer(text=""), list[ToolCall]()
        turn = BorrowedTurn(
            self.session, self.model, self.transcript.history, writer, self._asked(), _explain
        )
        with contextlib.closing(turn), contextlib.closing(turn.run(budget, _cannot_ask)) as events:
            try:
                for event in events:
                    check_functions(self.request, self.model)  # It may only now turn out to call no tools.
                    match event:
                        case Code() if container:
                            output.begin_cell(event.code, container.id)
                        case Finished():
                            output.end_cell(event.result)
                        case Answered():
                            answer = event.answer
            except CallsPending as pending:
                calls = list(pending.calls)
            names, made = (
                ([], []) if budget.cancelled else self._deliver(turn.artifacts, is_pending=bool(calls))
            )
        for call in calls:
            output.add_call(call)
        is_typed = self.output_type is not None
        # The SDK would fail to parse a typed answer that was cut short, and so hide the reason.
        if answer.text and not (is_typed and answer.limit and answer.value is None):
            output.add(message_for(answer, container, set(names), made, is_typed=is_typed))
        return answer.limit

    def _asked(self) -> TurnRequest:
        request, transcript, workspace = self.request, self.transcript, self.workspace
        given = list(filter(None, [request.instructions, *transcript.instructions]))
        # The numbers in the instructions count as given, like those in a question.
        transcript.history.questions = (*given, *transcript.history.questions)
        files = workspace.attached(self.session) if workspace else []
        return TurnRequest(
            question=transcript.question,
            instructions="\n\n".join([*[_WRITABLE] * bool(files), *given]),
            tool_choice=request.choice(),
            output=self.output_type,
            functions=request.functions,
            has_sandbox=bool(workspace),
            files=files,
            described=workspace.described if workspace else (),
            news=workspace.news if workspace else _UNREADABLE * bool(files_in(request.input[-1:])),
        )

    def _deliver(self, artifacts: Artifacts, *, is_pending: bool) -> tuple[list[str], list[str]]:
        """Return the names of the container's files, and of those that were made for this question.

        The figures that were only shown are first written there, since clients fetch cited files from it.
        """
        if not (workspace := self.workspace):
            return [], []
        for figure in artifacts.figures:
            # With a full container, the answer is still worth having.
            with contextlib.suppress(FileError), artifacts.peek(figure.name) as content:
                SandboxFiles(self.session).write(figure.name, content)
        made = list(
            dict.fromkeys([*workspace.context.last.uncited, *(file.name for file in artifacts.recent)])
        )
        described = {name: upload.sha256 for name, upload in workspace.container.record.uploads.items()}
        self.details |= {"described": described, "uncited": made if is_pending else []}
        return [file.name for file in self.session.runner.outputs], made


def check_functions(request: NewResponse, model: Model) -> None:
    """Raise a 400 if the request has functions that the model has no way to call."""
    if model.is_fenced and request.functions.definitions:
        advice = "It can only write code. Leave the functions and handoffs out, or serve another model."
        raise unsupported(f"function tools with the model {model.name}", advice)


def _explain(error: FumehoodError) -> str:
    return str(to_conversation_error(error))


def _cannot_ask(_: ApprovalRequest) -> bool:
    raise LookupError("OpenAI's protocol has no way to ask")
