"""The adapter for the Responses API."""

import json
from collections.abc import Iterator
from dataclasses import asdict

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
from .adapter import Delta, as_object, as_objects, as_text, read_usage
from .failures import RequestFailure, classify

_MIN_OUTPUT_TOKENS = 16  # OpenAI refuses a lower limit.


class ResponsesAdapter:
    """An `ApiAdapter` for the Responses API. The provider stores nothing, so the whole history is sent."""

    path = "/responses"
    server: str | None = None

    def __init__(self) -> None:
        self.usage: tuple[int, int] | None = None
        self._items: list[Json] = []
        self._response: Json | None = None
        self._streamed_text = False

    def encode(self, request: Request) -> Json:
        body: Json = {
            "instructions": request.system,
            "input": [item for message in request.messages for item in _encode_message(message)],
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }
        if request.tools:
            body["tools"] = [{"type": "function", **asdict(tool), "strict": False} for tool in request.tools]
            if request.tool_choice in ("none", "required"):
                body["tool_choice"] = request.tool_choice
            elif request.tool_choice != "auto":
                body["tool_choice"] = {"type": "function", "name": request.tool_choice}
        if request.output_schema is not None:
            schema = {"name": "answer", "schema": request.output_schema, "strict": False}
            body["text"] = {"format": {"type": "json_schema", **schema}}
        if request.max_tokens:
            body["max_output_tokens"] = max(request.max_tokens, _MIN_OUTPUT_TOKENS)
        return body

    def feed(self, event: Json) -> Iterator[Delta]:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._streamed_text = True
                yield TextDelta(as_text(event.get("delta")))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                yield ReasoningDelta(as_text(event.get("delta")))
            case "response.output_item.done":
                self._items.append(as_object(event.get("item")))
            case "response.completed" | "response.incomplete" | "response.failed":
                yield from self._end(as_object(event.get("response")))
            case "error":
                raise classify(None, event)
            case None if "output" in event:
                yield from self._end(event)

    def finish(self) -> AssistantMessage:
        if self._response is None:
            raise RequestFailure("broken", "the stream ended before the response did")
        if self._response.get("status") in ("failed", "cancelled"):
            raise classify(None, self._response.get("error") or "the response failed")
        limit = None
        if self._response.get("status") == "incomplete":
            reason = as_object(self._response.get("incomplete_details")).get("reason")
            limit = "content_filter" if reason == "content_filter" else "length"
        calls = (_read_call(item, bool(limit)) for item in self._items if item.get("type") == "function_call")
        return AssistantMessage("", tuple(calls), limit, {"items": list(filter(_can_send_back, self._items))})

    def _end(self, response: Json) -> Iterator[Delta]:
        self._response = response
        self._items = as_objects(response.get("output")) or self._items
        self.usage = read_usage(response.get("usage"), "input_tokens", "output_tokens")
        if not self._streamed_text:
            messages = (item for item in self._items if item.get("type") == "message")
            yield from (TextDelta(as_text(message.get("content"))) for message in messages)


def _read_call(item: Json, cut_off: bool) -> ToolCall:
    arguments = item.get("arguments") or "{}"
    return ToolCall(
        as_text(item.get("name")),
        arguments if isinstance(arguments, str) else json.dumps(arguments),
        as_text(item.get("call_id")) or new_call_id(),
        cut_off,
    )


def _can_send_back(item: Json) -> bool:
    # A reasoning item with no content is a reference to something that was never stored.
    return item.get("type") != "reasoning" or bool(item.get("encrypted_content") or item.get("content"))


def _encode_message(message: Message) -> Iterator[Json]:
    if isinstance(message, UserMessage) and message.images:
        images = [{"type": "input_image", "image_url": image, "detail": "auto"} for image in message.images]
        yield {"role": "user", "content": [{"type": "input_text", "text": message.text}, *images]}
    elif isinstance(message, UserMessage):
        yield {"role": "user", "content": message.text}
    elif isinstance(message, ToolMessage):
        yield {"type": "function_call_output", "call_id": message.call_id, "output": message.text}
    else:
        yield from _encode_reply(message)


def _encode_reply(message: AssistantMessage) -> Iterator[Json]:
    """Yield the server's own items in their order, since reasoning must precede what it led to."""
    items = message.echo.get("items", [])
    calls = [{"type": "function_call", "call_id": call.id, **call.for_history()} for call in message.calls]
    if message.text and not any(item.get("type") == "message" for item in items):
        # OpenAI needs no type here, but llama.cpp does.
        yield {"type": "message", "role": "assistant", "content": message.text}
    for item in items:
        yield item | calls.pop(0) if item.get("type") == "function_call" else item
    yield from calls
