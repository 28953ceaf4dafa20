"""Chat Completions."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict

from fumehood.events import ReasoningDelta, TextDelta

from .chat_calls import CallAssembler, collect_echo
from .failures import Failure
from .messages import AssistantMessage, Json, Message, Request, ToolMessage, UserMessage
from .options import MISSING_REASONING, USER_AFTER_TOOL
from .wire import Delta, as_object, as_objects, as_text, read_usage

_LIMITS = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "content_filter",
}
_ABORTED = ("abort", "error", "insufficient_system_resource")


class ChatExchange:
    path = "/chat/completions"

    def __init__(self, refused: Collection[str] = ()) -> None:
        self.usage: tuple[int, int] | None = None
        self.server: str | None = None
        self._refused = refused
        self._calls = CallAssembler()
        self._echo: Json = {}
        self._finish = ""

    def encode(self, request: Request) -> Json:
        messages = _encode_all(request.messages, self._refused)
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
            shape = {"name": "answer", "schema": request.output_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": shape}
        return body

    def feed(self, event: Json) -> Iterator[Delta]:
        self.usage = read_usage(event.get("usage"), "prompt_tokens", "completion_tokens") or self.usage
        if "predicted_per_second" in as_object(event.get("timings")):
            self.server = "llama.cpp"
        elif event.get("system_fingerprint") == "fp_ollama":
            self.server = "ollama"
        for choice in as_objects(event.get("choices"))[:1]:
            delta = as_object(choice.get("delta") or choice.get("message"))
            collect_echo(self._echo, delta)
            if thought := as_text(delta.get("reasoning_content") or delta.get("reasoning")):
                yield ReasoningDelta(thought)
            if text := as_text(delta.get("content") or delta.get("refusal")):
                yield TextDelta(text)
            for fragment in as_objects(delta.get("tool_calls")):
                self._calls.add(fragment)
            self._finish = as_text(choice.get("finish_reason")).lower() or self._finish

    def finish(self) -> AssistantMessage:
        if not self._finish or self._finish in _ABORTED:
            raise Failure("broken", self._finish or "the stream ended with no finish reason")
        # Calls count whatever else the reason says: several servers end them with "stop".
        limit = _LIMITS.get(self._finish)
        return AssistantMessage("", self._calls.finish(cut_off=bool(limit)), limit, self._echo)


def _encode_all(messages: Sequence[Message], refused: Collection[str]) -> list[Json]:
    encoded: list[Json] = []
    for message in map(_encode, messages):
        roles = (encoded[-1]["role"] if encoded else None, message["role"])
        if roles == ("user", "user"):
            # Many chat templates refuse two user messages in a row.
            encoded[-1]["content"] += "\n\n" + message["content"]
        elif roles == ("tool", "user") and USER_AFTER_TOOL in refused:
            encoded += [{"role": "assistant", "content": "I have the result."}, message]
        else:
            encoded.append(message)
    if messages and isinstance(last := messages[-1], UserMessage) and last.images:
        pictures = [{"type": "image_url", "image_url": {"url": image}} for image in last.images]
        encoded[-1]["content"] = [{"type": "text", "text": encoded[-1]["content"]}, *pictures]
    if MISSING_REASONING in refused or any("reasoning_content" in message for message in encoded):
        # DeepSeek then wants the field on each of its messages, even one that had no reasoning.
        for message in encoded:
            if message["role"] == "assistant":
                message.setdefault("reasoning_content", "")
    return encoded


def _encode(message: Message) -> Json:
    if isinstance(message, UserMessage):
        return {"role": "user", "content": message.text}
    if isinstance(message, ToolMessage):
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    calls = [
        {"id": call.id, "type": "function", "function": call.for_history(), **call.echo}
        for call in message.calls
    ]
    reply = {"role": "assistant", "content": message.text, **message.echo}
    # From the Responses API, if the same endpoint has since been found not to need it.
    reply.pop("items", None)
    return reply | ({"tool_calls": calls} if calls else {})
