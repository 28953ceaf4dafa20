"""Makes one response, apart from the request that asked for it: it sets up a turn, and stores the result."""

import asyncio
import contextlib

from fumehood.agent.budget import Budget
from fumehood.models.client import Model
from fumehood.models.settings import resolve_endpoint
from fumehood.policy.caller import Caller
from fumehood.session.permissions import secret_hider
from fumehood.session.session import Session
from fumehood.utils import aio
from fumehood_sandbox.errors import ModelError
from fumehood_sandbox.log import notice

from ...conversations.work import DailyTokenQuota
from ...errors import ApiError, conversation_errors, disk_failure, to_reported_error, unsupported
from ...event_log import EventLog
from ...services import Services
from .context import Context, Transcript, find_context
from .items import as_listed, digest_after, files_in, read_items
from .output import Output
from .request import CODE_OUTPUTS, NewResponse
from .store import KIND, PREFIX, Details, ResponseStore
from .turn import ResponseTurn, check_functions
from .workspace import open_workspace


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
        self._output_type = request.output(policy)
        self.log, self.ended = EventLog(), asyncio.Event()
        self.budget = Budget(
            policy.agent, DailyTokenQuota(services, caller), max_output=request.max_output_tokens
        )
        self.id: str | None = None
        self.error: ApiError | None = None
        """Why it was refused, or has failed."""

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
            with conversation_errors():
                await aio.call(model.load)
            check_functions(self.request, model)
            if tool := self.request.interpreter:
                workspace = await open_workspace(services, caller, tool, context)
                using = services.containers.using(caller, workspace.container, self.budget.token)
                session = await stack.enter_async_context(using)
            turn = ResponseTurn(self.request, self._output_type, transcript, model, session, workspace)
            await aio.call(lambda: self._run(turn, context), lambda: self.budget.stop("shutdown"))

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

    def _run(self, turn: ResponseTurn, context: Context) -> None:
        """Audit the response, have the agent work on it, and store it. This runs on a thread."""
        request, records, gate = self.request, self._store.records, turn.session.gate
        new_writer = records.writer if request.store else records.memory_writer
        with contextlib.closing(new_writer(None, secret_hider(gate))) as writer:
            self.id, previous = PREFIX + writer.id, context.chain[-1].id if context.chain else None
            gate.audit.record(
                "response",
                response=self.id,
                previous=previous,
                container=turn.workspace and turn.workspace.container.id,
                model=turn.model.name,
                stored=request.store,
            )
            details = Details(
                body=request.new_body(self.id, turn.model.name),
                input=[as_listed(item, f"in_{writer.id}_{at}") for at, item in enumerate(context.items)],
                previous=previous,
                container=context.container,
                described=context.last.described,
                uncited=context.last.uncited,
            )
            writer.create(self.caller.name, self.caller.role)
            writer.add(KIND, **dict(details))
            self._store.refresh(self.id)
            if writer.is_broken:
                raise disk_failure()
            self.output = output = Output(
                details.body, self.log.add, with_outputs=CODE_OUTPUTS in request.include
            )
            output.start()
            limit = None
            try:
                with conversation_errors():
                    limit = turn.run(self.budget, writer, output)
            except Exception as error:
                self.error = to_reported_error(error)
            output.conclude(self.budget.usage, self.error or limit)
            digest = digest_after(context.last.digest, [*context.items, *read_items(output.body["output"])])
            writer.add(KIND, body=output.body, digest=digest, **turn.details)
        self._store.refresh(self.id)
        if writer.is_broken:
            output.body = output.body | {"store": False}
