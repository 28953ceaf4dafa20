"""The variable parts of a request: the caller's options, and optional fields that a server may reject."""

import json
import re
from collections.abc import Collection, Mapping

from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.log import notice

from ..messages import Json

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
}
_UNSUPPORTED = re.compile(r"not permitted|not allowed|not support|unsupported|unknown|unrecognized", re.I)
USER_AFTER_TOOL, MISSING_REASONING = "user after tool", "missing reasoning"
# The shapes of history that the agent can avoid, each with a pattern for the error that rejects it.
_AVOIDABLE_SHAPES = {
    USER_AFTER_TOOL: r"role \W?user\W? after role \W?tool",
    MISSING_REASONING: r"reasoning_content.{0,60}must be passed back|missing \W?reasoning_content",
}


class RequestOptions:
    """The caller's options, such as `temperature`. Later layers win, and None removes an option."""

    def __init__(self, *layers: Mapping[str, object]) -> None:
        self._options: Json = {}
        for layer in layers:
            self._options |= _validate_options(layer)

    def apply(self, body: Json, refused: Collection[str]) -> Json:
        """Return the body with the options added, and without the fields that the server rejects."""

        def without_refused(fields: Json) -> Json:
            return {
                name: value for name, value in fields.items() if value is not None and name not in refused
            }

        body = without_refused(body)
        if "messages" in body:
            body["messages"] = list(map(without_refused, body["messages"]))
        return {name: value for name, value in (body | self._options).items() if value is not None}


def find_refused_part(body: Json, error: str, known: Collection[str]) -> str | None:
    """Return the optional part of a request that `error` rejects, unless it is already `known`."""
    optional = {
        name: pattern for name, pattern in _OPTIONAL_FIELDS.items() if name in body
    } | _AVOIDABLE_SHAPES
    named = [name for name, pattern in optional.items() if re.search(pattern, error, re.I)]
    if _UNSUPPORTED.search(error):
        sent = {name for message in body.get("messages", ()) for name in message}
        named += [name for name in ECHOED_FIELD.findall(error) if name in sent]
    part = next((name for name in named if name not in known), None)
    if part == "tool_choice" and body[part] != "none":
        notice("The endpoint refuses tool_choice, so the model chooses for itself.")
    return part


def _validate_options(options: Mapping[str, object]) -> Json:
    try:
        plain: Json = json.loads(json.dumps({**options}, allow_nan=False))
        # Providers' manuals wrap their own options in the client's `extra_body`.
        plain = {**plain.pop("extra_body", {}), **plain}
    except (TypeError, ValueError):
        raise UsageError('Model options must be a mapping of JSON values, like {"temperature": 0}.') from None
    if reserved := [name for name in _RESERVED if name in plain]:
        raise UsageError(f"The model options cannot set {', '.join(reserved)}: the agent does that itself.")
    return plain
