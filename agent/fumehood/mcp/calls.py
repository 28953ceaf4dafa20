"""Calls under way. Each is a task of its own, which can outlast a request while a person is asked.

The older protocol asks in the middle of a request. The newer ends the request with the question, and the
client repeats it with the answer. A cell cannot be run again, so it waits in between.
"""

import asyncio
import secrets
from dataclasses import dataclass
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from fumehood.tools.context import ApprovalRequest, CallContext

from . import approval, catalog
from .host import Host
from .visit import Visit, failure

Reply = types.CallToolResult | types.InputRequiredResult
_Question = tuple[types.ElicitRequestFormParams, asyncio.Future[bool]]

_KEY = "approval"
_MAX_WAITING = 16
_NO_ELICITATION = "this MCP client cannot ask its user, as it does not support elicitation"


class _Call:
    def __init__(
        self, host: Host, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> None:
        self.host, self.name, self.arguments = host, params.name, params.arguments or {}
        self._context, self._visit = context, Visit(host, CallContext("mcp", self._approve))
        self.questions = asyncio.Queue[_Question]()
        self.task = asyncio.create_task(self._work())

    def waits_for(self, other: "_Call") -> bool:
        """Whether this cell would queue behind the other call, in the same sandbox."""
        held, handle = other._visit.held, self.arguments.get("sandbox")
        is_same = held is not None and (handle == held.handle if handle else self.host.is_local)
        return is_same and self.name == other.name == "run_code" and self.host.caller == other.host.caller

    async def _work(self) -> types.CallToolResult:
        return await catalog.carry_out(self._visit, self.name, self.arguments)

    async def _approve(self, request: ApprovalRequest) -> bool:
        context, seconds = self._context, self.host.policy.server.approval_timeout
        if not approval.can_ask(context.session.client_capabilities):
            note = f"[note] {request.tool} needs a person's approval, but {_NO_ELICITATION}."
            if self._visit.withholds and note not in self._visit.lines:  # The gate's own words are hidden.
                self._visit.lines.append(note)
            raise approval.CannotAsk(_NO_ELICITATION)
        form = approval.form_for(request)
        if context.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS:
            answer = asyncio.get_running_loop().create_future()
            self.questions.put_nowait((form, answer))
            return bool(await answer)
        try:
            async with asyncio.timeout(seconds):
                said = await context.session.elicit_form(
                    form.message, form.requested_schema, context.request_id
                )
        except TimeoutError:
            raise approval.CannotAsk(f"nobody answered within {seconds:g} s") from None
        return approval.is_yes(said)


@dataclass(frozen=True)
class _Waiting:
    call: _Call
    answer: asyncio.Future[bool]
    lapse: asyncio.TimerHandle


class Calls:
    """For the event loop alone."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._waiting: dict[str, _Waiting] = {}

    async def serve(
        self,
        host: Host,
        context: ServerRequestContext[Any],
        params: types.CallToolRequestParams,
        gone: asyncio.Event,
    ) -> Reply:
        """The work is stopped if this is cancelled, or once `gone` is set."""
        call = (
            self._begin(host, context, params) if params.request_state is None else self._resume(host, params)
        )
        if call is None:
            return failure("No call waits for this answer. It came too late, so the call was stopped.")
        asked, left = asyncio.create_task(call.questions.get()), asyncio.create_task(gone.wait())
        try:
            await asyncio.wait([call.task, asked, left], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            # Not awaited: the SDK repeats a cancellation, which would spin until the cell has stopped.
            call.task.cancel()
            raise
        finally:
            asked.cancel()
            left.cancel()
        if call.task.done() and not call.task.cancelled():
            return call.task.result()
        if asked.done() and not gone.is_set():
            return self._put_aside(call, *asked.result())
        call.task.cancel()
        return failure("The call was stopped.")

    async def close(self) -> None:
        for token in list(self._waiting):
            self._drop(token)
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _begin(
        self, host: Host, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> _Call:
        call = _Call(host, context, params)
        self._running.add(call.task)
        call.task.add_done_callback(self._running.discard)
        # A client that abandons a question says nothing. Its next cell must not wait for that to lapse.
        for token in [token for token, each in self._waiting.items() if call.waits_for(each.call)]:
            self._drop(token)
        return call

    def _put_aside(
        self, call: _Call, form: types.ElicitRequestFormParams, answer: asyncio.Future[bool]
    ) -> Reply:
        own = [token for token, each in self._waiting.items() if each.call.host.caller == call.host.caller]
        if len(own) >= _MAX_WAITING:
            self._drop(own[0])
        token, seconds = secrets.token_urlsafe(24), call.host.policy.server.approval_timeout
        lapse = asyncio.get_running_loop().call_later(seconds, self._drop, token)
        self._waiting[token] = _Waiting(call, answer, lapse)
        return types.InputRequiredResult(
            input_requests={_KEY: types.ElicitRequest(params=form)}, request_state=token
        )

    def _resume(self, host: Host, params: types.CallToolRequestParams) -> _Call | None:
        token = params.request_state or ""
        if (waiting := self._waiting.get(token)) is None:
            return None
        call = waiting.call
        if (call.host.caller, call.name, call.arguments) != (
            host.caller,
            params.name,
            params.arguments or {},
        ):
            return None
        self._waiting.pop(token).lapse.cancel()
        if not waiting.answer.done():
            waiting.answer.set_result(approval.is_yes((params.input_responses or {}).get(_KEY)))
        return call

    def _drop(self, token: str) -> None:
        waiting = self._waiting.pop(token)
        waiting.lapse.cancel()
        waiting.call.task.cancel()
