"""A server's list of tools, as definitions for the gate."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mcp.types import CallToolResult, Tool

from fumehood.tools.context import BuiltinContext, ToolError
from fumehood.tools.definition import Definition
from fumehood.tools.schemas import Schema, type_text

from .arguments import ServerArguments
from .outline import Outliner
from .results import error_of, value_of, wrapped_schema
from .texts import bounded, tool_names

Send = Callable[[str, dict[str, Any], threading.Event], CallToolResult]
Hide = Callable[[str], str]

_LONGEST_DESCRIPTION = 2000
_LONGEST_ERROR = 4000
_LONGEST_FAULT = 200
_CONTEXT = "the context"  # No parameter can have this name.


@dataclass
class Listing:
    definitions: dict[str, Definition] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    """Why each other tool cannot be used."""


def read_listing(server: str, tools: list[Tool], send: Send, hide: Hide) -> Listing:
    listing, by_name = Listing(), {tool.name: tool for tool in tools}
    for original, name in tool_names(server, by_name).items():
        if name in listing.definitions:
            listing.faults[name] = "two of the server's tools come to that name"
            continue
        try:
            listing.definitions[name] = _definition(server, name, by_name[original], send, hide)
        except Exception as error:  # One odd schema must not cost the other tools.
            said = bounded(hide(str(error).partition("\n")[0]), _LONGEST_FAULT)
            listing.faults[name] = f"its schema cannot be used ({said})"
    for name in listing.faults:
        listing.definitions.pop(name, None)
    return listing


def _definition(server: str, name: str, tool: Tool, send: Send, hide: Hide) -> Definition:
    arguments, original = ServerArguments(tool.input_schema, hide), tool.name
    inside = wrapped_schema(tool.output_schema)
    returns: Schema = {}
    returns_text = "Any"
    if tool.output_schema:
        with contextlib.suppress(Exception):  # It only informs, so a faulty one is done without.
            outline = Outliner(tool.output_schema, hide).outline(
                tool.output_schema if inside is None else inside
            )
            returns, returns_text = outline, type_text(outline)

    def call(**given: Any) -> Any:
        context: BuiltinContext = given.pop(_CONTEXT)
        result = send(original, arguments.as_sent(given), context.cancelled)
        if result.is_error:
            raise ToolError(f"{name} failed: {bounded(hide(error_of(result)), _LONGEST_ERROR)}")
        return value_of(result, is_wrapped=inside is not None)

    description = bounded(hide(tool.description or tool.title or ""), _LONGEST_DESCRIPTION)
    # Its annotations are not read. A tool that calls itself harmless must not be retried or cached for that.
    return Definition(
        name=name,
        description=description or f"A tool of the MCP server {server}.",
        arguments=arguments,
        returns=returns,
        returns_text=returns_text,
        function=call,
        context_parameter=_CONTEXT,
        sends_data=True,
        origin=f"MCP server {server}",
    )
