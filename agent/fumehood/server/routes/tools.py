"""The routes of /v1/tools and /v1/approvals."""

import contextlib
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response

from fumehood.tools.context import CallContext
from fumehood.tools.result import ToolResult
from fumehood.utils import aio

from ..responses import Emit, respond
from .common import STREAMED, Body, CallerDep, ServicesDep

router = APIRouter(prefix="/v1", tags=["tools"])


@dataclass
class Tool:
    """A tool that the caller may use."""

    name: str
    description: str
    signature: str
    parameters: dict[str, Any]
    returns: dict[str, Any]
    needs_approval: bool


@dataclass
class ToolList:
    """The caller's tools."""

    tools: list[Tool]


class ToolCallRequest(Body):
    """A call of a tool."""

    arguments: dict[str, Any] = {}  # noqa: RUF012
    sandbox: str | None = None
    """The id of a sandbox, for a tool that works on its files."""
    stream: bool = False
    """Reply with server-sent events, of which the last is the `result`. An approval needs this."""


class ApprovalAnswer(Body):
    """The decision on a call that waits for approval."""

    approved: bool


@router.get("/tools")
async def list_tools(caller: CallerDep, services: ServicesDep) -> ToolList:
    """List the tools that the policy allows you."""
    async with services.sandboxes.bare_session(caller) as session:
        needs_approval = session.gate.needs_approval
        tools = [
            Tool(name, t.description, t.signature, t.parameters, dict(t.returns), needs_approval(name))
            for name, t in sorted(session.gate.definitions.items())
        ]
    return ToolList(tools)


@router.post("/tools/{name}", response_model=ToolResult, responses=STREAMED)
async def call_tool(
    name: str, call: ToolCallRequest, request: Request, caller: CallerDep, services: ServicesDep
) -> Response:
    """Call a tool through the gate. Its failure or denial is a result, with status 200."""

    async def work(emit: Emit | None) -> dict[str, Any]:
        context = CallContext("api", services.approvals.approver(caller, emit))
        async with contextlib.AsyncExitStack() as stack:
            if call.sandbox is None:
                session = await stack.enter_async_context(services.sandboxes.bare_session(caller))
            else:
                session = await stack.enter_async_context(services.sandboxes.using(caller, call.sandbox))
                if (tool := session.gate.definitions.get(name)) and tool.traits.runs_in_sandbox:
                    services.storage.check(caller)
            result = await aio.call(
                lambda: session.call_tool(name, call.arguments, context), context.cancel.set
            )
        return result.to_dict() | {"outcome": result.outcome}

    return await respond(request, work, call.stream)


@router.post("/approvals/{id}", status_code=204)
async def answer_approval(id: str, answer: ApprovalAnswer, caller: CallerDep, services: ServicesDep) -> None:
    """Answer an `approval` event of one of your own streams."""
    services.approvals.answer(caller, id, answer.approved)
