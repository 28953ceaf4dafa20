"""/v1/tools and /v1/approvals"""

import contextlib
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response

from fumehood.tools.context import CallContext
from fumehood.tools.result import ToolResult
from fumehood.utils import aio

from ..auth.identity import Calling
from ..replies import Json
from ..services import Serving
from ..work import Emit, EventStream, attended
from .schemas import STREAMED, Body

router = APIRouter(tags=["tools"])


@dataclass
class Tool:
    name: str
    description: str
    signature: str
    parameters: dict[str, Any]
    returns: dict[str, Any]
    needs_approval: bool


@dataclass
class ToolList:
    tools: list[Tool]


class ToolCall(Body):
    arguments: dict[str, Any] = {}  # noqa: RUF012
    sandbox: str | None = None
    """For a tool that works on a sandbox's files."""
    stream: bool = False
    """Reply with server-sent events, of which the last is the `result`. An approval needs this."""


class Verdict(Body):
    approved: bool


@router.get("/tools")
async def list_tools(caller: Calling, services: Serving) -> ToolList:
    """The tools that the policy allows this caller."""
    async with services.sandboxes.bare_session(caller) as session:
        gate = session.gate
        return ToolList(
            [
                Tool(
                    name, t.description, t.signature, t.parameters, dict(t.returns), gate.needs_approval(name)
                )
                for name, t in sorted(gate.definitions.items())
            ]
        )


@router.post("/tools/{name}", response_model=ToolResult, responses=STREAMED)
async def call_tool(
    name: str, call: ToolCall, request: Request, caller: Calling, services: Serving
) -> Response:
    """Call a tool through the gate. Its failure or denial is a result, with status 200."""

    async def work(emit: Emit | None) -> dict[str, Any]:
        context = CallContext("api", services.approvals.approver(caller, emit))
        async with contextlib.AsyncExitStack() as held:
            if call.sandbox is None:
                session = await held.enter_async_context(services.sandboxes.bare_session(caller))
            else:
                session = held.enter_context(services.sandboxes.find(caller, call.sandbox).used())
                if (tool := session.gate.definitions.get(name)) and tool.traits.runs_in_sandbox:
                    await services.storage.check(caller)
            result = await aio.call(
                lambda: session.call_tool(name, call.arguments, context), context.cancel.set
            )
        return result.to_dict() | {"outcome": result.outcome}

    async def streaming(emit: Emit) -> None:
        emit({"type": "result", "result": await work(emit)})

    return EventStream(streaming) if call.stream else Json(await attended(request, work(None)))


@router.post("/approvals/{id}", status_code=204)
async def answer_approval(id: str, verdict: Verdict, caller: Calling, services: Serving) -> None:
    """Answer an `approval` event of one of your own streams."""
    services.approvals.answer(caller, id, verdict.approved)
