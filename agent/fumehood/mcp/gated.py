"""`calculate` and the policy's tools, which pass the gate."""

import contextlib
from typing import Any

from mcp import types

from fumehood.policy import Policy
from fumehood.privacy import withholding
from fumehood.session.session import Session
from fumehood.tools.definition import Definition
from fumehood.tools.gate import Gate
from fumehood.utils import aio
from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.result import head_and_tail

from .arguments import HANDLE
from .visit import Refused, Visit


def listed(name: str, tool: Definition, gate: Gate) -> types.Tool:
    declared = tool.for_chat()["function"]
    schema, description = declared["parameters"], declared["description"]
    if _takes_handle(tool, gate.policy):
        schema["properties"] = {**schema.get("properties", {}), "sandbox": HANDLE}
    if gate.needs_approval(tool.name):
        description += "\n\nA person approves each call."
    return types.Tool(name=name, description=description, input_schema=schema, annotations=annotations(tool))


def annotations(tool: Definition) -> types.ToolAnnotations:
    if not tool.is_builtin:
        # Only its author knows more. What is left out, clients take at its worst.
        return types.ToolAnnotations(idempotent_hint=tool.idempotent)
    only_reads = tool.idempotent  # True of the built-in ones alone.
    return types.ToolAnnotations(
        read_only_hint=only_reads,
        destructive_hint=not only_reads and not tool.traits.only_adds,
        idempotent_hint=tool.idempotent,
        open_world_hint=tool.sends_data,
    )


async def call(visit: Visit, bare: Session, name: str, given: dict[str, Any]) -> None:
    """Call one of the policy's tools: in a sandbox if it needs one, and otherwise in the `bare` session."""
    arguments, policy = dict(given), visit.policy
    if tool := bare.gate.definitions.get(name):
        await _find_sandbox(
            visit, tool, arguments.pop("sandbox", None) if _takes_handle(tool, policy) else None
        )
    arguments = withholding.arguments_for(policy, tool, arguments)
    session = visit.held.session if visit.held else bare
    result = await aio.call(
        lambda: session.call_tool(name, arguments, visit.context), visit.context.cancel.set
    )
    visit.failed = not result.ok
    output = ("" if result.ok else "[error] ") + session.gate.format_result(result)
    replacement = withholding.replacement_for(policy, tool, result)
    visit.lines.append(replacement or head_and_tail(output, visit.max_chars))  # The gate has redacted it.
    if replacement and visit.held:
        await visit.keep(visit.held, "result", [(".txt", output.encode(errors="backslashreplace"))])


async def _find_sandbox(visit: Visit, tool: Definition, handle: object) -> None:
    if not isinstance(handle, str | None):
        raise Refused("sandbox must be text: the handle from an earlier result.")
    works_inside = tool.traits.runs_in_sandbox
    if works_inside:
        await visit.holding.enter_async_context(visit.host.room_for(0))
    if handle or works_inside or withholding.withholds_results_of(visit.policy, tool):
        await visit.sandbox(handle)
    elif visit.host.is_local and _takes_handle(tool, visit.policy):
        with contextlib.suppress(SandboxError):  # It can do without.
            await visit.sandbox(None)


def _takes_handle(tool: Definition, policy: Policy) -> bool:
    if "sandbox" in tool.parameters.get("properties", {}):
        return False
    if withholding.withholds_results_of(policy, tool):  # Its result reaches the user as a sandbox's file.
        return True
    if not tool.is_builtin:
        # Another server's tool has a context only to be cancelled through it.
        return tool.context_parameter is not None and not tool.origin.startswith("MCP server")
    return tool.traits.runs_in_sandbox or tool.traits.reads_sandbox
