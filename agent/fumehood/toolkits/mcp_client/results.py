"""A server's result, as a Python value."""

import base64
from typing import Any

from mcp import types

from fumehood.tools.context import ToolError
from fumehood.tools.schemas import Schema


def wrapped_schema(returns: Schema | None) -> Any:
    """The schema of the value inside `{"result": ...}`, in which servers put what is not an object."""
    properties = (returns or {}).get("properties")
    return properties["result"] if isinstance(properties, dict) and list(properties) == ["result"] else None


def error_of(result: types.CallToolResult) -> str:
    said = "\n".join(block.text for block in result.content if isinstance(block, types.TextContent))
    return said or "It gave no reason."


def value_of(result: types.CallToolResult, *, is_wrapped: bool) -> Any:
    blocks = list(map(_block, result.content))
    if (structured := result.structured_content) is not None:
        if is_wrapped and isinstance(structured, dict) and list(structured) == ["result"]:
            structured = structured["result"]
        # Text beside it repeats it, for clients that read nothing else.
        blocks = [structured, *(block for block in blocks if not isinstance(block, str))]
    return blocks if len(blocks) > 1 else next(iter(blocks), None)


def _block(block: types.ContentBlock) -> Any:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return {"type": block.type, "mime_type": block.mime_type, "data": _bytes(block.data)}
    if isinstance(block, types.ResourceLink):
        return {"type": block.type, "mime_type": block.mime_type, "uri": str(block.uri), "name": block.name}
    held = block.resource
    content = (
        {"text": held.text} if isinstance(held, types.TextResourceContents) else {"data": _bytes(held.blob)}
    )
    return {"type": block.type, "mime_type": held.mime_type, "uri": str(held.uri), **content}


def _bytes(data: str) -> bytes:
    """The gate makes base64 of it again. As text, a pattern of privacy.redact could match and spoil it."""
    try:
        return base64.b64decode(data)
    except ValueError:
        raise ToolError("The server sent binary content that is not base64.") from None
