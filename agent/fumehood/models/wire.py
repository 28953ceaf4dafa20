"""What the two APIs have in common."""

from collections.abc import Iterator
from typing import Any, Protocol

from fumehood.events import ReasoningDelta, TextDelta

from .messages import AssistantMessage, Json, Request

Delta = TextDelta | ReasoningDelta


class Exchange(Protocol):
    """One request and its streamed reply, in one API's format."""

    path: str
    usage: tuple[int, int] | None
    """Input and output tokens, if the server counted them."""
    server: str | None
    """`llama.cpp` or `ollama`, if the reply gave that away."""

    def encode(self, request: Request) -> Json: ...

    def feed(self, event: Json) -> Iterator[Delta]: ...

    def finish(self) -> AssistantMessage:
        """The reply without its text, which `feed` gave. Raises `Failure` if it did not end properly."""
        ...


# Servers send null, or another type, for nearly any field.


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(as_text(part.get("text")) for part in as_objects(value))
    return value if isinstance(value, str) else ""


def read_usage(usage: Any, sent: str, received: str) -> tuple[int, int] | None:
    match as_object(usage).get(sent), as_object(usage).get(received):
        case int(input_tokens), int(output_tokens) if input_tokens > 0 and output_tokens >= 0:
            # xAI counts reasoning in the total alone.
            total = usage.get("total_tokens")
            return input_tokens, max(output_tokens, total - input_tokens if type(total) is int else 0)
    return None
