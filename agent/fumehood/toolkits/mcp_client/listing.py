"""Turns an MCP server's tools into definitions for the gate, and their results into Python values."""

import base64
import collections
import contextlib
import hashlib
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from mcp import types

from fumehood.tools.context import BuiltinContext, ToolError
from fumehood.tools.definition import Definition
from fumehood.tools.schemas import Schema, type_text
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .schemas import MAX_NAME_CHARS, SchemaSimplifier, ServerArguments, sanitize

Send = Callable[[str, dict[str, Any], CancellationToken], types.CallToolResult]
Redact = Callable[[str], str]

_MAX_DESCRIPTION_CHARS = 2000
_MAX_ERROR_CHARS = 4000
_MAX_PROBLEM_CHARS = 200
_HASH_DIGITS = 6
_CONTEXT = "the context"  # No parameter can have this name.


@dataclass
class ToolListing:
    """The tools of one server, by their names in fumehood."""

    definitions: dict[str, Definition] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    """For each tool that is left out, the reason why it cannot be used."""


def read_listing(server: str, tools: list[types.Tool], send: Send, redact: Redact) -> ToolListing:
    """Define a tool for each one that a server lists. `send` makes a call, and `redact` removes secrets."""
    listing, by_name = ToolListing(), {tool.name: tool for tool in tools}
    for original, name in tool_names(server, by_name).items():
        if name in listing.definitions:
            listing.problems[name] = "two of the server's tools would have that name"
            continue
        try:
            listing.definitions[name] = _definition(server, name, by_name[original], send, redact)
        except Exception as error:  # One odd schema must not cost the other tools.
            message = sanitize(redact(str(error).partition("\n")[0]), _MAX_PROBLEM_CHARS)
            listing.problems[name] = f"its schema cannot be used ({message})"
    for name in listing.problems:
        listing.definitions.pop(name, None)
    return listing


def _definition(server: str, name: str, tool: types.Tool, send: Send, redact: Redact) -> Definition:
    arguments, original = ServerArguments(tool.input_schema, redact), tool.name
    # Servers wrap a value that is not an object in {"result": ...}.
    fields = (tool.output_schema or {}).get("properties")
    wrapped = fields["result"] if isinstance(fields, dict) and list(fields) == ["result"] else None
    returns: Schema = {}
    returns_text = "Any"
    if output := tool.output_schema:
        with contextlib.suppress(Exception):  # The output schema only informs, so a broken one is ignored.
            simplified = SchemaSimplifier(output, redact).simplify(output if wrapped is None else wrapped)
            returns, returns_text = simplified, type_text(simplified)

    def call(**given: Any) -> Any:
        context: BuiltinContext = given.pop(_CONTEXT)
        result = send(original, arguments.as_sent(given), context.cancelled)
        if result.is_error:
            texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
            reason = redact("\n".join(texts) or "It gave no reason.")
            raise ToolError(f"{name} failed: {sanitize(reason, _MAX_ERROR_CHARS)}")
        return result_value(result, is_wrapped=wrapped is not None)

    description = sanitize(redact(tool.description or tool.title or ""), _MAX_DESCRIPTION_CHARS)
    # The tool's annotations are ignored: calling itself harmless must not get it retried or cached.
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


def result_value(result: types.CallToolResult, *, is_wrapped: bool) -> Any:
    """Return a tool's result as None, one value, or a list with one value for each block of content."""
    blocks = list(map(_block_value, result.content))
    if (structured := result.structured_content) is not None:
        if is_wrapped and isinstance(structured, dict) and list(structured) == ["result"]:
            structured = structured["result"]
        # Text blocks only repeat the structured content, for clients that read nothing else.
        blocks = [structured, *(block for block in blocks if not isinstance(block, str))]
    return blocks if len(blocks) > 1 else next(iter(blocks), None)


def _block_value(block: types.ContentBlock) -> Any:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return {"type": block.type, "mime_type": block.mime_type, "data": _decode_base64(block.data)}
    if isinstance(block, types.ResourceLink):
        return {"type": block.type, "mime_type": block.mime_type, "uri": str(block.uri), "name": block.name}
    resource = {"type": block.type, "mime_type": block.resource.mime_type, "uri": str(block.resource.uri)}
    if isinstance(block.resource, types.TextResourceContents):
        return resource | {"text": block.resource.text}
    return resource | {"data": _decode_base64(block.resource.blob)}


def _decode_base64(data: str) -> bytes:
    """Decode binary content, which the gate encodes again. As text, privacy.redact could spoil it."""
    try:
        return base64.b64decode(data)
    except ValueError:
        raise ToolError("The server sent binary content that is not base64.") from None


def tool_names(server: str, given: Collection[str]) -> dict[str, str]:
    """Map each of a server's tool names to its name in fumehood. The order of the list has no effect."""
    plain = {name: f"{server}_{re.sub(r'[^A-Za-z0-9_]+', '_', name)}" for name in given}
    uses = collections.Counter(name.lower() for name in plain.values())
    names = {}
    for original, name in plain.items():
        is_alone = uses[name.lower()] == 1 or name == f"{server}_{original.lower()}"
        if not (is_alone and original and original.isascii() and len(name) <= MAX_NAME_CHARS):
            digest = hashlib.sha256(original.encode(errors="replace")).hexdigest()[:_HASH_DIGITS]
            name = f"{name[: MAX_NAME_CHARS - _HASH_DIGITS - 1].rstrip('_')}_{digest}"
        names[original] = name
    return names
