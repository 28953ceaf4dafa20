"""`calculate` and the policy's tools, which pass the gate."""

import contextlib
import threading
from typing import Any

from mcp import types

from fumehood.policy import Policy
from fumehood.policy.name_rules import first_match
from fumehood.policy.sections.gate import SCHEMA_TOOLS
from fumehood.privacy import withholding
from fumehood.toolkits import calculator
from fumehood.tools.builtin import IN_SANDBOX
from fumehood.tools.definition import Definition
from fumehood.tools.gate import Gate
from fumehood.tools.result import ToolResult, as_text
from fumehood.utils import aio
from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.result import head_and_tail

from .arguments import HANDLE
from .visit import Refused, Visit

_USE_A_SANDBOX = ("read_file", "list_files", "file_info", "knowledge_*")
_ADD_NOTES = ("knowledge_think", "knowledge_analyze")


def listed(name: str, tool: Definition, gate: Gate) -> types.Tool:
    declared = tool.for_chat()["function"]
    schema, description = declared["parameters"], declared["description"]
    if _takes_handle(tool, gate.policy):
        schema["properties"] = {**schema.get("properties", {}), "sandbox": HANDLE}
    if gate.needs_approval(tool.name):
        description += "\n\nA person approves each call."
    return types.Tool(name=name, description=description, input_schema=schema, annotations=annotations(tool))


def annotations(tool: Definition) -> types.ToolAnnotations:
    if tool.origin != "built-in":
        # Only its author knows more. What is left out, clients take at its worst.
        return types.ToolAnnotations(idempotent_hint=tool.idempotent)
    only_reads = tool.idempotent  # True of the built-in ones alone.
    return types.ToolAnnotations(
        read_only_hint=only_reads,
        destructive_hint=not only_reads and tool.name not in _ADD_NOTES,
        idempotent_hint=tool.idempotent,
        open_world_hint=tool.sends_data,
    )


async def call(visit: Visit, gate: Gate, name: str, given: dict[str, Any]) -> None:
    arguments, cancelled = dict(given), threading.Event()
    if tool := gate.definitions.get(name):
        await _find_sandbox(
            visit, tool, arguments.pop("sandbox", None) if _takes_handle(tool, gate.policy) else None
        )
        if visit.withholds and _tells_schema(tool):
            arguments |= SCHEMA_TOOLS[name]
    serving = visit.held.box._gate if visit.held else gate
    result = await aio.call(
        lambda: serving.call(name, arguments, origin="mcp", cancelled=cancelled), cancelled.set
    )
    visit.failed, output = not result.ok, _spelt(result)
    if not (visit.withholds and tool) or _holds_no_value(tool, result):
        visit.lines.append(head_and_tail(output, visit.max_chars))  # The gate has redacted it.
        return
    visit.lines.append(withholding.call_for_model(result))
    if visit.held:
        await visit.keep(visit.held, "result", [(".txt", output.encode(errors="backslashreplace"))])


async def _find_sandbox(visit: Visit, tool: Definition, handle: object) -> None:
    if not isinstance(handle, str | None):
        raise Refused("sandbox must be text: the handle from an earlier result.")
    works_inside = tool.origin == "built-in" and tool.name in IN_SANDBOX
    if works_inside:
        await visit.holding.enter_async_context(visit.host.room_for(0))
    if handle or works_inside or _is_withheld(tool, visit.policy):
        await visit.sandbox(handle)
    elif visit.host.is_local and _takes_handle(tool, visit.policy):
        with contextlib.suppress(SandboxError):  # It can do without.
            await visit.sandbox(None)


def _takes_handle(tool: Definition, policy: Policy) -> bool:
    if "sandbox" in tool.parameters.get("properties", {}):
        return False
    if _is_withheld(tool, policy):
        return True
    if tool.origin != "built-in":
        # Another server's tool has a context only to be cancelled through it.
        return tool.context_parameter is not None and not tool.origin.startswith("MCP server")
    return tool.name in IN_SANDBOX or first_match(tool.name, _USE_A_SANDBOX) is not None


def _is_withheld(tool: Definition, policy: Policy) -> bool:
    """Then its result reaches the user as a file of a sandbox."""
    return policy.privacy.share == "schema" and tool.name != "calculate" and not _tells_schema(tool)


def _holds_no_value(tool: Definition, result: ToolResult) -> bool:
    # These two can only repeat what the model itself wrote.
    is_echo = tool.name == "calculate" or (tool.origin == "built-in" and result.outcome == "invalid")
    return is_echo or (_tells_schema(tool) and result.ok)


def _tells_schema(tool: Definition) -> bool:
    return tool.origin == "built-in" and tool.name in SCHEMA_TOOLS


def _spelt(result: ToolResult) -> str:
    if not result.ok:
        return f"[error] {result.error}"
    is_number = result.tool == "calculate" and not isinstance(result.result, str)
    return (calculator.format_value if is_number else as_text)(result.result) or '""'
