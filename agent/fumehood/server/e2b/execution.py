"""Turns a cell's events into the lines of JSON from which E2B's SDKs build an `Execution`."""

import collections
import itertools
import time
from collections.abc import Mapping
from typing import Any

from fumehood.tools.result import to_json
from fumehood_sandbox.guest.layout import COLUMNS_TYPE, PLOT_TYPE, RESULT_TYPE
from fumehood_sandbox.result import Display, Finished, Output, Result

from ..errors import ApiError

_MEMBERS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    COLUMNS_TYPE: "data",
    PLOT_TYPE: "chart",
}


def _line(type: str, **members: object) -> bytes:
    # In ASCII, since the SDK also splits lines at characters such as U+2028.
    return f"{to_json({'type': type, **members})}\n".encode()


KEEP_ALIVE = _line("keepalive")


class Execution:
    """The output of one cell that has yet to be sent. One thread may add while another takes."""

    def __init__(self) -> None:
        self._unsent = collections.deque[Output | bytes]()
        self._has_main_result = False

    def add(self, event: object) -> None:
        """Keep an event of the cell, unless E2B has no such event."""
        if isinstance(event, Output) and event.text:
            self._unsent.append(event)
        elif isinstance(event, Display):
            self._has_main_result |= event.is_result
            self._unsent.append(_result(event.data, is_main=event.is_result))
        elif isinstance(event, Finished):
            self._finish(event.result, event.number)

    def take(self) -> bytes:
        """Return the lines so far. Printed text is joined, since programs take each piece for a line."""
        items: list[Any] = [self._unsent.popleft() for _ in range(len(self._unsent))]
        parts: list[Output | bytes] = []
        for stream, run in itertools.groupby(items, lambda item: isinstance(item, Output) and item.type):
            pieces = list(run)
            parts += [Output(stream, "".join(piece.text for piece in pieces))] if stream else pieces
        if parts and isinstance(last := parts[-1], Output):
            whole, newline, rest = last.text.rpartition("\n")
            if newline and rest:  # The end of that line may be on its way.
                parts[-1] = Output(last.type, whole + newline)
                self._unsent.appendleft(Output(last.type, rest))
        return b"".join(part if isinstance(part, bytes) else _printed(part) for part in parts)

    def _finish(self, result: Result, number: int) -> None:
        if result.text is not None and not self._has_main_result:
            self._unsent.append(_result({"text/plain": result.text}, is_main=True))
        # On stderr, so that the error stays as it was raised.
        self._unsent += [Output("stderr", f"[note] {note}\n") for note in result.notes]
        if error := result.error:
            self._unsent.append(_error(error.name, error.message, error.traceback))
        if number:
            self._unsent.append(_line("number_of_executions", execution_count=number))
        self._unsent.append(_line("end_of_execution"))


def failure_line(error: ApiError) -> bytes:
    """Return the line for an error of the server that comes after the reply has begun."""
    return _error("SandboxError", str(error))


def _printed(output: Output) -> bytes:
    return _line(output.type, text=output.text, timestamp=time.time_ns())


def _error(name: str, value: str, traceback: str = "") -> bytes:
    # Many programs show only the traceback, which a crash or a denial does not have.
    return _line("error", name=name, value=value, traceback=traceback or f"{name}: {value}\n")


def _result(bundle: Mapping[str, Any], *, is_main: bool) -> bytes:
    members = {_MEMBERS[kind]: content for kind, content in bundle.items() if kind in _MEMBERS}
    extra = {kind: content for kind, content in bundle.items() if kind not in (*_MEMBERS, RESULT_TYPE)}
    if len(text := members.get("text", "")) > 1 and text[0] == text[-1] and text[0] in "'\"":
        members["text"] = text[1:-1]  # As E2B does, for a string.
    return _line("result", **members, extra=extra, is_main_result=is_main)
