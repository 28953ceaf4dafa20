"""The interface that the adapters of both APIs implement, and tolerant readers of a server's JSON.

Servers send null, or another type, for nearly any field, so adapters read fields with the `as_*` functions.
"""

from collections.abc import Iterator
from typing import Any, Protocol

from fumehood.events import ReasoningDelta, TextDelta

from ..messages import AssistantMessage, Json, Request

Delta = TextDelta | ReasoningDelta


class ApiAdapter(Protocol):
    """Encodes one request and decodes its streamed reply, in the format of one API."""

    path: str
    usage: tuple[int, int] | None
    """The input and output tokens, if the server counted them."""
    server: str | None
    """The kind of server, `llama.cpp` or `ollama`, if the reply revealed it."""

    def encode(self, request: Request) -> Json:
        """Return the HTTP body for a request."""

    def feed(self, event: Json) -> Iterator[Delta]:
        """Take one event of the stream, and yield the text and reasoning in it."""

    def finish(self) -> AssistantMessage:
        """Return the reply without its text, or raise `RequestFailure` if the stream ended badly."""


def as_object(value: Any) -> Json:
    """Return the value if it is a JSON object, or else an empty one."""
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    """Return the JSON objects in a list, ignoring anything else."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    """Return a string, or the joined text of a list of content parts, or else an empty string."""
    if isinstance(value, list):
        return "".join(as_text(part.get("text")) for part in as_objects(value))
    return value if isinstance(value, str) else ""


def read_usage(usage: Any, input_field: str, output_field: str) -> tuple[int, int] | None:
    """Return the input and output tokens in a `usage` object, if it has plausible counts."""
    match as_object(usage).get(input_field), as_object(usage).get(output_field):
        case int(input_tokens), int(output_tokens) if input_tokens > 0 and output_tokens >= 0:
            # xAI counts reasoning in the total alone.
            total = usage.get("total_tokens")
            return input_tokens, max(output_tokens, total - input_tokens if type(total) is int else 0)
    return None
