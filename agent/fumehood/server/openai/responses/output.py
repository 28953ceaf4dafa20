"""Builds a response's output, and the events that stream it.

The events follow from the items alone, so a stored response can be streamed again with the same numbers.
"""

import itertools
import time
from typing import Any

from fumehood.events import Usage
from fumehood.models.messages import ToolCall
from fumehood_sandbox.result import Result

from ...errors import ApiError
from ...responses import Emit
from .store import PREFIX

Json = dict[str, Any]
_ID_PREFIXES = {"message": "msg", "code_interpreter_call": "ci", "function_call": "fc"}
_CELL_STATUSES = {"ok": "completed", "error": "completed", "cancelled": "incomplete"}
_REASONS = {"length": "max_output_tokens", "tokens": "max_output_tokens", "steps": "max_messages"}
_REASONS |= {"content_filter": "content_filter"}
_PICTURES = ("image/png", "image/jpeg")


class Output:
    """A response as it grows. `body` is replaced and never changed, so another thread may read it."""

    def __init__(self, body: Json, emit: Emit, *, with_outputs: bool) -> None:
        """The events have the outputs of cells only `with_outputs`."""
        self.body, self._emit, self._with_outputs = body, emit, with_outputs
        self._numbers = itertools.count()

    def start(self) -> None:
        """Emit the first events."""
        self._send("created", response=self.body)
        self._send("in_progress", response=self.body)

    def begin_cell(self, code: str, container: str) -> None:
        """Add a cell that is about to run."""
        cell = {"type": "code_interpreter_call", "code": code, "container_id": container}
        self._begin(cell | {"status": "interpreting", "outputs": None})

    def end_cell(self, result: Result) -> None:
        """Complete the cell that has run. An exception in its code is an output like any other."""
        self._complete(
            {"status": _CELL_STATUSES.get(result.status, "failed"), "outputs": _outputs_of(result)}
        )

    def add_call(self, call: ToolCall) -> None:
        """Add a call for the client to run."""
        self.add({"type": "function_call", "call_id": call.id, "status": "completed", **call.for_history()})

    def add(self, item: Json) -> None:
        """Add an item that is complete."""
        self._begin(item)
        self._complete(item)

    def conclude(self, usage: Usage, outcome: str | ApiError | None) -> None:
        """Give the response its last status, from the limit or the error that ended it, if any."""
        if any(item["status"] == "interpreting" for item in self.body["output"][-1:]):
            self._complete({"status": "incomplete"})
        fields: Json = {"status": "completed", "completed_at": int(time.time())}
        if isinstance(outcome, ApiError):
            fields = failure(outcome)
        elif outcome == "cancelled":
            fields = {"status": "cancelled"}
        elif outcome:
            details = {"reason": _REASONS.get(outcome), "limit": outcome}
            fields = {"status": "incomplete", "incomplete_details": details}
        flags = [flag for item in self.body["output"] for flag in item.get("evidence_flags", ())]
        self.body = self.body | fields | {"usage": _usage(usage), "evidence_flags": flags}

    def end(self) -> None:
        """Emit the last event. OpenAI has none for a cancelled response, which ends as an incomplete one."""
        status, body = self.body["status"], shown(self.body, self._with_outputs)
        self._send("incomplete" if status == "cancelled" else status, response=body)

    def _begin(self, item: Json) -> None:
        index = len(self.body["output"])
        id = f"{_ID_PREFIXES[item['type']]}_{self.body['id'].removeprefix(PREFIX)}_{index}"
        item = item | {"id": id}
        self.body = self.body | {"output": [*self.body["output"], item]}
        place = {"output_index": index, "item_id": id}

        def announce(**empty: object) -> None:
            self._send("output_item.added", output_index=index, item=item | empty | {"status": "in_progress"})

        match item["type"]:
            case "code_interpreter_call":
                announce(code="", outputs=None)
                self._send("code_interpreter_call.in_progress", **place)
                self._send("code_interpreter_call_code.delta", **place, delta=item["code"])
                self._send("code_interpreter_call_code.done", **place, code=item["code"])
                self._send("code_interpreter_call.interpreting", **place)
            case "function_call":
                announce(arguments="")
                arguments = item["arguments"]
                self._send("function_call_arguments.delta", **place, delta=arguments)
                self._send("function_call_arguments.done", **place, name=item["name"], arguments=arguments)
            case _:
                announce(content=[])
                self._send_text(item["content"][0], place | {"content_index": 0})

    def _send_text(self, part: Json, place: Json) -> None:
        self._send("content_part.added", **place, part=part | {"text": "", "annotations": []})
        self._send("output_text.delta", **place, delta=part["text"], logprobs=[])
        for index, annotation in enumerate(part["annotations"]):
            self._send("output_text.annotation.added", **place, annotation_index=index, annotation=annotation)
        self._send("output_text.done", **place, text=part["text"], logprobs=[])
        self._send("content_part.done", **place, part=part)

    def _complete(self, fields: Json) -> None:
        *earlier, item = self.body["output"]
        self.body = self.body | {"output": [*earlier, item := item | fields]}
        if item["type"] == "code_interpreter_call":
            self._send("code_interpreter_call.completed", output_index=len(earlier), item_id=item["id"])
        self._send("output_item.done", output_index=len(earlier), item=shown_item(item, self._with_outputs))

    def _send(self, name: str, /, **fields: object) -> None:
        self._emit({"type": f"response.{name}", "sequence_number": next(self._numbers), **fields})


def replay(body: Json, emit: Emit, *, with_outputs: bool) -> None:
    """Emit all the events of a response that has ended."""
    unknown = dict.fromkeys(("error", "incomplete_details", "usage", "completed_at"))
    first = body | unknown | {"status": "in_progress", "output": [], "evidence_flags": []}
    output = Output(first, emit, with_outputs=with_outputs)
    output.start()
    for item in body["output"]:
        output.add(item)
    output.body = body
    output.end()


def failure(error: ApiError) -> Json:
    """Return the fields of a failed response. The SDK takes only OpenAI's own codes."""
    code = "rate_limit_exceeded" if error.status == 429 else "server_error"
    return {"status": "failed", "error": {"code": code, "message": str(error)}}


def shown(body: Json, with_outputs: bool) -> Json:
    """Return a response as a client gets it, who may not have asked for the outputs of cells."""
    return body | {"output": [shown_item(item, with_outputs) for item in body["output"]]}


def shown_item(item: Json, with_outputs: bool) -> Json:
    """Do as `shown` for one item."""
    return item | {"outputs": None} if "outputs" in item and not with_outputs else item


def _outputs_of(result: Result) -> list[Json]:
    """Return a cell's pictures, and the text between them, in their order."""
    pieces: list[str | Json] = []
    for item in result.outputs:
        if item.type == "text" or item.type == "table":
            pieces.append(item.text)
        elif item.type == "chart" and (kind := next((each for each in _PICTURES if each in item.data), None)):
            pieces.append({"type": "image", "url": f"data:{kind};base64,{item.data[kind]}"})
    if error := result.error:
        pieces.append(error.traceback or f"{error.name}: {error.message}")
    outputs: list[Any] = []
    for is_text, run in itertools.groupby(pieces, lambda piece: isinstance(piece, str)):
        if is_text:
            *first, last = map(str, run)
            logs = "".join(text.removesuffix("\n") + "\n" for text in first) + last
            outputs.append({"type": "logs", "logs": logs})
        else:
            outputs += run
    return outputs


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
