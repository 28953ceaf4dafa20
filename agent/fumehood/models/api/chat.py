"""The adapter for the Chat Completions API."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field

from fumehood.events import ReasoningDelta, TextDelta

from ..messages import (
    AssistantMessage,
    Json,
    Message,
    Request,
    ToolCall,
    ToolMessage,
    UserMessage,
    new_call_id,
)
from .adapter import (
    ECHOED_FIELD,
    MISSING_REASONING,
    USER_AFTER_TOOL,
    Delta,
    as_object,
    as_objects,
    as_text,
    read_usage,
)
from .failures import RequestFailure

_LIMIT_BY_FINISH_REASON = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "content_filter",
}
_ABORTED_FINISH_REASONS = ("abort", "error", "insufficient_system_resource")


class ChatAdapter:
    """An `ApiAdapter` for Chat Completions. `refused` names what the server is known to reject."""

    path = "/chat/completions"

    def __init__(self, refused: Collection[str] = ()) -> None:
        self.usage: tuple[int, int] | None = None
        self.server: str | None = None
        self._refused = refused
        self._calls = CallAssembler()
        self._echo: Json = {}
        self._finish_reason = ""

    def encode(self, request: Request) -> Json:
        messages = _encode_messages(request.messages, self._refused)
        body: Json = {
            "messages": [{"role": "system", "content": request.system}, *messages],
            "stream_options": {"include_usage": True},
        }
        if request.tools:
            body["tools"] = [{"type": "function", "function": asdict(tool)} for tool in request.tools]
            if request.tool_choice in ("none", "required"):
                body["tool_choice"] = request.tool_choice
            elif request.tool_choice != "auto":
                body["tool_choice"] = {"type": "function", "function": {"name": request.tool_choice}}
        if request.output_schema is not None:
            schema = {"name": "answer", "schema": request.output_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.max_tokens:
            body["max_completion_tokens"] = request.max_tokens
        return body

    def feed(self, event: Json) -> Iterator[Delta]:
        self.usage = read_usage(event.get("usage"), "prompt_tokens", "completion_tokens") or self.usage
        if "predicted_per_second" in as_object(event.get("timings")):
            self.server = "llama.cpp"
        elif event.get("system_fingerprint") == "fp_ollama":
            self.server = "ollama"
        for choice in as_objects(event.get("choices"))[:1]:
            delta = as_object(choice.get("delta") or choice.get("message"))
            _collect_echo(self._echo, delta)
            if thought := as_text(delta.get("reasoning_content") or delta.get("reasoning")):
                yield ReasoningDelta(thought)
            if text := as_text(delta.get("content") or delta.get("refusal")):
                yield TextDelta(text)
            for fragment in as_objects(delta.get("tool_calls")):
                self._calls.add(fragment)
            self._finish_reason = as_text(choice.get("finish_reason")).lower() or self._finish_reason

    def finish(self) -> AssistantMessage:
        if not self._finish_reason or self._finish_reason in _ABORTED_FINISH_REASONS:
            raise RequestFailure("broken", self._finish_reason or "the stream ended with no finish reason")
        # Calls count whatever else the reason says: several servers end them with "stop".
        limit = _LIMIT_BY_FINISH_REASON.get(self._finish_reason)
        return AssistantMessage("", self._calls.finish(cut_off=bool(limit)), limit, self._echo)


def _encode_messages(messages: Sequence[Message], refused: Collection[str]) -> list[Json]:
    encoded: list[Json] = []
    for message in map(_encode_message, messages):
        roles = (encoded[-1]["role"] if encoded else None, message["role"])
        if roles == ("user", "user"):
            # Many chat templates refuse two user messages in a row.
            encoded[-1]["content"] += "\n\n" + message["content"]
        elif roles == ("tool", "user") and USER_AFTER_TOOL in refused:
            encoded += [{"role": "assistant", "content": "I have the result."}, message]
        else:
            encoded.append(message)
    if messages and isinstance(last := messages[-1], UserMessage) and last.images:
        images = [{"type": "image_url", "image_url": {"url": image}} for image in last.images]
        encoded[-1]["content"] = [{"type": "text", "text": encoded[-1]["content"]}, *images]
    if MISSING_REASONING in refused or any("reasoning_content" in message for message in encoded):
        # DeepSeek then wants the field on each of its messages, even one that had no reasoning.
        for message in encoded:
            if message["role"] == "assistant":
                message.setdefault("reasoning_content", "")
    return encoded


def _encode_message(message: Message) -> Json:
    if isinstance(message, UserMessage):
        return {"role": "user", "content": message.text}
    if isinstance(message, ToolMessage):
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    calls = [
        {"id": call.id, "type": "function", "function": call.for_history(), **call.echo}
        for call in message.calls
    ]
    reply = {"role": "assistant", "content": message.text, **message.echo}
    # These are left from the Responses API, if the endpoint has since been found not to need that API.
    reply.pop("items", None)
    return reply | ({"tool_calls": calls} if calls else {})


@dataclass
class _PartialCall:
    """A tool call whose pieces are still arriving."""

    index: object
    id: str = ""
    name: str = ""
    arguments: str = ""
    echo: Json = field(default_factory=dict)


class CallAssembler:
    """Joins streamed fragments into tool calls. No field is reliable, since each server omits some."""

    def __init__(self) -> None:
        self._calls: list[_PartialCall] = []

    def add(self, fragment: Json) -> None:
        """Add a fragment to the call that it continues, or start a new call with it."""
        function = as_object(fragment.get("function"))
        id, name = as_text(fragment.get("id")), as_text(function.get("name"))
        call = self._continued_call(fragment.get("index"), id, name)
        if call is None:
            call = _PartialCall(fragment.get("index"))
            self._calls.append(call)
        call.id, call.name = call.id or id, call.name or name
        if (arguments := function.get("arguments")) is not None:
            call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
        _collect_echo(call.echo, fragment)

    def finish(self, *, cut_off: bool) -> tuple[ToolCall, ...]:
        """Return the assembled calls, each with a unique id."""
        calls: dict[str, ToolCall] = {}
        for call in self._calls:
            for arguments in _split_arguments(call.arguments) if call.name or call.arguments else ():
                id = call.id if call.id and call.id not in calls else new_call_id()
                calls[id] = ToolCall(call.name, arguments, id, cut_off, call.echo)
        return tuple(calls.values())

    def _continued_call(self, index: object, id: str, name: str) -> _PartialCall | None:
        """Return the call that a fragment continues, or None if it starts a new one."""
        latest_first = [call for call in reversed(self._calls) if index in (None, call.index)]
        if not latest_first:
            return self._calls[-1] if self._calls and not id and not name else None
        call = next((call for call in latest_first if id and call.id == id), latest_first[0])
        is_another = name != call.name or (id and call.id and id != call.id)
        return None if name and call.name and is_another else call


def _collect_echo(echo: Json, delta: Json) -> None:
    """Gather the streamed fields that a server may demand back."""
    for name, value in delta.items():
        if value in (None, []) or not ECHOED_FIELD.fullmatch(name):
            continue
        known = echo.get(name)
        if name == "reasoning_details" and isinstance(value, list):
            for fragment in as_objects(value):
                _add_reasoning(echo.setdefault(name, []), fragment)
        elif isinstance(value, str | list) and type(known) is type(value) and "signature" not in name:
            echo[name] += value
        elif value or known is None:
            echo[name] = value


def _add_reasoning(blocks: list[Json], fragment: Json) -> None:
    """Join OpenRouter's fragments into the blocks that were signed. Several blocks may share one index."""
    last = blocks[-1] if blocks else {}
    text_field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(as_text(fragment.get("type")))
    is_same = all(last.get(name) == fragment.get(name, last.get(name)) for name in ("type", "index"))
    if text_field and is_same and not (last.get("signature") and fragment.get(text_field)):
        joined = as_text(last.get(text_field)) + as_text(fragment.get(text_field))
        last |= {name: value for name, value in fragment.items() if value} | {text_field: joined}
    else:
        blocks.append(dict(fragment))


def _split_arguments(arguments: str) -> list[str]:
    """Split `{...}{...}`, which is two calls with neither index nor id, or the same arguments twice."""
    decoder = json.JSONDecoder(strict=False)
    objects, rest = [], arguments.strip()
    while rest:
        try:
            value, end = decoder.raw_decode(rest)
        except (ValueError, RecursionError):
            return [arguments]
        if not isinstance(value, dict):
            return [arguments]
        objects.append((value, rest[:end]))
        rest = rest[end:].lstrip()
    return list({repr(value): text for value, text in objects if value}.values()) or ["{}"]
