"""Makes one response, apart from the request that asked for it: it sets up a turn, and follows its events."""

import asyncio
import contextlib
from typing import Any

from fumehood.agent.borrowed import BorrowedTurn, TurnRequest
from fumehood.agent.budget import Budget
from fumehood.agent.functions import CallsPending
from fumehood.events import Answer, Answered, Code
from fumehood.models.client import Model
from fumehood.models.messages import ToolCall
from fumehood.models.settings import resolve_endpoint
from fumehood.policy.caller import Caller
from fumehood.session.files import SandboxFiles
from fumehood.session.permissions import secret_hider
from fumehood.session.session import Session
from fumehood.tools.context import ApprovalRequest
from fumehood.utils import aio
from fumehood_sandbox.errors import FileError, FumehoodError, ModelError
from fumehood_sandbox.log import notice
from fumehood_sandbox.result import Finished

from ...conversations.work import DailyTokenQuota
from ...errors import ApiError, conversation_errors, disk_failure, to_conversation_error, to_reported_error
from ...event_log import EventLog
from ...services import Services
from ..errors import unsupported
from .answers import message_for
from .context import Context, Transcript, find_context
from .items import as_listed, digest_after, files_in, read_items
from .output import Output
from .request import CODE_OUTPUTS, NewResponse
from .store import KIND, PREFIX, ResponseStore
from .workspace import Workspace, open_workspace

_WRITABLE = "The attached files can be changed."
_UNREADABLE = "[The user has attached files. Only an agent that runs code can read them.]"


class ResponseWork:
    """One response, from its arrival until its last event. It is tied to no connection by itself."""

    output: Output
    """The response so far, once the log has an event."""

    def __init__(
        self, services: Services, store: ResponseStore, caller: Caller, request: NewResponse
    ) -> None:
        """Raise if the request can be refused without reading anything."""
        self._services, self._store, self.caller, self.request = services, store, caller, request
        policy = services.policy.for_role(caller.role)
        request.check(policy)
        self._tool_choice, self._output_type = request.choice(), request.output(policy)
        self.log, self.ended = EventLog(), asyncio.Event()
        self.budget = Budget(
            policy.agent, DailyTokenQuota(services, caller), max_output=request.max_output_tokens
        )
        self.id: str | None = None
        self.error: ApiError | None = None
        """Why it was refused, or has failed."""
        self._details: dict[str, Any] = {}
        """The fields of `Details` that the work adds."""

    async def perform(self) -> None:
        """Do the work, and end the log."""
        try:
            await self._set_up_and_run()
        except Exception as error:
            self.error = self.error or to_reported_error(error)
        if self.log.size:
            self.output.end()
            self.log.end()
        else:
            self.log.end(self.error)

    async def wait(self) -> None:
        """Wait for the end on behalf of a connection. Cancelling this stops the work."""
        try:
            await self.ended.wait()
        except asyncio.CancelledError:
            await self.stop("disconnect")
            raise

    async def stop(self, by: str) -> None:
        """Stop the work, and wait until it has ended."""
        self.budget.stop(by)
        await self.ended.wait()

    async def _set_up_and_run(self) -> None:
        services, caller, workspace = self._services, self.caller, None
        if self.request.store or self.request.interpreter:
            services.storage.check(caller)
        async with contextlib.AsyncExitStack() as stack:
            # This session has no sandbox. It also limits how many responses a caller has under way.
            session = await stack.enter_async_context(services.sandboxes.bare_session(caller))
            context, transcript = await services.limiter.call(caller, lambda: self._read(session))
            model = await aio.call(self._open_model)
            stack.push_async_callback(aio.call, model.close)
            await aio.call(lambda: self._load(model))
            if tool := self.request.interpreter:
                workspace = await open_workspace(services, caller, tool, context)
                using = services.containers.using(caller, workspace.container, self.budget.token)
                session = await stack.enter_async_context(using)
            await aio.call(
                lambda: self._run(session, model, context, transcript, workspace),
                lambda: self.budget.stop("shutdown"),
            )

    def _read(self, session: Session) -> tuple[Context, Transcript]:
        self._services.tokens.check(self.caller)
        context = find_context(self._store, session.gate, self.request)
        if files_in(context.items[-1:]) and not self.request.tools:
            advice = "Add the code_interpreter tool, with which the model reads them."
            raise unsupported("files in a request that has no tools", advice)
        for stored in context.chain:
            self._store.renew(stored)
        return context, Transcript(session.gate, context)

    def _open_model(self) -> Model:
        services = self._services
        try:
            endpoint = resolve_endpoint(services.policy, model=services.model, base_url=services.base_url)
        except ModelError as error:
            notice(str(error))
            raise ApiError(
                503, "model", "This server has no model. Its operator must configure one."
            ) from None
        return Model(endpoint, services.policy.model, self.request.model_options)

    def _load(self, model: Model) -> None:
        with conversation_errors():
            model.load()
        self._check_calls(model)

    def _check_calls(self, model: Model) -> None:
        if model.is_fenced and self.request.functions.definitions:
            advice = "It can only write code. Leave the functions and handoffs out, or serve another model."
            raise unsupported(f"function tools with the model {model.name}", advice)

    def _run(
        self,
        session: Session,
        model: Model,
        context: Context,
        transcript: Transcript,
        workspace: Workspace | None,
    ) -> None:
        """Audit the response, have the agent work on it, and store it. This runs on a thread."""
        request, records, last = self.request, self._store.records, context.last
        writer = (records.writer if request.store else records.memory_writer)(
            None, secret_hider(session.gate)
        )
        self.id = id = PREFIX + writer.id
        previous = context.chain[-1].id if context.chain else None
        container = workspace.container.id if workspace else None
        facts = {"previous": previous, "container": container, "model": model.name, "stored": request.store}
        session.gate.audit.record("response", response=id, **facts)
        body = request.new_body(id, model.name)
        listed = [as_listed(item, f"in_{writer.id}_{at}") for at, item in enumerate(context.items)]
        with contextlib.closing(writer):
            writer.create(self.caller.name, self.caller.role)
            inherited = last.model_dump(include={"described", "uncited"})
            writer.add(
                KIND, body=body, input=listed, previous=previous, container=context.container, **inherited
            )
            self._store.refresh(id)
            if writer.is_broken:
                raise disk_failure()
            self.output = Output(body, self.log.add, with_outputs=CODE_OUTPUTS in request.include)
            self.output.start()
            limit = None
            try:
                asked = self._turn_request(session, transcript, workspace)
                turn = BorrowedTurn(session, model, transcript.history, writer, asked, _explain)
                with contextlib.closing(turn):
                    limit = self._follow(turn, session, model, workspace)
            except FumehoodError as error:
                self.error = to_conversation_error(error)
            except Exception as error:
                self.error = to_reported_error(error)
            self.output.conclude(self.budget.usage, self.error or limit)
            digest = digest_after(last.digest, [*context.items, *read_items(self.output.body["output"])])
            writer.add(KIND, body=self.output.body, digest=digest, **self._details)
        self._store.refresh(id)
        if writer.is_broken:
            self.output.body = self.output.body | {"store": False}

    def _turn_request(
        self, session: Session, transcript: Transcript, workspace: Workspace | None
    ) -> TurnRequest:
        given = list(filter(None, [self.request.instructions, *transcript.instructions]))
        # The numbers in the instructions count as given, like those in a question.
        transcript.history.questions = (*given, *transcript.history.questions)
        files = workspace.attached(session) if workspace else []
        return TurnRequest(
            question=transcript.question,
            instructions="\n\n".join([*[_WRITABLE] * bool(files), *given]),
            tool_choice=self._tool_choice,
            output=self._output_type,
            functions=self.request.functions,
            has_sandbox=bool(workspace),
            files=files,
            described=workspace.described if workspace else (),
            news=workspace.news if workspace else _UNREADABLE * bool(files_in(self.request.input[-1:])),
        )

    def _follow(
        self, turn: BorrowedTurn, session: Session, model: Model, workspace: Workspace | None
    ) -> str | None:
        """Add the turn's work to the output, and return the limit that cut it short, if any.

        The model's text is sent only with the answer, since the agent may take it back until then.
        """
        container = workspace.container if workspace else None
        self._details = {"container": container.id, "described": {}} if container else {}
        answer, calls = Answer(text=""), list[ToolCall]()
        try:
            with contextlib.closing(turn.run(self.budget, _cannot_ask)) as events:
                for event in events:
                    self._check_calls(model)  # A model may only now turn out to call no tools.
                    match event:
                        case Code() if container:
                            self.output.begin_cell(event.code, container.id)
                        case Finished():
                            self.output.end_cell(event.result)
                        case Answered():
                            answer = event.answer
        except CallsPending as pending:
            calls = list(pending.calls)
        names, made = set[str](), list[str]()
        if workspace and answer.limit != "cancelled":
            _save_figures(turn, session)
            names = {file.name for file in session.runner.outputs}
            made = [*workspace.context.last.uncited, *(file.name for file in turn.artifacts.recent)]
            described = {name: upload.sha256 for name, upload in workspace.container.record.uploads.items()}
            self._details |= {"described": described, "uncited": made if calls else []}
        for call in calls:
            self.output.add_call(call)
        is_typed = self._output_type is not None
        # The SDK would fail to parse a typed answer that was cut short, and so hide the reason.
        if answer.text and not (is_typed and answer.limit and answer.value is None):
            self.output.add(message_for(answer, container, names, dict.fromkeys(made), is_typed=is_typed))
        return answer.limit


def _save_figures(turn: BorrowedTurn, session: Session) -> None:
    """Write the figures that were only shown into the container, where clients fetch cited files."""
    for figure in turn.artifacts.figures:
        # With a full container, the answer is still worth having.
        with contextlib.suppress(FileError), turn.artifacts.peek(figure.name) as content:
            SandboxFiles(session).write(figure.name, content)


def _explain(error: FumehoodError) -> str:
    return str(to_conversation_error(error))


def _cannot_ask(_: ApprovalRequest) -> bool:
    raise LookupError("OpenAI's protocol has no way to ask")
