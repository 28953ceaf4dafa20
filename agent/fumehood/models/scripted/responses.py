"""The scripted server's side of the Responses API."""

from collections.abc import Iterator, Mapping

from .script import Json, RejectedRequest, Reply, check_call, split_text, token_usage


def check(request: Json, issued: Mapping[str, Reply]) -> None:
    """Refuse what the strictest real servers refuse. `issued` maps a reply's first call id to it."""
    awaited: list[str] = []
    signatures = set()
    for item in request["input"]:
        match item.get("type"):
            case None if item["role"] == "assistant":
                raise RejectedRequest("Cannot determine type of 'item'")
            case "reasoning":
                if not item.get("encrypted_content"):
                    raise RejectedRequest(f"Item with id {item['id']!r} not found.", 404)
                signatures.add(item["encrypted_content"])
            case "function_call":
                check_call(item["name"], item["arguments"])
                awaited.append(item["call_id"])
                signature = issued.get(item["call_id"], Reply()).signature
                if signature and signature not in signatures:
                    raise RejectedRequest("A function call was provided without its required reasoning item.")
            case "function_call_output":
                if item["call_id"] not in awaited:
                    raise RejectedRequest("No call found for a function call output.")
                awaited.remove(item["call_id"])
    if awaited:
        raise RejectedRequest(f"No output found for the function calls {awaited}.")


def stream_events(reply: Reply, request: Json, ids: list[str]) -> Iterator[Json]:
    """Yield the events that carry a reply's reasoning, text and calls."""
    yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    for index, item in enumerate(_items(reply, request, ids)):
        kind, text = {
            "reasoning": ("reasoning_summary_text", reply.reasoning),
            "message": ("output_text", reply.text),
            "function_call": ("function_call_arguments", item.get("arguments", "")),
        }[item["type"]]
        place = {"output_index": index, "item_id": item["id"]}
        yield from ({"type": f"response.{kind}.delta", "delta": piece} | place for piece in split_text(text))
        yield {"type": "response.output_item.done", "output_index": index, "item": item}


def final_events(reply: Reply, request: Json, ids: list[str]) -> Iterator[Json]:
    """Yield the events that end a stream properly."""
    response = whole_response(reply, request, ids)
    yield {"type": f"response.{response['status']}", "response": response}


def whole_response(reply: Reply, request: Json, ids: list[str]) -> Json:
    """Return a reply as one JSON object."""
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(reply.finish or "")
    sent, received = token_usage(reply, request)
    return {
        "object": "response",
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "output": list(_items(reply, request, ids)),
        "usage": None if "no_usage" in reply.quirks else {"input_tokens": sent, "output_tokens": received},
    }


def _items(reply: Reply, request: Json, ids: list[str]) -> Iterator[Json]:
    if reply.reasoning or reply.signature:
        wanted = "reasoning.encrypted_content" in request.get("include", ())
        yield {
            "type": "reasoning",
            "id": "rs_scripted",
            "summary": [{"type": "summary_text", "text": reply.reasoning}],
            "encrypted_content": (wanted and reply.signature) or None,
        }
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        yield {"type": "message", "id": "msg_scripted", "role": "assistant", "content": content}
    for id, call in zip(ids, reply.all_calls, strict=True):
        names = {"id": f"fc_{id}", "call_id": id, "name": call.name}
        yield {"type": "function_call", **names, "arguments": call.text}
