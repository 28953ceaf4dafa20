"""Holds what the adapters of both APIs share: their interface, readers of JSON, and a request's options.

Servers send null, or another type, for nearly any field, so adapters read fields with the `as_*` functions.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Protocol

from fumehood.events import ReasoningDelta, TextDelta
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.log import notice

from ..messages import AssistantMessage, Json, Request

Delta = TextDelta | ReasoningDelta
ECHOED_FIELD = re.compile(r"\w*(?:reasoning|thought|signature|extra_content)\w*")
"""Matches the fields of a reply that a server may demand back in later requests."""
_RESERVED = (
    "model", "messages", "input", "instructions", "tools", "tool_choice", "stream", "n", "store",
    "previous_response_id",
)  # fmt: skip
# The fields that the agent can do without, each with a pattern for the error that rejects it.
_OPTIONAL_FIELDS = {
    "stream_options": r"stream_options|include_usage",
    "tool_choice": r"tool[_ ]choice",
    "include": r"\binclude\b|encrypted[_ ]content",
    "grammar": r"grammar",
    "max_completion_tokens": r"(?=.*(?:unknown|unrecognized|not permitted|support)).*max_completion_tokens",
}
_UNSUPPORTED = re.compile(r"not permitted|not allowed|not support|unsupported|unknown|unrecognized", re.I)
USER_AFTER_TOOL, MISSING_REASONING = "user after tool", "missing reasoning"
# The shapes of history that the agent can avoid, each with a pattern for the error that rejects it.
_AVOIDABLE_SHAPES = {
    USER_AFTER_TOOL: r"role \W?user\W? after role \W?tool",
    MISSING_REASONING: r"reasoning_content.{0,60}must be passed back|missing \W?reasoning_content",
}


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


def read_options(options: Mapping[str, object]) -> Json:
    """Validate the caller's options, such as `temperature`, and return them as JSON data."""
    try:
        plain: Json = json.loads(json.dumps({**options}, allow_nan=False))
        # Providers' manuals wrap their own options in the client's `extra_body`.
        plain = {**plain.pop("extra_body", {}), **plain}
    except (TypeError, ValueError):
        raise UsageError('Model options must be a mapping of JSON values, like {"temperature": 0}.') from None
    if reserved := [name for name in _RESERVED if name in plain]:
        raise UsageError(f"The model options cannot set {', '.join(reserved)}: the agent does that itself.")
    return plain


def apply_options(body: Json, options: Json, refused: Collection[str]) -> Json:
    """Return the body with the options, and without what the server rejects. None removes a field."""

    def without(names: Collection[str], fields: Json) -> Json:
        return {name: value for name, value in fields.items() if value is not None and name not in names}

    body = without(refused, body)
    if "messages" in body:
        body["messages"] = [without(refused, message) for message in body["messages"]]
    return without((), body | options)


def find_refused_part(body: Json, error: str, known: Collection[str]) -> str | None:
    """Return the optional part of a request that `error` rejects, unless it is already `known`."""
    optional = {name: pattern for name, pattern in _OPTIONAL_FIELDS.items() if name in body}
    named = [
        name for name, pattern in (optional | _AVOIDABLE_SHAPES).items() if re.search(pattern, error, re.I)
    ]
    if _UNSUPPORTED.search(error):
        sent = {name for message in body.get("messages", ()) for name in message}
        named += [name for name in ECHOED_FIELD.findall(error) if name in sent]
    part = next((name for name in named if name not in known), None)
    if part == "tool_choice" and body[part] != "none":
        notice("The endpoint refuses tool_choice, so the model chooses for itself.")
    return part
