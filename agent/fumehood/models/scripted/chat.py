"""The scripted server's side of Chat Completions."""

import json
from collections.abc import Iterator, Mapping
from itertools import chain, zip_longest

from .script import Call, Json, RejectedRequest, Reply, check_call, split_text, token_usage


def check(request: Json, issued: Mapping[str, Reply]) -> None:
    """Refuse what the strictest real servers refuse. `issued` maps a reply's first call id to it."""
    awaited: list[str] = []
    previous = "system"
    for message in request["messages"]:
        role = message["role"]
        if role == "tool":
            if message["tool_call_id"] not in awaited:
                raise RejectedRequest("A message with role 'tool' must answer a preceding call.")
            awaited.remove(message["tool_call_id"])
        elif awaited:
            raise RejectedRequest(f"These calls have no result: {awaited}.")
        elif role == previous != "system" or (previous, role) == ("system", "assistant"):
            raise RejectedRequest("Conversation roles must alternate, starting with the user.")
        if not message.get("content") and not message.get("tool_calls"):
            raise RejectedRequest(f"A message with role {role!r} is empty.")
        if calls := message.get("tool_calls"):
            awaited = [call["id"] for call in calls]
            if not all(awaited) or len(set(awaited)) < len(awaited):
                raise RejectedRequest("Each call needs an id of its own.")
            _check_calls(message, issued.get(awaited[0], Reply()))
        previous = role
    if awaited or previous not in ("user", "tool"):
        raise RejectedRequest("The last message must be the user's, or the last result of the calls.")


def _check_calls(message: Json, original: Reply) -> None:
    for call in message["tool_calls"]:
        check_call(call["function"]["name"], call["function"]["arguments"])
    if original.reasoning and message.get("reasoning_content") != original.reasoning:
        raise RejectedRequest("The reasoning_content in the thinking mode must be passed back to the API.")
    if original.signature and message["tool_calls"][0].get("extra_content") != _signed(original):
        raise RejectedRequest("Function call is missing a thought_signature.")


def stream_events(reply: Reply, request: Json, ids: list[str]) -> Iterator[Json]:
    """Yield the events that carry a reply's reasoning, text and calls."""
    yield _chunk({"role": "assistant", "content": ""})
    yield from (
        _chunk({"reasoning_content": piece, "content": None}) for piece in split_text(reply.reasoning)
    )
    yield from (_chunk({"content": piece}) for piece in split_text(reply.text))
    calls = [_call_deltas(reply, call, index, ids) for index, call in enumerate(reply.all_calls)]
    deltas = chain(*zip_longest(*calls)) if "interleaved" in reply.quirks else chain(*calls)
    yield from (_chunk({"tool_calls": [delta]}) for delta in deltas if delta)


def final_events(reply: Reply, request: Json, ids: list[str]) -> Iterator[Json]:
    """Yield the events that end a stream properly."""
    yield _chunk({}, _finish(reply))
    if request.get("stream_options", {}).get("include_usage") and "no_usage" not in reply.quirks:
        yield {"object": "chat.completion.chunk", "choices": [], "usage": _usage(reply, request)}


def whole_response(reply: Reply, request: Json, ids: list[str]) -> Json:
    """Return a reply as one JSON object."""
    calls = [
        {"id": id, "type": "function", "function": {"name": call.name, "arguments": call.text}}
        for id, call in zip(ids, reply.all_calls, strict=True)
    ]
    message = {"role": "assistant", "content": reply.text or None, "tool_calls": calls or None}
    choice = {"index": 0, "message": message, "finish_reason": _finish(reply)}
    return {"object": "chat.completion", "choices": [choice], "usage": _usage(reply, request)}


def _call_deltas(reply: Reply, call: Call, index: int, ids: list[str]) -> list[Json]:
    quirks = reply.quirks
    place: Json = {} if "no_index" in quirks else {"index": 0 if "index_zero" in quirks else index}
    header: Json = {"type": "function"}
    if "no_id" not in quirks:
        header["id"] = ids[0 if "same_id" in quirks else index]
    first = place | header | ({"extra_content": _signed(reply)} if reply.signature and not index else {})
    if "object_arguments" in quirks:
        return [first | {"function": {"name": call.name, "arguments": json.loads(call.text)}}]
    if "whole_calls" in quirks:
        return [first | {"function": {"name": call.name, "arguments": call.text}}]
    name: Json = {}
    if "repeated_header" in quirks:
        place, name = place | header, {"name": call.name}
    elif "empty_id" in quirks:
        place, name = place | {"id": "", "type": "function"}, {"name": ""}
    fragments = split_text(call.text) + ([call.text] if "resent_arguments" in quirks else [])
    return [
        first | {"function": {"name": call.name, "arguments": ""}},
        *(place | {"function": name | {"arguments": fragment}} for fragment in fragments),
    ]


def _chunk(delta: Json, finish: str | None = None) -> Json:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"object": "chat.completion.chunk", "choices": [choice]}


def _finish(reply: Reply) -> str:
    return reply.finish or ("tool_calls" if reply.all_calls else "stop")


def _signed(reply: Reply) -> Json:
    return {"google": {"thought_signature": reply.signature}}


def _usage(reply: Reply, request: Json) -> Json:
    sent, received = token_usage(reply, request)
    return {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}
