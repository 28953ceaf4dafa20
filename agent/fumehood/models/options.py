"""The parts of a request that can vary: the caller's options, and extras that a server may refuse."""

import json
import re
from collections.abc import Collection, Mapping

from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.log import notice

from .chat_calls import ECHOED
from .messages import Json

_RESERVED = (
    "model", "messages", "input", "instructions", "tools", "tool_choice", "stream", "n", "store",
    "previous_response_id",
)  # fmt: skip
# A field that the agent can do without, and how a refusal names it.
_EXTRAS = {
    "stream_options": r"stream_options|include_usage",
    "tool_choice": r"tool[_ ]choice",
    "include": r"\binclude\b|encrypted[_ ]content",
    "grammar": r"grammar",
}
_UNWANTED = re.compile(r"not permitted|not allowed|not support|unsupported|unknown|unrecognized", re.I)
USER_AFTER_TOOL, MISSING_REASONING = "user after tool", "missing reasoning"
# A shape of the history that the agent can avoid, and how a refusal names it.
_SHAPES = {
    USER_AFTER_TOOL: r"role \W?user\W? after role \W?tool",
    MISSING_REASONING: r"reasoning_content.{0,60}must be passed back|missing \W?reasoning_content",
}


class Options:
    def __init__(self, *layers: Mapping[str, object]) -> None:
        """Later layers win. None takes an option out."""
        self._options: Json = {}
        for layer in layers:
            self._options |= _checked(layer)

    def apply(self, body: Json, refused: Collection[str]) -> Json:
        def without_refused(fields: Json) -> Json:
            return {
                name: value for name, value in fields.items() if value is not None and name not in refused
            }

        body = without_refused(body)
        if "messages" in body:
            body["messages"] = list(map(without_refused, body["messages"]))
        return {name: value for name, value in (body | self._options).items() if value is not None}


def refused_part(body: Json, complaint: str, known: Collection[str]) -> str | None:
    """Return the optional part of a request that `complaint` is about, unless that is known already."""
    optional = {name: words for name, words in _EXTRAS.items() if name in body} | _SHAPES
    named = [name for name, words in optional.items() if re.search(words, complaint, re.I)]
    if _UNWANTED.search(complaint):
        sent = {name for message in body.get("messages", ()) for name in message}
        named += [name for name in ECHOED.findall(complaint) if name in sent]
    part = next((name for name in named if name not in known), None)
    if part == "tool_choice" and body[part] != "none":
        notice("The endpoint refuses tool_choice, so the model chooses for itself.")
    return part


def _checked(options: Mapping[str, object]) -> Json:
    try:
        plain: Json = json.loads(json.dumps({**options}, allow_nan=False))
        # Providers' manuals wrap their own options in the client's `extra_body`.
        plain = {**plain.pop("extra_body", {}), **plain}
    except (TypeError, ValueError):
        raise UsageError('Model options must be a mapping of JSON values, like {"temperature": 0}.') from None
    if reserved := [name for name in _RESERVED if name in plain]:
        raise UsageError(f"The model options cannot set {', '.join(reserved)}: the agent does that itself.")
    return plain
